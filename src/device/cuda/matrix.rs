//! A weight matrix on the GPU, in the same panels as on the CPU.

use super::gpu::{Gpu, GpuBuffer, address_or_null};
use super::launch::{Launch, Prepare, Product, WARP};
use super::workspace::{SharedWorkspace, Workspace};
use crate::base::error::Result;
use crate::base::math::Activation;
use crate::device::panels::tiles::{Codes, Factors, TILE, Tiling};
use crate::device::panels::{Arena, Element, Layout, Matrix, Merge, Window};
use crate::device::{Linear, Norm, Part, Processor, Slice, SliceMut, Table, Write};
use crate::weights::encoding::Encoding;

/// As `kernels/product.cuh` has them.
pub const SET: usize = 8;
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

/// A matrix, or one for each expert.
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
    pub workspace: SharedWorkspace,
}

pub struct GpuTable {
    pub linear: GpuLinear,
    /// Rows are read from this copy.
    pub on_host: Matrix,
}

/// Floats on the device that a product writes to.
#[derive(Clone, Copy)]
pub struct Results {
    pub address: u64,
    pub length: usize,
}

/// Rows that are gathered by expert, as `kernels/experts.cuh` leaves them.
pub struct Sets {
    pub address: u64,
    pub count: usize,
    pub pairs_per_row: usize,
}

