//! Penalties on tokens that have occurred before.

use std::collections::HashMap;

pub const MOST_ADDED_PENALTY: f32 = 2.0;
pub const LEAST_REPETITION_PENALTY: f32 = 0.01;
pub const MOST_REPETITION_PENALTY: f32 = 10.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Penalties {
    /// Taken from the logit of each token that is in the reply, as in OpenAI's API.
    pub presence: f32,
    /// Taken once for each time that the token is in the reply.
    pub frequency: f32,
    /// Moves the logit of each token of the prompt or the reply down by this factor, as in transformers.
    pub repetition: f32,
}

/// For every token of the prompt or the reply, how often it is in the reply.
pub struct TokenCounts(HashMap<u32, usize>);

impl Default for Penalties {
    fn default() -> Self {
        Self { presence: 0.0, frequency: 0.0, repetition: 1.0 }
    }
}

impl Penalties {
    /// What is taken from the logit of a token that the reply holds `count` times.
    pub fn for_count(self, count: usize) -> f32 {
        if count == 0 { 0.0 } else { self.presence + self.frequency * count as f32 }
    }
}

impl TokenCounts {
    pub fn of_prompt(prompt: &[u32]) -> Self {
        Self(prompt.iter().map(|&token| (token, 0)).collect())
    }

    pub fn add(&mut self, token: u32) {
        *self.0.entry(token).or_default() += 1;
    }

    pub fn in_reply(&self, token: u32) -> usize {
        self.0.get(&token).copied().unwrap_or(0)
    }

    pub fn penalise(&self, logits: &mut [f32], penalties: Penalties) {
        for (&token, &count) in &self.0 {
            let logit = &mut logits[token as usize];
            if *logit > 0.0 {
                *logit /= penalties.repetition;
            } else {
                *logit *= penalties.repetition;
            }
            *logit -= penalties.for_count(count);
        }
    }
}
