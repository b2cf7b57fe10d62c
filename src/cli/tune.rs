//! `dssd tune`

use std::path::PathBuf;

use super::args::{DraftArgs, refuse_full};
use super::terminal::{note, print, print_json};
use super::values::{bounds, count, limit, number};
use super::{Context, read_prompts};
use crate::base::error::{Result, refuse};
use crate::base::output::write_json;
use crate::bench::compare::Case;
use crate::engine::encoder::Framing;
use crate::engine::queue::MOST_SEQUENCES;
use crate::engine::request::Request;
use crate::serve::tune::controller::{Goal, Limits};
use crate::serve::tune::trial::Workload;
use crate::serve::tune::{
    self, DEFAULT_PERCENTILE, DEFAULT_RATES, DEFAULT_REPLY_TOKENS, DEFAULT_TPOT, DEFAULT_TTFT,
};
use crate::text::prompts::built_in_prompts;

#[derive(clap::Args)]
pub struct Args {
    /// The longest time to first token, or `none`
    #[arg(long, value_name = "SECONDS", default_value_t = DEFAULT_TTFT, value_parser = limit, allow_negative_numbers = true)]
    ttft: f64,
    /// The longest time per output token, or `none`
    #[arg(long, value_name = "SECONDS", default_value_t = DEFAULT_TPOT, value_parser = limit, allow_negative_numbers = true)]
    tpot: f64,
    /// The share of requests that must meet the limits
    #[arg(long, value_name = "P", default_value_t = DEFAULT_PERCENTILE as f32, value_parser = number(1.0, 100.0))]
    percentile: f32,
    /// Requests at once: a fixed number, or bounds such as 2..16 [default: 1..64]
    #[arg(long, value_name = "N", value_parser = bounds(1, MOST_SEQUENCES), allow_hyphen_values = true)]
    concurrency: Option<[usize; 2]>,
    /// Requests a second: a fixed number, or bounds such as 0.5..8 [default: 0.25..1000]
    #[arg(long, value_name = "R", value_parser = bounds(0.001, 1e6), allow_hyphen_values = true)]
    request_rate: Option<[f64; 2]>,
    /// What the requests ask [default: twelve built-in prompts]
    #[arg(long, value_name = "FILE")]
    prompts: Option<PathBuf>,
    /// The length of each reply
    #[arg(long, value_name = "N", default_value_t = DEFAULT_REPLY_TOKENS, value_parser = count(usize::MAX))]
    max_tokens: usize,
    /// Write a profile for `dssd serve --profile`
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    drafting: DraftArgs,
}

pub fn run(args: &Args, context: &Context) -> Result<()> {
    let finite = |seconds: f64| seconds.is_finite().then_some(seconds);
    let goal = Goal {
        limits: Limits { ttft: finite(args.ttft), tpot: finite(args.tpot) },
        concurrency: args.concurrency.unwrap_or([1, MOST_SEQUENCES]),
        request_rate: args.request_rate.unwrap_or(DEFAULT_RATES),
    };
    let request = Request::greedy(args.max_tokens, args.drafting.drafting());
    refuse_full(&request)?;
    context.check_outputs(&args.out, &args.prompts)?;
    let prompts = args.prompts.as_deref().map_or_else(|| Ok(built_in_prompts()), read_prompts)?;
    let mut engine = context.load(request.drafting)?;
    let cases = Case::encode_all(
        prompts,
        args.prompts.as_deref(),
        (None, Framing::Chat { thinking: false }),
        &engine,
    )?;
    let prompts: Vec<_> = cases.into_iter().map(|case| case.prompt).collect();
    let workload = Workload {
        prompts: &prompts,
        request,
        percentile: args.percentile.into(),
        watch: &context.terminal.watch,
    };

    let say =
        |line: String| if context.json { note(&line) } else { drop(print(&format!("{line}\n"))) };
    say(format!(
        "{:<11}{:>12}{:>12}{:>9}{:>9}{:>10}",
        "", "concurrency", "requests/s", "TTFT", "TPOT", "tokens/s"
    ));
    let tuned = tune::tune(&mut engine, &goal, &workload, &mut |side, trial, is_fresh| {
        let rate = trial.load.request_rate.map_or("flat out".into(), |rate| format!("{rate:.2}"));
        say(format!(
            "{:<11}{:>12}{rate:>12}{:>9.3}{:>9.3}{:>10.1}{}{}",
            side.name(),
            trial.load.concurrency,
            trial.ttft_seconds,
            trial.tpot_seconds,
            trial.tokens_per_second,
            if goal.limits.hold(trial) { "" } else { "  over" },
            if is_fresh { "  (confirming)" } else { "" },
        ));
    })?;
    if context.json {
        print_json(&tuned)?;
    }
    let Some(profile) = tuned.profile(&context.options, workload.request.drafting) else {
        refuse!("{} Loosen a limit, or use a smaller model.", tuned.verdict());
    };
    say(format!("\n{}", tuned.verdict()));
    args.out.iter().try_for_each(|path| {
        write_json(path, &profile).map(|()| note(&format!("Wrote {}", path.display())))
    })
}
