//! `dssd sweep`

use std::path::PathBuf;

use super::args::{ReplyArgs, refuse_full};
use super::terminal::{note, print, print_json};
use super::values::count;
use super::{Context, read_prompts};
use crate::base::error::{Result, refuse};
use crate::bench::compare::Case;
use crate::bench::stock::Stock;
use crate::bench::sweep::Sweep;
use crate::bench::sweep::run::Sweeper;
use crate::report::export::{Format, export};
use crate::text::prompts::built_in_prompts;

const REPLY_TOKENS: usize = 64;

#[derive(clap::Args)]
pub struct Args {
    /// JSON, JSON Lines, CSV or TSV with `prompt` and optionally `category`, or plain text [default: twelve built in]
    #[arg(long, value_name = "FILE")]
    prompts: Option<PathBuf>,
    /// Passes over the prompts
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = count(10_000))]
    repeats: usize,
    /// Also time candle-transformers, in f32
    #[arg(long)]
    pub stock: bool,
    /// Write a .csv table, .svg plots, or a .json run that reopens. May be repeated
    #[arg(long, value_name = "FILE")]
    out: Vec<PathBuf>,
    /// Show or export a saved run, with no model
    #[arg(long, value_name = "FILE", conflicts_with_all = ["prompts", "repeats", "stock"])]
    open: Option<PathBuf>,
    #[command(flatten)]
    reply: ReplyArgs,
}

pub fn run(args: &Args, context: &Context) -> Result<()> {
    args.out.iter().try_for_each(|path| Format::of(path).map(drop))?;
    let inputs = args.prompts.iter().chain(&args.open).chain(args.reply.schema_file());
    context.check_outputs(&args.out, inputs)?;
    let sweep = args.open.as_deref().map_or_else(|| measure(args, context), Sweep::open)?;
    // The figures are printed even if a file cannot be written, and the other way round.
    let exported = args
        .out
        .iter()
        .map(|path| export(&sweep, path).map(|()| note(&format!("Wrote {}", path.display()))));
    let exported = exported.fold(Ok(()), Result::and);
    exported.and(if context.json { print_json(&sweep) } else { print(&table(&sweep)) })?;
    if !sweep.identical {
        refuse!("the replies differ, which is a bug in dssd. Please report it with this command.");
    }
    Ok(())
}

fn measure(args: &Args, context: &Context) -> Result<Sweep> {
    let request = args.reply.request(REPLY_TOKENS)?;
    refuse_full(&request)?;
    let prompts = args.prompts.as_deref().map_or_else(|| Ok(built_in_prompts()), read_prompts)?;
    let mut engine = context.load(request.drafting)?;
    let request = args.reply.sampled(request, &engine)?;
    let cases = Case::encode_all(prompts, args.prompts.as_deref(), args.reply.framing(), &engine)?;
    let stock = args.stock.then(|| Stock::load(&engine)).transpose()?;
    let (pool, watch) = (engine.processor().candle_pool()?, &context.terminal.watch);
    let sweep = pool.install(|| {
        Sweeper { engine: &mut engine, request: &request, repeats: args.repeats, stock, watch }
            .run(&cases)
    });
    context.terminal.clear_progress();
    sweep
}

fn table(sweep: &Sweep) -> String {
    let mut lines = sweep.setup.describe().to_vec();
    lines.push(format!(
        "\n{:<13}{:>9}{:>9}{:>15}{:>14}{:>13}{:>6}  each head's agreement",
        "", "tokens/s", "speedup", "95% interval", "with prefill", "tokens/round", "kept"
    ));
    let baselines = [
        ("Stock candle", sweep.stock_tokens_per_second),
        ("Full model", Some(sweep.full_tokens_per_second)),
    ];
    lines.extend(
        baselines.into_iter().filter_map(|(name, rate)| Some(format!("{name:<13}{:>9.1}", rate?))),
    );
    for setting in &sweep.settings {
        let interval =
            setting.interval.map_or("-".into(), |[low, high]| format!("{low:.2} to {high:.2}"));
        let end_to_end =
            setting.end_to_end_speedup.map_or("-".into(), |speedup| format!("{speedup:.2}x"));
        let agreements = setting
            .heads
            .iter()
            .map(|head| head.agreement.map_or("     -".into(), |share| format!("{share:>6.2}")));
        lines.push(format!(
            "{:<13}{:>9.1}{:>8.2}x{interval:>15}{end_to_end:>14}{:>13.2}{:>5.0}%{}",
            setting.name,
            setting.tokens_per_second,
            setting.speedup,
            setting.tokens_per_round,
            100.0 * setting.acceptance,
            agreements.collect::<String>()
        ));
    }
    format!("{}\n\n{}\n", lines.join("\n"), sweep.verdict)
}
