//! Rounding the rows of a product to whole numbers, with a scale for every 32 inputs.

use bytemuck::Zeroable;

use crate::base::isa::Isa;
use crate::base::math::ROUNDER;
use crate::device::Processor;
use crate::device::panels::tiles::{STEPS, TILE, Tiling};
use crate::device::threads::Disjoint;

/// Under this many tiles, rounding is quicker than waking the other threads.
const TILES_PER_TASK: usize = 256;
/// A task takes few rows and many columns, so that it reads long runs of memory.
const ROWS_PER_TASK: usize = 8;

/// 32 inputs of one row, rounded.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Inputs {
    /// Unused where the codes are words.
    pub codes: [i8; TILE],
    pub scale: f32,
    /// Of the inputs in each part of the tile. They multiply the weights' offsets.
    pub sums: [f32; 2],
    /// What each part's sum starts from, so that unsigned codes count as centred ones. Without dot
    /// products it is two 16-bit numbers, for the first two inputs of every step and the last two.
    pub starts: [i32; 2],
}

/// The same inputs in twelve bits each.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
pub struct Words([i16; TILE]);

pub struct RoundedRows {
    pub(super) isa: Isa,
    pub(super) tiling: Tiling,
    pub(super) count: usize,
    /// `[tile][row]`
    pub(super) tiles: Vec<Inputs>,
    /// Beside `tiles`, where the weights are multiplied as words. Otherwise empty.
    pub(super) words: Vec<Words>,
    /// Of the weights that these rows meet.
    pub(super) panel_bytes: usize,
}

/// What a kernel needs of its rows.
#[derive(Clone, Copy)]
struct Rounding {
    /// Without dot products, bytes times whole bytes would overflow, so both are multiplied as words.
    as_words: bool,
    has_dots: bool,
    parts: usize,
    /// The unsigned code that stands for zero.
    centre: i32,
}

impl Rounding {
    fn of(tiling: Tiling, isa: Isa) -> Self {
        Self {
            as_words: tiling.has_wide_codes() && !isa.multiplies_bytes(),
            has_dots: isa.multiplies_bytes(),
            parts: tiling.parts(),
            centre: if tiling.has_wide_codes() { 128 } else { 1 << (tiling.bits - 1) },
        }
    }

    #[inline(always)]
    fn round(self, values: &[f32; TILE], words: Option<&mut Words>) -> Inputs {
        // Magnitudes order as their bits do. That vectorises, and keeps a NaN.
        let largest = values.iter().fold(0, |most, value| value.abs().to_bits().max(most));
        let scale =
            f32::from_bits(largest) * if self.as_words { 1.0 / 2047.0 } else { 1.0 / 127.0 };
        let inverse = if scale.is_normal() { scale.recip() } else { 0.0 };
        let mut codes = [0i32; TILE];
        for (code, value) in codes.iter_mut().zip(values) {
            *code = (value * inverse + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()) as i32;
        }
        let mut inputs = Inputs { scale, ..Inputs::zeroed() };
        match words {
            Some(words) => words.0.iter_mut().zip(codes).for_each(|(to, code)| *to = code as i16),
            None => inputs.codes.iter_mut().zip(codes).for_each(|(to, code)| *to = code as i8),
        }

        // `[part][input of a step]`. Only a NaN's code can wrap, and then the scale is NaN too.
        let mut totals = [[0i32; 4]; 2];
        for (step, codes) in codes.as_chunks::<4>().0.iter().enumerate() {
            let half = &mut totals[step / (STEPS / 2)];
            *half = wrapping_sums(*half, *codes);
        }
        if self.parts == 1 {
            totals[0] = wrapping_sums(totals[0], totals[1]);
        }
        for (part, [a, b, c, d]) in totals.into_iter().enumerate() {
            let pairs = [a.wrapping_add(b), c.wrapping_add(d)];
            inputs.sums[part] = pairs[0].wrapping_add(pairs[1]) as f32 * scale;
            let [first, last] = pairs.map(|pair| pair.wrapping_mul(-self.centre));
            inputs.starts[part] = match self.has_dots {
                true => first.wrapping_add(last),
                false => first & 0xffff | last << 16,
            };
        }
        inputs
    }
}

