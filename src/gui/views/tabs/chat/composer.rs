//! Where a message is written.

use egui::{
    Event, FontId, Frame, Id, Key, KeyboardShortcut, Margin, Modifiers, ScrollArea, TextEdit, Ui,
};

use super::attachments;
use crate::base::watch::Progress;
use crate::gui::action::{Action, Actions, ChatAction, Edit};
use crate::gui::files::Browse;
use crate::gui::state::{Activity, Field, State};
use crate::gui::theme::colours;
use crate::gui::views::take_focus;
use crate::gui::widgets::markdown::BODY_SIZE;
use crate::gui::widgets::{
    Icon, at_left, at_right, card_frame, describe_progress, grouped, hint, icon_button, meter,
    quiet_button, round_button, share_done, short_hint, with_own_ids,
};

const TALLEST_TEXT: f32 = 170.0;
/// In English. It is used only for the meter, until the model has counted.
const BYTES_PER_TOKEN: usize = 4;
/// Reading ahead fewer tokens than this is over too soon to be shown.
const FEWEST_TO_SHOW: u64 = 100;

pub fn show(ui: &mut Ui, state: &State, actions: &mut Actions) {
    let id = Id::unique("composer text");
    let (colours, has_focus) = (colours(ui), ui.memory(|memory| memory.has_focus(id)));
    let edge = if has_focus { colours.quiet } else { colours.border };
    let frame = card_frame(ui).corner_radius(14).stroke((1.0, edge));
    frame.inner_margin(Margin { left: 8, right: 8, top: 10, bottom: 8 }).show(ui, |ui| {
        with_own_ids(ui, "above the text", |ui| header(ui, state, actions));
        let area = ScrollArea::vertical().id_salt("composer").max_height(TALLEST_TEXT);
        let text = area.min_scrolled_height(TALLEST_TEXT).show(ui, |ui| {
            actions.edit_settings(state, |settings, _| {
            let field = TextEdit::multiline(&mut settings.prompt)
                .id(id)
                .font(FontId::proportional(BODY_SIZE))
                .frame(Frame::new().inner_margin(Margin::symmetric(7, 2)))
                .return_key(KeyboardShortcut::new(Modifiers::SHIFT, Key::Enter))
                .desired_rows(1)
                .desired_width(f32::INFINITY)
                .hint_text("Ask anything");
            ui.add(field).accessible_name("Message")
})
        });
        if state.dialog.is_none() {
            take_focus(&text.inner, Field::Composer, state, actions);
        }
        let is_enter = |event: &Event| {
            matches!(event, Event::Key { key: Key::Enter, pressed: true, modifiers, .. } if modifiers.is_none())
        };
        if has_focus && ui.input(|input| input.events.iter().any(is_enter)) {
            actions.push(ChatAction::Send);
        }
        ui.horizontal(|ui| {
            ui.spacing_mut().item_spacing.x = 4.0;
            switches(ui, state, actions);
            at_right(ui, |ui| {
                send_or_stop(ui, state, actions);
                ui.add_space(6.0);
                context_meter(ui, state);
            });
        });
    });
}

/// What stands over the text: the chat's model if that is another, the files, and how far they have been read.
fn header(ui: &mut Ui, state: &State, actions: &mut Actions) {
    if let Some(model) = state.other_model_of(&state.chats.open).filter(|_| state.can_start()) {
        ui.horizontal(|ui| {
            ui.add_space(7.0);
            at_right(ui, |ui| {
                if state.model.is_some()
                    && quiet_button(ui, false, "Use the loaded model").clicked()
                {
                    actions.push(ChatAction::AdoptModel);
                }
                if quiet_button(ui, false, "Load it now").clicked() {
                    actions.push(Action::Choose(model.to_owned()));
                }
                let name = model.rsplit(['/', '\\']).next().unwrap_or(model);
                at_left(ui, |ui| {
                    short_hint(ui, format!("Sending loads this chat's model, {name}."))
                });
            });
        });
    }
    if !state.settings.attachments.is_empty() || !state.attaching.is_empty() {
        ui.horizontal_wrapped(|ui| {
            for (index, document) in state.settings.attachments.iter().enumerate() {
                if attachments::chip(ui, document, true).clicked() {
                    actions.edit_settings(state, |settings, _| settings.attachments.remove(index));
                }
            }
            for path in &state.attaching {
                hint(ui, format!("Opening {}…", path.file_name().unwrap_or_default().display()));
            }
        });
    }
    let is_long =
        |own: &&Progress| state.activity == Activity::ReadingAhead && own.total >= FEWEST_TO_SHOW;
    if let Some(progress) = state.progress.as_ref().filter(is_long) {
        ui.horizontal(|ui| {
            ui.add_space(7.0);
            meter(ui, 120.0, share_done(Some(progress)), "Progress");
            hint(ui, describe_progress(progress)).on_hover_text(
                "The model reads these tokens while you type, so that its reply starts sooner.",
            );
        });
    }
}

fn switches(ui: &mut Ui, state: &State, actions: &mut Actions) {
    if icon_button(ui, Icon::Attach, "Attach a PDF, Word, text or code file").clicked() {
        actions.push(Action::Browse(Browse::Document));
    }
    ui.add_enabled_ui(state.activity != Activity::Serving, |ui| {
        let compare = quiet_button(ui, state.settings.compare, "Always compare");
        let about = "After each reply, run the full model alone on the same prompt, and measure the speedup.";
        if compare.on_hover_text(about).clicked() {
            actions.edit_settings(state, |settings, _| settings.compare ^= true);
        }
        let options = state.reply_options();
        if options.thinking || state.model.as_ref().is_some_and(|model| model.can_think) {
            let think = quiet_button(ui, options.thinking, "Think");
            if think.on_hover_text("Let the model reason before it answers.").clicked() {
                actions.edit(options, Edit::ReplyOptions, |own, _| own.thinking ^= true);
            }
        }
    });
}

fn send_or_stop(ui: &mut Ui, state: &State, actions: &mut Actions) {
    if state.chats.open.is_busy() {
        if round_button(ui, Icon::Stop, "Stop").on_hover_text("Stop (Escape)").clicked() {
            actions.push(ChatAction::Stop);
        }
        return;
    }
    let send = ui.add_enabled_ui(state.can_send(), |ui| round_button(ui, Icon::Send, "Send"));
    if send.inner.on_hover_text("Send (Enter)").clicked() {
        actions.push(ChatAction::Send);
    }
}

fn context_meter(ui: &mut Ui, state: &State) {
    let Some(context) = state.model.as_ref().map(|model| model.context) else { return };
    let typed = state.settings.prompt.len() / BYTES_PER_TOKEN;
    let attached = state.settings.attachments.iter().filter_map(|document| document.tokens);
    let used = attached.chain([typed]).fold(state.chats.open.context_used(), usize::saturating_add);
    let about = if typed > 0 { "about " } else { "" };
    let count = format!("{about}{} of {}", grouped(used), grouped(context));
    let explained =
        format!("Context: {count} tokens. The model can read no more than that at once.");
    meter(ui, 48.0, used as f32 / context as f32, &explained).on_hover_text(&explained);
    ui.add_space(2.0);
    hint(ui, count).on_hover_text(explained);
}
