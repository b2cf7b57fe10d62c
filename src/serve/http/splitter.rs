//! Parting a chat reply into thinking, content and tool calls, as its text arrives.
//!
//! Text is held back only while it may turn out to be part of a tag or a call, so the parts are the
//! same however the text was cut into tokens.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::text::chat::{CALL_END, CALL_START, CallFormat, ToolCall};
use crate::text::thinking::{THINKING_END, THINKING_START, Thinking};

#[derive(Clone)]
pub struct Splitter {
    calls: CallReading,
    state: State,
    held: String,
    /// Whitespace after a tag belongs to the tag.
    is_after_tag: bool,
    pub calls_made: usize,
}

#[derive(Clone)]
pub struct CallReading {
    pub format: CallFormat,
    /// With none, nothing is read as a call.
    pub names: Vec<String>,
    pub may_be_several: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// Thinking may still begin.
    Start,
    Thinking,
    /// A bare call may still begin.
    ContentStart,
    Content,
    TaggedCall,
    /// The rest of the reply is either calls or content.
    BareCall,
}

#[derive(Debug, Default, PartialEq)]
pub struct Parts {
    pub reasoning: String,
    pub content: String,
    pub calls: Vec<ToolCall>,
}

#[derive(Deserialize)]
struct WrittenCall {
    name: String,
    #[serde(alias = "parameters")]
    arguments: Option<Value>,
}

impl Parts {
    pub fn add(&mut self, more: Self) {
        self.reasoning += &more.reasoning;
        self.content += &more.content;
        self.calls.extend(more.calls);
    }
}

impl Splitter {
    pub fn new(thinking: Thinking, calls: CallReading) -> Self {
        let is_thinking = thinking == Thinking::Begun;
        let state = if is_thinking { State::Thinking } else { State::Start };
        Self { calls, state, held: String::new(), is_after_tag: is_thinking, calls_made: 0 }
    }

    pub fn is_thinking(&self) -> bool {
        self.state == State::Thinking
    }

    pub fn push(&mut self, text: &str) -> Parts {
        self.held += text;
        let mut parts = Parts::default();
        while let Some(next) = self.step(&mut parts) {
            self.state = next;
        }
        parts
    }

    /// What looked like a call and is none is content after all.
    pub fn finish(&mut self) -> Parts {
        let (held, mut parts) = (std::mem::take(&mut self.held), Parts::default());
        let written = match self.state {
            State::TaggedCall => {
                let inside = held.trim_start().strip_prefix(CALL_START).unwrap_or_default();
                serde_json::from_str(inside).ok().map(|call| vec![call])
            }
            State::BareCall => self.bare_calls(&held),
            _ => None,
        };
        match written {
            Some(calls) => calls.into_iter().for_each(|call| self.add_call(call, &mut parts)),
            None if self.is_thinking() => parts.reasoning = held,
            None => parts.content = held,
        }
        parts
    }

    /// Gives out what is certain, and returns the next state if this one is over.
    fn step(&mut self, parts: &mut Parts) -> Option<State> {
        if self.is_after_tag {
            self.held = self.held.trim_start().to_owned();
            self.is_after_tag = self.held.is_empty();
        }
        let start = self.held.trim_start();
        let reads = |format| self.calls.format == format && !self.calls.names.is_empty();
        match self.state {
            State::Start if start.starts_with(THINKING_START) => {
                self.pass(THINKING_START);
                Some(State::Thinking)
            }
            State::Start => (!THINKING_START.starts_with(start)).then_some(State::ContentStart),
            State::Thinking => {
                self.release_before(THINKING_END, &mut parts.reasoning)?;
                self.pass(THINKING_END);
                Some(State::ContentStart)
            }
            State::ContentStart if !reads(CallFormat::Bare) => Some(State::Content),
            State::ContentStart => start
                .chars()
                .next()
                .map(|first| if first == '{' { State::BareCall } else { State::Content }),
            State::Content if reads(CallFormat::Tagged) => {
                self.release_before(CALL_START, &mut parts.content).map(|()| State::TaggedCall)
            }
            State::Content => {
                parts.content += &std::mem::take(&mut self.held);
                None
            }
            State::TaggedCall => self.end_tagged_call(parts).map(|()| State::Content),
            State::BareCall => None,
        }
    }

    /// Releases the text before `tag`, or else before what may yet become it. Whitespace in front of
    /// the tag stays with it. Returns `None` until the tag is there.
    fn release_before(&mut self, tag: &str, into: &mut String) -> Option<()> {
        let found = self.held.find(tag);
        let begun = (1..tag.len()).rev().find(|&length| self.held.ends_with(&tag[..length]));
        let end = found.unwrap_or(self.held.len() - begun.unwrap_or(0));
        into.extend(self.held.drain(..self.held[..end].trim_end().len()));
        found.map(drop)
    }

    /// Drops the tag that the held text starts with.
    fn pass(&mut self, tag: &str) {
        self.held = self.held.trim_start()[tag.len()..].to_owned();
        self.is_after_tag = true;
    }

    /// An end tag counts only outside the call's JSON, whose strings may hold one too.
    fn end_tagged_call(&mut self, parts: &mut Parts) -> Option<()> {
        let start = self.held.find(CALL_START)? + CALL_START.len();
        let parse = |end: usize| (end, serde_json::from_str::<WrittenCall>(&self.held[start..end]));
        let mut tries = self.held.match_indices(CALL_END).map(|(end, _)| parse(end));
        let (end, call) =
            tries.find(|(_, call)| !call.as_ref().is_err_and(serde_json::Error::is_eof))?;
        let text: String = self.held.drain(..end + CALL_END.len()).collect();
        self.is_after_tag = call.is_ok();
        match call {
            Ok(call) => self.add_call(call, parts),
            Err(_) => parts.content += &text,
        }
        Some(())
    }

    /// Llama parts several calls with semicolons. JSON that names no tool is an ordinary answer.
    fn bare_calls(&self, mut text: &str) -> Option<Vec<WrittenCall>> {
        let mut calls = Vec::new();
        while !text.is_empty() {
            let mut values = serde_json::Deserializer::from_str(text).into_iter::<WrittenCall>();
            let call = values.next()?.ok()?;
            calls.push(Some(call).filter(|call| self.calls.names.contains(&call.name))?);
            text = text[values.byte_offset()..].trim_start_matches([';', ',', ' ', '\n']);
        }
        Some(calls)
    }

    fn add_call(&mut self, WrittenCall { name, arguments }: WrittenCall, parts: &mut Parts) {
        if self.calls.may_be_several || self.calls_made == 0 {
            let id = format!("call_{:016x}", fastrand::u64(..));
            parts.calls.push(ToolCall { id, name, arguments: arguments.unwrap_or(json!({})) });
            self.calls_made += 1;
        }
    }
}
