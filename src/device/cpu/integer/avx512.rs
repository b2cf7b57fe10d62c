//! The integer kernel in AVX-512 VNNI, where a line is one vector and a step one instruction. Every
//! function here needs the instructions and the bounds that [`RoundedRows::multiply`] checks.
#![expect(unsafe_op_in_unsafe_fn, reason = "one contract covers each body whole")]

use std::arch::x86_64::*;

use super::RoundedRows;
use super::rows::Inputs;
use super::simd::{PREFETCH_BYTES, TILINGS, TileAddress};
use crate::device::cpu::lanes::prefetch;
use crate::device::panels::tiles::{Codes, Factors, Field, STEPS};
use crate::device::panels::{GROUP, LANES};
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
    let per_block = const { TILINGS[TYPE].tiles() };
    for (index, column) in rows.tiles.chunks_exact(rows.count).enumerate() {
        let address = |side| TileAddress::new(panels[side], index / per_block, index % per_block);
        let tiles = [unpack::<TYPE>(address(0)), unpack::<TYPE>(address(1))];
        for (inputs, sums) in column[first_row..].iter().zip(&mut *sums) {
            add_row::<TYPE>(&tiles, inputs, sums.as_mut_ptr());
        }
    }
}

/// The parts' sums meet the weights' scales first, so that the row's scale is applied only once.
#[inline(always)]
unsafe fn add_row<const TYPE: usize>(tiles: &[Unpacked; 2], inputs: &Inputs, sums: *mut f32) {
    let (parts, has_minimums) = const { (TILINGS[TYPE].parts(), TILINGS[TYPE].has_minimums()) };
    let (steps, words) = (STEPS / parts, inputs.codes.as_ptr().cast::<i32>());
    let mut totals = [_mm512_loadu_ps(sums), _mm512_loadu_ps(sums.add(LANES))];
    let mut scaled = [_mm512_setzero_ps(); 2];
    for part in 0..parts {
        let mut dots = [_mm512_set1_epi32(if has_minimums { 0 } else { inputs.starts[part] }); 2];
        for step in part * steps..(part + 1) * steps {
            let four = _mm512_set1_epi32(words.add(step).read());
            for side in 0..2 {
                dots[side] = _mm512_dpbusd_epi32(dots[side], tiles[side].codes[step], four);
            }
        }
        for side in 0..2 {
            let (dots, scales) = (_mm512_cvtepi32_ps(dots[side]), tiles[side].scales[part]);
            scaled[side] = match part {
                0 => _mm512_mul_ps(dots, scales),
                _ => _mm512_fmadd_ps(dots, scales, scaled[side]),
            };
            if has_minimums {
                let sum = _mm512_set1_ps(inputs.sums[part]);
                totals[side] = _mm512_fmadd_ps(tiles[side].offsets[part], sum, totals[side]);
            }
        }
    }
    for side in 0..2 {
        let total = _mm512_fmadd_ps(scaled[side], _mm512_set1_ps(inputs.scale), totals[side]);
        _mm512_storeu_ps(sums.add(side * LANES), total);
    }
}

#[inline(always)]
unsafe fn unpack<const TYPE: usize>(address: TileAddress<TYPE>) -> Unpacked {
    address.lines_ahead(PREFETCH_BYTES).for_each(prefetch);
    let mut tile: Unpacked = std::mem::zeroed();
    for step in 0..STEPS {
        tile.codes[step] = step_codes(address, step);
    }
    for part in 0..const { TILINGS[TYPE].parts() } {
        tile.scales[part] = scales(address, part);
        if const { TILINGS[TYPE].has_minimums() } {
            tile.offsets[part] = offsets(address, part);
        }
    }
    tile
}

#[inline(always)]
unsafe fn floats(list: *const u8) -> __m512 {
    _mm512_cvtph_ps(_mm256_loadu_si256(list.cast()))
}

#[inline(always)]
unsafe fn factors(list: *const u8) -> __m512i {
    _mm512_cvtepi8_epi32(_mm_loadu_si128(list.cast()))
}

#[inline(always)]
unsafe fn scales<const TYPE: usize>(address: TileAddress<TYPE>, part: usize) -> __m512 {
    let (scales, list) = (floats(address.floats(0)), address.factors(part));
    let factors = match const { TILINGS[TYPE].factors } {
        Factors::None => return scales,
        Factors::HalfNibbles => _mm512_and_si512(factors(list), _mm512_set1_epi32(15)),
        _ => factors(list),
    };
    _mm512_mul_ps(scales, _mm512_cvtepi32_ps(factors))
}

/// For a type with minimums. The K types subtract theirs.
#[inline(always)]
unsafe fn offsets<const TYPE: usize>(address: TileAddress<TYPE>, part: usize) -> __m512 {
    let minimums = floats(address.floats(1));
    let factors = match const { TILINGS[TYPE].factors } {
        Factors::None => return minimums,
        Factors::HalfNibbles => {
            let high = _mm512_srli_epi32::<4>(factors(address.factors(part)));
            _mm512_and_si512(high, _mm512_set1_epi32(15))
        }
        _ => factors(address.factors(1)),
    };
    _mm512_fnmadd_ps(minimums, _mm512_cvtepi32_ps(factors), _mm512_setzero_ps())
}

/// Signed values become unsigned by a flip of their sign bit, which adds 128.
#[inline(always)]
unsafe fn step_codes<const TYPE: usize>(address: TileAddress<TYPE>, step: usize) -> __m512i {
    let tiling = const { TILINGS[TYPE] };
    let sign_bit = _mm512_set1_epi8(i8::MIN);
    if tiling.bits == 8 {
        // The shuffle undoes the tile's order of bytes.
        let in_order = _mm512_set4_epi32(0x0f0d_0e0c, 0x0b09_0a08, 0x0705_0604, 0x0301_0200);
        let line = _mm512_shuffle_epi8(_mm512_loadu_si512(address.line(step).cast()), in_order);
        return _mm512_xor_si512(line, sign_bit);
    }
    let [low, high] = tiling.fields(step);
    let codes = field(address, low, 0);
    if matches!(tiling.codes, Codes::Indexed) {
        let table = _mm512_broadcast_i32x4(_mm_loadu_si128(iq4::VALUES.as_ptr().cast()));
        return _mm512_shuffle_epi8(_mm512_xor_si512(table, sign_bit), codes);
    }
    match high.width {
        0 => codes,
        _ => _mm512_or_si512(codes, field(address, high, low.width)),
    }
}

/// Some bits of each byte of a line, moved to start at the bit `to`.
#[inline(always)]
unsafe fn field<const TYPE: usize>(
    address: TileAddress<TYPE>,
    Field { line, shift, width }: Field,
    to: usize,
) -> __m512i {
    let line = _mm512_loadu_si512(address.line(line).cast());
    let moved = _mm512_rolv_epi32(line, _mm512_set1_epi32(to as i32 - shift as i32));
    _mm512_and_si512(moved, _mm512_set1_epi8(((1 << width) - 1) << to))
}
