//! The integer kernel in NEON with dot products, where a vector is a step of four outputs. Every
//! function here needs the instructions and the bounds that [`RoundedRows::multiply`] checks.
#![expect(unsafe_op_in_unsafe_fn, reason = "one contract covers each body whole")]
#![expect(
    clippy::needless_range_loop,
    reason = "constant ranges unroll, keeping codes in registers"
)]

use std::arch::aarch64::*;
use std::arch::asm;

use super::{GROUP, LANES, PREFETCH_BYTES, RoundedRows, TILINGS};
use crate::device::cpu::lanes::Lanes;
use crate::device::cpu::lanes::arm::{Neon, widen_f16, widen_i8};
use crate::device::cpu::tiles::{Codes, Factors, Field, LINE, STEPS};
use crate::weights::iq4;

/// Eight outputs, as two vectors.
type Eight = [float32x4_t; 2];

/// Where eight outputs of a tile stand.
struct HalfTile {
    header: *const u8,
    factors: *const u8,
    lines: *const u8,
}

#[target_feature(enable = "dotprod")]
pub unsafe fn panel_pair<const TYPE: usize>(
    rows: &RoundedRows,
    panels: [&[u8]; 2],
    first_row: usize,
    sums: &mut [[f32; GROUP]],
) {
    let tiling = const { TILINGS[TYPE] };
    let parts = const { TILINGS[TYPE].parts() };
    let has_offsets = !tiling.has_wide_codes();
    for (index, column) in rows.tiles.chunks_exact(rows.count).enumerate() {
        for side in 0..2 {
            let header = panels[side].as_ptr().add(index / tiling.tiles() * tiling.block_bytes());
            let tile =
                header.add(tiling.header_bytes() + index % tiling.tiles() * tiling.tile_bytes());
            for line in 0..=tiling.bits {
                Neon::prefetch(tile.wrapping_add(PREFETCH_BYTES + line * LINE));
            }
            for lane in [0, LANES / 2] {
                let half = HalfTile {
                    header: header.add(2 * lane),
                    factors: tile.add(lane),
                    lines: tile.add(tiling.factor_bytes() + 4 * lane),
                };
                let mut codes = [[vdupq_n_s8(0); STEPS]; 2];
                for step in 0..STEPS {
                    codes[0][step] = half.codes::<TYPE>(step, 0);
                    codes[1][step] = half.codes::<TYPE>(step, 1);
                }
                let scales = [half.scales::<TYPE>(0), half.scales::<TYPE>(parts - 1)];
                let offsets = [
                    half.offsets::<TYPE>(0, scales[0]),
                    half.offsets::<TYPE>(parts - 1, scales[1]),
                ];
                for (inputs, sums) in column[first_row..].iter().zip(&mut *sums) {
                    let bytes = vld1q_s8_x2(inputs.codes.as_ptr().cast());
                    for vector in 0..2 {
                        let target = sums.as_mut_ptr().add(side * LANES + lane + 4 * vector);
                        let (mut total, mut dots) = (vld1q_f32(target), vdupq_n_s32(0));
                        for (sixteen, bytes) in [bytes.0, bytes.1].into_iter().enumerate() {
                            dots = four_steps(dots, codes[vector].as_chunks().0[sixteen], bytes);
                            if sixteen == 0 && parts == 1 {
                                continue;
                            }
                            if has_offsets {
                                let sum = inputs.sums[sixteen % parts];
                                total = vfmaq_n_f32(total, offsets[sixteen][vector], sum);
                            }
                            let scale = vmulq_n_f32(scales[sixteen][vector], inputs.scale);
                            (total, dots) =
                                (vfmaq_f32(total, vcvtq_f32_s32(dots), scale), vdupq_n_s32(0));
                        }
                        vst1q_f32(target, total);
                    }
                }
            }
        }
    }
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

#[inline(always)]
unsafe fn times(a: Eight, b: Eight) -> Eight {
    [vmulq_f32(a[0], b[0]), vmulq_f32(a[1], b[1])]
}

impl HalfTile {
    #[inline(always)]
    unsafe fn floats(&self, list: usize) -> Eight {
        widen_f16(self.header.add(list * 2 * LANES))
    }

    #[inline(always)]
    unsafe fn factors(&self, list: usize) -> int8x8_t {
        vld1_s8(self.factors.add(list * LANES).cast())
    }

    #[inline(always)]
    unsafe fn scales<const TYPE: usize>(&self, part: usize) -> Eight {
        let factors = match const { TILINGS[TYPE].factors } {
            Factors::None => return self.floats(0),
            Factors::HalfNibbles => vand_s8(self.factors(part), vdup_n_s8(15)),
            _ => self.factors(part),
        };
        times(self.floats(0), widen_i8(factors))
    }

    #[inline(always)]
    unsafe fn offsets<const TYPE: usize>(&self, part: usize, scales: Eight) -> Eight {
        let tiling = const { TILINGS[TYPE] };
        let factors = match tiling.factors {
            _ if !tiling.has_minimums() => {
                return times(scales, [vdupq_n_f32(-((1 << (tiling.bits - 1)) as f32)); 2]);
            }
            Factors::None => return self.floats(1),
            Factors::HalfNibbles => {
                vreinterpret_s8_u8(vshr_n_u8::<4>(vreinterpret_u8_s8(self.factors(part))))
            }
            _ => self.factors(1),
        };
        times(self.floats(1), widen_i8(vneg_s8(factors)))
    }

    #[inline(always)]
    unsafe fn line(&self, line: usize, vector: usize) -> uint8x16_t {
        vld1q_u8(self.lines.add(line * LINE + 16 * vector))
    }

    /// Some bits of each byte of a line, moved to start at the bit `to`.
    #[inline(always)]
    unsafe fn field(
        &self,
        Field { line, shift, width }: Field,
        to: usize,
        vector: usize,
    ) -> uint8x16_t {
        let moved = vshlq_u8(self.line(line, vector), vdupq_n_s8(to as i8 - shift as i8));
        vandq_u8(moved, vdupq_n_u8(((1 << width) - 1) << to))
    }

    #[inline(always)]
    unsafe fn codes<const TYPE: usize>(&self, step: usize, vector: usize) -> int8x16_t {
        let tiling = const { TILINGS[TYPE] };
        if tiling.bits == 8 {
            // The shuffle undoes the tile's order of bytes.
            const IN_ORDER: [u8; 16] = [0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15];
            return vreinterpretq_s8_u8(vqtbl1q_u8(
                self.line(step, vector),
                vld1q_u8(IN_ORDER.as_ptr()),
            ));
        }
        let [low, high] = tiling.fields(step);
        let codes = self.field(low, 0, vector);
        match (tiling.codes, high.width) {
            (Codes::Indexed, _) => vqtbl1q_s8(vld1q_s8(iq4::VALUES.as_ptr()), codes),
            (_, 0) => vreinterpretq_s8_u8(codes),
            _ => vreinterpretq_s8_u8(vorrq_u8(codes, self.field(high, low.width, vector))),
        }
    }
}
