//! Timing every setting against the full model.

use super::tally::{Label, Seconds, Tally};
use super::{Kind, Setup, Sweep, SweptPrompt, VERSION};
use crate::base::error::{Error, Result, refuse};
use crate::base::hardware;
use crate::base::watch::{Unit, Watch};
use crate::bench::compare::{Case, is_identical};
use crate::bench::stock::Stock;
use crate::decode::StopReason;
use crate::engine::Engine;
use crate::engine::reply::{Reply, per};
use crate::engine::request::{Accuracy, Drafting, Request};
use crate::text::EncodedPrompt;

/// A saved run keeps this much of each prompt.
const PROMPT_CHARACTERS: usize = 200;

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
        let asked = self.request.drafting.unwrap_or(Drafting::AUTO);
        let calibration = self.engine.heads().calibration();
        let label = |name: &str, kind, accuracy| Label { name: name.into(), kind, accuracy };
        let mut settings = Vec::new();
        for level in calibration.levels.iter().map(|level| level.accuracy) {
            let drafting = Drafting { accuracy: Accuracy::Level(level), ..asked };
            settings.push((label(&format!("{level:.2}"), Kind::Level, Some(level)), drafting));
        }
        let has_heads = !self.engine.heads().depths().is_empty();
        if has_heads || self.engine.draft_model().name().is_some() {
            settings.push((label("Auto", Kind::Auto, None), Drafting::AUTO));
        }
        if has_heads {
            let level = match asked.accuracy {
                Accuracy::Level(accuracy) => {
                    calibration.nearest(accuracy).map(|level| level.accuracy)
                }
                Accuracy::Auto => None,
            };
            let drafting = Drafting { lookup: false, draft_model: Some(false), ..asked };
            settings.push((label("Heads only", Kind::HeadsOnly, level), drafting));
        }
        let drafting = Drafting { without_heads: true, draft_model: Some(false), ..Drafting::AUTO };
        settings.push((label("Lookup only", Kind::LookupOnly, None), drafting));
        settings
    }

    fn generate(&mut self, prompt: &EncodedPrompt, request: &Request) -> Result<Reply> {
        let reply = self.engine.generate(prompt, request, self.watch, &mut |_| {})?;
        if reply.stop_reason == StopReason::Cancelled { Err(Error::Cancelled) } else { Ok(reply) }
    }

    /// Reads a prompt afresh, once for all settings. The times are without the draft model and with it.
    fn read_prompt(&mut self, prompt: &EncodedPrompt) -> Result<Seconds> {
        let request = Request { max_tokens: 2, reuse_cache: false, ..self.request.clone() };
        let stats = self.generate(prompt, &request)?.stats;
        let full = stats.prefill_seconds - stats.draft_prefill_seconds.unwrap_or(0.0);
        Ok(Seconds { full, own: stats.prefill_seconds })
    }

    fn reply(&mut self, prompt: &EncodedPrompt, drafting: Option<Drafting>) -> Result<Reply> {
        self.generate(prompt, &Request { drafting, reuse_cache: true, ..self.request.clone() })
    }

    /// For each prompt the full model runs first and last, and the settings between them go
    /// forwards and backwards in turn.
    pub fn run(mut self, cases: &[Case]) -> Result<Sweep> {
        let (settings, mut sweep) = (self.settings(), self.blank(cases));
        let mut tallies: Vec<Tally> = settings.iter().map(|_| Tally::default()).collect();
        let (turns, mut stock_seconds) = (self.repeats * cases.len(), 0.0);
        // This warms the threads up.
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
            let prefill = self.read_prompt(prompt)?;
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
                let own = if reply.draft_model.is_some() { prefill.own } else { prefill.full };
                tallies[setting].add(index, reply, full_seconds, Seconds { own, ..prefill });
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
        sweep.full_tokens_per_second = per(decoded, tallies[0].seconds(|_| true).full);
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
                heads: engine.heads().set().to_string(),
                draft_model: engine.draft_model().name().map(String::from),
                precision: engine.precision().name().into(),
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
