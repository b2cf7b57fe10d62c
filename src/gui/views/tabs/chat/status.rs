//! The line under a turn that says what it waits for, how far it is, or why it has no whole reply.

use clap::ValueEnum;
use egui::{Button, Label, RichText, Ui};

use super::reply::{ask, continue_obstacle};
use crate::base::error::Error;
use crate::decode::StopReason;
use crate::device::DeviceChoice;
use crate::gui::action::{Action, Actions, ChatAction, ViewAction};
use crate::gui::chat::{Purpose, TurnRequest};
use crate::gui::state::{Activity, Dialog, State, Tab};
use crate::gui::theme::{colours, semibold};
use crate::gui::widgets::{
    card, counted, describe_progress, grouped, hint, meter, sentence, share_done,
};
use crate::load::LoadOptions;
use crate::weights::precision::Precision;

pub fn show(ui: &mut Ui, index: usize, state: &State, actions: &mut Actions) {
    let conversation = &state.chats.open;
    let is_here = |turn_request: &TurnRequest| turn_request.turn == index;
    if conversation.waiting.as_ref().is_some_and(is_here) {
        ui.horizontal(|ui| hint(ui, waiting_for(state.activity)));
    } else if conversation.running.as_ref().is_some_and(is_here) {
        ui.horizontal(|ui| running(ui, index, state));
    } else if let Some((turn_request, error)) =
        conversation.failure.as_ref().filter(|(turn_request, _)| is_here(turn_request))
    {
        if matches!(error.cause(), Error::Overlong(_)) {
            let turn_request = *turn_request;
            return full_context(ui, turn_request, state, actions);
        }
        card(ui, |ui| failure(ui, *turn_request, error, state, actions));
    } else if let Some(turn_request) = conversation.needs_its_model.filter(is_here) {
        card(ui, |ui| offer_model(ui, turn_request, state, actions));
    } else if let Some(place) = &conversation.recorded {
        hint(
            ui,
            format!("This run was recorded with {place}. It says nothing about this machine."),
        );
    } else {
        ending(ui, index, state, actions);
    }
}

fn waiting_for(activity: Activity) -> &'static str {
    match activity {
        Activity::Loading => "Waiting for the model to load",
        Activity::Training => "Waiting for training to end",
        Activity::Benchmarking => "Waiting for the benchmark to end",
        Activity::Tuning => "Waiting for the tuner to end",
        _ => "Waiting for the model",
    }
}

fn running(ui: &mut Ui, index: usize, state: &State) {
    let conversation = &state.chats.open;
    let sides = conversation.turns[index].sides();
    let written = sides.iter().position(|side| side.is_running);
    match (&conversation.progress, written) {
        (Some(progress), _) => {
            meter(ui, 120.0, share_done(Some(progress)), "Progress");
            hint(ui, describe_progress(progress))
        }
        (None, Some(side)) => {
            let reply = sides[side];
            if let Some(verdict) = reply.verdict_so_far() {
                ui.label(semibold(verdict.words(false)).size(12.5));
            }
            let doing = ["Writing", "Timing the full model alone"][side];
            let rate = reply.answer.tokens_per_second();
            let rate = rate.map_or(String::new(), |rate| format!(" · {rate:.1} tokens/s"));
            hint(ui, format!("{doing} · {}{rate}", counted(reply.tokens().len(), "token")))
        }
        (None, None) => hint(ui, "Starting"),
    };
}

fn failure(
    ui: &mut Ui,
    turn_request: TurnRequest,
    error: &Error,
    state: &State,
    actions: &mut Actions,
) {
    ui.add(Label::new(RichText::new(sentence(error)).color(colours(ui).error)).selectable(true));
    ui.horizontal(|ui| {
        if matches!(error, Error::Gpu(_)) && ui.button("Use the CPU").clicked() {
            actions
                .push(Action::Load(LoadOptions { device: DeviceChoice::Cpu, ..state.options() }));
            actions.push(ChatAction::Ask(turn_request));
        }
        if ui.button("Ask again").clicked() {
            actions.push(ChatAction::Ask(turn_request));
        }
    });
}

