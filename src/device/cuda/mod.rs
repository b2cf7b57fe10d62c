//! The CUDA device: our own kernels, embedded as PTX, on whatever driver the machine has.

mod api;
mod attention;
mod delta_net;
mod driver;
mod experts;
mod gpu;
mod launch;
mod matrix;
#[cfg(test)]
mod tests;
mod workspace;

use std::sync::Arc;

use sha2::{Digest, Sha256};

pub use self::api::NO_DRIVER;
use self::attention::{GpuKvCache, MOST_HEAD_DIM};
use self::delta_net::MOST_STATE_DIM;
pub use self::driver::GpuInfo;
use self::experts::GpuExperts;
use self::gpu::Gpu;
pub use self::gpu::GpuBuffer;
use self::launch::{Add, Choice, Launch, Pick, ROW_THREADS, SAMPLING_THREADS, SoftCap};
pub use self::matrix::layout_of;
use self::matrix::{GpuLinear, GpuMatrix, GpuTable, pack};
use self::workspace::SharedWorkspace;
use super::panels::{Arena, Layout, Matrix};
use super::{
    Addition, Buffer, CacheSize, DeltaNetStep, Device, Draw, Experts, KvCache, Linear, MAX_ROWS,
    Part, Processor, Slice, SliceMut, Table,
};
use crate::base::error::{Error, Result};
use crate::base::math::Activation;
use crate::weights::config::Config;
use crate::weights::layer_spec::{AttentionSpec, ExpertsSpec, MixerSpec};

pub struct Cuda {
    gpu: Gpu,
    /// Packs the weights.
    processor: Processor,
    choices: GpuBuffer<Choice>,
    tokens: GpuBuffer<u32>,
    workspace: SharedWorkspace,
}

impl Cuda {
    pub fn open(processor: &Processor) -> Result<Self> {
        let gpu = Gpu::open()?;
        let (choices, tokens) = (gpu.zeroed(MAX_ROWS)?, gpu.zeroed(MAX_ROWS)?);
        Ok(Self {
            gpu,
            processor: processor.clone(),
            choices,
            tokens,
            workspace: SharedWorkspace::default(),
        })
    }

    /// Matrices go up one at a time, so RAM never holds the model.
    fn load(&self, parts: &[Part]) -> Result<GpuLinear> {
        let upload = |parts: &[Part]| {
            GpuMatrix::upload(&self.gpu, &pack(parts, &self.processor)?, &self.processor)
        };
        let matrices =
            parts.chunk_by(|a, b| a.held == b.held).map(upload).collect::<Result<_>>()?;
        let (gpu, workspace) = (self.gpu.clone(), self.workspace.clone());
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
        for layer in &config.layers {
            let (size, most) = match &layer.mixer {
                MixerSpec::Attention(own) => (own.head_dim, MOST_HEAD_DIM),
                MixerSpec::DeltaNet(own) => (own.key_dim.max(own.value_dim), MOST_STATE_DIM),
            };
            if size > most {
                return Err(Error::Gpu(format!(
                    "heads of size {size} are over the GPU's limit of {most}"
                )));
            }
        }
        Ok(())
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

    fn experts(&self, spec: ExpertsSpec, activation: Activation) -> Box<dyn Experts> {
        Box::new(GpuExperts {
            gpu: self.gpu.clone(),
            processor: self.processor.clone(),
            workspace: self.workspace.clone(),
            spec,
            activation,
            stacks: Vec::new(),
            pushed: 0,
        })
    }

    fn kv_cache(&self, spec: &AttentionSpec, size: CacheSize) -> Result<Box<dyn KvCache>> {
        Ok(Box::new(GpuKvCache::new(&self.gpu, &self.workspace, spec, size)?))
    }

    fn delta_net(&self, step: &DeltaNetStep, state: SliceMut, results: SliceMut) -> Result<()> {
        self.gpu.push(delta_net::launch(step, &state, &results));
        Ok(())
    }

    fn add(&self, rows: Slice, addition: Addition, results: SliceMut) -> Result<()> {
        assert_eq!(rows.len(), results.len());
        let Addition { norm, replaces, factor } = addition;
        let width = norm.map_or(ROW_THREADS, |norm| norm.weight.all().len());
        let add = Add {
            rows: rows.address(),
            gains: norm.map_or(0, |norm| norm.weight.all().address()),
            results: results.address(),
            length: rows.len() as u32,
            width: width as u32,
            eps: norm.map_or(0.0, |norm| norm.eps),
            factor,
            replaces: replaces.into(),
            padding: 0,
        };
        self.gpu.push(Launch::new("add_rows", rows.len().div_ceil(width), ROW_THREADS, add));
        Ok(())
    }

    fn soft_cap(&self, logits: SliceMut, cap: f32) -> Result<()> {
        let arguments = SoftCap { logits: logits.address(), length: logits.len() as u32, cap };
        self.gpu.push(Launch::new(
            "soft_cap",
            logits.len().div_ceil(ROW_THREADS),
            ROW_THREADS,
            arguments,
        ));
        Ok(())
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
