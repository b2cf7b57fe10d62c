//! The keys that work everywhere in the window.

use egui::{Event, ImeEvent, InputState, Key, Modifiers};

use crate::base::error::Error;
use crate::gui::action::{Actions, ChatAction, ViewAction};
use crate::gui::chat::{Pace, Purpose, TurnRequest};
use crate::gui::state::{Dialog, Field, State, Tab};
use crate::text::prompts::PROMPT_LIMIT;

/// As F1 lists them.
pub const KEYS: [(&str, &str); 13] = [
    ("Enter", "Send the message"),
    ("Shift+Enter", "Start a new line"),
    ("Ctrl+Enter", "Send the message from anywhere"),
    ("Escape", "Stop the reply, or close a dialog"),
    ("Ctrl+N", "Start a new chat"),
    ("Ctrl+F", "Search the chats"),
    ("Ctrl+K", "Compare the last reply, or race it"),
    ("Ctrl+L", "Load a model"),
    ("Ctrl+1 to 5", "Go to a tab"),
    ("Ctrl+,", "Show or hide the settings"),
    ("Arrow keys", "Move the chosen token, or its layer"),
    ("Ctrl++ and Ctrl+-", "Zoom in and out"),
    ("F1", "Show this list"),
];

/// `has_menu` says that a menu is open, which Escape closes.
pub fn read(input: &mut InputState, has_menu: bool, state: &State, actions: &mut Actions) {
    refuse_huge_paste(input, actions);
    // The key that ends a composition comes in the same frame as its last event.
    let last_ime = input.events.iter().rev().find_map(|event| match event {
        Event::Ime(ime) => Some(matches!(ime, ImeEvent::Preedit { text, .. } if !text.is_empty())),
        _ => None,
    });
    actions.extend(last_ime.map(ViewAction::Composing));
    if state.is_composing || last_ime == Some(true) {
        let owned =
            |event: &Event| matches!(event, Event::Key { key: Key::Enter | Key::Escape, .. });
        input.events.retain(|event| !owned(event));
        return;
    }
    if state.dialog.is_some() {
        return;
    }
    let open = &state.chats.open;
    let can_stop = open.is_busy() || open.turns.iter().any(|turn| turn.replay.is_some());
    // A download or training is never stopped by a key.
    if can_stop && !has_menu && open.editing.is_none() && input.key_pressed(Key::Escape) {
        actions.push(ChatAction::Stop);
    }
    if input.key_pressed(Key::F1) {
        actions.push(ViewAction::OpenDialog(Dialog::Keys));
    }
    let mut command = |key| input.consume_key(Modifiers::COMMAND, key);
    if state.chats.open.editing.is_none() && command(Key::Enter) {
        actions.push(ChatAction::Send);
    }
    if command(Key::N) {
        actions.push(ChatAction::New);
    }
    if command(Key::F) {
        actions.push(ViewAction::Focus(Field::Search));
    }
    if command(Key::K) {
        compare_last(state, actions);
    }
    if command(Key::L) && state.can_change_model() {
        actions.push(ViewAction::OpenDialog(Dialog::models(Vec::new())));
    }
    if command(Key::Comma) {
        actions.push(ViewAction::ToggleSettings);
    }
    for (key, tab) in
        [Key::Num1, Key::Num2, Key::Num3, Key::Num4, Key::Num5].into_iter().zip(Tab::ALL)
    {
        if command(key) {
            actions.push(ViewAction::GoTo(tab));
        }
    }
}

fn compare_last(state: &State, actions: &mut Actions) {
    let (can_compare, open) = (state.can_compare(), &state.chats.open);
    let Some(turn) = open.turns.iter().rposition(|turn| turn.reply.is_some()) else { return };
    if open.turns[turn].full.is_some() && !open.is_busy() {
        actions.push(ChatAction::Play(turn, Some(Pace::Recorded)));
    } else if can_compare {
        let turn_request = TurnRequest { turn, purpose: Purpose::Compare, may_drop_turns: false };
        actions.push(ChatAction::Ask(turn_request));
    }
}

/// Laying such a text out would freeze the window, and no model could take it.
fn refuse_huge_paste(input: &mut InputState, actions: &mut Actions) {
    let is_huge = |event: &Event| matches!(event, Event::Paste(text) if text.len() > PROMPT_LIMIT);
    if input.events.iter().any(is_huge) {
        input.events.retain(|event| !is_huge(event));
        let problem = "the pasted text is over the limit of 4 MiB. Paste a part of it.";
        actions.push(ViewAction::ShowError(Error::Request(problem.into())));
    }
}
