//! Parting a reply into thinking, text and tool calls, as it arrives.
//!
//! Text is held back only while it may turn out to be part of a tag or a call, so the parts are the
//! same however the text was cut into tokens. A call begins once its name is known, and its arguments
//! are passed on as they are written. One that is not a JSON object is passed on once it is whole.

use std::sync::Arc;

use super::call_syntax::{Cursor, Mismatch, Nesting, WholeCall};
use super::events::Event;
use crate::logits::shape::Function;
use crate::text::calls::CallFormat;
use crate::text::thinking::{Parts, Thinking, ThinkingParser, begun_tag};

const FENCE: &str = "```";
const AFTER_CALL: [&str; 6] = ["}", "</tool_call>", "</function>", "<tool_call|>", ";", ","];

#[derive(Clone)]
pub struct Splitter {
    thinking: ThinkingParser,
    calls: CallReading,
    state: State,
    /// Of the answer.
    held: String,
    calls_begun: usize,
    events: Vec<Event>,
}

#[derive(Clone)]
pub struct CallReading {
    pub format: CallFormat,
    /// With none, nothing is read as a call.
    pub functions: Arc<[Function]>,
    pub may_be_several: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// The answer may yet turn out to be calls without tags.
    Untagged,
    Text,
    /// The held text starts with the tag that opens a call.
    Tagged,
    Arguments(Nesting),
    /// What closes a call, and parts it from the next, is still to be passed over.
    AfterCall,
}

impl CallReading {
    fn has(&self, name: &str) -> bool {
        self.functions.iter().any(|function| function.name == name)
    }
}

impl Splitter {
    pub fn new(thinking: Thinking, calls: CallReading) -> Self {
        let thinking = ThinkingParser::new(thinking);
        Self {
            thinking,
            calls,
            state: State::Untagged,
            held: String::new(),
            calls_begun: 0,
            events: Vec::new(),
        }
    }

    pub fn is_thinking(&self) -> bool {
        self.thinking.has_thought() && !self.thinking.is_answering()
    }

    pub fn has_whole_calls(&self) -> bool {
        self.calls_begun > 0 && !matches!(self.state, State::Arguments(_))
    }

    pub fn push(&mut self, text: &str) -> Vec<Event> {
        let parts = self.thinking.push(text);
        self.read(parts);
        std::mem::take(&mut self.events)
    }

    /// What looked like a call and is none is text after all.
    pub fn finish(&mut self) -> Vec<Event> {
        let parts = self.thinking.finish();
        self.read(parts);
        if self.state == State::Untagged {
            self.state = State::Text;
            match self.untagged_calls() {
                Some(calls) => {
                    calls.into_iter().for_each(|call| self.add_whole_call(call));
                    self.held.clear();
                }
                None => self.read(Parts::default()),
            }
        }
        if self.state != State::AfterCall {
            self.release(self.held.len(), Event::Text);
        }
        std::mem::take(&mut self.events)
    }

    fn read(&mut self, Parts { thinking, answer }: Parts) {
        self.events.extend((!thinking.is_empty()).then_some(Event::Thinking(thinking)));
        self.held += &answer;
        while let Some(next) = self.step() {
            self.state = next;
        }
    }

    /// Gives out what is certain, and returns the next state if this one is over.
    fn step(&mut self) -> Option<State> {
        if self.calls.functions.is_empty() {
            self.release(self.held.len(), Event::Text);
            return None;
        }
        match self.state {
            State::Untagged => self.start_untagged(),
            State::Text => {
                // Whitespace in front of the tag stays with it.
                let format = self.calls.format;
                let found = format.tags().filter_map(|tag| self.held.find(tag)).min();
                let begun = format.tags().map(|tag| begun_tag(&self.held, tag)).max();
                let end = found.unwrap_or(self.held.len() - begun.unwrap_or(0));
                self.release(self.held[..end].trim_end().len(), Event::Text);
                found.map(|_| State::Tagged)
            }
            State::Tagged => self.start_tagged(),
            State::Arguments(mut nesting) => {
                let end = nesting.end_in(&self.held);
                self.release(end.unwrap_or(self.held.len()), Event::Arguments);
                self.state = State::Arguments(nesting);
                end.map(|_| State::AfterCall)
            }
            State::AfterCall => {
                let mut cursor = Cursor(&self.held);
                let next = match cursor.take(&AFTER_CALL) {
                    Ok(()) => State::AfterCall,
                    Err(Mismatch::SoFar) => return None,
                    Err(Mismatch::Never) => State::Untagged,
                };
                self.keep_last(cursor.0.trim_start().len());
                Some(next)
            }
        }
    }

