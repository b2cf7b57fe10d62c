//! What a request may do to the logits before a token is drawn: penalties, biases and a grammar.
//!
//! A [`LogitProcessor`] sees the reply's true tokens one at a time and in order, whether or not they
//! were drafted. That is why none of its rules can make a drafted reply differ from a plain one.

mod distinct;
pub mod grammar;
pub mod logprobs;
pub mod penalties;
mod schema;
pub mod shape;
#[cfg(test)]
mod tests;
pub mod thought;

use std::sync::mpsc::Sender;

use self::grammar::{Grammar, GrammarState};
use self::logprobs::Logprobs;
use self::penalties::{Penalties, TokenCounts};
use self::thought::Thought;
use crate::base::error::Result;
use crate::base::math;
use crate::sample::{Sampler, argmax};

/// The default leaves the logits alone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LogitRules {
    pub penalties: Penalties,
    /// A token that is less likely than this share of the likeliest is never drawn.
    pub min_p: f32,
    /// What is added to the logits of some tokens in the answer, in the order of their ids.
    pub bias: Vec<(u32, f32)>,
    /// The answer cannot end before it has this many tokens, unless its grammar leaves no other way.
    pub min_tokens: usize,
    /// Thinking is closed once it has this many tokens.
    pub thinking_budget: Option<usize>,
    pub grammar: Option<Grammar>,
    /// Report each token's log-probability, with this many of the likeliest tokens.
    pub top_logprobs: Option<usize>,
    /// Report them for the prompt's tokens too.
    pub scores_prompt: bool,
    /// The prompt ends with this many tokens of a reply that is being continued.
    pub continued: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Thinking,
    Answer,
}

/// Draws the tokens of one reply under its rules.
pub struct LogitProcessor {
    rules: LogitRules,
    sampler: Sampler,
    end_tokens: Vec<u32>,
    /// They end the answer, but mean nothing in the thinking.
    stop_tokens: Vec<u32>,
    /// Absent once the answer has begun.
    thought: Option<Thought>,
    counts: TokenCounts,
    grammar: Option<GrammarState>,
    prompt_length: usize,
    drawn: usize,
    drawn_in_answer: usize,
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
            stop_tokens: Vec::new(),
            thought: None,
            counts,
            grammar: rules.grammar.as_ref().map(Grammar::start),
            prompt_length: prompt.len(),
            drawn: 0,
            drawn_in_answer: 0,
            report,
            prompt_logprobs: Vec::new(),
        }
    }

    pub fn with_answer_after(self, thought: Thought, stop_tokens: &[u32]) -> Self {
        let thought = Some(thought).filter(|thought| !thought.is_over());
        Self { thought, stop_tokens: stop_tokens.to_vec(), ..self }
    }

    /// The reply's next token, or `None` if no logit is a number.
    pub fn draw(&mut self, raw: &[f32]) -> Result<Option<u32>> {
        let token = match self.draw_thinking(raw)? {
            Some(token) => token,
            None => {
                let Some(token) = self.pick(raw, Stage::Answer)? else { return Ok(None) };
                self.drawn_in_answer += 1;
                token
            }
        };
        self.drawn += 1;
        self.counts.add(token);
        if let Some(thought) = &mut self.thought {
            thought.push(token);
        }
        self.thought.take_if(|thought| thought.is_over());
        if let Some(grammar) = self.grammar.as_mut().filter(|_| !self.end_tokens.contains(&token)) {
            grammar.advance(token)?;
        }
        if let Some(top) = self.rules.top_logprobs {
            self.report.send(Logprobs::new(raw, token, top)).ok();
        }
        Ok(Some(token))
    }

    /// Only a token shows where the thinking ends. So one is drawn freely, and if it would begin the
    /// answer, it is given up for one that is drawn under the answer's rules.
    fn draw_thinking(&mut self, raw: &[f32]) -> Result<Option<u32>> {
        let Some(thought) = &mut self.thought else { return Ok(None) };
        if let Some(forced) = thought.forced_token()? {
            return Ok(Some(forced));
        }
        let token =
            self.pick(raw, Stage::Thinking)?.filter(|token| !self.end_tokens.contains(token));
        Ok(token.filter(|&token| self.thought.as_ref().is_some_and(|thought| thought.takes(token))))
    }

    fn pick(&mut self, raw: &[f32], stage: Stage) -> Result<Option<u32>> {
        let mut logits = raw.to_vec();
        self.counts.penalise(&mut logits, self.rules.penalties);
        for &(token, bias) in self.rules.bias.iter().filter(|_| stage == Stage::Answer) {
            if let Some(logit) = logits.get_mut(token as usize) {
                *logit += bias;
            }
        }
        if let Some(grammar) = &mut self.grammar {
            grammar.mask(&mut logits)?;
        }
        if stage == Stage::Answer && self.drawn_in_answer < self.rules.min_tokens {
            logits = without(&[&self.end_tokens[..], &self.stop_tokens].concat(), logits);
        }
        loop {
            let Some(token) = self.sample(&logits) else { return Ok(None) };
            match &self.grammar {
                Some(grammar) if grammar.would_repeat(token) => {
                    grammar.forbid(token, &mut logits)?
                }
                _ => return Ok(Some(token)),
            }
        }
    }

    fn sample(&self, logits: &[f32]) -> Option<u32> {
        let position = self.prompt_length + self.drawn;
        if self.rules.min_p == 0.0 || self.sampler.is_greedy() {
            return self.sampler.pick(logits, position);
        }
        let floor = math::max(logits) + self.sampler.temperature * self.rules.min_p.ln();
        let likely = |&logit: &f32| if logit < floor { f32::NEG_INFINITY } else { logit };
        self.sampler.pick(&logits.iter().map(likely).collect::<Vec<_>>(), position)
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
        let ends_too_soon = self.drawn_in_answer + drafts.len() < self.rules.min_tokens
            && self.end_tokens.contains(&token);
        let grammar = self.grammar.as_mut();
        if ends_too_soon || grammar.is_some_and(|grammar| !grammar.allows_after(drafts, token)) {
            return 0.0;
        }
        let drafted = drafts.iter().filter(|&&draft| draft == token).count();
        let penalty = self.rules.penalties.for_count(self.counts.in_reply(token) + drafted);
        let bias = if self.thought.is_some() { 0.0 } else { self.rules.bias_of(token) };
        (bias - penalty).min(30.0).exp()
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
