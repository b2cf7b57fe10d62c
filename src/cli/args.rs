//! The commands and their flags.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use clap::{Args, Parser, Subcommand};

use crate::engine::generate::{Accuracy, Drafting, Framing, Request, fresh_seed};
use crate::engine::{Device, LoadOptions, MOST_THREADS, Precision};
use crate::model::sampling::Sampler;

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
}

#[derive(Subcommand)]
pub enum Command {
    /// Stream a reply, coloured by exit on a terminal
    Generate(GenerateArgs),
    /// Time early exit against the full model, and check that the replies are identical
    Compare(CompareArgs),
    /// Train and calibrate heads for a model
    Train(TrainArgs),
    /// Find thresholds for existing heads
    Calibrate(CalibrateArgs),
    /// Time the full model against this machine's memory bandwidth
    Bench(BenchArgs),
}

#[derive(Args)]
#[command(next_help_heading = "Model")]
pub struct LoadArgs {
    /// A catalogue name, Hub id or folder [default: HuggingFaceTB/SmolLM2-360M-Instruct]
    #[arg(long, global = true, value_name = "M")]
    model: Option<String>,
    /// A folder, a Hub id, or `none` [default: the heads known for the model]
    #[arg(long, global = true, value_name = "H")]
    heads: Option<String>,
    /// `native` keeps the weights as stored, and is the only one so far
    #[arg(long, global = true)]
    precision: Option<Precision>,
    /// Where to run. There is no CUDA back end so far
    #[arg(long, global = true)]
    device: Option<Device>,
    /// [default: every core that this process may use]
    #[arg(long, global = true, value_name = "N", value_parser = count(MOST_THREADS))]
    pub threads: Option<usize>,
    /// The most tokens of prompt and reply together [default: 8192, or the model's own if less]
    #[arg(long, global = true, value_name = "N")]
    context: Option<usize>,
}

#[derive(Args)]
#[command(next_help_heading = "Reply")]
pub struct ReplyArgs {
    /// No drafting at all
    #[arg(long)]
    pub full: bool,
    /// Draft with heads only
    #[arg(long)]
    no_lookup: bool,
    /// A floor on how often a head's drafts are right, or `auto`. It never changes the reply
    #[arg(long, value_name = "A", default_value = "0.75", value_parser = accuracy, allow_negative_numbers = true)]
    accuracy: Accuracy,
    /// Follow the thresholds exactly, as the paper does, whatever it costs
    #[arg(long)]
    ungated: bool,
    /// The longest reply
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = count(usize::MAX))]
    max_tokens: usize,
    /// End the reply before this text. May be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    stop: Vec<String>,
    /// A system prompt
    #[arg(long, value_name = "TEXT", conflicts_with = "raw")]
    pub system: Option<String>,
    /// Skip the chat template, and continue the text
    #[arg(long)]
    raw: bool,
    /// Turn Qwen3's reasoning on
    #[arg(long)]
    thinking: bool,
    /// 0 is greedy
    #[arg(long, value_name = "T", default_value_t = 0.0, value_parser = number(0.0, 100.0), allow_negative_numbers = true)]
    temperature: f32,
    /// Sample among the K best tokens. 0 keeps all
    #[arg(long, value_name = "K", default_value_t = 0)]
    top_k: usize,
    /// Sample among the best tokens that hold this much probability
    #[arg(long, value_name = "P", default_value_t = 1.0, value_parser = number(0.0, 1.0), allow_negative_numbers = true)]
    top_p: f32,
    /// [default: a fresh one, which is reported]
    #[arg(long, value_name = "S", value_parser = seed, allow_negative_numbers = true)]
    seed: Option<u64>,
}

#[derive(Args)]
pub struct GenerateArgs {
    /// `-` reads standard input
    pub prompt: String,
    #[command(flatten)]
    pub reply: ReplyArgs,
}

#[derive(Args)]
pub struct CompareArgs {
    /// `-` reads standard input
    #[arg(required_unless_present = "prompts", conflicts_with = "prompts")]
    pub prompt: Option<String>,
    /// JSON Lines with `prompt` and optionally `category`, or plain text with a prompt a line
    #[arg(long, value_name = "FILE")]
    pub prompts: Option<PathBuf>,
    /// Passes over the prompts
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = count(10_000))]
    pub repeats: usize,
    /// Also time candle-transformers, in f32
    #[arg(long)]
    pub stock: bool,
    #[command(flatten)]
    pub reply: ReplyArgs,
}

