//! Reading the tool calls that are not plain JSON objects. Each is read once it is whole, and its
//! arguments become JSON.

use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::call_syntax::{Cursor, Mismatch, WholeCall};
use crate::logits::shape::Function;
use crate::text::calls::CallFormat;

/// No tool's name is longer, so a text that goes on past this is no call.
const LONGEST_NAME: usize = 256;
const DEEPEST_VALUE: usize = 64;
/// Gemma 4 puts this on both sides of a string, and escapes nothing.
const GEMMA_QUOTE: &str = "<|\"|>";

impl<'a> Cursor<'a> {
    /// Takes what follows the tag that starts a call, up to the end of its arguments.
    pub fn native_calls(
        &mut self,
        format: CallFormat,
        functions: &[Function],
    ) -> Result<Vec<WholeCall>, Mismatch> {
        let call = match format {
            CallFormat::Tagged | CallFormat::Bare => self.whole_call()?,
            CallFormat::List(_) => return self.list_of_calls(),
            CallFormat::Mistral => {
                let name = self.name_before("[")?;
                if self.next_is("CALL_ID]")? {
                    self.name_before("[")?;
                }
                self.take(&["ARGS]"])?;
                WholeCall { name, arguments: self.object()? }
            }
            CallFormat::Gemma => {
                self.take(&["call:"])?;
                let start = self.0;
                let name = self.name_before("{")?;
                self.0 = &start[start.len() - self.0.len() - 1..];
                WholeCall { name, arguments: self.object()? }
            }
            // The tags are Qwen3's, whose form of a call it may still write.
            CallFormat::Qwen35 if Cursor(self.0).next_is("{")? => self.whole_call()?,
            CallFormat::Qwen35 => self.call_in_tags(
                ["<function=", ">"],
                ["<parameter=", ">", "</parameter>"],
                functions,
            )?,
            CallFormat::MiniCpm => self.call_in_tags(
                ["name=\"", "\">"],
                ["<param name=\"", "\">", "</param>"],
                functions,
            )?,
        };
        Ok(vec![call])
    }

    /// Takes `piece` if it is there.
    fn next_is(&mut self, piece: &str) -> Result<bool, Mismatch> {
        match self.take(&[piece]) {
            Err(Mismatch::Never) => Ok(false),
            taken => taken.map(|()| true),
        }
    }

