//! Causal grouped-query attention over the cache.
//!
//! Each segment of the context gives a partial softmax, and a query's partials are merged in
//! order. Segments are fixed, so the work spreads over threads without changing any sum.

use std::cell::RefCell;
use std::ops::Range;

use super::cache::{Cache, SEGMENT, Segment};
use super::kernel::Product;
use crate::base::error::Result;
use crate::base::math::{add_scaled, exp, exponentiate, rms_norm};
use crate::device::Processor;
use crate::device::panels::{Element, GROUP};
use crate::device::threads::Disjoint;
use crate::device::{Attention, AttentionStep, Buffer, CacheSize, MAX_ROWS, Place, SliceMut};
use crate::weights::config::Config;
use crate::weights::rope::Rope;

/// Rows of one sequence that share a read of the cache.
const BLOCK: usize = 20;
/// For fewer, storing is quicker than handing it to other cores.
const FEWEST_ROWS_TO_SHARE: usize = 4;
/// From one query's scores to the next. At a power of two, they would compete for the same cache sets.
const SCORE_STRIDE: usize = SEGMENT + 16;
/// A partial is its weighted values, then the largest score and the sum of weights.
const PARTIAL_EXTRAS: usize = 2;

thread_local! {
    static SCRATCH: RefCell<(Vec<f32>, Vec<[f32; GROUP]>)> = RefCell::default();
}

pub struct CpuAttention {
    config: Config,
    processor: Processor,
    cache: Cache,
    rope: Rope,
    /// For each row, a position and its sines and cosines, which every layer uses again.
    angles: Vec<(usize, Vec<(f32, f32)>)>,
    softmax: SegmentedSoftmax,
}

impl CpuAttention {
    pub fn new(config: &Config, size: CacheSize, processor: &Processor) -> Result<Self> {
        Ok(Self {
            config: config.clone(),
            processor: processor.clone(),
            cache: Cache::new(config, size)?,
            rope: Rope::new(config),
            angles: vec![(usize::MAX, Vec::new()); MAX_ROWS],
            softmax: SegmentedSoftmax::new(config),
        })
    }

    /// Queries go to the softmax, and keys and values to the cache. A task takes whole KV heads.
    fn rotate_and_store(&mut self, step: &AttentionStep, qkv: &[f32]) {
        let Config { query_heads, kv_heads, head_dim, norm_eps, .. } = self.config;
        let (sharing, scale) = (query_heads / kv_heads, (head_dim as f32).sqrt().recip());
        let (cache, queries) = (self.cache.writer(), Disjoint::new(&mut self.softmax.queries));
        let (angles, per_head) = (&self.angles, MAX_ROWS * sharing * head_dim);
        let tasks = if step.rows.len() < FEWEST_ROWS_TO_SHARE { 1 } else { kv_heads };
        self.processor.run(tasks, &|task| {
            let mut key_and_value = vec![0.0; 2 * head_dim];
            let (key, value) = key_and_value.split_at_mut(head_dim);
            for kv_head in (task..kv_heads).step_by(tasks) {
                // SAFETY: each task takes its own KV heads.
                let own = unsafe { queries.part(kv_head * per_head..(kv_head + 1) * per_head) };
                let rows = qkv.chunks_exact((query_heads + 2 * kv_heads) * head_dim);
                for ((row, qkv), own) in
                    step.rows.clone().zip(rows).zip(own.chunks_exact_mut(sharing * head_dim))
                {
                    let head = |index: usize| &qkv[index * head_dim..][..head_dim];
                    let turn = |vector: &mut [f32], norm: Option<&Buffer>| {
                        if let Some(weight) = norm {
                            rms_norm(vector, weight.all().host(), norm_eps);
                        }
                        if step.uses_rope {
                            rotate(vector, &angles[row].1);
                        }
                    };
                    for (index, query) in (kv_head * sharing..).zip(own.chunks_exact_mut(head_dim))
                    {
                        query.copy_from_slice(head(index));
                        turn(query, step.head_norms.map(|norms| &norms.q_norm));
                        query.iter_mut().for_each(|number| *number *= scale);
                    }
                    key.copy_from_slice(head(query_heads + kv_head));
                    turn(key, step.head_norms.map(|norms| &norms.k_norm));
                    value.copy_from_slice(head(query_heads + kv_heads + kv_head));
                    // SAFETY: as above.
                    unsafe { cache.store(step.layer, kv_head, step.places[row], key, value) };
                }
            }
        });
    }
}

