//! The transformer: any range of layers over any rows, on a cache that rolls back for free.

pub mod blueprint;
mod cache;
pub mod fingerprint;
mod layer;
mod load;
pub mod placement;
pub mod quantised_copy;
#[cfg(test)]
pub mod tests;
mod verify;

use std::borrow::Cow;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::Arc;

use self::cache::CacheIndex;
pub use self::cache::{BorrowedCache, shared_length};

use self::layer::{Activations, Layer, Rows};
pub use self::load::Devices;
pub use self::verify::{CHECK_VERSION, Reference};
use crate::base::error::Result;
use crate::base::math::unit_rms;
use crate::base::watch::Watch;
use crate::device::{
    Attention, Buffer, CacheSize, Device, Draw, MAX_ROWS, Norm, Place, Slice, Table, Write,
};
use crate::weights::config::Config;

pub struct Model {
    config: Config,
    embed_tokens: Arc<dyn Table>,
    /// The host's layers, which may be none, and then any that are on a GPU.
    stages: Vec<Stage>,
    /// On the last stage's device.
    output: Output,
    index: CacheIndex,
    places: Vec<Place>,
    /// Which stage has each row's hidden state.
    stage_of_row: Vec<usize>,
    /// By depth, each row's hidden state as it was there.
    tapped: HashMap<usize, Rows>,
}

/// A run of layers on one device.
struct Stage {
    device: Arc<dyn Device>,
    first_layer: usize,
    layers: Vec<Layer>,
    activations: Activations,
    cache: Option<Box<dyn Attention>>,
}

struct Output {
    norm: Buffer,
    norm_weight: Vec<f32>,
    lm_head: Arc<dyn Table>,
    gathered: Rows,
    logits: Rows,
}

impl Stage {
    fn ensure_cache(&mut self, config: &Config, index: &CacheIndex) -> Result<()> {
        if self.cache.is_none() {
            let size = CacheSize {
                layers: self.layers.len(),
                sequences: index.sequences(),
                positions: index.positions,
            };
            self.cache = Some(self.device.attention(config, size)?);
        }
        Ok(())
    }
}

/// What one pass over the output matrix gave.
pub struct Readout<'a> {
    pub tokens: Vec<Option<u32>>,
    pub logits: Cow<'a, [f32]>,
}

