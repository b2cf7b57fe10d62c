//! AdamW in one parallel pass over each tensor. candle-nn's makes a dozen passes on one thread,
//! which costs these heads about as much as their gradients do.

use std::cell::RefCell;

use candle_core::backprop::GradStore;
use candle_core::{CpuStorage, InplaceOp1, Layout, Result, Storage, Var, bail};
use rayon::prelude::*;

const MEAN_DECAY: f32 = 0.9;
const SQUARE_DECAY: f32 = 0.98;
const WEIGHT_DECAY: f32 = 0.2;
const CHUNK: usize = 4096;

pub struct AdamW {
    /// Each variable with the running mean and mean square of its gradient.
    variables: Vec<(Var, RefCell<[Vec<f32>; 2]>)>,
    steps: i32,
}

struct Update<'a> {
    moments: &'a RefCell<[Vec<f32>; 2]>,
    gradients: Vec<&'a [f32]>,
    learning_rate: f32,
    steps: i32,
}

impl AdamW {
    pub fn new(variables: impl Iterator<Item = Var>) -> Self {
        let with_moments = |variable: Var| {
            let zeros = vec![0.0; variable.elem_count()];
            (variable, RefCell::new([zeros.clone(), zeros]))
        };
        Self { variables: variables.map(with_moments).collect(), steps: 0 }
    }

    pub fn steps(&self) -> i32 {
        self.steps
    }

    /// Steps along the sum of several shards' gradients.
    pub fn step(&mut self, shards: &[GradStore], learning_rate: f32) -> Result<()> {
        self.steps += 1;
        for (variable, moments) in &self.variables {
            let tensors =
                shards.iter().filter_map(|shard| shard.get(variable)).map(|grad| grad.contiguous());
            let tensors = tensors.collect::<Result<Vec<_>>>()?;
            let storages: Vec<_> =
                tensors.iter().map(|tensor| tensor.storage_and_layout()).collect();
            let gradients = storages.iter().map(|(storage, layout)| match &**storage {
                Storage::Cpu(CpuStorage::F32(values)) => Ok(&values[layout.start_offset()..]),
                _ => bail!("a gradient is not f32 on the CPU"),
            });
            let gradients = gradients.collect::<Result<_>>()?;
            variable.inplace_op1(&Update {
                moments,
                gradients,
                learning_rate,
                steps: self.steps,
            })?;
        }
        Ok(())
    }
}

impl InplaceOp1 for Update<'_> {
    fn name(&self) -> &'static str {
        "adamw"
    }

    fn cpu_fwd(&self, storage: &mut CpuStorage, _: &Layout) -> Result<()> {
        let CpuStorage::F32(weights) = storage else { bail!("a variable is not f32") };
        let [means, squares] = &mut *self.moments.borrow_mut();
        let stride = self.learning_rate / (1.0 - MEAN_DECAY.powi(self.steps));
        let square_correction = (1.0 - SQUARE_DECAY.powi(self.steps)).recip();
        let (shrink, gradients) = (1.0 - self.learning_rate * WEIGHT_DECAY, &self.gradients);
        let chunks = (
            weights.par_chunks_mut(CHUNK),
            means.par_chunks_mut(CHUNK),
            squares.par_chunks_mut(CHUNK),
        );
        chunks.into_par_iter().enumerate().for_each(|(chunk, (weights, means, squares))| {
            let mut total = [0.0; CHUNK];
            for shard in gradients {
                total
                    .iter_mut()
                    .zip(&shard[chunk * CHUNK..])
                    .for_each(|(total, part)| *total += part);
            }
            for (((weight, mean), square), gradient) in
                weights.iter_mut().zip(means).zip(squares).zip(total)
            {
                *mean = MEAN_DECAY * *mean + (1.0 - MEAN_DECAY) * gradient;
                *square = SQUARE_DECAY * *square + (1.0 - SQUARE_DECAY) * gradient * gradient;
                *weight = *weight * shrink
                    - stride * *mean / ((*square * square_correction).sqrt() + 1e-8);
            }
        });
        Ok(())
    }
}
