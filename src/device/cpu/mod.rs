//! The tuned CPU back end.

mod attention;
pub mod bandwidth;
mod blocks;
mod cache;
mod integer;

mod kernel;
mod lanes;
mod lines;

mod matrix;
mod pool;
#[cfg(test)]
mod tests;
mod tiles;
mod weights;

use std::ops::Range;
use std::sync::Arc;

use self::attention::Attention;
use self::cache::Cache;
pub use self::cache::SEGMENT;
pub use self::matrix::{Layout, Matrix, Window, Write};
use self::pool::Pool;
pub use self::weights::Norms;
use self::weights::Weights;
use super::blueprint::Blueprint;
use super::{Backend, MAX_ROWS, Place};
use crate::base::error::{Error, Result};
use crate::base::isa::Isa;
use crate::base::math::rms_norm;
use crate::base::watch::Watch;
use crate::weights::checkpoint::Checkpoint;
use crate::weights::config::Config;
use crate::weights::rope::Rope;

/// The threads and the instruction set that kernels run on. Clones share the threads.
#[derive(Clone)]
pub struct Processor {
    pool: Arc<Pool>,
    pub isa: Isa,
}

impl Processor {
    pub fn new(threads: usize) -> Result<Self> {
        Ok(Self { pool: Arc::new(Pool::new(threads)?), isa: Isa::best() })
    }

    pub fn threads(&self) -> usize {
        self.pool.threads()
    }

    /// As many threads again, for candle's operations. Left alone, candle counts the host's cores.
    pub fn candle_pool(&self) -> Result<rayon::ThreadPool> {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(self.threads()).build();
        pool.map_err(|error| Error::Request(format!("cannot start threads: {error}. Use fewer.")))
    }
}

pub struct CpuBackend {
    config: Config,
    processor: Processor,
    pub(super) weights: Weights,
    rope: Rope,
    cache: Cache,
    attention: Attention,
    places: Vec<Place>,
    /// `[MAX_ROWS, head_dim / 2]` sines and cosines.
    angles: Vec<(f32, f32)>,
    /// `[MAX_ROWS, hidden]`
    pub(super) hidden: Vec<f32>,
    /// The same for each tap.
    tapped: Vec<Vec<f32>>,
    // The scratch below is indexed from a call's first row, not from row 0.
    normed: Vec<f32>,
    qkv: Vec<f32>,
    mixed: Vec<f32>,
    gated: Vec<f32>,
    logits: Vec<f32>,
}

impl CpuBackend {
    /// Holds the model's first `layers` layers.
    pub fn load(
        checkpoint: &Checkpoint,
        blueprint: &Blueprint,
        layers: usize,
        processor: &Processor,
        watch: &Watch,
    ) -> Result<Self> {
        let config = &checkpoint.config;
        let weights = Weights::load(checkpoint, blueprint, 0..layers, processor, watch)?;
        let scratch = |width: usize| vec![0.0; MAX_ROWS * width];
        Ok(Self {
            config: Config { layers, ..config.clone() },
            processor: processor.clone(),
            weights,
            rope: Rope::new(config),
            cache: Cache::new(config, 0, 0)?,
            attention: Attention::new(config),
            places: vec![Place::default(); MAX_ROWS],
            angles: vec![(0.0, 1.0); MAX_ROWS * config.head_dim / 2],
            hidden: scratch(config.hidden_size),
            tapped: Vec::new(),
            normed: scratch(config.hidden_size),
            qkv: scratch((config.query_heads + 2 * config.kv_heads) * config.head_dim),
            mixed: scratch(config.query_heads * config.head_dim),
            gated: scratch(config.intermediate_size),
            logits: scratch(config.vocab_size),
        })
    }

    fn span(&self, rows: &Range<usize>) -> Range<usize> {
        rows.start * self.config.hidden_size..rows.end * self.config.hidden_size
    }
}

/// Norms the chosen rows of `hidden` into the front of `normed`, and returns that part.
fn normalise<'a>(
    hidden: &[f32],
    rows: impl ExactSizeIterator<Item = usize>,
    (weight, eps): (&[f32], f32),
    normed: &'a mut [f32],
) -> &'a [f32] {
    let width = weight.len();
    let normed = &mut normed[..rows.len() * width];
    for (row, normed) in rows.zip(normed.chunks_exact_mut(width)) {
        normed.copy_from_slice(&hidden[row * width..][..width]);
        rms_norm(normed, weight, eps);
    }
    normed
}

/// Checkpoints on the Hub pair each dimension of a head with the one half a head away.
fn rotate(head: &mut [f32], angles: &[(f32, f32)]) {
    let (firsts, seconds) = head.split_at_mut(angles.len());
    for ((first, second), (sin, cos)) in firsts.iter_mut().zip(seconds).zip(angles) {
        (*first, *second) = (*first * cos - *second * sin, *second * cos + *first * sin);
    }
}

impl Backend for CpuBackend {
    fn describe(&self) -> String {
        format!("cpu ({}, threads: {})", self.processor.isa.name(), self.processor.threads())
    }

    fn cpu_layers(&self) -> usize {
        self.config.layers
    }

