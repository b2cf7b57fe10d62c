use axum::response::sse::Event as Chunk;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::engine::reply::{Reply, Token};
use crate::serve::http::events::{End, Event, Reason, Update, Usage};
use crate::serve::http::fault::Fault;
use crate::serve::http::logprobs::{Entry, raw_json};
use crate::serve::http::protocol::{Heading, Writer, add_drafting, openai_fault};
use crate::serve::http::query::Echo;

const DONE: &str = "[DONE]";

pub struct Completion {
    heading: Heading,
    is_chat: bool,
    /// The fields of the response or of each chunk, other than the choices.
    envelope: Value,
    progress: Vec<Progress>,
    unfinished: usize,
    usage: Usage,
}

/// What has been written of one choice.
#[derive(Clone, Default)]
struct Progress {
    has_begun: bool,
    characters: usize,
    calls: usize,
}

/// Whatever grows with the tokens is held as text, since a [`Value`] takes ten times the memory.
#[derive(Serialize)]
struct Choice {
    #[serde(flatten)]
    fields: Value,
    logprobs: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    exits: Option<Box<RawValue>>,
}

#[derive(Serialize)]
struct Body<'a> {
    #[serde(flatten)]
    envelope: &'a Value,
    choices: Vec<Choice>,
}

impl Completion {
    pub fn new(heading: Heading, is_chat: bool) -> Self {
        let (prefix, object) = match (is_chat, heading.form.is_streamed) {
            (true, true) => ("chatcmpl", "chat.completion.chunk"),
            (true, false) => ("chatcmpl", "chat.completion"),
            (false, _) => ("cmpl", "text_completion"),
        };
        let id = format!("{prefix}-{}", heading.id);
        let envelope =
            json!({"id": id, "object": object, "created": heading.created, "model": heading.model});
        let count = heading.prompts.len() * heading.form.replies_per_prompt;
        let progress = vec![Progress::default(); count];
        Self { heading, is_chat, envelope, progress, unfinished: count, usage: Usage::default() }
    }

    fn body(&self, choices: Vec<Choice>) -> String {
        Box::<str>::from(raw_json(&Body { envelope: &self.envelope, choices })).into()
    }

    fn chunk(&self, choices: Vec<Choice>) -> Chunk {
        Chunk::default().data(self.body(choices))
    }

    fn choice(&mut self, Update { choice: index, tokens, events, end }: Update) -> Choice {
        let finish_reason = end.as_ref().map(|end| match end.reason {
            Reason::Length | Reason::Context => "length",
            Reason::Calls => "tool_calls",
            Reason::Finished | Reason::StopText(_) => "stop",
        });
        let mut fields = json!({"index": index, "finish_reason": finish_reason});
        let form = &self.heading.form;
        let (is_streamed, has_logprobs) =
            (form.is_streamed, form.has_logprobs && (!form.is_streamed || !tokens.is_empty()));
        let exits = form.has_exits.then(|| raw_json(&tokens));
        let logprobs = if self.is_chat {
            fields[if is_streamed { "delta" } else { "message" }] = self.message(index, events);
            has_logprobs.then(|| self.heading.token_texts.for_chat(&tokens))
        } else {
            let logprobs = has_logprobs
                .then(|| self.logprobs(index, &tokens, end.as_ref().map(|end| &*end.reply)));
            fields["text"] = self.text(index, &tokens).into();
            logprobs
        };
        if let Some(end) = end {
            self.count(index, &end);
        }
        Choice { fields, logprobs, exits }
    }

    /// A prompt counts once, however many replies it gets.
    fn count(&mut self, index: usize, end: &End) {
        let is_first = index.is_multiple_of(self.heading.form.replies_per_prompt);
        self.usage.add(if is_first {
            end.usage
        } else {
            Usage { prompt: 0, cached: 0, ..end.usage }
        });
        add_drafting(&mut self.envelope, end);
        self.unfinished -= 1;
    }

    fn add_usage(&mut self) {
        let Usage { prompt, cached, reply, thinking, prediction_accepted, prediction_rejected } =
            self.usage;
        self.envelope["usage"] = json!({
            "prompt_tokens": prompt,
            "completion_tokens": reply,
            "total_tokens": prompt + reply,
            "prompt_tokens_details": {"cached_tokens": cached},
            "completion_tokens_details": {
                "reasoning_tokens": thinking,
                "accepted_prediction_tokens": prediction_accepted,
                "rejected_prediction_tokens": prediction_rejected,
            },
        });
    }