impl Model {
    pub fn config(&self) -> &Config {
        &self.config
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

    /// Starts a row: its hidden state becomes the token's embedding.
    pub fn start_row(&mut self, row: usize, token: u32, place: Place) -> Result<()> {
        self.places[row] = place;
        self.stage_of_row[row] = 0;
        self.index.start(place, token);
        let embedding = self.embedding(token);
        self.stages[0].activations.hidden.get_mut(&(row..row + 1)).copy_from(embedding[..].into())
    }

    /// Starts rows from `first_row` on, for the next positions of a sequence.
    pub fn start_rows(&mut self, first_row: usize, tokens: &[u32], place: Place) -> Result<()> {
        for (offset, &token) in tokens.iter().enumerate() {
            self.start_row(
                first_row + offset,
                token,
                Place { position: place.position + offset, ..place },
            )?;
        }
        Ok(())
    }

    /// Each row must be the next position that its sequence lacks in each of these layers. The rows'
    /// states are remembered at the depths in `taps`.
    pub fn forward(
        &mut self,
        layers: Range<usize>,
        rows: Range<usize>,
        taps: &[usize],
    ) -> Result<()> {
        self.run(layers, rows.clone(), rows.start, taps)
    }

    /// Like [`Model::forward`], for a prompt of which only the last row's final state is read. The
    /// other rows need nothing from the top layer but their keys and values.
    pub fn forward_prompt(
        &mut self,
        layer: usize,
        rows: Range<usize>,
        taps: &[usize],
    ) -> Result<()> {
        let first_wanted = if layer + 1 == self.config.layers { rows.end - 1 } else { rows.start };
        self.run(layer..layer + 1, rows, first_wanted, taps)
    }

    fn run(
        &mut self,
        layers: Range<usize>,
        rows: Range<usize>,
        first_wanted: usize,
        taps: &[usize],
    ) -> Result<()> {
        for layer in layers {
            for &place in &self.places[rows.clone()] {
                self.index.advance(layer, place);
            }
            let stage = self.stage_of(layer);
            if let [host, gpu] = &mut self.stages[..]
                && layer == gpu.first_layer
            {
                gpu.activations
                    .hidden
                    .get_mut(&rows)
                    .copy_from(host.activations.hidden.get(&rows))?;
                self.stage_of_row[rows.clone()].fill(stage);
            }
            let stage = &mut self.stages[stage];
            stage.ensure_cache(&self.config, &self.index)?;
            let Stage { device, first_layer, layers, activations, cache } = stage;
            let (within, cache) =
                (layer - *first_layer, cache.as_deref_mut().expect("it was just made"));
            layers[within].attend(activations, &rows, first_wanted, &self.places, cache, within)?;
            layers[within].feed_forward(activations, &(first_wanted..rows.end))?;
            if taps.contains(&(layer + 1)) {
                let tapped = match self.tapped.entry(layer + 1) {
                    Entry::Occupied(entry) => entry.into_mut(),
                    Entry::Vacant(entry) => {
                        entry.insert(Rows::new(&**device, self.config.hidden_size)?)
                    }
                };
                tapped.get_mut(&rows).copy_from(activations.hidden.get(&rows))?;
            }
        }
        Ok(())
    }

    fn stage_of(&self, layer: usize) -> usize {
        usize::from(layer >= self.host_layers())
    }

    /// Runs what a sequence's cache lacks of `tokens`, a chunk at a time. Returns the last one's row.
    pub fn prefill(
        &mut self,
        sequence: usize,
        tokens: &[u32],
        cached: usize,
        watch: &Watch,
    ) -> Result<usize> {
        self.set_length(sequence, cached);
        let rest = &tokens[cached..];
        let chunk_size = even_chunk(rest.len());
        for (index, chunk) in rest.chunks(chunk_size).enumerate() {
            self.start_rows(0, chunk, Place { sequence, position: cached + index * chunk_size })?;
            for layer in 0..self.config.layers {
                watch.check()?;
                self.forward_prompt(layer, 0..chunk.len(), &[])?;
            }
        }
        Ok((rest.len() - 1) % chunk_size)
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

    /// The final norm and the output matrix.
    fn read_out(&mut self, rows: &[usize]) -> Result<Slice<'_>> {
        let Output { norm, lm_head, gathered, logits, .. } = &mut self.output;
        let mut count = 0;
        for run in
            rows.chunk_by(|&a, &b| a + 1 == b && self.stage_of_row[a] == self.stage_of_row[b])
        {
            let hidden = &self.stages[self.stage_of_row[run[0]]].activations.hidden;
            gathered
                .get_mut(&(count..count + run.len()))
                .copy_from(hidden.get(&(run[0]..run[0] + run.len())))?;
            count += run.len();
        }
        let all = &(0..count);
        if count > 0 {
            let norm = Norm { weight: norm, eps: self.config.norm_eps };
            lm_head.apply(gathered.get(all), Some(norm), Write::Replace, logits.get_mut(all))?;
        }
        Ok(logits.get(all))
    }

    /// `[rows, vocab]`
    pub fn logits(&mut self, rows: &[usize]) -> Result<Cow<'_, [f32]>> {
        self.read_out(rows)?.read()
    }

    /// One token for each draw, or `None` where no logit is a number.
    pub fn draw(&mut self, draws: &[Draw]) -> Result<Vec<Option<u32>>> {
        self.draw_and_read(draws, &[]).map(|drawn| drawn.tokens)
    }

    /// [`Model::draw`] and the [`Model::logits`] of other rows, from one pass over the output matrix.
    pub fn draw_and_read(&mut self, draws: &[Draw], rows: &[usize]) -> Result<Readout<'_>> {
        let all: Vec<usize> =
            draws.iter().map(|draw| draw.row).chain(rows.iter().copied()).collect();
        self.read_out(&all)?;
        let (logits, drawn) = (&self.output.logits, draws.len());
        let tokens = match draws {
            [] => Vec::new(),
            _ => self.device().draw(logits.get(&(0..drawn)), draws)?,
        };
        let logits = match rows {
            [] => Cow::default(),
            _ => logits.get(&(drawn..all.len())).read()?,
        };
        Ok(Readout { tokens, logits })
    }

    pub fn embedding(&self, token: u32) -> Vec<f32> {
        self.embed_tokens.row(token as usize)
    }

    /// The final norm's weight, and the output matrix.
    pub fn output_head(&self) -> (&[f32], &Arc<dyn Table>) {
        (&self.output.norm_weight, &self.output.lm_head)
    }

    /// The vector whose dot product with a unit-RMS final hidden state is this token's logit.
    pub fn output_direction(&self, token: u32) -> Vec<f32> {
        let row = self.output.lm_head.row(token as usize);
        row.iter().zip(&self.output.norm_weight).map(|(weight, gain)| weight * gain).collect()
    }
}

/// The size of equal prefill chunks. A short last one would read all the weights for a few rows.
pub fn even_chunk(tokens: usize) -> usize {
    tokens.div_ceil(tokens.div_ceil(MAX_ROWS))
}
