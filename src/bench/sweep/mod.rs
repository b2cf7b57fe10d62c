//! Every accuracy level against the full model, on the same prompts, with intervals and a verdict.

pub mod run;
pub(super) mod tally;
mod verdict;

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::gain::SourceGain;
use crate::base::error::{Error, Result};
use crate::base::files::read_versioned;

/// Version 2 allows null for a speedup that could not be timed.
const VERSION: u64 = 2;
/// Resampling fewer runs than this gives little more than their range.
const FEWEST_RUNS_FOR_INTERVAL: usize = 5;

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
    /// 95%, by resampling the runs. Absent with too few of them.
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
    /// Speedups, in the order of the run's own lists. Read them through [`timed`].
    pub by_category: Vec<Option<f64>>,
    pub by_prompt: Vec<Option<f64>>,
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
        let sweep: Self = read_versioned(path, "saved run", VERSION)?;
        let is_share = |share: f32| (0.0..=1.0).contains(&share);
        let is_possible = |setting: &Setting| {
            setting.accuracy.is_none_or(is_share) && has_only_plausible_numbers(&json!(setting))
        };
        if !sweep.settings.iter().all(is_possible) {
            return Err(Error::file(
                path,
                "this saved run holds a number that no run gives. Make it again.",
            ));
        }
        Ok(sweep)
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Setting> {
        self.settings.iter().filter(move |setting| setting.kind == kind)
    }

    pub fn best(&self) -> Option<&Setting> {
        self.settings.iter().max_by(|a, b| a.speedup.total_cmp(&b.speedup))
    }

    /// All sources together, at the accuracy at which any heads were tried alone. Where only heads
    /// drafted at that accuracy, it is Auto.
    pub fn together(&self) -> Option<&Setting> {
        let accuracy = self.of_kind(Kind::HeadsOnly).next().and_then(|alone| alone.accuracy);
        let at_level = self.of_kind(Kind::Level).filter(|setting| setting.accuracy == accuracy);
        at_level.chain(self.of_kind(Kind::Auto)).find(|setting| !setting.has_only_heads())
    }

    /// How often each setting was timed.
    pub fn runs(&self) -> usize {
        let speedups = self.settings.iter().take(1).flat_map(|setting| &setting.by_prompt);
        let prompts = speedups.filter(|&&speedup| timed(speedup).is_some()).count();
        prompts.saturating_mul(self.setup.repeats)
    }

    /// A run of version 1 may hold an interval that was drawn from two values.
    pub fn interval_of(&self, setting: &Setting) -> Option<[f64; 2]> {
        setting.interval.filter(|_| self.runs() >= FEWEST_RUNS_FOR_INTERVAL)
    }
}

/// A plot cannot lay out an axis whose ends are too far apart.
fn has_only_plausible_numbers(value: &Value) -> bool {
    match value {
        Value::Number(number) => number.as_f64().is_some_and(|number| number.abs() <= 1e12),
        Value::Array(items) => items.iter().all(has_only_plausible_numbers),
        Value::Object(fields) => fields.values().all(has_only_plausible_numbers),
        _ => true,
    }
}

/// A reply of one token has no speedup. Version 1 wrote 0 for it.
pub fn timed(speedup: Option<f64>) -> Option<f64> {
    speedup.filter(|&speedup| speedup > 0.0)
}

impl Setting {
    pub fn has_only_heads(&self) -> bool {
        let is_head = |own: &SourceGain| own.source.head().is_some();
        self.kind == Kind::HeadsOnly || !self.sources.is_empty() && self.sources.iter().all(is_head)
    }

    /// Its name within a sentence.
    pub fn spoken(&self) -> String {
        match self.kind {
            Kind::Level => format!("accuracy {}", self.name),
            Kind::Auto => "Auto".into(),
            Kind::LookupOnly => "lookup only".into(),
            Kind::HeadsOnly => "exit heads only".into(),
        }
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
        let gate = if self.ungated { ", thresholds followed at any cost" } else { "" };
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
