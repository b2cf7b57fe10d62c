//! From a request to the batch, and from its events to a response, whole or streamed.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use axum::body::Body;
use axum::http::StatusCode;
use axum::response::sse::{Event as Chunk, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::fault::{Fault, json_response};
use super::request::{self, Asked, Endpoint};
use super::{Shared, Traffic};
use crate::base::error::Error;
use crate::base::watch::Watch;
use crate::decode::StopReason;
use crate::engine::queue::Submission;
use crate::engine::reply::{Event, Reply, Token};
use crate::serve::tune::trial::Timer;
use crate::text::prompts::EncodedPrompt;

const BODY_LIMIT: usize = 32 << 20;

/// The channel is unbounded so that a slow reader never holds the batch up. A reply bounds it.
enum Notice {
    Token(Token),
    End(Result<Box<Reply>, Fault>),
}

/// One response. Dropping it, as happens when the client leaves, stops its work.
struct Answer {
    id: String,
    created: i64,
    model: String,
    endpoint: Endpoint,
    include_usage: bool,
    exits: bool,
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
    let too_large = |_| {
        Fault::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "the body is over the limit of 32 MiB, or was cut off. Send less.",
        )
    };
    let (bytes, arrived) =
        (axum::body::to_bytes(body, BODY_LIMIT).await.map_err(too_large)?, Instant::now());
    // Parsing and tokenising megabytes would stall every other stream.
    let own = Arc::clone(&shared);
    let prepared = tokio::task::spawn_blocking(move || {
        let asked = request::parse(&bytes, endpoint, &own.settings, &own.encoder)?;
        Ok((own.encoder.encode(&asked.messages, asked.framing).map_err(Fault::of_request)?, asked))
    });
    let (prompt, asked) = prepared.await.map_err(|_| Fault::of_engine(Error::Cancelled))??;
    if !shared.pacer.admits(arrived) {
        return Err(Fault::of_engine(Error::Busy(
            "requests are coming faster than the profile's rate. Try again later.".into(),
        )));
    }
    let kind = if endpoint == Endpoint::Chat { "chatcmpl" } else { "cmpl" };
    let answer = Answer {
        id: format!("{kind}-{:016x}", fastrand::u64(..)),
        created: chrono::Utc::now().timestamp(),
        model: shared.model.clone(),
        endpoint,
        include_usage: asked.include_usage,
        exits: asked.exits,
        watch: Watch::default(),
    };
    let mut notices = submit(&shared, prompt, &asked, answer.watch.clone(), arrived);
    // A stream's status waits for its first token, so that a full queue can still be a 429.
    match notices
        .recv()
        .await
        .unwrap_or_else(|| Notice::End(Err(Fault::of_engine(Error::Cancelled))))
    {
        Notice::End(Err(fault)) => Err(fault),
        Notice::End(Ok(reply)) if !asked.stream => {
            Ok(json_response(StatusCode::OK, &answer.whole(&reply)))
        }
        first => {
            let opening = (endpoint == Endpoint::Chat)
                .then(|| answer.chunk(json!({"role": "assistant", "content": ""}), None, &[]));
            let notices = stream::iter([first])
                .chain(stream::poll_fn(move |context| notices.poll_recv(context)));
            Ok(answer.stream(opening, notices))
        }
    }
}