impl Attention for CpuAttention {
    fn attend(&mut self, step: &AttentionStep, qkv: SliceMut, mixed: SliceMut) -> Result<()> {
        for row in step.rows.clone() {
            let position = step.places[row].position;
            if self.angles[row].0 != position {
                self.angles[row] = (position, self.rope.angles(position).collect());
            }
        }
        self.rotate_and_store(step, qkv.host());
        let places = &step.places[step.rows.clone()];
        self.softmax.run(&self.processor, &self.cache, step.layer, places, mixed.host());
        Ok(())
    }
}

/// Checkpoints on the Hub pair each dimension of a head with the one half a head away.
fn rotate(head: &mut [f32], angles: &[(f32, f32)]) {
    let (firsts, seconds) = head.split_at_mut(angles.len());
    for ((first, second), (sin, cos)) in firsts.iter_mut().zip(seconds).zip(angles) {
        (*first, *second) = (*first * cos - *second * sin, *second * cos + *first * sin);
    }
}

struct SegmentedSoftmax {
    kv_heads: usize,
    /// Query heads for each KV head.
    sharing: usize,
    head_dim: usize,
    /// `[kv head][MAX_ROWS][sharing][head_dim]`, rotated and scaled.
    queries: Vec<f32>,
    tasks: Vec<Task>,
    partials: Vec<f32>,
}

/// A block of rows against one segment of one KV head.
struct Task {
    rows: Range<usize>,
    kv_head: usize,
    segment: usize,
}

impl SegmentedSoftmax {
    fn new(config: &Config) -> Self {
        Self {
            kv_heads: config.kv_heads,
            sharing: config.query_heads / config.kv_heads,
            head_dim: config.head_dim,
            queries: vec![0.0; MAX_ROWS * config.query_heads * config.head_dim],
            tasks: Vec::new(),
            partials: Vec::new(),
        }
    }

    fn query_offset(&self, kv_head: usize, row: usize) -> usize {
        (kv_head * MAX_ROWS + row) * self.sharing * self.head_dim
    }

    /// Attends the queries of rows `0..places.len()`. `mixed` is `[rows, query heads, head_dim]`.
    fn run(
        &mut self,
        processor: &Processor,
        cache: &Cache,
        layer: usize,
        places: &[Place],
        mixed: &mut [f32],
    ) {
        let segments = self.plan(places);
        // Partials are `[kv head][segment][row][sharing]`.
        let per_row = self.sharing * (self.head_dim + PARTIAL_EXTRAS);
        let offset =
            |kv_head, segment, row| ((kv_head * segments + segment) * places.len() + row) * per_row;
        let mut partials = std::mem::take(&mut self.partials);
        partials.resize(partials.len().max(offset(self.kv_heads, 0, 0)), 0.0);

        let parts = Disjoint::new(&mut partials);
        processor.run(self.tasks.len(), &|task| {
            let Task { ref rows, kv_head, segment } = self.tasks[task];
            let range = offset(kv_head, segment, rows.start)..offset(kv_head, segment, rows.end);
            // SAFETY: no two tasks share a KV head, a segment and a row.
            let partials = unsafe { parts.part(range) };
            let start = Place { position: segment * SEGMENT, ..places[rows.start] };
            let visible = |query: usize| {
                let position = places[rows.start + query / self.sharing].position;
                (position + 1).saturating_sub(start.position).min(SEGMENT)
            };
            let queries = &self.queries[self.query_offset(kv_head, rows.start)..];
            self.partial(
                processor,
                cache.segment(layer, kv_head, start),
                queries,
                visible,
                partials,
            );
        });

        let width = self.kv_heads * self.sharing * self.head_dim;
        let mixed = Disjoint::new(mixed);
        processor.run(places.len(), &|row| {
            // SAFETY: each task takes its own row.
            let mixed = unsafe { mixed.part(row * width..(row + 1) * width) };
            let segments = places[row].position / SEGMENT + 1;
            processor.isa.vectorise(
                #[inline(always)]
                || {
                    for (head, mixed) in mixed.chunks_exact_mut(self.head_dim).enumerate() {
                        let within = head % self.sharing * (self.head_dim + PARTIAL_EXTRAS);
                        let first = offset(head / self.sharing, 0, row) + within;
                        merge(partials[first..].chunks(offset(0, 1, 0)).take(segments), mixed);
                    }
                },
            );
        });
        self.partials = partials;
    }

