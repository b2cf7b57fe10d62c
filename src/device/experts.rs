//! A mixture of experts: what a device is given to make one, and which experts a token gets.

use super::{Norm, Part, Slice, SliceMut};
use crate::base::error::Result;
use crate::base::math::exponentiate;
use crate::weights::layer_spec::ExpertsSpec;

/// All of a layer's experts, each a gated MLP.
pub trait Experts: Send + Sync {
    /// Adds the next expert. Each has the types and the shapes of the first.
    fn push(&mut self, gate_up: &[Part], down: Part) -> Result<()>;

    /// Sums each row's experts in the order of [`route`], and then the shared one. `results` is
    /// `[count, hidden]`.
    fn apply(&self, step: ExpertsStep, results: SliceMut) -> Result<()>;
}

pub struct ExpertsStep<'a> {
    /// `[count, hidden]`
    pub rows: Slice<'a>,
    pub norm: Norm<'a>,
    /// `[count, router outputs]`
    pub router_logits: Slice<'a>,
    /// `[count, hidden]`: what the shared expert gave.
    pub shared: Option<Slice<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct Route {
    pub expert: usize,
    pub weight: f32,
}

/// One token's experts, the best first. A tie goes to the lower number.
pub fn route(spec: &ExpertsSpec, router_logits: &[f32]) -> Vec<Route> {
    let logits = &router_logits[..spec.count];
    let better = |a: &usize, b: &usize| logits[*b].total_cmp(&logits[*a]).then(a.cmp(b));
    let mut experts: Vec<usize> = (0..spec.count).collect();
    experts.select_nth_unstable_by(spec.used - 1, better);
    experts.truncate(spec.used);
    experts.sort_unstable_by(better);

    let mut weights = logits.to_vec();
    let (_, mut total) = exponentiate(&mut weights);
    if spec.normalises {
        total = experts.iter().map(|&expert| weights[expert]).sum();
    }
    experts.into_iter().map(|expert| Route { expert, weight: weights[expert] / total }).collect()
}

#[test]
fn the_best_experts_are_picked_and_a_tie_goes_to_the_lower_number() {
    let spec =
        ExpertsSpec { count: 4, used: 2, width: 1, normalises: false, shared_width: Some(1) };
    // The last output is the shared expert's gate.
    let logits = [1.0f32, 2.0, 5.0, 2.0, 99.0].map(f32::ln);
    let weights = |spec| route(&spec, &logits).iter().map(|own| own.weight).collect::<Vec<_>>();
    assert_eq!(route(&spec, &logits).iter().map(|own| own.expert).collect::<Vec<_>>(), [2, 1]);
    crate::testing::assert_close(&weights(spec), &[0.5, 0.2], 1e-6);
    let normalised = weights(ExpertsSpec { normalises: true, ..spec });
    crate::testing::assert_close(&normalised, &[5.0 / 7.0, 2.0 / 7.0], 1e-6);
}
