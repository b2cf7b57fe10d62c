//! The matrix product: what a device is given to make one, and how it is called.

use super::{Buffer, Slice, SliceMut};
use crate::base::error::Result;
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
    /// The first half of the outputs gates the second: `silu(first) * second`, half as wide.
    Gated,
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
    /// A factor for each output, for [`Encoding::I8`] only.
    pub scales: &'a [f32],
    /// One for each output, or none.
    pub biases: &'a [f32],
    /// The size of a head whose rotary pairs adjoin in the file, and must be parted.
    pub paired_head: Option<usize>,
}

impl<'a> Part<'a> {
    pub fn new(bytes: &'a [u8], encoding: Encoding, outputs: usize, inputs: usize) -> Self {
        let (stored, held) = (encoding, encoding);
        Self { bytes, outputs, inputs, stored, held, scales: &[], biases: &[], paired_head: None }
    }

    fn stored_index(&self, output: usize) -> usize {
        let Some(head) = self.paired_head else { return output };
        let within = output % head;
        output - within + within % (head / 2) * 2 + within / (head / 2)
    }

    /// One output's weights, in the type that is held.
    pub(super) fn row(&self, output: usize) -> Result<std::borrow::Cow<'a, [u8]>> {
        let length = self.stored.bytes(self.inputs);
        self.stored.convert(&self.bytes[self.stored_index(output) * length..][..length], self.held)
    }

    pub(super) fn biases_in_order(&self) -> impl Iterator<Item = f32> {
        (0..self.biases.len()).map(|output| self.biases[self.stored_index(output)])
    }
}
