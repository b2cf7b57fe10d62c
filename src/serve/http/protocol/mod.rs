//! The protocols. Each only translates: its fields into a [`Query`], and a reply's [`Update`]s into
//! its own JSON.

mod completions;
mod messages;
mod openai;
mod responses;

use std::sync::Arc;

use axum::response::sse::Event as Chunk;
use serde_json::{Value, json};

pub use self::messages::describe_fault as anthropic_fault;
pub use self::openai::describe_fault as openai_fault;
use super::Shared;
use super::events::{End, Update};
use super::fault::Fault;
use super::fields::Fields;
use super::logprobs::TokenTexts;
use super::prepare::{Prepared, Prompt};
use super::query::{Form, Query, Reader};
use crate::engine::reply::Token;
use crate::text::python;

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    ChatCompletions,
    Completions,
    Responses,
    Messages,
}

/// Writes one response.
pub trait Writer: Send {
    /// From one update for each reply, in order.
    fn whole(&mut self, updates: Vec<Update>) -> String;

    fn opening(&mut self) -> Vec<Chunk>;

    /// The last reply's end also ends the stream.
    fn chunks(&mut self, update: Update) -> Vec<Chunk>;

    /// It ends the stream.
    fn failure(&mut self, fault: &Fault) -> Vec<Chunk>;
}

/// What is known of a response before its first token.
pub struct Heading {
    /// Each protocol puts a prefix of its own before it.
    id: String,
    created: i64,
    /// The model that writes it, whichever the request named.
    model: String,
    token_texts: Arc<TokenTexts>,
    prompts: Vec<Prompt>,
    form: Form,
}

impl Protocol {
    pub fn read(self, reader: &Reader, bytes: Vec<u8>) -> Result<Query, Fault> {
        let body = &mut Fields::of_body(&bytes, &reader.budget)?;
        drop(bytes);
        let query = match self {
            Self::ChatCompletions => completions::read_chat(reader, body)?,
            Self::Completions => completions::read_prompts(reader, body)?,
            Self::Responses => responses::read(reader, body)?,
            Self::Messages => messages::read(reader, body)?,
        };
        body.refuse_the_rest().map(|()| query)
    }

    pub fn writer(self, heading: Heading) -> Box<dyn Writer> {
        match self {
            Self::ChatCompletions | Self::Completions => {
                Box::new(completions::Completion::new(heading, self == Self::ChatCompletions))
            }
            Self::Responses => Box::new(responses::Response::new(heading)),
            Self::Messages => Box::new(messages::Message::new(heading)),
        }
    }
}

impl Heading {
    pub fn new(shared: &Shared, Prepared { prompts, form, .. }: Prepared) -> Self {
        Self {
            id: format!("{:016x}", fastrand::u64(..)),
            created: chrono::Utc::now().timestamp(),
            model: shared.model.clone(),
            token_texts: Arc::clone(&shared.token_texts),
            prompts,
            form,
        }
    }
}

/// Adds what dssd says of its own in a finished response. The heads' folder is not the client's to see.
fn add_drafting(response: &mut Value, end: &End) {
    response["heads_used"] = json!({"id": end.reply.heads_used.id()});
    response["pauses"] = json!(end.reply.pauses);
}

fn add_exits(response: &mut Value, form: &Form, tokens: &[Token]) {
    if form.has_exits {
        response["exits"] = json!(tokens);
    }
}

/// Numbers that were read with their digits are written with them.
fn to_text(value: &Value) -> String {
    python::json_with(value, None, [",", ":"])
}

/// A server-sent event that is named after its `type`.
fn typed_chunk(event: &Value) -> Chunk {
    Chunk::default().event(event["type"].as_str().unwrap_or_default()).data(to_text(event))
}
