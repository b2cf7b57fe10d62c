//! The KV cache, laid out as the kernel's panels so that attention is two products.

use std::ops::Range;

use half::f16;
use half::slice::HalfFloatSliceExt;

use crate::base::error::Result;
use crate::device::panels::{Element, GROUP, LANES, Line, Lines};
use crate::device::threads::Disjoint;
use crate::device::{CacheSize, Place, check_saved_size};
use crate::weights::layer_spec::AttentionSpec;

/// Attention is split along the context at multiples of this, whatever the rows or threads.
pub const SEGMENT: usize = 256;
/// The most numbers in one position's keys for which [`element_of`] spends twice the memory.
const WIDEST_IN_F32: usize = 1024;

/// `[sequence][kv head][segment]`, each a segment's keys and then its values.
pub struct Cache {
    lines: Lines,
    layout: CacheLayout,
}

/// The cache while several threads store into it.
pub struct CacheWriter<'a> {
    lines: Disjoint<'a, Line>,
    layout: CacheLayout,
}

#[derive(Clone, Copy)]
struct CacheLayout {
    element: Element,
    kv_heads: usize,
    head_dim: usize,
    segments: usize,
}

/// One KV head's segment. Keys are a `[positions, head_dim]` matrix and values its transpose.
pub struct Segment<'a> {
    keys: &'a [Line],
    values: &'a [Line],
    layout: CacheLayout,
}

/// A cache is f16. But scores that are not scaled down, as Gemma 4's, are large enough for the rounding of
/// the keys to move the logits, so there a narrow cache is f32.
pub fn element_of(spec: &AttentionSpec) -> Element {
    let is_sensitive = spec.scale >= 1.0 && spec.kv_heads * spec.head_dim <= WIDEST_IN_F32;
    if is_sensitive { Element::F32 } else { Element::F16 }
}

impl Cache {
    pub fn new(spec: &AttentionSpec, size: CacheSize) -> Result<Self> {
        let CacheSize { sequences, positions } = size;
        let AttentionSpec { kv_heads, head_dim, .. } = *spec;
        let segments = positions.div_ceil(SEGMENT);
        let layout = CacheLayout { element: element_of(spec), kv_heads, head_dim, segments };
        let count = sequences * kv_heads * segments * layout.segment_lines();
        Ok(Self { lines: Lines::zeroed(count.max(1))?, layout })
    }

    /// The segment that holds `place`.
    pub fn segment(&self, kv_head: usize, place: Place) -> Segment<'_> {
        let lines = &self.lines.get()[self.layout.lines_of(kv_head, place)];
        let (keys, values) = lines.split_at(self.layout.key_lines());
        Segment { keys, values, layout: self.layout }
    }

    pub fn writer(&mut self) -> CacheWriter<'_> {
        CacheWriter { lines: Disjoint::new(self.lines.get_mut()), layout: self.layout }
    }

    pub fn save(&self, end: Place) -> Vec<u8> {
        let bytes: &[u8] = bytemuck::cast_slice(self.lines.get());
        let mut saved = Vec::with_capacity(self.layout.runs(end).map(|run| run.len()).sum());
        self.layout.runs(end).for_each(|run| saved.extend_from_slice(&bytes[run]));
        saved
    }

    pub fn restore(&mut self, end: Place, mut saved: &[u8]) -> Result<()> {
        check_saved_size(saved, self.layout.runs(end).map(|run| run.len()).sum())?;
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(self.lines.get_mut());
        for run in self.layout.runs(end) {
            let (own, rest) = saved.split_at(run.len());
            bytes[run].copy_from_slice(own);
            saved = rest;
        }
        Ok(())
    }
}

impl CacheLayout {
    /// The runs of bytes that hold the positions before `end`.
    fn runs(self, end: Place) -> impl Iterator<Item = Range<usize>> {
        let of_head = move |kv_head| {
            (0..end.position).step_by(SEGMENT).flat_map(move |position| {
                let start = self.lines_of(kv_head, Place { position, ..end }).start;
                self.runs_of_segment(start, SEGMENT.min(end.position - position))
            })
        };
        (0..self.kv_heads).flat_map(of_head)
    }

