//! Serving: requests wait in a queue, and the batch takes them in as it has room.

use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, TrySendError, sync_channel};
use std::time::Duration;

use super::Engine;
use super::batch::Batch;
use super::reply::{Event, Reply};
use super::request::{Request, Requester};
use super::scheduler::{next_to_admit, next_to_refuse};
use super::sequence::Client;
use crate::base::error::{Error, Result};
use crate::base::watch::Watch;
use crate::text::EncodedPrompt;

pub const MOST_SEQUENCES: usize = 64;
pub const QUEUE_LIMIT: usize = 512;
/// How soon an idle batch notices that it should stop.
const IDLE_CHECK: Duration = Duration::from_millis(50);

/// A request with its prompt, both checked, and where its results go.
pub struct Submission {
    pub prompt: EncodedPrompt,
    pub request: Request,
    /// Cancelled when the client leaves.
    pub watch: Watch,
    pub on_event: Box<dyn FnMut(Event) + Send>,
    /// Called exactly once.
    pub on_end: Box<dyn FnOnce(Result<Reply>) + Send>,
}

/// Serving ends once every clone is gone and the work is done.
#[derive(Clone)]
pub struct RequestSender(SyncSender<Submission>);

pub struct RequestReceiver(Receiver<Submission>);

/// How many requests there are.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Occupancy {
    pub running: usize,
    pub queued: usize,
}

pub fn channel() -> (RequestSender, RequestReceiver) {
    let (sender, receiver) = sync_channel(QUEUE_LIMIT);
    (RequestSender(sender), RequestReceiver(receiver))
}

impl RequestSender {
    pub fn submit(&self, submission: Submission) {
        match self.0.try_send(submission) {
            Ok(()) => {}
            Err(TrySendError::Full(refused)) => (refused.on_end)(Err(queue_is_full())),
            Err(TrySendError::Disconnected(refused)) => (refused.on_end)(Err(Error::Cancelled)),
        }
    }
}

fn queue_is_full() -> Error {
    Error::Busy(format!("the queue is at its limit of {QUEUE_LIMIT} requests. Try again later."))
}

impl Engine {
    /// How many replies can run at once, if this many are wanted.
    pub fn affordable_sequences(&self, wanted: usize) -> usize {
        wanted.min(self.plan().sequences_that_fit(self.context())).clamp(1, MOST_SEQUENCES)
    }

    /// Answers requests until `watch` is cancelled or the senders are gone. Every one gets its end.
    pub fn serve(
        &mut self,
        RequestReceiver(arrivals): RequestReceiver,
        sequences: usize,
        watch: &Watch,
        on_occupancy: &dyn Fn(Occupancy),
    ) -> Result<()> {
        let mut batch = Batch::new(self, sequences, watch)?;
        let mut waiting = Vec::new();
        let outcome = run(&mut batch, &arrivals, &mut waiting, watch, on_occupancy);
        let why = || match &outcome {
            Ok(()) | Err(Error::Cancelled) => Error::Cancelled,
            Err(error) => Error::Request(error.to_string()),
        };
        batch.abandon(why);
        for submission in waiting.into_iter().chain(arrivals.try_iter()) {
            (submission.on_end)(Err(why()));
        }
        on_occupancy(Occupancy::default());
        if matches!(outcome, Err(Error::Cancelled)) { Ok(()) } else { outcome }
    }
}

fn requesters(waiting: &[Submission]) -> Vec<Requester> {
    waiting.iter().map(|submission| submission.request.requester).collect()
}

fn run(
    batch: &mut Batch,
    arrivals: &Receiver<Submission>,
    waiting: &mut Vec<Submission>,
    watch: &Watch,
    on_occupancy: &dyn Fn(Occupancy),
) -> Result<()> {
    loop {
        watch.check()?;
        if batch.running() == 0 && waiting.is_empty() {
            on_occupancy(Occupancy::default());
            match arrivals.recv_timeout(IDLE_CHECK) {
                Ok(submission) => waiting.push(submission),
                Err(RecvTimeoutError::Timeout) => continue,
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
        }
        waiting.extend(arrivals.try_iter());
        for left in waiting.extract_if(.., |submission| submission.watch.is_cancelled()) {
            (left.on_end)(Err(Error::Cancelled));
        }
        while let Some(next) =
            next_to_admit(&requesters(waiting), &batch.requesters(), batch.room())
        {
            let Submission { prompt, request, watch, on_event, on_end } = waiting.remove(next);
            batch.admit(prompt, &request, Client { watch, on_event, on_end });
        }
        while waiting.len() > QUEUE_LIMIT {
            let refused = waiting.remove(next_to_refuse(&requesters(waiting)));
            (refused.on_end)(Err(queue_is_full()));
        }
        on_occupancy(Occupancy { running: batch.running(), queued: waiting.len() });
        batch.step()?;
        batch.retire();
    }
}
