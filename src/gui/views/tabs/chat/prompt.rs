//! The user's message, and the editor for either speaker's.

use egui::text::LayoutJob;
use egui::{
    Align, FontId, Frame, Key, Label, Layout, Margin, Modifiers, ScrollArea, TextEdit, TextFormat,
    Ui,
};

use super::attachments;
use crate::gui::action::{Actions, ChatAction, Edit};
use crate::gui::chat::Speaker;
use crate::gui::state::{Field, State};
use crate::gui::theme::colours;
use crate::gui::views::take_focus;
use crate::gui::widgets::markdown::{BODY_LINE, BODY_SIZE};
use crate::gui::widgets::{Icon, at_right, copy_button, icon_button, primary_button, quiet_button};

const FOLDED_LINES: usize = 6;
const FOLDED_CHARACTERS: usize = 420;
const SHARE_OF_COLUMN: f32 = 0.8;

/// Where a long text is cut while it is folded. One that is only a little longer is left whole.
fn fold(text: &str) -> Option<usize> {
    let end_of = |lines: usize, characters: usize| {
        let mut breaks = 0;
        let cut = text.char_indices().enumerate().find(|&(count, (_, letter))| {
            breaks += usize::from(letter == '\n');
            breaks == lines || count == characters
        });
        cut.map(|(_, (byte, _))| byte)
    };
    end_of(2 * FOLDED_LINES, 2 * FOLDED_CHARACTERS).and(end_of(FOLDED_LINES, FOLDED_CHARACTERS))
}

pub fn show(ui: &mut Ui, index: usize, state: &State, actions: &mut Actions) {
    let conversation = &state.chats.open;
    let editing = conversation
        .editing
        .as_ref()
        .filter(|own| (own.turn, own.speaker) == (index, Speaker::User));
    let documents =
        editing.map_or(&conversation.turns[index].saved.attachments, |own| &own.attachments);
    for (place, document) in documents.iter().enumerate() {
        let chip = ui.with_layout(Layout::top_down(Align::Max), |ui| {
            attachments::chip(ui, document, editing.is_some())
        });
        actions.extend(chip.inner.clicked().then_some(ChatAction::Detach(place)));
    }
    if editor(ui, state, index, Speaker::User, actions) {
        return;
    }
    let turn = &conversation.turns[index];
    let (prompt, colours) = (&turn.saved.prompt, colours(ui));
    let cut = fold(prompt);
    let shown = match cut.filter(|_| !turn.is_prompt_unfolded) {
        Some(end) => format!("{}…", prompt[..end].trim_end()),
        None => prompt.clone(),
    };
    let plain = TextFormat::simple(FontId::proportional(BODY_SIZE), colours.text);
    let mut job =
        LayoutJob::single_section(shown, TextFormat { line_height: Some(BODY_LINE), ..plain });
    job.wrap.max_width = SHARE_OF_COLUMN * ui.available_width();
    let galley = ui.painter().layout_job(job);
    ui.with_layout(Layout::top_down(Align::Max), |ui| {
        let bubble = Frame::new()
            .fill(colours.raised)
            .corner_radius(14)
            .inner_margin(Margin::symmetric(14, 8));
        if !prompt.is_empty() {
            bubble.show(ui, |ui| {
                ui.allocate_ui_with_layout(galley.size(), Layout::default(), |ui| {
                    ui.add(Label::new(galley).selectable(true))
                })
            });
        }
    });
    if conversation.recorded.is_some() {
        return ui.add_space(8.0);
    }
    ui.add_space(-2.0);
    ui.horizontal(|ui| {
        ui.spacing_mut().item_spacing.x = 0.0;
        at_right(ui, |ui| {
            if icon_button(ui, Icon::Delete, "Delete the turn").clicked() {
                actions.push(ChatAction::Remove(index, Speaker::User));
            }
            if icon_button(ui, Icon::Edit, "Edit the message").clicked() {
                actions.push(ChatAction::StartEdit(index, Speaker::User));
            }
            if icon_button(ui, Icon::Regenerate, "Answer it again").clicked() {
                actions.push(ChatAction::Regenerate(index));
            }
            copy_button(ui, "Copy the message", || prompt.clone());
            if cut.is_some() {
                let name = if turn.is_prompt_unfolded { "Show less" } else { "Show all" };
                if quiet_button(ui, false, name).clicked() {
                    actions.push(ChatAction::FoldPrompt(index));
                }
            }
        });
    });
}

/// Returns whether this message is being edited, in which case it has been drawn.
pub fn editor(
    ui: &mut Ui,
    state: &State,
    index: usize,
    speaker: Speaker,
    actions: &mut Actions,
) -> bool {
    let conversation = &state.chats.open;
    let is_last = index + 1 == conversation.turns.len();
    let Some(editing) =
        conversation.editing.as_ref().filter(|own| own.turn == index && own.speaker == speaker)
    else {
        return false;
    };
    let is_entered = ui.input_mut(|input| input.consume_key(Modifiers::COMMAND, Key::Enter));
    let area =
        ScrollArea::vertical().id_salt("editor").max_height(320.0).min_scrolled_height(320.0);
    let field = area.show(ui, |ui| {
        actions.edit(
            &editing.text,
            |text| Edit::Text(Field::Editor, text),
            |text, _| {
                let field =
                    TextEdit::multiline(text).font(FontId::proportional(BODY_SIZE)).margin(10);
                ui.add(field.desired_rows(2).desired_width(f32::INFINITY))
                    .accessible_name("Edited text")
            },
        )
    });
    take_focus(&field.inner, Field::Editor, state, actions);
    let is_prompt = speaker == Speaker::User;
    let has_files = is_prompt && !editing.attachments.is_empty();
    let has_text = has_files || !editing.text.trim().is_empty();
    let mut is_cancelled = ui.input(|input| input.key_pressed(Key::Escape));
    ui.add_space(2.0);
    ui.horizontal(|ui| {
        at_right(ui, |ui| {
            let mut main =
                primary_button(ui, has_text, if is_prompt { "Save and answer" } else { "Save" });
            if is_prompt && !is_last {
                main = main.on_hover_text("The later turns move to a chat of their own.");
            }
            if main.clicked() || is_entered && has_text {
                actions.push(ChatAction::SaveEdit { resend: is_prompt });
            }
            if is_prompt && ui.add_enabled(has_text, egui::Button::new("Only save")).clicked() {
                actions.push(ChatAction::SaveEdit { resend: false });
            }
            is_cancelled |= ui.button("Cancel").clicked();
        });
    });
    ui.add_space(6.0);
    actions.extend(is_cancelled.then_some(ChatAction::CancelEdit));
    true
}
