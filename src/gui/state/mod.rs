//! What the window knows, built up from the worker's updates. Views draw from it.

pub mod server;

use std::collections::BTreeMap;
use std::path::PathBuf;

use self::server::ServerState;
use crate::base::error::Error;
use crate::base::watch::Progress;
use crate::bench::sweep::Sweep;
use crate::decode::Source;
use crate::gui::chat::{Conversation, CopyId, Summary, TurnView};
use crate::gui::files::Export;
use crate::gui::reply::Chat;
use crate::gui::settings::Settings;
use crate::gui::worker::{Description, Listing, ModelInfo, Task, Update};
use crate::load::LoadOptions;
use crate::report::charts::{self, Chart, Mark};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Activity {
    #[default]
    Idle,
    Loading,
    Replying,
    /// Something that a view asked for by itself, and that gives way to the user.
    Looking,
    /// These two start by themselves as well.
    MakingHeads,
    Previewing,
    Benchmarking,
    Training,
    Serving,
    Tuning,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub enum Tab {
    #[default]
    Chat,
    Layers,
    Benchmark,
    Model,
    Serve,
}

/// A page of the drawer under the chat.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Drawer {
    Inspector,
    Timeline,
    Figures,
}

/// Whether the window should make quick heads for a model that has none.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum QuickHeads {
    #[default]
    Unasked,
    Wanted,
    Declined,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Field {
    Composer,
    Search,
    Dialog,
    Editor,
    SavedRun,
    OtherModel,
}

#[derive(Clone, Copy)]
pub enum Banner {
    Error,
    SettingsProblem,
    Notice,
    ModelNotes,
}

pub enum Dialog {
    Keys,
    /// `folder` holds the files of a folder that was chosen.
    Models {
        typed: String,
        folder: Vec<Listing>,
    },
    Export {
        what: Export,
        typed: String,
    },
    Replace {
        what: Export,
        path: PathBuf,
    },
    RenameChat {
        path: PathBuf,
        title: String,
    },
    DeleteChat(Summary),
}

/// A line of news above the tab, until it is closed.
pub struct Notice {
    pub text: String,
    /// The open chat as it was before.
    pub undo: Option<(CopyId, Chat)>,
}

#[derive(Default)]
pub struct State {
    pub settings: Settings,
    pub activity: Activity,
    pub progress: Option<Progress>,
    pub error: Option<Error>,
    /// It has a banner of its own, which outlasts the jobs that clear `error`.
    pub settings_problem: Option<Error>,
    pub notice: Option<Notice>,

    pub listings: Vec<Listing>,
    pub model: Option<ModelInfo>,
    /// The model that was last asked for, with any changes that wait for Apply.
    pub wanted: LoadOptions,
    pub has_read_notes: bool,
    pub quick_heads: QuickHeads,
    /// The last reply is tinted as the slider's level would have it.
    pub is_previewing: bool,

    pub tab: Tab,
    pub drawer: Option<Drawer>,
    pub dialog: Option<Dialog>,
    pub shows_settings: bool,
    /// It takes the keyboard when it is next drawn.
    pub focus: Option<Field>,
    /// An input method is in the middle of a word, and owns Enter and Escape.
    pub is_composing: bool,
    pub highlight: Option<Source>,

    pub chats: Chats,
    pub benchmark: BenchmarkView,
    pub about: ModelView,
    pub serve: ServerState,
}

#[derive(Default)]
pub struct Chats {
    pub open: Conversation,
    /// Those that the user has left while they had work under way.
    pub others: Vec<Conversation>,
    pub list: Vec<Summary>,
    pub query: String,
    /// The query that `list` answers. Absent if the list must be read again.
    pub listed: Option<String>,
}

#[derive(Default)]
pub struct BenchmarkView {
    pub sweep: Option<Sweep>,
    pub charts: Vec<Chart>,
    pub saved: Vec<PathBuf>,
    pub typed_run: String,
}

#[derive(Default)]
pub struct ModelView {
    pub description: Option<Box<Description>>,
    pub has_asked: bool,
    pub typed: String,
    pub context: usize,
    /// For each head's depth, its held-out agreement against minutes.
    pub curves: BTreeMap<usize, Vec<Mark>>,
}

impl Tab {
    pub const ALL: [Self; 5] =
        [Self::Chat, Self::Layers, Self::Benchmark, Self::Model, Self::Serve];
}

impl Dialog {
    pub fn models(folder: Vec<Listing>) -> Self {
        Self::Models { typed: String::new(), folder }
    }
}

impl Chats {
    pub fn all(&mut self) -> impl Iterator<Item = &mut Conversation> {
        [&mut self.open].into_iter().chain(&mut self.others)
    }

    /// The model works for one at a time.
    pub fn running(&mut self) -> Option<&mut Conversation> {
        self.all().find(|conversation| conversation.running.is_some())
    }
}

impl State {
    pub fn can_start(&self) -> bool {
        use Activity::*;
        matches!(self.activity, Idle | Looking | MakingHeads | Previewing)
    }

