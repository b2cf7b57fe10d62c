//! How to draft: the method, and the accuracy under it.

use egui::{Checkbox, RadioButton, Slider, Ui};

use crate::draft::calibration::{LEVELS, nearest_index};
use crate::gui::settings::{Method, Settings};
use crate::gui::state::{Activity, State};
use crate::gui::theme::semibold;
use crate::gui::widgets::{at_right, hint};
use crate::gui::worker::ModelInfo;

const METHODS: [(Method, &str, &str); 3] = [
    (
        Method::Fastest,
        "Fastest",
        "Exit heads, lookup and the draft model all draft, wherever that saves time.",
    ),
    (
        Method::HeadsOnly,
        "Exit heads only",
        "Only the exit heads draft, and only where that saves time.",
    ),
    (
        Method::Paper,
        "As in the paper",
        "An exit head drafts whenever it is sure enough for the accuracy below, whatever that costs.",
    ),
];

pub fn show(ui: &mut Ui, settings: &mut Settings, state: &State) {
    let is_serving = state.activity == Activity::Serving;
    let has_heads = state.model.as_ref().is_none_or(|model| !model.author.head_depths.is_empty());
    ui.spacing_mut().item_spacing.y = 2.0;
    ui.spacing_mut().interact_size.y = 22.0;
    ui.add_space(4.0);
    ui.add_enabled_ui(!is_serving, |ui| {
        ui.label(semibold("Method"));
        for (method, name, about) in METHODS {
            let is_possible = has_heads || method == Method::Fastest;
            let radio = RadioButton::new(settings.method() == Some(method), name);
            let mut radio = ui.add_enabled(is_possible, radio).on_hover_text(about);
            if !is_possible {
                radio = radio.on_disabled_hover_text(
                    "This model has no exit heads. The Model tab can train some.",
                );
            }
            if radio.clicked() {
                settings.set_method(method);
            }
        }
        if settings.method().is_none() {
            hint(
                ui,
                if settings.early_exit {
                    "Settings has a mix of its own."
                } else {
                    "Drafting is off in Settings."
                },
            );
        }
        ui.add_space(4.0);
        ui.add_enabled_ui(settings.early_exit, |ui| accuracy(ui, settings, state.model.as_ref()));
    });
    let is_uncalibrated =
        state.model.as_ref().is_some_and(|model| model.calibration.levels.is_empty());
    let about = match () {
        _ if is_serving => "The server uses these, so they are fixed while it runs.",
        _ if !has_heads => {
            "This model has no exit heads to set it for. It never changes the reply."
        }
        _ if is_uncalibrated => {
            "These heads have no levels, so Auto is used. It never changes the reply."
        }
        _ => "How often an exit head's drafts must be right. It never changes the reply.",
    };
    hint(ui, about);
}

/// The slider moves over the calibrated levels by index, so it snaps and arrow keys step a level.
fn accuracy(ui: &mut Ui, settings: &mut Settings, model: Option<&ModelInfo>) {
    let calibrated = model.map(|model| model.calibration.levels.iter().map(|level| level.accuracy));
    let levels: Vec<f32> = calibrated.map_or(LEVELS.into(), Iterator::collect);
    let has_levels = !levels.is_empty();
    let mut index = nearest_index(levels.iter().copied(), settings.accuracy).unwrap_or(0);
    ui.horizontal(|ui| {
        ui.label(semibold("Accuracy"));
        if has_levels && !settings.auto {
            ui.label(format!("{:.0}%", 100.0 * levels[index]));
        }
        at_right(ui, |ui| {
            let is_free = has_levels && settings.method() != Some(Method::Paper);
            let mut is_auto = settings.auto || !has_levels;
            let auto = ui.add_enabled(is_free, Checkbox::new(&mut is_auto, "Auto"));
            if auto.on_hover_text("Draft whenever that is expected to save time.").changed() {
                settings.auto = is_auto;
            }
        });
    });
    ui.spacing_mut().slider_width = ui.available_width();
    ui.spacing_mut().interact_size.y = 18.0;
    let slider = Slider::new(&mut index, 0..=levels.len().max(2) - 1).show_value(false);
    let slider = ui.add_enabled(has_levels, slider).accessible_name("Accuracy");
    if let Some(&level) = levels.get(index).filter(|_| slider.changed() || slider.drag_started()) {
        (settings.accuracy, settings.auto) = (level, false);
    }
}
