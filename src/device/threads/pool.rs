//! A thread pool for jobs that last microseconds.
//!
//! Each thread works through a contiguous share of a job's tasks, so that it streams memory in
//! order, and then takes tasks from the far end of the others' shares. A job ends when its tasks
//! are done, not when every thread has shown up, so a sleeping core delays nobody, and a slow one
//! delays the end by one task at most.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::contention::Contention;
use crate::base::error::{Error, Result};

/// Longer than any gap between the jobs of a reply, so that workers sleep only between replies.
const SPIN_TIME: Duration = Duration::from_millis(2);

/// A yield is a system call, which takes as long as a small model's task.
const SPINS_PER_YIELD: usize = 256;

/// A wait for the end of a job that is longer than this is for a thread that has lost its core,
/// unless a slow core could take so long over one task.
const STALL: Duration = Duration::from_micros(700);
/// How many times as long an efficiency core may take over a task.
const SLOWEST_CORE: u32 = 5;

type Task<'a> = &'a (dyn Fn(usize) + Sync);

pub struct Pool {
    board: Arc<Board>,
    workers: Vec<JoinHandle<()>>,
    /// Its lock also keeps to one job at a time.
    contention: Mutex<Contention>,
}

struct Board {
    shares: Vec<Share>,
    job: Job,
    outcome: Outcome,
}

/// Idle threads watch this cache line alone, so they take none from the threads that are working.
#[repr(align(128))]
#[derive(Default)]
struct Job {
    /// It changes once a job's shares are ready, and when the pool closes.
    number: AtomicUsize,
    /// Points at the running job's `Task`, on its caller's stack.
    task: AtomicPtr<()>,
    /// How many of the threads take part. The others sleep.
    active: AtomicUsize,
    closing: AtomicBool,
}

#[repr(align(128))]
#[derive(Default)]
struct Outcome {
    unfinished: AtomicUsize,
    stalled_microseconds: AtomicU64,
    panicked: AtomicBool,
}

/// A range of unclaimed tasks, `start << 32 | end`, on a cache line of its own.
#[repr(align(128))]
#[derive(Default)]
struct Share(AtomicU64);

impl Share {
    fn claim(&self, from_the_end: bool) -> Option<usize> {
        let bounds = |range: u64| (range >> 32, range & u64::from(u32::MAX));
        let shrink = |range: u64| {
            let (start, end) = bounds(range);
            (start < end).then(|| if from_the_end { range - 1 } else { range + (1 << 32) })
        };
        let (start, end) = bounds(self.0.fetch_update(AcqRel, Acquire, shrink).ok()?);
        Some(if from_the_end { end - 1 } else { start } as usize)
    }
}

impl Pool {
    /// The caller of [`Pool::run`] counts as one of the threads.
    pub fn new(threads: usize) -> Result<Self> {
        let board = Arc::new(Board {
            shares: (0..threads.max(1)).map(|_| Share::default()).collect(),
            job: Job { active: AtomicUsize::new(threads), ..Job::default() },
            outcome: Outcome::default(),
        });
        let contention = Mutex::new(Contention::new(threads.max(1), Instant::now()));
        let mut pool = Self { board, workers: Vec::new(), contention };
        for own in 1..threads {
            let board = Arc::clone(&pool.board);
            let worker =
                thread::Builder::new().spawn(move || board.serve(own)).map_err(|error| {
                    Error::Request(format!("cannot start {threads} threads: {error}. Use fewer."))
                })?;
            pool.workers.push(worker);
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.board.shares.len()
    }

    /// Calls `task` once for each of `0..tasks`, and returns when all calls have.
    pub fn run(&self, tasks: usize, task: Task) {
        if tasks == 1 {
            // Handing it to another core would take longer than most such tasks do.
            return task(0);
        }
        let mut contention = self.contention.lock().unwrap_or_else(PoisonError::into_inner);
        let board = &*self.board;
        let stalled = Duration::from_micros(board.outcome.stalled_microseconds.swap(0, Relaxed));
        let active = contention.threads(stalled, Instant::now());
        board.job.active.store(active, Relaxed);
        board.job.task.store((&raw const task).cast_mut().cast(), Relaxed);
        board.outcome.unfinished.store(tasks, Relaxed);
        let boundary = |thread: usize| (tasks * thread).div_ceil(active) as u64;
        for (thread, share) in board.shares[..active].iter().enumerate() {
            share.0.store(boundary(thread) << 32 | boundary(thread + 1), Release);
        }
        board.job.number.fetch_add(1, Release);
        for worker in &self.workers[..active - 1] {
            worker.thread().unpark();
        }
        let task_time = board.work(0);
        board.wait_for_end(task_time, || false);
        assert!(!board.outcome.panicked.swap(false, Relaxed), "a pool task panicked");
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.board.job.closing.store(true, Relaxed);
        self.board.job.number.fetch_add(1, Release);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            worker.join().ok();
        }
    }
}

