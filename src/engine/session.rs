//! The real model and its drafters as the decoder's [`Target`].

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::costs::{LearnedCosts, SharedStep, TimedLayer};
use super::draw::{FinishedRows, draw};
use super::request::{Accuracy, Drafting, Request};
use crate::base::error::{Error, Result};
use crate::base::watch::Watch;
use crate::decode::policy::{Policy, Rule};
use crate::decode::round::{Decoder, Limit};
use crate::decode::{Costs, Probe, Source, StopReason, Target};
use crate::device::Place;
use crate::draft::{Candidate, Drafters, ExitPoint, Guess, KeptRows, Kind, ProbeInput, Taps};
use crate::load::{DraftModelState, Fallback};
use crate::logits::LogitProcessor;
use crate::model::placement::Plan;
use crate::model::{BorrowedCache, Wanted};
use crate::sample::Sampler;
use crate::text::EncodedPrompt;
use crate::text::Tokenizer;
use crate::text::thinking::Thinking;

/// A drafter's backlog is priced as if it were spread over this many probes.
const PROBES_AFTER_BACKLOG: f32 = 100.0;

/// What the replies of a batch share.
pub struct Runner<'a> {
    pub model: BorrowedCache<'a>,
    pub drafters: &'a mut Drafters,
    pub draft_model: &'a DraftModelState,
    pub costs: &'a mut LearnedCosts,
    pub plan: &'a mut Plan,
    pub fallback: &'a mut Option<Fallback>,
    pub watch: &'a Watch,
}

/// What one reply has of its own.
pub struct Slot {
    /// Its sequence in the cache.
    pub sequence: usize,
    pub sampler: Sampler,
    /// Present if the request has rules for its logits.
    pub processor: Option<LogitProcessor>,
    /// This round's.
    pub drafts: Vec<u32>,
    /// The calibrated level that it follows.
    pub accuracy: Option<f32>,
    pub probe_times: HashMap<Source, Duration>,
    may_shortlist: bool,
    /// Kept so that drafters can begin again on another device.
    prompt: EncodedPrompt,
    exits: Vec<ExitPoint>,
    pub taps: Taps,
}

impl Slot {
    pub fn has_draft_model(&self) -> bool {
        self.exits.iter().any(|exit| exit.kind == Kind::Model)
    }

    pub fn thinking(&self) -> Thinking {
        self.prompt.thinking
    }

    pub fn probe_time(&self) -> Duration {
        self.probe_times.values().sum()
    }

    pub fn scores_prompt(&self) -> bool {
        self.processor.as_ref().is_some_and(LogitProcessor::scores_prompt)
    }

    fn forced_guess(&mut self) -> Option<Guess> {
        let token = self.processor.as_mut()?.forced_token(&self.drafts)?;
        Guess::among(vec![Candidate::new(token, 1.0)])
    }

    /// A drafter knows nothing of the request's grammar, biases and penalties.
    fn under_rules(&mut self, guess: Guess) -> Option<Guess> {
        match &mut self.processor {
            Some(processor) => {
                guess.reweighted(|token| processor.draft_weight(&self.drafts, token))
            }
            None => Some(guess),
        }
    }
}

/// One reply's view of the model, for one step.
pub struct Session<'a, 'b> {
    pub runner: &'b mut Runner<'a>,
    slot: &'b mut Slot,
    /// The model's row that the decoder calls 0.
    first_row: usize,
    shared: SharedStep,
}

impl<'a> Runner<'a> {
    /// Sets a reply up with the drafters that its request wants.
    pub fn begin(
        &mut self,
        sequence: usize,
        prompt: EncodedPrompt,
        request: &Request,
        tokenizer: &Tokenizer,
        context: usize,
    ) -> (Slot, Decoder) {
        let mut exits = self.drafters.exits();
        exits.retain(|exit| exit.source != Source::Prediction || !prompt.prediction.is_empty());
        if request.rules.grammar.is_some() {
            exits.insert(
                0,
                ExitPoint {
                    source: Source::Grammar,
                    depth: 0,
                    probe_bytes: 0,
                    kind: Kind::Given,
                    starts_rounds: false,
                },
            );
        }
        exits.retain(|exit| {
            request.drafting.is_some_and(|drafting| self.is_wanted(exit.kind, drafting))
        });
        let (rule, accuracy) = self.rule(request.drafting, &exits);
        let mut policy = Policy::new(rule, &exits, request.sampler);
        policy.examples = request.keep_examples.then(Vec::new);
        let mut taps = Taps::default();
        for drafter in self.drafters.behind(&exits) {
            let own = drafter.taps(&self.model);
            taps.depths.extend(own.depths);
            taps.of_whole_prompt |= own.of_whole_prompt;
            drafter.begin(sequence, &prompt, request.reuse_cache);
        }
        let limit = match prompt.tokens.len().saturating_add(request.max_tokens) {
            length if length <= context => Limit { length, reason: StopReason::Length },
            _ => Limit { length: context, reason: StopReason::Context },
        };
        let tokens = prompt.tokens.clone();
        let slot = Slot {
            prompt,
            sequence,
            sampler: request.sampler,
            processor: None,
            drafts: Vec::new(),
            accuracy,
            probe_times: HashMap::new(),
            may_shortlist: policy.weighs_costs(),
            exits,
            taps,
        };
        let end_tokens = request.end_tokens(tokenizer.end_tokens());
        (slot, Decoder { policy, end_tokens, tokens, limit })
    }

