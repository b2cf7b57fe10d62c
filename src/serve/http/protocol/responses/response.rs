use axum::response::sse::Event as Chunk;
use serde_json::{Value, json};

use crate::engine::reply::Token;
use crate::serve::http::blocks::{Block, Blocks, Change, Kind};
use crate::serve::http::events::{End, Reason, Update, Usage};
use crate::serve::http::fault::Fault;
use crate::serve::http::protocol::{
    Heading, Writer, add_drafting, add_exits, to_text, typed_chunk,
};

pub struct Response {
    heading: Heading,
    blocks: Blocks,
    /// Kept only if their exits or their log-probabilities are wanted.
    tokens: Vec<Token>,
    /// How many of those have had their log-probabilities streamed.
    reported_tokens: usize,
    /// The reply ended in the middle of its last block.
    is_cut_off: bool,
    events_sent: usize,
}

impl Response {
    pub fn new(heading: Heading) -> Self {
        Self {
            heading,
            blocks: Blocks::default(),
            tokens: Vec::new(),
            reported_tokens: 0,
            is_cut_off: false,
            events_sent: 0,
        }
    }

    /// Returns the update's end, beside what it changed.
    fn take(&mut self, Update { tokens, events, end, .. }: Update) -> (Vec<Change>, Option<End>) {
        if self.heading.form.has_exits || self.heading.form.has_logprobs {
            self.tokens.extend(tokens);
        }
        self.is_cut_off =
            end.as_ref().is_some_and(|end| matches!(end.reason, Reason::Length | Reason::Context));
        (self.blocks.add(events, end.is_some()), end)
    }

    fn response(&self, status: &str, output: Vec<Value>) -> Value {
        let Heading { id, created, model, form, .. } = &self.heading;
        let mut response = json!({
            "id": format!("resp_{id}"), "object": "response", "created_at": created, "model": model, "status": status,
            "output": output, "error": null, "incomplete_details": null, "usage": null, "metadata": {}, "store": false,
        });
        for (field, value) in &form.repeated {
            response[field] = value.clone();
        }
        response
    }

    fn finished(&self, end: &End) -> Value {
        let output = (0..self.blocks.0.len()).map(|index| self.item(index)).collect();
        let mut response =
            self.response(if self.is_cut_off { "incomplete" } else { "completed" }, output);
        if self.is_cut_off {
            response["incomplete_details"] = json!({"reason": "max_output_tokens"});
        }
        let Usage { prompt, cached, reply, thinking, .. } = end.usage;
        response["usage"] = json!({
            "input_tokens": prompt,
            "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
            "output_tokens": reply,
            "output_tokens_details": {"reasoning_tokens": thinking},
            "total_tokens": prompt + reply,
        });
        add_drafting(&mut response, end);
        add_exits(&mut response, &self.heading.form, &self.tokens);
        response
    }

    fn item_id(&self, index: usize) -> String {
        let prefix = match self.blocks.0[index].kind {
            Kind::Thinking => "rs",
            Kind::Text => "msg",
            Kind::Call { .. } => "fc",
        };
        format!("{prefix}_{}{index}", self.heading.id)
    }

    fn empty_item(&self, index: usize) -> Value {
        let mut item = match &self.blocks.0[index].kind {
            Kind::Thinking => json!({"type": "reasoning", "summary": [], "content": []}),
            Kind::Text => json!({"type": "message", "role": "assistant", "content": []}),
            Kind::Call { id, name } => {
                json!({"type": "function_call", "call_id": id, "name": name, "arguments": ""})
            }
        };
        item["id"] = self.item_id(index).into();
        item["status"] = "in_progress".into();
        item
    }

    fn item(&self, index: usize) -> Value {
        let (mut item, Block { kind, text }) = (self.empty_item(index), &self.blocks.0[index]);
        match kind {
            Kind::Call { .. } => item["arguments"] = text.as_str().into(),
            _ => item["content"] = json!([part(kind, text, self.logprobs_of(index))]),
        }
        let is_whole = !self.is_cut_off || index + 1 < self.blocks.0.len();
        item["status"] = if is_whole { "completed" } else { "incomplete" }.into();
        item
    }

    fn logprobs(&self, tokens: &[Token]) -> Value {
        let all = tokens.iter().filter_map(|token| token.logprobs.as_deref());
        all.map(|logprobs| self.heading.token_texts.for_token(logprobs)).collect()
    }

