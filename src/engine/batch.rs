//! The one driver of replies. They join and leave between steps, and share each read of the weights.
//!
//! A reply that is alone gets the whole round of `decode::round`. In company each drafts at depth 0
//! only, and then all rows go through the layers together. A row's result never depends on its
//! neighbours, so neither does a reply.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use super::Engine;
use super::costs::SharedStep;
use super::draw::{FinishedRows, draw, score_prompt};
use super::reply::{Event, Reply};
use super::request::{Request, Requester};
use super::reuse::{Owner, Reuse};
use super::scheduler::{Vacancy, choose_sequence, share_prompt_rows};
use super::sequence::{Client, Phase, Sequence};
use super::session::Runner;
use crate::base::error::{Error, Result};
use crate::base::watch::Watch;
use crate::decode::Exit;
use crate::device::{MAX_ROWS, Place};
use crate::model::placement::SPARE_POSITIONS;
use crate::text::Tokenizer;
use crate::text::prompts::EncodedPrompt;

pub struct Batch<'a> {
    runner: Runner<'a>,
    tokenizer: &'a Arc<Tokenizer>,
    context: usize,
    /// Oldest first.
    running: Vec<Sequence<'a>>,
    /// The cache's sequences that no reply is using, longest unused first.
    vacant: Vec<usize>,
    /// For each sequence.
    owners: Vec<Owner>,
}

/// What one reply has in a shared step.
struct Part<'s, 'a> {
    sequence: &'s mut Sequence<'a>,
    rows: Range<usize>,
    drafts: Vec<Exit>,
    /// Where its rows start in its prompt, if it is still reading that.
    prompt_start: Option<usize>,
}

impl Part<'_, '_> {
    fn finished_rows(&mut self) -> FinishedRows<'_> {
        let Sequence { slot, decoder, .. } = &mut *self.sequence;
        FinishedRows { slot, rows: self.rows.clone(), position: decoder.tokens.len() }
    }
}

impl Engine {
    /// One reply, which is a batch of one. Cancelling is no error: the reply so far is returned.
    pub fn generate(
        &mut self,
        prompt: &EncodedPrompt,
        request: &Request,
        watch: &Watch,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Reply> {
        request.check()?;
        self.encoder().check_room(prompt.tokens.len(), "")?;
        let reply = Cell::new(Err(Error::Cancelled));
        let mut batch = Batch::new(self, 1, watch)?;
        let client = Client {
            watch: watch.clone(),
            on_event: Box::new(on_event),
            on_end: Box::new(|end| reply.set(end)),
        };
        batch.admit(prompt.clone(), request, client);
        while batch.running() > 0 {
            match batch.step() {
                Ok(()) | Err(Error::Cancelled) => batch.retire(),
                Err(error) => return Err(error),
            }
        }
        drop(batch);
        reply.into_inner()
    }
}

impl<'a> Batch<'a> {
    /// `watch` stops a step in its middle.
    pub fn new(engine: &'a mut Engine, sequences: usize, watch: &'a Watch) -> Result<Self> {
        let Engine { model, drafters, costs, tokenizer, plan, draft_model, fallback, .. } = engine;
        drafters.resize(sequences);
        let model = model.borrow_cache(sequences, plan.context + SPARE_POSITIONS)?;
        Ok(Self {
            context: plan.context,
            runner: Runner { model, drafters, draft_model, costs, plan, fallback, watch },
            tokenizer,
            running: Vec::new(),
            vacant: (0..sequences).collect(),
            owners: vec![Owner::default(); sequences],
        })
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }

    /// How many more replies could run.
    pub fn room(&self) -> usize {
        self.vacant.len()
    }

    pub fn requesters(&self) -> Vec<Requester> {
        self.running.iter().map(|sequence| sequence.requester).collect()
    }

