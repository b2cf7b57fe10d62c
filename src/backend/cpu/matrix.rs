//! A weight matrix, packed once into the kernel's panels.

use candle_core::DType;
use half::{bf16, f16};
use memmap2::MmapMut;

use super::Processor;
use super::kernel::{Element, GROUP, Line, Product};
use super::lanes::LANES;
use super::math::sigmoid;
use super::pool::Disjoint;
use crate::error::{Error, Result};

/// Rows that pass over a pair of panels together: few enough to stay in the second-level cache.
const ROW_BLOCK: usize = 60;

/// Zeroed cache lines that take up memory only once they are written.
pub struct Lines(MmapMut);

impl Lines {
    pub fn zeroed(count: usize) -> Result<Self> {
        let bytes = count.saturating_mul(size_of::<Line>());
        MmapMut::map_anon(bytes).map(Self).map_err(|error| {
            Error::Request(format!(
                "cannot allocate {bytes} bytes: {error}. Use a smaller model or context."
            ))
        })
    }

    /// For memory that is read whole at every step, where page-table walks would cost bandwidth.
    pub fn in_huge_pages(count: usize) -> Result<Self> {
        let lines = Self::zeroed(count)?;
        #[cfg(target_os = "linux")]
        lines.0.advise(memmap2::Advice::HugePage).ok();
        Ok(lines)
    }

    pub fn get(&self) -> &[Line] {
        bytemuck::cast_slice(&self.0)
    }

    pub fn get_mut(&mut self) -> &mut [Line] {
        bytemuck::cast_slice_mut(&mut self.0)
    }
}

/// What becomes of a product.
#[derive(Clone, Copy, PartialEq)]
pub enum Write {
    Replace,
    Add,
    /// The first half of the outputs gates the second: `silu(first) * second`, half as wide.
    Gated,
}

/// `[outputs, inputs]`. Each half of the outputs is one run of panels, and the kernel takes a
/// panel from each, so a thread reads two unbroken streams.
pub struct Matrix {
    element: Element,
    outputs: usize,
    inputs: usize,
    lines: Lines,
    /// One factor an output, for 8-bit weights only.
    scales: Vec<f32>,
}

impl Matrix {
    pub fn zeroed(dtype: DType, outputs: usize, inputs: usize) -> Result<Self> {
        let element = match dtype {
            DType::BF16 => Element::Bf16,
            DType::F16 => Element::F16,
            _ => Element::F32,
        };
        Self::allocate(element, outputs, inputs)
    }

    fn allocate(element: Element, outputs: usize, inputs: usize) -> Result<Self> {
        let panels = 2 * outputs.div_ceil(2).div_ceil(LANES);
        let lines = Lines::in_huge_pages(panels * inputs.div_ceil(element.inputs_per_line()))?;
        Ok(Self { element, outputs, inputs, lines, scales: Vec::new() })
    }

    /// From row-major 8-bit weights with one scale an output.
    pub fn from_i8(processor: &Processor, weights: &[i8], scales: &[f32]) -> Result<Self> {
        let mut matrix = Self::allocate(Element::I8, scales.len(), weights.len() / scales.len())?;
        matrix.fill(processor, 0, bytemuck::cast_slice(weights));
        matrix.scales = scales.to_vec();
        Ok(matrix)
    }

    pub fn outputs(&self) -> usize {
        self.outputs
    }

    pub fn lines(&self) -> &[Line] {
        self.lines.get()
    }

    fn half(&self) -> usize {
        self.outputs.div_ceil(2)
    }

    fn groups(&self) -> usize {
        self.half().div_ceil(LANES)
    }

    fn lines_per_panel(&self) -> usize {
        self.inputs.div_ceil(self.element.inputs_per_line())
    }

    /// The outputs in a panel: sixteen, or fewer at the end of a half.
    fn outputs_of(&self, panel: usize) -> std::ops::Range<usize> {
        let half_start = panel / self.groups() * self.half();
        let end = (half_start + self.half()).min(self.outputs);
        let start = (half_start + panel % self.groups() * LANES).min(end);
        start..end.min(start + LANES)
    }

    fn panel(&self, panel: usize) -> &[Line] {
        &self.lines()[panel * self.lines_per_panel()..][..self.lines_per_panel()]
    }

    /// Packs row-major weights of this matrix's type as the outputs from `first_output` on.
    pub fn fill(&mut self, processor: &Processor, first_output: usize, source: &[u8]) {
        let (element, per_panel) = (self.element, self.lines_per_panel());
        let row_bytes = self.inputs * element.bytes();
        let given = first_output..first_output + source.len() / row_bytes;
        let panels: Vec<_> = (0..2 * self.groups()).map(|panel| self.outputs_of(panel)).collect();
        let lines = Disjoint::new(self.lines.get_mut());
        processor.pool.run(panels.len(), &|panel| {
            // SAFETY: each task takes the lines of its own panel.
            let lines = unsafe { lines.part(panel * per_panel..(panel + 1) * per_panel) };
            for (lane, output) in panels[panel].clone().enumerate() {
                if given.contains(&output) {
                    let row = &source[(output - first_output) * row_bytes..][..row_bytes];
                    match element {
                        Element::Bf16 | Element::F32 => scatter::<4>(lines, lane, row),
                        Element::F16 => scatter::<2>(lines, lane, row),
                        Element::I8 => scatter::<1>(lines, lane, row),
                    }
                }
            }
        });
    }

