//! One reply as an element of `choices`, whole or a token at a time.

use serde_json::{Value, json};

use super::logprobs::{Entry, Speller};
use super::request::{Asked, Echo};
use super::splitter::{Parts, Splitter};
use crate::decode::StopReason;
use crate::engine::reply::{Reply, Token};
use crate::text::chat::ToolCall;

pub struct Choice {
    index: usize,
    /// Present for a chat.
    splitter: Option<Splitter>,
    echo: Echo,
    /// The prompt, until it has been echoed.
    unechoed: String,
    has_logprobs: bool,
    has_exits: bool,
    /// Of the text so far.
    characters: usize,
    pub reasoning_tokens: usize,
}

impl Choice {
    pub fn new(index: usize, asked: &Asked) -> Self {
        let prompt = &asked.prompts[index / asked.n].text;
        let unechoed = if asked.echo == Echo::ReplyOnly { String::new() } else { prompt.clone() };
        Self {
            index,
            splitter: asked.splitter.clone(),
            echo: asked.echo,
            characters: unechoed.chars().count(),
            unechoed,
            has_logprobs: asked.request.rules.top_logprobs.is_some(),
            has_exits: asked.exits,
            reasoning_tokens: 0,
        }
    }

    /// The reply's tokens that the client gets.
    pub fn shown<'a>(&self, tokens: &'a [Token]) -> &'a [Token] {
        if self.echo == Echo::PromptOnly { &[] } else { tokens }
    }

    /// A chat's first chunk.
    pub fn opening(&self) -> Option<Value> {
        let mut choice = self.frame(&[], None);
        choice["delta"] = json!({"role": "assistant", "content": ""});
        self.splitter.is_some().then_some(choice)
    }

    pub fn chunk(&mut self, token: &Token, speller: &Speller) -> Value {
        let tokens = self.shown(std::slice::from_ref(token));
        let mut choice = self.frame(tokens, None);
        choice["logprobs"] = self.logprobs(tokens, None, speller);
        let parts = self.split(tokens);
        self.with_delta(choice, parts)
    }

    pub fn last_chunk(&mut self, reply: &Reply) -> Value {
        let parts = self.rest();
        self.with_delta(self.frame(&[], Some(reply)), parts)
    }

    pub fn whole(&mut self, reply: &Reply, speller: &Speller) -> Value {
        let tokens = self.shown(&reply.tokens);
        let echoed = Some(reply).filter(|_| self.echo != Echo::ReplyOnly);
        let logprobs = self.logprobs(tokens, echoed, speller);
        let mut parts = self.split(tokens);
        parts.add(self.rest());
        let mut choice = self.frame(tokens, Some(reply));
        choice["logprobs"] = logprobs;
        if self.splitter.is_none() {
            choice["text"] = parts.content.into();
            return choice;
        }
        let content =
            Some(&parts.content).filter(|text| !text.is_empty() || parts.calls.is_empty());
        choice["message"] = json!({"role": "assistant", "content": content});
        if !parts.reasoning.is_empty() {
            choice["message"]["reasoning_content"] = parts.reasoning.into();
        }
        if !parts.calls.is_empty() {
            choice["message"]["tool_calls"] = parts.calls.iter().map(describe_call).collect();
        }
        choice
    }

    fn frame(&self, tokens: &[Token], ended: Option<&Reply>) -> Value {
        let finish_reason = ended.map(|reply| match reply.stop_reason {
            _ if self.echo == Echo::PromptOnly => "length",
            StopReason::Length | StopReason::Context => "length",
            _ if self.calls_made() > 0 => "tool_calls",
            _ => "stop",
        });
        let mut choice =
            json!({"index": self.index, "logprobs": null, "finish_reason": finish_reason});
        if self.has_exits {
            choice["exits"] = json!(tokens);
        }
        choice
    }

    fn with_delta(&self, mut choice: Value, Parts { reasoning, content, calls }: Parts) -> Value {
        if self.splitter.is_none() {
            choice["text"] = content.into();
            return choice;
        }
        let mut delta = json!({});
        if !content.is_empty() || choice["finish_reason"].is_null() && reasoning.is_empty() {
            delta["content"] = content.into();
        }
        if !reasoning.is_empty() {
            delta["reasoning_content"] = reasoning.into();
        }
        if !calls.is_empty() {
            let numbered =
                calls.iter().zip(self.calls_made() - calls.len()..).map(|(call, index)| {
                    let mut call = describe_call(call);
                    call["index"] = index.into();
                    call
                });
            delta["tool_calls"] = numbered.collect();
        }
        choice["delta"] = delta;
        choice
    }

    fn calls_made(&self) -> usize {
        self.splitter.as_ref().map_or(0, |splitter| splitter.calls_made)
    }

    fn split(&mut self, tokens: &[Token]) -> Parts {
        let mut parts = Parts { content: std::mem::take(&mut self.unechoed), ..Parts::default() };
        for Token { text, .. } in tokens {
            self.characters += text.chars().count();
            match &mut self.splitter {
                Some(splitter) => {
                    parts.add(splitter.push(text));
                    self.reasoning_tokens += usize::from(splitter.is_thinking());
                }
                None => parts.content += text,
            }
        }
        parts
    }

    fn rest(&mut self) -> Parts {
        match &mut self.splitter {
            Some(splitter) => splitter.finish(),
            None => self.split(&[]),
        }
    }

    /// For tokens that have not been split yet.
    fn logprobs(&self, tokens: &[Token], echoed: Option<&Reply>, speller: &Speller) -> Value {
        if !self.has_logprobs {
            return Value::Null;
        }
        if self.splitter.is_some() {
            return speller.for_chat(tokens.iter().filter_map(|token| token.logprobs.as_deref()));
        }
        let mut entries = echoed.map_or(Vec::new(), |reply| self.prompt_entries(reply, speller));
        let mut offset = self.characters;
        for token in tokens {
            entries.push(Entry { token: token.id, logprobs: token.logprobs.as_deref(), offset });
            offset += token.text.chars().count();
        }
        // Scorers ask for one token after the prompt and drop it unseen, so it must be there.
        let end = echoed.and_then(|reply| reply.end_logprobs.as_ref());
        if let Some(end) = end.filter(|_| self.echo == Echo::PromptAndReply) {
            entries.push(Entry { token: end.chosen.token, logprobs: Some(end), offset });
        }
        speller.for_completion(&entries)
    }

    fn prompt_entries<'a>(&self, reply: &'a Reply, speller: &Speller) -> Vec<Entry<'a>> {
        let scores = [None].into_iter().chain(reply.prompt_logprobs.iter().map(Some));
        let (mut rest, mut offset) = (self.unechoed.as_bytes(), 0);
        let entry = |(&token, logprobs)| {
            let (entry, bytes) = (Entry { token, logprobs, offset }, speller.bytes(token));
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
}

fn describe_call(ToolCall { id, name, arguments }: &ToolCall) -> Value {
    // A model may write its arguments as a string of JSON already.
    let arguments = arguments.as_str().map_or_else(|| arguments.to_string(), str::to_owned);
    json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}})
}
