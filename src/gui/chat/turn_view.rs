//! One turn of an open chat: its reply, any comparison beside it, and how they are laid out.

use std::cell::RefCell;
use std::sync::Arc;

use super::replay::{Pace, Replay};
use crate::decode::StopReason;
use crate::gui::reply::verdict::noise_of;
use crate::gui::reply::{Answer, Pane, ReplyView, Run, Turn};
use crate::gui::widgets::chips::Flow;
use crate::gui::widgets::markdown::Document;

#[derive(Default)]
pub struct TurnView {
    /// As it was last saved. Its answer may lag behind a reply that is running.
    pub saved: Arc<Turn>,
    pub reply: Option<ReplyView>,
    pub rerun: Option<ReplyView>,
    pub full: Option<ReplyView>,
    /// Present if the model that is loaded gave the reply, in one run.
    pub run: Option<Arc<Run>>,
    pub replay: Option<Replay>,
    pub layout: RefCell<Layout>,
    pub is_prompt_unfolded: bool,
    pub shows_thinking: bool,
}

/// What the views keep between frames to spare their work, and the only thing that they write. It is dropped when a text changes, unless the
/// text only grows.
#[derive(Default)]
pub struct Layout {
    pub height: Option<f32>,
    pub sides: [SideLayout; 2],
}

#[derive(Default)]
pub struct SideLayout {
    pub thinking: PartLayout,
    pub answer: PartLayout,
}

#[derive(Default)]
pub struct PartLayout {
    pub document: Document,
    pub flow: Flow,
}

impl TurnView {
    pub fn new(saved: Arc<Turn>) -> Self {
        Self { reply: saved.answer.as_ref().map(ReplyView::of_saved), saved, ..Self::default() }
    }

    pub fn pane(&mut self, pane: Pane) -> &mut Option<ReplyView> {
        match pane {
            Pane::Reply => &mut self.reply,
            Pane::Rerun => &mut self.rerun,
            Pane::Full => &mut self.full,
        }
    }

    /// Early exit's side as it ran, whatever is being replayed.
    pub fn own(&self) -> Option<&ReplyView> {
        self.rerun.as_ref().or(self.reply.as_ref())
    }

    pub fn own_mut(&mut self) -> Option<&mut ReplyView> {
        self.rerun.as_mut().or(self.reply.as_mut())
    }

    fn originals(&self) -> Vec<&ReplyView> {
        self.own().into_iter().chain(&self.full).collect()
    }

    /// What is on show: one reply, or early exit's and then the full model's.
    pub fn sides(&self) -> Vec<&ReplyView> {
        self.replay
            .as_ref()
            .map_or_else(|| self.originals(), |replay| replay.sides.iter().collect())
    }

    pub fn main(&self) -> Option<&ReplyView> {
        self.sides().first().copied()
    }

    pub fn answer(&self) -> Option<&Answer> {
        self.reply.as_ref().map(|reply| &reply.answer)
    }

    /// Brings `saved` up to date with the reply.
    pub fn sync(&mut self) {
        self.saved = Arc::new(self.saved.with_answer(self.answer().cloned()));
    }

    pub fn close_comparison(&mut self) {
        (self.rerun, self.full) = (None, None);
        self.play(None);
    }

    pub fn play(&mut self, pace: Option<Pace>) {
        self.replay = pace.map(|pace| Replay::new(pace, &self.originals()));
        self.layout.get_mut().sides = Default::default();
    }

    pub fn advance_replay(&mut self, now: f64) {
        if let Some(mut replay) = self.replay.take() {
            self.replay = replay.advance(now, &self.originals()).then_some(replay);
        }
    }

    /// Sets early exit against the full model, once that has run to its end.
    pub fn measure(&mut self) {
        let (Some(own), Some(full)) = (self.rerun.as_mut().or(self.reply.as_mut()), &self.full)
        else {
            return;
        };
        let full_rate = full.answer.figures.as_ref().and_then(|figures| figures.tokens_per_second);
        let is_identical = own.ids() == full.ids() && own.text == full.text;
        if let Some(figures) = &mut own.answer.figures
            && full.answer.stop_reason != Some(StopReason::Cancelled)
        {
            figures.identical = Some(is_identical);
            figures.noise = noise_of(&full.answer.seconds);
            figures.measured_speedup =
                figures.tokens_per_second.zip(full_rate).map(|(own, full)| own / full);
        }
    }
}
