//! What the worker thread does for the window.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::model_list;
use super::state::{ModelInfo, Update};
use super::worker::Job;
use crate::base::error::{Error, Result, refuse};
use crate::base::files::write_json;
use crate::base::hardware;
use crate::bench::compare::{Case, Side};
use crate::bench::recording::Stopwatch;
use crate::bench::stock::Stock;
use crate::bench::sweep::run::Sweeper;
use crate::decode::StopReason;
use crate::draft::store::{Kept, Origin};
use crate::engine::encoder::Framing;
use crate::hub::catalogue::DRAFT_MODEL;

use crate::engine::reply::Reply;
use crate::engine::request::{Drafting, Request};
use crate::engine::{Engine, LoadOptions};
use crate::hub::Hub;
use crate::inspect::lens;
use crate::inspect::report::Machine;
use crate::sample::SamplingOptions;
use crate::serve::http::{self, Server};
use crate::serve::tune;
use crate::serve::tune::controller::Goal;
use crate::serve::tune::trial::Workload;
use crate::text::prompts::{Message, built_in_prompts, read_prompts};
use crate::train::recalibrate::recalibrate;
use crate::train::{self, Data};

/// Without Compare, the speedup still comes from a real run of the full model, but a short one.
const BASELINE_TOKENS: usize = 64;
pub const SHORTLIST_TIME: Duration = Duration::from_secs(3 * 60);

pub enum Task {
    Load,
    FetchDraftModel,
    Generate(Run),
    Read { reply: Box<Reply>, wanted: Range<usize> },
    Benchmark(Benchmark),
    Describe,
    Train(Duration),
    Shortlist,
    Serve(u16, http::Settings),
    Tune(Goal, Drafting),
}

pub struct Run {
    pub messages: Vec<Message>,
    pub framing: Framing,
    pub request: Request,
    pub sampling: SamplingOptions,
    pub compare: bool,
}

pub struct Benchmark {
    /// Absent for the built-in ones.
    pub prompts: Option<PathBuf>,
    pub system: Option<String>,
    pub framing: Framing,
    pub request: Request,
    pub sampling: SamplingOptions,
    pub repeats: usize,
    pub stock: bool,
}

/// What lasts from one job to the next.
pub struct WorkerState {
    pub hub: Hub,

    pub loaded: Option<(LoadOptions, Engine)>,
}

impl WorkerState {
    pub fn run(&mut self, job: &Job) -> Result<()> {
        let home = self.hub.data_home.clone();
        let heads_folder = |kind: Kept, engine: &Engine| match &home {
            Some(home) => Ok(kind.folder(home, engine.identity())),
            None => refuse!("there is no home folder to keep heads in. Set DSSD_HOME to one."),
        };
        match &job.task {
            Task::Describe => self.describe(job),
            Task::Load => self.engine(job).map(drop),
            Task::FetchDraftModel => {
                let draft_model =
                    LoadOptions { model: DRAFT_MODEL.into(), ..LoadOptions::default() };
                self.hub.model(&draft_model.location()?, &job.watch)?;
                self.loaded = None;
                self.engine(job).map(drop)
            }
            Task::Generate(run) => generate(self.engine(job)?, run, job),
            Task::Read { reply, wanted } => {
                let lenses = lens::read(
                    self.engine(job)?,
                    &reply.prompt_ids,
                    &reply.tokens,
                    wanted.clone(),
                    &job.watch,
                )?;
                job.send(Update::Lenses(wanted.start, lenses));
                Ok(())
            }
            Task::Benchmark(asked) => benchmark(self.engine(job)?, asked, home.as_deref(), job),
            &Task::Train(time) => {
                let engine = self.engine(job)?;
                let out = heads_folder(Kept::Trained, engine)?;
                let training = train::Job {
                    width: train::DEFAULT_WIDTH,
                    data: Data::read(None)?,
                    out: out.clone(),
                    time,
                    tokens: None,
                    keep_data: false,
                };
                train::train(engine, &training, &job.watch)?;
                engine.use_heads(Origin::Folder(out))?;
                announce(engine, job);
                self.list_models(job);
                Ok(())
            }
            Task::Shortlist => {
                let engine = self.engine(job)?;
                let out = heads_folder(Kept::Shortlisted, engine)?;
                recalibrate(engine, &Data::read(None)?, SHORTLIST_TIME, true, &out, &job.watch)?;
                engine.use_heads(Origin::Folder(out)).map(|()| announce(engine, job))
            }
            Task::Serve(port, settings) => {
                let (server, engine, reporter) = (
                    Server::bind(None, *port, settings.clone())?,
                    self.engine(job)?,
                    job.reporter.clone(),
                );
                reporter.send_and_wake(Update::Listening(server.address));
                server.run(engine, &job.watch, move |traffic| {
                    reporter.send_and_wake(Update::Traffic(traffic))
                })
            }
            Task::Tune(goal, drafting) => {
                let engine = self.engine(job)?;
                let cases = Case::encode_all(
                    built_in_prompts(),
                    None,
                    (None, Framing::Chat { thinking: false }),
                    engine,
                )?;
                let prompts: Vec<_> = cases.into_iter().map(|case| case.prompt).collect();
                let request = Request::greedy(tune::DEFAULT_REPLY_TOKENS, Some(*drafting));
                let workload = Workload {
                    prompts: &prompts,
                    request,
                    percentile: tune::DEFAULT_PERCENTILE,
                    watch: &job.watch,
                };
                let tuned = tune::tune(engine, goal, &workload, &mut |side, trial, _| {
                    job.send(Update::Trial(side, *trial))
                })?;
                job.send(Update::Tuned(Box::new(tuned)));
                Ok(())
            }
        }
    }

