//! Granite 3: a Llama with four multipliers, dense or with experts.

use serde_json::{Value, json};

use super::Architecture;
use super::llama::LLAMA;
use crate::weights::config::Config;
use crate::weights::gguf_config::Keys;
use crate::weights::layer_spec::FeedForwardSpec;
use crate::weights::settings::Settings;

pub(super) const GRANITE: Architecture = Architecture {
    name: "granite",
    gguf_name: "granite",
    family: "granite",
    adapt: add_multipliers,
    own_keys: &["attention.scale", "embedding_scale", "residual_scale", "logit_scale"],
    respell,
    ..LLAMA
};

pub(super) const GRANITE_MOE: Architecture = Architecture {
    name: "granitemoe",
    gguf_name: "granitemoe",
    adapt: add_experts,
    own_keys: &[
        "attention.scale",
        "embedding_scale",
        "residual_scale",
        "logit_scale",
        "expert_count",
    ],
    ..GRANITE
};

fn add_multipliers(config: &mut Config, settings: &Settings) -> Result<(), String> {
    let factor = |key: &str| settings.positive(key).map(|value| value.unwrap_or(1.0));
    config.embedding_scale = factor("embedding_multiplier")?;
    config.logit_scale = factor("logits_scaling")?.recip();
    let residual_scale = factor("residual_multiplier")?;
    config.layers.iter_mut().for_each(|layer| layer.residual_scale = residual_scale);
    let scale = factor("attention_multiplier")?;
    config.attentions().for_each(|attention| attention.scale = scale);
    Ok(())
}

fn add_experts(config: &mut Config, settings: &Settings) -> Result<(), String> {
    let experts = settings.experts("num_experts_per_tok", "intermediate_size")?;
    config
        .layers
        .iter_mut()
        .for_each(|layer| layer.feed_forward = FeedForwardSpec::Experts(experts));
    add_multipliers(config, settings)
}

/// To llama.cpp, a factor of 0 is none, and attention with none has a Llama's.
fn respell(keys: &Keys) -> Result<Value, String> {
    let factor = |key: &str| keys.get(key).and_then(Value::as_f64).filter(|value| *value != 0.0);
    let usual_scale = (keys.head_dim()? as f64).sqrt().recip();
    Ok(json!({
        "attention_multiplier": factor("attention.scale").unwrap_or(usual_scale),
        "embedding_multiplier": factor("embedding_scale"),
        "residual_multiplier": factor("residual_scale"),
        "logits_scaling": factor("logit_scale"),
    }))
}
