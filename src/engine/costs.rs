//! What rows cost on this machine, learned from the steps that run anyway.
//!
//! A step reads the weights once, and does arithmetic for each row. The two overlap, so the time of
//! `r` rows follows `cbrt(1 + (a * r)^3)`, where `a` is one row's arithmetic over the reading. With
//! experts, more rows also read more weights, so the 1 grows with them.
//!
//! Two steps in a row, with different counts of rows, give one measurement of `a`. The machine's
//! load is about the same for both, so it cancels, and the median drops the pairs where it was not.

use std::collections::BTreeMap;
use std::time::Instant;

use super::Engine;
use crate::base::error::{Result, refuse};
use crate::base::recent::Recent;
use crate::base::watch::Watch;
use crate::decode::Costs;
use crate::device::{Draw, Place};
use crate::model::placement::Plan;
use crate::model::{Model, Wanted};
use crate::sample::Sampler;

/// `a` before anything is measured. Processors have given 0.1 to 0.5.
const CPU_ARITHMETIC: f32 = 0.3;
const GPU_ARITHMETIC: f32 = 0.05;
/// From here on, each row costs nearly a whole step.
const MOST_ARITHMETIC: f32 = 4.0;
const MEASUREMENTS: usize = 48;
/// Where rows seem too dear, nothing is drafted and so nothing is measured. What was learned then
/// fades after each run of this many steps.
const STEPS_UNTIL_FADING: usize = 12;

pub struct LearnedCosts {
    arithmetic: Recent,
    reading: WeightsRead,
    /// What one token reads of each layer, over the mean.
    relative_sizes: Vec<f32>,
    /// One layer for one row, in plain steps.
    layer: f32,
    /// What a plain step would have taken in place of the latest step.
    step_seconds: Option<f32>,
    previous: Option<Timing>,
    unmeasured_steps: usize,
    /// Those of the step under way.
    passes: Vec<TimedLayer>,
}

/// How the weights that a step reads grow with its rows.
#[derive(Clone, Copy, Default)]
struct WeightsRead {
    /// Of what one token reads.
    share_in_experts: f32,
    /// The chance that a token does not use a given expert.
    chance_unused: f32,
}

/// One layer, run for some rows.
pub struct TimedLayer {
    pub rows: usize,
    /// Scaled to a layer of the mean size. Absent on a GPU, which runs behind the program.
    pub seconds: Option<f32>,
}

/// How long some rows took, in any unit that all timings share.
#[derive(Clone, Copy)]
struct Timing {
    rows: usize,
    seconds: f32,
}

/// A step of the model that several replies share.
#[derive(Clone, Copy, Debug)]
pub struct SharedStep {
    /// That are decoding.
    pub sequences: usize,
    /// That the step has whatever the next sequence drafts.
    pub rows: usize,
}

impl SharedStep {
    pub const ALONE: Self = Self { sequences: 1, rows: 1 };
}

impl LearnedCosts {
    pub fn of(model: &Model, plan: &Plan) -> Self {
        let prior = if model.host_layers() == 0 { GPU_ARITHMETIC } else { CPU_ARITHMETIC };
        let layers: Vec<u64> = plan.layer_sizes.iter().map(|layer| layer.read_by_token()).collect();
        let step_bytes = plan.step_bytes_at(0).max(layers.iter().sum());
        let mut costs = Self::new(prior, &layers, step_bytes);
        if let Some(experts) = model.config().layers.iter().find_map(|layer| layer.experts()) {
            let in_experts: u64 = plan.layer_sizes.iter().map(|layer| layer.used_experts).sum();
            costs.reading = WeightsRead {
                share_in_experts: in_experts as f32 / step_bytes as f32,
                chance_unused: 1.0 - experts.used as f32 / experts.count as f32,
            };
        }
        costs
    }

    /// `layers` and `step_bytes` are what one token reads.
    fn new(prior: f32, layers: &[u64], step_bytes: u64) -> Self {
        let mean = layers.iter().sum::<u64>() as f32 / layers.len() as f32;
        Self {
            arithmetic: Recent::new(prior, MEASUREMENTS),
            reading: WeightsRead::default(),
            relative_sizes: layers.iter().map(|&bytes| bytes as f32 / mean).collect(),
            layer: mean / step_bytes as f32,
            step_seconds: None,
            previous: None,
            unmeasured_steps: 0,
            passes: Vec::new(),
        }
    }

    pub fn start_step(&mut self) {
        self.passes.clear();
    }

    pub fn add_pass(&mut self, pass: TimedLayer) {
        self.passes.push(pass);
    }

    pub fn relative_size(&self, layer: usize) -> f32 {
        self.relative_sizes[layer]
    }

