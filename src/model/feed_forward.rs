//! The part of a layer that takes each token on its own: an MLP, a mixture of experts, or both.

use std::ops::Range;

use super::activations::Activations;
use super::experts::{Mixture, MixturePlan};
use super::layer::Context;
use super::mlp::{Mlp, MlpPlan};
use super::planner::{LinearPlan, Planner, VectorPlan};
use super::tensor_loader::TensorLoader;
use crate::base::error::Result;
use crate::device::{Addition, Buffer, Write};
use crate::weights::layer_spec::{FeedForwardSpec, LayerSpec};

pub struct FeedForwardPlan {
    norm: VectorPlan,
    body: BodyPlan,
    post_norm: Option<VectorPlan>,
}

enum BodyPlan {
    Mlp(MlpPlan),
    Experts(Box<MixturePlan>),
    Both(Box<BothPlan>),
}

struct BothPlan {
    mlp: MlpPlan,
    norm_after_mlp: VectorPlan,
    norm_before_experts: VectorPlan,
    experts: MixturePlan,
    norm_after_experts: VectorPlan,
}

pub struct FeedForward {
    norm: Buffer,
    body: Body,
    post_norm: Option<Buffer>,
}

enum Body {
    Mlp(Mlp),
    Experts(Mixture),
    Both(Box<Both>),
}

struct Both {
    mlp: Mlp,
    norm_after_mlp: Buffer,
    norm_before_experts: Buffer,
    experts: Mixture,
    norm_after_experts: Buffer,
}

impl FeedForwardPlan {
    pub fn new(spec: &LayerSpec, planner: &mut Planner) -> Result<Self> {
        let hidden = planner.config.hidden_size;
        let body = match spec.feed_forward {
            FeedForwardSpec::Mlp { width } => {
                BodyPlan::Mlp(MlpPlan::new(planner, "mlp", width, spec)?)
            }
            FeedForwardSpec::Experts(experts) => {
                BodyPlan::Experts(Box::new(MixturePlan::new(planner, experts, spec)?))
            }
            FeedForwardSpec::Both { width, experts } => BodyPlan::Both(Box::new(BothPlan {
                mlp: MlpPlan::new(planner, "mlp", width, spec)?,
                norm_after_mlp: planner.norm("post_feedforward_layernorm_1", hidden)?,
                norm_before_experts: planner.norm("pre_feedforward_layernorm_2", hidden)?,
                experts: MixturePlan::new(planner, experts, spec)?,
                norm_after_experts: planner.norm("post_feedforward_layernorm_2", hidden)?,
            })),
        };
        let name = if spec.has_post_norms {
            "pre_feedforward_layernorm"
        } else {
            "post_attention_layernorm"
        };
        Ok(Self {
            norm: planner.norm(name, hidden)?,
            body,
            post_norm: planner.optional_norm(
                "post_feedforward_layernorm",
                hidden,
                spec.has_post_norms,
            )?,
        })
    }

    /// The linear maps that only some tokens go through.
    pub fn of_experts(&self) -> impl Iterator<Item = &LinearPlan> {
        let mixture = match &self.body {
            BodyPlan::Mlp(_) => None,
            BodyPlan::Experts(mixture) => Some(&**mixture),
            BodyPlan::Both(both) => Some(&both.experts),
        };
        mixture.into_iter().flat_map(MixturePlan::of_experts)
    }

    pub fn load(&self, loader: TensorLoader) -> Result<FeedForward> {
        let body = match &self.body {
            BodyPlan::Mlp(mlp) => Body::Mlp(mlp.load(loader)?),
            BodyPlan::Experts(mixture) => Body::Experts(mixture.load(loader)?),
            BodyPlan::Both(both) => Body::Both(Box::new(Both {
                mlp: both.mlp.load(loader)?,
                norm_after_mlp: loader.vector(&both.norm_after_mlp)?,
                norm_before_experts: loader.vector(&both.norm_before_experts)?,
                experts: both.experts.load(loader)?,
                norm_after_experts: loader.vector(&both.norm_after_experts)?,
            })),
        };
        Ok(FeedForward {
            norm: loader.vector(&self.norm)?,
            body,
            post_norm: loader.optional_vector(&self.post_norm)?,
        })
    }
}

impl FeedForward {
    /// Adds its results to the rows' hidden states, and then multiplies those by `factor`.
    pub fn add(
        &self,
        context: Context,
        rows: &Range<usize>,
        activations: &mut Activations,
        factor: f32,
    ) -> Result<()> {
        let (norm, scratch) = (context.norm(&self.norm), &(0..rows.len()));
        match &self.body {
            Body::Mlp(mlp) => {
                let Activations { hidden, projected, branch, .. } = activations;
                let inner = mlp.widen(hidden.get(rows), norm, projected, rows.len())?;
                if self.post_norm.is_none() && factor == 1.0 {
                    return mlp.down_proj.apply(inner, None, Write::Add, hidden.get_mut(rows));
                }
                mlp.down_proj.apply(inner, None, Write::Replace, branch.get_mut(scratch))?;
            }
            Body::Experts(mixture) => mixture.run(context, rows, norm, activations)?,
            Body::Both(both) => both.run(context, rows, &self.norm, activations)?,
        }
        let post_norm = self.post_norm.as_ref().map(|weight| context.norm(weight));
        let addition = Addition { factor, ..Addition::through(post_norm) };
        context.device.add(
            activations.branch.get(scratch),
            addition,
            activations.hidden.get_mut(rows),
        )
    }
}

impl Both {
    /// Leaves the sum of the two in `branch`.
    fn run(
        &self,
        context: Context,
        rows: &Range<usize>,
        mlp_norm: &Buffer,
        activations: &mut Activations,
    ) -> Result<()> {
        let scratch = &(0..rows.len());
        let through = |weight| Addition::through(Some(context.norm(weight)));
        self.experts.run(context, rows, context.norm(&self.norm_before_experts), activations)?;
        let Activations { hidden, projected, branch, spare, .. } = activations;
        spare.set_width(hidden.width())?;
        let first = Addition { replaces: true, ..through(&self.norm_after_experts) };
        context.device.add(branch.get(scratch), first, spare.get_mut(scratch))?;

        let inner =
            self.mlp.widen(hidden.get(rows), context.norm(mlp_norm), projected, rows.len())?;
        self.mlp.down_proj.apply(inner, None, Write::Replace, branch.get_mut(scratch))?;
        context.device.add(
            branch.get(scratch),
            through(&self.norm_after_mlp),
            spare.get_mut(scratch),
        )?;
        branch.get_mut(scratch).copy_from(spare.get(scratch))
    }
}
