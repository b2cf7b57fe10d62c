//! How a front end follows a long job and stops it.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::base::error::{Error, Result};

#[derive(Clone, Debug, PartialEq)]
pub struct Progress {
    pub label: String,
    pub done: u64,
    pub total: u64,
    pub unit: Unit,
    /// Present where the front end works it out.
    pub seconds_left: Option<u64>,
    /// While a head is being fitted: its depth, and its held-out agreement so far.
    pub agreement: Option<(usize, f32)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unit {
    Bytes,
    Seconds,
    Steps,
    Percent,
}

/// Clones share one cancellation flag.
#[derive(Clone)]
pub struct Watch {
    cancelled: Arc<AtomicBool>,
    on_progress: Arc<dyn Fn(Progress) + Send + Sync>,
    on_note: Arc<dyn Fn(&str) + Send + Sync>,
}

impl Watch {
    pub fn new(on_progress: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self {
            cancelled: Arc::default(),
            on_progress: Arc::new(on_progress),
            on_note: Arc::new(|_| {}),
        }
    }

    /// One that is cancelled when `on_progress` breaks.
    pub fn until(
        on_progress: impl Fn(Progress) -> ControlFlow<()> + Send + Sync + 'static,
    ) -> Self {
        let cancelled = Arc::<AtomicBool>::default();
        let flag = Arc::clone(&cancelled);
        let watch = Self::new(move |progress| {
            flag.fetch_or(on_progress(progress).is_break(), Ordering::Relaxed);
        });
        Self { cancelled, ..watch }
    }

    /// The same job, with each report of progress changed by `change`.
    pub fn mapped(&self, change: impl Fn(Progress) -> Progress + Send + Sync + 'static) -> Self {
        let outer = Arc::clone(&self.on_progress);
        Self { on_progress: Arc::new(move |progress| outer(change(progress))), ..self.clone() }
    }

    pub fn with_notes(self, on_note: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { on_note: Arc::new(on_note), ..self }
    }

    /// Tells the user of something that happened in the middle of the job.
    pub fn note(&self, text: &str) {
        (self.on_note)(text);
    }

    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Relaxed)
    }

    pub fn check(&self) -> Result<()> {
        if self.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Reports progress, then fails if the job has been cancelled.
    pub fn report(&self, label: &str, done: u64, total: u64, unit: Unit) -> Result<()> {
        self.report_all(Progress {
            label: label.to_owned(),
            done,
            total,
            unit,
            seconds_left: None,
            agreement: None,
        })
    }

    pub fn report_all(&self, progress: Progress) -> Result<()> {
        (self.on_progress)(progress);
        self.check()
    }
}

impl Default for Watch {
    fn default() -> Self {
        Self::new(|_| {})
    }
}
