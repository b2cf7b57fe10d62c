//! Running the draft model, with early exit of its own.
//!
//! A step of the draft model reads all its weights for one token, as the full model's does. So its
//! own depth-0 head and lookup guess a few tokens ahead, and those rows ride along. When the next
//! question is about tokens that were guessed, it is answered without a step.
//!
//! The full model verifies whatever comes of this, so here an exit needs no check. Where the head is
//! sure, its guess is the answer, and the next step reads the tokens that were passed over.

use super::bridge::Predict;
use super::readout::Readout;
use crate::base::error::Result;
use crate::base::watch::Watch;
use crate::device::Place;
use crate::draft::lookup::lookup;
use crate::draft::{Drafter, Guess, Heads, ProbeInput, Source};
use crate::model::{Model, Wanted, shared_length};
use crate::sample::Sampler;

/// The most tokens that the draft model attends to. A longer context would cost more at every step
/// than it adds, since lookup sees the whole text anyway.
pub const CONTEXT: usize = 1024;
/// When the text outgrows that, it starts again from its first tokens and its latest, this many in all.
const RESTART_LENGTH: usize = 640;
const FIRST_TOKENS_KEPT: usize = 64;
/// The most tokens that a step reads beside its guesses. More are read as a prefill.
const MOST_UNREAD: usize = 8;
/// More text can change how this many of the last tokens are cut.
const UNSETTLED: usize = 4;
const MOST_GUESSES: usize = 4;
/// The head is not asked further than this past the last token that the model has run.
const MOST_CHAINED: usize = 5;
/// Room for the rows that run past the text.
pub const SPARE: usize = 2 * MOST_GUESSES;
/// A guess rides along if it and those before it are at least this likely to be used.
const WORTH_A_ROW: f32 = 0.4;
/// The head answers in place of a step if its guess is this likely.
const SURE: f32 = 0.9;

pub struct Predictor {
    model: Model,
    heads: Heads,
    readout: Readout,
    sequences: Vec<Progress>,
}

#[derive(Default)]
struct Progress {
    /// How many tokens after the first few are left out.
    skipped: usize,
    /// How many of the text's tokens are unlikely to change.
    settled: usize,
    /// For the last positions of the cache, oldest first.
    predictions: Vec<RowOutput>,
    /// What the head has said since the last step, at neighbouring positions.
    guesses: Vec<HeadGuess>,
}

struct RowOutput {
    position: usize,
    /// Found when it is first asked for, since many rows are only wrong guesses.
    top: Option<Vec<(u32, f32)>>,
    /// At the heads' taps, and then at the top.
    states: Vec<f32>,
}

struct HeadGuess {
    position: usize,
    /// The one at that position.
    token: u32,
    /// Empty if the head had no guess.
    top: Vec<(u32, f32)>,
}

/// A predictor at work on one sequence.
pub struct OnSequence<'a>(pub &'a mut Predictor, pub usize);

impl Predict for OnSequence<'_> {
    fn predict(&mut self, tokens: &[u32]) -> Result<Vec<(u32, f32)>> {
        self.0.predict(self.1, tokens, 1)
    }

    fn predict_before(&mut self, tokens: &[u32]) -> Result<Vec<(u32, f32)>> {
        self.0.predict(self.1, tokens, 2)
    }

    fn guess(&mut self, tokens: &[u32]) -> Result<Vec<(u32, f32)>> {
        let window = self.0.window(self.1, tokens);
        let shared = shared_length(self.0.model.cached(self.1), &window);
        if shared == window.len() {
            return self.predict(tokens);
        }
        self.0.ask_head(self.1, &window, shared)
    }
}

impl Predictor {
    pub fn new(model: Model, heads: Heads) -> Result<Self> {
        let readout = Readout::new(&model)?;
        Ok(Self { model, heads, readout, sequences: vec![Progress::default()] })
    }

