//! The model and the settings.

use egui::text::LayoutJob;
use egui::{
    ComboBox, DragValue, Grid, RichText, Slider, TextEdit, TextFormat, TextStyle, ThemePreference,
    Ui,
};

use super::actions::{Action, typed_name};
use super::model_list::Listing;
use super::settings::Settings;
use super::state::{Activity, ModelInfo, State};
use super::tasks::SHORTLIST_TIME;
use super::theme::{self, hint, name_field, section};
use crate::base::hardware::usable_cores;
use crate::device::DeviceChoice;
use crate::draft::calibration::{LEVELS, nearest_index};
use crate::engine::{DraftModelState, LoadOptions, MOST_THREADS, Precision};
use crate::hub::catalogue;

const FEWEST_TOKENS: usize = 10;

pub fn show(ui: &mut Ui, settings: &mut Settings, state: &mut State) -> Option<Action> {
    let mut action = None;
    // A floating scroll bar would lie over the controls.
    ui.spacing_mut().scroll = egui::style::ScrollStyle::solid();
    egui::ScrollArea::vertical().auto_shrink(false).show(ui, |ui| {
        ui.label(RichText::new("dssd").heading().strong());
        hint(ui, "The full model's reply, sooner.");
        section(ui, "Model");
        action = choose_model(ui, &mut settings.load, state).or(model_status(ui, state));
        section(ui, "Decoding");
        decoding(ui, settings, state.model.as_ref());
        ui.add_space(4.0);
        ui.separator();
        ui.collapsing("Drafting and prompt", |ui| drafting_and_prompt(ui, settings));
        ui.collapsing("Sampling", |ui| sampling(ui, settings));
        ui.collapsing("Machine", |ui| {
            action = action.take().or(machine(ui, &mut settings.load, state))
        });
        ui.collapsing("Appearance", |ui| {
            let mut theme = ui.options(|options| options.theme_preference);
            ui.horizontal(|ui| {
                for choice in
                    [ThemePreference::System, ThemePreference::Light, ThemePreference::Dark]
                {
                    if ui.selectable_value(&mut theme, choice, format!("{choice:?}")).clicked() {
                        ui.set_theme(choice);
                    }
                }
            });
            hint(
                ui,
                format!(
                    "The last frame was laid out in {:.1} ms.",
                    1e3 * state.layout_time.as_secs_f64()
                ),
            );
        });
    });
    action
}

fn choose_model(ui: &mut Ui, load: &mut LoadOptions, state: &mut State) -> Option<Action> {
    let current = catalogue::find(&load.model).map_or(load.model.as_str(), |entry| entry.name);
    let listed = state.listings.iter().find(|listing| listing.model == current);
    let mut chosen = None;
    let picker =
        ComboBox::from_id_salt("model").width(ui.available_width()).height(520.0).truncate();
    let picker =
        picker.selected_text(listed.map_or(current, |listing| &listing.name)).show_ui(ui, |ui| {
            for listing in &state.listings {
                if ui.selectable_label(listing.model == current, two_lines(ui, listing)).clicked() {
                    chosen = Some(listing.model.clone());
                }
            }
        });
    picker.response.accessible_name("Choose a model");
    if let Some(listing) = listed {
        hint(ui, &listing.details);
    }
    ui.horizontal(|ui| {
        let entered = name_field(ui, &mut state.typed_model, "Folder, file or Hub id", 62.0);
        let typed = typed_name(&state.typed_model);
        if ui.add_enabled(typed.is_some(), egui::Button::new("Load")).clicked() || entered {
            chosen = typed.map(str::to_owned);
        }
    });
    *load = LoadOptions { model: chosen?, heads: None, context: None, ..load.clone() };
    Some(Action::Load)
}

fn two_lines(ui: &Ui, listing: &Listing) -> LayoutJob {
    let format = |style: TextStyle, colour| TextFormat::simple(style.resolve(ui.style()), colour);
    let mut job = LayoutJob::single_section(
        format!("{}\n", listing.name),
        format(TextStyle::Body, ui.visuals().text_color()),
    );
    job.append(&listing.details, 0.0, format(TextStyle::Small, ui.visuals().weak_text_color()));
    job
}

