//! How many threads to use while other programs want the cores too.
//!
//! A thread that loses its core in the middle of a task holds the whole job up for a time slice,
//! which is as long as a hundred small jobs. Fewer threads are then faster.

use std::time::{Duration, Instant};

/// Stalls are judged over this long, so that a burst, such as a window's repaint, changes nothing.
const WINDOW: Duration = Duration::from_millis(400);
/// A try with more threads is judged sooner, since the neighbour is likely to be there still.
const TRIAL_WINDOW: Duration = Duration::from_millis(60);
/// Threads are given up once stalls cost nearly as large a share of the time as those threads would.
/// Not every stall is seen, so the limit is a little under that share.
const SEEN_SHARE: f32 = 0.8;
/// Each failed try with more threads costs a window, so tries become rarer while they fail.
const SHORTEST_REST: Duration = Duration::from_millis(500);
const LONGEST_REST: Duration = Duration::from_secs(8);

pub struct Contention {
    most: usize,
    threads: usize,
    window_start: Instant,
    stalled: Duration,
    /// When `threads` last changed, and how long it stays low before one more is tried.
    changed: Instant,
    rest: Duration,
    was_raised: bool,
}

impl Contention {
    pub fn new(most: usize, now: Instant) -> Self {
        Self {
            most,
            threads: most,
            window_start: now,
            stalled: Duration::ZERO,
            changed: now,
            rest: Duration::ZERO,
            was_raised: false,
        }
    }

    /// `stalled` is how long the threads together have waited for a late one since the last call.
    pub fn threads(&mut self, stalled: Duration, now: Instant) -> usize {
        self.stalled += stalled / (self.threads.max(2) - 1) as u32;
        let (window, since_change) = (now - self.window_start, now - self.changed);
        let is_trial = self.was_raised && since_change < 2 * TRIAL_WINDOW;
        if window < if is_trial { TRIAL_WINDOW } else { WINDOW } {
            return self.threads;
        }
        let spare = self.threads.div_ceil(4);
        if self.threads > 1
            && self.stalled > window.mul_f32(SEEN_SHARE * spare as f32 / self.threads as f32)
        {
            let is_relapse = since_change < SHORTEST_REST;
            self.rest = if is_relapse {
                (2 * self.rest).clamp(SHORTEST_REST, LONGEST_REST)
            } else {
                SHORTEST_REST
            };
            (self.threads, self.changed, self.was_raised) = (self.threads - spare, now, false);
        } else if self.threads < self.most && since_change > self.rest {
            (self.threads, self.changed) =
                (self.most.min(self.threads + self.threads.div_ceil(3)), now);
            self.was_raised = true;
        }
        (self.window_start, self.stalled) = (now, Duration::ZERO);
        self.threads
    }
}

#[test]
fn threads_give_way_to_a_busy_neighbour_and_come_back_after_it() {
    let mut now = Instant::now();
    let (mut contention, mut threads) = (Contention::new(2, now), 2);
    let mut share_with_two = |seconds: usize, stalled_share: f32| {
        let (step, mut with_two) = (Duration::from_millis(5), 0);
        for _ in 0..200 * seconds {
            now += step;
            threads = contention
                .threads(step.mul_f32(if threads == 2 { stalled_share } else { 0.0 }), now);
            with_two += threads - 1;
        }
        with_two as f32 / (200 * seconds) as f32
    };
    assert_eq!(share_with_two(10, 0.3), 1.0);
    assert!(share_with_two(60, 0.6) < 0.025);
    assert!(share_with_two(80, 0.0) > 0.88);
}
