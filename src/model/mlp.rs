//! The gated MLP: `down(activation(gate(x)) * up(x))`.

use super::activations::Rows;
use super::planner::{LinearPlan, Planner};
use super::tensor_loader::TensorLoader;
use crate::base::error::Result;
use crate::base::math::Activation;
use crate::device::{Linear, Norm, Slice, Write};
use crate::weights::layer_spec::LayerSpec;
use crate::weights::precision::Role;

pub struct MlpPlan {
    gate_up_proj: LinearPlan,
    down_proj: LinearPlan,
    activation: Activation,
    width: usize,
}

pub struct Mlp {
    gate_up_proj: Box<dyn Linear>,
    pub down_proj: Box<dyn Linear>,
    activation: Activation,
    width: usize,
}

impl MlpPlan {
    pub fn new(planner: &mut Planner, name: &str, width: usize, layer: &LayerSpec) -> Result<Self> {
        let hidden = planner.config.hidden_size;
        let gate = planner.matrix(&format!("{name}.gate_proj"), width, hidden, Role::Usual)?;
        let up = planner.matrix(&format!("{name}.up_proj"), width, hidden, Role::Usual)?;
        let down =
            planner.matrix(&format!("{name}.down_proj"), hidden, width, planner.sensitive_role)?;
        Ok(Self {
            gate_up_proj: planner.linear([gate, up]),
            down_proj: planner.linear([down.times(layer.residual_scale)]),
            activation: layer.activation,
            width,
        })
    }

    pub fn load(&self, loader: TensorLoader) -> Result<Mlp> {
        Ok(Mlp {
            gate_up_proj: loader.linear(&self.gate_up_proj)?,
            down_proj: loader.linear(&self.down_proj)?,
            activation: self.activation,
            width: self.width,
        })
    }
}

impl Mlp {
    /// Returns what `down_proj` takes, for `count` rows.
    pub fn widen<'a>(
        &self,
        inputs: Slice,
        norm: Norm,
        scratch: &'a mut Rows,
        count: usize,
    ) -> Result<Slice<'a>> {
        scratch.set_width(self.width)?;
        self.gate_up_proj.apply(
            inputs,
            Some(norm),
            Write::Gated(self.activation),
            scratch.get_mut(&(0..count)),
        )?;
        Ok(scratch.get(&(0..count)))
    }
}
