//! The operations in candle's own, on f32 tensors. This device is portable and plainly right, so
//! the tuned ones are tested against it.
//!
//! candle does not promise that a row's result is the same beside other rows, so every row is
//! multiplied on its own.

use std::collections::HashMap;
use std::sync::Arc;

use candle_core::{D, Tensor};
use candle_nn::ops::{rms_norm_slow, softmax};
use candle_nn::rotary_emb::rope_slow;
use rayon::prelude::*;

use super::cpu::bandwidth;
use super::{
    Attention, AttentionStep, Buffer, CacheSize, Device, Linear, Norm, Part, Place, Processor,
    Slice, SliceMut, Table, Write,
};
use crate::base::error::Result;
use crate::weights::config::Config;
use crate::weights::rope::Rope;

const HOST: &candle_core::Device = &candle_core::Device::Cpu;
/// A matrix is cut into bands of about this many weights. A band stays in the processor's cache
/// while every row passes over it, which is what makes a second row cheaper than the first.
const BAND_WEIGHTS: usize = 1 << 16;

pub struct Candle {
    processor: Processor,
    pool: Arc<rayon::ThreadPool>,
}

struct CandleLinear {
    inputs: usize,
    /// Each is `[some outputs, inputs]`.
    bands: Vec<Tensor>,
    /// `[1, outputs]`
    biases: Option<Tensor>,
    pool: Arc<rayon::ThreadPool>,
}

struct CandleAttention {
    config: Config,
    rope: Rope,
    /// By sequence and layer: the keys and the values, each `[kv heads, positions, head_dim]`.
    cache: HashMap<(usize, usize), [Tensor; 2]>,
}

impl Candle {
    pub fn new(processor: &Processor) -> Result<Self> {
        Ok(Self { processor: processor.clone(), pool: Arc::new(processor.candle_pool()?) })
    }

    fn load(&self, parts: &[Part]) -> Result<CandleLinear> {
        let inputs = parts[0].inputs;
        let mut bands = Vec::new();
        for part in parts {
            let band = |outputs: &[usize]| {
                let mut weights = Vec::with_capacity(outputs.len() * inputs);
                for &output in outputs {
                    let scale = part.scales.get(output).copied().unwrap_or(1.0);
                    weights.extend(
                        part.held.decode(&part.row(output)?)?.iter().map(|weight| weight * scale),
                    );
                }
                Ok(Tensor::from_vec(weights, (outputs.len(), inputs), HOST)?)
            };
            let outputs: Vec<usize> = (0..part.outputs).collect();
            let chunks = outputs.par_chunks(BAND_WEIGHTS.div_ceil(inputs));
            bands.extend(self.pool.install(|| chunks.map(band).collect::<Result<Vec<_>>>())?);
        }
        let biases: Vec<f32> = parts.iter().flat_map(Part::biases_in_order).collect();
        let biases = (!biases.is_empty()).then(|| row_tensor(&biases)).transpose()?;
        Ok(CandleLinear { inputs, bands, biases, pool: Arc::clone(&self.pool) })
    }
}

impl Device for Candle {
    fn describe(&self) -> String {
        format!("candle (f32, threads: {})", self.processor.threads())
    }

    fn linear(&self, parts: &[Part]) -> Result<Box<dyn Linear>> {
        Ok(Box::new(self.load(parts)?))
    }

    fn table(&self, part: Part) -> Result<Arc<dyn Table>> {
        Ok(Arc::new(self.load(&[part])?))
    }

