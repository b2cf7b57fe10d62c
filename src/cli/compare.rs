//! `dssd compare`

use super::args::CompareArgs;
use super::generate::note_pauses;
use super::terminal::{inert, print, print_json};
use super::{Context, read_prompt, with_system};
use crate::engine::reply::{describe_depth, per};
use crate::error::{Error, Result, refuse};
use crate::format::prompts::{Prompt, read_prompts};
use crate::measure::compare::{Case, Comparison, Contest};
use crate::measure::stock::Stock;

pub fn run(args: &CompareArgs, context: &Context) -> Result<()> {
    let request = args.reply.request();
    request.check()?;
    let prompts = match &args.prompts {
        Some(path) => read_prompts(path)?,
        None => vec![Prompt::from_text(&read_prompt(args.prompt.as_deref().unwrap_or_default())?)],
    };
    let mut engine = context.load(!args.reply.full)?;
    let encode = |(number, prompt): (usize, Prompt)| {
        let messages = with_system(args.reply.system.as_deref(), &prompt.messages);
        let tokens =
            engine.encode(&messages, args.reply.framing()).map_err(|error| match &args.prompts {
                Some(path) => Error::file(path, format!("prompt {number}: {error}")),
                None => error,
            });
        Ok(Case { category: prompt.category, prompt: tokens? })
    };
    let cases = (1..).zip(prompts).map(encode).collect::<Result<Vec<_>>>()?;
    let stock = args
        .stock
        .then(|| Stock::load(&engine.folder, engine.model.config(), engine.context))
        .transpose()?;

    let pool = engine.processor.candle_pool()?;
    let comparison =
        pool.install(|| {
            let watch = &context.terminal.watch;
            Contest { engine: &mut engine, request: &request, watch, on_event: &mut |_, _| {} }
                .compare(&cases, args.repeats, stock)
        })?;
    context.terminal.clear_progress();
    if context.json { print_json(&comparison) } else { print(&table(&comparison, args.repeats)) }?;
    note_pauses(&comparison.heads);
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
