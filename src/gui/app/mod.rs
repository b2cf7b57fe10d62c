//! The program behind the window. It owns the state, carries out the views' actions, and hears the
//! other threads.

mod act;
mod asking;
mod attachments;
mod chat;
mod export;
mod heads;
mod models;
mod reading;
mod saving;
mod view;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use egui::{Event, Ui};

pub use self::models::absolute;
use crate::engine::prompt_cache::PromptCache;
use crate::gui::action::Action;
use crate::gui::chat::{Conversation, Store};
use crate::gui::files::Picker;
use crate::gui::settings::Settings;
use crate::gui::state::{Activity, Field, State};
use crate::gui::theme;
use crate::gui::views;
use crate::gui::worker::{Errands, Worker};
use crate::hub::Hub;

/// While a job runs. Drawing faster would take time from the decoding that is being measured.
const REPAINT_EVERY: Duration = Duration::from_millis(60);
/// The same, where frames are drawn by the cores that decode.
pub const REPAINT_IN_SOFTWARE: Duration = Duration::from_millis(250);
/// While a long measurement runs, which shows only its progress.
const REPAINT_RARELY: Duration = Duration::from_millis(500);
const REPLAY_FRAME: Duration = Duration::from_millis(30);

pub struct App {
    /// The settings as they were last sent to be saved.
    saved_settings: Option<Settings>,
    settings_saved_at: Instant,
    pub state: State,
    pub worker: Worker,
    pub store: Store,
    pub errands: Errands,
    hub: Hub,
    prompt_cache: Arc<PromptCache>,
    picker: Picker,
    last_save: Instant,
    pub busy_frame: Duration,
}

/// Newest first, since they are named by date.
fn saved_runs(home: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(home.join("runs"))
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let mut runs: Vec<PathBuf> =
        paths.filter(|path| path.extension().is_some_and(|kind| kind == "json")).collect();
    runs.sort_by(|a, b| b.cmp(a));
    runs
}

impl App {
    pub fn new(context: &egui::Context, settings: Settings, hub: Hub) -> Self {
        theme::install(context);
        let mut state = State {
            wanted: settings.load.clone(),
            focus: Some(Field::Composer),
            settings,
            ..State::default()
        };
        state.benchmark.saved = hub.data_home.as_deref().map(saved_runs).unwrap_or_default();
        let folder = hub.cache_home.as_ref().map(|home| home.join("prompts"));
        let prompt_cache = Arc::new(PromptCache::new(folder, state.settings.cache_limit()));
        Self {
            saved_settings: None,
            settings_saved_at: Instant::now(),
            state,
            store: Store::spawn(
                hub.data_home.as_deref(),
                Arc::clone(&prompt_cache),
                context.clone(),
            ),
            worker: Worker::spawn(hub.clone(), Arc::clone(&prompt_cache), context.clone()),
            errands: Errands::new(context.clone()),
            hub,
            prompt_cache,
            picker: Picker::new(context.clone()),
            last_save: Instant::now(),
            busy_frame: REPAINT_EVERY,
        }
    }

    /// Takes in what the other threads have sent, and gives them what is due.
    pub fn exchange(&mut self) {
        for update in self.worker.updates() {
            self.hear(update);
        }
        for news in self.store.news() {
            self.hear_store(news);
        }
        for finding in self.errands.findings() {
            self.hear_finding(finding);
        }
        match self.picker.outcome() {
            Some((purpose, Some(path))) => self.act(Action::UseFile(purpose, path)),
            Some((_, None)) => self.state.notify(
                "No file was chosen. If no dialog appeared, type the path or drop the file on the window.",
            ),
            None => {}
        }
        self.save_chats(false);
        self.save_settings(false);
        self.start_waiting_reply();
        self.count_attachments();
        self.read_ahead();
        self.update_listings();
        self.start_work_on_heads();
        self.update_chat_list();
    }

    pub fn draw(&mut self, ui: &mut Ui) {
        if ui.input(|input| input.events.contains(&Event::WindowFocused(true))) {
            self.refresh_chats();
        }
        self.prepare_frame(ui.input(|input| input.time));
        let actions = views::show(ui, &self.state);
        self.state.chats.open.inspection.has_moved = false;
        for action in actions {
            self.act(action);
            ui.ctx().request_repaint();
        }
    }

    /// An idle window is not repainted at all.
    fn repaint_delay(&self) -> Option<Duration> {
        let chats = &self.state.chats;
        let has_served_reply =
            chats.open.running.is_some() || chats.others.iter().any(Conversation::is_busy);
        let until_saving = self.time_until_settings_are_saved();
        match self.state.activity {
            _ if chats.open.turns.iter().any(|turn| turn.replay.is_some()) => Some(REPLAY_FRAME),
            Activity::Idle => until_saving,
            Activity::Serving if self.state.serve.is_quiet() && !has_served_reply => until_saving,
            Activity::Benchmarking
            | Activity::Training
            | Activity::ReadingAhead
            | Activity::MakingHeads
            | Activity::Tuning => Some(REPAINT_RARELY),
            _ => Some(self.busy_frame),
        }
    }
}

impl eframe::App for App {
    /// This runs for a hidden window too, so its replies are saved and a server's news never piles up.
    fn logic(&mut self, context: &egui::Context, _: &mut eframe::Frame) {
        self.exchange();
        self.repaint_delay().into_iter().for_each(|delay| context.request_repaint_after(delay));
    }

    fn ui(&mut self, ui: &mut Ui, _: &mut eframe::Frame) {
        self.draw(ui);
        self.start_work_on_heads();
        self.update_chat_list();
        self.repaint_delay().into_iter().for_each(|delay| ui.ctx().request_repaint_after(delay));
    }

    fn auto_save_interval(&self) -> Duration {
        Duration::from_secs(5)
    }
}

/// A reply that is still running is saved as far as it has come.
impl Drop for App {
    fn drop(&mut self) {
        self.save_chats(true);
        self.save_settings(true);
        // The next launch reads again what could not be written.
        self.prompt_cache.flush().ok();
    }
}
