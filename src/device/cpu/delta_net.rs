//! The gated delta net. A task takes one value head.
//!
//! The columns of a head's matrix never meet, so it is held in blocks of columns. A block stays in the
//! first-level cache while every row passes over it.

use std::cell::RefCell;

use super::lanes::{Lanes, OnLanes};
use crate::base::math::{dot, exp, rms_norm, sigmoid, silu};
use crate::device::mixers::{LENGTH_EPS, STATE_COLUMNS};
use crate::device::panels::LANES;
use crate::device::threads::Disjoint;
use crate::device::{DeltaNetStep, Processor};
use crate::weights::layer_spec::DeltaNetSpec;

type Columns = [f32; STATE_COLUMNS];
const VECTORS: usize = STATE_COLUMNS / LANES;

thread_local! {
    static SCRATCH: RefCell<Scratch> = RefCell::default();
}

#[derive(Default)]
struct Scratch {
    /// For each row: its query, its key, and its value, which becomes its result.
    vectors: Vec<f32>,
    rates: Vec<Rates>,
    /// A block of the matrix, as it is after rows that are not committed.
    tentative: Vec<Columns>,
}

/// Of one row.
#[derive(Clone, Copy)]
struct Rates {
    write: f32,
    decay: f32,
    query_dot_key: f32,
}

/// `results` are for the last rows.
pub fn run(processor: &Processor, step: &DeltaNetStep, state: &mut [f32], results: &mut [f32]) {
    let spec = step.spec;
    let per_head = state.len() / spec.value_heads;
    let unwanted = step.rows() - results.len() / spec.output_width();
    let (state, results) = (Disjoint::new(state), Disjoint::new(results));
    processor.run(spec.value_heads, &|head| {
        SCRATCH.with_borrow_mut(|scratch| {
            // SAFETY: each task takes its own head's matrix.
            let matrix = unsafe { state.part(head * per_head..(head + 1) * per_head) };
            processor.isa.vectorise(
                #[inline(always)]
                || scratch.convolve(step, head),
            );
            Recurrence { step, scratch, matrix: matrix.as_chunks_mut().0 }.run(processor.isa);
            processor.isa.vectorise(
                #[inline(always)]
                || {
                    let rows = scratch.vectors.chunks_exact(vectors_width(spec)).skip(unwanted);
                    for (row, vectors) in rows.enumerate() {
                        let start = row * spec.output_width() + head * spec.value_dim;
                        // SAFETY: each task takes its own head of each row.
                        let result = unsafe { results.part(start..start + spec.value_dim) };
                        result.copy_from_slice(&vectors[2 * spec.key_dim..][..spec.value_dim]);
                        rms_norm(result, step.weights.norm.all().host(), step.weights.eps);
                    }
                },
            );
        });
    });
}

fn vectors_width(spec: &DeltaNetSpec) -> usize {
    2 * spec.key_dim + spec.value_dim.next_multiple_of(STATE_COLUMNS)
}

impl Scratch {
    /// Fills in each row's vectors and rates.
    #[inline(always)]
    fn convolve(&mut self, step: &DeltaNetStep, head: usize) {
        let DeltaNetStep { spec, weights, .. } = *step;
        let inputs = step.inputs.clone().host();
        let taps = weights.convolution.all().host().chunks_exact(spec.channels());
        let first_query = spec.key_head_of(head) * spec.key_dim;
        let all_keys = spec.key_heads * spec.key_dim;
        let first_channels =
            [first_query, all_keys + first_query, 2 * all_keys + head * spec.value_dim];
        let decay_scale = weights.decay_scales.all().host()[head];
        let decay_bias = weights.decay_biases.all().host()[head];

        self.rates.clear();
        self.vectors.clear();
        self.vectors.resize(step.rows() * vectors_width(spec), 0.0);
        for (row, vectors) in self.vectors.chunks_exact_mut(vectors_width(spec)).enumerate() {
            let window = inputs[row * spec.input_width()..].chunks_exact(spec.input_width());
            let (query, rest) = vectors.split_at_mut(spec.key_dim);
            let (key, value) = rest.split_at_mut(spec.key_dim);
            let outputs = [&mut *query, &mut *key, &mut value[..spec.value_dim]];
            for (sums, first) in outputs.into_iter().zip(first_channels) {
                for (tap, input) in taps.clone().zip(window.clone()) {
                    let products = tap[first..].iter().zip(&input[first..]);
                    sums.iter_mut().zip(products).for_each(|(sum, (a, b))| *sum += a * b);
                }
                sums.iter_mut().for_each(|sum| *sum = silu(*sum));
            }
            scale_to_length(query, (spec.key_dim as f32).sqrt().recip());
            scale_to_length(key, 1.0);

            let own = &inputs[(row + spec.kernel - 1) * spec.input_width() + spec.channels()..];
            self.rates.push(Rates {
                write: sigmoid(own[head]),
                decay: exp(decay_scale * softplus(own[spec.value_heads + head] + decay_bias)),
                query_dot_key: dot(query, key),
            });
        }
    }
}

