//! The window. Views draw from [`State`] and send [`Action`]s. One thread runs the engine, and another
//! keeps the chats.

mod actions;
mod chat;
mod files;
#[cfg(feature = "frame-times")]
mod frame_time;
mod keys;
mod panels;
mod reply;
#[cfg(any(test, feature = "frame-times"))]
mod sample_chat;
mod server_state;
mod settings;
mod settings_file;
mod state;
mod tabs;
#[cfg(test)]
mod tests;
mod theme;
mod widgets;
mod worker;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use eframe::glow::{self, HasContext};
use egui::{CentralPanel, Event, Popup, Ui};

use self::actions::Action;
use self::chat::{Conversation, Store};
#[cfg(any(test, fuzzing))]
pub use self::chat::{read_chat, read_recording};
use self::files::{Browse, Picker};
#[cfg(feature = "frame-times")]
pub use self::frame_time::time_frames;
use self::settings::Settings;
use self::state::{Activity, Field, State};
use self::worker::Worker;
use crate::base::error::{Error, Result};
use crate::bench::recording::Recording;
use crate::hub::Hub;
use crate::load::LoadOptions;

/// While a job runs. Drawing faster would take time from the decoding that is being measured.
const REPAINT_EVERY: Duration = Duration::from_millis(60);
/// The same, where frames are drawn by the cores that decode.
const REPAINT_IN_SOFTWARE: Duration = Duration::from_millis(250);
/// While a long measurement runs, which shows only its progress.
const REPAINT_RARELY: Duration = Duration::from_millis(500);
const REPLAY_FRAME: Duration = Duration::from_millis(30);

struct App {
    settings: Settings,
    /// As they were last sent to be saved.
    saved_settings: Option<Settings>,
    settings_saved_at: Instant,
    state: State,
    worker: Worker,
    store: Store,
    picker: Picker,
    last_save: Instant,
    busy_frame: Duration,
}

/// `flags` lays the command line over the model settings that were saved.
pub fn open(flags: impl FnOnce(LoadOptions) -> LoadOptions, replay: Option<&Path>) -> Result<()> {
    let recording = replay.map(Recording::open).transpose()?;
    let icon = eframe::icon_data::from_png_bytes(include_bytes!("../../assets/dssd.png"));
    let viewport = egui::ViewportBuilder::default()
        .with_title("dssd")
        .with_app_id("dssd")
        .with_icon(icon.unwrap_or_default())
        .with_inner_size([1200.0, 800.0])
        .with_min_inner_size([1000.0, 700.0]);
    let hub = Hub::from_env();
    let home = hub.data_home.as_deref();
    let eframe_file = eframe::storage_dir("dssd").map(|folder| folder.join("app.ron"));
    let opened =
        home.map(|home| settings_file::open(home, eframe_file.as_deref())).unwrap_or_default();
    let persistence_path = home.map(|home| home.join(settings_file::WINDOW_FILE));
    let options = eframe::NativeOptions { viewport, persistence_path, ..Default::default() };
    let create = |creation: &eframe::CreationContext| -> Result<Box<dyn eframe::App>, _> {
        let mut app = App::new(&creation.egui_ctx, opened.settings, hub);
        if creation.gl.as_deref().is_some_and(draws_in_software) {
            app.busy_frame = REPAINT_IN_SOFTWARE;
        }
        app.act(Action::Load(flags(app.settings.load.clone())));
        app.state.settings_problem = opened.problem;
        if let Some(recording) = recording {
            app.show_chat(Conversation::of_recording(recording));
        }
        Ok(Box::new(app))
    };
    // winit panics when a system library that it loads at run time is missing.
    let run =
        std::panic::AssertUnwindSafe(|| eframe::run_native("dssd", options, Box::new(create)));
    let problem = match std::panic::catch_unwind(run) {
        Ok(Ok(())) => return Ok(()),
        // The error names a source file of winit's before the cause.
        Ok(Err(error)) => error
            .to_string()
            .rsplit(": ")
            .next()
            .unwrap_or_default()
            .trim_end_matches('.')
            .to_owned(),
        Err(_) => "see the message above".to_owned(),
    };
    Err(Error::Request(format!(
        "cannot open the window ({problem}). It needs a display and OpenGL. Without them, use \
         `dssd generate \"your prompt\"`."
    )))
}

fn draws_in_software(gl: &glow::Context) -> bool {
    // SAFETY: eframe keeps the context current while it creates the app.
    unsafe { gl.get_parameter_string(glow::RENDERER) }.contains("llvmpipe")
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
    fn new(context: &egui::Context, settings: Settings, hub: Hub) -> Self {
        theme::install(context);
        let mut state = State {
            wanted: settings.load.clone(),
            focus: Some(Field::Composer),
            ..State::default()
        };
        state.benchmark.saved = hub.data_home.as_deref().map(saved_runs).unwrap_or_default();
        Self {
            settings,
            saved_settings: None,
            settings_saved_at: Instant::now(),
            state,
            store: Store::spawn(hub.data_home.as_deref(), context.clone()),
            worker: Worker::spawn(hub, context.clone()),
            picker: Picker::new(context.clone()),
            last_save: Instant::now(),
            busy_frame: REPAINT_EVERY,
        }
    }

    /// Takes in what the other threads have sent, and gives them what is due.
    fn exchange(&mut self) {
        for update in self.worker.updates() {
            self.hear(update);
        }
        for news in self.store.news() {
            self.hear_store(news);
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
        self.start_work_on_heads();
        self.update_chat_list();
    }

    fn draw(&mut self, ui: &mut Ui) {
        if ui.input(|input| input.events.contains(&Event::WindowFocused(true))) {
            self.refresh_chats();
        }
        let Self { settings, state, .. } = self;
        let (mut actions, has_menu) = (Vec::new(), Popup::is_any_open(ui.ctx()));
        ui.input_mut(|input| {
            keys::read(input, has_menu, state, &mut actions);
            for path in input.raw.dropped_files.iter().map(|file| file.path()) {
                actions
                    .push(Action::UseFile(Browse::for_dropped(path, state.tab), path.to_owned()));
            }
            state.chats.open.turns.iter_mut().for_each(|turn| turn.advance_replay(input.time));
        });
        panels::show(ui, settings, state, &mut actions);
        let ground = egui::Frame::new().fill(ui.visuals().panel_fill);
        CentralPanel::default()
            .frame(ground)
            .show(ui, |ui| tabs::show(ui, settings, state, &mut actions));
        panels::show_overlays(ui, settings, state, &mut actions);
        widgets::ring_focus(ui);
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
    }
}
