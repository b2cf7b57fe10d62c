//! Sixteen f32 lanes in each instruction set: the few operations that the kernel needs.

pub const LANES: usize = 16;

/// # Safety
/// Every method needs its implementor's instruction set, and a load needs the bytes that it reads.
pub trait Lanes: Copy {
    /// The most rows whose sums fit in registers beside two panels' weights, and beside one's.
    const ROWS_FOR_TWO_PANELS: usize;
    const ROWS_FOR_ONE_PANEL: usize;
    /// The tile size with the best rate per row, for rows that need several tiles anyway.
    const FASTEST_TILE: usize = Self::ROWS_FOR_ONE_PANEL;

    unsafe fn splat(value: f32) -> Self;
    /// `self + a * b`
    unsafe fn add_product(self, a: Self, b: Self) -> Self;
    unsafe fn load_f32(from: *const u8) -> Self;
    /// The low or the high bf16 of sixteen 32-bit words.
    unsafe fn load_bf16(from: *const u8, high: bool) -> Self;
    unsafe fn load_f16(from: *const u8) -> Self;
    unsafe fn load_i8(from: *const u8) -> Self;
    unsafe fn prefetch(address: *const u8);

    #[inline(always)]
    fn to_array(self) -> [f32; LANES] {
        const { assert!(size_of::<Self>() == size_of::<[f32; LANES]>()) };
        // SAFETY: every implementor is sixteen f32s in lane order.
        unsafe { std::mem::transmute_copy(&self) }
    }
}

/// Plain loops for the compiler to vectorise. On AArch64 they become NEON.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Portable([f32; LANES]);

impl Portable {
    #[inline(always)]
    unsafe fn widen<T: Copy>(from: *const u8, widen: impl Fn(T) -> f32) -> Self {
        // SAFETY: the caller provides sixteen `T`s.
        let stored = unsafe { from.cast::<[T; LANES]>().read_unaligned() };
        let mut lanes = [0.0; LANES];
        for lane in 0..LANES {
            lanes[lane] = widen(stored[lane]);
        }
        Self(lanes)
    }
}

#[expect(unsafe_op_in_unsafe_fn, reason = "the trait's contract covers each body whole")]
impl Lanes for Portable {
    const ROWS_FOR_TWO_PANELS: usize = 2;
    const ROWS_FOR_ONE_PANEL: usize = 4;

    #[inline(always)]
    unsafe fn splat(value: f32) -> Self {
        Self([value; LANES])
    }

    #[inline(always)]
    unsafe fn add_product(mut self, a: Self, b: Self) -> Self {
        for lane in 0..LANES {
            // Where fusing is not an instruction, `mul_add` is a slow library call.
            self.0[lane] = if cfg!(target_arch = "aarch64") {
                a.0[lane].mul_add(b.0[lane], self.0[lane])
            } else {
                self.0[lane] + a.0[lane] * b.0[lane]
            };
        }
        self
    }

    #[inline(always)]
    unsafe fn load_f32(from: *const u8) -> Self {
        Self::widen(from, |value: f32| value)
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const u8, high: bool) -> Self {
        Self::widen(from, |pair: u32| f32::from_bits(if high { pair >> 16 } else { pair } << 16))
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const u8) -> Self {
        // Moving the bits into place and scaling by 2^112 rebiases the exponent. It is exact for
        // every finite value, subnormals included, and has no branch.
        Self::widen(from, |bits: u16| {
            let (sign, magnitude) = (u32::from(bits & 0x8000), u32::from(bits & 0x7fff));
            f32::from_bits(sign << 16 | magnitude << 13) * f32::from_bits((127 + 112) << 23)
        })
    }

    #[inline(always)]
    unsafe fn load_i8(from: *const u8) -> Self {
        Self::widen(from, |value: i8| f32::from(value))
    }

    #[inline(always)]
    unsafe fn prefetch(_: *const u8) {}
}

#[cfg(target_arch = "x86_64")]
#[expect(unsafe_op_in_unsafe_fn, reason = "the trait's contract covers each body whole")]
pub mod x86 {
    use std::arch::x86_64::*;

    use super::Lanes;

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

        #[inline(always)]
        unsafe fn prefetch(address: *const u8) {
            _mm_prefetch::<_MM_HINT_T1>(address.cast());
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

        #[inline(always)]
        unsafe fn prefetch(address: *const u8) {
            _mm_prefetch::<_MM_HINT_T1>(address.cast());
        }
    }
}
