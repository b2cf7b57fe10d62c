//! The real model and heads as the decoder's [`Target`], with their costs on this machine.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::Engine;
use crate::backend::Place;
use crate::decode::{Costs, MAX_ROUND, Target};
use crate::draft::{Guess, Heads, Probe};
use crate::error::Result;
use crate::model::Model;
use crate::model::sampling::Sampler;
use crate::watch::Watch;

/// Each row count is timed on this many layers. In all that is about two plain steps.
const COST_SAMPLES: usize = 6;
/// A measurement taken while the machine was busy must not last for ever.
const COSTS_KEEP_FOR: Duration = Duration::from_secs(300);

/// Attention makes rows dearer as the context grows, so there is a table for each doubling.
#[derive(Default)]
pub struct MeasuredCosts(HashMap<u32, (Instant, Costs)>);

pub struct Session<'a> {
    model: &'a mut Model,
    heads: &'a mut Heads,
    costs: &'a mut MeasuredCosts,
    sampler: Sampler,
    watch: &'a Watch,
}

impl<'a> Session<'a> {
    /// The engine's tokenizer is handed back too, since the session borrows the rest.
    pub fn new(
        engine: &'a mut Engine,
        sampler: Sampler,
        watch: &'a Watch,
    ) -> (Self, &'a crate::text::Tokenizer) {
        let Engine { model, heads, costs, tokenizer, .. } = engine;
        model.taps = heads.taps();
        costs.0.retain(|_, (measured, _)| measured.elapsed() < COSTS_KEEP_FOR);
        (Self { model, heads, costs, sampler, watch }, tokenizer)
    }

    pub fn prefill(&mut self, prompt: &[u32]) -> Result<usize> {
        self.model.prefill(prompt, self.watch)
    }

    /// Times throwaway rows after the cached positions. Row counts take turns, so that a change in
    /// the machine's load hits all alike, and each runs another layer, whose weights are cold.
    fn measure_costs(&mut self, length: usize) -> Result<Costs> {
        let layers = self.layers();
        let mut samples = [[0.0; COST_SAMPLES]; MAX_ROUND];
        let mut probes = vec![f32::INFINITY; self.heads.depths.len()];
        for sample in 0..COST_SAMPLES {
            for (index, samples) in samples.iter_mut().enumerate() {
                (0..=index).try_for_each(|row| self.start_row(row, 0, length + row))?;
                let start = Instant::now();
                self.run_layer((sample * MAX_ROUND + index) % layers, 0..index + 1)?;
                samples[sample] = start.elapsed().as_secs_f32();
                self.model.set_length(0, length);
            }
            for (head, fastest) in probes.iter_mut().enumerate().filter(|_| sample % 3 == 2) {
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

impl Target for Session<'_> {
    fn layers(&self) -> usize {
        self.model.config().layers
    }

    fn start_row(&mut self, row: usize, token: u32, position: usize) -> Result<()> {
        self.model.start_row(row, token, Place { sequence: 0, position })
    }

    fn run_layer(&mut self, layer: usize, rows: Range<usize>) -> Result<()> {
        self.watch.check()?;
        self.model.forward(layer..layer + 1, rows)
    }

    fn probe(&mut self, head: usize, row: usize, context: &[u32]) -> Option<Guess> {
        let (model, sampler) = (&*self.model, &self.sampler);
        self.heads.probe(
            head,
            &Probe { model, row, hidden: model.backend().hidden(row), context, sampler },
        )
    }

    fn logits(&mut self, rows: Range<usize>) -> Result<&[f32]> {
        self.model.logits(&rows.collect::<Vec<_>>())
    }

    fn keep(&mut self, row: usize, length: usize) {
        self.model.set_length(0, length);
        self.heads.restart_chain(&self.model.states(row));
    }

    fn costs(&mut self, position: usize) -> Result<Costs> {
        let band = position.max(256).ilog2();
        if !self.costs.0.contains_key(&band) {
            let costs = self.measure_costs(position - 1)?;
            self.costs.0.insert(band, (Instant::now(), costs));
        }
        Ok(self.costs.0[&band].1.clone())
    }
}

#[test]
fn a_slow_sample_does_not_make_its_row_dear() {
    let smoothed = without_spikes([1.3, 1.0, 1.9, 1.2, 1.3, 1.5, 1.8, 2.2]);
    crate::testing::assert_close(&smoothed, &[1.0, 1.0, 1.1, 1.2, 1.3, 1.5, 1.8, 2.2], 1e-6);
}
