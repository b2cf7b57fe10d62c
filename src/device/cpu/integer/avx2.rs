//! The integer kernel in AVX2, where a line is two vectors. Every function here needs the instructions
//! and the bounds that [`RoundedRows::multiply`] checks.
//!
//! Both vectors share each load of a row's inputs, and the sums of up to five rows stay in registers
//! through a tile. So the kernel is bound by arithmetic: about twenty instructions for a row and eight
//! outputs of a tile, and as many again to unpack them.
#![expect(unsafe_op_in_unsafe_fn, reason = "one contract covers each body whole")]
#![expect(
    clippy::needless_range_loop,
    reason = "constant ranges unroll, keeping sums in registers"
)]

use std::arch::x86_64::*;

use super::{GROUP, Inputs, LANES, PREFETCH_BYTES, RoundedRows, TILINGS, Words};
use crate::device::cpu::tiles::{Codes, Factors, Field, LINE, STEPS};
use crate::weights::iq4;

/// Their sums take ten of the sixteen registers.
const MOST_ROWS: usize = 5;
/// The outputs in a vector.
const EIGHT: usize = LANES / 2;
/// One row only waits for memory. On Zen 3, it reads about a tenth faster at this distance than at the
/// one that suits more rows.
const ONE_ROW_PREFETCH_BYTES: usize = 1024;

#[target_feature(enable = "avx2,fma,f16c")]
pub unsafe fn panel_pair<const TYPE: usize>(
    rows: &RoundedRows,
    panels: [&[u8]; 2],
    first_row: usize,
    sums: &mut [[f32; GROUP]],
) {
    match sums.len() {
        1 => all_tiles::<TYPE, 1>(rows, panels, first_row, sums),
        2 => all_tiles::<TYPE, 2>(rows, panels, first_row, sums),
        3 => all_tiles::<TYPE, 3>(rows, panels, first_row, sums),
        4 => all_tiles::<TYPE, 4>(rows, panels, first_row, sums),
        // Codes in two fields take more registers to unpack than five rows leave.
        5 if const { TILINGS[TYPE].bits != 5 && TILINGS[TYPE].bits != 6 } => {
            all_tiles::<TYPE, 5>(rows, panels, first_row, sums)
        }
        _ => all_tiles::<TYPE, 0>(rows, panels, first_row, sums),
    }
}

/// `COUNT` is the number of rows, or 0 for five or more.
#[inline(never)]
#[target_feature(enable = "avx2,fma,f16c")]
unsafe fn all_tiles<const TYPE: usize, const COUNT: usize>(
    rows: &RoundedRows,
    panels: [&[u8]; 2],
    first_row: usize,
    sums: &mut [[f32; GROUP]],
) {
    let tiling = const { TILINGS[TYPE] };
    let mut pass = Pass {
        inputs: rows.tiles.as_ptr().add(first_row),
        words: rows.words.as_ptr().wrapping_add(first_row),
        sums: sums.as_mut_ptr().cast(),
    };
    let mut unpacked: Unpacked = std::mem::zeroed();
    let mut next = panels.map(<[u8]>::as_ptr);
    for _ in 0..panels[0].len() / tiling.block_bytes() {
        let headers = [Header::read::<TYPE>(next[0]), Header::read::<TYPE>(next[1])];
        next = [next[0].add(tiling.header_bytes()), next[1].add(tiling.header_bytes())];
        for _ in 0..tiling.tiles() {
            if COUNT > 0 {
                // A loop here would not be unrolled.
                pass.run::<TYPE, COUNT>(&Tile::<TYPE>::at::<COUNT>(next[0], &headers[0]));
                pass.on_panel(1)
                    .run::<TYPE, COUNT>(&Tile::<TYPE>::at::<COUNT>(next[1], &headers[1]));
            } else {
                for panel in 0..2 {
                    unpacked.fill(&Tile::<TYPE>::at::<COUNT>(next[panel], &headers[panel]));
                    pass.on_panel(panel).run_in_turns::<TYPE>(&unpacked, sums.len());
                }
            }
            next = [next[0].add(tiling.tile_bytes()), next[1].add(tiling.tile_bytes())];
            pass.inputs = pass.inputs.wrapping_add(rows.count);
            pass.words = pass.words.wrapping_add(rows.count);
        }
    }
}

