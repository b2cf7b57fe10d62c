//! Timing a request as its client would.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use crate::engine::reply::Event;

/// One request, as its client saw it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timing {
    /// From being sent to its first text, queueing included.
    pub ttft: f64,
    /// From then to its end, over the tokens after the first.
    pub tpot: Option<f64>,
    pub tokens: usize,
}

/// Notes when a request's first text comes.
#[derive(Clone)]
pub struct Timer {
    sent: Instant,
    first_text: Arc<OnceLock<Instant>>,
}

impl Timer {
    pub fn start(sent: Instant) -> Self {
        Self { sent, first_text: Arc::default() }
    }

    pub fn hear(&self, event: &Event, now: Instant) {
        if matches!(event, Event::Committed(token) if !token.text.is_empty()) {
            self.first_text.get_or_init(|| now);
        }
    }

    pub fn stop(&self, tokens: usize, now: Instant) -> Timing {
        let first = self.first_text.get().copied().unwrap_or(now);
        let tpot = (tokens > 1).then(|| (now - first).as_secs_f64() / (tokens - 1) as f64);
        Timing { ttft: (first - self.sent).as_secs_f64(), tpot, tokens }
    }
}

/// By nearest rank.
pub fn percentile(mut values: Vec<f64>, percent: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    let rank = (percent / 100.0 * values.len() as f64).ceil() as usize;
    values.get(rank.max(1) - 1).copied().unwrap_or(0.0)
}

#[test]
fn a_one_second_prefill_and_20_ms_steps_are_timed_to_the_first_text() {
    use std::time::Duration;

    use crate::testing::token;
    let sent = Instant::now();
    let (timer, at) =
        (Timer::start(sent), |milliseconds| sent + Duration::from_millis(milliseconds));
    timer.hear(&Event::Drafted(token("a")), at(100));
    timer.hear(&Event::Committed(token("")), at(200));
    (0..11).for_each(|step| timer.hear(&Event::Committed(token("a")), at(1250 + 20 * step)));
    assert_eq!(timer.stop(11, at(1450)), Timing { ttft: 1.25, tpot: Some(0.02), tokens: 11 });
    assert_eq!(
        [50.0, 90.0, 100.0]
            .map(|percent| percentile((1..=12).rev().map(f64::from).collect(), percent)),
        [6.0, 11.0, 12.0]
    );
}