impl Board {
    fn serve(&self, own: usize) {
        loop {
            let number = self.job.number.load(Acquire);
            if self.job.closing.load(Relaxed) {
                return;
            }
            if own >= self.job.active.load(Relaxed) {
                thread::park();
                continue;
            }
            let task_time = self.work(own);
            let has_news = || self.job.number.load(Relaxed) != number;
            if spin_briefly(has_news) {
                continue;
            }
            self.wait_for_end(task_time, has_news);
            let idle_since = Instant::now();
            while !spin_until(has_news) {
                if idle_since.elapsed() > SPIN_TIME {
                    thread::park();
                    break;
                }
            }
        }
    }

    /// Waits until the job is done or `has_news`, and counts the wait if it was a stall.
    fn wait_for_end(&self, task_time: Duration, has_news: impl Fn() -> bool) {
        let is_over = || self.outcome.unfinished.load(Acquire) == 0 || has_news();
        if spin_briefly(is_over) {
            return;
        }
        let start = Instant::now();
        while !spin_until(is_over) {}
        let wait = start.elapsed();
        if is_stall(wait, task_time) {
            self.outcome.stalled_microseconds.fetch_add(wait.as_micros() as u64, Relaxed);
        }
    }

    /// Runs tasks until none is left to claim, and returns how long one took on average.
    fn work(&self, own: usize) -> Duration {
        let (start, mut finished) = (Instant::now(), 0);
        for victim in (own..self.shares.len()).chain(0..own) {
            while let Some(index) = self.shares[victim].claim(victim != own) {
                // SAFETY: the claim saw a share that was published after `task` was stored, and
                // `run` cannot return or start another job until this task is counted below.
                let task = unsafe { *self.job.task.load(Relaxed).cast::<Task>() };
                if catch_unwind(AssertUnwindSafe(|| task(index))).is_err() {
                    self.outcome.panicked.store(true, Relaxed);
                }
                finished += 1;
            }
        }
        if finished == 0 {
            return Duration::ZERO;
        }
        self.outcome.unfinished.fetch_sub(finished as usize, Release);
        start.elapsed() / finished
    }
}

/// `task_time` is what a task of the same job took on the waiting thread.
fn is_stall(wait: Duration, task_time: Duration) -> bool {
    wait > STALL.max(SLOWEST_CORE * task_time)
}

/// Whether `is_ready` came true within a few microseconds. If not, it yields, in case the thread
/// being waited for needs this very core.
fn spin_until(is_ready: impl Fn() -> bool) -> bool {
    let is_ready = spin_briefly(is_ready);
    if !is_ready {
        thread::yield_now();
    }
    is_ready
}

fn spin_briefly(is_ready: impl Fn() -> bool) -> bool {
    for _ in 0..SPINS_PER_YIELD {
        if is_ready() {
            return true;
        }
        std::hint::spin_loop();
    }
    false
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::sync::atomic::Ordering::SeqCst;

    use super::*;

    fn wait_until(is_ready: impl Fn() -> bool) {
        let give_up = Instant::now() + Duration::from_secs(60);
        while !is_ready() {
            assert!(Instant::now() < give_up);
            thread::sleep(Duration::from_micros(100));
        }
    }

    #[test]
    fn each_task_runs_once() {
        for (threads, jobs) in [(4, 2000), (16, 400)] {
            let pool = Pool::new(threads).unwrap();
            for tasks in (0..40).cycle().take(jobs) {
                let counts: Vec<AtomicUsize> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
                pool.run(tasks, &|task| _ = counts[task].fetch_add(1, SeqCst));
                assert!(counts.iter().all(|count| count.load(SeqCst) == 1));
            }
        }
    }

    #[test]
    fn sixteen_threads_all_take_part_and_the_fast_ones_take_over_from_the_slow() {
        let (pool, finished) = (Pool::new(16).unwrap(), AtomicUsize::new(0));
        let arrived = Mutex::new(HashSet::new());
        // A 3B model's narrowest product has this many tasks.
        pool.run(64, &|_| {
            let mut threads = arrived.lock().unwrap();
            let is_slow = threads.insert(thread::current().id()) && threads.len() % 2 == 0;
            drop(threads);
            wait_until(|| arrived.lock().unwrap().len() == 16);
            // Eight threads are so slow that the rest of the job ends during their first task.
            wait_until(|| !is_slow || finished.load(SeqCst) >= 64 - 8);
            finished.fetch_add(1, SeqCst);
        });
        assert_eq!(finished.into_inner(), 64);
    }

    #[test]
    fn waiting_for_a_slow_core_is_no_stall() {
        let is_stall =
            |wait, task| is_stall(Duration::from_micros(wait), Duration::from_micros(task));
        assert!(!is_stall(1600, 500) && !is_stall(600, 2));
        assert!(is_stall(4000, 500) && is_stall(800, 2));
    }

    #[test]
    #[should_panic(expected = "a pool task panicked")]
    fn a_bug_in_a_task_reaches_the_caller() {
        Pool::new(2).unwrap().run(8, &|task| assert_ne!(task, 7));
    }
}
