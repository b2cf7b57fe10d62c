//! The model and the settings.

use egui::text::LayoutJob;
use egui::{ComboBox, DragValue, Grid, RichText, Slider, TextEdit, TextFormat, TextStyle, Ui};

use super::Action;
use super::settings::Settings;
use super::shelf::{Listing, describe_size};
use super::state::{Activity, State};
use super::theme::{hint, section};
use super::worker::{ModelInfo, TRAINING_TIME};
use crate::engine::{Device, LoadOptions, MOST_THREADS, Precision};
use crate::format::calibration::LEVELS;
use crate::hardware::usable_cores;
use crate::hub::catalogue;
use crate::watch::{Progress, Unit};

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
        ui.collapsing("Machine", |ui| action = action.or(machine(ui, &mut settings.load, state)));
        ui.collapsing("Appearance", egui::global_theme_preference_buttons);
    });
    action
}

fn choose_model(ui: &mut Ui, load: &mut LoadOptions, state: &mut State) -> Option<Action> {
    let current = catalogue::find(&load.model).map_or(load.model.as_str(), |entry| entry.name);
    let mut chosen = None;
    let picker =
        ComboBox::from_id_salt("model").width(ui.available_width()).height(520.0).truncate();
    let picker = picker.selected_text(current).show_ui(ui, |ui| {
        for listing in &state.shelf {
            if ui.selectable_label(listing.name == current, two_lines(ui, listing)).clicked() {
                chosen = Some(listing.name.clone());
            }
        }
    });
    picker.response.accessible_name("Choose a model");
    if let Some(listing) = state.shelf.iter().find(|listing| listing.name == current) {
        hint(ui, &listing.details);
    }
    ui.horizontal(|ui| {
        let field = TextEdit::singleline(&mut state.typed_model).hint_text("Folder or Hub id");
        let field = ui
            .add(field.desired_width(ui.available_width() - 70.0).margin(4))
            .accessible_name("Folder or Hub id");
        let entered = field.lost_focus() && ui.input(|input| input.key_pressed(egui::Key::Enter));
        // File managers put quotes around a copied path.
        let typed = state.typed_model.trim().trim_matches('"');
        if (ui.add_enabled(!typed.is_empty(), egui::Button::new("Load")).clicked() || entered)
            && !typed.is_empty()
        {
            chosen = Some(typed.to_owned());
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
    if state.progress.is_some() || matches!(state.activity, Activity::Loading | Activity::Training)
    {
        state.progress.iter().for_each(|progress| progress_bar(ui, progress));
        return ui.button("Cancel").clicked().then_some(Action::Stop);
    }
    let idle = state.activity == Activity::Idle;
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
    model.notes.iter().for_each(|note| drop(hint(ui, note)));
    if !model.head_depths.is_empty() || model.options.heads.is_some() {
        return None;
    }
    let about = format!(
        "Takes {} minutes. If you cancel, it resumes next time.",
        TRAINING_TIME.as_secs() / 60
    );
    ui.add_enabled(idle, egui::Button::new("Train heads"))
        .on_hover_text(about)
        .clicked()
        .then_some(Action::Train)
}

fn progress_bar(ui: &mut Ui, &Progress { ref label, done, total, unit }: &Progress) {
    hint(ui, label);
    let text = match unit {
        _ if total == 0 => String::new(),
        Unit::Bytes => format!("{} of {}", describe_size(done), describe_size(total)),
        Unit::Seconds => format!("{} min left", total.saturating_sub(done).div_ceil(60)),
        Unit::Steps => format!("{done} of {total}"),
    };
    ui.add(egui::ProgressBar::new(done as f32 / total.max(1) as f32).text(text).corner_radius(3));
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
    let uncalibrated = model.filter(|model| model.levels.is_empty());
    let levels =
        model.map(|model| &model.levels[..]).filter(|levels| !levels.is_empty()).unwrap_or(&LEVELS);
    let nearest = |accuracy: f32| {
        let distance = |&index: &usize| (levels[index] - accuracy).abs();
        (0..levels.len()).min_by(|a, b| distance(a).total_cmp(&distance(b))).unwrap_or(0)
    };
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
        .on_hover_text("Continue phrases that the text already holds.");
    ui.add_enabled(!settings.auto, egui::Checkbox::new(&mut settings.ungated, "Ungated"))
        .on_hover_text("Follow the thresholds exactly, as the paper does, whatever it costs.");
    ui.checkbox(&mut settings.thinking, "Thinking")
        .on_hover_text("Let Qwen3 reason before it answers.");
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
            ui.selectable_value(&mut load.precision, Precision::Native, "As stored");
        });
        row(ui, "Device", |ui| {
            ui.selectable_value(&mut load.device, Device::Auto, "Best");
            ui.selectable_value(&mut load.device, Device::Cpu, "CPU");
        });
        row(ui, "Threads", |ui| {
            optional(ui, &mut load.threads, "Fixed threads", usable_cores(), 1..=MOST_THREADS)
        });
    });
    let changed = state.model.as_ref().is_some_and(|model| model.options != *load);
    ui.add_enabled(changed, egui::Button::new("Apply")).clicked().then_some(Action::Load)
}
