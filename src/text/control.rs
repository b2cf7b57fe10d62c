//! Keeping a control token's spelling as text, where it stands inside a chat message.
//!
//! A message's spellings are broken by a mark before the template sees them, so the tokenizer finds
//! only the template's own control tokens. The text between those is then read without the marks.

use serde_json::Value;
use tokenizers::{
    Model, NormalizedString, Normalizer, OffsetType, PreTokenizedString, PreTokenizer,
};

use super::{Tokenizer, failed};
use crate::base::error::Result;

/// A noncharacter, which Unicode sets aside for such uses. One that a user typed is doubled.
const MARK: &str = "\u{fdd0}";

/// Some models leave the tokens that frame a turn unmarked as special, but all spell them alike.
pub fn is_control(token: &tokenizers::AddedToken) -> bool {
    let is_framed = |(start, end): &(&str, &str)| {
        token.content.starts_with(start) && token.content.ends_with(end)
    };
    token.special || [("<|", "|>"), ("<｜", "｜>")].iter().any(is_framed)
}

impl Tokenizer {
    /// Marks every text in what a template is about to be given.
    pub(super) fn mark_control_spellings(&self, value: Value) -> Value {
        let mark = |value| self.mark_control_spellings(value);
        match value {
            Value::String(text) => self.marked(&text).into(),
            Value::Array(items) => items.into_iter().map(mark).collect(),
            Value::Object(fields) => {
                fields.into_iter().map(|(key, value)| (self.marked(&key), mark(value))).collect()
            }
            other => other,
        }
    }

    fn marked(&self, text: &str) -> String {
        let mut text = text.replace(MARK, &MARK.repeat(2));
        for spelling in self.control_tokens.values() {
            let (first, rest) = spelling.split_at(spelling.ceil_char_boundary(1));
            if !rest.is_empty() && text.contains(spelling) {
                text = text.replace(spelling, &format!("{first}{MARK}{rest}"));
            }
        }
        text
    }

    pub(super) fn encode_marked(&self, text: &str, add_special_tokens: bool) -> Result<Vec<u32>> {
        if !text.contains(MARK) {
            return self.encode(text, add_special_tokens);
        }
        let encoding = self.inner.encode(text, add_special_tokens).map_err(failed)?;
        let added = self.inner.get_added_vocabulary().get_added_tokens_decoder();
        let (mut ids, mut read) = (Vec::new(), 0);
        for (&id, &(start, end)) in encoding.get_ids().iter().zip(encoding.get_offsets()) {
            if added.contains_key(&id) {
                ids.extend(
                    self.encode_plain(&unmarked(text.get(read..start).unwrap_or_default()))?,
                );
                ids.push(id);
                read = read.max(end);
            }
        }
        ids.extend(self.encode_plain(&unmarked(text.get(read..).unwrap_or_default()))?);
        self.check_ids(&ids).map(|()| ids)
    }

    /// Text in which no added token is looked for.
    pub fn encode_plain(&self, text: &str) -> Result<Vec<u32>> {
        let encode = || {
            let mut normalised = NormalizedString::from(text);
            if let Some(normaliser) = self.inner.get_normalizer() {
                normaliser.normalize(&mut normalised)?;
            }
            let mut words = PreTokenizedString::from(normalised);
            if let Some(splitter) = self.inner.get_pre_tokenizer() {
                splitter.pre_tokenize(&mut words)?;
            }
            words.tokenize(|word| self.inner.get_model().tokenize(word.get()))?;
            Ok(words.into_encoding(None, 0, OffsetType::None)?.get_ids().to_vec())
        };
        if text.is_empty() { Ok(Vec::new()) } else { encode().map_err(failed) }
    }
}

fn unmarked(text: &str) -> String {
    let pieces =
        text.split(&MARK.repeat(2)).map(|piece| piece.replace(MARK, "")).collect::<Vec<_>>();
    pieces.join(MARK)
}