    pub fn resize(&mut self, sequences: usize) {
        if sequences != self.sequences.len() {
            self.model.resize_cache(sequences, self.model.context());
            self.sequences = (0..sequences).map(|_| Progress::default()).collect();
        }
    }

    pub fn forget(&mut self, sequence: usize) {
        self.model.clear(sequence);
        self.sequences[sequence] = Progress::default();
    }

    /// Says that a text of this many tokens has no drafts in it, which spares a recurrent model a replay.
    pub fn settle(&mut self, sequence: usize, tokens: usize) {
        self.sequences[sequence].settled = tokens.saturating_sub(UNSETTLED);
    }

    /// How many tokens it would have to read to catch up with a text that has grown by this many.
    pub fn most_to_read(&self, tokens: usize) -> usize {
        tokens.min(self.scaled(RESTART_LENGTH))
    }

    /// A length, made smaller for a model whose own context is under [`CONTEXT`].
    fn scaled(&self, length: usize) -> usize {
        (length * (self.model.context() - SPARE) / CONTEXT).max(2)
    }

    /// The part of `tokens` that the model attends to.
    fn window(&mut self, sequence: usize, tokens: &[u32]) -> Vec<u32> {
        let [most, restart, first] =
            [CONTEXT, RESTART_LENGTH, FIRST_TOKENS_KEPT].map(|length| self.scaled(length));
        let without = |skipped: usize| match skipped {
            0 => tokens.to_vec(),
            _ => [&tokens[..first], &tokens[first + skipped..]].concat(),
        };
        let skipped = &mut self.sequences[sequence].skipped;
        let length = tokens.len().saturating_sub(*skipped);
        if length <= most && (*skipped == 0 || length > restart / 2 + first) {
            let window = without(*skipped);
            if length - shared_length(self.model.cached(sequence), &window) <= restart {
                return window;
            }
        }
        *skipped = tokens.len().saturating_sub(restart);
        without(*skipped)
    }

    /// Reads all but the last two tokens, if many are unread.
    pub fn read(&mut self, sequence: usize, tokens: &[u32], watch: &Watch) -> Result<()> {
        let window = self.window(sequence, tokens);
        self.read_window(sequence, &window, watch)
    }

    fn read_window(&mut self, sequence: usize, window: &[u32], watch: &Watch) -> Result<()> {
        let shared = shared_length(self.model.cached(sequence), window);
        if window.len() - shared > MOST_UNREAD {
            self.sequences[sequence].predictions.clear();
            self.sequences[sequence].guesses.clear();
            self.model.catch_up(sequence, &window[..window.len() - 2], watch)?;
        }
        Ok(())
    }

    /// The prediction that was made at the `from_end`th token from the end of `tokens`.
    fn predict(
        &mut self,
        sequence: usize,
        tokens: &[u32],
        from_end: usize,
    ) -> Result<Vec<(u32, f32)>> {
        let window = self.window(sequence, tokens);
        let Some(position) = window.len().checked_sub(from_end) else { return Ok(Vec::new()) };
        self.read_window(sequence, &window, &Watch::default())?;
        let shared = shared_length(self.model.cached(sequence), &window);
        let context = &window[..=position];
        if position >= shared {
            let by_head = self.ask_head(sequence, context, shared)?;
            if by_head.first().is_some_and(|&(_, probability)| probability >= SURE) {
                return Ok(by_head);
            }
        }
        if position >= shared || self.prediction(sequence, position).is_none() {
            self.step(sequence, window.clone(), shared.min(position))?;
        }
        let mut predictions = self.sequences[sequence].predictions.iter_mut();
        let Some(prediction) = predictions.find(|own| own.position == position) else {
            return Ok(Vec::new());
        };
        if prediction.top.is_none() {
            let state =
                &prediction.states[prediction.states.len() - self.model.config().hidden_size..];
            prediction.top = Some(self.readout.likeliest(&self.model, state, context)?);
        }
        Ok(prediction.top.clone().unwrap_or_default())
    }

