//! DFlash and DSpark, which draft a whole block in one pass.
//!
//! ```text
//! context = norm(fc(the model's states at the taps))      only its keys and values are kept, in every layer
//! block   = layers(embeddings of [the last token, mask, mask, ...])
//! ```
//!
//! A row of the block sees the context and all of the block. DSpark then tells each row the draft before it,
//! through a bias on its logits, and says how likely each draft is to be kept.

use super::context::Verified;
use super::parts::{Embeddings, Loading, MARKOV_EMBEDDINGS, Norm, Projection};
use super::readout::Readout;
use super::{Draft, Network, State};
use crate::base::error::Result;
use crate::base::math::{add_scaled, dot, sigmoid};
use crate::device::Place;
use crate::draft::{ProbeInput, Scores};
use crate::model::{Model, Stack, StackPass};
use crate::weights::makers::BlockSpec;
use crate::weights::stored_table::StoredTable;

const CONFIDENCE: &str = "confidence_head.proj.weight";

pub struct Block {
    spec: BlockSpec,
    fc: Projection,
    context_norm: Norm,
    embeddings: Embeddings,
    stack: Stack,
    final_norm: Norm,
    readout: Readout,
    markov: Option<Markov>,
    confidence: Option<Confidence>,
}

/// A low-rank table of which token follows which.
struct Markov {
    embeddings: StoredTable,
    readout: Readout,
}

struct Confidence {
    of_state: Vec<f32>,
    /// Of the Markov embedding. It may be empty.
    of_previous: Vec<f32>,
    bias: f32,
}

impl Block {
    pub fn load(loading: &mut Loading) -> Result<Self> {
        let width = loading.width();
        let rank =
            loading.planner.has(MARKOV_EMBEDDINGS).then(|| loading.dimension(MARKOV_EMBEDDINGS, 1));
        let has_confidence = loading.planner.has(CONFIDENCE);
        Ok(Self {
            spec: loading.files.spec.block.clone(),
            fc: loading.projection("fc", width, loading.tapped_width())?,
            context_norm: loading.norm("hidden_norm", width)?,
            embeddings: loading.embeddings()?,
            stack: loading.stack(width)?,
            final_norm: loading.norm("norm", width)?,
            readout: loading.output()?,
            markov: rank.map(|rank| Markov::load(loading, rank)).transpose()?,
            confidence: has_confidence.then(|| Confidence::load(loading, rank)).transpose()?,
        })
    }

    /// The states of up to `drafts` drafts after `token`, which stands at `first`.
    fn draft(
        &mut self,
        model: &Model,
        first: Place,
        token: u32,
        drafts: usize,
    ) -> Result<Vec<State>> {
        let idle = usize::from(!self.spec.guesses_next);
        let rows = self.spec.rows.min(idle + drafts);
        let mut tokens = vec![self.spec.mask_token; rows];
        tokens[0] = token;
        self.stack.set_hidden(&self.embeddings.of(&tokens, model)?)?;
        for (layer, &is_causal) in self.spec.is_causal.iter().enumerate() {
            let horizon = (!is_causal).then_some(first.position + rows);
            self.stack.run(
                layer,
                StackPass { horizon, ..StackPass::causal(first, rows, rows) },
                model,
            )?;
        }
        let state = |row| {
            Ok(State { output: self.final_norm.of(&self.stack.hidden(row)?), carried: Vec::new() })
        };
        (idle..rows).map(state).collect()
    }
}

impl Markov {
    fn load(loading: &mut Loading, rank: usize) -> Result<Self> {
        Ok(Self {
            embeddings: loading.stored_table(MARKOV_EMBEDDINGS, rank)?,
            readout: loading.readout("markov_head.markov_w2.weight", rank)?,
        })
    }
}

impl Confidence {
    fn load(loading: &mut Loading, rank: Option<usize>) -> Result<Self> {
        let width = loading.width();
        let reads_previous =
            loading.planner.tensors.by_name[CONFIDENCE].shape.last() != Some(&width);
        let inputs = width + rank.filter(|_| reads_previous).unwrap_or(0);
        let mut of_state = loading.floats(CONFIDENCE, &[1, inputs])?;
        let of_previous = of_state.split_off(width);
        Ok(Self {
            of_state,
            of_previous,
            bias: loading.floats("confidence_head.proj.bias", &[1])?[0],
        })
    }

    fn of(&self, state: &[f32], previous: &[f32]) -> f32 {
        let previous = &previous[..self.of_previous.len()];
        sigmoid(dot(&self.of_state, state) + dot(&self.of_previous, previous) + self.bias)
    }
}

impl Network for Block {
    fn stack(&mut self) -> &mut Stack {
        &mut self.stack
    }

    fn read(&mut self, model: &Model, verified: &Verified, drafts: usize) -> Result<Vec<State>> {
        let Verified { place, next_tokens, .. } = *verified;
        let rows = next_tokens.len();
        self.stack.set_inputs(&self.context_norm.of(&self.fc.of(&verified.states)?))?;
        for layer in 0..self.stack.layers() {
            let pass = StackPass { reads_inputs: true, ..StackPass::causal(place, rows, 0) };
            self.stack.run(layer, pass, model)?;
        }
        if drafts == 0 {
            return Ok(Vec::new());
        }
        let first = Place { position: place.position + rows, ..place };
        self.draft(model, first, next_tokens[rows - 1], drafts)
    }

    fn extend(&mut self, _: &Model, _: Draft) -> Result<Option<State>> {
        Ok(None)
    }

    fn score(&mut self, state: &State, seen: &ProbeInput) -> Result<Scores<'static>> {
        let mut scores = self.readout.score(&state.output, seen)?;
        let mut previous = Vec::new();
        if let Some(markov) = &mut self.markov {
            previous = markov.embeddings.row(seen.context[seen.context.len() - 1] as usize)?;
            add_scaled(&mut scores.logits, 1.0, &markov.readout.score(&previous, seen)?.logits);
        }
        scores.confidence = self.confidence.as_ref().map(|own| own.of(&state.output, &previous));
        Ok(scores)
    }
}
