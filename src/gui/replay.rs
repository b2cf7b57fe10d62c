//! Playing a run again from its events: at its recorded times, or in slow motion.

use super::reply_view::ReplyView;
use super::state::RunView;
use crate::bench::compare::Side;
use crate::bench::recording::Recording;
use crate::engine::reply::{Event, Reply};

/// A round's drafts come within a millisecond of each other, so slow motion also sets events apart.
const SLOWDOWN: f32 = 6.0;
const SLOW_EVENT_SECONDS: f32 = 0.15;

#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    Recorded,
    Slow,
}

pub struct Replay {
    pub pace: Pace,
    /// Set by the first frame.
    started: Option<f64>,
    tracks: Vec<Track>,
}

struct Track {
    side: Side,
    /// What is still to come, last first: when it is due, when it was recorded, and the event.
    events: Vec<(f32, f32, Event)>,
    reply: Option<Box<Reply>>,
}

impl RunView {
    pub fn play(&mut self, pace: Pace) {
        self.end_replay();
        let tracks = self.shown.clone().into_iter().map(|side| {
            let ReplyView { events, finished, .. } = std::mem::take(self.side_mut(side));
            let (mut due, mut last) = (0.0, 0.0);
            let timed = events.into_iter().map(|(recorded, event)| {
                let gap = recorded - std::mem::replace(&mut last, recorded);
                due +=
                    if pace == Pace::Slow { (SLOWDOWN * gap).max(SLOW_EVENT_SECONDS) } else { gap };
                (due, recorded, event)
            });
            let mut events: Vec<_> = timed.collect();
            events.reverse();
            Track { side, events, reply: finished }
        });
        self.replay = Some(Replay { pace, started: None, tracks: tracks.collect() });
    }

    pub fn play_recording(&mut self, recording: Recording) {
        let Recording { model, processor, prompt, layers, takes, .. } = recording;
        *self = Self {
            prompt,
            layers,
            recorded: Some(format!("{model} on {processor}")),
            ..Self::default()
        };
        for take in takes.into_iter().take(2) {
            if take.side == Side::EarlyExit {
                self.head_depths = take.reply.heads.iter().map(|head| head.depth).collect();
            }
            self.shown.push(take.side);
            let view = self.side_mut(take.side);
            (view.events, view.finished) = (take.events, Some(Box::new(take.reply)));
        }
        self.play(Pace::Recorded);
    }

    pub fn advance_replay(&mut self, now: f64) {
        let Some(mut replay) = self.replay.take() else { return };
        let elapsed = (now - *replay.started.get_or_insert(now)) as f32;
        replay.tracks.retain_mut(|track| {
            let view = self.side_mut(track.side);
            while let Some((_, recorded, event)) =
                track.events.pop_if(|(due, ..)| *due <= elapsed || elapsed == f32::INFINITY)
            {
                view.apply(recorded, event);
            }
            if track.events.is_empty() {
                view.finish(track.reply.take());
            }
            !track.events.is_empty()
        });
        self.replay = Some(replay).filter(|replay| !replay.tracks.is_empty());
    }

    /// Skips to the end.
    pub fn end_replay(&mut self) {
        self.replay.iter_mut().for_each(|replay| replay.started = Some(0.0));
        self.advance_replay(f64::INFINITY);
    }
}
