//! The tuned CPU device.

mod apply;
mod attention;
pub mod bandwidth;
mod cache;
mod integer;
mod kernel;
mod lanes;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::sync::Arc;

use self::attention::CpuAttention;
pub use self::cache::SEGMENT;
use super::panels::{Arena, Layout, Matrix, Window};
use super::threads::{Disjoint, Processor};
use super::{Attention, CacheSize, Device, Linear, Norm, Part, Slice, SliceMut, Table, Write};
use crate::base::error::Result;
use crate::base::math::rms_norm;
use crate::weights::config::Config;

const ROWS_NORMED_TOGETHER: usize = 10;

thread_local! {
    static NORMED: RefCell<Vec<f32>> = RefCell::default();
}

pub struct Cpu {
    processor: Processor,
    arena: Arena,
}

/// Neighbouring parts of one type share a matrix.
struct CpuLinear {
    matrices: Vec<Matrix>,
    processor: Processor,
}

impl Cpu {
    pub fn new(processor: &Processor) -> Self {
        Self { processor: processor.clone(), arena: Arena::default() }
    }

    fn load(&self, parts: &[Part]) -> Result<CpuLinear> {
        let pack = |parts: &[Part]| {
            Matrix::pack(parts, Layout::of(parts[0].held), &self.arena, &self.processor)
        };
        let matrices = parts.chunk_by(|a, b| a.held == b.held).map(pack).collect::<Result<_>>()?;
        Ok(CpuLinear { matrices, processor: self.processor.clone() })
    }
}

impl Device for Cpu {
    fn describe(&self) -> String {
        format!("cpu ({}, threads: {})", self.processor.isa.name(), self.processor.threads())
    }

    fn linear(&self, parts: &[Part]) -> Result<Box<dyn Linear>> {
        Ok(Box::new(self.load(parts)?))
    }

    fn table(&self, part: Part) -> Result<Arc<dyn Table>> {
        Ok(Arc::new(self.load(&[part])?))
    }

    fn attention(&self, config: &Config, size: CacheSize) -> Result<Box<dyn Attention>> {
        Ok(Box::new(CpuAttention::new(config, size, &self.processor)?))
    }

    fn read_bandwidth(&self, bytes: usize) -> Result<f64> {
        bandwidth::measure(&self.processor, bytes)
    }
}

impl CpuLinear {
    fn multiply(&self, rows: &[f32], write: Write, results: &mut [f32]) {
        let windows = Window::side_by_side(self.matrices.iter().map(Matrix::outputs), write);
        for (matrix, window) in self.matrices.iter().zip(windows) {
            matrix.apply(&self.processor, rows, window, results);
        }
    }
}

impl Linear for CpuLinear {
    fn apply(
        &self,
        rows: Slice,
        norm: Option<Norm>,
        write: Write,
        results: SliceMut,
    ) -> Result<()> {
        let (rows, results) = (rows.host(), results.host());
        match norm {
            None => self.multiply(rows, write, results),
            Some(Norm { weight, eps }) => NORMED.with_borrow_mut(|normed| {
                let weight = weight.all().host();
                normed.resize(normed.len().max(rows.len()), 0.0);
                let normed = &mut normed[..rows.len()];
                let (targets, per_task) =
                    (Disjoint::new(normed), ROWS_NORMED_TOGETHER * weight.len());
                self.processor.run(rows.len().div_ceil(per_task), &|task| {
                    let own = task * per_task..rows.len().min((task + 1) * per_task);
                    // SAFETY: each task takes its own rows.
                    let target = unsafe { targets.part(own.clone()) };
                    target.copy_from_slice(&rows[own]);
                    self.processor.isa.vectorise(
                        #[inline(always)]
                        || {
                            for row in target.chunks_exact_mut(weight.len()) {
                                rms_norm(row, weight, eps);
                            }
                        },
                    );
                });
                self.multiply(normed, write, results);
            }),
        }
        Ok(())
    }
}

impl Table for CpuLinear {
    fn row(&self, output: usize) -> Vec<f32> {
        self.matrices[0].row(output)
    }
}
