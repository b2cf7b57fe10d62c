//! Multiplying some rows by one tile, in 256-bit vectors.

use std::arch::asm;
use std::arch::x86_64::*;
use std::ops::Range;

use super::weights::{EIGHT, Weights};
use crate::device::cpu::integer::rows::{Inputs, RoundedRows, Words};
use crate::device::cpu::integer::simd::TILINGS;
use crate::device::panels::tiles::{Codes, LINE, STEPS};
use crate::device::panels::{GROUP, LANES};

/// Many rows go this many at a time. Their sums take ten of the sixteen registers.
const TURN: usize = 5;

/// Sums of products, as `[row][vector]`.
type Sums<const ROWS: usize> = [[__m256i; 2]; ROWS];

/// Rows that pass over one tile, from the first of them on.
#[derive(Clone, Copy)]
pub struct Pass {
    inputs: *const Inputs,
    words: *const Words,
    /// With [`GROUP`] floats from one row to the next.
    totals: *mut f32,
}

impl Pass {
    #[inline(always)]
    pub unsafe fn new(rows: &RoundedRows, first_row: usize, totals: &mut [[f32; GROUP]]) -> Self {
        Self {
            inputs: rows.tiles.as_ptr().add(first_row),
            words: rows.words.as_ptr().wrapping_add(first_row),
            totals: totals.as_mut_ptr().cast(),
        }
    }

    #[inline(always)]
    pub unsafe fn on_panel(self, panel: usize) -> Self {
        Self { totals: self.totals.add(panel * LANES), ..self }
    }

    /// `stride` is how many rows were rounded together.
    #[inline(always)]
    pub fn on_next_tile(self, stride: usize) -> Self {
        let (inputs, words) = (self.inputs.wrapping_add(stride), self.words.wrapping_add(stride));
        Self { inputs, words, ..self }
    }

    /// Takes five rows or more, in turns of three or more.
    #[inline(always)]
    pub unsafe fn run_in_turns<const TYPE: usize, const DOTS: bool>(
        mut self,
        weights: &impl Weights,
        mut count: usize,
        stride: usize,
    ) {
        while count >= TURN + 4 || count == TURN {
            // So many rows outgrow the second-level cache.
            let next = self.on_next_tile(stride).inputs.cast::<u8>();
            for line in 0..TURN * size_of::<Inputs>() / LINE {
                _mm_prefetch::<_MM_HINT_T0>(next.wrapping_add(line * LINE).cast());
            }
            self = self.run::<TYPE, DOTS, TURN>(weights);
            count -= TURN;
        }
        while count >= 4 && count != 6 {
            self = self.run::<TYPE, DOTS, 4>(weights);
            count -= 4;
        }
        while count >= 3 {
            self = self.run::<TYPE, DOTS, 3>(weights);
            count -= 3;
        }
    }

    /// Returns the rows after these.
    #[inline(always)]
    pub unsafe fn run<const TYPE: usize, const DOTS: bool, const ROWS: usize>(
        self,
        weights: &impl Weights,
    ) -> Self {
        let parts = const { TILINGS[TYPE].parts() };
        if DOTS {
            unrolled!(for part in 0..TILINGS[TYPE].parts() => {
                let dots = self.byte_dots::<TYPE, ROWS>(weights, part);
                self.add_to_totals::<TYPE, ROWS>(dots, weights, part..part + 1);
            });
        } else if const { TILINGS[TYPE].has_wide_codes() } {
            let dots = self.word_pairs::<TYPE, ROWS>(weights);
            self.add_to_totals::<TYPE, ROWS>(dots, weights, 0..parts);
        } else {
            let dots = self.byte_pairs::<TYPE, ROWS>(weights);
            self.add_to_totals::<TYPE, ROWS>(dots, weights, 0..parts);
        }
        Self {
            inputs: self.inputs.add(ROWS),
            words: self.words.wrapping_add(ROWS),
            totals: self.totals.add(ROWS * GROUP),
        }
    }

