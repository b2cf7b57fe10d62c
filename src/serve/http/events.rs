//! What happens in a reply, in no protocol's terms.

use super::query::{Echo, Form};
use super::splitter::Splitter;
use crate::decode::{Source, StopReason};
use crate::engine::reply::{Reply, Token};

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Thinking(String),
    Text(String),
    /// Its arguments follow.
    Call {
        id: String,
        name: String,
    },
    /// More of the latest call's JSON, as the model wrote it.
    Arguments(String),
}

/// The next tokens of a reply, or all of them.
pub struct Update {
    /// Which of the response's replies it is.
    pub choice: usize,
    /// Only those of the answer have log-probabilities.
    pub tokens: Vec<Token>,
    pub events: Vec<Event>,
    pub end: Option<End>,
}

pub struct End {
    pub reason: Reason,
    pub usage: Usage,
    /// Without its tokens.
    pub reply: Box<Reply>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    Finished,
    StopText(String),
    Calls,
    Length,
    Context,
}

#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub prompt: usize,
    /// Of the prompt's tokens.
    pub cached: usize,
    pub reply: usize,
    /// Of the reply's tokens.
    pub thinking: usize,
    pub prediction_accepted: usize,
    pub prediction_rejected: usize,
}

/// Turns one reply's tokens into updates.
pub struct Narrator {
    choice: usize,
    splitter: Splitter,
    shows_tokens: bool,
    hides_thinking: bool,
    usage: Usage,
}

impl Usage {
    pub fn add(&mut self, other: Self) {
        self.prompt += other.prompt;
        self.cached += other.cached;
        self.reply += other.reply;
        self.thinking += other.thinking;
        self.prediction_accepted += other.prediction_accepted;
        self.prediction_rejected += other.prediction_rejected;
    }
}

impl Narrator {
    pub fn new(choice: usize, splitter: Splitter, form: &Form) -> Self {
        let shows_tokens = form.echo != Echo::PromptOnly;
        Self {
            choice,
            splitter,
            shows_tokens,
            hides_thinking: form.hides_thinking,
            usage: Usage::default(),
        }
    }

    pub fn hear(&mut self, mut tokens: Vec<Token>) -> Update {
        tokens.retain(|_| self.shows_tokens);
        let mut events = Vec::new();
        for token in &mut tokens {
            events.extend(self.splitter.push(&token.text));
            self.usage.reply += 1;
            self.usage.prediction_accepted += usize::from(token.source == Source::Prediction);
            if self.splitter.is_thinking() {
                self.usage.thinking += 1;
                token.logprobs = None;
            }
        }
        Update { choice: self.choice, tokens, events: self.shown(events), end: None }
    }

    /// Takes any of the reply's tokens that have not been heard yet.
    pub fn end(&mut self, mut reply: Box<Reply>) -> Update {
        let unheard = std::mem::take(&mut reply.tokens).split_off(self.usage.reply);
        let mut update = self.hear(unheard);
        let rest = self.splitter.finish();
        update.events.extend(self.shown(rest));
        let reason = match (reply.stop_reason, &reply.stop_text) {
            _ if !self.shows_tokens => Reason::Length,
            (StopReason::Length, _) => Reason::Length,
            (StopReason::Context, _) => Reason::Context,
            _ if self.splitter.has_whole_calls() => Reason::Calls,
            (_, Some(text)) => Reason::StopText(text.clone()),
            _ => Reason::Finished,
        };
        let predicted = reply.work.iter().find(|work| work.source == Source::Prediction);
        let usage = Usage {
            prompt: reply.prompt_ids.len(),
            cached: reply.stats.cached_tokens,
            prediction_rejected: predicted.map_or(0, |work| work.drafted)
                - self.usage.prediction_accepted,
            ..self.usage
        };
        Update { end: Some(End { reason, usage, reply }), ..update }
    }

    fn shown(&self, mut events: Vec<Event>) -> Vec<Event> {
        events.retain(|event| !(self.hides_thinking && matches!(event, Event::Thinking(_))));
        events
    }
}
