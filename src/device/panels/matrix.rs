//! A weight matrix, packed once into the kernel's panels.

use std::ops::Range;
use std::sync::OnceLock;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::lines::{Arena, Lines};
use super::tiles::{TILE, Tiling};
use super::{Element, GROUP, LANES, Line};
use crate::base::error::Result;
use crate::device::Part;
use crate::device::threads::{Disjoint, Processor};
use crate::weights::encoding::Encoding;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    Plain(Element),
    Tiled(Tiling),
}

impl Layout {
    pub fn of(encoding: Encoding) -> Self {
        match (Tiling::of(encoding), encoding) {
            (Some(tiling), _) => Self::Tiled(tiling),
            (_, Encoding::Bf16) => Self::Plain(Element::Bf16),
            (_, Encoding::F16) => Self::Plain(Element::F16),
            (_, Encoding::I8) => Self::Plain(Element::I8),
            _ => Self::Plain(Element::F32),
        }
    }

    pub fn lines_per_panel(self, inputs: usize) -> usize {
        match self {
            Self::Plain(element) => inputs.div_ceil(element.inputs_per_line()),
            Self::Tiled(tiling) => tiling.panel_bytes(inputs).div_ceil(size_of::<Line>()),
        }
    }

    pub fn bytes(self, outputs: usize, inputs: usize) -> usize {
        self.lines(outputs, inputs) * size_of::<Line>()
    }

    fn lines(self, outputs: usize, inputs: usize) -> usize {
        2 * outputs.div_ceil(2).div_ceil(LANES) * self.lines_per_panel(inputs)
    }
}

/// `[outputs, inputs]`. Each half of the outputs is one run of panels, and a kernel takes a
/// panel from each, so a thread reads two unbroken streams.
pub struct Matrix {
    layout: Layout,
    outputs: usize,
    inputs: usize,
    lines: Lines,
    /// Kept because it takes a division, and every task needs it.
    lines_per_panel: usize,
    /// One factor an output, or none.
    scales: Vec<f32>,
    /// One for each output, or none.
    biases: Vec<f32>,
}

impl Matrix {
    /// The parts are held in one type, and `layout` is that type's or a wider one.
    pub fn pack(
        parts: &[Part],
        layout: Layout,
        arena: &Arena,
        processor: &Processor,
    ) -> Result<Self> {
        let (outputs, inputs) = (parts.iter().map(|part| part.outputs).sum(), parts[0].inputs);
        if let Layout::Tiled(tiling) = layout {
            // The kernels read whole blocks without checking.
            assert!(
                inputs.is_multiple_of(tiling.block_inputs()),
                "{inputs} inputs are not whole blocks"
            );
        }
        let mut matrix = Self {
            layout,
            outputs,
            inputs,
            lines: arena.take(layout.lines(outputs, inputs))?,
            lines_per_panel: layout.lines_per_panel(inputs),
            scales: parts.iter().flat_map(|part| part.scales).copied().collect(),
            biases: parts.iter().flat_map(Part::biases_in_order).collect(),
        };
        let mut first = 0;
        for part in parts {
            matrix.each_row(processor, first..first + part.outputs, &|output, panel, lane| {
                let row = part.row(output - first)?;
                match layout {
                    Layout::Plain(Element::I8) => scatter::<1>(panel, lane, &row),
                    Layout::Plain(Element::F16) => {
                        scatter::<2>(panel, lane, &part.held.convert(&row, Encoding::F16)?)
                    }
                    Layout::Plain(_) => scatter::<4>(panel, lane, &row),
                    Layout::Tiled(tiling) => {
                        tiling.pack(part.held, bytemuck::cast_slice_mut(panel), lane, &row)
                    }
                }
                Ok(())
            })?;
            first += part.outputs;
        }
        Ok(matrix)
    }

    pub fn layout(&self) -> Layout {
        self.layout
    }

    pub fn inputs(&self) -> usize {
        self.inputs
    }

    pub fn scales(&self) -> &[f32] {
        &self.scales
    }

    pub fn biases(&self) -> &[f32] {
        &self.biases
    }

    pub fn outputs(&self) -> usize {
        self.outputs
    }

    pub fn lines(&self) -> &[Line] {
        self.lines.get()
    }

    pub fn half(&self) -> usize {
        self.outputs.div_ceil(2)
    }

