//! Every accuracy level against the full model, on the same prompts, with intervals and a verdict.

pub mod run;
pub(super) mod tally;

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::gain::{self, SourceGain};
use crate::base::error::Result;
use crate::base::files::read_versioned;

const VERSION: u64 = 1;

/// A saved run. It holds all that its plots need.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sweep {
    pub version: u64,
    pub setup: Setup,
    pub prompts: Vec<SweptPrompt>,
    pub categories: Vec<String>,
    pub identical: bool,
    pub full_tokens_per_second: f64,
    pub stock_tokens_per_second: Option<f64>,
    pub settings: Vec<Setting>,
    pub verdict: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub model: String,
    pub heads: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub draft_model: Option<String>,
    pub precision: String,
    pub device: String,
    pub processor: String,
    pub max_tokens: usize,
    pub repeats: usize,
    pub temperature: f32,
    pub seed: Option<u64>,
    pub ungated: bool,
    pub dssd: String,
    pub date: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SweptPrompt {
    pub category: String,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Level,
    Auto,
    LookupOnly,
    HeadsOnly,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setting {
    pub name: String,
    pub kind: Kind,
    pub accuracy: Option<f32>,
    pub speedup: f64,
    /// Prefill included. Runs saved by earlier releases lack it, and `sources` too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub end_to_end_speedup: Option<f64>,
    /// 95%, by resampling the runs. Absent with a single run.
    pub interval: Option<[f64; 2]>,
    pub tokens_per_second: f64,
    pub tokens_per_round: f64,
    /// The share of all drafts that was kept.
    pub acceptance: f64,
    pub heads: Vec<HeadResult>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<SourceGain>,
    /// How often a round's first, second and later drafts were right, when those before them were.
    pub acceptance_by_position: Vec<f64>,
    /// Speedups, in the order of the run's own lists. 0 where nothing could be timed.
    pub by_category: Vec<f64>,
    pub by_prompt: Vec<f64>,
    pub time: TimeShares,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeadResult {
    pub depth: usize,
    /// That were checked in a true context.
    pub drafts: usize,
    /// Absent if it drafted nothing.
    pub agreement: Option<f64>,
    pub share_of_tokens: f64,
}

/// As shares of the full model's time. They add up to one over the speedup.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TimeShares {
    /// A plain step for each round.
    pub steps: f64,
    pub probes: f64,
    /// What is left: the drafts' rows.
    pub extra_rows: f64,
}

impl Sweep {
    pub fn open(path: &Path) -> Result<Self> {
        read_versioned(path, "saved run", VERSION)
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Setting> {
        self.settings.iter().filter(move |setting| setting.kind == kind)
    }

    pub fn best(&self) -> Option<&Setting> {
        self.settings.iter().max_by(|a, b| a.speedup.total_cmp(&b.speedup))
    }

    /// All sources together, at the accuracy at which any heads were tried alone.
    pub fn together(&self) -> Option<&Setting> {
        let accuracy = self.of_kind(Kind::HeadsOnly).next().and_then(|alone| alone.accuracy);
        self.settings.iter().find(|setting| {
            matches!(setting.kind, Kind::Level | Kind::Auto) && setting.accuracy == accuracy
        })
    }

    pub(super) fn judge(&self) -> String {
        let Some(best) = self.best().filter(|_| self.identical) else {
            return "The replies differ, which is a bug in dssd. Please report it with this run."
                .into();
        };
        let name = if best.kind == Kind::Level {
            format!("accuracy {}", best.name)
        } else {
            best.name.clone()
        };
        let range =
            best.interval.map_or(String::new(), |[low, high]| format!(" ({low:.2} to {high:.2})"));
        let figure = format!("{name}, at {:.2}×{range}", best.speedup);
        if best.interval.map_or(best.speedup, |[low, _]| low) <= 1.0 {
            let TimeShares { steps, probes, extra_rows } = best.time;
            let [saved, probes, rows] =
                [1.0 - steps, probes, extra_rows].map(|share| 100.0 * share);
            return format!(
                "Nothing clearly pays here. The best is {figure}: drafts spare {saved:.0}% of the steps, \
                 but probes add {probes:.0}% and the drafts' rows {rows:.0}%."
            );
        }
        let is_close = |setting: &&Setting| {
            setting.name != best.name
                && best.interval.is_some_and(|[low, _]| setting.speedup >= low)
        };
        let close: Vec<&str> =
            self.settings.iter().filter(is_close).map(|setting| setting.name.as_str()).collect();
        let ties = if close.is_empty() {
            String::new()
        } else {
            format!(" Within its interval: {}.", close.join(", "))
        };
        let alone = |kind| self.of_kind(kind).next().map(|setting| setting.speedup);
        let sources = alone(Kind::HeadsOnly).zip(alone(Kind::LookupOnly));
        let sources = sources.map_or(String::new(), |(heads, lookup)| {
            format!(" Heads alone give {heads:.2}×, and lookup alone {lookup:.2}×.")
        });
        let gains = format!(" {}", gain::describe(&best.sources));
        let gains = gains.trim_end();
        format!(
            "The best setting here is {figure}.{ties}{gains}{sources} Every reply was the full model's."
        )
    }
}

impl Setup {
    /// Two lines that say what was measured, and where.
    pub fn describe(&self) -> [String; 2] {
        let Self {
            model,
            heads,
            precision,
            device,
            processor,
            max_tokens,
            repeats,
            temperature,
            dssd,
            date,
            ..
        } = self;
        let seed = self.seed.map_or(String::new(), |seed| format!(", seed {seed}"));
        let gate = if self.ungated { ", ungated" } else { "" };
        let draft_model = self
            .draft_model
            .as_ref()
            .map_or(String::new(), |name| format!(", draft model: {name}"));
        [
            format!("{model}, precision {precision}, heads: {heads}{draft_model}"),
            format!(
                "{processor}, {device}; {max_tokens} tokens, repeats: {repeats}, temperature {temperature}{seed}{gate}; dssd {dssd}, {date}"
            ),
        ]
    }
}
