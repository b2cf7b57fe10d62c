//! The panel of settings that most people never need.

use std::ops::RangeInclusive;

use egui::emath::Numeric;
use egui::{Checkbox, ComboBox, DragValue, Frame, ScrollArea, TextEdit, ThemePreference, Ui};

use crate::base::hardware::usable_cores;
use crate::device::DeviceChoice;
use crate::engine::request::DEFAULT_MAX_TOKENS;
use crate::gui::action::{Action, Actions, Edit};
use crate::gui::settings::Settings;
use crate::gui::state::{Activity, State};
use crate::gui::theme::semibold;
use crate::gui::widgets::{form_row, hint, name_field, primary_button, segments};
use crate::load::{LoadOptions, MOST_THREADS};
use crate::logits::penalties::MOST_ADDED_PENALTY;
use crate::weights::precision::Precision;

pub fn show(ui: &mut Ui, state: &State, actions: &mut Actions) {
    let is_serving = state.activity == Activity::Serving;
    ScrollArea::vertical().auto_shrink(false).show(ui, |ui| {
        Frame::new().inner_margin(14).show(ui, |ui| {
            ui.spacing_mut().item_spacing.y = 5.0;
            ui.label(semibold("Replies"));
            if is_serving {
                hint(ui, "These are for the chat. A request to the server brings its own.");
            }
            actions.edit_settings(state, |settings, _| {
                replies(ui, settings, is_serving);
                section(ui, "Drafting");
                ui.add_enabled_ui(!is_serving, |ui| drafting(ui, settings));
                section(ui, "Appearance");
                appearance(ui, settings);
            });
            section(ui, "Machine");
            ui.add_enabled_ui(state.can_change_model(), |ui| {
                actions.edit(&state.wanted, Edit::Wanted, |wanted, actions| {
                    machine(ui, wanted, state, actions)
                });
            });
        });
    });
}

fn section(ui: &mut Ui, name: &str) {
    ui.add(egui::Separator::default().spacing(14.0));
    ui.label(semibold(name));
}

fn tick(ui: &mut Ui, is_enabled: bool, value: &mut bool, name: &str, about: &str) {
    ui.scope(|ui| {
        ui.spacing_mut().interact_size.y = 22.0;
        ui.add_enabled(is_enabled, Checkbox::new(value, name)).on_hover_text(about);
    });
}

/// Unless a field is named outright, a screen reader takes its tooltip for its name.
fn number_row(ui: &mut Ui, name: &str, field: DragValue, about: &str) {
    form_row(ui, name, |ui| _ = ui.add(field).accessible_name(name).on_hover_text(about));
}

fn replies(ui: &mut Ui, settings: &mut Settings, is_serving: bool) {
    let system =
        TextEdit::multiline(&mut settings.system).desired_rows(3).desired_width(f32::INFINITY);
    ui.add(system.hint_text("System prompt, if not the model's own"))
        .accessible_name("System prompt");
    optional(ui, &mut settings.max_tokens, "Limit the tokens", DEFAULT_MAX_TOKENS, 1..=1 << 20);
    let temperature = DragValue::new(&mut settings.temperature).range(0.0..=2.0).speed(0.01);
    number_row(ui, "Temperature", temperature, "0 always takes the likeliest token.");
    let top_k = DragValue::new(&mut settings.top_k).range(0..=1000);
    number_row(ui, "Top-k", top_k, "0 keeps every token.");
    let top_p = DragValue::new(&mut settings.top_p).range(0.0..=1.0).speed(0.01);
    form_row(ui, "Top-p", |ui| _ = ui.add(top_p));
    let added = -MOST_ADDED_PENALTY..=MOST_ADDED_PENALTY;
    let rules = [
        (
            "Min-p",
            &mut settings.min_p,
            0.0..=1.0,
            "Drops tokens below this share of the likeliest.",
        ),
        (
            "Presence penalty",
            &mut settings.presence_penalty,
            added.clone(),
            "Over 0, a token that the reply has used is less likely.",
        ),
        (
            "Frequency penalty",
            &mut settings.frequency_penalty,
            added,
            "Over 0, a token is less likely with each use.",
        ),
        (
            "Repetition penalty",
            &mut settings.repetition_penalty,
            0.5..=2.0,
            "Over 1, any token of the chat so far is less likely.",
        ),
    ];
    for (name, value, range, about) in rules {
        let field = DragValue::new(value).range(range).speed(0.01);
        number_row(ui, name, field, about);
    }
    optional(ui, &mut settings.seed, "Fix the seed", 0, 0..=u32::MAX);
    let about =
        "Fills in the values that you leave at their defaults. Thinking does this by itself.";
    tick(
        ui,
        !is_serving,
        &mut settings.recommended_sampling,
        "Sample as the model recommends",
        about,
    );
}