/// Every row over one head's matrix, which is `[block][key_dim]`.
struct Recurrence<'a> {
    step: &'a DeltaNetStep<'a>,
    scratch: &'a mut Scratch,
    matrix: &'a mut [Columns],
}

impl OnLanes for Recurrence<'_> {
    #[inline(always)]
    #[expect(unsafe_op_in_unsafe_fn, reason = "the trait's contract covers the body whole")]
    unsafe fn on<L: Lanes>(self) {
        let Self { step, scratch: Scratch { vectors, rates, tentative }, matrix } = self;
        let (key_dim, rows) = (step.spec.key_dim, rates.len());
        for (block, stored) in matrix.chunks_exact_mut(key_dim).enumerate() {
            let vectors = vectors.chunks_exact_mut(vectors_width(step.spec));
            for (row, (vectors, rates)) in vectors.zip(&*rates).enumerate() {
                let (query_and_key, value) = vectors.split_at_mut(2 * key_dim);
                let (query, key) = query_and_key.split_at(key_dim);
                let value = &mut value.as_chunks_mut().0[block];
                let current = if row <= step.committed { &*stored } else { &tentative[..] };
                let delta = read::<L>(current, query, key, rates, value);
                if row < step.committed {
                    write(stored, key, rates.decay, delta);
                } else if row + 1 < rows {
                    if row == step.committed {
                        stored.clone_into(tentative);
                    }
                    write(tentative, key, rates.decay, delta);
                }
            }
        }
    }
}

/// Turns `value` into the row's result, and returns what the row writes under its key. Both come from
/// one pass over the matrix as it was before the row, so the last tentative row need not write at all.
///
/// # Safety
/// This and the next two need the instruction set of `L`.
#[inline(always)]
#[expect(unsafe_op_in_unsafe_fn, reason = "one contract covers the body whole")]
unsafe fn read<L: Lanes>(
    matrix: &[Columns],
    query: &[f32],
    key: &[f32],
    rates: &Rates,
    value: &mut Columns,
) -> [L; VECTORS] {
    let zero = L::splat(0.0);
    let mut by_key = [zero; VECTORS];
    let mut by_query = [zero; VECTORS];
    for ((columns, &key), &query) in matrix.iter().zip(key).zip(query) {
        for part in 0..VECTORS {
            let cells = load::<L>(columns, part);
            by_key[part] = by_key[part].add_product(cells, L::splat(key));
            by_query[part] = by_query[part].add_product(cells, L::splat(query));
        }
    }
    let mut delta = [zero; VECTORS];
    for part in 0..VECTORS {
        let unknown = load::<L>(value, part).add_product(by_key[part], L::splat(-rates.decay));
        delta[part] = zero.add_product(unknown, L::splat(rates.write));
        let remembered = zero.add_product(by_query[part], L::splat(rates.decay));
        value.as_chunks_mut().0[part] =
            remembered.add_product(delta[part], L::splat(rates.query_dot_key)).to_array();
    }
    delta
}

#[inline(always)]
#[expect(unsafe_op_in_unsafe_fn, reason = "one contract covers the body whole")]
unsafe fn write<L: Lanes>(matrix: &mut [Columns], key: &[f32], decay: f32, delta: [L; VECTORS]) {
    for (columns, &key) in matrix.iter_mut().zip(key) {
        for (part, &delta) in delta.iter().enumerate() {
            let written = L::splat(0.0).add_product(delta, L::splat(key));
            columns.as_chunks_mut().0[part] =
                written.add_product(load(columns, part), L::splat(decay)).to_array();
        }
    }
}

#[inline(always)]
unsafe fn load<L: Lanes>(columns: &Columns, part: usize) -> L {
    // SAFETY: the chunk has a float for each lane.
    unsafe { L::load_f32(columns.as_chunks::<LANES>().0[part].as_ptr().cast()) }
}

#[inline(always)]
fn scale_to_length(vector: &mut [f32], length: f32) {
    let factor = length / (dot(vector, vector) + LENGTH_EPS).sqrt();
    vector.iter_mut().for_each(|number| *number *= factor);
}

/// `ln(1 + e^x)`, in a form that cannot overflow.
fn softplus(x: f32) -> f32 {
    x.max(0.0) + exp(-x.abs()).ln_1p()
}
