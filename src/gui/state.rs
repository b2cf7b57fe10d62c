//! What the window knows, built up from the worker's updates.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use super::model_list::Listing;
use super::replay::Replay;
use super::reply_view::ReplyView;
use super::tasks::Task;
use crate::base::error::{Error, Result};
use crate::base::watch::Progress;
use crate::bench::compare::Side;
use crate::bench::sweep::Sweep;
use crate::decode::Source;
use crate::draft::calibration::Calibration;
use crate::engine::reply::{Event, Reply};
use crate::engine::{DraftModelState, LoadOptions};
use crate::inspect::lens::TokenLens;
use crate::inspect::report::{Machine, ModelReport};
use crate::report::charts::{self, Chart, Mark};
use crate::serve::http::Traffic;
use crate::serve::tune::Tuned;
use crate::serve::tune::controller::Trial;

/// Older requests leave the Serve tab.
const REQUESTS_SHOWN: usize = 8;

pub enum Update {
    Listings(Vec<Listing>),
    Progress(Progress),
    /// `None` once the old model has been freed.
    Model(Option<Box<ModelInfo>>),
    Started(Side),
    Event(Side, f32, Event),
    Finished(Side, Box<Reply>),
    /// From this token of the reply on.
    Lenses(usize, Vec<TokenLens>),
    Swept(Box<Sweep>),
    Saved(PathBuf),
    Described(Box<(LoadOptions, Machine, ModelReport)>),
    Listening(SocketAddr),
    Traffic(Traffic),
    Trial(Side, Trial),
    Tuned(Box<Tuned>),
    Ended(Result<()>),
}

#[derive(Clone, Debug)]
pub struct ModelInfo {
    pub options: LoadOptions,
    pub device: String,
    pub layers: usize,
    pub context: usize,
    pub head_depths: Vec<usize>,
    pub heads_origin: String,
    pub draft_model: DraftModelState,
    pub heads_score_all_tokens: bool,
    pub calibration: Calibration,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Activity {
    #[default]
    Idle,
    Loading,
    Generating,
    /// Something that a view asked for by itself, and that gives way to the user.
    Looking,
    Benchmarking,
    Training,
    Serving,
    Tuning,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Tab {
    #[default]
    Run,
    Layers,
    Benchmark,
    Model,
    Serve,
}

/// What stands under the reply.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Detail {
    #[default]
    Result,
    Timeline,
    Inspector,
}

#[derive(Default)]
pub struct State {
    pub activity: Activity,
    pub tab: Tab,
    pub detail: Detail,
    pub listings: Vec<Listing>,
    pub model: Option<ModelInfo>,
    pub progress: Option<Progress>,
    pub error: Option<Error>,
    pub stopped: bool,
    /// The side panel's field for a path or Hub id.
    pub typed_model: String,
    /// The turns before the run: each prompt, and its answer.
    pub chat: Vec<[String; 2]>,
    pub run: RunView,
    pub benchmark: BenchmarkView,
    pub about: ModelView,
    pub serve: ServeView,
    pub layout_time: Duration,
}

#[derive(Default)]
pub struct RunView {
    pub prompt: String,
    /// The sides to draw. Without Compare the full model is timed but not shown.
    pub shown: Vec<Side>,
    pub running: Option<Side>,
    pub early_exit: ReplyView,
    pub full: ReplyView,
    pub layers: usize,
    pub head_depths: Vec<usize>,
    /// Where it was recorded, if it did not run here.
    pub recorded: Option<String>,
    pub replay: Option<Replay>,
    pub highlight: Option<Source>,
    pub shows_thinking: bool,
    /// A token of the main reply, and a layer of it, if one was chosen.
    pub pinned: Option<usize>,
    pub pinned_layer: Option<usize>,
    /// Set when the keys move the pin, so that it is scrolled into view.
    pub follow_pin: bool,
    pub lenses: HashMap<usize, TokenLens>,
    /// What was last asked of the lens, so that a failure is not asked for again and again.
    pub asked: Option<Range<usize>>,
}

#[derive(Default)]
pub struct BenchmarkView {
    pub sweep: Option<Sweep>,
    pub charts: Vec<Chart>,
    pub saved: Vec<PathBuf>,
    pub export_name: String,
    pub typed_run: String,
    pub notice: String,
}

#[derive(Default)]
pub struct ModelView {
    pub described: Option<Box<(LoadOptions, Machine, ModelReport)>>,
    pub has_asked: bool,
    pub typed: String,
    pub context: usize,
    /// For each head's depth, its held-out agreement against minutes.
    pub curves: BTreeMap<usize, Vec<Mark>>,
}

#[derive(Default)]
pub struct ServeView {
    pub address: Option<SocketAddr>,
    /// By number: the prompt, the reply, and whether it has ended.
    pub requests: BTreeMap<u64, (String, ReplyView, bool)>,
    pub trials: Vec<(Side, Trial)>,
    pub tuned: Option<Box<Tuned>>,
}

impl Tab {
    pub const ALL: [Self; 5] = [Self::Run, Self::Layers, Self::Benchmark, Self::Model, Self::Serve];
}

impl State {
    /// The unseen timing of the full model gives way to the user too.
    pub fn can_start(&self) -> bool {
        let timing_unseen = self.run.running.is_some_and(|side| !self.run.shown.contains(&side));
        matches!(self.activity, Activity::Idle | Activity::Looking) || timing_unseen
    }

