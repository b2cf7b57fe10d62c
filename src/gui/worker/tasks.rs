//! What the worker thread does for the window.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::loading::{EngineSlot, training_folder};
use super::prompt::{self, Unsent};
use super::reply::{self, OwnModel, Question};
use super::{Description, Job, Update, model_list};
use crate::base::error::{Error, Result};
use crate::base::output::write_json;
use crate::bench::compare::Case;
use crate::bench::stock::Stock;
use crate::bench::sweep::run::Sweeper;
use crate::engine::encoder::Framing;
use crate::engine::prompt_cache::ChatId;
use crate::engine::request::{Drafting, Request};
use crate::gui::reply::{Answer, Turn};
use crate::hub::catalogue::DRAFT_MODEL;
use crate::inspect::lens;
use crate::inspect::preview::Preview;
use crate::inspect::report::Machine;
use crate::load::LoadOptions;
use crate::sample::{Sampler, SamplingOptions};
use crate::serve::http::{self, Server};
use crate::serve::tune;
use crate::serve::tune::controller::Goal;
use crate::serve::tune::trial::Workload;
use crate::text::prompts::{PromptsFile, built_in_prompts, read_prompts};
use crate::train::recalibrate::recalibrate;
use crate::train::{self, Data, forecast, quick};

pub const SHORTLIST_TIME: Duration = Duration::from_secs(3 * 60);

