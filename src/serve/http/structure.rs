//! The fields that give a reply its structure: tools and response formats.

use serde::Deserialize;
use serde_json::{Value, json};

use super::body::Body;
use super::fault::Fault;
use crate::logits::shape::{Calls, Content, Function, Shape};
use crate::text::chat::CallFormat;
use crate::text::thinking::Thinking;

const MOST_TOOLS: usize = 512;

#[derive(Default)]
pub struct Tools {
    /// As they were sent, for the template. Empty if none may be called.
    pub listed: Vec<Value>,
    /// Those that may be called.
    callable: Vec<SentFunction>,
    is_required: bool,
    pub may_be_several: bool,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum SentTool {
    Function { function: SentFunction },
}

#[derive(Deserialize)]
struct SentFunction {
    name: String,
    parameters: Option<Value>,
    strict: Option<bool>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "use `none`, `auto`, `required`, or an object that names a function")]
enum ToolChoice {
    Mode(Mode),
    Named { function: SentFunction },
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Mode {
    None,
    Auto,
    #[serde(alias = "any")]
    Required,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ResponseFormat {
    Text,
    /// llama.cpp's clients put a schema here.
    JsonObject {
        schema: Option<Value>,
    },
    JsonSchema {
        json_schema: NamedSchema,
    },
}

#[derive(Deserialize)]
struct NamedSchema {
    schema: Value,
}

/// A schema for the whole reply, with the field that gave it.
pub struct Schema {
    pub field: &'static str,
    pub value: Value,
}

impl Schema {
    pub fn parse(body: &mut Body) -> Result<Option<Self>, Fault> {
        let value = match body.take("response_format")? {
            None | Some(ResponseFormat::Text) => None,
            Some(ResponseFormat::JsonObject { schema }) => {
                schema.or(Some(json!({"type": "object"})))
            }
            Some(ResponseFormat::JsonSchema { json_schema }) => Some(json_schema.schema),
        };
        let mut schema = value.map(|value| Self { field: "response_format", value });
        // vLLM's and llama.cpp's names.
        for field in ["guided_json", "json_schema"] {
            let value = match body.value(field) {
                None => continue,
                Some(_) if schema.is_some() => {
                    return Err(Fault::in_field(field, "give one schema only"));
                }
                Some(Value::String(text)) => body.budget.parse(text.as_bytes(), &[]),
                Some(value) => Ok(value),
            };
            schema =
                Some(Self { field, value: value.map_err(|error| Fault::in_field(field, error))? });
        }
        Ok(schema)
    }
}

impl Tools {
    pub fn parse(body: &mut Body) -> Result<Self, Fault> {
        let listed: Vec<Value> = body.take("tools")?.unwrap_or_default();
        if listed.len() > MOST_TOOLS {
            return Err(Fault::in_field(
                "tools",
                format!("there are over {MOST_TOOLS}. Send fewer."),
            ));
        }
        let mut callable = Vec::new();
        for tool in &listed {
            let SentTool::Function { function } =
                SentTool::deserialize(tool).map_err(|error| Fault::in_field("tools", error))?;
            callable.push(function);
        }
        let mut may_be_several = body.take("parallel_tool_calls")?.unwrap_or(true);
        let is_required = match body.take("tool_choice")?.unwrap_or(ToolChoice::Mode(Mode::Auto)) {
            ToolChoice::Mode(Mode::Auto) => false,
            ToolChoice::Mode(Mode::None) => return Ok(Self::default()),
            ToolChoice::Mode(Mode::Required) => true,
            ToolChoice::Named { function } => {
                callable.retain(|own| own.name == function.name);
                may_be_several = false;
                true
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

    pub fn names(&self) -> Vec<String> {
        self.callable.iter().map(|function| function.name.clone()).collect()
    }

    /// Absent if the reply is free. As in OpenAI's API, a call that the model makes by its own choice
    /// is held to a schema only if the tool is `strict`.
    pub fn shape(
        self,
        schema: Option<Schema>,
        thinking: Thinking,
        format: CallFormat,
    ) -> Option<(&'static str, Shape)> {
        let has_strict = self.callable.iter().any(|function| function.strict == Some(true));
        let (field, content) = match schema {
            _ if self.is_required => ("tools", Content::Nothing),
            Some(Schema { field, value }) => (field, Content::Json(value)),
            None if has_strict => ("tools", Content::Text),
            None => return None,
        };
        let function = |SentFunction { name, parameters, strict }| {
            let is_enforced = self.is_required || strict == Some(true);
            Function {
                name,
                is_strict: strict == Some(true),
                parameters: if is_enforced {
                    arguments_schema(parameters)
                } else {
                    json!({"type": "object"})
                },
            }
        };
        let functions: Vec<Function> = self.callable.into_iter().map(function).collect();
        let calls = Calls { format, functions, may_be_several: self.may_be_several };
        let calls = Some(calls).filter(|calls| !calls.functions.is_empty());
        Some((field, Shape { thinking, content, calls }))
    }
}

/// Arguments are an object, and a function takes only the parameters that it declares.
fn arguments_schema(parameters: Option<Value>) -> Value {
    let mut schema = parameters.unwrap_or(json!({}));
    if let Some(fields) = schema.as_object_mut() {
        let is_closed = fields.is_empty()
            || fields.get("properties").is_some_and(|declared| {
                let required =
                    fields.get("required").and_then(Value::as_array).into_iter().flatten();
                required.filter_map(Value::as_str).all(|name| declared.get(name).is_some())
            });
        let is_composed =
            ["allOf", "anyOf", "oneOf", "$ref"].iter().any(|key| fields.contains_key(*key));
        if is_closed && !is_composed {
            fields.entry("additionalProperties").or_insert(json!(false));
        }
        fields.entry("type").or_insert(json!("object"));
    }
    schema
}
