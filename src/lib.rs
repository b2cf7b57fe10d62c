//! Early-exit LLM inference: heads on a model's inner layers draft tokens, the full model verifies
//! them, and the reply is exactly the full model's.
//!
//! The method is in `decode/round.rs`, and `docs/architecture.md` maps the rest.

// A module imports only from those listed above it.
mod error;
mod hardware;
mod watch;

mod format;

mod backend;
mod text;

mod hub;
mod model;

mod draft;

mod decode;

mod engine;
mod palette;

mod measure;
mod train;

mod cli;

use std::process::ExitCode;

use clap::Parser;

use crate::cli::args::{Cli, LoadArgs};
use crate::error::{Error, Result};

/// Runs the `dssd` program on this process's arguments.
pub fn run() -> ExitCode {
    let Cli { command, load, json } = Cli::parse();
    let outcome = match command {
        Some(command) => cli::run(&command, &load, json),
        None => open_window(&load),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // A reader such as `head` has all that it wanted.
        Err(Error::Io { source, .. }) if source.kind() == std::io::ErrorKind::BrokenPipe => {
            ExitCode::SUCCESS
        }
        Err(error) => {
            cli::terminal::note(&format!("error: {error}"));
            ExitCode::from(if matches!(error, Error::Cancelled) { 130 } else { 1 })
        }
    }
}

fn open_window(_: &LoadArgs) -> Result<()> {
    error::refuse!("this build of dssd has no window. Use `dssd generate`, or see `dssd --help`.")
}
