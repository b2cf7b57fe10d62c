//! What the window knows, built up from the worker's updates. Views draw from it.

mod jobs;
pub mod library;
pub mod server;

use std::collections::BTreeMap;
use std::path::PathBuf;

use self::library::Library;
use self::server::ServerState;
use crate::base::error::Error;
use crate::base::watch::Progress;
use crate::bench::sweep::Sweep;
use crate::decode::Source;
use crate::engine::prompt_cache::CacheUsage;
use crate::gui::chat::{Conversation, CopyId, Summary, TurnRequest, TurnView};
use crate::gui::files::Export;
use crate::gui::reply::{Chat, ReplyOptions};
use crate::gui::settings::Settings;
use crate::gui::worker::model_list::Listing;
use crate::gui::worker::{Description, ModelInfo};
use crate::hub::catalogue;
use crate::load::LoadOptions;
use crate::report::charts::{self, Chart, Mark};
use crate::text::document::Document;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Activity {
    #[default]
    Idle,
    Loading,
    Replying,
    /// Something that a view asked for by itself, and that gives way to the user.
    Looking,
    /// These three start by themselves as well.
    ReadingAhead,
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
    DeleteModel(Listing),
    NamePreset(String),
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

    pub library: Library,
    pub model: Option<ModelInfo>,
    /// The model that was last asked for, with any changes that wait for Apply.
    pub wanted: LoadOptions,
    pub last_load: Option<Load>,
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

    /// The files that are being read for the message.
    pub attaching: Vec<PathBuf>,
    /// What was last given to the model to read ahead.
    pub read_ahead: Option<Typed>,
    pub cache_usage: CacheUsage,
    /// Why the prompt cache could not be written.
    pub cache_problem: Option<Error>,

    pub chats: Chats,
    pub benchmark: BenchmarkView,
    pub about: ModelView,
    pub serve: ServerState,
}

/// A model that was asked to be loaded.
pub struct Load {
    pub model: String,
    /// The chat that takes it as its own once it is there.
    pub for_chat: Option<CopyId>,
}

/// All that the start of the open chat's next prompt depends on.
#[derive(PartialEq)]
pub struct Typed {
    pub chat: CopyId,
    pub updated: i64,
    pub system: Option<String>,
    pub thinking: bool,
    pub attachments: Vec<Document>,
    /// The message, without a word that may be half typed.
    pub settled: String,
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

impl Typed {
    /// Whether only the message's own text differs.
    pub fn starts_like(&self, other: &Self) -> bool {
        (self.chat, self.updated, self.thinking) == (other.chat, other.updated, other.thinking)
            && (&self.system, &self.attachments) == (&other.system, &other.attachments)
    }
}

impl Chats {
    pub fn all(&mut self) -> impl Iterator<Item = &mut Conversation> {
        [&mut self.open].into_iter().chain(&mut self.others)
    }

    pub fn get(&self, copy: CopyId) -> Option<&Conversation> {
        [&self.open].into_iter().chain(&self.others).find(|own| own.copy == copy)
    }

    /// The first that waits for the model, with what it asks.
    pub fn waiting(&mut self) -> Option<(&mut Conversation, TurnRequest)> {
        self.all().find_map(|own| own.waiting.map(|asked| (own, asked)))
    }

    /// The model works for one at a time.
    pub fn running(&mut self) -> Option<&mut Conversation> {
        self.all().find(|conversation| conversation.running.is_some())
    }
}

impl State {
    pub fn can_start(&self) -> bool {
        use Activity::*;
        matches!(self.activity, Idle | Looking | ReadingAhead | MakingHeads | Previewing)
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

    /// Until its first message, a chat has those for new chats.
    pub fn reply_options(&self) -> &ReplyOptions {
        self.chats.open.info.options.as_ref().unwrap_or(&self.settings.reply)
    }

    /// The settings as they hold for a chat and for the loaded model.
    pub fn settings_for(&self, conversation: &Conversation) -> Settings {
        let usable = self.settings.usable_with(self.model.as_ref());
        Settings { reply: conversation.info.options.clone().unwrap_or(usable.reply), ..usable }
    }

    /// A chat's own model, if it is not the one in use.
    pub fn other_model_of<'a>(&self, conversation: &'a Conversation) -> Option<&'a str> {
        let in_use = self.model.as_ref().map_or(&self.wanted.model, |model| &model.options.model);
        conversation
            .info
            .model
            .as_deref()
            .filter(|own| catalogue::canonical(own) != catalogue::canonical(in_use))
    }

    pub fn can_send(&self) -> bool {
        self.settings.has_message() && self.attaching.is_empty() && !self.chats.open.is_busy()
    }

    pub fn notify(&mut self, text: impl Into<String>) {
        self.notice = Some(Notice { text: text.into(), undo: None });
    }

    pub fn go_to(&mut self, tab: Tab) {
        self.tab = tab;
        self.focus = (tab == Tab::Chat).then_some(Field::Composer);
    }

    pub fn open_dialog(&mut self, dialog: Dialog) {
        self.library.is_stale |= matches!(dialog, Dialog::Models { .. });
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
                Dialog::RenameChat { title, .. } | Dialog::NamePreset(title) => Some(title),
                _ => None,
            },
        }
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
        matches!(self.activity, Activity::Idle | Activity::MakingHeads | Activity::ReadingAhead)
            && self.lens_obstacle().is_none()
            && self.chats.open.inspection.asked.as_ref() != Some(wanted)
    }
}

impl BenchmarkView {
    pub fn show(&mut self, sweep: Sweep) {
        (self.charts, self.sweep) = (charts::of_sweep(&sweep), Some(sweep));
    }
}
