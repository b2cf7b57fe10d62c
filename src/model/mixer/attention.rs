//! Causal grouped-query attention. Its state is a KV cache, which can go back to any length for free.

use std::sync::{Mutex, PoisonError};

use super::{Mixer, MixerPlan, Pass, StateSize};
use crate::base::error::Result;
use crate::base::math::Activation;
use crate::device::{
    AttentionStep, Buffer, CacheSize, Device, Footprint, KvCache, Linear, MAX_ROWS, Norm, Place,
    RowOrder, SEGMENT, Write,
};
use crate::model::activations::Activations;
use crate::model::layer::Context;
use crate::model::planner::{LinearPlan, MatrixPlan, Planner, VectorPlan};
use crate::model::tensor_loader::TensorLoader;
use crate::weights::layer_spec::{AttentionSpec, KvSource};
use crate::weights::precision::Role;

pub struct AttentionPlan {
    spec: AttentionSpec,
    qkv_proj: LinearPlan,
    gate_proj: Option<LinearPlan>,
    q_norm: Option<VectorPlan>,
    k_norm: Option<VectorPlan>,
    o_proj: MatrixPlan,
}

struct Attention {
    spec: AttentionSpec,
    qkv_proj: Box<dyn Linear>,
    gate_proj: Option<Box<dyn Linear>>,
    q_norm: Option<Buffer>,
    k_norm: Option<Buffer>,
    /// Later layers may read it, and so may heads that hold the model only by reference.
    cache: Option<Mutex<Box<dyn KvCache>>>,
}

impl AttentionPlan {
    pub fn new(spec: &AttentionSpec, planner: &mut Planner) -> Result<Self> {
        let AttentionSpec { query_heads, kv_heads, head_dim, .. } = *spec;
        let (hidden, width) = (planner.config.hidden_size, query_heads * head_dim);
        let rotated = match planner.tensors.rope_pairs_adjoin {
            true => RowOrder::PairsAdjoin { head_dim },
            false => RowOrder::AsStored,
        };
        let (value_role, inputs) = (planner.sensitive_role, planner.mixer_input_width);
        let mut project =
            |name: &str, heads: usize, role: Role, order: RowOrder| -> Result<MatrixPlan> {
                let matrix = planner.matrix(name, heads * head_dim, inputs, role)?;
                Ok(MatrixPlan {
                    bias: planner.bias(name, heads * head_dim, spec.has_qkv_biases)?,
                    order,
                    ..matrix
                })
            };
        let stored_heads = query_heads * if spec.is_gated { 2 } else { 1 };
        let mut qkv = vec![project("self_attn.q_proj", stored_heads, Role::Usual, rotated)?];
        if spec.stores_kv() {
            qkv.push(project("self_attn.k_proj", kv_heads, Role::Usual, rotated)?);
        }
        if spec.kv == KvSource::Own {
            qkv.push(project("self_attn.v_proj", kv_heads, value_role, RowOrder::AsStored)?);
        }
        let mut gate_proj = None;
        if spec.is_gated {
            // Each query head's rows are followed by its gate's.
            let both = qkv[0].clone();
            let order = RowOrder::EveryOtherHead { head_dim };
            let from =
                |first: usize| MatrixPlan { outputs: width, order, ..both.part(first..2 * width) };
            qkv[0] = from(0);
            gate_proj = Some(planner.linear([from(head_dim)]));
        }
        if !spec.stores_kv() {
            // Some checkpoints keep these, although nothing reads them.
            for name in ["k_proj", "v_proj", "k_norm"] {
                planner.ignore(&format!("self_attn.{name}.weight"));
            }
        }
        let o_proj = planner.matrix("self_attn.o_proj", hidden, width, Role::Usual)?;
        Ok(Self {
            spec: spec.clone(),
            qkv_proj: planner.linear(qkv),
            gate_proj,
            q_norm: planner.optional_norm("self_attn.q_norm", head_dim, spec.has_head_norms)?,
            k_norm: planner.optional_norm(
                "self_attn.k_norm",
                head_dim,
                spec.has_head_norms && spec.stores_kv(),
            )?,
            o_proj: MatrixPlan {
                bias: planner.bias("self_attn.o_proj", hidden, spec.has_output_bias)?,
                ..o_proj
            },
        })
    }
}

impl MixerPlan for AttentionPlan {
    fn output_projection(&self) -> &MatrixPlan {
        &self.o_proj
    }

