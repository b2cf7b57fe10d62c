//! The prompt, the status line and the replies.

use egui::{Align, Frame, Layout, Panel, RichText, ScrollArea, TextEdit, Ui};

use super::settings::Settings;
use super::state::{Activity, ReplyView, State};
use super::theme::{self, hint};
use super::{Action, chips, recap};
use crate::decode::StopReason;
use crate::measure::compare::Side;

pub fn show(ui: &mut Ui, settings: &mut Settings, state: &mut State) -> Option<Action> {
    let action = prompt(ui, settings, state);
    if let Some(error) = &state.error {
        let colour = ui.visuals().error_fg_color;
        theme::card(ui).stroke((1.0, colour)).show(ui, |ui| {
            ui.take_available_width();
            ScrollArea::vertical()
                .id_salt("error")
                .max_height(90.0)
                .show(ui, |ui| ui.label(format!("Error: {error}")));
        });
    }
    let sides = match (state.run.shown.is_empty(), settings.compare, settings.early_exit) {
        (false, ..) => state.run.shown.clone(),
        (true, true, _) => vec![Side::EarlyExit, Side::Full],
        (true, false, true) => vec![Side::EarlyExit],
        (true, false, false) => vec![Side::Full],
    };
    Panel::bottom("recap").frame(Frame::NONE).resizable(false).show_separator_line(false).show(
        ui,
        |ui| {
            ui.add_space(8.0);
            if let Some(model) = &state.model {
                recap::legend(ui, model, state.run.side(sides[0]));
                ui.add_space(4.0);
            }
            if sides[0] == Side::EarlyExit {
                recap::verdict(ui, &state.run);
            }
        },
    );
    egui::CentralPanel::no_frame().show(ui, |ui| {
        ui.columns(sides.len(), |columns| {
            for (ui, &side) in columns.iter_mut().zip(&sides) {
                let view = state.run.side_mut(side);
                ui.with_layout(Layout::top_down(Align::Min), |ui| {
                    reply(ui, side, view, settings.plain_text)
                });
            }
        });
    });
    action
}

fn prompt(ui: &mut Ui, settings: &mut Settings, state: &State) -> Option<Action> {
    let label = ui.label(RichText::new("Prompt").strong().size(16.0));
    ScrollArea::vertical().id_salt("prompt").max_height(110.0).show(ui, |ui| {
        let field = TextEdit::multiline(&mut settings.prompt)
            .desired_rows(2)
            .desired_width(f32::INFINITY)
            .margin(8);
        ui.add(field).labelled_by(label.id);
    });
    let mut action = None;
    ui.horizontal(|ui| {
        if ui
            .add_enabled(state.can_generate(), theme::primary_button("Generate"))
            .on_hover_text("Ctrl+Enter")
            .clicked()
        {
            action = Some(Action::Generate);
        }
        let stop = egui::Button::new("Stop").min_size(egui::vec2(64.0, 30.0));
        if ui.add_enabled(state.activity != Activity::Idle, stop).on_hover_text("Escape").clicked()
        {
            action = Some(Action::Stop);
        }
        ui.with_layout(Layout::right_to_left(Align::Center), |ui| {
            ui.checkbox(&mut settings.plain_text, "Plain text");
            ui.with_layout(Layout::left_to_right(Align::Center), |ui| {
                ui.add(egui::Label::new(RichText::new(status(state)).weak()).truncate());
            });
        });
    });
    ui.add_space(2.0);
    action
}

fn status(state: &State) -> String {
    let run = &state.run;
    let finished = run.shown.first().and_then(|&side| run.side(side).finished.as_deref());
    match (state.activity, run.running, finished) {
        (Activity::Training, ..) => "Training heads…".into(),
        (Activity::Loading | Activity::Generating, None, _) => "Getting the model ready…".into(),
        (_, Some(side), _) if run.side(side).tokens.is_empty() && run.shown.contains(&side) => {
            "Reading the prompt…".into()
        }
        (_, Some(Side::Full), _) => {
            format!("Timing the full model: token {}", run.full.tokens.len() + 1)
        }
        (_, Some(Side::EarlyExit), _) => {
            let ReplyView { tokens, pending, verified, rejections, .. } = &run.early_exit;
            format!(
                "Token {} · drafts being checked: {} · rejected: {rejections}",
                tokens.len() + 1,
                pending.len() - verified
            )
        }
        _ if state.stopped => "Stopped".into(),
        (.., Some(reply)) => match reply.stop_reason {
            StopReason::Length => {
                format!("Done: {} tokens, cut off by Max tokens", reply.tokens.len())
            }
            StopReason::Context => {
                format!("Done: {} tokens, and the context is full", reply.tokens.len())
            }
            _ => format!("Done: {} tokens", reply.tokens.len()),
        },
        _ if state.model.is_some() => "Ready".into(),
        _ => "No model is loaded".into(),
    }
}

fn reply(ui: &mut Ui, side: Side, view: &mut ReplyView, plain_text: bool) {
    let title = if side == Side::Full { "Full model" } else { "Early exit" };
    theme::card(ui).show(ui, |ui| {
        ui.horizontal(|ui| {
            ui.label(RichText::new(title).strong().size(16.0));
            ui.with_layout(Layout::right_to_left(Align::Center), |ui| {
                let copy = ui.add_enabled(!view.text.is_empty(), egui::Button::new("Copy"));
                if copy.accessible_name(format!("Copy the reply: {title}")).clicked() {
                    ui.ctx().copy_text(view.text.clone());
                }
            });
        });
        let height = (ui.available_height() - 56.0).max(chips::HEIGHT);
        let area = ScrollArea::vertical().id_salt(title).auto_shrink(false).stick_to_bottom(true);
        area.max_height(height).min_scrolled_height(height).show_viewport(ui, |ui, viewport| {
            if view.tokens.is_empty() && view.pending.is_empty() {
                hint(ui, "The reply appears here, each token in the colour of its exit. Hover over one to see more.");
            } else if plain_text {
                ui.label(&view.text);
            } else {
                chips::show(ui, viewport, view);
            }
        });
        ui.separator();
        recap::figures(ui, view.finished.as_deref());
    });
}
