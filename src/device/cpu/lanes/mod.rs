//! Sixteen f32 lanes in each instruction set: the few operations that the kernel needs.

#[cfg(target_arch = "aarch64")]
pub mod arm;
#[cfg(target_arch = "x86_64")]
pub mod x86;

use crate::base::isa::{Isa, Level};
use crate::device::panels::LANES;

/// Asks for a cache line that will soon be needed. Any address will do, since this never faults.
#[inline(always)]
#[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), expect(unused_variables))]
pub fn prefetch(address: *const u8) {
    // SAFETY: every such processor has the instruction, which reads nothing into the program.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(address.cast());
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!(
            "prfm pldl2keep, [{}]",
            in(reg) address.addr(),
            options(readonly, nostack, preserves_flags),
        );
    }
}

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

    #[inline(always)]
    fn to_array(self) -> [f32; LANES] {
        const { assert!(size_of::<Self>() == size_of::<[f32; LANES]>()) };
        // SAFETY: every implementor is sixteen f32s in lane order.
        unsafe { std::mem::transmute_copy(&self) }
    }
}

/// Work that is written once over [`Lanes`], and compiled for each instruction set.
pub trait OnLanes: Sized {
    /// # Safety
    /// It needs the instruction set of `L`, and must be inlined to be compiled for that set.
    unsafe fn on<L: Lanes>(self);

    #[inline(always)]
    fn run(self, isa: Isa) {
        // SAFETY: a level exists only on a processor that has its instructions.
        unsafe {
            match isa.level() {
                Level::Portable => self.on::<Portable>(),
                #[cfg(target_arch = "x86_64")]
                Level::Avx2 | Level::AvxVnni => x86::on_avx2(self),
                #[cfg(target_arch = "x86_64")]
                Level::Avx512 | Level::Avx512Vnni => x86::on_avx512(self),
                #[cfg(target_arch = "aarch64")]
                Level::Neon | Level::DotProduct | Level::I8mm => self.on::<arm::Neon>(),
            }
        }
    }
}

/// Plain loops for the compiler to vectorise.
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
}
