//! From a request to the batch, and from its events to a response, whole or streamed.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use axum::body::Body;
use axum::http::StatusCode;
use axum::response::sse::{Event as Chunk, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::choice::Choice;
use super::fault::{Fault, json_response};
use super::request::{Asked, Endpoint, Parser};
use super::usage::Usage;
use super::{Shared, Traffic};
use crate::base::error::Error;
use crate::base::watch::Watch;
use crate::engine::queue::Submission;
use crate::engine::reply::{Event, Reply, Token};
use crate::serve::tune::trial::Timer;

/// News of a choice, by its index. The channel is unbounded so that a slow reader never holds the
/// batch up. The replies bound it.
enum Notice {
    Token(usize, Token),
    End(usize, Box<Reply>),
    Failed(Fault),
}

/// One response. Dropping it, as happens when the client leaves, stops its work.
struct Answer {
    shared: Arc<Shared>,
    id: String,
    created: i64,
    endpoint: Endpoint,
    include_usage: bool,
    replies_per_prompt: usize,
    choices: Vec<Choice>,
    unfinished: usize,
    usage: Usage,
    /// The id of the heads that drafted, once a reply has ended. Their folder is not the client's to see.
    heads_used: Option<String>,
    pauses: Vec<String>,
    notices: UnboundedReceiver<Notice>,
    watch: Watch,
}

impl Drop for Answer {
    fn drop(&mut self) {
        self.watch.cancel();
    }
}

pub async fn complete(
    shared: Arc<Shared>,
    endpoint: Endpoint,
    body: Body,
) -> Result<Response, Fault> {
    let (own, arrived) = (Arc::clone(&shared), Instant::now());
    let parse = move |bytes| {
        Parser { endpoint, settings: &own.settings, encoder: &own.encoder }.parse(bytes)
    };
    let asked = shared.intake.take(body, parse).await?;
    if !shared.pacer.admits(Instant::now()) {
        return Err(Fault::of_engine(Error::Busy(
            "requests are coming faster than the profile's rate. Try again later.".into(),
        )));
    }
    let is_streamed = asked.stream;
    let answer = Answer::start(shared, endpoint, asked, arrived);
    if is_streamed { answer.stream().await } else { answer.whole().await }
}

/// Tokens are sent along only for a stream.
fn submit(
    shared: &Shared,
    asked: &Asked,
    index: usize,
    watch: &Watch,
    arrived: Instant,
    sender: UnboundedSender<Notice>,
) {
    let (id, prompt) =
        (shared.requests.fetch_add(1, Ordering::Relaxed), &asked.prompts[index / asked.n]);
    (shared.on_traffic)(Traffic::Started { id, prompt: prompt.preview() });
    let (timer, on_traffic, metrics) =
        (Timer::start(arrived), Arc::clone(&shared.on_traffic), Arc::clone(&shared.metrics));
    let on_event = {
        let (timer, on_traffic, tokens) =
            (timer.clone(), Arc::clone(&on_traffic), asked.stream.then(|| sender.clone()));
        move |event: Event| {
            timer.hear(&event, Instant::now());
            if let (Event::Committed(token), Some(tokens)) = (&event, &tokens) {
                tokens.send(Notice::Token(index, token.clone())).ok();
            }
            on_traffic(Traffic::Event(id, event));
        }
    };
    let on_end = move |reply: crate::base::error::Result<Reply>| {
        let timing = reply.as_ref().ok().map(|reply| {
            let timing = timer.stop(reply.tokens.len(), Instant::now());
            metrics.record(reply, timing);
            timing
        });
        on_traffic(Traffic::Ended(id, timing));
        let notice = match reply {
            Ok(reply) => Notice::End(index, Box::new(reply)),
            Err(error) => Notice::Failed(Fault::of_engine(error)),
        };
        sender.send(notice).ok();
    };
    let mut request = asked.request.clone();
    request.sampler.seed = request.sampler.seed.wrapping_add((index % asked.n) as u64);
    shared.queue.submit(Submission {
        prompt: prompt.encoded.clone(),
        request,
        watch: watch.clone(),
        on_event: Box::new(on_event),
        on_end: Box::new(on_end),
    });
}

impl Answer {
    fn start(shared: Arc<Shared>, endpoint: Endpoint, asked: Asked, arrived: Instant) -> Self {
        let (count, watch) = (asked.prompts.len() * asked.n, Watch::default());
        let (sender, notices) = unbounded_channel();
        (0..count)
            .for_each(|index| submit(&shared, &asked, index, &watch, arrived, sender.clone()));
        let kind = if endpoint == Endpoint::Chat { "chatcmpl" } else { "cmpl" };
        Self {
            shared,
            id: format!("{kind}-{:016x}", fastrand::u64(..)),
            created: chrono::Utc::now().timestamp(),
            endpoint,
            include_usage: asked.include_usage,
            replies_per_prompt: asked.n,
            choices: (0..count).map(|index| Choice::new(index, &asked)).collect(),
            unfinished: count,
            usage: Usage::default(),
            heads_used: None,
            pauses: Vec::new(),
            notices,
            watch,
        }
    }

    async fn next(&mut self) -> Notice {
        let notice = self.notices.recv().await;
        notice.unwrap_or_else(|| Notice::Failed(Fault::of_engine(Error::Cancelled)))
    }

    fn count_ended(&mut self, index: usize, reply: &Reply) {
        self.usage.add(reply, &self.choices[index], index.is_multiple_of(self.replies_per_prompt));
        self.heads_used = Some(reply.heads_used.id().to_owned());
        self.pauses.clone_from(&reply.pauses);
        self.unfinished -= 1;
    }

    fn envelope(&self, is_chunk: bool, choices: Vec<Value>) -> Value {
        let object = match (self.endpoint, is_chunk) {
            (Endpoint::Chat, true) => "chat.completion.chunk",
            (Endpoint::Chat, false) => "chat.completion",
            (Endpoint::Completion, _) => "text_completion",
        };
        let mut body = json!({"id": self.id, "object": object, "created": self.created, "model": self.shared.model});
        body["choices"] = choices.into();
        if let Some(id) = &self.heads_used {
            body["heads_used"] = json!({"id": id});
            body["pauses"] = json!(self.pauses);
        }
        body
    }

    async fn whole(mut self) -> Result<Response, Fault> {
        // Replies are kept as they are until the last has ended, since their JSON is far larger.
        let mut replies = Vec::new();
        while replies.len() < self.choices.len() {
            match self.next().await {
                Notice::End(index, reply) => replies.push((index, reply)),
                Notice::Failed(fault) => return Err(fault),
                Notice::Token(..) => {}
            }
        }
        replies.sort_by_key(|&(index, _)| index);
        let mut choices = Vec::new();
        for (index, reply) in replies {
            choices.push(self.choices[index].whole(&reply, &self.shared.speller));
            self.count_ended(index, &reply);
        }
        let mut body = self.envelope(false, choices);
        body["usage"] = self.usage.to_json();
        Ok(json_response(StatusCode::OK, &body))
    }

    /// The status waits for the first token, so that a full queue can still be a 429.
    async fn stream(mut self) -> Result<Response, Fault> {
        let first = match self.next().await {
            Notice::Failed(fault) => return Err(fault),
            notice => notice,
        };
        let openings = self.choices.iter().filter_map(Choice::opening);
        let mut opening: Vec<String> = openings.map(|choice| self.chunk(choice)).collect();
        opening.extend(self.chunks(first));
        let rest = stream::unfold(self, async |mut answer| {
            if answer.unfinished == 0 {
                return None;
            }
            let notice = answer.next().await;
            Some((stream::iter(answer.chunks(notice)), answer))
        });
        let chunks = stream::iter(opening).chain(rest.flatten());
        Ok(Sse::new(chunks.map(|data| Ok::<_, Infallible>(Chunk::default().data(data))))
            .into_response())
    }

    fn chunk(&self, choice: Value) -> String {
        self.envelope(true, vec![choice]).to_string()
    }

    /// The last notice also gives the usage and `[DONE]`.
    fn chunks(&mut self, notice: Notice) -> Vec<String> {
        let mut chunks = Vec::new();
        match notice {
            Notice::Token(index, token) => {
                let choice = self.choices[index].chunk(&token, &self.shared.speller);
                chunks.push(self.chunk(choice));
            }
            Notice::Failed(fault) => {
                chunks.push(fault.to_json().to_string());
                self.unfinished = 0;
            }
            Notice::End(index, reply) => {
                let choice = self.choices[index].last_chunk(&reply);
                self.count_ended(index, &reply);
                chunks.push(self.chunk(choice));
                if self.unfinished == 0 && self.include_usage {
                    let mut totals = self.envelope(true, Vec::new());
                    totals["usage"] = self.usage.to_json();
                    chunks.push(totals.to_string());
                }
            }
        }
        chunks.extend((self.unfinished == 0).then(|| "[DONE]".to_owned()));
        chunks
    }
}
