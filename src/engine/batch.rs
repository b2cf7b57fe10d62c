//! The one driver of replies. They join and leave between steps, and share each read of the weights.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Instant;

use super::reply::{Event, Reply};
use super::request::{Request, Requester};
use super::reuse::{Owner, Reuse, likely_rewinds};
use super::scheduler::{Vacancy, choose_sequence};
use super::sequence::{Client, Phase, Sequence};
use super::session::Runner;
use super::{Engine, step};
use crate::base::error::{Error, Result};
use crate::base::watch::Watch;
use crate::load::Loaded;
use crate::model::placement::SPARE_POSITIONS;
use crate::text::EncodedPrompt;
use crate::text::Tokenizer;

pub struct Batch<'a> {
    pub(super) runner: Runner<'a>,
    tokenizer: &'a Arc<Tokenizer>,
    context: usize,
    /// Oldest first.
    running: Vec<Sequence<'a>>,
    /// The cache's sequences that no reply is using, longest unused first.
    vacant: Vec<usize>,
    /// For each sequence.
    owners: Vec<Owner>,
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
        let Engine {
            loaded: Loaded { model, drafters, tokenizer, plan, draft_model, fallback, .. },
            costs,
        } = engine;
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
        let cached = model.rewind(sequence, reuse.tokens);
        model.expect_rewinds(sequence, &likely_rewinds(&prompt, self.tokenizer.end_tokens()));

        let request = &Request { reuse_cache: reuse.is_for_drafters_too, ..request.clone() };
        let (slot, decoder) =
            self.runner.begin(sequence, prompt, request, self.tokenizer, self.context);
        self.running.push(Sequence::new(slot, decoder, cached, request, self.tokenizer, client));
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
            [only] if only.is_decoding() => step::lone_round(&mut self.runner, only),
            all => step::shared(&mut self.runner, all),
        }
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
            self.runner.model.clear(sequence);
        }
        for sequence in self.running {
            sequence.fail(why());
        }
    }
}