#[derive(Args)]
pub struct TrainArgs {
    /// The folder for the heads. Running again with the same one resumes
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
    /// The time to take, counting any run that is being resumed
    #[arg(long, value_name = "N", default_value = "10", value_parser = minutes, allow_negative_numbers = true)]
    pub minutes: Duration,
    /// JSON Lines with `prompt`, `messages` or `conversations` [default: the model writes its own]
    #[arg(long, value_name = "FILE")]
    pub data: Option<PathBuf>,
    /// Stop writing replies at this many tokens, and fit for the rest of the time
    #[arg(long, value_name = "N", value_parser = count(usize::MAX))]
    pub tokens: Option<usize>,
    /// Keep the replies under DIR, for a longer run to build on
    #[arg(long)]
    pub keep_data: bool,
}

#[derive(Args)]
pub struct CalibrateArgs {
    /// The folder for the heads with their new thresholds
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
    /// About the most time to take
    #[arg(long, value_name = "N", default_value = "3", value_parser = minutes, allow_negative_numbers = true)]
    pub minutes: Duration,
    /// Prompts or chats that the heads were not trained on [default: the model writes its own]
    #[arg(long, value_name = "FILE")]
    pub data: Option<PathBuf>,
    /// Cut published heads down to the 4,096 commonest tokens in 8 bits, which makes them cheap
    #[arg(long)]
    pub shortlist: bool,
}

#[derive(Args)]
pub struct BenchArgs {
    /// How many tokens are cached
    #[arg(long, value_name = "N", default_value_t = 100)]
    pub position: usize,
    #[arg(long, value_name = "N", default_value_t = 15, value_parser = count(10_000))]
    pub repeats: usize,
}

impl LoadArgs {
    /// Lays the flags that were given over `base`.
    pub fn over(&self, base: LoadOptions) -> LoadOptions {
        LoadOptions {
            model: self.model.clone().unwrap_or(base.model),
            heads: self.heads.clone(),
            device: self.device.unwrap_or(base.device),
            precision: self.precision.unwrap_or(base.precision),
            threads: self.threads.or(base.threads),
            context: self.context,
        }
    }
}

impl ReplyArgs {
    pub fn framing(&self) -> Framing {
        if self.raw { Framing::Raw } else { Framing::Chat { thinking: self.thinking } }
    }

    pub fn request(&self) -> Request {
        let Self { accuracy, ungated, temperature, top_k, top_p, max_tokens, .. } = *self;
        Request {
            max_tokens,
            stop_texts: self.stop.clone(),
            sampler: Sampler {
                temperature,
                top_k,
                top_p,
                seed: self.seed.unwrap_or_else(fresh_seed),
            },
            drafting: (!self.full).then_some(Drafting {
                accuracy,
                lookup: !self.no_lookup,
                ungated,
            }),
        }
    }
}

fn count(most: usize) -> RangedU64ValueParser<usize> {
    match most {
        usize::MAX => RangedU64ValueParser::new().range(1..),
        _ => RangedU64ValueParser::new().range(1..=most as u64),
    }
}

fn number(least: f32, most: f32) -> impl Fn(&str) -> Result<f32, String> + Clone {
    move |text| {
        let in_range = text.parse().ok().filter(|value| (least..=most).contains(value));
        in_range.ok_or_else(|| format!("use a number from {least} to {most}"))
    }
}

fn accuracy(text: &str) -> Result<Accuracy, String> {
    if text.eq_ignore_ascii_case("auto") {
        return Ok(Accuracy::Auto);
    }
    number(0.0, 1.0)(text)
        .map(Accuracy::Level)
        .map_err(|remedy| format!("{remedy}, such as 0.75, or `auto`"))
}

fn minutes(text: &str) -> Result<Duration, String> {
    number(0.001, 1e6)(text).map(|minutes| Duration::from_secs_f32(minutes * 60.0))
}

/// A negative seed wraps around, as other programs' do.
fn seed(text: &str) -> Result<u64, std::num::ParseIntError> {
    text.parse().or_else(|_| text.parse().map(i64::cast_unsigned))
}
