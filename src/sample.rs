//! Choosing a token from logits, with randomness keyed by seed, position and token.
//!
//! The argmax of `logit + temperature * Gumbel noise` is a draw from the softmax. The noise is a
//! hash, not a stream, so a draw does not depend on how many drafts came before it, and a head can
//! add the very noise that the full model will.

use crate::base::math;
use crate::weights::config::RecommendedSampling;

/// Below this the noise is lost in the logits' rounding, so the temperature counts as zero.
const GREEDY_BELOW: f32 = 1e-4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampler {
    pub temperature: f32,
    /// 0 keeps every token.
    pub top_k: usize,
    pub top_p: f32,
    pub seed: u64,
}

/// Sampling as a user or a model's files state it, with any part left open.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SamplingOptions {
    pub temperature: Option<f32>,
    pub top_k: Option<usize>,
    pub top_p: Option<f32>,
    pub seed: Option<u64>,
    /// Fill what is open from the model's recommendation, and not with greedy decoding's values.
    pub use_recommended: bool,
}

impl SamplingOptions {
    /// A model that is thinking gets its recommendation unless a temperature is given, because greedy
    /// reasoning tends to loop.
    pub fn sampler(self, recommended: Option<RecommendedSampling>, thinking: bool) -> Sampler {
        let is_wanted = self.use_recommended || thinking && self.temperature.is_none();
        let greedy = RecommendedSampling { temperature: 0.0, top_k: 0, top_p: 1.0 };
        let base = recommended.filter(|_| is_wanted).unwrap_or(greedy);
        Sampler {
            temperature: self.temperature.unwrap_or(base.temperature),
            top_k: self.top_k.unwrap_or(base.top_k),
            top_p: self.top_p.unwrap_or(base.top_p),
            // A fresh seed is short enough to type, and exact in JavaScript's numbers.
            seed: self.seed.unwrap_or_else(|| fastrand::u32(..).into()),
        }
    }
}

impl Sampler {
    pub const GREEDY: Self = Self { temperature: 0.0, top_k: 0, top_p: 1.0, seed: 0 };

    pub fn is_greedy(&self) -> bool {
        self.temperature < GREEDY_BELOW || self.top_k == 1 || self.top_p <= 0.0
    }

    /// The token to stand at `position`, or `None` if no logit is a finite number.
    pub fn pick(&self, logits: &[f32], position: usize) -> Option<u32> {
        let best = argmax(logits)?;
        if self.is_greedy() {
            return Some(best as u32);
        }
        let key = self.key(position);
        let mut winner = (f32::NEG_INFINITY, best as u32);
        let mut offer = |token: u32, logit: f32| {
            // Most tokens lose even with the most noise that their hash's leading zeros allow,
            // which spares the logarithms.
            let hash = mix(key ^ u64::from(token));
            let most_noise = (hash.leading_zeros() + 2) as f32 * std::f32::consts::LN_2;
            if logit + self.temperature * most_noise > winner.0 {
                let score = logit + self.temperature * gumbel(hash);
                if score > winner.0 {
                    winner = (score, token);
                }
            }
        };
        offer(best as u32, logits[best]);
        if self.top_k == 0 && self.top_p >= 1.0 {
            (0..).zip(logits).for_each(|(token, &logit)| offer(token, logit));
        } else {
            self.allowed(logits, logits[best])
                .into_iter()
                .for_each(|(token, logit)| offer(token, logit));
        }
        Some(winner.1)
    }

    /// Adds the noise of `position` to a head's logits.
    pub fn perturb(&self, tokens: impl Iterator<Item = u32>, logits: &mut [f32], position: usize) {
        if !self.is_greedy() {
            let key = self.key(position);
            for (token, logit) in tokens.zip(logits) {
                *logit += self.temperature * gumbel(mix(key ^ u64::from(token)));
            }
        }
    }

    /// What is added to one token's logit at `position`.
    pub fn noise(&self, token: u32, position: usize) -> f32 {
        let mut logit = [0.0];
        self.perturb([token].into_iter(), &mut logit, position);
        logit[0]
    }

    /// What the noise at a position is hashed from.
    pub fn key(&self, position: usize) -> u64 {
        mix(mix(self.seed) ^ position as u64)
    }

    /// Top-k, then the fewest of those that hold `top_p` of their probability.
    fn allowed(&self, logits: &[f32], max: f32) -> Vec<(u32, f32)> {
        let weight = |logit: f32| f64::from(math::exp((logit - max) / self.temperature));
        let (mut tokens, total): (Vec<_>, f64) = if self.top_k > 0 {
            let tokens = top(logits, self.top_k);
            let total = tokens.iter().map(|&(_, logit)| weight(logit)).sum();
            (tokens, total)
        } else {
            // Tokens under this floor cannot add up to `1 - top_p`, so they need no sorting.
            let floor = max + self.temperature * ((1.0 - self.top_p) / logits.len() as f32).ln();
            let count = logits.iter().filter(|&&logit| logit >= floor).count();
            let total =
                logits.iter().filter(|logit| !logit.is_nan()).map(|&logit| weight(logit)).sum();
            (top(logits, count), total)
        };
        let mut held = 0.0;
        tokens.retain(|&(_, logit)| {
            let needed = held < f64::from(self.top_p) * total;
            held += weight(logit);
            needed
        });
        tokens
    }
}

