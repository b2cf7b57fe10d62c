//! Telling models apart by their weights.

use sha2::{Digest, Sha256};

use crate::base::error::Result;
use crate::weights::checkpoint::Checkpoint;

/// Identifies a model whatever its folder is called. It hashes the norm weights at bf16 precision,
/// because conversion to another type or to a quantised file leaves those as they are.
pub fn fingerprint(checkpoint: &Checkpoint) -> Result<String> {
    let config = &checkpoint.config;
    let layers =
        (0..config.layers).map(|layer| format!("model.layers.{layer}.input_layernorm.weight"));
    let mut hash = Sha256::new();
    for name in layers.chain(["model.norm.weight".to_owned()]) {
        for weight in checkpoint.vector(&name, config.hidden_size)? {
            hash.update(half::bf16::from_f32(weight).to_le_bytes());
        }
    }
    Ok(format!("{:x}", hash.finalize())[..16].to_owned())
}
