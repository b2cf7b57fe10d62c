//! The model's message, alone or beside the full model's, and the strip under it.

use egui::{Frame, Margin, Ui};

use super::{figures, prompt};
use crate::decode::StopReason;
use crate::gui::action::{Action, Actions, ChatAction, ViewAction};
use crate::gui::chat::{Pace, Purpose, SideLayout, Speaker, TurnRequest};
use crate::gui::reply::ReplyView;
use crate::gui::state::{Drawer, State};
use crate::gui::theme::{colours, semibold};
use crate::gui::widgets::token::TokenStyle;
use crate::gui::widgets::{
    Icon, at_left, at_right, chips, copy_button, counted, hint, icon_button, markdown,
    quiet_button, release_focus, short_hint,
};

/// Narrower than this, the figures and the buttons each take a row.
const ONE_ROW_WIDTH: f32 = 660.0;
const NO_THOUGHT: &str = "The model closed its thinking at once. Some templates, such as SmolLM3's, ask for \
    thinking in their own system prompt, which yours replaces. Yours can ask for it too.";

pub fn show(ui: &mut Ui, index: usize, state: &State, actions: &mut Actions) {
    let (conversation, settings) = (&state.chats.open, &state.settings);
    if conversation.turns[index].reply.is_none()
        || prompt::editor(ui, state, index, Speaker::Model, actions)
    {
        return;
    }
    let inspection =
        Some(&conversation.inspection).filter(|_| conversation.inspected_turn() == Some(index));
    let look = TokenStyle {
        is_plain: settings.plain_text,
        keeps_rejected: settings.keep_rejected,
        highlight: state.highlight,
        pinned: inspection.and_then(|own| own.token).filter(|_| state.drawer.is_some()),
        follows_pin: inspection.is_some_and(|own| own.has_moved),
    };
    let turn = &conversation.turns[index];
    let (layouts, mut shows_thinking) = (&mut turn.layout.borrow_mut().sides, turn.shows_thinking);
    let (sides, mut clicked) = (turn.sides(), None);
    ui.scope(|ui| {
        ui.spacing_mut().item_spacing.x = 28.0;
        ui.columns(sides.len(), |columns| {
            for (side, ui) in columns.iter_mut().enumerate() {
                ui.with_layout(egui::Layout::default(), |ui| {
                    ui.spacing_mut().item_spacing.x = 8.0;
                    heading(ui, &sides, side);
                    let body =
                        Body { reply: sides[side], look, shows_tokens: settings.shows_tokens };
                    clicked = clicked.or(body.show(ui, &mut layouts[side], &mut shows_thinking));
                });
            }
        });
    });
    if shows_thinking != turn.shows_thinking {
        actions.push(ChatAction::ShowThinking(index, shows_thinking));
    }
    if clicked.is_some() {
        actions.push(ChatAction::Inspect { turn: index, token: clicked });
        actions.push(ViewAction::ShowDrawer(state.drawer.or(Some(Drawer::Inspector))));
        release_focus(ui);
    }
    strip(ui, index, state, actions);
}

fn heading(ui: &mut Ui, sides: &[&ReplyView], side: usize) {
    let answer = &sides[side].answer;
    ui.spacing_mut().interact_size.y = 20.0;
    ui.horizontal(|ui| {
        if sides.len() == 1 {
            ui.add(egui::Label::new(semibold(answer.author.describe()).small().weak()).truncate());
            if !answer.written.is_empty() {
                short_hint(ui, "edited by you");
            }
        } else {
            ui.label(semibold(["Early exit", "Full model"][side]));
            let rate = answer.tokens_per_second();
            let seconds = answer.seconds.last().copied().unwrap_or(0.0);
            let rate = rate.map_or(String::new(), |rate| format!(" · {rate:.1} tokens/s"));
            short_hint(
                ui,
                format!("{} in {seconds:.1} s{rate}", counted(answer.tokens.len(), "token")),
            );
        }
    });
    ui.spacing_mut().interact_size.y = crate::gui::theme::CONTROL_HEIGHT;
}