/// A block's scales and minimums, for each vector.
struct Header {
    scales: [__m256; 2],
    minimums: [__m256; 2],
}

impl Header {
    #[inline(always)]
    unsafe fn read<const TYPE: usize>(start: *const u8) -> Self {
        let tiling = const { TILINGS[TYPE] };
        let mut header =
            Self { scales: [_mm256_setzero_ps(); 2], minimums: [_mm256_setzero_ps(); 2] };
        for vector in 0..2 {
            let floats = start.cast::<__m128i>().add(vector);
            header.scales[vector] = _mm256_cvtph_ps(_mm_loadu_si128(floats));
            if tiling.has_wide_codes() {
                // Such codes are widened to 256 times themselves.
                header.scales[vector] =
                    _mm256_mul_ps(header.scales[vector], _mm256_set1_ps(1.0 / 256.0));
            }
            if tiling.has_minimums() {
                let minimums = _mm256_cvtph_ps(_mm_loadu_si128(floats.add(2)));
                // The K types subtract theirs.
                let sign = if tiling.tiles() > 1 { -0.0 } else { 0.0 };
                header.minimums[vector] = _mm256_xor_ps(minimums, _mm256_set1_ps(sign));
            }
        }
        header
    }
}

/// What the rows are multiplied by, for one vector of a tile's outputs.
trait Weights {
    /// The codes that meet one 32-bit word of a row: four bytes, or two words if they are wide.
    unsafe fn codes(&self, word: usize, vector: usize) -> __m256i;
    /// On the sums of a part, in both halves of each lane.
    unsafe fn factors(&self, part: usize, vector: usize) -> __m256i;
    unsafe fn scales(&self, vector: usize) -> __m256;
    unsafe fn offsets(&self, part: usize, vector: usize) -> __m256;
}

/// A tile as it is stored. A few rows unpack each step as they come to it.
struct Tile<'a, const TYPE: usize> {
    start: *const u8,
    header: &'a Header,
}

impl<'a, const TYPE: usize> Tile<'a, TYPE> {
    /// Also asks memory for a tile further on.
    #[inline(always)]
    unsafe fn at<const COUNT: usize>(start: *const u8, header: &'a Header) -> Self {
        for line in 0..=const { TILINGS[TYPE].bits } {
            let line = start.wrapping_add(line * LINE);
            match COUNT {
                1 => _mm_prefetch::<_MM_HINT_T0>(line.wrapping_add(ONE_ROW_PREFETCH_BYTES).cast()),
                _ => _mm_prefetch::<_MM_HINT_T1>(line.wrapping_add(PREFETCH_BYTES).cast()),
            }
        }
        Self { start, header }
    }

    #[inline(always)]
    unsafe fn line(&self, line: usize, vector: usize) -> __m256i {
        let lines = self.start.add(const { TILINGS[TYPE].factor_bytes() });
        _mm256_loadu_si256(lines.add(line * LINE).cast::<__m256i>().add(vector))
    }

    /// Some bits of each byte of a line, moved to start at the bit `to`.
    #[inline(always)]
    unsafe fn field(
        &self,
        Field { line, shift, width }: Field,
        to: usize,
        vector: usize,
    ) -> __m256i {
        let line = self.line(line, vector);
        let moved = match shift.checked_sub(to) {
            Some(down) => _mm256_srl_epi16(line, _mm_cvtsi32_si128(down as i32)),
            None => _mm256_sll_epi16(line, _mm_cvtsi32_si128((to - shift) as i32)),
        };
        _mm256_and_si256(moved, _mm256_set1_epi8(((1 << width) - 1) << to))
    }

    #[inline(always)]
    unsafe fn bytes(&self, step: usize, vector: usize) -> __m256i {
        let [low, high] = const { TILINGS[TYPE] }.fields(step);
        match high.width {
            0 => self.field(low, 0, vector),
            _ => _mm256_or_si256(self.field(low, 0, vector), self.field(high, low.width, vector)),
        }
    }

    #[inline(always)]
    unsafe fn factor_bytes(&self, list: usize, vector: usize) -> __m128i {
        _mm_loadl_epi64(self.start.add(list * LANES + vector * EIGHT).cast())
    }
}

