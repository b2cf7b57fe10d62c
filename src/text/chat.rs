//! A chat, with any tools, tool calls and thinking, and the variables that a template gets for it.

use serde_json::{Map, Value, json};

use super::calls::CallFormat;
use super::prompts::{Message, Role};
use crate::base::error::{Result, refuse};

/// Put where an open turn's text ends, to find that place in the rendered chat.
const CUT: &str = "\u{fdd1}";
/// Carries [`Chat::date`] to the template's `strftime_now`.
pub(super) const DATE_VARIABLE: &str = "dssd_date";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Chat {
    pub turns: Vec<Turn>,
    /// As OpenAI's chat completions describe them, which is what templates expect.
    pub tools: Vec<Value>,
    pub thinking: bool,
    /// Any more variables for the template.
    pub variables: Map<String, Value>,
    pub ending: Ending,
    /// What the template takes for the present, in milliseconds since 1970. Absent for the real one.
    pub date: Option<i64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Turn {
    pub message: Message,
    pub reasoning: Option<String>,
    pub calls: Vec<ToolCall>,
    /// In a tool's turn, the call that it answers.
    pub call_id: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    pub arguments: Value,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Ending {
    /// The assistant's turn is begun.
    #[default]
    NewTurn,
    /// The last turn is left open, for the model to continue.
    OpenTurn,
    /// Nothing follows the last turn.
    Closed,
}

impl From<Message> for Turn {
    fn from(message: Message) -> Self {
        Self { message, reasoning: None, calls: Vec::new(), call_id: None }
    }
}

impl Turn {
    fn to_json(&self) -> Value {
        let mut turn = json!(self.message);
        if let Some(reasoning) = &self.reasoning {
            turn["reasoning_content"] = json!(reasoning);
        }
        if let Some(id) = &self.call_id {
            turn["tool_call_id"] = json!(id);
        }
        if !self.calls.is_empty() {
            let call = |ToolCall { id, name, arguments }: &ToolCall| {
                let function = json!({"name": name, "arguments": arguments});
                json!({"id": id, "type": "function", "function": function})
            };
            turn["tool_calls"] = self.calls.iter().map(call).collect();
        }
        turn
    }

    /// With any calls or result as ordinary text.
    pub(super) fn to_message(&self, format: CallFormat) -> Message {
        let Message { role, content } = &self.message;
        if *role == Role::Tool {
            return Message::new(
                Role::User,
                format!("<tool_response>\n{content}\n</tool_response>"),
            );
        }
        let calls = self.calls.iter().map(|call| format.write(&call.name, &call.arguments));
        let parts = (!content.is_empty()).then(|| content.clone()).into_iter().chain(calls);
        Message::new(*role, parts.collect::<Vec<_>>().join("\n"))
    }
}

impl Chat {
    pub fn new(messages: &[Message], thinking: bool) -> Self {
        let turns = messages.iter().cloned().map(Turn::from).collect();
        Self { turns, thinking, ..Self::default() }
    }

    /// Adds to the system message, or makes one.
    pub fn add_instruction(&mut self, text: &str) {
        match self.turns.first_mut().filter(|first| first.message.role == Role::System) {
            Some(first) => first.message.content += &format!("\n\n{text}"),
            None => self.turns.insert(0, Message::new(Role::System, text).into()),
        }
    }

    /// The turns as plain messages, which any template can render.
    pub fn messages(&self, format: CallFormat) -> Vec<Message> {
        self.turns.iter().map(|turn| turn.to_message(format)).collect()
    }

    /// Everything that the template is given.
    pub fn to_json(&self) -> Value {
        let mut messages: Vec<Value> = self.turns.iter().map(Turn::to_json).collect();
        if let (Some(open), Some(last)) = (self.open_text(), messages.last_mut()) {
            last["content"] = format!("{open}{CUT}").into();
        }
        let mut variables = Value::Object(self.variables.clone());
        variables["messages"] = messages.into();
        variables["add_generation_prompt"] = json!(self.ending == Ending::NewTurn);
        variables["enable_thinking"] = json!(self.thinking);
        if self.thinking && !self.variables.contains_key("thinking") {
            // Granite's name for the switch.
            variables["thinking"] = json!(true);
        }
        variables["tools"] = json!((!self.tools.is_empty()).then_some(&self.tools));
        if let Some(date) = self.date {
            variables[DATE_VARIABLE] = json!(date);
        }
        variables
    }

    /// What the model is to go on from, if the last turn is open.
    pub fn open_text(&self) -> Option<&str> {
        let last = self.turns.last().filter(|_| self.ending == Ending::OpenTurn)?;
        Some(&last.message.content)
    }

    /// Takes away what a template wrote after an open turn.
    pub(super) fn cut(&self, mut rendered: String) -> Result<String> {
        if self.ending == Ending::OpenTurn {
            let Some(end) = rendered.rfind(CUT) else {
                refuse!("the model's chat template leaves out the last turn. End with the user's.");
            };
            rendered.truncate(end);
        }
        Ok(rendered)
    }
}
