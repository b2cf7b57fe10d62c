//! From one record of a data set, in any of the common shapes, to a chat.

use serde::Deserialize;
use serde_json::Value;

use super::{Message, Prompt, Role};
use crate::text::{digits, python};

/// In each list, the first key that a record has is the one that is read.
const CHAT_KEYS: &[&str] = &["messages", "conversations", "conversation"];
const PROMPT_KEYS: &[&str] =
    &["prompt", "turns", "instruction", "question", "query", "problem", "input", "inputs", "text"];
/// What the prompt is about, as in Alpaca and Dolly. All of these follow it.
const CONTEXT_KEYS: &[&str] = &["input", "context"];
const SYSTEM_KEYS: &[&str] = &["system", "system_prompt"];
const REPLY_KEYS: &[&str] = &["output", "response", "completion", "answer", "chosen"];
/// These are about a record, and are no part of its conversation.
const LABEL_KEYS: &[&str] = &["", "id", "idx", "index", "source", "lang", "language", "split"];
const LONGEST_KEY_SHOWN: usize = 40;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LeftOut {
    NoUserTurn,
    NotText,
    LaterTurns,
    Key(String),
}

pub struct Reading {
    /// Absent if the whole record is left out.
    pub prompt: Option<Prompt>,
    pub left_out: Vec<LeftOut>,
}

pub struct Record {
    /// Those that are still to be read, under keys in lower case.
    fields: Vec<(String, Value)>,
    left_out: Vec<LeftOut>,
}

impl LeftOut {
    pub fn describe(&self) -> String {
        match self {
            Self::NoUserTurn => {
                "Records are left out where the user's last turn is missing or empty".into()
            }
            Self::NotText => "Chats with tool calls or images are left out".into(),
            Self::LaterTurns => {
                "Later `turns` are left out, because the file lacks the replies between them".into()
            }
            Self::Key(key) => {
                format!("The text under `{key}` is left out, because dssd does not read that key")
            }
        }
    }

    fn key(key: &str) -> Self {
        Self::Key(key.chars().take(LONGEST_KEY_SHOWN).collect())
    }
}

impl From<Prompt> for Reading {
    fn from(prompt: Prompt) -> Self {
        let last = prompt.messages.last();
        match last.is_some_and(|last| last.role == Role::User && !last.content.trim().is_empty()) {
            true => Self { prompt: Some(prompt), left_out: Vec::new() },
            false => Self { prompt: None, left_out: vec![LeftOut::NoUserTurn] },
        }
    }
}

pub fn holds_prompt(key: &str) -> bool {
    CHAT_KEYS.iter().chain(PROMPT_KEYS).any(|known| key.trim().eq_ignore_ascii_case(known))
}

pub fn no_prompt_among<'a>(keys: impl Iterator<Item = &'a str>) -> String {
    let shown: Vec<String> =
        keys.take(8).map(|key| format!("`{key:.LONGEST_KEY_SHOWN$}`")).collect();
    format!(
        "no prompt is among [{}]. Put it under `prompt`, `instruction`, `question` or `messages`.",
        shown.join(", ")
    )
}

impl Record {
    pub fn new(mut fields: Vec<(String, Value)>) -> Self {
        for (key, _) in &mut fields {
            *key = key.trim().to_lowercase();
        }
        Self { fields, left_out: Vec::new() }
    }

    pub fn read(mut self) -> Result<Reading, String> {
        if !self.fields.iter().any(|(key, _)| holds_prompt(key)) {
            return Err(no_prompt_among(self.fields.iter().map(|(key, _)| key.as_str())));
        }
        let mut messages = self.history()?;
        messages.extend(self.conversation()?);
        if messages.first().is_none_or(|first| first.role != Role::System)
            && let Some(system) = self.take_text(SYSTEM_KEYS)?
        {
            messages.insert(0, Message::new(Role::System, system));
        }
        let reply = match messages.pop_if(|last| last.role == Role::Assistant) {
            Some(last) => Some(last.content),
            None => self.take_text(REPLY_KEYS)?,
        };
        let category = self.take_text(&["category"])?;
        if self.left_out.contains(&LeftOut::NotText) {
            return Ok(Reading { prompt: None, left_out: vec![LeftOut::NotText] });
        }
        let prompt = Prompt { category, messages, reply };
        self.note_unread_keys(&prompt);
        let mut reading = Reading::from(prompt);
        reading.left_out.append(&mut self.left_out);
        reading.left_out.sort();
        reading.left_out.dedup();
        Ok(reading)
    }

