//! The shapes of some real models, as their GGUF files state them.

use serde_json::{Value, json};

use super::ModelShape;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum KnownShape {
    #[value(name = "qwen3-0.6b")]
    Qwen3,
    #[value(name = "qwen3-4b")]
    Qwen3Large,
    #[value(name = "qwen3-30b-a3b")]
    Qwen3Experts,
    #[value(name = "qwen3.5-4b")]
    Qwen35,
    #[value(name = "gemma4-e2b")]
    Gemma4,
    #[value(name = "llama3-8b")]
    Llama3,
}

/// The keys that every architecture has. `heads` is the query heads, the key heads, and their size.
pub fn usual_keys(layers: usize, hidden: usize, inner: usize, heads: [usize; 3]) -> Value {
    json!({
        "block_count": layers,
        "context_length": 8192,
        "embedding_length": hidden,
        "feed_forward_length": inner,
        "attention.head_count": heads[0],
        "attention.head_count_kv": heads[1],
        "attention.key_length": heads[2],
        "attention.value_length": heads[2],
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.freq_base": 500_000.0,
    })
}

pub fn with(mut keys: Value, more: Value) -> Value {
    for (key, value) in more.as_object().into_iter().flatten() {
        keys[key] = value.clone();
    }
    keys
}

impl KnownShape {
    pub fn shape(self) -> ModelShape {
        let shape =
            |architecture, keys, vocab, is_tied| ModelShape { architecture, keys, vocab, is_tied };
        match self {
            Self::Qwen3 => shape("qwen3", usual_keys(28, 1024, 3072, [16, 8, 128]), 151_936, true),
            Self::Qwen3Large => {
                shape("qwen3", usual_keys(36, 2560, 9728, [32, 8, 128]), 151_936, true)
            }
            Self::Llama3 => {
                shape("llama", usual_keys(32, 4096, 14_336, [32, 8, 128]), 128_256, false)
            }
            Self::Qwen3Experts => {
                let experts = json!({"expert_count": 128, "expert_used_count": 8, "expert_feed_forward_length": 768});
                shape(
                    "qwen3moe",
                    with(usual_keys(48, 2048, 6144, [32, 4, 128]), experts),
                    151_936,
                    false,
                )
            }
            Self::Qwen35 => {
                let recurrent = json!({
                    "full_attention_interval": 4,
                    "rope.dimension_count": 64,
                    "rope.dimension_sections": [11, 11, 10, 0],
                    "ssm.conv_kernel": 4,
                    "ssm.state_size": 128,
                    "ssm.group_count": 16,
                    "ssm.time_step_rank": 32,
                    "ssm.inner_size": 4096,
                });
                shape(
                    "qwen35",
                    with(usual_keys(32, 2560, 9216, [16, 4, 256]), recurrent),
                    248_320,
                    true,
                )
            }
            Self::Gemma4 => {
                let layers = json!({
                    "feed_forward_length": Vec::from_iter((0..35).map(|layer| if layer < 15 { 6144 } else { 12_288 })),
                    "attention.sliding_window_pattern": Vec::from_iter((1..=35).map(|number| number % 5 != 0)),
                    "attention.sliding_window": 512,
                    "attention.shared_kv_layers": 20,
                    "attention.key_length_swa": 256,
                    "attention.value_length_swa": 256,
                    "rope.dimension_count": 512,
                    "rope.dimension_count_swa": 256,
                    "rope.freq_base_swa": 10_000.0,
                    "embedding_length_per_layer_input": 256,
                    "final_logit_softcapping": 30.0,
                });
                shape(
                    "gemma4",
                    with(usual_keys(35, 1536, 6144, [8, 1, 512]), layers),
                    262_144,
                    true,
                )
            }
        }
    }
}
