//! A model's shape, from `config.json` or a GGUF file's metadata.

use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};

use super::gguf::Metadata;
use super::tensors::Tensors;
use crate::base::error::{Error, Result};
use crate::base::files::{read_json, read_optional_json};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Architecture {
    Llama,
    /// Llama with an RMS norm on each query and key head.
    Qwen3,
}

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
    pub rope_scaling: Option<Llama3Scaling>,
    /// The same scaling as GGUF has it: what each pair's frequency is divided by.
    pub rope_divisors: Vec<f32>,
    pub tied_embeddings: bool,
    /// From both `config.json` and `generation_config.json`.
    pub end_tokens: Vec<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Llama3Scaling {
    pub factor: f64,
    pub low_freq_factor: f64,
    pub high_freq_factor: f64,
    pub original_positions: f64,
}

#[derive(Deserialize)]
struct Kind {
    model_type: String,
}

#[derive(Deserialize)]
struct Stored {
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
    quantization_config: Option<serde::de::IgnoredAny>,
}

#[derive(Default, Deserialize)]
struct StoredRope {
    rope_type: Option<String>,
    r#type: Option<String>,
    rope_theta: Option<f64>,
    factor: Option<f64>,
    low_freq_factor: Option<f64>,
    high_freq_factor: Option<f64>,
    original_max_position_embeddings: Option<f64>,
}

#[derive(Deserialize)]
struct StoredGeneration {
    eos_token_id: Option<TokenIds>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`eos_token_id` must be a whole number, or a list of them")]
enum TokenIds {
    One(u32),
    Many(Vec<u32>),
}

impl Architecture {
    fn named(name: &str, path: &Path) -> Result<Self> {
        match name {
            "llama" => Ok(Self::Llama),
            "qwen3" => Ok(Self::Qwen3),
            _ => Err(Error::file(
                path,
                format!("the architecture `{name}` is not supported. Use a llama or qwen3 model."),
            )),
        }
    }
}

impl Config {
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join("config.json");
        let architecture = Architecture::named(&read_json::<Kind>(&path)?.model_type, &path)?;
        let generation: Option<StoredGeneration> =
            read_optional_json(&folder.join("generation_config.json"))?;
        Self::from_stored(architecture, read_json(&path)?, generation.and_then(|g| g.eos_token_id))
            .map_err(|problem| Error::file(&path, problem))
    }

    /// Respells the metadata as `config.json`, so that both get the same checks.
    pub fn from_gguf(metadata: &Metadata, tensors: &Tensors) -> Result<Self> {
        let refuse = |problem: String| Error::file(&tensors.origin, problem);
        let name = metadata.get("general.architecture").and_then(Value::as_str).unwrap_or("none");
        let architecture = Architecture::named(name, &tensors.origin)?;
        let get = |key: &str| metadata.get(&format!("{name}.{key}"));
        let need = |key: &str| {
            get(key).and_then(Value::as_u64).ok_or_else(|| {
                refuse(format!("`{name}.{key}` is missing or no whole number. Convert it again."))
            })
        };
        if get("expert_count").is_some_and(|count| count != 0) {
            return Err(refuse("a mixture of experts is not supported. Use a dense model.".into()));
        }
        let embedding = tensors.by_name.get("model.embed_tokens.weight");
        let end_tokens = ["eos", "eot", "eom"]
            .map(|kind| metadata.get(&format!("tokenizer.ggml.{kind}_token_id")));
        let stored = json!({
            "vocab_size": embedding.map_or(1, |table| table.shape[0]),
            "hidden_size": need("embedding_length")?,
            "intermediate_size": need("feed_forward_length")?,
            "num_hidden_layers": need("block_count")?,
            "num_attention_heads": need("attention.head_count")?,
            "num_key_value_heads": get("attention.head_count_kv"),
            "head_dim": get("attention.key_length"),
            "max_position_embeddings": need("context_length")?,
            "rms_norm_eps": get("attention.layer_norm_rms_epsilon"),
            "rope_theta": get("rope.freq_base"),
            "rope_scaling": {"rope_type": get("rope.scaling.type").filter(|kind| *kind != "none")},
            "tie_word_embeddings": !tensors.by_name.contains_key("lm_head.weight"),
            "eos_token_id": end_tokens.iter().flatten().collect::<Vec<_>>(),
        });
        let stored = serde_json::from_value(stored)
            .map_err(|error| refuse(format!("its metadata has an {error}. Convert it again.")))?;
        let config = Self::from_stored(architecture, stored, None).map_err(refuse)?;
        if get("rope.dimension_count").is_some_and(|count| count != config.head_dim) {
            return Err(refuse(
                "rope over part of a head is not supported. Use a standard model.".into(),
            ));
        }
        Ok(config)
    }

