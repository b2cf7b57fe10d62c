//! The open chat's system prompt and sampling, and the presets of those.

use egui::{ComboBox, DragValue, TextEdit, Ui};

use crate::gui::action::{Actions, Edit, ViewAction};
use crate::gui::reply::ReplyOptions;
use crate::gui::state::{Dialog, State};
use crate::gui::theme::semibold;
use crate::gui::widgets::form::{number_row, optional, tick};
use crate::gui::widgets::{Icon, at_right, form_row, hint, icon_button};
use crate::logits::penalties::MOST_ADDED_PENALTY;

pub fn show(ui: &mut Ui, state: &State, actions: &mut Actions) {
    let has_own = state.chats.open.info.options.is_some();
    ui.label(semibold(if has_own { "This chat" } else { "New chats" }));
    hint(
        ui,
        if has_own {
            "No other chat changes with these."
        } else {
            "A chat keeps these from its first message on."
        },
    );
    actions.edit(state.reply_options(), Edit::ReplyOptions, |options, actions| {
        ui.horizontal(|ui| at_right(ui, |ui| presets(ui, options, state, actions)));
        fields(ui, options);
    });
}

/// From right to left.
fn presets(ui: &mut Ui, options: &mut ReplyOptions, state: &State, actions: &mut Actions) {
    let presets = &state.settings.presets;
    let current = presets.iter().find(|(_, own)| *own == options).map(|(name, _)| name);
    match current {
        Some(name) => {
            if icon_button(ui, Icon::Delete, "Delete the preset").clicked() {
                actions.edit_settings(state, |settings, _| settings.presets.remove(name));
            }
        }
        None => {
            if ui.button("Save…").accessible_name("Save as a preset").clicked() {
                actions.push(ViewAction::OpenDialog(Dialog::NamePreset(String::new())));
            }
        }
    }
    let unnamed = if *options == ReplyOptions::default() { "Defaults" } else { "No preset" };
    let list = ComboBox::from_id_salt("preset").width(ui.available_width()).truncate();
    let list = list.selected_text(current.map_or(unnamed, String::as_str)).show_ui(ui, |ui| {
        ui.selectable_value(options, ReplyOptions::default(), "Defaults");
        for (name, preset) in presets {
            ui.selectable_value(options, preset.clone(), name);
        }
    });
    list.response.accessible_name("Preset");
}

fn fields(ui: &mut Ui, options: &mut ReplyOptions) {
    let system =
        TextEdit::multiline(&mut options.system).desired_rows(3).desired_width(f32::INFINITY);
    ui.add(system.hint_text("System prompt, if not the model's own"))
        .accessible_name("System prompt");
    let temperature = DragValue::new(&mut options.temperature).range(0.0..=2.0).speed(0.01);
    number_row(ui, "Temperature", temperature, "0 always takes the likeliest token.");
    let top_k = DragValue::new(&mut options.top_k).range(0..=1000);
    number_row(ui, "Top-k", top_k, "0 keeps every token.");
    let top_p = DragValue::new(&mut options.top_p).range(0.0..=1.0).speed(0.01);
    form_row(ui, "Top-p", |ui| _ = ui.add(top_p));
    let added = -MOST_ADDED_PENALTY..=MOST_ADDED_PENALTY;
    let rules = [
        ("Min-p", &mut options.min_p, 0.0..=1.0, "Drops tokens below this share of the likeliest."),
        (
            "Presence penalty",
            &mut options.presence_penalty,
            added.clone(),
            "Over 0, a token that the reply has used is less likely.",
        ),
        (
            "Frequency penalty",
            &mut options.frequency_penalty,
            added,
            "Over 0, a token is less likely with each use.",
        ),
        (
            "Repetition penalty",
            &mut options.repetition_penalty,
            0.5..=2.0,
            "Over 1, any token of the chat so far is less likely.",
        ),
    ];
    for (name, value, range, about) in rules {
        let field = DragValue::new(value).range(range).speed(0.01);
        number_row(ui, name, field, about);
    }
    optional(ui, &mut options.seed, "Fix the seed", 0, 0..=u32::MAX);
    let about =
        "Fills in the values that you leave at their defaults. Thinking does this by itself.";
    tick(ui, true, &mut options.recommended_sampling, "Sample as the model recommends", about);
}
