//! The loaded model's exit heads: which are in use, and training new ones.

use std::time::Duration;

use egui::{Button, DragValue, RadioButton, Ui};

use crate::base::hardware::describe_size;
use crate::decode::Source;
use crate::draft::store::HeadsSet;
use crate::engine::reply::describe_depth;
use crate::gui::action::{Action, Actions};
use crate::gui::state::{Activity, ModelView, State};
use crate::gui::views::export_chart;
use crate::gui::widgets::{card, grouped, hint, labelled, paragraph, plot, primary_button, title};
use crate::gui::worker::{HeadsChoice, ModelInfo, SHORTLIST_TIME};
use crate::report::charts::{Chart, Series};
use crate::train::forecast::Forecast;

/// About how often the bundled heads and the automatic draft model guess right.
const READY_AGREEMENT: f64 = 0.6;

pub fn choices(ui: &mut Ui, model: &ModelInfo, state: &State, actions: &mut Actions) {
    title(ui, "Exit heads in use");
    hint(
        ui,
        "An exit head is a small network that guesses the next token from an early layer. Quick heads are made in minutes, and do not make replies faster. Switching deletes nothing.",
    );
    ui.spacing_mut().item_spacing.y = 0.0;
    for HeadsChoice { label, set } in &model.heads {
        let is_in_use = *set == model.heads_in_use;
        let radio = ui.add_enabled(state.can_start(), RadioButton::new(is_in_use, label));
        if radio.on_hover_text(set.to_string()).clicked() && !is_in_use {
            actions.push(Action::UseHeads(set.id().to_owned()));
        }
    }
    for offer in &model.heads_on_offer {
        let size = describe_size(offer.megabytes * 1_000_000);
        let label = format!("{}, from its makers ({size} download)", offer.format.name());
        let radio = ui.add_enabled(state.can_start(), RadioButton::new(false, label));
        if radio.on_hover_text(offer.repo).clicked() {
            actions.push(Action::UseHeads(offer.format.id().to_owned()));
        }
    }
    if model.heads_score_all_tokens {
        let minutes = SHORTLIST_TIME.as_secs() / 60;
        let about =
            format!("Finds their best shortlist and its thresholds, in up to {minutes} minutes.");
        ui.add_space(6.0);
        if ui
            .add_enabled(state.can_start(), Button::new("Calibrate the heads"))
            .on_hover_text(about)
            .clicked()
        {
            actions.push(Action::Shortlist);
        }
    }
}

pub fn training(ui: &mut Ui, model: &ModelInfo, state: &State, actions: &mut Actions) {
    title(ui, "Train exit heads");
    let rate = state.about.description.as_ref().and_then(|description| description.rows_per_second);
    match rate {
        Some(rate) => paragraph(ui, forecast(model, rate, state.settings.training_minutes)),
        None => hint(ui, "The forecast comes once the work under way has ended."),
    };
    ui.horizontal(|ui| {
        let name = if model.can_resume_training { "Resume training" } else { "Start training" };
        if primary_button(ui, state.can_start(), name).clicked() {
            actions.push(Action::Train);
        }
        ui.add_enabled_ui(state.activity != Activity::Training, |ui| {
            actions.edit_settings(state, |settings, _| {
                let minutes = DragValue::new(&mut settings.training_minutes);
                labelled(ui, "Minutes", minutes.range(0.01..=1440.0).speed(0.1));
            });
        });
    });
    let about = match model.can_resume_training {
        true => "A run was stopped, and its minutes count towards these.",
        false => "The model writes its own data. A run that you cancel can be resumed.",
    };
    hint(ui, about);
}

fn forecast(model: &ModelInfo, rows_per_second: f64, minutes: f32) -> String {
    let time = Duration::from_secs_f32(60.0 * minutes.clamp(0.001, 1e4));
    let Forecast { tokens, agreement, speedup } = Forecast::new(rows_per_second, time);
    let has_bundled = model.heads.iter().any(|choice| choice.set == HeadsSet::Bundled);
    let rival = match model.draft_model.name() {
        _ if agreement >= READY_AGREEMENT => "",
        _ if has_bundled => " The bundled heads do better than that, and would stay in use.",
        Some(_) => " The draft model guesses better than that, so Fastest is unlikely to gain.",
        None => "",
    };
    let gain = match speedup < 1.05 {
        true => "That is too few for heads that gain anything.".to_owned(),
        false => format!(
            "Heads fitted to those are likely to make replies about {speedup:.1}× faster by themselves."
        ),
    };
    format!(
        "Training takes {minutes:.0} min, and chats wait meanwhile. In that time this machine writes about {} tokens. {gain}{rival}",
        grouped(tokens.next_multiple_of(1000))
    )
}

pub fn curves(ui: &mut Ui, view: &ModelView, actions: &mut Actions) {
    let curve = |(head, (&depth, marks)): (usize, (&usize, &Vec<_>))| {
        Series::line(&describe_depth(depth), Some(Source::Head(head)), marks.clone())
    };
    let series: Vec<Series> = view.curves.iter().enumerate().map(curve).collect();
    if series.is_empty() {
        return;
    }
    let chart = Chart {
        title: "How often the new heads guess right",
        setting: "On replies that they are not fitted to".into(),
        x_label: "minutes",
        y_label: "agreement",
        is_share: true,
        names: Vec::new(),
        series,
    };
    let extension = card(ui, |ui| plot::show(ui, &chart, 190.0));
    actions.extend(extension.map(|own| (&chart, own)).map(export_chart));
}