    /// Removes the first of `keys` whose value is not empty and is `wanted`.
    fn take(
        &mut self,
        keys: &[&'static str],
        wanted: fn(&Value) -> bool,
    ) -> Result<Option<(&'static str, Value)>, String> {
        for &key in keys {
            let mut places = (0..self.fields.len()).filter(|&place| self.fields[place].0 == key);
            let Some(place) = places.next() else { continue };
            if places.next().is_some() {
                return Err(format!("it has `{key}` twice. Keep one of them."));
            }
            let value = &self.fields[place].1;
            if !is_empty(value) && wanted(value) {
                return Ok(Some((key, self.fields.remove(place).1)));
            }
        }
        Ok(None)
    }

    /// A value of another kind stays, and is reported as unread.
    fn take_text(&mut self, keys: &[&'static str]) -> Result<Option<String>, String> {
        let taken = self.take(keys, |value| value.is_string() || value.is_number())?;
        Ok(taken.map(|(_, value)| as_text(value)))
    }

    /// Alpaca's earlier exchanges, as pairs of a question and its answer.
    fn history(&mut self) -> Result<Vec<Message>, String> {
        let are_pairs = |value: &Value| Vec::<[String; 2]>::deserialize(value).is_ok();
        let Some((_, value)) = self.take(&["history"], are_pairs)? else { return Ok(Vec::new()) };
        let pairs = Vec::<[String; 2]>::deserialize(value).unwrap_or_default();
        let exchange = |[question, answer]: [String; 2]| {
            [Message::new(Role::User, question), Message::new(Role::Assistant, answer)]
        };
        Ok(pairs.into_iter().flat_map(exchange).collect())
    }

    fn conversation(&mut self) -> Result<Vec<Message>, String> {
        let Some((key, mut value)) = self.take(&[CHAT_KEYS, PROMPT_KEYS].concat(), |_| true)?
        else {
            return Ok(Vec::new());
        };
        // A table holds a list as JSON in one cell.
        if let Some(cell) = value.as_str().filter(|_| CHAT_KEYS.contains(&key) || key == "turns") {
            value = serde_json::from_str(cell)
                .map_err(|_| format!("`{key}` is text. Write it as a JSON list."))?;
        }
        let mut text = match &value {
            Value::String(_) | Value::Number(_) => as_text(value),
            Value::Array(turns) if turns.iter().all(Value::is_object) => {
                return turns.iter().map(|turn| self.message(turn)).collect();
            }
            Value::Array(turns) if key == "turns" && turns.iter().all(Value::is_string) => {
                self.left_out.extend((turns.len() > 1).then_some(LeftOut::LaterTurns));
                turns.first().and_then(Value::as_str).unwrap_or_default().to_owned()
            }
            _ => {
                return Err(format!(
                    r#"`{key}` is neither text nor a chat. Write a chat as [{{"role": "user", "content": "..."}}]."#
                ));
            }
        };
        for &key in CONTEXT_KEYS {
            let Some((_, value)) = self.take(&[key], |_| true)? else { continue };
            let context = as_text(value);
            // Some data sets have already put it into the prompt, on lines of its own.
            if !format!("\n{text}\n").contains(&format!("\n{context}\n")) {
                text = format!("{text}\n\n{context}");
            }
        }
        Ok(vec![Message::new(Role::User, text)])
    }

    fn message(&mut self, turn: &Value) -> Result<Message, String> {
        let (mut role, mut content) = (String::new(), String::new());
        for (key, value) in turn.as_object().into_iter().flatten() {
            match (key.as_str(), value) {
                ("role" | "from", Value::String(name)) => role = name.to_lowercase(),
                ("content" | "value", Value::String(text)) => content.push_str(text),
                ("content", Value::Array(parts)) => {
                    let texts: Option<String> =
                        parts.iter().map(|part| part["text"].as_str()).collect();
                    self.left_out.extend(texts.is_none().then_some(LeftOut::NotText));
                    content.extend(texts);
                }
                (_, value) if is_empty(value) => {}
                ("tool_calls" | "function_call" | "content" | "value", _) => {
                    self.left_out.push(LeftOut::NotText)
                }
                (key, value) => self.left_out.extend(holds_text(value).then(|| LeftOut::key(key))),
            }
        }
        let role = match role.as_str() {
            "system" | "developer" => Role::System,
            "user" | "human" => Role::User,
            "assistant" | "gpt" | "model" | "bot" => Role::Assistant,
            "tool" | "function" | "ipython" | "function_call" | "observation" => {
                self.left_out.push(LeftOut::NotText);
                Role::Tool
            }
            other => {
                return Err(format!(
                    "a message has the role `{other:.LONGEST_KEY_SHOWN$}`. Use system, user or assistant."
                ));
            }
        };
        Ok(Message::new(role, content))
    }

    fn note_unread_keys(&mut self, prompt: &Prompt) {
        // Many data sets repeat the first question beside the whole chat.
        let first_question = prompt.messages.iter().find(|message| message.role == Role::User);
        for (key, value) in &self.fields {
            let is_label = LABEL_KEYS.contains(&key.as_str()) || key.ends_with("_id");
            let is_repeat = first_question.is_some_and(|first| *value == first.content);
            if holds_text(value) && !is_label && !is_repeat {
                self.left_out.push(LeftOut::key(key));
            }
        }
    }
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.trim().is_empty(),
        Value::Array(items) => items.is_empty(),
        _ => false,
    }
}

fn as_text(value: Value) -> String {
    match value {
        Value::String(text) if digits::of(&text).is_none() => text,
        other => python::json(&other, None),
    }
}

/// A number on its own is taken for a label, such as a score. A table's numbers come as text.
fn holds_text(value: &Value) -> bool {
    match value {
        Value::String(text) => {
            !text.trim().is_empty() && digits::of(text).unwrap_or(text).parse::<f64>().is_err()
        }
        Value::Array(items) => !items.iter().all(is_empty),
        Value::Object(fields) => !fields.values().all(is_empty),
        _ => false,
    }
}
