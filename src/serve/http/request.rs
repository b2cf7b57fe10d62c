//! From a request's body to prompts and a request of the engine's.

use serde::Deserialize;

use super::Settings;
use super::body::Body;
use super::chat::{self, Text};
use super::fault::Fault;
use super::json::count_values;
use super::splitter::{CallReading, Splitter};
use super::structure::{Schema, Tools};
use crate::base::error::Error;
use crate::engine::encoder::Encoder;
use crate::engine::request::Request;
use crate::logits::shape::Shape;
use crate::text::chat::{CallFormat, Chat, Ending};
use crate::text::prompts::EncodedPrompt;
use crate::text::thinking::Thinking;

/// For `n` times the number of prompts.
const MOST_CHOICES: usize = 128;
/// For the prompts' tokens times the log-probabilities that are echoed with each.
const MOST_ECHOED_LOGPROBS: usize = 300_000;
const PREVIEW_CHARACTERS: usize = 200;

#[derive(Clone, Copy, PartialEq)]
pub enum Endpoint {
    Chat,
    Completion,
}

pub struct Parser<'a> {
    pub endpoint: Endpoint,
    pub settings: &'a Settings,
    pub encoder: &'a Encoder,
}

pub struct Asked {
    pub prompts: Vec<Prompt>,
    pub request: Request,
    /// How many replies each prompt gets.
    pub n: usize,
    /// Present for a chat.
    pub splitter: Option<Splitter>,
    pub stream: bool,
    pub include_usage: bool,
    /// Whether each token's exit is wanted.
    pub exits: bool,
    pub echo: Echo,
}

pub struct Prompt {
    pub encoded: EncodedPrompt,
    /// All of a completion's, or the start of a chat's last message.
    pub text: String,
}

/// What a completion's text holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Echo {
    ReplyOnly,
    PromptAndReply,
    PromptOnly,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected text, token ids, or a list of either")]
enum SentPrompts {
    One(SentPrompt),
    Many(Vec<SentPrompt>),
}

#[derive(Deserialize)]
#[serde(untagged)]
enum SentPrompt {
    Text(String),
    Tokens(Vec<u32>),
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Prediction {
    Content { content: Text },
}

#[derive(Deserialize)]
struct StreamOptions {
    include_usage: Option<bool>,
}

/// What the two endpoints make of their own fields.
struct Input {
    prompts: Vec<Prompt>,
    /// With the field to blame if it cannot be enforced.
    shape: Option<(&'static str, Shape)>,
    splitter: Option<Splitter>,
}

impl Prompt {
    pub fn preview(&self) -> String {
        self.text.chars().take(PREVIEW_CHARACTERS).collect()
    }
}

impl Parser<'_> {
    pub fn parse(&self, bytes: Vec<u8>) -> Result<Asked, Fault> {
        let body = &mut Body::parse(&bytes)?;
        drop(bytes);
        let schema = Schema::parse(body)?;
        let n = body.count("n")?.unwrap_or(1).max(1);
        if n > MOST_CHOICES {
            return Err(Fault::in_field("n", format!("ask for at most {MOST_CHOICES}")));
        }
        let Input { mut prompts, shape, splitter } = match self.endpoint {
            Endpoint::Chat => self.chat(body, schema)?,
            Endpoint::Completion => self.completions(body, schema, MOST_CHOICES / n)?,
        };
        let mut request = self.request(body, prompts[0].encoded.thinking)?;
        let stream = body.flag("stream")?;
        let echo = self.echo(body, &mut request)?;
        if request.rules.scores_prompt {
            check_echoed_logprobs(&prompts, n, &request, stream)?;
        }
        let prediction = self.prediction(body)?;
        prompts.iter_mut().for_each(|prompt| prompt.encoded.prediction.clone_from(&prediction));
        let options: Option<StreamOptions> = body.take("stream_options")?;
        let include_usage = options.and_then(|options| options.include_usage).unwrap_or(false);
        let exits = body.flag("exits")?;
        body.refuse_the_rest()?;
        if let Some((field, shape)) = shape {
            let grammar =
                self.encoder.grammar(&shape).map_err(|error| Fault::in_field(field, error))?;
            request.rules.grammar = Some(grammar);
        }
        Ok(Asked { prompts, request, n, splitter, stream, include_usage, exits, echo })
    }

