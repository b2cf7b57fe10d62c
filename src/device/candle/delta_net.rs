//! The gated delta net, as its formulas stand.

use candle_core::{D, Result, Tensor};
use candle_nn::ops::sigmoid;

use super::{HOST, normed};
use crate::device::mixers::LENGTH_EPS;
use crate::device::{Buffer, DeltaNetStep};
use crate::weights::layer_spec::DeltaNetSpec;

/// The start of `state` is `[value heads, key_dim, value_dim]`. `results` are for the last rows.
pub fn run(step: &DeltaNetStep, state: &mut [f32], results: &mut [f32]) -> Result<()> {
    let DeltaNetSpec { value_heads, key_dim, value_dim, kernel, .. } = *step.spec;
    let inputs =
        Tensor::from_slice(step.inputs.clone().host(), ((), step.spec.input_width()), HOST)?;
    let state = &mut state[..value_heads * key_dim * value_dim];
    let mut matrices = Tensor::from_slice(state, (value_heads, key_dim, value_dim), HOST)?;
    let mut outputs: Vec<f32> = Vec::new();
    for row in 0..step.rows() {
        let output = advance(step, &inputs.narrow(0, row, kernel)?, &mut matrices)?;
        outputs.extend(output.flatten_all()?.to_vec1::<f32>()?);
        if row + 1 == step.committed {
            state.copy_from_slice(&matrices.flatten_all()?.to_vec1()?);
        }
    }
    results.copy_from_slice(&outputs[outputs.len() - results.len()..]);
    Ok(())
}

/// `window` is the inputs that the convolution reads, which end with the row's own.
fn advance(step: &DeltaNetStep, window: &Tensor, matrices: &mut Tensor) -> Result<Tensor> {
    let DeltaNetStep { spec, weights, .. } = *step;
    let DeltaNetSpec { key_heads, value_heads, key_dim, value_dim, kernel, .. } = *spec;
    let tensor = |buffer: &Buffer| Tensor::new(buffer.all().host(), HOST);
    let taps = tensor(&weights.convolution)?.reshape((kernel, ()))?;
    let mixed = (window.narrow(1, 0, spec.channels())? * taps)?.sum(0)?.silu()?;

    let key_head_of =
        Tensor::from_iter((0..value_heads).map(|head| spec.key_head_of(head) as u32), HOST)?;
    // `[value heads, 1, key_dim]`, each of length 1.
    let unit_heads = |first: usize| {
        let heads =
            mixed.narrow(0, first, key_heads * key_dim)?.reshape((key_heads, 1, key_dim))?;
        let lengths = (heads.sqr()?.sum_keepdim(D::Minus1)? + f64::from(LENGTH_EPS))?.sqrt()?;
        heads.broadcast_div(&lengths)?.index_select(&key_head_of, 0)
    };
    let query = (unit_heads(0)? / (key_dim as f64).sqrt())?;
    let key = unit_heads(key_heads * key_dim)?;
    let value = mixed.narrow(0, 2 * key_heads * key_dim, spec.output_width())?;
    let value = value.reshape((value_heads, 1, value_dim))?;

    let own = window.get(kernel - 1)?;
    let rate =
        sigmoid(&own.narrow(0, spec.channels(), value_heads)?)?.reshape((value_heads, 1, 1))?;
    let biased = (own.narrow(0, spec.channels() + value_heads, value_heads)?
        + tensor(&weights.decay_biases)?)?;
    let softplus = (biased.relu()? + (biased.abs()?.neg()?.exp()? + 1.0)?.log()?)?;
    let decay = (softplus * tensor(&weights.decay_scales)?)?.exp()?.reshape((value_heads, 1, 1))?;

    let decayed = matrices.broadcast_mul(&decay)?;
    let delta = (value - key.matmul(&decayed)?)?.broadcast_mul(&rate)?;
    *matrices = (decayed + key.transpose(1, 2)?.broadcast_mul(&delta)?)?;
    normed(&query.matmul(matrices)?, &weights.norm, weights.eps)
}
