//! Reading a checkpoint onto its devices.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::blueprint::Blueprint;
use super::cache::CacheIndex;
use super::layer::{Activations, Layer, Rows};
use super::{Model, Output, Stage};
use crate::base::error::Result;
use crate::base::watch::{Unit, Watch};
use crate::device::{Device, MAX_ROWS, Place};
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
        let report = |layer: usize| {
            watch.report("Loading the model", layer as u64, config.layers as u64, Unit::Steps)
        };
        let stage = |device: &Arc<dyn Device>, layers: Range<usize>| -> Result<Stage> {
            let load = |index: usize| {
                report(index)?;
                Layer::load(checkpoint, index, &blueprint.layers[index], &**device)
            };
            Ok(Stage {
                device: Arc::clone(device),
                first_layer: layers.start,
                layers: layers.map(load).collect::<Result<_>>()?,
                activations: Activations::new(&**device, config)?,
                cache: None,
            })
        };

        // The largest tensors go first, while there is the most room for their copy in the file.
        report(0)?;
        let top = devices.gpu.as_ref().map_or(&devices.host, |(gpu, _)| gpu);
        let lm_head = blueprint.lm_head.load(checkpoint, |parts| top.table(parts[0]))?;
        let embed_tokens = match &blueprint.embed_tokens {
            Some(plan) => plan.load(checkpoint, |parts| devices.host.table(parts[0]))?,
            None => Arc::clone(&lm_head),
        };
        let host_layers = config.layers - devices.gpu.as_ref().map_or(0, |(_, layers)| *layers);
        let mut stages = vec![stage(&devices.host, 0..host_layers)?];
        if devices.gpu.is_some() {
            stages.push(stage(top, host_layers..config.layers)?);
        }
        let norm_weight = checkpoint.vector("model.norm.weight", config.hidden_size)?;
        let mut model = Self {
            config: config.clone(),
            embed_tokens,
            stages,
            output: Output {
                norm: top.upload(&norm_weight)?,
                norm_weight,
                lm_head,
                gathered: Rows::new(&**top, config.hidden_size)?,
                logits: Rows::new(&**top, config.vocab_size)?,
            },
            index: CacheIndex::new(config.layers, 1, positions),
            places: vec![Place::default(); MAX_ROWS],
            stage_of_row: vec![0; MAX_ROWS],
            tapped: HashMap::new(),
        };
        model.allocate_cache().map(|()| model)
    }
}