    /// Learns from a whole step, on which the model spent `seconds`. Returns
    /// what a plain step would have taken in its place.
    pub fn end_step(&mut self, seconds: f32) -> f32 {
        let (layers, reading) = (self.relative_sizes.len(), self.reading);
        self.unmeasured_steps += 1;
        for timing in self.timings(seconds) {
            let previous = self.previous.replace(timing);
            if let Some(measured) =
                previous.and_then(|previous| reading.arithmetic_of(previous, timing))
            {
                self.arithmetic.push(measured);
                self.unmeasured_steps = 0;
            }
        }
        let rows = self.passes.last().map_or(1, |top| top.rows);
        if rows == 1 && self.unmeasured_steps >= STEPS_UNTIL_FADING {
            self.arithmetic.fade();
            self.unmeasured_steps = 0;
        }
        let arithmetic = self.arithmetic.median();
        let in_layers: f32 =
            self.passes.iter().map(|pass| reading.step_cost(arithmetic, pass.rows)).sum();
        let output = (1.0 - layers as f32 * self.layer) * reading.step_cost(arithmetic, rows);
        *self.step_seconds.insert(seconds / (self.layer * in_layers + output))
    }

    /// One for each count of rows that the step's layers ran with.
    fn timings(&self, step_seconds: f32) -> Vec<Timing> {
        let mut by_rows: BTreeMap<usize, Vec<f32>> = BTreeMap::new();
        for pass in &self.passes {
            by_rows.entry(pass.rows).or_default().extend(pass.seconds);
        }
        let is_even = by_rows.len() == 1;
        let is_timed = self.passes.iter().any(|pass| pass.seconds.is_some());
        let timing = |(rows, mut times): (usize, Vec<f32>)| {
            if !is_timed {
                return is_even.then_some(Timing { rows, seconds: step_seconds });
            }
            // Noise only ever adds time, so a low sample is nearer the truth than the middle one.
            times.sort_by(f32::total_cmp);
            times.get(times.len() / 4).map(|&seconds| Timing { rows, seconds })
        };
        by_rows.into_iter().filter_map(timing).collect()
    }

    /// In a shared step, the unit is what one token of that step costs. Sharing makes tokens cheap
    /// and leaves fewer free rows, so the gate drafts less as the batch grows.
    pub fn costs(&self, probes: Vec<f32>, shared: SharedStep) -> Costs {
        let (arithmetic, token) = (self.arithmetic.median(), self.token_cost(shared));
        let with_drafts = |drafts| self.reading.step_cost(arithmetic, shared.rows + drafts);
        Costs {
            rows: std::array::from_fn(|drafts| {
                1.0 + (with_drafts(drafts) - with_drafts(0)) / token
            }),
            layer: self.layer / token,
            probes: probes.iter().map(|probe| probe / token).collect(),
        }
    }

    /// The seconds that the unit of [`LearnedCosts::costs`] stands for, once a step has been timed.
    pub fn unit_seconds(&self, shared: SharedStep) -> Option<f32> {
        self.step_seconds.map(|seconds| seconds * self.token_cost(shared))
    }

    fn token_cost(&self, shared: SharedStep) -> f32 {
        self.reading.step_cost(self.arithmetic.median(), shared.sequences) / shared.sequences as f32
    }
}

impl WeightsRead {
    /// Over what one row reads, if rows pick their experts independently.
    fn of(self, rows: usize) -> f32 {
        let experts: f32 = (0..rows as i32).map(|earlier| self.chance_unused.powi(earlier)).sum();
        1.0 + self.share_in_experts * (experts - 1.0)
    }

    /// In plain steps.
    fn step_cost(self, arithmetic: f32, rows: usize) -> f32 {
        let cubed = |rows: usize| self.of(rows).powi(3) + (arithmetic * rows as f32).powi(3);
        (cubed(rows) / cubed(1)).cbrt()
    }

    /// The `a` at which [`WeightsRead::step_cost`] gives the ratio of these two times, or the nearest that it can.
    fn arithmetic_of(self, one: Timing, other: Timing) -> Option<f32> {
        let (few, many) = if one.rows < other.rows { (one, other) } else { (other, one) };
        if few.rows == many.rows || few.seconds <= 0.0 {
            return None;
        }
        let ratio = many.seconds / few.seconds;
        let room = (many.rows as f32).powi(3) - (ratio * few.rows as f32).powi(3);
        if room <= 0.0 {
            return Some(MOST_ARITHMETIC);
        }
        let beyond_reading = (ratio * self.of(few.rows)).powi(3) - self.of(many.rows).powi(3);
        Some((beyond_reading.max(0.0) / room).cbrt().min(MOST_ARITHMETIC))
    }
}

impl Engine {
    /// What a reply would be charged, with a probe for each head in order.
    pub fn costs_of_heads(&self) -> Costs {
        use crate::draft::Drafter;
        let step_bytes = self.loaded.plan.step_bytes.iter().sum::<u64>() as f32;
        let probes =
            self.heads().exits().into_iter().map(|exit| exit.probe_bytes as f32 / step_bytes);
        self.costs.costs(probes.collect(), SharedStep::ALONE)
    }