pub fn pack(parts: &[Part], processor: &Processor) -> Result<Matrix> {
    Matrix::pack(parts, layout_of(parts[0].held), &Arena::default(), processor)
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

/// The kernels' numbers for how to write, and for the activation.
fn codes_of(merge: Merge) -> [u32; 2] {
    let code = |activation| match activation {
        Activation::Silu => 0,
        Activation::Gelu => 1,
        Activation::Sigmoid => 2,
    };
    match merge {
        Merge::Replace => [0, 0],
        Merge::Add => [1, 0],
        Merge::Gated(activation) => [2, code(activation)],
        Merge::GatedByResults(activation) => [3, code(activation)],
        Merge::Gate(activation) => [4, code(activation)],
    }
}

impl GpuMatrix {
    pub fn upload(gpu: &Gpu, matrix: &Matrix, processor: &Processor) -> Result<Self> {
        let own = Self::with_room(gpu, matrix, 1)?;
        own.write(0, matrix, processor).map(|()| own)
    }

    /// For `count` matrices like this one.
    pub fn with_room(gpu: &Gpu, matrix: &Matrix, count: usize) -> Result<Self> {
        let (groups, tiles) = (matrix.groups(), matrix.inputs().div_ceil(TILE));
        let bytes = match matrix.layout() {
            Layout::Plain(_) => groups * GROUP * tiles * TILE * size_of::<half::f16>(),
            Layout::Tiled(_) => size_of_val(matrix.lines()),
        };
        // These two set the order of the sums, so they must never depend on the rows.
        let slices = tiles.min(MOST_SLICES);
        let splits =
            (BLOCKS_WANTED / groups).min(tiles / slices / FEWEST_TILES_IN_SPLIT_SLICE).max(1);
        let product = Product {
            outputs: matrix.outputs() as u32,
            groups: groups as u32,
            tiles: tiles as u32,
            panel_bytes: (bytes / (2 * groups)) as u32,
            splits: splits as u32,
            slices: slices as u32,
            ..Product::default()
        };
        let optional = |values: &[f32]| {
            (!values.is_empty()).then(|| gpu.zeroed(count * values.len())).transpose()
        };
        Ok(Self {
            weights: gpu.zeroed(count * bytes)?,
            scales: optional(matrix.scales())?,
            biases: optional(matrix.biases())?,
            product,
            kernels: kernels_for(matrix.layout()),
        })
    }

    /// Plain weights of any type become f16, which tensor cores multiply from capability 7.5 on.
    pub fn write(&self, index: usize, matrix: &Matrix, processor: &Processor) -> Result<()> {
        let write = |bytes: &[u8]| self.weights.write(index * bytes.len(), bytes);
        match matrix.layout() {
            Layout::Plain(_) => write(bytemuck::cast_slice(&matrix.to_f16_pairs(processor)))?,
            Layout::Tiled(_) => write(bytemuck::cast_slice(matrix.lines()))?,
        }
        for (buffer, values) in [(&self.scales, matrix.scales()), (&self.biases, matrix.biases())] {
            if let Some(buffer) = buffer {
                buffer.write(index * values.len(), values)?;
            }
        }
        Ok(())
    }

    pub fn outputs(&self) -> usize {
        self.product.outputs as usize
    }

    fn product(&self, rows: &Prepare, window: Window, results: Results) -> Product {
        let [write, activation] = codes_of(window.merge());
        Product {
            weights: self.weights.at(0),
            prepared: rows.prepared,
            factors: rows.factors,
            scales: address_or_null(self.scales.as_ref()),
            biases: address_or_null(self.biases.as_ref()),
            results: results.address,
            count: rows.count,
            first: window.first() as u32,
            width: window.width() as u32,
            write,
            activation,
            ..self.product
        }
    }

    fn launch(
        &self,
        gpu: &Gpu,
        workspace: &mut Workspace,
        rows: &Prepare,
        window: Window,
        results: Results,
    ) -> Result<Launch> {
        let [count, groups, splits, slices] =
            [rows.count, self.product.groups, self.product.splits, self.product.slices]
                .map(|count| count as usize);
        window.assert_fits(self.outputs(), count, results.length);
        let (kernel, block_rows, block_groups, warps) = match count {
            ..=SET => (self.kernels[0], SET, 1, slices),
            _ => (self.kernels[1], MANY_ROWS, MANY_GROUPS, MANY_GROUPS),
        };
        let owners = count.div_ceil(block_rows) * groups.div_ceil(block_groups);
        let mut product = self.product(rows, window, results);
        if splits > 1 {
            let sums = owners * splits * block_rows * block_groups * GROUP;
            product.partials = workspace.partials.reserve(gpu, sums)?;
            product.arrivals = workspace.arrivals.reserve(gpu, owners)?;
        }
        Ok(Launch::new(kernel, owners * splits, warps * WARP, product))
    }

    /// The experts together make enough blocks, so no matrix is split.
    pub fn launch_for_sets(
        &self,
        rows: &Prepare,
        sets: Sets,
        window: Window,
        results: Results,
    ) -> Launch {
        window.assert_fits(
            self.outputs(),
            rows.count as usize * sets.pairs_per_row,
            results.length,
        );
        let product = Product {
            sets: sets.address,
            pairs_per_row: sets.pairs_per_row as u32,
            splits: 1,
            ..self.product(rows, window, results)
        };
        let (blocks, warps) = (sets.count * product.groups as usize, product.slices as usize);
        Launch::new(self.kernels[0], blocks, warps * WARP, product)
    }
}

/// Queues the launch that turns the floats at `rows` into what a product takes.
pub fn prepare(
    gpu: &Gpu,
    workspace: &mut Workspace,
    rows: u64,
    [count, inputs]: [usize; 2],
    norm: Option<Norm>,
) -> Result<Prepare> {
    let prepare = Prepare {
        rows,
        gains: norm.map_or(0, |norm| norm.weight.all().address()),
        prepared: workspace.prepared.reserve(gpu, count * inputs.next_multiple_of(TILE))?,
        factors: workspace.factors.reserve(gpu, count)?,
        inputs: inputs as u32,
        count: count as u32,
        eps: norm.map_or(0.0, |norm| norm.eps),
        padding: 0,
    };
    let threads = inputs.div_ceil(4).next_multiple_of(WARP).min(PREPARING_THREADS);
    gpu.push(Launch::new("prepare", count, threads, prepare));
    Ok(prepare)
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
        let workspace = &mut *workspace.lock();
        let prepared =
            prepare(gpu, workspace, rows.address(), [rows.len() / inputs, *inputs], norm)?;
        let results = Results { address: results.address(), length: results.len() };
        let windows = Window::side_by_side(matrices.iter().map(GpuMatrix::outputs), write);
        for (matrix, window) in matrices.iter().zip(windows) {
            gpu.push(matrix.launch(gpu, workspace, &prepared, window, results)?);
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
