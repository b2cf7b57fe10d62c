//! One reply as the window knows it, built up from its events.

use std::collections::HashMap;

use super::tabs::run::chips::Flow;
use crate::decode::{Source, StopReason};
use crate::engine::reply::{Event, Reply, Token};

#[derive(Default)]
pub struct ReplyView {
    pub tokens: Vec<Token>,
    pub text: String,
    pub counts: HashMap<Source, usize>,
    /// Drafts after the committed tokens. The first `verified` wait only for their text.
    pub pending: Vec<Token>,
    pub verified: usize,
    pub rejections: usize,
    pub finished: Option<Box<Reply>>,
    /// Each with the seconds since the first, for replays.
    pub events: Vec<(f32, Event)>,
    /// Every row that a round has run, for the timeline.
    pub rows: Vec<Row>,
    rounds: usize,
    /// How many tokens and bytes a reasoning model has spent thinking, and whether it is done.
    thought: (usize, usize, bool),
    pub flow: Flow,
}

pub struct Row {
    pub token: Token,
    pub round: usize,
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Pending,
    Kept,
    Rejected,
    /// It stood on a draft that was rejected.
    Dropped,
}

impl ReplyView {
    pub fn apply(&mut self, seconds: f32, event: Event) {
        let unsettled = self.rows.len().saturating_sub(self.pending.len() - self.verified);
        match &event {
            Event::Drafted(token) => {
                self.pending.push(token.clone());
                self.rows.push(Row {
                    token: token.clone(),
                    round: self.rounds,
                    fate: Fate::Pending,
                });
            }
            Event::Accepted => {
                self.verified = self.pending.len().min(self.verified + 1);
                self.settle(unsettled, [Fate::Kept, Fate::Pending]);
            }
            Event::Rejected => {
                self.pending.truncate(self.verified);
                self.rejections += 1;
                self.settle(unsettled, [Fate::Rejected, Fate::Dropped]);
            }
            Event::Committed(token) => self.commit(token.clone()),
        }
        self.events.push((seconds, event));
    }

    /// Gives the oldest pending draft one fate, and those after it another.
    fn settle(&mut self, from: usize, [oldest, others]: [Fate; 2]) {
        let pending =
            self.rows[from.saturating_sub(1)..].iter_mut().filter(|row| row.fate == Fate::Pending);
        pending
            .enumerate()
            .for_each(|(index, row)| row.fate = if index == 0 { oldest } else { others });
    }

    fn commit(&mut self, token: Token) {
        if token.source == Source::Full {
            self.rows.push(Row { token: token.clone(), round: self.rounds, fate: Fate::Kept });
            self.rounds += 1;
        } else if self.verified > 0 {
            self.pending.remove(0);
            self.verified -= 1;
        }
        self.text.push_str(&token.text);
        *self.counts.entry(token.source).or_default() += 1;
        self.tokens.push(token);
        let is_blank = self.text[self.thought.1..].trim_start().is_empty();
        if self.text.trim_start().starts_with("<think>") && (!self.thought.2 || is_blank) {
            self.thought =
                (self.tokens.len(), self.text.len(), self.text.trim_end().ends_with("</think>"));
        }
    }

    pub fn finish(&mut self, reply: Option<Box<Reply>>) {
        self.settle(0, [Fate::Dropped; 2]);
        (self.pending, self.verified, self.finished) = (Vec::new(), 0, reply);
    }

    pub fn thinking_tokens(&self) -> usize {
        self.thought.0
    }

    /// The text after any thinking.
    pub fn answer(&self) -> &str {
        &self.text[self.thought.1..]
    }

    /// The reply, unless it is still running or was stopped.
    pub fn whole(&self) -> Option<&Reply> {
        self.finished.as_deref().filter(|reply| reply.stop_reason != StopReason::Cancelled)
    }
}
