//! Attention, one row at a time.

use std::collections::HashMap;

use candle_core::{D, Tensor};
use candle_nn::ops::softmax;
use candle_nn::rotary_emb::rope_slow;

use super::{HOST, normed, row_tensor};
use crate::base::error::Result;
use crate::device::{AttentionStep, Buffer, KvCache, Place, SliceMut, check_saved_size};
use crate::weights::layer_spec::AttentionSpec;
use crate::weights::rope::Rope;

pub struct CandleKvCache {
    kv_heads: usize,
    head_dim: usize,
    by_sequence: HashMap<usize, Entries>,
}

/// Each is `[kv heads, positions, head_dim]`.
struct Entries {
    keys: Tensor,
    values: Tensor,
}

/// Norms and rotates `[heads, head_dim]`.
fn turned(
    heads: Tensor,
    norm: Option<&Buffer>,
    step: &AttentionStep,
    position: usize,
) -> candle_core::Result<Tensor> {
    let heads = match norm {
        Some(weight) => normed(&heads, weight, step.eps)?,
        None => heads,
    };
    let Some(rope) = step.spec.rope.as_ref().filter(|rope| rope.dimensions > 0) else {
        return Ok(heads);
    };
    let (sin, cos): (Vec<f32>, Vec<f32>) = Rope::new(rope).angles(position).unzip();
    let first = heads.narrow(1, 0, rope.dimensions)?.reshape((1, (), 1, rope.dimensions))?;
    let first = rope_slow(&first, &row_tensor(&cos)?, &row_tensor(&sin)?)?
        .reshape(((), rope.dimensions))?;
    let rest = heads.narrow(1, rope.dimensions, step.spec.head_dim - rope.dimensions)?;
    Tensor::cat(&[first, rest], 1)?.contiguous()
}

impl CandleKvCache {
    pub fn new(spec: &AttentionSpec) -> Self {
        Self { kv_heads: spec.kv_heads, head_dim: spec.head_dim, by_sequence: HashMap::new() }
    }

    fn store(
        &mut self,
        step: &AttentionStep,
        place: Place,
        heads: &Tensor,
    ) -> candle_core::Result<()> {
        let AttentionSpec { query_heads, kv_heads, .. } = *step.spec;
        let key =
            turned(heads.narrow(0, query_heads, kv_heads)?, step.k_norm, step, place.position)?;
        let mut value = heads.narrow(0, step.spec.first_value_head(), kv_heads)?;
        if step.spec.has_value_norm {
            let rms = (value.sqr()?.mean_keepdim(1)? + f64::from(step.eps))?.sqrt()?;
            value = value.broadcast_div(&rms)?;
        }
        let mut new = Entries { keys: key.unsqueeze(1)?, values: value.unsqueeze(1)? };
        if let Some(old) = self.by_sequence.get(&place.sequence).filter(|_| place.position > 0) {
            let after = |old: &Tensor, new: Tensor| {
                Tensor::cat(&[old.narrow(1, 0, place.position)?, new], 1)?.contiguous()
            };
            new = Entries {
                keys: after(&old.keys, new.keys)?,
                values: after(&old.values, new.values)?,
            };
        }
        self.by_sequence.insert(place.sequence, new);
        Ok(())
    }

    fn attend_row(
        &self,
        step: &AttentionStep,
        place: Place,
        last_seen: usize,
        heads: &Tensor,
    ) -> candle_core::Result<Tensor> {
        let AttentionSpec { query_heads, kv_heads, head_dim, scale, .. } = *step.spec;
        let queries = turned(heads.narrow(0, 0, query_heads)?, step.q_norm, step, place.position)?;
        let first = step.spec.first_visible(last_seen);
        let visible = |all: &Tensor| all.narrow(1, first, last_seen + 1 - first)?.contiguous();
        let Entries { keys, values } = &self.by_sequence[&place.sequence];
        // `[kv heads, query heads for each, positions]`
        let scores = queries.reshape((kv_heads, (), head_dim))?.matmul(&visible(keys)?.t()?)?;
        softmax(&(scores * f64::from(scale))?, D::Minus1)?.matmul(&visible(values)?)?.flatten_all()
    }
}

impl KvCache for CandleKvCache {
    fn attend(&mut self, step: &AttentionStep, qkv: SliceMut, mixed: SliceMut) -> Result<()> {
        let (qkv, mixed, count) = (qkv.host(), mixed.host(), step.rows.len());
        let places = &step.places[step.rows.clone()];
        let heads = Tensor::from_slice(qkv, (count, (), step.spec.head_dim), HOST)?;
        for (row, &place) in places.iter().enumerate().filter(|_| step.spec.stores_kv()) {
            self.store(step, place, &heads.get(row)?)?;
        }
        let last_seen = step.last_seen();
        for (row, mixed) in mixed.chunks_exact_mut(mixed.len() / count).enumerate() {
            let result =
                self.attend_row(step, places[row], last_seen[row].position, &heads.get(row)?)?;
            mixed.copy_from_slice(&result.to_vec1()?);
        }
        Ok(())
    }

    fn save(&self, end: Place) -> Result<Vec<u8>> {
        let Entries { keys, values } = &self.by_sequence[&end.sequence];
        let both = Tensor::stack(&[keys, values], 0)?.narrow(2, 0, end.position)?;
        Ok(bytemuck::pod_collect_to_vec(&both.flatten_all()?.to_vec1::<f32>()?))
    }

    fn restore(&mut self, end: Place, saved: &[u8]) -> Result<()> {
        let shape = [2, self.kv_heads, end.position, self.head_dim];
        check_saved_size(saved, shape.iter().product::<usize>() * size_of::<f32>())?;
        let both = Tensor::from_vec(bytemuck::pod_collect_to_vec::<u8, f32>(saved), &shape, HOST)?;
        self.by_sequence.insert(end.sequence, Entries { keys: both.get(0)?, values: both.get(1)? });
        Ok(())
    }
}
