//! A layer's KV cache on the GPU, and the two launches that attend over it.

use std::borrow::Cow;
use std::ops::Range;

use super::gpu::{Gpu, GpuBuffer};
use super::launch::{self, Launch, WARP};
use super::workspace::{SharedWorkspace, Workspace};
use crate::base::error::Result;
use crate::device::{AttentionStep, Buffer, CacheSize, KvCache, Place, SliceMut, check_saved_size};
use crate::weights::layer_spec::AttentionSpec;
use crate::weights::rope::{Rope, RopeSpec};

/// As `kernels/attention.cuh` has them.
const SEGMENT: usize = 128;
pub const MOST_HEAD_DIM: usize = 512;
const USUAL_HEAD_DIM: usize = 256;
const MOST_QUERIES: usize = 8;
/// How many blocks share one query's context.
const MOST_SPLITS: usize = 16;

pub struct GpuKvCache {
    gpu: Gpu,
    size: CacheSize,
    kv_heads: usize,
    head_dim: usize,
    entries: GpuBuffer<u32>,
    workspace: SharedWorkspace,
}

/// A rope's sines and cosines, as `[position][pair]`.
pub struct AngleTable {
    spec: RopeSpec,
    positions: usize,
    angles: GpuBuffer<[f32; 2]>,
}

impl GpuKvCache {
    pub fn new(
        gpu: &Gpu,
        workspace: &SharedWorkspace,
        spec: &AttentionSpec,
        size: CacheSize,
    ) -> Result<Self> {
        let words = size.sequences
            * spec.kv_heads
            * size.positions.next_multiple_of(SEGMENT)
            * spec.head_dim;
        Ok(Self {
            gpu: gpu.clone(),
            size,
            kv_heads: spec.kv_heads,
            head_dim: spec.head_dim,
            entries: gpu.zeroed(words)?,
            workspace: workspace.clone(),
        })
    }

    /// For each KV head, the words of the segments that hold the positions before `end`.
    fn segments_before(&self, end: Place) -> Vec<Range<usize>> {
        let words = |positions: usize| positions.next_multiple_of(SEGMENT) * self.head_dim;
        let of_head = |kv_head: usize| {
            let start = (end.sequence * self.kv_heads + kv_head) * words(self.size.positions);
            start..start + words(end.position)
        };
        (0..self.kv_heads).map(of_head).collect()
    }

    /// Zeroes the positions from `count` on in a segment.
    fn clear_from(&self, count: usize, segment: &mut [u32]) {
        let (keys, values) = segment.split_at_mut(segment.len() / 2);
        keys.chunks_mut(SEGMENT).for_each(|pair| pair[count..].fill(0));
        values[count * self.head_dim / 2..].fill(0);
    }

    fn angles(&self, workspace: &mut Workspace, spec: &RopeSpec) -> Result<u64> {
        let (tables, positions) = (&mut workspace.angles, self.size.positions);
        tables.retain(|table| table.spec != *spec || table.positions >= positions);
        if let Some(table) = tables.iter().find(|table| table.spec == *spec) {
            return Ok(table.angles.at(0));
        }
        let rope = Rope::new(spec);
        let angles =
            (0..positions).flat_map(|position| rope.angles(position)).map(<[f32; 2]>::from);
        let angles = self.gpu.upload(&angles.collect::<Vec<_>>())?;
        let address = angles.at(0);
        tables.push(AngleTable { spec: spec.clone(), positions, angles });
        Ok(address)
    }
}

