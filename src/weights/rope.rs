//! Rotary position angles.

use std::f64::consts::TAU;

use crate::weights::config::Config;

pub struct Rope {
    /// Radians per position, for each of the `head_dim / 2` pairs.
    frequencies: Vec<f32>,
}

impl Rope {
    pub fn new(config: &Config) -> Self {
        let frequency = |pair: usize| {
            let plain = config.rope_theta.powf(-2.0 * pair as f64 / config.head_dim as f64);
            let plain = plain / config.rope_divisors.get(pair).map_or(1.0, |&by| f64::from(by));
            let Some(scaling) = config.rope_scaling else { return plain as f32 };
            // Pairs that turn often within the original context keep their rate, pairs that
            // barely turn are slowed by the whole factor, and those between are blended.
            let turns = scaling.original_positions * plain / TAU;
            let span = scaling.high_freq_factor - scaling.low_freq_factor;
            let kept = ((turns - scaling.low_freq_factor) / span).clamp(0.0, 1.0);
            (plain * (kept + (1.0 - kept) / scaling.factor)) as f32
        };
        Self { frequencies: (0..config.head_dim / 2).map(frequency).collect() }
    }

    /// `(sin, cos)` of each pair. The angle is rounded to f32, as transformers rounds it.
    pub fn angles(&self, position: usize) -> impl Iterator<Item = (f32, f32)> {
        self.frequencies.iter().map(move |frequency| (position as f32 * frequency).sin_cos())
    }
}
