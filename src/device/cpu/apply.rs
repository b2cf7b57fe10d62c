//! Multiplying rows by a whole matrix: sharing its panels among the threads, and storing the sums.

use std::ops::Range;

use super::integer::RoundedRows;
use super::kernel::Product;
use super::lanes::prefetch;
use crate::base::math::{add_scaled, sigmoid};
use crate::device::Processor;
use crate::device::panels::{GROUP, LANES, Layout, Matrix, Merge, Window};
use crate::device::threads::Disjoint;

/// Rows that pass over a pair of panels together. Floats must stay in the second-level cache, and
/// rounded rows, which are smaller, gain more from sharing each unpacked tile.
const FLOAT_BLOCK: usize = 60;
const ROUNDED_BLOCK: usize = 120;
const FEW_ROWS: usize = 8;
/// A task multiplies about this many lines of weights by a row, or claiming it would cost too much.
const TASK_LINES: usize = 3072;
/// But each thread gets this many tasks, so that fast cores can take some from slow ones.
const FEWEST_TASKS: usize = 8;

/// So that no vector of sums straddles two cache lines.
#[repr(align(64))]
struct Aligned<T>(T);

/// One call of [`Matrix::apply`], which its tasks share.
struct Job<'a> {
    matrix: &'a Matrix,
    processor: &'a Processor,
    rows: &'a [f32],
    /// For quantised weights: the rows, and then any remainders of their rounding.
    rounded: [Option<RoundedRows>; 2],
    window: Window,
    results: Disjoint<'a, f32>,
}

impl Matrix {
    /// Multiplies `rows`, `[count, inputs]`, into a window of `results`.
    pub fn apply(&self, processor: &Processor, rows: &[f32], window: Window, results: &mut [f32]) {
        let (count, groups) = (rows.len() / self.inputs(), self.groups());
        window.assert_fits(self.outputs(), count, results.len());
        let rounded = match self.layout() {
            Layout::Plain(_) => None,
            Layout::Tiled(tiling) => Some(RoundedRows::new(processor, tiling, rows, self.inputs())),
        };
        let remainders = rounded.as_ref().filter(|_| processor.is_precise);
        let remainders = remainders.map(|rounded| rounded.remainders(processor, rows));
        let block = if rounded.is_some() { ROUNDED_BLOCK } else { FLOAT_BLOCK };
        let (rounded, results) = ([rounded, remainders], Disjoint::new(results));
        let job = Job { matrix: self, processor, rows, rounded, window, results };

        let per_task = TASK_LINES.div_ceil(2 * self.panel(0).len() * count.max(1));
        let per_task = per_task.min(groups.div_ceil(FEWEST_TASKS * processor.threads()));
        let tasks_per_block = groups.div_ceil(per_task);
        processor.run(count.div_ceil(block) * tasks_per_block, &|task| {
            let first_row = task / tasks_per_block * block;
            let first_group = task % tasks_per_block * per_task;
            // Zeroing a whole block's sums would take 2% of a decoding step.
            let sums = match block.min(count - first_row) {
                few @ ..=FEW_ROWS => &mut Aligned([[0.0; GROUP]; FEW_ROWS]).0[..few],
                many => &mut Aligned([[0.0; GROUP]; ROUNDED_BLOCK]).0[..many],
            };
            processor.isa.vectorise(
                #[inline(always)]
                || {
                    for group in first_group..groups.min(first_group + per_task) {
                        job.multiply(group, first_row, sums);
                    }
                },
            );
        });
    }
}

impl Job<'_> {
    /// Takes as many rows as `sums` has, which it finds and leaves zeroed.
    #[inline(always)]
    fn multiply(&self, group: usize, first_row: usize, sums: &mut [[f32; GROUP]]) {
        let (matrix, rows) = (self.matrix, first_row..first_row + sums.len());
        let (first, second) = (group, matrix.groups() + group);
        let panels = [matrix.panel(first), matrix.panel(second)];
        let outputs = [matrix.outputs_of(first), matrix.outputs_of(second)];
        let written = &outputs[..if self.window.merge() == Merge::Gated { 1 } else { 2 }];
        // The results are likely to be in another core's cache. Many rows would push them out again.
        if rows.len() <= FEW_ROWS {
            self.prefetch_results(rows.clone(), written);
        }

        if let Layout::Plain(element) = matrix.layout() {
            let (inputs, rows) = (matrix.inputs(), &self.rows[first_row * matrix.inputs()..]);
            Product { element, panels, inputs, rows, row_stride: inputs }
                .run(self.processor.isa, sums);
        }
        for rounded in self.rounded.iter().flatten() {
            let bytes = [bytemuck::cast_slice(panels[0]), bytemuck::cast_slice(panels[1])];
            rounded.multiply(bytes, first_row, sums);
        }
        if rows.len() > FEW_ROWS {
            self.prefetch_results(rows.clone(), written);
        }
        self.finish(sums, &outputs);

        for (side, outputs) in written.iter().enumerate() {
            for (row, sums) in rows.clone().zip(&*sums) {
                let (start, sums) = (self.index(row, outputs), sums.as_chunks::<LANES>().0[side]);
                // SAFETY: only this task has these outputs of this row.
                let target = unsafe { self.results.part(start..start + outputs.len()) };
                // With its length a constant, a whole panel is one vector and no call to copy it.
                match target.len() {
                    LANES => self.window.merge().combine(&mut target[..LANES], sums),
                    _ => self.window.merge().combine(target, sums),
                }
            }
        }
        sums.fill([0.0; GROUP]);
    }

    #[inline(always)]
    fn prefetch_results(&self, rows: Range<usize>, panels: &[Range<usize>]) {
        for outputs in panels {
            rows.clone().for_each(|row| prefetch(self.results.address(self.index(row, outputs))));
        }
    }

    #[inline(always)]
    fn index(&self, row: usize, outputs: &Range<usize>) -> usize {
        row * self.window.width() + self.window.first() + outputs.start
    }

    /// Each part has a loop of its own, so that the processor can work on several rows at once.
    #[inline(always)]
    fn finish(&self, sums: &mut [[f32; GROUP]], outputs: &[Range<usize>; 2]) {
        for (side, outputs) in outputs.iter().enumerate() {
            if let Some(scales) = self.matrix.scales().get(outputs.clone()) {
                for sums in &mut *sums {
                    let pairs = sums[side * LANES..].iter_mut().zip(scales);
                    pairs.for_each(|(sum, scale)| *sum *= scale);
                }
            }
            if let Some(biases) = self.matrix.biases().get(outputs.clone()) {
                sums.iter_mut().for_each(|sums| add_scaled(&mut sums[side * LANES..], 1.0, biases));
            }
        }
        if self.window.merge() == Merge::Gated {
            for sums in sums {
                let (gates, values) = sums.split_at_mut(LANES);
                for (gate, value) in gates.iter_mut().zip(values) {
                    *gate = *gate * sigmoid(*gate) * *value;
                }
            }
        }
    }
}