    /// Scales the sums of these parts, and adds them and the parts' offsets.
    #[inline(always)]
    unsafe fn add_to_totals<const TYPE: usize, const ROWS: usize>(
        self,
        dots: Sums<ROWS>,
        weights: &impl Weights,
        parts: Range<usize>,
    ) {
        let with_offsets =
            if const { TILINGS[TYPE].has_minimums() } { parts.clone() } else { 0..0 };
        for vector in 0..2 {
            let scales = weights.scales(parts.start, vector);
            let mut offsets = [_mm256_setzero_ps(); 2];
            for part in with_offsets.clone() {
                offsets[part] = weights.offsets(part, vector);
            }
            for row in 0..ROWS {
                let inputs = self.inputs.add(row);
                let target = self.totals.add(row * GROUP + vector * EIGHT);
                let mut total = _mm256_loadu_ps(target);
                for part in with_offsets.clone() {
                    let sum = _mm256_set1_ps((*inputs).sums[part]);
                    total = _mm256_fmadd_ps(offsets[part], sum, total);
                }
                let own_scale = _mm256_set1_ps((*inputs).scale);
                let dots = _mm256_cvtepi32_ps(dots[row][vector]);
                total = _mm256_fmadd_ps(dots, _mm256_mul_ps(scales, own_scale), total);
                _mm256_storeu_ps(target, total);
            }
        }
    }

    /// What a part's sums start from.
    #[inline(always)]
    unsafe fn starts<const TYPE: usize, const ROWS: usize>(self, part: usize) -> Sums<ROWS> {
        let mut sums = [[_mm256_setzero_si256(); 2]; ROWS];
        if const { !matches!(TILINGS[TYPE].codes, Codes::FromMinimum) } {
            for row in 0..ROWS {
                sums[row] = [broadcast(&raw const (*self.inputs.add(row)).starts, part); 2];
            }
        }
        sums
    }

    #[inline(always)]
    unsafe fn byte_dots<const TYPE: usize, const ROWS: usize>(
        self,
        weights: &impl Weights,
        part: usize,
    ) -> Sums<ROWS> {
        let first = part * const { STEPS / TILINGS[TYPE].parts() };
        let mut dots = self.starts::<TYPE, ROWS>(part);
        unrolled!(for within in 0..STEPS / TILINGS[TYPE].parts() => {
            let step = first + within;
            let codes = [weights.codes(step, 0), weights.codes(step, 1)];
            for row in 0..ROWS {
                let inputs = broadcast(&raw const (*self.inputs.add(row)).codes, step);
                for vector in 0..2 {
                    dots[row][vector] = add_dots(dots[row][vector], codes[vector], inputs);
                }
            }
        });
        dots
    }

    /// Sums in sixteen bits for as long as they fit. A sum of centred codes may wrap on the way, but it
    /// ends in range.
    #[inline(always)]
    unsafe fn byte_pairs<const TYPE: usize, const ROWS: usize>(
        self,
        weights: &impl Weights,
    ) -> Sums<ROWS> {
        let mut dots = [[_mm256_setzero_si256(); 2]; ROWS];
        unrolled!(for run in 0..STEPS / steps_in_sixteen_bits(TYPE) => {
            let part = run % const { TILINGS[TYPE].parts() };
            let mut pairs = self.starts::<TYPE, ROWS>(part);
            unrolled!(for within in 0..steps_in_sixteen_bits(TYPE) => {
                let step = run * const { steps_in_sixteen_bits(TYPE) } + within;
                let codes = [weights.codes(step, 0), weights.codes(step, 1)];
                for row in 0..ROWS {
                    let inputs = broadcast(&raw const (*self.inputs.add(row)).codes, step);
                    for vector in 0..2 {
                        let products = _mm256_maddubs_epi16(codes[vector], inputs);
                        let sums = _mm256_add_epi16(pairs[row][vector], products);
                        pairs[row][vector] = in_order(sums);
                    }
                }
            });
            for vector in 0..2 {
                let factors = weights.factors(part, vector);
                for row in 0..ROWS {
                    let widened = _mm256_madd_epi16(pairs[row][vector], factors);
                    dots[row][vector] = in_order(_mm256_add_epi32(dots[row][vector], widened));
                }
            }
        });
        dots
    }