impl<const TYPE: usize> Weights for Tile<'_, TYPE> {
    #[inline(always)]
    unsafe fn codes(&self, word: usize, vector: usize) -> __m256i {
        let tiling = const { TILINGS[TYPE] };
        if !tiling.has_wide_codes() {
            return self.bytes(word, vector);
        }
        let (step, is_second_pair) = (word / 2, word % 2 == 1);
        if tiling.bits == 8 {
            let line = self.line(step, vector);
            return match is_second_pair {
                false => _mm256_slli_epi16::<8>(line),
                true => _mm256_and_si256(line, _mm256_set1_epi16(-256)),
            };
        }
        let table = _mm256_broadcastsi128_si256(_mm_loadu_si128(iq4::VALUES.as_ptr().cast()));
        let values = _mm256_shuffle_epi8(table, self.bytes(step, vector));
        // Each byte of a pair goes to the top of a word. An index of 0x80 gives a zero.
        let first_pairs = _mm_setr_epi32(0x0180_0080, 0x0580_0480, 0x0980_0880, 0x0d80_0c80);
        let pairs =
            _mm_add_epi16(first_pairs, _mm_set1_epi16(if is_second_pair { 0x200 } else { 0 }));
        _mm256_shuffle_epi8(values, _mm256_broadcastsi128_si256(pairs))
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
    unsafe fn scales(&self, vector: usize) -> __m256 {
        let scales = self.header.scales[vector];
        match const { TILINGS[TYPE].factors } {
            // The sums of wide codes have no bits to spare for a factor.
            Factors::Scale => {
                let factors = _mm256_cvtepi8_epi32(self.factor_bytes(0, vector));
                _mm256_mul_ps(scales, _mm256_cvtepi32_ps(factors))
            }
            _ => scales,
        }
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
struct Unpacked {
    codes: [[__m256i; 2]; 2 * STEPS],
    factors: [[__m256i; 2]; 2],
    scales: [__m256; 2],
    offsets: [[__m256; 2]; 2],
}

impl Unpacked {
    #[inline(always)]
    unsafe fn fill<const TYPE: usize>(&mut self, tile: &Tile<TYPE>) {
        let tiling = const { TILINGS[TYPE] };
        for vector in 0..2 {
            for word in 0..if tiling.has_wide_codes() { 2 * STEPS } else { STEPS } {
                self.codes[word][vector] = tile.codes(word, vector);
            }
            for part in 0..tiling.parts() {
                self.factors[part][vector] = tile.factors(part, vector);
                self.offsets[part][vector] = tile.offsets(part, vector);
            }
            self.scales[vector] = tile.scales(vector);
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
    unsafe fn scales(&self, vector: usize) -> __m256 {
        (&raw const self.scales[vector]).read_volatile()
    }

    #[inline(always)]
    unsafe fn offsets(&self, part: usize, vector: usize) -> __m256 {
        (&raw const self.offsets[part][vector]).read_volatile()
    }
}

/// Rows that pass over one tile, from the first of them on.
#[derive(Clone, Copy)]
struct Pass {
    inputs: *const Inputs,
    words: *const Words,
    /// With [`GROUP`] floats from one row to the next.
    sums: *mut f32,
}

impl Pass {
    #[inline(always)]
    unsafe fn on_panel(self, panel: usize) -> Self {
        Self { sums: self.sums.add(panel * LANES), ..self }
    }

    /// Takes more than [`MOST_ROWS`] rows, in turns of three or more.
    #[inline(always)]
    unsafe fn run_in_turns<const TYPE: usize>(mut self, weights: &Unpacked, mut count: usize) {
        while count >= MOST_ROWS + 4 || count == MOST_ROWS {
            self = self.run::<TYPE, MOST_ROWS>(weights);
            count -= MOST_ROWS;
        }
        while count >= 4 && count != 6 {
            self = self.run::<TYPE, 4>(weights);
            count -= 4;
        }
        while count >= 3 {
            self = self.run::<TYPE, 3>(weights);
            count -= 3;
        }
    }

    /// Returns the rows after these.
    #[inline(always)]
    unsafe fn run<const TYPE: usize, const ROWS: usize>(self, weights: &impl Weights) -> Self {
        let tiling = const { TILINGS[TYPE] };
        let parts_with_offsets = if tiling.has_minimums() { tiling.parts() } else { 0 };
        let dots = match tiling.has_wide_codes() {
            true => self.word_dots::<ROWS>(weights),
            false => self.byte_dots::<TYPE, ROWS>(weights),
        };
        for vector in 0..2 {
            let scales = weights.scales(vector);
            let mut offsets = [_mm256_setzero_ps(); 2];
            for part in 0..parts_with_offsets {
                offsets[part] = weights.offsets(part, vector);
            }
            for row in 0..ROWS {
                let inputs = self.inputs.add(row);
                let target = self.sums.add(row * GROUP + vector * EIGHT);
                let mut total = _mm256_loadu_ps(target);
                for part in 0..parts_with_offsets {
                    let sum = _mm256_set1_ps((&raw const (*inputs).sums[part]).read_volatile());
                    total = _mm256_fmadd_ps(offsets[part], sum, total);
                }
                let scales = _mm256_mul_ps(
                    scales,
                    _mm256_set1_ps((&raw const (*inputs).scale).read_volatile()),
                );
                total = _mm256_fmadd_ps(_mm256_cvtepi32_ps(dots[row][vector]), scales, total);
                _mm256_storeu_ps(target, total);
            }
        }
        Self {
            inputs: self.inputs.add(ROWS),
            words: self.words.wrapping_add(ROWS),
            sums: self.sums.add(ROWS * GROUP),
        }
    }

    /// Sums in sixteen bits for as long as they fit. A sum of centred codes starts from what centring
    /// takes off it: it may wrap on the way, but it ends in range.
    #[inline(always)]
    unsafe fn byte_dots<const TYPE: usize, const ROWS: usize>(
        self,
        weights: &impl Weights,
    ) -> [[__m256i; 2]; ROWS] {
        let tiling = const { TILINGS[TYPE] };
        let runs = if tiling.bits == 5 && tiling.has_minimums() { 2 } else { tiling.parts() };
        let mut dots = [[_mm256_setzero_si256(); 2]; ROWS];
        for run in 0..runs {
            let part = run % tiling.parts();
            let mut pairs = [[_mm256_setzero_si256(); 2]; ROWS];
            for row in 0..if matches!(tiling.codes, Codes::Centred) { ROWS } else { 0 } {
                pairs[row] = [broadcast(&raw const (*self.inputs.add(row)).starts, part); 2];
            }
            for step in run * STEPS / runs..(run + 1) * STEPS / runs {
                let codes = [weights.codes(step, 0), weights.codes(step, 1)];
                for row in 0..ROWS {
                    let inputs = broadcast(&raw const (*self.inputs.add(row)).codes, step);
                    for vector in 0..2 {
                        let products = _mm256_maddubs_epi16(codes[vector], inputs);
                        pairs[row][vector] =
                            in_order(_mm256_add_epi16(pairs[row][vector], products));
                    }
                }
            }
            for vector in 0..2 {
                let factors = weights.factors(part, vector);
                for row in 0..ROWS {
                    let widened = _mm256_madd_epi16(pairs[row][vector], factors);
                    dots[row][vector] = _mm256_add_epi32(dots[row][vector], widened);
                }
            }
        }
        dots
    }

    /// Bytes times whole bytes could overflow `maddubs`, so these are multiplied as words.
    #[inline(always)]
    unsafe fn word_dots<const ROWS: usize>(self, weights: &impl Weights) -> [[__m256i; 2]; ROWS] {
        let mut dots = [[_mm256_setzero_si256(); 2]; ROWS];
        for word in 0..2 * STEPS {
            let codes = [weights.codes(word, 0), weights.codes(word, 1)];
            for row in 0..ROWS {
                let inputs = broadcast(self.words.add(row), word);
                for vector in 0..2 {
                    let products = _mm256_madd_epi16(codes[vector], inputs);
                    dots[row][vector] = in_order(_mm256_add_epi32(dots[row][vector], products));
                }
            }
        }
        dots
    }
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
    std::arch::asm!("/* {} */", inout(ymm_reg) sum, options(nomem, nostack, preserves_flags));
    sum
}
