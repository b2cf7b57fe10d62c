//! Quantising floats as a model loads. Q4_0 and Q8_0 need no search, and their bytes are ggml's own.

use half::f16;

use super::encoding::Encoding;
use super::k_quants;
use crate::base::isa::Isa;

const BLOCK: usize = 32;

/// One row, or `None` for any other pair of types.
pub fn quantise(row: &[u8], from: Encoding, to: Encoding) -> Option<Vec<u8>> {
    match to {
        _ if from.is_quantised() => None,
        Encoding::Q4_0 | Encoding::Q8_0 => Some(in_small_blocks(row, from, to)),
        Encoding::Q4K | Encoding::Q6K => Some(in_large_blocks(&from.widen(row), to)),
        _ => None,
    }
}

fn in_large_blocks(row: &[f32], to: Encoding) -> Vec<u8> {
    let (isa, mut blocks) = (Isa::best(), vec![0; to.bytes(row.len())]);
    isa.vectorise(
        #[inline(always)]
        || {
            let targets = blocks.chunks_exact_mut(to.bytes(k_quants::BLOCK));
            for (values, block) in row.as_chunks().0.iter().zip(targets) {
                match to {
                    Encoding::Q4K => k_quants::q4_k(isa, values, block),
                    _ => k_quants::q6_k(isa, values, block),
                }
            }
        },
    );
    blocks
}

fn in_small_blocks(row: &[u8], from: Encoding, to: Encoding) -> Vec<u8> {
    let widened = if from == Encoding::Bf16 { Vec::new() } else { from.widen(row) };
    let mut blocks = vec![0; to.bytes(row.len() / from.bytes(1))];
    Isa::best().vectorise(
        #[inline(always)]
        || {
            for (index, block) in blocks.chunks_exact_mut(to.bytes(BLOCK)).enumerate() {
                let mut values = [0.0; BLOCK];
                if from == Encoding::Bf16 {
                    let stored = row[2 * BLOCK * index..][..2 * BLOCK].as_chunks::<2>().0;
                    for (value, bytes) in values.iter_mut().zip(stored) {
                        *value = f32::from_bits(u32::from(u16::from_le_bytes(*bytes)) << 16);
                    }
                } else {
                    values.copy_from_slice(&widened[BLOCK * index..][..BLOCK]);
                }
                let (header, codes) = block.split_at_mut(2);
                let scale =
                    if to == Encoding::Q4_0 { q4_0(&values, codes) } else { q8_0(&values, codes) };
                header.copy_from_slice(&f16::from_f32(scale).to_le_bytes());
            }
        },
    );
    blocks
}

/// Magnitudes order as their bits do, and comparing whole numbers vectorises.
#[inline(always)]
fn largest_magnitude(values: &[f32; BLOCK]) -> f32 {
    f32::from_bits(values.iter().fold(0, |most, value| value.abs().to_bits().max(most)))
}

#[inline(always)]
fn inverse(scale: f32) -> f32 {
    if scale == 0.0 { 0.0 } else { scale.recip() }
}

/// As `value as i32` within the bounds, but in one instruction for a whole vector.
#[inline(always)]
fn truncate(value: f32, lowest: f32, highest: f32) -> i32 {
    let raised = if value > lowest { value } else { lowest };
    let bounded = if raised < highest { raised } else { highest };
    // SAFETY: it lies between the bounds, since a NaN fails the first comparison.
    unsafe { bounded.to_int_unchecked() }
}

/// The first value of the largest magnitude gets the code 0, which stands for -8.
#[inline(always)]
fn q4_0(values: &[f32; BLOCK], bytes: &mut [u8]) -> f32 {
    let largest = largest_magnitude(values);
    let has = |wanted: f32| values.iter().fold(false, |found, &value| found | (value == wanted));
    let extreme = match (has(largest), has(-largest)) {
        (true, true) if largest > 0.0 => {
            *values.iter().find(|value| value.abs() == largest).unwrap_or(&largest)
        }
        (false, true) => -largest,
        _ => largest,
    };
    let scale = extreme / -8.0;
    let (inverse, mut codes) = (inverse(scale), [0; BLOCK]);
    for (code, value) in codes.iter_mut().zip(values) {
        *code = truncate(value * inverse + 8.5, 0.0, 15.0);
    }
    for (at, byte) in bytes[..BLOCK / 2].iter_mut().enumerate() {
        *byte = (codes[at] | codes[BLOCK / 2 + at] << 4) as u8;
    }
    scale
}

#[inline(always)]
fn q8_0(values: &[f32; BLOCK], bytes: &mut [u8]) -> f32 {
    let scale = largest_magnitude(values) / 127.0;
    let inverse = inverse(scale);
    for (byte, value) in bytes[..BLOCK].iter_mut().zip(values) {
        // Adding just under a half, away from zero, rounds as `f32::round` does.
        let scaled = value * inverse;
        *byte = truncate(scaled + 0.5f32.next_down().copysign(scaled), -128.0, 127.0) as u8;
    }
    scale
}

// On Arm, candle's own Q8_0 rounds ties in another way than ggml's plain loop does.
#[cfg(target_arch = "x86_64")]
#[test]
fn the_bytes_are_those_of_the_plain_way_even_with_ties_and_zeros() {
    let mut random = fastrand::Rng::with_seed(0);
    let smooth: Vec<f32> = (0..4096).map(|_| (random.f32() - 0.5).powi(3)).collect();
    let tied: Vec<f32> = (0..4096).map(|_| random.i32(-4..=4) as f32 * 63.5).collect();
    let values = [smooth, tied, vec![0.0; BLOCK]].concat();
    for from in [Encoding::Bf16, Encoding::F16, Encoding::F32] {
        let row = from.encode(values.clone()).unwrap();
        for to in [Encoding::Q4_0, Encoding::Q8_0] {
            assert!(
                quantise(&row, from, to).unwrap() == to.encode(from.widen(&row)).unwrap(),
                "{from:?} to {to:?}"
            );
        }
    }
}
