//! Gemma 4: sliding and full layers of different shapes, shared KV caches, and embeddings for each layer.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::llama::LLAMA;
use super::{Architecture, Defaults};
use crate::base::math::Activation;
use crate::weights::config::{Config, RecommendedSampling};
use crate::weights::gguf_config::Keys;
use crate::weights::layer_spec::{AttentionSpec, FeedForwardSpec, KvSource, MixerSpec};
use crate::weights::rope::{RopeSpec, StoredRope};
use crate::weights::settings::{
    MOST_HEAD_DIM, MOST_HEADS, MOST_POSITIONS, MOST_WIDTH, Settings, unsupported,
};

pub(super) const GEMMA4: Architecture = Architecture {
    name: "gemma4",
    gguf_name: "gemma4",
    family: "gemma",
    thinking_sampling: RecommendedSampling { temperature: 1.0, top_k: 64, top_p: 0.95 },
    defaults: Defaults { head_dim: Some(256), tied_embeddings: true, ..LLAMA.defaults },
    adapt,
    own_keys: &[
        "layer_types",
        "per_layer_config",
        "rope_parameters.full_attention",
        "attention.sliding_window",
        "final_logit_softcapping",
        "expert_count",
    ],
    respell,
    gguf_tensors: &[
        ("per_layer_token_embd", "model.embed_tokens_per_layer"),
        ("per_layer_model_proj", "model.per_layer_model_projection"),
        ("per_layer_proj_norm", "model.per_layer_projection_norm"),
        ("post_attention_norm", "post_attention_layernorm"),
        ("ffn_norm", "pre_feedforward_layernorm"),
        ("post_ffw_norm", "post_feedforward_layernorm"),
        ("post_ffw_norm_1", "post_feedforward_layernorm_1"),
        ("pre_ffw_norm_2", "pre_feedforward_layernorm_2"),
        ("post_ffw_norm_2", "post_feedforward_layernorm_2"),
        ("ffn_gate_inp.scale", "router.scale"),
        ("ffn_down_exps.scale", "router.per_expert_scale"),
        ("inp_gate", "per_layer_input_gate"),
        ("proj", "per_layer_projection"),
        ("post_norm", "post_per_layer_input_norm"),
        ("layer_output_scale.weight", "layer_scalar"),
    ],
    gguf_pairs_adjoin: false,
};

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum LayerType {
    SlidingAttention,
    FullAttention,
}

fn adapt(config: &mut Config, settings: &Settings) -> Result<(), String> {
    let activation: Option<String> = settings.get("hidden_activation")?;
    if activation.is_some_and(|name| name != "gelu_pytorch_tanh") {
        return Err(unsupported("hidden_activation"));
    }
    if settings.get::<String>("use_bidirectional_attention")?.is_some_and(|mode| mode == "all") {
        return Err(unsupported("use_bidirectional_attention"));
    }
    config.embedding_scale = (config.hidden_size as f32).sqrt();
    config.logit_cap = settings.positive("final_logit_softcapping")?;

    let types = layer_types(settings, config.layers.len())?;
    let sources = kv_sources(settings, &types)?;
    for (index, attention) in config.attentions().enumerate() {
        adapt_attention(attention, settings, index, types[index])?;
        attention.kv = sources[index].map_or(attention.kv, KvSource::Layer);
    }
    let embedding_width = match settings.get::<usize>("hidden_size_per_layer_input")? {
        Some(0) => None,
        _ => Some(settings.size_or("hidden_size_per_layer_input", 256, MOST_WIDTH)?),
    };
    for (layer, source) in config.layers.iter_mut().zip(sources) {
        layer.activation = Activation::Gelu;
        layer.has_post_norms = true;
        layer.embedding_width = embedding_width;
        layer.feed_forward = feed_forward(settings, source.is_some())?;
    }
    let shape = |layer: usize| match &config.layers[layer].mixer {
        MixerSpec::Attention(own) => Some([own.query_heads, own.kv_heads, own.head_dim]),
        MixerSpec::DeltaNet(_) => None,
    };
    for (index, layer) in config.layers.iter().enumerate() {
        if layer.state_source().is_some_and(|source| shape(source) != shape(index)) {
            return Err(unsupported("per_layer_config"));
        }
    }
    Ok(())
}

/// Every sixth layer is full unless the config lists them, and the last one always is.
fn layer_types(settings: &Settings, layers: usize) -> Result<Vec<LayerType>, String> {
    let usual = |number: usize| match number % 6 {
        0 => LayerType::FullAttention,
        _ => LayerType::SlidingAttention,
    };
    let listed = settings.for_each_layer("layer_types", layers)?;
    let mut types = listed.unwrap_or_else(|| (1..=layers).map(usual).collect());
    types[layers - 1] = LayerType::FullAttention;
    Ok(types)
}

/// Each of the last layers reads the cache of the last layer of its own type that has one.
fn kv_sources(settings: &Settings, types: &[LayerType]) -> Result<Vec<Option<usize>>, String> {
    let shared: usize = settings.get("num_kv_shared_layers")?.unwrap_or(0);
    let owners = &types[..types.len().saturating_sub(shared)];
    let mut sources = vec![None; owners.len()];
    for kind in &types[owners.len()..] {
        let source = owners.iter().rposition(|own| own == kind);
        sources.push(Some(source.ok_or_else(|| unsupported("num_kv_shared_layers"))?));
    }
    Ok(sources)
}

