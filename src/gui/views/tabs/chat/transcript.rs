//! The turns of a chat, one under another. A turn that is out of view costs only its height.

use egui::{Align, ScrollArea, Ui, vec2};

use super::{COLUMN_WIDTH, prompt, reply, status};
use crate::gui::action::{Actions, ViewAction};
use crate::gui::chat::TurnView;
use crate::gui::state::State;
use crate::gui::widgets::{column, hint, with_own_ids};

/// For two replies side by side.
const COMPARISON_WIDTH: f32 = 1240.0;
/// Positions are rounded to pixels, so the end is never met exactly.
const END_SLACK: f32 = 2.0;

pub fn show(ui: &mut Ui, state: &State, actions: &mut Actions) {
    let conversation = &state.chats.open;
    let scroll_to = conversation.scroll_to;
    let sought = conversation.inspected_turn().filter(|_| conversation.inspection.has_moved);
    // egui's own sticking to the end is lost whenever a program scrolls.
    let follows_end = match scroll_to {
        Some(turn) => turn + 1 == conversation.turns.len(),
        None => conversation.is_at_end && sought.is_none(),
    };
    let area = ScrollArea::vertical().id_salt(conversation.copy).auto_shrink(false).animated(false);
    let shown = area.show(ui, |ui| {
        ui.spacing_mut().item_spacing.y = 0.0;
        ui.add_space(18.0);
        let view = ui.clip_rect().y_range();
        for index in 0..state.chats.open.turns.len() {
            let turn = &state.chats.open.turns[index];
            let (top, known) = (ui.cursor().top(), turn.layout.borrow().height);
            let assumed = known.unwrap_or_else(|| guess_height(turn));
            let is_hidden = top > view.max || top + assumed < view.min;
            if is_hidden && ![scroll_to, sought].contains(&Some(index)) {
                ui.add_space(assumed);
                continue;
            }
            with_own_ids(ui, (state.chats.open.copy, index), |ui| {
                show_turn(ui, index, state, actions)
            });
            let height = ui.cursor().top() - top;
            turn.layout.borrow_mut().height = Some(height);
            if scroll_to == Some(index) && !follows_end {
                ui.scroll_to_cursor(Some(Align::BOTTOM));
            } else if known.is_none() && top < view.min && !follows_end {
                // It has come in from above, and must not push what the user is reading.
                ui.scroll_with_delta(vec2(0.0, assumed - height));
            }
        }
        if follows_end && ui.cursor().top() > view.max + END_SLACK {
            ui.scroll_to_cursor(Some(Align::BOTTOM));
        }
    });
    let below = shown.content_size.y - shown.inner_rect.height() - shown.state.clamped_offset().y;
    let is_at_end = below <= 2.0 * END_SLACK;
    if scroll_to.is_some() || is_at_end != conversation.is_at_end {
        actions.push(ViewAction::Scrolled { is_at_end });
    }
}

fn guess_height(turn: &TurnView) -> f32 {
    150.0 + 0.35 * turn.reply.as_ref().map_or(0, |reply| reply.text.len()) as f32
}

fn show_turn(ui: &mut Ui, index: usize, state: &State, actions: &mut Actions) {
    ui.spacing_mut().item_spacing.y = 4.0;
    let conversation = &state.chats.open;
    let width =
        if conversation.turns[index].sides().len() > 1 { COMPARISON_WIDTH } else { COLUMN_WIDTH };
    column(ui, COLUMN_WIDTH, |ui| {
        if index > 0 && index == conversation.first_turn {
            ui.separator();
            ui.vertical_centered(|ui| {
                hint(ui, "The model no longer sees the turns above this line.")
            });
            ui.add_space(10.0);
        }
        prompt::show(ui, index, state, actions);
    });
    column(ui, width, |ui| {
        reply::show(ui, index, state, actions);
        status::show(ui, index, state, actions);
    });
    ui.add_space(14.0);
}