    /// A chat's whole message, or what a chunk adds to it.
    fn message(&mut self, index: usize, events: Vec<Event>) -> Value {
        let (mut content, mut reasoning) = (String::new(), String::new());
        let mut calls: Vec<Value> = Vec::new();
        let (is_streamed, calls_begun) =
            (self.heading.form.is_streamed, &mut self.progress[index].calls);
        for event in events {
            match event {
                Event::Text(text) => content += &text,
                Event::Thinking(text) => reasoning += &text,
                Event::Call { id, name } => {
                    let mut call = json!({"id": id, "type": "function", "function": {"name": name, "arguments": ""}});
                    if is_streamed {
                        call["index"] = (*calls_begun).into();
                    }
                    calls.push(call);
                    *calls_begun += 1;
                }
                Event::Arguments(text) => {
                    match calls.last_mut().map(|call| &mut call["function"]["arguments"]) {
                        Some(Value::String(arguments)) => *arguments += &text,
                        _ => calls.push(
                            json!({"index": *calls_begun - 1, "function": {"arguments": text}}),
                        ),
                    }
                }
            }
        }
        let mut message =
            if is_streamed { json!({}) } else { json!({"role": "assistant", "content": null}) };
        if !content.is_empty() || !is_streamed && calls.is_empty() {
            message["content"] = content.into();
        }
        if !reasoning.is_empty() {
            message["reasoning_content"] = reasoning.into();
        }
        if !calls.is_empty() {
            message["tool_calls"] = calls.into();
        }
        message
    }

    /// The prompt, if it is still to be echoed.
    fn unechoed(&self, index: usize) -> &str {
        let Heading { prompts, form, .. } = &self.heading;
        let is_due = form.echo != Echo::ReplyOnly && !self.progress[index].has_begun;
        if is_due { &prompts[index / form.replies_per_prompt].text } else { "" }
    }

    fn text(&mut self, index: usize, tokens: &[Token]) -> String {
        let texts = tokens.iter().map(|token| token.text.as_str());
        let text: String = [self.unechoed(index)].into_iter().chain(texts).collect();
        self.progress[index].has_begun = true;
        self.progress[index].characters += text.chars().count();
        text
    }

    /// For tokens whose text has not been written yet.
    fn logprobs(&self, index: usize, tokens: &[Token], ended: Option<&Reply>) -> Box<RawValue> {
        let (echo, prompt) = (self.heading.form.echo, self.unechoed(index));
        let echoed = ended.filter(|_| echo != Echo::ReplyOnly);
        let mut entries = echoed
            .map_or(Vec::new(), |reply| self.heading.token_texts.prompt_entries(prompt, reply));
        let mut offset = self.progress[index].characters + prompt.chars().count();
        for token in tokens {
            entries.push(Entry { token: token.id, logprobs: token.logprobs.as_deref(), offset });
            offset += token.text.chars().count();
        }
        // Scorers ask for one token after the prompt and drop it unseen, so it must be there.
        let end = echoed.and_then(|reply| reply.end_logprobs.as_ref());
        if let Some(end) = end.filter(|_| echo == Echo::PromptAndReply) {
            entries.push(Entry { token: end.chosen.token, logprobs: Some(end), offset });
        }
        raw_json(&self.heading.token_texts.for_completion(&entries))
    }
}

impl Writer for Completion {
    fn whole(&mut self, updates: Vec<Update>) -> String {
        let choices = updates.into_iter().map(|update| self.choice(update)).collect();
        self.add_usage();
        self.body(choices)
    }

    fn opening(&mut self) -> Vec<Chunk> {
        let opening = |index| {
            let delta = json!({"role": "assistant", "content": ""});
            let fields = json!({"index": index, "finish_reason": null, "delta": delta});
            let exits = self.heading.form.has_exits.then(|| raw_json(&json!([])));
            self.chunk(vec![Choice { fields, logprobs: None, exits }])
        };
        (0..self.progress.len()).filter(|_| self.is_chat).map(opening).collect()
    }

    fn chunks(&mut self, update: Update) -> Vec<Chunk> {
        let choice = self.choice(update);
        let mut chunks = vec![self.chunk(vec![choice])];
        if self.unfinished == 0 && self.heading.form.streams_usage {
            self.add_usage();
            chunks.push(self.chunk(Vec::new()));
        }
        chunks.extend((self.unfinished == 0).then(|| Chunk::default().data(DONE)));
        chunks
    }

    fn failure(&mut self, fault: &Fault) -> Vec<Chunk> {
        [&openai_fault(fault).to_string(), DONE].map(|data| Chunk::default().data(data)).into()
    }
}
