//! The same model on candle-transformers in f32: an independent oracle, and a third column.

use std::path::Path;
use std::time::Instant;

use candle_core::{DType, Device, Tensor};
use candle_nn::{Activation, VarBuilder};
use candle_transformers::models::{llama, qwen3};

use crate::base::error::{Result, refuse};
use crate::base::remedy::Remedy;
use crate::base::watch::Watch;
use crate::engine::Engine;
use crate::sample::Sampler;
use crate::weights::architecture::{LLAMA, QWEN3};
use crate::weights::checkpoint::Checkpoint;
use crate::weights::config::Config;
use crate::weights::layer_spec::{AttentionSpec, FeedForwardSpec};
use crate::weights::rope::{RopeScaling, RopeSpec};

pub enum Stock {
    /// The model, its cache, and an empty cache to start again from.
    Llama(Box<llama::Llama>, Box<[llama::Cache; 2]>),
    Qwen3(Box<qwen3::ModelForCausalLM>),
}

/// What every layer of such a model has.
struct PlainLayer<'a> {
    attention: &'a AttentionSpec,
    rope: &'a RopeSpec,
    width: usize,
}

impl<'a> PlainLayer<'a> {
    /// Absent for a model that candle's own code would run wrongly.
    fn of(config: &'a Config) -> Option<Self> {
        let attention = config.layers[0].attention().filter(|own| !own.has_qkv_biases)?;
        let rope = attention.rope.as_ref()?;
        let FeedForwardSpec::Mlp { width } = config.layers[0].feed_forward else { return None };
        let is_plain = match rope.scaling {
            None => [LLAMA, QWEN3].contains(config.architecture),
            Some(scaling) => {
                *config.architecture == LLAMA && matches!(scaling, RopeScaling::Llama3(_))
            }
        };
        is_plain.then_some(Self { attention, rope, width })
    }
}

impl Stock {
    /// The config is built from ours, because candle's own parser ignores `rope_parameters`.
    pub fn load(engine: &Engine) -> Result<Self> {
        let (folder, config, context) = (engine.path(), engine.model().config(), engine.context());
        if !folder.is_dir() {
            refuse!(
                Remedy::SkipStock => "stock candle is timed on safetensors only, and this is a GGUF file."
            );
        }
        let Some(layer) = PlainLayer::of(config) else {
            refuse!(Remedy::SkipStock => "stock candle is timed on plain Llama and Qwen3 models only.");
        };
        let checkpoint = Checkpoint::open(folder)?;
        let paths: Vec<&Path> = checkpoint.shard_paths().collect();
        // SAFETY: the files are mapped only until the model below has copied them.
        let weights =
            unsafe { VarBuilder::from_mmaped_safetensors(&paths, DType::F32, &Device::Cpu) }?;
        Ok(match *config.architecture == LLAMA {
            true => {
                let config = llama_config(config, &layer, context);
                let cache = llama::Cache::new(true, DType::F32, &config, &Device::Cpu)?;
                Self::Llama(
                    Box::new(llama::Llama::load(weights, &config)?),
                    Box::new([cache.clone(), cache]),
                )
            }
            false => Self::Qwen3(Box::new(qwen3::ModelForCausalLM::new(
                &qwen3_config(config, &layer, context),
                weights,
            )?)),
        })
    }

    /// The logits after `tokens`, which start at `position`. Position 0 empties the cache.
    pub fn logits(&mut self, tokens: &[u32], position: usize) -> Result<Vec<f32>> {
        let input = Tensor::new(tokens, &Device::Cpu)?.unsqueeze(0)?;
        let logits = match self {
            Self::Llama(model, caches) => {
                if position == 0 {
                    caches[0] = caches[1].clone();
                }
                model.forward(&input, position, &mut caches[0])?
            }
            Self::Qwen3(model) => {
                if position == 0 {
                    model.clear_kv_cache();
                }
                model.forward(&input, position)?
            }
        };
        Ok(logits.flatten_all()?.to_vec1()?)
    }

    /// The seconds to prefill `prompt`, and to decode `steps` more tokens after the first.
    pub fn time(
        &mut self,
        prompt: &[u32],
        steps: usize,
        sampler: &Sampler,
        watch: &Watch,
    ) -> Result<(f64, f64)> {
        let start = Instant::now();
        let mut logits = self.logits(prompt, 0)?;
        let (prefill, start) = (start.elapsed(), Instant::now());
        for position in prompt.len()..prompt.len() + steps {
            watch.check()?;
            logits = self.logits(&[sampler.pick(&logits, position).unwrap_or(0)], position)?;
        }
        Ok((prefill.as_secs_f64(), start.elapsed().as_secs_f64()))
    }
}

fn llama_config(config: &Config, layer: &PlainLayer, context: usize) -> llama::Config {
    let scaling = match layer.rope.scaling {
        Some(RopeScaling::Llama3(scaling)) => Some(scaling),
        _ => None,
    };
    llama::Config {
        hidden_size: config.hidden_size,
        intermediate_size: layer.width,
        vocab_size: config.vocab_size,
        num_hidden_layers: config.layers.len(),
        num_attention_heads: layer.attention.query_heads,
        num_key_value_heads: layer.attention.kv_heads,
        use_flash_attn: false,
        rms_norm_eps: config.norm_eps.into(),
        rope_theta: layer.rope.theta as f32,
        bos_token_id: None,
        eos_token_id: None,
        rope_scaling: scaling.map(|scaling| llama::Llama3RopeConfig {
            factor: scaling.factor as f32,
            low_freq_factor: scaling.low_freq_factor as f32,
            high_freq_factor: scaling.high_freq_factor as f32,
            original_max_position_embeddings: scaling.original_positions as usize,
            rope_type: llama::Llama3RopeType::Llama3,
        }),
        max_position_embeddings: context,
        tie_word_embeddings: config.tied_embeddings,
    }
}

fn qwen3_config(config: &Config, layer: &PlainLayer, context: usize) -> qwen3::Config {
    qwen3::Config {
        vocab_size: config.vocab_size,
        hidden_size: config.hidden_size,
        intermediate_size: layer.width,
        num_hidden_layers: config.layers.len(),
        num_attention_heads: layer.attention.query_heads,
        head_dim: layer.attention.head_dim,
        attention_bias: false,
        num_key_value_heads: layer.attention.kv_heads,
        max_position_embeddings: context,
        sliding_window: None,
        max_window_layers: config.layers.len(),
        tie_word_embeddings: config.tied_embeddings,
        rope_theta: layer.rope.theta,
        rms_norm_eps: config.norm_eps.into(),
        use_sliding_window: false,
        hidden_act: Activation::Silu,
    }
}
