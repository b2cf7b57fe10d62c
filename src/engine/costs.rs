//! What rows and probes cost on this machine, measured as it runs.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::session::Session;
use crate::base::error::Result;
use crate::decode::{Costs, MAX_ROUND, Target};
use crate::model::placement::SPARE_POSITIONS;

const _: () = assert!(MAX_ROUND <= SPARE_POSITIONS, "measuring runs a round past the context");

/// Each row count is timed on this many layers. In all that is about two plain steps.
const COST_SAMPLES: usize = 6;
const CROWDED_ROWS: usize = 32;
/// A measurement taken while the machine was busy must not last for ever.
const COSTS_KEEP_FOR: Duration = Duration::from_secs(300);

/// Attention makes rows dearer as the context grows, so there is a table for each doubling.
#[derive(Default)]
pub struct MeasuredCosts(HashMap<u32, Table>);

struct Table {
    measured: Instant,
    alone: Costs,
    /// What a row costs, in plain steps, among so many that arithmetic is the limit.
    crowded_row: f32,
}

/// The others that share a step of the model.
#[derive(Clone, Copy, Debug)]
pub struct Crowd {
    /// That are decoding, this one included.
    pub sequences: usize,
    /// That the step has whatever this sequence drafts.
    pub rows: usize,
}

impl MeasuredCosts {
    pub fn forget_old(&mut self) {
        self.0.retain(|_, table| table.measured.elapsed() < COSTS_KEEP_FOR);
    }
}

impl Session<'_> {
    /// Measuring overwrites the first rows, so no round may be under way.
    pub(super) fn costs_in_seat(&mut self, position: usize) -> Result<Costs> {
        let band = position.max(256).ilog2();
        if !self.costs.0.contains_key(&band) {
            let (alone, crowded_row) =
                (self.measure_costs(position - 1)?, self.measure_crowded_row()?);
            self.costs.0.insert(band, Table { measured: Instant::now(), alone, crowded_row });
        }
        let Table { alone, crowded_row, .. } = &self.costs.0[&band];
        Ok(self
            .seat
            .crowd
            .map_or_else(|| alone.clone(), |crowd| in_crowd(alone, *crowded_row, crowd)))
    }

    /// On the MLP alone, since that needs no room in the cache.
    fn measure_crowded_row(&mut self) -> Result<f32> {
        let mut fastest = [f32::INFINITY; 2];
        for turn in 0..COST_SAMPLES {
            let start = Instant::now();
            self.model.rehearse_mlp(turn % self.layers(), [1, CROWDED_ROWS][turn % 2])?;
            fastest[turn % 2] = fastest[turn % 2].min(start.elapsed().as_secs_f32());
        }
        Ok(fastest[1] / fastest[0].max(f32::MIN_POSITIVE) / CROWDED_ROWS as f32)
    }

    /// Times throwaway rows after the cached positions. Row counts take turns, so that a change in
    /// the machine's load hits all alike. On the CPU each runs another layer, whose weights are
    /// cold. A GPU runs them all, since one layer takes little longer there than waiting for it.
    fn measure_costs(&mut self, length: usize) -> Result<Costs> {
        let (layers, cpu_layers) = (self.layers(), self.model.host_layers());
        let span =
            |turn: usize| turn.checked_rem(cpu_layers).map_or(0..layers, |layer| layer..layer + 1);
        let mut samples = [[0.0; COST_SAMPLES]; MAX_ROUND];
        let mut probes = vec![f32::INFINITY; self.heads.depths().len()];
        for sample in 0..COST_SAMPLES {
            for (index, samples) in samples.iter_mut().enumerate() {
                (0..=index).try_for_each(|row| self.start_row(row, 0, length + row))?;
                let (start, span) = (Instant::now(), span(sample * MAX_ROUND + index));
                span.clone().try_for_each(|layer| self.run_layer(layer, 0..index + 1))?;
                self.model.device().wait()?;
                samples[sample] = start.elapsed().as_secs_f32() / span.len() as f32;
                self.model.set_length(self.seat.sequence, length);
            }
            for (head, fastest) in probes.iter_mut().enumerate().filter(|_| sample % 2 == 1) {
                let start = Instant::now();
                self.probe(head, 0, &[0, 0]);
                *fastest = fastest.min(start.elapsed().as_secs_f32());
            }
        }
        // Noise only ever adds time, so a low sample is nearer the truth than the middle one.
        let times = without_spikes(samples.map(|mut samples| {
            samples.sort_by(f32::total_cmp);
            samples[1].max(f32::MIN_POSITIVE)
        }));
        let layers_per_step = layers as f32 + self.model.config().output_size_in_layers();
        Ok(Costs {
            rows: times.map(|time| time / times[0]),
            layer: layers_per_step.recip(),
            probes: probes.iter().map(|time| time / (times[0] * layers_per_step)).collect(),
        })
    }
}

/// Fewer rows never take longer, and the next row is never cheaper than the last. A time that
/// breaks either rule is noise, and would otherwise end every chain of drafts at its row.
fn without_spikes(times: [f32; MAX_ROUND]) -> [f32; MAX_ROUND] {
    std::array::from_fn(|at| {
        let chord = |from: usize, to: usize| {
            times[from] + (times[to] - times[from]) * (at - from) as f32 / (to - from) as f32
        };
        let chords = (0..at).flat_map(|from| (at + 1..MAX_ROUND).map(move |to| chord(from, to)));
        chords.chain(times[at..].iter().copied()).fold(f32::INFINITY, f32::min)
    })
}

/// Costs in a shared step, where the unit is what one token of that step costs. Sharing makes tokens
/// cheap and leaves fewer free rows, so the gate drafts less as the batch grows.
fn in_crowd(alone: &Costs, crowded_row: f32, Crowd { sequences, rows }: Crowd) -> Costs {
    // Rows can be nearly free to the end of the table, and still cost their arithmetic past it.
    let slope = ((alone.rows[MAX_ROUND - 1] - alone.rows[MAX_ROUND - 3]) / 2.0).max(crowded_row);
    let step = |rows: usize| {
        alone.rows[rows.min(MAX_ROUND) - 1] + slope * rows.saturating_sub(MAX_ROUND) as f32
    };
    let token = step(sequences) / sequences as f32;
    Costs {
        rows: std::array::from_fn(|drafts| 1.0 + (step(rows + drafts) - step(rows)) / token),
        layer: alone.layer / token,
        probes: alone.probes.iter().map(|probe| probe / token).collect(),
    }
}

#[test]
fn a_slow_sample_does_not_make_its_row_dear() {
    let smoothed = without_spikes([1.3, 1.0, 1.9, 1.2, 1.3, 1.5, 1.8, 2.2]);
    crate::testing::assert_close(&smoothed, &[1.0, 1.0, 1.1, 1.2, 1.3, 1.5, 1.8, 2.2], 1e-6);
}

#[test]
fn a_draft_is_dearer_the_more_sequences_share_the_step() {
    let alone =
        Costs { rows: [1.0, 1.0, 1.1, 1.2, 1.3, 1.5, 1.7, 1.9], layer: 0.03, probes: vec![0.01] };
    let one_more =
        |sequences| in_crowd(&alone, 0.01, Crowd { sequences, rows: sequences }).rows[1] - 1.0;
    crate::testing::assert_close(&[1, 2, 4, 16].map(one_more), &[0.0, 0.2, 0.333, 0.914], 1e-3);
    let flat = Costs { rows: [1.0; MAX_ROUND], ..alone.clone() };
    assert_eq!(in_crowd(&flat, 0.125, Crowd { sequences: 8, rows: 8 }).rows[1], 2.0);
}
