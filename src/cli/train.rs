//! `dssd train` and `dssd calibrate`

use std::path::PathBuf;
use std::time::Duration;

use super::terminal::{note, print, print_json};
use super::values::{count, minutes};
use super::{Context, read_prompts};
use crate::base::error::{Error, Result};
use crate::engine::reply::describe_depth;
use crate::engine::request::Drafting;
use crate::hub::Hub;
use crate::train::recalibrate::recalibrate;
use crate::train::{self, Coverage, Data, Job, Trained};

#[derive(clap::Args)]
pub struct TrainArgs {
    /// The folder for the heads. Running again with the same one resumes
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The time to take, counting any run that is being resumed
    #[arg(long, value_name = "N", default_value = "10", value_parser = minutes, allow_negative_numbers = true)]
    minutes: Duration,
    /// Prompts or chats, as JSON, JSON Lines, CSV, TSV or plain text [default: the model writes its own]
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,
    /// Stop writing replies at this many tokens, and fit for the rest of the time
    #[arg(long, value_name = "N", value_parser = count(usize::MAX))]
    tokens: Option<usize>,
    /// Keep the replies under DIR, for a longer run to build on
    #[arg(long)]
    keep_data: bool,
    /// The most that a head's state may be wide. A wider head is larger, and slower to fit and to ask
    #[arg(long, value_name = "N", default_value_t = train::DEFAULT_WIDTH, value_parser = count(usize::MAX))]
    width: usize,
}

#[derive(clap::Args)]
pub struct CalibrateArgs {
    /// The folder for the heads with their new thresholds
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// About the most time to take
    #[arg(long, value_name = "N", default_value = "3", value_parser = minutes, allow_negative_numbers = true)]
    minutes: Duration,
    /// Prompts or chats that the heads were not trained on [default: the model writes its own]
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,
    /// Cut published heads or the model's own down to the 4,096 commonest tokens in 8 bits, and find thresholds for those
    #[arg(long)]
    shortlist: bool,
}

pub fn train(args: &TrainArgs, context: &Context) -> Result<()> {
    let data = Data::new(args.data.as_deref().map(read_prompts).transpose()?);
    let mut engine = context.load(None)?;
    let job = Job {
        data,
        out: args.out.clone(),
        time: args.minutes,
        tokens: args.tokens,
        keep_data: args.keep_data,
        width: args.width,
        store: context.options.heads_store(engine.identity(), &Hub::from_env()),
    };
    let outcome = train::train(&mut engine, &job, &context.terminal.watch);
    context.terminal.clear_progress();
    if let Err(Error::Cancelled) = outcome {
        note("The work so far is saved. Run the same command to resume.");
    }
    let trained = outcome?;
    warn_of(trained.coverage);
    note(&advice(&trained));
    if context.json {
        return print_json(&trained);
    }
    let data = &trained.card.data;
    print(&format!(
        "Trained on {} supervised tokens, with {} held out.\n",
        data.training_tokens, data.held_out_tokens
    ))?;
    print_agreements(trained.card.heads.iter().map(|head| (head.depth, head.agreement)))?;
    print(&format!("Wrote {}\n", trained.path.display()))
}

pub fn calibrate(args: &CalibrateArgs, context: &Context) -> Result<()> {
    let data = Data::new(args.data.as_deref().map(read_prompts).transpose()?);
    let mut engine = context.load(Some(Drafting { draft_model: Some(false), ..Drafting::AUTO }))?;
    let result = recalibrate(
        &mut engine,
        &data,
        args.minutes,
        args.shortlist,
        &args.out,
        &context.terminal.watch,
    )?;
    context.terminal.clear_progress();
    warn_of(result.coverage);
    if context.json {
        return print_json(&result);
    }
    print(&format!("Calibrated on {} held-out tokens.\n", result.held_out_tokens))?;
    print_agreements(result.depths.into_iter().zip(result.agreements))?;
    print(&format!("Use the new thresholds with --heads {}\n", result.path.display()))
}

fn warn_of(coverage: Option<Coverage>) {
    for warning in coverage.iter().flat_map(Coverage::warnings) {
        note(&format!("warning: {warning}"));
    }
}

fn advice(trained: &Trained) -> String {
    let verdict = trained.verdict();
    match (trained.is_default, &trained.store_error) {
        (true, _) => {
            format!("{verdict} `dssd heads` lists the others, and `dssd heads use ID` switches.")
        }
        (false, None) => {
            format!("warning: {verdict} `dssd heads use {}` switches all the same.", trained.id)
        }
        (false, Some(_)) => format!("warning: {verdict} Meanwhile, pass --heads to use them."),
    }
}

fn print_agreements(mut heads: impl Iterator<Item = (usize, f32)>) -> Result<()> {
    heads.try_for_each(|(depth, agreement)| {
        print(&format!("head {}: held-out agreement {agreement:.3}\n", describe_depth(depth)))
    })
}
