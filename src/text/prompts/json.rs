//! Prompts as JSON: one array of records, or records one after another, as in JSON Lines.

use std::fmt;

use serde::Deserializer as _;
use serde::de::{Error as _, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Deserializer, Value};

use super::file::{Collector, over_the_limit};
use super::record::{Reading, Record};
use super::{PROMPT_LIMIT, Prompt};
use crate::text::digits;

/// Escapes make a record longer than its text. It is measured before it is parsed.
const RECORD_LIMIT: usize = 2 * PROMPT_LIMIT;
const REMEDY: &str =
    r#"Write each line as {"prompt": "..."}, or keep plain text in a file that ends in .txt."#;

/// One line of JSON makes the whole file JSON, so that a damaged line or a title is reported and
/// never sent to the model as a prompt. Quoted text counts only if every line is quoted.
pub fn is_meant(text: &str) -> bool {
    let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    let opens_json = |line: &str| {
        let inside = line.trim_start_matches(['[', ' ']);
        let opens_list = line.starts_with('[') && (inside.is_empty() || inside.starts_with('"'));
        let keys = inside.strip_prefix('{').map(str::trim_start);
        opens_list || keys.is_some_and(|keys| keys.is_empty() || keys.starts_with(['"', '\'', '“']))
    };
    lines.clone().any(opens_json) || lines.all(|line| serde_json::from_str::<String>(line).is_ok())
}

pub fn read(text: &str, collector: &mut Collector) -> Result<(), String> {
    let mut reader = Reader { text, collector, counted: 0, line: 1, problem: None };
    let mut has_list = false;
    for (index, value) in Deserializer::from_str(text).into_iter::<&RawValue>().enumerate() {
        let value = value.map_err(|error| format!("line {}: {}", error.line(), invalid(&error)))?;
        let is_list = value.get().starts_with('[') && !is_chat(value);
        has_list |= is_list;
        if has_list && index > 0 {
            let line = reader.line_of(value);
            return Err(format!(
                "line {line}: a list of prompts must be all that the file holds. {REMEDY}"
            ));
        }
        if !is_list {
            reader.add(value)?;
        } else if let Err(error) = Deserializer::from_str(value.get()).deserialize_seq(&mut reader)
        {
            return Err(reader.problem.unwrap_or_else(|| invalid(&error)));
        }
    }
    Ok(())
}

fn invalid(error: &serde_json::Error) -> String {
    let place = format!(" at line {} column", error.line());
    format!("it is not valid JSON ({}). {REMEDY}", error.to_string().replace(&place, " at column"))
}

/// A list of messages is one chat, where a list of anything else is many prompts.
fn is_chat(list: &RawValue) -> bool {
    #[derive(serde::Deserialize)]
    struct Turn {
        #[serde(rename = "role", alias = "from")]
        _role: serde::de::IgnoredAny,
        #[serde(rename = "content", alias = "value")]
        _content: serde::de::IgnoredAny,
    }
    serde_json::from_str::<Vec<Turn>>(list.get()).is_ok_and(|turns| !turns.is_empty())
}

struct Reader<'a> {
    text: &'a str,
    collector: &'a mut Collector,
    /// Byte `counted` of the text is on line `line`.
    counted: usize,
    line: usize,
    /// Why a list was given up, which serde's own error cannot carry.
    problem: Option<String>,
}

impl Reader<'_> {
    /// `value` is a slice of the text, later than any before it.
    fn line_of(&mut self, value: &RawValue) -> usize {
        let start = value.get().as_ptr().addr() - self.text.as_ptr().addr();
        self.line += self.text[self.counted..start].matches('\n').count();
        self.counted = start;
        self.line
    }

    fn add(&mut self, value: &RawValue) -> Result<(), String> {
        let line = self.line_of(value);
        if value.get().len() > RECORD_LIMIT {
            return Err(over_the_limit(line));
        }
        self.collector.add(line, read_record(value.get()))
    }
}

fn read_record(json: &str) -> Result<Reading, String> {
    if json.starts_with('{') {
        let fields =
            Deserializer::from_slice(&digits::protect(json.as_bytes())).deserialize_map(Fields);
        return Record::new(fields.map_err(|error| invalid(&error))?).read();
    }
    match serde_json::from_str(json).map_err(|error| invalid(&error))? {
        Value::String(text) => Ok(Reading::from(Prompt::from_text(&text))),
        messages @ Value::Array(_) => Record::new(vec![("messages".into(), messages)]).read(),
        other => Err(format!("{other} is not a prompt. {REMEDY}")),
    }
}

/// Takes a list's records one at a time, so that the list is never held whole.
impl<'de> Visitor<'de> for &mut Reader<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list of prompts")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while let Some(value) = list.next_element::<&RawValue>()? {
            if let Err(problem) = self.add(value) {
                self.problem = Some(problem);
                return Err(A::Error::custom("a record was refused"));
            }
        }
        Ok(())
    }
}

/// Keeps a key that stands twice, where a map would drop one of its values.
struct Fields;

impl<'de> Visitor<'de> for Fields {
    type Value = Vec<(String, Value)>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a record")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}