#[derive(Clone, Copy)]
struct Body<'a> {
    reply: &'a ReplyView,
    look: TokenStyle,
    shows_tokens: bool,
}

impl Body<'_> {
    /// Returns a token that was clicked.
    fn show(
        self,
        ui: &mut Ui,
        layout: &mut SideLayout,
        shows_thinking: &mut bool,
    ) -> Option<usize> {
        let Self { reply, look, .. } = self;
        let (thought, mut clicked) = (reply.split().answer_start, None);
        let is_thinking = reply.is_running && thought > 0 && thought == reply.text.len();
        let is_empty = !is_thinking && reply.split().thought.is_some_and(|own| own.is_empty());
        if is_empty {
            hint(ui, "It answered without thinking.").on_hover_text(NO_THOUGHT);
        } else if thought > 0 {
            let tokens = reply.tokens_before(thought);
            *shows_thinking |=
                look.follows_pin && look.pinned.is_some_and(|pinned| pinned < tokens);
            let name = format!(
                "{} {}",
                if is_thinking { "Thinking:" } else { "Thought for" },
                counted(tokens, "token")
            );
            *shows_thinking ^= ui
                .add(
                    egui::Button::new(egui::RichText::new(name).small().weak())
                        .selected(*shows_thinking),
                )
                .clicked();
        }
        if thought > 0 && !is_empty && *shows_thinking {
            let inset = Frame::new().inner_margin(Margin { left: 14, ..Margin::symmetric(0, 4) });
            let shown = inset.show(ui, |ui| self.part(ui, 0..thought, layout, true));
            let rect = shown.response.rect;
            ui.painter().vline(rect.left() + 1.0, rect.y_range(), (2.0, colours(ui).border));
            clicked = shown.inner;
        }
        if !is_thinking {
            clicked = clicked.or(self.part(ui, thought..reply.text.len(), layout, false));
        }
        clicked
    }

    fn part(
        self,
        ui: &mut Ui,
        mut bytes: std::ops::Range<usize>,
        layout: &mut SideLayout,
        is_thought: bool,
    ) -> Option<usize> {
        let Self { reply, look, shows_tokens } = self;
        let layout = if is_thought { &mut layout.thinking } else { &mut layout.answer };
        let shown = ui.push_id(is_thought, |ui| {
            // What the user wrote has no tokens to show.
            if shows_tokens && reply.answer.written.is_empty() {
                let first = if bytes.start == 0 { 0 } else { reply.tokens_before(bytes.start) };
                return chips::show(
                    ui,
                    reply,
                    first..reply.tokens_before(bytes.end),
                    &mut layout.flow,
                    look,
                );
            }
            if is_thought {
                bytes = reply.split().thought.unwrap_or_default();
            }
            markdown::show(ui, reply, bytes, &mut layout.document, look, is_thought)
        });
        shown.inner
    }
}

fn strip(ui: &mut Ui, index: usize, state: &State, actions: &mut Actions) {
    let conversation = &state.chats.open;
    if conversation.running.is_some_and(|turn_request| turn_request.turn == index) {
        return;
    }
    ui.add_space(2.0);
    let is_one_row = ui.available_width() >= ONE_ROW_WIDTH;
    let figures = |ui: &mut Ui, actions: &mut Actions| {
        ui.spacing_mut().item_spacing.x = 8.0;
        let Some(reply) = state.chats.open.turns[index].main() else { return };
        if reply.previewed.is_none() {
            return figures::strip(ui, &reply.answer);
        }
        ui.label(semibold("These colours are a preview").size(12.5));
        if quiet_button(ui, false, "Show it as it ran").clicked() {
            actions.push(ViewAction::Preview(false));
        }
    };
    if !is_one_row {
        ui.horizontal(|ui| figures(ui, actions));
    }
    ui.horizontal(|ui| {
        at_right(ui, |ui| {
            ui.spacing_mut().item_spacing.x = 0.0;
            ui.spacing_mut().button_padding.x = 7.0;
            if state.chats.open.recorded.is_none() {
                message_buttons(ui, index, state, actions);
            }
            study_buttons(ui, index, state, actions);
            if is_one_row {
                at_left(ui, |ui| figures(ui, actions));
            }
        });
    });
    if let Some(reply) = state.chats.open.turns[index].main() {
        figures::why_few_drafts(ui, &reply.answer);
    }
}

