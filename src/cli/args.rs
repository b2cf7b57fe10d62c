//! The commands, and the flags that several of them share.

use clap::{Args, Parser, Subcommand};

pub use super::reply_args::ReplyArgs;
use super::values::{accuracy, count, size};
use super::{compare, hardware, heads, inspect, sweep, train, tune};
use crate::base::error::{Result, refuse};
use crate::device::DeviceChoice;
use crate::engine::request::{Accuracy, DEFAULT_ACCURACY, Drafting, Request};
use crate::load::{LoadOptions, MOST_THREADS};
use crate::weights::precision::Precision;

/// Early-exit LLM inference: the full model's reply, faster. With no command, opens the window.
#[derive(Parser)]
#[command(name = "dssd", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub load: LoadArgs,
    /// Print one JSON object on standard output, and nothing else
    #[arg(long, global = true)]
    pub json: bool,
    /// Open the window on a run from `dssd compare --record`
    #[arg(long, value_name = "FILE")]
    pub replay: Option<std::path::PathBuf>,
    /// Fill a new folder with sample chats, and time the window's frames on them without a display
    #[cfg(feature = "frame-times")]
    #[arg(long, value_name = "DIR")]
    pub time_frames: Option<std::path::PathBuf>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Stream a reply, coloured by exit on a terminal
    Generate(GenerateArgs),
    /// Time early exit against the full model, and check that the replies are identical
    Compare(compare::Args),
    /// Measure speedup, agreement and acceptance at every accuracy level
    Sweep(sweep::Args),
    /// Show what every layer and head would have said for each token
    Lens(GenerateArgs),
    /// Train and calibrate heads for a model
    Train(train::TrainArgs),
    /// Find thresholds for existing heads
    Calibrate(train::CalibrateArgs),
    /// List each model's heads, and switch or remove them
    Heads(heads::Args),
    /// Describe a model and plan its memory, or report on this machine
    Inspect(inspect::Args),
    /// Serve OpenAI's and Anthropic's APIs
    #[cfg(feature = "server")]
    Serve(super::serve::Args),
    /// Find the most load that meets two latency limits
    Tune(tune::Args),
    /// Time the full model against this machine's memory bandwidth
    Bench(hardware::BenchArgs),
    /// Check a GPU's results against the CPU's
    Check,
    /// Write a model with random weights at a real model's shape, for `bench`
    Synthetic(hardware::SyntheticArgs),
    /// Collect examples for the mixer of drafters' opinions, and fit it
    #[command(hide = true)]
    FitMixer(super::mixer::Args),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct LoadArgs {
    /// A catalogue name, Hub id, HUB_ID:Q4_K_M, folder or GGUF file [default: HuggingFaceTB/SmolLM2-360M-Instruct]
    #[arg(long, global = true, value_name = "M")]
    pub model: Option<String>,
    /// A folder, a Hub id, an id from `dssd heads`, `quick`, `none`, or `own:8,16` for the model's own output head at those depths [default: the heads known for the model]
    #[arg(long, global = true, value_name = "H")]
    heads: Option<String>,
    /// A small model that drafts for the large one: `auto`, `none`, or anything that --model takes [default: auto, which is SmolLM2-135M-Instruct wherever it can pay]
    #[arg(long, global = true, value_name = "M")]
    draft_model: Option<String>,
    /// Quantise weights that are stored as floats [default: native]
    #[arg(long, global = true)]
    precision: Option<Precision>,
    /// Where the model runs [default: auto]
    #[arg(long, global = true)]
    device: Option<DeviceChoice>,
    /// [default: every core that this process may use]
    #[arg(long, global = true, value_name = "N", value_parser = count(MOST_THREADS))]
    pub threads: Option<usize>,
    /// The most tokens of prompt and reply together [default: 8192, or the model's own if less]
    #[arg(long, global = true, value_name = "N")]
    context: Option<usize>,
    /// Use at most this much GPU memory, such as 8GB. `inspect` plans for exactly this much
    #[arg(long, global = true, value_name = "SIZE", value_parser = size, allow_hyphen_values = true)]
    vram: Option<u64>,
    /// Take this much RAM to be free, such as 12GB, whatever the system reports
    #[arg(long, global = true, value_name = "SIZE", value_parser = size, allow_hyphen_values = true)]
    ram: Option<u64>,
}

#[derive(Args)]
#[command(next_help_heading = "Drafting")]
pub struct DraftArgs {
    /// No drafting at all
    #[arg(long)]
    full: bool,
    /// Draft with heads only: no lookup, and no draft model unless --draft-model names one
    #[arg(long)]
    no_lookup: bool,
    /// A floor on how often a head's drafts are right, or `auto`. It never changes the reply [default: auto, or 0.75 with --ungated]
    #[arg(long, value_name = "A", value_parser = accuracy, allow_negative_numbers = true)]
    accuracy: Option<Accuracy>,
    /// Follow the thresholds exactly, as the paper does, whatever it costs
    #[arg(long)]
    ungated: bool,
}

#[derive(Args)]
pub struct GenerateArgs {
    /// `-` reads standard input
    pub prompt: String,
    /// A PDF, Word, text or code file to put before the prompt. It can be given several times
    #[arg(long, value_name = "FILE")]
    pub attach: Vec<std::path::PathBuf>,
    #[command(flatten)]
    pub reply: ReplyArgs,
}

impl LoadArgs {
    /// Lays the flags that were given over `base`.
    pub fn over(&self, base: LoadOptions) -> LoadOptions {
        LoadOptions {
            model: self.model.clone().unwrap_or(base.model),
            heads: self.heads.clone().or(base.heads),
            draft_model: self.draft_model.clone().or(base.draft_model),
            device: self.device.unwrap_or(base.device),
            precision: self.precision.unwrap_or(base.precision),
            threads: self.threads.or(base.threads),
            context: self.context.or(base.context),
            vram: self.vram,
            ram: self.ram,
        }
    }
}

impl DraftArgs {
    pub fn drafting(&self) -> Option<Drafting> {
        // Ungated drafting follows a level's thresholds, so it needs one.
        let usual = if self.ungated { Accuracy::Level(DEFAULT_ACCURACY) } else { Accuracy::Auto };
        (!self.full).then_some(Drafting {
            accuracy: self.accuracy.unwrap_or(usual),
            lookup: !self.no_lookup,
            ungated: self.ungated,
            ..Drafting::AUTO
        })
    }

    #[cfg(feature = "server")]
    pub fn is_given(&self) -> bool {
        self.full || self.no_lookup || self.ungated || self.accuracy.is_some()
    }
}

pub fn refuse_full(request: &Request) -> Result<()> {
    if request.drafting.is_none() {
        refuse!("this command always runs the full model beside early exit. Leave out --full.");
    }
    Ok(())
}
