//! The integer kernel in AVX-512 VNNI, where a line is one vector and a step one instruction. Every
//! function here needs the instructions and the bounds that [`RoundedRows::multiply`] checks.
#![expect(unsafe_op_in_unsafe_fn, reason = "one contract covers each body whole")]
#![expect(
    clippy::needless_range_loop,
    reason = "constant ranges unroll, keeping codes in registers"
)]

use std::arch::x86_64::*;

use super::{PREFETCH_BYTES, RoundedRows};
use crate::device::cpu::kernel::GROUP;
use crate::device::cpu::lanes::LANES;
use crate::device::cpu::tiles::{LINE, STEPS, Tiling};

/// A tile in registers, with unsigned codes. Only Q6_K has a second scale and offset.
struct Unpacked {
    codes: [__m512i; STEPS],
    scales: [__m512; 2],
    offsets: [__m512; 2],
}

pub unsafe fn multiply(
    rows: &RoundedRows,
    panels: [&[u8]; 2],
    first: usize,
    sums: &mut [[f32; GROUP]],
) {
    let kernel = for_tiling!(panel_pair, rows.tiling);
    kernel(rows, panels, first, sums);
}

#[target_feature(enable = "avx512f,avx512bw,avx512vnni")]
unsafe fn panel_pair<const BITS: usize, const TILES: usize, const MINIMUMS: bool>(
    rows: &RoundedRows,
    panels: [&[u8]; 2],
    first_row: usize,
    sums: &mut [[f32; GROUP]],
) {
    let (parts, steps) = if BITS == 6 { (2, STEPS / 2) } else { (1, STEPS) };
    for (index, column) in rows.tiles.chunks_exact(rows.count).enumerate() {
        let tiles = [
            unpack::<BITS, TILES, MINIMUMS>(panels[0].as_ptr(), index),
            unpack::<BITS, TILES, MINIMUMS>(panels[1].as_ptr(), index),
        ];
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
                let sum = _mm512_set1_ps(inputs.sums[if BITS == 6 { part } else { 2 }]);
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
unsafe fn unpack<const BITS: usize, const TILES: usize, const MINIMUMS: bool>(
    panel: *const u8,
    index: usize,
) -> Unpacked {
    let tiling = Tiling { bits: BITS, tiles: TILES, has_minimums: MINIMUMS };
    let header = panel.add(index / TILES * tiling.block_bytes());
    let tile = header.add(tiling.header_bytes() + index % TILES * tiling.tile_bytes());
    for line in 0..=BITS {
        _mm_prefetch::<_MM_HINT_T1>(tile.wrapping_add(PREFETCH_BYTES + line * LINE).cast());
    }
    let mut codes = [_mm512_setzero_si512(); STEPS];
    for step in 0..STEPS {
        codes[step] = step_codes::<BITS>(tile.add(tiling.factor_bytes()), step);
    }
    let first = scaling::<TILES>(header, 0, tile, 0);
    let scales = [first, if BITS == 6 { scaling::<TILES>(header, 0, tile, 1) } else { first }];
    let middle = _mm512_set1_ps(-((1 << (BITS - 1)) as f32));
    let offsets = match (MINIMUMS, TILES) {
        (false, _) => [_mm512_mul_ps(scales[0], middle), _mm512_mul_ps(scales[1], middle)],
        (true, 1) => [scaling::<TILES>(header, 1, tile, 1); 2],
        (true, _) => [_mm512_sub_ps(_mm512_setzero_ps(), scaling::<TILES>(header, 1, tile, 1)); 2],
    };
    Unpacked { codes, scales, offsets }
}

/// One of the header's two lists of floats times, in a K type, one of the tile's two of factors.
#[inline(always)]
unsafe fn scaling<const TILES: usize>(
    header: *const u8,
    floats: usize,
    tile: *const u8,
    factors: usize,
) -> __m512 {
    let floats = _mm512_cvtph_ps(_mm256_loadu_si256(header.add(floats * 2 * LANES).cast()));
    if TILES == 1 {
        return floats;
    }
    let factors = _mm512_cvtepi8_epi32(_mm_loadu_si128(tile.add(factors * LANES).cast()));
    _mm512_mul_ps(floats, _mm512_cvtepi32_ps(factors))
}

#[inline(always)]
unsafe fn step_codes<const BITS: usize>(lines: *const u8, step: usize) -> __m512i {
    if BITS == 8 {
        // Flipping the sign bit adds 128. The shuffle undoes the tile's order of bytes.
        let in_order = _mm512_set4_epi32(0x0f0d_0e0c, 0x0b09_0a08, 0x0705_0604, 0x0301_0200);
        let line = _mm512_shuffle_epi8(_mm512_loadu_si512(lines.add(step * LINE).cast()), in_order);
        return _mm512_xor_si512(line, _mm512_set1_epi8(i8::MIN));
    }
    let (low, bit) = (field(lines, step / 2, [step % 2 * 4, 0], 4), step * (BITS - 4));
    match BITS {
        4 => low,
        _ => _mm512_or_si512(low, field(lines, 4 + bit / 8, [bit % 8, 4], BITS - 4)),
    }
}

/// `width` bits of each byte of a line, moved from one place to another.
#[inline(always)]
unsafe fn field(lines: *const u8, line: usize, [from, to]: [usize; 2], width: usize) -> __m512i {
    let line = _mm512_loadu_si512(lines.add(line * LINE).cast());
    let moved = _mm512_rolv_epi32(line, _mm512_set1_epi32(to as i32 - from as i32));
    _mm512_and_si512(moved, _mm512_set1_epi8(((1 << width) - 1) << to))
}