/// Tokens are sent along only for a stream.
fn submit(
    shared: &Shared,
    prompt: EncodedPrompt,
    asked: &Asked,
    watch: Watch,
    arrived: Instant,
) -> UnboundedReceiver<Notice> {
    let (id, (sender, notices)) =
        (shared.requests.fetch_add(1, Ordering::Relaxed), unbounded_channel());
    let preview =
        asked.messages.last().map_or("", |message| &message.content).chars().take(200).collect();
    (shared.on_traffic)(Traffic::Started { id, prompt: preview });
    let (timer, on_traffic, metrics) =
        (Timer::start(arrived), Arc::clone(&shared.on_traffic), Arc::clone(&shared.metrics));
    let on_event = {
        let (timer, on_traffic, tokens) =
            (timer.clone(), Arc::clone(&on_traffic), asked.stream.then(|| sender.clone()));
        move |event: Event| {
            timer.hear(&event, Instant::now());
            if let (Event::Committed(token), Some(tokens)) = (&event, &tokens) {
                tokens.send(Notice::Token(token.clone())).ok();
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
        sender.send(Notice::End(reply.map(Box::new).map_err(Fault::of_engine))).ok();
    };
    shared.queue.submit(Submission {
        prompt,
        request: asked.request.clone(),
        watch,
        on_event: Box::new(on_event),
        on_end: Box::new(on_end),
    });
    notices
}

fn finish_reason(reply: &Reply) -> &'static str {
    if matches!(reply.stop_reason, StopReason::Length | StopReason::Context) {
        "length"
    } else {
        "stop"
    }
}

fn usage(reply: &Reply) -> Value {
    let (prompt, completion) = (reply.prompt_ids.len(), reply.tokens.len());
    json!({
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
        "prompt_tokens_details": {"cached_tokens": reply.stats.cached_tokens},
    })
}

impl Answer {
    fn envelope(&self, is_chunk: bool, choices: Value) -> Value {
        let object = match (self.endpoint, is_chunk) {
            (Endpoint::Chat, true) => "chat.completion.chunk",
            (Endpoint::Chat, false) => "chat.completion",
            (Endpoint::Completion, _) => "text_completion",
        };
        json!({"id": self.id, "object": object, "created": self.created, "model": self.model, "choices": choices})
    }

    /// `key` is where a chat puts `message`. A completion takes just its content.
    fn choice(
        &self,
        key: &str,
        message: Value,
        finish_reason: Option<&str>,
        tokens: &[Token],
    ) -> Value {
        let mut choice = json!({"index": 0, "logprobs": null, "finish_reason": finish_reason});
        match self.endpoint {
            Endpoint::Chat => choice[key] = message,
            Endpoint::Completion => {
                choice["text"] = message["content"].as_str().unwrap_or("").into()
            }
        }
        if self.exits {
            choice["exits"] = json!(tokens);
        }
        json!([choice])
    }

    fn whole(&self, reply: &Reply) -> Value {
        let message = json!({"role": "assistant", "content": reply.text});
        let mut body = self.envelope(
            false,
            self.choice("message", message, Some(finish_reason(reply)), &reply.tokens),
        );
        body["usage"] = usage(reply);
        body
    }

    fn chunk(&self, delta: Value, finish_reason: Option<&str>, tokens: &[Token]) -> String {
        self.envelope(true, self.choice("delta", delta, finish_reason, tokens)).to_string()
    }

    /// A notice gives up to three chunks: the last one gives the ending, the usage and `[DONE]`.
    fn chunks(&self, notice: Notice) -> Vec<String> {
        let ending = match notice {
            Notice::Token(token) => {
                return vec![self.chunk(json!({"content": token.text}), None, &[token])];
            }
            Notice::End(Err(fault)) => vec![fault.to_json().to_string()],
            Notice::End(Ok(reply)) => {
                let mut totals = self.envelope(true, json!([]));
                totals["usage"] = usage(&reply);
                let ending = self.chunk(json!({}), Some(finish_reason(&reply)), &[]);
                [ending].into_iter().chain(self.include_usage.then(|| totals.to_string())).collect()
            }
        };
        [ending, vec!["[DONE]".to_owned()]].concat()
    }

    fn stream(
        self,
        opening: Option<String>,
        notices: impl Stream<Item = Notice> + Send + 'static,
    ) -> Response {
        let chunks = notices.flat_map(move |notice| stream::iter(self.chunks(notice)));
        let chunks = stream::iter(opening).chain(chunks);
        Sse::new(chunks.map(|data| Ok::<_, Infallible>(Chunk::default().data(data))))
            .into_response()
    }
}