    /// A reply or a load gives way to another model, but a long job does not.
    pub fn can_change_model(&self) -> bool {
        self.can_start() || matches!(self.activity, Activity::Loading | Activity::Replying)
    }

    /// A batch that is shared with the server's clients cannot be timed.
    pub fn can_compare(&self) -> bool {
        let open = &self.chats.open;
        self.activity != Activity::Serving && !open.is_busy() && open.recorded.is_none()
    }

    /// What a task runs on, which is loaded first if it has to be.
    pub fn options(&self) -> LoadOptions {
        self.model.as_ref().map_or(&self.wanted, |model| &model.options).clone()
    }

    pub fn notify(&mut self, text: impl Into<String>) {
        self.notice = Some(Notice { text: text.into(), undo: None });
    }

    pub fn go_to(&mut self, tab: Tab) {
        self.tab = tab;
        self.focus = (tab == Tab::Chat).then_some(Field::Composer);
    }

    pub fn open_dialog(&mut self, dialog: Dialog) {
        (self.dialog, self.focus) = (Some(dialog), Some(Field::Dialog));
    }

    /// Absent for a field that is not on show.
    pub fn text_mut(&mut self, field: Field) -> Option<&mut String> {
        match field {
            // Its text is one of the settings.
            Field::Composer => None,
            Field::Search => Some(&mut self.chats.query),
            Field::Editor => self.chats.open.editing.as_mut().map(|editing| &mut editing.text),
            Field::SavedRun => Some(&mut self.benchmark.typed_run),
            Field::OtherModel => Some(&mut self.about.typed),
            Field::Dialog => match self.dialog.as_mut()? {
                Dialog::Models { typed, .. } | Dialog::Export { typed, .. } => Some(typed),
                Dialog::RenameChat { title, .. } => Some(title),
                _ => None,
            },
        }
    }

    pub fn begin(&mut self, task: &Task) {
        self.end_job(None);
        self.activity = match task {
            Task::Reply(_) => Activity::Replying,
            Task::Read { wanted, .. } => {
                self.chats.open.inspection.asked = Some(wanted.clone());
                Activity::Looking
            }
            Task::Describe => {
                self.about.has_asked = true;
                Activity::Looking
            }
            Task::MakeQuickHeads => Activity::MakingHeads,
            Task::Preview { .. } => Activity::Previewing,
            Task::Benchmark(_) => Activity::Benchmarking,
            Task::Train(_) | Task::Shortlist => {
                self.about.curves.clear();
                Activity::Training
            }
            Task::Serve(..) => Activity::Serving,
            Task::Tune(..) => {
                (self.serve.trials, self.serve.tuned) = Default::default();
                Activity::Tuning
            }
            _ => Activity::Loading,
        };
        // Work that starts by itself must not hide an error.
        if !self.can_start() {
            self.error = None;
        }
    }

    /// A failed reply keeps its error beside its turn.
    fn end_job(&mut self, failure: Option<Error>) {
        let is_reply = self.activity == Activity::Replying;
        match (self.chats.running(), failure) {
            (Some(conversation), failure) if is_reply => conversation.end(failure),
            (conversation, failure) => {
                conversation.into_iter().for_each(|served| served.end(None));
                self.error = failure.or(self.error.take());
            }
        }
        (self.activity, self.progress) = (Activity::Idle, None);
        self.serve.close();
    }

    pub fn apply(&mut self, update: Update) {
        let failure = |outcome: Result<(), Error>| {
            outcome.err().filter(|error| !matches!(error, Error::Cancelled))
        };
        match update {
            Update::Listings(listings) => self.listings = listings,
            Update::FolderOfModels(files) => self.open_dialog(Dialog::models(files)),
            Update::Progress(progress) => self.show_progress(progress),
            Update::Model(model) => self.change_model(model.map(|model| *model)),
            Update::Reply(update) => {
                if let Some(conversation) = self.chats.running() {
                    conversation.hear(update);
                }
            }
            Update::Lenses(first, lenses) => {
                let inspection = &mut self.chats.open.inspection;
                // The user may have moved on to another reply.
                if inspection.asked == Some(first..first + lenses.len()) {
                    inspection.lenses.extend((first..).zip(lenses));
                }
            }
            Update::Previewed(preview) => {
                let replies = self.chats.open.turns.iter_mut().filter_map(TurnView::own_mut);
                // The user may have moved on to another reply.
                if let Some(last) = replies.last().filter(|last| last.ids() == preview.tokens) {
                    last.preview = Some(*preview);
                }
            }
            Update::Swept(sweep) => self.benchmark.show(*sweep),
            Update::Notice(text) => self.notify(text),
            Update::Saved(path) => self.benchmark.saved.insert(0, path),
            Update::Described(description) => {
                self.about.context =
                    description.report.plan.as_ref().map_or(0, |plan| plan.context);
                self.about.description = Some(description);
            }
            Update::Listening(address) => self.serve.address = Some(address),
            Update::Traffic(traffic) => self.serve.hear(traffic, self.model.as_ref()),
            Update::Trial(side, trial) => self.serve.trials.push((side, trial)),
            Update::Tuned(tuned) => self.serve.tuned = Some(tuned),
            Update::ServedReplyEnded(outcome) => {
                if let Some(conversation) = self.chats.running() {
                    conversation.end(failure(outcome));
                }
            }
            Update::Ended(outcome) => {
                if let (Activity::Loading | Activity::Training, Some(model)) =
                    (self.activity, &self.model)
                {
                    self.wanted = model.options.clone();
                }
                self.end_job(failure(outcome));
            }
            Update::Crashed => self.end_job(None),
        }
    }

