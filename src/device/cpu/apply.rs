//! Multiplying rows by a whole matrix: sharing its panels among the threads, and storing the sums.

use std::borrow::Cow;
use std::ops::Range;

use super::integer::RoundedRows;
use super::kernel::Product;
use super::lanes::prefetch;
use crate::base::isa::Isa;
use crate::base::math::add_scaled;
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

/// Rows in the form that a matrix multiplies them in.
pub struct Operand<'a> {
    isa: Isa,
    count: usize,
    /// For float weights.
    floats: Cow<'a, [f32]>,
    /// For quantised weights: the rows, and then any remainders of their rounding.
    rounded: [Option<RoundedRows>; 2],
}

/// One product, which its tasks share.
pub struct Job<'a> {
    matrix: &'a Matrix,
    operand: &'a Operand<'a>,
    window: Window,
    results: Disjoint<'a, f32>,
}

/// How a job is cut into tasks, each a block of rows against some groups.
struct Cut {
    /// Among those of all the jobs that run together.
    first_task: usize,
    block_rows: usize,
    groups_per_task: usize,
    tasks_per_block: usize,
}

impl<'a> Operand<'a> {
    /// `rows` is `[count, inputs]`.
    pub fn new(matrix: &Matrix, processor: &Processor, rows: &'a [f32]) -> Self {
        let (isa, count) = (processor.isa, rows.len() / matrix.inputs());
        let Layout::Tiled(tiling) = matrix.layout() else {
            return Self { isa, count, floats: rows.into(), rounded: [None, None] };
        };
        let rounded = RoundedRows::new(processor, tiling, rows, matrix.inputs());
        let remainders = processor.is_precise.then(|| rounded.remainders(processor, rows));
        Self { isa, count, floats: Cow::default(), rounded: [Some(rounded), remainders] }
    }

    /// A copy of some of the rows.
    pub fn select(&self, rows: &[usize]) -> Self {
        let width = self.floats.len() / self.count;
        let floats: Vec<&[f32]> =
            rows.iter().map(|row| &self.floats[row * width..][..width]).collect();
        let rounded = self.rounded.each_ref().map(|own| Some(own.as_ref()?.select(rows)));
        Self { isa: self.isa, count: rows.len(), floats: floats.concat().into(), rounded }
    }
}

impl Matrix {
    /// Multiplies `rows`, `[count, inputs]`, into a window of `results`.
    pub fn apply(&self, processor: &Processor, rows: &[f32], window: Window, results: &mut [f32]) {
        let operand = Operand::new(self, processor, rows);
        run_together(processor, &[Job::new(self, &operand, window, results)]);
    }
}

/// Runs several products as one job of the threads, so that none waits between them.
pub fn run_together(processor: &Processor, jobs: &[Job]) {
    let fewest_tasks = (FEWEST_TASKS * processor.threads()).div_ceil(jobs.len());
    let (mut cuts, mut tasks) = (Vec::with_capacity(jobs.len()), 0);
    for job in jobs {
        let cut = job.cut(tasks, fewest_tasks);
        tasks += job.operand.count.div_ceil(cut.block_rows) * cut.tasks_per_block;
        cuts.push(cut);
    }
    processor.run(tasks, &|task| {
        let index = cuts.partition_point(|cut| cut.first_task <= task) - 1;
        jobs[index].run(&cuts[index], task - cuts[index].first_task);
    });
}

impl<'a> Job<'a> {
    pub fn new(
        matrix: &'a Matrix,
        operand: &'a Operand,
        window: Window,
        results: &'a mut [f32],
    ) -> Self {
        window.assert_fits(matrix.outputs(), operand.count, results.len());
        Self { matrix, operand, window, results: Disjoint::new(results) }
    }

    fn cut(&self, first_task: usize, fewest_tasks: usize) -> Cut {
        let groups = self.matrix.groups();
        let lines = 2 * self.matrix.panel(0).len() * self.operand.count.max(1);
        let groups_per_task = TASK_LINES.div_ceil(lines).min(groups.div_ceil(fewest_tasks));
        Cut {
            first_task,
            block_rows: if self.operand.rounded[0].is_some() { ROUNDED_BLOCK } else { FLOAT_BLOCK },
            groups_per_task,
            tasks_per_block: groups.div_ceil(groups_per_task),
        }
    }

    fn run(&self, cut: &Cut, task: usize) {
        let first_row = task / cut.tasks_per_block * cut.block_rows;
        let first_group = task % cut.tasks_per_block * cut.groups_per_task;
        // Zeroing a whole block's sums would take 2% of a decoding step.
        let sums = match cut.block_rows.min(self.operand.count - first_row) {
            few @ ..=FEW_ROWS => &mut Aligned([[0.0; GROUP]; FEW_ROWS]).0[..few],
            many => &mut Aligned([[0.0; GROUP]; ROUNDED_BLOCK]).0[..many],
        };
        self.operand.isa.vectorise(
            #[inline(always)]
            || {
                for group in
                    first_group..self.matrix.groups().min(first_group + cut.groups_per_task)
                {
                    self.multiply(group, first_row, sums);
                }
            },
        );
    }

    /// Takes as many rows as `sums` has, which it finds and leaves zeroed.
    #[inline(always)]
    fn multiply(&self, group: usize, first_row: usize, sums: &mut [[f32; GROUP]]) {
        let (matrix, rows) = (self.matrix, first_row..first_row + sums.len());
        let (first, second) = (group, matrix.groups() + group);
        let panels = [matrix.panel(first), matrix.panel(second)];
        let outputs = [matrix.outputs_of(first), matrix.outputs_of(second)];
        let written = &outputs[..if self.window.merge().halves_outputs() { 1 } else { 2 }];
        // The results are likely to be in another core's cache. Many rows would push them out again.
        if rows.len() <= FEW_ROWS {
            self.prefetch_results(rows.clone(), written);
        }

        if let Layout::Plain(element) = matrix.layout() {
            let (inputs, rows) =
                (matrix.inputs(), &self.operand.floats[first_row * matrix.inputs()..]);
            Product { element, panels, inputs, rows, row_stride: inputs }
                .run(self.operand.isa, sums);
        }
        for rounded in self.operand.rounded.iter().flatten() {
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
        if let Merge::Gated(activation) = self.window.merge() {
            for sums in sums {
                let (gates, values) = sums.split_at_mut(LANES);
                activation.gate(gates, values);
            }
        }
    }
}