fn model_status(ui: &mut Ui, state: &State) -> Option<Action> {
    let shows_its_own =
        state.activity == Activity::Training && state.tab == super::state::Tab::Model;
    let is_loading =
        state.activity == Activity::Loading || state.model.is_none() && state.progress.is_some();
    if (is_loading || state.activity == Activity::Training) && !shows_its_own {
        return theme::progress(ui, state.progress.as_ref()).then_some(Action::Stop);
    }
    let idle = state.can_start();
    let Some(model) = &state.model else {
        return ui
            .add_enabled(idle, egui::Button::new("Try again"))
            .clicked()
            .then_some(Action::Load);
    };
    hint(
        ui,
        format!("{} layers, {} heads, on {}", model.layers, model.head_depths.len(), model.device),
    );
    if let Some(name) = model.draft_model.name() {
        hint(ui, format!("Draft model: {}", name.rsplit('/').next().unwrap_or(name)));
    }
    for note in &model.notes {
        hint(ui, note);
    }
    let (name, about, action) = if model.draft_model == DraftModelState::Offered {
        (
            "Download the draft model",
            format!("Fetches {} from the Hugging Face Hub.", catalogue::DRAFT_MODEL),
            Action::FetchDraftModel,
        )
    } else if model.heads_score_all_tokens {
        let minutes = SHORTLIST_TIME.as_secs() / 60;
        (
            "Calibrate the heads",
            format!("Finds their best shortlist and its thresholds, in up to {minutes} minutes."),
            Action::Shortlist,
        )
    } else if model.head_depths.is_empty() {
        (
            "Train heads",
            "The Model tab sets how long it takes. If you cancel, it resumes next time.".into(),
            Action::Train,
        )
    } else {
        return None;
    };
    ui.add_enabled(idle, egui::Button::new(name)).on_hover_text(about).clicked().then_some(action)
}

fn decoding(ui: &mut Ui, settings: &mut Settings, model: Option<&ModelInfo>) {
    ui.horizontal(|ui| {
        ui.add_enabled(
            !settings.compare,
            egui::Checkbox::new(&mut settings.early_exit, "Early exit"),
        );
        ui.checkbox(&mut settings.compare, "Compare")
            .on_hover_text("Show the full model's reply beside it.");
        settings.early_exit |= settings.compare;
    });
    ui.add_enabled_ui(settings.early_exit, |ui| accuracy(ui, settings, model));
    let label = ui.label("Max tokens");
    // Until a model is loaded its context is unknown, and a saved value must not be cut down.
    let most =
        model.map_or(settings.max_tokens.max(8192), |model| model.context.max(FEWEST_TOKENS));
    ui.label_inputs_by(label.id, |ui| {
        ui.add(Slider::new(&mut settings.max_tokens, FEWEST_TOKENS..=most).logarithmic(true))
    });
}

/// The slider moves over the calibrated levels by index, so it snaps and arrow keys step a level.
fn accuracy(ui: &mut Ui, settings: &mut Settings, model: Option<&ModelInfo>) {
    let uncalibrated = model.filter(|model| model.calibration.levels.is_empty());
    let levels: Vec<f32> = match model.filter(|_| uncalibrated.is_none()) {
        Some(model) => model.calibration.levels.iter().map(|level| level.accuracy).collect(),
        None => LEVELS.into(),
    };
    let nearest = |accuracy: f32| nearest_index(levels.iter().copied(), accuracy).unwrap_or(0);
    let label = ui.label("Accuracy");
    ui.horizontal(|ui| {
        let mut index = nearest(settings.accuracy);
        let slider = Slider::new(&mut index, 0..=levels.len() - 1)
            .custom_formatter(|index, _| {
                format!("{:.2}", levels[(index as usize).min(levels.len() - 1)])
            })
            .custom_parser(|text| text.parse().ok().map(|accuracy| nearest(accuracy) as f64));
        let enabled = !settings.auto && uncalibrated.is_none();
        if ui.label_inputs_by(label.id, |ui| ui.add_enabled(enabled, slider)).changed() {
            settings.accuracy = levels[index];
        }
        ui.checkbox(&mut settings.auto, "Auto")
            .on_hover_text("Draft whenever it is expected to save time.");
    });
    hint(ui, "How often a head's drafts must be right. It changes speed only, never the reply.");
    if let Some(model) = uncalibrated {
        let why = if model.head_depths.is_empty() {
            "there are no heads"
        } else {
            "the heads have no calibration"
        };
        hint(ui, format!("The slider is off because {why}, so Auto is used."));
    }
}

