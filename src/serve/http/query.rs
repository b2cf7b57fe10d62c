//! What a client asks for, in no protocol's terms, and the fields that all protocols share.

use serde_json::{Map, Value, json};

use super::Settings;
use super::controls::Controls;
use super::fault::Fault;
use super::fields::Fields;
use super::json::Budget;
use super::tools::{Schema, Tools};
use crate::engine::encoder::Encoder;
use crate::text::chat::{Chat, Ending, ToolCall, Turn};
use crate::text::prompts::Role;

pub struct Query {
    pub input: Input,
    pub tools: Tools,
    pub schema: Option<Schema>,
    pub controls: Controls,
    /// What the reply is expected to be.
    pub prediction: String,
    pub form: Form,
}

pub enum Input {
    /// Its tools are still to be added.
    Chat(Chat),
    Prompts(Vec<RawPrompt>),
}

#[derive(serde::Deserialize)]
#[serde(untagged)]
pub enum RawPrompt {
    Text(String),
    Tokens(Vec<u32>),
}

/// What the response holds, and how it is sent.
#[derive(Clone, Default)]
pub struct Form {
    pub replies_per_prompt: usize,
    pub is_streamed: bool,
    /// Whether a stream of completions ends with the usage.
    pub streams_usage: bool,
    pub has_exits: bool,
    pub has_logprobs: bool,
    pub hides_thinking: bool,
    pub echo: Echo,
    /// Fields of the request that the response repeats.
    pub repeated: Map<String, Value>,
}

/// What a completion's text holds.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Echo {
    #[default]
    ReplyOnly,
    PromptAndReply,
    PromptOnly,
}

/// What reading one request needs.
pub struct Reader<'a> {
    pub settings: &'a Settings,
    pub encoder: &'a Encoder,
    /// The body has used some of it, and JSON that comes inside strings uses the rest.
    pub budget: Budget,
}

impl Query {
    /// For one reply, with no tools and no schema.
    pub fn new(input: Input, controls: Controls, body: &mut Fields) -> Result<Self, Fault> {
        let form = Form {
            replies_per_prompt: 1,
            is_streamed: body.flag("stream")?,
            has_exits: body.flag("exits")?,
            ..Form::default()
        };
        Ok(Self {
            input,
            tools: Tools::default(),
            schema: None,
            controls,
            prediction: String::new(),
            form,
        })
    }
}

/// OpenAI's levels of effort turn thinking on or off, and no more.
pub fn thinks_at(effort: Option<String>) -> Option<bool> {
    effort.map(|effort| !["none", "minimal"].contains(&effort.as_str()))
}

impl Reader<'_> {
    /// `thinking` is what the protocol's own field says.
    pub fn chat(
        &self,
        body: &mut Fields,
        mut turns: Vec<Turn>,
        thinking: Option<bool>,
    ) -> Result<Chat, Fault> {
        let is_open = |turn: &Turn| turn.message.role == Role::Assistant && turn.calls.is_empty();
        // Some clients send the place where the reply will stand.
        let had_placeholder =
            turns.pop_if(|last| is_open(last) && last.message.content.is_empty()).is_some();
        let continues = body.take("continue_final_message")?;
        let ending = match (continues, body.take("add_generation_prompt")?) {
            _ if had_placeholder => Ending::NewTurn,
            (Some(true), _) => Ending::OpenTurn,
            (None, None | Some(false)) if turns.last().is_some_and(is_open) => Ending::OpenTurn,
            (_, Some(false)) => Ending::Closed,
            _ => Ending::NewTurn,
        };

        let mut variables: Map<String, Value> =
            body.take("chat_template_kwargs")?.unwrap_or_default();
        let by_template =
            variables.remove("enable_thinking").map(serde_json::from_value::<Option<bool>>);
        let by_template =
            by_template.transpose().map_err(|error| body.fault("chat_template_kwargs", error))?;
        let switches =
            [by_template.flatten(), body.take("enable_thinking")?, body.take("think")?, thinking];
        let thinking = switches.into_iter().flatten().next().unwrap_or(self.settings.thinking);
        Ok(Chat { date: None, turns, tools: Vec::new(), thinking, variables, ending })
    }

    /// An earlier call, from its `name` and its `arguments`. OpenAI has those as text, and templates want
    /// the object. Text that is not JSON is a model's earlier slip, and stays in the chat as it is.
    pub fn call(
        &self,
        id: String,
        call: &mut Fields,
        arguments_field: &str,
    ) -> Result<ToolCall, Fault> {
        let arguments = match call.value(arguments_field) {
            None => json!({}),
            Some(Value::String(text)) if text.trim().is_empty() => json!({}),
            Some(Value::String(text)) => {
                self.budget.parse(text.as_bytes(), &[]).unwrap_or(text.into())
            }
            Some(object) => object,
        };
        Ok(ToolCall { id, name: call.need("name")?, arguments })
    }
}
