//! Continuous batching: replies join and leave between steps, and share each read of the weights.
//!
//! A reply that is alone gets the whole round of `decode::round`. In company each drafts at depth 0
//! only, and then all rows go through the layers together. A row's result never depends on its
//! neighbours, so neither does a reply.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, TrySendError, sync_channel};
use std::time::{Duration, Instant};

use super::Engine;
use super::costs::Crowd;
use super::generate::Request;
use super::reply::{Event, Reply};
use super::scheduler::{Vacancy, choose_sequence, share_prompt_rows};
use super::session::{Seat, Session};
use super::writer::Writer;
use crate::base::error::{Error, Result};
use crate::base::watch::Watch;
use crate::decode::{Exit, StopReason, Target};
use crate::device::{Draw, MAX_ROWS, Place};
use crate::model::placement::SPARE_POSITIONS;
use crate::model::shared_length;
use crate::sample::Sampler;
use crate::text::Tokenizer;

pub const MOST_SEQUENCES: usize = 64;
pub const QUEUE_LIMIT: usize = 512;
/// How soon an idle batch notices that it should stop.
const IDLE_CHECK: Duration = Duration::from_millis(50);

/// A request for the batch. Its prompt and settings have been checked.
pub struct Order {
    pub prompt: Vec<u32>,
    pub request: Request,
    /// Cancelled when the client leaves.
    pub watch: Watch,
    pub on_event: Box<dyn FnMut(Event) + Send>,
    /// Called exactly once.
    pub on_end: Box<dyn FnOnce(Result<Reply>) + Send>,
}

/// Where orders are handed in. The batch ends once every clone is gone and its work is done.
#[derive(Clone)]
pub struct Desk(SyncSender<Order>);

pub struct Orders(Receiver<Order>);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Load {
    pub running: usize,
    pub queued: usize,
}

pub fn desk() -> (Desk, Orders) {
    let (sender, receiver) = sync_channel(QUEUE_LIMIT);
    (Desk(sender), Orders(receiver))
}

impl Desk {
    pub fn submit(&self, order: Order) {
        match self.0.try_send(order) {
            Ok(()) => {}
            Err(TrySendError::Full(order)) => (order.on_end)(Err(Error::Busy(queue_is_full()))),
            Err(TrySendError::Disconnected(order)) => (order.on_end)(Err(Error::Cancelled)),
        }
    }
}

fn queue_is_full() -> String {
    format!("the queue is at its limit of {QUEUE_LIMIT} requests. Try again later.")
}

struct Job<'a> {
    writer: Writer<'a>,
    seat: Seat,
    /// How much of the prompt is still to be read.
    unread: usize,
    /// Since it began, and then since its first token.
    clock: Instant,
    watch: Watch,
    on_end: Box<dyn FnOnce(Result<Reply>) + Send>,
    ending: Option<Result<StopReason>>,
}

struct Batch<'a> {
    session: Session<'a>,
    tokenizer: &'a Tokenizer,
    context: usize,
    waiting: VecDeque<Order>,
    /// Oldest first.
    jobs: Vec<Job<'a>>,
    /// Sequences with no job, longest unused first.
    vacant: Vec<usize>,
}

impl Engine {
    /// How many replies can run at once, if this many are wanted.
    pub fn affordable_sequences(&self, wanted: usize) -> usize {
        wanted.min(self.plan.sequences_that_fit(self.context)).clamp(1, MOST_SEQUENCES)
    }