/// From right to left.
fn message_buttons(ui: &mut Ui, index: usize, state: &State, actions: &mut Actions) {
    let obstacle = continue_obstacle(index, state);
    let conversation = &state.chats.open;
    let Some(reply) = &conversation.turns[index].reply else { return };
    if icon_button(ui, Icon::Delete, "Delete the reply").clicked() {
        actions.push(ChatAction::Remove(index, Speaker::Model));
    }
    if icon_button(ui, Icon::Edit, "Edit the reply").clicked() {
        actions.push(ChatAction::StartEdit(index, Speaker::Model));
    }
    let go_on = ui
        .add_enabled_ui(obstacle.is_none(), |ui| icon_button(ui, Icon::Continue, "Continue"))
        .inner;
    if go_on.on_disabled_hover_text(obstacle.unwrap_or_default()).clicked() {
        actions.push(ask(index, Purpose::Continue));
    }
    if icon_button(ui, Icon::Regenerate, "Regenerate").clicked() {
        actions.push(ChatAction::Regenerate(index));
    }
    copy_button(ui, "Copy the reply", || reply.text[reply.split().answer_start..].to_owned());
}

pub fn ask(turn: usize, purpose: Purpose) -> Action {
    Action::Chat(ChatAction::Ask(TurnRequest { turn, purpose, may_drop_turns: false }))
}

pub fn continue_obstacle(index: usize, state: &State) -> Option<String> {
    let answer = state.chats.open.turns[index].answer()?;
    let is_loaded = state
        .model
        .as_ref()
        .is_some_and(|model| model.author.fingerprint == answer.author.fingerprint);
    match answer.stop_reason {
        Some(StopReason::Eos) => {
            Some("The model has ended this reply, so there is nothing to continue.".into())
        }
        _ if state.chats.open.is_busy() => Some("Wait for the reply that is under way.".into()),
        _ if !is_loaded && !answer.tokens.is_empty() => {
            Some(format!("Load {} to continue.", answer.author.model))
        }
        _ => None,
    }
}

/// From right to left.
fn study_buttons(ui: &mut Ui, index: usize, state: &State, actions: &mut Actions) {
    let is_free = state.can_compare();
    let conversation = &state.chats.open;
    let is_inspected = state.drawer.is_some() && conversation.inspected_turn() == Some(index);
    let about = "See why each token came from where it did. Clicking a token does the same.";
    if quiet_button(ui, is_inspected, "Inspect").on_hover_text(about).clicked() {
        actions.push(ChatAction::Inspect { turn: index, token: None });
        actions.push(ViewAction::ShowDrawer((!is_inspected).then_some(Drawer::Inspector)));
        release_focus(ui);
    }
    let is_recorded = conversation.recorded.is_some();
    let turn = &conversation.turns[index];
    if turn.full.is_some() {
        let is_racing = turn.replay.is_some();
        if quiet_button(ui, is_racing, "Race")
            .on_hover_text("Replay both at their measured pace.")
            .clicked()
        {
            actions.push(ChatAction::Play(index, (!is_racing).then_some(Pace::Recorded)));
        }
    }
    if is_recorded {
        return;
    }
    let is_open = turn.full.is_some();
    let compare =
        ui.add_enabled_ui(is_free || is_open, |ui| quiet_button(ui, is_open, "Compare")).inner;
    let compare = compare
        .on_hover_text("Run the full model alone on the same prompt, and measure the speedup.");
    match compare.on_disabled_hover_text("A comparison needs the model to itself.").clicked() {
        true if is_open => actions.push(ChatAction::CloseComparison(index)),
        true => actions.push(ask(index, Purpose::Compare)),
        false => {}
    }
}
