//! The panel of settings that most people never need.

use egui::{Button, ComboBox, DragValue, Frame, ScrollArea, ThemePreference, Ui};

use super::reply_options;
use crate::base::hardware::{describe_size, usable_cores};
use crate::device::DeviceChoice;
use crate::engine::prompt_cache::CacheUsage;
use crate::engine::request::DEFAULT_MAX_TOKENS;
use crate::gui::action::{Action, Actions, Edit};
use crate::gui::settings::Settings;
use crate::gui::state::{Activity, State};
use crate::gui::theme::semibold;
use crate::gui::widgets::form::{number_row, optional, tick};
use crate::gui::widgets::{
    at_right, form_row, hint, name_field, primary_button, segments, sentence,
};
use crate::load::{LoadOptions, MOST_THREADS};
use crate::weights::precision::Precision;

pub fn show(ui: &mut Ui, state: &State, actions: &mut Actions) {
    let is_serving = state.activity == Activity::Serving;
    ScrollArea::vertical().auto_shrink(false).show(ui, |ui| {
        Frame::new().inner_margin(14).show(ui, |ui| {
            ui.spacing_mut().item_spacing.y = 5.0;
            reply_options::show(ui, state, actions);
            actions.edit_settings(state, |settings, actions| {
                section(ui, "All chats");
                optional(
                    ui,
                    &mut settings.max_tokens,
                    "Limit the tokens",
                    DEFAULT_MAX_TOKENS,
                    1..=1 << 20,
                );
                if is_serving {
                    hint(ui, "A request to the server brings its own limit and sampling.");
                }
                section(ui, "Prompt cache");
                waiting(ui, settings, state, actions);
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

/// The prompt cache, and reading ahead.
fn waiting(ui: &mut Ui, settings: &mut Settings, state: &State, actions: &mut Actions) {
    let about =
        "The model reads the system prompt, attachments and whole words before you send them.";
    tick(ui, true, &mut settings.read_ahead, "Read while I type", about);
    let limit =
        DragValue::new(&mut settings.cache_gigabytes).range(0..=1000).speed(0.1).suffix(" GB");
    let about = "What the model has read of each chat is kept, so that it is read only once. 0 keeps nothing on disk.";
    number_row(ui, "Limit on disk", limit.update_while_editing(false), about);
    ui.horizontal(|ui| {
        let CacheUsage { in_memory, on_disk } = state.cache_usage;
        hint(
            ui,
            format!("{} on disk, {} in memory", describe_size(on_disk), describe_size(in_memory)),
        );
        let clear =
            at_right(ui, |ui| ui.add_enabled(on_disk + in_memory > 0, Button::new("Clear")));
        if clear
            .accessible_name("Clear the prompt cache")
            .on_hover_text("No chat is lost.")
            .clicked()
        {
            actions.push(Action::ClearPromptCache);
        }
    });
    if let Some(problem) = &state.cache_problem {
        hint(ui, sentence(problem));
    }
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
    hint(ui, "That is for the model in use. Each has its own.");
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
