//! A GGUF file's metadata, respelled as `config.json`, so that both get the same checks.

use serde_json::{Value, json};

use super::architecture::Architecture;
use super::config::{Config, unsupported};
use super::gguf::Metadata;
use super::tensors::Tensors;
use crate::base::error::{Error, Result};

/// Keys that llama.cpp knows to change the arithmetic, each with the values that change nothing.
const NOT_BUILT: [(&str, &[f64]); 13] = [
    ("attention.clamp_kqv", &[0.0]),
    ("attention.max_alibi_bias", &[0.0]),
    ("attention.scale", &[0.0]),
    ("attention.sliding_window", &[0.0]),
    ("attn_logit_softcapping", &[0.0]),
    ("embedding_scale", &[0.0, 1.0]),
    ("final_logit_softcapping", &[0.0]),
    ("logit_scale", &[0.0, 1.0]),
    ("nextn_predict_layers", &[0.0]),
    ("residual_scale", &[0.0, 1.0]),
    ("rope.scaling.alpha", &[0.0]),
    ("rope.scaling.yarn_ext_factor", &[-1.0, 1.0]),
    ("rope.scaling.yarn_log_multiplier", &[0.0]),
];

/// The metadata under an architecture's name.
struct Keys<'a> {
    metadata: &'a Metadata,
    prefix: &'a str,
}

impl Keys<'_> {
    fn get(&self, key: &str) -> Option<&Value> {
        self.metadata.get(&format!("{}.{key}", self.prefix))
    }

    fn need(&self, key: &str) -> Result<u64, String> {
        let missing =
            || format!("`{}.{key}` is missing or no whole number. Convert it again.", self.prefix);
        self.get(key).and_then(Value::as_u64).ok_or_else(missing)
    }

    fn refuse_what_is_not_built(&self, head_dim: usize) -> Result<(), String> {
        let changes = |(key, harmless): &&(&str, &[f64])| {
            self.get(key)
                .is_some_and(|value| value.as_f64().is_none_or(|value| !harmless.contains(&value)))
        };
        let is_not_a_head = |key: &&str| self.get(key).is_some_and(|size| size != head_dim);
        let key = (NOT_BUILT.iter().find(changes).map(|(key, _)| *key))
            .or(["rope.dimension_count", "attention.value_length"].into_iter().find(is_not_a_head))
            .or(Some("attention.causal")
                .filter(|key| self.get(key).is_some_and(|causal| causal == false)));
        if let Some(key) = key {
            return Err(unsupported(&format!("{}.{key}", self.prefix)));
        }
        // The weights of such a file are rotated, and so must the activations be.
        self.metadata
            .keys()
            .find(|key| key.contains(".hadamard."))
            .map_or(Ok(()), |key| Err(unsupported(key)))
    }

    /// As in llama.cpp, a factor with no type is linear, and a factor of 0 is none.
    /// `rope.scaling.yarn_attn_factor` is left out, because llama.cpp does not read it for these models.
    fn rope_scaling(&self) -> Value {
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

    fn config(&self, architecture: Architecture, tensors: &Tensors) -> Result<Config, String> {
        if self.get("expert_count").is_some_and(|count| count != 0) {
            return Err("a mixture of experts is not supported. Use a dense model.".into());
        }
        let has = |name: &str| tensors.by_name.contains_key(name);
        let embedding = tensors.by_name.get("model.embed_tokens.weight");
        let end_tokens = ["eos", "eot", "eom"]
            .map(|kind| self.metadata.get(&format!("tokenizer.ggml.{kind}_token_id")));
        let (hidden_size, heads) =
            (self.need("embedding_length")?, self.need("attention.head_count")?);
        let stored = json!({
            "vocab_size": embedding.map_or(1, |table| table.shape[0]),
            "hidden_size": hidden_size,
            "intermediate_size": self.need("feed_forward_length")?,
            "num_hidden_layers": self.need("block_count")?,
            "num_attention_heads": heads,
            "num_key_value_heads": self.get("attention.head_count_kv"),
            "head_dim": self.get("attention.key_length").unwrap_or(&json!(hidden_size.checked_div(heads))),
            "max_position_embeddings": self.need("context_length")?,
            "rms_norm_eps": self.get("attention.layer_norm_rms_epsilon"),
            "rope_theta": self.get("rope.freq_base").unwrap_or(&json!(10_000.0)),
            "rope_scaling": self.rope_scaling(),
            "tie_word_embeddings": !has("lm_head.weight"),
            "eos_token_id": end_tokens.iter().flatten().collect::<Vec<_>>(),
        });
        let stored = serde_json::from_value(stored)
            .map_err(|error| format!("its metadata has an {error}. Convert it again."))?;
        let sampling = |key: &str| self.metadata.get(&format!("general.sampling.{key}"));
        let generation = json!({
            "do_sample": sampling("temp").is_some(),
            "temperature": sampling("temp"),
            "top_k": sampling("top_k"),
            "top_p": sampling("top_p"),
        });
        let generation = serde_json::from_value(generation).unwrap_or_default();
        let config = Config::from_stored(architecture, stored, generation)?;
        self.refuse_what_is_not_built(config.head_dim)?;
        Ok(Config {
            rope_amplitude: self
                .get("rope.scaling.attn_factor")
                .and_then(Value::as_f64)
                .unwrap_or(1.0),
            // GGUF has no key for biases. They apply wherever the file holds them.
            has_qkv_biases: has("model.layers.0.self_attn.q_proj.bias"),
            has_output_bias: has("model.layers.0.self_attn.o_proj.bias"),
            ..config
        })
    }
}

impl Config {
    pub fn from_gguf(metadata: &Metadata, tensors: &Tensors) -> Result<Self> {
        let name = metadata.get("general.architecture").and_then(Value::as_str).unwrap_or("none");
        let architecture = Architecture::named(name, &tensors.origin)?;
        let config = Keys { metadata, prefix: name }.config(architecture, tensors);
        config.map_err(|problem| Error::file(&tensors.origin, problem))
    }
}
