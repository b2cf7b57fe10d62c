//! Telling models apart by their weights.

use std::path::Path;
use std::time::UNIX_EPOCH;

use sha2::{Digest, Sha256};

use crate::base::error::{IoContext, Result};
use crate::weights::checkpoint::Checkpoint;

/// Identifies a model whatever its folder is called. It hashes the norm weights at bf16 precision,
/// because conversion to another type or to a quantised file leaves those as they are.
pub fn of_family(checkpoint: &Checkpoint) -> Result<String> {
    let config = &checkpoint.config;
    let layers = (0..config.layers.len())
        .map(|layer| format!("model.layers.{layer}.input_layernorm.weight"));
    let mut hash = Sha256::new();
    for name in layers.chain(["model.norm.weight".to_owned()]) {
        for weight in checkpoint.norm(&name, config.hidden_size)? {
            hash.update(half::bf16::from_f32(weight).to_le_bytes());
        }
    }
    Ok(format!("{:x}", hash.finalize())[..16].to_owned())
}

/// Tells a model from one with the same norms, such as a merged LoRA, by the first row of each
/// layer's matrices. Each quantisation has its own.
pub fn of_variant(checkpoint: &Checkpoint) -> Result<String> {
    let mut hash = Sha256::new();
    for (name, info) in &checkpoint.headers.tensors.by_name {
        if let (true, &[_, inputs]) = (name.ends_with("_proj.weight"), &info.shape[..]) {
            let (encoding, bytes) = checkpoint.tensor(name, &info.shape)?;
            for weight in encoding.decode(&bytes[..encoding.bytes(inputs).min(bytes.len())])? {
                hash.update(half::bf16::from_f32(weight).to_le_bytes());
            }
        }
    }
    Ok(format!("{:.8x}", hash.finalize()))
}

/// Changes whenever one of the files is written.
pub fn of_files(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Vec<u8>> {
    let mut stamp = Vec::new();
    for path in paths {
        let path = path.as_ref();
        let facts = path.metadata().reading(path)?;
        let modified = facts.modified().reading(path)?.duration_since(UNIX_EPOCH);
        stamp.extend(facts.len().to_le_bytes());
        stamp.extend(modified.unwrap_or_default().as_nanos().to_le_bytes());
    }
    Ok(stamp)
}
