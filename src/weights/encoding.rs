//! How a tensor's numbers are stored: as floats, or in one of GGUF's block types.

use std::borrow::Cow;

use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{DType, Device, Tensor};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use crate::base::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Encoding {
    F32,
    F16,
    Bf16,
    Q8_0,
    Q4_0,
    Q4_1,
    Q5_0,
    Q5_1,
    Q4K,
    Q5K,
    Q6K,
}

impl Encoding {
    pub const ALL: [Self; 11] = {
        use Encoding::*;
        [F32, F16, Bf16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4K, Q5K, Q6K]
    };

    /// Safetensors and GGUF spell the float types alike.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|encoding| encoding.name() == name)
    }

    pub fn name(self) -> &'static str {
        self.facts().0
    }

    pub fn ggml(self) -> GgmlDType {
        self.facts().1
    }

    fn facts(self) -> (&'static str, GgmlDType) {
        match self {
            Self::F32 => ("F32", GgmlDType::F32),
            Self::F16 => ("F16", GgmlDType::F16),
            Self::Bf16 => ("BF16", GgmlDType::BF16),
            Self::Q8_0 => ("Q8_0", GgmlDType::Q8_0),
            Self::Q4_0 => ("Q4_0", GgmlDType::Q4_0),
            Self::Q4_1 => ("Q4_1", GgmlDType::Q4_1),
            Self::Q5_0 => ("Q5_0", GgmlDType::Q5_0),
            Self::Q5_1 => ("Q5_1", GgmlDType::Q5_1),
            Self::Q4K => ("Q4_K", GgmlDType::Q4K),
            Self::Q5K => ("Q5_K", GgmlDType::Q5K),
            Self::Q6K => ("Q6_K", GgmlDType::Q6K),
        }
    }

    pub fn of_floats(dtype: DType) -> Self {
        match dtype {
            DType::BF16 => Self::Bf16,
            DType::F16 => Self::F16,
            _ => Self::F32,
        }
    }

    pub fn is_quantised(self) -> bool {
        self.block_size() > 1
    }

    /// A row's length must be a multiple of this.
    pub fn block_size(self) -> usize {
        self.ggml().block_size()
    }

    pub fn bytes(self, values: usize) -> usize {
        values / self.block_size() * self.ggml().type_size()
    }

    /// For the float types only. The bytes need no alignment.
    pub fn widen(self, bytes: &[u8]) -> Vec<f32> {
        match self {
            Self::F32 => bytemuck::pod_collect_to_vec(bytes),
            Self::F16 => bytemuck::pod_collect_to_vec::<u8, f16>(bytes).to_f32_vec(),
            Self::Bf16 => bytemuck::pod_collect_to_vec::<u8, bf16>(bytes).to_f32_vec(),
            _ => unreachable!("{self:?} is no float type"),
        }
    }

    pub fn encode(self, values: Vec<f32>) -> Result<Vec<u8>> {
        let length = values.len();
        let tensor = Tensor::from_vec(values, length, &Device::Cpu)?;
        Ok(QTensor::quantize(&tensor, self.ggml())?.data()?.into_owned())
    }

    /// Floats can become any type. A quantised type stays as it is.
    pub fn convert(self, bytes: &[u8], target: Self) -> Result<Cow<'_, [u8]>> {
        if self == target { Ok(bytes.into()) } else { Ok(target.encode(self.widen(bytes))?.into()) }
    }
}