    /// Lists the tasks, and returns the most segments that any row sees.
    fn plan(&mut self, places: &[Place]) -> usize {
        self.tasks.clear();
        for kv_head in 0..self.kv_heads {
            let mut first = 0;
            let runs = places.chunk_by(|a, b| a.sequence == b.sequence && a.position < b.position);
            for block in runs.flat_map(|run| run.chunks(BLOCK)) {
                let rows = first..first + block.len();
                let segments = 0..=places[rows.end - 1].position / SEGMENT;
                self.tasks.extend(segments.map(|segment| Task {
                    rows: rows.clone(),
                    kv_head,
                    segment,
                }));
                first = rows.end;
            }
        }
        places.iter().map(|place| place.position / SEGMENT + 1).max().unwrap_or(0)
    }

    /// `visible` gives how many of the segment's positions a query may see; the last sees most.
    fn partial(
        &self,
        processor: &Processor,
        segment: Segment,
        queries: &[f32],
        visible: impl Fn(usize) -> usize,
        partials: &mut [f32],
    ) {
        let (head_dim, stride) = (self.head_dim, self.head_dim + PARTIAL_EXTRAS);
        let count = partials.len() / stride;
        let positions = visible(count - 1);
        SCRATCH.with_borrow_mut(|(scores, sums)| {
            scores.resize(scores.len().max(count * SCORE_STRIDE), 0.0);
            sums.resize(count, [0.0; GROUP]);
            let element = Element::F16;
            for group in 0..positions.div_ceil(GROUP) {
                let panels = segment.keys(group);
                Product { element, panels, inputs: head_dim, rows: queries, row_stride: head_dim }
                    .run(processor.isa, sums);
                for (scores, sums) in scores.chunks_exact_mut(SCORE_STRIDE).zip(sums.iter()) {
                    scores.as_chunks_mut().0[group] = *sums;
                }
            }
            processor.isa.vectorise(
                #[inline(always)]
                || {
                    for (query, partial) in partials.chunks_exact_mut(stride).enumerate() {
                        let scores = &mut scores[query * SCORE_STRIDE..][..positions];
                        let (seen, hidden) = scores.split_at_mut(visible(query));
                        (partial[head_dim], partial[head_dim + 1]) = exponentiate(seen);
                        // Adding exact zeros leaves a sum as if these positions did not exist.
                        hidden.fill(0.0);
                    }
                },
            );
            for group in 0..head_dim.div_ceil(GROUP) {
                let panels = segment.values(group);
                Product {
                    element,
                    panels,
                    inputs: positions,
                    rows: scores,
                    row_stride: SCORE_STRIDE,
                }
                .run(processor.isa, sums);
                let dimensions = group * GROUP..head_dim.min((group + 1) * GROUP);
                for (partial, sums) in partials.chunks_exact_mut(stride).zip(sums.iter()) {
                    let target = &mut partial[dimensions.clone()];
                    // With its length a constant, a whole group is copied without a call.
                    match target.len() {
                        GROUP => target[..GROUP].copy_from_slice(sums),
                        length => target.copy_from_slice(&sums[..length]),
                    }
                }
            }
        });
    }
}

#[inline(always)]
fn merge<'a>(partials: impl Iterator<Item = &'a [f32]> + Clone, mixed: &mut [f32]) {
    let head_dim = mixed.len();
    let max = partials.clone().map(|partial| partial[head_dim]).fold(f32::NEG_INFINITY, f32::max);
    let mut total = 0.0;
    mixed.fill(0.0);
    for partial in partials {
        let weight = exp(partial[head_dim] - max);
        total += weight * partial[head_dim + 1];
        add_scaled(mixed, weight, partial);
    }
    let inverse = total.recip();
    mixed.iter_mut().for_each(|value| *value *= inverse);
}