    /// One output's weights: for an embedding table, a token's vector.
    pub fn row(&self, output: usize) -> Vec<f32> {
        let within = output % self.half();
        let panel = self.panel(output / self.half() * self.groups() + within / LANES);
        let indices = (0..self.inputs).map(|input| self.element.index(within % LANES, input));
        fn gather<T: bytemuck::Pod + Into<f32>>(
            panel: &[Line],
            indices: impl Iterator<Item = usize>,
            scale: f32,
        ) -> Vec<f32> {
            let weights: &[T] = bytemuck::cast_slice(panel);
            indices.map(|index| weights[index].into() * scale).collect()
        }
        match self.element {
            Element::Bf16 => gather::<bf16>(panel, indices, 1.0),
            Element::F16 => gather::<f16>(panel, indices, 1.0),
            Element::F32 => gather::<f32>(panel, indices, 1.0),
            Element::I8 => gather::<i8>(panel, indices, self.scales[output]),
        }
    }

    /// Multiplies `rows`, `[count, inputs]`, into `results`, `[count, outputs]`.
    pub fn apply(&self, processor: &Processor, rows: &[f32], write: Write, results: &mut [f32]) {
        let width = if write == Write::Gated { self.half() } else { self.outputs };
        let count = rows.len() / self.inputs;
        let results = Disjoint::new(&mut results[..count * width]);
        processor.pool.run(count.div_ceil(ROW_BLOCK) * self.groups(), &|task| {
            let (first_row, group) = (task / self.groups() * ROW_BLOCK, task % self.groups());
            let panels = [group, self.groups() + group];
            let mut sums = [[0.0; GROUP]; ROW_BLOCK];
            let sums = &mut sums[..ROW_BLOCK.min(count - first_row)];
            let product = Product {
                element: self.element,
                panels: panels.map(|panel| self.panel(panel)),
                inputs: self.inputs,
                rows: &rows[first_row * self.inputs..],
                row_stride: self.inputs,
            };
            product.run(processor.isa, sums);
            let outputs = panels.map(|panel| self.outputs_of(panel));
            processor.isa.vectorise(
                #[inline(always)]
                || {
                    for (row, sums) in (first_row..).zip(sums) {
                        let targets = outputs.clone().map(|outputs| {
                            let kept = if outputs.start < width { outputs } else { 0..0 };
                            // SAFETY: only this task has these outputs of this row.
                            unsafe {
                                results.part(row * width + kept.start..row * width + kept.end)
                            }
                        });
                        self.finish(sums, &outputs, write, targets);
                    }
                },
            );
        });
    }

    #[inline(always)]
    fn finish(
        &self,
        sums: &mut [f32; GROUP],
        outputs: &[std::ops::Range<usize>; 2],
        write: Write,
        targets: [&mut [f32]; 2],
    ) {
        let sums = sums.as_chunks_mut::<LANES>().0;
        if self.element == Element::I8 {
            for (sums, outputs) in sums.iter_mut().zip(outputs) {
                let scales = &self.scales[outputs.clone()];
                sums.iter_mut().zip(scales).for_each(|(sum, scale)| *sum *= scale);
            }
        }
        if let (Write::Gated, [gates, values]) = (write, &mut *sums) {
            for (gate, value) in gates.iter_mut().zip(values) {
                *gate = *gate * sigmoid(*gate) * *value;
            }
        }
        for (target, sums) in targets.into_iter().zip(sums) {
            if write == Write::Add {
                target.iter_mut().zip(sums).for_each(|(result, sum)| *result += *sum);
            } else {
                target.copy_from_slice(&sums[..target.len()]);
            }
        }
    }
}

/// Writes a row into one lane of a panel, `UNIT` bytes at a time. An odd bf16 ends half a unit.
fn scatter<const UNIT: usize>(panel: &mut [Line], lane: usize, row: &[u8]) {
    let steps = bytemuck::cast_slice_mut::<Line, u8>(panel).as_chunks_mut::<UNIT>().0;
    let (units, rest) = row.as_chunks::<UNIT>();
    for (step, unit) in steps.chunks_exact_mut(LANES).zip(units) {
        step[lane] = *unit;
    }
    if !rest.is_empty() {
        steps[units.len() * LANES + lane][..rest.len()].copy_from_slice(rest);
    }
}
