//! The model families that dssd runs. A config is first read as a Llama's, and then its family's
//! file changes what differs.

mod gemma;
mod granite;
mod llama;
pub(super) mod makers;
mod qwen;

use std::fmt;
use std::path::Path;

use serde_json::Value;

pub use self::llama::LLAMA;
pub use self::qwen::QWEN3;
use super::config::{Config, RecommendedSampling};
use super::gguf_config::Keys;
use super::settings::Settings;
use crate::base::error::{Error, Result};

pub struct Architecture {
    /// `model_type` in `config.json`, less any `_text`.
    pub name: &'static str,
    /// `general.architecture` in GGUF.
    pub gguf_name: &'static str,
    /// A word in a model's name that rules out every other family.
    pub family: &'static str,
    /// What the makers of the family's reasoning models advise, for files that do not say.
    pub thinking_sampling: RecommendedSampling,
    pub(super) defaults: Defaults,
    /// Turns the config of a Llama with the same settings into this family's.
    pub(super) adapt: fn(&mut Config, &Settings) -> Result<(), String>,
    /// The keys of either format that it handles, and that other families are refused for.
    pub(super) own_keys: &'static [&'static str],
    /// Its own GGUF metadata, spelt as in `config.json`.
    pub(super) respell: fn(&Keys) -> Result<Value, String>,
    /// GGUF's name and the Hub's for each tensor that a Llama lacks or names otherwise.
    pub(super) gguf_tensors: &'static [(&'static str, &'static str)],
    /// In GGUF, each query and key head has its rotary pairs side by side.
    pub(super) gguf_pairs_adjoin: bool,
}

/// What transformers assumes where a config is silent.
#[derive(Clone, Copy, Debug)]
pub(super) struct Defaults {
    /// Without one, the heads share out the hidden size.
    pub head_dim: Option<usize>,
    pub rope_theta: f64,
    pub tied_embeddings: bool,
}

pub static ALL: [&Architecture; 12] = [
    &llama::LLAMA,
    &llama::SMOLLM3,
    &qwen::QWEN2,
    &qwen::QWEN3,
    &qwen::QWEN3_MOE,
    &qwen::QWEN3_5,
    &qwen::QWEN3_5_MOE,
    &gemma::GEMMA4,
    &granite::GRANITE,
    &granite::GRANITE_MOE,
    &llama::MISTRAL,
    &llama::MINISTRAL3,
];

/// A config's description is part of a saved state's key, and a function's address changes with each launch.
impl fmt::Debug for Architecture {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name)
    }
}

impl PartialEq for Architecture {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Architecture {
    pub(super) fn of_config(model_type: &str, path: &Path) -> Result<&'static Self> {
        let name = model_type.strip_suffix("_text").unwrap_or(model_type);
        Self::find(name, |own| own.name).ok_or_else(|| refusal(model_type, |own| own.name, path))
    }

    pub(super) fn of_gguf(name: &str, path: &Path) -> Result<&'static Self> {
        Self::find(name, |own| own.gguf_name)
            .ok_or_else(|| refusal(name, |own| own.gguf_name, path))
    }

    /// Whose names a GGUF file's tensors have. A model that cannot be run is still described.
    pub(super) fn of_tensors(gguf_name: &str) -> &'static Self {
        let mut known = ALL.into_iter().chain(makers::ALL);
        known.find(|own| own.gguf_name == gguf_name).unwrap_or(&LLAMA)
    }

    fn find(name: &str, name_of: fn(&Self) -> &str) -> Option<&'static Self> {
        ALL.into_iter().find(|own| name_of(own) == name)
    }

    /// A GGUF tensor that the Hub has no name for keeps its own.
    pub(super) fn hub_name(&self, name: String) -> String {
        let (prefix, own) = match name.strip_prefix("blk.").and_then(|rest| rest.split_once('.')) {
            Some((layer, own)) => (format!("model.layers.{layer}."), own),
            None => (String::new(), name.as_str()),
        };
        let translate = |&(gguf, hub): &(&str, &str)| {
            let ending = own.strip_prefix(gguf)?;
            ["", ".weight", ".bias"].contains(&ending).then(|| format!("{prefix}{hub}{ending}"))
        };
        let translated = self.gguf_tensors.iter().chain(&llama::GGUF_TENSORS).find_map(translate);
        translated.unwrap_or(name)
    }
}

fn refusal(name: &str, name_of: fn(&Architecture) -> &str, path: &Path) -> Error {
    let mut known: Vec<&str> = Vec::new();
    for own in ALL.map(name_of) {
        if !known.contains(&own) {
            known.push(own);
        }
    }
    let known = known.join(", ");
    Error::file(path, format!("the architecture `{name}` is not supported. Use one of: {known}."))
}