/// A number that is left to the program until its box is ticked.
fn optional<N: Numeric>(
    ui: &mut Ui,
    value: &mut Option<N>,
    name: &str,
    first: N,
    range: RangeInclusive<N>,
) {
    ui.horizontal(|ui| {
        let mut is_set = value.is_some();
        let tick = ui.checkbox(&mut is_set, name);
        *value = is_set.then(|| value.unwrap_or(first));
        if let Some(value) = value {
            crate::gui::widgets::at_right(ui, |ui| {
                ui.add(DragValue::new(value).range(range)).labelled_by(tick.id)
            });
        }
    });
}

fn drafting(ui: &mut Ui, settings: &mut Settings) {
    let about = "Without it, the full model runs alone. The reply is the same either way.";
    tick(ui, true, &mut settings.early_exit, "Draft tokens", about);
    let about = "Without them, only exit heads draft.";
    tick(ui, settings.early_exit, &mut settings.lookup, "Use lookup and the draft model", about);
    let about =
        "Draft whenever a head is sure enough, as the paper does, even where that loses time.";
    tick(
        ui,
        settings.early_exit && !settings.auto,
        &mut settings.ungated,
        "Follow the accuracy at any cost",
        about,
    );
}

fn appearance(ui: &mut Ui, settings: &mut Settings) {
    let mut theme = ui.options(|options| options.theme_preference);
    let themes = [
        (ThemePreference::System, "System"),
        (ThemePreference::Light, "Light"),
        (ThemePreference::Dark, "Dark"),
    ];
    form_row(ui, "Theme", |ui| {
        if segments(ui, &mut theme, &themes) {
            ui.set_theme(theme);
        }
    });
    tick(
        ui,
        true,
        &mut settings.plain_text,
        "Leave replies untinted",
        "The legend can still highlight a source.",
    );
    let about = "The Tokens view keeps them, struck through.";
    tick(ui, true, &mut settings.keep_rejected, "Keep rejected drafts in view", about);
}

fn machine(ui: &mut Ui, wanted: &mut LoadOptions, state: &State, actions: &mut Actions) {
    let precisions = [(Precision::Native, "Stored"), (Precision::Q8, "Q8"), (Precision::Q4, "Q4")];
    form_row(ui, "Precision", |ui| _ = segments(ui, &mut wanted.precision, &precisions));
    form_row(ui, "Device", |ui| {
        let chosen = DeviceChoice::NAMED.into_iter().find(|(device, _)| *device == wanted.device);
        ComboBox::from_id_salt("device")
            .selected_text(chosen.map_or("", |(_, name)| name))
            .show_ui(ui, |ui| {
                for (device, name) in DeviceChoice::NAMED {
                    ui.selectable_value(&mut wanted.device, device, name);
                }
            });
    });
    optional(ui, &mut wanted.threads, "Fix the threads", usable_cores(), 1..=MOST_THREADS);
    let fields = [
        (&mut wanted.heads, "Exit heads", "A folder, a Hub id, bundled, none, or own:16,24"),
        (&mut wanted.draft_model, "Draft model", "auto, none, or any model"),
    ];
    for (value, name, about) in fields {
        let mut text = value.clone().unwrap_or_default();
        form_row(ui, name, |ui| {
            ui.set_max_width(160.0);
            name_field(ui, &mut text, "Automatic").accessible_name(name).on_hover_text(about);
        });
        *value = Some(text).filter(|text| !text.is_empty());
    }
    let is_changed = state.model.as_ref().is_none_or(|model| model.options != *wanted);
    if primary_button(ui, is_changed, "Apply and reload").clicked() {
        actions.push(Action::Load(wanted.clone()));
    }
}
