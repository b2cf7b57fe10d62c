//! The second half of attention: weighing the cache's values for each query.
//!
//! Each segment of the context gives a partial softmax, and a query's partials are merged in
//! order. Segments are fixed, so the work spreads over threads without changing any sum.

use std::cell::RefCell;
use std::ops::Range;

use super::cache::{Cache, SEGMENT, Segment};
use super::kernel::Product;
use crate::base::math::{add_scaled, exp, exponentiate};
use crate::device::panels::GROUP;
use crate::device::threads::Disjoint;
use crate::device::{Place, Processor};
use crate::weights::layer_spec::AttentionSpec;

/// Rows of one sequence that share a read of the cache.
const BLOCK: usize = 20;
/// From one query's scores to the next. At a power of two, they would compete for the same cache sets.
const SCORE_STRIDE: usize = SEGMENT + 16;
/// A partial is its weighted values, then the largest score and the sum of weights.
const PARTIAL_EXTRAS: usize = 2;

thread_local! {
    static SCORES: RefCell<(Vec<f32>, Vec<[f32; GROUP]>)> = RefCell::default();
}

pub struct Queries<'a> {
    pub spec: &'a AttentionSpec,
    /// For each row, the last position that it sees.
    pub places: &'a [Place],
    /// `[kv head][row][sharing][head_dim]`, rotated and scaled.
    pub values: &'a [f32],
}

#[derive(Default)]
pub struct Scratch {
    tasks: Vec<Task>,
    /// `[kv head][segment][row][sharing]`
    partials: Vec<f32>,
}

/// A block of rows against one segment of one KV head.
struct Task {
    rows: Range<usize>,
    kv_head: usize,
    segment: usize,
}

impl Queries<'_> {
    /// `mixed` is `[rows, query heads, head_dim]`.
    pub fn attend(
        &self,
        processor: &Processor,
        cache: &Cache,
        scratch: &mut Scratch,
        mixed: &mut [f32],
    ) {
        let Self { spec, places, .. } = *self;
        let Scratch { tasks, partials } = scratch;
        let (sharing, head_dim) = (spec.sharing(), spec.head_dim);
        self.plan(tasks);
        let segments = places.iter().map(|place| place.position / SEGMENT + 1).max().unwrap_or(0);
        let per_row = sharing * (head_dim + PARTIAL_EXTRAS);
        let offset =
            |kv_head, segment, row| ((kv_head * segments + segment) * places.len() + row) * per_row;
        partials.resize(partials.len().max(offset(spec.kv_heads, 0, 0)), 0.0);

        let parts = Disjoint::new(partials);
        processor.run(tasks.len(), &|task| {
            let Task { ref rows, kv_head, segment } = tasks[task];
            let range = offset(kv_head, segment, rows.start)..offset(kv_head, segment, rows.end);
            // SAFETY: no two tasks share a KV head, a segment and a row.
            let partials = unsafe { parts.part(range) };
            let start = Place { position: segment * SEGMENT, ..places[rows.start] };
            let within = |position: usize| position.saturating_sub(start.position).min(SEGMENT);
            let visible = |query: usize| {
                let position = places[rows.start + query / sharing].position;
                within(spec.first_visible(position))..within(position + 1)
            };
            let queries =
                &self.values[(kv_head * places.len() + rows.start) * sharing * head_dim..];
            self.partial(processor, cache.segment(kv_head, start), queries, visible, partials);
        });

        let width = spec.query_heads * head_dim;
        let mixed = Disjoint::new(mixed);
        processor.run(places.len(), &|row| {
            // SAFETY: each task takes its own row.
            let mixed = unsafe { mixed.part(row * width..(row + 1) * width) };
            let seen = self.segments_seen(&places[row..=row]);
            processor.isa.vectorise(
                #[inline(always)]
                || {
                    for (head, mixed) in mixed.chunks_exact_mut(head_dim).enumerate() {
                        let within = head % sharing * (head_dim + PARTIAL_EXTRAS);
                        let first = offset(head / sharing, seen.start, row) + within;
                        merge(partials[first..].chunks(offset(0, 1, 0)).take(seen.len()), mixed);
                    }
                },
            );
        });
    }

    /// By any of some rising rows of one sequence.
    fn segments_seen(&self, block: &[Place]) -> Range<usize> {
        let first = self.spec.first_visible(block[0].position);
        first / SEGMENT..block[block.len() - 1].position / SEGMENT + 1
    }

    fn plan(&self, tasks: &mut Vec<Task>) {
        tasks.clear();
        for kv_head in 0..self.spec.kv_heads {
            let mut first = 0;
            let runs =
                self.places.chunk_by(|a, b| a.sequence == b.sequence && a.position <= b.position);
            for block in runs.flat_map(|run| run.chunks(BLOCK)) {
                let rows = first..first + block.len();
                let task = |segment| Task { rows: rows.clone(), kv_head, segment };
                tasks.extend(self.segments_seen(block).map(task));
                first = rows.end;
            }
        }
    }

    /// `visible` gives the segment's positions that a query may see. Both of its ends rise with the query.
    fn partial(
        &self,
        processor: &Processor,
        segment: Segment,
        queries: &[f32],
        visible: impl Fn(usize) -> Range<usize>,
        partials: &mut [f32],
    ) {
        let head_dim = self.spec.head_dim;
        let stride = head_dim + PARTIAL_EXTRAS;
        let count = partials.len() / stride;
        let first_group = visible(0).start / GROUP;
        let positions = first_group * GROUP..visible(count - 1).end;
        SCORES.with_borrow_mut(|(scores, sums)| {
            scores.resize(scores.len().max(count * SCORE_STRIDE), 0.0);
            sums.resize(count, [0.0; GROUP]);
            let element = segment.element();
            for group in first_group..positions.end.div_ceil(GROUP) {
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
                        let (scores, seen) = (&mut scores[query * SCORE_STRIDE..], visible(query));
                        (partial[head_dim], partial[head_dim + 1]) =
                            exponentiate(&mut scores[seen.clone()]);
                        // Adding exact zeros leaves a sum as if these positions did not exist.
                        scores[positions.start..seen.start].fill(0.0);
                        scores[seen.end..positions.end].fill(0.0);
                    }
                },
            );
            for group in 0..head_dim.div_ceil(GROUP) {
                Product {
                    element,
                    panels: segment.values(group, positions.start),
                    inputs: positions.len(),
                    rows: &scores[positions.start..],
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
