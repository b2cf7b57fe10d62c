//! Which devices the user asked for, and how much memory weights take on each.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::candle::Candle;
use super::cpu::{Cpu, cache_element_of};
use super::cuda::{self, Cuda};
use super::panels::Layout;
use super::{Device, Processor};
use crate::base::error::{Error, Result};
use crate::weights::config::Config;
use crate::weights::encoding::Encoding;
use crate::weights::layer_spec::AttentionSpec;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
pub enum DeviceChoice {
    /// An NVIDIA GPU if there is one, and otherwise the CPU
    #[default]
    Auto,
    Cpu,
    Cuda,
    /// candle's own operations on the CPU, which are slow and plainly right
    Candle,
}

pub enum GpuSearch {
    Found(Arc<dyn Device>),
    /// None was asked for, or none is installed, so there is nothing to tell the user.
    Absent(String),
    /// There is one, and this is why it cannot be used.
    Unusable(String),
}

impl DeviceChoice {
    /// Each choice with its name for people.
    pub const NAMED: [(Self, &str); 4] =
        [(Self::Auto, "Best"), (Self::Cpu, "CPU"), (Self::Cuda, "CUDA"), (Self::Candle, "candle")];
    pub const GPU: Self = Self::Cuda;

    /// The device for the embeddings, and for every layer that is not on a GPU.
    pub fn host(self, processor: &Processor) -> Result<Arc<dyn Device>> {
        Ok(match self {
            Self::Candle => Arc::new(Candle::new(processor)?),
            _ => Arc::new(Cpu::new(processor)),
        })
    }

    pub fn host_footprint(self) -> Footprint {
        if self == Self::Candle { Footprint::Candle } else { Footprint::Cpu }
    }

    /// Having no GPU is an error only if one was demanded.
    pub fn find_gpu(self, config: Option<&Config>, processor: &Processor) -> Result<GpuSearch> {
        if matches!(self, Self::Cpu | Self::Candle) {
            return Ok(GpuSearch::Absent("the CPU was asked for".into()));
        }
        let opened = Cuda::open(processor).and_then(|gpu| {
            config.map_or(Ok(()), |config| gpu.supports(config))?;
            Ok(gpu)
        });
        match opened {
            Ok(gpu) => Ok(GpuSearch::Found(Arc::new(gpu))),
            Err(Error::Gpu(why)) if self == Self::Auto && why == cuda::NO_DRIVER => {
                Ok(GpuSearch::Absent(why))
            }
            Err(Error::Gpu(why)) if self == Self::Auto => Ok(GpuSearch::Unusable(why)),
            Err(error) => Err(error),
        }
    }
}

impl GpuSearch {
    pub fn device(&self) -> Option<&Arc<dyn Device>> {
        if let Self::Found(gpu) = self { Some(gpu) } else { None }
    }
}

/// How a device holds weights, for planning memory before the device is opened.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Footprint {
    Cpu,
    Candle,
    Gpu,
}

impl Footprint {
    pub fn matrix_bytes(self, encoding: Encoding, outputs: usize, inputs: usize) -> u64 {
        let bytes = match self {
            Self::Cpu => Layout::of(encoding).bytes(outputs, inputs),
            Self::Candle => outputs * inputs * size_of::<f32>(),
            Self::Gpu => cuda::layout_of(encoding).bytes(outputs, inputs),
        };
        bytes as u64
    }

    /// Of each number in a KV cache.
    pub fn kv_bytes(self, spec: &AttentionSpec) -> usize {
        match self {
            Self::Cpu => cache_element_of(spec).bytes(),
            Self::Candle => size_of::<f32>(),
            Self::Gpu => size_of::<half::f16>(),
        }
    }
}