    /// Answers orders until `watch` is cancelled or the desks are gone. Every order gets its end.
    /// `drafts` says whether any of them may draft.
    pub fn run_batch(
        &mut self,
        orders: Orders,
        (sequences, drafts): (usize, bool),
        watch: &Watch,
        on_load: &dyn Fn(Load),
    ) -> Result<()> {
        let (tokenizer, context) = (Arc::clone(&self.tokenizer), self.context);
        self.model.resize_cache(sequences, context + SPARE_POSITIONS);
        let mut batch = Batch {
            session: Session::new(self, Sampler::GREEDY, drafts, watch),
            tokenizer: &tokenizer,
            context,
            waiting: VecDeque::new(),
            jobs: Vec::new(),
            vacant: (0..sequences).collect(),
        };
        let outcome = batch.run(&orders.0, watch, on_load);
        let why = || match &outcome {
            Ok(()) | Err(Error::Cancelled) => Error::Cancelled,
            Err(error) => Error::Request(error.to_string()),
        };
        let Batch { waiting, jobs, session, .. } = batch;
        let unanswered = waiting.into_iter().chain(orders.0.try_iter()).map(|order| order.on_end);
        jobs.into_iter()
            .map(|job| job.on_end)
            .chain(unanswered)
            .for_each(|on_end| on_end(Err(why())));
        on_load(Load::default());
        session.model.resize_cache(1, context + SPARE_POSITIONS);
        if matches!(outcome, Err(Error::Cancelled)) { Ok(()) } else { outcome }
    }
}