    fn show_progress(&mut self, progress: Progress) {
        if let Some((depth, agreement)) = progress.agreement {
            let curve = self.about.curves.entry(depth).or_default();
            let minutes = progress.done as f64 / 60.0;
            curve.pop_if(|last| last.x == minutes);
            curve.push(Mark::at(minutes, agreement.into()));
        }
        self.progress = Some(progress);
    }

    /// Timings, readings and plans of one model say nothing about another, or about other heads.
    fn change_model(&mut self, model: Option<ModelInfo>) {
        let (old, new) = (self.model.as_ref(), model.as_ref());
        let is_same = old.map(|own| &own.options) == new.map(|own| &own.options);
        let has_same_heads = old.zip(new).is_some_and(|(old, new)| {
            (&old.heads_in_use, &old.calibration) == (&new.heads_in_use, &new.calibration)
        });
        if old.map(|own| &own.author.model) != new.map(|own| &own.author.model) {
            self.about.curves.clear();
        }
        if !is_same {
            (self.serve.trials, self.serve.tuned) = Default::default();
            self.has_read_notes = false;
            self.chats.all().flat_map(|own| &mut own.turns).for_each(|turn| turn.run = None);
        }
        if !is_same || new.is_some() && !has_same_heads {
            (self.about.description, self.about.has_asked) = (None, false);
            for conversation in self.chats.all() {
                conversation.inspection.lenses.clear();
                conversation.inspection.asked = None;
                let replies = conversation.turns.iter_mut().filter_map(TurnView::own_mut);
                replies.for_each(|reply| reply.preview = None);
            }
        }
        self.model = model;
    }

    /// Tints the last reply for this level while previewing, and leaves every other as it ran.
    pub fn preview_at(&mut self, accuracy: f32) {
        let model = self.model.as_ref().filter(|_| self.is_previewing);
        let mut level = model.and_then(|model| model.calibration.nearest(accuracy));
        for reply in self.chats.open.turns.iter_mut().rev().filter_map(TurnView::own_mut) {
            let shown = reply.preview.as_ref().zip(level.take());
            reply.previewed = shown.map(|(preview, level)| preview.at(&level.thresholds));
        }
    }

    /// Why the last reply cannot be previewed, if it cannot.
    pub fn preview_obstacle(&self) -> Option<String> {
        let open = &self.chats.open;
        let Some(answer) = open.last_reply().map(|reply| &reply.answer) else {
            return Some(
                "Send a message, and the slider will preview each level on its reply.".into(),
            );
        };
        let model =
            self.model.as_ref().filter(|own| own.author.fingerprint == answer.author.fingerprint);
        if open.recorded.is_some() || answer.tokens.is_empty() {
            Some("A preview needs a reply that the model wrote here.".into())
        } else if model.is_none() {
            Some(format!("Load {} to preview its reply.", answer.author.model))
        } else {
            None
        }
    }

    /// Why the inspected reply cannot be read through the lens, if it cannot.
    pub fn lens_obstacle(&self) -> Option<String> {
        let conversation = &self.chats.open;
        let author = &conversation.inspected()?.answer.author;
        let is_loaded =
            self.model.as_ref().is_some_and(|model| model.author.fingerprint == author.fingerprint);
        let is_playing = conversation.turns.iter().any(|turn| turn.replay.is_some());
        if conversation.recorded.is_some() {
            Some("A recording holds only what happened in its run.".into())
        } else if !is_loaded {
            Some(format!("Load {} to read this reply again.", author.model))
        } else if !self.can_start() || is_playing {
            Some("It is read once the work under way has ended.".into())
        } else {
            None
        }
    }

    /// A timed run is never disturbed, and what has failed is not asked for again.
    pub fn may_read(&self, wanted: &std::ops::Range<usize>) -> bool {
        matches!(self.activity, Activity::Idle | Activity::MakingHeads)
            && self.lens_obstacle().is_none()
            && self.chats.open.inspection.asked.as_ref() != Some(wanted)
    }
}

impl BenchmarkView {
    pub fn show(&mut self, sweep: Sweep) {
        (self.charts, self.sweep) = (charts::of_sweep(&sweep), Some(sweep));
    }
}
