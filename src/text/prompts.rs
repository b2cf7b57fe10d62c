//! Prompts files: JSON Lines, or plain text with a prompt a line.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::files::{MIB, read_text};

const FILE_LIMIT: u64 = 256 * MIB;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Message {
    pub role: Role,
    pub content: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    #[serde(alias = "developer")]
    System,
    #[serde(alias = "human")]
    User,
    #[serde(alias = "gpt")]
    Assistant,
    /// The result of a tool call.
    #[serde(alias = "function", alias = "ipython")]
    Tool,
}

impl Message {
    pub fn new(role: Role, content: impl Into<String>) -> Self {
        Self { role, content: content.into() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Prompt {
    pub category: Option<String>,
    /// Up to the user's last turn.
    pub messages: Vec<Message>,
    /// The answer to that turn, where the file has one.
    pub reply: Option<String>,
}

/// A prompt as the model reads it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EncodedPrompt {
    pub tokens: Vec<u32>,
    /// The chat that it was made from, for a draft model with a template of its own. Empty for raw text.
    pub chat: Vec<Message>,
    /// What the reply is expected to be, for drafting from. Usually empty.
    pub prediction: Vec<u32>,
}

impl From<&[u32]> for EncodedPrompt {
    fn from(tokens: &[u32]) -> Self {
        Self { tokens: tokens.to_vec(), ..Self::default() }
    }
}

#[derive(Deserialize)]
struct StoredPrompt {
    category: Option<String>,
    prompt: Option<String>,
    /// Spec-Bench. Later turns follow replies that are not in the file, so only the first is used.
    turns: Option<Vec<String>>,
    #[serde(alias = "conversations")]
    messages: Option<Vec<StoredMessage>>,
}

#[derive(Deserialize)]
struct StoredMessage {
    #[serde(alias = "from")]
    role: Role,
    #[serde(alias = "value")]
    content: String,
}

impl Prompt {
    pub fn from_text(text: &str) -> Self {
        Self { category: None, messages: vec![Message::new(Role::User, text)], reply: None }
    }

    /// Puts a system prompt first, unless the chat brings its own.
    pub fn with_system(&self, system: Option<&str>) -> Vec<Message> {
        let has_own = self.messages.first().is_some_and(|first| first.role == Role::System);
        let system = system.filter(|_| !has_own).map(|text| Message::new(Role::System, text));
        system.into_iter().chain(self.messages.iter().cloned()).collect()
    }

    fn from_json(line: &str) -> Result<Self, String> {
        let stored: StoredPrompt = serde_json::from_str(line)
            .map_err(|error| error.to_string().replace(" at line 1 column", " at column"))?;
        let text = stored.prompt.or(stored.turns.and_then(|turns| turns.into_iter().next()));
        let mut messages: Vec<Message> = match (stored.messages, text) {
            (Some(turns), _) => {
                turns.into_iter().map(|turn| Message::new(turn.role, turn.content)).collect()
            }
            (None, Some(text)) => vec![Message::new(Role::User, text)],
            (None, None) => {
                return Err("it has no `prompt`, `turns`, `messages` or `conversations`".into());
            }
        };
        let reply = messages.pop_if(|last| last.role == Role::Assistant).map(|last| last.content);
        if !messages
            .last()
            .is_some_and(|last| last.role == Role::User && !last.content.trim().is_empty())
        {
            return Err("the user's turn is missing or empty".into());
        }
        Ok(Self { category: stored.category, messages, reply })
    }
}

/// Twelve, in seven categories. No head is trained or calibrated on them.
pub fn built_in_prompts() -> Vec<Prompt> {
    parse_prompts(include_str!("../../assets/prompts.jsonl")).unwrap_or_default()
}

pub fn read_prompts(path: &Path) -> Result<Vec<Prompt>> {
    parse_prompts(&read_text(path, FILE_LIMIT)?).map_err(|problem| Error::file(path, problem))
}

/// One line of JSON makes the whole file JSON Lines, so that a damaged line or a title is reported
/// and never sent to the model as a prompt.
pub fn parse_prompts(text: &str) -> Result<Vec<Prompt>, String> {
    // Files joined with `cat` keep each part's byte-order mark.
    let lines = text.lines().flat_map(|line| line.trim_end_matches('\r').split('\r'));
    let lines = lines.map(|line| line.trim_start_matches('\u{feff}').trim());
    let lines: Vec<(usize, &str)> = (1..).zip(lines).filter(|(_, line)| !line.is_empty()).collect();
    let opens_json = |line: &str| {
        let rest = line.trim_start_matches(['[', ' ']).strip_prefix('{').map(str::trim_start);
        line == "["
            || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['"', '\'', '“']))
    };
    if lines.is_empty() {
        return Err("it holds no prompts. Write one on each line.".into());
    }
    if !lines.iter().any(|(_, line)| opens_json(line)) {
        return Ok(lines.into_iter().map(|(_, line)| Prompt::from_text(line)).collect());
    }
    let parse = |(number, line)| {
        Prompt::from_json(line).map_err(|problem| {
            format!(r#"line {number}: {problem}. Write each line as {{"prompt": "..."}}."#)
        })
    };
    lines.into_iter().map(parse).collect()
}
