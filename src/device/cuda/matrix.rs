//! A weight matrix on the GPU, in the panels that the CPU packs.

use super::gpu::{Gpu, GpuBuffer, address_or_null};
use super::launch::{Launch, Product, WARP};
use crate::base::error::Result;
use crate::device::cpu::tiles::{Codes, Factors, Tiling};
use crate::device::cpu::{Element, Layout, Matrix, Window};
use crate::device::{Linear, Norm, Processor, Slice, SliceMut, Table, Write};
use crate::weights::encoding::Encoding;

/// Rows in a set, and sets in a block of the kernels for many rows.
const SET: usize = 8;
const MANY_SETS: usize = 3;

pub struct GpuMatrix {
    gpu: Gpu,
    weights: GpuBuffer<u8>,
    scales: Option<GpuBuffer<f32>>,
    biases: Option<GpuBuffer<f32>>,
    /// With the fields that depend on the matrix alone.
    product: Product,
    /// For up to a set of rows, and for more.
    kernels: [&'static str; 2],
    groups: usize,
    warps: usize,
}

/// Matrices that read the same inputs, as if they were one.
pub struct GpuLinear(pub Vec<GpuMatrix>);

pub struct GpuTable {
    pub linear: GpuLinear,
    /// Rows are read from this copy.
    pub on_host: Matrix,
}

/// The kernels know fewer types than the CPU's do, and the others are widened to one that holds the
/// same values. Only floats can hold Q2_K's, and tensor cores round every weight to f16 anyway.
pub fn layout_of(encoding: Encoding) -> Layout {
    let centred = |bits, factors| Layout::Tiled(Tiling { bits, factors, codes: Codes::Centred });
    match encoding {
        Encoding::Q2K => Layout::Plain(Element::F16),
        Encoding::Q3K => centred(6, Factors::HalfScales),
        Encoding::Iq4Nl => centred(8, Factors::None),
        // The kernels expect two lists of factors, and ignore the second without minimums.
        Encoding::Iq4Xs => centred(8, Factors::ScaleAndMinimum),
        _ => Layout::of(encoding),
    }
}

impl GpuMatrix {
    /// Plain weights of any type become f16, which tensor cores multiply from capability 7.5 on.
    pub fn upload(gpu: &Gpu, matrix: &Matrix, processor: &Processor) -> Result<Self> {
        let (mut product, inputs) = (Product::default(), matrix.inputs());
        let (weights, bytes, kernels, shares) = match matrix.layout() {
            Layout::Plain(_) => {
                let halves = matrix.to_f16_pairs(processor);
                let bytes: &[u8] = bytemuck::cast_slice(&halves);
                (
                    gpu.upload(bytes)?,
                    bytes.len(),
                    ["product_16_few", "product_16_many"],
                    inputs.div_ceil(32),
                )
            }
            Layout::Tiled(tiling) => {
                (product.tiles_per_block, product.has_minimums) =
                    (tiling.tiles() as u32, tiling.has_minimums().into());
                let kernels = match tiling.bits {
                    4 => ["product_4_few", "product_4_many"],
                    5 => ["product_5_few", "product_5_many"],
                    6 => ["product_6_few", "product_6_many"],
                    _ => ["product_8_few", "product_8_many"],
                };
                let bytes: &[u8] = bytemuck::cast_slice(matrix.lines());
                (gpu.upload(bytes)?, bytes.len(), kernels, inputs / 32)
            }
        };
        let optional =
            |values: &[f32]| (!values.is_empty()).then(|| gpu.upload(values)).transpose();
        let groups = matrix.groups();
        (product.outputs, product.inputs) = (matrix.outputs() as u32, inputs as u32);
        product.panel_bytes = (bytes / (2 * groups)) as u32;
        Ok(Self {
            gpu: gpu.clone(),
            weights,
            scales: optional(matrix.scales())?,
            biases: optional(matrix.biases())?,
            product,
            kernels,
            groups,
            // A matrix with few blocks needs more warps in each to keep memory busy. The count sets
            // the order of the sums, so it must never depend on the rows.
            warps: shares.min(if groups <= 512 { 16 } else { 8 }),
        })
    }

    fn outputs(&self) -> usize {
        self.product.outputs as usize
    }

    fn apply(&self, rows: &Slice, norm: Option<Norm>, window: Window, results: &SliceMut) {
        let count = rows.len() / self.product.inputs as usize;
        window.assert_fits(self.outputs(), count, results.len());
        let product = Product {
            weights: self.weights.at(0),
            rows: rows.address(),
            gains: norm.map_or(0, |norm| norm.weight.all().address()),
            scales: address_or_null(self.scales.as_ref()),
            biases: address_or_null(self.biases.as_ref()),
            results: results.address(),
            count: count as u32,
            first: window.first() as u32,
            width: window.width() as u32,
            write: window.merge() as u32,
            is_normed: norm.is_some().into(),
            eps: norm.map_or(0.0, |norm| norm.eps),
            ..self.product
        };
        let (kernel, row_blocks) = match count {
            ..=SET => (self.kernels[0], 1),
            _ => (self.kernels[1], count.div_ceil(MANY_SETS * SET)),
        };
        self.gpu.push(Launch::new(kernel, self.groups * row_blocks, self.warps * WARP, product));
    }
}

impl Linear for GpuLinear {
    fn apply(
        &self,
        rows: Slice,
        norm: Option<Norm>,
        write: Write,
        results: SliceMut,
    ) -> Result<()> {
        let windows = Window::side_by_side(self.0.iter().map(GpuMatrix::outputs), write);
        for (matrix, window) in self.0.iter().zip(windows) {
            matrix.apply(&rows, norm, window, &results);
        }
        Ok(())
    }
}

impl Linear for GpuTable {
    fn apply(
        &self,
        rows: Slice,
        norm: Option<Norm>,
        write: Write,
        results: SliceMut,
    ) -> Result<()> {
        self.linear.apply(rows, norm, write, results)
    }
}

impl Table for GpuTable {
    fn row(&self, output: usize) -> Vec<f32> {
        self.on_host.row(output)
    }
}
