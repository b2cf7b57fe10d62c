//! The command line.

pub mod args;
mod compare;
mod generate;
pub mod terminal;
mod train;

use std::io::Read;
use std::path::Path;

use self::args::{BenchArgs, Command, LoadArgs};
use self::terminal::{Terminal, note, print, print_json};
use crate::engine::generate::PROMPT_LIMIT;
use crate::engine::{Engine, LoadOptions};
use crate::error::{IoContext, Result, refuse};
use crate::format::prompts::{Message, Role};
use crate::hub::Hub;
use crate::measure::machine::{self, Summary};

/// What every command is given.
struct Context {
    options: LoadOptions,
    json: bool,
    terminal: Terminal,
}

pub fn run(command: &Command, load: &LoadArgs, json: bool) -> Result<()> {
    let context =
        Context { options: load.over(LoadOptions::default()), json, terminal: Terminal::new() };
    match command {
        Command::Generate(args) => generate::run(args, &context),
        Command::Compare(args) => compare::run(args, &context),
        Command::Train(args) => train::train(args, &context),
        Command::Calibrate(args) => train::calibrate(args, &context),
        Command::Bench(args) => bench(args, &context),
    }
}

impl Context {
    fn load(&self, with_heads: bool) -> Result<Engine> {
        self.terminal.catch_interrupts();
        let mut options = self.options.clone();
        if !with_heads {
            options.heads = Some("none".into());
        }
        let engine = Engine::load(&options, &Hub::from_env(), &self.terminal.watch)?;
        self.terminal.clear_progress();
        engine.notes.iter().for_each(|line| note(&format!("note: {line}")));
        Ok(engine)
    }
}

/// The prompt itself, or standard input for `-`.
fn read_prompt(argument: &str) -> Result<String> {
    if argument != "-" {
        return Ok(argument.to_owned());
    }
    let (mut bytes, name) = (Vec::new(), Path::new("standard input"));
    std::io::stdin().take(PROMPT_LIMIT as u64 + 1).read_to_end(&mut bytes).reading(name)?;
    if bytes.len() > PROMPT_LIMIT {
        refuse!("the prompt is over the limit of 4 MiB. Shorten it.");
    }
    let text = std::io::read_to_string(&bytes[..]).reading(name)?;
    // `echo` and editors end the text with a newline that is no part of the prompt.
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    Ok(text.strip_suffix('\n').unwrap_or(&text).to_owned())
}

/// Puts `--system` first, unless the chat brings its own.
fn with_system(system: Option<&str>, messages: &[Message]) -> Vec<Message> {
    let has_own = messages.first().is_some_and(|first| first.role == Role::System);
    let system = system.filter(|_| !has_own).map(|text| Message::new(Role::System, text));
    system.into_iter().chain(messages.iter().cloned()).collect()
}

fn bench(args: &BenchArgs, context: &Context) -> Result<()> {
    let mut engine = context.load(false)?;
    let report =
        machine::measure(&mut engine, args.position, args.repeats, &context.terminal.watch)?;
    context.terminal.clear_progress();
    if context.json {
        return print_json(&report);
    }
    let line = |name: &str, Summary { median, range: [low, high] }| {
        print(&format!("{name:<20} {median:>7.2}  ({low:.2} to {high:.2})\n"))
    };
    print(&format!("{}, {}\n", report.processor, report.device))?;
    line("memory read, GB/s", report.read_gigabytes_per_second)?;
    line("plain steps/s", report.steps_per_second)?;
    line("share of bandwidth", report.bandwidth_share)?;
    (1..)
        .zip(report.row_costs)
        .skip(1)
        .try_for_each(|(rows, cost)| line(&format!("cost of {rows} rows"), cost))
}
