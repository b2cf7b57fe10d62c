//! Early-exit LLM inference: heads on a model's inner layers draft tokens, the full model verifies
//! them, and the reply is exactly the full model's.
//!
//! ```no_run
//! use std::ops::ControlFlow;
//!
//! let mut model = dssd::Model::load("SmolLM2-360M-Instruct")?;
//! model.generate("Why is the sky blue?", &dssd::Settings::default(), |event| {
//!     if let dssd::Event::Committed(token) = event {
//!         print!("{}", token.text);
//!     }
//!     ControlFlow::Continue(())
//! })?;
//! # Ok::<(), dssd::Error>(())
//! ```
//!
//! The method is in `decode/round.rs`, and `docs/architecture.md` maps the rest.

#![warn(missing_docs)]
// What only a front end uses is dead code without it. The default build still finds any that is truly dead.
#![cfg_attr(not(feature = "gui"), allow(dead_code, unused_imports))]

// A module imports only from those listed above it.
mod base;

mod weights;

mod text;

mod sample;

mod logits;

mod device;

mod hub;

mod model;

mod draft;

mod decode;

mod load;

mod engine;

mod train;

mod bench;

mod inspect;

mod serve;

mod report;

mod api;
mod cli;
#[cfg(feature = "gui")]
mod gui;

#[cfg(test)]
mod parsers;
#[cfg(fuzzing)]
pub mod parsers;
#[cfg(test)]
mod testing;

use std::process::ExitCode;

use clap::Parser;

pub use crate::api::{Comparison, EarlyExit, Error, Event, Model, Reply, Settings, Source, Token};
use crate::base::error::Result;
use crate::base::{error, hardware};
use crate::cli::args::{Cli, Command};

/// The `dssd` program, run on this process's arguments. It is for `main.rs`, not an API.
///
/// # Safety
/// It sets an environment variable, so no other thread may be running yet.
#[doc(hidden)]
pub unsafe fn run() -> ExitCode {
    let cli = Cli::parse();
    let Cli { command, load, json, .. } = &cli;
    // candle sizes its spinning pool from this alone, and otherwise by the host's cores. Training
    // runs shards side by side, which that pool only slows, so just `--stock` gets one.
    let threads = load.threads.unwrap_or_else(hardware::usable_cores);
    let candle_threads = match command {
        Some(Command::Compare(args)) if args.stock => threads,
        Some(Command::Sweep(args)) if args.stock => threads,
        _ => 1,
    };
    // SAFETY: the caller has started no thread.
    unsafe { std::env::set_var("CANDLE_NUM_THREADS", candle_threads.to_string()) };
    let outcome = match command {
        Some(command) => cli::run(command, load, *json),
        None => open_window(&cli),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // A reader such as `head` has all that it wanted.
        Err(error::Error::Io { source, .. }) if source.kind() == std::io::ErrorKind::BrokenPipe => {
            ExitCode::SUCCESS
        }
        Err(error) => {
            cli::terminal::note(&format!("error: {}", error.worded(cli::remedy::with_flags)));
            ExitCode::from(if matches!(error, error::Error::Cancelled) { 130 } else { 1 })
        }
    }
}

#[cfg(feature = "gui")]
fn open_window(cli: &Cli) -> Result<()> {
    #[cfg(feature = "frame-times")]
    if let Some(home) = &cli.time_frames {
        return cli::terminal::print_json(&gui::time_frames(home)?);
    }
    gui::open(|saved| cli.load.over(saved), cli.replay.as_deref())
}

#[cfg(not(feature = "gui"))]
fn open_window(_: &Cli) -> Result<()> {
    error::refuse!("this build of dssd has no window. Use `dssd generate`, or see `dssd --help`.")
}
