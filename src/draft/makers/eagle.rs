//! EAGLE-3 (Li et al., arXiv 2503.01840).
//!
//! ```text
//! state = fc(the model's states at the taps)
//! a = state + attention([norm(embedding of the next token), norm(state)])
//! state = a + mlp(norm(a))
//! ```

use super::context::Verified;
use super::parts::{Embeddings, Loading, Norm, Projection, side_by_side};
use super::readout::Readout;
use super::{Draft, Network, State};
use crate::base::error::Result;
use crate::device::Place;
use crate::draft::{ProbeInput, Scores};
use crate::model::{Model, Stack, StackPass};

pub struct Eagle {
    /// Some variants have one for each tap, and some have one for all of them together.
    tap_norms: Vec<Norm>,
    tapped_width: usize,
    fc: Projection,
    embeddings: Embeddings,
    embedding_norm: Norm,
    state_norm: Norm,
    stack: Stack,
    final_norm: Norm,
    readout: Readout,
    norm_before_residual: bool,
    norm_output: bool,
}

impl Eagle {
    pub fn load(loading: &mut Loading) -> Result<Self> {
        let (spec, width, tapped_width) =
            (&loading.files.spec, loading.width(), loading.tapped_width());
        let mut tap_norms = Vec::from_iter(loading.optional_norm("input_norm", tapped_width)?);
        if tap_norms.is_empty() && loading.planner.has("fc_norm.0.weight") {
            for tap in 0..spec.taps.len() {
                tap_norms
                    .push(loading.norm(&format!("fc_norm.{tap}"), tapped_width / spec.taps.len())?);
            }
        }
        Ok(Self {
            tap_norms,
            tapped_width,
            fc: loading.projection("fc", width, tapped_width)?,
            embeddings: loading.embeddings()?,
            embedding_norm: loading.norm("model.layers.0.input_layernorm", width)?,
            state_norm: loading.norm("model.layers.0.hidden_norm", width)?,
            stack: loading.stack(2 * width)?,
            final_norm: loading.norm("norm", width)?,
            readout: loading.output()?,
            norm_before_residual: spec.norm_before_residual,
            norm_output: spec.norm_output,
        })
    }

    fn fuse(&mut self, tapped: &[f32]) -> Result<Vec<f32>> {
        if self.tap_norms.is_empty() {
            return self.fc.of(tapped);
        }
        let parts = tapped.chunks_exact(self.tapped_width / self.tap_norms.len());
        let normed =
            parts.zip(self.tap_norms.iter().cycle()).flat_map(|(part, norm)| norm.of(part));
        self.fc.of(&normed.collect::<Vec<_>>())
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
        let (rows, normed) = (tokens.len(), self.state_norm.of(states));
        let embeddings = self.embedding_norm.of(&self.embeddings.of(tokens, model)?);
        self.stack.set_inputs(&side_by_side(&embeddings, &normed, rows))?;
        self.stack.set_hidden(if self.norm_before_residual { &normed } else { states })?;
        for layer in 0..self.stack.layers() {
            let wanted = if layer + 1 < self.stack.layers() { rows } else { wanted };
            let pass =
                StackPass { reads_inputs: layer == 0, ..StackPass::causal(first, rows, wanted) };
            self.stack.run(layer, pass, model)?;
        }
        if wanted == 0 {
            return Ok(None);
        }
        let hidden = self.stack.hidden(rows - 1)?;
        let output = self.final_norm.of(&hidden);
        Ok(Some(State { carried: if self.norm_output { output.clone() } else { hidden }, output }))
    }
}

impl Network for Eagle {
    fn stack(&mut self) -> &mut Stack {
        &mut self.stack
    }

    fn read(&mut self, model: &Model, verified: &Verified, drafts: usize) -> Result<Vec<State>> {
        let states = self.fuse(&verified.states)?;
        let last =
            self.step(model, verified.place, &states, verified.next_tokens, drafts.min(1))?;
        Ok(Vec::from_iter(last))
    }

    fn extend(&mut self, model: &Model, draft: Draft) -> Result<Option<State>> {
        self.step(model, draft.place, &draft.state.carried, &[draft.token], 1)
    }

    fn score(&mut self, state: &State, seen: &ProbeInput) -> Result<Scores<'static>> {
        self.readout.score(&state.output, seen)
    }
}
