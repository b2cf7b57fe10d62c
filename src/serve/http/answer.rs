//! From a request to the batch, and from its events to a response, whole or streamed.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use axum::body::{Body, Bytes};
use axum::http::{StatusCode, header};
use axum::response::sse::{Event as Chunk, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use serde_json::json;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::events::{Narrator, Update};
use super::fault::{Fault, json_response};
use super::guard::Caller;
use super::memory::Reservation;
use super::prepare::Prepared;
use super::protocol::{Heading, Protocol, Writer};
use super::{Shared, Traffic};
use crate::base::error::Error;
use crate::base::watch::Watch;
use crate::engine::queue::Submission;
use crate::engine::reply::{Event, Reply, Token};
use crate::serve::timing::Timer;

/// News of a reply, by its index. The channel is unbounded so that a slow reader never holds the
/// batch up. The replies bound it.
enum Notice {
    Token(usize, Token),
    End(usize, Box<Reply>),
    Failed(Fault),
}

/// The replies of one response. Dropping it, as happens when the client leaves, stops their work.
struct Replies {
    narrators: Vec<Narrator>,
    unfinished: usize,
    notices: UnboundedReceiver<Notice>,
    watch: Watch,
}

struct Streaming {
    replies: Replies,
    writer: Box<dyn Writer>,
    unsent: VecDeque<Chunk>,
    _memory: Reservation,
}

/// A whole response, which holds its memory until the client has taken the last byte.
struct Written {
    json: String,
    _memory: Reservation,
}

impl AsRef<[u8]> for Written {
    fn as_ref(&self) -> &[u8] {
        self.json.as_bytes()
    }
}

impl Drop for Replies {
    fn drop(&mut self) {
        self.watch.cancel();
    }
}

pub async fn complete(
    shared: Arc<Shared>,
    protocol: Protocol,
    caller: Caller,
    body: Body,
) -> Result<Response, Fault> {
    let (own, arrived) = (Arc::clone(&shared), Instant::now());
    let prepare = move |bytes| {
        let reader = own.reader();
        reader.prepare(protocol.read(&reader, bytes)?, &caller)
    };
    let mut prepared = shared.intake.take(body, prepare).await?;
    if let Some((field, shape)) = prepared.shape.take() {
        let encoder = shared.encoder.clone();
        let compile =
            move || encoder.grammar(&shape).map_err(|error| Fault::in_field(field, error));
        prepared.request.rules.grammar = Some(shared.intake.compile(compile).await?);
    }
    let memory = shared.memory.reserve(&prepared, shared.encoder.context())?;
    if !shared.pacer.admits(Instant::now()) {
        let problem = "requests are coming faster than the profile's rate. Try again later.";
        return Err(Fault::of_engine(Error::Busy(problem.into())));
    }
    let replies = Replies::start(&shared, &prepared, arrived);
    let is_streamed = prepared.form.is_streamed;
    let writer = protocol.writer(Heading::new(&shared, prepared));
    if is_streamed {
        replies.stream(writer, memory).await
    } else {
        replies.whole(writer, memory).await
    }
}

pub async fn count_tokens(shared: Arc<Shared>, body: Body) -> Result<Response, Fault> {
    let own = Arc::clone(&shared);
    let count = move |bytes| {
        let reader = own.reader();
        reader.count(Protocol::Messages.read(&reader, bytes)?)
    };
    let tokens = shared.intake.take(body, count).await?;
    Ok(json_response(StatusCode::OK, &json!({"input_tokens": tokens})))
}

/// Tokens are sent along only for a stream.
fn submit(
    shared: &Shared,
    prepared: &Prepared,
    index: usize,
    watch: &Watch,
    arrived: Instant,
    sender: UnboundedSender<Notice>,
) {
    let per_prompt = prepared.form.replies_per_prompt;
    let prompt = &prepared.prompts[index / per_prompt];
    let id = shared.requests.fetch_add(1, Ordering::Relaxed);
    (shared.on_traffic)(Traffic::Started { id, prompt: prompt.preview() });
    let (timer, on_traffic, metrics) =
        (Timer::start(arrived), Arc::clone(&shared.on_traffic), Arc::clone(&shared.metrics));
    let on_event = {
        let (timer, on_traffic) = (timer.clone(), Arc::clone(&on_traffic));
        let tokens = prepared.form.is_streamed.then(|| sender.clone());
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
    let mut request = prepared.request.clone();
    request.sampler.seed = request.sampler.seed.wrapping_add((index % per_prompt) as u64);
    shared.queue.submit(Submission {
        prompt: prompt.encoded.clone(),
        request,
        watch: watch.clone(),
        on_event: Box::new(on_event),
        on_end: Box::new(on_end),
    });
}

impl Replies {
    fn start(shared: &Shared, prepared: &Prepared, arrived: Instant) -> Self {
        let count = prepared.prompts.len() * prepared.form.replies_per_prompt;
        let (watch, (sender, notices)) = (Watch::default(), unbounded_channel());
        for index in 0..count {
            submit(shared, prepared, index, &watch, arrived, sender.clone());
        }
        let narrator = |index| Narrator::new(index, prepared.splitter.clone(), &prepared.form);
        Self { narrators: (0..count).map(narrator).collect(), unfinished: count, notices, watch }
    }

    async fn next(&mut self) -> Result<Update, Fault> {
        match self.notices.recv().await {
            Some(Notice::Token(index, token)) => Ok(self.narrators[index].hear(vec![token])),
            Some(Notice::End(index, reply)) => {
                self.unfinished -= 1;
                Ok(self.narrators[index].end(reply))
            }
            Some(Notice::Failed(fault)) => Err(fault),
            None => Err(Fault::of_engine(Error::Cancelled)),
        }
    }

    async fn whole(
        mut self,
        mut writer: Box<dyn Writer>,
        memory: Reservation,
    ) -> Result<Response, Fault> {
        let mut updates = Vec::new();
        while self.unfinished > 0 {
            updates.push(self.next().await?);
        }
        updates.sort_by_key(|update| update.choice);
        // A large one would stall every stream.
        let json = tokio::task::spawn_blocking(move || writer.whole(updates)).await;
        let json = json.map_err(|_| Fault::of_engine(Error::Cancelled))?;
        let body = Bytes::from_owner(Written { json, _memory: memory });
        Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
    }

    /// The status waits for the first token, so that a full queue can still be a 429.
    async fn stream(
        mut self,
        mut writer: Box<dyn Writer>,
        memory: Reservation,
    ) -> Result<Response, Fault> {
        let first = self.next().await?;
        let mut unsent = VecDeque::from(writer.opening());
        unsent.extend(writer.chunks(first));
        let streaming = Streaming { replies: self, writer, unsent, _memory: memory };
        let chunks = stream::unfold(streaming, async |mut streaming| {
            let chunk = streaming.next_chunk().await?;
            Some((Ok::<_, Infallible>(chunk), streaming))
        });
        Ok(Sse::new(chunks).into_response())
    }
}

impl Streaming {
    async fn next_chunk(&mut self) -> Option<Chunk> {
        while self.unsent.is_empty() && self.replies.unfinished > 0 {
            match self.replies.next().await {
                Ok(update) => self.unsent.extend(self.writer.chunks(update)),
                Err(fault) => {
                    self.unsent.extend(self.writer.failure(&fault));
                    self.replies.unfinished = 0;
                }
            }
        }
        self.unsent.pop_front()
    }
}
