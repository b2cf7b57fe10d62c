//! One run of the engine for a reply, and the news of it.

use std::sync::Arc;

use super::saved::Answer;
use crate::base::watch::Progress;
use crate::engine::reply::{Event, Reply};
use crate::engine::request::Request;
use crate::text::EncodedPrompt;

/// Where a run's tokens go.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pane {
    /// The turn's own reply, which is saved.
    Reply,
    /// Early exit run afresh for a comparison, since the reply's own timing no longer holds.
    Rerun,
    Full,
}

/// Exactly what the engine was given, so that the full model can be given the same.
#[derive(Clone)]
pub struct Run {
    pub prompt: EncodedPrompt,
    pub request: Request,
}

pub enum ReplyUpdate {
    Progress(Progress),
    /// `answer` holds what the reply starts from.
    Started {
        pane: Pane,
        answer: Box<Answer>,
        run: Arc<Run>,
    },
    Event {
        pane: Pane,
        seconds: f32,
        event: Event,
    },
    Finished(Pane, Box<Reply>),
}
