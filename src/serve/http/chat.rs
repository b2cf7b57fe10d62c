//! A chat request's messages, and the fields that say how they are rendered.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::body::Body;
use super::fault::Fault;
use super::json::Budget;
use crate::text::chat::{Chat, Ending, ToolCall, Turn};
use crate::text::prompts::{Message, Role};

#[derive(Deserialize)]
#[serde(untagged, expecting = "`content` must be text, or a list of parts of the type `text`")]
pub enum Text {
    Whole(String),
    Parts(Vec<Part>),
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Part {
    Text { text: String },
}

#[derive(Deserialize)]
struct SentTurn {
    role: Role,
    content: Option<Text>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    tool_calls: Option<Vec<SentCall>>,
    tool_call_id: Option<String>,
}

#[derive(Deserialize)]
struct SentCall {
    id: Option<String>,
    function: SentFunction,
}

#[derive(Deserialize)]
struct SentFunction {
    name: String,
    #[serde(default)]
    arguments: Value,
}

impl Text {
    pub fn joined_by(self, separator: &str) -> String {
        match self {
            Self::Whole(text) => text,
            Self::Parts(parts) => {
                let texts: Vec<String> =
                    parts.into_iter().map(|Part::Text { text }| text).collect();
                texts.join(separator)
            }
        }
    }
}

impl SentCall {
    /// The API has the arguments as text, and templates want the object. Text that is not JSON is a
    /// model's earlier slip, and stays in the chat as it is.
    fn parsed(self, budget: &Budget) -> ToolCall {
        let arguments = match self.function.arguments {
            Value::Null => json!({}),
            Value::String(text) if text.trim().is_empty() => json!({}),
            Value::String(text) => budget.parse(text.as_bytes(), &[]).unwrap_or(text.into()),
            object => object,
        };
        ToolCall { id: self.id.unwrap_or_default(), name: self.function.name, arguments }
    }
}

impl SentTurn {
    fn parsed(self, budget: &Budget) -> Turn {
        let content = self.content.map(|text| text.joined_by("\n")).unwrap_or_default();
        Turn {
            message: Message::new(self.role, content),
            reasoning: self.reasoning_content.or(self.reasoning),
            calls: self.tool_calls.into_iter().flatten().map(|call| call.parsed(budget)).collect(),
            call_id: self.tool_call_id,
        }
    }
}

/// The chat, so far without its tools.
pub fn parse(body: &mut Body, usually_thinks: bool) -> Result<Chat, Fault> {
    let sent: Vec<SentTurn> = body.need("messages")?;
    let mut turns: Vec<Turn> = sent.into_iter().map(|turn| turn.parsed(&body.budget)).collect();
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

    let mut variables: Map<String, Value> = body.take("chat_template_kwargs")?.unwrap_or_default();
    let by_template =
        variables.remove("enable_thinking").map(serde_json::from_value::<Option<bool>>);
    let by_template =
        by_template.transpose().map_err(|error| Fault::in_field("chat_template_kwargs", error))?;
    let by_effort = body.take::<String>("reasoning_effort")?;
    let by_effort = by_effort.map(|effort| !["none", "minimal"].contains(&effort.as_str()));
    let switches =
        [by_template.flatten(), body.take("enable_thinking")?, body.take("think")?, by_effort];
    let thinking = switches.into_iter().flatten().next().unwrap_or(usually_thinks);
    Ok(Chat { turns, tools: Vec::new(), thinking, variables, ending })
}
