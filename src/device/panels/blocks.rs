//! Reading one block of a GGUF row. The layouts here are ggml's.

use super::tiles::TILE;
use crate::weights::encoding::Encoding;
use crate::weights::iq4;

/// 32 weights of one output.
pub struct Piece {
    pub codes: [u8; TILE],
    /// As [`super::tiles`] describes them.
    pub factors: [u8; 2],
}

/// A block's f16 scale and, if the type has one, its f16 minimum after that.
#[inline(always)]
pub fn header(encoding: Encoding, block: &[u8]) -> &[u8] {
    match encoding {
        Encoding::Q2K => &block[block.len() - 4..],
        Encoding::Q3K | Encoding::Q6K => &block[block.len() - 2..],
        _ => block,
    }
}

#[inline(always)]
pub fn piece(encoding: Encoding, block: &[u8], tile: usize) -> Piece {
    match encoding {
        Encoding::Q8_0 => Piece { codes: each_code(|at| block[2 + at]), factors: [0; 2] },
        Encoding::Q4_0 | Encoding::Q5_0 | Encoding::Iq4Nl => small_block(&block[2..]),
        Encoding::Q4_1 | Encoding::Q5_1 => small_block(&block[4..]),
        Encoding::Iq4Xs => Piece {
            factors: [iq4::xs_factor(block, tile).cast_unsigned(), 0],
            ..small_block(&block[8 + 16 * tile..][..16])
        },
        Encoding::Q2K => Piece {
            codes: each_code(|at| two_bits(&block[16..], tile, at)),
            factors: [block[2 * tile], block[2 * tile + 1]],
        },
        Encoding::Q3K => q3_k(block, tile),
        Encoding::Q4K | Encoding::Q5K => q4_k_or_q5_k(&block[4..], tile),
        Encoding::Q6K => q6_k(block, tile),
        _ => unreachable!("{encoding:?} has no blocks"),
    }
}

/// Four bytes of fifth bits, if the type has them, and then sixteen of nibbles.
#[inline(always)]
fn small_block(body: &[u8]) -> Piece {
    let (high, low) = body.split_at(body.len() - 16);
    let fifth = |at: usize| high.get(at / 8).map_or(0, |bits| bits >> (at % 8) & 1);
    let codes = each_code(|at| low[at % 16] >> (at / 16 * 4) & 15 | fifth(at) << 4);
    Piece { codes, factors: [0; 2] }
}

/// Four tiles share each run of 32 bytes.
#[inline(always)]
fn two_bits(bytes: &[u8], tile: usize, at: usize) -> u8 {
    bytes[tile / 4 * TILE..][..TILE][at] >> (tile % 4 * 2) & 3
}

#[inline(always)]
fn q3_k(block: &[u8], tile: usize) -> Piece {
    let (third_bits, low, packed) = (&block[..32], &block[32..96], &block[96..108]);
    let factor = |half: usize| {
        let low = packed[half % 8] >> (half / 8 * 4) & 15;
        let high = packed[8 + half % 4] >> (half / 4 * 2) & 3;
        (high << 4 | low).wrapping_sub(32)
    };
    Piece {
        codes: each_code(|at| two_bits(low, tile, at) | (third_bits[at] >> tile & 1) << 2),
        factors: [factor(2 * tile), factor(2 * tile + 1)],
    }
}

#[inline(always)]
fn q4_k_or_q5_k(body: &[u8], tile: usize) -> Piece {
    // Sixteen 6-bit factors are packed into twelve bytes.
    let (packed, rest) = body.split_at(12);
    let factor = |kind: usize| match tile {
        0..4 => packed[tile + 4 * kind] & 63,
        _ => packed[tile + 4] >> (4 * kind) & 15 | packed[tile - 4 + 4 * kind] >> 6 << 4,
    };
    let (high, low) = rest.split_at(rest.len() - 128);
    let (high, low) = (high.first_chunk().unwrap_or(&[0; TILE]), &low[tile / 2 * TILE..][..TILE]);
    let codes = each_code(|at| low[at] >> (tile % 2 * 4) & 15 | (high[at] >> tile & 1) << 4);
    Piece { codes, factors: [factor(0), factor(1)] }
}

#[inline(always)]
fn q6_k(block: &[u8], tile: usize) -> Piece {
    let low = &block[tile / 4 * 64 + tile % 2 * 32..][..TILE];
    let codes =
        each_code(|at| low[at] >> (tile % 4 / 2 * 4) & 15 | two_bits(&block[128..], tile, at) << 4);
    Piece { codes, factors: [block[192 + 2 * tile], block[193 + 2 * tile]] }
}

/// Unlike `array::from_fn`, this is always inlined, so the loop is vectorised.
#[inline(always)]
fn each_code(code: impl Fn(usize) -> u8) -> [u8; TILE] {
    let mut codes = [0; TILE];
    for (at, own) in codes.iter_mut().enumerate() {
        *own = code(at);
    }
    codes
}
