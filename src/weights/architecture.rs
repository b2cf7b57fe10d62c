//! The model families that dssd runs. Each is Llama with a few differences, and this table is the
//! only place that knows them.

use std::path::Path;

use super::config::RecommendedSampling;
use crate::base::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Architecture {
    /// `model_type` in `config.json`, and `general.architecture` in GGUF.
    pub name: &'static str,
    /// A word in a model's name that rules out every other family.
    pub family: &'static str,
    /// An RMS norm on each query head and each key head.
    pub has_head_norms: bool,
    /// Biases on the query, key and value projections, whatever `attention_bias` says.
    pub has_qkv_biases: bool,
    /// Every so-manieth layer has no rope, unless the config lists them.
    pub no_rope_interval: Option<usize>,
    /// In GGUF, each query and key head has its rotary pairs side by side.
    pub gguf_pairs_adjoin: bool,
    /// What the makers of the family's reasoning models advise, for files that do not say.
    pub thinking_sampling: RecommendedSampling,
    pub defaults: Defaults,
}

/// What transformers assumes where a config is silent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Defaults {
    /// Without one, the heads share out the hidden size.
    pub head_dim: Option<u32>,
    pub rope_theta: f64,
    pub tied_embeddings: bool,
}

pub const LLAMA: Architecture = Architecture {
    name: "llama",
    family: "llama",
    has_head_norms: false,
    has_qkv_biases: false,
    no_rope_interval: None,
    gguf_pairs_adjoin: true,
    thinking_sampling: RecommendedSampling { temperature: 0.6, top_k: 0, top_p: 0.95 },
    defaults: Defaults { head_dim: None, rope_theta: 10_000.0, tied_embeddings: false },
};

const SMOLLM3: Architecture = Architecture {
    name: "smollm3",

    no_rope_interval: Some(4),
    defaults: Defaults { rope_theta: 2_000_000.0, tied_embeddings: true, ..LLAMA.defaults },
    ..LLAMA
};

const QWEN2: Architecture = Architecture {
    name: "qwen2",
    family: "qwen",
    has_qkv_biases: true,
    gguf_pairs_adjoin: false,
    ..LLAMA
};

pub const QWEN3: Architecture = Architecture {
    name: "qwen3",
    has_head_norms: true,
    has_qkv_biases: false,
    thinking_sampling: RecommendedSampling { top_k: 20, ..LLAMA.thinking_sampling },
    defaults: Defaults { head_dim: Some(128), ..LLAMA.defaults },
    ..QWEN2
};

pub const ALL: [Architecture; 4] = [LLAMA, SMOLLM3, QWEN2, QWEN3];

impl Architecture {
    pub fn find(name: &str) -> Option<Self> {
        ALL.into_iter().find(|architecture| architecture.name == name)
    }

    pub fn named(name: &str, path: &Path) -> Result<Self> {
        Self::find(name).ok_or_else(|| {
            let known = ALL.map(|architecture| architecture.name).join(", ");
            Error::file(
                path,
                format!("the architecture `{name}` is not supported. Use one of: {known}."),
            )
        })
    }
}