/// Only the model that gave a reply can be compared with it.
fn offer_model(ui: &mut Ui, turn_request: TurnRequest, state: &State, actions: &mut Actions) {
    let Some(answer) = state.chats.open.turns[turn_request.turn].answer() else { return };
    let name = answer.author.model.clone();
    let stored = answer.author.precision.as_deref();
    let kind = stored.map_or(String::new(), |label| format!(" in {label}"));
    ui.label(format!("This reply came from {name}{kind}, and only that can be compared with it."));
    let is_it = |model: &&String| {
        let options = LoadOptions { model: (*model).clone(), ..LoadOptions::default() };
        options.location().is_ok_and(|location| location.name() == name)
    };
    let listed = state.library.listings.iter().map(|listing| &listing.model);
    let button = Button::new(format!("Load {name} and compare"));
    if ui.add_enabled(state.can_change_model(), button).clicked() {
        // A chat keeps the name of a file, and not its path.
        match state.settings.recent_models.iter().chain(listed).find(is_it) {
            Some(model) => {
                if let Some(label) = stored {
                    let precision = Precision::from_str(label, true).unwrap_or_default();
                    actions.edit_settings(state, |settings, _| {
                        settings.set_precision(model, precision)
                    });
                }
                actions.push(Action::Choose(model.clone()));
                actions.push(ChatAction::Ask(turn_request));
            }
            None => actions
                .push(ViewAction::OpenDialog(Dialog::Models { typed: name, folder: Vec::new() })),
        }
    }
}

/// Offers only what is possible: turns to drop, and room to raise the context.
fn full_context(ui: &mut Ui, turn_request: TurnRequest, state: &State, actions: &mut Actions) {
    let Some((context, most)) =
        state.model.as_ref().map(|model| (model.context, model.most_context))
    else {
        return;
    };
    let conversation = &state.chats.open;
    let first_turn = match (turn_request.purpose, conversation.turns[turn_request.turn].answer()) {
        (Purpose::Continue, Some(answer)) => answer.setup.first_turn,
        _ => conversation.first_turn,
    };
    let can_drop = first_turn < turn_request.turn && !turn_request.may_drop_turns;
    let advice = match turn_request.purpose {
        _ if can_drop => "The model can leave the oldest turns unread. They stay in the chat.",
        Purpose::Continue => {
            "This turn fills it alone. Send a new message, and this turn can be left unread."
        }
        _ => "This message is too long for it alone. Edit it to be shorter.",
    };
    card(ui, |ui| {
        ui.spacing_mut().item_spacing.y = 8.0;
        ui.label(format!("The context of {} tokens is full. {advice}", grouped(context)));
        if !can_drop && context >= most {
            return;
        }
        ui.horizontal(|ui| {
            if can_drop && ui.button("Drop the oldest turns").clicked() {
                actions.push(ChatAction::Ask(TurnRequest { may_drop_turns: true, ..turn_request }));
            }
            if context < most && ui.button("Raise the context").clicked() {
                actions.push(ViewAction::GoTo(Tab::Model));
            }
        });
    });
}

/// Only the last turn is offered a way on. The others have their buttons.
fn ending(ui: &mut Ui, index: usize, state: &State, actions: &mut Actions) {
    let conversation = &state.chats.open;
    let (turn, is_last) = (&conversation.turns[index], index + 1 == conversation.turns.len());
    let Some(answer) = turn.answer() else {
        if is_last && ui.button("Answer").clicked() {
            actions.push(ask(index, Purpose::Answer));
        }
        return;
    };
    let can_continue = is_last && continue_obstacle(index, state).is_none();
    let is_full =
        state.model.as_ref().is_some_and(|model| conversation.context_used() >= model.context);
    let why = match answer.stop_reason {
        Some(StopReason::Context) if can_continue && is_full => {
            let turn_request =
                TurnRequest { turn: index, purpose: Purpose::Continue, may_drop_turns: false };
            return full_context(ui, turn_request, state, actions);
        }
        Some(StopReason::Context) => "The context was full here.",
        Some(StopReason::Length) if state.settings.max_tokens.is_some() => {
            "It reached the limit on tokens in Settings."
        }
        Some(StopReason::Length) => "It reached a limit on tokens.",
        Some(StopReason::Cancelled) => "It was stopped here.",
        None if answer.written.is_empty() || !answer.tokens.is_empty() => {
            "dssd closed before this reply had ended."
        }
        _ => return,
    };
    ui.horizontal(|ui| {
        hint(ui, why);
        if can_continue && ui.button("Continue the reply").clicked() {
            actions.push(ask(index, Purpose::Continue));
        }
    });
}