pub enum Task {
    Load,
    FetchDraftModel,
    Reply(Box<Question>),
    ReadAhead(Box<Unsent>),
    /// Reads some tokens of `answer`, which replies to the last of `turns`, through the lens.
    Read {
        chat: ChatId,
        turns: Vec<Arc<Turn>>,
        answer: Box<Answer>,
        wanted: Range<usize>,
    },
    /// Reads all of such an answer for the slider.
    Preview {
        chat: ChatId,
        turns: Vec<Arc<Turn>>,
        answer: Box<Answer>,
        sampler: Sampler,
    },
    MakeQuickHeads,
    Benchmark(Box<Benchmark>),
    Describe,
    Train(Duration),
    Shortlist,
    /// Makes the set with this id the model's default.
    UseHeads(String),
    Serve(u16, http::Settings),
    Tune(Goal, Drafting),
    #[cfg(test)]
    Panic,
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

pub fn run(slot: &mut EngineSlot, job: &Job) -> Result<()> {
    let Job { options, task, reporter } = job;
    let cache = &*Arc::clone(&slot.prompt_cache);
    match task {
        Task::Load => {
            let capacity = slot.capacity(options);
            reporter.send(Update::Surveyed(capacity));
            let files = model_list::in_folder(options, capacity, &slot.hub);
            if files.is_empty() {
                slot.require(options, reporter)?;
                // At launch the first measurement shared the machine with the window's first frames.
                reporter.send(Update::Surveyed(slot.capacity(options)));
            } else {
                reporter.send(Update::FolderOfModels(files));
            }
            Ok(())
        }
        Task::FetchDraftModel => {
            let draft_model = LoadOptions { model: DRAFT_MODEL.into(), ..LoadOptions::default() };
            slot.hub.model(&draft_model.location()?, &reporter.watch)?;
            slot.unload();
            slot.require(options, reporter).map(drop)
        }
        Task::Reply(question) => {
            let engine = &mut slot.require(options, reporter)?.engine;
            let outcome = reply::answer(&mut OwnModel { engine, cache }, question, reporter);
            // What was read before a stop is kept too.
            if question.is_last_turn && matches!(outcome, Ok(()) | Err(Error::Cancelled)) {
                cache.remember(engine, question.cache, true);
            }
            outcome
        }
        Task::ReadAhead(unsent) => {
            unsent.read_ahead(&mut slot.require(options, reporter)?.engine, cache, &reporter.watch)
        }
        Task::Read { chat, turns, answer, wanted } => {
            let engine = &mut slot.require(options, reporter)?.engine;
            let prompt = prompt::encode(&engine.encoder(), turns, answer)?;
            // A saved reply may hold foreign ids, or be too long for today's context.
            let before: Vec<u32> =
                answer.tokens[..wanted.end].iter().map(|token| token.id).collect();
            engine.encoder().check_reply(&prompt, &before)?;
            cache.recall(engine, *chat, &[&prompt.tokens[..], &before].concat());
            let lenses = lens::read(
                engine,
                &prompt.tokens,
                &answer.tokens,
                wanted.clone(),
                &reporter.watch,
            )?;
            reporter.send(Update::Lenses(wanted.start, lenses));
            Ok(())
        }
        Task::Preview { chat, turns, answer, sampler } => {
            let engine = &mut slot.require(options, reporter)?.engine;
            let prompt = prompt::encode(&engine.encoder(), turns, answer)?;
            let ids: Vec<u32> = answer.tokens.iter().map(|token| token.id).collect();
            engine.encoder().check_reply(&prompt, &ids)?;
            cache.recall(engine, *chat, &prompt.tokens);
            let preview = Preview::read(engine, &prompt.tokens, &ids, *sampler, &reporter.watch)?;
            reporter.send(Update::Previewed(Box::new(preview)));
            Ok(())
        }
        Task::MakeQuickHeads => make_quick_heads(slot, job),
        Task::Benchmark(asked) => benchmark(slot, asked, job),
        Task::Describe => describe(slot, job),
        &Task::Train(time) => train(slot, time, job),
        Task::Shortlist => {
            let hub = slot.hub.clone();
            let loaded = slot.require(options, reporter)?;
            let store = loaded.heads_store(&hub)?;
            let (out, data) = (store.calibrated_folder(), Data::new(None));
            recalibrate(&mut loaded.engine, &data, SHORTLIST_TIME, true, &out, &reporter.watch)?;
            loaded.use_heads("calibrated", &hub, &reporter.watch)?;
            slot.list_heads();
            Ok(())
        }
        Task::UseHeads(id) => {
            let hub = slot.hub.clone();
            slot.require(options, reporter)?.use_heads(id, &hub, &reporter.watch)?;
            slot.list_heads();
            Ok(())
        }
        Task::Serve(port, settings) => {
            let server = Server::bind(None, *port, settings.clone())?;
            let (engine, own) = (&mut slot.require(options, reporter)?.engine, reporter.clone());
            reporter.send_and_wake(Update::Listening(server.address));
            server.run(engine, &reporter.watch, move |traffic| {
                own.send_and_wake(Update::Traffic(traffic))
            })
        }
        Task::Tune(goal, drafting) => tune(slot, goal, *drafting, job),
        #[cfg(test)]
        Task::Panic => panic!("a fault in the engine"),
    }
}

fn make_quick_heads(slot: &mut EngineSlot, Job { options, reporter, .. }: &Job) -> Result<()> {
    let engine = &mut slot.require(options, reporter)?.engine;
    if engine.missing_quick_heads().is_some() {
        quick::make(engine, &reporter.watch)?;
        slot.list_heads();
    }
    Ok(())
}

fn describe(slot: &mut EngineSlot, Job { options, reporter, .. }: &Job) -> Result<()> {
    let (mut machine, mut rows_per_second) = (Machine::survey(options)?, None);
    machine.room.ram = slot.free_ram();
    if let Some(loaded) = slot.loaded() {
        let held = loaded.engine.plan().vram_bytes;
        machine.room.vram = machine.room.vram.map(|free| free + held);
        rows_per_second = Some(forecast::rows_per_second(&mut loaded.engine)?);
    }
    let report = machine.inspect(options, &slot.hub, &reporter.watch)?;
    let description = Description { options: options.clone(), machine, report, rows_per_second };
    reporter.send(Update::Described(Box::new(description)));
    Ok(())
}

fn train(slot: &mut EngineSlot, time: Duration, Job { options, reporter, .. }: &Job) -> Result<()> {
    let hub = slot.hub.clone();
    let loaded = slot.require(options, reporter)?;
    let store = loaded.heads_store(&hub)?;
    let training = train::Job {
        width: train::DEFAULT_WIDTH,
        data: Data::new(None),
        out: training_folder(&store),
        store: Some(store),
        time,
        tokens: None,
        keep_data: false,
    };
    let trained = train::train(&mut loaded.engine, &training, &reporter.watch)?;
    if trained.store_error.is_none() {
        std::fs::remove_dir_all(&training.out).ok();
    }
    if trained.is_default {
        loaded.use_heads(&trained.id, &hub, &reporter.watch)?;
    }
    reporter.send(Update::Notice(trained.verdict()));
    slot.list_heads();
    Ok(())
}

fn benchmark(slot: &mut EngineSlot, asked: &Benchmark, job: &Job) -> Result<()> {
    let Benchmark { prompts: file, system, framing, request, sampling, repeats, stock } = asked;
    let prompts = match file {
        Some(path) => {
            let PromptsFile { prompts, summary, warnings } = read_prompts(path)?;
            job.reporter.send(Update::Notice(format!("Read {summary}. {}", warnings.join(" "))));
            prompts
        }
        None => built_in_prompts(),
    };
    if request.drafting.is_some_and(|drafting| drafting.wants_heads()) {
        make_quick_heads(slot, job)?;
    }
    let engine = &mut slot.require(&job.options, &job.reporter)?.engine;
    let request = &Request {
        sampler: engine
            .encoder()
            .sampler(*sampling, engine.encoder().thinking_under(system.as_deref(), *framing)),
        ..request.clone()
    };
    let cases = Case::encode_all(prompts, file.as_deref(), (system.as_deref(), *framing), engine)?;
    let stock = stock.then(|| Stock::load(engine)).transpose()?;
    let pool = engine.processor().candle_pool()?;
    let (watch, repeats) = (&job.reporter.watch, *repeats);
    let sweep = pool.install(|| Sweeper { engine, request, repeats, stock, watch }.run(&cases))?;
    job.reporter.send(Update::Swept(Box::new(sweep.clone())));
    let Some(home) = &slot.hub.data_home else { return Ok(()) };
    let name = chrono::Local::now().format("%Y-%m-%d %H.%M.%S.json").to_string();
    let path = home.join("runs").join(name);
    write_json(&path, &sweep).map(|()| job.reporter.send(Update::Saved(path)))
}

fn tune(slot: &mut EngineSlot, goal: &Goal, drafting: Drafting, job: &Job) -> Result<()> {
    let engine = &mut slot.require(&job.options, &job.reporter)?.engine;
    let framing = Framing::Chat { thinking: false };
    let cases = Case::encode_all(built_in_prompts(), None, (None, framing), engine)?;
    let prompts: Vec<_> = cases.into_iter().map(|case| case.prompt).collect();
    let workload = Workload {
        prompts: &prompts,
        request: Request::greedy(tune::DEFAULT_REPLY_TOKENS, Some(drafting)),
        percentile: tune::DEFAULT_PERCENTILE,
        watch: &job.reporter.watch,
    };
    let tuned = tune::tune(engine, goal, &workload, &mut |side, trial, _| {
        job.reporter.send(Update::Trial(side, *trial))
    })?;
    job.reporter.send(Update::Tuned(Box::new(tuned)));
    Ok(())
}
