//! Running the draft model, with early exit of its own.
//!
//! A step of the draft model reads all its weights for one token, as the full model's does. So its
//! own depth-0 head and lookup guess a few tokens ahead, and those rows ride along. When the next
//! question is about tokens that were guessed, it is answered without a step.

use super::bridge::Predict;
use crate::base::error::Result;
use crate::base::isa::Isa;
use crate::base::math::exponentiate;
use crate::base::watch::Watch;
use crate::device::Place;
use crate::draft::lookup::lookup;
use crate::draft::{Drafter, Heads, Seen, Source};
use crate::model::{Model, shared_length};
use crate::sample::{Sampler, top};

/// The most tokens that the draft model attends to. A longer context would cost more at every step
/// than it adds, since lookup sees the whole text anyway.
pub const CONTEXT: usize = 1024;
/// When the text outgrows that, it starts again from its first tokens and its latest, this many in all.
const RESTART_LENGTH: usize = 640;
const FIRST_TOKENS_KEPT: usize = 64;
/// The most tokens that a step reads beside its guesses. More are read as a prefill.
const MOST_UNREAD: usize = 8;
const MOST_GUESSES: usize = 4;
/// Room for the rows that run past the text.
pub const SPARE: usize = 2 * MOST_GUESSES;
/// A guess rides along if it and those before it are at least this likely to be used.
const WORTH_A_ROW: f32 = 0.3;
const CANDIDATES: usize = 12;

pub struct Predictor {
    model: Model,
    heads: Heads,
    sequences: Vec<Progress>,
}

#[derive(Default)]
struct Progress {
    /// How many tokens after the first few are left out.
    skipped: usize,
    /// For the last positions of the cache, oldest first.
    predictions: Vec<Prediction>,
}

struct Prediction {
    position: usize,
    top: Vec<(u32, f32)>,
    /// For the heads to go on from.
    states: Vec<f32>,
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
}

impl Predictor {
    pub fn new(model: Model, heads: Heads) -> Self {
        Self { model, heads, sequences: vec![Progress::default()] }
    }

    pub fn resize(&mut self, sequences: usize) {
        if sequences != self.sequences.len() {
            self.model.resize_cache(sequences, self.model.context());
            self.sequences = (0..sequences).map(|_| Progress::default()).collect();
        }
    }

    pub fn forget(&mut self, sequence: usize) {
        self.model.set_length(sequence, 0);
        self.sequences[sequence] = Progress::default();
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
            self.model.prefill(sequence, &window[..window.len() - 2], shared, watch)?;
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
        if position >= shared || self.prediction(sequence, position).is_none() {
            self.step(sequence, window, shared.min(position), position)?;
        }
        Ok(self
            .prediction(sequence, position)
            .map_or(Vec::new(), |prediction| prediction.top.clone()))
    }

    fn prediction(&self, sequence: usize, position: usize) -> Option<&Prediction> {
        self.sequences[sequence]
            .predictions
            .iter()
            .find(|prediction| prediction.position == position)
    }

    /// Runs `tokens` from `start` on, with guesses after them, and keeps the predictions from `wanted` on.
    fn step(
        &mut self,
        sequence: usize,
        mut tokens: Vec<u32>,
        start: usize,
        wanted: usize,
    ) -> Result<()> {
        // A round is rolled back by at most its own length.
        let is_still_useful = |old: &Prediction| old.position < start && old.position + 64 > start;
        self.sequences[sequence].predictions.retain(is_still_useful);
        self.guess_ahead(sequence, &mut tokens, start)?;

        let (taps, layers) = (self.heads.taps(), self.model.config().layers);
        self.model.set_length(sequence, start);
        self.model.start_rows(0, &tokens[start..], Place { sequence, position: start })?;
        self.model.forward(
            0..layers,
            0..tokens.len() - start,
            taps.as_deref().unwrap_or_default(),
        )?;
        let rows: Vec<usize> = (wanted - start..tokens.len() - start).collect();
        let logits = self.model.logits(&rows)?;
        let tops: Vec<_> = logits.chunks_exact(logits.len() / rows.len()).map(likeliest).collect();
        for (row, top) in rows.into_iter().zip(tops) {
            let states =
                taps.as_ref().map_or(Ok(Vec::new()), |taps| self.model.states(row, taps))?;
            self.sequences[sequence].predictions.push(Prediction {
                position: start + row,
                top,
                states,
            });
        }
        Ok(())
    }

    /// Adds the tokens that are likely to come next. The model has run those before `start`.
    fn guess_ahead(&mut self, sequence: usize, tokens: &mut Vec<u32>, start: usize) -> Result<()> {
        let before = start.checked_sub(1).and_then(|position| self.prediction(sequence, position));
        let states = before
            .map(|before| before.states.clone())
            .filter(|_| self.heads.depths().first() == Some(&0));
        if let Some(states) = &states {
            self.heads.restart(sequence, states);
        }
        let (known, mut chain) = (tokens.len(), 1.0);
        for position in start..known + MOST_GUESSES - 1 {
            // The head is asked at known tokens too, since each answer is the next one's input.
            let (context, sampler) = (&tokens[..=position], &Sampler::GREEDY);
            let seen = Seen {
                model: &self.model,
                sequence,
                drafts: position - start,
                context,
                state: &[],
                may_shortlist: true,
                sampler,
            };
            let by_head =
                if states.is_some() { self.heads.probe(Source::Head(0), &seen)? } else { None };
            if position + 1 < known {
                continue;
            }
            let by_head = by_head.map(|guess| (guess.best.token, guess.best.probability));
            let by_lookup =
                lookup(context).map(|guess| (guess.best.token, guess.best.chance_by_counts()));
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
}

fn likeliest(logits: &[f32]) -> Vec<(u32, f32)> {
    Isa::best().vectorise(
        #[inline(always)]
        || {
            let mut weights = logits.to_vec();
            let (_, total) = exponentiate(&mut weights);
            top(&weights, CANDIDATES)
                .into_iter()
                .map(|(token, weight)| (token, weight / total))
                .collect()
        },
    )
}
