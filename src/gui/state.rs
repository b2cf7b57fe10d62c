//! What the window knows, built up from the worker's updates.

use std::collections::HashMap;

use super::chips::Flow;
use super::shelf::Listing;
use super::worker::{ModelInfo, Task, Update};
use crate::decode::{Source, StopReason};
use crate::engine::reply::{Event, Reply, Token};
use crate::error::Error;
use crate::measure::compare::Side;
use crate::watch::Progress;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Activity {
    #[default]
    Idle,
    Loading,
    Generating,
    Training,
}

#[derive(Default)]
pub struct State {
    pub activity: Activity,
    pub shelf: Vec<Listing>,
    pub model: Option<ModelInfo>,
    pub progress: Option<Progress>,
    pub error: Option<String>,
    pub stopped: bool,
    /// The side panel's field for a path or Hub id.
    pub typed_model: String,
    pub run: RunView,
}

#[derive(Default)]
pub struct RunView {
    /// The sides to draw. Without Compare the full model is timed but not shown.
    pub shown: Vec<Side>,
    pub running: Option<Side>,
    pub early_exit: ReplyView,
    pub full: ReplyView,
}

#[derive(Default)]
pub struct ReplyView {
    pub tokens: Vec<Token>,
    pub text: String,
    pub counts: HashMap<Source, usize>,
    /// Drafts after the committed tokens. The first `verified` wait only for their text.
    pub pending: Vec<Token>,
    pub verified: usize,
    pub rejections: usize,
    pub finished: Option<Box<Reply>>,
    pub flow: Flow,
}

impl State {
    /// The unseen timing of the full model gives way to the user's next prompt.
    pub fn can_generate(&self) -> bool {
        let timing_unseen = self.run.running.is_some_and(|side| !self.run.shown.contains(&side));
        self.activity == Activity::Idle || timing_unseen
    }

    pub fn begin(&mut self, task: &Task) {
        (self.error, self.progress, self.stopped, self.run) =
            (None, None, false, RunView::default());
        self.activity = match task {
            Task::Load => Activity::Loading,
            Task::Train => Activity::Training,
            Task::Generate(run) => {
                self.run.shown = match (run.compare, run.request.drafting) {
                    (true, _) => vec![Side::EarlyExit, Side::Full],
                    (false, Some(_)) => vec![Side::EarlyExit],
                    (false, None) => vec![Side::Full],
                };
                Activity::Generating
            }
        };
    }

    pub fn apply(&mut self, update: Update) {
        match update {
            Update::Shelf(shelf) => self.shelf = shelf,
            Update::Progress(progress) => self.progress = Some(progress),
            Update::Model(model) => (self.model, self.progress) = (model, None),
            Update::Started(side) => self.run.running = Some(side),
            Update::Event(side, event) => self.run.side_mut(side).apply(event),
            Update::Finished(side, reply) => {
                let view = self.run.side_mut(side);
                (view.pending, view.verified, view.finished) = (Vec::new(), 0, Some(reply));
            }
            Update::Ended(outcome) => {
                (self.activity, self.progress, self.run.running) = (Activity::Idle, None, None);
                match outcome {
                    Ok(()) => {}
                    Err(Error::Cancelled) => self.stopped = true,
                    Err(error) => self.error = Some(error.to_string()),
                }
            }
        }
    }
}

impl RunView {
    pub fn side(&self, side: Side) -> &ReplyView {
        if side == Side::Full { &self.full } else { &self.early_exit }
    }

    pub fn side_mut(&mut self, side: Side) -> &mut ReplyView {
        if side == Side::Full { &mut self.full } else { &mut self.early_exit }
    }
}

impl ReplyView {
    pub fn apply(&mut self, event: Event) {
        match event {
            Event::Drafted(token) => self.pending.push(token),
            Event::Accepted => self.verified += 1,
            Event::Rejected => {
                self.pending.truncate(self.verified);
                self.rejections += 1;
            }
            Event::Committed(token) => {
                if token.source != Source::Full {
                    self.pending.remove(0);
                    self.verified -= 1;
                }
                self.text.push_str(&token.text);
                *self.counts.entry(token.source).or_default() += 1;
                self.tokens.push(token);
            }
        }
    }

    /// The reply, unless it is still running or was stopped.
    pub fn whole(&self) -> Option<&Reply> {
        self.finished.as_deref().filter(|reply| reply.stop_reason != StopReason::Cancelled)
    }
}
