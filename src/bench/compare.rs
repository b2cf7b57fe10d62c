//! Early exit against the full model: the same prompts, taking turns, on the wall clock.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::gain::{GainTally, SourceGain};
use super::stock::Stock;
use crate::base::error::{Error, Result};
use crate::base::watch::{Unit, Watch};
use crate::decode::{Source, StopReason};
use crate::draft::store::HeadsSet;
use crate::engine::Engine;
use crate::engine::encoder::Framing;
use crate::engine::reply::{DrafterReport, Reply, per};
use crate::engine::request::Request;
use crate::text::EncodedPrompt;
use crate::text::prompts::Prompt;

/// Enough to wake the threads and touch the scratch.
const WARM_UP_TOKENS: usize = 4;
const WARM_UP_PROMPT: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    EarlyExit,
    Full,
}

/// Encoded once, so that both sides get the same date from the chat template.
pub struct Case {
    pub category: Option<String>,
    pub text: String,
    pub prompt: EncodedPrompt,
}

impl Side {
    /// This side's version of a request that drafts.
    pub fn of(self, request: &Request) -> Request {
        Request {
            drafting: request.drafting.filter(|_| self == Self::EarlyExit),
            ..request.clone()
        }
    }

    pub fn name(self) -> &'static str {
        if self == Self::Full { "Full model" } else { "Early exit" }
    }
}

impl Case {
    /// `file` is what an error names.
    pub fn encode_all(
        prompts: Vec<Prompt>,
        file: Option<&Path>,
        (system, framing): (Option<&str>, Framing),
        engine: &Engine,
    ) -> Result<Vec<Self>> {
        let encode = |(number, prompt): (usize, Prompt)| {
            let tokens =
                engine.encode(&prompt.with_system(system), framing).map_err(|error| match file {
                    Some(path) => error.in_file(path, &format!("prompt {number}")),
                    None => error,
                });
            let text =
                prompt.messages.last().map_or(String::new(), |message| message.content.clone());
            Ok(Self { category: prompt.category, text, prompt: tokens? })
        };
        (1..).zip(prompts).map(encode).collect()
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    pub identical: bool,
    /// The ratio of decode rates over all runs. Absent if no reply got past its first token.
    pub speedup: Option<f64>,
    /// The lowest and highest speedup of a whole pass over the prompts.
    pub speedup_range: Option<[f64; 2]>,
    /// The ratio of whole times, prefill included.
    pub end_to_end_speedup: Option<f64>,
    pub sources: Vec<SourceGain>,
    /// In order of first appearance. Empty if no prompt has a category.
    pub categories: Vec<CategoryResult>,
    pub prompts: Vec<CaseResult>,
    pub full: Totals,
    pub early_exit: Totals,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stock: Option<Totals>,
    pub heads: Vec<DrafterReport>,
    pub heads_used: HeadsSet,
    pub draft_model: Option<DrafterReport>,
    pub accuracy: Option<f32>,
    pub seed: Option<u64>,
    pub device: String,
    #[serde(skip)]
    gains: GainTally,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct CategoryResult {
    pub category: String,
    pub speedup: Option<f64>,
    pub end_to_end_speedup: Option<f64>,
    pub full: Totals,
    pub early_exit: Totals,
}

#[derive(Clone, Debug, Serialize)]
pub struct CaseResult {
    pub category: Option<String>,
    pub identical: bool,
    pub speedup: Option<f64>,
    pub end_to_end_speedup: Option<f64>,
    pub text: String,
    pub full: Totals,
    pub early_exit: Totals,
}

/// Sums over runs, and the rates that follow from them.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Totals {
    pub tokens_per_second: f64,
    pub prefill_tokens_per_second: f64,
    pub mean_exit_depth: f64,
    pub tokens_per_round: f64,
    pub tokens: usize,
    pub prefill_seconds: f64,
    pub decode_seconds: f64,
    pub drafted: usize,
    pub accepted: usize,
    pub from_lookup: usize,
    pub from_draft_model: usize,
    #[serde(skip)]
    decoded: usize,
    #[serde(skip)]
    prompt_tokens: usize,
    #[serde(skip)]
    rounds: usize,
    #[serde(skip)]
    depths: usize,
}

impl Totals {
    fn add(&mut self, reply: &Reply) {
        let Reply { stats, tokens, .. } = reply;
        self.add_timing(reply, stats.prefill_seconds, stats.decode_seconds);
        self.drafted += stats.drafted;
        self.accepted += stats.accepted;
        let from = |source| tokens.iter().filter(|token| token.source == source).count();
        self.from_lookup += from(Source::Lookup);
        self.from_draft_model += from(Source::DraftModel);
        self.rounds += stats.rounds;
        self.depths += tokens.iter().map(|token| token.depth).sum::<usize>();
        self.mean_exit_depth = per(self.depths, self.tokens as f64);
        self.tokens_per_round = per(self.decoded, self.rounds as f64);
    }

