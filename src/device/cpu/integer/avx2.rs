//! The integer kernel in AVX2. Every function here needs the instructions and the bounds that
//! [`RoundedRows::multiply`] checks.
#![expect(unsafe_op_in_unsafe_fn, reason = "one contract covers each body whole")]
#![expect(
    clippy::needless_range_loop,
    reason = "constant ranges unroll, keeping codes in registers"
)]

use std::arch::x86_64::*;

use super::{GROUP, Inputs, LANES, PREFETCH_BYTES, RoundedRows, TILINGS};
use crate::device::cpu::tiles::{Codes, Factors, Field, LINE, STEPS};
use crate::weights::iq4;

/// Runs `$body` on blocks of `$rows` rows from `$first` on: as many blocks of `$most` as there are, and
/// then the rest. One row's sums are a chain of dependent instructions, and several chains side by side
/// keep the multipliers busy.
macro_rules! in_blocks {
    ($job:expr, $most:expr, |$first:ident, $rows:ident| $body:block) => {{
        let mut $first = 0;
        while $most >= 3 && $first + 3 <= $job.count {
            $job.prefetch_next($first);
            const $rows: usize = 3;
            $body
            $first += 3;
        }
        while $first + 2 <= $job.count {
            $job.prefetch_next($first);
            const $rows: usize = 2;
            $body
            $first += 2;
        }
        if $first < $job.count {
            const $rows: usize = 1;
            $body
        }
    }};
}

/// Eight outputs of a tile, and the rows that pass over them.
struct Job {
    header: *const u8,
    factors: *const u8,
    lines: *const u8,
    rows: *const Inputs,
    /// The next tile's rows, which are too many to stay in the nearest cache. Each of a tile's four jobs
    /// fetches another line of them.
    next_rows: *const Inputs,
    /// The first row's, with [`GROUP`] floats from one row to the next.
    sums: *mut f32,
    count: usize,
    is_few: bool,
}

#[target_feature(enable = "avx2,fma,f16c")]
pub unsafe fn panel_pair<const TYPE: usize>(
    rows: &RoundedRows,
    panels: [&[u8]; 2],
    first_row: usize,
    sums: &mut [[f32; GROUP]],
) {
    // A step of so few rows waits for memory, and any instruction spent on counting them delays its loads.
    match sums.len() {
        1 => all_tiles::<TYPE, 1>(rows, panels, first_row, sums),
        2 => all_tiles::<TYPE, 2>(rows, panels, first_row, sums),
        3 => all_tiles::<TYPE, 3>(rows, panels, first_row, sums),
        _ => all_tiles::<TYPE, 0>(rows, panels, first_row, sums),
    }
}

/// `COUNT` is the number of rows, or 0 for any number.
#[inline(never)]
#[target_feature(enable = "avx2,fma,f16c")]
unsafe fn all_tiles<const TYPE: usize, const COUNT: usize>(
    rows: &RoundedRows,
    panels: [&[u8]; 2],
    first_row: usize,
    sums: &mut [[f32; GROUP]],
) {
    let tiling = const { TILINGS[TYPE] };
    for index in 0..rows.tiles.len() / rows.count {
        for side in 0..2 {
            let header = panels[side].as_ptr().add(index / tiling.tiles() * tiling.block_bytes());
            let tile =
                header.add(tiling.header_bytes() + index % tiling.tiles() * tiling.tile_bytes());
            for line in 0..=tiling.bits {
                _mm_prefetch::<_MM_HINT_T1>(tile.wrapping_add(PREFETCH_BYTES + line * LINE).cast());
            }
            for lane in [0, LANES / 2] {
                let own_rows = rows.tiles.as_ptr().add(index * rows.count + first_row);
                let line = 2 * side + lane / (LANES / 2);
                let job = Job {
                    header: header.add(2 * lane),
                    factors: tile.add(lane),
                    lines: tile.add(tiling.factor_bytes() + 4 * lane),
                    rows: own_rows,
                    next_rows: own_rows.wrapping_add(rows.count).wrapping_byte_add(line * LINE),
                    sums: sums.as_mut_ptr().cast::<f32>().add(side * LANES + lane),
                    count: if COUNT > 0 { COUNT } else { sums.len() },
                    is_few: COUNT > 0,
                };
                match tiling.codes {
                    Codes::Indexed => job.indexed::<TYPE>(),
                    _ if tiling.bits == 8 => job.wide(),
                    _ => job.narrow::<TYPE>(),
                }
            }
        }
    }
}

