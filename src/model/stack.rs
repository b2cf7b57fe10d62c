//! Layers that are no part of a model, with a cache of their own. Makers' heads are built of these.

use super::Model;
use super::activations::Rows;
use super::layer::LayerPlan;
use super::mixer::{Pass, Wiring};
use super::planner::Planner;
use super::stage::Stage;
use super::tensor_loader::TensorLoader;
use crate::base::error::Result;
use crate::device::{CacheSize, MAX_ROWS, Place};

pub struct Stack {
    stage: Stage,
    cache_size: Option<CacheSize>,
    inputs: Rows,
}

/// At most [`MAX_ROWS`] positions of one sequence.
#[derive(Clone, Copy)]
pub struct StackPass {
    pub first: Place,
    pub rows: usize,
    /// How many of the last rows go through the whole layer. The others only add to its cache.
    pub wanted: usize,
    /// Attention reads what [`Stack::set_inputs`] was given, and not the hidden states.
    pub reads_inputs: bool,
    /// Every row sees the positions before this one, wherever it stands itself.
    pub horizon: Option<usize>,
}

impl StackPass {
    pub fn causal(first: Place, rows: usize, wanted: usize) -> Self {
        // Rows whose results nobody reads need see no more than one position.
        let horizon = (wanted == 0).then_some(1);
        Self { first, rows, wanted, reads_inputs: false, horizon }
    }
}

impl Stack {
    /// The layers of the planner's config. The first one's attention reads `first_input_width` numbers.
    pub fn load(
        planner: &mut Planner,
        loader: TensorLoader,
        first_input_width: usize,
    ) -> Result<Self> {
        let config = planner.config;
        let mut layers = Vec::new();
        for index in 0..config.layers.len() {
            planner.mixer_input_width =
                if index == 0 { first_input_width } else { config.hidden_size };
            layers.push(LayerPlan::new(planner, index)?.load(loader)?);
        }
        planner.set_prefix(String::new());
        Ok(Self {
            stage: Stage::new(loader.device, config, layers)?,
            cache_size: None,
            inputs: Rows::new(loader.device, MAX_ROWS, first_input_width)?,
        })
    }

    pub fn layers(&self) -> usize {
        self.stage.layers.len()
    }

    /// Its caches are emptied if they had another size.
    pub fn resize(&mut self, size: CacheSize) -> Result<()> {
        if self.cache_size.replace(size) != Some(size) {
            self.stage.free();
        }
        self.stage.allocate(size)
    }

    /// For the rows from 0 on.
    pub fn set_hidden(&mut self, states: &[f32]) -> Result<()> {
        self.stage.activations.hidden.fill(states)
    }

    pub fn set_inputs(&mut self, inputs: &[f32]) -> Result<()> {
        self.inputs.fill(inputs)
    }

    pub fn hidden(&self, row: usize) -> Result<Vec<f32>> {
        Ok(self.stage.activations.hidden.get(&(row..row + 1)).read()?.into_owned())
    }

    /// A layer that has no cache of its own reads that of `model`.
    pub fn run(&mut self, layer: usize, pass: StackPass, model: &Model) -> Result<()> {
        let StackPass { first, rows, wanted, reads_inputs, horizon } = pass;
        let places: Vec<Place> =
            (0..rows).map(|row| Place { position: first.position + row, ..first }).collect();
        let wiring = Wiring {
            inputs: reads_inputs.then_some(&self.inputs),
            horizon,
            source: self.stage.layers[layer].state_source.map(|source| model.mixer(source)),
        };
        let pass = Pass {
            rows: 0..rows,
            wanted: rows - wanted..rows,
            places: &places,
            promises: &[],
            wiring,
        };
        self.stage.run(layer, &pass)
    }
}
