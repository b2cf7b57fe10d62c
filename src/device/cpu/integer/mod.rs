//! The matrix kernel for quantised weights: rows are rounded too, and multiplied as integers.
//!
//! A tile's codes are unpacked once and then meet every row. Each row is rounded on its own, and
//! its tiles are summed first to last, so its result is the same beside any other rows.

use super::Processor;
use super::kernel::GROUP;
use super::lanes::LANES;
use super::pool::Disjoint;
use super::tiles::{STEPS, TILE, Tiling};
use crate::base::isa::{Isa, Level};
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use crate::weights::encoding::Encoding;

/// The instance of a module's kernel that is compiled for a tiling.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! for_tiling {
    ($module:ident, $tiling:expr) => {
        for_tiling!($module, $tiling; 0 1 2 3 4 5 6 7 8 9 10 11)
    };
    ($module:ident, $tiling:expr; $($index:literal)*) => {{
        let kernels: [Kernel; TILINGS.len()] = [$($module::panel_pair::<$index>),*];
        let index = TILINGS.iter().position(|&own| own == $tiling);
        kernels[index.expect("the CPU keeps every type in its own tiling")]
    }};
}

/// The tiling of every quantised type. A kernel takes an index into this as a constant.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
const TILINGS: [Tiling; 12] = {
    let (_, quantised) = Encoding::ALL.split_at(3);
    let mut tilings = [Tiling::of(quantised[0]).expect("the float types come first"); 12];
    let mut index = 0;
    while index < quantised.len() {
        tilings[index] = Tiling::of(quantised[index]).expect("the float types come first");
        index += 1;
    }
    tilings
};

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "aarch64")]
mod dot_product;
#[cfg(target_arch = "x86_64")]
mod vnni;

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
const PREFETCH_BYTES: usize = 4096;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
type Kernel = unsafe fn(&RoundedRows, [&[u8]; 2], usize, &mut [[f32; GROUP]]);
/// Under this many tiles, rounding is quicker than waking the other threads.
const TILES_PER_TASK: usize = 256;

/// 32 inputs of one row, rounded.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Inputs {
    /// Unused where the codes are words.
    codes: [i8; TILE],
    scale: f32,
    /// Of the inputs in each part of the tile. They multiply the weights' offsets.
    sums: [f32; 2],
    /// For each part, what centring the weights' codes takes off the products with the first two
    /// inputs of every step, and with the last two.
    starts: [[i16; 2]; 2],
}

/// The same inputs in twelve bits each.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
struct Words([i16; TILE]);

pub struct RoundedRows {
    tiling: Tiling,
    count: usize,
    /// `[tile][row]`
    tiles: Vec<Inputs>,
    /// Beside `tiles`, where the weights are multiplied as words. Otherwise empty.
    words: Vec<Words>,
    /// Of the weights that these rows meet.
    panel_bytes: usize,
}

