//! The drawer under the chat, which can be dragged and closed.

use egui::{Frame, Margin, Panel, Ui};

use super::{figures, inspector, timeline};
use crate::gui::action::{Actions, ChatAction, ViewAction};
use crate::gui::chat::Pace;
use crate::gui::files::Subject;
use crate::gui::state::{Drawer, State};
use crate::gui::theme::colours;
use crate::gui::views::export_dialog;
use crate::gui::widgets::{Icon, at_right, export_button, icon_button, quiet_button, segments};

const HEIGHT: f32 = 236.0;
const LEAST_HEIGHT: f32 = 170.0;
/// For the composer and a few lines of the reply.
const LEFT_ABOVE: f32 = 280.0;

pub fn show(ui: &mut Ui, state: &State, actions: &mut Actions) {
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
                if is_closed || state.drawer != Some(page) {
                    actions.push(ViewAction::ShowDrawer((!is_closed).then_some(page)));
                }
                if page == Drawer::Timeline {
                    let extension = export_button(ui, "Timeline");
                    actions.extend(extension.map(|own| export_dialog(Subject::Timeline, own)));
                }
                replay_buttons(ui, turn, state, actions);
            });
        });
        match page {
            Drawer::Inspector => inspector::show(ui, state, actions),
            Drawer::Timeline => timeline::show(ui, &state.chats.open, actions),
            Drawer::Figures => state
                .chats
                .open
                .inspected()
                .into_iter()
                .for_each(|reply| figures::page(ui, &reply.answer)),
        }
    });
}

fn replay_buttons(ui: &mut Ui, turn: usize, state: &State, actions: &mut Actions) {
    let conversation = &state.chats.open;
    ui.add_enabled_ui(!conversation.is_busy(), |ui| {
        let replay = conversation.turns[turn].replay.as_ref();
        for (name, pace) in [("Slow motion", Pace::Slow), ("Replay", Pace::Recorded)] {
            let is_playing = replay.is_some_and(|replay| replay.pace == pace);
            if quiet_button(ui, is_playing, name).clicked() {
                actions.push(ChatAction::Play(turn, (!is_playing).then_some(pace)));
            }
        }
    });
}
