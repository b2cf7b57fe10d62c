//! `dssd generate`

use super::Context;
use super::args::GenerateArgs;
use super::terminal::{note, print, print_chip, print_json, shows_colour};
use crate::base::error::{Error, Result, refuse};
use crate::decode::{Source, StopReason};
use crate::engine::reply::{Event, Reply};
use crate::text::thinking::ThinkingParser;

pub fn run(args: &GenerateArgs, context: &Context) -> Result<()> {
    let request = args.reply.request(usize::MAX)?;
    let (mut engine, prompt) = context.load_for_prompt(args, request.drafting)?;

    let request = args.reply.sampled(request, &engine)?;
    let (watch, mut printed) = (&context.terminal.watch, Ok(()));
    let (has_schema, mut parser) =
        (request.rules.grammar.is_some(), ThinkingParser::new(prompt.thinking));
    let reply = engine.generate(&prompt, &request, watch, &mut |event| {
        if let (Event::Committed(token), false, Ok(())) = (event, context.json, &printed) {
            // Under a schema, standard output gets nothing but the JSON.
            let text = if has_schema { parser.push(&token.text).answer } else { token.text };
            printed = print_chip(&text, token.source).inspect_err(|_| watch.cancel());
        }
    })?;
    printed?;
    if context.json {
        print_json(&reply)?;
    } else {
        print("\n")?;
        summarise(&reply)?;
    }
    match reply.stop_reason {
        StopReason::Cancelled => Err(Error::Cancelled),
        StopReason::Length | StopReason::Context | StopReason::Stop
            if has_schema
                && serde_json::from_str::<serde::de::IgnoredAny>(&reply.answer).is_err() =>
        {
            refuse!(
                "the reply was cut off before its JSON was whole. Raise --max-tokens or --context, or leave out --stop."
            )
        }
        _ => Ok(()),
    }
}

fn summarise(reply: &Reply) -> Result<()> {
    let Reply { tokens, stats, heads, .. } = reply;
    if shows_colour() {
        let others = Source::BESIDE_HEADS
            .into_iter()
            .filter(|&source| reply.work.iter().any(|work| work.source == source));
        for (index, source) in
            (0..heads.len()).map(Source::Head).chain(others).chain([Source::Full]).enumerate()
        {
            let count = tokens.iter().filter(|token| token.source == source).count();
            print(if index == 0 { "\n" } else { " " })?;
            print_chip(&format!(" {}: {count} ", source.name()), source)?;
        }
        print("\n")?;
    }
    let ending = match reply.stop_reason {
        StopReason::Length => ", cut off by --max-tokens",
        StopReason::Context => ", cut off by the end of the context",
        _ => "",
    };
    let seed = reply.seed.map_or(String::new(), |seed| format!(", seed {seed}"));
    note(&format!(
        "tokens: {}{ending}; {:.1} tokens/s; {} of {} drafts kept{seed}; on {}",
        tokens.len(),
        stats.tokens_per_second,
        stats.accepted,
        stats.drafted,
        reply.device
    ));
    reply.pauses.iter().for_each(|sentence| note(&format!("note: {sentence}")));
    Ok(())
}
