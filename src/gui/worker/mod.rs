//! The thread that owns the engine, so that the window never waits.

mod errands;
mod heads_list;
mod loading;
pub mod model_list;
mod prompt;
mod reply;
mod tasks;
mod time_left;
mod update;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

pub use self::errands::{Errands, Finding};
pub use self::heads_list::{HeadsChoice, kind_of as kind_of_heads};
use self::loading::EngineSlot;
pub use self::prompt::Unsent;
pub use self::reply::{Question, ServedModel};
pub use self::tasks::{Benchmark, SHORTLIST_TIME, Task};
use self::time_left::TimeLeft;
pub use self::update::{Description, ModelInfo, Update};
use crate::base::error::Error;
use crate::base::watch::Watch;
use crate::engine::prompt_cache::PromptCache;
use crate::gui::reply::ReplyUpdate;
use crate::hub::Hub;
use crate::load::LoadOptions;

/// News that wakes an idle window waits this long for more.
const WAKE_DELAY: Duration = Duration::from_millis(60);

struct Job {
    options: LoadOptions,
    task: Task,
    reporter: Reporter,
}

/// A job's end of its line to the window.
#[derive(Clone)]
struct Reporter {
    updates: Sender<Update>,
    watch: Watch,
    window: egui::Context,
}

/// The window's end. Each job has its own, so nothing that an abandoned job sends is ever seen.
struct Line {
    updates: Receiver<Update>,
    watch: Watch,
}

pub struct Worker {
    jobs: Sender<Job>,
    window: egui::Context,
    job: Option<Line>,
    /// A reply that goes through the server's batch, while the server is the job.
    served_reply: Option<Line>,
}

impl Worker {
    pub fn spawn(hub: Hub, prompt_cache: Arc<PromptCache>, window: egui::Context) -> Self {
        let (jobs, queue) = mpsc::channel::<Job>();
        std::thread::spawn(move || {
            let mut slot = EngineSlot::new(hub, prompt_cache);
            queue.into_iter().for_each(|job| work(&mut slot, &job));
        });
        Self { jobs, window, job: None, served_reply: None }
    }

    fn connect(&self, is_reply: bool) -> (Reporter, Line) {
        let (sender, updates) = mpsc::channel();
        let (progress, time_left) = (sender.clone(), Mutex::new(TimeLeft::default()));
        let watch = Watch::new(move |step| {
            let step = time_left
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .add_to(step, Instant::now());
            let update = match is_reply {
                true => Update::Reply(ReplyUpdate::Progress(step)),
                false => Update::Progress(step),
            };
            progress.send(update).ok();
        });
        let notes = sender.clone();
        let watch = watch.with_notes(move |text| _ = notes.send(Update::Notice(text.to_owned())));
        let reporter =
            Reporter { updates: sender, watch: watch.clone(), window: self.window.clone() };
        (reporter, Line { updates, watch })
    }

    /// Abandons the job under way.
    pub fn start(&mut self, options: LoadOptions, task: Task) {
        let (reporter, line) = self.connect(matches!(task, Task::Reply(_)));
        (self.job, self.served_reply) = (Some(line), None);
        // The thread catches every panic, so it listens for as long as this sender lives.
        self.jobs.send(Job { options, task, reporter }).ok();
    }

    pub fn start_served_reply(&mut self, mut model: ServedModel, question: Question) {
        let (reporter, line) = self.connect(true);
        self.served_reply = Some(line);
        std::thread::spawn(move || {
            let outcome = reply::answer(&mut model, &question, &reporter);
            reporter.send_and_wake(Update::ServedReplyEnded(outcome));
        });
    }

    pub fn stop_job(&self) {
        self.job.iter().for_each(|line| line.watch.cancel());
    }

    pub fn abandon_served_reply(&mut self) {
        self.served_reply = None;
    }

    pub fn updates(&self) -> Vec<Update> {
        let lines = self.served_reply.iter().chain(&self.job);
        lines.flat_map(|line| line.updates.try_iter()).collect()
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.watch.cancel();
    }
}

fn work(slot: &mut EngineSlot, job: &Job) {
    let run = || job.reporter.watch.check().and_then(|()| tasks::run(slot, job));
    let ending = match catch_unwind(AssertUnwindSafe(run)) {
        Ok(outcome) => Update::Ended(outcome),
        Err(_) => Update::Crashed,
    };
    // An engine that has panicked, or whose GPU has failed, cannot be trusted again.
    if matches!(ending, Update::Crashed | Update::Ended(Err(Error::Gpu(_)))) {
        slot.unload();
    }
    slot.announce(&job.reporter);
    job.reporter.send_and_wake(ending);
}

impl Reporter {
    /// Nobody listens to an abandoned job, and that is fine.
    fn send(&self, update: Update) {
        self.updates.send(update).ok();
    }

    /// For news that can come while the window is not repainting.
    fn send_and_wake(&self, update: Update) {
        self.send(update);
        self.window.request_repaint_after(WAKE_DELAY);
    }
}