    fn add_timing(&mut self, reply: &Reply, prefill_seconds: f64, decode_seconds: f64) {
        self.tokens += reply.tokens.len();
        self.decoded += reply.tokens.len().saturating_sub(1);
        self.prompt_tokens += reply.prompt_ids.len();
        self.prefill_seconds += prefill_seconds;
        self.decode_seconds += decode_seconds;
        self.tokens_per_second = per(self.decoded, self.decode_seconds);
        self.prefill_tokens_per_second = per(self.prompt_tokens, self.prefill_seconds);
    }

    fn end_to_end_speedup_over(&self, full: &Self) -> Option<f64> {
        let seconds = |side: &Self| side.prefill_seconds + side.decode_seconds;
        (seconds(self) > 0.0).then(|| seconds(full) / seconds(self))
    }

    pub fn speedup_over(&self, full: &Self) -> Option<f64> {
        (full.tokens_per_second > 0.0).then(|| self.tokens_per_second / full.tokens_per_second)
    }
}

pub fn is_identical(a: &Reply, b: &Reply) -> bool {
    let ids = |reply: &Reply| reply.tokens.iter().map(|token| token.id).collect::<Vec<_>>();
    ids(a) == ids(b) && a.text == b.text && a.stop_reason == b.stop_reason
}

pub struct Comparer<'a> {
    pub engine: &'a mut Engine,
    pub request: &'a Request,
    pub watch: &'a Watch,
}

impl Comparer<'_> {
    /// Runs both sides briefly and unseen, so that neither pays for going first.
    fn warm_up(&mut self, prompt: &EncodedPrompt) -> Result<()> {
        let request = Request { max_tokens: WARM_UP_TOKENS, ..self.request.clone() };
        let prompt = &prompt.tokens[prompt.tokens.len().saturating_sub(WARM_UP_PROMPT)..].into();
        self.engine.generate(prompt, &request, self.watch, &mut |_| {}).map(drop)
    }

    fn run(&mut self, side: Side, prompt: &EncodedPrompt) -> Result<Reply> {
        self.engine.generate(prompt, &side.of(self.request), self.watch, &mut |_| {})
    }

    /// `[early exit, full]`, whichever ran first.
    fn run_both(&mut self, prompt: &EncodedPrompt, full_first: bool) -> Result<[Reply; 2]> {
        let order =
            if full_first { [Side::Full, Side::EarlyExit] } else { [Side::EarlyExit, Side::Full] };
        let mut replies = [self.run(order[0], prompt)?, self.run(order[1], prompt)?];
        if replies.iter().any(|reply| reply.stop_reason == StopReason::Cancelled) {
            return Err(Error::Cancelled);
        }
        replies.rotate_left(full_first.into());
        Ok(replies)
    }

    pub fn compare(
        &mut self,
        cases: &[Case],
        repeats: usize,
        mut stock: Option<Stock>,
    ) -> Result<Comparison> {
        let mut result = Comparison::new(cases, self.engine.device(), stock.is_some());
        let mut speedups = Vec::new();
        cases.iter().take(1).try_for_each(|case| self.warm_up(&case.prompt))?;
        for repeat in 0..repeats {
            let mut pass = [Totals::default(), Totals::default()];
            for (index, Case { prompt, .. }) in cases.iter().enumerate() {
                let done = (repeat * cases.len() + index) as u64;
                self.watch.report(
                    "Comparing",
                    done,
                    (repeats * cases.len()) as u64,
                    Unit::Steps,
                )?;
                let [early_exit, full] = self.run_both(prompt, (repeat + index) % 2 == 0)?;
                pass[0].add(&early_exit);
                pass[1].add(&full);
                result.add(index, &early_exit, &full);
                if let (Some(stock), Some(totals)) = (&mut stock, &mut result.stock) {
                    let steps = full.tokens.len().saturating_sub(1);
                    let (prefill, decode) =
                        stock.time(&prompt.tokens, steps, &self.request.sampler, self.watch)?;
                    totals.add_timing(&full, prefill, decode);
                }
            }
            speedups.extend(pass[0].speedup_over(&pass[1]));
        }
        speedups.sort_by(f64::total_cmp);
        result.speedup_range =
            speedups.first().zip(speedups.last()).map(|(&low, &high)| [low, high]);
        Ok(result)
    }
}

