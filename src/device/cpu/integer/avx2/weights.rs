//! Unpacking a tile into 256-bit vectors, each of which has eight of its outputs.

use std::arch::x86_64::*;

use crate::device::cpu::integer::simd::{TILINGS, TileAddress};
use crate::device::panels::LANES;
use crate::device::panels::tiles::{Factors, Field, STEPS};
use crate::weights::iq4;

/// The outputs in a vector.
pub const EIGHT: usize = LANES / 2;

/// What the rows are multiplied by, for one vector of a tile's outputs.
pub trait Weights {
    /// The codes that meet one 32-bit word of a row: four bytes, or two words.
    unsafe fn codes(&self, word: usize, vector: usize) -> __m256i;
    /// On the 16-bit sums of a part, in both halves of each lane.
    unsafe fn factors(&self, part: usize, vector: usize) -> __m256i;
    /// They include the factors, unless those were applied to 16-bit sums.
    unsafe fn scales(&self, part: usize, vector: usize) -> __m256;
    unsafe fn offsets(&self, part: usize, vector: usize) -> __m256;
}

/// A block's scales and minimums, for each vector.
pub struct Header {
    scales: [__m256; 2],
    minimums: [__m256; 2],
}

impl Header {
    #[inline(always)]
    pub unsafe fn read<const TYPE: usize, const DOTS: bool>(address: TileAddress<TYPE>) -> Self {
        let tiling = const { TILINGS[TYPE] };
        let mut header: Self = std::mem::zeroed();
        for vector in 0..2 {
            let mut scales = floats(address.floats(0), vector);
            if tiling.has_wide_codes() && !DOTS {
                // Such codes are widened to 256 times themselves.
                scales = _mm256_mul_ps(scales, _mm256_set1_ps(1.0 / 256.0));
            }
            header.scales[vector] = scales;
            if tiling.has_minimums() {
                // The K types subtract theirs.
                let sign = _mm256_set1_ps(if tiling.tiles() > 1 { -0.0 } else { 0.0 });
                header.minimums[vector] = _mm256_xor_ps(floats(address.floats(1), vector), sign);
            }
        }
        header
    }
}

#[inline(always)]
unsafe fn floats(list: *const u8, vector: usize) -> __m256 {
    _mm256_cvtph_ps(_mm_loadu_si128(list.cast::<__m128i>().add(vector)))
}

/// A tile as it is stored. A few rows unpack each step as they come to it.
pub struct Stored<'a, const TYPE: usize, const DOTS: bool> {
    pub address: TileAddress<TYPE>,
    pub header: &'a Header,
}

impl<const TYPE: usize, const DOTS: bool> Stored<'_, TYPE, DOTS> {
    #[inline(always)]
    unsafe fn line(&self, line: usize, vector: usize) -> __m256i {
        _mm256_loadu_si256(self.address.line(line).cast::<__m256i>().add(vector))
    }

    /// Some bits of each byte of a line, moved to start at the bit `to`.
    #[inline(always)]
    unsafe fn field(&self, field: Field, to: usize, vector: usize) -> __m256i {
        let line = self.line(field.line, vector);
        let moved = match field.shift.checked_sub(to) {
            Some(down) => _mm256_srl_epi16(line, _mm_cvtsi32_si128(down as i32)),
            None => _mm256_sll_epi16(line, _mm_cvtsi32_si128((to - field.shift) as i32)),
        };
        _mm256_and_si256(moved, _mm256_set1_epi8(((1 << field.width) - 1) << to))
    }

    /// A step's codes of under eight bits.
    #[inline(always)]
    unsafe fn small_codes(&self, step: usize, vector: usize) -> __m256i {
        let [low, high] = const { TILINGS[TYPE] }.fields(step);
        if const { TILINGS[TYPE].bits.is_power_of_two() } {
            return self.field(low, 0, vector);
        }
        _mm256_or_si256(self.field(low, 0, vector), self.field(high, low.width, vector))
    }

    /// Signed bytes become unsigned by a flip of their sign bit, which adds 128.
    #[inline(always)]
    unsafe fn wide_codes_as_bytes(&self, step: usize, vector: usize) -> __m256i {
        let sign_bit = _mm256_set1_epi8(i8::MIN);
        if const { TILINGS[TYPE].bits == 8 } {
            // The shuffle undoes the tile's order of bytes.
            let in_order = _mm_setr_epi32(0x0301_0200, 0x0705_0604, 0x0b09_0a08, 0x0f0d_0e0c);
            let in_order = _mm256_broadcastsi128_si256(in_order);
            let line = _mm256_shuffle_epi8(self.line(step, vector), in_order);
            return _mm256_xor_si256(line, sign_bit);
        }
        _mm256_shuffle_epi8(_mm256_xor_si256(iq4_table(), sign_bit), self.small_codes(step, vector))
    }

    #[inline(always)]
    unsafe fn wide_codes_as_words(&self, word: usize, vector: usize) -> __m256i {
        let (step, is_second_pair) = (word / 2, word % 2 == 1);
        if const { TILINGS[TYPE].bits == 8 } {
            let line = self.line(step, vector);
            return match is_second_pair {
                false => _mm256_slli_epi16::<8>(line),
                true => _mm256_and_si256(line, _mm256_set1_epi16(-256)),
            };
        }
        let values = _mm256_shuffle_epi8(iq4_table(), self.small_codes(step, vector));
        // Each byte of a pair goes to the top of a word. An index of 0x80 gives a zero.
        let first_pairs = _mm_setr_epi32(0x0180_0080, 0x0580_0480, 0x0980_0880, 0x0d80_0c80);
        let pairs =
            _mm_add_epi16(first_pairs, _mm_set1_epi16(if is_second_pair { 0x200 } else { 0 }));
        _mm256_shuffle_epi8(values, _mm256_broadcastsi128_si256(pairs))
    }

    #[inline(always)]
    unsafe fn factor_bytes(&self, list: usize, vector: usize) -> __m128i {
        _mm_loadl_epi64(self.address.factors(list).add(vector * EIGHT).cast())
    }
}

