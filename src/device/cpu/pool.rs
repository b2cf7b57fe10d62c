//! A thread pool for jobs that last microseconds.
//!
//! Each thread works through a contiguous share of a job's tasks, so that it streams memory in
//! order, and then takes tasks from the far end of the others' shares. A job ends when its tasks
//! are done, not when every thread has shown up, so a slow or sleeping core delays nobody.

use std::marker::PhantomData;
use std::ops::Range;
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

/// A wait for the end of a job that is longer than this is for a thread that has lost its core.
const STALL: Duration = Duration::from_micros(700);

type Task<'a> = &'a (dyn Fn(usize) + Sync);

pub struct Pool {
    board: Arc<Board>,
    workers: Vec<JoinHandle<()>>,
    /// Its lock also keeps to one job at a time.
    contention: Mutex<Contention>,
}

struct Board {
    shares: Vec<Share>,
    /// Points at the running job's `Task`, on its caller's stack.
    task: AtomicPtr<()>,
    unfinished: AtomicUsize,
    /// How many of the threads take part. The others sleep.
    active: AtomicUsize,
    stalled_microseconds: AtomicU64,
    panicked: AtomicBool,
    closing: AtomicBool,
}

/// A range of unclaimed tasks, `start << 32 | end`, on a cache line of its own.
#[repr(align(128))]
#[derive(Default)]
struct Share(AtomicU64);

impl Share {
    fn has_tasks(&self) -> bool {
        let range = self.0.load(Relaxed);
        range >> 32 < range & u64::from(u32::MAX)
    }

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
            task: AtomicPtr::default(),
            unfinished: AtomicUsize::new(0),
            active: AtomicUsize::new(threads),
            stalled_microseconds: AtomicU64::new(0),
            panicked: AtomicBool::new(false),
            closing: AtomicBool::new(false),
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
        let stalled = Duration::from_micros(board.stalled_microseconds.swap(0, Relaxed));
        let active = contention.threads(stalled, Instant::now());
        board.active.store(active, Relaxed);
        board.task.store((&raw const task).cast_mut().cast(), Relaxed);
        board.unfinished.store(tasks, Relaxed);
        let boundary = |thread: usize| (tasks * thread).div_ceil(active) as u64;
        for (thread, share) in board.shares[..active].iter().enumerate() {
            share.0.store(boundary(thread) << 32 | boundary(thread + 1), Release);
        }
        for worker in &self.workers[..active - 1] {
            worker.thread().unpark();
        }
        board.work(0);
        board.wait_for_end(|| false);
        assert!(!board.panicked.swap(false, Relaxed), "a pool task panicked");
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.board.closing.store(true, Release);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            worker.join().ok();
        }
    }
}

impl Board {
    fn serve(&self, own: usize) {
        while !self.closing.load(Acquire) {
            if own >= self.active.load(Relaxed) {
                thread::park();
                continue;
            }
            self.work(own);
            let has_news =
                || self.shares.iter().any(Share::has_tasks) || self.closing.load(Relaxed);
            self.wait_for_end(has_news);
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
    fn wait_for_end(&self, has_news: impl Fn() -> bool) {
        let is_over = || self.unfinished.load(Acquire) == 0 || has_news();
        if spin_briefly(is_over) {
            return;
        }
        let start = Instant::now();
        while !spin_until(is_over) {}
        if start.elapsed() > STALL {
            self.stalled_microseconds.fetch_add(start.elapsed().as_micros() as u64, Relaxed);
        }
    }

    /// Runs tasks until none is left to claim.
    fn work(&self, own: usize) {
        let mut finished = 0;
        for victim in (own..self.shares.len()).chain(0..own) {
            while let Some(index) = self.shares[victim].claim(victim != own) {
                // SAFETY: the claim saw a share that was published after `task` was stored, and
                // `run` cannot return or start another job until this task is counted below.
                let task = unsafe { *self.task.load(Relaxed).cast::<Task>() };
                if catch_unwind(AssertUnwindSafe(|| task(index))).is_err() {
                    self.panicked.store(true, Relaxed);
                }
                finished += 1;
            }
        }
        if finished > 0 {
            self.unfinished.fetch_sub(finished, Release);
        }
    }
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

/// A slice that the tasks of one job write to, each to parts of its own.
pub struct Disjoint<'a, T> {
    start: *mut T,
    length: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: it hands out only `&mut [T]`, whose callers promise that they do not overlap.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    pub fn new(slice: &'a mut [T]) -> Self {
        Self { start: slice.as_mut_ptr(), length: slice.len(), borrow: PhantomData }
    }

    /// # Safety
    /// No other part that is in use may overlap `range`.
    #[expect(clippy::mut_from_ref)]
    pub unsafe fn part(&self, range: Range<usize>) -> &mut [T] {
        assert!(range.start <= range.end && range.end <= self.length);
        // SAFETY: in bounds by the assertion, and unaliased by the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }
}
