//! Gemma 4's assistant. It has no cache: its layers read the model's own keys and values.
//!
//! ```text
//! output = norm(layers(pre_projection([embedding of the last token, state])))
//! state  = post_projection(output)
//! ```
//!
//! The first state is the model's final one, and every step stands at the round's first position.

use super::context::Verified;
use super::parts::{EMBEDDINGS, Loading, Norm, Projection};
use super::readout::Readout;
use super::{Draft, Network, State};
use crate::base::error::Result;
use crate::device::{Linear, Part, Place, Write};
use crate::draft::{ProbeInput, Scores};
use crate::model::{Model, Rows, Stack, StackPass};
use crate::sample::top;
use crate::weights::precision::Role;

const CENTROIDS: &str = "masked_embedding.centroids";
const ORDERING: &str = "masked_embedding.token_ordering";

pub struct Assistant {
    pre_projection: Projection,
    stack: Stack,
    final_norm: Norm,
    post_projection: Projection,
    output: Output,
}

enum Output {
    Whole(Box<Readout>),
    Clustered(Box<Clusters>),
}

/// The vocabulary in clusters of equal size, of which only those with the best centroids are scored.
struct Clusters {
    centroids: Projection,
    matrices: Vec<Box<dyn Linear>>,
    /// `[clusters, size]`
    tokens: Vec<u32>,
    input: Rows,
    /// A row for each cluster that is scored.
    logits: Rows,
}

impl Assistant {
    pub fn load(loading: &mut Loading) -> Result<Self> {
        let (width, model_width) = (loading.width(), loading.model.config().hidden_size);
        let first_source =
            loading.planner.config.layers.iter().filter_map(|own| own.state_source()).min();
        if loading.model.uses_gpu() && first_source < Some(loading.model.host_layers()) {
            let problem = "the assistant reads the cache of a layer that is not on the GPU. Use a \
                           smaller context or precision, or the CPU.";
            return Err(loading.planner.refusal(problem.into()));
        }
        // Its output matrix is tied to these, which it never uses as embeddings.
        let matrix =
            if loading.planner.has("lm_head.weight") { "lm_head.weight" } else { EMBEDDINGS };
        loading.planner.ignore(EMBEDDINGS);
        Ok(Self {
            pre_projection: loading.projection("pre_projection", width, 2 * model_width)?,
            stack: loading.stack(width)?,
            final_norm: loading.norm("norm", width)?,
            post_projection: loading.projection("post_projection", model_width, width)?,
            output: match loading.planner.has(ORDERING) {
                true => Output::Clustered(Box::new(Clusters::load(loading, matrix)?)),
                false => Output::Whole(Box::new(loading.readout(matrix, width)?)),
            },
        })
    }

    /// `place` is the round's first in the model, which is also how many positions are verified.
    fn step(&mut self, model: &Model, place: Place, state: &[f32], token: u32) -> Result<State> {
        let joined = [&model.embedding(token), state].concat();
        self.stack.set_hidden(&self.pre_projection.of(&joined)?)?;
        let pass = StackPass { horizon: Some(place.position), ..StackPass::causal(place, 1, 1) };
        (0..self.stack.layers()).try_for_each(|layer| self.stack.run(layer, pass, model))?;
        let output = self.final_norm.of(&self.stack.hidden(0)?);
        Ok(State { carried: self.post_projection.of(&output)?, output })
    }
}

impl Clusters {
    fn load(loading: &mut Loading, name: &str) -> Result<Self> {
        let (files, device, width) = (loading.files, loading.loader.device, loading.width());
        let vocab_size = loading.model.config().vocab_size;
        let count = loading.dimension(&format!("{CENTROIDS}.weight"), 0);
        let tokens = files.tokens(ORDERING, &files.checkpoint.integers(ORDERING)?)?;
        if tokens.len() != vocab_size || !vocab_size.is_multiple_of(count) {
            let problem =
                format!("`{ORDERING}` does not fill its clusters. Download the file again.");
            return Err(loading.planner.refusal(problem));
        }
        loading.planner.ignore(ORDERING);
        let held = loading.planner.tensor(name, &[vocab_size, width], Role::Guessing)?.held;
        let (stored, bytes) = files.checkpoint.tensor(name, &[vocab_size, width])?;
        let (size, row_bytes) = (vocab_size / count, stored.bytes(width));
        let matrix = |cluster: &[u32]| {
            let rows =
                cluster.iter().map(|&token| &bytes[token as usize * row_bytes..][..row_bytes]);
            let rows = rows.collect::<Vec<_>>().concat();
            device.linear(&[Part { held, ..Part::new(&rows, stored, size, width) }])
        };
        Ok(Self {
            centroids: loading.projection(CENTROIDS, count, width)?,
            matrices: tokens.chunks_exact(size).map(matrix).collect::<Result<_>>()?,
            tokens,
            input: Rows::new(device, 1, width)?,
            logits: Rows::new(device, files.spec.scored_clusters.min(count), size)?,
        })
    }

    fn score(&mut self, state: &[f32]) -> Result<Scores<'static>> {
        let (best, size) =
            (top(&self.centroids.of(state)?, self.logits.capacity()), self.logits.width());
        self.input.fill(state)?;
        let mut tokens = Vec::new();
        for (row, &(cluster, _)) in best.iter().enumerate() {
            let (input, logits) = (self.input.get(&(0..1)), self.logits.get_mut(&(row..row + 1)));
            self.matrices[cluster as usize].apply(input, None, Write::Replace, logits)?;
            tokens.extend(&self.tokens[cluster as usize * size..][..size]);
        }
        Ok(Scores::new(tokens, self.logits.get(&(0..best.len())).read()?.into_owned()))
    }
}

impl Network for Assistant {
    fn stack(&mut self) -> &mut Stack {
        &mut self.stack
    }

    fn read(&mut self, model: &Model, verified: &Verified, drafts: usize) -> Result<Vec<State>> {
        if drafts == 0 {
            return Ok(Vec::new());
        }
        let last = verified.next_tokens.len() - 1;
        let state = &verified.states[last * model.config().hidden_size..];
        let place = Place { position: verified.end, ..verified.place };
        Ok(vec![self.step(model, place, state, verified.next_tokens[last])?])
    }

    fn extend(&mut self, model: &Model, draft: Draft) -> Result<Option<State>> {
        let place = Place { position: draft.verified, ..draft.place };
        self.step(model, place, &draft.state.carried, draft.token).map(Some)
    }

    fn score(&mut self, state: &State, seen: &ProbeInput) -> Result<Scores<'static>> {
        match &mut self.output {
            Output::Whole(readout) => readout.score(&state.output, seen),
            Output::Clustered(clusters) => clusters.score(&state.output),
        }
    }
}
