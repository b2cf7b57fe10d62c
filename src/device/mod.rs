//! The coarse operations that a device must provide. The model is written once against them.

pub mod blueprint;
pub mod cpu;
pub mod cuda;
#[cfg(test)]
pub mod reference;

#[cfg(test)]
mod tests;

use std::ops::Range;

use self::cuda::CudaBackend;
use crate::base::error::Result;
use crate::sample::Sampler;

/// How many tokens can be in flight at once, and so the size of a prefill chunk.
pub const MAX_ROWS: usize = 120;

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

/// Owns the weights, the KV cache, and the hidden states of [`MAX_ROWS`] rows.
///
/// The contract that makes early exit exact: **a row's result never depends on which other rows
/// share the call**, or on the number of threads, down to the last bit.
pub trait Backend: Send + Sync {
    /// The device, in words.
    fn describe(&self) -> String;

    /// How many of the first layers run on the CPU.
    fn cpu_layers(&self) -> usize;

    fn cuda(&self) -> Option<&CudaBackend> {
        None
    }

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

    /// One token for each draw, or `None` where no logit is a number.
    fn draw(&mut self, draws: &[Draw]) -> Result<Vec<Option<u32>>> {
        let logits = self.logits(&draws.iter().map(|draw| draw.row).collect::<Vec<_>>())?;
        let rows = logits.chunks_exact(logits.len() / draws.len()).zip(draws);
        Ok(rows.map(|(logits, draw)| draw.sampler.pick(logits, draw.position)).collect())
    }

    /// Returns once the work asked for so far is done. Only timing needs it.
    fn wait(&self) -> Result<()> {
        Ok(())
    }

    /// Remembers these rows' hidden states as they stand.
    fn tap(&mut self, tap: usize, rows: Range<usize>) -> Result<()>;

    /// A row's hidden state at a tap, or else after the layers that it has run.
    fn state(&self, tap: Option<usize>, row: usize) -> Result<Vec<f32>>;

    fn embedding(&self, token: u32) -> Vec<f32>;

    /// The vector whose dot product with a unit-RMS final hidden state is this token's logit.
    fn output_direction(&self, token: u32) -> Vec<f32>;

    /// The final norm and the output matrix, on a state that is in no row.
    fn logits_of(&self, state: &[f32]) -> Vec<f32>;
}
