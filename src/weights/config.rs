//! A model's shape, from `config.json`. A key that changes the arithmetic is applied or refused.

use std::num::NonZeroUsize;
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::architecture::Architecture;
use super::rope::{RopeScaling, StoredRope};
use crate::base::error::{Error, Result};
use crate::base::files::{read_json, read_optional_json};

/// No model is deeper.
pub const MOST_LAYERS: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub architecture: Architecture,
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub layers: usize,
    pub query_heads: usize,
    pub kv_heads: usize,
    pub head_dim: usize,
    pub max_positions: usize,
    pub norm_eps: f32,
    pub rope_theta: f64,
    pub rope_scaling: Option<RopeScaling>,
    /// Llama 3's scaling as GGUF has it: what each pair's frequency is divided by.
    pub rope_divisors: Vec<f32>,
    /// A further factor on rope's sines and cosines, which only GGUF has.
    pub rope_amplitude: f64,
    /// For each layer.
    pub uses_rope: Vec<bool>,
    pub has_qkv_biases: bool,
    pub has_output_bias: bool,
    pub tied_embeddings: bool,
    /// From both `config.json` and `generation_config.json`.
    pub end_tokens: Vec<u32>,
    pub recommended_sampling: Option<RecommendedSampling>,
}

/// How the model's makers say that it should be sampled.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RecommendedSampling {
    pub temperature: f32,
    pub top_k: usize,
    pub top_p: f32,
}

#[derive(Deserialize)]
struct Kind {
    model_type: String,
}

#[derive(Deserialize)]
pub(super) struct Stored {
    vocab_size: u32,
    hidden_size: u32,
    intermediate_size: u32,
    num_hidden_layers: u32,
    num_attention_heads: u32,
    num_key_value_heads: Option<u32>,
    head_dim: Option<u32>,
    max_position_embeddings: u32,
    rms_norm_eps: Option<f64>,
    rope_theta: Option<f64>,
    rope_scaling: Option<StoredRope>,
    rope_parameters: Option<StoredRope>,
    tie_word_embeddings: Option<bool>,
    eos_token_id: Option<TokenIds>,
    hidden_act: Option<String>,
    attention_bias: Option<bool>,
    mlp_bias: Option<bool>,
    use_sliding_window: Option<bool>,
    quantization_config: Option<IgnoredAny>,
    partial_rotary_factor: Option<f64>,
    original_max_position_embeddings: Option<f64>,
    no_rope_layers: Option<Vec<u8>>,
    no_rope_layer_interval: Option<NonZeroUsize>,
    layer_types: Option<Vec<String>>,
    per_layer_config: Option<serde_json::Map<String, serde_json::Value>>,
    is_causal: Option<bool>,
}

/// `generation_config.json`
#[derive(Default, Deserialize)]
pub(super) struct StoredGeneration {
    eos_token_id: Option<TokenIds>,
    do_sample: Option<bool>,
    temperature: Option<f32>,
    top_k: Option<i64>,
    top_p: Option<f32>,
}

impl StoredGeneration {
    /// A recommendation that is out of range is no reason to refuse the model.
    fn recommended_sampling(&self) -> Option<RecommendedSampling> {
        let (temperature, top_p) = (self.temperature.unwrap_or(1.0), self.top_p.unwrap_or(1.0));
        let top_k = self.top_k.unwrap_or(0).max(0) as usize;
        let is_sound = (0.0..=100.0).contains(&temperature) && (0.0..=1.0).contains(&top_p);
        (self.do_sample == Some(true) && is_sound).then_some(RecommendedSampling {
            temperature,
            top_k,
            top_p,
        })
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`eos_token_id` must be a whole number, or a list of them")]
enum TokenIds {
    One(u32),
    Many(Vec<u32>),
}

impl Stored {
    /// The first key that asks for arithmetic which is not built.
    fn unsupported_key(&self, rope: &StoredRope) -> Option<&'static str> {
        let rotated_share = rope.partial_rotary_factor.or(self.partial_rotary_factor);
        let keys = [
            ("mlp_bias", self.mlp_bias == Some(true)),
            ("use_sliding_window", self.use_sliding_window == Some(true)),
            ("layer_types", self.layer_types.iter().flatten().any(|kind| kind != "full_attention")),
            (
                "per_layer_config",
                self.per_layer_config.as_ref().is_some_and(|layers| !layers.is_empty()),
            ),
            ("is_causal", self.is_causal == Some(false)),
            ("quantization_config", self.quantization_config.is_some()),
            (
                "hidden_act",
                self.hidden_act.as_ref().is_some_and(|name| name != "silu" && name != "swish"),
            ),
            ("partial_rotary_factor", rotated_share.is_some_and(|share| share != 1.0)),
            ("rope_parameters.full_attention", rope.full_attention.is_some()),
        ];
        keys.into_iter().find(|(_, is_used)| *is_used).map(|(key, _)| key)
    }

    fn uses_rope(&self, architecture: Architecture, layers: usize) -> Result<Vec<bool>, String> {
        let Some(usual) = architecture.no_rope_interval else { return Ok(vec![true; layers]) };
        let interval = self.no_rope_layer_interval.map_or(usual, usize::from);
        match &self.no_rope_layers {
            None => Ok((1..=layers).map(|number| number % interval != 0).collect()),
            // Despite the key's name, a 1 marks a layer that has rope.
            Some(marks) if marks.len() >= layers => {
                Ok(marks[..layers].iter().map(|&mark| mark != 0).collect())
            }
            Some(_) => {
                Err(format!("`no_rope_layers` must list {layers} layers. Download the file again."))
            }
        }
    }
}

pub(super) fn unsupported(key: &str) -> String {
    format!("this model's setting of `{key}` is not supported. Use a standard model of its family.")
}

impl Config {
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join("config.json");
        let architecture = Architecture::named(&read_json::<Kind>(&path)?.model_type, &path)?;
        let generation: Option<StoredGeneration> =
            read_optional_json(&folder.join("generation_config.json"))?;
        Self::from_stored(architecture, read_json(&path)?, generation.unwrap_or_default())
            .map_err(|problem| Error::file(&path, problem))
    }