impl Inputs {
    /// Also returns the codes, which reach from `-largest_code` to `largest_code`.
    #[inline(always)]
    fn round(values: &[f32; TILE], largest_code: f32, tiling: Tiling) -> (Self, [i16; TILE]) {
        // Adding this leaves a small number's nearest integer in the low bits.
        const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
        // Magnitudes order as their bits do. That vectorises, and keeps a NaN.
        let largest = values.iter().fold(0, |most, value| value.abs().to_bits().max(most));
        let scale = f32::from_bits(largest) / largest_code;
        let inverse = if scale.is_normal() { scale.recip() } else { 0.0 };
        let mut codes = [0i32; TILE];
        for (code, value) in codes.iter_mut().zip(values) {
            *code = (value * inverse + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()) as i32;
        }

        // `[part][input of a step]`. Only a NaN's code can wrap, and then the scale is NaN too.
        let mut totals = [[0i32; 4]; 2];
        for (step, codes) in codes.as_chunks::<4>().0.iter().enumerate() {
            let half = &mut totals[step / (STEPS / 2)];
            *half = wrapping_sums(*half, *codes);
        }
        if tiling.parts() == 1 {
            totals[0] = wrapping_sums(totals[0], totals[1]);
        }
        let mut inputs = Self { scale, ..bytemuck::Zeroable::zeroed() };
        for (part, [a, b, c, d]) in totals.into_iter().enumerate() {
            let pairs = [a.wrapping_add(b), c.wrapping_add(d)];
            inputs.sums[part] = pairs[0].wrapping_add(pairs[1]) as f32 * scale;
            for (start, pair) in inputs.starts[part].iter_mut().zip(pairs) {
                *start = (pair.wrapping_neg() << (tiling.bits - 1)) as i16;
            }
        }
        let mut words = [0; TILE];
        for ((byte, word), code) in inputs.codes.iter_mut().zip(&mut words).zip(codes) {
            (*byte, *word) = (code as i8, code as i16);
        }
        (inputs, words)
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
        // Without dot products, bytes times whole bytes would overflow, so both are multiplied as words.
        let as_words = tiling.has_wide_codes() && !processor.isa.multiplies_bytes();
        let largest_code = if as_words { 2047.0 } else { 127.0 };
        let mut tiles = vec![bytemuck::Zeroable::zeroed(); count * per_row];
        let mut words = vec![Words::default(); if as_words { tiles.len() } else { 0 }];
        let (all_tiles, all_words) = (Disjoint::new(&mut tiles), Disjoint::new(&mut words));
        let values = rows.as_chunks::<TILE>().0;
        let columns = TILES_PER_TASK.div_ceil(count.max(1));
        processor.pool.run(per_row.div_ceil(columns), &|task| {
            let own = task * columns..per_row.min((task + 1) * columns);
            let range = own.start * count..own.end * count;
            // SAFETY: each task takes its own tiles of every row.
            let (tiles, words) = unsafe {
                (all_tiles.part(range.clone()), all_words.part(if as_words { range } else { 0..0 }))
            };
            processor.isa.vectorise(
                #[inline(always)]
                || {
                    for (index, column) in own.enumerate() {
                        for row in 0..count {
                            let values = &values[row * per_row + column];
                            let (inputs, codes) = Inputs::round(values, largest_code, tiling);
                            tiles[index * count + row] = inputs;
                            if as_words {
                                words[index * count + row] = Words(codes);
                            }
                        }
                    }
                },
            );
        });
        Self { tiling, count, tiles, words, panel_bytes: tiling.panel_bytes(inputs) }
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

    fn codes(&self, at: usize) -> [i16; TILE] {
        self.words.get(at).map_or(self.tiles[at].codes.map(i16::from), |words| words.0)
    }

    /// Adds the products of two panels with the rows from `first_row` on, as many as `sums` has.
    pub fn multiply(
        &self,
        isa: Isa,
        panels: [&[u8]; 2],
        first_row: usize,
        sums: &mut [[f32; GROUP]],
    ) {
        let panels = panels.map(|panel| &panel[..self.panel_bytes]);
        assert!(first_row + sums.len() <= self.count);
        match isa.level() {
            Level::Portable => self.portable(panels, first_row, sums),
            #[cfg(target_arch = "aarch64")]
            Level::Neon => self.portable(panels, first_row, sums),
            // SAFETY: the level proves the dot products, and the lines above bound every read.
            #[cfg(target_arch = "aarch64")]
            Level::DotProduct => unsafe {
                for_tiling!(dot_product, self.tiling)(self, panels, first_row, sums)
            },
            // SAFETY: the level proves VNNI, and the lines above bound every read.
            #[cfg(target_arch = "x86_64")]
            Level::Vnni => unsafe { for_tiling!(vnni, self.tiling)(self, panels, first_row, sums) },
            // SAFETY: both levels prove AVX2, FMA and F16C, and the lines above bound every read.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 | Level::Avx512 => unsafe {
                for_tiling!(avx2, self.tiling)(self, panels, first_row, sums)
            },
        }
    }

    fn portable(&self, panels: [&[u8]; 2], first_row: usize, sums: &mut [[f32; GROUP]]) {
        let tiling = self.tiling;
        let per_part = TILE / tiling.parts();
        for (side, panel) in panels.into_iter().enumerate() {
            for (column, (header, tile)) in tiling.tiles_of(panel).enumerate() {
                let codes: [[i16; LANES]; TILE] = std::array::from_fn(|input| {
                    std::array::from_fn(|lane| tiling.code(tile, lane, input))
                });
                for part in 0..tiling.parts() {
                    let own = part * per_part..(part + 1) * per_part;
                    let scalings: [_; LANES] =
                        std::array::from_fn(|lane| tiling.scaling(header, tile, lane, part));
                    for (at, sums) in (column * self.count + first_row..).zip(&mut *sums) {
                        let inputs = &self.tiles[at];
                        let values = self.codes(at);
                        let mut dots = [0; LANES];
                        for (codes, &value) in codes[own.clone()].iter().zip(&values[own.clone()]) {
                            for (dot, &code) in dots.iter_mut().zip(codes) {
                                *dot += i32::from(code) * i32::from(value);
                            }
                        }
                        let lanes = sums[side * LANES..].iter_mut().zip(dots).zip(scalings);
                        for ((sum, dot), (scale, offset)) in lanes {
                            *sum += dot as f32 * scale * inputs.scale + offset * inputs.sums[part];
                        }
                    }
                }
            }
        }
    }
}
