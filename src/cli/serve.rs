//! `dssd serve`

use std::net::IpAddr;
use std::path::PathBuf;

use super::Context;
use super::args::{DraftArgs, LoadArgs};
use super::terminal::note;
use super::values::count;
use crate::base::error::{Result, refuse};
use crate::engine::queue::MOST_SEQUENCES;
use crate::serve::http::{DEFAULT_PORT, Server, Settings};
use crate::serve::tune::Profile;

#[derive(clap::Args)]
pub struct Args {
    /// 0 takes any free one
    #[arg(long, value_name = "N", default_value_t = DEFAULT_PORT)]
    port: u16,
    /// The address to listen on. Any but loopback needs --api-key [default: 127.0.0.1 and ::1]
    #[arg(long, value_name = "ADDRESS")]
    host: Option<IpAddr>,
    /// Clients must send this as a bearer token, or as `x-api-key`
    #[arg(long, value_name = "KEY", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    api_key: Option<String>,
    /// Let web pages from this origin call the server. May be repeated
    #[arg(long, value_name = "O")]
    allow_origin: Vec<String>,
    /// Answer to this host name too, as behind a proxy. May be repeated
    #[arg(long, value_name = "NAME")]
    allow_host: Vec<String>,
    /// Replies at once. Others wait in the queue [default: 8]
    #[arg(long, value_name = "N", value_parser = count(MOST_SEQUENCES))]
    concurrency: Option<usize>,
    /// Take the model, the load and the drafting from `dssd tune`. Other flags win over it
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// Let a reasoning model think before it answers, unless a request says otherwise
    #[arg(long)]
    thinking: bool,
    /// Sample as the model's makers recommend, wherever a request leaves that open
    #[arg(long)]
    recommended_sampling: bool,
    #[command(flatten)]
    drafting: DraftArgs,
}

pub fn run(args: &Args, load: &LoadArgs, mut context: Context) -> Result<()> {
    if context.json {
        refuse!("`serve` prints no JSON. Leave out --json.");
    }
    let profile = args.profile.as_deref().map(Profile::open).transpose()?;
    if let Some(profile) = &profile {
        context.options = load.over(profile.load.clone());
        if context.options.model != profile.load.model {
            note(&format!(
                "warning: the profile was tuned for {}, so its limits may not hold.",
                profile.load.model
            ));
        }
    }
    let usual = profile.iter().fold(Settings::new(args.drafting.drafting()), Settings::with);
    let drafting = if args.drafting.is_given() { args.drafting.drafting() } else { usual.drafting };
    let concurrency = args.concurrency.unwrap_or(usual.concurrency);
    let settings = Settings {
        api_key: args.api_key.clone(),
        origins: args.allow_origin.clone(),
        hosts: args.allow_host.clone(),
        concurrency,
        drafting,
        thinking: args.thinking,
        recommended_sampling: args.recommended_sampling,
        ..usual
    };
    let server = Server::bind(args.host, args.port, settings)?;
    let mut engine = context.load(drafting)?;
    let sequences = engine.affordable_sequences(concurrency);
    if sequences < concurrency {
        note(&format!(
            "note: memory holds the cache of {sequences} replies at once. A smaller --context allows more."
        ));
    }
    note(&format!(
        "Serving {} on {} at http://{}/v1",
        engine.identity().name,
        engine.device(),
        server.address
    ));
    server.run(&mut engine, &context.terminal.watch, |_| {})
}