    /// Bytes times whole bytes could overflow `maddubs`, so these are multiplied as words.
    #[inline(always)]
    unsafe fn word_pairs<const TYPE: usize, const ROWS: usize>(
        self,
        weights: &impl Weights,
    ) -> Sums<ROWS> {
        let mut dots = [[_mm256_setzero_si256(); 2]; ROWS];
        if const { TILINGS[TYPE].bits == 8 } {
            // These steps are all alike, and a loop over them reads memory a tenth faster.
            for step in 0..STEPS {
                self.add_word_step(&mut dots, weights, step);
            }
        } else {
            unrolled!(for step in 0..STEPS => {
                self.add_word_step(&mut dots, weights, step);
            });
        }
        dots
    }

    #[inline(always)]
    unsafe fn add_word_step<const ROWS: usize>(
        self,
        dots: &mut Sums<ROWS>,
        weights: &impl Weights,
        step: usize,
    ) {
        unrolled!(for pair in 0..2 => {
            let word = 2 * step + pair;
            let codes = [weights.codes(word, 0), weights.codes(word, 1)];
            for row in 0..ROWS {
                let inputs = broadcast(self.words.add(row), word);
                for vector in 0..2 {
                    let products = _mm256_madd_epi16(codes[vector], inputs);
                    dots[row][vector] = in_order(_mm256_add_epi32(dots[row][vector], products));
                }
            }
        });
    }
}

/// How many steps' products can be added before they must be widened, or given another factor.
const fn steps_in_sixteen_bits(tiling: usize) -> usize {
    let tiling = TILINGS[tiling];
    if tiling.bits == 5 && tiling.has_minimums() { STEPS / 2 } else { STEPS / tiling.parts() }
}

/// One 32-bit word of `values`, in every lane.
#[inline(always)]
unsafe fn broadcast<T>(values: *const T, word: usize) -> __m256i {
    _mm256_set1_epi32(values.cast::<i32>().add(word).read_volatile())
}

/// Hides where a sum came from. Otherwise the compiler regroups the additions into one row after another.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn in_order(mut sum: __m256i) -> __m256i {
    asm!("/* {} */", inout(ymm_reg) sum, options(nomem, nostack, preserves_flags));
    sum
}

/// Adds four unsigned codes times four signed inputs to each lane. The intrinsic would need a second
/// copy of every function above, compiled for AVX-VNNI.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn add_dots(mut dots: __m256i, codes: __m256i, inputs: __m256i) -> __m256i {
    #[cfg(test)]
    if !is_x86_feature_detected!("avxvnni") {
        return emulated_dots(dots, codes, inputs);
    }
    asm!(
        "{{vex}} vpdpbusd {}, {}, {}",
        inout(ymm_reg) dots,
        in(ymm_reg) codes,
        in(ymm_reg) inputs,
        options(nomem, nostack, preserves_flags),
    );
    dots
}

/// The instruction as Intel's manual defines it, so that any processor with AVX2 can test the kernel.
#[cfg(test)]
#[inline(never)]
fn emulated_dots(dots: __m256i, codes: __m256i, inputs: __m256i) -> __m256i {
    let mut dots: [i32; EIGHT] = bytemuck::cast(dots);
    let (codes, inputs): ([u8; 32], [i8; 32]) = (bytemuck::cast(codes), bytemuck::cast(inputs));
    for (at, (code, input)) in codes.into_iter().zip(inputs).enumerate() {
        dots[at / 4] = dots[at / 4].wrapping_add(i32::from(code) * i32::from(input));
    }
    bytemuck::cast(dots)
}