    fn allocate_cache(&mut self, sequences: usize, positions: usize) -> Result<()> {
        self.cache = Cache::new(&self.config, sequences, positions)?;
        Ok(())
    }

    fn embed(&mut self, row: usize, token: u32, place: Place) -> Result<()> {
        let (span, embedding) = (self.span(&(row..row + 1)), self.embedding(token));
        self.hidden[span].copy_from_slice(&embedding);
        self.places[row] = place;
        let slots = self.angles[row * self.config.head_dim / 2..].iter_mut();
        slots.zip(self.rope.angles(place.position)).for_each(|(slot, angle)| *slot = angle);
        Ok(())
    }

    fn project_qkv(&mut self, layer: usize, rows: Range<usize>) -> Result<()> {
        let layer = &self.weights.layers[layer];
        let norm = (&layer.norms.input_layernorm[..], self.config.norm_eps);
        let normed = normalise(&self.hidden, rows, norm, &mut self.normed);
        layer.qkv_proj.apply(&self.processor, normed, Write::Replace, &mut self.qkv);
        Ok(())
    }

    fn attend(&mut self, layer: usize, rows: Range<usize>) -> Result<()> {
        let Config { query_heads, kv_heads, head_dim, norm_eps, .. } = self.config;
        let (weights, span) = (&self.weights.layers[layer], self.span(&rows));
        let projections = self.qkv.chunks_exact_mut((query_heads + 2 * kv_heads) * head_dim);
        for (index, (row, qkv)) in rows.clone().zip(projections).enumerate() {
            let angles = &self.angles[row * head_dim / 2..][..head_dim / 2];
            let (queries_and_keys, values) = qkv.split_at_mut((query_heads + kv_heads) * head_dim);
            for (head, vector) in queries_and_keys.chunks_exact_mut(head_dim).enumerate() {
                let kv_head = head.checked_sub(query_heads);
                if let Some([q_norm, k_norm]) = &weights.norms.heads {
                    rms_norm(vector, if kv_head.is_some() { k_norm } else { q_norm }, norm_eps);
                }
                rotate(vector, angles);
                match kv_head {
                    None => self.attention.set_query(index, head, vector),
                    Some(kv_head) => {
                        let value = &mut values[kv_head * head_dim..][..head_dim];
                        self.cache.store(layer, kv_head, self.places[row], vector, value);
                    }
                }
            }
        }
        let mixed = &mut self.mixed[..rows.len() * query_heads * head_dim];
        self.attention.run(&self.processor, &self.cache, layer, &self.places[rows], mixed);
        weights.o_proj.apply(&self.processor, mixed, Write::Add, &mut self.hidden[span]);
        Ok(())
    }

    fn feed_forward(&mut self, layer: usize, rows: Range<usize>) -> Result<()> {
        let (layer, span) = (&self.weights.layers[layer], self.span(&rows));
        let gated = &mut self.gated[..rows.len() * self.config.intermediate_size];
        let norm = (&layer.norms.post_attention_layernorm[..], self.config.norm_eps);
        let normed = normalise(&self.hidden, rows, norm, &mut self.normed);
        layer.gate_up_proj.apply(&self.processor, normed, Write::Gated, gated);
        layer.down_proj.apply(&self.processor, gated, Write::Add, &mut self.hidden[span]);
        Ok(())
    }

    fn logits(&mut self, rows: &[usize]) -> Result<&[f32]> {
        let norm = (&self.weights.norm[..], self.config.norm_eps);
        let normed = normalise(&self.hidden, rows.iter().copied(), norm, &mut self.normed);
        let logits = &mut self.logits[..rows.len() * self.config.vocab_size];
        self.weights.lm_head.apply(&self.processor, normed, Write::Replace, logits);
        Ok(logits)
    }

    fn tap(&mut self, tap: usize, rows: Range<usize>) -> Result<()> {
        let span = self.span(&rows);
        self.tapped.resize_with(self.tapped.len().max(tap + 1), || vec![0.0; self.hidden.len()]);
        self.tapped[tap][span.clone()].copy_from_slice(&self.hidden[span]);
        Ok(())
    }

    fn state(&self, tap: Option<usize>, row: usize) -> Result<Vec<f32>> {
        Ok(tap.map_or(&self.hidden, |tap| &self.tapped[tap])[self.span(&(row..row + 1))].to_vec())
    }

    fn embedding(&self, token: u32) -> Vec<f32> {
        self.weights.embedding(token)
    }

    fn output_direction(&self, token: u32) -> Vec<f32> {
        let row = self.weights.lm_head.row(token as usize);
        row.iter().zip(&self.weights.norm).map(|(weight, gain)| weight * gain).collect()
    }

    fn logits_of(&self, state: &[f32]) -> Vec<f32> {
        let (mut normed, mut logits) = (state.to_vec(), vec![0.0; self.config.vocab_size]);
        rms_norm(&mut normed, &self.weights.norm, self.config.norm_eps);
        self.weights.lm_head.apply(&self.processor, &normed, Write::Replace, &mut logits);
        logits
    }
}
