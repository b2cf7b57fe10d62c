//! The one launch of a gated delta net.

use super::launch::{DeltaNet, Launch};
use crate::device::{DeltaNetStep, SliceMut};

/// As `kernels/delta_net.cuh` has it.
pub const MOST_STATE_DIM: usize = 128;

pub fn launch(step: &DeltaNetStep, state: &SliceMut, results: &SliceMut) -> Launch {
    let DeltaNetStep { spec, weights, .. } = *step;
    let arguments = DeltaNet {
        inputs: step.inputs.address(),
        convolution: weights.convolution.all().address(),
        decay_scales: weights.decay_scales.all().address(),
        decay_biases: weights.decay_biases.all().address(),
        gains: weights.norm.all().address(),
        state: state.address(),
        results: results.address(),
        key_heads: spec.key_heads as u32,
        value_heads: spec.value_heads as u32,
        key_dim: spec.key_dim as u32,
        value_dim: spec.value_dim as u32,
        kernel: spec.kernel as u32,
        key_heads_cycle: spec.key_heads_cycle.into(),
        rows: step.rows() as u32,
        committed: step.committed as u32,
        unwanted: (step.rows() - results.len() / spec.output_width()) as u32,
        eps: weights.eps,
    };
    Launch::new("delta_net", spec.value_heads, 2 * MOST_STATE_DIM, arguments)
}
