//! A run of layers on one device.

use std::ops::Range;
use std::sync::Arc;

use super::activations::Activations;
use super::forward::prefill_rows;
use super::layer::{Context, Layer};
use super::mixer::Pass;
use crate::base::error::Result;
use crate::device::{CacheSize, Device};
use crate::weights::config::Config;

pub struct Stage {
    pub device: Arc<dyn Device>,
    /// In order. A layer that reads another's state has that layer in its own stage.
    pub layers: Vec<Layer>,
    pub activations: Activations,
    norm_eps: f32,
    is_allocated: bool,
}

/// What the layers that have embeddings of their own need of some rows' tokens.
pub struct Embeddings {
    /// `[rows, hidden]`
    pub main: Vec<f32>,
    pub table_rows: Vec<Vec<f32>>,
}

impl Stage {
    pub fn new(device: &Arc<dyn Device>, config: &Config, layers: Vec<Layer>) -> Result<Self> {
        Ok(Self {
            device: Arc::clone(device),
            layers,
            activations: Activations::new(device, prefill_rows(config), config.hidden_size)?,
            norm_eps: config.norm_eps,
            is_allocated: false,
        })
    }

    /// Gives the mixers their states, unless they have them.
    pub fn allocate(&mut self, size: CacheSize) -> Result<()> {
        if !self.is_allocated {
            self.layers
                .iter_mut()
                .try_for_each(|layer| layer.mixer.allocate(&*self.device, size))?;
            self.is_allocated = true;
        }
        Ok(())
    }

    pub fn free(&mut self) {
        self.layers.iter_mut().for_each(|layer| layer.mixer.free());
        self.is_allocated = false;
    }

    pub fn start_rows(&mut self, rows: &Range<usize>, embeddings: &Embeddings) -> Result<()> {
        let Activations { hidden, embedded, .. } = &mut self.activations;
        embedded.set_width(hidden.width())?;
        embedded.get_mut(rows).copy_from(embeddings.main[..].into())?;
        let mut branches = self.layers.iter_mut().filter_map(|layer| layer.per_layer.as_mut());
        branches.try_for_each(|branch| branch.start_rows(rows, &embeddings.table_rows))
    }

    /// `index` is the layer's in the whole model.
    pub fn run(&mut self, index: usize, pass: &Pass) -> Result<()> {
        let within = self.layers.partition_point(|layer| layer.index < index);
        let (earlier, rest) = self.layers.split_at_mut(within);
        let layer = &mut rest[0];
        let own_source = earlier.iter().find(|own| Some(own.index) == layer.state_source);
        let source = pass.wiring.source.or(own_source.map(|own| &*own.mixer));
        let context = Context { device: &*self.device, norm_eps: self.norm_eps };
        layer.run(context, pass, &mut self.activations, source)
    }
}
