//! The coarse operations that a device must provide. The model is written once against them.

pub mod cpu;
#[cfg(test)]
pub mod reference;
mod rope;
#[cfg(test)]
mod tests;

use std::ops::Range;

use crate::error::Result;

/// How many tokens can be in flight at once, and so the size of a prefill chunk.
pub const MAX_ROWS: usize = 120;

/// Where a row's token stands.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Place {
    pub sequence: usize,
    pub position: usize,
}

/// Owns the weights, the KV cache, and the hidden states of [`MAX_ROWS`] rows.
///
/// The contract that makes early exit exact: **a row's result never depends on which other rows
/// share the call**, or on the number of threads, down to the last bit.
pub trait Backend: Send + Sync {
    /// The device, in words.
    fn describe(&self) -> String;

    /// The bytes of weights that one decoding step reads.
    fn weight_bytes_per_step(&self) -> u64;

    /// Replaces the KV cache with an empty one for this many sequences and positions.
    fn allocate_cache(&mut self, sequences: usize, positions: usize) -> Result<()>;

    /// Starts a row: its hidden state becomes the token's embedding.
    fn embed(&mut self, row: usize, token: u32, place: Place) -> Result<()>;

    /// Norm, then the fused query, key and value projection.
    fn project_qkv(&mut self, layer: usize, rows: Range<usize>) -> Result<()>;

    /// Rope, the cache write, causal attention, and its projection added to the hidden state.
    fn attend(&mut self, layer: usize, rows: Range<usize>) -> Result<()>;

    /// Norm, then the gated MLP added to the hidden state.
    fn feed_forward(&mut self, layer: usize, rows: Range<usize>) -> Result<()>;

    /// The final norm and the output matrix: `[rows, vocab]`.
    fn logits(&mut self, rows: &[usize]) -> Result<&[f32]>;

    /// A row's hidden state after the layers that it has run.
    fn hidden(&self, row: usize) -> &[f32];

    fn embedding(&self, token: u32) -> Vec<f32>;

    /// The vector whose dot product with a unit-RMS final hidden state is this token's logit.
    fn output_direction(&self, token: u32) -> Vec<f32>;
}
