//! A linear map, as one matrix for each run of parts that share a type.

use super::rowwise::with_normed;
use crate::base::error::Result;
use crate::device::panels::{Arena, Layout, Matrix, Window};
use crate::device::{Linear, Norm, Part, Processor, Slice, SliceMut, Table, Write};

pub struct CpuLinear {
    pub matrices: Vec<Matrix>,
    pub processor: Processor,
}

pub fn pack(parts: &[Part], arena: &Arena, processor: &Processor) -> Result<Vec<Matrix>> {
    let pack = |parts: &[Part]| Matrix::pack(parts, Layout::of(parts[0].held), arena, processor);
    parts.chunk_by(|a, b| a.held == b.held).map(pack).collect()
}

impl Linear for CpuLinear {
    fn apply(
        &self,
        rows: Slice,
        norm: Option<Norm>,
        write: Write,
        results: SliceMut,
    ) -> Result<()> {
        let results = results.host();
        with_normed(&self.processor, rows.host(), norm, |rows| {
            let windows = Window::side_by_side(self.matrices.iter().map(Matrix::outputs), write);
            for (matrix, window) in self.matrices.iter().zip(windows) {
                matrix.apply(&self.processor, rows, window, results);
            }
        });
        Ok(())
    }
}

impl Table for CpuLinear {
    fn row(&self, output: usize) -> Vec<f32> {
        self.matrices[0].row(output)
    }
}
