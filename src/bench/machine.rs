//! How close plain decoding comes to the machine's memory bandwidth, and what more rows cost.

use serde::Serialize;

use super::expectation::{Expectation, expectations};
use crate::base::error::{Result, refuse};
use crate::base::hardware;
use crate::base::watch::{Unit, Watch};
use crate::decode::MAX_ROUND;
use crate::device::BANDWIDTH_TEST_BYTES;
use crate::engine::Engine;
use crate::sample::Sampler;

#[derive(Serialize)]
pub struct MachineReport {
    pub processor: String,
    pub device: String,
    pub read_gigabytes_per_second: Summary,
    pub steps_per_second: Summary,
    /// The weights and cache that a step reads, over what the machine could read in that time.
    pub bandwidth_share: Summary,
    /// The time of a step with one row, two rows and so on, over the time with one.
    pub row_costs: Vec<Summary>,
    pub expected_speedups: Vec<Expectation>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Summary {
    pub median: f64,
    pub range: [f64; 2],
}

impl Summary {
    fn of(values: impl Iterator<Item = f64>) -> Self {
        let mut values: Vec<f64> = values.collect();
        values.sort_by(f64::total_cmp);
        Self { median: values[values.len() / 2], range: [values[0], values[values.len() - 1]] }
    }
}

/// Times whole steps after `position` cached tokens. Each ratio comes from neighbouring timings.
pub fn measure(
    engine: &mut Engine,
    position: usize,
    repeats: usize,
    watch: &Watch,
) -> Result<MachineReport> {
    if !(1..=engine.context()).contains(&position) {
        refuse!("position {position} is outside the context. Use 1 to {}.", engine.context());
    }
    let vocab_size = engine.model().config().vocab_size;
    let step_bytes = engine.plan().step_bytes_at(position) as f64;
    let filler: Vec<u32> = (0..position).map(|index| (index % vocab_size) as u32).collect();
    engine.parts().model.prefill(0, &filler, watch)?;

    let mut trials = Vec::new();
    for repeat in 0..repeats {
        watch.report("Timing", repeat as u64, repeats as u64, Unit::Steps)?;
        let bandwidth = engine.model().slowest_device().read_bandwidth(BANDWIDTH_TEST_BYTES)?;
        let steps = (1..=MAX_ROUND).map(|rows| engine.time_step(position, rows, Sampler::GREEDY));
        trials.push((bandwidth, steps.collect::<Result<Vec<f64>>>()?));
    }
    let summary = |value: &dyn Fn(f64, &[f64]) -> f64| {
        Summary::of(trials.iter().map(|(read, steps)| value(*read, steps)))
    };
    let row_costs: Vec<Summary> =
        (0..MAX_ROUND).map(|index| summary(&|_, steps| steps[index] / steps[0])).collect();
    let medians: Vec<f64> = row_costs.iter().map(|cost| cost.median).collect();
    Ok(MachineReport {
        processor: hardware::processor_name(),
        device: engine.device(),
        read_gigabytes_per_second: summary(&|read, _| read / 1e9),
        steps_per_second: summary(&|_, steps| steps[0].recip()),
        bandwidth_share: summary(&|read, steps| step_bytes / steps[0] / read),
        row_costs,
        expected_speedups: expectations(&medians),
    })
}