    /// The batch must have room.
    pub fn admit(&mut self, prompt: EncodedPrompt, request: &Request, client: Client<'a>) {
        let (model, scope) = (&mut self.runner.model, request.requester.cache_scope);
        let reuse_of = |sequence: usize| {
            let ends_message = |token| self.tokenizer.is_control(token);
            self.owners[sequence].reuse(model.cached(sequence), &prompt.tokens, scope, ends_message)
        };
        let vacancy = |&sequence: &usize| Vacancy {
            sequence,
            cached: model.cached(sequence).len(),
            shared: reuse_of(sequence).tokens,
        };
        let vacancies: Vec<Vacancy> = self.vacant.iter().map(vacancy).collect();
        let sequence = choose_sequence(&vacancies).expect("the batch has room");
        // The cache holds no logits, so a prompt that is to be scored runs whole.
        let may_reuse = request.reuse_cache && !request.rules.scores_prompt;
        let reuse = if may_reuse { reuse_of(sequence) } else { Reuse::default() };
        self.vacant.retain(|&other| other != sequence);
        self.owners[sequence] = Owner { scope, prompt_length: prompt.tokens.len() };
        model.set_length(sequence, reuse.tokens);

        let request = &Request { reuse_cache: reuse.is_for_drafters_too, ..request.clone() };
        let (slot, decoder) =
            self.runner.begin(sequence, prompt, request, self.tokenizer, self.context);
        self.running.push(Sequence::new(
            slot,
            decoder,
            reuse.tokens,
            request,
            self.tokenizer,
            client,
        ));
    }

    /// Takes every reply at least one token further, or reads more of its prompt.
    pub fn step(&mut self) -> Result<()> {
        match self.try_step() {
            Err(Error::Gpu(problem)) => self.go_on_without_gpu(problem),
            outcome => outcome,
        }
    }

    /// Each reply goes on from its last committed token, wherever the failed step left it.
    fn go_on_without_gpu(&mut self, problem: String) -> Result<()> {
        self.runner.move_to_cpu(problem, self.running.len() + self.vacant.len())?;
        for sequence in self.running.iter_mut().filter(|sequence| !sequence.is_over()) {
            let read = sequence.abandon_step();
            self.runner.read_again(&mut sequence.slot, &sequence.decoder.tokens[..read])?;
        }
        Ok(())
    }

    fn try_step(&mut self) -> Result<()> {
        let is_alone = self.running.len() == 1;
        for sequence in self.running.iter_mut().filter(|own| own.phase == Phase::FirstToken) {
            // In company a drafter reads the prompt only once the gate finds that worth its while.
            if is_alone && sequence.slot.has_draft_model() {
                let start = Instant::now();
                self.runner.catch_up(&sequence.slot, &sequence.decoder.tokens)?;
                sequence.transcript.stats.draft_prefill_seconds =
                    Some(start.elapsed().as_secs_f64());
            }
            sequence.start_decoding();
        }
        self.runner.costs.start_step();
        match &mut self.running[..] {
            [] => Ok(()),
            [only] if only.is_decoding() => lone_round(&mut self.runner, only),
            _ => self.shared_step(),
        }
    }