    /// The first text has those of the whole answer.
    fn logprobs_of(&self, index: usize) -> Value {
        let is_first_text =
            self.blocks.0.iter().position(|block| block.kind == Kind::Text) == Some(index);
        self.logprobs(if is_first_text { &self.tokens } else { &[] })
    }

    fn chunk(&mut self, kind: &str, mut event: Value) -> Chunk {
        event["type"] = kind.into();
        event["sequence_number"] = self.events_sent.into();
        self.events_sent += 1;
        typed_chunk(&event)
    }

    /// Each event's type, after `response.`, with its own fields.
    fn events(&mut self, change: &Change) -> Vec<(&'static str, Value)> {
        let (Change::Opened(index) | Change::Grew(index, _) | Change::Closed(index)) = *change;
        let Block { kind, text } = &self.blocks.0[index];
        let mut events = match (change, kind) {
            (Change::Opened(_), Kind::Call { .. }) => Vec::new(),
            (Change::Opened(_), _) => {
                vec![("content_part.added", json!({"part": part(kind, "", json!([]))}))]
            }
            (Change::Grew(_, more), Kind::Call { .. }) => {
                vec![("function_call_arguments.delta", json!({"delta": more}))]
            }
            (Change::Grew(_, more), Kind::Thinking) => {
                vec![("reasoning_text.delta", json!({"delta": more}))]
            }
            (Change::Grew(_, more), Kind::Text) => {
                let first = std::mem::replace(&mut self.reported_tokens, self.tokens.len());
                vec![(
                    "output_text.delta",
                    json!({"delta": more, "logprobs": self.logprobs(&self.tokens[first..])}),
                )]
            }
            (Change::Closed(_), Kind::Call { name, .. }) => {
                vec![("function_call_arguments.done", json!({"name": name, "arguments": text}))]
            }
            (Change::Closed(_), _) => {
                let done =
                    if *kind == Kind::Text { "output_text.done" } else { "reasoning_text.done" };
                let logprobs = self.logprobs_of(index);
                vec![
                    (done, json!({"text": text, "logprobs": logprobs})),
                    ("content_part.done", json!({"part": part(kind, text, logprobs)})),
                ]
            }
        };
        for (_, event) in &mut events {
            event["item_id"] = self.item_id(index).into();
            if !matches!(kind, Kind::Call { .. }) {
                event["content_index"] = 0.into();
            }
        }
        match change {
            Change::Opened(_) => {
                events.insert(0, ("output_item.added", json!({"item": self.empty_item(index)})))
            }
            Change::Grew(..) => {}
            Change::Closed(_) => {
                events.push(("output_item.done", json!({"item": self.item(index)})))
            }
        }
        events.iter_mut().for_each(|(_, event)| event["output_index"] = index.into());
        events
    }
}

fn part(kind: &Kind, text: &str, logprobs: Value) -> Value {
    match kind {
        Kind::Thinking => json!({"type": "reasoning_text", "text": text}),
        _ => json!({"type": "output_text", "text": text, "annotations": [], "logprobs": logprobs}),
    }
}

impl Writer for Response {
    fn whole(&mut self, updates: Vec<Update>) -> String {
        let end = updates.into_iter().find_map(|update| self.take(update).1);
        to_text(&end.map(|end| self.finished(&end)).unwrap_or_default())
    }

    fn opening(&mut self) -> Vec<Chunk> {
        let event = json!({"response": self.response("in_progress", Vec::new())});
        ["response.created", "response.in_progress"]
            .map(|kind| self.chunk(kind, event.clone()))
            .into()
    }

    fn chunks(&mut self, update: Update) -> Vec<Chunk> {
        let (changes, end) = self.take(update);
        let mut events: Vec<_> = changes.iter().flat_map(|change| self.events(change)).collect();
        if let Some(end) = end {
            let kind = if self.is_cut_off { "incomplete" } else { "completed" };
            events.push((kind, json!({"response": self.finished(&end)})));
        }
        events
            .into_iter()
            .map(|(kind, event)| self.chunk(&format!("response.{kind}"), event))
            .collect()
    }

    fn failure(&mut self, fault: &Fault) -> Vec<Chunk> {
        let mut response = self.response("failed", Vec::new());
        response["error"] = json!({"code": "server_error", "message": fault.message});
        let error = json!({"code": fault.code, "message": fault.message, "param": fault.param});
        vec![
            self.chunk("error", error),
            self.chunk("response.failed", json!({"response": response})),
        ]
    }
}
