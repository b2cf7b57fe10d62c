//! The matrix product: what a device is given to make one, and how it is called.

use super::{Buffer, Slice, SliceMut};
use crate::base::error::Result;
use crate::base::math::Activation;
use crate::weights::encoding::Encoding;

pub trait Linear: Send + Sync {
    /// Multiplies `rows`, `[count, inputs]`, into `results`, which must hold just `count` rows.
    fn apply(&self, rows: Slice, norm: Option<Norm>, write: Write, results: SliceMut)
    -> Result<()>;
}

pub trait Table: Linear {
    /// One output's weights: for an embedding table, a token's vector.
    fn row(&self, output: usize) -> Vec<f32>;
}

/// An RMS norm on each row, before it is multiplied.
#[derive(Clone, Copy)]
pub struct Norm<'a> {
    pub weight: &'a Buffer,
    pub eps: f32,
}

/// What becomes of a product.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Write {
    Replace,
    Add,
    /// The first half of the outputs gates the second: `activation(first) * second`, half as wide.
    Gated(Activation),
    /// The outputs gate what is there: `activation(outputs) * results`.
    Gate(Activation),
}

/// Which of the file's rows each output is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowOrder {
    AsStored,
    /// Each head has its rotary pairs side by side, and they must be parted.
    PairsAdjoin {
        head_dim: usize,
    },
    /// A head's worth of other rows follows each head.
    EveryOtherHead {
        head_dim: usize,
    },
}

/// A row-major matrix as its file has it, which becomes some of a linear map's outputs.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    pub bytes: &'a [u8],
    pub outputs: usize,
    pub inputs: usize,
    pub stored: Encoding,
    /// The type that it is converted to as it loads.
    pub held: Encoding,
    /// A factor on each output's weights, or none.
    pub scales: &'a [f32],
    /// One for each of the file's rows, or none.
    pub biases: &'a [f32],
    pub order: RowOrder,
}

impl<'a> Part<'a> {
    pub fn new(bytes: &'a [u8], encoding: Encoding, outputs: usize, inputs: usize) -> Self {
        let (stored, held) = (encoding, encoding);
        Self {
            bytes,
            outputs,
            inputs,
            stored,
            held,
            scales: &[],
            biases: &[],
            order: RowOrder::AsStored,
        }
    }

    fn stored_index(&self, output: usize) -> usize {
        match self.order {
            RowOrder::AsStored => output,
            RowOrder::PairsAdjoin { head_dim } => {
                let within = output % head_dim;
                output - within + within % (head_dim / 2) * 2 + within / (head_dim / 2)
            }
            RowOrder::EveryOtherHead { head_dim } => output + output / head_dim * head_dim,
        }
    }

    /// One output's weights, in the type that is held.
    pub(super) fn row(&self, output: usize) -> Result<std::borrow::Cow<'a, [u8]>> {
        let length = self.stored.bytes(self.inputs);
        self.stored.convert(&self.bytes[self.stored_index(output) * length..][..length], self.held)
    }

    pub(super) fn biases_in_order(&self) -> impl Iterator<Item = f32> {
        let outputs = if self.biases.is_empty() { 0 } else { self.outputs };
        (0..outputs).map(|output| self.biases[self.stored_index(output)])
    }
}
