//! The Chat tab: the transcript, the composer under it, and a drawer for a closer look.

mod attachments;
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

use crate::gui::action::{Actions, ViewAction};
use crate::gui::state::State;
use crate::gui::widgets::{arrow_step, column, with_own_ids};

/// Of the transcript and the composer. Longer lines are hard to read.
const COLUMN_WIDTH: f32 = 740.0;

pub fn show(ui: &mut Ui, state: &State, actions: &mut Actions) {
    if state.chats.open.inspection.token.is_some() {
        actions.extend(arrow_step(ui, [Key::ArrowLeft, Key::ArrowRight]).map(ViewAction::MovePin));
    }
    drawer::show(ui, state, actions);
    let margin = Frame::new().inner_margin(Margin { top: 4, bottom: 14, ..Margin::ZERO });
    let foot = Panel::bottom("composer").resizable(false).show_separator_line(false).frame(margin);
    foot.show(ui, |ui| {
        column(ui, COLUMN_WIDTH, |ui| {
            ui.spacing_mut().item_spacing.y = 6.0;
            legend::show(ui, state, actions);
            with_own_ids(ui, "composer", |ui| composer::show(ui, state, actions));
        });
    });
    egui::CentralPanel::no_frame().show(ui, |ui| match state.chats.open.turns.is_empty() {
        true => welcome::show(ui, state, actions),
        false => transcript::show(ui, state, actions),
    });
}
