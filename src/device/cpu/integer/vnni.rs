//! The integer kernel in AVX-512 VNNI, where a line is one vector and a step one instruction. Every
//! function here needs the instructions and the bounds that [`RoundedRows::multiply`] checks.
#![expect(unsafe_op_in_unsafe_fn, reason = "one contract covers each body whole")]
#![expect(
    clippy::needless_range_loop,
    reason = "constant ranges unroll, keeping codes in registers"
)]

use std::arch::x86_64::*;

use super::{GROUP, LANES, PREFETCH_BYTES, RoundedRows, TILINGS};
use crate::device::cpu::tiles::{Codes, Factors, Field, LINE, STEPS};
use crate::weights::iq4;

/// A tile in registers, with unsigned codes. The second scale and offset are for a tile in two parts.
struct Unpacked {
    codes: [__m512i; STEPS],
    scales: [__m512; 2],
    offsets: [__m512; 2],
}

#[target_feature(enable = "avx512f,avx512bw,avx512vnni")]
pub unsafe fn panel_pair<const TYPE: usize>(
    rows: &RoundedRows,
    panels: [&[u8]; 2],
    first_row: usize,
    sums: &mut [[f32; GROUP]],
) {
    let parts = const { TILINGS[TYPE].parts() };
    let steps = STEPS / parts;
    for (index, column) in rows.tiles.chunks_exact(rows.count).enumerate() {
        let tiles =
            [unpack::<TYPE>(panels[0].as_ptr(), index), unpack::<TYPE>(panels[1].as_ptr(), index)];
        for (inputs, sums) in column[first_row..].iter().zip(&mut *sums) {
            let (words, sums) = (inputs.codes.as_ptr().cast::<i32>(), sums.as_mut_ptr());
            let mut totals = [_mm512_loadu_ps(sums), _mm512_loadu_ps(sums.add(LANES))];
            for part in 0..parts {
                let mut dots = [_mm512_setzero_si512(); 2];
                for step in part * steps..(part + 1) * steps {
                    let four = _mm512_set1_epi32(words.add(step).read());
                    for side in 0..2 {
                        dots[side] = _mm512_dpbusd_epi32(dots[side], tiles[side].codes[step], four);
                    }
                }
                let sum = _mm512_set1_ps(inputs.sums[part]);
                for side in 0..2 {
                    let scale =
                        _mm512_mul_ps(tiles[side].scales[part], _mm512_set1_ps(inputs.scale));
                    let total = _mm512_fmadd_ps(tiles[side].offsets[part], sum, totals[side]);
                    totals[side] = _mm512_fmadd_ps(_mm512_cvtepi32_ps(dots[side]), scale, total);
                }
            }
            _mm512_storeu_ps(sums, totals[0]);
            _mm512_storeu_ps(sums.add(LANES), totals[1]);
        }
    }
}

#[inline(always)]
unsafe fn unpack<const TYPE: usize>(panel: *const u8, index: usize) -> Unpacked {
    let tiling = const { TILINGS[TYPE] };
    let header = panel.add(index / tiling.tiles() * tiling.block_bytes());
    let tile = header.add(tiling.header_bytes() + index % tiling.tiles() * tiling.tile_bytes());
    for line in 0..=tiling.bits {
        _mm_prefetch::<_MM_HINT_T1>(tile.wrapping_add(PREFETCH_BYTES + line * LINE).cast());
    }
    let mut codes = [_mm512_setzero_si512(); STEPS];
    for step in 0..STEPS {
        codes[step] = step_codes::<TYPE>(tile.add(tiling.factor_bytes()), step);
    }
    let (mut scales, mut offsets) = ([_mm512_setzero_ps(); 2], [_mm512_setzero_ps(); 2]);
    for part in 0..tiling.parts() {
        scales[part] = scale::<TYPE>(header, tile, part);
        offsets[part] = offset::<TYPE>(header, tile, part, scales[part]);
    }
    Unpacked { codes, scales, offsets }
}

#[inline(always)]
unsafe fn floats(header: *const u8, list: usize) -> __m512 {
    _mm512_cvtph_ps(_mm256_loadu_si256(header.add(list * 2 * LANES).cast()))
}

#[inline(always)]
unsafe fn factors(tile: *const u8, list: usize) -> __m512i {
    _mm512_cvtepi8_epi32(_mm_loadu_si128(tile.add(list * LANES).cast()))
}

#[inline(always)]
unsafe fn scale<const TYPE: usize>(header: *const u8, tile: *const u8, part: usize) -> __m512 {
    let factors = match const { TILINGS[TYPE].factors } {
        Factors::None => return floats(header, 0),
        Factors::HalfNibbles => _mm512_and_si512(factors(tile, part), _mm512_set1_epi32(15)),
        _ => factors(tile, part),
    };
    _mm512_mul_ps(floats(header, 0), _mm512_cvtepi32_ps(factors))
}

#[inline(always)]
unsafe fn offset<const TYPE: usize>(
    header: *const u8,
    tile: *const u8,
    part: usize,
    scale: __m512,
) -> __m512 {
    let tiling = const { TILINGS[TYPE] };
    let factors = match (tiling.codes, tiling.factors) {
        (Codes::Indexed, _) => return _mm512_mul_ps(scale, _mm512_set1_ps(-128.0)),
        (Codes::Centred, _) => {
            return _mm512_mul_ps(scale, _mm512_set1_ps(-((1 << (tiling.bits - 1)) as f32)));
        }
        (_, Factors::None) => return floats(header, 1),
        (_, Factors::HalfNibbles) => {
            _mm512_and_si512(_mm512_srli_epi32::<4>(factors(tile, part)), _mm512_set1_epi32(15))
        }
        _ => factors(tile, 1),
    };
    _mm512_sub_ps(
        _mm512_setzero_ps(),
        _mm512_mul_ps(floats(header, 1), _mm512_cvtepi32_ps(factors)),
    )
}

/// Signed values become unsigned by a flip of their sign bit, which adds 128.
#[inline(always)]
unsafe fn step_codes<const TYPE: usize>(lines: *const u8, step: usize) -> __m512i {
    let tiling = const { TILINGS[TYPE] };
    let sign_bit = _mm512_set1_epi8(i8::MIN);
    if tiling.bits == 8 {
        // The shuffle undoes the tile's order of bytes.
        let in_order = _mm512_set4_epi32(0x0f0d_0e0c, 0x0b09_0a08, 0x0705_0604, 0x0301_0200);
        let line = _mm512_shuffle_epi8(_mm512_loadu_si512(lines.add(step * LINE).cast()), in_order);
        return _mm512_xor_si512(line, sign_bit);
    }
    let [low, high] = tiling.fields(step);
    let codes = field(lines, low, 0);
    if matches!(tiling.codes, Codes::Indexed) {
        let table = _mm512_broadcast_i32x4(_mm_loadu_si128(iq4::VALUES.as_ptr().cast()));
        return _mm512_shuffle_epi8(_mm512_xor_si512(table, sign_bit), codes);
    }
    match high.width {
        0 => codes,
        _ => _mm512_or_si512(codes, field(lines, high, low.width)),
    }
}

/// Some bits of each byte of a line, moved to start at the bit `to`.
#[inline(always)]
unsafe fn field(lines: *const u8, Field { line, shift, width }: Field, to: usize) -> __m512i {
    let line = _mm512_loadu_si512(lines.add(line * LINE).cast());
    let moved = _mm512_rolv_epi32(line, _mm512_set1_epi32(to as i32 - shift as i32));
    _mm512_and_si512(moved, _mm512_set1_epi8(((1 << width) - 1) << to))
}