    /// How many pairs of panels there are.
    pub fn groups(&self) -> usize {
        self.half().div_ceil(LANES)
    }

    /// The outputs in a panel: sixteen, or fewer at the end of a half.
    pub fn outputs_of(&self, panel: usize) -> Range<usize> {
        let (half_start, group) = match panel.checked_sub(self.groups()) {
            None => (0, panel),
            Some(group) => (self.half(), group),
        };
        let end = (half_start + self.half()).min(self.outputs);
        let start = (half_start + group * LANES).min(end);
        start..end.min(start + LANES)
    }

    pub fn panel(&self, panel: usize) -> &[Line] {
        &self.lines()[panel * self.lines_per_panel..][..self.lines_per_panel]
    }

    /// Calls `write` with each of these outputs, its panel and its lane.
    fn each_row(
        &mut self,
        processor: &Processor,
        outputs: Range<usize>,
        write: &(impl Fn(usize, &mut [Line], usize) -> Result<()> + Sync),
    ) -> Result<()> {
        let (per_panel, failure) = (self.lines_per_panel, OnceLock::new());
        let panels: Vec<_> = (0..2 * self.groups()).map(|panel| self.outputs_of(panel)).collect();
        let lines = Disjoint::new(self.lines.get_mut());
        processor.run(panels.len(), &|panel| {
            // SAFETY: each task takes the lines of its own panel.
            let lines = unsafe { lines.part(panel * per_panel..(panel + 1) * per_panel) };
            let mut given =
                panels[panel].clone().enumerate().filter(|(_, output)| outputs.contains(output));
            if let Err(error) = given.try_for_each(|(lane, output)| write(output, lines, lane)) {
                failure.get_or_init(|| error);
            }
        });
        failure.into_inner().map_or(Ok(()), Err)
    }

    /// One output's weights: for an embedding table, a token's vector.
    pub fn row(&self, output: usize) -> Vec<f32> {
        let within = output % self.half();
        let panel = self.panel(output / self.half() * self.groups() + within / LANES);
        let element = match self.layout {
            Layout::Plain(element) => element,
            Layout::Tiled(tiling) => {
                return tiling.unpack(bytemuck::cast_slice(panel), within % LANES);
            }
        };
        let indices = (0..self.inputs).map(|input| element.index(within % LANES, input));
        fn gather<T: bytemuck::Pod + Into<f32>>(
            panel: &[Line],
            indices: impl Iterator<Item = usize>,
            scale: f32,
        ) -> Vec<f32> {
            let weights: &[T] = bytemuck::cast_slice(panel);
            indices.map(|index| weights[index].into() * scale).collect()
        }
        match element {
            Element::Bf16 => gather::<bf16>(panel, indices, 1.0),
            Element::F16 => gather::<f16>(panel, indices, 1.0),
            Element::F32 => gather::<f32>(panel, indices, 1.0),
            Element::I8 => gather::<i8>(panel, indices, self.scales[output]),
        }
    }

    /// Plain weights as a GPU takes them: f16, in lines of `[output][2 inputs]`, less any scales.
    /// Zeros fill the last tile.
    pub fn to_f16_pairs(&self, processor: &Processor) -> Vec<f16> {
        let per_panel = self.inputs.next_multiple_of(TILE) * LANES;
        let mut halves = vec![f16::ZERO; 2 * self.groups() * per_panel];
        let targets = Disjoint::new(&mut halves);
        processor.run(2 * self.groups(), &|panel| {
            let bytes: &[u8] = bytemuck::cast_slice(self.panel(panel));
            let mut weights = match self.layout {
                Layout::Plain(Element::Bf16) => Encoding::Bf16.widen(bytes),
                Layout::Plain(Element::F16) => Encoding::F16.widen(bytes),
                Layout::Plain(Element::F32) => Encoding::F32.widen(bytes),
                _ => bytes.iter().map(|byte| byte.cast_signed().into()).collect(),
            };
            weights.resize(per_panel, 0.0);
            if self.layout != Layout::Plain(Element::Bf16) {
                for line in weights.as_chunks_mut::<GROUP>().0 {
                    *line = std::array::from_fn(|at| line[at % 2 * LANES + at / 2]);
                }
            }
            // SAFETY: each task takes its own panel.
            unsafe { targets.part(panel * per_panel..(panel + 1) * per_panel) }
                .convert_from_f32_slice(&weights);
        });
        halves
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