    /// Only a model that writes bare calls has one passed on before the reply is over. With any other,
    /// JSON is a call only if it is the whole reply.
    fn start_untagged(&mut self) -> Option<State> {
        let mut cursor = Cursor(&self.held);
        let fence = cursor.take(&[FENCE]);
        let is_fenced = fence.is_ok();
        if fence == Err(Mismatch::SoFar)
            || is_fenced && cursor.take(&["json"]) == Err(Mismatch::SoFar)
        {
            return None;
        }
        let mut other_order = Cursor(cursor.0);
        let name = match cursor.name() {
            Ok(name) if self.calls.has(&name) => name,
            Ok(_) => return Some(State::Text),
            Err(Mismatch::SoFar) => return None,
            Err(Mismatch::Never) => {
                let keys = ["\"arguments\"", "\"parameters\"", "\"type\""];
                let key = other_order.take(&["{"]).and_then(|()| other_order.take(&keys));
                return (key == Err(Mismatch::Never)).then_some(State::Text);
            }
        };
        if is_fenced || self.calls.format != CallFormat::Bare {
            return None;
        }
        cursor.up_to_arguments().ok()?;
        self.keep_last(cursor.0.len());
        Some(self.begin_call(name))
    }

    fn start_tagged(&mut self) -> Option<State> {
        let format = self.calls.format;
        let inside = format.tags().find_map(|tag| self.held.trim_start().strip_prefix(tag))?;
        let (mut streamed, mut whole) = (Cursor(inside), Cursor(inside));
        if matches!(format, CallFormat::Tagged | CallFormat::Bare) {
            match streamed.name().and_then(|name| streamed.up_to_arguments().map(|()| name)) {
                Ok(name) => {
                    self.keep_last(streamed.0.len());
                    return Some(self.begin_call(name));
                }
                Err(Mismatch::SoFar) => return None,
                Err(Mismatch::Never) => {}
            }
        }
        match whole.native_calls(format, &self.calls.functions) {
            Ok(calls) => {
                self.keep_last(whole.0.len());
                calls.into_iter().for_each(|call| self.add_whole_call(call));
                Some(State::AfterCall)
            }
            Err(Mismatch::SoFar) => None,
            Err(Mismatch::Never) => {
                self.release(self.held.len() - inside.len(), Event::Text);
                Some(State::Text)
            }
        }
    }

    /// Llama parts several calls with semicolons. JSON that names no tool is an ordinary answer.
    fn untagged_calls(&self) -> Option<Vec<WholeCall>> {
        let text = self.held.trim();
        let fenced = text.strip_prefix(FENCE).and_then(|inside| inside.strip_suffix(FENCE));
        let mut cursor =
            Cursor(fenced.map_or(text, |inside| inside.trim_start().trim_start_matches("json")));
        let mut calls = Vec::new();
        while calls.is_empty() || !cursor.0.trim().is_empty() {
            calls.push(cursor.whole_call().ok().filter(|call| self.calls.has(&call.name))?);
            cursor.take(&[";", ","]).ok();
        }
        Some(calls)
    }

    fn begin_call(&mut self, name: String) -> State {
        self.calls_begun += 1;
        self.emit(Event::Call { id: format!("call_{:016x}", fastrand::u64(..)), name });
        State::Arguments(Nesting::default())
    }

    fn add_whole_call(&mut self, WholeCall { name, arguments }: WholeCall) {
        self.begin_call(name);
        self.emit(Event::Arguments(arguments));
    }

    fn keep_last(&mut self, bytes: usize) {
        self.held.drain(..self.held.len() - bytes);
    }

    fn release(&mut self, bytes: usize, event: fn(String) -> Event) {
        if bytes > 0 {
            let text = self.held.drain(..bytes).collect();
            self.emit(event(text));
        }
    }

    fn emit(&mut self, event: Event) {
        let is_one_too_many = !self.calls.may_be_several && self.calls_begun > 1;
        if matches!(event, Event::Text(_)) || !is_one_too_many {
            self.events.push(event);
        }
    }
}