    fn prediction(&self, sequence: usize, position: usize) -> Option<&RowOutput> {
        self.sequences[sequence]
            .predictions
            .iter()
            .find(|prediction| prediction.position == position)
    }

    /// Runs `tokens` from `start` on, with guesses after them.
    fn step(&mut self, sequence: usize, mut tokens: Vec<u32>, start: usize) -> Result<()> {
        // A round is rolled back by at most its own length.
        let is_still_useful = |old: &RowOutput| old.position < start && old.position + 64 > start;
        self.sequences[sequence].predictions.retain(is_still_useful);
        self.guess_ahead(sequence, &mut tokens, start)?;
        self.sequences[sequence].guesses.clear();

        let (taps, watch) = (self.heads.taps(&self.model).depths, &Watch::default());
        self.model.catch_up(sequence, &tokens[..start], watch)?;
        for (row, &token) in tokens[start..].iter().enumerate() {
            self.model.start_draft(row, token, Place { sequence, position: start + row })?;
        }
        let Progress { settled, skipped, .. } = self.sequences[sequence];
        self.model.commit(sequence, settled.saturating_sub(skipped));
        self.model.forward(0..tokens.len() - start, Wanted::all(&taps), watch)?;
        for position in start..tokens.len() {
            let states = self.model.states(position - start, &taps)?;
            self.sequences[sequence].predictions.push(RowOutput { position, top: None, states });
        }
        Ok(())
    }

    /// Adds the tokens that are likely to come next. The model has run those before `start`.
    fn guess_ahead(&mut self, sequence: usize, tokens: &mut Vec<u32>, start: usize) -> Result<()> {
        let mut chain = 1.0;
        for _ in 0..MOST_GUESSES {
            let by_head = self.ask_head(sequence, tokens, start)?.first().copied();
            let by_lookup =
                lookup(tokens).map(|guess| (guess.best.token, guess.best.chance_by_counts()));
            let best = by_head.into_iter().chain(by_lookup).max_by(|a, b| a.1.total_cmp(&b.1));
            let Some((token, chance)) = best.filter(|(_, chance)| chain * chance > WORTH_A_ROW)
            else {
                break;
            };
            chain *= chance;
            tokens.push(token);
        }
        Ok(())
    }

    /// The depth-0 head's likeliest tokens after `tokens`, of which the model has run those before
    /// `start`. It is asked at each of the others, since each answer is the next one's input.
    fn ask_head(
        &mut self,
        sequence: usize,
        tokens: &[u32],
        start: usize,
    ) -> Result<Vec<(u32, f32)>> {
        let Progress { predictions, guesses, .. } = &mut self.sequences[sequence];
        let before = predictions.iter().find(|prediction| prediction.position + 1 == start);
        let can_ask =
            self.heads.depths().first() == Some(&0) && tokens.len() - start <= MOST_CHAINED;
        let Some(before) = before.filter(|_| can_ask) else { return Ok(Vec::new()) };

        let is_current = |(guess, position): &(&HeadGuess, usize)| {
            (guess.position, guess.token) == (*position, tokens[*position])
        };
        let current = guesses.iter().zip(start..tokens.len()).take_while(is_current).count();
        if current == 0 {
            self.heads.restart(sequence, &before.states);
        }
        for position in start + current..tokens.len() {
            let seen = ProbeInput {
                model: &self.model,
                sequence,
                drafts: position - start,
                context: &tokens[..=position],
                state: &[],
                may_shortlist: true,
                sampler: &Sampler::GREEDY,
            };
            let guess = self.heads.probe(Source::Head(0), &seen)?;
            let candidates = guess.iter().flat_map(Guess::candidates);
            let top = candidates.map(|own| (own.token, own.probability)).collect();
            guesses.truncate(position - start);
            guesses.push(HeadGuess { position, token: tokens[position], top });
        }
        Ok(guesses[tokens.len() - 1 - start].top.clone())
    }
}
