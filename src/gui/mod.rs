//! The window. Views draw from the state and return actions, which the app carries out. One thread runs
//! the engine, and another keeps the chats.

// A module imports only from those listed above it.
mod theme;

mod reply;

#[cfg(any(test, feature = "frame-times"))]
mod sample_chat;

mod figures;

mod widgets;

mod files;

mod worker;

mod settings;

mod chat;

mod state;

mod action;

mod views;

mod app;

#[cfg(feature = "frame-times")]
mod frame_time;

#[cfg(test)]
mod tests;

use std::path::Path;

use eframe::glow::{self, HasContext};

use self::action::Action;
use self::app::{App, REPAINT_IN_SOFTWARE};
use self::chat::Conversation;
#[cfg(any(test, fuzzing))]
pub use self::chat::{read_chat, read_recording};
#[cfg(feature = "frame-times")]
pub use self::frame_time::time_frames;
use crate::base::error::{Error, Result};
use crate::bench::recording::Recording;
use crate::hub::Hub;
use crate::load::LoadOptions;

/// `flags` lays the command line over the model settings that were saved.
pub fn open(flags: impl Fn(LoadOptions) -> LoadOptions, replay: Option<&Path>) -> Result<()> {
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
        home.map(|home| settings::file::open(home, eframe_file.as_deref())).unwrap_or_default();
    let persistence_path = home.map(|home| home.join(settings::file::WINDOW_FILE));
    let options = eframe::NativeOptions { viewport, persistence_path, ..Default::default() };
    let create = |creation: &eframe::CreationContext| -> Result<Box<dyn eframe::App>, _> {
        let mut app = App::new(&creation.egui_ctx, opened.settings, hub);
        if creation.gl.as_deref().is_some_and(draws_in_software) {
            app.busy_frame = REPAINT_IN_SOFTWARE;
        }
        // The flags may name another model, which has a precision of its own.
        let saved = app.state.settings.load.clone();
        let precision = app.state.settings.precision_of(&app::absolute(flags(saved.clone())).model);
        app.act(Action::Load(flags(LoadOptions { precision, ..saved })));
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
