//! One reply, from prompt to text, with its timings.

use std::time::Instant;

use super::Engine;
use super::reply::{Event, HeadReport, Reply, Stats, Token, per};
use super::session::Session;
use crate::decode::policy::{Policy, Rule};
use crate::decode::round::Decoder;
use crate::decode::{Source, Step, StopReason, Target};
use crate::error::{Error, Result, refuse};
use crate::format::prompts::Message;
use crate::model::sampling::Sampler;
use crate::text::Tokenizer;
use crate::text::stream::TextStream;
use crate::watch::Watch;

pub const PROMPT_LIMIT: usize = 4 << 20;
const MOST_STOP_TEXTS: usize = 64;
const LONGEST_STOP_TEXT: usize = 1024;
pub const DEFAULT_ACCURACY: f32 = 0.75;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Accuracy {
    /// The nearest calibrated level is used.
    Level(f32),
    Auto,
}

/// How to draft. None of it changes the reply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Drafting {
    pub accuracy: Accuracy,
    pub lookup: bool,
    pub ungated: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub max_tokens: usize,
    pub stop_texts: Vec<String>,
    pub sampler: Sampler,
    /// Absent for the full model.
    pub drafting: Option<Drafting>,
}

/// How messages become a prompt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Framing {
    Chat { thinking: bool },
    Raw,
}

/// Short enough to type, and exact in JavaScript's numbers.
pub fn fresh_seed() -> u64 {
    fastrand::u32(..).into()
}

impl Engine {
    pub fn encode(&self, messages: &[Message], framing: Framing) -> Result<Vec<u32>> {
        let bytes: usize = messages.iter().map(|message| message.content.len()).sum();
        if bytes > PROMPT_LIMIT {
            refuse!("the prompt is over the limit of 4 MiB. Shorten it.");
        }
        let last = messages.last().map_or("", |message| &message.content);
        if last.is_empty() || (last.trim().is_empty() && framing != Framing::Raw) {
            refuse!(
                "the prompt is empty (0 tokens, in a context of {}). Write something to answer.",
                self.context
            );
        }
        self.check_room(self.tokenizer.fewest_tokens(bytes), "at least ")?;
        let prompt = match framing {
            Framing::Chat { thinking } => self.tokenizer.encode_chat(messages, thinking)?,
            Framing::Raw => self.tokenizer.encode_raw(last)?,
        };
        self.check_room(prompt.len(), "").map(|()| prompt)
    }

    fn check_room(&self, tokens: usize, qualifier: &str) -> Result<()> {
        let (context, most) = (self.context, self.model.config().max_positions);
        if tokens >= context {
            let raise = if context < most {
                format!(", or raise --context (up to {most})")
            } else {
                String::new()
            };
            refuse!(
                "the prompt has {qualifier}{tokens} tokens, which leaves no room for a reply in a \
                 context of {context}. Shorten it{raise}."
            );
        }
        Ok(())
    }

