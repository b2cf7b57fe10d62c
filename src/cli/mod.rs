//! The command line.

pub mod args;
mod compare;
mod generate;
mod hardware;
mod heads;
mod inspect;
mod lens;
mod mixer;
pub mod remedy;
mod reply_args;
#[cfg(feature = "server")]
mod serve;
mod sweep;
pub mod terminal;
mod train;
mod tune;
mod values;

use std::io::Read;
use std::path::{Path, PathBuf};

use clap::CommandFactory;

use self::args::{Cli, Command, GenerateArgs, LoadArgs};
use self::terminal::{Terminal, note, print};
use crate::base::error::{IoContext, Result, refuse};
use crate::base::output::check_output;
use crate::engine::Engine;
use crate::engine::request::Drafting;
use crate::hub::Hub;
use crate::hub::catalogue::DRAFT_MODEL;
use crate::load::{DraftModelState, LoadOptions};
use crate::text::EncodedPrompt;
use crate::text::document::{Document, message_with};
use crate::text::prompts::{self, PROMPT_LIMIT, Prompt, PromptsFile};
use crate::train::quick;

/// What every command is given.
struct Context {
    options: LoadOptions,
    /// Absent when the model is the default one.
    named_model: Option<String>,
    json: bool,
    terminal: Terminal,
}

pub fn run(command: &Command, load: &LoadArgs, json: bool) -> Result<()> {
    let context = Context {
        options: load.over(LoadOptions::default()),
        named_model: load.model.clone(),
        json,
        terminal: Terminal::new(),
    };
    match command {
        Command::Generate(args) => generate::run(args, &context),
        Command::Compare(args) => compare::run(args, &context),
        Command::Train(args) => train::train(args, &context),
        Command::Calibrate(args) => train::calibrate(args, &context),
        Command::Heads(args) => heads::run(args, &context),
        Command::Sweep(args) => sweep::run(args, &context),
        Command::Lens(args) => lens::run(args, &context),
        Command::Inspect(args) => inspect::run(args, &context),
        #[cfg(feature = "server")]
        Command::Serve(args) => serve::run(args, load, context),
        Command::Tune(args) => tune::run(args, &context),
        Command::Bench(args) => hardware::bench(args, &context),
        Command::FitMixer(args) => mixer::run(args, &context),
        Command::Check => hardware::check(&context),
        Command::Synthetic(args) => hardware::synthetic(args, &context),
        &Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "dssd", &mut script);
            print(&String::from_utf8_lossy(&script))
        }
    }
}

impl Context {
    /// Refuses outputs that cannot be written, or that would replace an input or a file of a model.
    fn check_outputs<'a>(
        &self,
        outputs: impl IntoIterator<Item = &'a PathBuf>,
        inputs: impl IntoIterator<Item = &'a PathBuf>,
    ) -> Result<()> {
        let mut outputs = outputs.into_iter().peekable();
        if outputs.peek().is_none() {
            return Ok(());
        }
        let mut protected = self.options.local_files(&Hub::from_env());
        protected.extend(inputs.into_iter().cloned());
        outputs.try_for_each(|path| check_output(path, &protected))
    }

    /// Loads only the drafters that `drafting` uses, and makes quick heads if it needs some.
    fn load(&self, drafting: Option<Drafting>) -> Result<Engine> {
        self.terminal.catch_interrupts();
        let options = self.options.clone().for_drafting(drafting);
        let mut engine = Engine::load(&options, &Hub::from_env(), &self.terminal.watch)?;
        let names_quick_heads = options.heads.as_deref() == Some("quick");
        if names_quick_heads || drafting.is_some_and(|drafting| drafting.wants_heads()) {
            self.terminal.clear_progress();
            quick::make_or_go_without(&mut engine, &self.terminal.watch)?;
        }
        self.terminal.clear_progress();
        engine.notes().iter().for_each(|line| note(&format!("note: {line}")));
        if *engine.draft_model() == DraftModelState::Offered {
            note(&format!("note: To fetch it, pass --draft-model {DRAFT_MODEL} once."));
        }
        Ok(engine)
    }

    /// The prompt is read first, so that a bad one fails before a long load.
    fn load_for_prompt(
        &self,
        args: &GenerateArgs,
        drafting: Option<Drafting>,
    ) -> Result<(Engine, EncodedPrompt)> {
        let (question, (system, framing)) = (read_prompt(&args.prompt)?, args.reply.framing());
        let documents = args.attach.iter().map(|path| Document::read(path, None));
        let documents = documents.collect::<Result<Vec<_>>>()?;
        let engine = self.load(drafting)?;
        for document in &documents {
            let Document { name, tokens, .. } = engine.encoder().measure(document.clone())?;
            note(&format!("Attached {name}: {} tokens.", tokens.unwrap_or_default()));
        }
        let prompt = Prompt::from_text(&message_with(&documents, &question));
        engine.encode(&prompt.with_system(system), framing).map(|tokens| (engine, tokens))
    }
}

/// Says on standard error what was read, and what was left out.
fn read_prompts(path: &Path) -> Result<Vec<Prompt>> {
    let PromptsFile { prompts, summary, warnings } = prompts::read_prompts(path)?;
    note(&format!("Read {}: {summary}.", path.display()));
    warnings.iter().for_each(|warning| note(&format!("warning: {warning}")));
    Ok(prompts)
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
