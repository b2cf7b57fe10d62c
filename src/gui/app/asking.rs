//! How a chat's turn reaches the model.

use std::sync::Arc;
use std::time::Instant;

use super::App;
use crate::decode::StopReason;
use crate::engine::prompt_cache::CacheUse;
use crate::engine::request::Request;
use crate::gui::chat::{Conversation, CopyId, Purpose, TurnRequest};
use crate::gui::reply::{Answer, Pane, Setup};
use crate::gui::settings::Settings;
use crate::gui::worker::{Question, Task};

impl App {
    /// Gives the model to a chat that waits for it, if it is free or is serving. A chat's own model is
    /// loaded first, unless the server has another.
    pub fn start_waiting_reply(&mut self) {
        let state = &mut self.state;
        let is_serving = state.serve.model.is_some();
        if !(state.can_start() || is_serving) || state.chats.running().is_some() {
            return;
        }
        let Some((conversation, turn_request)) = state.chats.waiting() else { return };
        let model = state.model.as_ref();
        let author = conversation.turns[turn_request.turn].answer().map(|answer| &answer.author);
        let is_anothers = author.zip(model).is_some_and(|(own, loaded)| !own.is(&loaded.author));
        if turn_request.purpose == Purpose::Compare && is_anothers {
            (conversation.waiting, conversation.needs_its_model) = (None, Some(turn_request));
            return;
        }
        if turn_request.purpose == Purpose::Answer {
            let info = &mut conversation.info;
            info.began.get_or_insert_with(|| chrono::Utc::now().timestamp_millis());
            info.model = info.model.take().or(model.map(|own| own.options.model.clone()));
        }
        // A reply with the heads shows the level itself. One without them is previewed once they come.
        state.is_previewing &= model.is_some_and(|model| model.lacks_quick_heads);
        let copy = conversation.copy;
        if self.start_reply(copy, turn_request) {
            self.state.chats.all().filter(|own| own.copy == copy).for_each(Conversation::begin);
        }
    }

    /// Returns false if it has begun to load the chat's model instead.
    fn start_reply(&mut self, copy: CopyId, turn_request: TurnRequest) -> bool {
        let (state, served) = (&self.state, self.state.serve.model.clone());
        let Some(conversation) = state.chats.get(copy) else { return false };
        let may_load = served.is_none() && turn_request.purpose == Purpose::Answer;
        if let Some(model) = state.other_model_of(conversation).filter(|_| may_load) {
            self.state.error = self.start_load(self.options_for(model.into()), false).err();
            return false;
        }
        let question = question(
            &state.settings_for(conversation),
            conversation,
            turn_request,
            served.is_none(),
        );
        match served {
            Some(model) => self.worker.start_served_reply(model, question),
            None => self.start_with(self.state.options(), Task::Reply(Box::new(question))),
        }
        true
    }
}

/// A shared batch cannot be timed, so `may_compare` is false while serving.
fn question(
    settings: &Settings,
    conversation: &Conversation,
    turn_request: TurnRequest,
    may_compare: bool,
) -> Question {
    let turn = &conversation.turns[turn_request.turn];
    let compares = turn_request.purpose == Purpose::Compare || settings.compare && may_compare;
    let request = settings
        .request(settings.max_tokens.unwrap_or(usize::MAX), settings.early_exit || compares);
    let setup = Setup {
        system: settings.reply.system(),
        thinking: settings.reply.thinking,
        date: conversation.info.began,
        first_turn: conversation.first_turn.min(turn_request.turn),
        ..Setup::default()
    };
    let mut question = Question {
        turns: conversation.saved_turns(turn_request.turn + 1),
        start: Answer { setup, ..Answer::default() },
        may_drop_turns: turn_request.may_drop_turns,
        request: Request { reports_progress: true, ..request },
        sampling: settings.reply.sampling(),
        panes: vec![Pane::Reply],
        repeat: None,
        cache: CacheUse { chat: conversation.info.id, since: Instant::now() },
        is_last_turn: turn_request.turn + 1 == conversation.turns.len(),
    };
    match (turn_request.purpose, turn.answer()) {
        (Purpose::Continue, Some(answer)) => {
            question.start = answer.clone();
            question.sampling.seed = answer.setup.seed.or(question.sampling.seed);
            // The tokens of a character that was cut short have no text, and are drawn again.
            while question.start.tokens.pop_if(|last| last.text.is_empty()).is_some() {}
        }
        (Purpose::Compare, Some(answer)) => {
            question.start = Answer {
                author: answer.author.clone(),
                setup: answer.setup.clone(),
                ..Answer::default()
            };
            question.sampling.seed = answer.setup.seed.or(question.sampling.seed);
            question.repeat =
                turn.run.clone().filter(|_| answer.setup.drafts && answer.figures.is_some());
            match &mut question.repeat {
                Some(run) => {
                    question.panes = vec![Pane::Full];
                    if answer.stop_reason == Some(StopReason::Cancelled) {
                        Arc::make_mut(run).request.max_tokens = answer.tokens.len().max(1);
                    }
                }
                None => {
                    question.panes = vec![Pane::Rerun, Pane::Full];
                    question.request.max_tokens = answer.tokens.len().max(2);
                }
            }
        }
        _ if compares => question.panes.push(Pane::Full),
        _ => {}
    }
    question
}
