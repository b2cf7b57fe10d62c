//! The window. Views draw from [`State`] and return an [`Action`]; the worker thread does the rest.

mod chips;
mod recap;
mod run_tab;
mod settings;
mod shelf;
mod side_panel;
mod state;
#[cfg(test)]
mod tests;
mod theme;
mod worker;

use std::time::Duration;

use egui::{Key, Modifiers};

use self::settings::Settings;
use self::state::{Activity, State};
use self::worker::{Task, Worker};
use crate::engine::LoadOptions;
use crate::error::{Error, Result};
use crate::hub::Hub;

/// While a job runs. Drawing faster would take time from the decoding that is being measured.
const REPAINT_EVERY: Duration = Duration::from_millis(60);

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Load,
    Generate,
    Train,
    Stop,
}

struct App {
    settings: Settings,
    state: State,
    worker: Worker,
    /// An input method is in the middle of a word, and owns Enter and Escape.
    composing: bool,
}

/// `flags` lays the command line over the model settings that were saved.
pub fn open(flags: impl FnOnce(LoadOptions) -> LoadOptions) -> Result<()> {
    let viewport = egui::ViewportBuilder::default()
        .with_title("dssd: early exit against the full model")
        .with_app_id("dssd")
        .with_inner_size([1200.0, 760.0])
        .with_min_inner_size([1000.0, 700.0]);
    let options = eframe::NativeOptions { viewport, ..Default::default() };
    let create = |creation: &eframe::CreationContext| -> Result<Box<dyn eframe::App>, _> {
        let mut settings =
            Settings::from_json(creation.storage.and_then(|saved| saved.get_string(settings::KEY)));
        settings.load = flags(settings.load);
        Ok(Box::new(App::new(&creation.egui_ctx, settings, Hub::from_env())))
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
    fn new(context: &egui::Context, settings: Settings, hub: Hub) -> Self {
        theme::install(context);
        let mut app = Self {
            settings,
            state: State::default(),
            worker: Worker::spawn(hub),
            composing: false,
        };
        app.act(Action::Load);
        app
    }

    fn act(&mut self, action: Action) {
        let task = match action {
            Action::Stop => return self.worker.stop(),
            Action::Load => Task::Load,
            Action::Train => Task::Train,
            Action::Generate if !self.state.can_generate() => return,
            Action::Generate => Task::Generate(self.settings.run()),
        };
        self.state.begin(&task);
        self.worker.start(self.settings.load.clone(), task);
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
            (self.state.activity == Activity::Generating && input.key_pressed(Key::Escape))
                .then_some(Action::Stop)
        }
    }
}

impl eframe::App for App {
    fn ui(&mut self, ui: &mut egui::Ui, _: &mut eframe::Frame) {
        for update in self.worker.updates() {
            self.state.apply(update);
        }
        let shortcut = ui.input_mut(|input| self.shortcut(input));
        let side = egui::Panel::left("settings")
            .resizable(false)
            .exact_size(300.0)
            .frame(theme::side_frame(ui));
        let from_side =
            side.show(ui, |ui| side_panel::show(ui, &mut self.settings, &mut self.state)).inner;
        let centre = egui::CentralPanel::default().frame(theme::main_frame(ui));
        let from_centre =
            centre.show(ui, |ui| run_tab::show(ui, &mut self.settings, &mut self.state)).inner;
        if let Some(action) = shortcut.or(from_side).or(from_centre) {
            self.act(action);
        }
        if self.state.activity != Activity::Idle {
            ui.ctx().request_repaint_after(REPAINT_EVERY);
        }
    }

    fn save(&mut self, storage: &mut dyn eframe::Storage) {
        storage.set_string(settings::KEY, self.settings.to_json());
    }
}