    /// The last turn joins the chat, unless it is the one being asked again.
    pub fn begin_turn(&mut self, prompt: String) {
        self.run.end_replay();
        let last = std::mem::replace(&mut self.run, RunView { prompt, ..RunView::default() });
        if last.prompt != self.run.prompt && last.recorded.is_none() && !last.main().text.is_empty()
        {
            self.chat.push([last.prompt.clone(), last.main().answer().to_owned()]);
        }
    }

    pub fn begin(&mut self, task: &Task) {
        (self.progress, self.run.running, self.serve.address) = (None, None, None);
        self.activity = match task {
            Task::Load | Task::FetchDraftModel => {
                (self.run, self.chat, self.about, self.serve) = Default::default();
                Activity::Loading
            }
            Task::Generate(run) => {
                self.run.shown = match (run.compare, run.request.drafting) {
                    (true, _) => vec![Side::EarlyExit, Side::Full],
                    (false, Some(_)) => vec![Side::EarlyExit],
                    (false, None) => vec![Side::Full],
                };
                Activity::Generating
            }
            Task::Read { wanted, .. } => {
                self.run.asked = Some(wanted.clone());
                Activity::Looking
            }
            Task::Describe => {
                self.about.has_asked = true;
                Activity::Looking
            }
            Task::Benchmark(_) => Activity::Benchmarking,
            // The reply on show was drafted by the heads that are about to be replaced.
            Task::Train(_) | Task::Shortlist => {
                (self.run, self.chat, self.about.curves) = Default::default();
                Activity::Training
            }
            Task::Serve(..) => {
                self.serve.requests.clear();
                Activity::Serving
            }
            Task::Tune(..) => {
                (self.serve.trials, self.serve.tuned) = Default::default();
                Activity::Tuning
            }
        };
        if self.activity != Activity::Looking {
            (self.error, self.stopped) = (None, false);
        }
    }

