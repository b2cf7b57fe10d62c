//! The CUDA device: our own kernels, embedded as PTX, on whatever driver the machine has.

mod api;
mod attention;
mod driver;
mod gpu;
mod launch;
mod matrix;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex};

use sha2::{Digest, Sha256};

pub use self::api::NO_DRIVER;
use self::attention::{GpuAttention, MOST_HEAD_DIM};
pub use self::driver::GpuInfo;
use self::gpu::Gpu;
pub use self::gpu::GpuBuffer;
use self::launch::{Choice, Launch, Pick, SAMPLING_THREADS};
pub use self::matrix::layout_of;
use self::matrix::{GpuLinear, GpuMatrix, GpuTable, Workspace};
use super::panels::{Arena, Layout, Matrix};
use super::{
    Attention, Buffer, CacheSize, Device, Draw, Linear, MAX_ROWS, Part, Processor, Slice, Table,
};
use crate::base::error::{Error, Result};
use crate::weights::config::Config;

pub struct Cuda {
    gpu: Gpu,
    /// Packs the weights.
    processor: Processor,
    choices: GpuBuffer<Choice>,
    tokens: GpuBuffer<u32>,
    workspace: Arc<Mutex<Workspace>>,
}

impl Cuda {
    pub fn open(processor: &Processor) -> Result<Self> {
        let gpu = Gpu::open()?;
        let (choices, tokens) = (gpu.zeroed(MAX_ROWS)?, gpu.zeroed(MAX_ROWS)?);
        Ok(Self { gpu, processor: processor.clone(), choices, tokens, workspace: Arc::default() })
    }

    /// Matrices go up one at a time, so RAM never holds the model.
    fn load(&self, parts: &[Part]) -> Result<GpuLinear> {
        let upload = |parts: &[Part]| {
            let matrix =
                Matrix::pack(parts, layout_of(parts[0].held), &Arena::default(), &self.processor)?;
            GpuMatrix::upload(&self.gpu, &matrix, &self.processor)
        };
        let matrices =
            parts.chunk_by(|a, b| a.held == b.held).map(upload).collect::<Result<_>>()?;
        let (gpu, workspace) = (self.gpu.clone(), Arc::clone(&self.workspace));
        Ok(GpuLinear { gpu, inputs: parts[0].inputs, matrices, workspace })
    }
}

impl Device for Cuda {
    fn describe(&self) -> String {
        format!("cuda ({})", self.gpu.info().name)
    }

    fn gpu_info(&self) -> Option<GpuInfo> {
        Some(self.gpu.info())
    }

    fn supports(&self, config: &Config) -> Result<()> {
        match config.head_dim {
            ..=MOST_HEAD_DIM => Ok(()),
            size => Err(Error::Gpu(format!(
                "heads of size {size} are over the GPU's limit of {MOST_HEAD_DIM}"
            ))),
        }
    }

    fn zeros(&self, length: usize) -> Result<Buffer> {
        self.gpu.zeroed(length).map(Buffer::on_gpu)
    }

    fn linear(&self, parts: &[Part]) -> Result<Box<dyn Linear>> {
        Ok(Box::new(self.load(parts)?))
    }

    fn table(&self, part: Part) -> Result<Arc<dyn Table>> {
        let linear = self.load(&[part])?;
        let on_host =
            Matrix::pack(&[part], Layout::of(part.held), &Arena::default(), &self.processor)?;
        Ok(Arc::new(GpuTable { linear, on_host }))
    }

    fn attention(&self, config: &Config, size: CacheSize) -> Result<Box<dyn Attention>> {
        Ok(Box::new(GpuAttention::new(&self.gpu, config, size)?))
    }

    /// Only the tokens come back from the device.
    fn draw(&self, logits: Slice, draws: &[Draw]) -> Result<Vec<Option<u32>>> {
        let choices: Vec<_> =
            draws.iter().map(|draw| Choice::new(&draw.sampler, draw.position)).collect();
        self.choices.write(0, &choices)?;
        let vocab = (logits.len() / draws.len()) as u32;
        let pick = Pick {
            logits: logits.address(),
            choices: self.choices.at(0),
            tokens: self.tokens.at(0),
            vocab,
            padding: 0,
        };
        self.gpu.push(Launch::new("pick", draws.len(), SAMPLING_THREADS, pick));
        let tokens = self.tokens.read(0..draws.len())?.into_iter();
        Ok(tokens.map(|token| (token < vocab).then_some(token)).collect())
    }

    fn time(&self, work: &mut dyn FnMut() -> Result<()>) -> Result<f64> {
        self.gpu.time(work)
    }

    fn signature(&self) -> String {
        format!("{} {:x}", self.gpu.info().describe(), Sha256::digest(driver::PTX))
    }

    fn read_bandwidth(&self, bytes: usize) -> Result<f64> {
        self.gpu.read_bandwidth(bytes)
    }
}