    /// The seconds of one whole step after `position` cached tokens, which the cache keeps.
    pub fn time_step(&mut self, position: usize, rows: usize, sampler: Sampler) -> Result<f64> {
        let model = &mut self.loaded.model;
        let draws: Vec<Draw> = (0..rows).map(|row| Draw { row, position, sampler }).collect();
        model.drop_drafts(0, position);
        let start = Instant::now();
        for row in 0..rows {
            // Rows with one token would all pick the same experts.
            let token = (row * 97 % model.config().vocab_size) as u32;
            model.start_draft(row, token, Place { sequence: 0, position: position + row })?;
        }
        model.forward(0..rows, Wanted::all(&[]), &Watch::default())?;
        let drawn = model.draw(&draws)?;
        let seconds = start.elapsed().as_secs_f64();
        model.drop_drafts(0, position);
        if drawn.contains(&None) {
            refuse!(
                "the model's logits are not numbers, so its times mean nothing. Check its weights and the device."
            );
        }
        Ok(seconds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::assert_close;

    const LAYERS: usize = 20;

    fn costs() -> LearnedCosts {
        LearnedCosts::new(CPU_ARITHMETIC, &[1; LAYERS], LAYERS as u64)
    }

    fn step_cost(arithmetic: f32, rows: usize) -> f32 {
        WeightsRead::default().step_cost(arithmetic, rows)
    }

    /// Runs a step on a machine with this `a`, where a plain step takes a second. `load` multiplies
    /// each layer's time. Returns the estimate of a plain step.
    fn step(costs: &mut LearnedCosts, a: f32, rows: usize, mut load: impl FnMut() -> f32) -> f32 {
        let times = [(); LAYERS].map(|()| load() * step_cost(a, rows) / LAYERS as f32);
        costs.start_step();
        times.iter().for_each(|&time| costs.add_pass(TimedLayer { rows, seconds: Some(time) }));
        costs.end_step(times.iter().sum())
    }

    fn cost_of_four_rows(costs: &LearnedCosts) -> f32 {
        costs.costs(Vec::new(), SharedStep::ALONE).rows[3]
    }

    #[test]
    fn one_number_describes_the_steps_that_were_measured_on_three_processors() {
        let measured = [
            (0.31, [1.06, 1.32, 2.00, 2.43]),
            (0.245, [1.06, 1.27, 1.60, 2.04]),
            (0.135, [1.00, 1.01, 1.11, 1.31]),
        ];
        for (arithmetic, times) in measured {
            assert_close(&[2, 4, 6, 8].map(|rows| step_cost(arithmetic, rows)), &times, 0.1);
        }
    }

    #[test]
    fn bursts_and_changes_of_load_do_not_move_what_is_learned() {
        for (seed, truth) in (0..20).zip([0.1, 0.5].into_iter().cycle()) {
            let (mut costs, mut random, mut load) = (costs(), fastrand::Rng::with_seed(seed), 1.0);
            for _ in 0..60 {
                if random.f32() < 0.2 {
                    load = 1.0 + 3.0 * random.f32();
                }
                let rows = random.usize(1..6);
                step(&mut costs, truth, rows, || load * if random.f32() < 0.4 { 6.0 } else { 1.0 });
            }
            assert_close(&[cost_of_four_rows(&costs)], &[step_cost(truth, 4)], 0.01);
            assert_close(&[step(&mut costs, truth, 5, || 1.0)], &[1.0], 0.01);
        }
    }

    #[test]
    fn rows_that_once_seemed_too_dear_are_tried_again() {
        let mut costs = costs();
        (0..100).for_each(|turn| _ = step(&mut costs, 3.0, 1 + turn % 2, || 1.0));
        assert!(cost_of_four_rows(&costs) > 3.5);
        (0..6 * STEPS_UNTIL_FADING).for_each(|_| _ = step(&mut costs, 0.1, 1, || 1.0));
        assert_close(&[cost_of_four_rows(&costs)], &[step_cost(CPU_ARITHMETIC, 4)], 1e-5);
    }

    #[test]
    fn rows_that_share_few_experts_are_dear_however_quick_the_arithmetic() {
        let reading = WeightsRead { share_in_experts: 0.6, chance_unused: 1.0 - 8.0 / 128.0 };
        assert_close(&[1, 2, 4].map(|rows| reading.step_cost(0.0, rows)), &[1.0, 1.56, 2.58], 0.01);
        let timing = |rows| Timing { rows, seconds: reading.step_cost(0.4, rows) };
        assert_close(&[reading.arithmetic_of(timing(1), timing(4)).unwrap()], &[0.4], 0.01);
    }

    #[test]
    fn a_gpus_whole_steps_are_enough_to_learn_from() {
        let mut costs = costs();
        for rows in [1, 8].repeat(5) {
            costs.start_step();
            (0..LAYERS).for_each(|_| costs.add_pass(TimedLayer { rows, seconds: None }));
            costs.end_step(step_cost(0.08, rows));
        }
        assert_close(&[cost_of_four_rows(&costs)], &[step_cost(0.08, 4)], 1e-3);
    }

    #[test]
    fn a_draft_is_dearer_the_more_sequences_share_the_step() {
        let one_more = |sequences| {
            costs().costs(Vec::new(), SharedStep { sequences, rows: sequences }).rows[1] - 1.0
        };
        assert_close(&[1, 2, 4, 16].map(one_more), &[0.06, 0.25, 0.68, 0.99], 0.01);
    }
}
