//! `dssd compare`

use std::path::PathBuf;

use super::args::ReplyArgs;
use super::terminal::{inert, note, print, print_json};
use super::values::count;
use super::{Context, read_prompt, read_prompts};
use crate::base::error::{Result, refuse};
use crate::base::output::write_json;
use crate::bench::compare::{Case, Comparer, Comparison, Totals};
use crate::bench::gain::SourceGain;
use crate::bench::recording::Recording;
use crate::bench::stock::Stock;
use crate::decode::Source;
use crate::engine::reply::{describe_depth, per};
use crate::engine::request::DEFAULT_MAX_TOKENS;
use crate::text::prompts::Prompt;

#[derive(clap::Args)]
pub struct Args {
    /// `-` reads standard input
    #[arg(required_unless_present = "prompts", conflicts_with = "prompts")]
    prompt: Option<String>,
    /// JSON, JSON Lines, CSV or TSV with `prompt` and optionally `category`, or plain text with a prompt a line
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
    context.check_outputs(&args.record, args.reply.schema_file())?;
    let prompts = match &args.prompts {
        Some(path) => read_prompts(path)?,
        None => vec![Prompt::from_text(&read_prompt(args.prompt.as_deref().unwrap_or_default())?)],
    };
    let mut engine = context.load(request.drafting)?;
    let request = args.reply.sampled(request, &engine)?;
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
    note_pauses(&comparison);
    if !comparison.identical {
        refuse!("the replies differ, which is a bug in dssd. Please report it with this command.");
    }
    Ok(())
}

fn note_pauses(Comparison { heads, draft_model, early_exit, speedup, .. }: &Comparison) {
    let heads = heads.iter().map(|own| (format!("the head {}", describe_depth(own.depth)), own));
    for (name, report) in heads.chain(draft_model.iter().map(|own| ("the draft model".into(), own)))
    {
        if let Some(reason) = &report.paused {
            note(&format!("note: {name} was paused at times, because {reason}."));
        }
    }
    if early_exit.drafted == 0 && speedup.is_some() {
        note("note: Nothing was drafted, so there is no gain, and a speedup over 1 is noise.");
    }
}

fn ratio(speedup: Option<f64>) -> String {
    speedup.map_or("-".to_owned(), |speedup| format!("{speedup:.2}x"))
}

/// A line for each prompt, and then one for each category if some have several prompts.
fn prompt_lines(Comparison { prompts, categories, .. }: &Comparison) -> Vec<String> {
    let line = |number: &str, category: &str, full: &Totals, early_exit: &Totals| {
        let category = inert(category).replace(['\n', '\t'], " ");
        let speedup = ratio(early_exit.speedup_over(full));
        let [full, early_exit] = [full, early_exit].map(|side| side.tokens_per_second);
        format!("{number:>3}  {category:<14} {full:>8.1} {early_exit:>11.1} {speedup:>8}")
    };
    let mut lines = vec![format!(
        "{:>3}  {:<14} {:>8} {:>11} {:>8}",
        "", "category", "full", "early exit", "speedup"
    )];
    for (number, case) in (1..).zip(prompts) {
        let category = case.category.as_deref().unwrap_or("-");
        lines.push(line(&format!("{number}"), category, &case.full, &case.early_exit));
    }
    if (2..prompts.len()).contains(&categories.len()) {
        lines.push(String::new());
        lines.extend(
            categories.iter().map(|own| line("all", &own.category, &own.full, &own.early_exit)),
        );
    }
    lines
}

fn source_line(own: &SourceGain, comparison: &Comparison) -> String {
    let (name, report) = match own.source {
        Source::Head(head) => {
            let report = &comparison.heads[head];
            (format!("head {}", describe_depth(report.depth)), Some(report))
        }
        Source::DraftModel => ("draft model".to_owned(), comparison.draft_model.as_ref()),
        other => (other.name().to_lowercase(), None),
    };
    let right = report.map_or(String::new(), |report| {
        let share = per(report.accepted, (report.accepted + report.rejected) as f64);
        format!(", right {:.0}% of the time", 100.0 * share)
    });
    format!("{name}: {:.0}% of tokens{right}, gain {:+.2}", 100.0 * own.share_of_tokens, own.gain)
}

fn table(comparison: &Comparison, repeats: usize) -> String {
    let Comparison { prompts, full, early_exit, .. } = comparison;
    let mut lines = match &prompts[..] {
        [only] => vec![only.text.clone()],
        _ => prompt_lines(comparison),
    };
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
    let drafting = comparison.sources.iter().filter(|own| own.drafted > 0);
    lines.extend(drafting.map(|own| source_line(own, comparison)));
    let range = comparison.speedup_range.filter(|_| repeats > 1);
    lines.push(format!(
        "speedup {}{}, {} with prefill, {:.2} tokens a round, {}{}, on {}\n",
        ratio(comparison.speedup),
        range.map_or(String::new(), |[low, high]| format!(" ({low:.2} to {high:.2})")),
        ratio(comparison.end_to_end_speedup),
        early_exit.tokens_per_round,
        if comparison.identical { "identical" } else { "DIFFERENT" },
        comparison.seed.map_or(String::new(), |seed| format!(", seed {seed}")),
        comparison.device,
    ));
    lines.join("\n")
}