    fn state_size(&self, footprint: Footprint) -> StateSize {
        let numbers =
            if self.spec.stores_kv() { 2 * self.spec.kv_heads * self.spec.head_dim } else { 0 };
        StateSize { fixed: 0, per_position: (numbers * footprint.kv_bytes(&self.spec)) as u64 }
    }

    /// The heads, the results, and for each segment of the context a partial result.
    fn scratch_floats(&self, rows: usize, context: usize) -> usize {
        let AttentionSpec { query_heads, head_dim, .. } = self.spec;
        let at_once = rows.min(MAX_ROWS) * query_heads * (1 + context.div_ceil(SEGMENT));
        (rows * (self.spec.projected_heads() + query_heads) + at_once) * head_dim
    }

    fn load(&self, loader: TensorLoader) -> Result<Box<dyn Mixer>> {
        Ok(Box::new(Attention {
            spec: self.spec.clone(),
            qkv_proj: loader.linear(&self.qkv_proj)?,
            gate_proj: self.gate_proj.as_ref().map(|plan| loader.linear(plan)).transpose()?,
            q_norm: loader.optional_vector(&self.q_norm)?,
            k_norm: loader.optional_vector(&self.k_norm)?,
            cache: None,
        }))
    }
}

impl Attention {
    fn own_cache(&mut self) -> Option<&mut Box<dyn KvCache>> {
        self.cache.as_mut().map(|cache| cache.get_mut().unwrap_or_else(PoisonError::into_inner))
    }
}

impl Mixer for Attention {
    fn allocate(&mut self, device: &dyn Device, size: CacheSize) -> Result<()> {
        self.cache = self
            .spec
            .stores_kv()
            .then(|| device.kv_cache(&self.spec, size).map(Mutex::new))
            .transpose()?;
        Ok(())
    }

    fn free(&mut self) {
        self.cache = None;
    }

    fn mix(
        &mut self,
        _: Context,
        pass: &Pass,
        norm: Norm,
        activations: &mut Activations,
        source: Option<&dyn Mixer>,
    ) -> Result<()> {
        let Activations { hidden, projected, mixed, .. } = activations;
        let (spec, count) = (&self.spec, pass.rows.len());
        projected.set_width(spec.projected_heads() * spec.head_dim)?;
        mixed.set_width(spec.query_heads * spec.head_dim)?;
        let (inputs, input_norm) = match pass.wiring.inputs {
            Some(inputs) => (inputs.get(&pass.rows), None),
            None => (hidden.get(&pass.rows), Some(norm)),
        };
        self.qkv_proj.apply(inputs, input_norm, Write::Replace, projected.get_mut(&(0..count)))?;

        let cache = self.cache.as_ref().or(source.and_then(Mixer::kv_cache));
        let cache = cache.expect("its own cache or its source's is allocated");
        let mut cache = cache.lock().unwrap_or_else(PoisonError::into_inner);
        for first in (0..count).step_by(MAX_ROWS) {
            let scratch = &(first..count.min(first + MAX_ROWS));
            let step = AttentionStep {
                spec,
                rows: pass.rows.start + scratch.start..pass.rows.start + scratch.end,
                places: pass.places,
                horizon: pass.wiring.horizon,
                q_norm: self.q_norm.as_ref(),
                k_norm: self.k_norm.as_ref(),
                eps: norm.eps,
            };
            cache.attend(&step, projected.get_mut(scratch), mixed.get_mut(scratch))?;
        }
        if let Some(gate) = self.gate_proj.as_ref().filter(|_| !pass.wanted.is_empty()) {
            let results = mixed.get_mut(&pass.wanted_in_scratch());
            gate.apply(
                hidden.get(&pass.wanted),
                Some(norm),
                Write::Gate(Activation::Sigmoid),
                results,
            )?;
        }
        Ok(())
    }

    fn save(&mut self, end: Place) -> Result<Vec<u8>> {
        self.own_cache().map_or(Ok(Vec::new()), |cache| cache.save(end))
    }

    fn restore(&mut self, _: &dyn Device, end: Place, saved: &[u8]) -> Result<()> {
        self.own_cache().map_or(Ok(()), |cache| cache.restore(end, saved))
    }

    fn kv_cache(&self) -> Option<&Mutex<Box<dyn KvCache>>> {
        self.cache.as_ref()
    }
}
