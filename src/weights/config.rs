//! A model's shape, from `config.json`. A key that changes the arithmetic is applied or refused.

use std::path::Path;

use serde::Deserialize;

use super::architecture::Architecture;
use super::layer_spec::{AttentionSpec, FeedForwardSpec, KvSource, LayerSpec, MixerSpec};
use super::rope::StoredRope;
use super::settings::{
    MOST_HEAD_DIM, MOST_HEADS, MOST_LAYERS, MOST_POSITIONS, MOST_WIDTH, Settings, unsupported,
};
use crate::base::error::{Error, Result};
use crate::base::files::{read_json, read_optional_json};
use crate::base::math::Activation;

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub architecture: &'static Architecture,
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub layers: Vec<LayerSpec>,
    pub max_positions: usize,
    pub norm_eps: f32,
    /// The file holds 1 less than each norm's weight, but for those inside a delta net.
    pub norms_are_offset: bool,
    /// What a token's embedding is multiplied by.
    pub embedding_scale: f32,
    /// What the logits are multiplied by.
    pub logit_scale: f32,
    /// Each logit becomes `cap * tanh(logit / cap)`.
    pub logit_cap: Option<f32>,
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
        let temperature = self.temperature.unwrap_or(1.0);
        let top_p = self.top_p.unwrap_or(1.0);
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

impl Config {
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join("config.json");
        let in_file = |problem: String| Error::file(&path, problem);
        let settings = text_model(Settings::new(read_json(&path)?)).map_err(in_file)?;
        let model_type: String = settings.need("model_type").map_err(in_file)?;
        let architecture = Architecture::of_config(&model_type, &path)?;
        let generation = read_optional_json(&folder.join("generation_config.json"))?;
        Self::from_settings(architecture, &settings, generation.unwrap_or_default())
            .map_err(in_file)
    }

    pub(super) fn from_settings(
        architecture: &'static Architecture,
        settings: &Settings,
        generation: StoredGeneration,
    ) -> Result<Self, String> {
        let not_built = keys_beyond_llama(settings)?;
        if let Some(key) = not_built.iter().find(|key| !architecture.own_keys.contains(key)) {
            return Err(unsupported(key));
        }
        let layers = settings.size("num_hidden_layers", MOST_LAYERS)?;
        let recommended_sampling = generation.recommended_sampling();
        let end_tokens = [settings.get("eos_token_id")?, generation.eos_token_id];
        let end_tokens = end_tokens.into_iter().flatten().flat_map(|ids| match ids {
            TokenIds::One(id) => vec![id],
            TokenIds::Many(ids) => ids,
        });
        let mut config = Self {
            architecture,
            vocab_size: settings.size("vocab_size", 1 << 22)?,
            hidden_size: settings.size("hidden_size", 1 << 16)?,
            layers: vec![llama_layer(architecture, settings)?; layers],
            max_positions: settings.size("max_position_embeddings", MOST_POSITIONS)?,
            norm_eps: settings.get("rms_norm_eps")?.unwrap_or(1e-6),
            norms_are_offset: false,
            embedding_scale: 1.0,
            logit_scale: 1.0,
            logit_cap: None,
            tied_embeddings: settings
                .get("tie_word_embeddings")?
                .unwrap_or(architecture.defaults.tied_embeddings),
            end_tokens: end_tokens.collect(),
            recommended_sampling,
        };
        (architecture.adapt)(&mut config, settings)?;
        config.check().map(|()| config)
    }

    fn check(&self) -> Result<(), String> {
        for attention in self.layers.iter().filter_map(LayerSpec::attention) {
            let AttentionSpec { query_heads, kv_heads, head_dim, .. } = *attention;
            if !query_heads.is_multiple_of(kv_heads) || !head_dim.is_multiple_of(2) {
                return Err(format!(
                    "{query_heads} query heads of size {head_dim} over {kv_heads} key heads is not \
                     a valid attention shape. Download the file again."
                ));
            }
        }
        if self.norm_eps < 0.0 {
            return Err("`rms_norm_eps` must be a positive number. Download the file again.".into());
        }
        Ok(())
    }

    /// Of every layer that has one, to be changed.
    pub(super) fn attentions(&mut self) -> impl Iterator<Item = &mut AttentionSpec> {
        self.layers.iter_mut().filter_map(|layer| match &mut layer.mixer {
            MixerSpec::Attention(attention) => Some(attention),
            MixerSpec::DeltaNet(_) => None,
        })
    }

    /// How many of the first layers keep a state. A prompt's tokens need not run any further.
    pub fn layers_with_state(&self) -> usize {
        self.layers
            .iter()
            .rposition(|layer| layer.state_source().is_none())
            .map_or(0, |last| last + 1)
    }
}

