//! Playing replies again from their events, at their recorded times or in slow motion.
//!
//! All sides share one clock, so they finish in the order and the ratio that were measured.

use crate::gui::reply::ReplyView;

/// Slow motion stretches the first side's mean round to at least this long.
const SLOW_ROUND_SECONDS: f32 = 0.7;
const LEAST_SLOWDOWN: f32 = 3.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pace {
    Recorded,
    Slow,
}

pub struct Replay {
    pub pace: Pace,
    slowdown: f32,
    /// Set by the first frame.
    started: Option<f64>,
    /// What has been played so far of each side.
    pub sides: Vec<ReplyView>,
}

impl Replay {
    pub fn new(pace: Pace, originals: &[&ReplyView]) -> Self {
        let mean_round = originals.first().and_then(|first| {
            Some(first.events.last()?.0 / first.rows.last()?.round.max(1) as f32)
        });
        let slowdown = match (pace, mean_round.filter(|&seconds| seconds > 0.0)) {
            (Pace::Slow, Some(seconds)) => (SLOW_ROUND_SECONDS / seconds).max(LEAST_SLOWDOWN),
            _ => 1.0,
        };
        let sides =
            originals.iter().map(|original| ReplyView::starting(&original.answer)).collect();
        Self { pace, slowdown, started: None, sides }
    }

    /// Returns whether anything is left to play.
    pub fn advance(&mut self, now: f64, originals: &[&ReplyView]) -> bool {
        let clock = (now - *self.started.get_or_insert(now)) as f32 / self.slowdown;
        for (side, original) in self.sides.iter_mut().zip(originals) {
            let rest = original.events.iter().skip(side.events.len());
            for (seconds, event) in rest.take_while(|(seconds, _)| *seconds <= clock) {
                side.apply(*seconds, event.clone());
            }
            if side.is_running && side.events.len() >= original.events.len() {
                side.end_as(&original.answer);
            }
        }
        self.sides.iter().any(|side| side.is_running)
    }
}