/// The first index of the largest value, unless none is finite.
pub fn argmax(values: &[f32]) -> Option<usize> {
    let max = math::max(values);
    values.iter().position(|&value| value == max && max.is_finite())
}

/// The `count` best tokens with their logits, best first. Ties go to the lower id.
pub fn top(logits: &[f32], count: usize) -> Vec<(u32, f32)> {
    let by_rank = |a: &(u32, f32), b: &(u32, f32)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
    let mut kept = Vec::new();
    let mut floor = f32::NEG_INFINITY;
    for (token, &logit) in (0..).zip(logits) {
        if logit > floor {
            kept.push((token, logit));
            if kept.len() > count.saturating_mul(2) {
                floor = kept.select_nth_unstable_by(count, by_rank).1.1;
                kept.truncate(count);
            }
        }
    }
    kept.sort_unstable_by(by_rank);
    kept.truncate(count);
    kept
}

/// One step of SplitMix64.
fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}

/// A small hash gives large noise: with `u = hash / 2^64`, the noise is at most `-ln u`.
fn gumbel(hash: u64) -> f32 {
    let uniform = ((hash >> 12) as f64 + 0.5) / (1u64 << 52) as f64;
    -(-(-uniform).ln_1p()).ln() as f32
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::assert_close;
    use crate::weights::config::Config;

    const PROBABILITIES: [f32; 4] = [0.1, 0.5, 0.15, 0.25];

    fn frequencies(temperature: f32, top_k: usize, top_p: f32) -> [f32; 4] {
        let (sampler, mut shares) = (Sampler { temperature, top_k, top_p, seed: 3 }, [0.0; 4]);
        for position in 0..20_000 {
            shares[sampler.pick(&PROBABILITIES.map(f32::ln), position).unwrap() as usize] +=
                1.0 / 20_000.0;
        }
        shares
    }

    #[test]
    fn draws_follow_the_softmax_within_top_k_and_top_p() {
        assert_close(&frequencies(1.0, 0, 1.0), &PROBABILITIES, 0.01);
        assert_close(&frequencies(0.5, 0, 1.0), &PROBABILITIES.map(|p| p * p / 0.345), 0.01);
        assert_close(&frequencies(1.0, 2, 1.0), &[0.0, 0.667, 0.0, 0.333], 0.01);
        assert_close(&frequencies(1.0, 0, 0.8), &[0.0, 0.556, 0.167, 0.278], 0.01);
        assert_close(&frequencies(1.0, 3, 0.8), &[0.0, 0.667, 0.0, 0.333], 0.01);
    }

    #[test]
    fn tiny_temperature_and_zero_top_p_give_the_best_token() {
        for (temperature, top_p) in [(0.0, 1.0), (0.00001, 1.0), (2.0, 0.0), (2.0, 1e-30)] {
            assert_close(&frequencies(temperature, 0, top_p), &[0.0, 1.0, 0.0, 0.0], 1e-3);
        }
    }

    #[test]
    fn a_head_with_the_same_logits_and_noise_picks_the_same_token() {
        let sampler = Sampler { temperature: 1.3, seed: 9, ..Sampler::GREEDY };
        let logits: Vec<f32> = (0..300).map(|token| (token as f32).sin() * 4.0).collect();
        for position in 0..500 {
            let mut noisy = logits.clone();
            sampler.perturb(0.., &mut noisy, position);
            assert_eq!(argmax(&noisy).map(|token| token as u32), sampler.pick(&logits, position));
        }
    }

    #[test]
    fn the_recommendation_is_used_when_asked_for_and_by_default_for_thinking() {
        let recommended =
            Config::read(&crate::testing::fixture("tiny-qwen3")).unwrap().recommended_sampling;
        assert_eq!(recommended, None);
        let folder = crate::testing::copy_of("tiny-qwen3");
        let stored =
            serde_json::json!({"do_sample": true, "temperature": 0.5, "top_k": 20, "top_p": 0.75});
        crate::testing::edit_json(folder.path(), "generation_config.json", stored);
        let recommended = Config::read(folder.path()).unwrap().recommended_sampling;
        let values = |options: SamplingOptions, thinking| {
            let Sampler { temperature, top_k, top_p, .. } = options.sampler(recommended, thinking);
            (temperature, top_k, top_p)
        };
        let open = SamplingOptions::default();
        assert_eq!(values(open, false), (0.0, 0, 1.0));
        assert_eq!(values(open, true), (0.5, 20, 0.75));
        assert_eq!(values(SamplingOptions { temperature: Some(0.0), ..open }, true), (0.0, 0, 1.0));
        assert_eq!(
            values(SamplingOptions { use_recommended: true, top_k: Some(3), ..open }, false),
            (0.5, 3, 0.75)
        );
    }

    #[test]
    fn ties_go_to_the_lower_id_and_nan_never_wins() {
        assert_eq!(top(&[1.0, 3.0, f32::NAN, 3.0, 2.0, 3.0, 0.0], 2), [(1, 3.0), (3, 3.0)]);
        assert_eq!(Sampler::GREEDY.pick(&[f32::NAN, 1.0, 1.0], 0), Some(1));
        assert_eq!(Sampler::GREEDY.pick(&[f32::NAN; 3], 0), None);
    }
}
