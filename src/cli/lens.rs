//! `dssd lens`

use serde_json::json;

use super::Context;
use super::args::GenerateArgs;
use super::terminal::{print, print_json};
use crate::base::error::Result;
use crate::engine::reply::describe_depths;
use crate::engine::reply::spell_out;
use crate::engine::request::Drafting;
use crate::inspect::lens::{self, Reading, TokenLens};

const REPLY_TOKENS: usize = 32;

pub fn run(args: &GenerateArgs, context: &Context) -> Result<()> {
    let (request, watch) = (args.reply.request(REPLY_TOKENS)?, &context.terminal.watch);
    let (mut engine, prompt) = context.load_for_prompt(
        args,
        request.drafting.or(Some(Drafting { draft_model: Some(false), ..Drafting::AUTO })),
    )?;
    let request = args.reply.sampled(request, &engine)?;
    let reply = engine.generate(&prompt, &request, watch, &mut |_| {})?;
    let tokens =
        lens::read(&mut engine, &prompt.tokens, &reply.tokens, 0..reply.tokens.len(), watch)?;
    context.terminal.clear_progress();
    if context.json {
        return print_json(
            &json!({"text": reply.text, "prompt_ids": prompt.tokens, "tokens": tokens, "seed": reply.seed, "device": reply.device}),
        );
    }
    if let read @ [_, ..] = engine.heads().layers_read() {
        print(&format!("The head reads the earlier tokens {}.\n", describe_depths(read)))?;
    }
    let layers = engine.model().layers().max(6);
    let heads: String = engine
        .heads()
        .depths()
        .iter()
        .map(|depth| format!("  {:<19}", format!("head at {depth}")))
        .collect();
    print(
        "Each token's rank after every layer: # is first, 2 to 9 are themselves, and . is lower.\n",
    )?;
    print(&format!(
        "Heads give their best guess and their entropy.\n\n{:<16}{:<layers$}  first{}\n",
        "token",
        "layers",
        heads.trim_end()
    ))?;
    tokens.iter().try_for_each(|token| print(&row(token, layers)))
}

fn row(token: &TokenLens, layers: usize) -> String {
    let mark = |reading: &Reading| match reading.rank {
        Some(1) => '#',
        Some(rank @ 2..=9) => char::from(b'0' + rank as u8),
        _ => '.',
    };
    let heads = token.heads.iter().map(|head| match (head.reading.top.first(), head.entropy) {
        (Some(best), Some(entropy)) => format!("  {:<14.14}{entropy:>5.2}", spell_out(&best.text)),
        _ => format!("  {:<19}", "-"),
    });
    let (marks, heads): (String, String) =
        (token.layers.iter().map(mark).collect(), heads.collect());
    let first = token.first_on_top().map_or("-".into(), |layer| layer.to_string());
    format!("{:<16.15}{marks:<layers$}  {first:>5}{}\n", spell_out(&token.text), heads.trim_end())
}