impl KvCache for GpuKvCache {
    fn attend(&mut self, step: &AttentionStep, qkv: SliceMut, mixed: SliceMut) -> Result<()> {
        let (gpu, spec, workspace) = (&self.gpu, step.spec, &mut *self.workspace.lock());
        let AttentionSpec { query_heads, kv_heads, head_dim, .. } = *spec;
        let places = &step.places[step.rows.clone()];
        for place in places {
            let is_inside =
                place.sequence < self.size.sequences && place.position < self.size.positions;
            assert!(is_inside, "{place:?} is past the cache");
        }
        let segments = self.size.positions.div_ceil(SEGMENT);
        let (rows, splits) = (places.len(), segments.min(MOST_SPLITS));
        let (kernel, most_queries) = match head_dim {
            ..=USUAL_HEAD_DIM => ("attend", MOST_QUERIES),
            _ => ("attend_wide", MOST_QUERIES / 2),
        };
        let block_heads = spec.sharing().min(most_queries);
        let is_one_run =
            places.is_sorted_by(|a, b| a.sequence == b.sequence && a.position < b.position);
        let block_rows = if is_one_run { most_queries / block_heads } else { 1 };
        let rope = spec.rope.as_ref().filter(|rope| rope.dimensions > 0);
        let address = |norm: Option<&Buffer>| norm.map_or(0, |weight| weight.all().address());
        let (mut all_places, mut first_seen) = (Cow::from(step.places), step.rows.start);
        if step.horizon.is_some() {
            first_seen = all_places.len();
            all_places.to_mut().extend_from_slice(&step.last_seen());
        }
        let arguments = launch::Attention {
            qkv: qkv.address(),
            places: workspace.place_of(gpu, &all_places, step.rows.start)?,
            angles: rope.map_or(Ok(0), |rope| self.angles(workspace, rope))?,
            q_norm: address(step.q_norm),
            k_norm: address(step.k_norm),
            cache: self.entries.at(0),
            partials: workspace
                .partials
                .reserve(gpu, rows * query_heads * splits * (head_dim + 2))?,
            arrivals: workspace.arrivals.reserve(gpu, rows * query_heads)?,
            mixed: mixed.address(),
            query_heads: query_heads as u32,
            kv_heads: kv_heads as u32,
            head_dim: head_dim as u32,
            segments: segments as u32,
            splits: splits as u32,
            eps: step.eps,
            rows: rows as u32,
            block_rows: block_rows as u32,
            block_heads: block_heads as u32,
            projected_heads: spec.projected_heads() as u32,
            first_value_head: spec.first_value_head() as u32,
            rope_pairs: rope.map_or(0, |rope| rope.dimensions / 2) as u32,
            window: spec.window.map_or(u32::MAX, |window| window as u32),
            norms_values: spec.has_value_norm.into(),
            scale: spec.scale,
            padding: 0,
        };
        let turned_heads = query_heads + if spec.stores_kv() { kv_heads } else { 0 };
        gpu.push(Launch::new("rotate_and_store", rows * turned_heads, WARP, arguments));
        let blocks =
            rows.div_ceil(block_rows) * kv_heads * spec.sharing().div_ceil(block_heads) * splits;
        let places = workspace.place_of(gpu, &all_places, first_seen)?;
        gpu.push(Launch::new(kernel, blocks, SEGMENT, launch::Attention { places, ..arguments }));
        Ok(())
    }

    fn save(&self, end: Place) -> Result<Vec<u8>> {
        let mut saved = Vec::new();
        for words in self.segments_before(end) {
            let mut entries = self.entries.read(words)?;
            let segments = entries.chunks_mut(SEGMENT * self.head_dim);
            for (first, segment) in (0..).step_by(SEGMENT).zip(segments) {
                self.clear_from(SEGMENT.min(end.position - first), segment);
            }
            saved.extend_from_slice(bytemuck::cast_slice(&entries));
        }
        Ok(saved)
    }

    fn restore(&mut self, end: Place, saved: &[u8]) -> Result<()> {
        let heads = self.segments_before(end);
        let head_bytes = heads[0].len() * size_of::<u32>();
        check_saved_size(saved, heads.len() * head_bytes)?;
        for (words, own) in heads.into_iter().zip(saved.chunks(head_bytes)) {
            self.entries.write(words.start, &bytemuck::pod_collect_to_vec(own))?;
        }
        Ok(())
    }
}
