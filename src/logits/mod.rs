//! What a request may do to the logits before a token is drawn: penalties, biases and a grammar.
//!
//! A [`LogitProcessor`] sees the reply's true tokens one at a time and in order, whether or not they
//! were drafted. That is why none of its rules can make a drafted reply differ from a plain one.

pub mod grammar;
pub mod logprobs;
pub mod penalties;
pub mod shape;
#[cfg(test)]
mod tests;

use std::sync::mpsc::Sender;

use self::grammar::{Grammar, GrammarState};
use self::logprobs::Logprobs;
use self::penalties::{Penalties, TokenCounts};
use crate::base::error::Result;
use crate::base::math;
use crate::sample::{Sampler, argmax};

/// The default leaves the logits alone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LogitRules {
    pub penalties: Penalties,
    /// A token that is less likely than this share of the likeliest is never drawn.
    pub min_p: f32,
    /// What is added to the logits of some tokens, in the order of their ids.
    pub bias: Vec<(u32, f32)>,
    /// The reply cannot end before it has this many tokens, unless its grammar leaves no other way.
    pub min_tokens: usize,
    pub grammar: Option<Grammar>,
    /// Report each token's log-probability, with this many of the likeliest tokens.
    pub top_logprobs: Option<usize>,
    /// Report them for the prompt's tokens too.
    pub scores_prompt: bool,
    /// The prompt ends with this many tokens of a reply that is being continued.
    pub continued: usize,
}

/// Draws the tokens of one reply under its rules.
pub struct LogitProcessor {
    rules: LogitRules,
    sampler: Sampler,
    end_tokens: Vec<u32>,
    counts: TokenCounts,
    grammar: Option<GrammarState>,
    prompt_length: usize,
    drawn: usize,
    /// Gets the log-probabilities of each token that is drawn, if they are wanted.
    report: Sender<Logprobs>,
    /// For the prompt's tokens from the second on.
    pub prompt_logprobs: Vec<Logprobs>,
}

impl LogitRules {
    /// Without any, tokens are drawn on the device and the logits never leave it.
    pub fn are_in_force(&self) -> bool {
        *self != Self { continued: self.continued, ..Self::default() }
    }

    fn bias_of(&self, token: u32) -> f32 {
        let found = self.bias.binary_search_by_key(&token, |&(token, _)| token);
        found.map_or(0.0, |index| self.bias[index].1)
    }
}

impl LogitProcessor {
    pub fn new(
        rules: &LogitRules,
        sampler: Sampler,
        prompt: &[u32],
        end_tokens: &[u32],
        report: Sender<Logprobs>,
    ) -> Self {
        let (before, reply) = prompt.split_at(prompt.len().saturating_sub(rules.continued));
        let mut counts = TokenCounts::of_prompt(before);
        reply.iter().for_each(|&token| counts.add(token));
        Self {
            rules: rules.clone(),
            sampler,
            end_tokens: end_tokens.to_vec(),
            counts,
            grammar: rules.grammar.as_ref().map(Grammar::start),
            prompt_length: prompt.len(),
            drawn: 0,
            report,
            prompt_logprobs: Vec::new(),
        }
    }

    /// The reply's next token, or `None` if no logit is a number.
    pub fn draw(&mut self, raw: &[f32]) -> Result<Option<u32>> {
        let mut logits = raw.to_vec();
        self.counts.penalise(&mut logits, self.rules.penalties);
        for &(token, bias) in &self.rules.bias {
            if let Some(logit) = logits.get_mut(token as usize) {
                *logit += bias;
            }
        }
        if let Some(grammar) = &mut self.grammar {
            grammar.mask(&mut logits)?;
        }
        if self.drawn < self.rules.min_tokens {
            logits = without(&self.end_tokens, logits);
        }
        if self.rules.min_p > 0.0 && !self.sampler.is_greedy() {
            let floor = math::max(&logits) + self.sampler.temperature * self.rules.min_p.ln();
            let unlikely = logits.iter_mut().filter(|logit| **logit < floor);
            unlikely.for_each(|logit| *logit = f32::NEG_INFINITY);
        }
        let Some(token) = self.sampler.pick(&logits, self.prompt_length + self.drawn) else {
            return Ok(None);
        };

        self.drawn += 1;
        self.counts.add(token);
        if let Some(grammar) = self.grammar.as_mut().filter(|_| !self.end_tokens.contains(&token)) {
            grammar.advance(token)?;
        }
        if let Some(top) = self.rules.top_logprobs {
            self.report.send(Logprobs::new(raw, token, top)).ok();
        }
        Ok(Some(token))
    }

    pub fn scores_prompt(&self) -> bool {
        self.rules.scores_prompt
    }

    /// Takes the logits that came before the prompt's next token.
    pub fn score_prompt(&mut self, logits: &[f32], token: u32) {
        let top = self.rules.top_logprobs.unwrap_or(0);
        self.prompt_logprobs.push(Logprobs::new(logits, token, top));
    }

    /// The only token that the grammar allows after these drafts, if there is just one.
    pub fn forced_token(&mut self, drafts: &[u32]) -> Option<u32> {
        self.grammar.as_mut()?.forced_after(drafts)
    }

    /// About what the rules multiply a token's probability by after these drafts. It is 0 for a token
    /// that they forbid.
    pub fn draft_weight(&mut self, drafts: &[u32], token: u32) -> f32 {
        let ends_too_soon =
            self.drawn + drafts.len() < self.rules.min_tokens && self.end_tokens.contains(&token);
        let grammar = self.grammar.as_mut();
        if ends_too_soon || grammar.is_some_and(|grammar| !grammar.allows_after(drafts, token)) {
            return 0.0;
        }
        let drafted = drafts.iter().filter(|&&draft| draft == token).count();
        let penalty = self.rules.penalties.for_count(self.counts.in_reply(token) + drafted);
        (self.rules.bias_of(token) - penalty).min(30.0).exp()
    }
}

/// Forbids `tokens`, unless that would leave none.
fn without(tokens: &[u32], logits: Vec<f32>) -> Vec<f32> {
    let mut rest = logits.clone();
    for &token in tokens {
        if let Some(logit) = rest.get_mut(token as usize) {
            *logit = f32::NEG_INFINITY;
        }
    }
    if argmax(&rest).is_some() { rest } else { logits }
}
