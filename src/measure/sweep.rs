//! Every accuracy level against the full model, on the same prompts, with intervals and a verdict.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::compare::{Case, is_identical};
use super::stock::Stock;
use crate::decode::{MAX_ROUND, Source, StopReason};
use crate::engine::Engine;
use crate::engine::generate::{Accuracy, Drafting, Request};
use crate::engine::reply::{Reply, per};
use crate::error::{Error, Result, refuse};
use crate::format::files::read_versioned;
use crate::hardware;
use crate::watch::{Unit, Watch};

const VERSION: u64 = 1;
const RESAMPLES: usize = 2000;
/// A saved run keeps this much of each prompt.
const PROMPT_CHARACTERS: usize = 200;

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
    /// 95%, by resampling the runs. Absent with a single run.
    pub interval: Option<[f64; 2]>,
    pub tokens_per_second: f64,
    pub tokens_per_round: f64,
    /// The share of all drafts that was kept.
    pub acceptance: f64,
    pub heads: Vec<HeadResult>,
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

/// A setting's name, kind and level.
type Label = (String, Kind, Option<f32>);

/// What is kept of a setting's replies.
#[derive(Default)]
struct Tally {
    /// For each run: its prompt, and the full model's seconds and this setting's.
    runs: Vec<(usize, [f64; 2])>,
    decoded: usize,
    rounds: usize,
    drafts: [usize; 2],
    probe_seconds: f64,
    /// Right and wrong.
    heads: Vec<[usize; 2]>,
    positions: [[usize; 2]; MAX_ROUND],
}

impl Tally {
    fn add(&mut self, prompt: usize, reply: &Reply, full_seconds: f64) {
        let Reply { stats, tokens, heads, .. } = reply;
        self.runs.push((prompt, [full_seconds, stats.decode_seconds]));
        self.decoded += tokens.len().saturating_sub(1);
        self.rounds += stats.rounds;
        self.drafts = [self.drafts[0] + stats.accepted, self.drafts[1] + stats.drafted];
        self.probe_seconds += stats.probe_seconds;
        self.heads.resize(self.heads.len().max(heads.len()), [0; 2]);
        for (counts, head) in self.heads.iter_mut().zip(heads) {
            *counts = [counts[0] + head.accepted, counts[1] + head.rejected];
        }
        for round in tokens.split_inclusive(|token| token.source == Source::Full) {
            for (counts, token) in self.positions.iter_mut().zip(round) {
                counts[0] += usize::from(token.source != Source::Full);
                counts[1] += usize::from(token.rejected.is_some());
            }
        }
    }

    fn summarise(&self, (name, kind, accuracy): Label, sweep: &Sweep, depths: &[usize]) -> Setting {
        let seconds = |wanted: &dyn Fn(usize) -> bool| {
            sum_pairs(self.runs.iter().filter(|run| wanted(run.0)).map(|run| run.1))
        };
        let [full, own] = seconds(&|_| true);
        let right = |[right, wrong]: [usize; 2]| {
            (right + wrong > 0).then(|| per(right, (right + wrong) as f64))
        };
        let head = |(&depth, &counts): (&usize, &[usize; 2])| HeadResult {
            depth,
            drafts: counts[0] + counts[1],
            agreement: right(counts),
            share_of_tokens: per(counts[0], self.decoded as f64),
        };
        let probes = self.probe_seconds / full;
        let steps = per(self.rounds, self.decoded as f64).min(own / full - probes);
        let in_category = |category: &String| {
            ratio(seconds(&|prompt| sweep.prompts[prompt].category == *category))
        };
        Setting {
            name,
            kind,
            accuracy,
            speedup: full / own,
            interval: interval(&self.runs.iter().map(|run| run.1).collect::<Vec<_>>()),
            tokens_per_second: per(self.decoded, own),
            tokens_per_round: per(self.decoded, self.rounds as f64),
            acceptance: per(self.drafts[0], self.drafts[1] as f64),
            heads: depths.iter().zip(&self.heads).map(head).collect(),
            acceptance_by_position: self.positions.into_iter().map_while(right).collect(),
            by_category: sweep.categories.iter().map(in_category).collect(),
            by_prompt: (0..sweep.prompts.len())
                .map(|own| ratio(seconds(&|prompt| prompt == own)))
                .collect(),
            time: TimeShares { steps, probes, extra_rows: own / full - steps - probes },
        }
    }
}