fn drafting_and_prompt(ui: &mut Ui, settings: &mut Settings) {
    ui.checkbox(&mut settings.lookup, "Draft by lookup")
        .on_hover_text("Continue phrases that the text already holds. Turning it off leaves the heads alone, without the automatic draft model.");
    ui.add_enabled(!settings.auto, egui::Checkbox::new(&mut settings.ungated, "Ungated"))
        .on_hover_text("Follow the thresholds exactly, as the paper does, whatever it costs.");
    ui.checkbox(&mut settings.thinking, "Thinking")
        .on_hover_text("Let a model such as SmolLM3 or Qwen3 reason before it answers.");
    let label = ui.label("System prompt");
    ui.add(TextEdit::multiline(&mut settings.system).desired_rows(2).hint_text("The model's own"))
        .labelled_by(label.id);
}

/// A row of a two-column grid.
fn row(ui: &mut Ui, name: &str, control: impl FnOnce(&mut Ui)) {
    let label = ui.label(name);
    ui.label_inputs_by(label.id, |ui| ui.horizontal(control));
    ui.end_row();
}

fn sampling(ui: &mut Ui, settings: &mut Settings) {
    ui.checkbox(&mut settings.recommended_sampling, "As the model recommends").on_hover_text(
        "Fills in the values that you leave at their defaults. Thinking does this by itself.",
    );
    Grid::new("sampling").show(ui, |ui| {
        row(ui, "Temperature", |ui| {
            drop(ui.add(DragValue::new(&mut settings.temperature).range(0.0..=2.0).speed(0.01)))
        });
        row(ui, "Top-k", |ui| drop(ui.add(DragValue::new(&mut settings.top_k).range(0..=1000))));
        row(ui, "Top-p", |ui| {
            drop(ui.add(DragValue::new(&mut settings.top_p).range(0.0..=1.0).speed(0.01)))
        });
        row(ui, "Seed", |ui| optional(ui, &mut settings.seed, "Fixed seed", 0, 0..=u32::MAX));
    });
    hint(
        ui,
        "Temperature 0 is greedy, and top-k 0 keeps all. A seed gives the same reply with early exit on or off.",
    );
}

/// A number that is left to the program until its box is ticked.
fn optional<N: egui::emath::Numeric>(
    ui: &mut Ui,
    value: &mut Option<N>,
    name: &str,
    first: N,
    range: std::ops::RangeInclusive<N>,
) {
    let mut fixed = value.is_some();
    ui.checkbox(&mut fixed, "Set").accessible_name(name);
    *value = fixed.then(|| value.unwrap_or(first));
    if let Some(value) = value {
        ui.add(DragValue::new(value).range(range));
    }
}

fn machine(ui: &mut Ui, load: &mut LoadOptions, state: &State) -> Option<Action> {
    Grid::new("machine").show(ui, |ui| {
        row(ui, "Precision", |ui| {
            ui.spacing_mut().button_padding.x = 5.0;
            for (precision, name) in
                [(Precision::Native, "Stored"), (Precision::Q8, "Q8"), (Precision::Q4, "Q4")]
            {
                ui.selectable_value(&mut load.precision, precision, name);
            }
        });
        row(ui, "Device", |ui| {
            ui.spacing_mut().button_padding.x = 2.0;
            ui.spacing_mut().item_spacing.x = 3.0;
            for (device, name) in DeviceChoice::NAMED {
                ui.selectable_value(&mut load.device, device, name);
            }
        });
        row(ui, "Threads", |ui| {
            optional(ui, &mut load.threads, "Fixed threads", usable_cores(), 1..=MOST_THREADS)
        });
    });
    let mut heads = load.heads.clone().unwrap_or_default();
    name_field(ui, &mut heads, "Heads", 0.0);
    hint(
        ui,
        "Heads: a folder, a Hub id, none, or own:16,24 for the model's own output head at those depths.",
    );
    load.heads = Some(heads).filter(|name| !name.is_empty());
    let mut draft_model = load.draft_model.clone().unwrap_or_default();
    name_field(ui, &mut draft_model, "Draft model", 0.0);
    hint(ui, "Draft model: auto, none, or any model.");
    load.draft_model = Some(draft_model).filter(|name| !name.is_empty());
    let changed = state.model.as_ref().is_none_or(|model| model.options != *load);
    ui.add_enabled(changed, egui::Button::new("Apply")).clicked().then_some(Action::Load)
}
