//! What a structured reply must look like, and that as a grammar in llguidance's dialect of Lark.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::distinct::Distinct;
use super::schema::enforceable;
use crate::base::error::{Result, refuse};
use crate::text::calls::{CallFormat, Frame};
use crate::text::thinking::{THINKING_END, THINKING_START, Thinking};

/// For one schema, without whitespace. All of a request's together may have twice as much.
pub const SCHEMA_LIMIT: usize = 128 << 10;
/// Of JSON's own objects and arrays. An object's property takes two levels.
const DEEPEST_SCHEMA: usize = 64;
/// llguidance recurses into each reference once, so the sum of their depths bounds its stack.
const DEEPEST_REFERENCES: usize = 4096;

#[derive(Clone)]
pub struct Shape {
    /// Any thinking comes first, and is free text.
    pub thinking: Thinking,
    pub content: Content,
    pub calls: Option<Calls>,
}

/// What the reply may be, other than tool calls.
#[derive(Clone)]
pub enum Content {
    /// It must call a tool.
    Nothing,
    Text,
    /// A value that fits this schema.
    Json(Value),
}

#[derive(Clone)]
pub struct Calls {
    pub format: CallFormat,
    pub functions: Vec<Function>,
    pub may_be_several: bool,
}

#[derive(Clone)]
pub struct Function {
    pub name: String,
    /// A schema.
    pub parameters: Value,
    /// Otherwise it takes any object, if its schema cannot be enforced.
    pub is_strict: bool,
}

impl Shape {
    pub fn json(thinking: Thinking, schema: Value) -> Self {
        Self { thinking, content: Content::Json(schema), calls: None }
    }

    /// What a grammar cannot say is added to `distinct`.
    pub(super) fn to_lark(&self, distinct: &mut Distinct) -> Result<String> {
        let thought = format!("thought[lazy]: ANY {}", literal(THINKING_END));
        let mut rules = match self.thinking {
            Thinking::Off | Thinking::Possible => vec!["start: answer".to_owned()],
            Thinking::Expected => {
                vec![format!("start: ({} thought GAP?)? answer", literal(THINKING_START)), thought]
            }
            Thinking::Begun => vec!["start: thought GAP? answer".to_owned(), thought],
        };
        rules.extend([r"ANY: /(?s:.*)/", r"GAP: /\n{1,2}/"].map(String::from));

        let mut answers = Vec::new();
        match &self.content {
            Content::Json(schema) => {
                answers.push("value".to_owned());
                rules.push(format!("value: {}", json_rule(schema, distinct)?));
            }
            Content::Text if self.calls.is_none() => answers.push("ANY".to_owned()),
            Content::Text | Content::Nothing => {}
        }
        if let Some(calls) = &self.calls {
            answers.push(calls.rule(matches!(self.content, Content::Text)));
            rules.extend(calls.definitions(distinct)?);
        }
        rules.push(format!("answer: {}\n", answers.join(" | ")));
        let source = rules.join("\n");
        if source.len() > 2 * SCHEMA_LIMIT {
            refuse!(
                "the schemas are over the limit of {} KiB in all. Use fewer.",
                SCHEMA_LIMIT >> 9
            );
        }
        Ok(source)
    }
}

impl Calls {
    /// With `among_text`, the model is free until it begins a call.
    fn rule(&self, among_text: bool) -> String {
        let tag = literal(self.format.tag());
        match (self.format, among_text, self.may_be_several) {
            (CallFormat::Bare, false, _) => "call".to_owned(),
            (CallFormat::Bare, true, _) => "call | /[^{](?s:.*)/".to_owned(),
            (CallFormat::List(_), false, _) | (_, false, false) => format!("{tag} calls"),
            (_, false, true) => {
                format!("{tag} calls ({} {tag} calls)*", literal(self.format.frame().between))
            }
            (_, true, false) => "until_call calls | ANY".to_owned(),
            (_, true, true) => "(until_call calls)* ANY".to_owned(),
        }
    }

    fn definitions(&self, distinct: &mut Distinct) -> Result<Vec<String>> {
        let Frame { first, between, last, .. } = self.format.frame();
        let may_go_on = self.may_be_several && matches!(self.format, CallFormat::List(_));
        let more = if may_go_on { format!("({} call)*", literal(between)) } else { String::new() };
        let mut rules = vec![
            format!("until_call[lazy]: ANY {}", literal(self.format.tag())),
            format!("calls: {} call {more} {}", literal(first), literal(last)),
        ];
        let mut choices = Vec::new();
        for (index, Function { name, parameters, .. }) in self.functions.iter().enumerate() {
            let opening = literal(&self.format.opening(name));
            choices.push(format!("{opening} arguments_{index} {}", literal(self.format.closing())));
            rules.push(format!("arguments_{index}: {}", json_rule(parameters, distinct)?));
        }
        rules.push(format!("call: {}", choices.join(" | ")));
        Ok(rules)
    }
}

/// Lark's strings are JSON's, but none may be empty.
fn literal(text: &str) -> String {
    if text.is_empty() { String::new() } else { json!(text).to_string() }
}

/// The spacing is fixed, as Python writes it and so as models are used to it. That leaves the model
/// no way to run on in whitespace, and makes all that lies between two values a forced draft.
fn json_rule(schema: &Value, distinct: &mut Distinct) -> Result<String> {
    let schema = match schema {
        Value::Bool(true) => json!({}),
        Value::Object(_) => schema.clone(),
        _ => refuse!(r#"a schema must be a JSON object, such as {{"type": "object"}}."#),
    };
    if depth(&schema) > DEEPEST_SCHEMA {
        refuse!("the schema is nested past the limit of {DEEPEST_SCHEMA} levels. Flatten it.");
    }
    if schema.to_string().len() > SCHEMA_LIMIT {
        refuse!("the schema is over the limit of {} KiB. Shorten it.", SCHEMA_LIMIT >> 10);
    }
    let mut references = HashMap::new();
    find_references(&schema, 1, &mut references);
    if references.values().sum::<usize>() > DEEPEST_REFERENCES {
        refuse!(
            "the schema's references are past the limit of {DEEPEST_REFERENCES} levels in all. Use fewer."
        );
    }
    let mut schema = enforceable(&schema, distinct)?;
    schema["x-guidance"] =
        json!({"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": false});
    Ok(format!("%json {schema}"))
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// Notes the deepest level at which each `$ref` is used.
fn find_references<'a>(value: &'a Value, level: usize, found: &mut HashMap<&'a str, usize>) {
    if let Some(target) = value["$ref"].as_str() {
        let deepest = found.entry(target).or_default();
        *deepest = level.max(*deepest);
    }
    let items = value.as_array().into_iter().flatten();
    let fields = value.as_object().into_iter().flat_map(|fields| fields.values());
    items.chain(fields).for_each(|inner| find_references(inner, level + 1, found));
}