    fn is_wanted(&self, kind: Kind, drafting: Drafting) -> bool {
        match kind {
            Kind::Head => !drafting.without_heads,
            Kind::Model => drafting.uses_draft_model(matches!(
                self.draft_model,
                DraftModelState::Loaded { is_named: true, .. }
            )),
            Kind::Counts | Kind::Given => drafting.lookup,
        }
    }

    /// The rule, and the calibrated level that it follows.
    fn rule(&self, drafting: Option<Drafting>, exits: &[ExitPoint]) -> (Rule, Option<f32>) {
        let Some(Drafting { accuracy, ungated, .. }) = drafting else { return (Rule::Never, None) };
        let has_heads = exits.iter().any(|exit| exit.kind == Kind::Head);
        let level = match accuracy {
            Accuracy::Level(accuracy) if has_heads => {
                self.drafters.heads.calibration().nearest(accuracy)
            }
            _ => None,
        };
        let rule = match level {
            Some(level) if ungated => Rule::Ungated(level.thresholds.clone()),
            Some(level) => Rule::Gated(level.thresholds.clone()),
            None if ungated && !has_heads => Rule::Ungated(Vec::new()),
            None => Rule::Auto,
        };
        (rule, level.map(|level| level.accuracy))
    }

    /// Every depth whose states some reply's drafters read.
    pub fn taps<'s>(&self, slots: impl Iterator<Item = &'s Slot>) -> Vec<usize> {
        slots.flat_map(|slot| &slot.taps.depths).copied().collect()
    }

    /// Runs one layer, and times it for [`LearnedCosts`].
    pub fn run_layer(&mut self, layer: usize, rows: Range<usize>, taps: &[usize]) -> Result<()> {
        self.watch.check()?;
        let start = Instant::now();
        self.model.run_layer(layer, rows.clone(), Wanted::all(taps))?;
        // The layers of one file can differ in type, and so in size.
        let size = self.costs.relative_size(layer);
        let seconds =
            (layer < self.model.host_layers()).then(|| start.elapsed().as_secs_f32() / size);
        self.costs.add_pass(TimedLayer { rows: rows.len(), seconds });
        Ok(())
    }

    pub fn catch_up(&mut self, slot: &Slot, context: &[u32]) -> Result<()> {
        self.drafters
            .behind(&slot.exits)
            .try_for_each(|drafter| drafter.catch_up(slot.sequence, context, self.watch))
    }

    /// Moves the model and its drafters to the CPU, with empty caches, or gives `problem` back.
    pub fn move_to_cpu(&mut self, problem: String, sequences: usize) -> Result<()> {
        let Some(fallback) = self.fallback.as_ref() else { return Err(Error::Gpu(problem)) };
        let loaded =
            fallback.load(&problem, self.plan.context, self.drafters.heads.set(), self.watch)?;
        // Replies under way count on the drafters that they began with.
        if self.draft_model.name().is_some() && loaded.draft_model.name().is_none() {
            return Err(Error::Gpu(problem));
        }
        *self.costs = LearnedCosts::of(&loaded.model, &loaded.plan);
        self.model.replace(loaded.model);
        *self.drafters = loaded.drafters;
        self.drafters.resize(sequences);
        *self.plan = loaded.plan;
        *self.fallback = None;
        Ok(())
    }

    /// Fills a new model's empty cache with `tokens`, and starts the reply's drafters after them.
    pub fn read_again(&mut self, slot: &mut Slot, tokens: &[u32]) -> Result<()> {
        for drafter in self.drafters.behind(&slot.exits) {
            drafter.begin(slot.sequence, &slot.prompt, false);
        }
        for position in (0..tokens.len()).step_by(self.model.prefill_rows()) {
            let end = tokens.len().min(position + self.model.prefill_rows());
            self.read_chunk(
                slot,
                &tokens[position..end],
                position,
                Wanted::all(&slot.taps.depths),
            )?;
            self.show(slot, 0..end - position, end < tokens.len())?;
        }
        Ok(())
    }

    pub fn read_chunk(
        &mut self,
        slot: &Slot,
        tokens: &[u32],
        position: usize,
        wanted: Wanted,
    ) -> Result<()> {
        self.model.start_rows(0, tokens, Place { sequence: slot.sequence, position })?;
        self.model.forward(0..tokens.len(), wanted, self.watch)
    }

    /// Shows a reply's drafters the rows that its sequence has gained.
    pub fn show(&mut self, slot: &Slot, rows: Range<usize>, is_mid_prompt: bool) -> Result<()> {
        let kept = KeptRows { model: &self.model, sequence: slot.sequence, rows, is_mid_prompt };
        self.drafters.behind(&slot.exits).try_for_each(|drafter| drafter.observe(&kept))
    }

    pub fn session<'b>(
        &'b mut self,
        slot: &'b mut Slot,
        first_row: usize,
        shared: SharedStep,
    ) -> Session<'a, 'b> {
        Session { runner: self, slot, first_row, shared }
    }
}

