//! The headers of a model in safetensors files, and the index that lists them.

use std::collections::{BTreeSet, HashMap};
use std::io::Read;
use std::path::Path;

use safetensors::tensor::Metadata;
use serde::Deserialize;

use super::tensors::TensorInfo;
use crate::base::error::{Error, IoContext, Result};
use crate::base::files::{read_optional_json, refuse_placeholder};

pub const INDEX_FILE: &str = "model.safetensors.index.json";
pub const SINGLE_FILE: &str = "model.safetensors";
const HEADER_LIMIT: u64 = 100_000_000;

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

pub fn read_header(mut file: impl Read, path: &Path) -> Result<Vec<(String, TensorInfo)>> {
    let damaged = |problem: String| Error::file(path, format!("{problem}. Download it again."));
    let mut start = Vec::new();
    file.by_ref().take(64).read_to_end(&mut start).reading(path)?;
    refuse_placeholder(path, &start)?;
    let Some((header_length, header_start)) = start.split_first_chunk() else {
        return Err(damaged(format!("the file is truncated to {} bytes", start.len())));
    };
    let header_length = u64::from_le_bytes(*header_length);
    if header_length > HEADER_LIMIT {
        return Err(damaged(format!(
            "this is not a safetensors file: it claims a header of {header_length} bytes, over the \
             limit of 100 MB"
        )));
    }
    let mut header = Vec::new();
    header_start.chain(file).take(header_length).read_to_end(&mut header).reading(path)?;
    if (header.len() as u64) < header_length {
        return Err(damaged("the file is truncated inside its header".into()));
    }
    let header: Metadata = serde_json::from_slice(&header)
        .map_err(|error| damaged(format!("the safetensors header is damaged ({error})")))?;
    let describe = |(name, info): (String, &safetensors::tensor::TensorInfo)| {
        let (start, end) = info.data_offsets;
        let offset = (8 + header_length).saturating_add(start as u64);
        let (kind, shape) = (info.dtype.to_string(), info.shape.clone());
        (
            name_in_text_model(name),
            TensorInfo { kind, shape, shard: 0, offset, bytes: (end - start) as u64 },
        )
    };
    Ok(header.tensors().into_iter().map(describe).collect())
}

/// A checkpoint that also reads images has its text model's tensors one level down.
fn name_in_text_model(name: String) -> String {
    match name.strip_prefix("model.language_model.") {
        Some(rest) => format!("model.{rest}"),
        None => name.strip_prefix("language_model.").unwrap_or(&name).to_owned(),
    }
}
