//! The KV cache, in f16, laid out as the kernel's panels so that attention is two products.

use half::f16;
use half::slice::HalfFloatSliceExt;

use crate::base::error::Result;
use crate::device::panels::{GROUP, LANES, Line, Lines};
use crate::device::threads::Disjoint;
use crate::device::{CacheSize, Place};
use crate::weights::config::Config;

/// Attention is split along the context at multiples of this, whatever the rows or threads.
pub const SEGMENT: usize = 256;
const VALUES_PER_LINE: usize = size_of::<Line>() / size_of::<f16>();

/// `[sequence][layer][kv head][segment]`, each a segment's keys and then its values.
pub struct Cache {
    lines: Lines,
    shape: Shape,
}

/// The cache while several threads store into it.
pub struct CacheWriter<'a> {
    lines: Disjoint<'a, Line>,
    shape: Shape,
}

#[derive(Clone, Copy)]
struct Shape {
    layers: usize,
    kv_heads: usize,
    head_dim: usize,
    segments: usize,
}

/// One KV head's segment. Keys are a `[positions, head_dim]` matrix and values its transpose.
pub struct Segment<'a> {
    keys: &'a [Line],
    values: &'a [Line],
    head_dim: usize,
}

impl Cache {
    pub fn new(config: &Config, size: CacheSize) -> Result<Self> {
        let CacheSize { layers, sequences, positions } = size;
        let Config { kv_heads, head_dim, .. } = *config;
        let segments = positions.div_ceil(SEGMENT);
        let count = sequences * layers * kv_heads * segments * segment_lines(head_dim);
        Ok(Self {
            lines: Lines::zeroed(count.max(1))?,
            shape: Shape { layers, kv_heads, head_dim, segments },
        })
    }

    /// The segment that holds `place`.
    pub fn segment(&self, layer: usize, kv_head: usize, place: Place) -> Segment<'_> {
        let lines = &self.lines.get()[self.shape.lines_of(layer, kv_head, place)];
        let (keys, values) = lines.split_at(key_lines(self.shape.head_dim));
        Segment { keys, values, head_dim: self.shape.head_dim }
    }

    pub fn writer(&mut self) -> CacheWriter<'_> {
        CacheWriter { lines: Disjoint::new(self.lines.get_mut()), shape: self.shape }
    }
}

impl Shape {
    fn lines_of(&self, layer: usize, kv_head: usize, place: Place) -> std::ops::Range<usize> {
        let segment = place.position / SEGMENT;
        assert!(segment < self.segments, "position {} is past the cache", place.position);
        let head = (place.sequence * self.layers + layer) * self.kv_heads + kv_head;
        let start = (head * self.segments + segment) * segment_lines(self.head_dim);
        start..start + segment_lines(self.head_dim)
    }
}

impl CacheWriter<'_> {
    /// # Safety
    /// No other thread may be storing for the same KV head.
    pub unsafe fn store(
        &self,
        layer: usize,
        kv_head: usize,
        place: Place,
        key: &mut [f32],
        value: &mut [f32],
    ) {
        // Rows that may not see a position multiply its value by zero, so a value must be finite. Its NaN
        // moves to the key, which only the rows that do see it are scored against.
        if value.iter().any(|number| number.is_nan()) {
            value.fill(0.0);
            key.fill(f32::NAN);
        }
        for number in key.iter_mut().chain(value.iter_mut()) {
            *number = number.clamp(f16::MIN.to_f32(), f16::MAX.to_f32());
        }
        let (range, head_dim) = (self.shape.lines_of(layer, kv_head, place), self.shape.head_dim);
        // SAFETY: the lines are this KV head's alone, which the caller has to itself.
        let (keys, values) = unsafe { self.lines.part(range) }.split_at_mut(key_lines(head_dim));
        let offset = place.position % SEGMENT;

        let panel = &mut keys[key_panel(offset / LANES, head_dim)..];
        let steps = bytemuck::cast_slice_mut::<Line, [f16; LANES]>(panel);
        for (steps, key) in steps.chunks_mut(LANES).zip(key.chunks(LANES)) {
            let narrowed = &mut [f16::ZERO; LANES][..key.len()];
            narrowed.convert_from_f32_slice(key);
            steps.iter_mut().zip(narrowed).for_each(|(step, key)| step[offset % LANES] = *key);
        }

        let panels = bytemuck::cast_slice_mut::<Line, [f16; LANES]>(values).chunks_mut(SEGMENT);
        for (panel, value) in panels.zip(value.chunks(LANES)) {
            panel[offset][..value.len()].convert_from_f32_slice(value);
        }
    }
}

impl Segment<'_> {
    /// The keys of the `group`th 32 positions.
    pub fn keys(&self, group: usize) -> [&[Line]; 2] {
        [2 * group, 2 * group + 1].map(|panel| &self.keys[key_panel(panel, self.head_dim)..])
    }

    /// The `group`th 32 dimensions of the values.
    pub fn values(&self, group: usize) -> [&[Line]; 2] {
        let per_panel = SEGMENT * LANES / VALUES_PER_LINE;
        [2 * group, 2 * group + 1].map(|panel| &self.values[panel * per_panel..])
    }
}

/// Where a panel of sixteen keys starts. Even and odd panels each form one stream.
fn key_panel(panel: usize, head_dim: usize) -> usize {
    panel % 2 * key_lines(head_dim) / 2 + panel / 2 * head_dim * LANES / VALUES_PER_LINE
}

fn key_lines(head_dim: usize) -> usize {
    SEGMENT * head_dim / VALUES_PER_LINE
}

fn segment_lines(head_dim: usize) -> usize {
    key_lines(head_dim) + SEGMENT * head_dim.next_multiple_of(GROUP) / VALUES_PER_LINE
}
