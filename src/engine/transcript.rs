//! Turns a decoder's steps into tokens with their text, and into events.

use super::reply::{Event, Stats, Token};
use crate::base::error::Result;
use crate::decode::{Look, Source, Step, StopReason};
use crate::text::Tokenizer;
use crate::text::stream::TextStream;

pub struct Transcript<'a> {
    tokenizer: &'a Tokenizer,
    stream: TextStream<'a, Token>,
    tokens: Vec<Token>,
    /// At the token that is about to be committed.
    looks: Vec<Look>,
    pub stats: Stats,
    on_event: Box<dyn FnMut(Event) + 'a>,
}

impl<'a> Transcript<'a> {
    pub fn new(
        tokenizer: &'a Tokenizer,
        stop_texts: &[String],
        on_event: Box<dyn FnMut(Event) + 'a>,
    ) -> Self {
        let stream = TextStream::new(tokenizer, stop_texts);
        Self {
            tokenizer,
            stream,
            tokens: Vec::new(),
            looks: Vec::new(),
            stats: Stats::default(),
            on_event,
        }
    }

    /// Releases the text that was held back.
    pub fn finish(mut self) -> Result<(Vec<Token>, Stats)> {
        let rest = self.stream.finish()?;
        self.commit(rest);
        Ok((self.tokens, self.stats))
    }

    pub fn record(&mut self, step: Step) -> Result<Option<StopReason>> {
        let as_draft = |exit| Token::new(exit, self.tokenizer.preview(exit.token), None);
        match step {
            Step::Looked(look) => self.looks.push(look),
            Step::Drafted(exit) => {
                self.stats.drafted += 1;
                (self.on_event)(Event::Drafted(as_draft(exit)));
            }
            Step::Committed { exit, rejected } => {
                if exit.source != Source::Full {
                    self.stats.accepted += 1;
                    (self.on_event)(Event::Accepted);
                } else if rejected.is_some() {
                    (self.on_event)(Event::Rejected);
                }
                let token = Token::new(exit, String::new(), rejected.map(as_draft));
                if self
                    .stream
                    .push(exit.token, Token { looks: std::mem::take(&mut self.looks), ..token })?
                {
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
