//! A model's tensors, packed for the kernels.

use std::ops::Range;

use super::Processor;
use super::matrix::{Matrix, Window, Write};
use crate::base::error::Result;
use crate::base::watch::{Unit, Watch};
use crate::device::blueprint::{Blueprint, MatrixPlan, StackPlan};
use crate::weights::checkpoint::Checkpoint;
use crate::weights::config::Architecture;

pub struct Weights {
    /// Absent when tied to the output matrix.
    embed_tokens: Option<Matrix>,
    /// The first ones, if the rest are on a GPU.
    pub layers: Vec<Layer>,
    pub norm: Vec<f32>,
    pub lm_head: Matrix,
}

pub struct Norms {
    pub input_layernorm: Vec<f32>,
    /// Qwen3's `q_norm` and `k_norm`.
    pub heads: Option<[Vec<f32>; 2]>,
    pub post_attention_layernorm: Vec<f32>,
}

pub struct Layer {
    pub norms: Norms,
    pub qkv_proj: Stack,
    pub o_proj: Stack,
    pub gate_up_proj: Stack,
    pub down_proj: Stack,
}

/// Matrices that read the same inputs, with their outputs side by side.
pub struct Stack(Vec<Matrix>);

impl Stack {
    fn zeroed(plan: &StackPlan) -> Result<Self> {
        plan.iter().map(Matrix::for_plan).collect::<Result<_>>().map(Self)
    }

    pub fn apply(&self, processor: &Processor, rows: &[f32], write: Write, results: &mut [f32]) {
        let outputs: Vec<usize> = self.0.iter().map(Matrix::outputs).collect();
        for (matrix, window) in self.0.iter().zip(Window::side_by_side(&outputs, write)) {
            matrix.apply_through(processor, rows, window, results);
        }
    }
}

impl Norms {
    pub fn load(checkpoint: &Checkpoint, layer: usize) -> Result<Self> {
        let config = &checkpoint.config;
        let norm =
            |name, size| checkpoint.vector(&format!("model.layers.{layer}.{name}.weight"), size);
        Ok(Self {
            input_layernorm: norm("input_layernorm", config.hidden_size)?,
            heads: match config.architecture {
                Architecture::Llama => None,
                Architecture::Qwen3 => Some([
                    norm("self_attn.q_norm", config.head_dim)?,
                    norm("self_attn.k_norm", config.head_dim)?,
                ]),
            },
            post_attention_layernorm: norm("post_attention_layernorm", config.hidden_size)?,
        })
    }
}

impl Weights {
    /// Everything is allocated before anything is copied, so that adjoining allocations can share
    /// huge pages.
    pub fn load(
        checkpoint: &Checkpoint,
        blueprint: &Blueprint,
        layers: Range<usize>,
        processor: &Processor,
        watch: &Watch,
    ) -> Result<Self> {
        let norms = layers.clone().map(|layer| Norms::load(checkpoint, layer));
        let norms = norms.collect::<Result<Vec<_>>>()?;
        let layer_plans = &blueprint.layers[layers];
        let layer = |(norms, [qkv, o, gate_up, down]): (Norms, &[StackPlan; 4])| {
            Ok(Layer {
                norms,
                qkv_proj: Stack::zeroed(qkv)?,
                o_proj: Stack::zeroed(o)?,
                gate_up_proj: Stack::zeroed(gate_up)?,
                down_proj: Stack::zeroed(down)?,
            })
        };
        let mut weights = Self {
            norm: checkpoint.vector("model.norm.weight", checkpoint.config.hidden_size)?,
            embed_tokens: blueprint.embed_tokens.as_ref().map(Matrix::for_plan).transpose()?,
            lm_head: Matrix::for_plan(&blueprint.lm_head)?,
            layers: norms.into_iter().zip(layer_plans).map(layer).collect::<Result<_>>()?,
        };

        // The largest tensors go first, and each is unmapped once packed, so that the copy in the
        // file never adds much to peak memory.
        let tables = blueprint.embed_tokens.iter().chain([&blueprint.lm_head]);
        let plans: Vec<&MatrixPlan> =
            tables.chain(layer_plans.iter().flatten().flatten()).collect();
        let (mut done, total) = (0, plans.iter().map(|plan| plan.bytes()).sum());
        for (matrix, plan) in weights.matrices_in_load_order().zip(plans) {
            watch.report("Loading the model", done, total, Unit::Bytes)?;
            matrix.fill_from(checkpoint, plan, processor)?;
            done += plan.bytes();
        }
        Ok(weights)
    }

    fn matrices_in_load_order(&mut self) -> impl Iterator<Item = &mut Matrix> {
        let stacks = self.layers.iter_mut().flat_map(|layer| {
            [&mut layer.qkv_proj, &mut layer.o_proj, &mut layer.gate_up_proj, &mut layer.down_proj]
        });
        let tables = self.embed_tokens.iter_mut().chain([&mut self.lm_head]);
        tables.chain(stacks.flat_map(|stack| &mut stack.0))
    }

    pub fn embedding(&self, token: u32) -> Vec<f32> {
        self.embed_tokens.as_ref().unwrap_or(&self.lm_head).row(token as usize)
    }
}