    /// Takes `end` too.
    fn text_before(&mut self, end: &str) -> Result<&'a str, Mismatch> {
        let (text, rest) = self.0.split_once(end).ok_or(Mismatch::SoFar)?;
        self.0 = rest;
        Ok(text)
    }

    fn name_before(&mut self, end: &str) -> Result<String, Mismatch> {
        match self.0.find(end) {
            Some(1..=LONGEST_NAME) => Ok(self.text_before(end)?.trim().to_owned()),
            None if self.0.len() < LONGEST_NAME + end.len() => Err(Mismatch::SoFar),
            _ => Err(Mismatch::Never),
        }
    }

    /// A lone call may come without its brackets.
    fn list_of_calls(&mut self) -> Result<Vec<WholeCall>, Mismatch> {
        let is_list = self.next_is("[")?;
        let mut calls = vec![self.whole_call()?];
        while is_list && !self.next_is("]")? {
            self.take(&[","])?;
            calls.push(self.whole_call()?);
        }
        Ok(calls)
    }

    /// The tags stand before and after the call's name, and before and after each key and after its value.
    fn call_in_tags(
        &mut self,
        of_name: [&str; 2],
        of_argument: [&str; 3],
        functions: &[Function],
    ) -> Result<WholeCall, Mismatch> {
        self.take(&of_name[..1])?;
        let name = self.name_before(of_name[1])?;
        if Cursor(self.0).next_is("{")? {
            return Ok(WholeCall { name, arguments: self.object()? });
        }
        let schema = functions
            .iter()
            .find(|own| own.name == name)
            .map_or(&Value::Null, |own| &own.parameters);
        let mut fields = Vec::new();
        while self.next_is(of_argument[0])? {
            let key = self.name_before(of_argument[1])?;
            let text = self.argument_before(of_argument[2])?;
            fields.push(format!("{}: {}", json!(key), typed(text, &schema["properties"][&key])));
        }
        Cursor(self.0).take(&["</function>", "</tool_call>"])?;
        Ok(WholeCall { name, arguments: format!("{{{}}}", fields.join(", ")) })
    }

    /// One newline on each side of a value belongs to the tags.
    fn argument_before(&mut self, end: &str) -> Result<&'a str, Mismatch> {
        if let Some(inside) = self.0.strip_prefix("<![CDATA[") {
            self.0 = inside;
            let text = self.text_before("]]>")?;
            return self.take(&[end]).map(|()| text);
        }
        let text = self.text_before(end)?;
        let text = text.strip_prefix('\n').unwrap_or(text);
        Ok(text.strip_suffix('\n').unwrap_or(text))
    }

    fn object(&mut self) -> Result<String, Mismatch> {
        Cursor(self.0).take(&["{"])?;
        self.value(0)
    }

    /// Takes JSON, Python's spelling of it, or Gemma's, and returns JSON. Numbers keep their digits.
    fn value(&mut self, depth: usize) -> Result<String, Mismatch> {
        if depth > DEEPEST_VALUE {
            return Err(Mismatch::Never);
        }
        for (open, close) in [("{", "}"), ("[", "]")] {
            if !self.next_is(open)? {
                continue;
            }
            let mut items = Vec::new();
            while !self.next_is(close)? {
                if !items.is_empty() {
                    self.take(&[","])?;
                }
                let key =
                    if open == "{" { format!("{}: ", json!(self.key()?)) } else { String::new() };
                items.push(key + &self.value(depth + 1)?);
            }
            return Ok(format!("{open}{}{close}", items.join(", ")));
        }
        if let Some(text) = self.quoted()? {
            return Ok(json!(text).to_string());
        }
        let (word, rest) = self.0.split_at(self.0.find([',', '}', ']']).ok_or(Mismatch::SoFar)?);
        self.0 = rest;
        match word.trim() {
            "True" => Ok("true".into()),
            "False" => Ok("false".into()),
            "None" => Ok("null".into()),
            word => serde_json::from_str::<&RawValue>(word)
                .map(RawValue::to_string)
                .or(Err(Mismatch::Never)),
        }
    }

    fn key(&mut self) -> Result<String, Mismatch> {
        match self.quoted()? {
            Some(key) => self.take(&[":"]).map(|()| key),
            None => self.name_before(":"),
        }
    }

    fn quoted(&mut self) -> Result<Option<String>, Mismatch> {
        if self.next_is(GEMMA_QUOTE)? {
            return self.text_before(GEMMA_QUOTE).map(|text| Some(text.to_owned()));
        }
        let text = self.0.trim_start();
        let Some(quote) = text.chars().next().filter(|first| ['"', '\''].contains(first)) else {
            return Ok(None);
        };
        let mut is_escaped = false;
        let is_end = |own: char| {
            let is_end = own == quote && !is_escaped;
            is_escaped = own == '\\' && !is_escaped;
            is_end
        };
        let (literal, rest) = text.split_at(text[1..].find(is_end).ok_or(Mismatch::SoFar)? + 2);
        self.0 = rest;
        json5::from_str(literal).map(Some).or(Err(Mismatch::Never))
    }
}

/// As JSON. Nothing in the text tells the string `12` from the number, so the schema decides.
fn typed(text: &str, schema: &Value) -> String {
    let choices = ["anyOf", "oneOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
    let types = choices.chain([schema]).flat_map(|own| match &own["type"] {
        Value::Array(types) => types.iter().collect(),
        one => vec![one],
    });
    let types: Vec<&str> = types.filter_map(Value::as_str).collect();
    let lists_it = schema["enum"].as_array().is_some_and(|values| values.contains(&json!(text)));
    let is_null = types.contains(&"null") && ["null", "None"].contains(&text.trim());
    if !is_null && (types.contains(&"string") || lists_it) {
        return json!(text).to_string();
    }
    let ended = format!("{text},");
    let mut cursor = Cursor(&ended);
    let value = cursor.value(0).ok().filter(|_| cursor.0.trim() == ",");
    value.unwrap_or_else(|| json!(text).to_string())
}
