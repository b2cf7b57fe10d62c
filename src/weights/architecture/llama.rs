//! Llama, and the families that differ from it only in their rope or their window. MiniCPM5 is a Llama.

use std::num::NonZeroUsize;

use serde_json::{Value, json};

use super::{Architecture, Defaults};
use crate::weights::config::{Config, RecommendedSampling};
use crate::weights::gguf_config::Keys;
use crate::weights::layer_spec::MixerSpec;
use crate::weights::settings::{MOST_POSITIONS, Settings};

/// GGUF's name for each tensor, and the Hub's. The first three stand outside the layers.
pub(super) const GGUF_TENSORS: [(&str, &str); 19] = [
    ("token_embd", "model.embed_tokens"),
    ("output_norm", "model.norm"),
    ("output", "lm_head"),
    ("attn_norm", "input_layernorm"),
    ("attn_q", "self_attn.q_proj"),
    ("attn_k", "self_attn.k_proj"),
    ("attn_v", "self_attn.v_proj"),
    ("attn_q_norm", "self_attn.q_norm"),
    ("attn_k_norm", "self_attn.k_norm"),
    ("attn_output", "self_attn.o_proj"),
    ("ffn_norm", "post_attention_layernorm"),
    ("ffn_gate", "mlp.gate_proj"),
    ("ffn_up", "mlp.up_proj"),
    ("ffn_down", "mlp.down_proj"),
    ("ffn_gate_inp", "mlp.gate"),
    ("ffn_gate_exps", "mlp.experts.gate_proj"),
    ("ffn_up_exps", "mlp.experts.up_proj"),
    ("ffn_gate_up_exps.weight", "mlp.experts.gate_up_proj"),
    ("ffn_down_exps.weight", "mlp.experts.down_proj"),
];

pub const LLAMA: Architecture = Architecture {
    name: "llama",
    gguf_name: "llama",
    family: "llama",
    thinking_sampling: RecommendedSampling { temperature: 0.6, top_k: 0, top_p: 0.95 },
    defaults: Defaults { head_dim: None, rope_theta: 10_000.0, tied_embeddings: false },
    adapt: |_, _| Ok(()),
    own_keys: &[],
    respell: |_| Ok(json!({})),
    gguf_tensors: &[],
    gguf_pairs_adjoin: true,
};

pub(super) const SMOLLM3: Architecture = Architecture {
    name: "smollm3",
    gguf_name: "smollm3",
    defaults: Defaults { rope_theta: 2_000_000.0, tied_embeddings: true, ..LLAMA.defaults },
    adapt: remove_some_ropes,
    ..LLAMA
};

/// llama.cpp converts it to a Llama, and drops the window.
pub(super) const MISTRAL: Architecture =
    Architecture { name: "mistral", family: "mistral", adapt: add_window, ..LLAMA };

pub(super) const MINISTRAL3: Architecture = Architecture {
    name: "ministral3",
    gguf_name: "mistral3",
    adapt: adapt_ministral3,
    own_keys: &["attention.temperature_scale", "rope.scaling.yarn_log_multiplier"],
    respell: respell_ministral3,
    ..MISTRAL
};

fn remove_some_ropes(config: &mut Config, settings: &Settings) -> Result<(), String> {
    let layers = config.layers.len();
    let interval = settings.get::<NonZeroUsize>("no_rope_layer_interval")?.map_or(4, usize::from);
    let usual = || (1..=layers).map(|number| u8::from(number % interval != 0)).collect();
    // Despite the key's name, a 1 marks a layer that has rope.
    let marks: Vec<u8> = settings.for_each_layer("no_rope_layers", layers)?.unwrap_or_else(usual);
    for (layer, mark) in config.layers.iter_mut().zip(marks) {
        if let (MixerSpec::Attention(attention), 0) = (&mut layer.mixer, mark) {
            attention.rope = None;
        }
    }
    Ok(())
}

fn add_window(config: &mut Config, settings: &Settings) -> Result<(), String> {
    let window = match settings.is_null("sliding_window") {
        true => None,
        false => Some(settings.size_or("sliding_window", 4096, MOST_POSITIONS)?),
    };
    config.attentions().for_each(|attention| attention.window = window);
    Ok(())
}

/// Past its original context it scales its queries by their position, which is not built. Within that
/// context the factor is 1, so the model is held to it.
fn adapt_ministral3(config: &mut Config, settings: &Settings) -> Result<(), String> {
    let rope = settings.inner("rope_parameters");
    if rope.get::<f64>("llama_4_scaling_beta")?.is_some_and(|beta| beta != 0.0) {
        let original = rope.size("original_max_position_embeddings", MOST_POSITIONS)?;
        config.max_positions = config.max_positions.min(original);
    }
    let window = settings.optional_size("sliding_window", MOST_POSITIONS)?;
    config.attentions().for_each(|attention| attention.window = window);
    Ok(())
}

fn respell_ministral3(keys: &Keys) -> Result<Value, String> {
    let mut rope = keys.rope_scaling();
    rope["llama_4_scaling_beta"] = json!(keys.get("attention.temperature_scale"));
    rope["mscale"] = json!(1.0);
    rope["mscale_all_dim"] = json!(keys.get("rope.scaling.yarn_log_multiplier"));
    Ok(json!({"rope_parameters": rope}))
}
