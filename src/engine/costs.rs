//! What rows cost on this machine, measured as it runs.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::{Duration, Instant};

use super::Engine;
use crate::base::error::{Result, refuse};
use crate::decode::{Costs, MAX_ROUND};
use crate::device::{Draw, Place};
use crate::model::Model;
use crate::model::placement::{Plan, SPARE_POSITIONS};
use crate::sample::Sampler;

const _: () = assert!(MAX_ROUND <= SPARE_POSITIONS, "measuring runs a round past the context");
/// The row counts that are timed. The others lie between them.
const TIMED_ROWS: [usize; 8] = [1, 2, 3, 4, 6, 8, 12, MAX_ROUND];
/// Each is timed on this many layers. In all that is two or three plain steps.
const COST_SAMPLES: usize = 5;
/// On a GPU a sample runs this share of the layers, so that all samples come to about four steps.
const SPANS_ON_GPU: usize = 12;
/// A measurement taken while the machine was busy must not last for ever.
const COSTS_KEEP_FOR: Duration = Duration::from_secs(300);

/// Attention makes rows dearer as the context grows, so there is a table for each doubling.
#[derive(Default)]
pub struct MeasuredCosts(HashMap<u32, CostTable>);

pub struct CostTable {
    measured: Instant,
    /// A step with one row, two rows and so on, in plain steps.
    rows: [f32; MAX_ROUND],
    /// One layer for one row, in plain steps.
    layer: f32,
    step_seconds: f32,
}

/// A step of the model that several replies share.
#[derive(Clone, Copy, Debug)]
pub struct SharedStep {
    /// That are decoding.
    pub sequences: usize,
    /// That the step has whatever the next sequence drafts.
    pub rows: usize,
}

impl MeasuredCosts {
    pub fn forget_old(&mut self) {
        self.0.retain(|_, table| table.measured.elapsed() < COSTS_KEEP_FOR);
    }

    /// For the token at `position`. Measuring overwrites the first rows, so no round may be under way.
    pub fn at(
        &mut self,
        model: &mut Model,
        plan: &Plan,
        sequence: usize,
        position: usize,
    ) -> Result<&CostTable> {
        Ok(match self.0.entry(position.max(256).ilog2()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(CostTable::measure(
                model,
                plan,
                Place { sequence, position: position - 1 },
            )?),
        })
    }
}

impl Engine {
    /// The seconds of one whole step after `position` cached tokens, which the cache keeps.
    pub fn time_step(&mut self, position: usize, rows: usize, sampler: Sampler) -> Result<f64> {
        let model = &mut self.model;
        let draws: Vec<Draw> = (0..rows).map(|row| Draw { row, position, sampler }).collect();
        model.set_length(0, position);
        let start = Instant::now();
        model.start_rows(0, &vec![0; rows], Place { sequence: 0, position })?;
        model.forward(0..model.config().layers, 0..rows, &[])?;
        let drawn = model.draw(&draws)?;
        let seconds = start.elapsed().as_secs_f64();
        model.set_length(0, position);
        if drawn.contains(&None) {
            refuse!(
                "the model's logits are not numbers, so its times mean nothing. Check its weights and the device."
            );
        }
        Ok(seconds)
    }
}

impl CostTable {
    /// Times throwaway rows from `place` on. Row counts take turns, so that a change in the
    /// machine's load hits all alike. Each runs other layers, whose weights are cold: one on the
    /// CPU, and a few on a GPU, since one takes little longer there than waiting for it.
    fn measure(model: &mut Model, plan: &Plan, place: Place) -> Result<Self> {
        let layers = model.config().layers;
        let mean_layer = plan.layer_bytes.iter().sum::<u64>() as f32 / layers as f32;
        let mut samples = [[0.0; COST_SAMPLES]; TIMED_ROWS.len()];
        for turn in 0..COST_SAMPLES * TIMED_ROWS.len() {
            let (sample, index) = (turn / TIMED_ROWS.len(), turn % TIMED_ROWS.len());
            let span = match model.host_layers() {
                0 => {
                    let length = layers.div_ceil(SPANS_ON_GPU);
                    let first = turn % (layers / length) * length;
                    first..first + length
                }
                on_host => turn % on_host..turn % on_host + 1,
            };
            // The layers of one file can differ in type, and so in size.
            let size = plan.layer_bytes[span.clone()].iter().sum::<u64>() as f32 / mean_layer;
            model.start_rows(0, &[0; MAX_ROUND][..TIMED_ROWS[index]], place)?;
            let start = Instant::now();
            model.forward(span, 0..TIMED_ROWS[index], &[])?;
            model.device().wait()?;
            samples[index][sample] = start.elapsed().as_secs_f32() / size;
            model.set_length(place.sequence, place.position);
        }
        // Noise only ever adds time, so a low sample is nearer the truth than the middle one.
        let times = lower_hull(samples.map(|mut samples| {
            samples.sort_by(f32::total_cmp);
            samples[1].max(f32::MIN_POSITIVE)
        }));
        let layers_per_step = layers as f32 + model.config().output_size_in_layers();
        Ok(Self {
            measured: Instant::now(),
            rows: times.map(|time| time / times[0]),
            layer: layers_per_step.recip(),
            step_seconds: times[0] * layers_per_step,
        })
    }

