//! A model's safetensors files. Only headers are read up front; a tensor is mapped while in use.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use candle_core::{DType, Device, Tensor};
use memmap2::{Mmap, MmapOptions};
use safetensors::tensor::{Dtype, Metadata};
use serde::Deserialize;

use super::files::{read_optional_json, refuse_placeholder};
use crate::error::{Error, IoContext, Result};

pub const INDEX_FILE: &str = "model.safetensors.index.json";
pub const SINGLE_FILE: &str = "model.safetensors";
const HEADER_LIMIT: u64 = 100_000_000;

pub struct WeightFiles {
    folder: PathBuf,
    shards: Vec<Shard>,
}

struct Shard {
    path: PathBuf,
    file: File,
    header: Metadata,
    data_start: u64,
}

/// A row-major tensor, mapped from its file.
pub struct StoredTensor {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub bytes: Mmap,
}

#[derive(Deserialize)]
struct Index {
    weight_map: HashMap<String, String>,
}

/// The files that hold a folder's weights. Where there is an index, it decides.
pub fn shard_names(folder: &Path) -> Result<BTreeSet<String>> {
    let path = folder.join(INDEX_FILE);
    let Some(index) = read_optional_json::<Index>(&path)? else {
        return Ok([SINGLE_FILE.to_owned()].into());
    };
    let names: BTreeSet<String> = index.weight_map.into_values().collect();
    match names.iter().find(|name| Path::new(name).file_name() != Some(name.as_ref())) {
        Some(name) => Err(Error::file(&path, format!("the shard `{name}` is outside its folder"))),
        None => Ok(names),
    }
}

impl WeightFiles {
    pub fn open(folder: &Path) -> Result<Self> {
        let shards = shard_names(folder)?.into_iter().map(|name| Shard::open(folder.join(name)));
        Ok(Self { folder: folder.to_owned(), shards: shards.collect::<Result<_>>()? })
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.shards.iter().map(|shard| shard.path.as_path())
    }

    pub fn total_bytes(&self) -> u64 {
        self.shards.iter().map(|shard| shard.header.data_len() as u64).sum()
    }

    /// Maps a tensor, which must have this shape.
    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<StoredTensor> {
        let found = self.shards.iter().find_map(|shard| Some((shard, shard.header.info(name)?)));
        let Some((shard, info)) = found else {
            let problem = format!("the tensor `{name}` is missing. Download the model again.");
            return Err(Error::file(&self.folder, problem));
        };
        let refuse = |problem| Error::file(&shard.path, format!("the tensor `{name}` {problem}"));
        let dtype = match info.dtype {
            Dtype::BF16 => DType::BF16,
            Dtype::F16 => DType::F16,
            Dtype::F32 => DType::F32,
            other => return Err(refuse(format!("is {other}. Use a model in BF16, F16 or F32."))),
        };
        if info.shape != shape {
            return Err(refuse(format!(
                "has the shape {:?}, but config.json implies {shape:?}. Use the config that came \
                 with these weights.",
                info.shape
            )));
        }
        let (start, end) = info.data_offsets;
        let mut options = MmapOptions::new();
        options.offset(shard.data_start + start as u64).len(end - start);
        // SAFETY: the range was checked against the file's length. As with any mapping, the file
        // must not be truncated meanwhile; it is mapped only while this tensor is being copied.
        let bytes = unsafe { options.map(&shard.file) }.reading(&shard.path)?;
        Ok(StoredTensor { dtype, shape: shape.to_vec(), bytes })
    }

    pub fn vector(&self, name: &str, length: usize) -> Result<Vec<f32>> {
        Ok(self.tensor(name, &[length])?.to_f32()?.to_vec1()?)
    }
}

impl StoredTensor {
    pub fn to_f32(&self) -> Result<Tensor> {
        let tensor = Tensor::from_raw_buffer(&self.bytes, self.dtype, &self.shape, &Device::Cpu)?;
        Ok(tensor.to_dtype(DType::F32)?)
    }
}

impl Shard {
    fn open(path: PathBuf) -> Result<Self> {
        let file = File::open(&path).reading(&path)?;
        let length = file.metadata().reading(&path)?.len();
        let damaged =
            |problem: String| Error::file(&path, format!("{problem}. Download it again."));
        let mut start = Vec::new();
        (&file).take(64).read_to_end(&mut start).reading(&path)?;
        refuse_placeholder(&path, &start)?;
        let Some((header_length, header_start)) = start.split_first_chunk() else {
            return Err(damaged(format!("the file is truncated to {length} bytes")));
        };
        let header_length = u64::from_le_bytes(*header_length);
        if header_length > HEADER_LIMIT {
            return Err(damaged(format!(
                "this is not a safetensors file: it claims a header of {header_length} bytes, \
                 over the limit of 100 MB"
            )));
        }
        let data_start = 8 + header_length;
        if data_start > length {
            return Err(damaged("the file is truncated inside its header".into()));
        }
        let header = std::io::BufReader::new(header_start.chain(&file).take(header_length));
        let header: Metadata = serde_json::from_reader(header)
            .map_err(|error| damaged(format!("the safetensors header is damaged ({error})")))?;
        let expected = data_start.saturating_add(header.data_len() as u64);
        if length < expected {
            return Err(damaged(format!("the file is truncated: {length} of {expected} bytes")));
        }
        Ok(Self { path, file, header, data_start })
    }
}
