//! Vector arithmetic whose order of operations is fixed, and which the compiler can vectorise.

/// Adding this rounds a small float to a whole number, which then stands in its lowest bits.
pub const ROUNDER: f32 = 1.5 * (1 << 23) as f32;

const WIDTH: usize = 16;

/// `e^x` within 3e-7 relative. Below -60 it is 0, so that no subnormal slows later products.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    // ln 2 in two parts, the first short enough for its multiples to be exact.
    const LN_2_HEAD: f32 = 355.0 / 512.0;
    const LN_2_TAIL: f32 = (std::f64::consts::LN_2 - 355.0 / 512.0) as f32;
    let bounded = if x > 88.0 { 88.0 } else { x };
    let rounded = bounded * std::f32::consts::LOG2_E + ROUNDER;
    let twos = rounded - ROUNDER;
    let rest = bounded - twos * LN_2_HEAD - twos * LN_2_TAIL;
    let series = [120.0, 24.0, 6.0, 2.0, 1.0, 1.0]
        .iter()
        .fold(1.0 / 720.0, |sum, factorial| sum * rest + 1.0 / factorial);
    let power = f32::from_bits(rounded.to_bits().wrapping_add(127) << 23);
    if x < -60.0 { 0.0 } else { series * power }
}

#[inline(always)]
pub fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    Silu,
    /// In its approximation by tanh.
    Gelu,
    Sigmoid,
}

impl Activation {
    /// Multiplies each gate's activation by its value, and leaves that in place of the gate.
    #[inline(always)]
    pub fn gate(self, gates: &mut [f32], values: &[f32]) {
        let pairs = gates.iter_mut().zip(values);
        match self {
            Self::Silu => pairs.for_each(|(gate, value)| *gate = silu(*gate) * value),
            Self::Gelu => pairs.for_each(|(gate, value)| *gate = gelu(*gate) * value),
            Self::Sigmoid => pairs.for_each(|(gate, value)| *gate = sigmoid(*gate) * value),
        }
    }
}

#[inline(always)]
pub fn silu(x: f32) -> f32 {
    x * sigmoid(x)
}

/// `(1 + tanh(y)) / 2` is `sigmoid(2 y)`.
#[inline(always)]
fn gelu(x: f32) -> f32 {
    const TWICE_ROOT_OF_2_OVER_PI: f32 = 1.595_769;
    x * sigmoid(TWICE_ROOT_OF_2_OVER_PI * (x + 0.044_715 * x * x * x))
}

/// `cap * tanh(x / cap)`
#[inline(always)]
pub fn soft_cap(x: f32, cap: f32) -> f32 {
    cap * (2.0 * sigmoid(2.0 / cap * x) - 1.0)
}

/// Folds every sixteenth value into one lane, then the lanes together.
#[inline(always)]
fn reduce(values: &[f32], start: f32, merge: impl Fn(f32, f32) -> f32) -> f32 {
    let mut lanes = [start; WIDTH];
    let (chunks, rest) = values.as_chunks::<WIDTH>();
    for chunk in chunks {
        for lane in 0..WIDTH {
            lanes[lane] = merge(lanes[lane], chunk[lane]);
        }
    }
    rest.iter().chain(&lanes).fold(start, |total, &value| merge(total, value))
}

/// Ignores NaN.
#[inline(always)]
pub fn max(values: &[f32]) -> f32 {
    reduce(values, f32::NEG_INFINITY, |best, value| if value > best { value } else { best })
}

#[inline(always)]
pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    let mut lanes = [0.0; WIDTH];
    let ((a_chunks, a_rest), (b_chunks, b_rest)) = (a.as_chunks::<WIDTH>(), b.as_chunks::<WIDTH>());
    for (a, b) in a_chunks.iter().zip(b_chunks) {
        for lane in 0..WIDTH {
            lanes[lane] += a[lane] * b[lane];
        }
    }
    a_rest.iter().zip(b_rest).map(|(a, b)| a * b).chain(lanes).sum()
}

/// `totals += weight * values`
#[inline(always)]
pub fn add_scaled(totals: &mut [f32], weight: f32, values: &[f32]) {
    totals.iter_mut().zip(values).for_each(|(total, value)| *total += weight * value);
}

/// Replaces each score with `e^(score - max)`, and returns the max and the new sum.
#[inline(always)]
pub fn exponentiate(scores: &mut [f32]) -> (f32, f32) {
    let max = max(scores);
    for score in scores.iter_mut() {
        *score = exp(*score - max);
    }
    (max, reduce(scores, 0.0, |sum, value| sum + value))
}

/// Of the softmax, with entropy in nats. Both are NaN if a logit is.
#[inline(always)]
pub fn entropy_and_top_probability(logits: &[f32]) -> (f32, f32) {
    let mut weights = logits.to_vec();
    let (max, total) = exponentiate(&mut weights);
    (total.ln() + max - dot(&weights, logits) / total, total.recip())
}

#[inline(always)]
pub fn inverse_rms(values: &[f32], eps: f32) -> f32 {
    (dot(values, values) / values.len() as f32 + eps).sqrt().recip()
}

/// RMS norm in place.
#[inline(always)]
pub fn rms_norm(values: &mut [f32], weight: &[f32], eps: f32) {
    let scale = inverse_rms(values, eps);
    values.iter_mut().zip(weight).for_each(|(value, weight)| *value = *value * scale * weight);
}

/// RMS norm with no weight.
pub fn unit_rms(values: &[f32]) -> Vec<f32> {
    let scale = inverse_rms(values, 1e-6);
    values.iter().map(|value| value * scale).collect()
}