/// A checkpoint that also reads images or sound has its text model's settings inside its own.
fn text_model(whole: Settings) -> Result<Settings, String> {
    const WRAPPERS: [&str; 4] = ["qwen3_5", "qwen3_5_moe", "gemma4", "mistral3"];
    let model_type: String = whole.need("model_type")?;
    if !whole.has("text_config") || !WRAPPERS.contains(&model_type.as_str()) {
        return Ok(whole);
    }
    let mut text = whole.inner("text_config");
    let mut outer = serde_json::Map::new();
    for key in ["tie_word_embeddings", "quantization_config", "eos_token_id"] {
        outer.extend(whole.get(key)?.map(|value| (key.to_owned(), value)));
    }
    if !text.has("model_type") {
        outer.insert("model_type".into(), model_type.into());
    }
    text.update(Settings::new(outer));
    Ok(text)
}

/// The keys that ask for arithmetic which a Llama lacks.
fn keys_beyond_llama(settings: &Settings) -> Result<Vec<&'static str>, String> {
    let layer_types: Vec<String> = settings.get("layer_types")?.unwrap_or_default();
    let changes: Option<serde_json::Map<_, _>> = settings.get("per_layer_config")?;
    let activation: Option<String> = settings.get("hidden_act")?;
    let keys = [
        ("mlp_bias", settings.flag("mlp_bias")?),
        ("use_sliding_window", settings.flag("use_sliding_window")?),
        ("layer_types", layer_types.iter().any(|kind| kind != "full_attention")),
        ("per_layer_config", changes.is_some_and(|layers| !layers.is_empty())),
        ("is_causal", settings.get("is_causal")? == Some(false)),
        ("quantization_config", settings.has("quantization_config")),
        ("hidden_act", activation.is_some_and(|name| name != "silu" && name != "swish")),
        ("partial_rotary_factor", settings.rotated_share()?.is_some_and(|share| share != 1.0)),
        (
            "rope_parameters.full_attention",
            settings.inner(settings.rope_key()).has("full_attention"),
        ),
    ];
    Ok(keys.into_iter().filter(|(_, is_used)| *is_used).map(|(key, _)| key).collect())
}

fn llama_layer(architecture: &Architecture, settings: &Settings) -> Result<LayerSpec, String> {
    let query_heads = settings.size("num_attention_heads", MOST_HEADS)?;
    let shared_out = settings.need::<usize>("hidden_size")? / query_heads;
    let usual_head_dim = architecture.defaults.head_dim.unwrap_or(shared_out);
    let head_dim = settings.size_or("head_dim", usual_head_dim, MOST_HEAD_DIM)?;

    let mut rope: StoredRope = settings.get(settings.rope_key())?.unwrap_or_default();
    let original = settings.get("original_max_position_embeddings")?;
    rope.original_max_position_embeddings = original.or(rope.original_max_position_embeddings);
    let theta = settings.get("rope_theta")?.unwrap_or(architecture.defaults.rope_theta);
    let max_positions = settings.size("max_position_embeddings", MOST_POSITIONS)?;
    let has_biases = settings.flag("attention_bias")?;
    let attention = AttentionSpec {
        query_heads,
        kv_heads: settings.size_or("num_key_value_heads", query_heads, MOST_HEADS)?,
        head_dim,
        scale: (head_dim as f32).sqrt().recip(),
        rope: Some(rope.spec(head_dim, theta, max_positions)?),
        window: None,
        kv: KvSource::Own,
        has_head_norms: false,
        has_value_norm: false,
        is_gated: false,
        has_qkv_biases: has_biases,
        has_output_bias: has_biases,
    };
    // A model whose layers all have experts need not name another width.
    let has_only_experts =
        !settings.has("intermediate_size") && settings.has("moe_intermediate_size");
    let width_key = if has_only_experts { "moe_intermediate_size" } else { "intermediate_size" };
    Ok(LayerSpec {
        mixer: MixerSpec::Attention(attention),
        feed_forward: FeedForwardSpec::Mlp { width: settings.size(width_key, MOST_WIDTH)? },
        activation: Activation::Silu,
        has_post_norms: false,
        residual_scale: 1.0,
        embedding_width: None,
    })
}
