//! Token mixers. Each owns what it remembers of a sequence, and says how far back it can go.

mod attention;
mod delta_net;

use std::ops::Range;
use std::sync::Mutex;

use super::activations::{Activations, Rows};
use super::layer::Context;
use super::planner::{MatrixPlan, Planner};
use super::tensor_loader::TensorLoader;
use crate::base::error::Result;
use crate::device::{CacheSize, Device, Footprint, KvCache, Norm, Place};
use crate::weights::layer_spec::MixerSpec;

/// The most positions of one sequence at which a recurrent state is kept for going back to.
pub const MOST_SNAPSHOTS: usize = 3;

pub fn plan(spec: &MixerSpec, planner: &mut Planner) -> Result<Box<dyn MixerPlan>> {
    Ok(match spec {
        MixerSpec::Attention(spec) => Box::new(attention::AttentionPlan::new(spec, planner)?),
        MixerSpec::DeltaNet(spec) => Box::new(delta_net::DeltaNetPlan::new(*spec, planner)?),
    })
}

/// What is known of a mixer from the headers alone.
pub trait MixerPlan: Send + Sync {
    /// From its results to the hidden state. The layer applies it.
    fn output_projection(&self) -> &MatrixPlan;

    fn state_size(&self, footprint: Footprint) -> StateSize;

    /// The floats of scratch that `rows` at once need, near the end of a context.
    fn scratch_floats(&self, rows: usize, context: usize) -> usize;

    fn load(&self, loader: TensorLoader) -> Result<Box<dyn Mixer>>;
}

/// The bytes that one sequence takes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct StateSize {
    pub fixed: u64,
    pub per_position: u64,
}

pub trait Mixer: Send + Sync {
    /// Gives it empty states. It has none at first.
    fn allocate(&mut self, device: &dyn Device, size: CacheSize) -> Result<()>;

    fn free(&mut self);

    /// Adds the rows to their sequences' states, and leaves the wanted ones' results in `mixed`.
    /// Its input is the hidden state through `norm`. `source` is there if it reads another's state.
    fn mix(
        &mut self,
        context: Context,
        pass: &Pass,
        norm: Norm,
        activations: &mut Activations,
        source: Option<&dyn Mixer>,
    ) -> Result<()>;

    /// The greatest length, up to this one, that it can take a sequence back to.
    fn reach(&self, _sequence: usize, length: usize) -> usize {
        length
    }

    /// `length` is one that it can reach.
    fn rewind(&mut self, _sequence: usize, _length: usize) {}

    /// All that it remembers of a sequence that ends at `end`, which is past its start.
    fn save(&mut self, end: Place) -> Result<Vec<u8>>;

    /// Takes back what [`Mixer::save`] gave for as many positions.
    fn restore(&mut self, device: &dyn Device, end: Place, saved: &[u8]) -> Result<()>;

    /// For the layers that share it.
    fn kv_cache(&self) -> Option<&Mutex<Box<dyn KvCache>>> {
        None
    }
}

/// Some rows at one layer. Each is the next position that its sequence lacks there.
pub struct Pass<'a> {
    pub rows: Range<usize>,
    /// The last of those, whose results are needed. The others only add to their sequences' states.
    pub wanted: Range<usize>,
    /// Of all the model's rows.
    pub places: &'a [Place],
    /// By sequence.
    pub promises: &'a [Promises],
    pub wiring: Wiring<'a>,
}

/// Where attention in makers' heads departs from that in a model.
#[derive(Clone, Copy, Default)]
pub struct Wiring<'a> {
    /// What it reads in place of the normed hidden states.
    pub inputs: Option<&'a Rows>,
    /// As in [`crate::device::AttentionStep`].
    pub horizon: Option<usize>,
    /// A mixer of the model, whose cache it reads.
    pub source: Option<&'a dyn Mixer>,
}

/// What a sequence's user has said about going back in it.
#[derive(Clone, Debug, Default)]
pub struct Promises {
    /// The positions before this are no drafts. Going back into them may cost more than their length.
    pub committed: usize,
    /// Lengths that it is likely to be taken back to all the same.
    pub snapshots: Vec<usize>,
}

impl Pass<'_> {
    pub fn wanted_in_scratch(&self) -> Range<usize> {
        self.wanted.start - self.rows.start..self.rows.len()
    }
}