#[inline(always)]
fn wrapping_sums(mut sums: [i32; 4], more: [i32; 4]) -> [i32; 4] {
    sums.iter_mut().zip(more).for_each(|(sum, more)| *sum = sum.wrapping_add(more));
    sums
}

impl RoundedRows {
    pub fn new(processor: &Processor, tiling: Tiling, rows: &[f32], inputs: usize) -> Self {
        let (count, per_row) = (rows.len() / inputs, inputs / TILE);
        let (isa, rounding) = (processor.isa, Rounding::of(tiling, processor.isa));
        let length = count * per_row;
        let mut tiles = Vec::with_capacity(length);
        let mut words = vec![Words::default(); if rounding.as_words { length } else { 0 }];
        let (all_tiles, all_words) =
            (Disjoint::new(tiles.spare_capacity_mut()), Disjoint::new(&mut words));
        let values = rows.as_chunks::<TILE>().0;
        let width = TILES_PER_TASK / count.clamp(1, ROWS_PER_TASK);
        let tasks_per_row = per_row.div_ceil(width);
        processor.run(count.div_ceil(ROWS_PER_TASK) * tasks_per_row, &|task| {
            let (first_row, first) =
                (task / tasks_per_row * ROWS_PER_TASK, task % tasks_per_row * width);
            let columns = first..per_row.min(first + width);
            isa.vectorise(
                #[inline(always)]
                || {
                    for row in first_row..count.min(first_row + ROWS_PER_TASK) {
                        let own = &values[row * per_row..][columns.clone()];
                        for (column, values) in columns.clone().zip(own) {
                            let at = column * count + row;
                            // SAFETY: each task takes its own columns of its own rows.
                            let (inputs, words) = unsafe {
                                let words =
                                    rounding.as_words.then(|| &mut all_words.part(at..at + 1)[0]);
                                (&mut all_tiles.part(at..at + 1)[0], words)
                            };
                            inputs.write(rounding.round(values, words));
                        }
                    }
                },
            );
        });
        // SAFETY: the tasks have written every column of every row.
        unsafe { tiles.set_len(length) };
        Self { isa, tiling, count, tiles, words, panel_bytes: tiling.panel_bytes(inputs) }
    }

    /// A copy of some of the rows.
    pub fn select(&self, rows: &[usize]) -> Self {
        fn of_each_tile<T: Copy>(all: &[T], count: usize, rows: &[usize]) -> Vec<T> {
            let mut own = Vec::with_capacity(all.len() / count * rows.len());
            all.chunks_exact(count).for_each(|tile| own.extend(rows.iter().map(|&row| tile[row])));
            own
        }
        Self {
            count: rows.len(),
            tiles: of_each_tile(&self.tiles, self.count, rows),
            words: of_each_tile(&self.words, self.count, rows),
            ..*self
        }
    }

    /// What rounding left out of `rows`, which these were made from, rounded in its turn.
    pub fn remainders(&self, processor: &Processor, rows: &[f32]) -> Self {
        let (mut rest, per_row) = (rows.to_vec(), self.tiles.len() / self.count);
        for (index, values) in rest.chunks_exact_mut(TILE).enumerate() {
            let at = index % per_row * self.count + index / per_row;
            for (value, code) in values.iter_mut().zip(self.codes(at)) {
                *value -= f32::from(code) * self.tiles[at].scale;
            }
        }
        Self::new(processor, self.tiling, &rest, per_row * TILE)
    }

    pub(super) fn codes(&self, at: usize) -> [i16; TILE] {
        self.words.get(at).map_or(self.tiles[at].codes.map(i16::from), |words| words.0)
    }
}
