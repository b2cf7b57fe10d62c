//! Quantised weights in panels. Every GGUF type becomes the same thing, with no loss:
//! `weight = scale * code + offset`, for sixteen outputs side by side.
//!
//! A panel is a run of *blocks*, one for each block of the file's rows. A block is:
//!
//! - 16 f16 scales, then 16 f16 minimums if the type has them;
//! - a *tile* for each 32 inputs. A tile starts with its [`Factors`], 16 bytes to a list. Then come
//!   lines of `[output][4 bytes]`, in which a *step* is four inputs. 8-bit codes take a line a
//!   step. Other codes have their low two or four bits in as many lines, and then a line for each
//!   further bit.

use half::f16;

use super::LANES;
use super::blocks::{self, Piece};
use crate::weights::encoding::Encoding;
use crate::weights::iq4;

pub const TILE: usize = 32;
pub const STEPS: usize = TILE / 4;
pub const LINE: usize = 4 * LANES;
/// Where each input of a step of 8-bit codes stands, so that a shift or a mask widens a pair.
const BYTE_ORDER: [usize; 4] = [0, 2, 1, 3];

/// The whole numbers that a tile multiplies its block's scale and minimum by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Factors {
    /// The block is one tile.
    None,
    Scale,
    ScaleAndMinimum,
    /// One on the scale for each half of the tile.
    HalfScales,
    /// A byte for each half, with the factor on the scale in its low nibble and the one on the
    /// minimum in its high nibble.
    HalfNibbles,
}

/// What a code stands for, before it is scaled.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Codes {
    /// Itself, less the middle code. 8-bit codes are stored with their sign.
    Centred,
    /// Itself, and the block's minimum is the offset.
    FromMinimum,
    /// An entry of [`iq4::VALUES`].
    Indexed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tiling {
    pub bits: usize,
    pub factors: Factors,
    pub codes: Codes,
}

/// Where some bits of a step's codes are: in which line, and from which bit of each byte.
#[derive(Clone, Copy)]
pub struct Field {
    pub line: usize,
    pub shift: usize,
    pub width: usize,
}

impl Tiling {
    pub const fn of(encoding: Encoding) -> Option<Self> {
        let (bits, factors, codes) = match encoding {
            Encoding::Q8_0 => (8, Factors::None, Codes::Centred),
            Encoding::Q4_0 => (4, Factors::None, Codes::Centred),
            Encoding::Q4_1 => (4, Factors::None, Codes::FromMinimum),
            Encoding::Q5_0 => (5, Factors::None, Codes::Centred),
            Encoding::Q5_1 => (5, Factors::None, Codes::FromMinimum),
            Encoding::Q2K => (2, Factors::HalfNibbles, Codes::FromMinimum),
            Encoding::Q3K => (3, Factors::HalfScales, Codes::Centred),
            Encoding::Q4K => (4, Factors::ScaleAndMinimum, Codes::FromMinimum),
            Encoding::Q5K => (5, Factors::ScaleAndMinimum, Codes::FromMinimum),
            Encoding::Q6K => (6, Factors::HalfScales, Codes::Centred),
            Encoding::Iq4Nl => (4, Factors::None, Codes::Indexed),
            Encoding::Iq4Xs => (4, Factors::Scale, Codes::Indexed),
            _ => return None,
        };
        Some(Self { bits, factors, codes })
    }

    /// Tiles in a block.
    pub const fn tiles(self) -> usize {
        if matches!(self.factors, Factors::None) { 1 } else { 8 }
    }

    /// How many runs of a tile's inputs have a scale of their own.
    pub const fn parts(self) -> usize {
        if matches!(self.factors, Factors::HalfScales | Factors::HalfNibbles) { 2 } else { 1 }
    }

    pub const fn has_minimums(self) -> bool {
        matches!(self.codes, Codes::FromMinimum)
    }

    /// Whether a code stands for any byte, with its sign.
    pub const fn has_wide_codes(self) -> bool {
        self.bits == 8 || matches!(self.codes, Codes::Indexed)
    }

    pub const fn header_bytes(self) -> usize {
        if self.has_minimums() { 4 * LANES } else { 2 * LANES }
    }

    pub const fn factor_bytes(self) -> usize {
        match self.factors {
            Factors::None => 0,
            Factors::Scale => LANES,
            _ => 2 * LANES,
        }
    }

    pub const fn tile_bytes(self) -> usize {
        self.factor_bytes() + self.bits * LINE
    }

    pub const fn block_bytes(self) -> usize {
        self.header_bytes() + self.tiles() * self.tile_bytes()
    }

    pub const fn block_inputs(self) -> usize {
        self.tiles() * TILE
    }

    pub fn panel_bytes(self, inputs: usize) -> usize {
        inputs / self.block_inputs() * self.block_bytes()
    }

    /// The low and the high bits of a step's codes, under 8 bits. The high ones may be none.
    #[inline(always)]
    pub const fn fields(self, step: usize) -> [Field; 2] {
        let low = if self.bits < 4 { 2 } else { 4 };
        let high = self.bits - low;
        [
            Field { line: step * low / 8, shift: step * low % 8, width: low },
            Field { line: low + step * high / 8, shift: step * high % 8, width: high },
        ]
    }

