//! News above the tab: an error, a notice, a long job, or what should be known about the model.

use egui::{Frame, Label, Margin, Panel, RichText, ScrollArea, Ui};

use super::model_picker::choose;
use crate::base::error::Error;
use crate::base::hardware::describe_size;
use crate::device::DeviceChoice;
use crate::gui::action::{Action, Actions, ChatAction, ViewAction};
use crate::gui::state::{Activity, Banner, Dialog, State, Tab};
use crate::gui::theme::colours;
use crate::gui::widgets::{self, Icon, at_left, at_right, icon_button, primary_button, sentence};
use crate::gui::worker::model_list::recommend;
use crate::hub::catalogue;
use crate::load::{DraftModelState, LoadOptions};
use crate::weights::precision::Precision;

pub fn show(ui: &mut Ui, state: &State, actions: &mut Actions) {
    job(ui, state, actions);
    error(ui, state, actions);
    if let Some(problem) = &state.settings_problem {
        let text = RichText::new(sentence(problem)).color(colours(ui).error);
        let is_closed = banner(ui, "the problem with the settings", text, |_| {});
        actions.extend(is_closed.then_some(ViewAction::CloseBanner(Banner::SettingsProblem)));
    }
    if let Some(notice) = &state.notice {
        let is_closed = banner(ui, "the notice", RichText::new(&notice.text), |ui| {
            if notice.undo.is_some() && ui.button("Undo").clicked() {
                actions.push(ChatAction::Undo);
            }
        });
        actions.extend(is_closed.then_some(ViewAction::CloseBanner(Banner::Notice)));
    }
    model_notes(ui, state, actions);
    better_model(ui, state, actions);
}

/// The first launch has a small model, so that it answers soon.
fn better_model(ui: &mut Ui, state: &State, actions: &mut Actions) -> Option<()> {
    let entry_of = |model: &str| catalogue::find(model).or(catalogue::find_by_file(model));
    let (listing, variant) = recommend(&state.library.listings)?;
    let is_larger = entry_of(&listing.model)?.megabytes
        > 2 * entry_of(&state.model.as_ref()?.options.model)?.megabytes;
    if !is_larger
        || state.settings.has_closed_recommendation
        || state.tab != Tab::Chat
        || state.activity == Activity::Loading
    {
        return None;
    }
    let text = format!(
        "{} gives much better answers, and fits this machine.\n{}",
        listing.name,
        listing.describe(variant.precision)
    );
    let is_closed = banner(ui, "the recommendation", RichText::new(text), |ui| {
        let name = if listing.source.is_some() { "Use it" } else { "Download it" };
        if primary_button(ui, state.can_change_model(), name).clicked() {
            choose(&listing.model, variant.precision, state, actions);
        }
    });
    is_closed.then(|| {
        actions.edit_settings(state, |settings, _| settings.has_closed_recommendation = true)
    })
}

fn strip<T>(ui: &mut Ui, name: &str, contents: impl FnOnce(&mut Ui) -> T) -> T {
    let frame = Frame::new()
        .fill(colours(ui).side)
        .inner_margin(Margin { left: 22, ..Margin::symmetric(14, 6) });
    Panel::top(name).resizable(false).frame(frame).show(ui, contents).inner
}

/// Returns whether it was closed.
fn banner(ui: &mut Ui, name: &str, text: RichText, buttons: impl FnOnce(&mut Ui)) -> bool {
    strip(ui, name, |ui| {
        let row = ui.horizontal_top(|ui| {
            ui.with_layout(egui::Layout::right_to_left(egui::Align::Min), |ui| {
                let close = icon_button(ui, Icon::Close, &format!("Close {name}"));
                ui.horizontal(buttons);
                let area =
                    ScrollArea::vertical().id_salt(name).max_height(90.0).min_scrolled_height(90.0);
                ui.vertical(|ui| {
                    area.auto_shrink([false, true]).show(ui, |ui| {
                        ui.add_space(4.0);
                        ui.add(Label::new(text.line_height(Some(20.0))).wrap().selectable(true));
                    });
                });
                close.clicked()
            })
        });
        row.inner.inner
    })
}

fn job(ui: &mut Ui, state: &State, actions: &mut Actions) {
    let starting = match (state.activity, state.tab) {
        (Activity::Loading, _) => "Loading the model",
        (Activity::Training, _) => "Training exit heads",
        (Activity::MakingHeads, _) => "Making quick exit heads",
        (Activity::Benchmarking, _) => "Benchmarking",
        (Activity::Tuning, tab) if tab != Tab::Serve => "Tuning the server",
        (Activity::Idle, _) if state.model.is_none() => return no_model(ui, state, actions),
        _ => return,
    };
    if strip(ui, "job", |ui| widgets::progress(ui, state.progress.as_ref(), starting)) {
        actions.push(Action::Stop);
    }
}

fn no_model(ui: &mut Ui, state: &State, actions: &mut Actions) {
    strip(ui, "job", |ui| {
        ui.horizontal(|ui| {
            at_right(ui, |ui| {
                if ui.button("Try again").clicked() {
                    actions.push(Action::Load(state.wanted.clone()));
                }
                if ui.button("Pick another").clicked() {
                    actions.push(ViewAction::OpenDialog(Dialog::models(Vec::new())));
                }
                at_left(ui, |ui| ui.label("No model is loaded."));
            });
        });
    });
}

fn error(ui: &mut Ui, state: &State, actions: &mut Actions) {
    let Some(error) = &state.error else { return };
    let text = RichText::new(sentence(error)).color(colours(ui).error);
    let is_closed = banner(ui, "the error", text, |ui| {
        let entry = state.last_load.as_ref().and_then(|load| catalogue::find_by_file(&load.model));
        if let Some(entry) = entry.filter(|_| matches!(error, Error::Download(_))) {
            let name = format!(
                "Quantise it here instead ({})",
                describe_size(entry.megabytes * 1_000_000)
            );
            if ui.button(name).on_hover_text(format!("This downloads {}.", entry.repo)).clicked() {
                choose(entry.name, Precision::Q4, state, actions);
            }
        }
        if matches!(error, Error::Gpu(_)) && ui.button("Use the CPU").clicked() {
            actions.push(Action::Load(LoadOptions {
                device: DeviceChoice::Cpu,
                ..state.wanted.clone()
            }));
        }
    });
    actions.extend(is_closed.then_some(ViewAction::CloseBanner(Banner::Error)));
}

fn model_notes(ui: &mut Ui, state: &State, actions: &mut Actions) {
    let Some(model) =
        state.model.as_ref().filter(|model| !model.notes.is_empty() && !state.has_read_notes)
    else {
        return;
    };
    let is_closed = banner(ui, "the notes", RichText::new(model.notes.join("\n")), |ui| {
        let download = egui::Button::new("Download the draft model");
        if model.draft_model == DraftModelState::Offered
            && ui.add_enabled(state.can_start(), download).clicked()
        {
            actions.push(Action::FetchDraftModel);
        }
    });
    actions.extend(is_closed.then_some(ViewAction::CloseBanner(Banner::ModelNotes)));
}