    /// The same, for the first `count` positions of the segment that starts at a line.
    fn runs_of_segment(self, start: usize, count: usize) -> Vec<Range<usize>> {
        let (element, mut runs) = (self.element.bytes(), Vec::new());
        let mut add = |line: usize, first: usize, elements: usize| {
            let first = (start + line) * size_of::<Line>() + first * element;
            runs.push(first..first + elements * element);
        };
        for panel in 0..count / LANES {
            add(self.key_panel(panel), 0, self.head_dim * LANES);
        }
        if !count.is_multiple_of(LANES) {
            for dimension in 0..self.head_dim {
                add(self.key_panel(count / LANES), dimension * LANES, count % LANES);
            }
        }
        for panel in 0..self.head_dim.div_ceil(LANES) {
            add(self.key_lines(), panel * SEGMENT * LANES, count * LANES);
        }
        runs
    }

    /// Those that a panel of so many inputs takes.
    fn panel_lines(&self, inputs: usize) -> usize {
        inputs * self.element.bytes() * LANES / size_of::<Line>()
    }

    /// Where a panel of sixteen keys starts. Even and odd panels each form one stream.
    fn key_panel(&self, panel: usize) -> usize {
        panel % 2 * self.key_lines() / 2 + panel / 2 * self.panel_lines(self.head_dim)
    }

    fn key_lines(&self) -> usize {
        SEGMENT / LANES * self.panel_lines(self.head_dim)
    }

    fn segment_lines(&self) -> usize {
        self.key_lines() + self.head_dim.next_multiple_of(GROUP) / LANES * self.panel_lines(SEGMENT)
    }

    fn lines_of(&self, kv_head: usize, place: Place) -> Range<usize> {
        let segment = place.position / SEGMENT;
        assert!(segment < self.segments, "position {} is past the cache", place.position);
        let head = place.sequence * self.kv_heads + kv_head;
        let start = (head * self.segments + segment) * self.segment_lines();
        start..start + self.segment_lines()
    }
}

impl CacheWriter<'_> {
    /// # Safety
    /// No other thread may be storing for the same KV head.
    pub unsafe fn store(&self, kv_head: usize, place: Place, key: &mut [f32], value: &mut [f32]) {
        // Rows that may not see a position multiply its value by zero, so a value must be finite. Its NaN
        // moves to the key, which only the rows that do see it are scored against.
        if value.iter().any(|number| number.is_nan()) {
            value.fill(0.0);
            key.fill(f32::NAN);
        }
        for number in key.iter_mut().chain(value.iter_mut()) {
            *number = number.clamp(f16::MIN.to_f32(), f16::MAX.to_f32());
        }
        // SAFETY: the lines are this KV head's alone, which the caller has to itself.
        let lines = unsafe { self.lines.part(self.layout.lines_of(kv_head, place)) };
        let offset = place.position % SEGMENT;
        match self.layout.element {
            Element::F32 => self.write(lines, offset, key, value, <[f32]>::copy_from_slice),
            _ => self.write(lines, offset, key, value, <[f16]>::convert_from_f32_slice),
        }
    }

    fn write<T: bytemuck::Pod>(
        &self,
        segment: &mut [Line],
        offset: usize,
        key: &[f32],
        value: &[f32],
        narrow: impl Fn(&mut [T], &[f32]),
    ) {
        let (keys, values) = segment.split_at_mut(self.layout.key_lines());
        let panel = &mut keys[self.layout.key_panel(offset / LANES)..];
        let steps = bytemuck::cast_slice_mut::<Line, [T; LANES]>(panel);
        for (steps, key) in steps.chunks_mut(LANES).zip(key.chunks(LANES)) {
            let narrowed = &mut [T::zeroed(); LANES][..key.len()];
            narrow(narrowed, key);
            steps.iter_mut().zip(narrowed).for_each(|(step, key)| step[offset % LANES] = *key);
        }

        let panels = bytemuck::cast_slice_mut::<Line, [T; LANES]>(values).chunks_mut(SEGMENT);
        for (panel, value) in panels.zip(value.chunks(LANES)) {
            narrow(&mut panel[offset][..value.len()], value);
        }
    }
}

impl Segment<'_> {
    pub fn element(&self) -> Element {
        self.layout.element
    }

    /// The keys of the `group`th 32 positions.
    pub fn keys(&self, group: usize) -> [&[Line]; 2] {
        [2 * group, 2 * group + 1].map(|panel| &self.keys[self.layout.key_panel(panel)..])
    }

    /// The `group`th 32 dimensions of the values, from an even position on.
    pub fn values(&self, group: usize, position: usize) -> [&[Line]; 2] {
        [2 * group, 2 * group + 1]
            .map(|panel| &self.values[self.layout.panel_lines(panel * SEGMENT + position)..])
    }
}
