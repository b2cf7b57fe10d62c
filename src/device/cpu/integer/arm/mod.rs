//! The integer kernel in NEON. A dot product multiplies four inputs of one row by four outputs. With
//! i8mm, a matrix product multiplies eight inputs of two rows by two outputs, which is twice as much.
//! Both give the same whole numbers, so a row's result is the same by either.
//!
//! Every function here needs the instructions and the bounds that [`RoundedRows::multiply`] checks.
#![expect(unsafe_op_in_unsafe_fn, reason = "one contract covers each body whole")]
#![expect(
    clippy::needless_range_loop,
    reason = "constant ranges unroll, keeping codes in registers"
)]

mod weights;

use std::arch::aarch64::*;
use std::arch::asm;

use self::weights::{Eight, HalfTile};
use super::RoundedRows;
use super::rows::Inputs;
use super::simd::{PREFETCH_BYTES, TILINGS, TileAddress};
use crate::device::cpu::lanes::prefetch;
use crate::device::panels::tiles::STEPS;
use crate::device::panels::{GROUP, LANES};

/// Eight outputs of a tile, in registers.
struct Unpacked<const TYPE: usize> {
    /// `[vector][step]`
    codes: [[int8x16_t; STEPS]; 2],
    /// For each part.
    scales: [Eight; 2],
    offsets: [Eight; 2],
}

#[target_feature(enable = "dotprod")]
pub unsafe fn with_dots<const TYPE: usize>(
    rows: &RoundedRows,
    panels: [&[u8]; 2],
    first_row: usize,
    sums: &mut [[f32; GROUP]],
) {
    all_tiles::<TYPE, false>(rows, panels, first_row, sums);
}

#[target_feature(enable = "dotprod,i8mm")]
pub unsafe fn with_matrices<const TYPE: usize>(
    rows: &RoundedRows,
    panels: [&[u8]; 2],
    first_row: usize,
    sums: &mut [[f32; GROUP]],
) {
    // Regrouping the codes costs about what two pairs of rows save.
    match sums.len() {
        ..8 => with_dots::<TYPE>(rows, panels, first_row, sums),
        _ => all_tiles::<TYPE, true>(rows, panels, first_row, sums),
    }
}

#[inline(always)]
unsafe fn all_tiles<const TYPE: usize, const IN_PAIRS: bool>(
    rows: &RoundedRows,
    panels: [&[u8]; 2],
    first_row: usize,
    sums: &mut [[f32; GROUP]],
) {
    let per_block = const { TILINGS[TYPE].tiles() };
    let paired = if IN_PAIRS { sums.len() / 2 * 2 } else { 0 };
    for (index, column) in rows.tiles.chunks_exact(rows.count).enumerate() {
        let column = &column[first_row..][..sums.len()];
        for side in 0..2 {
            let address = TileAddress::new(panels[side], index / per_block, index % per_block);
            address.lines_ahead(PREFETCH_BYTES).for_each(prefetch);
            for lane in [0, LANES / 2] {
                let mut tile = Unpacked::<TYPE>::new(&HalfTile { address, lane });
                let totals = sums.as_mut_ptr().cast::<f32>().add(side * LANES + lane);
                for row in paired..column.len() {
                    tile.add_row(&column[row], totals.add(row * GROUP));
                }
                if IN_PAIRS {
                    tile.regroup();
                    for (pair, inputs) in column.as_chunks().0.iter().enumerate() {
                        tile.add_pair(inputs, totals.add(2 * pair * GROUP));
                    }
                }
            }
        }
    }
}

impl<const TYPE: usize> Unpacked<TYPE> {
    const PARTS: usize = TILINGS[TYPE].parts();
    const HAS_MINIMUMS: bool = TILINGS[TYPE].has_minimums();

    #[inline(always)]
    unsafe fn new(half: &HalfTile<TYPE>) -> Self {
        let mut tile: Self = std::mem::zeroed();
        for step in 0..STEPS {
            tile.codes[0][step] = half.codes(step, 0);
            tile.codes[1][step] = half.codes(step, 1);
        }
        for part in 0..Self::PARTS {
            tile.scales[part] = half.scales(part);
            if Self::HAS_MINIMUMS {
                tile.offsets[part] = half.offsets(part);
            }
        }
        tile
    }

    /// Each two steps of four outputs become eight inputs of the first two outputs, and of the last two.
    #[inline(always)]
    unsafe fn regroup(&mut self) {
        for steps in self.codes.as_flattened_mut().as_chunks_mut::<2>().0 {
            let (first, second) = (vreinterpretq_s32_s8(steps[0]), vreinterpretq_s32_s8(steps[1]));
            steps[0] = vreinterpretq_s8_s32(vzip1q_s32(first, second));
            steps[1] = vreinterpretq_s8_s32(vzip2q_s32(first, second));
        }
    }

    /// Wide codes are multiplied with their sign, so only the small ones need centring.
    #[inline(always)]
    unsafe fn start(inputs: &Inputs, part: usize) -> int32x2_t {
        let is_centred = !Self::HAS_MINIMUMS && const { !TILINGS[TYPE].has_wide_codes() };
        vdup_n_s32(if is_centred { inputs.starts[part] } else { 0 })
    }

