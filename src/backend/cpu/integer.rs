//! The matrix kernel for quantised weights: rows are rounded too, and multiplied as integers.
//!
//! A tile's codes are unpacked once and then meet every row. Each row is rounded on its own, and
//! its tiles are summed first to last, so its result is the same beside any other rows.

use super::Processor;
use super::isa::{Isa, Level};
use super::kernel::GROUP;
use super::lanes::LANES;
use super::pool::Disjoint;
use super::tiles::{TILE, Tiling};

/// Under this many tiles, rounding is quicker than waking the other threads.
const TILES_PER_TASK: usize = 256;

/// 32 inputs of one row.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Inputs {
    /// Against 8-bit weights, twelve bits each. Against narrower ones, bytes, in the first half.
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
        let mut codes = [0i16; TILE];
        for (code, value) in codes.iter_mut().zip(values) {
            *code = (value * inverse + ROUNDER).to_bits() as i16;
        }
        let sum =
            |half: &[i16]| half.iter().map(|&code| i32::from(code)).sum::<i32>() as f32 * scale;
        let (first, second) = (sum(&codes[..TILE / 2]), sum(&codes[TILE / 2..]));
        if !wide {
            let words = codes;
            let bytes: &mut [i8] = bytemuck::cast_slice_mut(&mut codes);
            bytes.iter_mut().zip(words).for_each(|(byte, word)| *byte = word as i8);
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
                            *target =
                                Inputs::round(&values[row * per_row + column], tiling.bits == 8);
                        }
                    }
                },
            );
        });
        Self { tiling, count, tiles }
    }

    /// Adds the products of two panels with the rows from `first_row` on, as many as `sums` has.
    pub fn multiply(
        &self,
        isa: Isa,
        panels: [&[u8]; 2],
        first_row: usize,
        sums: &mut [[f32; GROUP]],
    ) {
        let bytes = self.tiling.panel_bytes(self.tiles.len() / self.count * TILE);
        let panels = panels.map(|panel| &panel[..bytes]);
        assert!(first_row + sums.len() <= self.count);
        match isa.level() {
            Level::Portable => self.portable(panels, first_row, sums),
            // SAFETY: both levels prove AVX2, FMA and F16C, and the lines above bound every read.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 | Level::Avx512 => unsafe { avx2::multiply(self, panels, first_row, sums) },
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

/// Every function here needs the instructions and the bounds that [`RoundedRows::multiply`] checks.
#[cfg(target_arch = "x86_64")]
#[expect(unsafe_op_in_unsafe_fn, reason = "one contract covers each body whole")]
#[expect(
    clippy::needless_range_loop,
    reason = "constant ranges unroll, keeping codes in registers"
)]
mod avx2 {
    use std::arch::x86_64::*;

    use super::super::tiles::{LINE, STEPS};
    use super::{GROUP, Inputs, LANES, RoundedRows, Tiling};

    const PREFETCH_BYTES: usize = 1024;

    /// Eight outputs of a tile, and the rows that pass over them.
    struct Job {
        header: *const u8,
        factors: *const u8,
        lines: *const u8,
        rows: *const Inputs,
        /// The first row's, with [`GROUP`] floats from one row to the next.
        sums: *mut f32,
        count: usize,
    }

    pub unsafe fn multiply(
        rows: &RoundedRows,
        panels: [&[u8]; 2],
        first: usize,
        sums: &mut [[f32; GROUP]],
    ) {
        let Tiling { bits, tiles, has_minimums } = rows.tiling;
        let kernel = match (bits, tiles, has_minimums) {
            (4, 1, false) => panel_pair::<4, 1, false>,
            (4, 1, true) => panel_pair::<4, 1, true>,
            (5, 1, false) => panel_pair::<5, 1, false>,
            (5, 1, true) => panel_pair::<5, 1, true>,
            (4, ..) => panel_pair::<4, 8, true>,
            (5, ..) => panel_pair::<5, 8, true>,
            (6, ..) => panel_pair::<6, 8, false>,
            _ => panel_pair::<8, 1, false>,
        };
        kernel(rows, panels, first, sums);
    }

    #[target_feature(enable = "avx2,fma,f16c")]
    unsafe fn panel_pair<const BITS: usize, const TILES: usize, const MINIMUMS: bool>(
        rows: &RoundedRows,
        panels: [&[u8]; 2],
        first_row: usize,
        sums: &mut [[f32; GROUP]],
    ) {
        let tiling = Tiling { bits: BITS, tiles: TILES, has_minimums: MINIMUMS };
        for index in 0..rows.tiles.len() / rows.count {
            for side in 0..2 {
                let header = panels[side].as_ptr().add(index / TILES * tiling.block_bytes());
                let tile = header.add(tiling.header_bytes() + index % TILES * tiling.tile_bytes());
                for line in 0..=BITS {
                    _mm_prefetch::<_MM_HINT_T1>(
                        tile.wrapping_add(PREFETCH_BYTES + line * LINE).cast(),
                    );
                }
                for lane in [0, LANES / 2] {
                    let job = Job {
                        header: header.add(2 * lane),
                        factors: tile.add(lane),
                        lines: tile.add(tiling.factor_bytes() + 4 * lane),
                        rows: rows.tiles.as_ptr().add(index * rows.count + first_row),
                        sums: sums.as_mut_ptr().cast::<f32>().add(side * LANES + lane),
                        count: sums.len(),
                    };
                    if BITS == 8 { job.wide() } else { job.narrow::<BITS, TILES, MINIMUMS>() }
                }
            }
        }
    }

