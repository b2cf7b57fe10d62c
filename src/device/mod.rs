//! The operations that a model and its heads are made of, and the devices that run them.
//!
//! Every device keeps the contract that makes early exit exact: **a row's result never depends on
//! which other rows share the call**, or on the number of threads, down to the last bit.

mod buffer;
mod candle;
mod choice;
mod cpu;
mod cuda;
mod experts;
mod linear;
mod mixers;
mod panels;
mod threads;

use std::sync::Arc;

pub use self::buffer::{Buffer, Slice, SliceMut};
pub use self::choice::{DeviceChoice, Footprint, GpuSearch};
pub use self::cpu::SEGMENT;
pub use self::cuda::GpuInfo;
pub use self::experts::{Experts, ExpertsStep, Route, route};
pub use self::linear::{Linear, Norm, Part, RowOrder, Table, Write};
pub use self::mixers::{
    AttentionStep, CacheSize, DeltaNetStep, DeltaNetWeights, KvCache, Place, check_saved_size,
    delta_net_state_length,
};
pub use self::threads::Processor;
use crate::base::error::Result;
use crate::base::math::Activation;
use crate::sample::Sampler;
use crate::weights::config::Config;
use crate::weights::layer_spec::{AttentionSpec, ExpertsSpec};

/// The most rows in a step. Only a prompt that has a mixture of experts to itself gets more.
pub const MAX_ROWS: usize = 120;

/// Well past any processor's caches.
pub const BANDWIDTH_TEST_BYTES: usize = 768 << 20;

pub trait Device: Send + Sync {
    /// The device, in words.
    fn describe(&self) -> String;

    fn gpu_info(&self) -> Option<GpuInfo> {
        None
    }

    /// Refuses a model whose shape it has no kernels for.
    fn supports(&self, _config: &Config) -> Result<()> {
        Ok(())
    }

    fn zeros(&self, length: usize) -> Result<Buffer> {
        Ok(Buffer::on_host(length))
    }

    fn upload(&self, values: &[f32]) -> Result<Buffer> {
        let mut buffer = self.zeros(values.len())?;
        buffer.all_mut().copy_from(values.into())?;
        Ok(buffer)
    }

    /// A linear map whose outputs are those of the parts, side by side.
    fn linear(&self, parts: &[Part]) -> Result<Box<dyn Linear>>;

    /// A linear map whose rows can also be read back, as an embedding's are.
    fn table(&self, part: Part) -> Result<Arc<dyn Table>>;

    /// A layer's experts, which are still to be added.
    fn experts(&self, spec: ExpertsSpec, activation: Activation) -> Box<dyn Experts>;

    /// An empty cache for one layer.
    fn kv_cache(&self, spec: &AttentionSpec, size: CacheSize) -> Result<Box<dyn KvCache>>;

    /// `results` is `[rows, value heads, value_dim]`, for as many of the step's last rows as it holds.
    fn delta_net(&self, step: &DeltaNetStep, state: SliceMut, results: SliceMut) -> Result<()>;

    fn add(&self, rows: Slice, addition: Addition, results: SliceMut) -> Result<()>;

    /// Turns each logit into `cap * tanh(logit / cap)`.
    fn soft_cap(&self, logits: SliceMut, cap: f32) -> Result<()>;

    /// One token for each row of `logits`, or `None` where no logit is a number.
    fn draw(&self, logits: Slice, draws: &[Draw]) -> Result<Vec<Option<u32>>> {
        let logits = logits.read()?;
        let rows = logits.chunks_exact(logits.len() / draws.len()).zip(draws);
        Ok(rows.map(|(logits, draw)| draw.sampler.pick(logits, draw.position)).collect())
    }

    /// The seconds that the device takes over `work`.
    fn time(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<f64> {
        let start = std::time::Instant::now();
        work().map(|()| start.elapsed().as_secs_f64())
    }

    /// Changes whenever the device's results could: with the card, the driver or the kernels.
    fn signature(&self) -> String {
        self.describe()
    }

    /// Measures how many bytes a second the device can read, which is the ceiling on decoding. The
    /// test takes about `bytes` of memory.
    fn read_bandwidth(&self, bytes: usize) -> Result<f64>;
}

/// How rows join the results: `results = factor * (results + norm(rows))`.
#[derive(Clone, Copy)]
pub struct Addition<'a> {
    pub norm: Option<Norm<'a>>,
    /// The results count as zeros.
    pub replaces: bool,
    pub factor: f32,
}

impl<'a> Addition<'a> {
    pub fn through(norm: Option<Norm<'a>>) -> Self {
        Self { norm, replaces: false, factor: 1.0 }
    }
}

/// A token to be chosen from a row's logits, to stand at `position`.
#[derive(Clone, Copy)]
pub struct Draw {
    pub row: usize,
    pub position: usize,
    pub sampler: Sampler,
}
