//! The flags that say what reply is wanted.

use std::path::PathBuf;
use std::sync::OnceLock;

use clap::Args;
use serde_json::Value;

use super::args::DraftArgs;
use super::terminal::note;
use super::values::{count, number, seed};
use crate::base::error::{Error, Result};
use crate::base::files::{MIB, read_text};
use crate::engine::Engine;
use crate::engine::encoder::Framing;
use crate::engine::request::Request;
use crate::logits::LogitRules;
use crate::logits::penalties::{
    LEAST_REPETITION_PENALTY, MOST_ADDED_PENALTY, MOST_REPETITION_PENALTY, Penalties,
};
use crate::logits::shape::Shape;
use crate::sample::SamplingOptions;
use crate::text::digits;

/// With its whitespace. The schema itself has a lower limit.
const SCHEMA_FILE_LIMIT: u64 = MIB;

#[derive(Args)]
#[command(next_help_heading = "Reply")]
pub struct ReplyArgs {
    /// The longest reply [default: no limit; 256 for compare, 64 for sweep, 32 for lens]
    #[arg(long, value_name = "N", value_parser = count(usize::MAX))]
    max_tokens: Option<usize>,
    /// End the answer before this text. May be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    stop: Vec<String>,
    /// A system prompt
    #[arg(long, value_name = "TEXT", conflicts_with = "raw")]
    system: Option<String>,
    /// Skip the chat template, and continue the text
    #[arg(long)]
    raw: bool,
    /// Let a reasoning model, such as SmolLM3 or Qwen3, think before it answers
    #[arg(long)]
    thinking: bool,
    /// Sample as the model's makers recommend. This is the default for a model that thinks
    #[arg(long)]
    recommended_sampling: bool,
    /// 0 is greedy [default: 0]
    #[arg(long, value_name = "T", value_parser = number(0.0, 100.0), allow_negative_numbers = true)]
    temperature: Option<f32>,
    /// Sample among the K best tokens. 0 keeps all [default: 0]
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,
    /// Sample among the best tokens that hold this much probability [default: 1]
    #[arg(long, value_name = "P", value_parser = number(0.0, 1.0), allow_negative_numbers = true)]
    top_p: Option<f32>,
    /// Sample among the tokens that are at least this share as likely as the best [default: 0]
    #[arg(long, value_name = "P", value_parser = number(0.0, 1.0), allow_negative_numbers = true)]
    min_p: Option<f32>,
    /// Take this from the logit of each token that the reply already has [default: 0]
    #[arg(long, value_name = "X", value_parser = number(-MOST_ADDED_PENALTY, MOST_ADDED_PENALTY), allow_negative_numbers = true)]
    presence_penalty: Option<f32>,
    /// Take this from a token's logit for each time that the reply has it [default: 0]
    #[arg(long, value_name = "X", value_parser = number(-MOST_ADDED_PENALTY, MOST_ADDED_PENALTY), allow_negative_numbers = true)]
    frequency_penalty: Option<f32>,
    /// Lower by this factor the logit of each token of the prompt or the reply [default: 1]
    #[arg(long, value_name = "X", value_parser = number(LEAST_REPETITION_PENALTY, MOST_REPETITION_PENALTY), allow_negative_numbers = true)]
    repetition_penalty: Option<f32>,
    /// Reply with JSON that fits the schema in this file
    #[arg(long, value_name = "FILE")]
    json_schema: Option<PathBuf>,
    #[arg(skip)]
    loaded_schema: OnceLock<Value>,
    /// [default: a fresh one, which is reported]
    #[arg(long, value_name = "S", value_parser = seed, allow_negative_numbers = true)]
    seed: Option<u64>,
    #[command(flatten)]
    drafting: DraftArgs,
}

impl ReplyArgs {
    pub fn schema_file(&self) -> Option<&PathBuf> {
        self.json_schema.as_ref()
    }

    /// The system prompt, and how messages become a prompt.
    pub fn framing(&self) -> (Option<&str>, Framing) {
        (
            self.system.as_deref(),
            if self.raw { Framing::Raw } else { Framing::Chat { thinking: self.thinking } },
        )
    }

    /// A greedy request, which is checked before the model takes its time to load.
    pub fn request(&self, usual_length: usize) -> Result<Request> {
        self.schema()?;
        let penalties = Penalties {
            presence: self.presence_penalty.unwrap_or(0.0),
            frequency: self.frequency_penalty.unwrap_or(0.0),
            repetition: self.repetition_penalty.unwrap_or(1.0),
        };
        let request = Request {
            stop_texts: self.stop.clone(),
            rules: LogitRules {
                penalties,
                min_p: self.min_p.unwrap_or(0.0),
                ..LogitRules::default()
            },
            ..Request::greedy(self.max_tokens.unwrap_or(usual_length), self.drafting.drafting())
        };
        request.check().map(|()| request)
    }

    /// The file is read once, since it may be a pipe.
    fn schema(&self) -> Result<Option<&Value>> {
        if let (Some(path), None) = (&self.json_schema, self.loaded_schema.get()) {
            let text = read_text(path, SCHEMA_FILE_LIMIT)?;
            let schema =
                serde_json::from_slice(&digits::protect(text.as_bytes())).map_err(|error| {
                    Error::file(path, format!("it is not JSON: {error}. Give a JSON Schema."))
                })?;
            self.loaded_schema.set(schema).ok();
        }
        Ok(self.loaded_schema.get())
    }

    /// Adds the sampling and the grammar, which depend on the model.
    pub fn sampled(&self, mut request: Request, engine: &Engine) -> Result<Request> {
        let Self { temperature, top_k, top_p, seed, recommended_sampling: use_recommended, .. } =
            *self;
        if use_recommended && engine.model().config().recommended_sampling.is_none() {
            note("note: this model's files recommend no sampling, so only the other flags set it.");
        }
        let options = SamplingOptions { temperature, top_k, top_p, seed, use_recommended };
        let ((system, framing), encoder) = (self.framing(), engine.encoder());
        let thinking = encoder.thinking_under(system, framing);
        request.sampler = encoder.sampler(options, thinking);
        if let Some(schema) = self.schema()? {
            request.rules.grammar = Some(encoder.grammar(&Shape::json(thinking, schema.clone()))?);
        }
        Ok(request)
    }
}
