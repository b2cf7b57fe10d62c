//! Between text and token ids.

mod adapt;
pub mod calls;
pub mod chat;
#[cfg(test)]
mod chat_tests;
mod control;
pub mod digits;
pub mod document;
mod encoded;
mod gguf;
pub mod habits;
pub mod prompts;
pub mod python;
pub mod sources;
pub mod stream;
mod tags;
pub mod template;
#[cfg(test)]
mod tests;
pub mod thinking;
pub mod vocabulary;

use std::collections::HashMap;

use self::chat::Chat;
pub use self::encoded::EncodedPrompt;
use self::habits::Habits;
pub use self::sources::TextSettings;
use self::template::ChatTemplate;
use self::thinking::THINKING_END;
use crate::base::error::{Error, Result, refuse};
use crate::base::files::{SETTINGS_LIMIT, read_text, refuse_placeholder};
use crate::text::prompts::Message;
use crate::weights::checkpoint::{Checkpoint, Headers};

/// Tokens that end a turn, although some checkpoints' configs leave them out.
const TURN_ENDS: [&str; 4] = ["<|eot_id|>", "<|im_end|>", "<turn|>", "<|tool_response>"];
/// A GGUF file names one end token, and these are the others that its model's config would list.
const TEXT_ENDS: [&str; 3] = ["<|end_of_text|>", "<|endoftext|>", "<|eom_id|>"];
const COUNTED_PIECE: usize = 32 << 10;
/// Cutting a text in the middle of a word adds fewer tokens than this.
const TOKENS_PER_CUT: usize = 32;

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    template: Option<ChatTemplate>,
    tool_template: Option<ChatTemplate>,
    begin_token: Option<u32>,
    end_tokens: Vec<u32>,
    /// By id, their spellings.
    control_tokens: HashMap<u32, String>,
    /// By id, what each token that is a tag is shown as.
    tags: HashMap<u32, &'static str>,
    embedding_rows: usize,
    /// The bytes of the longest token's spelling: no token stands for more text.
    longest_token: usize,
}

/// Refuses a GGUF file whose tokenizer cannot be rebuilt.
pub fn check_tokenizer(headers: &Headers) -> Result<()> {
    let splitting = headers.gguf.as_ref().map(gguf::Splitting::of).transpose();
    splitting.map(drop).map_err(|problem| Error::file(&headers.tensors.origin, problem))
}

impl Tokenizer {
    pub fn load(checkpoint: &Checkpoint) -> Result<Self> {
        Self::load_with(checkpoint, || None)
    }

    /// `other_template` is asked if the model's own files have none.
    pub fn load_with(
        checkpoint: &Checkpoint,
        other_template: impl FnOnce() -> Option<String>,
    ) -> Result<Self> {
        let Checkpoint { path, config, headers, .. } = checkpoint;
        let (path, json, settings) = match &headers.gguf {
            Some(metadata) => {
                let json =
                    gguf::tokenizer_json(metadata).map_err(|problem| Error::file(path, problem))?;
                (path.clone(), json, TextSettings::from_gguf(metadata))
            }
            None => {
                let file = path.join("tokenizer.json");
                (file.clone(), read_text(&file, SETTINGS_LIMIT)?, TextSettings::read(path)?)
            }
        };
        refuse_placeholder(&path, json.as_bytes())?;
        let damaged = |error| Error::file(&path, format!("{error}. Download the file again."));
        let mut inner = tokenizers::Tokenizer::from_bytes(json).map_err(damaged)?;
        // A tokenizer saved during fine-tuning would silently cut or pad prompts.
        inner.with_padding(None).with_truncation(None).map_err(damaged)?;

        let TextSettings { begin, end, template, tool_template } = settings;
        let parse = |source| ChatTemplate::new(source, begin.clone(), end.clone());
        let text_ends = TEXT_ENDS.into_iter().filter(|_| headers.gguf.is_some());
        let named_ends = end.iter().map(String::as_str).chain(TURN_ENDS).chain(text_ends);
        let mut end_tokens: Vec<u32> =
            named_ends.filter_map(|name| inner.token_to_id(name)).collect();
        end_tokens.extend(&config.end_tokens);
        let added = inner.get_added_tokens_decoder();
        let tag = |(&id, token): (&u32, &tokenizers::AddedToken)| {
            tags::TAGS.iter().find(|(own, _)| *own == token.content).map(|&(_, shown)| (id, shown))
        };
        let tags: HashMap<u32, &str> = added.iter().filter_map(tag).collect();
        let control_tokens = added
            .into_iter()
            .filter(|(id, token)| control::is_control(token) && !tags.contains_key(id))
            .map(|(id, token)| (id, token.content));
        let spellings = (0..config.vocab_size as u32).filter_map(|id| inner.id_to_token(id));
        Ok(Self {
            begin_token: begin.as_deref().and_then(|name| inner.token_to_id(name)),
            template: template.or_else(other_template).map(parse),
            tool_template: tool_template.map(parse),
            end_tokens,
            control_tokens: control_tokens.collect(),
            tags,
            embedding_rows: config.vocab_size,
            longest_token: spellings.map(|spelling| spelling.len()).max().unwrap_or(1).max(1),
            inner,
        })
    }

