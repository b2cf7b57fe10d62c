//! One trial: real requests through the real batch, timed as a client would time them.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::controller::{Load, Trial};
use crate::base::error::{Error, Result};
use crate::base::watch::Watch;
use crate::engine::Engine;
use crate::engine::queue::{self, RequestSender, Submission};
use crate::engine::reply::per;
use crate::engine::request::Request;
use crate::serve::timing::{Timer, Timing, percentile};
use crate::text::EncodedPrompt;

/// Enough for a 90th percentile that is not simply the worst.
const FEWEST_REQUESTS: usize = 12;
/// A paced trial sends no more than this many seconds of arrivals.
const PACED_SECONDS: f64 = 8.0;

/// Enough to fill every slot twice, unless the rate is too low to fill them at all.
fn request_count(load: Load) -> usize {
    let arrivals = load.request_rate.map_or(usize::MAX, |rate| (rate * PACED_SECONDS) as usize);
    arrivals.min(2 * load.concurrency).max(FEWEST_REQUESTS)
}

pub struct Workload<'a> {
    pub prompts: &'a [EncodedPrompt],
    pub request: Request,
    pub percentile: f64,
    pub watch: &'a Watch,
}

impl Workload<'_> {
    /// `seed` sets the gaps between arrivals.
    pub fn run(&self, engine: &mut Engine, load: Load, seed: u64) -> Result<Trial> {
        let (sender, receiver) = queue::channel();
        let (served, sent) = std::thread::scope(|scope| {
            let client = scope.spawn(move || self.send(&sender, load, seed));
            (engine.serve(receiver, load.concurrency, self.watch, &|_| {}), client.join())
        });
        let (timings, seconds) =
            served.and(sent.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))?;
        Ok(Trial {
            load,
            ttft_seconds: percentile(
                timings.iter().map(|timing| timing.ttft).collect(),
                self.percentile,
            ),
            tpot_seconds: percentile(
                timings.iter().filter_map(|timing| timing.tpot).collect(),
                self.percentile,
            ),
            tokens_per_second: per(timings.iter().map(|timing| timing.tokens).sum(), seconds),
            requests_per_second: per(timings.len(), seconds),
        })
    }

    /// Paced requests arrive at random, as a Poisson process. Time in which the engine would only
    /// wait is skipped, and still counted.
    fn send(&self, queue: &RequestSender, load: Load, seed: u64) -> Result<(Vec<Timing>, f64)> {
        let (total, mut random) = (request_count(load), fastrand::Rng::with_seed(seed));
        let gaps: Vec<f64> = (0..total).map(|_| -(1.0 - random.f64()).ln()).collect();
        // Scaled so that so few of them still average out at the rate.
        let unit =
            load.request_rate.map_or(0.0, |rate| total as f64 / gaps.iter().sum::<f64>() / rate);
        let (ends, ended) = mpsc::channel();
        let (start, mut skipped) = (Instant::now(), Duration::ZERO);
        let (mut timings, mut sent, mut due) = (Vec::new(), 0, Duration::ZERO);
        while timings.len() < total {
            let under_way = sent - timings.len();
            let may_send =
                sent < total && (load.request_rate.is_some() || under_way < load.concurrency);
            let wait = if may_send {
                due.saturating_sub(start.elapsed() + skipped)
            } else {
                Duration::MAX
            };
            match ended.recv_timeout(if under_way == 0 { Duration::ZERO } else { wait }) {
                Ok(timing) => timings.push(timing?),
                Err(RecvTimeoutError::Disconnected) => return Err(Error::Cancelled),
                Err(RecvTimeoutError::Timeout) => {
                    skipped += if under_way == 0 { wait } else { Duration::ZERO };
                    let (timer, ends) = (Timer::start(Instant::now()), ends.clone());
                    let listener = timer.clone();
                    queue.submit(Submission {
                        prompt: self.prompts[sent % self.prompts.len()].clone(),
                        request: self.request.clone(),
                        watch: self.watch.clone(),
                        on_event: Box::new(move |event| listener.hear(&event, Instant::now())),
                        on_end: Box::new(move |reply| {
                            drop(ends.send(
                                reply.map(|reply| timer.stop(reply.tokens.len(), Instant::now())),
                            ))
                        }),
                    });
                    (due, sent) = (due + Duration::from_secs_f64(gaps[sent] * unit), sent + 1);
                }
            }
        }
        self.watch.check().map(|()| (timings, (start.elapsed() + skipped).as_secs_f64()))
    }
}

#[test]
fn a_slow_rate_sends_few_requests_however_many_slots_there_are() {
    let count = |concurrency, request_rate| request_count(Load { concurrency, request_rate });
    assert_eq!(
        [None, Some(0.25), Some(5.0), Some(1e3)].map(|rate| count(64, rate)),
        [128, 12, 40, 128]
    );
    assert_eq!(count(1, None), 12);
}
