//! Where drafts come from: heads on inner layers, and lookup in the text so far.

pub mod bundled;
pub mod calibration;
pub mod compact;
pub mod linear;
pub mod lookup;
mod on_gpu;
pub mod store;

use std::borrow::Cow;

use self::compact::CompactHeads;
use self::linear::LinearHeads;
use self::on_gpu::{GpuCompactHeads, GpuLinearHeads};
use crate::base::error::Result;
use crate::base::math;
use crate::device::cpu::Processor;
use crate::device::cuda::CudaBackend;
use crate::draft::calibration::Calibration;
use crate::model::Model;
use crate::sample::{Sampler, argmax};

/// A head's best guess at the next token.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Guess {
    pub token: u32,
    /// The head's own belief in it.
    pub probability: f32,
    /// In the calibration's metric: what is compared with a threshold.
    pub uncertainty: f32,
}

/// What a head may look at, beside a hidden state.
#[derive(Clone, Copy)]
pub struct Seen<'a> {
    pub model: &'a Model,
    pub sequence: usize,
    /// How many drafts the token stands on.
    pub drafts: usize,
    /// Ends with the token.
    pub context: &'a [u32],
    pub sampler: &'a Sampler,
}

/// A head's candidates and their logits. One logit more stands for "none of these".
pub struct Scores<'a> {
    pub tokens: Cow<'a, [u32]>,
    pub logits: Vec<f32>,
}

#[derive(Default)]
pub struct Heads {
    /// How many layers have run when each head reads, rising.
    pub depths: Vec<usize>,
    pub calibration: Calibration,
    kind: Option<(Kind, Processor)>,
}

/// Each has a copy on the GPU once [`Heads::follow`] has put it there.
enum Kind {
    Linear(LinearHeads, Option<GpuLinearHeads>),
    Compact(Box<CompactHeads>, Option<Box<GpuCompactHeads>>),
}

/// Heads of a split model stay on the CPU, where its time goes anyway.
fn whole_model_on_gpu(model: &Model) -> Option<&CudaBackend> {
    model.backend().cuda().filter(|_| model.backend().cpu_layers() == 0)
}

impl Heads {
    /// Copies the heads to the GPU, if that is where the model is.
    pub fn follow(&mut self, model: &Model) -> Result<()> {
        match (whole_model_on_gpu(model), &mut self.kind) {
            (Some(cuda), Some((Kind::Linear(heads, copy), processor))) => {
                *copy = Some(GpuLinearHeads::upload(&cuda.gpu, heads, processor)?);
            }
            (Some(cuda), Some((Kind::Compact(heads, copy), processor))) => {
                *copy = Some(Box::new(GpuCompactHeads::upload(&cuda.gpu, heads, processor)?));
            }
            _ => {}
        }
        Ok(())
    }

    /// Whether a probe reads a whole vocabulary matrix, and so costs as much as several layers.
    pub fn read_whole_vocabulary(&self) -> bool {
        matches!(self.kind, Some((Kind::Linear(..), _))) && self.calibration.shortlist.is_empty()
    }

    /// Puts linear heads on a shortlist, for which they need thresholds of their own.
    pub fn restrict(&mut self, shortlist: Vec<u32>, model: &Model) -> Result<()> {
        if let Some((Kind::Linear(heads, _), processor)) = &mut self.kind {
            heads.restrict(&shortlist, model, processor)?;
            self.calibration.shortlist = shortlist;
        }
        self.follow(model)
    }

    /// The depths whose states the heads want from each verified position.
    pub fn taps(&self) -> Vec<usize> {
        let is_compact = matches!(self.kind, Some((Kind::Compact(..), _)));
        self.depths.iter().copied().filter(|&depth| is_compact && depth > 0).collect()
    }

    /// Starts a sequence's chain of drafts after a verified row, which has passed [`Heads::taps`].
    pub fn restart_after_row(&mut self, sequence: usize, row: usize, model: &Model) -> Result<()> {
        match (&mut self.kind, model.backend().cuda()) {
            (Some((Kind::Compact(_, Some(copy)), _)), Some(cuda)) => {
                copy.restart_chain(sequence, row, cuda)
            }
            (Some((Kind::Compact(..), _)), _) => {
                model.states(row).map(|states| self.restart_after(sequence, &states))
            }
            _ => Ok(()),
        }
    }

    /// The same from [`Model::states`], for probes that are given their state too.
    pub fn restart_after(&mut self, sequence: usize, states: &[f32]) {
        if let Some((Kind::Compact(heads, _), _)) = &mut self.kind {
            heads.restart_chain(sequence, states);
        }
    }

    /// Reads one of the model's rows, wherever that is.
    pub fn probe_row(&mut self, head: usize, seen: &Seen, row: usize) -> Result<Option<Guess>> {
        match (&mut self.kind, seen.model.backend().cuda()) {
            (Some((Kind::Linear(_, Some(copy)), _)), Some(cuda)) => {
                copy.probe(head, seen, row, cuda, self.calibration.metric)
            }
            (Some((Kind::Compact(heads, Some(copy)), _)), Some(cuda)) => {
                copy.probe(head, seen, row, cuda, heads)
            }
            _ => Ok(self.probe(head, seen, &seen.model.backend().state(None, row)?)),
        }
    }

    /// A head that cannot read the state, or whose logits are not numbers, has no guess.
    pub fn probe(&mut self, head: usize, seen: &Seen, state: &[f32]) -> Option<Guess> {
        let (kind, processor) = self.kind.as_ref()?;
        let (isa, metric) = (processor.isa, self.calibration.metric);
        let is_linear = matches!(kind, Kind::Linear(..));
        let Scores { tokens, mut logits } = self.score(head, seen, state)?;
        isa.vectorise(
            #[inline(always)]
            || {
                // Published thresholds were calibrated without noise.
                let plain = is_linear.then(|| math::entropy_and_top_probability(&logits));
                seen.sampler.perturb(tokens.iter().copied(), &mut logits, seen.context.len());
                let best = argmax(&logits[..tokens.len()])?;
                let (_, total) = math::exponentiate(&mut logits);
                let probability = logits[best] / total;
                let uncertainty =
                    plain.map_or(1.0 - probability, |(entropy, top)| metric.of(entropy, top));
                probability.is_finite().then_some(Guess {
                    token: tokens[best],
                    probability,
                    uncertainty,
                })
            },
        )
    }

    pub fn score(&mut self, head: usize, seen: &Seen, state: &[f32]) -> Option<Scores<'_>> {
        match self.kind.as_mut()? {
            (Kind::Linear(heads, _), processor) => {
                Some(heads.score(head, state, seen.model, processor))
            }
            (Kind::Compact(heads, _), processor) => heads.score(head, seen, state, processor),
        }
    }
}

#[test]
fn metrics_are_entropy_in_nats_and_the_top_probability() {
    use crate::draft::calibration::Metric;
    let (entropy, top) =
        math::entropy_and_top_probability(&[0.5f32, 0.25, 0.25].map(|p| p.ln() + 7.0));
    let values =
        [Metric::Entropy, Metric::Confidence, Metric::Doubt].map(|metric| metric.of(entropy, top));
    crate::testing::assert_close(&values, &[1.5 * std::f32::consts::LN_2, -0.5, 0.5], 1e-5);
}
