//! Models with random weights at chosen shapes. They give kernel and memory figures, never a speedup.

use std::collections::HashMap;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use serde_json::json;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

use crate::base::error::Result;
use crate::base::output::write_atomically_with;
use crate::base::watch::Watch;
use crate::weights::encoding::Encoding;
use crate::weights::gguf::Metadata;
use crate::weights::gguf_writer::{self, Entry};

/// A larger tensor repeats this many rows. Memory traffic is the same, and writing is quick.
const DISTINCT_ROWS: usize = 509;
/// The `general.name` that tells these files from real models.
pub const NAME: &str = "synthetic";

#[derive(Clone, Copy)]
pub struct Shape {
    pub architecture: &'static str,
    pub layers: usize,
    pub hidden: usize,
    pub inner: usize,
    /// Query heads, key heads, and their size.
    pub heads: [usize; 3],
    pub vocab: usize,
    pub is_tied: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum KnownShape {
    #[value(name = "qwen3-0.6b")]
    Qwen3,
    #[value(name = "llama3-8b")]
    Llama3,
}

impl KnownShape {
    pub fn shape(self) -> Shape {
        match self {
            Self::Qwen3 => Shape {
                architecture: "qwen3",
                layers: 28,
                hidden: 1024,
                inner: 3072,
                heads: [16, 8, 128],
                vocab: 151_936,
                is_tied: true,
            },
            Self::Llama3 => Shape {
                architecture: "llama",
                layers: 32,
                hidden: 4096,
                inner: 14_336,
                heads: [32, 8, 128],
                vocab: 128_256,
                is_tied: false,
            },
        }
    }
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
    /// Q4_K_M has Q6_K for the output, and for values and down projections in half of its layers.
    pub fn encoding(self, tensor: &str, layer: usize) -> Encoding {
        match (self, tensor, layer % 2) {
            (Self::BF16, ..) => Encoding::Bf16,
            (Self::Q8_0, ..) => Encoding::Q8_0,
            (Self::Q4_0, ..) => Encoding::Q4_0,
            (_, "output", _) | (_, "attn_v" | "ffn_down", 0) => Encoding::Q6K,
            _ => Encoding::Q4K,
        }
    }
}

/// Values that keep a product's outputs at about the size of its inputs.
pub fn random_rows(random: &mut fastrand::Rng, rows: usize, inputs: usize) -> Vec<f32> {
    let bound = (3.0 / inputs as f32).sqrt();
    (0..rows * inputs).map(|_| (2.0 * random.f32() - 1.0) * bound).collect()
}

impl Shape {
    /// `encoding` takes a tensor's GGUF name and its layer.
    pub fn write(
        &self,
        path: &Path,
        encoding: &dyn Fn(&str, usize) -> Encoding,
        watch: &Watch,
    ) -> Result<()> {
        let Self { hidden, inner, heads: [query_heads, kv_heads, head_dim], vocab, .. } = *self;
        let mut shapes =
            vec![("token_embd", None, vec![vocab, hidden]), ("output_norm", None, vec![hidden])];
        shapes.extend((!self.is_tied).then(|| ("output", None, vec![vocab, hidden])));
        let mut of_layer = vec![
            ("attn_norm", vec![hidden]),
            ("attn_q", vec![query_heads * head_dim, hidden]),
            ("attn_k", vec![kv_heads * head_dim, hidden]),
            ("attn_v", vec![kv_heads * head_dim, hidden]),
            ("attn_output", vec![hidden, query_heads * head_dim]),
            ("ffn_norm", vec![hidden]),
            ("ffn_gate", vec![inner, hidden]),
            ("ffn_up", vec![inner, hidden]),
            ("ffn_down", vec![hidden, inner]),
        ];
        if self.architecture == "qwen3" {
            of_layer.extend(["attn_q_norm", "attn_k_norm"].map(|name| (name, vec![head_dim])));
        }
        shapes.extend((0..self.layers).flat_map(|layer| {
            of_layer.iter().map(move |(name, shape)| (*name, Some(layer), shape.clone()))
        }));

        let (mut random, mut made, mut tensors) =
            (fastrand::Rng::with_seed(0), HashMap::<_, Arc<[u8]>>::new(), Vec::new());
        // Whole rows for each tensor, which are repeated until it is full.
        let mut patterns = Vec::new();
        for (name, layer, shape) in shapes {
            let encoding =
                if shape.len() == 1 { Encoding::F32 } else { encoding(name, layer.unwrap_or(0)) };
            if let std::collections::hash_map::Entry::Vacant(slot) = made.entry((name, encoding)) {
                let values = match shape[..] {
                    [outputs, inputs] => {
                        random_rows(&mut random, outputs.min(DISTINCT_ROWS), inputs)
                    }
                    _ => (0..shape[0]).map(|_| 0.5 + random.f32()).collect(),
                };
                slot.insert(encoding.encode(values)?.into());
            }
            let prefix = layer.map_or(String::new(), |layer| format!("blk.{layer}."));
            patterns.push(made[&(name, encoding)].clone());
            tensors.push(Entry { name: format!("{prefix}{name}.weight"), encoding, shape });
        }
        let written = write_atomically_with(path, |file| {
            gguf_writer::write(file, &self.metadata(), &tensors, |index, file| {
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

    /// The vocabulary is the 256 bytes, and then filler that no text is split into.
    fn metadata(&self) -> Metadata {
        let mut tokens: Vec<String> = ByteLevel::alphabet().into_iter().map(String::from).collect();
        tokens.sort();
        tokens.extend((tokens.len()..self.vocab).map(|id| format!("<{id}>")));
        let own = [
            ("block_count", json!(self.layers)),
            ("context_length", json!(8192)),
            ("embedding_length", json!(self.hidden)),
            ("feed_forward_length", json!(self.inner)),
            ("attention.head_count", json!(self.heads[0])),
            ("attention.head_count_kv", json!(self.heads[1])),
            ("attention.key_length", json!(self.heads[2])),
            ("attention.value_length", json!(self.heads[2])),
            ("attention.layer_norm_rms_epsilon", json!(1e-5)),
            ("rope.freq_base", json!(500_000.0)),
        ];
        let general = [
            ("general.architecture", json!(self.architecture)),
            ("general.name", json!(NAME)),
            ("tokenizer.ggml.model", json!("gpt2")),
            ("tokenizer.ggml.pre", json!("gpt-2")),
            ("tokenizer.ggml.tokens", json!(tokens)),
            ("tokenizer.ggml.merges", json!([])),
        ];
        let own =
            own.into_iter().map(|(key, value)| (format!("{}.{key}", self.architecture), value));
        general.into_iter().map(|(key, value)| (key.to_owned(), value)).chain(own).collect()
    }
}