    fn chat(&self, body: &mut Body, schema: Option<Schema>) -> Result<Input, Fault> {
        let mut tools = Tools::parse(body)?;
        let mut chat = chat::parse(body, self.settings.thinking)?;
        chat.tools = std::mem::take(&mut tools.listed);
        let format = self.encoder.tokenizer().habits(&chat).call_format;
        self.encoder
            .check_room(fewest_tokens(&chat), "at least ")
            .map_err(|error| self.refusal(error))?;
        let encoded = self.encoder.encode_chat(&chat).map_err(|error| self.refusal(error))?;
        let thinking = encoded.thinking;
        let calls =
            CallReading { format, names: tools.names(), may_be_several: tools.may_be_several };
        let shape = tools.shape(schema, thinking, format);
        if let Some((field, _)) = shape.as_ref().filter(|_| chat.ending == Ending::OpenTurn) {
            let problem =
                "a schema cannot hold for a turn that has begun. End with the user's turn.";
            return Err(Fault::in_field(field, problem));
        }
        let last = chat.turns.last().map_or("", |turn| &turn.message.content);
        Ok(Input {
            prompts: vec![Prompt {
                encoded,
                text: last.chars().take(PREVIEW_CHARACTERS).collect(),
            }],
            shape,
            splitter: Some(Splitter::new(thinking, calls)),
        })
    }

    fn completions(
        &self,
        body: &mut Body,
        schema: Option<Schema>,
        most: usize,
    ) -> Result<Input, Fault> {
        // These do nothing without a chat, and clients send them to both routes.
        body.value("chat_template_kwargs");
        if !Tools::parse(body)?.names().is_empty() {
            return Err(Fault::in_field("tools", "tools need a chat. Use /v1/chat/completions."));
        }
        let sent = match body.need("prompt")? {
            SentPrompts::One(prompt) => vec![prompt],
            SentPrompts::Many(prompts) => prompts,
        };
        if sent.len() > most {
            let problem =
                format!("a request may ask for {MOST_CHOICES} replies in all. Send fewer prompts.");
            return Err(Fault::in_field("prompt", problem));
        }
        let encode = |sent: SentPrompt| match sent {
            SentPrompt::Text(text) => {
                let encoded =
                    self.encoder.encode_raw(&text).map_err(|error| self.refusal(error))?;
                Ok(Prompt { encoded, text })
            }
            SentPrompt::Tokens(tokens) => {
                self.check_tokens("prompt", &tokens, usize::MAX)?;
                let encoded = self.encoder.checked(tokens).map_err(|error| self.refusal(error))?;
                Ok(Prompt { text: self.encoder.tokenizer().decode(&encoded.tokens), encoded })
            }
        };
        Ok(Input {
            prompts: sent.into_iter().map(encode).collect::<Result<_, Fault>>()?,
            shape: Tools::default().shape(schema, Thinking::Off, CallFormat::default()),
            splitter: None,
        })
    }

    fn echo(&self, body: &mut Body, request: &mut Request) -> Result<Echo, Fault> {
        let echo = match (body.flag("echo")?, request.max_tokens) {
            (true, _) if self.endpoint == Endpoint::Chat => {
                return Err(Fault::in_field("echo", "a chat has no echo. Use /v1/completions."));
            }
            (false, 0) => {
                return Err(Fault::in_field("max_tokens", "allow at least 1, or -1 for no limit"));
            }
            (false, _) => Echo::ReplyOnly,
            (true, 0) => Echo::PromptOnly,
            (true, _) => Echo::PromptAndReply,
        };
        // The prompt's last row decides a token in any case.
        request.max_tokens = request.max_tokens.max(1);
        request.rules.scores_prompt =
            echo != Echo::ReplyOnly && request.rules.top_logprobs.is_some();
        Ok(echo)
    }

    fn prediction(&self, body: &mut Body) -> Result<Vec<u32>, Fault> {
        let Some(Prediction::Content { content }) = body.take("prediction")? else {
            return Ok(Vec::new());
        };
        let text = content.joined_by("");
        if self.encoder.check_text(&text).is_err() {
            let problem = format!(
                "it is longer than the context of {} tokens. Shorten it.",
                self.encoder.context()
            );
            return Err(Fault::in_field("prediction", problem));
        }
        self.encoder
            .tokenizer()
            .encode(&text, false)
            .map_err(|error| Fault::in_field("prediction", error))
    }

    fn refusal(&self, error: Error) -> Fault {
        Fault::of_request(error, self.encoder.context())
    }
}

/// A lower bound from the chat's JSON, which a template can blow up by indenting it.
fn fewest_tokens(chat: &Chat) -> usize {
    let arguments = chat.turns.iter().flat_map(|turn| &turn.calls).map(|call| &call.arguments);
    arguments.chain(&chat.tools).chain(chat.variables.values()).map(count_values).sum()
}

fn check_echoed_logprobs(
    prompts: &[Prompt],
    n: usize,
    request: &Request,
    stream: bool,
) -> Result<(), Fault> {
    let tokens: usize = prompts.iter().map(|prompt| prompt.encoded.tokens.len()).sum();
    if stream {
        Err(Fault::in_field(
            "echo",
            "the prompt's log-probabilities are not streamed. Leave out `stream`.",
        ))
    } else if n * tokens * (1 + request.rules.top_logprobs.unwrap_or(0)) > MOST_ECHOED_LOGPROBS {
        let problem =
            format!("it would give over {MOST_ECHOED_LOGPROBS} log-probabilities. Ask for fewer.");
        Err(Fault::in_field("echo", problem))
    } else {
        Ok(())
    }
}