fn adapt_attention(
    attention: &mut AttentionSpec,
    settings: &Settings,
    index: usize,
    kind: LayerType,
) -> Result<(), String> {
    let is_full = kind == LayerType::FullAttention;
    let keys_are_values = is_full && settings.flag("attention_k_eq_v")?;
    if settings.has("per_layer_config") {
        let own = changes_of_layer(settings, index)?;
        attention.head_dim = own.size_or("head_dim", attention.head_dim, MOST_HEAD_DIM)?;
        attention.kv_heads = own.size_or("num_key_value_heads", attention.kv_heads, MOST_HEADS)?;
    } else if is_full {
        attention.head_dim = settings.size_or("global_head_dim", 512, MOST_HEAD_DIM)?;
        let kv_heads = settings.optional_size("num_global_key_value_heads", MOST_HEADS)?;
        attention.kv_heads = kv_heads.filter(|_| keys_are_values).unwrap_or(attention.kv_heads);
    }
    if keys_are_values {
        attention.kv = KvSource::KeysAsValues;
    }
    if !is_full {
        attention.window = Some(settings.size_or("sliding_window", 512, MOST_POSITIONS)?);
    }
    attention.rope = Some(rope(settings, is_full, attention.head_dim)?);
    attention.scale = 1.0;
    attention.has_head_norms = true;
    attention.has_value_norm = true;
    Ok(())
}

fn changes_of_layer(settings: &Settings, index: usize) -> Result<Settings, String> {
    let layers: HashMap<String, Map<String, Value>> =
        settings.get("per_layer_config")?.unwrap_or_default();
    // The numbers may have zeros in front.
    let own = layers.into_iter().find(|(number, _)| number.parse() == Ok(index));
    let (_, own) = own.unwrap_or_default();
    match own.keys().find(|key| !["head_dim", "num_key_value_heads"].contains(&key.as_str())) {
        Some(key) => Err(unsupported(&format!("per_layer_config.{key}"))),
        None => Ok(Settings::new(own)),
    }
}

fn rope(settings: &Settings, is_full: bool, head_dim: usize) -> Result<RopeSpec, String> {
    let usual = Settings::of(json!({
        "sliding_attention": {"rope_theta": 1e4},
        "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6},
    }));
    let ropes =
        if settings.has("rope_parameters") { settings.inner("rope_parameters") } else { usual };
    let rope: StoredRope =
        ropes.need(if is_full { "full_attention" } else { "sliding_attention" })?;
    let max_positions = settings.size("max_position_embeddings", MOST_POSITIONS)?;
    rope.spec(head_dim, LLAMA.defaults.rope_theta, max_positions)
}

fn feed_forward(settings: &Settings, shares_kv: bool) -> Result<FeedForwardSpec, String> {
    let is_double = shares_kv && settings.flag("use_double_wide_mlp")?;
    let width = settings.size("intermediate_size", MOST_WIDTH)? * if is_double { 2 } else { 1 };
    if !settings.flag("enable_moe_block")? {
        return Ok(FeedForwardSpec::Mlp { width });
    }
    let experts = settings.experts("top_k_experts", "moe_intermediate_size")?;
    Ok(FeedForwardSpec::Both { width, experts })
}

/// The full layers' proportional rope comes as a tensor of divisors, which stop most pairs.
fn respell(keys: &Keys) -> Result<Value, String> {
    let types = keys.layer_types("attention.sliding_window_pattern", "sliding_attention");
    let last = (keys.need("block_count")? as usize).saturating_sub(1);
    let is_full = |layer: &usize| types[layer] == "full_attention";
    let first_full =
        (0..=last.min(types.as_array().map_or(0, Vec::len))).find(is_full).unwrap_or(last);
    let of_layer = |key: &str, layer: usize| keys.get(key).map(|all| all.get(layer).unwrap_or(all));
    let sliding_head_dim = keys.need("attention.key_length_swa")?;
    if keys.get("rope.dimension_count_swa").is_some_and(|size| size != sliding_head_dim) {
        return Err(unsupported("gemma4.rope.dimension_count_swa"));
    }
    let full_layer = json!({
        "head_dim": keys.head_dim()?,
        "num_key_value_heads": of_layer("attention.head_count_kv", last),
    });
    let layers = 0..types.as_array().map_or(0, Vec::len);
    let changes: Map<_, _> =
        layers.filter(is_full).map(|layer| (layer.to_string(), full_layer.clone())).collect();
    Ok(json!({
        "head_dim": sliding_head_dim,
        "num_key_value_heads": of_layer("attention.head_count_kv", 0),
        "per_layer_config": changes,
        "intermediate_size": of_layer("feed_forward_length", 0),
        "use_double_wide_mlp": of_layer("feed_forward_length", 0) != of_layer("feed_forward_length", last),
        "sliding_window": keys.need("attention.sliding_window")?,
        "num_kv_shared_layers": keys.get("attention.shared_kv_layers"),
        "hidden_size_per_layer_input": keys.need("embedding_length_per_layer_input")?,
        "final_logit_softcapping": keys.get("final_logit_softcapping").filter(|cap| *cap != 0.0),
        "attention_k_eq_v": !keys.has_tensor(&format!("model.layers.{first_full}.self_attn.v_proj.weight")),
        "enable_moe_block": keys.get("expert_count").is_some_and(|count| count != 0),
        "top_k_experts": keys.get("expert_used_count"),
        "rope_parameters": {
            "sliding_attention": {"rope_theta": keys.get("rope.freq_base_swa")},
            "full_attention": {"rope_theta": keys.get("rope.freq_base")},
        },
        "layer_types": types,
    }))
}
