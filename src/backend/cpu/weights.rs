//! A model's tensors, packed for the kernel at the precision they were stored in.

use super::Processor;
use super::matrix::Matrix;
use crate::error::{Result, refuse};
use crate::format::config::{Architecture, Config};
use crate::format::weights::{StoredTensor, WeightFiles};
use crate::watch::{Unit, Watch};

pub struct Weights {
    pub embed_tokens: Matrix,
    pub layers: Vec<Layer>,
    pub norm: Vec<f32>,
    /// Absent when tied to the embedding table.
    lm_head: Option<Matrix>,
}

pub struct Layer {
    pub input_layernorm: Vec<f32>,
    pub qkv_proj: Matrix,
    /// Qwen3's `q_norm` and `k_norm`.
    pub head_norms: Option<[Vec<f32>; 2]>,
    pub o_proj: Matrix,
    pub post_attention_layernorm: Vec<f32>,
    pub gate_up_proj: Matrix,
    pub down_proj: Matrix,
}

impl Weights {
    pub fn load(
        config: &Config,
        files: &WeightFiles,
        processor: &Processor,
        watch: &Watch,
    ) -> Result<Self> {
        let Config { hidden_size: hidden, intermediate_size: inner, head_dim, .. } = *config;
        let (query_size, kv_size) = (config.query_heads * head_dim, config.kv_heads * head_dim);
        // Everything is checked and allocated before anything is copied: a bad file fails at
        // once, and adjoining allocations can share huge pages.
        let mut sources: Vec<Vec<StoredTensor>> = Vec::new();
        let mut stack = |prefix: &str, parts: &[(&str, usize)], inputs: usize| {
            let tensor = |&(name, outputs): &(&str, usize)| {
                files.tensor(&format!("{prefix}{name}.weight"), &[outputs, inputs])
            };
            let tensors = parts.iter().map(tensor).collect::<Result<Vec<_>>>()?;
            let dtype = tensors[0].dtype;
            if tensors.iter().any(|tensor| tensor.dtype != dtype) {
                refuse!("the tensors under `{prefix}` mix types. Save the model in one type.");
            }
            sources.push(tensors);
            Matrix::zeroed(dtype, parts.iter().map(|(_, outputs)| outputs).sum(), inputs)
        };

        let embed_tokens = stack("model.", &[("embed_tokens", config.vocab_size)], hidden)?;
        let lm_head = (!config.tied_embeddings)
            .then(|| stack("", &[("lm_head", config.vocab_size)], hidden))
            .transpose()?;
        let mut layers = Vec::new();
        for layer in 0..config.layers {
            let attention = format!("model.layers.{layer}.self_attn.");
            let mlp = format!("model.layers.{layer}.mlp.");
            let norm =
                |name, size| files.vector(&format!("model.layers.{layer}.{name}.weight"), size);
            let qkv = [("q_proj", query_size), ("k_proj", kv_size), ("v_proj", kv_size)];
            layers.push(Layer {
                input_layernorm: norm("input_layernorm", hidden)?,
                qkv_proj: stack(&attention, &qkv, hidden)?,
                head_norms: match config.architecture {
                    Architecture::Llama => None,
                    Architecture::Qwen3 => Some([
                        norm("self_attn.q_norm", head_dim)?,
                        norm("self_attn.k_norm", head_dim)?,
                    ]),
                },
                o_proj: stack(&attention, &[("o_proj", hidden)], query_size)?,
                post_attention_layernorm: norm("post_attention_layernorm", hidden)?,
                gate_up_proj: stack(&mlp, &[("gate_proj", inner), ("up_proj", inner)], hidden)?,
                down_proj: stack(&mlp, &[("down_proj", hidden)], inner)?,
            });
        }
        let norm = files.vector("model.norm.weight", hidden)?;
        let mut weights = Self { embed_tokens, layers, norm, lm_head };

        // The largest tensors go first, and each is unmapped once packed, so that the copy in the
        // file never adds much to peak memory.
        let total = sources.iter().flatten().map(|tensor| tensor.bytes.len() as u64).sum();
        let mut done = 0;
        for (matrix, tensors) in weights.matrices_in_load_order().zip(sources) {
            let mut first_output = 0;
            for tensor in tensors {
                watch.report("Loading the model", done, total, Unit::Bytes)?;
                matrix.fill(processor, first_output, &tensor.bytes);
                first_output += tensor.shape[0];
                done += tensor.bytes.len() as u64;
            }
        }
        Ok(weights)
    }

    fn matrices_in_load_order(&mut self) -> impl Iterator<Item = &mut Matrix> {
        let layers = self.layers.iter_mut().flat_map(|layer| {
            [&mut layer.qkv_proj, &mut layer.o_proj, &mut layer.gate_up_proj, &mut layer.down_proj]
        });
        std::iter::once(&mut self.embed_tokens).chain(&mut self.lm_head).chain(layers)
    }

    pub fn output(&self) -> &Matrix {
        self.lm_head.as_ref().unwrap_or(&self.embed_tokens)
    }
}
