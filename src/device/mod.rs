//! The operations that a model and its heads are made of, and the devices that run them.
//!
//! Every device keeps the contract that makes early exit exact: **a row's result never depends on
//! which other rows share the call**, or on the number of threads, down to the last bit.

mod buffer;
mod candle;
mod choice;
mod cpu;
mod cuda;
mod linear;
mod panels;
mod threads;

use std::ops::Range;
use std::sync::Arc;

pub use self::buffer::{Buffer, Slice, SliceMut};
pub use self::choice::{DeviceChoice, Footprint, GpuSearch};
pub use self::cpu::SEGMENT;
pub use self::cuda::GpuInfo;
pub use self::linear::{Linear, Norm, Part, Table, Write};
pub use self::threads::Processor;
use crate::base::error::Result;
use crate::sample::Sampler;
use crate::weights::config::Config;

/// How many tokens can be in flight at once, and so the size of a prefill chunk.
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

    /// Attention over an empty KV cache.
    fn attention(&self, config: &Config, size: CacheSize) -> Result<Box<dyn Attention>>;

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

/// Owns a KV cache.
pub trait Attention: Send + Sync {
    /// Norms and rotates the heads, adds the keys and values to the cache, and attends causally.
    /// `qkv` is `[rows, query heads + 2 * kv heads, head_dim]`, and is used up. `mixed` is
    /// `[rows, query heads, head_dim]`.
    fn attend(&mut self, step: &AttentionStep, qkv: SliceMut, mixed: SliceMut) -> Result<()>;
}

#[derive(Clone, Copy, Debug)]
pub struct CacheSize {
    pub layers: usize,
    pub sequences: usize,
    pub positions: usize,
}

pub struct AttentionStep<'a> {
    /// Counted from the cache's first layer.
    pub layer: usize,
    pub rows: Range<usize>,
    /// Of all [`MAX_ROWS`] rows.
    pub places: &'a [Place],
    pub head_norms: Option<&'a HeadNorms>,
    pub uses_rope: bool,
}

/// The weights of an RMS norm on each query head and on each key head.
pub struct HeadNorms {
    pub q_norm: Buffer,
    pub k_norm: Buffer,
}

/// Where a row's token stands.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Place {
    pub sequence: usize,
    pub position: usize,
}

/// A token to be chosen from a row's logits, to stand at `position`.
#[derive(Clone, Copy)]
pub struct Draw {
    pub row: usize,
    pub position: usize,
    pub sampler: Sampler,
}