    /// Every id is below this.
    pub fn size(&self) -> usize {
        self.embedding_rows
    }

    pub fn end_tokens(&self) -> &[u32] {
        &self.end_tokens
    }

    pub fn template(&self) -> Option<&ChatTemplate> {
        self.template.as_ref()
    }

    fn template_for(&self, chat: &Chat) -> Option<&ChatTemplate> {
        self.tool_template.as_ref().filter(|_| !chat.tools.is_empty()).or(self.template.as_ref())
    }

    /// Of the template that renders this chat.
    pub fn habits(&self, chat: &Chat) -> Habits {
        self.template_for(chat).map(ChatTemplate::habits).unwrap_or_default()
    }

    pub fn is_control(&self, token: u32) -> bool {
        self.control_tokens.contains_key(&token)
    }

    /// A bound that needs no tokenising, for refusing a huge prompt at once.
    pub fn fewest_tokens(&self, text_bytes: usize) -> usize {
        text_bytes / self.longest_token
    }

    /// A close lower bound on a long text's tokens, counted only until there are `enough`. The
    /// tokenizer needs hundreds of bytes for each byte that it reads, so it gets a piece at a time.
    pub fn count_in_pieces(&self, text: &str, enough: usize) -> Result<usize> {
        let (mut rest, mut count) = (text, 0);
        while rest.len() > COUNTED_PIECE && count < enough {
            let (piece, after) = rest.split_at(rest.floor_char_boundary(COUNTED_PIECE));
            count += self.encode(piece, false)?.len().saturating_sub(TOKENS_PER_CUT);
            rest = after;
        }
        Ok(count)
    }

    /// A chat, ready for the assistant's turn.
    pub fn encode_chat(&self, messages: &[Message], thinking: bool) -> Result<Vec<u32>> {
        self.encode_rendered(&self.render(&Chat::new(messages, thinking))?)
    }

    /// Everything in the chat is in the text, or else it is refused. Without a template, the turns'
    /// texts run on. A control token's spelling inside the chat is
    /// marked, so that it stays text.
    pub fn render(&self, chat: &Chat) -> Result<String> {
        let template = self.template_for(chat);
        let variables = self.mark_control_spellings(adapt::adapt(chat, template)?.to_json());
        chat.cut(match template {
            Some(template) => template.render_with(&variables)?,
            None => {
                let turns = variables["messages"].as_array().into_iter().flatten();
                turns.filter_map(|turn| turn["content"].as_str()).collect::<Vec<_>>().join("\n\n")
            }
        })
    }

    pub fn encode_rendered(&self, text: &str) -> Result<Vec<u32>> {
        // A template writes the begin token itself.
        self.encode_marked(text, self.template.is_none())
    }

    /// Text to be continued, with one begin token if the model takes one.
    pub fn encode_raw(&self, text: &str) -> Result<Vec<u32>> {
        let typed = self.encode(text, false)?;
        if typed.first().copied() == self.begin_token { Ok(typed) } else { self.encode(text, true) }
    }

    pub fn encode(&self, text: &str, add_special_tokens: bool) -> Result<Vec<u32>> {
        let encoding = self.inner.encode_fast(text, add_special_tokens).map_err(failed)?;
        self.check_ids(encoding.get_ids())?;
        Ok(encoding.get_ids().to_vec())
    }

    pub fn check_ids(&self, ids: &[u32]) -> Result<()> {
        if let Some(id) = ids.iter().find(|&&id| id as usize >= self.embedding_rows) {
            refuse!(
                "the tokenizer gives token {id}, but the model has only {} embeddings. Use the \
                 tokenizer.json that came with these weights.",
                self.embedding_rows
            );
        }
        Ok(())
    }

    /// Control tokens are spelt out.
    pub fn decode(&self, tokens: &[u32]) -> String {
        self.inner.decode(tokens, false).unwrap_or_default()
    }

    /// What one token on its own adds to a reply's text.
    pub fn shown(&self, token: u32) -> String {
        match self.tags.get(&token) {
            Some(tag) => tag.to_string(),
            None => self.inner.decode(&[token], true).unwrap_or_default(),
        }
    }

    /// The tokens that end the model's thinking.
    pub fn end_of_thinking(&self) -> Result<Vec<u32>> {
        match self.tags.iter().find(|(_, shown)| **shown == THINKING_END) {
            Some((&tag, _)) => Ok([self.encode("\n", false)?, vec![tag]].concat()),
            None => self.encode(&format!("\n{THINKING_END}"), false),
        }
    }

    /// One token on its own, for showing a draft. Part of a character shows as U+FFFD.
    pub fn preview(&self, token: u32) -> String {
        self.decode(&[token])
    }
}

fn failed(error: tokenizers::Error) -> Error {
    Error::Request(format!("the tokenizer failed: {error}. Check the model's tokenizer.json."))
}
