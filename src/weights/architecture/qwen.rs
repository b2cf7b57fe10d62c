//! Qwen2, Qwen3 and Qwen3.5, dense and with experts.

use std::num::NonZeroUsize;

use serde::Deserialize;
use serde_json::{Value, json};

use super::llama::LLAMA;
use super::{Architecture, Defaults};
use crate::weights::config::{Config, RecommendedSampling};
use crate::weights::gguf_config::Keys;
use crate::weights::layer_spec::{DeltaNetSpec, ExpertsSpec, FeedForwardSpec, MixerSpec};
use crate::weights::settings::{MOST_HEAD_DIM, MOST_HEADS, MOST_WIDTH, Settings};

pub(super) const QWEN2: Architecture = Architecture {
    name: "qwen2",
    gguf_name: "qwen2",
    family: "qwen",
    adapt: add_biases,
    gguf_pairs_adjoin: false,
    ..LLAMA
};

pub const QWEN3: Architecture = Architecture {
    name: "qwen3",
    gguf_name: "qwen3",
    thinking_sampling: RecommendedSampling { top_k: 20, ..LLAMA.thinking_sampling },
    defaults: Defaults { head_dim: Some(128), ..LLAMA.defaults },
    adapt: add_head_norms,
    ..QWEN2
};

pub(super) const QWEN3_MOE: Architecture = Architecture {
    name: "qwen3_moe",
    gguf_name: "qwen3moe",
    defaults: LLAMA.defaults,
    adapt: adapt_qwen3_moe,
    own_keys: &["expert_count"],
    // GGUF has no key for it, and llama.cpp always normalises.
    respell: |_| Ok(json!({"norm_topk_prob": true})),
    ..QWEN3
};

pub(super) const QWEN3_5: Architecture = Architecture {
    name: "qwen3_5",
    gguf_name: "qwen35",
    defaults: Defaults { head_dim: Some(256), ..LLAMA.defaults },
    adapt: adapt_qwen3_5,
    own_keys: &[
        "layer_types",
        "partial_rotary_factor",
        "rope.dimension_count",
        "nextn_predict_layers",
    ],
    respell: respell_qwen3_5,
    gguf_tensors: &[
        ("attn_qkv", "linear_attn.in_proj_qkv"),
        ("attn_gate", "linear_attn.in_proj_z"),
        ("attn_qkv_gate", "linear_attn.in_proj_qkv_z"),
        ("ssm_beta", "linear_attn.in_proj_b"),
        ("ssm_alpha", "linear_attn.in_proj_a"),
        ("ssm_beta_alpha", "linear_attn.in_proj_b_a"),
        ("ssm_conv1d", "linear_attn.conv1d"),
        ("ssm_a", "linear_attn.A"),
        ("ssm_dt.bias", "linear_attn.dt_bias"),
        ("ssm_norm", "linear_attn.norm"),
        ("ssm_out", "linear_attn.out_proj"),
        ("post_attention_norm", "post_attention_layernorm"),
        ("ffn_gate_shexp", "mlp.shared_expert.gate_proj"),
        ("ffn_up_shexp", "mlp.shared_expert.up_proj"),
        ("ffn_down_shexp", "mlp.shared_expert.down_proj"),
        ("ffn_gate_inp_shexp", "mlp.shared_expert_gate"),
    ],
    ..QWEN3
};

pub(super) const QWEN3_5_MOE: Architecture = Architecture {
    name: "qwen3_5_moe",
    gguf_name: "qwen35moe",
    adapt: adapt_qwen3_5_moe,
    own_keys: &[
        "layer_types",
        "partial_rotary_factor",
        "rope.dimension_count",
        "nextn_predict_layers",
        "expert_count",
    ],
    ..QWEN3_5
};

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum LayerType {
    LinearAttention,
    FullAttention,
}

/// Whatever `attention_bias` says.
fn add_biases(config: &mut Config, _: &Settings) -> Result<(), String> {
    for attention in config.attentions() {
        attention.has_qkv_biases = true;
        attention.has_output_bias = false;
    }
    Ok(())
}

fn add_head_norms(config: &mut Config, _: &Settings) -> Result<(), String> {
    config.attentions().for_each(|attention| attention.has_head_norms = true);
    Ok(())
}

