//! The operations through which a token sees earlier ones.

use std::borrow::Cow;
use std::ops::Range;

use super::{Buffer, Slice, SliceMut};
use crate::base::error::{Result, refuse};
use crate::weights::layer_spec::{AttentionSpec, DeltaNetSpec};

/// Where a row's token stands.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Place {
    pub sequence: usize,
    pub position: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CacheSize {
    pub sequences: usize,
    pub positions: usize,
}

/// One layer's keys and values. It keeps every position, also past a window, so rewinding is free.
pub trait KvCache: Send + Sync {
    /// Norms and rotates the heads, stores any keys and values, and then attends. `qkv` is
    /// `[rows, projected heads, head_dim]`, and is used up. `mixed` is `[rows, query heads, head_dim]`.
    fn attend(&mut self, step: &AttentionStep, qkv: SliceMut, mixed: SliceMut) -> Result<()>;

    /// The entries of the positions before `end`, to the bit, in an order of the device's own. Nothing of
    /// a later position is in them, since that may be left from another text.
    fn save(&self, end: Place) -> Result<Vec<u8>>;

    /// Takes back what [`KvCache::save`] gave for as many positions.
    fn restore(&mut self, end: Place, saved: &[u8]) -> Result<()>;
}

/// Refuses a saved state whose size is not the one that its layer needs.
pub fn check_saved_size(saved: &[u8], needed: usize) -> Result<()> {
    if saved.len() != needed {
        refuse!("a saved state has {} bytes where its layer needs {needed}.", saved.len());
    }
    Ok(())
}

pub struct AttentionStep<'a> {
    /// Of the layer that asks, which may be a later one than the cache's own.
    pub spec: &'a AttentionSpec,
    /// At most [`super::MAX_ROWS`].
    pub rows: Range<usize>,
    /// Of all the model's rows.
    pub places: &'a [Place],
    /// If present, each row sees the positions before this one, wherever it stands itself.
    pub horizon: Option<usize>,
    /// The weights of the norms on each head.
    pub q_norm: Option<&'a Buffer>,
    pub k_norm: Option<&'a Buffer>,
    pub eps: f32,
}

/// Some positions of one sequence, for a gated delta net. Each value head has a matrix `S`, and takes
/// them one at a time, so prefill, decoding and a replay all give the same bits:
///
/// ```text
/// q, k, v = silu(convolution(inputs)), with q and k of length 1
/// S = decay * S
/// S = S + k * rate * (v - S' k)'
/// result = rms_norm(S' q / sqrt(key_dim))
/// ```
pub struct DeltaNetStep<'a> {
    pub spec: &'a DeltaNetSpec,
    pub weights: &'a DeltaNetWeights,
    /// `[kernel - 1 + rows, input width]`. The first few are there only for the convolution.
    pub inputs: Slice<'a>,
    /// The state is left as it is after this many of the rows.
    pub committed: usize,
}

pub struct DeltaNetWeights {
    /// `[kernel, channels]`, oldest position first.
    pub convolution: Buffer,
    /// For each value head: `decay = exp(decay_scale * softplus(input + decay_bias))`.
    pub decay_scales: Buffer,
    pub decay_biases: Buffer,
    /// `[value_dim]`
    pub norm: Buffer,
    pub eps: f32,
}

/// The columns of a delta net's matrices are padded to a multiple of this.
pub const STATE_COLUMNS: usize = 32;
/// Under the root, where a delta net's queries and keys are scaled to length 1.
pub const LENGTH_EPS: f32 = 1e-6;

/// How many floats a sequence's matrices take. Their order is each device's own, and all zeros is
/// the state before the first token.
pub fn delta_net_state_length(spec: &DeltaNetSpec) -> usize {
    spec.value_heads * spec.key_dim * spec.value_dim.next_multiple_of(STATE_COLUMNS)
}

impl AttentionStep<'_> {
    /// For each of its rows, the last position that the row sees.
    pub(super) fn last_seen(&self) -> Cow<'_, [Place]> {
        let own = &self.places[self.rows.clone()];
        match self.horizon {
            Some(end) => own.iter().map(|&place| Place { position: end - 1, ..place }).collect(),
            None => own.into(),
        }
    }
}

impl DeltaNetStep<'_> {
    pub(super) fn rows(&self) -> usize {
        self.inputs.len() / self.spec.input_width() + 1 - self.spec.kernel
    }
}