impl Batch<'_> {
    fn run(
        &mut self,
        orders: &Receiver<Order>,
        watch: &Watch,
        on_load: &dyn Fn(Load),
    ) -> Result<()> {
        loop {
            watch.check()?;
            if self.jobs.is_empty() && self.waiting.is_empty() {
                on_load(Load::default());
                self.session.costs.forget_old();
                match orders.recv_timeout(IDLE_CHECK) {
                    Ok(order) => self.waiting.push_back(order),
                    Err(RecvTimeoutError::Timeout) => continue,
                    Err(RecvTimeoutError::Disconnected) => return Ok(()),
                }
            }
            self.waiting.extend(orders.try_iter());
            self.admit();
            on_load(Load { running: self.jobs.len(), queued: self.waiting.len() });
            match &self.jobs[..] {
                [] => {}
                [only] if only.unread == 0 => self.round_alone()?,
                _ => self.shared_step()?,
            }
            self.retire();
        }
    }

    fn admit(&mut self) {
        for order in std::mem::take(&mut self.waiting) {
            // The prompt's last token always runs, to give the reply's first.
            let (model, prefix) =
                (&mut *self.session.model, &order.prompt[..order.prompt.len() - 1]);
            let vacancy = |&sequence: &usize| {
                let cached = model.cached(sequence);
                Vacancy { sequence, cached: cached.len(), shared: shared_length(cached, prefix) }
            };
            match choose_sequence(&self.vacant.iter().map(vacancy).collect::<Vec<_>>()) {
                _ if order.watch.is_cancelled() => (order.on_end)(Err(Error::Cancelled)),
                None if self.waiting.len() == QUEUE_LIMIT => {
                    (order.on_end)(Err(Error::Busy(queue_is_full())))
                }
                None => self.waiting.push_back(order),
                Some(sequence) => {
                    self.vacant.retain(|&other| other != sequence);
                    let cached = model.keep_shared(
                        sequence,
                        if order.request.reuse_cache { prefix } else { &[] },
                    );
                    let Order { prompt, request, watch, on_event, on_end } = order;
                    let (unread, seat) =
                        (prompt.len() - cached, Seat::alone(sequence, request.sampler));
                    let mut writer = Writer::new(
                        (self.tokenizer, self.session.heads, self.context),
                        prompt,
                        &request,
                        on_event,
                    );
                    writer.transcript.stats.cached_tokens = cached;
                    self.jobs.push(Job {
                        writer,
                        seat,
                        unread,
                        clock: Instant::now(),
                        watch,
                        on_end,
                        ending: None,
                    });
                }
            }
        }
    }

    fn round_alone(&mut self) -> Result<()> {
        let job = &mut self.jobs[0];
        self.session.seat = Seat::alone(job.seat.sequence, job.seat.sampler);
        let Writer { decoder, transcript, .. } = &mut job.writer;
        let outcome = decoder.round(&mut self.session, &mut |step| transcript.hear(step));
        job.note_round(outcome)
    }

    fn shared_step(&mut self) -> Result<()> {
        let Self { session, jobs, .. } = self;
        let (mut decoding, mut reading): (Vec<_>, Vec<_>) =
            jobs.iter_mut().partition(|job| job.unread == 0);
        let shares = share_prompt_rows(
            &reading.iter().map(|job| job.unread).collect::<Vec<_>>(),
            decoding.len(),
        );
        let mut crowd = Crowd {
            sequences: decoding.len(),
            rows: decoding.len() + shares.iter().sum::<usize>(),
        };
        // Costs are measured on the first rows, so that has to happen before any is started.
        for job in decoding.iter().filter(|job| job.writer.decoder.policy.weighs_costs()) {
            session.seat = Seat::alone(job.seat.sequence, job.seat.sampler);
            session.costs(job.writer.decoder.tokens.len())?;
        }

        let (mut rows, mut draws, mut drafts): (usize, Vec<Draw>, Vec<Vec<Exit>>) =
            Default::default();
        for job in &mut decoding {
            job.seat = Seat { first_row: rows, crowd: Some(crowd), ..job.seat };
            session.seat = job.seat;
            let Writer { decoder, transcript, .. } = &mut job.writer;
            let own = decoder
                .draft(session, 0, MAX_ROWS - crowd.rows, &mut |step| transcript.hear(step))?;
            draws.extend(session.draws(0..own.len() + 1, decoder.tokens.len()));
            (rows, crowd.rows) = (rows + own.len() + 1, crowd.rows + own.len());
            drafts.push(own);
        }
        for (job, &share) in reading.iter_mut().zip(&shares) {
            let prompt = &job.writer.decoder.tokens;
            let place = Place { sequence: job.seat.sequence, position: prompt.len() - job.unread };
            session.model.start_rows(rows, &prompt[place.position..][..share], place)?;
            (rows, job.unread) = (rows + share, job.unread - share);
            if job.unread == 0 {
                job.seat.first_row = rows - 1;
                draws.push(Draw {
                    row: rows - 1,
                    position: prompt.len(),
                    sampler: job.seat.sampler,
                });
            }
        }

        session.seat.first_row = 0;
        (0..session.layers()).try_for_each(|layer| session.run_layer(layer, 0..rows))?;
        let drawn = if draws.is_empty() { Vec::new() } else { session.model.draw(&draws)? };
        let mut drawn = drawn.as_slice();
        let started = reading.into_iter().filter(|job| job.unread == 0).map(|job| (job, None));
        for (job, drafts) in decoding.into_iter().zip(drafts.iter().map(Some)).chain(started) {
            let own_drafts = drafts.map_or(&[][..], Vec::as_slice);
            let own;
            (own, drawn) = drawn.split_at(own_drafts.len() + 1);
            session.seat = job.seat;
            let Writer { decoder, transcript, .. } = &mut job.writer;
            let outcome =
                decoder.commit(session, 0, own_drafts, own, &mut |step| transcript.hear(step));
            if drafts.is_some() { job.note_round(outcome) } else { job.note_first_token(outcome) }?;
        }
        Ok(())
    }

    fn retire(&mut self) {
        for job in self.jobs.extract_if(.., |job| job.ending.is_some() || job.watch.is_cancelled())
        {
            self.vacant.push(job.seat.sequence);
            let device = self.session.model.describe_devices();
            let ending = job.ending.unwrap_or(Ok(StopReason::Cancelled));
            (job.on_end)(ending.and_then(|reason| job.writer.finish(reason, device)));
        }
    }
}

impl Job<'_> {
    fn note_first_token(&mut self, outcome: Result<Option<StopReason>>) -> Result<()> {
        let began = std::mem::replace(&mut self.clock, Instant::now());
        self.writer.transcript.stats.prefill_seconds = began.elapsed().as_secs_f64();
        self.note(outcome)
    }

    fn note_round(&mut self, outcome: Result<Option<StopReason>>) -> Result<()> {
        let stats = &mut self.writer.transcript.stats;
        (stats.rounds, stats.decode_seconds) =
            (stats.rounds + 1, self.clock.elapsed().as_secs_f64());
        self.note(outcome)
    }

    /// A fault of the reply's own ends just the reply. One of the device ends the batch.
    fn note(&mut self, outcome: Result<Option<StopReason>>) -> Result<()> {
        match outcome {
            Err(error @ (Error::Cancelled | Error::Gpu(_))) => return Err(error),
            outcome => self.ending = outcome.transpose(),
        }
        Ok(())
    }
}