    /// Writes a row, as the file has it, into one lane of a panel. This tiling is the type's own,
    /// or one with more bits for the same values.
    pub fn pack(self, encoding: Encoding, panel: &mut [u8], lane: usize, row: &[u8]) {
        // A loop that is compiled for one type runs several times as fast.
        macro_rules! in_own_tiling {
            ($($name:ident)*) => {$(
                let own = const { Tiling::of(Encoding::$name).expect("it is quantised") };
                if encoding == Encoding::$name && self == own {
                    return own.pack_blocks(Encoding::$name, panel, lane, row);
                }
            )*};
        }
        in_own_tiling!(Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q2K Q3K Q4K Q5K Q6K Iq4Nl Iq4Xs);
        self.pack_blocks(encoding, panel, lane, row);
    }

    #[inline(always)]
    fn pack_blocks(self, encoding: Encoding, panel: &mut [u8], lane: usize, row: &[u8]) {
        let own = Self::of(encoding).unwrap_or(self);
        let stored_blocks = row.chunks_exact(encoding.bytes(self.block_inputs()));
        for (block, stored) in panel.chunks_exact_mut(self.block_bytes()).zip(stored_blocks) {
            let (header, tiles) = block.split_at_mut(self.header_bytes());
            let floats = blocks::header(encoding, stored).chunks(2);
            for (target, float) in header.chunks_exact_mut(2 * LANES).zip(floats) {
                target[2 * lane..][..2].copy_from_slice(float);
            }
            for (index, tile) in tiles.chunks_exact_mut(self.tile_bytes()).enumerate() {
                let mut piece = blocks::piece(encoding, stored, index);
                if own != self {
                    piece.codes = piece.codes.map(|code| self.widened(own, code));
                }
                self.write_piece(tile, lane, &piece);
            }
        }
    }

    fn widened(self, from: Self, code: u8) -> u8 {
        match from.codes {
            Codes::Indexed => iq4::VALUES[usize::from(code)].cast_unsigned(),
            _ => code + (1 << (self.bits - 1)) - (1 << (from.bits - 1)),
        }
    }

    #[inline(always)]
    fn write_piece(self, tile: &mut [u8], lane: usize, piece: &Piece) {
        let (factors, lines) = tile.split_at_mut(self.factor_bytes());
        for (target, factor) in factors.chunks_exact_mut(LANES).zip(piece.factors) {
            target[lane] = factor;
        }
        let mut words = [0u32; STEPS];
        for (step, codes) in piece.codes.as_chunks::<4>().0.iter().enumerate() {
            if self.bits == 8 {
                words[step] = u32::from_le_bytes(BYTE_ORDER.map(|input| codes[input]));
                continue;
            }
            let mut codes = u32::from_le_bytes(*codes);
            for Field { line, shift, width } in self.fields(step) {
                words[line] |= (codes & (0x0101_0101 * ((1 << width) - 1))) << shift;
                codes >>= width;
            }
        }
        for (line, word) in lines.chunks_exact_mut(LINE).zip(words) {
            line[4 * lane..][..4].copy_from_slice(&word.to_le_bytes());
        }
    }

    /// The whole number that one weight's scale multiplies.
    #[inline(always)]
    pub fn code(self, tile: &[u8], lane: usize, input: usize) -> i16 {
        let byte = |line: usize, at: usize| tile[self.factor_bytes() + line * LINE + 4 * lane + at];
        let (step, at) = (input / 4, input % 4);
        if self.bits == 8 {
            return byte(step, BYTE_ORDER[at]).cast_signed().into();
        }
        let read = |field: Field| match field.width {
            0 => 0,
            width => byte(field.line, at) >> field.shift & ((1 << width) - 1),
        };
        let [low, high] = self.fields(step);
        let code = read(low) | read(high) << low.width;
        match self.codes {
            Codes::Indexed => iq4::VALUES[usize::from(code)].into(),
            _ => code.into(),
        }
    }

    /// `(scale, offset)` for the first or the second half of a tile.
    #[inline(always)]
    pub fn scaling(self, header: &[u8], tile: &[u8], lane: usize, half: usize) -> (f32, f32) {
        let float = |at: usize| f16::from_le_bytes([header[2 * at], header[2 * at + 1]]).to_f32();
        let factor = |list: usize| tile[list * LANES + lane];
        // The K types subtract their minimums.
        let (on_scale, on_minimum) = match self.factors {
            Factors::None => (1.0, 1.0),
            Factors::Scale => (factor(0).cast_signed().into(), 0.0),
            Factors::ScaleAndMinimum => (factor(0).cast_signed().into(), -f32::from(factor(1))),
            Factors::HalfScales => (factor(half).cast_signed().into(), 0.0),
            Factors::HalfNibbles => (f32::from(factor(half) & 15), -f32::from(factor(half) >> 4)),
        };
        let scale = float(lane) * on_scale;
        let offset = match self.codes {
            Codes::FromMinimum => float(LANES + lane) * on_minimum,
            Codes::Centred if self.bits < 8 => -scale * (1 << (self.bits - 1)) as f32,
            _ => 0.0,
        };
        (scale, offset)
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