fn adapt_qwen3_moe(config: &mut Config, settings: &Settings) -> Result<(), String> {
    let experts = ExpertsSpec {
        normalises: settings.flag("norm_topk_prob")?,
        ..settings.experts("num_experts_per_tok", "moe_intermediate_size")?
    };
    let dense_layers: Vec<usize> = settings.get("mlp_only_layers")?.unwrap_or_default();
    let interval = settings.get::<NonZeroUsize>("decoder_sparse_step")?.map_or(1, usize::from);
    for (index, layer) in config.layers.iter_mut().enumerate() {
        if !dense_layers.contains(&index) && (index + 1) % interval == 0 {
            layer.feed_forward = FeedForwardSpec::Experts(experts);
        }
    }
    add_head_norms(config, settings)
}

/// Its rope has sections for an image's axes. A text has one position on all three, so they drop out.
fn adapt_qwen3_5(config: &mut Config, settings: &Settings) -> Result<(), String> {
    let delta_net = delta_net(settings)?;
    let rotated_share = settings.rotated_share()?.unwrap_or(0.25);
    for attention in config.attentions() {
        attention.has_head_norms = true;
        attention.is_gated = true;
        if let Some(rope) = &mut attention.rope {
            rope.dimensions = (attention.head_dim as f64 * rotated_share) as usize / 2 * 2;
        }
    }
    let interval = settings.get::<NonZeroUsize>("full_attention_interval")?.map_or(4, usize::from);
    let types = settings.for_each_layer::<LayerType>("layer_types", config.layers.len())?;
    for (index, layer) in config.layers.iter_mut().enumerate() {
        let is_recurrent = match &types {
            Some(types) => types[index] == LayerType::LinearAttention,
            None => (index + 1) % interval != 0,
        };
        if is_recurrent {
            layer.mixer = MixerSpec::DeltaNet(delta_net);
        }
    }
    config.norms_are_offset = !settings.is_from_gguf;
    Ok(())
}

fn delta_net(settings: &Settings) -> Result<DeltaNetSpec, String> {
    let spec = DeltaNetSpec {
        key_heads: settings.size_or("linear_num_key_heads", 16, MOST_HEADS)?,
        value_heads: settings.size_or("linear_num_value_heads", 32, MOST_HEADS)?,
        key_dim: settings.size_or("linear_key_head_dim", 128, MOST_HEAD_DIM)?,
        value_dim: settings.size_or("linear_value_head_dim", 128, MOST_HEAD_DIM)?,
        kernel: settings.size_or("linear_conv_kernel_dim", 4, 16)?,
        key_heads_cycle: settings.is_from_gguf,
    };
    if !spec.value_heads.is_multiple_of(spec.key_heads) {
        let DeltaNetSpec { value_heads, key_heads, .. } = spec;
        return Err(format!(
            "{value_heads} value heads over {key_heads} key heads is not a valid recurrent layer. \
             Download the file again."
        ));
    }
    Ok(spec)
}

fn adapt_qwen3_5_moe(config: &mut Config, settings: &Settings) -> Result<(), String> {
    let experts = ExpertsSpec {
        shared_width: Some(settings.size("shared_expert_intermediate_size", MOST_WIDTH)?),
        ..settings.experts("num_experts_per_tok", "moe_intermediate_size")?
    };
    config
        .layers
        .iter_mut()
        .for_each(|layer| layer.feed_forward = FeedForwardSpec::Experts(experts));
    adapt_qwen3_5(config, settings)
}

fn respell_qwen3_5(keys: &Keys) -> Result<Value, String> {
    let value_heads = keys.need("ssm.time_step_rank")?;
    // The count of blocks includes those for multi-token prediction.
    let extra_blocks = keys.get("nextn_predict_layers").and_then(Value::as_u64).unwrap_or(0);
    Ok(json!({
        "num_hidden_layers": keys.need("block_count")?.saturating_sub(extra_blocks),
        "layer_types": keys.layer_types("attention.recurrent_layers", "linear_attention"),
        "full_attention_interval": keys.get("full_attention_interval"),
        "partial_rotary_factor": keys.need("rope.dimension_count")? as f64 / keys.head_dim()? as f64,
        "linear_conv_kernel_dim": keys.need("ssm.conv_kernel")?,
        "linear_key_head_dim": keys.need("ssm.state_size")?,
        "linear_num_key_heads": keys.need("ssm.group_count")?,
        "linear_num_value_heads": value_heads,
        "linear_value_head_dim": keys.need("ssm.inner_size")? / value_heads.max(1),
        "shared_expert_intermediate_size": keys.get("expert_shared_feed_forward_length"),
    }))
}