    #[inline(always)]
    unsafe fn add_row(&self, inputs: &Inputs, totals: *mut f32) {
        let bytes = vld1q_s8_x2(inputs.codes.as_ptr());
        for vector in 0..2 {
            let mut dots = [vdupq_n_s32(0); 2];
            for part in 0..Self::PARTS {
                dots[part] = vcombine_s32(Self::start(inputs, part), Self::start(inputs, part));
            }
            for (half, bytes) in [bytes.0, bytes.1].into_iter().enumerate() {
                let (part, codes) = (half % Self::PARTS, self.codes[vector].as_chunks().0[half]);
                dots[part] = four_steps(dots[part], codes, bytes);
            }
            self.add_to_total(dots, vector, inputs, totals);
        }
    }

    /// The codes must have been regrouped.
    #[inline(always)]
    unsafe fn add_pair(&self, inputs: &[Inputs; 2], totals: *mut f32) {
        let [first, second] = [inputs[0].codes.as_ptr(), inputs[1].codes.as_ptr()];
        // `[vector][two outputs][part]`, each for one row and then for the other.
        let mut dots = [[[vdupq_n_s32(0); 2]; 2]; 2];
        for part in 0..Self::PARTS {
            let starts = vcombine_s32(Self::start(&inputs[0], part), Self::start(&inputs[1], part));
            dots.as_flattened_mut().iter_mut().for_each(|dots| dots[part] = starts);
        }
        for eight in 0..STEPS / 2 {
            let sixteen = |row: *const i8| vreinterpretq_s64_s8(vld1q_s8(row.add(eight / 2 * 16)));
            let rows = vreinterpretq_s8_s64(match eight % 2 {
                0 => vzip1q_s64(sixteen(first), sixteen(second)),
                _ => vzip2q_s64(sixteen(first), sixteen(second)),
            });
            let part = eight / 2 % Self::PARTS;
            for vector in 0..2 {
                for two in 0..2 {
                    let (dots, codes) =
                        (&mut dots[vector][two], self.codes[vector][2 * eight + two]);
                    dots[part] = matrix_product(dots[part], rows, codes);
                }
            }
        }
        for (vector, [low, high]) in dots.into_iter().enumerate() {
            let of_first =
                [0, 1].map(|part| vcombine_s32(vget_low_s32(low[part]), vget_low_s32(high[part])));
            let of_second = [0, 1]
                .map(|part| vcombine_s32(vget_high_s32(low[part]), vget_high_s32(high[part])));
            self.add_to_total(of_first, vector, &inputs[0], totals);
            self.add_to_total(of_second, vector, &inputs[1], totals.add(GROUP));
        }
    }

    /// `dots` has the sums of each part.
    #[inline(always)]
    unsafe fn add_to_total(
        &self,
        dots: [int32x4_t; 2],
        vector: usize,
        inputs: &Inputs,
        totals: *mut f32,
    ) {
        let mut scaled = vmulq_f32(vcvtq_f32_s32(dots[0]), self.scales[0][vector]);
        if Self::PARTS == 2 {
            scaled = vfmaq_f32(scaled, vcvtq_f32_s32(dots[1]), self.scales[1][vector]);
        }
        let target = totals.add(4 * vector);
        let mut total = vfmaq_n_f32(vld1q_f32(target), scaled, inputs.scale);
        for part in 0..if Self::HAS_MINIMUMS { Self::PARTS } else { 0 } {
            total = vfmaq_n_f32(total, self.offsets[part][vector], inputs.sums[part]);
        }
        vst1q_f32(target, total);
    }
}

/// Adds two rows times two outputs, over eight inputs. The intrinsic for `smmla` is not stable.
#[inline]
#[target_feature(enable = "i8mm")]
unsafe fn matrix_product(mut dots: int32x4_t, rows: int8x16_t, codes: int8x16_t) -> int32x4_t {
    asm!(
        "smmla {:v}.4s, {:v}.16b, {:v}.16b",
        inout(vreg) dots,
        in(vreg) rows,
        in(vreg) codes,
        options(pure, nomem, nostack, preserves_flags),
    );
    dots
}

/// Adds sixteen inputs times four outputs' codes. The intrinsic for `sdot` is not stable.
#[inline]
#[target_feature(enable = "dotprod")]
unsafe fn four_steps(mut dots: int32x4_t, codes: [int8x16_t; 4], inputs: int8x16_t) -> int32x4_t {
    asm!(
        "sdot {dots:v}.4s, {0:v}.16b, {inputs:v}.4b[0]",
        "sdot {dots:v}.4s, {1:v}.16b, {inputs:v}.4b[1]",
        "sdot {dots:v}.4s, {2:v}.16b, {inputs:v}.4b[2]",
        "sdot {dots:v}.4s, {3:v}.16b, {inputs:v}.4b[3]",
        in(vreg) codes[0],
        in(vreg) codes[1],
        in(vreg) codes[2],
        in(vreg) codes[3],
        inputs = in(vreg) inputs,
        dots = inout(vreg) dots,
        options(pure, nomem, nostack, preserves_flags),
    );
    dots
}
