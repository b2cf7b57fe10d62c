//! A reply under way: its decoder, and the transcript that turns steps into text and events.

use super::generate::{Accuracy, Drafting, Request};
use super::reply::{Event, HeadReport, Reply, Stats, Token, per};
use crate::base::error::Result;
use crate::decode::policy::{Policy, Rule};
use crate::decode::round::Decoder;
use crate::decode::{Look, Source, Step, StopReason};
use crate::draft::Heads;
use crate::text::Tokenizer;
use crate::text::stream::TextStream;

pub struct Writer<'a> {
    pub decoder: Decoder<'a>,
    pub transcript: Transcript<'a>,
    prompt_length: usize,
    accuracy: Option<f32>,
    seed: Option<u64>,
}

pub struct Transcript<'a> {
    tokenizer: &'a Tokenizer,
    stream: TextStream<'a, Token>,
    tokens: Vec<Token>,
    /// At the token that is about to be committed.
    looks: Vec<Look>,
    pub stats: Stats,
    on_event: Box<dyn FnMut(Event) + 'a>,
}

/// The policy for one reply, and the calibrated level that it follows.
pub fn policy(heads: &Heads, drafting: Option<Drafting>) -> (Policy, Option<f32>) {
    let Some(Drafting { accuracy, lookup, ungated }) = drafting else {
        return (Policy::new(Rule::Never, &[], false), None);
    };
    let level = match accuracy {
        Accuracy::Level(accuracy) => heads.calibration().nearest(accuracy),
        Accuracy::Auto => None,
    };
    let rule = match level {
        Some(level) if ungated => Rule::Ungated(level.thresholds.clone()),
        Some(level) => Rule::Gated(level.thresholds.clone()),
        None if ungated && heads.depths().is_empty() => Rule::Ungated(Vec::new()),
        None => Rule::Auto,
    };
    (Policy::new(rule, heads.depths(), lookup), level.map(|level| level.accuracy))
}

impl<'a> Writer<'a> {
    pub fn new(
        (tokenizer, heads, context): (&'a Tokenizer, &Heads, usize),
        prompt: Vec<u32>,
        request: &Request,
        on_event: Box<dyn FnMut(Event) + 'a>,
    ) -> Self {
        let (policy, accuracy) = policy(heads, request.drafting);
        let limit = match prompt.len().saturating_add(request.max_tokens) {
            wanted if wanted <= context => (wanted, StopReason::Length),
            _ => (context, StopReason::Context),
        };
        let stream = TextStream::new(tokenizer, &request.stop_texts);
        let (tokens, looks, stats) = Default::default();
        Self {
            prompt_length: prompt.len(),
            decoder: Decoder { policy, end_tokens: tokenizer.end_tokens(), tokens: prompt, limit },
            transcript: Transcript { tokenizer, stream, tokens, looks, stats, on_event },
            accuracy,
            seed: (!request.sampler.is_greedy()).then_some(request.sampler.seed),
        }
    }

    pub fn finish(self, stop_reason: StopReason, device: String) -> Result<Reply> {
        let Self { decoder, mut transcript, prompt_length, accuracy, seed } = self;
        let rest = transcript.stream.finish()?;
        transcript.commit(rest);
        let Transcript { tokens, mut stats, .. } = transcript;
        stats.tokens_per_second = per(tokens.len().saturating_sub(1), stats.decode_seconds);
        stats.mean_exit_depth =
            per(tokens.iter().map(|token| token.depth).sum(), tokens.len() as f64);
        let heads = decoder.policy.heads.iter().enumerate();
        Ok(Reply {
            text: tokens.iter().map(|token| token.text.as_str()).collect(),
            prompt_ids: decoder.tokens[..prompt_length].to_vec(),
            stop_reason,
            heads: heads.map(|(head, record)| HeadReport::new(head, record, &tokens)).collect(),
            tokens,
            stats,
            accuracy,
            seed,
            device,
        })
    }
}

impl Transcript<'_> {
    pub fn hear(&mut self, step: Step) -> Result<Option<StopReason>> {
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
