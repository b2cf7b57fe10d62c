//! `dssd train` and `dssd calibrate`

use super::Context;
use super::args::{CalibrateArgs, TrainArgs};
use super::terminal::{note, print, print_json};
use crate::engine::reply::describe_depth;
use crate::engine::trained_heads_folder;
use crate::error::{Error, Result};
use crate::format::compact;
use crate::format::files::copy_atomically;
use crate::train::recalibrate::recalibrate;
use crate::train::{self, Data, Job};

pub fn train(args: &TrainArgs, context: &Context) -> Result<()> {
    let data = Data::read(args.data.as_deref())?;
    let job = Job {
        data,
        out: args.out.clone(),
        time: args.minutes,
        tokens: args.tokens,
        keep_data: args.keep_data,
    };
    let mut engine = context.load(false)?;
    let outcome = train::train(&mut engine, &job, &context.terminal.watch);
    context.terminal.clear_progress();
    if let Err(Error::Cancelled) = outcome {
        note("The work so far is saved. Run the same command to resume.");
    }
    let trained = outcome?;
    if let Some(folder) = trained_heads_folder(&engine.identity.fingerprint) {
        match copy_atomically(&trained.path, &folder.join(compact::FILE)) {
            Ok(()) => {
                note(&format!("A copy in {} is now this model's default heads.", folder.display()))
            }
            Err(error) => {
                note(&format!("warning: {error} Meanwhile, pass --heads to use the new heads."))
            }
        }
    }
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
    let data = Data::read(args.data.as_deref())?;
    let mut engine = context.load(true)?;
    let result = recalibrate(
        &mut engine,
        &data,
        args.minutes,
        args.shortlist,
        &args.out,
        &context.terminal.watch,
    )?;
    context.terminal.clear_progress();
    if context.json {
        return print_json(&result);
    }
    print(&format!("Calibrated on {} held-out tokens.\n", result.held_out_tokens))?;
    print_agreements(result.depths.into_iter().zip(result.agreements))?;
    print(&format!("Use the new thresholds with --heads {}\n", result.path.display()))
}

fn print_agreements(mut heads: impl Iterator<Item = (usize, f32)>) -> Result<()> {
    heads.try_for_each(|(depth, agreement)| {
        print(&format!("head {}: held-out agreement {agreement:.3}\n", describe_depth(depth)))
    })
}
