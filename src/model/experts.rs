//! A mixture of experts: a router, which picks a few MLPs for each token.

use std::ops::Range;

use super::activations::Activations;
use super::layer::Context;
use super::mlp::{Mlp, MlpPlan};
use super::planner::{LinearPlan, MatrixPlan, Planner, VectorPlan};
use super::tensor_loader::TensorLoader;
use crate::base::error::Result;
use crate::base::math::Activation;
use crate::device::{Buffer, Experts, ExpertsStep, Linear, Norm, Write};
use crate::weights::layer_spec::{ExpertsSpec, LayerSpec};
use crate::weights::precision::Role;

/// Each family has its own names. These tensors hold all of a layer's experts.
const ROUTER: [&str; 3] =
    ["mlp.gate.weight", "block_sparse_moe.router.layer.weight", "router.proj.weight"];
const GATE_UP: [&str; 3] =
    ["mlp.experts.gate_up_proj", "block_sparse_moe.input_linear.weight", "experts.gate_up_proj"];
const DOWN: [&str; 3] =
    ["mlp.experts.down_proj", "block_sparse_moe.output_linear.weight", "experts.down_proj"];

pub struct MixturePlan {
    spec: ExpertsSpec,
    activation: Activation,
    router: LinearPlan,
    /// Where the router has a norm of its own, and each expert a factor.
    router_scales: Option<RouterScales>,
    experts: Vec<ExpertPlan>,
    shared: Option<MlpPlan>,
}

struct RouterScales {
    of_inputs: VectorPlan,
    of_experts: VectorPlan,
}

struct ExpertPlan {
    gate_up: LinearPlan,
    down: LinearPlan,
}

pub struct Mixture {
    spec: ExpertsSpec,
    router: Box<dyn Linear>,
    router_norm: Option<Buffer>,
    experts: Box<dyn Experts>,
    shared: Option<Mlp>,
}

impl MixturePlan {
    pub fn new(planner: &mut Planner, spec: ExpertsSpec, layer: &LayerSpec) -> Result<Self> {
        let hidden = planner.config.hidden_size;
        let name = planner.find(&ROUTER).unwrap_or(ROUTER[0]);
        let mut router = vec![planner.tensor(name, &[spec.count, hidden], Role::Deciding)?];
        let mut shared = None;
        if let Some(width) = spec.shared_width {
            router.push(planner.matrix("mlp.shared_expert_gate", 1, hidden, Role::Deciding)?);
            shared = Some(MlpPlan::new(planner, "mlp.shared_expert", width, layer)?);
        }
        let mut router_scales = None;
        if layer.has_post_norms {
            router_scales = Some(RouterScales {
                of_inputs: planner.vector("router.scale", &[hidden])?,
                of_experts: planner.vector("router.per_expert_scale", &[spec.count])?,
            });
        }
        let mut experts = Vec::new();
        for index in 0..spec.count {
            let [gate, up, down] = matrices_of_expert(planner, spec, index)?;
            let down = LinearPlan(vec![down.times(layer.residual_scale)]);
            experts.push(ExpertPlan { gate_up: LinearPlan(vec![gate, up]), down });
        }
        let types = |own: &ExpertPlan| {
            [&own.gate_up.0[0], &own.gate_up.0[1], &own.down.0[0]].map(|plan| plan.held)
        };
        if let Some(odd) = experts.iter().find(|expert| types(expert) != types(&experts[0])) {
            let name = &odd.down.0[0].name;
            return Err(planner.refusal(format!(
                "the expert of `{name}` differs in type from its layer's first. Convert the model again."
            )));
        }
        let router = planner.linear(router);
        Ok(Self { spec, activation: layer.activation, router, router_scales, experts, shared })
    }

    pub fn of_experts(&self) -> impl Iterator<Item = &LinearPlan> {
        self.experts.iter().flat_map(|expert| [&expert.gate_up, &expert.down])
    }

