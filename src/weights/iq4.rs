//! GGUF's IQ4_NL and IQ4_XS, which candle does not know. A 4-bit code is an index into a table of
//! unevenly spaced values, and every 32 weights share a scale.

use half::f16;

/// The value of each code, as ggml defines them.
pub const VALUES: [i8; 16] =
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
const GROUP: usize = 32;
/// An f16 scale, and one group's codes.
const NL_BYTES: usize = 18;
/// An f16 scale, six bytes of factors on it, and eight groups' codes.
const XS_BYTES: usize = 136;

/// The factor on an IQ4_XS block's scale for one of its eight groups.
pub fn xs_factor(block: &[u8], group: usize) -> i8 {
    let high = block[2 + group / 4] >> (group % 4 * 2) & 3;
    let low = block[4 + group / 2] >> (group % 2 * 4) & 15;
    (high << 4 | low).cast_signed() - 32
}

fn scale_of(block: &[u8]) -> f32 {
    f16::from_le_bytes([block[0], block[1]]).to_f32()
}

/// The low nibbles of sixteen bytes come first, and then the high ones.
fn decode_group(codes: &[u8], scale: f32) -> [f32; GROUP] {
    std::array::from_fn(|at| {
        let code = codes[at % 16] >> (at / 16 * 4) & 15;
        scale * f32::from(VALUES[usize::from(code)])
    })
}

pub fn decode_nl(bytes: &[u8]) -> Vec<f32> {
    let blocks = bytes.chunks_exact(NL_BYTES);
    blocks.flat_map(|block| decode_group(&block[2..], scale_of(block))).collect()
}

pub fn decode_xs(bytes: &[u8]) -> Vec<f32> {
    let mut values = Vec::new();
    for block in bytes.chunks_exact(XS_BYTES) {
        for (group, codes) in block[8..].chunks_exact(GROUP / 2).enumerate() {
            values
                .extend(decode_group(codes, scale_of(block) * f32::from(xs_factor(block, group))));
        }
    }
    values
}

fn largest(values: &[f32]) -> f32 {
    values.iter().fold(f32::MIN_POSITIVE, |most, value| most.max(value.abs()))
}

fn encode_group(values: &[f32], scale: f32) -> [u8; GROUP / 2] {
    let nearest = |value: f32| {
        let distance = |code: &u8| (scale * f32::from(VALUES[usize::from(*code)]) - value).abs();
        (0..16).min_by(|a, b| distance(a).total_cmp(&distance(b))).unwrap_or(0)
    };
    std::array::from_fn(|at| nearest(values[at]) | nearest(values[GROUP / 2 + at]) << 4)
}

/// The encoders are for synthetic weights, so they take the first scale that fits.
pub fn encode_nl(values: &[f32]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for group in values.chunks_exact(GROUP) {
        let scale = f16::from_f32(largest(group) / 127.0);
        bytes.extend(scale.to_le_bytes());
        bytes.extend(encode_group(group, scale.to_f32()));
    }
    bytes
}

pub fn encode_xs(values: &[f32]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for block in values.chunks_exact(8 * GROUP) {
        let scale = f16::from_f32(largest(block) / 127.0 / 31.0);
        let mut factors = [0u8; 6];
        let mut codes = Vec::new();
        for (index, group) in block.chunks_exact(GROUP).enumerate() {
            let factor = (31.0 * largest(group) / largest(block)).ceil().min(31.0);
            let stored = factor as u8 + 32;
            factors[index / 4] |= stored >> 4 << (index % 4 * 2);
            factors[2 + index / 2] |= (stored & 15) << (index % 2 * 4);
            codes.extend(encode_group(group, scale.to_f32() * factor));
        }
        bytes.extend(scale.to_le_bytes());
        bytes.extend(factors);
        bytes.extend(codes);
    }
    bytes
}