#[inline(always)]
unsafe fn iq4_table() -> __m256i {
    _mm256_broadcastsi128_si256(_mm_loadu_si128(iq4::VALUES.as_ptr().cast()))
}

impl<const TYPE: usize, const DOTS: bool> Weights for Stored<'_, TYPE, DOTS> {
    #[inline(always)]
    unsafe fn codes(&self, word: usize, vector: usize) -> __m256i {
        if const { !TILINGS[TYPE].has_wide_codes() } {
            self.small_codes(word, vector)
        } else if DOTS {
            self.wide_codes_as_bytes(word, vector)
        } else {
            self.wide_codes_as_words(word, vector)
        }
    }

    #[inline(always)]
    unsafe fn factors(&self, part: usize, vector: usize) -> __m256i {
        let kind = const { TILINGS[TYPE].factors };
        if matches!(kind, Factors::None) {
            return _mm256_set1_epi16(1);
        }
        let bytes = _mm256_broadcastq_epi64(self.factor_bytes(part, vector));
        let each =
            _mm256_mullo_epi32(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), _mm256_set1_epi8(1));
        let twice = _mm256_shuffle_epi8(bytes, _mm256_or_si256(each, _mm256_set1_epi16(i16::MIN)));
        match kind {
            Factors::HalfScales => _mm256_srai_epi16::<8>(_mm256_shuffle_epi8(bytes, each)),
            Factors::HalfNibbles => _mm256_and_si256(twice, _mm256_set1_epi16(15)),
            _ => twice,
        }
    }

    #[inline(always)]
    unsafe fn scales(&self, part: usize, vector: usize) -> __m256 {
        let (tiling, scales) = (const { TILINGS[TYPE] }, self.header.scales[vector]);
        if matches!(tiling.factors, Factors::None) || !(DOTS || tiling.has_wide_codes()) {
            return scales;
        }
        let mut factors = _mm256_cvtepi8_epi32(self.factor_bytes(part, vector));
        if matches!(tiling.factors, Factors::HalfNibbles) {
            factors = _mm256_and_si256(factors, _mm256_set1_epi32(15));
        }
        _mm256_mul_ps(scales, _mm256_cvtepi32_ps(factors))
    }

    #[inline(always)]
    unsafe fn offsets(&self, part: usize, vector: usize) -> __m256 {
        let minimums = self.header.minimums[vector];
        let factors = match const { TILINGS[TYPE].factors } {
            Factors::ScaleAndMinimum => _mm256_cvtepu8_epi32(self.factor_bytes(1, vector)),
            Factors::HalfNibbles => {
                _mm256_srli_epi32::<4>(_mm256_cvtepu8_epi32(self.factor_bytes(part, vector)))
            }
            _ => return minimums,
        };
        _mm256_mul_ps(minimums, _mm256_cvtepi32_ps(factors))
    }
}

/// A tile that was unpacked once for many rows. Each array ends in `[vector]`.
pub struct Unpacked {
    codes: [[__m256i; 2]; 2 * STEPS],
    factors: [[__m256i; 2]; 2],
    scales: [[__m256; 2]; 2],
    offsets: [[__m256; 2]; 2],
}

impl Unpacked {
    #[inline(always)]
    pub unsafe fn fill<const TYPE: usize, const DOTS: bool>(&mut self, tile: &Stored<TYPE, DOTS>) {
        let tiling = const { TILINGS[TYPE] };
        unrolled!(for word in 0..STEPS => {
            self.codes[word] = [tile.codes(word, 0), tile.codes(word, 1)];
            if const { TILINGS[TYPE].has_wide_codes() && !DOTS } {
                self.codes[STEPS + word] = [tile.codes(STEPS + word, 0), tile.codes(STEPS + word, 1)];
            }
        });
        for vector in 0..2 {
            for part in 0..tiling.parts() {
                self.factors[part][vector] = tile.factors(part, vector);
                self.scales[part][vector] = tile.scales(part, vector);
                self.offsets[part][vector] = tile.offsets(part, vector);
            }
        }
    }
}

/// The reads are volatile, or the compiler would copy the whole tile before its loop over the rows.
impl Weights for Unpacked {
    #[inline(always)]
    unsafe fn codes(&self, word: usize, vector: usize) -> __m256i {
        (&raw const self.codes[word][vector]).read_volatile()
    }

    #[inline(always)]
    unsafe fn factors(&self, part: usize, vector: usize) -> __m256i {
        (&raw const self.factors[part][vector]).read_volatile()
    }

    #[inline(always)]
    unsafe fn scales(&self, part: usize, vector: usize) -> __m256 {
        (&raw const self.scales[part][vector]).read_volatile()
    }

    #[inline(always)]
    unsafe fn offsets(&self, part: usize, vector: usize) -> __m256 {
        (&raw const self.offsets[part][vector]).read_volatile()
    }
}
