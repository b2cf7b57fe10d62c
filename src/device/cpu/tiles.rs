//! Quantised weights in panels. Every GGUF type becomes the same thing, with no loss:
//! `weight = scale * code + offset`, for sixteen outputs side by side.
//!
//! A panel is a run of *blocks*, one for each block of the file's rows. A block is:
//!
//! - 16 f16 scales, then 16 f16 minimums if the type has them;
//! - a *tile* for each 32 inputs. A K type's tile starts with 32 bytes: a factor on the scale for
//!   each output, then one on the minimum (Q6_K: on the scale of the last 16 inputs). Then come
//!   lines of `[output][4 bytes]`, in which a *step* is four inputs. 8-bit codes take a line a
//!   step. Others take four lines of two steps' low nibbles, then a line for each further bit.

use half::f16;

use super::lanes::LANES;
use crate::weights::encoding::Encoding;

pub const TILE: usize = 32;
pub const STEPS: usize = TILE / 4;
pub const LINE: usize = 4 * LANES;
/// Where each input of a step of 8-bit codes stands, so that a shift or a mask widens a pair.
const BYTE_ORDER: [usize; 4] = [0, 2, 1, 3];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tiling {
    pub bits: usize,
    /// Tiles in a block: 8 for the K types, which have factors.
    pub tiles: usize,
    /// Without minimums, the middle code stands for zero.
    pub has_minimums: bool,
}

/// One output's share of a tile.
struct Piece {
    codes: [u8; TILE],
    factors: [u8; 2],
}

impl Tiling {
    pub const fn of(encoding: Encoding) -> Option<Self> {
        let (bits, tiles, has_minimums) = match encoding {
            Encoding::F32 | Encoding::F16 | Encoding::Bf16 => return None,
            Encoding::Q8_0 => (8, 1, false),
            Encoding::Q4_0 => (4, 1, false),
            Encoding::Q4_1 => (4, 1, true),
            Encoding::Q5_0 => (5, 1, false),
            Encoding::Q5_1 => (5, 1, true),
            Encoding::Q4K => (4, 8, true),
            Encoding::Q5K => (5, 8, true),
            Encoding::Q6K => (6, 8, false),
        };
        Some(Self { bits, tiles, has_minimums })
    }

    pub const fn header_bytes(self) -> usize {
        if self.has_minimums { 4 * LANES } else { 2 * LANES }
    }

    pub const fn factor_bytes(self) -> usize {
        if self.tiles > 1 { 2 * LANES } else { 0 }
    }

    pub const fn tile_bytes(self) -> usize {
        self.factor_bytes() + self.bits * LINE
    }

    pub const fn block_bytes(self) -> usize {
        self.header_bytes() + self.tiles * self.tile_bytes()
    }

    pub fn panel_bytes(self, inputs: usize) -> usize {
        inputs / (self.tiles * TILE) * self.block_bytes()
    }

    /// Writes a row, as the file has it, into one lane of a panel.
    pub fn pack(self, encoding: Encoding, panel: &mut [u8], lane: usize, row: &[u8]) {
        let stored_blocks = row.chunks_exact(encoding.bytes(self.tiles * TILE));
        for (block, stored) in panel.chunks_exact_mut(self.block_bytes()).zip(stored_blocks) {
            let (header, tiles) = block.split_at_mut(self.header_bytes());
            // Q6_K alone keeps its scale at the end.
            let halves = if self.bits == 6 { &stored[stored.len() - 2..] } else { stored };
            for (target, half) in header.chunks_exact_mut(2 * LANES).zip(halves.chunks(2)) {
                target[2 * lane..][..2].copy_from_slice(half);
            }
            for (index, tile) in tiles.chunks_exact_mut(self.tile_bytes()).enumerate() {
                self.write_piece(tile, lane, &self.read_piece(stored, index));
            }
        }
    }

