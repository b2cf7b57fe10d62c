//! The Chat tab: the transcript, the composer under it, and a drawer for a closer look.

mod composer;
mod drawer;
mod figures;
mod inspector;
mod legend;
mod prompt;
mod reply;
mod status;
mod timeline;
mod transcript;
mod welcome;

use egui::{Frame, Key, Margin, Panel, Ui};

use crate::gui::actions::Action;
use crate::gui::settings::Settings;
use crate::gui::state::State;
use crate::gui::widgets::{arrow_step, column, with_own_ids};

/// Of the transcript and the composer. Longer lines are hard to read.
const COLUMN_WIDTH: f32 = 740.0;

pub fn show(ui: &mut Ui, settings: &mut Settings, state: &mut State, actions: &mut Vec<Action>) {
    let conversation = &mut state.chats.open;
    if conversation.inspection.token.is_some()
        && let Some(step) = arrow_step(ui, [Key::ArrowLeft, Key::ArrowRight])
    {
        conversation.move_pin(step);
    }
    let has_moved = conversation.inspection.has_moved;

    drawer::show(ui, state, actions);
    let margin = Frame::new().inner_margin(Margin { top: 4, bottom: 14, ..Margin::ZERO });
    let foot = Panel::bottom("composer").resizable(false).show_separator_line(false).frame(margin);
    foot.show(ui, |ui| {
        column(ui, COLUMN_WIDTH, |ui| {
            ui.spacing_mut().item_spacing.y = 6.0;
            legend::show(ui, settings, state);
            with_own_ids(ui, "composer", |ui| composer::show(ui, settings, state, actions));
        });
    });
    egui::CentralPanel::no_frame().show(ui, |ui| match state.chats.open.turns.is_empty() {
        true => welcome::show(ui, settings, state, actions),
        false => transcript::show(ui, settings, state, actions),
    });

    // A move that was made while drawing has yet to be seen by the views that were drawn before it.
    let inspection = &mut state.chats.open.inspection;
    inspection.has_moved &= !has_moved;
    if inspection.has_moved {
        ui.ctx().request_repaint();
    }
}