    fn shared_step(&mut self) -> Result<()> {
        let Self { runner, running, .. } = self;
        let taps = runner.taps(running.iter().map(|sequence| &sequence.slot));
        let (mut decoding, mut reading): (Vec<_>, Vec<_>) =
            running.iter_mut().partition(|sequence| sequence.is_decoding());
        let unread: Vec<usize> = reading.iter().map(|sequence| sequence.unread()).collect();
        let shares = share_prompt_rows(&unread, decoding.len());
        let mut step = SharedStep {
            sequences: decoding.len(),
            rows: decoding.len() + shares.iter().sum::<usize>(),
        };

        let mut rows = 0;
        let mut parts: Vec<Part> = Vec::new();
        for sequence in decoding.drain(..) {
            let Sequence { slot, decoder, transcript, .. } = &mut *sequence;
            let mut session = runner.session(slot, rows, step);
            let drafts = decoder.draft(&mut session, 0, MAX_ROWS - step.rows, &mut |step| {
                transcript.record(step)
            })?;
            step.rows += drafts.len();
            let own = rows..rows + drafts.len() + 1;
            rows = own.end;
            parts.push(Part { sequence, rows: own, drafts, prompt_start: None });
        }
        for (sequence, share) in reading.drain(..).zip(shares) {
            sequence.report_prefill();
            let prompt = &sequence.decoder.tokens;
            let position = prompt.len() - sequence.unread();
            let place = Place { sequence: sequence.slot.sequence, position };
            runner.model.start_rows(rows, &prompt[position..][..share], place)?;
            let own = rows..rows + share;
            rows = own.end;
            parts.push(Part {
                sequence,
                rows: own,
                drafts: Vec::new(),
                prompt_start: Some(position),
            });
        }

        let is_lone_prompt = matches!(&parts[..], [only] if only.prompt_start.is_some() && !only.sequence.slot.scores_prompt());
        let (layers, start) = (runner.model.config().layers, Instant::now());
        let reads_prompts = parts.iter().any(|part| part.prompt_start.is_some());
        for layer in 0..layers {
            if is_lone_prompt {
                runner.watch.check()?;
                runner.model.forward_prompt(layer, 0..rows, &taps)?;
            } else {
                runner.run_layer(layer, 0..rows, &taps)?;
            }
        }
        for Part { sequence, rows, prompt_start, .. } in &mut parts {
            if let Some(position) = *prompt_start {
                let next = &sequence.decoder.tokens[position + 1..];
                let next = &next[..rows.len().min(next.len())];
                score_prompt(&mut runner.model, &mut sequence.slot, rows.start, next)?;
                sequence.phase = Phase::Prefill { unread: sequence.unread() - rows.len() };
                // Of a prompt, only the last row decides a token.
                rows.start = rows.end.saturating_sub(1);
            }
        }
        parts.retain(|part| part.sequence.unread() == 0);
        let mut finished: Vec<FinishedRows> = parts.iter_mut().map(Part::finished_rows).collect();
        let drawn = draw(runner, &mut finished)?;
        // A prompt's rows need no logits, so they say little about a draft's.
        if !reads_prompts {
            runner.costs.end_step(layers, start.elapsed().as_secs_f32());
        }
        for (Part { sequence, rows, drafts, .. }, drawn) in parts.into_iter().zip(drawn) {
            let Sequence { slot, decoder, transcript, .. } = &mut *sequence;
            let mut session = runner.session(slot, rows.start, step);
            let outcome = drawn.and_then(|drawn| {
                decoder
                    .commit(&mut session, 0, &drafts, &drawn, &mut |step| transcript.record(step))
            });
            sequence.end_step(outcome)?;
        }
        Ok(())
    }

    /// Hands over the replies that have ended, and those whose clients have left.
    pub fn retire(&mut self) {
        for sequence in self.running.extract_if(.., |sequence| sequence.is_over()) {
            self.vacant.push(sequence.slot.sequence);
            sequence.finish(self.runner.model.describe_devices(), self.runner.drafters.heads.set());
        }
    }

    /// The next batch would take the cache for its own user's, so that is emptied.
    pub fn abandon(mut self, why: impl Fn() -> Error) {
        for sequence in 0..self.owners.len() {
            self.runner.model.set_length(sequence, 0);
        }
        for sequence in self.running {
            sequence.fail(why());
        }
    }
}

/// A whole round for a reply that has the model to itself, whose time therefore tells its speedup.
fn lone_round(runner: &mut Runner, sequence: &mut Sequence) -> Result<()> {
    let Sequence { slot, decoder, transcript, .. } = sequence;
    let (start, probed_before, drawn_before) =
        (Instant::now(), slot.probe_time(), decoder.policy.drawn());
    let mut session = runner.session(slot, 0, SharedStep::ALONE);
    let outcome = decoder.round(&mut session, &mut |step| transcript.record(step));
    if outcome.is_ok() {
        let time = start.elapsed();
        let in_model = time.saturating_sub(slot.probe_time() - probed_before);
        let plain_step =
            runner.costs.end_step(runner.model.config().layers, in_model.as_secs_f32());
        transcript
            .count_round(decoder.policy.drawn() - drawn_before, time.as_secs_f32() / plain_step);
    }
    sequence.end_step(outcome)
}
