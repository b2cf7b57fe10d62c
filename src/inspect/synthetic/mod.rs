//! Models with random weights at chosen shapes. They give kernel and memory figures, never a speedup.

pub mod shapes;
mod tensors;

use std::collections::HashMap;
use std::collections::hash_map::Entry as Slot;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

pub use self::shapes::KnownShape;
use self::tensors::Tensor;
use crate::base::error::Result;
use crate::base::output::write_atomically_with;
use crate::base::watch::Watch;
use crate::weights::config::Config;
use crate::weights::encoding::Encoding;
use crate::weights::gguf::Metadata;
use crate::weights::gguf_writer::{self, Entry};
use crate::weights::precision::Role;
use crate::weights::tensors::{TensorInfo, Tensors};

/// A larger tensor repeats this many rows. Memory traffic is the same, and writing is quick.
const DISTINCT_ROWS: usize = 509;
/// The `general.name` that tells these files from real models.
pub const NAME: &str = "synthetic";

/// These matrices are never quantised.
const FLOAT_MATRICES: [&str; 2] = ["ffn_gate_inp.weight", "ssm_conv1d.weight"];

#[derive(Clone)]
pub struct ModelShape {
    pub architecture: &'static str,
    /// The metadata that stands under the architecture's name.
    pub keys: Value,
    pub vocab: usize,
    pub is_tied: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
#[value(rename_all = "verbatim")]
#[expect(non_camel_case_types, reason = "these are GGUF's names")]
pub enum Mix {
    BF16,
    Q8_0,
    Q4_0,
    Q4_K_M,
}

impl Mix {
    /// Of a matrix, by its GGUF name, as llama.cpp's quantiser chooses.
    pub fn encoding(self, shape: &ModelShape, name: &str, layer: usize) -> Encoding {
        let layers = shape.keys["block_count"].as_u64().unwrap_or(1) as usize;
        let is_sensitive = match name.trim_end_matches(".weight") {
            "per_layer_model_proj" => return Encoding::Bf16,
            "output" | "per_layer_token_embd" => true,
            "token_embd" => shape.is_tied,
            "attn_v" | "attn_qkv" | "ffn_down" | "ffn_down_exps" => {
                Role::of_values_and_down(layer, layers) == Role::Sensitive
            }
            _ => false,
        };
        match self {
            Self::BF16 => Encoding::Bf16,
            Self::Q8_0 => Encoding::Q8_0,
            Self::Q4_0 => Encoding::Q4_0,
            Self::Q4_K_M if is_sensitive => Encoding::Q6K,
            Self::Q4_K_M => Encoding::Q4K,
        }
    }
}

/// Values that keep a product's outputs at about the size of its inputs.
pub fn random_rows(random: &mut fastrand::Rng, rows: usize, inputs: usize) -> Vec<f32> {
    let bound = (3.0 / inputs as f32).sqrt();
    (0..rows * inputs).map(|_| (2.0 * random.f32() - 1.0) * bound).collect()
}

fn values(name: &str, shape: &[usize], random: &mut fastrand::Rng) -> Vec<f32> {
    match shape {
        [length] => {
            // A recurrent state must decay.
            let factor = if name == "ssm_a" { -0.1 } else { 1.0 };
            (0..*length).map(|_| factor * (0.5 + random.f32())).collect()
        }
        [outer @ .., inputs] => {
            random_rows(random, DISTINCT_ROWS.min(outer.iter().product()), *inputs)
        }
        [] => Vec::new(),
    }
}

impl ModelShape {
    /// `encoding` takes a matrix's GGUF name and its layer.
    pub fn write(
        &self,
        path: &Path,
        encoding: &dyn Fn(&str, usize) -> Encoding,
        watch: &Watch,
    ) -> Result<()> {
        let (metadata, mut random) = (self.metadata(), fastrand::Rng::with_seed(0));
        let (mut made, mut tensors) = (HashMap::<_, Arc<[u8]>>::new(), Vec::new());
        // Whole rows for each tensor, which are repeated until it is full.
        let mut patterns = Vec::new();
        for Tensor { name, layer, shape } in tensors::of(&self.config(&metadata, path)?) {
            let is_float = shape.len() == 1 || FLOAT_MATRICES.contains(&name);
            let encoding =
                if is_float { Encoding::F32 } else { encoding(name, layer.unwrap_or(0)) };
            // With one router in every layer, a token would keep to the same few experts.
            let pattern =
                match made.entry((name, encoding, shape.clone(), layer.filter(|_| is_float))) {
                    Slot::Occupied(slot) => slot.into_mut(),
                    Slot::Vacant(slot) => {
                        slot.insert(encoding.encode(values(name, &shape, &mut random))?.into())
                    }
                };
            patterns.push(Arc::clone(pattern));
            let prefix = layer.map_or(String::new(), |layer| format!("blk.{layer}."));
            tensors.push(Entry { name: format!("{prefix}{name}"), encoding, shape });
        }
        let written = write_atomically_with(path, |file| {
            gguf_writer::write(file, &metadata, &tensors, |index, file| {
                let (bytes, rows) = (tensors[index].bytes(), &patterns[index]);
                for done in (0..bytes).step_by(rows.len()) {
                    watch.check().map_err(std::io::Error::other)?;
                    file.write_all(&rows[..rows.len().min(bytes - done)])?;
                }
                Ok(())
            })
        });
        written.map_err(|error| watch.check().err().unwrap_or(error))
    }

    /// A config is read partly from which tensors are there, so those few are listed ahead.
    fn config(&self, metadata: &Metadata, path: &Path) -> Result<Config> {
        let layers = self.keys["block_count"].as_u64().unwrap_or(0);
        let mut names = vec!["model.embed_tokens.weight".to_owned()];
        names.extend((!self.is_tied).then(|| "lm_head.weight".to_owned()));
        names.extend(
            (0..layers).map(|layer| format!("model.layers.{layer}.self_attn.v_proj.weight")),
        );
        let info = TensorInfo {
            kind: String::new(),
            shape: vec![self.vocab],
            shard: 0,
            offset: 0,
            bytes: 0,
        };
        let mut tensors = Tensors::new(path);
        tensors.add_shard(0, names.into_iter().map(|name| (name, info.clone())).collect());
        Config::from_gguf(metadata, &tensors)
    }

    /// The vocabulary is the 256 bytes, and then filler that no text is split into.
    fn metadata(&self) -> Metadata {
        let mut tokens: Vec<String> = ByteLevel::alphabet().into_iter().map(String::from).collect();
        tokens.sort();
        tokens.extend((tokens.len()..self.vocab).map(|id| format!("<{id}>")));
        let general = [
            ("general.architecture", json!(self.architecture)),
            ("general.name", json!(NAME)),
            ("tokenizer.ggml.model", json!("gpt2")),
            ("tokenizer.ggml.pre", json!("gpt-2")),
            ("tokenizer.ggml.tokens", json!(tokens)),
            ("tokenizer.ggml.merges", json!([])),
        ];
        let own = self.keys.as_object().into_iter().flatten();
        let own = own.map(|(key, value)| (format!("{}.{key}", self.architecture), value.clone()));
        general.into_iter().map(|(key, value)| (key.to_owned(), value)).chain(own).collect()
    }
}
