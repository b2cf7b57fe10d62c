//! A mixture of experts, one row and one expert at a time.

use std::sync::Arc;

use candle_nn::ops::sigmoid;

use super::linear::CandleLinear;
use super::row_tensor;
use crate::base::error::Result;
use crate::base::math::Activation;
use crate::device::{Experts, ExpertsStep, Linear, Part, Route, SliceMut, Write, route};
use crate::weights::layer_spec::ExpertsSpec;

pub struct CandleExperts {
    pub spec: ExpertsSpec,
    pub activation: Activation,
    pub experts: Vec<Expert>,
    pub pool: Arc<rayon::ThreadPool>,
}

pub struct Expert {
    gate_up: CandleLinear,
    down: CandleLinear,
}

impl Experts for CandleExperts {
    fn push(&mut self, gate_up: &[Part], down: Part) -> Result<()> {
        let gate_up = CandleLinear::new(gate_up, &self.pool)?;
        self.experts.push(Expert { gate_up, down: CandleLinear::new(&[down], &self.pool)? });
        Ok(())
    }

    fn apply(&self, step: ExpertsStep, results: SliceMut) -> Result<()> {
        let hidden = step.norm.weight.all().len();
        let rows = step.rows.host().chunks_exact(hidden);
        let logits = step.router_logits.host().chunks_exact(self.spec.router_outputs());
        let mut shared = step.shared.map(|rows| rows.host().chunks_exact(hidden));
        let mut gated = vec![0.0; self.spec.width];
        for ((row, logits), result) in rows.zip(logits).zip(results.host().chunks_exact_mut(hidden))
        {
            let mut total = row_tensor(row)?.zeros_like()?;
            for Route { expert, weight } in route(&self.spec, logits) {
                let Expert { gate_up, down } = &self.experts[expert];
                let write = Write::Gated(self.activation);
                gate_up.apply(row.into(), Some(step.norm), write, gated.as_mut_slice().into())?;
                down.apply(gated[..].into(), None, Write::Replace, (&mut *result).into())?;
                total = (total + (row_tensor(result)? * f64::from(weight))?)?;
            }
            if let Some(shared) = shared.as_mut().and_then(Iterator::next) {
                let gate = sigmoid(&row_tensor(&logits[self.spec.count..])?)?;
                total = (total + row_tensor(shared)?.broadcast_mul(&gate)?)?;
            }
            result.copy_from_slice(&total.flatten_all()?.to_vec1()?);
        }
        Ok(())
    }
}
