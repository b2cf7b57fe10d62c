//! A request's body, as the engine's terms. What is not built is refused by name, never ignored.

use axum::http::StatusCode;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::Settings;
use super::fault::Fault;
use crate::engine::encoder::{Encoder, Framing};
use crate::engine::request::Request;
use crate::sample::SamplingOptions;
use crate::text::prompts::{Message, Role};

#[derive(Clone, Copy, PartialEq)]
pub enum Endpoint {
    Chat,
    Completion,
}

pub struct Asked {
    pub messages: Vec<Message>,
    pub framing: Framing,
    pub request: Request,
    pub stream: bool,
    pub include_usage: bool,
    /// Whether each token's exit is wanted.
    pub exits: bool,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected text, or a list of texts")]
enum Texts {
    One(String),
    Many(Vec<String>),
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`content` must be text, or a list of parts of the type `text`")]
enum Content {
    Text(String),
    Parts(Vec<Part>),
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Part {
    Text { text: String },
}

#[derive(Deserialize)]
struct Turn {
    role: Role,
    content: Content,
}

#[derive(Deserialize)]
struct StreamOptions {
    include_usage: Option<bool>,
}

#[derive(Deserialize)]
struct TemplateOptions {
    enable_thinking: Option<bool>,
}

struct Body(Map<String, Value>);

impl Body {
    /// A null counts as left out.
    fn take<T: DeserializeOwned>(&mut self, field: &'static str) -> Result<Option<T>, Fault> {
        serde_json::from_value(self.0.remove(field).unwrap_or_default())
            .map_err(|error| Fault::in_field(field, error))
    }

    fn need<T: DeserializeOwned>(&mut self, field: &'static str) -> Result<T, Fault> {
        self.take(field)?.ok_or_else(|| Fault::in_field(field, "it is missing"))
    }

    fn number(&mut self, field: &'static str, most: f32) -> Result<Option<f32>, Fault> {
        match self.take::<f32>(field)? {
            Some(value) if !(0.0..=most).contains(&value) => {
                Err(Fault::in_field(field, format!("use a number from 0 to {most}")))
            }
            value => Ok(value),
        }
    }

    fn count(&mut self, field: &'static str) -> Result<Option<usize>, Fault> {
        Ok(self.take::<std::num::NonZeroUsize>(field)?.map(usize::from))
    }

    /// Clients often send these with the value that asks for nothing, and that is fine.
    fn refuse_what_is_not_built(&self) -> Result<(), Fault> {
        let harmless = [
            ("n", json!([1])),
            ("best_of", json!([1])),
            ("tools", json!([[]])),
            ("functions", json!([[]])),
            ("tool_choice", json!(["none", "auto"])),
            ("function_call", json!(["none", "auto"])),
            ("response_format", json!([{"type": "text"}])),
            ("logprobs", json!([false])),
            ("top_logprobs", json!([0])),
            ("logit_bias", json!([{}])),
            ("presence_penalty", json!([0, 0.0])),
            ("frequency_penalty", json!([0, 0.0])),
            ("repetition_penalty", json!([1, 1.0])),
            ("min_p", json!([0, 0.0])),
            ("echo", json!([false])),
            ("suffix", json!([""])),
            ("modalities", json!([["text"]])),
            ("audio", json!([])),
            ("web_search_options", json!([])),
        ];
        let is_asked_for = |(field, values): &&(&str, Value)| {
            self.0.get(*field).is_some_and(|value| {
                !value.is_null() && values.as_array().is_some_and(|values| !values.contains(value))
            })
        };
        harmless.iter().find(is_asked_for).map_or(Ok(()), |(field, _)| {
            Err(Fault::in_field(field, "dssd does not support it. Leave it out."))
        })
    }
}

impl Texts {
    fn into_list(self) -> Vec<String> {
        match self {
            Self::One(text) => vec![text],
            Self::Many(texts) => texts,
        }
    }
}

impl From<Turn> for Message {
    fn from(Turn { role, content }: Turn) -> Self {
        match content {
            Content::Text(text) => Self::new(role, text),
            Content::Parts(parts) => Self::new(
                role,
                parts.into_iter().map(|Part::Text { text }| text).collect::<Vec<_>>().join("\n"),
            ),
        }
    }
}

pub fn parse(
    bytes: &[u8],
    endpoint: Endpoint,
    settings: &Settings,
    encoder: &Encoder,
) -> Result<Asked, Fault> {
    let not_json = |error| {
        Fault::new(StatusCode::BAD_REQUEST, format!("the body is not a JSON object: {error}."))
    };
    let mut body = Body(
        serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes))
            .map_err(not_json)?,
    );
    body.refuse_what_is_not_built()?;
    let thinking = body
        .take::<TemplateOptions>("chat_template_kwargs")?
        .and_then(|options| options.enable_thinking);
    let (messages, framing) = match endpoint {
        Endpoint::Chat => {
            let messages =
                body.need::<Vec<Turn>>("messages")?.into_iter().map(Message::from).collect();
            (messages, Framing::Chat { thinking: thinking.unwrap_or(settings.thinking) })
        }
        Endpoint::Completion => match &body.need::<Texts>("prompt")?.into_list()[..] {
            [text] => (vec![Message::new(Role::User, text)], Framing::Raw),
            _ => return Err(Fault::in_field("prompt", "send one prompt in each request")),
        },
    };
    let defaults = Request::greedy(usize::MAX, settings.drafting);
    let sampling = SamplingOptions {
        temperature: body.number("temperature", 100.0)?,
        top_p: body.number("top_p", 1.0)?,
        // Other servers take -1 for "all".
        top_k: body.take::<i64>("top_k")?.map(|count| count.max(0) as usize),
        seed: body.take::<i128>("seed")?.map(|seed| seed as u64),
        use_recommended: settings.recommended_sampling,
    };
    let sampler = encoder.sampler(sampling, framing);
    let max_tokens = body
        .count("max_completion_tokens")?
        .or(body.count("max_tokens")?)
        .unwrap_or(defaults.max_tokens);
    let stop_texts = body.take::<Texts>("stop")?.map_or(Vec::new(), Texts::into_list);
    let request = Request { max_tokens, stop_texts, sampler, reuse_cache: true, ..defaults };
    request.check().map_err(|error| Fault::in_field("stop", error))?;
    Ok(Asked {
        messages,
        framing,
        request,
        stream: body.take("stream")?.unwrap_or(false),
        include_usage: body
            .take::<StreamOptions>("stream_options")?
            .and_then(|options| options.include_usage)
            .unwrap_or(false),
        exits: body.take("exits")?.unwrap_or(false),
    })
}
