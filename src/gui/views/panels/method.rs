//! The method: which drafters draft, and whether the gate stands behind them.

use egui::{RadioButton, Ui};

use crate::gui::settings::{Method, Settings};
use crate::gui::state::{Activity, State};
use crate::gui::theme::semibold;
use crate::gui::widgets::hint;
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
    ui.spacing_mut().item_spacing.y = 2.0;
    ui.spacing_mut().interact_size.y = 22.0;
    ui.add_space(4.0);
    ui.add_enabled_ui(!is_serving, |ui| {
        ui.label(semibold("Method"));
        for (method, name, about) in METHODS {
            let obstacle = state.model.as_ref().and_then(|model| obstacle(method, model));
            let radio = RadioButton::new(settings.method() == Some(method), name);
            let mut radio = ui.add_enabled(obstacle.is_none(), radio).on_hover_text(about);
            if let Some(obstacle) = obstacle {
                radio = radio.on_disabled_hover_text(obstacle);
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
    });
    ui.add_space(4.0);
}

fn obstacle(method: Method, model: &ModelInfo) -> Option<&'static str> {
    match method {
        Method::Fastest => None,
        _ if !model.can_use_heads() => Some("Exit heads are switched off in the Model tab."),
        Method::Paper if !model.can_use_levels() => {
            Some("These heads have no thresholds to follow. The Model tab can calibrate them.")
        }
        _ => None,
    }
}
