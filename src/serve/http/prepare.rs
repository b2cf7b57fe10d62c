//! From a query to prompts and a request of the engine's.

use super::fault::Fault;
use super::guard::Caller;
use super::json::count_values;
use super::query::{Echo, Form, Input, Query, RawPrompt, Reader};
use super::splitter::{CallReading, Splitter};
use crate::base::error::Error;
use crate::engine::request::Request;
use crate::logits::shape::Shape;
use crate::text::EncodedPrompt;
use crate::text::calls::CallFormat;
use crate::text::chat::{Chat, Ending};

/// For `n` times the number of prompts.
pub const MOST_CHOICES: usize = 128;
/// For the prompts' tokens times the log-probabilities that are echoed with each.
const MOST_ECHOED_LOGPROBS: usize = 300_000;
const PREVIEW_CHARACTERS: usize = 200;

pub struct Prepared {
    pub prompts: Vec<Prompt>,
    pub request: Request,
    /// Still to be compiled into the request's grammar, with the field to blame if that fails.
    pub shape: Option<(&'static str, Shape)>,
    /// Each reply starts with a copy.
    pub splitter: Splitter,
    pub form: Form,
}

pub struct Prompt {
    pub encoded: EncodedPrompt,
    /// All of a completion's, or the start of a chat's last message.
    pub text: String,
}

fn preview(text: &str) -> String {
    text.chars().take(PREVIEW_CHARACTERS).collect()
}

impl Prompt {
    pub fn preview(&self) -> String {
        preview(&self.text)
    }
}

impl Reader<'_> {
    pub fn prepare(&self, query: Query, caller: &Caller) -> Result<Prepared, Fault> {
        let Query { input, tools, schema, controls, prediction, mut form } = query;
        let mut call_format = CallFormat::default();
        let mut is_turn_open = false;
        let mut prompts = match input {
            Input::Chat(mut chat) => {
                tools.show_in(&mut chat, schema.as_ref());
                call_format = self.encoder.tokenizer().habits(&chat).call_format;
                is_turn_open = chat.ending == Ending::OpenTurn;
                vec![self.chat_prompt(&chat)?]
            }
            Input::Prompts(raw) => self.raw_prompts(raw, MOST_CHOICES / form.replies_per_prompt)?,
        };
        let prediction = self.prediction(&prediction)?;
        prompts.iter_mut().for_each(|prompt| prompt.encoded.prediction.clone_from(&prediction));
        let thinking = prompts[0].encoded.thinking;

        let mut request = controls.request;
        if request.max_tokens == 0 && form.echo != Echo::PromptOnly {
            return Err(Fault::in_field("max_tokens", "allow at least 1, or -1 for no limit"));
        }
        // The prompt's last row decides a token in any case.
        request.max_tokens = request.max_tokens.max(1);
        request.sampler = self.encoder.sampler(controls.sampling, thinking);
        let is_group = prompts.len() * form.replies_per_prompt > 1;
        request.requester =
            caller.requester(controls.cache_salt.as_deref(), request.reuse_cache, is_group);
        form.has_logprobs = request.rules.top_logprobs.is_some();
        request.rules.scores_prompt = form.echo != Echo::ReplyOnly && form.has_logprobs;
        if request.rules.scores_prompt {
            check_echoed_logprobs(&prompts, &request, &form)?;
        }

        let calls = CallReading {
            format: call_format,
            functions: tools.callable(),
            may_be_several: tools.may_be_several,
        };
        let shape = tools.shape(schema, thinking, call_format);
        if let Some((field, _)) = shape.as_ref().filter(|_| is_turn_open) {
            let problem =
                "a schema cannot hold for a turn that has begun. End with the user's turn.";
            return Err(Fault::in_field(field, problem));
        }
        Ok(Prepared { prompts, request, shape, splitter: Splitter::new(thinking, calls), form })
    }

    /// The tokens of a query's chat, which need not fit the context.
    pub fn count(&self, query: Query) -> Result<usize, Fault> {
        let Input::Chat(mut chat) = query.input else { return Ok(0) };
        query.tools.show_in(&mut chat, query.schema.as_ref());
        self.encoder.count(&chat).map_err(|error| self.refusal(error))
    }

    fn chat_prompt(&self, chat: &Chat) -> Result<Prompt, Fault> {
        let encoded = self
            .encoder
            .check_room(fewest_tokens(chat), "at least ")
            .and_then(|()| self.encoder.encode_chat(chat));
        let text = preview(chat.turns.last().map_or("", |turn| &turn.message.content));
        Ok(Prompt { encoded: encoded.map_err(|error| self.refusal(error))?, text })
    }

    fn raw_prompts(&self, raw: Vec<RawPrompt>, most: usize) -> Result<Vec<Prompt>, Fault> {
        if raw.len() > most {
            let problem =
                format!("a request may ask for {MOST_CHOICES} replies in all. Send fewer prompts.");
            return Err(Fault::in_field("prompt", problem));
        }
        let encode = |raw: RawPrompt| match raw {
            RawPrompt::Text(text) => {
                let encoded =
                    self.encoder.encode_raw(&text).map_err(|error| self.refusal(error))?;
                Ok(Prompt { encoded, text })
            }
            RawPrompt::Tokens(tokens) => {
                self.check_tokens("prompt", &tokens, usize::MAX)?;
                let encoded = self.encoder.checked(tokens).map_err(|error| self.refusal(error))?;
                Ok(Prompt { text: self.encoder.tokenizer().decode(&encoded.tokens), encoded })
            }
        };
        raw.into_iter().map(encode).collect()
    }

    fn prediction(&self, text: &str) -> Result<Vec<u32>, Fault> {
        if self.encoder.check_text(text).is_err() {
            let problem = format!(
                "it is longer than the context of {} tokens. Shorten it.",
                self.encoder.context()
            );
            return Err(Fault::in_field("prediction", problem));
        }
        self.encoder
            .tokenizer()
            .encode(text, false)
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

fn check_echoed_logprobs(prompts: &[Prompt], request: &Request, form: &Form) -> Result<(), Fault> {
    let tokens: usize = prompts.iter().map(|prompt| prompt.encoded.tokens.len()).sum();
    let per_token = 1 + request.rules.top_logprobs.unwrap_or(0);
    if form.is_streamed {
        Err(Fault::in_field(
            "echo",
            "the prompt's log-probabilities are not streamed. Leave out `stream`.",
        ))
    } else if form.replies_per_prompt * tokens * per_token > MOST_ECHOED_LOGPROBS {
        let problem =
            format!("it would give over {MOST_ECHOED_LOGPROBS} log-probabilities. Ask for fewer.");
        Err(Fault::in_field("echo", problem))
    } else {
        Ok(())
    }
}
