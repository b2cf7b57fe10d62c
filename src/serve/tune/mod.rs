//! The most load that meets two latency limits, with early exit and without.

pub mod controller;
pub mod trial;

use std::path::Path;

use serde::{Deserialize, Serialize};

use self::controller::{Goal, Limits, Trial, candidates, next_load};
use self::trial::Workload;
use crate::base::error::{Error, Result, refuse};
use crate::base::files::read_versioned;
use crate::base::remedy::Remedy;
use crate::bench::compare::Side;
use crate::engine::Engine;
use crate::engine::request::{Drafting, Request};
use crate::load::LoadOptions;

const VERSION: u64 = 1;
pub const DEFAULT_TTFT: f64 = 0.5;
pub const DEFAULT_TPOT: f64 = 0.05;
pub const DEFAULT_RATES: [f64; 2] = [0.25, 1000.0];
pub const DEFAULT_PERCENTILE: f64 = 90.0;
pub const DEFAULT_REPLY_TOKENS: usize = 32;
/// If a fresh run misses the limits, the next lighter load is tried, up to this many in all.
const MOST_CONFIRMATIONS: usize = 4;

/// What `dssd serve --profile` applies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub version: u64,
    pub load: LoadOptions,
    /// These two are part of `load`, which does not save them itself.
    heads: Option<String>,
    context: Option<usize>,
    pub concurrency: usize,
    pub request_rate: f64,
    /// Absent if the full model carried more.
    pub drafting: Option<Drafting>,
    pub limits: Limits,
    pub percentile: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Search {
    pub trials: Vec<Trial>,
    /// The fresh run that met the limits.
    pub confirmed: Option<Trial>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Tuned {
    pub meets_limits: bool,
    /// The confirmed trial with the most load or, with none, the one that came closest.
    #[serde(flatten)]
    pub best: Trial,
    pub uses_early_exit: bool,
    pub limits: Limits,
    pub percentile: f64,
    pub early_exit: Search,
    pub full: Search,
}

/// `on_trial` is told of each trial, and whether it is a confirmation.
pub fn tune(
    engine: &mut Engine,
    goal: &Goal,
    workload: &Workload,
    on_trial: &mut dyn FnMut(Side, &Trial, bool),
) -> Result<Tuned> {
    let affordable = engine.affordable_sequences(goal.concurrency[1]);
    if goal.concurrency[0] > affordable {
        refuse!(
            Remedy::LowerConcurrency => "memory holds the cache of only {affordable} requests at once."
        );
    }
    let goal = Goal { concurrency: [goal.concurrency[0], affordable], ..*goal };
    // This warms the threads up and measures the costs.
    engine.generate(
        &workload.prompts[0],
        &Request { max_tokens: 4, ..workload.request.clone() },
        workload.watch,
        &mut |_| {},
    )?;
    let mut search = |side: Side| {
        let workload = Workload { request: side.of(&workload.request), ..*workload };
        let mut trials = Vec::new();
        while let Some(load) = next_load(&goal, &trials) {
            trials
                .push(workload.run(engine, load, 0).inspect(|trial| on_trial(side, trial, false))?);
        }
        for (seed, load) in (1..).zip(candidates(&goal.limits, &trials)).take(MOST_CONFIRMATIONS) {
            let fresh =
                workload.run(engine, load, seed).inspect(|trial| on_trial(side, trial, true))?;
            trials.push(fresh);
            if goal.limits.hold(&fresh) {
                return Ok(Search { trials, confirmed: Some(fresh) });
            }
        }
        Ok::<_, Error>(Search { trials, confirmed: None })
    };
    let (early_exit, full) = (search(Side::EarlyExit)?, search(Side::Full)?);

    let Limits { ttft, tpot } = goal.limits;
    let overshoot = |trial: &Trial| {
        (trial.ttft_seconds / ttft.unwrap_or(f64::MAX))
            .max(trial.tpot_seconds / tpot.unwrap_or(f64::MAX))
    };
    // `max_by` takes the last of equals, so early exit wins a tie.
    let sides = [(false, &full), (true, &early_exit)];
    let confirmed = sides.iter().filter_map(|(drafts, search)| Some((*drafts, search.confirmed?)));
    let confirmed = confirmed.max_by(|a, b| {
        a.1.load.request_rate.unwrap_or(0.0).total_cmp(&b.1.load.request_rate.unwrap_or(0.0))
    });
    let all = sides
        .iter()
        .flat_map(|(drafts, search)| search.trials.iter().map(|trial| (*drafts, *trial)));
    let closest = all.min_by(|a, b| overshoot(&a.1).total_cmp(&overshoot(&b.1)));
    let (uses_early_exit, best) = confirmed.or(closest).ok_or(Error::Cancelled)?;
    Ok(Tuned {
        meets_limits: confirmed.is_some(),
        best,
        uses_early_exit,
        limits: goal.limits,
        percentile: workload.percentile,
        early_exit,
        full,
    })
}

impl Tuned {
    pub fn profile(&self, load: &LoadOptions, drafting: Option<Drafting>) -> Option<Profile> {
        Some(Profile {
            version: VERSION,
            load: load.clone(),
            heads: load.heads.clone(),
            context: load.context,
            concurrency: self.best.load.concurrency,
            request_rate: self.best.load.request_rate.filter(|_| self.meets_limits)?,
            drafting: drafting.filter(|_| self.uses_early_exit),
            limits: self.limits,
            percentile: self.percentile,
        })
    }

    pub fn verdict(&self) -> String {
        let describe = |trial: &Trial| {
            let rate = trial
                .load
                .request_rate
                .map_or(String::new(), |rate| format!(" and {rate:.2} requests/s"));
            let Trial { load, ttft_seconds, tpot_seconds, .. } = trial;
            format!(
                "concurrency {}{rate}, with TTFT {ttft_seconds:.3} s and TPOT {tpot_seconds:.3} s",
                load.concurrency
            )
        };
        let percentile = format!("Latencies are at percentile {}.", self.percentile);
        if !self.meets_limits {
            return format!(
                "No load meets these limits. The closest was {}. {percentile}",
                describe(&self.best)
            );
        }
        let side = |search: &Search| {
            search.confirmed.as_ref().map_or("nothing within the limits".into(), describe)
        };
        format!(
            "Early exit carries {}. The full model carries {}. {percentile}",
            side(&self.early_exit),
            side(&self.full)
        )
    }
}

impl Profile {
    #[cfg_attr(not(any(test, feature = "server")), expect(dead_code, reason = "`serve` opens it"))]
    pub fn open(path: &Path) -> Result<Self> {
        match read_versioned::<Self>(path, "profile", VERSION)? {
            profile if profile.concurrency > 0 && profile.request_rate > 0.0 => {
                let load = LoadOptions {
                    heads: profile.heads.clone(),
                    context: profile.context,
                    ..profile.load
                };
                Ok(Self { load, ..profile })
            }
            _ => Err(Error::file(
                path,
                "its concurrency and request rate must be over 0. Run `dssd tune` again.",
            )),
        }
    }
}
