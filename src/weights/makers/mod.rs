//! The files of the heads that models' makers publish. Every publisher's spelling becomes one.

mod spec;

use std::path::Path;

pub use self::spec::{BlockSpec, MakersSpec};
use super::checkpoint::{Checkpoint, Headers, ROPE_DIVISORS};
use super::config::Config;
use super::precision::Precision;
use super::safetensors;
use super::tensors::Tensors;
use crate::base::error::{Error, Result};

/// Smaller heads fit in a processor's cache, where quantising saves nothing.
const FEWEST_BYTES_TO_QUANTISE: u64 = 8_000_000;
/// The token of each output, for heads that score fewer than the model has.
const DRAFT_TOKENS: &str = "d2t";
/// Only training reads these.
const UNUSED: [&str; 3] = ["t2d", "verifier_norm.weight", "verifier_lm_head.weight"];
const MTP_GGUF_NAMES: [(&str, &str); 4] = [
    ("eh_proj.weight", "fc.weight"),
    ("enorm.weight", "pre_fc_norm_embedding.weight"),
    ("hnorm.weight", "pre_fc_norm_hidden.weight"),
    ("shared_head_norm.weight", "norm.weight"),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MakersFormat {
    Mtp,
    Eagle3,
    DFlash,
    DSpark,
    Assistant,
}

/// Its layers' tensors go by `model.layers.N.`, and the others by their safetensors names with no prefix.
pub struct MakersCheckpoint {
    pub format: MakersFormat,
    pub spec: MakersSpec,
    /// Its config describes the heads' own layers.
    pub checkpoint: Checkpoint,
}

impl MakersFormat {
    pub const ALL: [Self; 5] =
        [Self::Mtp, Self::Eagle3, Self::DFlash, Self::DSpark, Self::Assistant];

    /// Publishers name their classes as they like, so the tensors tell.
    pub fn of(tensors: &Tensors) -> Option<Self> {
        let signs = [
            ("mtp.fc.weight", Self::Mtp),
            (".nextn.eh_proj.weight", Self::Mtp),
            ("pre_projection.weight", Self::Assistant),
            ("markov_w1.weight", Self::DSpark),
            ("confidence_head.proj.weight", Self::DSpark),
            ("midlayer.hidden_norm.weight", Self::Eagle3),
            ("layers.0.hidden_norm.weight", Self::Eagle3),
            ("hidden_norm.weight", Self::DFlash),
        ];
        let has = |ending: &str| tensors.by_name.keys().any(|name| name.ends_with(ending));
        signs.into_iter().find_map(|(ending, format)| has(ending).then_some(format))
    }

    /// Whether `path` is a GGUF file, or a folder with all its safetensors files.
    pub fn may_be_at(path: &Path) -> bool {
        let shards = safetensors::shard_names(path);
        path.is_file() || shards.is_ok_and(|names| names.iter().all(|own| path.join(own).exists()))
    }

    pub fn at(path: &Path) -> Result<Self> {
        Self::require(&Headers::open(path)?.tensors)
    }

    fn require(tensors: &Tensors) -> Result<Self> {
        let problem = "it holds no heads that dssd knows. Give DSpark, DFlash, EAGLE-3, an MTP layer \
                       or Gemma 4's assistant.";
        Self::of(tensors).ok_or_else(|| Error::file(&tensors.origin, problem))
    }

    /// In JSON and on the command line.
    pub fn id(self) -> &'static str {
        match self {
            Self::Mtp => "mtp",
            Self::Eagle3 => "eagle3",
            Self::DFlash => "dflash",
            Self::DSpark => "dspark",
            Self::Assistant => "assistant",
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Mtp => "MTP",
            Self::Eagle3 => "EAGLE-3",
            Self::DFlash => "DFlash",
            Self::DSpark => "DSpark",
            Self::Assistant => "Assistant",
        }
    }
}

impl MakersCheckpoint {
    /// `target` is the model that they are to draft for. [`MakersSpec::misfit`] says if they cannot.
    pub fn open(path: &Path, target: &Config) -> Result<Self> {
        let mut headers = Headers::open(path)?;
        let format = MakersFormat::require(&headers.tensors)?;
        let (spec, config) = MakersSpec::read(format, path, &headers, target)?;
        let rename = |name: &str| match format {
            MakersFormat::Mtp => name_in_mtp(name, target.layers.len()),
            _ => plain_name(name),
        };
        let tensors = std::mem::take(&mut headers.tensors.by_name).into_iter();
        headers.tensors.by_name =
            tensors.filter_map(|(name, info)| Some((rename(&name)?, info))).collect();
        Ok(Self { format, spec, checkpoint: Checkpoint::with_config(path, headers, config)? })
    }

    /// Heads only guess, so they get four bits whatever the model has, unless eight were asked for.
    pub fn precision(&self, of_model: Precision) -> Precision {
        match of_model {
            _ if self.checkpoint.headers.tensors.total_bytes() < FEWEST_BYTES_TO_QUANTISE => {
                Precision::Native
            }
            Precision::Q8 => Precision::Q8,
            _ => Precision::Q4Blocks,
        }
    }

    /// Absent if the heads score the model's whole vocabulary.
    pub fn draft_tokens(&self) -> Result<Option<Vec<u32>>> {
        if !self.checkpoint.headers.tensors.by_name.contains_key(DRAFT_TOKENS) {
            return Ok(None);
        }
        let mut ids = self.checkpoint.integers(DRAFT_TOKENS)?;
        // Safetensors hold each token's distance from its output's index.
        if self.checkpoint.headers.gguf.is_none() {
            ids.iter_mut().zip(0..).for_each(|(id, index)| *id = id.saturating_add(index));
        }
        self.tokens(DRAFT_TOKENS, &ids).map(Some)
    }

    /// The numbers of a tensor, each of which must be a token of the model.
    pub fn tokens(&self, name: &str, ids: &[i64]) -> Result<Vec<u32>> {
        let vocabulary = 0..self.checkpoint.config.vocab_size as i64;
        if ids.is_empty() || !ids.iter().all(|id| vocabulary.contains(id)) {
            let problem =
                format!("`{name}` does not list tokens of this model. Use its own heads.");
            return Err(Error::file(&self.checkpoint.path, problem));
        }
        Ok(ids.iter().map(|&id| id as u32).collect())
    }

    /// Those that hold no weights, and that this type reads itself.
    pub fn is_table_of_its_own(name: &str) -> bool {
        [DRAFT_TOKENS, ROPE_DIVISORS].contains(&name)
    }
}

fn plain_name(name: &str) -> Option<String> {
    let name = name.trim_start_matches("model.").trim_start_matches("nextn.");
    if let Some(rest) = name.strip_prefix("midlayer.") {
        return Some(format!("model.layers.0.{rest}"));
    }
    let prefix = if name.starts_with("layers.") { "model." } else { "" };
    (!UNUSED.contains(&name)).then(|| format!("{prefix}{name}"))
}

/// Absent for the tensors of the model around it. In GGUF it is the block after the model's `layers`.
fn name_in_mtp(name: &str, layers: usize) -> Option<String> {
    if let Some(rest) = name.trim_start_matches("model.").strip_prefix("mtp.") {
        return plain_name(rest);
    }
    if let Some(rest) = name.strip_prefix(&format!("model.layers.{layers}.")) {
        return Some(format!("model.layers.0.{rest}"));
    }
    let rest = name.strip_prefix(&format!("blk.{layers}.nextn."))?;
    MTP_GGUF_NAMES.iter().find(|(gguf, _)| *gguf == rest).map(|(_, own)| (*own).to_owned())
}
