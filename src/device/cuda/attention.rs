//! The KV cache on the GPU, and the two launches that attend over it.

use super::gpu::{Gpu, GpuBuffer};
use super::launch::{self, Launch, WARP};
use crate::base::error::Result;
use crate::device::{Attention, AttentionStep, CacheSize, MAX_ROWS, Place, SliceMut};
use crate::weights::config::Config;
use crate::weights::rope::Rope;

/// As `kernels/attention.cuh` has them.
const SEGMENT: usize = 128;
pub const MOST_HEAD_DIM: usize = 256;
const MOST_QUERIES: usize = 8;
/// How many blocks share one query's context.
const MOST_SPLITS: usize = 16;

pub struct GpuAttention {
    gpu: Gpu,
    config: Config,
    size: CacheSize,
    /// One for each layer.
    caches: Vec<GpuBuffer<u32>>,
    angles: GpuBuffer<[f32; 2]>,
    places: GpuBuffer<[u32; 2]>,
    /// What `places` holds. Writing it ends a run of launches, so that is done only on a change.
    sent_places: Vec<Place>,
    partials: GpuBuffer<f32>,
    arrivals: GpuBuffer<u32>,
}

impl GpuAttention {
    pub fn new(gpu: &Gpu, config: &Config, size: CacheSize) -> Result<Self> {
        let Config { query_heads, kv_heads, head_dim, .. } = *config;
        let words = size.sequences * kv_heads * size.positions.next_multiple_of(SEGMENT) * head_dim;
        let rope = Rope::new(config);
        let angles =
            (0..size.positions).flat_map(|position| rope.angles(position)).map(<[f32; 2]>::from);
        Ok(Self {
            gpu: gpu.clone(),
            config: config.clone(),
            size,
            caches: (0..size.layers).map(|_| gpu.zeroed(words)).collect::<Result<_>>()?,
            angles: gpu.upload(&angles.collect::<Vec<_>>())?,
            places: gpu.zeroed(MAX_ROWS)?,
            sent_places: Vec::new(),
            partials: gpu.zeroed(MAX_ROWS * query_heads * MOST_SPLITS * (head_dim + 2))?,
            arrivals: gpu.zeroed(MAX_ROWS * query_heads)?,
        })
    }
}

impl Attention for GpuAttention {
    fn attend(&mut self, step: &AttentionStep, qkv: SliceMut, mixed: SliceMut) -> Result<()> {
        let Config { query_heads, kv_heads, head_dim, norm_eps, .. } = self.config;
        for place in &step.places[step.rows.clone()] {
            let is_inside =
                place.sequence < self.size.sequences && place.position < self.size.positions;
            assert!(is_inside, "{place:?} is past the cache");
        }
        if self.sent_places != step.places {
            let words =
                step.places.iter().map(|place| [place.sequence as u32, place.position as u32]);
            self.places.write(0, &words.collect::<Vec<_>>())?;
            step.places.clone_into(&mut self.sent_places);
        }
        let segments = self.size.positions.div_ceil(SEGMENT);
        let splits = segments.min(MOST_SPLITS);
        let (rows, sharing) = (step.rows.len(), query_heads / kv_heads);
        let block_heads = sharing.min(MOST_QUERIES);
        let is_one_run = step.places[step.rows.clone()]
            .is_sorted_by(|a, b| a.sequence == b.sequence && a.position < b.position);
        let block_rows = if is_one_run { MOST_QUERIES / block_heads } else { 1 };
        let arguments = launch::Attention {
            qkv: qkv.address(),
            places: self.places.at(step.rows.start),
            angles: if step.uses_rope { self.angles.at(0) } else { 0 },
            q_norm: step.head_norms.map_or(0, |norms| norms.q_norm.all().address()),
            k_norm: step.head_norms.map_or(0, |norms| norms.k_norm.all().address()),
            cache: self.caches[step.layer].at(0),
            partials: self.partials.at(0),
            arrivals: self.arrivals.at(0),
            mixed: mixed.address(),
            query_heads: query_heads as u32,
            kv_heads: kv_heads as u32,
            head_dim: head_dim as u32,
            segments: segments as u32,
            splits: splits as u32,
            eps: norm_eps,
            rows: rows as u32,
            block_rows: block_rows as u32,
            block_heads: block_heads as u32,
            padding: 0,
        };
        self.gpu.push(Launch::new(
            "rotate_and_store",
            rows * (query_heads + kv_heads),
            WARP,
            arguments,
        ));
        let blocks = rows.div_ceil(block_rows) * kv_heads * sharing.div_ceil(block_heads) * splits;
        self.gpu.push(Launch::new("attend", blocks, SEGMENT, arguments));
        Ok(())
    }
}