    pub fn apply(&mut self, update: Update) {
        match update {
            Update::Listings(listings) => self.listings = listings,
            Update::Progress(progress) => {
                if let Some((depth, agreement)) = progress.agreement {
                    let (curve, minutes) =
                        (self.about.curves.entry(depth).or_default(), progress.done as f64 / 60.0);
                    curve.pop_if(|last| last.x == minutes);
                    curve.push(Mark::at(minutes, agreement.into()));
                }
                self.progress = Some(progress);
            }
            Update::Model(model) => {
                self.model = model.map(|model| *model);
                self.progress = None;
            }
            Update::Started(side) => {
                self.run.running = Some(side);
                if let Some(model) = &self.model {
                    (self.run.layers, self.run.head_depths) =
                        (model.layers, model.head_depths.clone());
                }
            }
            Update::Event(side, seconds, event) => self.run.side_mut(side).apply(seconds, event),
            Update::Finished(side, reply) => self.run.side_mut(side).finish(Some(reply)),
            Update::Lenses(first, lenses) => self.run.lenses.extend((first..).zip(lenses)),
            Update::Swept(sweep) => self.benchmark.show(*sweep),
            Update::Saved(path) => self.benchmark.notice = format!("Saved as {}", path.display()),
            Update::Described(described) => {
                self.about.context = described.2.plan.as_ref().map_or(0, |plan| plan.context);
                (self.about.described, self.error) = (Some(described), None);
            }
            Update::Listening(address) => self.serve.address = Some(address),
            Update::Traffic(traffic) => self.serve.apply(traffic),
            Update::Trial(side, trial) => self.serve.trials.push((side, trial)),
            Update::Tuned(tuned) => self.serve.tuned = Some(tuned),
            Update::Ended(outcome) => {
                match outcome {
                    Ok(()) => {}
                    Err(Error::Cancelled) => self.stopped |= self.activity != Activity::Looking,
                    Err(error) => self.error = Some(error),
                }
                (self.activity, self.progress, self.run.running, self.serve.address) =
                    Default::default();
            }
        }
    }

    /// Whether the lens may be asked for these tokens now. A timed run is never disturbed.
    pub fn may_read(&self, wanted: &Range<usize>) -> bool {
        let run = &self.run;
        let is_own_and_over =
            run.recorded.is_none() && run.replay.is_none() && run.main().finished.is_some();
        self.activity == Activity::Idle
            && self.model.is_some()
            && is_own_and_over
            && run.asked.as_ref() != Some(wanted)
    }
}

impl RunView {
    pub fn side(&self, side: Side) -> &ReplyView {
        if side == Side::Full { &self.full } else { &self.early_exit }
    }

    pub fn side_mut(&mut self, side: Side) -> &mut ReplyView {
        if side == Side::Full { &mut self.full } else { &mut self.early_exit }
    }

    /// Early exit's reply, unless that is switched off.
    pub fn main(&self) -> &ReplyView {
        self.side(self.shown.first().copied().unwrap_or(Side::EarlyExit))
    }

    pub fn move_pin(&mut self, step: isize) {
        let last = self.main().tokens.len().checked_sub(1);
        self.pinned = last.map(|last| {
            self.pinned.map_or(0, |pinned| pinned.saturating_add_signed(step)).min(last)
        });
        self.follow_pin = true;
    }
}

impl BenchmarkView {
    pub fn show(&mut self, sweep: Sweep) {
        let date: String = sweep
            .setup
            .date
            .chars()
            .map(|letter| if letter.is_ascii_digit() { letter } else { '-' })
            .collect();
        (self.export_name, self.notice) = (format!("~/dssd-{date}"), String::new());
        (self.charts, self.sweep) = (charts::of_sweep(&sweep), Some(sweep));
    }
}

impl ServeView {
    fn apply(&mut self, traffic: Traffic) {
        match traffic {
            Traffic::Started { id, prompt } => {
                self.requests.insert(id, (prompt, ReplyView::default(), false));
                if self.requests.len() > REQUESTS_SHOWN {
                    let ended =
                        self.requests.iter().find(|(_, request)| request.2).map(|(id, _)| *id);
                    self.requests.remove(&ended.unwrap_or(id));
                }
            }
            Traffic::Event(id, event) => self
                .requests
                .get_mut(&id)
                .into_iter()
                .for_each(|request| request.1.apply(0.0, event.clone())),
            Traffic::Ready(..) | Traffic::Refused { .. } => {}
            Traffic::Ended(id, _) => {
                if let Some((_, reply, has_ended)) = self.requests.get_mut(&id) {
                    reply.finish(None);
                    *has_ended = true;
                }
            }
        }
    }

    pub fn is_quiet(&self) -> bool {
        self.address.is_some() && self.requests.values().all(|request| request.2)
    }
}