    /// The layouts read here are ggml's.
    fn read_piece(self, stored: &[u8], tile: usize) -> Piece {
        let codes = |code: &dyn Fn(usize) -> u8| std::array::from_fn(code);
        let body = &stored[self.header_bytes() / LANES..];
        match (self.bits, self.tiles) {
            (8, _) => Piece { codes: codes(&|at| body[at]), factors: [0; 2] },
            (_, 1) => {
                let (high, low) = body.split_at(body.len() - 16);
                let fifth = |at: usize| high.get(at / 8).map_or(0, |bits| bits >> (at % 8) & 1);
                let codes = codes(&|at| low[at % 16] >> (at / 16 * 4) & 15 | fifth(at) << 4);
                Piece { codes, factors: [0; 2] }
            }
            (6, _) => {
                let (half, quarter) = (tile / 4, tile % 4);
                let (low, high) =
                    (&stored[half * 64 + quarter % 2 * 32..], &stored[128 + half * 32..]);
                let codes = codes(&|at| {
                    low[at] >> (quarter / 2 * 4) & 15 | (high[at] >> (quarter * 2) & 3) << 4
                });
                Piece { codes, factors: [stored[192 + 2 * tile], stored[193 + 2 * tile]] }
            }
            _ => {
                // Sixteen 6-bit factors are packed into twelve bytes.
                let (packed, rest) = body.split_at(12);
                let factors = [0, 1].map(|kind| match tile {
                    0..4 => packed[tile + 4 * kind] & 63,
                    _ => {
                        packed[tile + 4] >> (4 * kind) & 15 | packed[tile - 4 + 4 * kind] >> 6 << 4
                    }
                });
                let (high, low) = rest.split_at(rest.len() - 128);
                let fifth = |at: usize| high.get(at).map_or(0, |bits| bits >> tile & 1);
                let codes =
                    codes(&|at| low[tile / 2 * 32 + at] >> (tile % 2 * 4) & 15 | fifth(at) << 4);
                Piece { codes, factors }
            }
        }
    }

    fn write_piece(self, tile: &mut [u8], lane: usize, piece: &Piece) {
        let (factors, lines) = tile.split_at_mut(self.factor_bytes());
        for (target, factor) in factors.chunks_exact_mut(LANES).zip(piece.factors) {
            target[lane] = factor;
        }
        let mut words = [0u32; STEPS];
        for (step, codes) in piece.codes.as_chunks::<4>().0.iter().enumerate() {
            if self.bits == 8 {
                words[step] = u32::from_le_bytes(BYTE_ORDER.map(|input| codes[input]));
            } else {
                let (codes, bit) = (u32::from_le_bytes(*codes), step * (self.bits - 4));
                words[step / 2] |= (codes & 0x0f0f_0f0f) << (step % 2 * 4);
                words[4 + bit / 8] |= (codes >> 4 & 0x0303_0303) << (bit % 8);
            }
        }
        for (line, word) in lines.chunks_exact_mut(LINE).zip(words) {
            line[4 * lane..][..4].copy_from_slice(&word.to_le_bytes());
        }
    }

    /// One weight's code, from a tile.
    #[inline(always)]
    pub fn code(self, tile: &[u8], lane: usize, input: usize) -> i16 {
        let byte = |line: usize, at: usize| tile[self.factor_bytes() + line * LINE + 4 * lane + at];
        let (step, at) = (input / 4, input % 4);
        if self.bits == 8 {
            return byte(step, BYTE_ORDER[at]).cast_signed().into();
        }
        let (spare, bit) = (self.bits - 4, step * (self.bits - 4));
        let high =
            if spare > 0 { byte(4 + bit / 8, at) >> (bit % 8) & ((1 << spare) - 1) } else { 0 };
        (byte(step / 2, at) >> (step % 2 * 4) & 15 | high << 4).into()
    }

    /// `(scale, offset)` for the first or the second half of a tile.
    #[inline(always)]
    pub fn scaling(self, header: &[u8], tile: &[u8], lane: usize, half: usize) -> (f32, f32) {
        let float = |at: usize| f16::from_le_bytes([header[2 * at], header[2 * at + 1]]).to_f32();
        let factor = |kind: usize| f32::from(tile[kind * LANES + lane].cast_signed());
        let centred = |scale: f32| (scale, -scale * (1 << (self.bits - 1)) as f32);
        match (self.tiles, self.has_minimums) {
            _ if self.bits == 8 => (float(lane), 0.0),
            (1, false) => centred(float(lane)),
            (1, true) => (float(lane), float(LANES + lane)),
            (_, false) => centred(float(lane) * factor(half)),
            (_, true) => (float(lane) * factor(0), -float(LANES + lane) * factor(1)),
        }
    }

    /// Each tile of a panel, after its block's header.
    #[inline(always)]
    pub fn tiles_of(self, panel: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
        panel.chunks_exact(self.block_bytes()).flat_map(move |block| {
            let (header, tiles) = block.split_at(self.header_bytes());
            tiles.chunks_exact(self.tile_bytes()).map(move |tile| (header, tile))
        })
    }

    /// One output's weights.
    pub fn unpack(self, panel: &[u8], lane: usize) -> Vec<f32> {
        let mut weights = Vec::new();
        for (header, tile) in self.tiles_of(panel) {
            for half in 0..2 {
                let (scale, offset) = self.scaling(header, tile, lane, half);
                let codes = (0..TILE / 2).map(|at| self.code(tile, lane, half * TILE / 2 + at));
                weights.extend(codes.map(|code| scale * f32::from(code) + offset));
            }
        }
        weights
    }
}
