//! The tags of thinking and of tool calls, which some families spell with special tokens.
//!
//! A reply shows them, where it hides other special tokens. Every family's thinking is shown between
//! `<think>` and `</think>`, so that nothing after this needs to know the others.

use super::thinking::{THINKING_END, THINKING_START, begun_tag};

/// Each token's spelling, and what it is shown as.
pub const TAGS: [(&str, &str); 15] = [
    ("[THINK]", THINKING_START),
    ("[/THINK]", THINKING_END),
    ("<|channel>", THINKING_START),
    ("<channel|>", THINKING_END),
    same("[TOOL_CALLS]"),
    same("[CALL_ID]"),
    same("[ARGS]"),
    same("<|tool_call|>"),
    same("<|tool_call>"),
    same("<tool_call|>"),
    same("<|\"|>"),
    same("<function"),
    same("</function>"),
    same("<param"),
    same("</param>"),
];

/// Gemma 4 names the channel that it opens.
pub const WITHOUT_CHANNEL_NAME: [(&str, &str); 1] = [("<think>thought", THINKING_START)];
/// Granite 3 puts tags around the answer that follows its thinking.
pub const WITHOUT_ANSWER_TAGS: [(&str, &str); 2] = [("<response>", ""), ("</response>", "")];

const fn same(tag: &str) -> (&str, &str) {
    (tag, tag)
}

/// A prompt with its tags of thinking as a reply would show them.
pub fn with_usual_thinking_tags(prompt: &str) -> String {
    let replacements = TAGS.iter().chain(&WITHOUT_CHANNEL_NAME).filter(|(own, shown)| own != shown);
    replacements.fold(prompt.to_owned(), |text, (own, shown)| text.replace(own, shown))
}

/// Replaces some strings in a text that arrives in pieces.
pub struct Replacer {
    replacements: &'static [(&'static str, &'static str)],
    /// What may be the start of one.
    pub held: String,
}

impl Replacer {
    pub fn new(replacements: &'static [(&'static str, &'static str)]) -> Self {
        Self { replacements, held: String::new() }
    }

    /// Returns what has become certain.
    pub fn push(&mut self, more: &str) -> String {
        let mut text = std::mem::take(&mut self.held) + more;
        for (from, to) in self.replacements {
            text = text.replace(from, to);
        }
        let begun = self.replacements.iter().map(|(from, _)| begun_tag(&text, from)).max();
        self.held = text.split_off(text.len() - begun.unwrap_or(0));
        text
    }
}
