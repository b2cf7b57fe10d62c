//! The operations in candle's own, on f32 tensors. This device is portable and plainly right, so
//! the tuned ones are tested against it.
//!
//! candle does not promise that a row's result is the same beside other rows, so every row is
//! multiplied on its own.

mod attention;
mod delta_net;
mod experts;
mod linear;

use std::sync::Arc;

use candle_core::Tensor;
use candle_nn::ops::rms_norm_slow;

use self::attention::CandleKvCache;
use self::experts::CandleExperts;
use self::linear::CandleLinear;
use super::cpu::bandwidth;
use super::{
    Addition, Buffer, CacheSize, DeltaNetStep, Device, Experts, KvCache, Linear, Norm, Part,
    Processor, Slice, SliceMut, Table,
};
use crate::base::error::Result;
use crate::base::math::Activation;
use crate::weights::layer_spec::{AttentionSpec, ExpertsSpec};

const HOST: &candle_core::Device = &candle_core::Device::Cpu;

pub struct Candle {
    processor: Processor,
    pool: Arc<rayon::ThreadPool>,
}

impl Candle {
    pub fn new(processor: &Processor) -> Result<Self> {
        Ok(Self { processor: processor.clone(), pool: Arc::new(processor.candle_pool()?) })
    }
}

impl Device for Candle {
    fn describe(&self) -> String {
        format!("candle (f32, threads: {})", self.processor.threads())
    }

    fn linear(&self, parts: &[Part]) -> Result<Box<dyn Linear>> {
        Ok(Box::new(CandleLinear::new(parts, &self.pool)?))
    }

    fn table(&self, part: Part) -> Result<Arc<dyn Table>> {
        Ok(Arc::new(CandleLinear::new(&[part], &self.pool)?))
    }

    fn experts(&self, spec: ExpertsSpec, activation: Activation) -> Box<dyn Experts> {
        Box::new(CandleExperts {
            spec,
            activation,
            experts: Vec::new(),
            pool: Arc::clone(&self.pool),
        })
    }

    fn kv_cache(&self, spec: &AttentionSpec, _: CacheSize) -> Result<Box<dyn KvCache>> {
        Ok(Box::new(CandleKvCache::new(spec)))
    }

    fn delta_net(&self, step: &DeltaNetStep, state: SliceMut, results: SliceMut) -> Result<()> {
        Ok(delta_net::run(step, state.host(), results.host())?)
    }

    fn add(&self, rows: Slice, addition: Addition, results: SliceMut) -> Result<()> {
        let (mut sums, results) = (row_tensor(rows.host())?, results.host());
        if let Some(Norm { weight, eps }) = addition.norm {
            sums =
                normed(&sums.reshape(((), weight.all().len()))?, weight, eps)?.reshape((1, ()))?;
        }
        if !addition.replaces {
            sums = (sums + row_tensor(results)?)?;
        }
        results.copy_from_slice(&(sums * f64::from(addition.factor))?.flatten_all()?.to_vec1()?);
        Ok(())
    }

    fn soft_cap(&self, logits: SliceMut, cap: f32) -> Result<()> {
        let (logits, cap) = (logits.host(), f64::from(cap));
        let capped = ((row_tensor(logits)? / cap)?.tanh()? * cap)?;
        logits.copy_from_slice(&capped.flatten_all()?.to_vec1()?);
        Ok(())
    }

    fn read_bandwidth(&self, bytes: usize) -> Result<f64> {
        bandwidth::measure(&self.processor, bytes)
    }
}

/// `[1, length]`
fn row_tensor(values: &[f32]) -> candle_core::Result<Tensor> {
    Tensor::from_slice(values, (1, values.len()), HOST)
}

fn normed(values: &Tensor, weight: &Buffer, eps: f32) -> candle_core::Result<Tensor> {
    rms_norm_slow(values, &Tensor::new(weight.all().host(), HOST)?, eps)
}
