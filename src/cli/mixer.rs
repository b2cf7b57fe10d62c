//! `dssd fit-mixer`, which makes `assets/mixer.json`. It is for developers.

use std::path::PathBuf;

use super::args::ReplyArgs;
use super::terminal::print_json;
use super::{Context, read_prompts};
use crate::base::error::Result;
use crate::base::files::read_optional_json;
use crate::base::output::{write_atomically, write_json};
use crate::bench::compare::Case;
use crate::decode::mixer::Example;
use crate::engine::request::Request;
use crate::train::mixer::fit_mixer;

const REPLY_TOKENS: usize = 96;

#[derive(clap::Args)]
pub struct Args {
    /// Prompts to answer, which adds to the examples
    #[arg(long, value_name = "FILE")]
    prompts: Option<PathBuf>,
    /// Where the examples of every run collect
    #[arg(long, value_name = "FILE")]
    examples: PathBuf,
    /// Fit on all the examples, and write the weights here
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    reply: ReplyArgs,
}

pub fn run(args: &Args, context: &Context) -> Result<()> {
    context.check_outputs([&args.examples], &args.prompts)?;
    context.check_outputs(&args.out, args.prompts.iter().chain([&args.examples]))?;
    let mut examples: Vec<Example> = read_optional_json(&args.examples)?.unwrap_or_default();
    if let Some(path) = &args.prompts {
        let (prompts, request) = (read_prompts(path)?, args.reply.request(REPLY_TOKENS)?);
        let mut engine = context.load(request.drafting)?;
        let request = Request {
            keep_examples: true,
            reuse_cache: true,
            ..args.reply.sampled(request, &engine)?
        };
        for case in Case::encode_all(prompts, Some(path), args.reply.framing(), &engine)? {
            examples.extend(
                engine
                    .generate(&case.prompt, &request, &context.terminal.watch, &mut |_| {})?
                    .examples,
            );
        }
        write_atomically(&args.examples, serde_json::json!(examples).to_string().as_bytes())?;
    }
    let Some(out) = &args.out else { return Ok(()) };
    let fitted = fit_mixer(&examples)?;
    write_json(out, &fitted.weights)?;
    print_json(&fitted)
}