impl CategoryResult {
    fn add(&mut self, early_exit: &Reply, full: &Reply) {
        self.early_exit.add(early_exit);
        self.full.add(full);
        self.speedup = self.early_exit.speedup_over(&self.full);
        self.end_to_end_speedup = self.early_exit.end_to_end_speedup_over(&self.full);
    }
}

impl Comparison {
    fn new(cases: &[Case], device: String, with_stock: bool) -> Self {
        let empty = |case: &Case| CaseResult {
            category: case.category.clone(),
            identical: true,
            speedup: None,
            end_to_end_speedup: None,
            text: String::new(),
            full: Totals::default(),
            early_exit: Totals::default(),
        };
        Self {
            identical: true,
            speedup: None,
            speedup_range: None,
            end_to_end_speedup: None,
            sources: Vec::new(),
            categories: Vec::new(),
            gains: GainTally::default(),
            prompts: cases.iter().map(empty).collect(),
            full: Totals::default(),
            early_exit: Totals::default(),
            stock: with_stock.then(Totals::default),
            heads: Vec::new(),
            heads_used: HeadsSet::None,
            draft_model: None,
            accuracy: None,
            seed: None,
            device,
        }
    }

    fn add(&mut self, case: usize, early_exit: &Reply, full: &Reply) {
        let case = &mut self.prompts[case];
        case.early_exit.add(early_exit);
        case.full.add(full);
        case.identical &= is_identical(early_exit, full);
        case.speedup = case.early_exit.speedup_over(&case.full);
        case.end_to_end_speedup = case.early_exit.end_to_end_speedup_over(&case.full);
        case.text.clone_from(&full.text);
        if let Some(name) = &case.category {
            let known = self.categories.iter().position(|own| own.category == *name);
            let index = known.unwrap_or_else(|| {
                self.categories
                    .push(CategoryResult { category: name.clone(), ..CategoryResult::default() });
                self.categories.len() - 1
            });
            self.categories[index].add(early_exit, full);
        }

        self.early_exit.add(early_exit);
        self.full.add(full);
        self.identical &= case.identical;
        self.speedup = self.early_exit.speedup_over(&self.full);
        self.end_to_end_speedup = self.early_exit.end_to_end_speedup_over(&self.full);
        self.gains.add(early_exit, full.stats.decode_seconds);
        self.sources = self.gains.split();
        (self.accuracy, self.seed) = (early_exit.accuracy, early_exit.seed);
        self.heads_used.clone_from(&early_exit.heads_used);
        for (index, head) in early_exit.heads.iter().enumerate() {
            match self.heads.get_mut(index) {
                None => self.heads.push(head.clone()),
                Some(total) => total.add(head),
            }
        }
        match (&mut self.draft_model, &early_exit.draft_model) {
            (Some(total), Some(report)) => total.add(report),
            (total, report) => total.clone_from(report),
        }
    }
}
