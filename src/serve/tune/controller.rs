//! Which load to try next, as a pure function of the trials so far.
//!
//! Concurrency comes first, steered by the time per output token with every slot kept busy. Then
//! comes the request rate, steered by the time to first token.

use serde::{Deserialize, Serialize};

/// A latency this far under its limit is close enough.
const SLACK: f64 = 0.1;
const LARGEST_STEP: f64 = 0.5;
/// A rate moves by at least the first, and has stopped moving when it is within the second of one
/// that was tried.
const SMALLEST_STEP: f64 = 0.05;
const SAME_RATE: f64 = 0.02;
const MOST_TRIALS: usize = 60;

/// In seconds. A limit that is left out is always met.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub ttft: Option<f64>,
    pub tpot: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Goal {
    pub limits: Limits,
    /// Lowest and highest. Equal bounds fix a value.
    pub concurrency: [usize; 2],
    pub request_rate: [f64; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Load {
    pub concurrency: usize,
    /// Requests a second. Absent when a new one is sent as soon as one ends.
    pub request_rate: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Trial {
    #[serde(flatten)]
    pub load: Load,
    pub ttft_seconds: f64,
    pub tpot_seconds: f64,
    pub tokens_per_second: f64,
    pub requests_per_second: f64,
}

impl Limits {
    fn tpot_holds(&self, trial: &Trial) -> bool {
        self.tpot.is_none_or(|limit| trial.tpot_seconds <= limit)
    }

    /// A trial with every slot kept busy has no rate, and its first tokens say nothing.
    pub fn hold(&self, trial: &Trial) -> bool {
        self.tpot_holds(trial)
            && (trial.load.request_rate.is_none()
                || self.ttft.is_none_or(|limit| trial.ttft_seconds <= limit))
    }
}

/// The share of a limit that is unused: negative when over it.
fn headroom(limit: Option<f64>, measured: f64) -> f64 {
    limit.map_or(f64::INFINITY, |limit| (limit - measured) / limit)
}

/// The value after these, each with its headroom, or none if the search is over.
fn steer(tried: &[(f64, f64)], [low, high]: [f64; 2], is_whole: bool) -> Option<f64> {
    let &(value, room) = tried.last()?;
    if (0.0..=SLACK).contains(&room) {
        return None;
    }
    let next = match tried.iter().rev().nth(1) {
        Some(&(before, room_before)) if (room_before < 0.0) != (room < 0.0) => {
            (before + value) / 2.0
        }
        _ if room.is_infinite() => high,
        _ => {
            let step = (value * (room.abs() / 2.0).min(LARGEST_STEP)).max(if is_whole {
                1.0
            } else {
                value * SMALLEST_STEP
            });
            value + step.copysign(room)
        }
    };
    let next = if is_whole { next.floor() } else { next }.clamp(low, high);
    let tolerance = if is_whole { 0.0 } else { SAME_RATE * next };
    tried.iter().all(|(earlier, _)| (earlier - next).abs() > tolerance).then_some(next)
}

pub fn next_load(goal: &Goal, trials: &[Trial]) -> Option<Load> {
    let Goal { limits, concurrency: [fewest, most], request_rate: [slowest, fastest] } = *goal;
    let busy = |concurrency| Some(Load { concurrency, request_rate: None });
    let Some(last) = trials.last() else {
        return busy(if limits.tpot.is_some() { fewest } else { most });
    };
    let paced = |concurrency, rate| Some(Load { concurrency, request_rate: Some(rate) });
    let by_tpot =
        |trial: &Trial| (trial.load.concurrency as f64, headroom(limits.tpot, trial.tpot_seconds));
    let (saturated, bounds) = (
        trials.iter().filter(|trial| trial.load.request_rate.is_none()),
        [fewest as f64, most as f64],
    );
    if trials.len() >= MOST_TRIALS {
        return None;
    }
    if last.load.request_rate.is_none() {
        if let Some(next) = steer(&trials.iter().map(by_tpot).collect::<Vec<_>>(), bounds, true) {
            return busy(next as usize);
        }
        let best = saturated
            .filter(|trial| limits.hold(trial))
            .map(|trial| trial.load.concurrency)
            .max()?;
        return paced(best, slowest);
    }

    // Arrivals can bunch up worse than steady load does. Then concurrency gives way, and the rate
    // starts again.
    let concurrency = last.load.concurrency;
    if !limits.tpot_holds(last)
        && let Some(lower) = steer(&[by_tpot(last)], bounds, true)
    {
        return paced(lower as usize, slowest);
    }
    // A queue takes longer to build up than a trial lasts, so no rate may pass what the engine
    // was seen to finish.
    let capacity = saturated
        .filter(|trial| trial.load.concurrency <= concurrency)
        .map(|trial| trial.requests_per_second);
    let ceiling = capacity.reduce(f64::max).unwrap_or(fastest).clamp(slowest, fastest);
    let by_ttft =
        trials.iter().filter(|trial| trial.load.concurrency == concurrency).filter_map(|trial| {
            let room = if limits.tpot_holds(trial) {
                headroom(limits.ttft, trial.ttft_seconds)
            } else {
                by_tpot(trial).1
            };
            Some((trial.load.request_rate?, room))
        });
    paced(concurrency, steer(&by_ttft.collect::<Vec<_>>(), [slowest, ceiling], false)?)
}

/// The paced trials that met the limits, the most load first.
pub fn candidates(limits: &Limits, trials: &[Trial]) -> Vec<Load> {
    let passed =
        trials.iter().filter(|trial| trial.load.request_rate.is_some() && limits.hold(trial));
    let mut loads: Vec<Load> = passed.map(|trial| trial.load).collect();
    loads.sort_by(|a, b| b.request_rate.unwrap_or(0.0).total_cmp(&a.request_rate.unwrap_or(0.0)));
    loads
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    const GOAL: Goal = Goal {
        limits: Limits { ttft: Some(0.5), tpot: Some(0.05) },
        concurrency: [1, 64],
        request_rate: [0.25, 100.0],
    };

    /// `latency` gives the time to first token and per token.
    fn search(goal: &Goal, mut latency: impl FnMut(f64, f64) -> (f64, f64)) -> Vec<Trial> {
        let mut trials = Vec::new();
        while let Some(load) = next_load(goal, &trials) {
            let (ttft_seconds, tpot_seconds) =
                latency(load.concurrency as f64, load.request_rate.unwrap_or(0.0));
            trials.push(Trial {
                load,
                ttft_seconds,
                tpot_seconds,
                tokens_per_second: 0.0,
                requests_per_second: 20.0,
            });
        }
        trials
    }

    fn linear(concurrency: f64, rate: f64) -> (f64, f64) {
        (0.1 + 0.1 * rate, 0.01 + 0.002 * concurrency)
    }

    #[test]
    fn concurrency_then_rate_end_within_a_tenth_under_their_limits() {
        let trials = search(&GOAL, linear);
        let best = candidates(&GOAL.limits, &trials)[0];
        assert!(
            (18..=20).contains(&best.concurrency)
                && (3.5..=4.0).contains(&best.request_rate.unwrap()),
            "{best:?}"
        );
        assert!(trials.is_sorted_by_key(|trial| trial.load.request_rate.is_some()));
    }

    #[test]
    fn a_step_is_half_the_deviation_capped_and_a_flip_goes_between() {
        let step = |tried: &[(f64, f64)]| steer(tried, [0.0, 100.0], false);
        assert_eq!(
            [step(&[(10.0, 0.4)]), step(&[(10.0, -0.4)]), step(&[(10.0, -9.0)])],
            [12.0, 8.0, 5.0].map(Some)
        );
        assert_eq!(
            [step(&[(10.0, 0.6), (13.0, -0.3)]), step(&[(10.0, 0.05)]), step(&[(100.0, 0.9)])],
            [Some(11.5), None, None]
        );
    }

    #[test]
    fn the_rate_starts_again_when_concurrency_has_to_fall() {
        let trials = search(&GOAL, |concurrency, rate| {
            (0.1, linear(concurrency, rate).1 * if rate > 1.0 { 1.5 } else { 1.0 })
        });
        let changes = trials.windows(2).filter(|pair| {
            pair[0].load.request_rate.is_some()
                && pair[0].load.concurrency != pair[1].load.concurrency
        });
        assert_eq!(
            changes
                .map(|pair| pair[1].load.request_rate)
                .reduce(|a, b| a.and(b).filter(|_| a == b)),
            Some(Some(0.25))
        );
    }

    #[test]
    fn fixed_values_left_out_limits_and_hopeless_limits() {
        let fixed = Goal { concurrency: [4, 4], request_rate: [2.0, 2.0], ..GOAL };
        assert_eq!(
            candidates(&GOAL.limits, &search(&fixed, linear)),
            [Load { concurrency: 4, request_rate: Some(2.0) }]
        );
        let limits = Limits { ttft: None, tpot: None };
        // The rate stops at what the engine was seen to finish.
        assert_eq!(
            candidates(&limits, &search(&Goal { limits, ..GOAL }, linear))[0],
            Load { concurrency: 64, request_rate: Some(20.0) }
        );
        assert_eq!(search(&GOAL, |_, _| (0.1, 1.0)).len(), 1);
        assert!(candidates(&GOAL.limits, &search(&GOAL, |_, _| (9.0, 0.001))).is_empty());
    }

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn noisy_curves_end_soon_within_bounds_and_near_the_answer(seed: u64) {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut noisy = |value: f64| value * (0.92 + 0.16 * random.f64());
            let trials = search(&GOAL, |concurrency, rate| {
                let (ttft, tpot) = linear(concurrency, rate);
                // A slow rate leaves most slots empty.
                (noisy(ttft), noisy(if rate > 0.0 { 0.8 * tpot } else { tpot }))
            });
            let best = candidates(&GOAL.limits, &trials)[0];
            prop_assert!(trials.len() < 45 && (14..=22).contains(&best.concurrency), "{trials:?}");
            prop_assert!((3.0..4.5).contains(&best.request_rate.unwrap()));
        }
    }
}