    fn from_stored(
        architecture: Architecture,
        stored: Stored,
        more_end_tokens: Option<TokenIds>,
    ) -> Result<Self, String> {
        let unsupported = [
            ("attention_bias", stored.attention_bias == Some(true)),
            ("mlp_bias", stored.mlp_bias == Some(true)),
            ("use_sliding_window", stored.use_sliding_window == Some(true)),
            ("quantization_config", stored.quantization_config.is_some()),
            ("hidden_act", stored.hidden_act.is_some_and(|name| name != "silu")),
        ];
        if let Some((key, _)) = unsupported.iter().find(|(_, used)| *used) {
            return Err(format!(
                "this model's setting of `{key}` is not supported. Use a standard Llama or Qwen3 model in \
                 bf16, f16 or f32."
            ));
        }
        let size = |key: &str, value: u32, most: u32| match value {
            1.. if value <= most => Ok(value as usize),
            _ => Err(format!("`{key}` is {value}, outside 1 to {most}. Download the file again.")),
        };
        let query_heads = size("num_attention_heads", stored.num_attention_heads, 1024)?;
        let kv_heads = stored.num_key_value_heads.unwrap_or(stored.num_attention_heads);
        let head_dim = stored.head_dim.unwrap_or(match architecture {
            Architecture::Llama => stored.hidden_size / stored.num_attention_heads,
            Architecture::Qwen3 => 128,
        });
        let rope = stored.rope_parameters.or(stored.rope_scaling).unwrap_or_default();
        let end_tokens = [stored.eos_token_id, more_end_tokens].into_iter().flatten();
        let config = Self {
            architecture,
            vocab_size: size("vocab_size", stored.vocab_size, 1 << 22)?,
            hidden_size: size("hidden_size", stored.hidden_size, 1 << 16)?,
            intermediate_size: size("intermediate_size", stored.intermediate_size, 1 << 18)?,
            layers: size("num_hidden_layers", stored.num_hidden_layers, 1024)?,
            query_heads,
            kv_heads: size("num_key_value_heads", kv_heads, 1024)?,
            head_dim: size("head_dim", head_dim, 1024)?,
            max_positions: size(
                "max_position_embeddings",
                stored.max_position_embeddings,
                1 << 24,
            )?,
            norm_eps: stored.rms_norm_eps.unwrap_or(1e-6) as f32,
            rope_theta: rope.rope_theta.or(stored.rope_theta).unwrap_or(10_000.0),
            rope_scaling: rope.scaling()?,
            rope_divisors: Vec::new(),
            tied_embeddings: stored.tie_word_embeddings.unwrap_or(false),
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

impl StoredRope {
    fn scaling(&self) -> Result<Option<Llama3Scaling>, String> {
        let need = |key: &str, value: Option<f64>| {
            value.filter(|value| *value > 0.0).ok_or_else(|| {
                format!("llama3 rope scaling needs a positive `{key}`. Download the file again.")
            })
        };
        match self.rope_type.as_deref().or(self.r#type.as_deref()) {
            None | Some("default") => Ok(None),
            Some("llama3") => Ok(Some(Llama3Scaling {
                factor: need("factor", self.factor)?,
                low_freq_factor: need("low_freq_factor", self.low_freq_factor)?,
                high_freq_factor: need("high_freq_factor", self.high_freq_factor)?,
                original_positions: need(
                    "original_max_position_embeddings",
                    self.original_max_position_embeddings,
                )?,
            })),
            Some(other) => Err(format!(
                "the rope type `{other}` is not supported; `default` and `llama3` are."
            )),
        }
    }
}
