//! Sixteen lanes in NEON, as four vectors.
#![expect(unsafe_op_in_unsafe_fn, reason = "the trait's contract covers each body whole")]

use std::arch::aarch64::*;
use std::arch::asm;
use std::array::from_fn;

use super::Lanes;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Neon([float32x4_t; 4]);

/// Eight f16. The intrinsics for this are not stable.
#[inline(always)]
pub unsafe fn widen_f16(from: *const u8) -> [float32x4_t; 2] {
    let (low, high);
    asm!(
        "fcvtl {low:v}.4s, {halves:v}.4h",
        "fcvtl2 {high:v}.4s, {halves:v}.8h",
        halves = in(vreg) vld1q_u8(from),
        low = out(vreg) low,
        high = lateout(vreg) high,
        options(pure, nomem, nostack, preserves_flags),
    );
    [low, high]
}

/// Eight signed bytes.
#[inline(always)]
pub unsafe fn widen_i8(bytes: int8x8_t) -> [float32x4_t; 2] {
    let words = vmovl_s8(bytes);
    [vcvtq_f32_s32(vmovl_s16(vget_low_s16(words))), vcvtq_f32_s32(vmovl_high_s16(words))]
}

impl Lanes for Neon {
    const ROWS_FOR_TWO_PANELS: usize = 2;
    const ROWS_FOR_ONE_PANEL: usize = 6;
    const FASTEST_TILE: usize = 5;

    #[inline(always)]
    unsafe fn splat(value: f32) -> Self {
        Self([vdupq_n_f32(value); 4])
    }

    #[inline(always)]
    unsafe fn add_product(self, a: Self, b: Self) -> Self {
        Self(from_fn(|part| vfmaq_f32(self.0[part], a.0[part], b.0[part])))
    }

    #[inline(always)]
    unsafe fn load_f32(from: *const u8) -> Self {
        Self(from_fn(|part| vld1q_f32(from.add(16 * part).cast())))
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const u8, high: bool) -> Self {
        Self(from_fn(|part| {
            let words = vld1q_u32(from.add(16 * part).cast());
            vreinterpretq_f32_u32(if high {
                vandq_u32(words, vdupq_n_u32(!0 << 16))
            } else {
                vshlq_n_u32::<16>(words)
            })
        }))
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const u8) -> Self {
        let ([a, b], [c, d]) = (widen_f16(from), widen_f16(from.add(16)));
        Self([a, b, c, d])
    }

    #[inline(always)]
    unsafe fn load_i8(from: *const u8) -> Self {
        let bytes = vld1q_s8(from.cast());
        let ([a, b], [c, d]) = (widen_i8(vget_low_s8(bytes)), widen_i8(vget_high_s8(bytes)));
        Self([a, b, c, d])
    }
}
