//! The window. Views draw from [`State`] and return an [`Action`]; the worker thread does the rest.

mod actions;
mod model_list;
mod plot;
mod replay;
mod reply_view;
mod settings;
mod side_panel;
mod state;
mod tabs;
mod tasks;
#[cfg(test)]
mod tests;
mod theme;
mod worker;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use egui::{Key, Modifiers, RichText, ScrollArea, Ui};

use self::actions::Action;
use self::settings::Settings;
use self::state::{Activity, State, Tab};
use self::worker::Worker;
use crate::base::error::{Error, Result};
use crate::bench::recording::Recording;
use crate::engine::LoadOptions;
use crate::hub::Hub;

/// While a job runs. Drawing faster would take time from the decoding that is being measured.
const REPAINT_EVERY: Duration = Duration::from_millis(60);
/// While a long measurement runs, which shows only its progress.
const REPAINT_RARELY: Duration = Duration::from_millis(500);
const REPLAY_FRAME: Duration = Duration::from_millis(30);

struct App {
    settings: Settings,
    state: State,
    worker: Worker,
    /// Where runs and heads are kept.
    home: Option<PathBuf>,
    /// An input method is in the middle of a word, and owns Enter and Escape.
    composing: bool,
}

/// `flags` lays the command line over the model settings that were saved.
pub fn open(flags: impl FnOnce(LoadOptions) -> LoadOptions, replay: Option<&Path>) -> Result<()> {
    let recording = replay.map(Recording::open).transpose()?;
    let viewport = egui::ViewportBuilder::default()
        .with_title("dssd: early exit against the full model")
        .with_app_id("dssd")
        .with_icon(
            eframe::icon_data::from_png_bytes(include_bytes!("../../assets/dssd.png"))
                .unwrap_or_default(),
        )
        .with_inner_size([1200.0, 760.0])
        .with_min_inner_size([1000.0, 700.0]);
    let options = eframe::NativeOptions { viewport, ..Default::default() };
    let create = |creation: &eframe::CreationContext| -> Result<Box<dyn eframe::App>, _> {
        let mut settings =
            Settings::from_json(creation.storage.and_then(|saved| saved.get_string(settings::KEY)));
        settings.load = flags(settings.load);
        let hub = Hub::from_env();
        let home = hub.data_home.clone();
        let mut app = App::new(&creation.egui_ctx, settings, hub, home);
        recording.into_iter().for_each(|recording| app.state.run.play_recording(recording));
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

impl App {
    fn new(
        context: &egui::Context,
        settings: Settings,
        mut hub: Hub,
        home: Option<PathBuf>,
    ) -> Self {
        hub.data_home.clone_from(&home);
        theme::install(context);
        let worker = Worker::spawn(hub, context.clone());
        let mut app = Self { settings, state: State::default(), worker, home, composing: false };
        app.list_saved_runs();
        app.act(Action::Load);
        app
    }

    fn shortcut(&mut self, input: &mut egui::InputState) -> Option<Action> {
        let was_composing = self.composing;
        for event in &input.events {
            if let egui::Event::Ime(ime) = event {
                self.composing =
                    matches!(ime, egui::ImeEvent::Preedit { text, .. } if !text.is_empty());
            }
        }
        if was_composing || self.composing {
            None
        } else if input.consume_key(Modifiers::COMMAND, Key::Enter) {
            Some(Action::Generate)
        } else {
            // Escape also closes menus, so it stops only a reply, never a download or training.
            ((self.state.activity == Activity::Generating || self.state.run.replay.is_some())
                && input.key_pressed(Key::Escape))
            .then_some(Action::Stop)
        }
    }

    fn tabs(&mut self, ui: &mut Ui) -> Option<Action> {
        let Self { settings, state, .. } = self;
        ui.horizontal(|ui| {
            for tab in Tab::ALL {
                ui.selectable_value(
                    &mut state.tab,
                    tab,
                    RichText::new(format!("{tab:?}")).size(16.0),
                );
            }
        });
        ui.separator();
        let remedy = state.error.as_ref().and_then(|error| error_card(ui, error));
        let action = match state.tab {
            Tab::Run => tabs::run::show(ui, settings, state),
            Tab::Layers => tabs::layers::show(ui, settings, state),
            Tab::Benchmark => tabs::benchmark::show(ui, settings, state),
            Tab::Model => tabs::model::show(ui, settings, state),
            Tab::Serve => tabs::serve::show(ui, settings, state),
        };
        remedy.or(action)
    }

    /// An idle window is not repainted at all.
    fn repaint_delay(&self) -> Option<Duration> {
        match self.state.activity {
            _ if self.state.run.replay.is_some() => Some(REPLAY_FRAME),
            Activity::Idle => None,
            Activity::Serving if self.state.serve.is_quiet() => None,
            Activity::Benchmarking | Activity::Training | Activity::Tuning => Some(REPAINT_RARELY),
            _ => Some(REPAINT_EVERY),
        }
    }
}

fn error_card(ui: &mut Ui, error: &Error) -> Option<Action> {
    let card = theme::card(ui).stroke((1.0, ui.visuals().error_fg_color)).show(ui, |ui| {
        ui.take_available_width();
        ScrollArea::vertical()
            .id_salt("error")
            .max_height(72.0)
            .show(ui, |ui| ui.label(format!("Error: {error}")));
        matches!(error, Error::Gpu(_)) && ui.button("Use the CPU").clicked()
    });
    card.inner.then_some(Action::UseCpu)
}

impl eframe::App for App {
    /// This runs for a hidden window too, so a server's updates never pile up.
    fn logic(&mut self, _: &egui::Context, _: &mut eframe::Frame) {
        for update in self.worker.updates() {
            self.hear(update);
        }
    }

    fn ui(&mut self, ui: &mut Ui, _: &mut eframe::Frame) {
        let start = Instant::now();
        self.state.run.advance_replay(ui.input(|input| input.time));
        let shortcut = ui.input_mut(|input| self.shortcut(input));
        let side = egui::Panel::left("settings")
            .resizable(false)
            .exact_size(300.0)
            .frame(theme::side_frame(ui));
        let from_side =
            side.show(ui, |ui| side_panel::show(ui, &mut self.settings, &mut self.state)).inner;
        let from_centre = egui::CentralPanel::default()
            .frame(theme::main_frame(ui))
            .show(ui, |ui| self.tabs(ui))
            .inner;
        if let Some(action) = shortcut.or(from_side).or(from_centre) {
            self.act(action);
            ui.ctx().request_repaint();
        }
        self.repaint_delay().into_iter().for_each(|delay| ui.ctx().request_repaint_after(delay));
        self.state.layout_time = start.elapsed();
    }

    fn save(&mut self, storage: &mut dyn eframe::Storage) {
        storage.set_string(settings::KEY, self.settings.to_json());
    }
}
