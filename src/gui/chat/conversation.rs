//! A chat that is open: its turns, the work under way on it, and the token under inspection.

use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::folder::CopyId;
use super::replay::Pace;
use super::turn_view::TurnView;
use crate::base::error::Error;
use crate::base::watch::Progress;
use crate::bench::compare::Side;
use crate::bench::recording::Recording;
use crate::decode::StopReason;
use crate::engine::reply::Event;
use crate::gui::reply::{
    Answer, Author, Chat, ChatInfo, Pane, ReplyOptions, ReplyUpdate, ReplyView, Setup, Turn,
};
use crate::inspect::lens::TokenLens;
use crate::text::document::Document;

#[derive(Default)]
pub struct Conversation {
    pub copy: CopyId,
    /// Absent until it has been saved.
    pub path: Option<PathBuf>,
    pub title: String,
    pub updated: i64,
    pub first_turn: usize,
    pub info: ChatInfo,
    pub turns: Vec<TurnView>,
    /// The user has typed or attached something since it was opened, so it is worth reading ahead.
    pub is_being_written: bool,
    pub is_unsaved: bool,
    /// Saving is then tried again whenever the user comes back, leaves the chat or quits.
    pub has_failed_to_save: bool,
    /// Where it was recorded, if it did not run here. A recording is never saved.
    pub recorded: Option<String>,
    /// What the model is doing for it, and what waits for the model.
    pub running: Option<TurnRequest>,
    pub waiting: Option<TurnRequest>,
    pub progress: Option<Progress>,
    pub failure: Option<(TurnRequest, Error)>,
    /// A comparison that was asked for while another model than the reply's was loaded.
    pub needs_its_model: Option<TurnRequest>,
    pub editing: Option<Editing>,
    pub inspection: Inspection,
    /// The transcript scrolls to this turn's end in the next frame.
    pub scroll_to: Option<usize>,
    /// While the transcript stands at its end, it follows a reply that grows.
    pub is_at_end: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TurnRequest {
    pub turn: usize,
    pub purpose: Purpose,
    /// Leave the oldest turns out if the context is short of room.
    pub may_drop_turns: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Answer,
    Continue,
    Compare,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Speaker {
    User,
    Model,
}

pub struct Editing {
    pub turn: usize,
    pub speaker: Speaker,
    pub text: String,
    /// Those that the turn is to keep.
    pub attachments: Vec<Document>,
}

/// What the drawer and the Layers tab look at.
#[derive(Default)]
pub struct Inspection {
    /// Absent for the last turn that has a reply.
    pub turn: Option<usize>,
    pub token: Option<usize>,
    pub layer: Option<usize>,
    /// Set for one frame when the token changes, so that each view scrolls to it.
    pub has_moved: bool,
    pub lenses: HashMap<usize, TokenLens>,
    /// What was last asked of the lens, so that a failure is not asked for again and again.
    pub asked: Option<Range<usize>>,
}

impl Conversation {
    pub fn new(copy: CopyId, path: Option<PathBuf>, chat: Chat) -> Self {
        let Chat { title, updated, first_turn, info, turns } = chat;
        let turns: Vec<TurnView> = turns.into_iter().map(TurnView::new).collect();
        let scroll_to = turns.len().checked_sub(1);
        Self { copy, path, title, updated, first_turn, info, turns, scroll_to, ..Self::default() }
    }

    pub fn of_recording(recording: Recording) -> Self {
        let Recording { model, processor, prompt, layers, takes, .. } = recording;
        let mut turn = TurnView::new(Arc::new(Turn { prompt, ..Turn::default() }));
        for take in takes {
            let head_depths = take.reply.heads.iter().map(|head| head.depth).collect();
            let author = Author { model: model.clone(), layers, head_depths, ..Author::default() };
            let (drafts, prompt_tokens) =
                (take.side == Side::EarlyExit, take.reply.prompt_ids.len());
            let setup = Setup { drafts, prompt_tokens, ..Setup::default() };
            let mut view = ReplyView::starting(&Answer { author, setup, ..Answer::default() });
            take.events.into_iter().for_each(|(seconds, event)| view.apply(seconds, event));
            view.finish(&take.reply);
            *turn.pane(if take.side == Side::Full { Pane::Full } else { Pane::Reply }) = Some(view);
        }
        turn.measure();
        turn.play(Some(Pace::Recorded));
        let recorded = Some(format!("{model} on {processor}"));
        Self { turns: vec![turn], recorded, ..Self::default() }
    }

    pub fn snapshot(&mut self) -> Chat {
        if let Some(turn_request) = self.running {
            self.turns[turn_request.turn].sync();
        }
        Chat {
            title: self.title.clone(),
            updated: self.updated,
            first_turn: self.first_turn,
            info: self.info.clone(),
            turns: self.saved_turns(self.turns.len()),
        }
    }

    pub fn saved_turns(&self, count: usize) -> Vec<Arc<Turn>> {
        self.turns[..count].iter().map(|turn| Arc::clone(&turn.saved)).collect()
    }

    /// Notes a change to its messages.
    pub fn touch(&mut self) {
        self.updated = chrono::Utc::now().timestamp_millis();
        self.is_unsaved = true;
    }

    pub fn is_busy(&self) -> bool {
        self.running.is_some() || self.waiting.is_some()
    }

    pub fn ask(&mut self, turn: usize, purpose: Purpose, may_drop_turns: bool) {
        self.waiting = Some(TurnRequest { turn, purpose, may_drop_turns });
        (self.failure, self.editing, self.scroll_to) = (None, None, Some(turn));
        self.needs_its_model = None;
        self.close_comparison(turn);
    }

    pub fn close_comparison(&mut self, turn: usize) {
        // What was read of a rerun says nothing about the reply that comes back in its place.
        if self.turns[turn].rerun.is_some() && self.inspected_turn() == Some(turn) {
            self.inspection = Inspection { turn: Some(turn), ..Inspection::default() };
        }
        self.turns[turn].close_comparison();
    }

    /// Makes the request that waits the running one.
    pub fn begin(&mut self) {
        self.running = self.waiting.take();
    }

    pub fn add_turn(&mut self, turn: Turn) {
        if self.title.is_empty() {
            let file = turn.attachments.first().filter(|_| turn.prompt.is_empty());
            self.title = Chat::title_from(file.map_or(&turn.prompt, |file| &file.name));
        }
        self.turns.push(TurnView::new(Arc::new(turn)));
        self.is_being_written = false;
        self.touch();
        self.ask(self.turns.len() - 1, Purpose::Answer, false);
    }

    #[cfg(any(test, feature = "frame-times"))]
    pub fn add_prompt(&mut self, prompt: String) {
        self.add_turn(Turn { prompt, ..Turn::default() });
    }

    /// Makes the options its own, if it has none yet. A chat of version 1 keeps its last system prompt.
    pub fn adopt_options(&mut self, defaults: &ReplyOptions) {
        let last = self.turns.iter().rev().find_map(TurnView::answer).map(|answer| &answer.setup);
        self.info.options.get_or_insert_with(|| match last {
            Some(Setup { system, thinking, .. }) => ReplyOptions {
                system: system.clone().unwrap_or_default(),
                thinking: *thinking,
                ..defaults.clone()
            },
            None => defaults.clone(),
        });
    }

    /// `None` removes the turn. Nothing may be running.
    pub fn replace(&mut self, index: usize, turn: Option<Turn>) {
        match turn {
            Some(turn) => self.turns[index] = TurnView::new(Arc::new(turn)),
            None => {
                self.turns.remove(index);
                self.first_turn -= usize::from(index < self.first_turn);
            }
        }
        // Later replies were given another prompt than the chat now makes.
        self.turns[index..].iter_mut().for_each(|later| later.run = None);
        (self.inspection, self.editing, self.failure, self.needs_its_model) = Default::default();
        self.touch();
    }

    /// Nothing may be running.
    pub fn truncate(&mut self, turns: usize) {
        self.turns.truncate(turns);
        self.first_turn = self.first_turn.min(turns.saturating_sub(1));
        self.inspection = Inspection::default();
        self.touch();
    }

    pub fn hear(&mut self, update: ReplyUpdate) {
        let Some(turn_request) = self.running else { return };
        let turn = &mut self.turns[turn_request.turn];
        match update {
            ReplyUpdate::Progress(progress) => self.progress = Some(progress),
            ReplyUpdate::Started { pane: Pane::Full, answer, .. } => {
                turn.full = Some(ReplyView::starting(&answer));
            }
            ReplyUpdate::Started { pane, answer, run } => {
                let is_continued = turn_request.purpose == Purpose::Continue;
                let mut view = ReplyView::of_saved(&answer);
                view.resume();
                *turn.pane(pane) = Some(view);
                turn.layout.get_mut().sides = Default::default();
                self.inspection =
                    Inspection { turn: Some(turn_request.turn), ..Inspection::default() };
                if pane == Pane::Reply {
                    turn.run = (!is_continued).then_some(run);
                    self.first_turn = answer.setup.first_turn;
                    self.touch();
                }
            }
            ReplyUpdate::Event { pane, seconds, event } => {
                self.is_unsaved |= pane == Pane::Reply && matches!(event, Event::Committed(_));
                self.progress = None;
                turn.pane(pane).iter_mut().for_each(|view| view.apply(seconds, event.clone()));
            }
            ReplyUpdate::Finished(pane, reply) => {
                turn.pane(pane).iter_mut().for_each(|view| view.finish(&reply));
                turn.measure();
                self.is_unsaved = true;
            }
        }
    }

    /// Ends the running request, whether or not the engine has been heard from.
    pub fn end(&mut self, failure: Option<Error>) {
        let Some(turn_request) = self.running.take() else { return };
        let turn = &mut self.turns[turn_request.turn];
        for view in [&mut turn.reply, &mut turn.rerun, &mut turn.full].into_iter().flatten() {
            if view.is_running {
                view.stop();
                view.answer.stop_reason = Some(StopReason::Cancelled);
                self.is_unsaved = true;
            }
        }
        if turn.rerun.is_some() && turn.full.is_none() {
            turn.close_comparison();
        }
        turn.sync();
        self.progress = None;
        self.failure = failure.map(|error| (turn_request, error));
    }

    pub fn last_answered(&self) -> Option<usize> {
        self.turns.iter().rposition(|turn| turn.own().is_some())
    }

    pub fn last_reply(&self) -> Option<&ReplyView> {
        self.turns[self.last_answered()?].own()
    }

    pub fn inspected_turn(&self) -> Option<usize> {
        self.inspection.turn.or_else(|| self.last_answered())
    }

    pub fn inspected(&self) -> Option<&ReplyView> {
        self.turns.get(self.inspected_turn()?)?.main()
    }

    pub fn inspect(&mut self, turn: usize, token: Option<usize>) {
        if self.inspected_turn() != Some(turn) {
            self.inspection = Inspection::default();
        }
        let inspection = &mut self.inspection;
        (inspection.turn, inspection.token, inspection.layer) = (Some(turn), token, None);
        inspection.has_moved = token.is_some();
    }

    pub fn move_pin(&mut self, step: isize) {
        let last = self.inspected().and_then(|reply| reply.tokens().len().checked_sub(1));
        let moved = self.inspection.token.map_or(0, |token| token.saturating_add_signed(step));
        self.inspection.token = last.map(|last| moved.min(last));
        self.inspection.has_moved = true;
    }

    /// The tokens that the model read and wrote for the latest reply.
    pub fn context_used(&self) -> usize {
        let latest = self.turns.iter().rev().find_map(TurnView::answer);
        latest.map_or(0, |answer| answer.setup.prompt_tokens.saturating_add(answer.tokens.len()))
    }
}
