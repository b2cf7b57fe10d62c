//! Committed tokens to text that is safe to show: whole characters, and no part of a stop text.
//!
//! Drafts never enter the stream, so there is nothing to roll back. Stop texts bind only the answer.

use std::collections::VecDeque;

use super::tags::{Replacer, WITHOUT_ANSWER_TAGS, WITHOUT_CHANNEL_NAME};
use super::thinking::{Thinking, ThinkingParser};
use super::{Tokenizer, failed};
use crate::base::error::Result;

/// Carries a `T` with each token, and gives it back with the token's text once that is certain.
pub struct TextStream<'a, T> {
    tokenizer: &'a Tokenizer,
    stop_texts: Vec<String>,
    /// The one that ended the text.
    pub found_stop_text: Option<String>,
    replacer: Replacer,
    parser: ThinkingParser,
    /// How many bytes at the start of the held text come before the answer.
    held_thinking: usize,
    /// The tokenizer's own streaming state: recent ids, and the part of them already decoded.
    window: Vec<u32>,
    decoded: String,
    decoded_ids: usize,
    held: VecDeque<Held<T>>,
    /// The newest tokens have produced no text yet, as when they end inside a character.
    incomplete: bool,
}

struct Held<T> {
    item: T,
    text: String,
    /// A special token is never shown, but its spelling can still be part of a stop text.
    is_hidden: bool,
}

impl<T> Held<T> {
    fn released(self) -> (T, String) {
        (self.item, if self.is_hidden { String::new() } else { self.text })
    }
}

impl<'a, T> TextStream<'a, T> {
    pub fn new(tokenizer: &'a Tokenizer, thinking: Thinking) -> Self {
        let wraps_answer =
            tokenizer.template().is_some_and(|template| template.habits().wraps_answer);
        let replacements: &[_] = match tokenizer.inner.token_to_id("<|channel>") {
            Some(_) => &WITHOUT_CHANNEL_NAME,
            None if wraps_answer && thinking.is_expected() => &WITHOUT_ANSWER_TAGS,
            None => &[],
        };
        let mut stream = Self {
            tokenizer,
            replacer: Replacer::new(replacements),
            stop_texts: Vec::new(),
            found_stop_text: None,
            parser: ThinkingParser::new(thinking),
            held_thinking: 0,
            window: Vec::new(),
            decoded: String::new(),
            decoded_ids: 0,
            held: VecDeque::new(),
            incomplete: false,
        };
        // SentencePiece drops the space at the start of a text, but plain text goes on from its prompt.
        if let Some(earlier) =
            tokenizer.inner.token_to_id("a").filter(|_| thinking == Thinking::Off)
        {
            stream.decode(earlier).ok();
        }
        stream
    }

    /// Absent for a special token, and while a character is incomplete.
    fn decode(&mut self, token: u32) -> Result<Option<String>> {
        let text = tokenizers::step_decode_stream(
            &self.tokenizer.inner,
            vec![token],
            true,
            &mut self.window,
            &mut self.decoded,
            &mut self.decoded_ids,
        );
        let tag = self.tokenizer.tags.get(&token).map(|tag| tag.to_string());
        Ok(tag.or(text.map_err(failed)?))
    }

    /// They are looked for in the text that is still to come.
    pub fn add_stop_texts(&mut self, stop_texts: Vec<String>) {
        self.stop_texts.extend(stop_texts);
    }

    /// Whether this token would come before the answer.
    pub fn takes_as_thinking(&self, token: u32) -> bool {
        !self.parser.is_answering() && self.parser.takes_as_thinking(&self.tokenizer.shown(token))
    }

    /// The reply's first characters do not show yet whether it thinks.
    fn is_undecided(&self) -> bool {
        !self.parser.is_answering() && !self.parser.has_thought()
    }

    /// Adds a token. Returns whether it completed a stop text, which is then cut off.
    pub fn push(&mut self, token: u32, item: T) -> Result<bool> {
        let text = self.decode(token)?.map(|text| self.replacer.push(&text));
        self.incomplete = text.is_none() || !self.replacer.held.is_empty();
        let is_in_a_stop_text =
            |spelling: &&String| self.stop_texts.iter().any(|stop| stop.contains(*spelling));
        let spelling = self
            .tokenizer
            .control_tokens
            .get(&token)
            .filter(is_in_a_stop_text)
            .filter(|_| text.is_none());
        let is_hidden = spelling.is_some();
        let was_answering = self.parser.is_answering();
        let answer = self.parser.push(text.as_deref().unwrap_or_default()).answer;
        self.held.push_back(Held {
            item,
            text: text.or(spelling.cloned()).unwrap_or_default(),
            is_hidden,
        });
        if !was_answering && self.parser.has_thought() {
            self.held_thinking = self.held_text().len().saturating_sub(answer.len());
        }
        Ok(!self.is_undecided() && self.cut_at_stop_text())
    }

    /// The tokens whose text no later token can take back.
    pub fn release(&mut self) -> Vec<(T, String)> {
        if self.is_undecided() && !self.stop_texts.is_empty() {
            return Vec::new();
        }
        let text = self.held_text();
        let may_start_stop = |&start: &usize| {
            start >= self.held_thinking
                && self.stop_texts.iter().any(|stop| stop.starts_with(&text[start..]))
        };
        let safe_bytes = text.char_indices().map(|(start, _)| start).find(may_start_stop);
        let mut end = 0;
        let safe = self.held.iter().take_while(|Held { text, .. }| {
            end += text.len();
            safe_bytes.is_none_or(|safe_bytes| end <= safe_bytes)
        });
        // The newest token stays while `finish` might have text to add to it.
        let count = safe.count().min(self.held.len() - usize::from(self.incomplete));
        let bytes: usize = self.held.iter().take(count).map(|held| held.text.len()).sum();
        self.held_thinking = self.held_thinking.saturating_sub(bytes);
        self.held.drain(..count).map(Held::released).collect()
    }

    /// Everything still held. A character that the reply ended inside is dropped.
    pub fn finish(&mut self) -> Result<Vec<(T, String)>> {
        if let (true, Some(Held { text: last, .. })) = (self.incomplete, self.held.back_mut()) {
            let text = self.tokenizer.inner.decode(&self.window, true).map_err(failed)?;
            let rest = text.strip_prefix(&self.decoded).unwrap_or_default();
            last.push_str(&self.replacer.held);
            last.push_str(rest.strip_suffix(char::REPLACEMENT_CHARACTER).unwrap_or(rest));
        }
        self.cut_at_stop_text();
        Ok(self.held.drain(..).map(Held::released).collect())
    }

    fn held_text(&self) -> String {
        self.held.iter().map(|held| held.text.as_str()).collect()
    }

    fn cut_at_stop_text(&mut self) -> bool {
        let text = self.held_text();
        let answer = &text[self.held_thinking..];
        let found = self.stop_texts.iter().filter_map(|stop| Some((answer.find(stop)?, stop)));
        let Some((start, stop)) = found.min() else { return false };
        self.found_stop_text = Some(stop.clone());
        let mut kept = self.held_thinking + start;
        for Held { text, .. } in &mut self.held {
            text.truncate(kept);
            kept -= text.len();
        }
        true
    }
}
