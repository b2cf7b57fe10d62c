//! Prompts and chats, and the one reader for files of them.

mod file;
mod json;
mod record;
mod table;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub use self::file::{PromptsFile, read_prompts};

/// The most bytes of text in one prompt or chat, wherever it comes from.
pub const PROMPT_LIMIT: usize = 4 << 20;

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
}

/// Twelve, in seven categories. No head is trained or calibrated on them.
pub fn built_in_prompts() -> Vec<Prompt> {
    let text = include_str!("../../../assets/prompts.jsonl");
    PromptsFile::parse(text, "jsonl").map(|file| file.prompts).unwrap_or_default()
}