    fn attention(&self, config: &Config, _: CacheSize) -> Result<Box<dyn Attention>> {
        let (rope, cache) = (Rope::new(config), HashMap::new());
        Ok(Box::new(CandleAttention { config: config.clone(), rope, cache }))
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

impl Linear for CandleLinear {
    fn apply(
        &self,
        rows: Slice,
        norm: Option<Norm>,
        write: Write,
        results: SliceMut,
    ) -> Result<()> {
        let prepare = |row: &[f32]| match norm {
            Some(Norm { weight, eps }) => normed(&row_tensor(row)?, weight, eps),
            None => row_tensor(row),
        };
        let rows = rows.host().chunks_exact(self.inputs).map(prepare);
        let rows = rows.collect::<candle_core::Result<Vec<_>>>()?;
        let multiply = |band: &Tensor| rows.iter().map(|row| row.matmul(&band.t()?)).collect();
        let by_band: Vec<Vec<Tensor>> = self
            .pool
            .install(|| self.bands.par_iter().map(multiply).collect::<candle_core::Result<_>>())?;

        let width = results.len() / rows.len();
        for (row, results) in results.host().chunks_exact_mut(width).enumerate() {
            let mut sums =
                Tensor::cat(&by_band.iter().map(|band| &band[row]).collect::<Vec<_>>(), 1)?;
            if let Some(biases) = &self.biases {
                sums = (sums + biases)?;
            }
            let written = match write {
                Write::Replace => sums,
                Write::Add => (row_tensor(results)? + sums)?,
                Write::Gated => {
                    (sums.narrow(1, 0, width)?.silu()? * sums.narrow(1, width, width)?)?
                }
            };
            results.copy_from_slice(&written.flatten_all()?.to_vec1()?);
        }
        Ok(())
    }
}

impl Table for CandleLinear {
    fn row(&self, output: usize) -> Vec<f32> {
        let per_band = BAND_WEIGHTS.div_ceil(self.inputs);
        let row =
            self.bands[output / per_band].get(output % per_band).and_then(|row| row.to_vec1());
        row.expect("a band is f32, and has this row")
    }
}

impl CandleAttention {
    /// `heads` is `[heads, head_dim]`.
    fn rotated(&self, heads: &Tensor, position: usize) -> candle_core::Result<Tensor> {
        let (sin, cos): (Vec<f32>, Vec<f32>) = self.rope.angles(position).unzip();
        let batch = heads.reshape((1, (), 1, self.config.head_dim))?;
        rope_slow(&batch, &row_tensor(&cos)?, &row_tensor(&sin)?)?.reshape(heads.shape())
    }

    fn attend_row(
        &mut self,
        step: &AttentionStep,
        place: Place,
        qkv: &[f32],
    ) -> candle_core::Result<Tensor> {
        let Config { query_heads, kv_heads, head_dim, norm_eps, .. } = self.config;
        let heads = Tensor::from_slice(qkv, ((), head_dim), HOST)?;
        let mut queries = heads.narrow(0, 0, query_heads)?;
        let mut key = heads.narrow(0, query_heads, kv_heads)?;
        let value = heads.narrow(0, query_heads + kv_heads, kv_heads)?;
        if let Some(norms) = step.head_norms {
            queries = normed(&queries, &norms.q_norm, norm_eps)?;
            key = normed(&key, &norms.k_norm, norm_eps)?;
        }
        if step.uses_rope {
            queries = self.rotated(&queries, place.position)?;
            key = self.rotated(&key, place.position)?;
        }

        let (mut keys, mut values) = (key.unsqueeze(1)?, value.unsqueeze(1)?);
        let entry = (place.sequence, step.layer);
        if let Some([old_keys, old_values]) = self.cache.get(&entry).filter(|_| place.position > 0)
        {
            keys = Tensor::cat(&[old_keys.narrow(1, 0, place.position)?, keys], 1)?.contiguous()?;
            values = Tensor::cat(&[old_values.narrow(1, 0, place.position)?, values], 1)?
                .contiguous()?;
        }
        // `[kv heads, query heads for each, positions]`
        let scores = queries.reshape((kv_heads, (), head_dim))?.matmul(&keys.t()?)?;
        let mixed = softmax(&(scores / (head_dim as f64).sqrt())?, D::Minus1)?.matmul(&values)?;
        self.cache.insert(entry, [keys, values]);
        mixed.flatten_all()
    }
}

impl Attention for CandleAttention {
    fn attend(&mut self, step: &AttentionStep, qkv: SliceMut, mixed: SliceMut) -> Result<()> {
        let (qkv, mixed, count) = (qkv.host(), mixed.host(), step.rows.len());
        let rows =
            qkv.chunks_exact(qkv.len() / count).zip(mixed.chunks_exact_mut(mixed.len() / count));
        for ((qkv, mixed), &place) in rows.zip(&step.places[step.rows.clone()]) {
            mixed.copy_from_slice(&self.attend_row(step, place, qkv)?.to_vec1()?);
        }
        Ok(())
    }
}