    /// The costs, and the seconds that their unit stands for. In a shared step the unit is what one
    /// token of that step costs. Sharing makes tokens cheap and leaves fewer free rows, so the gate
    /// drafts less as the batch grows.
    pub fn costs(&self, probes: Vec<f32>, shared: Option<SharedStep>) -> (Costs, f32) {
        let SharedStep { sequences, rows } = shared.unwrap_or(SharedStep { sequences: 1, rows: 1 });
        // Past the table, arithmetic is the limit, so no row is cheaper than the mean of those in it.
        let last = self.rows[MAX_ROUND - 1];
        let slope = (last - self.rows[MAX_ROUND - 2]).max(last / MAX_ROUND as f32);
        let step = |rows: usize| {
            self.rows[rows.min(MAX_ROUND) - 1] + slope * rows.saturating_sub(MAX_ROUND) as f32
        };
        let token = step(sequences) / sequences as f32;
        let costs = Costs {
            rows: std::array::from_fn(|drafts| 1.0 + (step(rows + drafts) - step(rows)) / token),
            layer: self.layer / token,
            probes: probes.iter().map(|probe| probe / token).collect(),
        };
        (costs, self.step_seconds * token)
    }
}

/// A time for every row count, from those of [`TIMED_ROWS`]. Fewer rows never take longer, and the
/// next row is never cheaper than the last. A time that breaks either rule is noise, and would
/// otherwise end every chain of drafts at its row.
fn lower_hull(times: [f32; TIMED_ROWS.len()]) -> [f32; MAX_ROUND] {
    let points: Vec<(usize, f32)> = TIMED_ROWS.into_iter().zip(times).collect();
    std::array::from_fn(|index| {
        let rows = index + 1;
        let mut lowest = f32::INFINITY;
        for &(to, end) in points.iter().filter(|point| point.0 >= rows) {
            lowest = lowest.min(end);
            for &(from, start) in points.iter().filter(|point| point.0 <= rows && point.0 < to) {
                lowest =
                    lowest.min(start + (end - start) * (rows - from) as f32 / (to - from) as f32);
            }
        }
        lowest
    })
}

#[test]
fn a_slow_sample_does_not_make_its_row_dear() {
    let smoothed = lower_hull([1.3, 1.0, 1.9, 1.2, 1.5, 2.1, 3.3, 4.9]);
    let wanted = [1.0, 1.0, 1.1, 1.2, 1.35, 1.5, 1.8, 2.1, 2.4, 2.7, 3.0, 3.3, 3.7, 4.1, 4.5, 4.9];
    crate::testing::assert_close(&smoothed, &wanted, 1e-5);
}

#[test]
fn a_draft_is_dearer_the_more_sequences_share_the_step() {
    let table = |rows| CostTable { measured: Instant::now(), rows, layer: 0.03, step_seconds: 1.0 };
    let one_more = |table: &CostTable, sequences| {
        table.costs(Vec::new(), Some(SharedStep { sequences, rows: sequences })).0.rows[1] - 1.0
    };
    let usual = table(lower_hull([1.0, 1.0, 1.1, 1.2, 1.5, 1.9, 2.7, 3.5]));
    crate::testing::assert_close(
        &[1, 2, 4, 16].map(|count| one_more(&usual, count)),
        &[0.0, 0.2, 0.5, 1.0],
        1e-3,
    );
    assert_eq!(one_more(&table([1.0; MAX_ROUND]), MAX_ROUND), 1.0);
}
