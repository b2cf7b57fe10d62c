//! A chat as its template sees it, with any tools, tool calls and thinking.
//!
//! Templates differ in what they render. Whatever one would leave out or refuse is put into the
//! turns' text instead, so that the model always sees the whole conversation.

use serde_json::{Map, Value, json};

use super::prompts::{Message, Role};
use super::python;
use super::template::ChatTemplate;
use crate::base::error::{Result, refuse};

pub const THINKING_START: &str = "<think>";
pub const THINKING_END: &str = "</think>";
pub const CALL_START: &str = "<tool_call>";
pub const CALL_END: &str = "</tool_call>";
/// Put where an open turn's text ends, to find that place in the rendered chat.
const CUT: &str = "\u{fdd1}";

#[derive(Clone, Debug, Default)]
pub struct Chat {
    pub turns: Vec<Turn>,
    /// As OpenAI's API describes them.
    pub tools: Vec<Value>,
    pub thinking: bool,
    /// Any more variables for the template.
    pub variables: Map<String, Value>,
    pub ending: Ending,
}

#[derive(Clone, Debug)]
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
#[cfg_attr(not(feature = "server"), allow(dead_code))]
pub enum Ending {
    /// The assistant's turn is begun.
    #[default]
    NewTurn,
    /// The last turn is left open, for the model to continue.
    OpenTurn,
    /// Nothing follows the last turn.
    Closed,
}

/// Whether a reply starts with thinking.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Thinking {
    Off,
    Allowed,
    /// The prompt has already opened it.
    Begun,
}

/// How a model writes a tool call.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum CallFormat {
    /// A JSON object between tags, as Qwen and SmolLM3 write it.
    #[default]
    Tagged,
    /// The whole turn is a JSON object, as Llama 3 writes it.
    Bare,
}

/// What a template does with tools.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ToolSupport {
    pub lists_tools: bool,
    renders_calls: bool,
    renders_several_calls: bool,
    pub format: CallFormat,
}

impl From<Message> for Turn {
    fn from(message: Message) -> Self {
        Self { message, reasoning: None, calls: Vec::new(), call_id: None }
    }
}

impl CallFormat {
    /// A call's JSON up to its arguments.
    pub fn opening(self, name: &str) -> String {
        let key = if self == Self::Bare { "parameters" } else { "arguments" };
        format!(r#"{{"name": {}, "{key}": "#, json!(name))
    }

    fn write(self, call: &ToolCall) -> String {
        let object =
            format!("{}{}}}", self.opening(&call.name), python::json(&call.arguments, None));
        if self == Self::Bare { object } else { format!("{CALL_START}\n{object}\n{CALL_END}") }
    }
}

impl ToolSupport {
    /// Found by rendering samples, since a template's source says too little.
    pub(super) fn of(template: &ChatTemplate) -> Self {
        let function = json!({"name": "listed_tool", "description": "A tool.", "parameters": {}});
        let render = |calls: usize| {
            let call =
                ToolCall { id: "id".into(), name: "called_tool".into(), arguments: json!({}) };
            let mut turns = vec![Message::new(Role::User, "Hello").into()];
            if calls > 0 {
                let calls = vec![call; calls];
                turns.push(Turn { calls, ..Message::new(Role::Assistant, "").into() });
            }
            let turns: Vec<Value> = turns.iter().map(Turn::to_json).collect();
            let tools = json!([{"type": "function", "function": function}]);
            template.render_with(&json!({"messages": turns, "tools": tools})).unwrap_or_default()
        };
        let (listing, one_call) = (render(0), render(1));
        let is_bare = one_call.contains(&CallFormat::Bare.opening("called_tool"));
        Self {
            lists_tools: listing.contains("listed_tool"),
            renders_calls: one_call.contains("called_tool"),
            renders_several_calls: render(2).matches("called_tool").count() == 2,
            format: if is_bare { CallFormat::Bare } else { CallFormat::Tagged },
        }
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
            let call = |ToolCall { id, name, arguments }: &ToolCall| json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}});
            turn["tool_calls"] = self.calls.iter().map(call).collect();
        }
        turn
    }

    /// For a model that knows no tools, calls and results are ordinary text.
    fn to_message(&self, format: CallFormat) -> Message {
        let Message { role, content } = &self.message;
        if *role == Role::Tool {
            return Message::new(
                Role::User,
                format!("<tool_response>\n{content}\n</tool_response>"),
            );
        }
        let calls = self.calls.iter().map(|call| format.write(call));
        let parts = (!content.is_empty()).then(|| content.clone()).into_iter().chain(calls);
        Message::new(*role, parts.collect::<Vec<_>>().join("\n"))
    }

    /// One or more turns that the template renders whole.
    fn fitted_to(&self, support: ToolSupport) -> Vec<Self> {
        let is_unknown_result = self.message.role == Role::Tool && !support.lists_tools;
        if is_unknown_result || !self.calls.is_empty() && !support.renders_calls {
            let reasoning = self.reasoning.clone();
            return vec![Self { reasoning, ..self.to_message(support.format).into() }];
        }
        if self.calls.len() > 1 && !support.renders_several_calls {
            let alone = |call: &ToolCall| Self {
                calls: vec![call.clone()],
                ..Message::new(Role::Assistant, "").into()
            };
            return self.calls.iter().map(alone).collect();
        }
        vec![self.clone()]
    }
}

impl Chat {
    pub fn new(messages: &[Message], thinking: bool) -> Self {
        let turns = messages.iter().cloned().map(Turn::from).collect();
        Self { turns, thinking, ..Self::default() }
    }

    /// The turns as plain messages, which any template can render.
    pub fn messages(&self, format: CallFormat) -> Vec<Message> {
        self.turns.iter().map(|turn| turn.to_message(format)).collect()
    }

    /// Everything that the template is given.
    pub fn to_json(&self, support: ToolSupport) -> Value {
        let mut turns: Vec<Turn> =
            self.turns.iter().flat_map(|turn| turn.fitted_to(support)).collect();
        if let Some(last) = turns.last_mut().filter(|_| self.ending == Ending::OpenTurn) {
            last.message.content.push_str(CUT);
        }
        let has_tools = support.lists_tools && !self.tools.is_empty();
        let mut variables = Value::Object(self.variables.clone());
        variables["messages"] = turns.iter().map(Turn::to_json).collect();
        variables["add_generation_prompt"] = json!(self.ending == Ending::NewTurn);
        variables["enable_thinking"] = json!(self.thinking);
        variables["tools"] = json!(has_tools.then_some(&self.tools));
        variables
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

    /// `ending` is the end of the prompt that this chat became.
    pub fn thinking_after(&self, ending: &str) -> Thinking {
        let open_turn = self.turns.last().filter(|_| self.ending == Ending::OpenTurn);
        let is_inside_thought = open_turn.is_some_and(|Turn { message, .. }| {
            message.content.rfind(THINKING_START) > message.content.rfind(THINKING_END)
        });
        if is_inside_thought || ending.trim_end().ends_with(THINKING_START) {
            Thinking::Begun
        } else if self.thinking && !ending.trim_end().ends_with(THINKING_END) {
            Thinking::Allowed
        } else {
            Thinking::Off
        }
    }
}
