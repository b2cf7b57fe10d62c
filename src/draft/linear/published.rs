//! Heads as the DSSD author publishes them: `config.json` and a `torch.save` state dict.

use std::path::{Path, PathBuf};

use candle_core::pickle::PthTensors;
use candle_core::{DType, Tensor};
use serde::Deserialize;

use crate::base::error::{Error, IoContext, Result};
use crate::base::files::{read_json, refuse_placeholder};

pub const CONFIG_FILE: &str = crate::hub::heads::PUBLISHED_CONFIG_FILE;
pub const WEIGHTS_FILE: &str = crate::hub::heads::PUBLISHED_WEIGHTS_FILE;

#[derive(Deserialize)]
pub struct PublishedConfig {
    pub model_name: String,
    num_heads: usize,
    head_layer_indices: Vec<u32>,
    pub hidden_size: usize,
    pub vocab_size: usize,
    pub num_hidden_layers: usize,
}

impl PublishedConfig {
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(CONFIG_FILE);
        let config: Self = read_json(&path)?;
        let depths = config.depths();
        let in_order =
            depths.is_sorted_by(|a, b| a < b) && depths.last() <= Some(&config.num_hidden_layers);
        if depths.len() != config.num_heads || !in_order {
            return Err(Error::file(
                &path,
                format!(
                    "`head_layer_indices` must list {} layers in rising order, each under {}",
                    config.num_heads, config.num_hidden_layers
                ),
            ));
        }
        Ok(config)
    }

    /// A head reads its layer's output, so one more layer has run than its index says.
    pub fn depths(&self) -> Vec<usize> {
        self.head_layer_indices.iter().map(|&index| index as usize + 1).collect()
    }
}

/// The pickle is parsed as data. Nothing in it is ever executed.
pub struct StateDict {
    path: PathBuf,
    tensors: PthTensors,
}

impl StateDict {
    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join(WEIGHTS_FILE);
        let mut start = [0; 64];
        let file = std::fs::File::open(&path).reading(&path)?;
        let length = std::io::Read::read(&mut &file, &mut start).reading(&path)?;
        refuse_placeholder(&path, &start[..length])?;
        let damaged = |error: &dyn std::fmt::Display| {
            Error::file(
                &path,
                format!("this is not a whole PyTorch file ({error}). Download it again."),
            )
        };
        check_pickle(file).map_err(|error| damaged(&error))?;
        let wrapped = PthTensors::new(&path, Some("model_state_dict"));
        let tensors =
            wrapped.or_else(|_| PthTensors::new(&path, None)).map_err(|error| damaged(&error))?;
        Ok(Self { path, tensors })
    }

    /// The shape is checked before any of the tensor is read.
    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        let refuse = |problem: String| {
            let remedy = "Use the file that came with this config.json.";
            Error::file(&self.path, format!("the tensor `{name}` {problem}. {remedy}"))
        };
        let info =
            self.tensors.tensor_infos().get(name).ok_or_else(|| refuse("is missing".into()))?;
        if info.layout.dims() != shape {
            return Err(refuse(format!("has the shape {:?}, not {shape:?}", info.layout.dims())));
        }
        if !matches!(info.dtype, DType::BF16 | DType::F16 | DType::F32) {
            return Err(refuse(format!("is {:?}, not BF16, F16 or F32", info.dtype)));
        }
        let tensor =
            self.tensors.get(name).map_err(|error| refuse(format!("is damaged ({error})")))?;
        tensor.ok_or_else(|| refuse("is missing".into()))
    }
}

/// candle trusts the lengths and arities in a pickle, so its checksum is tested first.
fn check_pickle(file: std::fs::File) -> zip::result::ZipResult<()> {
    let mut archive = zip::ZipArchive::new(std::io::BufReader::new(file))?;
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index)?;
        if entry.name_raw().ends_with(b"data.pkl") {
            std::io::copy(&mut entry, &mut std::io::sink())?;
        }
    }
    Ok(())
}
