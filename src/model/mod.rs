//! The transformer: any range of layers over any rows, on a cache that rolls back for free.

pub mod placement;

use std::ops::Range;

use sha2::{Digest, Sha256};

use crate::base::error::Result;
use crate::base::math::unit_rms;
use crate::base::watch::Watch;
use crate::device::{Backend, Draw, MAX_ROWS, Place};
use crate::weights::checkpoint::Checkpoint;
use crate::weights::config::Config;

pub struct Model {
    config: Config,
    backend: Box<dyn Backend>,
    context: usize,
    places: Vec<Place>,
    /// `[sequence][layer]`: how many positions are cached. Parked drafts make layers differ.
    lengths: Vec<Vec<usize>>,
    /// The depths at which [`Model::states`] looks in on each row.
    pub taps: Vec<usize>,
    /// For each sequence, the token last started at each position.
    tokens: Vec<Vec<u32>>,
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
            tokens: Vec::new(),
        };
        model.allocate_cache(1, context)?;
        Ok(model)
    }

    pub fn allocate_cache(&mut self, sequences: usize, context: usize) -> Result<()> {
        self.backend.allocate_cache(sequences, context)?;
        self.lengths = vec![vec![0; self.config.layers]; sequences];
        self.tokens = vec![Vec::new(); sequences];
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
        self.tokens[place.sequence].truncate(place.position);
        self.tokens[place.sequence].push(token);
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
            if let Some(tap) = self.taps.iter().position(|&depth| depth == layer + 1) {
                self.backend.tap(tap, rows.clone())?;
            }
        }
        Ok(())
    }

    /// For timing: runs one MLP to its end on whatever the first rows hold.
    pub fn rehearse_mlp(&mut self, layer: usize, rows: usize) -> Result<()> {
        self.backend.feed_forward(layer, 0..rows).and_then(|()| self.backend.wait())
    }

    /// A finished row's unit-RMS hidden states, end to end: at each tap, and then at the top.
    pub fn states(&self, row: usize) -> Result<Vec<f32>> {
        let taps = (0..self.taps.len()).map(Some).chain([None]);
        let states = taps.map(|tap| Ok(unit_rms(&self.backend.state(tap, row)?)));
        Ok(states.collect::<Result<Vec<_>>>()?.concat())
    }

    pub fn draw(&mut self, draws: &[Draw]) -> Result<Vec<Option<u32>>> {
        self.backend.draw(draws)
    }

    /// `[rows, vocab]`
    pub fn logits(&mut self, rows: &[usize]) -> Result<&[f32]> {
        self.backend.logits(rows)
    }

    /// Declares how many positions of a sequence are cached, in every layer.
    pub fn set_length(&mut self, sequence: usize, length: usize) {
        self.lengths[sequence].fill(length);
    }

    /// The tokens that a sequence holds in every layer.
    pub fn cached(&self, sequence: usize) -> &[u32] {
        let (lengths, tokens) = (&self.lengths[sequence], &self.tokens[sequence]);
        &tokens[..lengths.iter().copied().fold(tokens.len(), usize::min)]
    }

    /// Keeps what a sequence's cache shares with `prefix`, and returns how many positions that is.
    /// A row's result depends on nothing but its context, so reuse never changes a reply.
    pub fn keep_shared(&mut self, sequence: usize, prefix: &[u32]) -> usize {
        let shared = shared_length(self.cached(sequence), prefix);
        self.set_length(sequence, shared);
        shared
    }

    /// Starts rows from `first_row` on, for the next positions of a sequence.
    pub fn start_rows(&mut self, first_row: usize, tokens: &[u32], place: Place) -> Result<()> {
        (0..).zip(tokens).try_for_each(|(offset, &token)| {
            self.start_row(
                first_row + offset,
                token,
                Place { position: place.position + offset, ..place },
            )
        })
    }

    /// Runs a prompt as sequence 0 after its first `cached` tokens, a chunk at a time. Returns the
    /// row of its last token.
    pub fn prefill(&mut self, prompt: &[u32], cached: usize, watch: &Watch) -> Result<usize> {
        self.set_length(0, cached);
        let rest = &prompt[cached..];
        // Even chunks, because a short last one would read all the weights for a few rows.
        let chunk_size = rest.len().div_ceil(rest.len().div_ceil(MAX_ROWS));
        for (index, chunk) in rest.chunks(chunk_size).enumerate() {
            self.start_rows(
                0,
                chunk,
                Place { sequence: 0, position: cached + index * chunk_size },
            )?;
            for layer in 0..self.config.layers {
                watch.check()?;
                self.forward(layer..layer + 1, 0..chunk.len())?;
            }
        }
        Ok((rest.len() - 1) % chunk_size)
    }
}

pub fn shared_length(a: &[u32], b: &[u32]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

/// Identifies a model whatever its folder is called. It hashes the norm weights at bf16 precision,
/// because conversion to another type or to a quantised file leaves those as they are.
pub fn fingerprint(checkpoint: &Checkpoint) -> Result<String> {
    let config = &checkpoint.config;
    let layers =
        (0..config.layers).map(|layer| format!("model.layers.{layer}.input_layernorm.weight"));
    let mut hash = Sha256::new();
    for name in layers.chain(["model.norm.weight".to_owned()]) {
        for weight in checkpoint.vector(&name, config.hidden_size)? {
            hash.update(half::bf16::from_f32(weight).to_le_bytes());
        }
    }
    Ok(format!("{:x}", hash.finalize())[..16].to_owned())
}
