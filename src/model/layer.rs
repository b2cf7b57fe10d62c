//! The transformer layer, written once over a device's operations.

use std::ops::Range;

use super::blueprint::{LayerPlan, LinearPlan};
use crate::base::error::Result;
use crate::device::{
    Attention, AttentionStep, Buffer, Device, HeadNorms, Linear, MAX_ROWS, Norm, Place, Slice,
    SliceMut, Write,
};
use crate::weights::checkpoint::Checkpoint;
use crate::weights::config::Config;

/// Fields are named as in the checkpoint. Any biases are inside the linear maps.
pub struct Layer {
    input_layernorm: Buffer,
    qkv_proj: Box<dyn Linear>,
    head_norms: Option<HeadNorms>,
    uses_rope: bool,
    o_proj: Box<dyn Linear>,
    post_attention_layernorm: Buffer,
    gate_up_proj: Box<dyn Linear>,
    down_proj: Box<dyn Linear>,
    norm_eps: f32,
}

/// Room for [`MAX_ROWS`] vectors of one width.
pub struct Rows {
    buffer: Buffer,
    width: usize,
}

/// `hidden` is indexed by row. The others are scratch, indexed from a call's first row.
pub struct Activations {
    pub hidden: Rows,
    qkv: Rows,
    mixed: Rows,
    gated: Rows,
}

impl Rows {
    pub fn new(device: &dyn Device, width: usize) -> Result<Self> {
        Ok(Self { buffer: device.zeros(MAX_ROWS * width)?, width })
    }

    pub fn get(&self, rows: &Range<usize>) -> Slice<'_> {
        self.buffer.slice(rows.start * self.width..rows.end * self.width)
    }

    pub fn get_mut(&mut self, rows: &Range<usize>) -> SliceMut<'_> {
        self.buffer.slice_mut(rows.start * self.width..rows.end * self.width)
    }
}

impl Activations {
    pub fn new(device: &dyn Device, config: &Config) -> Result<Self> {
        let Config { query_heads, kv_heads, head_dim, .. } = *config;
        Ok(Self {
            hidden: Rows::new(device, config.hidden_size)?,
            qkv: Rows::new(device, (query_heads + 2 * kv_heads) * head_dim)?,
            mixed: Rows::new(device, query_heads * head_dim)?,
            gated: Rows::new(device, config.intermediate_size)?,
        })
    }
}

impl Layer {
    pub fn load(
        checkpoint: &Checkpoint,
        index: usize,
        plan: &LayerPlan,
        device: &dyn Device,
    ) -> Result<Self> {
        let config = &checkpoint.config;
        let norm = |name: &str, size: usize| {
            device.upload(&checkpoint.vector(&format!("model.layers.{index}.{name}.weight"), size)?)
        };
        let linear = |plan: &LinearPlan| plan.load(checkpoint, |parts| device.linear(parts));
        let mut head_norms = None;
        if config.architecture.has_head_norms {
            let q_norm = norm("self_attn.q_norm", config.head_dim)?;
            head_norms =
                Some(HeadNorms { q_norm, k_norm: norm("self_attn.k_norm", config.head_dim)? });
        }
        Ok(Self {
            input_layernorm: norm("input_layernorm", config.hidden_size)?,
            qkv_proj: linear(&plan.qkv_proj)?,
            head_norms,
            uses_rope: config.uses_rope[index],
            o_proj: linear(&plan.o_proj)?,
            post_attention_layernorm: norm("post_attention_layernorm", config.hidden_size)?,
            gate_up_proj: linear(&plan.gate_up_proj)?,
            down_proj: linear(&plan.down_proj)?,
            norm_eps: config.norm_eps,
        })
    }

    /// Adds self-attention to the rows' hidden states. `layer` is this one's place in `cache`. Rows
    /// before `first_wanted` only add their keys and values to the cache.
    pub fn attend(
        &self,
        activations: &mut Activations,
        rows: &Range<usize>,
        first_wanted: usize,
        places: &[Place],
        cache: &mut dyn Attention,
        layer: usize,
    ) -> Result<()> {
        let Activations { hidden, qkv, mixed, .. } = activations;
        let scratch = &(0..rows.len());
        let norm = Norm { weight: &self.input_layernorm, eps: self.norm_eps };
        self.qkv_proj.apply(hidden.get(rows), Some(norm), Write::Replace, qkv.get_mut(scratch))?;
        let step = AttentionStep {
            layer,
            rows: rows.clone(),
            places,
            head_norms: self.head_norms.as_ref(),
            uses_rope: self.uses_rope,
        };
        cache.attend(&step, qkv.get_mut(scratch), mixed.get_mut(scratch))?;
        let (wanted, of_wanted) =
            (&(first_wanted..rows.end), &(first_wanted - rows.start..rows.len()));
        self.o_proj.apply(mixed.get(of_wanted), None, Write::Add, hidden.get_mut(wanted))
    }

    /// Adds the gated MLP to the rows' hidden states.
    pub fn feed_forward(&self, activations: &mut Activations, rows: &Range<usize>) -> Result<()> {
        let Activations { hidden, gated, .. } = activations;
        let scratch = &(0..rows.len());
        let norm = Norm { weight: &self.post_attention_layernorm, eps: self.norm_eps };
        self.gate_up_proj.apply(
            hidden.get(rows),
            Some(norm),
            Write::Gated,
            gated.get_mut(scratch),
        )?;
        self.down_proj.apply(gated.get(scratch), None, Write::Add, hidden.get_mut(rows))
    }
}
