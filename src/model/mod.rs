//! The transformer: any range of layers over any rows, on a cache that rolls back for free.

pub mod sampling;

use std::ops::Range;

use sha2::{Digest, Sha256};

use crate::backend::cpu::math::unit_rms;
use crate::backend::{Backend, MAX_ROWS, Place};
use crate::error::Result;
use crate::format::config::Config;
use crate::format::weights::WeightFiles;
use crate::watch::Watch;

pub struct Model {
    config: Config,
    backend: Box<dyn Backend>,
    context: usize,
    places: Vec<Place>,
    /// `[sequence][layer]`: how many positions are cached. Parked drafts make layers differ.
    lengths: Vec<Vec<usize>>,
    /// The depths at which [`Model::states`] looks in on each row.
    pub taps: Vec<usize>,
    /// For each row, its unit-RMS hidden states at the taps that it has passed.
    tapped: Vec<Vec<f32>>,
}

impl Model {
    /// Starts with one sequence of `context` positions.
    pub fn new(config: Config, backend: Box<dyn Backend>, context: usize) -> Result<Self> {
        let places = vec![Place::default(); MAX_ROWS];
        let mut model = Self {
            config,
            backend,
            context,
            places,
            lengths: Vec::new(),
            taps: Vec::new(),
            tapped: vec![Vec::new(); MAX_ROWS],
        };
        model.allocate_cache(1, context)?;
        Ok(model)
    }

    pub fn allocate_cache(&mut self, sequences: usize, context: usize) -> Result<()> {
        self.backend.allocate_cache(sequences, context)?;
        self.lengths = vec![vec![0; self.config.layers]; sequences];
        self.context = context;
        Ok(())
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn backend(&self) -> &dyn Backend {
        &*self.backend
    }

    pub fn context(&self) -> usize {
        self.context
    }

    pub fn start_row(&mut self, row: usize, token: u32, place: Place) -> Result<()> {
        self.places[row] = place;
        self.tapped[row].clear();
        self.backend.embed(row, token, place)
    }

    /// Each row must be the next position that its sequence lacks in each of these layers.
    pub fn forward(&mut self, layers: Range<usize>, rows: Range<usize>) -> Result<()> {
        for layer in layers {
            for place in &self.places[rows.clone()] {
                let length = &mut self.lengths[place.sequence][layer];
                assert_eq!(*length, place.position, "layer {layer} skipped or repeated a position");
                *length += 1;
            }
            self.backend.project_qkv(layer, rows.clone())?;
            self.backend.attend(layer, rows.clone())?;
            self.backend.feed_forward(layer, rows.clone())?;
            if self.taps.contains(&(layer + 1)) {
                rows.clone()
                    .for_each(|row| self.tapped[row].extend(unit_rms(self.backend.hidden(row))));
            }
        }
        Ok(())
    }

    /// A finished row's unit-RMS hidden states, end to end: at each tap, and then at the top.
    pub fn states(&self, row: usize) -> Vec<f32> {
        [&self.tapped[row][..], &unit_rms(self.backend.hidden(row))].concat()
    }

    /// `[rows, vocab]`
    pub fn logits(&mut self, rows: &[usize]) -> Result<&[f32]> {
        self.backend.logits(rows)
    }

    /// Declares how many positions of a sequence are cached, in every layer.
    pub fn set_length(&mut self, sequence: usize, length: usize) {
        self.lengths[sequence].fill(length);
    }

    /// Runs a prompt as sequence 0, a chunk at a time. Returns the row of its last token.
    pub fn prefill(&mut self, prompt: &[u32], watch: &Watch) -> Result<usize> {
        self.set_length(0, 0);
        // Even chunks, because a short last one would read all the weights for a few rows.
        let chunk_size = prompt.len().div_ceil(prompt.len().div_ceil(MAX_ROWS));
        for (index, chunk) in prompt.chunks(chunk_size).enumerate() {
            for (row, &token) in chunk.iter().enumerate() {
                self.start_row(
                    row,
                    token,
                    Place { sequence: 0, position: index * chunk_size + row },
                )?;
            }
            for layer in 0..self.config.layers {
                watch.check()?;
                self.forward(layer..layer + 1, 0..chunk.len())?;
            }
        }
        Ok((prompt.len() - 1) % chunk_size)
    }
}

/// Identifies a model whatever its folder is called. It hashes the norm weights at bf16 precision,
/// because conversion to another type or to a quantised file leaves those as they are.
pub fn fingerprint(config: &Config, files: &WeightFiles) -> Result<String> {
    let layers =
        (0..config.layers).map(|layer| format!("model.layers.{layer}.input_layernorm.weight"));
    let mut hash = Sha256::new();
    for name in layers.chain(["model.norm.weight".to_owned()]) {
        for weight in files.vector(&name, config.hidden_size)? {
            hash.update(half::bf16::from_f32(weight).to_le_bytes());
        }
    }
    Ok(format!("{:x}", hash.finalize())[..16].to_owned())
}
