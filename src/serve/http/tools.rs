//! What gives a reply its structure: tools and schemas.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::fault::Fault;
use super::fields::Fields;
use crate::logits::shape::{Calls, Content, Function, Shape};
use crate::text::calls::CallFormat;
use crate::text::chat::Chat;
use crate::text::python;
use crate::text::thinking::Thinking;

const MOST_TOOLS: usize = 512;
/// What a protocol may say of a tool, and that means nothing to the model.
const NOTES_ON_TOOLS: [&str; 4] =
    ["cache_control", "defer_loading", "eager_input_streaming", "allowed_callers"];
/// What else it may say, and that the model is shown.
const DETAILS: [&str; 5] = ["input_examples", "output_schema", "return", "returns", "response"];

#[derive(Default)]
pub struct Tools {
    /// For the template. Empty if none may be called.
    listed: Vec<Value>,
    callable: Vec<Function>,
    is_required: bool,
    pub may_be_several: bool,
}

pub struct Tool {
    listed: Value,
    function: Function,
}

pub enum ToolChoice {
    None,
    Auto,
    Required,
    Named(String),
    /// All tools are listed, and only these may be called.
    Allowed {
        names: Vec<String>,
        is_required: bool,
    },
}

/// A schema for the whole answer, with the field that gave it.
pub struct Schema {
    pub field: &'static str,
    pub value: Value,
}

impl Tool {
    /// The model is shown one form, whichever protocol the tool came by.
    pub fn read(mut tool: Fields, schema_field: &str) -> Result<Self, Fault> {
        let name: String = tool.need("name")?;
        let mut shown = Map::from_iter([("name".into(), json!(name))]);
        shown.extend(
            tool.take::<String>("description")?.map(|text| ("description".into(), text.into())),
        );
        let parameters = tool.value(schema_field);
        shown.extend(parameters.clone().map(|schema| ("parameters".into(), schema)));
        shown.extend(DETAILS.iter().filter_map(|&field| Some((field.into(), tool.value(field)?))));
        let function = Function {
            name,
            parameters: arguments_schema(parameters),
            is_strict: tool.flag("strict")?,
        };
        tool.ignore(&NOTES_ON_TOOLS);
        tool.refuse_the_rest()?;
        Ok(Self { listed: json!({"type": "function", "function": shown}), function })
    }
}

impl ToolChoice {
    /// One of the words that every protocol has.
    pub fn named_by(word: &str, fields: &Fields, field: &str) -> Result<Self, Fault> {
        match word {
            "none" => Ok(Self::None),
            "auto" | "" => Ok(Self::Auto),
            "required" | "any" => Ok(Self::Required),
            other => Err(fields.unsupported(field, other)),
        }
    }
}

impl Tools {
    pub fn new(
        tools: Vec<Tool>,
        choice: ToolChoice,
        mut may_be_several: bool,
    ) -> Result<Self, Fault> {
        if tools.len() > MOST_TOOLS {
            return Err(Fault::in_field(
                "tools",
                format!("there are over {MOST_TOOLS}. Send fewer."),
            ));
        }
        let (listed, mut callable): (Vec<_>, Vec<_>) =
            tools.into_iter().map(|tool| (tool.listed, tool.function)).unzip();
        let is_required = match choice {
            ToolChoice::None => return Ok(Self::default()),
            ToolChoice::Auto => false,
            ToolChoice::Required => true,
            ToolChoice::Named(name) => {
                callable.retain(|own| own.name == name);
                may_be_several = false;
                true
            }
            ToolChoice::Allowed { names, is_required } => {
                callable.retain(|own| names.contains(&own.name));
                is_required
            }
        };
        if is_required && callable.is_empty() {
            return Err(Fault::in_field(
                "tool_choice",
                "it asks for a tool that is not in `tools`. Add it.",
            ));
        }
        Ok(Self { listed, callable, is_required, may_be_several })
    }

    /// Adds the tools to a chat. A model that must choose between a call and a schema's JSON is told of
    /// the schema too, or it takes the call wherever it would have answered in words, and never ends.
    pub fn show_in(&self, chat: &mut Chat, schema: Option<&Schema>) {
        chat.tools.clone_from(&self.listed);
        if let Some(schema) = schema.filter(|_| !self.callable.is_empty() && !self.is_required) {
            chat.add_instruction(&format!(
                "Call tools for anything that you need. Then give your final answer as JSON that fits this \
                 schema, and nothing else: {}",
                python::json(&schema.value, None)
            ));
        }
    }

    pub fn callable(&self) -> Arc<[Function]> {
        self.callable.as_slice().into()
    }

    /// With the field to blame if it cannot be enforced. Absent if the reply is free, as it is where the
    /// model chooses for itself among all its tools, and none is `strict`.
    pub fn shape(
        self,
        schema: Option<Schema>,
        thinking: Thinking,
        format: CallFormat,
    ) -> Option<(&'static str, Shape)> {
        let is_limited = self.callable.len() < self.listed.len()
            || self.callable.iter().any(|own| own.is_strict);
        let (field, content) = match schema {
            _ if self.is_required => ("tools", Content::Nothing),
            Some(Schema { field, value }) => (field, Content::Json(value)),
            None if is_limited => ("tools", Content::Text),
            None => return None,
        };
        let calls = Calls { format, functions: self.callable, may_be_several: self.may_be_several };
        let calls = Some(calls).filter(|calls| !calls.functions.is_empty());
        Some((field, Shape { thinking, content, calls }))
    }
}

/// Arguments are an object, and a function with no parameters takes none.
fn arguments_schema(parameters: Option<Value>) -> Value {
    let mut schema = parameters.unwrap_or(json!({"properties": {}}));
    if let Some(fields) = schema.as_object_mut().filter(|fields| !fields.contains_key("$ref")) {
        fields.entry("type").or_insert(json!("object"));
    }
    schema
}
