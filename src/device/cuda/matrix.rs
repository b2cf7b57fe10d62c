//! A weight matrix on the GPU, in the panels that the CPU packs.

use super::gpu::{Buffer, Gpu, address_or_null};
use super::launch::{Launch, Product, WARP};
use crate::base::error::Result;
use crate::device::cpu::{Layout, Matrix, Processor, Window, Write};

/// Rows in a set, and sets in a block of the kernels for many rows.
const SET: usize = 8;
const MANY_SETS: usize = 3;

pub struct GpuMatrix {
    gpu: Gpu,
    weights: Buffer<u8>,
    scales: Option<Buffer<f32>>,
    biases: Option<Buffer<f32>>,
    /// With the fields that depend on the matrix alone.
    product: Product,
    /// For up to a set of rows, and for more.
    kernels: [&'static str; 2],
    groups: usize,
    warps: usize,
}

/// `[count, inputs]` on the device.
#[derive(Clone, Copy)]
pub struct Rows {
    pub address: u64,
    pub count: usize,
    /// The address of an RMS norm's weight, or null for none, and its epsilon.
    pub norm: Option<(u64, f32)>,
}

impl Rows {
    pub fn one(address: u64) -> Self {
        Self { address, count: 1, norm: None }
    }
}

impl GpuMatrix {
    /// Plain weights of any type become f16, which tensor cores multiply from capability 7.5 on.
    pub fn upload(
        gpu: &Gpu,
        matrix: &Matrix,
        biases: Option<&[f32]>,
        processor: &Processor,
    ) -> Result<Self> {
        let (mut product, inputs) = (Product::default(), matrix.inputs);
        let (weights, bytes, kernels, shares) = match matrix.layout {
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
        let groups = matrix.groups();
        (product.outputs, product.inputs) = (matrix.outputs() as u32, inputs as u32);
        product.panel_bytes = (bytes / (2 * groups)) as u32;
        Ok(Self {
            gpu: gpu.clone(),
            weights,
            scales: (!matrix.scales.is_empty()).then(|| gpu.upload(&matrix.scales)).transpose()?,
            biases: biases.map(|biases| gpu.upload(biases)).transpose()?,
            product,
            kernels,
            groups,
            // A matrix with few blocks needs more warps in each to keep memory busy. The count sets
            // the order of the sums, so it must never depend on the rows.
            warps: shares.min(if groups <= 512 { 16 } else { 8 }),
        })
    }

    pub fn outputs(&self) -> usize {
        self.product.outputs as usize
    }

    pub fn apply(&self, rows: Rows, write: Write, results: u64) {
        apply_side_by_side(std::slice::from_ref(self), rows, write, results);
    }

    fn apply_through(&self, rows: Rows, window: Window, results: u64) {
        let (gains, eps) = rows.norm.unwrap_or_default();
        let product = Product {
            weights: self.weights.at(0),
            rows: rows.address,
            gains,
            scales: address_or_null(self.scales.as_ref()),
            biases: address_or_null(self.biases.as_ref()),
            results,
            count: rows.count as u32,
            first: window.first as u32,
            width: window.width as u32,
            write: window.write as u32,
            is_normed: rows.norm.is_some().into(),
            eps,
            ..self.product
        };
        let (kernel, row_blocks) = match rows.count {
            ..=SET => (self.kernels[0], 1),
            count => (self.kernels[1], count.div_ceil(MANY_SETS * SET)),
        };
        self.gpu.push(Launch::new(kernel, self.groups * row_blocks, self.warps * WARP, product));
    }
}

/// Matrices that read the same inputs, as if they were one.
pub fn apply_side_by_side(matrices: &[GpuMatrix], rows: Rows, write: Write, results: u64) {
    let outputs: Vec<usize> = matrices.iter().map(GpuMatrix::outputs).collect();
    for (matrix, window) in matrices.iter().zip(Window::side_by_side(&outputs, write)) {
        matrix.apply_through(rows, window, results);
    }
}