    impl Job {
        #[inline(always)]
        unsafe fn line(&self, line: usize) -> __m256i {
            _mm256_loadu_si256(self.lines.add(line * LINE).cast())
        }

        #[inline(always)]
        unsafe fn floats(&self, kind: usize) -> __m256 {
            _mm256_cvtph_ps(_mm_loadu_si128(self.header.add(kind * 2 * LANES).cast()))
        }

        #[inline(always)]
        unsafe fn factored(&self, floats: usize, factors: usize) -> __m256 {
            let factors = _mm_loadl_epi64(self.factors.add(factors * LANES).cast());
            _mm256_mul_ps(self.floats(floats), _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(factors)))
        }

        /// Four bytes of a row's codes, in every lane.
        #[inline(always)]
        unsafe fn inputs(&self, row: usize, word: usize) -> __m256i {
            _mm256_set1_epi32(self.rows.add(row).cast::<i32>().add(word).read())
        }

        #[inline(always)]
        unsafe fn add(&self, row: usize, total: __m256, dots: __m256i, scale: __m256) {
            let scale = _mm256_mul_ps(scale, _mm256_set1_ps((*self.rows.add(row)).scale));
            let total = _mm256_fmadd_ps(_mm256_cvtepi32_ps(dots), scale, total);
            _mm256_storeu_ps(self.sums.add(row * GROUP), total);
        }

        /// Bytes times bytes could overflow `maddubs`, so codes are widened to 256 times themselves.
        #[inline(always)]
        unsafe fn wide(&self) {
            let scale = _mm256_mul_ps(self.floats(0), _mm256_set1_ps(1.0 / 256.0));
            for half in 0..2 {
                let mut codes = [_mm256_setzero_si256(); STEPS];
                for step in 0..STEPS / 2 {
                    let line = self.line(half * STEPS / 2 + step);
                    codes[2 * step] = _mm256_slli_epi16::<8>(line);
                    codes[2 * step + 1] = _mm256_and_si256(line, _mm256_set1_epi16(-256));
                }
                for row in 0..self.count {
                    let mut dots = _mm256_setzero_si256();
                    for pair in 0..STEPS {
                        let inputs = self.inputs(row, half * STEPS + pair);
                        dots = _mm256_add_epi32(dots, _mm256_madd_epi16(codes[pair], inputs));
                    }
                    self.add(row, _mm256_loadu_ps(self.sums.add(row * GROUP)), dots, scale);
                }
            }
        }

        #[inline(always)]
        unsafe fn codes<const BITS: usize>(&self, step: usize) -> __m256i {
            let field = |line: __m256i, from: usize, to: usize, width: usize| {
                let moved = match from.checked_sub(to) {
                    Some(down) => _mm256_srl_epi16(line, _mm_cvtsi32_si128(down as i32)),
                    None => _mm256_sll_epi16(line, _mm_cvtsi32_si128((to - from) as i32)),
                };
                _mm256_and_si256(moved, _mm256_set1_epi8(((1 << width) - 1) << to))
            };
            let (low, bit) = (field(self.line(step / 2), step % 2 * 4, 0, 4), step * (BITS - 4));
            match BITS {
                4 => low,
                _ => _mm256_or_si256(low, field(self.line(4 + bit / 8), bit % 8, 4, BITS - 4)),
            }
        }

        #[inline(always)]
        unsafe fn narrow<const BITS: usize, const TILES: usize, const MINIMUMS: bool>(&self) {
            // Q6_K has a scale for each half of a tile.
            let (parts, steps) = if BITS == 6 { (2, STEPS / 2) } else { (1, STEPS) };
            // This many steps' products fit in sixteen bits.
            let run = 128 >> BITS;
            for part in 0..parts {
                let scale = if TILES == 1 { self.floats(0) } else { self.factored(0, part) };
                let offset = match (MINIMUMS, TILES) {
                    (false, _) => _mm256_mul_ps(scale, _mm256_set1_ps(-((1 << (BITS - 1)) as f32))),
                    (true, 1) => self.floats(1),
                    (true, _) => _mm256_xor_ps(self.factored(1, 1), _mm256_set1_ps(-0.0)),
                };
                let mut codes = [_mm256_setzero_si256(); STEPS];
                for step in 0..steps {
                    codes[step] = self.codes::<BITS>(part * steps + step);
                }
                for row in 0..self.count {
                    let (mut dots, mut pairs) = (_mm256_setzero_si256(), _mm256_setzero_si256());
                    for step in 0..steps {
                        let inputs = self.inputs(row, part * steps + step);
                        pairs = _mm256_add_epi16(pairs, _mm256_maddubs_epi16(codes[step], inputs));
                        if (step + 1) % run == 0 {
                            dots = _mm256_add_epi32(
                                dots,
                                _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)),
                            );
                            pairs = _mm256_setzero_si256();
                        }
                    }
                    let sum = (*self.rows.add(row)).sums[if BITS == 6 { part } else { 2 }];
                    let total = _mm256_loadu_ps(self.sums.add(row * GROUP));
                    self.add(row, _mm256_fmadd_ps(offset, _mm256_set1_ps(sum), total), dots, scale);
                }
            }
        }
    }
}