    /// What the loaded model holds counts as free, since another would take its place.
    fn free_ram(&self) -> u64 {
        let before_loading = self.loaded.as_ref().map_or(0, |(_, engine)| engine.plan().room.ram);
        hardware::memory().free.max(before_loading)
    }

    fn list_models(&self, job: &Job) {
        job.send(Update::Listings(model_list::listings(&job.options, self.free_ram(), &self.hub)));
    }

    fn engine(&mut self, job: &Job) -> Result<&mut Engine> {
        // The old model is freed before the new one is read, so the two never need room together.
        let kept = self.loaded.take().filter(|(options, _)| *options == job.options);
        let loaded = match kept {
            Some(kept) => kept,
            None => {
                job.send(Update::Model(None));
                self.list_models(job);
                let engine = Engine::load(&job.options, &self.hub, &job.watch)?;
                let room = engine.plan().room.ram;
                job.send(Update::Listings(model_list::listings(&job.options, room, &self.hub)));
                (job.options.clone(), engine)
            }
        };
        let (_, engine) = self.loaded.insert(loaded);
        announce(engine, job);
        Ok(engine)
    }

    /// What the loaded model holds counts as free, since another would take its place.
    fn describe(&self, job: &Job) -> Result<()> {
        let mut machine = Machine::survey(&job.options)?;
        if let Some((_, engine)) = &self.loaded {
            machine.room.ram = machine.room.ram.max(engine.plan().room.ram);
            machine.room.vram = machine.room.vram.map(|free| free + engine.plan().vram_bytes);
        }
        let report = machine.inspect(&job.options, &self.hub, &job.watch)?;
        job.send(Update::Described(Box::new((job.options.clone(), machine, report))));
        Ok(())
    }
}

fn announce(engine: &Engine, job: &Job) {
    let info = ModelInfo {
        options: job.options.clone(),
        device: engine.device(),
        layers: engine.model().config().layers,
        context: engine.context(),
        head_depths: engine.heads().depths().to_vec(),
        heads_origin: engine.heads_origin().to_string(),
        draft_model: engine.draft_model().clone(),
        heads_score_all_tokens: engine.heads().read_whole_vocabulary(),
        calibration: engine.heads().calibration().clone(),
        notes: engine.notes(),
    };
    job.send(Update::Model(Some(Box::new(info))));
}

fn generate(engine: &mut Engine, run: &Run, job: &Job) -> Result<()> {
    let prompt = engine.encode(&run.messages, run.framing).map_err(|error| match error.cause() {
Error::Overlong(_) if run.messages.len() > 2 => Error::Overlong(format!(
            "this chat has outgrown the context of {} tokens. Nothing was cut: start a new chat, or \
             raise the context in the Model tab.",
            engine.context()
        )),
        _ => error,
})?;
    let request = Request {
        sampler: engine.encoder().sampler(run.sampling, run.framing),
        ..run.request.clone()
    };
    let mut sides = Vec::new();
    let mut max_tokens = request.max_tokens;
    if request.drafting.is_some() {
        sides.push((Side::EarlyExit, request.clone()));
        if !run.compare {
            max_tokens = max_tokens.min(BASELINE_TOKENS);
        }
    }
    sides.push((Side::Full, Request { max_tokens, ..Side::Full.of(&request) }));
    for (side, request) in sides {
        job.send(Update::Started(side));
        let mut stopwatch = Stopwatch::default();
        let on_event = &mut |event| job.send(Update::Event(side, stopwatch.seconds(), event));
        let reply = engine.generate(&prompt, &request, &job.watch, on_event)?;
        let cancelled = reply.stop_reason == StopReason::Cancelled;
        job.send(Update::Finished(side, Box::new(reply)));
        if cancelled {
            return Err(Error::Cancelled);
        }
    }
    Ok(())
}

fn benchmark(engine: &mut Engine, asked: &Benchmark, home: Option<&Path>, job: &Job) -> Result<()> {
    let Benchmark { prompts: file, system, framing, request, sampling, repeats, stock } = asked;
    let request =
        &Request { sampler: engine.encoder().sampler(*sampling, *framing), ..request.clone() };
    let prompts = file.as_deref().map_or_else(|| Ok(built_in_prompts()), read_prompts)?;
    let cases = Case::encode_all(prompts, file.as_deref(), (system.as_deref(), *framing), engine)?;
    let stock = stock.then(|| Stock::load(engine)).transpose()?;
    let pool = engine.processor().candle_pool()?;
    let (watch, repeats) = (&job.watch, *repeats);
    let sweep = pool.install(|| Sweeper { engine, request, repeats, stock, watch }.run(&cases))?;
    job.send(Update::Swept(Box::new(sweep.clone())));
    let Some(home) = home else { return Ok(()) };
    let path =
        home.join("runs").join(chrono::Local::now().format("%Y-%m-%d %H.%M.%S.json").to_string());
    write_json(&path, &sweep).map(|()| job.send(Update::Saved(path)))
}
