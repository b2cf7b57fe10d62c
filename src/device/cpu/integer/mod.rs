//! The matrix kernel for quantised weights: rows are rounded too, and multiplied as integers.
//!
//! A tile's codes are unpacked once and then meet every row. Each row is rounded on its own, and
//! its tiles are summed first to last, so its result is the same beside any other rows.

use super::Processor;
use super::kernel::GROUP;
use super::lanes::LANES;
use super::pool::Disjoint;
use super::tiles::{TILE, Tiling};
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

/// 32 inputs of one row.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Inputs {
    /// Twelve bits each if they are wide, and otherwise bytes, in the first half.
    codes: [i16; TILE],
    scale: f32,
    /// Of each half of the inputs, and of both. They multiply the weights' offsets.
    sums: [f32; 3],
}

/// `[tile][row]`
pub struct RoundedRows {
    tiling: Tiling,
    count: usize,
    tiles: Vec<Inputs>,
    /// Of the weights that these rows meet.
    panel_bytes: usize,
}

impl Inputs {
    #[inline(always)]
    fn round(values: &[f32; TILE], wide: bool) -> Self {
        // Adding this leaves a small number's nearest integer in the low bits.
        const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
        // Magnitudes order as their bits do. That vectorises, and keeps a NaN.
        let largest = values.iter().fold(0, |most, value| value.abs().to_bits().max(most));
        let scale = f32::from_bits(largest) / if wide { 2047.0 } else { 127.0 };
        let inverse = if scale.is_normal() { scale.recip() } else { 0.0 };
        let mut rounded = [0i32; TILE];
        for (code, value) in rounded.iter_mut().zip(values) {
            *code = (value * inverse + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()) as i32;
        }
        // Only a NaN's code can wrap, and then the scale is NaN too.
        let sum = |half: &[i32]| half.iter().copied().fold(0, i32::wrapping_add) as f32 * scale;
        let (first, second) = (sum(&rounded[..TILE / 2]), sum(&rounded[TILE / 2..]));
        let mut codes = [0i16; TILE];
        if wide {
            codes.iter_mut().zip(rounded).for_each(|(word, code)| *word = code as i16);
        } else {
            let bytes: &mut [i8] = bytemuck::cast_slice_mut(&mut codes);
            bytes.iter_mut().zip(rounded).for_each(|(byte, code)| *byte = code as i8);
        }
        Self { codes, scale, sums: [first, second, first + second] }
    }

    #[inline(always)]
    fn code(&self, input: usize, wide: bool) -> i16 {
        if wide {
            self.codes[input]
        } else {
            bytemuck::cast_slice::<_, i8>(&self.codes)[input].into()
        }
    }
}

impl RoundedRows {
    pub fn new(processor: &Processor, tiling: Tiling, rows: &[f32], inputs: usize) -> Self {
        let (count, per_row) = (rows.len() / inputs, inputs / TILE);
        let mut tiles = vec![bytemuck::Zeroable::zeroed(); count * per_row];
        let (targets, values) = (Disjoint::new(&mut tiles), rows.as_chunks::<TILE>().0);
        // Without dot products, bytes times 8-bit codes would overflow, so both are multiplied as words.
        let wide = tiling.bits == 8 && !processor.isa.multiplies_bytes();
        let columns = TILES_PER_TASK.div_ceil(count.max(1));
        processor.pool.run(per_row.div_ceil(columns), &|task| {
            let own = task * columns..per_row.min((task + 1) * columns);
            // SAFETY: each task takes its own tiles of every row.
            let targets = unsafe { targets.part(own.start * count..own.end * count) };
            processor.isa.vectorise(
                #[inline(always)]
                || {
                    for (column, targets) in own.zip(targets.chunks_exact_mut(count.max(1))) {
                        for (row, target) in targets.iter_mut().enumerate() {
                            *target = Inputs::round(&values[row * per_row + column], wide);
                        }
                    }
                },
            );
        });
        Self { tiling, count, tiles, panel_bytes: tiling.panel_bytes(inputs) }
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
        let (tiling, wide) = (self.tiling, self.tiling.bits == 8);
        for (side, panel) in panels.into_iter().enumerate() {
            for ((header, tile), rows) in tiling.tiles_of(panel).zip(self.tiles.chunks(self.count))
            {
                for half in 0..2 {
                    let first = half * TILE / 2;
                    let codes: [[i16; LANES]; TILE / 2] = std::array::from_fn(|input| {
                        std::array::from_fn(|lane| tiling.code(tile, lane, first + input))
                    });
                    let scalings: [_; LANES] =
                        std::array::from_fn(|lane| tiling.scaling(header, tile, lane, half));
                    for (inputs, sums) in rows[first_row..].iter().zip(&mut *sums) {
                        let mut dots = [0; LANES];
                        for (input, codes) in codes.iter().enumerate() {
                            let value = i32::from(inputs.code(first + input, wide));
                            dots.iter_mut()
                                .zip(codes)
                                .for_each(|(dot, &code)| *dot += i32::from(code) * value);
                        }
                        let lanes = sums[side * LANES..].iter_mut().zip(dots).zip(scalings);
                        for ((sum, dot), (scale, offset)) in lanes {
                            *sum += dot as f32 * scale * inputs.scale + offset * inputs.sums[half];
                        }
                    }
                }
            }
        }
    }
}