/// Hides where a sum came from. Otherwise the compiler regroups the additions into one row after another.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn in_order<const ROWS: usize>(mut sum: __m256i) -> __m256i {
    if ROWS > 1 {
        std::arch::asm!("/* {} */", inout(ymm_reg) sum, options(nomem, nostack, preserves_flags));
    }
    sum
}

impl Job {
    #[inline(always)]
    unsafe fn prefetch_next(&self, row: usize) {
        if !self.is_few {
            _mm_prefetch::<_MM_HINT_T0>(self.next_rows.wrapping_add(row).cast());
        }
    }

    #[inline(always)]
    unsafe fn line(&self, line: usize) -> __m256i {
        _mm256_loadu_si256(self.lines.add(line * LINE).cast())
    }

    #[inline(always)]
    unsafe fn floats(&self, kind: usize) -> __m256 {
        _mm256_cvtph_ps(_mm_loadu_si128(self.header.add(kind * 2 * LANES).cast()))
    }

    #[inline(always)]
    unsafe fn factors(&self, list: usize) -> __m256i {
        _mm256_cvtepi8_epi32(_mm_loadl_epi64(self.factors.add(list * LANES).cast()))
    }

    #[inline(always)]
    unsafe fn scale<const TYPE: usize>(&self, part: usize) -> __m256 {
        let factors = match const { TILINGS[TYPE].factors } {
            Factors::None => return self.floats(0),
            Factors::HalfNibbles => _mm256_and_si256(self.factors(part), _mm256_set1_epi32(15)),
            _ => self.factors(part),
        };
        _mm256_mul_ps(self.floats(0), _mm256_cvtepi32_ps(factors))
    }

    #[inline(always)]
    unsafe fn offset<const TYPE: usize>(&self, part: usize, scale: __m256) -> __m256 {
        let tiling = const { TILINGS[TYPE] };
        let factors = match tiling.factors {
            _ if !tiling.has_minimums() => {
                return _mm256_mul_ps(scale, _mm256_set1_ps(-((1 << (tiling.bits - 1)) as f32)));
            }
            Factors::None => return self.floats(1),
            Factors::HalfNibbles => {
                _mm256_and_si256(_mm256_srli_epi32::<4>(self.factors(part)), _mm256_set1_epi32(15))
            }
            _ => self.factors(1),
        };
        _mm256_mul_ps(
            _mm256_xor_ps(self.floats(1), _mm256_set1_ps(-0.0)),
            _mm256_cvtepi32_ps(factors),
        )
    }

    /// Four bytes of a row's codes, in every lane.
    #[inline(always)]
    unsafe fn inputs(&self, row: usize, word: usize) -> __m256i {
        _mm256_set1_epi32(self.rows.add(row).cast::<i32>().add(word).read())
    }

    #[inline(always)]
    unsafe fn total(&self, row: usize) -> __m256 {
        _mm256_loadu_ps(self.sums.add(row * GROUP))
    }

    #[inline(always)]
    unsafe fn add(&self, row: usize, total: __m256, dots: __m256i, scale: __m256) {
        let scale = _mm256_mul_ps(scale, _mm256_set1_ps((*self.rows.add(row)).scale));
        let total = _mm256_fmadd_ps(_mm256_cvtepi32_ps(dots), scale, total);
        _mm256_storeu_ps(self.sums.add(row * GROUP), total);
    }

    /// Bytes times bytes could overflow `maddubs`, so codes are widened to 256 times themselves.
    #[inline(always)]
    unsafe fn wide(&self) {
        let scale = _mm256_mul_ps(self.floats(0), _mm256_set1_ps(1.0 / 256.0));
        for half in 0..2 {
            let mut codes = [_mm256_setzero_si256(); STEPS];
            for step in 0..STEPS / 2 {
                let line = self.line(half * STEPS / 2 + step);
                codes[2 * step] = _mm256_slli_epi16::<8>(line);
                codes[2 * step + 1] = _mm256_and_si256(line, _mm256_set1_epi16(-256));
            }
            in_blocks!(self, 3, |first, ROWS| {
                let mut dots = [_mm256_setzero_si256(); ROWS];
                for pair in 0..STEPS {
                    for row in 0..ROWS {
                        let products = _mm256_madd_epi16(
                            codes[pair],
                            self.inputs(first + row, half * STEPS + pair),
                        );
                        dots[row] = in_order::<ROWS>(_mm256_add_epi32(dots[row], products));
                    }
                }
                for row in 0..ROWS {
                    self.add(first + row, self.total(first + row), dots[row], scale);
                }
            });
        }
    }

