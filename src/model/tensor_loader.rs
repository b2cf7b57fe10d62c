//! Carrying out the plans of tensors: from a checkpoint's files to a device.

use std::sync::Arc;

use super::planner::{LinearPlan, MatrixPlan, VectorPlan};
use crate::base::error::Result;
use crate::device::{Buffer, Device, Linear, Part, Table};
use crate::weights::checkpoint::Checkpoint;

#[derive(Clone, Copy)]
pub struct TensorLoader<'a> {
    pub checkpoint: &'a Checkpoint,
    pub device: &'a Arc<dyn Device>,
}

impl TensorLoader<'_> {
    pub fn linear(&self, plan: &LinearPlan) -> Result<Box<dyn Linear>> {
        self.with_parts(&plan.0, |parts| self.device.linear(parts))
    }

    pub fn table(&self, plan: &LinearPlan) -> Result<Arc<dyn Table>> {
        self.with_parts(&plan.0, |parts| self.device.table(parts[0]))
    }

    pub fn floats(&self, plan: &VectorPlan) -> Result<Vec<f32>> {
        match plan.is_norm {
            true => self.checkpoint.norm(&plan.name, plan.shape[0]),
            false => self.checkpoint.floats(&plan.name, &plan.shape),
        }
    }

    pub fn vector(&self, plan: &VectorPlan) -> Result<Buffer> {
        self.device.upload(&self.floats(plan)?)
    }

    pub fn optional_vector(&self, plan: &Option<VectorPlan>) -> Result<Option<Buffer>> {
        plan.as_ref().map(|plan| self.vector(plan)).transpose()
    }

    /// The rows are mapped only while `make` runs, so the file adds little to peak memory.
    pub fn with_parts<T>(
        &self,
        plans: &[MatrixPlan],
        make: impl FnOnce(&[Part]) -> Result<T>,
    ) -> Result<T> {
        let (mut mapped, mut all_biases, mut all_scales) = (Vec::new(), Vec::new(), Vec::new());
        for plan in plans {
            mapped.push(self.checkpoint.rows(&plan.name, &plan.shape, plan.rows.clone())?);
            all_scales.push(vec![plan.factor; if plan.factor == 1.0 { 0 } else { plan.outputs }]);
            let mut biases = Vec::new();
            if let Some(name) = &plan.bias {
                let stored = self.checkpoint.floats(name, &plan.shape[..1])?;
                biases.extend(stored[plan.rows.clone()].iter().map(|bias| bias * plan.factor));
            }
            all_biases.push(biases);
        }
        let part = |(index, plan): (usize, &MatrixPlan)| {
            let (stored, bytes) = &mapped[index];
            Part {
                held: plan.held,
                biases: &all_biases[index],
                scales: &all_scales[index],
                order: plan.order,
                ..Part::new(bytes, *stored, plan.outputs, plan.inputs())
            }
        };
        make(&plans.iter().enumerate().map(part).collect::<Vec<_>>())
    }
}