fn sum_pairs(pairs: impl Iterator<Item = [f64; 2]>) -> [f64; 2] {
    pairs.fold([0.0; 2], |sum, pair| [sum[0] + pair[0], sum[1] + pair[1]])
}

fn ratio([full, own]: [f64; 2]) -> f64 {
    if own > 0.0 { full / own } else { 0.0 }
}

/// A bootstrap over runs, so it covers both the machine's noise and the choice of prompts.
pub(super) fn interval(runs: &[[f64; 2]]) -> Option<[f64; 2]> {
    let runs: Vec<_> = runs.iter().filter(|run| run[1] > 0.0).collect();
    let mut random = fastrand::Rng::with_seed(0);
    let mut resample = || ratio(sum_pairs(runs.iter().map(|_| *runs[random.usize(..runs.len())])));
    let mut ratios: Vec<f64> = (0..RESAMPLES).map(|_| resample()).collect();
    ratios.sort_by(f64::total_cmp);
    (runs.len() > 1).then(|| [ratios[RESAMPLES / 40], ratios[RESAMPLES - 1 - RESAMPLES / 40]])
}

pub struct Sweeper<'a> {
    pub engine: &'a mut Engine,
    /// Its accuracy is the one at which heads are tried alone.
    pub request: &'a Request,
    pub repeats: usize,
    pub stock: Option<Stock>,
    pub watch: &'a Watch,
}

