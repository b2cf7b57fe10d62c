//! `dssd compare`

use std::path::PathBuf;

use super::args::ReplyArgs;
use super::generate::note_pauses;
use super::terminal::{inert, print, print_json};
use super::values::count;
use super::{Context, read_prompt};
use crate::base::error::{Result, refuse};
use crate::base::files::write_json;
use crate::bench::compare::{Case, Comparer, Comparison};
use crate::bench::recording::Recording;
use crate::bench::stock::Stock;
use crate::engine::reply::{describe_depth, per};
use crate::engine::request::DEFAULT_MAX_TOKENS;
use crate::text::prompts::{Prompt, read_prompts};

#[derive(clap::Args)]
pub struct Args {
    /// `-` reads standard input
    #[arg(required_unless_present = "prompts", conflicts_with = "prompts")]
    prompt: Option<String>,
    /// JSON Lines with `prompt` and optionally `category`, or plain text with a prompt a line
    #[arg(long, value_name = "FILE")]
    prompts: Option<PathBuf>,
    /// Passes over the prompts
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = count(10_000))]
    repeats: usize,
    /// Also time candle-transformers, in f32
    #[arg(long)]
    pub stock: bool,
    /// Run both sides once more, and save them with their times, for the window to replay
    #[arg(long, value_name = "FILE", conflicts_with = "prompts")]
    record: Option<PathBuf>,
    #[command(flatten)]
    reply: ReplyArgs,
}

pub fn run(args: &Args, context: &Context) -> Result<()> {
    let request = args.reply.request(DEFAULT_MAX_TOKENS)?;
    let prompts = match &args.prompts {
        Some(path) => read_prompts(path)?,
        None => vec![Prompt::from_text(&read_prompt(args.prompt.as_deref().unwrap_or_default())?)],
    };
    let mut engine = context.load(request.drafting)?;
    let request = args.reply.sampled(request, &engine);
    let cases = Case::encode_all(prompts, args.prompts.as_deref(), args.reply.framing(), &engine)?;
    let stock = args.stock.then(|| Stock::load(&engine)).transpose()?;

    let pool = engine.processor().candle_pool()?;
    let comparison = pool.install(|| {
        let watch = &context.terminal.watch;
        Comparer { engine: &mut engine, request: &request, watch }.compare(
            &cases,
            args.repeats,
            stock,
        )
    })?;
    context.terminal.clear_progress();
    if let Some(path) = &args.record {
        write_json(
            path,
            &Recording::make(&mut engine, &cases[0], &request, &context.terminal.watch)?,
        )?;
    }
    if context.json { print_json(&comparison) } else { print(&table(&comparison, args.repeats)) }?;
    note_pauses(&comparison.heads, comparison.draft_model.as_ref());
    if !comparison.identical {
        refuse!("the replies differ, which is a bug in dssd. Please report it with this command.");
    }
    Ok(())
}

fn table(comparison: &Comparison, repeats: usize) -> String {
    let ratio =
        |speedup: Option<f64>| speedup.map_or("-".to_owned(), |speedup| format!("{speedup:.2}x"));
    let Comparison { prompts, full, early_exit, .. } = comparison;
    let mut lines = Vec::new();
    if let [only] = &prompts[..] {
        lines.push(only.text.clone());
    } else {
        lines.push(format!(
            "{:>3}  {:<12} {:>8} {:>11} {:>8}",
            "", "category", "full", "early exit", "speedup"
        ));
        for (number, case) in (1..).zip(prompts) {
            let category =
                inert(case.category.as_deref().unwrap_or("-")).replace(['\n', '\t'], " ");
            let [full, early_exit] =
                [&case.full, &case.early_exit].map(|side| side.tokens_per_second);
            lines.push(format!(
                "{number:>3}  {category:<12} {full:>8.1} {early_exit:>11.1} {:>8}",
                ratio(case.speedup)
            ));
        }
    }
    lines.push(format!("\n{:<13} {:>9} {:>17}", "", "tokens/s", "prefill tokens/s"));
    for (name, side) in [
        ("stock candle", comparison.stock.as_ref()),
        ("full model", Some(full)),
        ("early exit", Some(early_exit)),
    ] {
        lines.extend(side.map(|side| {
            format!(
                "{name:<13} {:>9.1} {:>17.1}",
                side.tokens_per_second, side.prefill_tokens_per_second
            )
        }));
    }
    lines.push(String::new());
    let share = |count: usize| 100.0 * per(count, early_exit.tokens as f64);
    for head in &comparison.heads {
        let right = 100.0 * per(head.accepted, (head.accepted + head.rejected) as f64);
        let (depth, share) = (describe_depth(head.depth), share(head.accepted));
        lines.push(format!("head {depth}: {share:.0}% of tokens, right {right:.0}% of the time"));
    }
    lines.push(format!("lookup: {:.0}% of tokens", share(early_exit.from_lookup)));
    let range = comparison.speedup_range.filter(|_| repeats > 1);
    lines.push(format!(
        "speedup {}{}, {:.2} tokens a round, {}{}, on {}\n",
        ratio(comparison.speedup),
        range.map_or(String::new(), |[low, high]| format!(" ({low:.2} to {high:.2})")),
        early_exit.tokens_per_round,
        if comparison.identical { "identical" } else { "DIFFERENT" },
        comparison.seed.map_or(String::new(), |seed| format!(", seed {seed}")),
        comparison.device,
    ));
    lines.join("\n")
}
