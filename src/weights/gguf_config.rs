//! A GGUF file's metadata, respelled as `config.json`, so that both get the same checks.

use serde_json::{Value, json};

use super::architecture::Architecture;
use super::config::Config;
use super::gguf::Metadata;
use super::settings::{Settings, unsupported};
use super::tensors::Tensors;
use crate::base::error::{Error, Result};

/// Keys that llama.cpp knows to change the arithmetic, each with the values that change nothing.
const NOT_BUILT: [(&str, &[f64]); 15] = [
    ("attention.clamp_kqv", &[0.0]),
    ("attention.max_alibi_bias", &[0.0]),
    ("attention.scale", &[0.0]),
    ("attention.sliding_window", &[0.0]),
    ("attention.temperature_scale", &[0.0]),
    ("attn_logit_softcapping", &[0.0]),
    ("embedding_scale", &[0.0, 1.0]),
    ("expert_count", &[0.0]),
    ("final_logit_softcapping", &[0.0]),
    ("logit_scale", &[0.0, 1.0]),
    ("nextn_predict_layers", &[0.0]),
    ("residual_scale", &[0.0, 1.0]),
    ("rope.scaling.alpha", &[0.0]),
    ("rope.scaling.yarn_ext_factor", &[-1.0, 1.0]),
    ("rope.scaling.yarn_log_multiplier", &[0.0]),
];

/// The metadata under an architecture's name.
#[derive(Debug)]
pub struct Keys<'a> {
    metadata: &'a Metadata,
    tensors: &'a Tensors,
    architecture: &'static Architecture,
}

impl<'a> Keys<'a> {
    pub(super) fn new(
        metadata: &'a Metadata,
        tensors: &'a Tensors,
        architecture: &'static Architecture,
    ) -> Self {
        Self { metadata, tensors, architecture }
    }

    /// `kind` is `eos`, for one.
    pub fn token_id(&self, kind: &str) -> Option<&Value> {
        self.metadata.get(&format!("tokenizer.ggml.{kind}_token_id"))
    }

    fn full_name(&self, key: &str) -> String {
        format!("{}.{key}", self.architecture.gguf_name)
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.metadata.get(&self.full_name(key))
    }

    pub fn need(&self, key: &str) -> Result<u64, String> {
        let missing = || {
            format!("`{}` is missing or no whole number. Convert it again.", self.full_name(key))
        };
        self.get(key).and_then(Value::as_u64).ok_or_else(missing)
    }

    pub fn has_tensor(&self, name: &str) -> bool {
        self.tensors.by_name.contains_key(name)
    }

    pub fn head_dim(&self) -> Result<u64, String> {
        if self.get("attention.key_length").is_some() {
            return self.need("attention.key_length");
        }
        Ok(self.need("embedding_length")? / self.need("attention.head_count")?.max(1))
    }

    /// `layer_types` from a list of flags, each of which marks a layer of the type `marked`.
    pub fn layer_types(&self, key: &str, marked: &str) -> Value {
        let kind = |flag: &Value| if flag == true { marked } else { "full_attention" };
        let flags = self.get(key).and_then(Value::as_array);
        flags.map_or(Value::Null, |flags| flags.iter().map(kind).collect())
    }

    pub(super) fn refuse_what_is_not_built(&self) -> Result<(), String> {
        let head_dim = self.head_dim()? as f64;
        let of_heads: [(&str, &[f64]); 2] =
            [("rope.dimension_count", &[head_dim]), ("attention.value_length", &[head_dim])];
        for (key, harmless) in NOT_BUILT.into_iter().chain(of_heads) {
            let changes = |value: &Value| value.as_f64().is_none_or(|own| !harmless.contains(&own));
            if self.get(key).is_some_and(changes) && !self.architecture.own_keys.contains(&key) {
                return Err(unsupported(&self.full_name(key)));
            }
        }
        let may_look_ahead = self.architecture.own_keys.contains(&"attention.causal");
        if self.get("attention.causal").is_some_and(|causal| causal == false) && !may_look_ahead {
            return Err(unsupported(&self.full_name("attention.causal")));
        }
        // The weights of such a file are rotated, and so must the activations be.
        let rotation = self.metadata.keys().find(|key| key.contains(".hadamard."));
        rotation.map_or(Ok(()), |key| Err(unsupported(key)))
    }

