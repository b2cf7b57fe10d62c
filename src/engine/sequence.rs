//! A reply under way, with its timings.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::pauses;
use super::reply::{DrafterReport, Event, Reply, SourceWork, per};
use super::request::{Request, Requester};
use super::session::Slot;
use super::transcript::Transcript;
use crate::base::error::{Error, Result};
use crate::base::watch::{Unit, Watch};
use crate::decode::round::Decoder;
use crate::decode::{Source, StopReason};
use crate::draft::store::HeadsSet;
use crate::logits::LogitProcessor;
use crate::logits::thought::Thought;
use crate::text::Tokenizer;
use crate::text::thinking::Split;

/// Whoever asked for a reply.
pub struct Client<'a> {
    /// Cancelled when the client leaves.
    pub watch: Watch,
    pub on_event: Box<dyn FnMut(Event) + 'a>,
    pub on_end: Box<dyn FnOnce(Result<Reply>) + 'a>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Prefill {
        unread: usize,
    },
    /// The first token is out, and drafting is still to be set up. That counts as prefill.
    FirstToken,
    Decoding,
}

pub struct Sequence<'a> {
    pub slot: Slot,
    pub decoder: Decoder,
    pub transcript: Transcript<'a>,
    pub phase: Phase,
    pub requester: Requester,
    prompt_length: usize,
    reports_prefill: bool,
    /// Since it was admitted, and then since decoding began.
    clock: Instant,
    watch: Watch,
    on_end: Box<dyn FnOnce(Result<Reply>) + 'a>,
    ending: Option<Result<StopReason>>,
}

impl<'a> Sequence<'a> {
    /// The cache holds the first `cached` tokens of the prompt.
    pub fn new(
        mut slot: Slot,
        decoder: Decoder,
        cached: usize,
        request: &Request,
        tokenizer: &'a Arc<Tokenizer>,
        client: Client<'a>,
    ) -> Self {
        let thinking = slot.thinking();
        let (mut transcript, report) =
            Transcript::new(tokenizer, request, thinking, client.on_event);
        slot.processor = request.rules.are_in_force().then(|| {
            let Decoder { tokens, end_tokens, .. } = &decoder;
            LogitProcessor::new(&request.rules, request.sampler, tokens, end_tokens, report)
                .with_answer_after(
                    Thought::new(tokenizer, thinking, request.rules.thinking_budget),
                    &request.stop_tokens,
                )
        });
        transcript.stats.cached_tokens = cached;
        Self {
            slot,
            transcript,
            phase: Phase::Prefill { unread: decoder.tokens.len() - cached },
            requester: request.requester,
            prompt_length: decoder.tokens.len(),
            reports_prefill: request.reports_progress,
            decoder,
            clock: Instant::now(),
            watch: client.watch,
            on_end: client.on_end,
            ending: None,
        }
    }

    pub fn unread(&self) -> usize {
        if let Phase::Prefill { unread } = self.phase { unread } else { 0 }
    }

    /// What the cache already held is left out, so that the count moves evenly.
    pub fn report_prefill(&self) {
        if self.reports_prefill {
            let total = self.prompt_length - self.transcript.stats.cached_tokens;
            let done = total - self.unread();
            // A client that has left is retired after the step.
            self.watch.report("Reading the prompt", done as u64, total as u64, Unit::Steps).ok();
        }
    }

    pub fn is_decoding(&self) -> bool {
        !matches!(self.phase, Phase::Prefill { .. })
    }

    pub fn is_over(&self) -> bool {
        self.ending.is_some() || self.watch.is_cancelled()
    }

    pub fn start_decoding(&mut self) {
        self.transcript.stats.prefill_seconds = self.clock.elapsed().as_secs_f64();
        self.clock = Instant::now();
        self.phase = Phase::Decoding;
    }

    /// A fault of the reply's own ends just the reply. One of the device ends the batch.
    pub fn end_step(&mut self, outcome: Result<Option<StopReason>>) -> Result<()> {
        let (stats, seconds) = (&mut self.transcript.stats, self.clock.elapsed().as_secs_f64());
        match outcome {
            Err(error @ (Error::Cancelled | Error::Gpu(_))) => return Err(error),
            outcome => self.ending = outcome.transpose(),
        }
        if self.phase == Phase::Decoding {
            stats.rounds += 1;
            stats.decode_seconds = seconds;
            stats.probe_seconds = self.slot.probe_time().as_secs_f64();
        } else {
            stats.prefill_seconds = seconds;
            stats.first_token_seconds = Some(seconds);
            self.phase = Phase::FirstToken;
        }
        Ok(())
    }

    /// Forgets the drafts of a step that failed. Returns how many tokens had been read before it.
    pub fn abandon_step(&mut self) -> usize {
        let committed = self.transcript.drop_drafts();
        self.decoder.tokens.truncate(self.prompt_length + committed);
        if let Phase::Prefill { unread } = &mut self.phase {
            *unread = (*unread).max(1);
        }
        self.decoder.tokens.len() - self.unread().max(1)
    }

    pub fn fail(self, error: Error) {
        (self.on_end)(Err(error));
    }

    pub fn finish(self, device: String, heads_used: &HeadsSet) {
        let Self { slot, decoder, transcript, prompt_length, on_end, ending, .. } = self;
        let reply = || {
            let stop_reason = ending.unwrap_or(Ok(StopReason::Cancelled))?;
            let end_logprobs =
                transcript.next_logprobs().filter(|_| stop_reason == StopReason::Eos);
            let stop_text = transcript.found_stop_text();
            let (tokens, mut stats) = transcript.finish()?;
            stats.tokens_per_second = per(tokens.len().saturating_sub(1), stats.decode_seconds);
            stats.mean_exit_depth =
                per(tokens.iter().map(|token| token.depth).sum(), tokens.len() as f64);
            let reports = |wanted: fn(Source) -> bool| {
                let accounts =
                    decoder.policy.accounts.iter().filter(|account| wanted(account.exit.source));
                accounts.map(|account| DrafterReport::new(account, &tokens)).collect::<Vec<_>>()
            };
            let work = decoder.policy.accounts.iter().map(|account| SourceWork {
                source: account.exit.source,
                drafted: account.drafted,
                probe_seconds: slot
                    .probe_times
                    .get(&account.exit.source)
                    .map_or(0.0, Duration::as_secs_f64),
            });
            let heads = reports(|source| source.head().is_some());
            let text: String = tokens.iter().map(|token| token.text.as_str()).collect();
            let Split { thought, answer_start } = slot.thinking().split(&text);
            Ok(Reply {
                work: work.collect(),
                thinking: text[thought.unwrap_or_default()].to_owned(),
                answer: text[answer_start..].to_owned(),
                text,
                prompt_ids: decoder.tokens[..prompt_length].to_vec(),
                stop_reason,
                stop_text,
                heads_used: if heads.is_empty() { HeadsSet::None } else { heads_used.clone() },
                heads,
                draft_model: reports(|source| source == Source::DraftModel).pop(),
                pauses: pauses::sentences(&decoder.policy),
                tokens,
                stats,
                accuracy: slot.accuracy,
                seed: (!slot.sampler.is_greedy()).then_some(slot.sampler.seed),
                device,
                examples: decoder.policy.examples.unwrap_or_default(),
                prompt_logprobs: slot.processor.map(|own| own.prompt_logprobs).unwrap_or_default(),
                end_logprobs,
            })
        };
        on_end(reply());
    }
}
