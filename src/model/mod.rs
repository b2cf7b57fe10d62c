//! The model: any of its layers over any rows, and what it remembers of each sequence.

mod activations;
pub mod blueprint;
mod cache;
mod experts;
mod feed_forward;
pub mod fingerprint;
mod forward;
mod layer;
mod load;
mod mixer;
mod mlp;
mod output;
mod per_layer;
pub mod placement;
pub mod planner;
pub mod quantised_copy;
mod stack;
mod stage;
mod tensor_loader;
#[cfg(test)]
pub mod tests;
mod verify;

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

pub use self::activations::Rows;
use self::cache::CacheIndex;
pub use self::cache::{BorrowedCache, SavedState, shared_length};
pub use self::forward::{Chunk, Wanted, WantedRows, even_chunk};
pub use self::layer::LayerSize;
pub use self::load::Devices;
use self::mixer::Mixer;
use self::output::OutputHead;
pub use self::output::Readout;
pub use self::stack::{Stack, StackPass};
use self::stage::Stage;
pub use self::tensor_loader::TensorLoader;
pub use self::verify::{CHECK_VERSION, Reference};
use crate::base::error::Result;
use crate::base::math::unit_rms;
use crate::device::{Device, Place, Route, Table, route};
use crate::weights::config::Config;
use crate::weights::stored_table::StoredTable;

pub struct Model {
    config: Config,
    /// As [`Config::layers_with_state`] gives it.
    layers_with_state: usize,
    embed_tokens: Arc<dyn Table>,
    embed_tokens_per_layer: Option<StoredTable>,
    /// The host's layers, which may be none, and then any that are on a GPU.
    stages: Vec<Stage>,
    /// On the last stage's device.
    output: OutputHead,
    index: CacheIndex,
    /// For each row.
    places: Vec<Place>,
    /// Which stage has each row's hidden state.
    stage_of_row: Vec<usize>,
    /// By depth, each row's hidden state as it was there.
    tapped: HashMap<usize, Rows>,
}

impl Model {
    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn layers(&self) -> usize {
        self.config.layers.len()
    }

    /// The most rows that it takes at once.
    pub fn prefill_rows(&self) -> usize {
        self.places.len()
    }

    /// Where the output matrix is, and so where the heads go.
    pub fn device(&self) -> &Arc<dyn Device> {
        &self.stages[self.stages.len() - 1].device
    }

    /// The host, unless a GPU has every layer.
    pub fn slowest_device(&self) -> &Arc<dyn Device> {
        &self.stages[self.stage_of(0)].device
    }

    pub fn uses_gpu(&self) -> bool {
        self.stages.len() > 1
    }

    /// How many of the first layers are not on a GPU.
    pub fn host_layers(&self) -> usize {
        self.stages[0].layers.len()
    }

    pub fn describe_devices(&self) -> String {
        match (&self.stages[..], self.host_layers()) {
            ([host, gpu], layers @ 1..) => {
                format!(
                    "{}, with {layers} layers on the {}",
                    gpu.device.describe(),
                    host.device.describe()
                )
            }
            _ => self.device().describe(),
        }
    }

    /// Changes whenever the devices' results could.
    pub fn signature(&self) -> String {
        let of_stage =
            |stage: &Stage| format!("{} layers: {}", stage.layers.len(), stage.device.signature());
        let stages: Vec<String> = self.stages.iter().map(of_stage).collect();
        // A GPU splits its sums over the context by the size of the cache.
        let cache = self.uses_gpu().then(|| self.context());
        format!("{stages:?} {cache:?}")
    }

    fn stage_of(&self, layer: usize) -> usize {
        usize::from(layer >= self.host_layers())
    }

    fn mixer(&self, layer: usize) -> &dyn Mixer {
        let layers = &self.stages[self.stage_of(layer)].layers;
        &*layers[layer - layers[0].index].mixer
    }

    pub fn embedding(&self, token: u32) -> Vec<f32> {
        let mut embedding = self.embed_tokens.row(token as usize);
        embedding.iter_mut().for_each(|value| *value *= self.config.embedding_scale);
        embedding
    }

    /// The experts that a row got in `layer`, which has just run for the rows from 0 on. Empty if it has none.
    pub fn routes(&self, layer: usize, row: usize) -> Result<Vec<Route>> {
        let Some(experts) = self.config.layers[layer].experts() else { return Ok(Vec::new()) };
        let logits = &self.stages[self.stage_of(layer)].activations.router_logits;
        Ok(route(&experts, &logits.get(&(row..row + 1)).read()?))
    }

    /// A row's hidden state after the layers that it has run.
    pub fn state(&self, row: usize) -> Result<Cow<'_, [f32]>> {
        self.stages[self.stage_of_row[row]].activations.hidden.get(&(row..row + 1)).read()
    }

    /// A row's hidden state at a depth that was among its taps.
    pub fn state_at(&self, depth: usize, row: usize) -> Result<Cow<'_, [f32]>> {
        self.tapped[&depth].get(&(row..row + 1)).read()
    }

    /// A finished row's unit-RMS hidden states, end to end: at each tap, and then at the top.
    pub fn states(&self, row: usize, taps: &[usize]) -> Result<Vec<f32>> {
        let mut states = Vec::new();
        for &depth in taps {
            states.extend(unit_rms(&self.state_at(depth, row)?));
        }
        states.extend(unit_rms(&self.state(row)?));
        Ok(states)
    }
}