    /// As in llama.cpp, a factor with no type is linear, and a factor of 0 is none.
    /// `rope.scaling.yarn_attn_factor` is left out, because llama.cpp does not read it for these models.
    pub fn rope_scaling(&self) -> Value {
        let factor = self.get("rope.scaling.factor").or(self.get("rope.scale_linear"));
        let factor = factor.filter(|factor| factor.as_f64() != Some(0.0));
        let kind = match self.get("rope.scaling.type") {
            Some(kind) if kind == "none" => return Value::Null,
            Some(kind) => kind.clone(),
            None if factor.is_some() => "linear".into(),
            None => return Value::Null,
        };
        json!({
            "rope_type": kind,
            "factor": factor.unwrap_or(&json!(1.0)),
            "original_max_position_embeddings": self.get("rope.scaling.original_context_length"),
            "beta_fast": self.get("rope.scaling.yarn_beta_fast"),
            "beta_slow": self.get("rope.scaling.yarn_beta_slow"),
        })
    }

    pub(super) fn settings(&self) -> Result<Settings, String> {
        let embedding = self.tensors.by_name.get("model.embed_tokens.weight");
        let end_tokens = ["eos", "eot", "eom"].map(|kind| self.token_id(kind));
        let mut settings = Settings::of(json!({
            "vocab_size": embedding.map_or(1, |table| table.shape[0]),
            "hidden_size": self.need("embedding_length")?,
            "intermediate_size": self.get("feed_forward_length"),
            "num_hidden_layers": self.need("block_count")?,
            "num_attention_heads": self.need("attention.head_count")?,
            "num_key_value_heads": self.get("attention.head_count_kv"),
            "head_dim": self.head_dim()?,
            "max_position_embeddings": self.need("context_length")?,
            "rms_norm_eps": self.get("attention.layer_norm_rms_epsilon"),
            "rope_theta": self.get("rope.freq_base").unwrap_or(&json!(10_000.0)),
            "rope_parameters": self.rope_scaling(),
            "num_experts": self.get("expert_count"),
            "num_experts_per_tok": self.get("expert_used_count"),
            "moe_intermediate_size": self.get("expert_feed_forward_length"),
            "tie_word_embeddings": !self.has_tensor("lm_head.weight"),
            "eos_token_id": end_tokens.iter().flatten().collect::<Vec<_>>(),
        }));
        settings.update(Settings::of((self.architecture.respell)(self)?));
        settings.is_from_gguf = true;
        Ok(settings)
    }

    fn config(&self) -> Result<Config, String> {
        let sampling = |key: &str| self.metadata.get(&format!("general.sampling.{key}"));
        let generation = json!({
            "do_sample": sampling("temp").is_some(),
            "temperature": sampling("temp"),
            "top_k": sampling("top_k"),
            "top_p": sampling("top_p"),
        });
        let generation = serde_json::from_value(generation).unwrap_or_default();
        let mut config = Config::from_settings(self.architecture, &self.settings()?, generation)?;
        self.refuse_what_is_not_built()?;
        let amplitude = self.get("rope.scaling.attn_factor").and_then(Value::as_f64);
        for attention in config.attentions() {
            // GGUF has no key for biases. They apply wherever the file holds them.
            attention.has_qkv_biases = self.has_tensor("model.layers.0.self_attn.q_proj.bias");
            attention.has_output_bias = self.has_tensor("model.layers.0.self_attn.o_proj.bias");
            if let Some(rope) = &mut attention.rope {
                rope.amplitude = amplitude.unwrap_or(1.0);
            }
        }
        Ok(config)
    }
}

pub fn architecture_name(metadata: &Metadata) -> &str {
    metadata.get("general.architecture").and_then(Value::as_str).unwrap_or("none")
}

impl Config {
    pub fn from_gguf(metadata: &Metadata, tensors: &Tensors) -> Result<Self> {
        let architecture = Architecture::of_gguf(architecture_name(metadata), &tensors.origin)?;
        let config = Keys::new(metadata, tensors, architecture).config();
        config.map_err(|problem| Error::file(&tensors.origin, problem))
    }
}
