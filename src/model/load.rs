//! Reading a checkpoint onto its devices.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::Model;
use super::blueprint::Blueprint;
use super::cache::CacheIndex;
use super::forward::prefill_rows;
use super::output::OutputHead;
use super::stage::Stage;
use super::tensor_loader::TensorLoader;
use crate::base::error::Result;
use crate::base::watch::{Unit, Watch};
use crate::device::{Device, Place};
use crate::weights::checkpoint::Checkpoint;

/// Where a model's layers go.
#[derive(Clone)]
pub struct Devices {
    pub host: Arc<dyn Device>,
    /// A GPU, and how many of the last layers it takes.
    pub gpu: Option<(Arc<dyn Device>, usize)>,
}

impl Model {
    /// The cache starts with one sequence of `positions`.
    pub fn load(
        checkpoint: &Checkpoint,
        blueprint: &Blueprint,
        devices: &Devices,
        positions: usize,
        watch: &Watch,
    ) -> Result<Self> {
        let config = &checkpoint.config;
        let layers = config.layers.len();
        let report = |layer: usize| {
            watch.report("Loading the model", layer as u64, layers as u64, Unit::Steps)
        };
        let stage = |device: &Arc<dyn Device>, own: Range<usize>| {
            let load = |index: usize| {
                report(index)?;
                blueprint.layers[index].load(TensorLoader { checkpoint, device })
            };
            Stage::new(device, config, own.map(load).collect::<Result<_>>()?)
        };

        // The largest tensors go first, while there is the most room for their copy in the file.
        report(0)?;
        let top = devices.gpu.as_ref().map_or(&devices.host, |(gpu, _)| gpu);
        let output = OutputHead::load(blueprint, TensorLoader { checkpoint, device: top })?;
        let embed_tokens = match &blueprint.embed_tokens {
            Some(plan) => TensorLoader { checkpoint, device: &devices.host }.table(plan)?,
            None => Arc::clone(output.matrix()),
        };
        let host_layers = layers - devices.gpu.as_ref().map_or(0, |(_, layers)| *layers);
        let mut stages = vec![stage(&devices.host, 0..host_layers)?];
        if devices.gpu.is_some() {
            stages.push(stage(top, host_layers..layers)?);
        }
        let per_layer = blueprint.embed_tokens_per_layer.as_ref();
        let mut model = Self {
            config: config.clone(),
            layers_with_state: config.layers_with_state(),
            embed_tokens,
            embed_tokens_per_layer: per_layer.map(|plan| plan.open(checkpoint)).transpose()?,
            stages,
            output,
            index: CacheIndex::new(layers, 1, positions),
            places: vec![Place::default(); prefill_rows(config)],
            stage_of_row: vec![0; prefill_rows(config)],
            tapped: HashMap::new(),
        };
        model.allocate_cache().map(|()| model)
    }
}
