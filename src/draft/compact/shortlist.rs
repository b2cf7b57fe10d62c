//! What a compact head chooses from: the commonest tokens, and the tokens of the recent context.
//!
//! They are scored with the model's own output matrix, so a head needs no vocabulary of its own.

use std::collections::HashMap;

use crate::base::math::{add_scaled, dot};
use crate::model::Model;

/// How many of the commonest tokens a head always scores.
pub const SIZE: usize = 4096;
/// How far back a head looks for candidates, which bounds a probe's cost.
pub const WINDOW: usize = 512;
pub const CUES: usize = 3;

/// The mean and deviation of each dimension of a unit-RMS vector.
#[derive(Clone)]
pub struct Spread {
    pub mean: Vec<f32>,
    pub deviation: Vec<f32>,
}

impl Spread {
    pub fn standardise(&self, values: &[f32]) -> impl Iterator<Item = f32> {
        let moments = self.mean.iter().zip(&self.deviation);
        values.iter().zip(moments).map(|(value, (mean, deviation))| (value - mean) / deviation)
    }
}

/// A token's logit is `weights · prediction + bias`, for a standardised final hidden state.
pub struct Scorer {
    pub weights: Vec<f32>,
    pub bias: f32,
}

pub struct Shortlist {
    pub tokens: Vec<u32>,
    columns: HashMap<u32, usize>,
    pub final_spread: Spread,
    /// The part that all output directions share. It moves every logit alike, and would waste
    /// most of eight bits.
    centre: Vec<f32>,
}

impl Shortlist {
    pub fn new(tokens: Vec<u32>, final_spread: Spread, model: &Model) -> Self {
        let mut centre = vec![0.0; final_spread.mean.len()];
        let sample = &tokens[..tokens.len().min(256)];
        for &token in sample {
            add_scaled(&mut centre, 1.0 / sample.len() as f32, &model.output_direction(token));
        }
        Self { columns: tokens.iter().copied().zip(0..).collect(), tokens, final_spread, centre }
    }

    pub fn column(&self, token: u32) -> Option<usize> {
        self.columns.get(&token).copied()
    }

    pub fn scorer(&self, token: u32, model: &Model) -> Scorer {
        let mut weights = model.output_direction(token);
        add_scaled(&mut weights, -1.0, &self.centre);
        let bias = dot(&weights, &self.final_spread.mean);
        weights
            .iter_mut()
            .zip(&self.final_spread.deviation)
            .for_each(|(weight, deviation)| *weight *= deviation);
        Scorer { weights, bias }
    }
}

/// Each distinct token of the recent context, with three cues that a head can weigh: that it
/// occurs, how often, and how often it has followed the latest token.
pub fn context_cues(context: &[u32]) -> Vec<(u32, [f32; CUES])> {
    let recent = &context[context.len().saturating_sub(WINDOW)..];
    let follows_latest = |pair: &[u32]| (pair[1], Some(&pair[0]) == recent.last());
    let mut occurrences: Vec<(u32, bool)> = recent.windows(2).map(follows_latest).collect();
    occurrences.sort_unstable();
    let cues = |same: &[(u32, bool)]| {
        let followed = same.iter().filter(|(_, follows)| *follows).count();
        (same[0].0, [1.0, (same.len() as f32).ln(), (followed as f32).ln_1p()])
    };
    occurrences.chunk_by(|a, b| a.0 == b.0).map(cues).collect()
}
