//! The tuned CPU device.

mod apply;
mod attention;
pub mod bandwidth;
mod cache;
mod delta_net;
mod experts;
mod integer;
mod kernel;
mod lanes;
mod linear;
mod rowwise;
mod softmax;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex};

use self::attention::CpuKvCache;
pub use self::cache::{SEGMENT, element_of as cache_element_of};
use self::experts::CpuExperts;
use self::linear::CpuLinear;
use super::panels::Arena;
use super::{
    Addition, CacheSize, DeltaNetStep, Device, Experts, KvCache, Linear, Part, Processor, Slice,
    SliceMut, Table,
};
use crate::base::error::Result;
use crate::base::math::Activation;
use crate::weights::layer_spec::{AttentionSpec, ExpertsSpec};

/// Layers run one at a time, so they all share its scratch.
pub struct Cpu {
    processor: Processor,
    arena: Arc<Arena>,
    attention_scratch: Arc<Mutex<attention::Scratch>>,
    experts_scratch: Arc<Mutex<experts::Scratch>>,
}

impl Cpu {
    pub fn new(processor: &Processor) -> Self {
        Self {
            processor: processor.clone(),
            arena: Arc::default(),
            attention_scratch: Arc::default(),
            experts_scratch: Arc::default(),
        }
    }

    fn load(&self, parts: &[Part]) -> Result<CpuLinear> {
        let matrices = linear::pack(parts, &self.arena, &self.processor)?;
        Ok(CpuLinear { matrices, processor: self.processor.clone() })
    }
}

impl Device for Cpu {
    fn describe(&self) -> String {
        format!("cpu ({}, threads: {})", self.processor.isa.name(), self.processor.threads())
    }

    /// The threads never change a result. The processor can, through the system's maths library.
    fn signature(&self) -> String {
        format!("{} on {}", self.processor.isa.name(), crate::base::hardware::processor_name())
    }

    fn linear(&self, parts: &[Part]) -> Result<Box<dyn Linear>> {
        Ok(Box::new(self.load(parts)?))
    }

    fn table(&self, part: Part) -> Result<Arc<dyn Table>> {
        Ok(Arc::new(self.load(&[part])?))
    }

    fn experts(&self, spec: ExpertsSpec, activation: Activation) -> Box<dyn Experts> {
        Box::new(CpuExperts {
            spec,
            activation,
            experts: Vec::new(),
            processor: self.processor.clone(),
            arena: Arc::clone(&self.arena),
            scratch: Arc::clone(&self.experts_scratch),
        })
    }

    fn kv_cache(&self, spec: &AttentionSpec, size: CacheSize) -> Result<Box<dyn KvCache>> {
        Ok(Box::new(CpuKvCache {
            cache: cache::Cache::new(spec, size)?,
            processor: self.processor.clone(),
            scratch: Arc::clone(&self.attention_scratch),
        }))
    }

    fn delta_net(&self, step: &DeltaNetStep, state: SliceMut, results: SliceMut) -> Result<()> {
        delta_net::run(&self.processor, step, state.host(), results.host());
        Ok(())
    }

    fn add(&self, rows: Slice, addition: Addition, results: SliceMut) -> Result<()> {
        rowwise::add(&self.processor, rows.host(), addition, results.host());
        Ok(())
    }

    fn soft_cap(&self, logits: SliceMut, cap: f32) -> Result<()> {
        rowwise::soft_cap(&self.processor, logits.host(), cap);
        Ok(())
    }

    fn read_bandwidth(&self, bytes: usize) -> Result<f64> {
        bandwidth::measure(&self.processor, bytes)
    }
}
