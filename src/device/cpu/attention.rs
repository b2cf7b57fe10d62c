//! The first half of attention: norming and rotating the heads, and storing the keys and values.

use std::sync::{Arc, Mutex, PoisonError};

use super::cache::Cache;
use super::softmax::{self, Queries};
use crate::base::error::Result;
use crate::base::math::{inverse_rms, rms_norm};
use crate::device::threads::Disjoint;
use crate::device::{AttentionStep, Buffer, KvCache, Place, Processor, SliceMut};
use crate::weights::layer_spec::AttentionSpec;
use crate::weights::rope::{Rope, RopeSpec};

/// For fewer, storing is quicker than handing it to other cores.
const FEWEST_ROWS_TO_SHARE: usize = 4;

pub struct CpuKvCache {
    pub cache: Cache,
    pub processor: Processor,
    pub scratch: Arc<Mutex<Scratch>>,
}

#[derive(Default)]
pub struct Scratch {
    /// One for each rope that has been met.
    angles: Vec<Angles>,
    queries: Vec<f32>,
    softmax: softmax::Scratch,
}

/// For each row, the sines and cosines of its latest position, which every layer uses again.
struct Angles {
    spec: RopeSpec,
    rope: Rope,
    rows: Vec<RowAngles>,
}

#[derive(Clone, Default)]
struct RowAngles {
    position: Option<usize>,
    pairs: Vec<(f32, f32)>,
}

impl KvCache for CpuKvCache {
    fn attend(&mut self, step: &AttentionStep, qkv: SliceMut, mixed: SliceMut) -> Result<()> {
        let scratch = &mut *self.scratch.lock().unwrap_or_else(PoisonError::into_inner);
        let angles = step.spec.rope.as_ref().map(|rope| angles_of(&mut scratch.angles, rope, step));
        scratch.queries.resize(scratch.queries.len().max(mixed.len()), 0.0);
        let values = &mut scratch.queries[..mixed.len()];
        rotate_and_store(&self.processor, &mut self.cache, step, angles, qkv.host(), values);
        let queries = Queries { spec: step.spec, places: &step.last_seen(), values };
        queries.attend(&self.processor, &self.cache, &mut scratch.softmax, mixed.host());
        Ok(())
    }

    fn save(&self, end: Place) -> Result<Vec<u8>> {
        Ok(self.cache.save(end))
    }

    fn restore(&mut self, end: Place, saved: &[u8]) -> Result<()> {
        self.cache.restore(end, saved)
    }
}

fn angles_of<'a>(
    known: &'a mut Vec<Angles>,
    spec: &RopeSpec,
    step: &AttentionStep,
) -> &'a [RowAngles] {
    let index = known.iter().position(|own| own.spec == *spec).unwrap_or_else(|| {
        known.push(Angles { spec: spec.clone(), rope: Rope::new(spec), rows: Vec::new() });
        known.len() - 1
    });
    let Angles { rope, rows, .. } = &mut known[index];
    rows.resize(rows.len().max(step.rows.end), RowAngles::default());
    for row in step.rows.clone() {
        let position = step.places[row].position;
        if rows[row].position != Some(position) {
            rows[row] =
                RowAngles { position: Some(position), pairs: rope.angles(position).collect() };
        }
    }
    rows
}

/// A task takes whole KV heads. `queries` is `[kv head][row][sharing][head_dim]`.
fn rotate_and_store(
    processor: &Processor,
    cache: &mut Cache,
    step: &AttentionStep,
    angles: Option<&[RowAngles]>,
    qkv: &[f32],
    queries: &mut [f32],
) {
    let spec = step.spec;
    let AttentionSpec { query_heads, kv_heads, head_dim, scale, .. } = *spec;
    let per_head = queries.len() / kv_heads;
    let (cache, queries) = (cache.writer(), Disjoint::new(queries));
    let tasks = if step.rows.len() < FEWEST_ROWS_TO_SHARE { 1 } else { kv_heads };
    processor.run(tasks, &|task| {
        let mut key_and_value = vec![0.0; 2 * head_dim];
        let (key, value) = key_and_value.split_at_mut(head_dim);
        for kv_head in (task..kv_heads).step_by(tasks) {
            // SAFETY: each task takes its own KV heads.
            let own = unsafe { queries.part(kv_head * per_head..(kv_head + 1) * per_head) };
            let own = own.chunks_exact_mut(spec.sharing() * head_dim);
            let projected = qkv.chunks_exact(spec.projected_heads() * head_dim);
            for ((row, qkv), own) in step.rows.clone().zip(projected).zip(own) {
                let head = |index: usize| &qkv[index * head_dim..][..head_dim];
                let turn = |vector: &mut [f32], norm: Option<&Buffer>| {
                    if let Some(weight) = norm {
                        rms_norm(vector, weight.all().host(), step.eps);
                    }
                    if let Some(angles) = angles {
                        rotate(vector, &angles[row].pairs);
                    }
                };
                for (index, query) in
                    (kv_head * spec.sharing()..).zip(own.chunks_exact_mut(head_dim))
                {
                    query.copy_from_slice(head(index));
                    turn(query, step.q_norm);
                    query.iter_mut().for_each(|number| *number *= scale);
                }
                if !spec.stores_kv() {
                    continue;
                }
                key.copy_from_slice(head(query_heads + kv_head));
                turn(key, step.k_norm);
                value.copy_from_slice(head(spec.first_value_head() + kv_head));
                if spec.has_value_norm {
                    let factor = inverse_rms(value, step.eps);
                    value.iter_mut().for_each(|number| *number *= factor);
                }
                // SAFETY: as above.
                unsafe { cache.store(kv_head, step.places[row], key, value) };
            }
        }
    });
}

/// Checkpoints on the Hub pair each rotated dimension with the one half of their span away.
fn rotate(head: &mut [f32], angles: &[(f32, f32)]) {
    let (firsts, seconds) = head.split_at_mut(angles.len());
    for ((first, second), (sin, cos)) in firsts.iter_mut().zip(seconds).zip(angles) {
        (*first, *second) = (*first * cos - *second * sin, *second * cos + *first * sin);
    }
}