    #[inline(always)]
    unsafe fn field(&self, Field { line, shift, width }: Field, to: usize) -> __m256i {
        let moved = match shift.checked_sub(to) {
            Some(down) => _mm256_srl_epi16(self.line(line), _mm_cvtsi32_si128(down as i32)),
            None => _mm256_sll_epi16(self.line(line), _mm_cvtsi32_si128((to - shift) as i32)),
        };
        _mm256_and_si256(moved, _mm256_set1_epi8(((1 << width) - 1) << to))
    }

    #[inline(always)]
    unsafe fn codes<const TYPE: usize>(&self, step: usize) -> __m256i {
        let [low, high] = const { TILINGS[TYPE] }.fields(step);
        match high.width {
            0 => self.field(low, 0),
            _ => _mm256_or_si256(self.field(low, 0), self.field(high, low.width)),
        }
    }

    /// The table's values have signs, and `maddubs` takes a sign on one side only. So each value's
    /// sign moves to its input, and the products are widened before they can overflow.
    #[inline(always)]
    unsafe fn indexed<const TYPE: usize>(&self) {
        let table = _mm256_broadcastsi128_si256(_mm_loadu_si128(iq4::VALUES.as_ptr().cast()));
        let scale = self.scale::<TYPE>(0);
        let mut values = [_mm256_setzero_si256(); STEPS];
        for step in 0..STEPS {
            values[step] = _mm256_shuffle_epi8(table, self.codes::<TYPE>(step));
        }
        for row in 0..self.count {
            let mut dots = _mm256_setzero_si256();
            for step in 0..STEPS {
                let inputs = _mm256_sign_epi8(self.inputs(row, step), values[step]);
                let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(values[step]), inputs);
                dots = _mm256_add_epi32(dots, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
            }
            self.add(row, self.total(row), dots, scale);
        }
    }

    #[inline(always)]
    unsafe fn narrow<const TYPE: usize>(&self) {
        let parts = const { TILINGS[TYPE].parts() };
        let steps = STEPS / parts;
        // This many steps' products fit in sixteen bits.
        let run = (128usize >> const { TILINGS[TYPE].bits }).clamp(1, steps);
        for part in 0..parts {
            let scale = self.scale::<TYPE>(part);
            let offset = self.offset::<TYPE>(part, scale);
            let mut codes = [_mm256_setzero_si256(); STEPS];
            for step in 0..steps {
                codes[step] = self.codes::<TYPE>(part * steps + step);
            }
            // Widened sums take registers too, which leaves room for two rows beside a whole tile.
            let most_rows = if run < steps && steps == STEPS { 2 } else { 3 };
            in_blocks!(self, most_rows, |first, ROWS| {
                let mut dots = [_mm256_setzero_si256(); ROWS];
                for turn in 0..steps / run {
                    let mut pairs = [_mm256_setzero_si256(); ROWS];
                    for step in turn * run..(turn + 1) * run {
                        for row in 0..ROWS {
                            let inputs = self.inputs(first + row, part * steps + step);
                            let products = _mm256_maddubs_epi16(codes[step], inputs);
                            pairs[row] = in_order::<ROWS>(_mm256_add_epi16(pairs[row], products));
                        }
                    }
                    for row in 0..ROWS {
                        let widened = _mm256_madd_epi16(pairs[row], _mm256_set1_epi16(1));
                        dots[row] = _mm256_add_epi32(dots[row], widened);
                    }
                }
                for row in 0..ROWS {
                    let sum = (*self.rows.add(first + row)).sums[if parts == 2 { part } else { 2 }];
                    let total =
                        _mm256_fmadd_ps(offset, _mm256_set1_ps(sum), self.total(first + row));
                    self.add(first + row, total, dots[row], scale);
                }
            });
        }
    }
}
