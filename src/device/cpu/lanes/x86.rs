//! Sixteen lanes in AVX2 and in AVX-512.
#![expect(unsafe_op_in_unsafe_fn, reason = "the trait's contract covers each body whole")]

use std::arch::x86_64::*;

use super::{Lanes, OnLanes};

#[target_feature(enable = "avx2,fma,f16c")]
pub(super) unsafe fn on_avx2(work: impl OnLanes) {
    work.on::<Avx2>();
}

#[target_feature(enable = "avx512f")]
pub(super) unsafe fn on_avx512(work: impl OnLanes) {
    work.on::<Avx512>();
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Avx2(__m256, __m256);

impl Lanes for Avx2 {
    const ROWS_FOR_TWO_PANELS: usize = 3;
    const ROWS_FOR_ONE_PANEL: usize = 6;
    const FASTEST_TILE: usize = 5;

    #[inline(always)]
    unsafe fn splat(value: f32) -> Self {
        Self(_mm256_set1_ps(value), _mm256_set1_ps(value))
    }

    #[inline(always)]
    unsafe fn add_product(self, a: Self, b: Self) -> Self {
        Self(_mm256_fmadd_ps(a.0, b.0, self.0), _mm256_fmadd_ps(a.1, b.1, self.1))
    }

    #[inline(always)]
    unsafe fn load_f32(from: *const u8) -> Self {
        Self(_mm256_loadu_ps(from.cast()), _mm256_loadu_ps(from.add(32).cast()))
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const u8, high: bool) -> Self {
        // Volatile, so that each half reads the line afresh: keeping it from the low half to
        // the high one takes two registers that the sums need. Lines are 64-byte aligned.
        let words = from.cast::<__m256i>();
        let (a, b) = (words.read_volatile(), words.add(1).read_volatile());
        let (a, b) = if high {
            let mask = _mm256_set1_epi32(-1 << 16);
            (_mm256_and_si256(a, mask), _mm256_and_si256(b, mask))
        } else {
            (_mm256_slli_epi32::<16>(a), _mm256_slli_epi32::<16>(b))
        };
        Self(_mm256_castsi256_ps(a), _mm256_castsi256_ps(b))
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const u8) -> Self {
        let (a, b) = (_mm_loadu_si128(from.cast()), _mm_loadu_si128(from.add(16).cast()));
        Self(_mm256_cvtph_ps(a), _mm256_cvtph_ps(b))
    }

    #[inline(always)]
    unsafe fn load_i8(from: *const u8) -> Self {
        let a = _mm256_cvtepi8_epi32(_mm_loadl_epi64(from.cast()));
        let b = _mm256_cvtepi8_epi32(_mm_loadl_epi64(from.add(8).cast()));
        Self(_mm256_cvtepi32_ps(a), _mm256_cvtepi32_ps(b))
    }
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Avx512(__m512);

impl Lanes for Avx512 {
    const ROWS_FOR_TWO_PANELS: usize = 8;
    const ROWS_FOR_ONE_PANEL: usize = 8;

    #[inline(always)]
    unsafe fn splat(value: f32) -> Self {
        Self(_mm512_set1_ps(value))
    }

    #[inline(always)]
    unsafe fn add_product(self, a: Self, b: Self) -> Self {
        Self(_mm512_fmadd_ps(a.0, b.0, self.0))
    }

    #[inline(always)]
    unsafe fn load_f32(from: *const u8) -> Self {
        Self(_mm512_loadu_ps(from.cast()))
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const u8, high: bool) -> Self {
        let words = _mm512_loadu_si512(from.cast());
        Self(_mm512_castsi512_ps(if high {
            _mm512_and_si512(words, _mm512_set1_epi32(-1 << 16))
        } else {
            _mm512_slli_epi32::<16>(words)
        }))
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const u8) -> Self {
        Self(_mm512_cvtph_ps(_mm256_loadu_si256(from.cast())))
    }

    #[inline(always)]
    unsafe fn load_i8(from: *const u8) -> Self {
        Self(_mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(from.cast()))))
    }
}