    pub fn load(&self, loader: TensorLoader) -> Result<Mixture> {
        let mut factors = vec![1.0; self.spec.count];
        let mut router_norm = None;
        if let Some(RouterScales { of_inputs, of_experts }) = &self.router_scales {
            factors = loader.floats(of_experts)?;
            let mut weights = loader.floats(of_inputs)?;
            let root = (weights.len() as f32).sqrt();
            weights.iter_mut().for_each(|weight| *weight /= root);
            router_norm = Some(loader.device.upload(&weights)?);
        }
        let mut experts = loader.device.experts(self.spec, self.activation);
        for (ExpertPlan { gate_up, down }, factor) in self.experts.iter().zip(&factors) {
            // Either every expert has scales, or none does.
            let scales = vec![factor * down.0[0].factor; down.0[0].outputs];
            loader.with_parts(&[&gate_up.0[..], &down.0].concat(), |parts| {
                let mut down = parts[2];
                if self.router_scales.is_some() {
                    down.scales = &scales;
                }
                experts.push(&parts[..2], down)
            })?;
        }
        Ok(Mixture {
            spec: self.spec,
            router: loader.linear(&self.router)?,
            router_norm,
            experts,
            shared: self.shared.as_ref().map(|plan| plan.load(loader)).transpose()?,
        })
    }
}

/// Its gate, up and down projections. A checkpoint has tensors for each expert, or stacks of them.
fn matrices_of_expert(
    planner: &mut Planner,
    spec: ExpertsSpec,
    index: usize,
) -> Result<[MatrixPlan; 3]> {
    let ExpertsSpec { count, width, .. } = spec;
    let (hidden, down_role) = (planner.config.hidden_size, planner.sensitive_role);
    let Some(downs) = planner.find(&DOWN) else {
        let name = |matrix: &str| format!("mlp.experts.{index}.{matrix}");
        return Ok([
            planner.matrix(&name("gate_proj"), width, hidden, Role::Usual)?,
            planner.matrix(&name("up_proj"), width, hidden, Role::Usual)?,
            planner.matrix(&name("down_proj"), hidden, width, down_role)?,
        ]);
    };
    let down = planner
        .tensor(downs, &[count, hidden, width], down_role)?
        .part(index * hidden..(index + 1) * hidden);
    let nth = |stack: &MatrixPlan, index: usize| stack.part(index * width..(index + 1) * width);
    if let Some(name) = planner.find(&GATE_UP) {
        let both = planner.tensor(name, &[count, 2 * width, hidden], Role::Usual)?;
        return Ok([nth(&both, 2 * index), nth(&both, 2 * index + 1), down]);
    }
    let gates =
        planner.tensor("mlp.experts.gate_proj.weight", &[count, width, hidden], Role::Usual)?;
    let ups = planner.tensor("mlp.experts.up_proj.weight", &[count, width, hidden], Role::Usual)?;
    Ok([nth(&gates, index), nth(&ups, index), down])
}

impl Mixture {
    /// Leaves its results in `branch`, and the router's in `router_logits`.
    pub fn run(
        &self,
        context: Context,
        rows: &Range<usize>,
        norm: Norm,
        activations: &mut Activations,
    ) -> Result<()> {
        let Activations { hidden, projected, branch, spare, router_logits, .. } = activations;
        let scratch = &(0..rows.len());
        let router_norm = self.router_norm.as_ref().map_or(norm, |weight| context.norm(weight));
        router_logits.set_width(self.spec.router_outputs())?;
        self.router.apply(
            hidden.get(rows),
            Some(router_norm),
            Write::Replace,
            router_logits.get_mut(scratch),
        )?;
        if let Some(shared) = &self.shared {
            spare.set_width(hidden.width())?;
            let inner = shared.widen(hidden.get(rows), norm, projected, rows.len())?;
            shared.down_proj.apply(inner, None, Write::Replace, spare.get_mut(scratch))?;
        }
        let step = ExpertsStep {
            rows: hidden.get(rows),
            norm,
            router_logits: router_logits.get(scratch),
            shared: self.shared.is_some().then(|| spare.get(scratch)),
        };
        self.experts.apply(step, branch.get_mut(scratch))
    }
}