    pub(super) fn from_stored(
        architecture: Architecture,
        mut stored: Stored,
        generation: StoredGeneration,
    ) -> Result<Self, String> {
        // Where a config has both spellings, transformers takes these.
        let mut rope =
            stored.rope_scaling.take().or(stored.rope_parameters.take()).unwrap_or_default();
        rope.original_max_position_embeddings =
            stored.original_max_position_embeddings.or(rope.original_max_position_embeddings);
        if let Some(key) = stored.unsupported_key(&rope) {
            return Err(unsupported(key));
        }
        let size = |key: &str, value: u32, most: u32| match value {
            1.. if value <= most => Ok(value as usize),
            _ => Err(format!("`{key}` is {value}, outside 1 to {most}. Download the file again.")),
        };
        let query_heads = size("num_attention_heads", stored.num_attention_heads, 1024)?;
        let kv_heads = stored.num_key_value_heads.unwrap_or(stored.num_attention_heads);
        let head_dim = stored.head_dim.or(architecture.defaults.head_dim);
        let head_dim = head_dim.unwrap_or(stored.hidden_size / stored.num_attention_heads);
        let layers = size("num_hidden_layers", stored.num_hidden_layers, MOST_LAYERS as u32)?;
        let uses_rope = stored.uses_rope(architecture, layers)?;
        let attention_bias = stored.attention_bias == Some(true) && !architecture.has_qkv_biases;
        let recommended_sampling = generation.recommended_sampling();
        let end_tokens = [stored.eos_token_id, generation.eos_token_id].into_iter().flatten();
        let config = Self {
            architecture,
            recommended_sampling,
            vocab_size: size("vocab_size", stored.vocab_size, 1 << 22)?,
            hidden_size: size("hidden_size", stored.hidden_size, 1 << 16)?,
            intermediate_size: size("intermediate_size", stored.intermediate_size, 1 << 18)?,
            layers,
            query_heads,
            kv_heads: size("num_key_value_heads", kv_heads, 1024)?,
            head_dim: size("head_dim", head_dim, 1024)?,
            max_positions: size(
                "max_position_embeddings",
                stored.max_position_embeddings,
                1 << 24,
            )?,
            norm_eps: stored.rms_norm_eps.unwrap_or(1e-6) as f32,
            rope_theta: rope
                .rope_theta
                .or(stored.rope_theta)
                .unwrap_or(architecture.defaults.rope_theta),
            rope_scaling: rope.scaling(stored.max_position_embeddings.into())?,
            rope_amplitude: 1.0,
            uses_rope,
            has_qkv_biases: attention_bias || architecture.has_qkv_biases,
            has_output_bias: attention_bias,
            rope_divisors: Vec::new(),
            tied_embeddings: stored
                .tie_word_embeddings
                .unwrap_or(architecture.defaults.tied_embeddings),
            end_tokens: end_tokens
                .flat_map(|ids| match ids {
                    TokenIds::One(id) => vec![id],
                    TokenIds::Many(ids) => ids,
                })
                .collect(),
        };
        if !query_heads.is_multiple_of(config.kv_heads) || !head_dim.is_multiple_of(2) {
            return Err(format!(
                "{query_heads} query heads of size {head_dim} over {kv_heads} key heads is not a \
                 valid attention shape. Download the file again."
            ));
        }
        if !(config.rope_theta > 0.0 && config.norm_eps >= 0.0) {
            return Err("`rope_theta` and `rms_norm_eps` must be positive numbers.".into());
        }
        Ok(config)
    }

    /// How many layers' weights the output matrix amounts to.
    pub fn output_size_in_layers(&self) -> f32 {
        let attention = 2 * (self.query_heads + self.kv_heads) * self.head_dim;
        self.vocab_size as f32 / (attention + 3 * self.intermediate_size) as f32
    }

    /// Keys and values are cached as f16.
    pub fn cache_bytes(&self, positions: usize) -> u64 {
        (self.layers * self.kv_heads * self.head_dim * 2 * 2) as u64 * positions as u64
    }
}
