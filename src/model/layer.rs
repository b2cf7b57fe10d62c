//! The layer, written once over a device's operations: a token mixer, then a feed-forward, and in some
//! models the token's embedding for this layer. Each is a branch that adds to the hidden state.

use super::activations::Activations;
use super::feed_forward::{FeedForward, FeedForwardPlan};
use super::mixer::{self, Mixer, MixerPlan, Pass, StateSize};
use super::per_layer::{PerLayerBranch, PerLayerPlan};
use super::planner::{LinearPlan, Planner, VectorPlan};
use super::tensor_loader::TensorLoader;
use crate::base::error::Result;
use crate::device::{Addition, Buffer, Device, Footprint, Linear, Norm, Slice, SliceMut, Write};
use crate::weights::layer_spec::LayerSpec;
use crate::weights::precision::Role;

pub struct LayerPlan {
    index: usize,
    spec: LayerSpec,
    input_norm: VectorPlan,
    mixer: Box<dyn MixerPlan>,
    mixer_output: OutputPlan,
    feed_forward: FeedForwardPlan,
    per_layer: Option<PerLayerPlan>,
    scalar: Option<VectorPlan>,
    /// Those that every token goes through.
    linears: Vec<LinearPlan>,
}

/// A layer's bytes on one kind of device.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LayerSize {
    /// The weights that every token goes through.
    pub dense: u64,
    /// All its experts, and those that one token goes through.
    pub experts: u64,
    pub used_experts: u64,
    pub state: StateSize,
}

pub struct Layer {
    pub index: usize,
    /// The earlier layer whose state its mixer reads.
    pub state_source: Option<usize>,
    pub mixer: Box<dyn Mixer>,
    pub per_layer: Option<PerLayerBranch>,
    input_norm: Buffer,
    mixer_output: Output,
    pub feed_forward: FeedForward,
    /// What the hidden state is multiplied by at the end.
    scalar: f32,
}

/// How a branch ends: a projection, and in some models a norm.
pub struct OutputPlan {
    pub projection: LinearPlan,
    pub norm: Option<VectorPlan>,
}

pub struct Output {
    projection: Box<dyn Linear>,
    norm: Option<Buffer>,
}

/// What every part of a layer runs with.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub device: &'a dyn Device,
    pub norm_eps: f32,
}

impl Context<'_> {
    pub fn norm<'w>(&self, weight: &'w Buffer) -> Norm<'w> {
        Norm { weight, eps: self.norm_eps }
    }
}

impl LayerSize {
    pub fn weights(&self) -> u64 {
        self.dense + self.experts
    }

    pub fn read_by_token(&self) -> u64 {
        self.dense + self.used_experts
    }
}

impl LayerPlan {
    pub fn new(planner: &mut Planner, index: usize) -> Result<Self> {
        let (spec, hidden) = (&planner.config.layers[index], planner.config.hidden_size);
        planner.set_prefix(format!("model.layers.{index}."));
        planner.sensitive_role = Role::of_values_and_down(index, planner.config.layers.len());
        let input_norm = planner.norm("input_layernorm", hidden)?;
        let mixer = mixer::plan(&spec.mixer, planner)?;
        let mixer_output = OutputPlan {
            projection: planner
                .linear([mixer.output_projection().clone().times(spec.residual_scale)]),
            norm: planner.optional_norm("post_attention_layernorm", hidden, spec.has_post_norms)?,
        };
        let has_scalar = spec.has_post_norms && planner.has("layer_scalar");
        Ok(Self {
            index,
            spec: spec.clone(),
            input_norm,
            mixer,
            mixer_output,
            feed_forward: FeedForwardPlan::new(spec, planner)?,
            per_layer: PerLayerPlan::new(planner, index)?,
            scalar: has_scalar.then(|| planner.vector("layer_scalar", &[1])).transpose()?,
            linears: std::mem::take(&mut planner.linears),
        })
    }

    pub fn linears(&self) -> impl Iterator<Item = &LinearPlan> {
        self.linears.iter().chain(self.feed_forward.of_experts())
    }

    pub fn size(&self, footprint: Footprint) -> LayerSize {
        let experts = self.feed_forward.of_experts().map(|linear| linear.bytes(footprint)).sum();
        LayerSize {
            dense: self.linears.iter().map(|linear| linear.bytes(footprint)).sum(),
            experts,
            used_experts: self
                .spec
                .experts()
                .map_or(0, |own| experts / own.count as u64 * own.used as u64),
            state: self.mixer.state_size(footprint),
        }
    }

    pub fn mixer(&self) -> &dyn MixerPlan {
        &*self.mixer
    }

    pub fn load(&self, loader: TensorLoader) -> Result<Layer> {
        Ok(Layer {
            index: self.index,
            state_source: self.spec.state_source(),
            input_norm: loader.vector(&self.input_norm)?,
            mixer: self.mixer.load(loader)?,
            mixer_output: self.mixer_output.load(loader)?,
            feed_forward: self.feed_forward.load(loader)?,
            per_layer: self.per_layer.as_ref().map(|plan| plan.load(loader)).transpose()?,
            scalar: self
                .scalar
                .as_ref()
                .map_or(Ok(1.0), |plan| loader.floats(plan).map(|own| own[0]))?,
        })
    }
}

impl Layer {
    /// `source` is the mixer of its [`Layer::state_source`].
    pub fn run(
        &mut self,
        context: Context,
        pass: &Pass,
        activations: &mut Activations,
        source: Option<&dyn Mixer>,
    ) -> Result<()> {
        self.mixer.mix(context, pass, context.norm(&self.input_norm), activations, source)?;
        let rows = &pass.wanted;
        if rows.is_empty() {
            return Ok(());
        }
        let Activations { hidden, mixed, branch, .. } = activations;
        let (mixed, branch) =
            (mixed.get(&pass.wanted_in_scratch()), branch.get_mut(&(0..rows.len())));
        self.mixer_output.add(context, mixed, branch, 1.0, hidden.get_mut(rows))?;
        match &mut self.per_layer {
            None => self.feed_forward.add(context, rows, activations, self.scalar),
            Some(per_layer) => {
                self.feed_forward.add(context, rows, activations, 1.0)?;
                per_layer.add(context, rows, activations, self.scalar)
            }
        }
    }
}

impl OutputPlan {
    pub fn load(&self, loader: TensorLoader) -> Result<Output> {
        Ok(Output {
            projection: loader.linear(&self.projection)?,
            norm: loader.optional_vector(&self.norm)?,
        })
    }
}

impl Output {
    /// `hidden = factor * (hidden + norm(projection(inputs)))`, by way of `scratch`.
    pub fn add(
        &self,
        context: Context,
        inputs: Slice,
        mut scratch: SliceMut,
        factor: f32,
        hidden: SliceMut,
    ) -> Result<()> {
        if self.norm.is_none() && factor == 1.0 {
            return self.projection.apply(inputs, None, Write::Add, hidden);
        }
        self.projection.apply(inputs, None, Write::Replace, scratch.reborrow())?;
        let norm = self.norm.as_ref().map(|weight| context.norm(weight));
        context.device.add(scratch.into(), Addition { factor, ..Addition::through(norm) }, hidden)
    }
}
