//! The host's threads, which run the CPU's kernels and pack any device's weights.

mod contention;
mod disjoint;
mod pool;

use std::sync::{Arc, OnceLock};

pub(super) use self::disjoint::Disjoint;
use self::pool::Pool;
use crate::base::error::{Error, Result};
use crate::base::isa::Isa;

/// The threads and the instruction set that kernels run on. Clones share the threads.
#[derive(Clone)]
pub struct Processor {
    pool: Arc<Pool>,
    /// Its jobs run on the calling thread.
    is_alone: bool,
    pub isa: Isa,
    /// Quantised products take a second pass, over what rounding left out of their inputs.
    pub(super) is_precise: bool,
}

impl Processor {
    pub fn new(threads: usize) -> Result<Self> {
        Ok(Self {
            pool: Arc::new(Pool::new(threads)?),
            is_alone: false,
            isa: Isa::chosen()?,
            is_precise: false,
        })
    }

    /// The same threads at half the speed, with results near enough to unrounded ones to judge by.
    pub fn precise(&self) -> Self {
        Self { is_precise: true, ..self.clone() }
    }

    #[cfg(test)]
    pub fn on(isa: Isa, threads: usize) -> Self {
        Self { isa, ..Self::new(threads).unwrap() }
    }

    pub fn threads(&self) -> usize {
        self.pool.threads()
    }

    /// Calls `task` once for each of `0..tasks`, and returns when all calls have.
    pub(super) fn run(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        if self.is_alone { (0..tasks).for_each(task) } else { self.pool.run(tasks, task) }
    }

    /// Runs `task` on each item, and returns the results in order.
    pub(super) fn map<'a, T: Sync, R: Send + Sync>(
        &self,
        items: &'a [T],
        task: impl Fn(&'a T) -> R + Sync,
    ) -> Vec<R> {
        let results: Vec<OnceLock<R>> = items.iter().map(|_| OnceLock::new()).collect();
        self.run(items.len(), &|index| _ = results[index].set(task(&items[index])));
        results.into_iter().filter_map(OnceLock::into_inner).collect()
    }

    /// For use inside a task, which cannot start a job of its own.
    pub(super) fn alone(&self) -> Self {
        Self { is_alone: true, ..self.clone() }
    }

    /// As many threads again, for candle's operations. Left alone, candle counts the host's cores.
    pub fn candle_pool(&self) -> Result<rayon::ThreadPool> {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(self.threads()).build();
        pool.map_err(|error| Error::Request(format!("cannot start threads: {error}. Use fewer.")))
    }
}
