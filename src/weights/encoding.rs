//! How a tensor's numbers are stored: as floats, or in one of GGUF's block types.

use std::borrow::Cow;

use candle_core::quantized::ggml_file::qtensor_from_ggml;
use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{Device, Tensor};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::iq4;
use super::quantise::quantise;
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
    Q2K,
    Q3K,
    Iq4Nl,
    Iq4Xs,
    /// Bytes with a scale for each row, as heads are stored. No model is.
    I8,
}

struct Facts {
    name: &'static str,
    block_size: usize,
    block_bytes: usize,
    /// Absent for a type that candle lacks.
    candle: Option<GgmlDType>,
}

impl Encoding {
    pub const ALL: [Self; 15] = {
        use Encoding::*;
        [F32, F16, Bf16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q2K, Q3K, Q4K, Q5K, Q6K, Iq4Nl, Iq4Xs]
    };

    /// Safetensors and GGUF spell the float types alike.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|encoding| encoding.name() == name)
    }

    pub fn name(self) -> &'static str {
        self.facts().name
    }

    fn facts(self) -> Facts {
        let (name, block_size, block_bytes, candle) = match self {
            Self::F32 => ("F32", 1, 4, Some(GgmlDType::F32)),
            Self::F16 => ("F16", 1, 2, Some(GgmlDType::F16)),
            Self::Bf16 => ("BF16", 1, 2, Some(GgmlDType::BF16)),
            Self::I8 => ("I8", 1, 1, None),
            Self::Q8_0 => ("Q8_0", 32, 34, Some(GgmlDType::Q8_0)),
            Self::Q4_0 => ("Q4_0", 32, 18, Some(GgmlDType::Q4_0)),
            Self::Q4_1 => ("Q4_1", 32, 20, Some(GgmlDType::Q4_1)),
            Self::Q5_0 => ("Q5_0", 32, 22, Some(GgmlDType::Q5_0)),
            Self::Q5_1 => ("Q5_1", 32, 24, Some(GgmlDType::Q5_1)),
            Self::Q2K => ("Q2_K", 256, 84, Some(GgmlDType::Q2K)),
            Self::Q3K => ("Q3_K", 256, 110, Some(GgmlDType::Q3K)),
            Self::Q4K => ("Q4_K", 256, 144, Some(GgmlDType::Q4K)),
            Self::Q5K => ("Q5_K", 256, 176, Some(GgmlDType::Q5K)),
            Self::Q6K => ("Q6_K", 256, 210, Some(GgmlDType::Q6K)),
            Self::Iq4Nl => ("IQ4_NL", 32, 18, None),
            Self::Iq4Xs => ("IQ4_XS", 256, 136, None),
        };
        Facts { name, block_size, block_bytes, candle }
    }

    pub fn is_quantised(self) -> bool {
        self.block_size() > 1
    }

    /// A row's length must be a multiple of this.
    pub fn block_size(self) -> usize {
        self.facts().block_size
    }

    pub fn bytes(self, values: usize) -> usize {
        values / self.block_size() * self.facts().block_bytes
    }

    /// For the types without blocks. The bytes need no alignment.
    pub fn widen(self, bytes: &[u8]) -> Vec<f32> {
        match self {
            Self::F32 => bytemuck::pod_collect_to_vec(bytes),
            Self::F16 => bytemuck::pod_collect_to_vec::<u8, f16>(bytes).to_f32_vec(),
            Self::Bf16 => bytemuck::pod_collect_to_vec::<u8, bf16>(bytes).to_f32_vec(),
            Self::I8 => bytes.iter().map(|byte| byte.cast_signed().into()).collect(),
            _ => unreachable!("{self:?} is in blocks"),
        }
    }

    /// The values of any type. This is the plain way, which the kernels are tested against.
    pub fn decode(self, bytes: &[u8]) -> Result<Vec<f32>> {
        let Facts { block_size, block_bytes, candle, .. } = self.facts();
        Ok(match candle {
            _ if !self.is_quantised() => self.widen(bytes),
            None if self == Self::Iq4Nl => iq4::decode_nl(bytes),
            None => iq4::decode_xs(bytes),
            Some(dtype) => {
                // candle reads the blocks in place, so they must be aligned.
                let aligned: Vec<u32> = bytemuck::pod_collect_to_vec(bytes);
                let shape = vec![bytes.len() / block_bytes * block_size];
                let tensor =
                    qtensor_from_ggml(dtype, bytemuck::cast_slice(&aligned), shape, &Device::Cpu)?;
                tensor.dequantize(&Device::Cpu)?.to_vec1()?
            }
        })
    }

    pub fn encode(self, values: Vec<f32>) -> Result<Vec<u8>> {
        Ok(match self.facts().candle {
            None if self == Self::Iq4Nl => iq4::encode_nl(&values),
            None => iq4::encode_xs(&values),
            Some(dtype) => {
                let length = values.len();
                let tensor = Tensor::from_vec(values, length, &Device::Cpu)?;
                QTensor::quantize(&tensor, dtype)?.data()?.into_owned()
            }
        })
    }

    pub fn convert(self, bytes: &[u8], target: Self) -> Result<Cow<'_, [u8]>> {
        if self == target {
            Ok(bytes.into())
        } else if let Some(blocks) = quantise(bytes, self, target) {
            Ok(blocks.into())
        } else {
            Ok(target.encode(self.decode(bytes)?)?.into())
        }
    }
}
