//! The thread that owns the engine, so that the window never waits.

use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};

use super::REPAINT_EVERY;
use super::state::Update;
use super::tasks::{Task, WorkerState};
use crate::base::error::Error;
use crate::base::watch::Watch;
use crate::engine::LoadOptions;
use crate::hub::Hub;

pub struct Job {
    pub options: LoadOptions,
    pub task: Task,
    pub watch: Watch,
    pub reporter: Reporter,
}

/// Each job has its own channel, so nothing that an abandoned job sends is ever seen.
#[derive(Clone)]
pub struct Reporter {
    updates: Sender<Update>,
    window: egui::Context,
}

pub struct Worker {
    jobs: Sender<Job>,
    window: egui::Context,
    watch: Watch,
    updates: Option<Receiver<Update>>,
}

impl Worker {
    pub fn spawn(hub: Hub, window: egui::Context) -> Self {
        let (jobs, queue) = mpsc::channel::<Job>();
        std::thread::spawn(move || {
            let mut worker = WorkerState { hub, loaded: None };
            for job in queue {
                let outcome = job.watch.check().and_then(|()| worker.run(&job));
                // A GPU that has failed stays so, and only a fresh load can use it again.
                if matches!(outcome, Err(Error::Gpu(_))) {
                    worker.loaded = None;
                    job.send(Update::Model(None));
                }
                job.reporter.send_and_wake(Update::Ended(outcome));
            }
        });
        Self { jobs, window, watch: Watch::default(), updates: None }
    }

    /// Abandons the job under way.
    pub fn start(&mut self, options: LoadOptions, task: Task) {
        self.stop();
        let (updates, receiver) = mpsc::channel();
        let progress = updates.clone();
        self.watch = Watch::new(move |step| drop(progress.send(Update::Progress(step))));
        self.updates = Some(receiver);
        let reporter = Reporter { updates, window: self.window.clone() };
        if let Err(mpsc::SendError(job)) =
            self.jobs.send(Job { options, task, watch: self.watch.clone(), reporter })
        {
            job.send(Update::Ended(Err(crashed())));
        }
    }

    pub fn stop(&self) {
        self.watch.cancel();
    }

    pub fn updates(&mut self) -> Vec<Update> {
        let mut updates = Vec::new();
        while let Some(receiver) = &self.updates {
            match receiver.try_recv() {
                Ok(update) => updates.push(update),
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => self.updates = None,
            }
        }
        updates
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.stop();
    }
}

fn crashed() -> Error {
    Error::Request(
        "the engine stopped, which is a bug in dssd. Restart it, and please report this.".into(),
    )
}

/// Tells the window if a bug unwinds the thread, since it would otherwise wait for ever.
impl Drop for Job {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.send(Update::Ended(Err(crashed())));
        }
    }
}

impl Job {
    /// Nobody listens to an abandoned job, and that is fine.
    pub fn send(&self, update: Update) {
        self.reporter.updates.send(update).ok();
    }
}

impl Reporter {
    /// For news that can come while the window is not repainting.
    pub fn send_and_wake(&self, update: Update) {
        self.updates.send(update).ok();
        self.window.request_repaint_after(REPAINT_EVERY);
    }
}
