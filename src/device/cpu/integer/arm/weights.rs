//! Unpacking a tile into NEON vectors, each of which is a step of four outputs.

use std::arch::aarch64::*;

use crate::device::cpu::integer::simd::{TILINGS, TileAddress};
use crate::device::cpu::lanes::arm::{widen_f16, widen_i8};
use crate::device::panels::tiles::{Codes, Factors, Field};
use crate::weights::iq4;

/// Eight outputs, as two vectors.
pub type Eight = [float32x4_t; 2];

/// Eight outputs of a tile, from `lane` on.
pub struct HalfTile<const TYPE: usize> {
    pub address: TileAddress<TYPE>,
    pub lane: usize,
}

#[inline(always)]
unsafe fn times(a: Eight, b: Eight) -> Eight {
    [vmulq_f32(a[0], b[0]), vmulq_f32(a[1], b[1])]
}

impl<const TYPE: usize> HalfTile<TYPE> {
    #[inline(always)]
    unsafe fn floats(&self, list: usize) -> Eight {
        widen_f16(self.address.floats(list).add(2 * self.lane))
    }

    #[inline(always)]
    unsafe fn factors(&self, list: usize) -> int8x8_t {
        vld1_s8(self.address.factors(list).add(self.lane).cast())
    }

    #[inline(always)]
    pub unsafe fn scales(&self, part: usize) -> Eight {
        let factors = match const { TILINGS[TYPE].factors } {
            Factors::None => return self.floats(0),
            Factors::HalfNibbles => vand_s8(self.factors(part), vdup_n_s8(15)),
            _ => self.factors(part),
        };
        times(self.floats(0), widen_i8(factors))
    }

    /// For a type with minimums. The K types subtract theirs.
    #[inline(always)]
    pub unsafe fn offsets(&self, part: usize) -> Eight {
        let factors = match const { TILINGS[TYPE].factors } {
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
        vld1q_u8(self.address.line(line).add(4 * self.lane + 16 * vector))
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
    pub unsafe fn codes(&self, step: usize, vector: usize) -> int8x16_t {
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
