//! Timing every setting against the full model, and summing the replies up.

use super::{HeadResult, Kind, Setting, Setup, Sweep, SweptPrompt, TimeShares, VERSION};
use crate::base::error::{Error, Result, refuse};
use crate::base::hardware;
use crate::base::watch::{Unit, Watch};
use crate::bench::compare::{Case, is_identical};
use crate::bench::stock::Stock;
use crate::decode::{MAX_ROUND, Source, StopReason};
use crate::engine::Engine;
use crate::engine::reply::{Reply, per};
use crate::engine::request::{Accuracy, Drafting, Request};
use crate::text::prompts::EncodedPrompt;

const RESAMPLES: usize = 2000;
/// A saved run keeps this much of each prompt.
const PROMPT_CHARACTERS: usize = 200;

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
pub(in crate::bench) fn interval(runs: &[[f64; 2]]) -> Option<[f64; 2]> {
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
        let auto = Drafting::AUTO;
        let (asked, calibration) =
            (self.request.drafting.unwrap_or(auto), self.engine.heads().calibration());
        let at = |accuracy| Drafting { accuracy: Accuracy::Level(accuracy), ..asked };
        let levels = calibration.levels.iter().map(|level| level.accuracy);
        let mut settings: Vec<_> = levels
            .map(|level| ((format!("{level:.2}"), Kind::Level, Some(level)), at(level)))
            .collect();
        let level = match asked.accuracy {
            Accuracy::Level(accuracy) => calibration.nearest(accuracy).map(|level| level.accuracy),
            Accuracy::Auto => None,
        };
        if !self.engine.heads().depths().is_empty() {
            settings.push((
                ("Auto".into(), Kind::Auto, None),
                Drafting { lookup: asked.lookup, ..auto },
            ));
            settings.push((
                ("Heads only".into(), Kind::HeadsOnly, level),
                Drafting { lookup: false, ..asked },
            ));
        }
        settings.push((
            ("Lookup only".into(), Kind::LookupOnly, None),
            Drafting { without_heads: true, ..auto },
        ));
        settings
    }

    /// The prompt is read once and its cache reused, since only decoding is timed.
    fn reply(&mut self, prompt: &EncodedPrompt, drafting: Option<Drafting>) -> Result<Reply> {
        let request = Request { drafting, reuse_cache: true, ..self.request.clone() };
        self.engine.generate(prompt, &request, self.watch, &mut |_| {}).and_then(|reply| {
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
        // This warms the threads up, and measures the costs .
        cases
            .iter()
            .take(1)
            .try_for_each(|case| self.reply(&case.prompt, Some(settings[0].1)).map(drop))?;
        for (turn, (index, Case { prompt, .. })) in
            cases.iter().enumerate().cycle().take(turns).enumerate()
        {
            let mut order: Vec<usize> = (0..settings.len()).collect();
            if turn % 2 == 1 {
                order.reverse();
            }
            let (before, mut replies) = (self.reply(prompt, None)?, Vec::new());
            for (done, &setting) in (turn * order.len()..).zip(&order) {
                self.watch.report(
                    "Benchmarking",
                    done as u64,
                    (turns * order.len()) as u64,
                    Unit::Steps,
                )?;
                replies.push(self.reply(prompt, Some(settings[setting].1))?);
            }
            let full_seconds = (before.stats.decode_seconds
                + self.reply(prompt, None)?.stats.decode_seconds)
                / 2.0;
            for (setting, reply) in order.into_iter().zip(&replies) {
                sweep.identical &= is_identical(reply, &before);
                tallies[setting].add(index, reply, full_seconds);
            }
            if let Some(stock) = &mut self.stock {
                stock_seconds += stock
                    .time(
                        &prompt.tokens,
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
        let summaries = tallies.iter().zip(settings).map(|(tally, (label, _))| {
            tally.summarise(label, &sweep, self.engine.heads().depths())
        });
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
                model: engine.identity().name.clone(),
                heads: engine.heads_origin().to_string(),
                precision: format!("{:?}", engine.precision()).to_lowercase(),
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
