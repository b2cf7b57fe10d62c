//! Qwen3.5's layer for multi-token prediction.
//!
//! ```text
//! z = fc([norm(embedding of the next token), norm(state)])
//! state = norm(layer(z))
//! ```
//!
//! The first state is the model's final one. Each guesses through the model's own output matrix.

use super::context::Verified;
use super::parts::{Embeddings, Loading, Norm, Projection, side_by_side};
use super::readout::Readout;
use super::{Draft, Network, State};
use crate::base::error::Result;
use crate::device::Place;
use crate::draft::{ProbeInput, Scores};
use crate::model::{Model, Stack, StackPass};

pub struct Mtp {
    embedding_norm: Norm,
    state_norm: Norm,
    fc: Projection,
    stack: Stack,
    final_norm: Norm,
    readout: Readout,
}

impl Mtp {
    pub fn load(loading: &mut Loading) -> Result<Self> {
        let width = loading.width();
        Ok(Self {
            embedding_norm: loading.norm("pre_fc_norm_embedding", width)?,
            state_norm: loading.norm("pre_fc_norm_hidden", width)?,
            fc: loading.projection("fc", width, 2 * width)?,
            stack: loading.stack(width)?,
            final_norm: loading.norm("norm", width)?,
            readout: loading.output()?,
        })
    }

    /// Returns the last row's state, if `wanted` is 1.
    fn step(
        &mut self,
        model: &Model,
        first: Place,
        states: &[f32],
        tokens: &[u32],
        wanted: usize,
    ) -> Result<Option<State>> {
        let rows = tokens.len();
        let embeddings = self.embedding_norm.of(&Embeddings::of_model().of(tokens, model)?);
        let joined = side_by_side(&embeddings, &self.state_norm.of(states), rows);
        self.stack.set_hidden(&self.fc.of(&joined)?)?;
        self.stack.run(0, StackPass::causal(first, rows, wanted), model)?;
        if wanted == 0 {
            return Ok(None);
        }
        let output = self.final_norm.of(&self.stack.hidden(rows - 1)?);
        Ok(Some(State { carried: output.clone(), output }))
    }
}

impl Network for Mtp {
    fn stack(&mut self) -> &mut Stack {
        &mut self.stack
    }

    fn read(&mut self, model: &Model, verified: &Verified, drafts: usize) -> Result<Vec<State>> {
        let Verified { place, states, next_tokens, .. } = verified;
        self.step(model, *place, states, next_tokens, drafts.min(1)).map(Vec::from_iter)
    }

    fn extend(&mut self, model: &Model, draft: Draft) -> Result<Option<State>> {
        self.step(model, draft.place, &draft.state.carried, &[draft.token], 1)
    }

    fn score(&mut self, state: &State, seen: &ProbeInput) -> Result<Scores<'static>> {
        self.readout.score(&state.output, seen)
    }
}