impl Target for Session<'_, '_> {
    fn layers(&self) -> usize {
        self.runner.model.layers()
    }

    fn start_row(&mut self, row: usize, token: u32, position: usize) -> Result<()> {
        let place = Place { sequence: self.slot.sequence, position };
        if row == 0 {
            self.slot.drafts.clear();
            return self.runner.model.start_rows(self.first_row, &[token], place);
        }
        self.slot.drafts.push(token);
        self.runner.model.start_draft(self.first_row + row, token, place)
    }

    fn run_layer(&mut self, layer: usize, rows: Range<usize>) -> Result<()> {
        let rows = self.first_row + rows.start..self.first_row + rows.end;
        self.runner.run_layer(layer, rows, &self.slot.taps.depths)
    }

    fn probe(&mut self, source: Source, row: usize, context: &[u32]) -> Result<Probe> {
        if source == Source::Grammar {
            return Ok(Probe { guess: self.slot.forced_guess(), cost: None, catching_up: 0.0 });
        }
        let Runner { model, drafters, costs, watch, .. } = &mut *self.runner;
        // On a GPU this waits for the layers, which is no part of the probe's time.
        let state = model.state(self.first_row + row)?;
        let Slot { sequence, ref sampler, may_shortlist, .. } = *self.slot;
        let seen = ProbeInput {
            model,
            sequence,
            drafts: row,
            context,
            state: &state,
            sampler,
            may_shortlist,
        };
        let (drafter, asked) = (drafters.of(source), Instant::now());
        // A backlog is read once, so it says nothing of what the next probe will cost.
        if drafter.backlog(sequence, context.len()) > 1.0 {
            drafter.catch_up(sequence, context, watch)?;
        }
        let start = Instant::now();
        let guess = drafter.probe(source, &seen)?.and_then(|guess| self.slot.under_rules(guess));
        *self.slot.probe_times.entry(source).or_default() += asked.elapsed();
        let unit = costs.unit_seconds(self.shared);
        let cost = unit.map(|unit| start.elapsed().as_secs_f32() / unit);
        let catching_up = unit.map_or(0.0, |unit| (start - asked).as_secs_f32() / unit);
        Ok(Probe { guess, cost, catching_up })
    }

    fn draw(&mut self, rows: Range<usize>, position: usize) -> Result<Vec<Option<u32>>> {
        let rows = self.first_row + rows.start..self.first_row + rows.end;
        let own = FinishedRows { slot: self.slot, rows, position };
        draw(self.runner, &mut [own])?.remove(0)
    }

    fn keep(&mut self, rows: Range<usize>, length: usize) -> Result<()> {
        self.runner.model.drop_drafts(self.slot.sequence, length);
        self.runner.show(self.slot, self.first_row + rows.start..self.first_row + rows.end, false)
    }

    fn costs(&mut self, position: usize) -> Costs {
        let Runner { drafters, costs, plan, .. } = &mut *self.runner;
        let step_bytes = plan.step_bytes.iter().sum::<u64>() as f32;
        let probes = self.slot.exits.iter().map(|exit| {
            let backlog = drafters.of(exit.source).backlog(self.slot.sequence, position);
            exit.probe_bytes as f32 / step_bytes * (1.0 + backlog / PROBES_AFTER_BACKLOG)
        });
        costs.costs(probes.collect(), self.shared)
    }
}
