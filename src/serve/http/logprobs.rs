//! Log-probabilities in the two shapes that OpenAI's API has for them.

use std::collections::HashMap;
use std::sync::OnceLock;

use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::engine::encoder::Encoder;
use crate::engine::reply::{Reply, Token};
use crate::logits::logprobs::{Logprob, Logprobs};
use crate::text::vocabulary::Vocabulary;

/// JSON has no infinity, and this is what OpenAI sends in its place.
const LEAST_LOGPROB: f32 = -9999.0;

/// Spells tokens out. The vocabulary is made for the first request that needs it.
pub struct TokenTexts {
    encoder: Encoder,
    vocabulary: OnceLock<Vocabulary>,
}

/// A completion's token. The first of an echoed prompt has nothing before it, and so no scores.
pub struct Entry<'a> {
    pub token: u32,
    pub logprobs: Option<&'a Logprobs>,
    /// In characters, where it starts in the choice's text.
    pub offset: usize,
}

impl TokenTexts {
    pub fn new(encoder: Encoder) -> Self {
        Self { encoder, vocabulary: OnceLock::new() }
    }

    fn bytes(&self, token: u32) -> Vec<u8> {
        let tokenizer = self.encoder.tokenizer();
        match self.vocabulary.get_or_init(|| tokenizer.vocabulary()).bytes(token) {
            [] => tokenizer.preview(token).into_bytes(),
            bytes => bytes.to_vec(),
        }
    }

    pub fn for_token(&self, Logprobs { chosen, top }: &Logprobs) -> Value {
        let describe = |&Logprob { token, value }: &Logprob| {
            let bytes = self.bytes(token);
            json!({"token": String::from_utf8_lossy(&bytes), "logprob": finite(value), "bytes": bytes})
        };
        let mut entry = describe(chosen);
        entry["top_logprobs"] = top.iter().map(describe).collect();
        entry
    }

    pub fn for_chat(&self, tokens: &[Token]) -> Box<RawValue> {
        let all = tokens.iter().filter_map(|token| token.logprobs.as_deref());
        let entries: Vec<_> = all.map(|logprobs| raw_json(&self.for_token(logprobs))).collect();
        raw_json(&HashMap::from([("content", entries)]))
    }

    /// For the tokens that `prompt` became.
    pub fn prompt_entries<'a>(&self, prompt: &str, reply: &'a Reply) -> Vec<Entry<'a>> {
        let scores = [None].into_iter().chain(reply.prompt_logprobs.iter().map(Some));
        let (mut rest, mut offset) = (prompt.as_bytes(), 0);
        let entry = |(&token, logprobs)| {
            let (entry, bytes) = (Entry { token, logprobs, offset }, self.bytes(token));
            // A begin token that the tokenizer added is not in the text.
            if let Some(after) = rest.strip_prefix(&bytes[..]) {
                let starts_character = |byte: &&u8| !(0x80..0xc0).contains(*byte);
                offset += bytes.iter().filter(starts_character).count();
                rest = after;
            }
            entry
        };
        reply.prompt_ids.iter().zip(scores).map(entry).collect()
    }

    pub fn for_completion(&self, entries: &[Entry]) -> Value {
        let top = |Logprobs { chosen, top }: &Logprobs| {
            let all = top.iter().chain([chosen]);
            all.map(|own| (self.name(own.token), finite(own.value).into())).collect::<Map<_, _>>()
        };
        let column = |of: &dyn Fn(&Entry) -> Value| entries.iter().map(of).collect::<Value>();
        json!({
            "tokens": column(&|entry| self.name(entry.token).into()),
            "token_logprobs": column(&|entry| entry.logprobs.map(|own| finite(own.chosen.value)).into()),
            "top_logprobs": column(&|entry| entry.logprobs.map(top).into()),
            "text_offset": column(&|entry| entry.offset.into()),
        })
    }

    /// Names are keys here, so parts of different characters must not look alike.
    fn name(&self, token: u32) -> String {
        String::from_utf8(self.bytes(token)).unwrap_or_else(|error| {
            let bytes = error.as_bytes().iter().map(|byte| format!("\\x{byte:02x}"));
            format!("bytes:{}", bytes.collect::<String>())
        })
    }
}

pub fn raw_json(value: &impl serde::Serialize) -> Box<RawValue> {
    serde_json::value::to_raw_value(value).expect("a response has only texts for keys")
}

fn finite(logprob: f32) -> f32 {
    logprob.max(LEAST_LOGPROB)
}