    /// Cancelling is no error: the reply so far is returned.
    pub fn generate(
        &mut self,
        prompt: &[u32],
        request: &Request,
        watch: &Watch,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Reply> {
        request.check()?;
        if prompt.is_empty() {
            refuse!("the prompt has no tokens. Write something to answer.");
        }
        self.check_room(prompt.len(), "")?;
        let (policy, accuracy) = self.policy(request.drafting);
        let limit = match prompt.len().saturating_add(request.max_tokens) {
            wanted if wanted <= self.context => (wanted, StopReason::Length),
            _ => (self.context, StopReason::Context),
        };
        let (device, sampler) = (self.device(), request.sampler);
        let (target, tokenizer) = Session::new(self, sampler, watch);
        let end_tokens = tokenizer.end_tokens();
        let mut decoder =
            Decoder { target, policy, sampler, end_tokens, tokens: prompt.to_vec(), limit };
        let stream = TextStream::new(tokenizer, &request.stop_texts);
        let mut transcript =
            Transcript { tokenizer, stream, tokens: Vec::new(), stats: Stats::default(), on_event };

        let stop_reason = match run(&mut decoder, &mut transcript) {
            Err(Error::Cancelled) => StopReason::Cancelled,
            outcome => outcome?,
        };
        let (tokens, stats) = transcript.finish()?;
        let heads = decoder.policy.heads.iter().enumerate();
        Ok(Reply {
            text: tokens.iter().map(|token| token.text.as_str()).collect(),
            prompt_ids: prompt.to_vec(),
            stop_reason,
            heads: heads.map(|(head, record)| HeadReport::new(head, record, &tokens)).collect(),
            tokens,
            stats,
            accuracy,
            seed: (!sampler.is_greedy()).then_some(sampler.seed),
            device,
        })
    }

    /// The policy for one reply, and the calibrated level that it follows.
    pub(super) fn policy(&self, drafting: Option<Drafting>) -> (Policy, Option<f32>) {
        let Some(Drafting { accuracy, lookup, ungated }) = drafting else {
            return (Policy::new(Rule::Never, &[], false), None);
        };
        let level = match accuracy {
            Accuracy::Level(accuracy) => self.heads.calibration.nearest(accuracy),
            Accuracy::Auto => None,
        };
        let rule = match level {
            Some(level) if ungated => Rule::Ungated(level.thresholds.clone()),
            Some(level) => Rule::Gated(level.thresholds.clone()),
            None if ungated && self.heads.depths.is_empty() => Rule::Ungated(Vec::new()),
            None => Rule::Auto,
        };
        (Policy::new(rule, &self.heads.depths, lookup), level.map(|level| level.accuracy))
    }
}

fn run(decoder: &mut Decoder<Session>, transcript: &mut Transcript) -> Result<StopReason> {
    let start = Instant::now();
    let row = decoder.target.prefill(&decoder.tokens)?;
    let mut stopped = decoder.first_token(row, &mut |step| transcript.hear(step))?;
    // Costs are measured once for many replies, so that is set-up, like prefill.
    if stopped.is_none() && decoder.policy.weighs_costs() {
        decoder.target.costs(decoder.tokens.len())?;
    }
    transcript.stats.prefill_seconds = start.elapsed().as_secs_f64();

    let start = Instant::now();
    loop {
        if let Some(reason) = stopped {
            return Ok(reason);
        }
        stopped = decoder.round(&mut |step| transcript.hear(step))?;
        transcript.stats.rounds += 1;
        transcript.stats.decode_seconds = start.elapsed().as_secs_f64();
    }
}

/// Turns the decoder's steps into text and events.
struct Transcript<'a> {
    tokenizer: &'a Tokenizer,
    stream: TextStream<'a, Token>,
    tokens: Vec<Token>,
    stats: Stats,
    on_event: &'a mut dyn FnMut(Event),
}

impl Transcript<'_> {
    fn hear(&mut self, step: Step) -> Result<Option<StopReason>> {
        let as_draft = |exit| Token::new(exit, self.tokenizer.preview(exit.token), None);
        match step {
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
                if self
                    .stream
                    .push(exit.token, Token::new(exit, String::new(), rejected.map(as_draft)))?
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

    fn finish(mut self) -> Result<(Vec<Token>, Stats)> {
        let rest = self.stream.finish()?;
        self.commit(rest);
        let Self { tokens, mut stats, .. } = self;
        stats.tokens_per_second = per(tokens.len().saturating_sub(1), stats.decode_seconds);
        stats.mean_exit_depth =
            per(tokens.iter().map(|token| token.depth).sum(), tokens.len() as f64);
        Ok((tokens, stats))
    }
}

impl Request {
    pub fn check(&self) -> Result<()> {
        if self.max_tokens == 0 {
            refuse!("a reply of 0 tokens was asked for. Allow at least 1.");
        }
        if self.stop_texts.len() > MOST_STOP_TEXTS {
            refuse!(
                "{} stop texts is over the limit of {MOST_STOP_TEXTS}. Use fewer.",
                self.stop_texts.len()
            );
        }
        if let Some(text) =
            self.stop_texts.iter().find(|text| !(1..=LONGEST_STOP_TEXT).contains(&text.len()))
        {
            refuse!(
                "a stop text has {} bytes. Each must have from 1 to {LONGEST_STOP_TEXT} (1 KiB).",
                text.len()
            );
        }
        Ok(())
    }
}
