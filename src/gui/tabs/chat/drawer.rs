//! The drawer under the chat, which can be dragged and closed.

use egui::{Frame, Margin, Panel, Ui};

use super::{figures, inspector, timeline};
use crate::gui::actions::Action;
use crate::gui::chat::Pace;
use crate::gui::state::{Drawer, State};
use crate::gui::theme::colours;
use crate::gui::widgets::{Icon, at_right, icon_button, quiet_button, segments};

const HEIGHT: f32 = 236.0;
const LEAST_HEIGHT: f32 = 170.0;
/// For the composer and a few lines of the reply.
const LEFT_ABOVE: f32 = 280.0;

pub fn show(ui: &mut Ui, state: &mut State, actions: &mut Vec<Action>) {
    let Some((mut page, turn)) = state.drawer.zip(state.chats.open.inspected_turn()) else {
        return;
    };
    let frame = Frame::new().fill(colours(ui).side).inner_margin(Margin::symmetric(16, 10));
    let heights = LEAST_HEIGHT..=(ui.available_height() - LEFT_ABOVE).max(LEAST_HEIGHT);
    let panel = Panel::bottom("drawer").resizable(true).default_size(HEIGHT).size_range(heights);
    panel.frame(frame).show(ui, |ui| {
        ui.take_available_space();
        ui.horizontal(|ui| {
            let pages = [
                (Drawer::Inspector, "Inspector"),
                (Drawer::Timeline, "Timeline"),
                (Drawer::Figures, "Figures"),
            ];
            segments(ui, &mut page, &pages);
            at_right(ui, |ui| {
                let is_closed = icon_button(ui, Icon::Close, "Close the drawer").clicked();
                state.drawer = (!is_closed).then_some(page);
                replay_buttons(ui, turn, state);
            });
        });
        match page {
            Drawer::Inspector => inspector::show(ui, state, actions),
            Drawer::Timeline => timeline::show(ui, &mut state.chats.open),
            Drawer::Figures => state
                .chats
                .open
                .inspected()
                .into_iter()
                .for_each(|reply| figures::page(ui, &reply.answer)),
        }
    });
}

fn replay_buttons(ui: &mut Ui, turn: usize, state: &mut State) {
    let conversation = &mut state.chats.open;
    ui.add_enabled_ui(!conversation.is_busy(), |ui| {
        let turn = &mut conversation.turns[turn];
        for (name, pace) in [("Slow motion", Pace::Slow), ("Replay", Pace::Recorded)] {
            let is_playing = turn.replay.as_ref().is_some_and(|replay| replay.pace == pace);
            if quiet_button(ui, is_playing, name).clicked() {
                turn.play((!is_playing).then_some(pace));
                conversation.inspection.token = None;
            }
        }
    });
}
