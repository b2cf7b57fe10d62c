//! The thread that owns the engine, so that the window never waits.

use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::time::Duration;

use super::shelf::{self, Listing};
use crate::decode::StopReason;
use crate::engine::generate::{Framing, Request};
use crate::engine::reply::{Event, Reply};
use crate::engine::{Engine, LoadOptions, trained_heads_folder};
use crate::error::{Error, Result, refuse};
use crate::format::prompts::Message;
use crate::hub::Hub;
use crate::measure::compare::{Contest, Side};
use crate::train::{self, Data};
use crate::watch::{Progress, Watch};

/// Without Compare, the speedup still comes from a real run of the full model, but a short one.
const BASELINE_TOKENS: usize = 64;
pub const TRAINING_TIME: Duration = Duration::from_secs(10 * 60);

pub enum Task {
    Load,
    Generate(Run),
    Train,
}

pub struct Run {
    pub messages: Vec<Message>,
    pub framing: Framing,
    pub request: Request,
    pub compare: bool,
}

pub enum Update {
    Shelf(Vec<Listing>),
    Progress(Progress),
    /// `None` once the old model has been freed.
    Model(Option<ModelInfo>),
    Started(Side),
    Event(Side, Event),
    Finished(Side, Box<Reply>),
    Ended(Result<()>),
}

#[derive(Clone, Debug)]
pub struct ModelInfo {
    pub options: LoadOptions,
    pub device: String,
    pub layers: usize,
    pub context: usize,
    pub head_depths: Vec<usize>,
    pub levels: Vec<f32>,
    pub notes: Vec<String>,
}

/// Each job has its own channel, so nothing that an abandoned job sends is ever seen.
struct Job {
    options: LoadOptions,
    task: Task,
    watch: Watch,
    updates: Sender<Update>,
}

pub struct Worker {
    jobs: Sender<Job>,
    watch: Watch,
    updates: Option<Receiver<Update>>,
}

impl Worker {
    pub fn spawn(hub: Hub) -> Self {
        let (jobs, queue) = mpsc::channel::<Job>();
        std::thread::spawn(move || {
            let mut loaded = None;
            for job in queue {
                let outcome = job.watch.check().and_then(|()| job.run(&mut loaded, &hub));
                job.send(Update::Ended(outcome));
            }
        });
        Self { jobs, watch: Watch::default(), updates: None }
    }

    /// Abandons the job under way.
    pub fn start(&mut self, options: LoadOptions, task: Task) {
        self.stop();
        let (updates, receiver) = mpsc::channel();
        let progress = updates.clone();
        self.watch = Watch::new(move |step| drop(progress.send(Update::Progress(step))));
        self.updates = Some(receiver);
        if let Err(mpsc::SendError(job)) =
            self.jobs.send(Job { options, task, watch: self.watch.clone(), updates })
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
    fn send(&self, update: Update) {
        self.updates.send(update).ok();
    }

    fn run(&self, loaded: &mut Option<(LoadOptions, Engine)>, hub: &Hub) -> Result<()> {
        let engine = self.engine(loaded, hub)?;
        match &self.task {
            Task::Load => Ok(()),
            Task::Generate(run) => self.generate(engine, run),
            Task::Train => {
                let Some(out) = trained_heads_folder(&engine.identity.fingerprint) else {
                    refuse!("there is no home folder to keep heads in. Set DSSD_HOME to one.");
                };
                let job = train::Job {
                    data: Data::read(None)?,
                    out,
                    time: TRAINING_TIME,
                    tokens: None,
                    keep_data: false,
                };
                let trained = train::train(engine, &job, &self.watch);
                *loaded = None;
                trained.and_then(|_| self.engine(loaded, hub)).map(drop)
            }
        }
    }

    fn engine<'a>(
        &self,
        loaded: &'a mut Option<(LoadOptions, Engine)>,
        hub: &Hub,
    ) -> Result<&'a mut Engine> {
        // The old model is freed before the new one is read, so the two never need room together.
        let kept = loaded.take().filter(|(options, _)| *options == self.options);
        let (_, engine) = loaded.insert(match kept {
            Some(kept) => kept,
            None => {
                self.send(Update::Model(None));
                self.send(Update::Shelf(shelf::listings(hub)));
                let engine = Engine::load(&self.options, hub, &self.watch)?;
                self.send(Update::Shelf(shelf::listings(hub)));
                (self.options.clone(), engine)
            }
        });
        self.send(Update::Model(Some(ModelInfo {
            options: self.options.clone(),
            device: engine.device(),
            layers: engine.model.config().layers,
            context: engine.context,
            head_depths: engine.heads.depths.clone(),
            levels: engine.heads.calibration.levels.iter().map(|level| level.accuracy).collect(),
            notes: engine.notes.clone(),
        })));
        Ok(engine)
    }

    fn generate(&self, engine: &mut Engine, run: &Run) -> Result<()> {
        let prompt = engine.encode(&run.messages, run.framing)?;
        let baseline_tokens = if run.compare { usize::MAX } else { BASELINE_TOKENS };
        let baseline = Request {
            max_tokens: run.request.max_tokens.min(baseline_tokens),
            ..run.request.clone()
        };
        let sides = match run.request.drafting {
            Some(_) => vec![(Side::EarlyExit, &run.request), (Side::Full, &baseline)],
            None => vec![(Side::Full, &run.request)],
        };
        for (side, request) in sides {
            self.send(Update::Started(side));
            let on_event = &mut |side, event| self.send(Update::Event(side, event));
            let reply =
                Contest { engine, request, watch: &self.watch, on_event }.run(side, &prompt)?;
            let cancelled = reply.stop_reason == StopReason::Cancelled;
            self.send(Update::Finished(side, Box::new(reply)));
            if cancelled {
                return Err(Error::Cancelled);
            }
        }
        Ok(())
    }
}
