use axum::response::sse::Event as Chunk;
use serde_json::{Value, json};

use crate::engine::reply::Token;
use crate::serve::http::blocks::{Block, Blocks, Change, Kind};
use crate::serve::http::events::{End, Reason, Update, Usage};
use crate::serve::http::fault::{Fault, OVERLONG};
use crate::serve::http::protocol::{
    Heading, Writer, add_drafting, add_exits, to_text, typed_chunk,
};
use crate::text::digits;

/// Clients send thinking back only if it has one. dssd never checks it.
const SIGNATURE: &str = "dssd";

pub struct Message {
    heading: Heading,
    blocks: Blocks,
    /// Kept only if their exits are wanted.
    tokens: Vec<Token>,
}

pub fn describe_fault(fault: &Fault) -> Value {
    let kind = match fault.status.as_u16() {
        401 => "authentication_error",
        403 => "permission_error",
        404 => "not_found_error",
        408 => "timeout_error",
        413 => "request_too_large",
        429 => "rate_limit_error",
        503 => "overloaded_error",
        500.. => "api_error",
        _ => "invalid_request_error",
    };
    // Clients know an overlong prompt by these words.
    let start = if fault.code == Some(OVERLONG) { "prompt is too long: " } else { "" };
    json!({"type": "error", "error": {"type": kind, "message": format!("{start}{}", fault.message)}})
}

fn describe_usage(Usage { prompt, cached, reply, thinking, .. }: Usage) -> Value {
    json!({
        "input_tokens": prompt - cached,
        "cache_read_input_tokens": cached,
        "cache_creation_input_tokens": 0,
        "output_tokens": reply,
        "output_tokens_details": {"thinking_tokens": thinking},
    })
}

fn describe_stop(reason: &Reason) -> Value {
    let (reason, sequence) = match reason {
        Reason::Finished => ("end_turn", None),
        Reason::StopText(text) => ("stop_sequence", Some(text)),
        Reason::Calls => ("tool_use", None),
        Reason::Length => ("max_tokens", None),
        Reason::Context => ("model_context_window_exceeded", None),
    };
    json!({"stop_reason": reason, "stop_sequence": sequence})
}

fn empty_block(kind: &Kind) -> Value {
    match kind {
        Kind::Thinking => json!({"type": "thinking", "thinking": "", "signature": ""}),
        Kind::Text => json!({"type": "text", "text": ""}),
        Kind::Call { id, name } => json!({"type": "tool_use", "id": id, "name": name, "input": {}}),
    }
}

fn whole_block(Block { kind, text }: &Block) -> Value {
    match kind {
        Kind::Thinking => json!({"type": "thinking", "thinking": text, "signature": SIGNATURE}),
        Kind::Text => json!({"type": "text", "text": text}),
        Kind::Call { id, name } => {
            // The input must be an object, so arguments that were cut off or are not JSON go inside one.
            let input = serde_json::from_slice(&digits::protect(text.as_bytes()))
                .ok()
                .filter(Value::is_object);
            json!({"type": "tool_use", "id": id, "name": name, "input": input.unwrap_or(json!({"INVALID_JSON": text}))})
        }
    }
}

impl Message {
    pub fn new(heading: Heading) -> Self {
        Self { heading, blocks: Blocks::default(), tokens: Vec::new() }
    }

    /// How much of the prompt the cache held is known only at the end.
    fn empty_message(&self) -> Value {
        let usage =
            Usage { prompt: self.heading.prompts[0].encoded.tokens.len(), ..Usage::default() };
        json!({
            "id": format!("msg_{}", self.heading.id), "type": "message", "role": "assistant", "model": self.heading.model,
            "content": [], "stop_reason": null, "stop_sequence": null, "usage": describe_usage(usage),
        })
    }

    fn add_ending(&self, object: &mut Value, end: &End) {
        object["usage"] = describe_usage(end.usage);
        add_drafting(object, end);
        add_exits(object, &self.heading.form, &self.tokens);
    }

    fn events(&self, change: Change) -> Vec<Value> {
        let delta = |index: usize, delta: Value| json!({"type": "content_block_delta", "index": index, "delta": delta});
        match change {
            Change::Opened(index) => {
                let block = empty_block(&self.blocks.0[index].kind);
                vec![json!({"type": "content_block_start", "index": index, "content_block": block})]
            }
            Change::Grew(index, text) => vec![delta(
                index,
                match self.blocks.0[index].kind {
                    Kind::Thinking => json!({"type": "thinking_delta", "thinking": text}),
                    Kind::Text => json!({"type": "text_delta", "text": text}),
                    Kind::Call { .. } => json!({"type": "input_json_delta", "partial_json": text}),
                },
            )],
            Change::Closed(index) => {
                let signature =
                    delta(index, json!({"type": "signature_delta", "signature": SIGNATURE}));
                let signature =
                    Some(signature).filter(|_| self.blocks.0[index].kind == Kind::Thinking);
                signature
                    .into_iter()
                    .chain([json!({"type": "content_block_stop", "index": index})])
                    .collect()
            }
        }
    }
}

impl Writer for Message {
    fn whole(&mut self, updates: Vec<Update>) -> String {
        let mut message = self.empty_message();
        for Update { tokens, events, end, .. } in updates {
            self.tokens = tokens;
            message["content"] = Blocks::of(events).0.iter().map(whole_block).collect();
            if let Some(end) = end {
                let stop = describe_stop(&end.reason);
                for field in ["stop_reason", "stop_sequence"] {
                    message[field] = stop[field].clone();
                }
                self.add_ending(&mut message, &end);
            }
        }
        to_text(&message)
    }

    fn opening(&mut self) -> Vec<Chunk> {
        vec![typed_chunk(&json!({"type": "message_start", "message": self.empty_message()}))]
    }

    fn chunks(&mut self, Update { tokens, events, end, .. }: Update) -> Vec<Chunk> {
        if self.heading.form.has_exits {
            self.tokens.extend(tokens);
        }
        let changes = self.blocks.add(events, end.is_some());
        let mut events: Vec<Value> =
            changes.into_iter().flat_map(|change| self.events(change)).collect();
        if let Some(end) = end {
            let mut last = json!({"type": "message_delta", "delta": describe_stop(&end.reason)});
            self.add_ending(&mut last, &end);
            events.extend([last, json!({"type": "message_stop"})]);
        }
        events.iter().map(typed_chunk).collect()
    }

    fn failure(&mut self, fault: &Fault) -> Vec<Chunk> {
        vec![typed_chunk(&describe_fault(fault))]
    }
}
