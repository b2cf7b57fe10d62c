//! Launches as plain data. Each struct mirrors the one of its name under `kernels/`, which has the
//! shapes. A `u64` is a device address unless it is a count, and 0 is null.

use bytemuck::{Pod, Zeroable};

use crate::sample::Sampler;

pub const WARP: usize = 32;
pub const SAMPLING_THREADS: usize = 512;
pub const ROW_THREADS: usize = 256;
const MOST_ARGUMENT_BYTES: usize = 136;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Launch {
    pub kernel: &'static str,
    pub blocks: u32,
    pub threads: u32,
    length: usize,
    bytes: [u8; MOST_ARGUMENT_BYTES],
}

impl Launch {
    pub fn new<A: Pod>(kernel: &'static str, blocks: usize, threads: usize, arguments: A) -> Self {
        let (length, mut bytes) = (size_of::<A>(), [0; MOST_ARGUMENT_BYTES]);
        bytes[..length].copy_from_slice(bytemuck::bytes_of(&arguments));
        Self { kernel, blocks: blocks as u32, threads: threads as u32, length, bytes }
    }

    pub fn arguments(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    pub fn copy(from: u64, to: u64, floats: usize) -> Self {
        Self::new("copy", floats.div_ceil(256), 256, [from, to, floats as u64])
    }
}

macro_rules! mirrored {
    ($($name:ident { $($field:ident: $kind:ty),* })*) => {$(
        #[derive(Clone, Copy, Default, Pod, Zeroable)]
        #[repr(C)]
        pub struct $name { $(pub $field: $kind),* }
    )*};
}

mirrored! {
    Prepare {
        rows: u64, gains: u64, prepared: u64, factors: u64, inputs: u32, count: u32, eps: f32, padding: u32
    }
    Product {
        weights: u64, prepared: u64, factors: u64, scales: u64, biases: u64, results: u64,
        partials: u64, arrivals: u64, sets: u64, pairs_per_row: u32,
        outputs: u32, groups: u32, tiles: u32, panel_bytes: u32,
        splits: u32, slices: u32, count: u32, first: u32, width: u32, write: u32, activation: u32
    }
    Attention {
        qkv: u64, places: u64, angles: u64, q_norm: u64, k_norm: u64, cache: u64,
        partials: u64, arrivals: u64, mixed: u64,
        query_heads: u32, kv_heads: u32, head_dim: u32, segments: u32, splits: u32, eps: f32,
        rows: u32, block_rows: u32, block_heads: u32, projected_heads: u32, first_value_head: u32,
        rope_pairs: u32, window: u32, norms_values: u32, scale: f32, padding: u32
    }
    DeltaNet {
        inputs: u64, convolution: u64, decay_scales: u64, decay_biases: u64, gains: u64, state: u64,
        results: u64, key_heads: u32, value_heads: u32, key_dim: u32, value_dim: u32, kernel: u32,
        key_heads_cycle: u32, rows: u32, committed: u32, unwanted: u32, eps: f32
    }
    ExpertSet { expert: u32, count: u32, pairs: [u32; 8] }
    Routing {
        logits: u64, chosen: u64, weights: u64, sets: u64, outputs: u64, shared: u64, results: u64,
        rows: u32, experts: u32, used: u32, logits_per_row: u32, normalises: u32, most_sets: u32,
        hidden: u32, padding: u32
    }
    Add {
        rows: u64, gains: u64, results: u64, length: u32, width: u32, eps: f32, factor: f32,
        replaces: u32, padding: u32
    }
    SoftCap { logits: u64, length: u32, cap: f32 }
    Choice { key: u64, temperature: f32, top_p: f32, top_k: u32, padding: u32 }
    Pick { logits: u64, choices: u64, tokens: u64, vocab: u32, padding: u32 }
    ReadAll { words: u64, sink: u64, count: u64 }
}

impl Choice {
    pub fn new(sampler: &Sampler, position: usize) -> Self {
        Self {
            key: sampler.key(position),
            temperature: if sampler.is_greedy() { 0.0 } else { sampler.temperature },
            top_p: sampler.top_p,
            top_k: sampler.top_k.try_into().unwrap_or(u32::MAX),
            padding: 0,
        }
    }
}