impl Sweeper<'_> {
    fn settings(&self) -> Vec<(Label, Drafting)> {
        let auto = Drafting { accuracy: Accuracy::Auto, lookup: true, ungated: false };
        let (asked, calibration) =
            (self.request.drafting.unwrap_or(auto), &self.engine.heads.calibration);
        let at = |accuracy| Drafting { accuracy: Accuracy::Level(accuracy), ..asked };
        let levels = calibration.levels.iter().map(|level| level.accuracy);
        let mut settings: Vec<_> = levels
            .map(|level| ((format!("{level:.2}"), Kind::Level, Some(level)), at(level)))
            .collect();
        let level = match asked.accuracy {
            Accuracy::Level(accuracy) => calibration.nearest(accuracy).map(|level| level.accuracy),
            Accuracy::Auto => None,
        };
        if !self.engine.heads.depths.is_empty() {
            settings.push((
                ("Auto".into(), Kind::Auto, None),
                Drafting { lookup: asked.lookup, ..auto },
            ));
            settings.push((
                ("Heads only".into(), Kind::HeadsOnly, level),
                Drafting { lookup: false, ..asked },
            ));
        }
        settings.push((("Lookup only".into(), Kind::LookupOnly, None), auto));
        settings
    }

    /// The prompt is read once and its cache reused, since only decoding is timed.
    fn reply(
        &mut self,
        prompt: &[u32],
        drafting: Option<Drafting>,
        with_heads: bool,
    ) -> Result<Reply> {
        let request = Request { drafting, reuse_cache: true, ..self.request.clone() };
        let put_aside = (!with_heads).then(|| std::mem::take(&mut self.engine.heads));
        let reply = self.engine.generate(prompt, &request, self.watch, &mut |_| {});
        if let Some(heads) = put_aside {
            self.engine.heads = heads;
        }
        reply.and_then(|reply| {
            if reply.stop_reason == StopReason::Cancelled {
                Err(Error::Cancelled)
            } else {
                Ok(reply)
            }
        })
    }

    /// For each prompt the full model runs first and last, and the settings between them go
    /// forwards and backwards in turn.
    pub fn run(mut self, cases: &[Case]) -> Result<Sweep> {
        let (settings, mut sweep) = (self.settings(), self.blank(cases));
        let mut tallies: Vec<Tally> = settings.iter().map(|_| Tally::default()).collect();
        let (turns, mut stock_seconds) = (self.repeats * cases.len(), 0.0);
        // This warms the threads up, and measures the costs with the heads in place.
        cases
            .iter()
            .take(1)
            .try_for_each(|case| self.reply(&case.prompt, Some(settings[0].1), true).map(drop))?;
        for (turn, (index, Case { prompt, .. })) in
            cases.iter().enumerate().cycle().take(turns).enumerate()
        {
            let mut order: Vec<usize> = (0..settings.len()).collect();
            if turn % 2 == 1 {
                order.reverse();
            }
            let (before, mut replies) = (self.reply(prompt, None, true)?, Vec::new());
            for (done, &setting) in (turn * order.len()..).zip(&order) {
                self.watch.report(
                    "Benchmarking",
                    done as u64,
                    (turns * order.len()) as u64,
                    Unit::Steps,
                )?;
                let ((_, kind, _), drafting) = settings[setting];
                replies.push(self.reply(prompt, Some(drafting), kind != Kind::LookupOnly)?);
            }
            let full_seconds = (before.stats.decode_seconds
                + self.reply(prompt, None, true)?.stats.decode_seconds)
                / 2.0;
            for (setting, reply) in order.into_iter().zip(&replies) {
                sweep.identical &= is_identical(reply, &before);
                tallies[setting].add(index, reply, full_seconds);
            }
            if let Some(stock) = &mut self.stock {
                stock_seconds += stock
                    .time(
                        prompt,
                        before.tokens.len().saturating_sub(1),
                        &self.request.sampler,
                        self.watch,
                    )?
                    .1;
            }
        }
        let decoded = tallies[0].decoded;
        if decoded == 0 {
            refuse!(
                "no reply got past its first token, so nothing could be timed. Allow more tokens, or use other prompts."
            );
        }
        sweep.full_tokens_per_second =
            per(decoded, tallies[0].runs.iter().map(|run| run.1[0]).sum());
        sweep.stock_tokens_per_second = self.stock.is_some().then(|| per(decoded, stock_seconds));
        let summaries = tallies
            .iter()
            .zip(settings)
            .map(|(tally, (label, _))| tally.summarise(label, &sweep, &self.engine.heads.depths));
        sweep.settings = summaries.collect();
        sweep.verdict = sweep.judge();
        Ok(sweep)
    }

    fn blank(&self, cases: &[Case]) -> Sweep {
        let Self { engine, request, repeats, .. } = self;
        let prompt = |case: &Case| SweptPrompt {
            category: case.category.clone().unwrap_or_else(|| "other".into()),
            text: case.text.chars().take(PROMPT_CHARACTERS).collect(),
        };
        let prompts: Vec<SweptPrompt> = cases.iter().map(prompt).collect();
        let categories: std::collections::BTreeSet<String> =
            prompts.iter().map(|prompt| prompt.category.clone()).collect();
        Sweep {
            version: VERSION,
            setup: Setup {
                model: engine.identity.name.clone(),
                heads: engine.heads_origin.to_string(),
                precision: format!("{:?}", engine.precision).to_lowercase(),
                device: engine.device(),
                processor: hardware::processor_name(),
                max_tokens: request.max_tokens,
                repeats: *repeats,
                temperature: request.sampler.temperature,
                seed: (!request.sampler.is_greedy()).then_some(request.sampler.seed),
                ungated: request.drafting.is_some_and(|drafting| drafting.ungated),
                dssd: env!("CARGO_PKG_VERSION").into(),
                date: chrono::Local::now().format("%Y-%m-%d %H:%M").to_string(),
            },
            prompts,
            categories: categories.into_iter().collect(),
            identical: true,
            full_tokens_per_second: 0.0,
            stock_tokens_per_second: None,
            settings: Vec::new(),
            verdict: String::new(),
        }
    }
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

    /// Heads and lookup together, at the accuracy at which the heads were tried alone.
    pub fn both(&self) -> Option<&Setting> {
        let alone = self.of_kind(Kind::HeadsOnly).next()?;
        self.settings.iter().find(|setting| {
            matches!(setting.kind, Kind::Level | Kind::Auto) && setting.accuracy == alone.accuracy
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
        format!(
            "The best setting here is {figure}.{ties}{sources} Every reply was the full model's."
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
        [
            format!("{model}, precision {precision}, heads: {heads}"),
            format!(
                "{processor}, {device}; {max_tokens} tokens, repeats: {repeats}, temperature {temperature}{seed}{gate}; dssd {dssd}, {date}"
            ),
        ]
    }
}
