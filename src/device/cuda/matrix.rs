//! A weight matrix on the GPU, in the same panels as on the CPU.

use std::sync::{Arc, Mutex, PoisonError};

use super::gpu::{Gpu, GpuBuffer, address_or_null};
use super::launch::{Launch, Prepare, Product, WARP};
use crate::base::error::Result;
use crate::device::panels::tiles::{Codes, Factors, TILE, Tiling};
use crate::device::panels::{Element, Layout, Matrix, Window};
use crate::device::{Linear, Norm, Processor, Slice, SliceMut, Table, Write};
use crate::weights::encoding::Encoding;

/// As `kernels/product.cuh` has them.
const SET: usize = 8;
const GROUP: usize = 32;
const MOST_SLICES: usize = 8;
const MANY_GROUPS: usize = 4;
const MANY_ROWS: usize = 4 * SET;
const PREPARING_THREADS: usize = 256;
/// A narrow matrix is split until it has about this many blocks, which is two for each of an H100's
/// multiprocessors. It is the same on every card, so that the order of the sums is too.
const BLOCKS_WANTED: usize = 264;
/// A shorter slice would end before its loads had got ahead.
const FEWEST_TILES_IN_SPLIT_SLICE: usize = 2;

pub struct GpuMatrix {
    weights: GpuBuffer<u8>,
    scales: Option<GpuBuffer<f32>>,
    biases: Option<GpuBuffer<f32>>,
    /// With the fields that depend on the matrix alone.
    product: Product,
    /// For up to a set of rows, and for more.
    kernels: [&'static str; 2],
}

/// Matrices that read the same inputs, as if they were one.
pub struct GpuLinear {
    pub gpu: Gpu,
    pub inputs: usize,
    pub matrices: Vec<GpuMatrix>,
    pub workspace: Arc<Mutex<Workspace>>,
}

pub struct GpuTable {
    pub linear: GpuLinear,
    /// Rows are read from this copy.
    pub on_host: Matrix,
}

/// What a product needs only while it runs. Launches run in order, so all products share one.
#[derive(Default)]
pub struct Workspace {
    prepared: Scratch,
    factors: Scratch,
    partials: Scratch,
    arrivals: Scratch,
}

#[derive(Default)]
struct Scratch(Option<GpuBuffer<u32>>);

impl Scratch {
    /// The address of at least this many words. They are zeros until a kernel writes them.
    fn reserve(&mut self, gpu: &Gpu, words: usize) -> Result<u64> {
        let buffer = match self.0.take().filter(|buffer| buffer.len() >= words) {
            Some(buffer) => buffer,
            None => gpu.zeroed(words.next_power_of_two())?,
        };
        Ok(self.0.insert(buffer).at(0))
    }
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

fn kernels_for(layout: Layout) -> [&'static str; 2] {
    macro_rules! named {
        ($format:literal) => {
            [concat!("product_", $format, "_few"), concat!("product_", $format, "_many")]
        };
    }
    let Layout::Tiled(tiling) = layout else { return named!("f16") };
    match (tiling.bits, tiling.factors != Factors::None, tiling.has_minimums()) {
        (4, false, false) => named!("q4_0"),
        (4, false, true) => named!("q4_1"),
        (4, true, _) => named!("q4_k"),
        (5, false, false) => named!("q5_0"),
        (5, false, true) => named!("q5_1"),
        (5, true, _) => named!("q5_k"),
        (6, ..) => named!("q6_k"),
        (_, false, _) => named!("q8_0"),
        (_, true, _) => named!("q8_k"),
    }
}

impl GpuMatrix {
    /// Plain weights of any type become f16, which tensor cores multiply from capability 7.5 on.
    pub fn upload(gpu: &Gpu, matrix: &Matrix, processor: &Processor) -> Result<Self> {
        let weights = match matrix.layout() {
            Layout::Plain(_) => {
                gpu.upload(bytemuck::cast_slice(&matrix.to_f16_pairs(processor)))?
            }
            Layout::Tiled(_) => gpu.upload(bytemuck::cast_slice(matrix.lines()))?,
        };
        let (groups, tiles) = (matrix.groups(), matrix.inputs().div_ceil(TILE));
        // These two set the order of the sums, so they must never depend on the rows.
        let slices = tiles.min(MOST_SLICES);
        let splits =
            (BLOCKS_WANTED / groups).min(tiles / slices / FEWEST_TILES_IN_SPLIT_SLICE).max(1);
        let product = Product {
            outputs: matrix.outputs() as u32,
            groups: groups as u32,
            tiles: tiles as u32,
            panel_bytes: (weights.len() / (2 * groups)) as u32,
            splits: splits as u32,
            slices: slices as u32,
            ..Product::default()
        };
        let optional =
            |values: &[f32]| (!values.is_empty()).then(|| gpu.upload(values)).transpose();
        Ok(Self {
            weights,
            scales: optional(matrix.scales())?,
            biases: optional(matrix.biases())?,
            product,
            kernels: kernels_for(matrix.layout()),
        })
    }

    fn outputs(&self) -> usize {
        self.product.outputs as usize
    }

    fn launch(
        &self,
        gpu: &Gpu,
        workspace: &mut Workspace,
        rows: &Prepare,
        window: Window,
        results: &SliceMut,
    ) -> Result<Launch> {
        let [count, groups, splits, slices] =
            [rows.count, self.product.groups, self.product.splits, self.product.slices]
                .map(|count| count as usize);
        window.assert_fits(self.outputs(), count, results.len());
        let (kernel, block_rows, block_groups, warps) = match count {
            ..=SET => (self.kernels[0], SET, 1, slices),
            _ => (self.kernels[1], MANY_ROWS, MANY_GROUPS, MANY_GROUPS),
        };
        let owners = count.div_ceil(block_rows) * groups.div_ceil(block_groups);
        let mut product = Product {
            weights: self.weights.at(0),
            prepared: rows.prepared,
            factors: rows.factors,
            scales: address_or_null(self.scales.as_ref()),
            biases: address_or_null(self.biases.as_ref()),
            results: results.address(),
            count: rows.count,
            first: window.first() as u32,
            width: window.width() as u32,
            write: window.merge() as u32,
            ..self.product
        };
        if splits > 1 {
            let sums = owners * splits * block_rows * block_groups * GROUP;
            product.partials = workspace.partials.reserve(gpu, sums)?;
            product.arrivals = workspace.arrivals.reserve(gpu, owners)?;
        }
        Ok(Launch::new(kernel, owners * splits, warps * WARP, product))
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
        let Self { gpu, inputs, matrices, workspace } = self;
        let workspace = &mut *workspace.lock().unwrap_or_else(PoisonError::into_inner);
        let count = rows.len() / inputs;
        let prepare = Prepare {
            rows: rows.address(),
            gains: norm.map_or(0, |norm| norm.weight.all().address()),
            prepared: workspace.prepared.reserve(gpu, count * inputs.next_multiple_of(TILE))?,
            factors: workspace.factors.reserve(gpu, count)?,
            inputs: *inputs as u32,
            count: count as u32,
            eps: norm.map_or(0.0, |norm| norm.eps),
            padding: 0,
        };
        let threads = inputs.div_ceil(4).next_multiple_of(WARP).min(PREPARING_THREADS);
        gpu.push(Launch::new("prepare", count, threads, prepare));
        let windows = Window::side_by_side(matrices.iter().map(GpuMatrix::outputs), write);
        for (matrix, window) in matrices.iter().zip(windows) {
            gpu.push(matrix.launch(gpu, workspace, &prepare, window, &results)?);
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
