//! Turns a decoder's steps into tokens with their text, and into events.

use std::sync::mpsc::{Receiver, Sender, channel};

use super::reply::{Event, Stats, Token};
use super::request::Request;
use crate::base::error::Result;
use crate::decode::{HeadDecision, Source, Step, StopReason};
use crate::logits::logprobs::Logprobs;
use crate::text::Tokenizer;
use crate::text::stream::TextStream;
use crate::text::thinking::Thinking;

pub struct Transcript<'a> {
    tokenizer: &'a Tokenizer,
    stream: TextStream<'a, Token>,
    tokens: Vec<Token>,
    /// At the token that is about to be committed.
    looks: Vec<HeadDecision>,
    /// Those of each token arrive as it is drawn, which is before it is committed.
    logprobs: Receiver<Logprobs>,
    /// They are not looked for while `too_short` tokens of the answer are still to come.
    stop_texts: Vec<String>,
    too_short: usize,
    stop_tokens: Vec<u32>,
    /// Counting those whose text is held back.
    committed: usize,
    has_pending_drafts: bool,
    /// What the timed rounds gave, and what they took in plain steps.
    timed_tokens: usize,
    timed_steps: f32,
    reports_progress: bool,
    pub stats: Stats,
    on_event: Box<dyn FnMut(Event) + 'a>,
}

impl<'a> Transcript<'a> {
    /// Also returns where to send each drawn token's log-probabilities.
    pub fn new(
        tokenizer: &'a Tokenizer,
        request: &Request,
        thinking: Thinking,
        on_event: Box<dyn FnMut(Event) + 'a>,
    ) -> (Self, Sender<Logprobs>) {
        let (report, logprobs) = channel();
        let transcript = Self {
            tokenizer,
            stream: TextStream::new(tokenizer, thinking),
            tokens: Vec::new(),
            looks: Vec::new(),
            logprobs,
            stop_texts: request.stop_texts.clone(),
            too_short: request.rules.min_tokens,
            stop_tokens: request.stop_tokens.clone(),
            committed: 0,
            has_pending_drafts: false,
            timed_tokens: 0,
            timed_steps: 0.0,
            reports_progress: request.reports_progress,
            stats: Stats::default(),
            on_event,
        };
        (transcript, report)
    }

    /// Those of the token that was drawn after the last committed one.
    pub fn next_logprobs(&self) -> Option<Logprobs> {
        self.logprobs.try_recv().ok()
    }

    pub fn found_stop_text(&self) -> Option<String> {
        self.stream.found_stop_text.clone()
    }

    /// Releases the text that was held back.
    pub fn finish(mut self) -> Result<(Vec<Token>, Stats)> {
        let rest = self.stream.finish()?;
        self.commit(rest);
        Ok((self.tokens, self.stats))
    }

    /// Tells the client that no pending draft will be kept. Returns how many tokens are committed.
    pub fn drop_drafts(&mut self) -> usize {
        if std::mem::take(&mut self.has_pending_drafts) {
            (self.on_event)(Event::Rejected);
        }
        self.committed
    }

    /// A round gave `tokens`, in the time of `steps` plain steps.
    pub fn count_round(&mut self, tokens: usize, steps: f32) {
        if !steps.is_normal() {
            return;
        }
        self.timed_tokens += tokens;
        self.timed_steps += steps;
        let speedup = f64::from(self.timed_tokens as f32 / self.timed_steps);
        self.stats.estimated_speedup = Some(speedup);
        if self.reports_progress {
            (self.on_event)(Event::Timed { speedup });
        }
    }

    pub fn record(&mut self, step: Step) -> Result<Option<StopReason>> {
        let as_draft = |exit| Token::new(exit, self.tokenizer.preview(exit.token), None);
        match step {
            Step::Decided(look) => self.looks.push(look),
            Step::Drafted(exit) => {
                self.stats.drafted += 1;
                self.has_pending_drafts = true;
                (self.on_event)(Event::Drafted(as_draft(exit)));
            }
            Step::Committed { exit, rejected } => {
                let is_answer = !self.stream.takes_as_thinking(exit.token);
                if is_answer && self.stop_tokens.contains(&exit.token) {
                    return Ok(Some(StopReason::Eos));
                }
                self.committed += 1;
                // No device is asked anything between the commits of one round.
                self.has_pending_drafts = false;
                if exit.source != Source::Full {
                    self.stats.accepted += 1;
                    (self.on_event)(Event::Accepted);
                } else if rejected.is_some() {
                    (self.on_event)(Event::Rejected);
                }
                let token = Token {
                    looks: std::mem::take(&mut self.looks),
                    logprobs: self.logprobs.try_recv().ok().map(Box::new),
                    ..Token::new(exit, String::new(), rejected.map(as_draft))
                };
                match self.too_short {
                    0 => self.stream.add_stop_texts(std::mem::take(&mut self.stop_texts)),
                    _ => self.too_short -= usize::from(is_answer),
                }
                if self.stream.push(exit.token, token)? {
                    return Ok(Some(StopReason::Stop));
                }
                let released = self.stream.release();
                self.commit(released);
            }
        }
        Ok(None)
    }

    fn commit(&mut self, released: Vec<(Token, String)>) {
        for (token, text) in released {
            let token = Token { text, ..token };
            self.tokens.push(token.clone());
            (self.on_event)(Event::Committed(token));
        }
    }
}
