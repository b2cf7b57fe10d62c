//! A run with the time of every event, so that it can be replayed without its model.

use serde::{Deserialize, Serialize};

use super::compare::{Case, Side};
use crate::base::error::Result;
use crate::base::hardware;
use crate::base::watch::Watch;
use crate::engine::Engine;
use crate::engine::reply::{Event, Reply};
use crate::engine::request::Request;

const VERSION: u64 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recording {
    pub version: u64,
    pub model: String,
    pub processor: String,
    pub prompt: String,
    pub layers: usize,
    pub takes: Vec<Take>,
}

/// One side's reply.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Take {
    pub side: Side,
    /// Each with the seconds since the first token.
    pub events: Vec<(f32, Event)>,
    pub reply: Reply,
}

impl Recording {
    pub fn make(
        engine: &mut Engine,
        case: &Case,
        request: &Request,
        watch: &Watch,
    ) -> Result<Self> {
        let mut take = |side: Side| {
            let (mut events, mut stopwatch) = (Vec::new(), Stopwatch::default());
            let on_event = &mut |event| events.push((stopwatch.seconds(), event));
            let reply = engine.generate(&case.prompt, &side.of(request), watch, on_event)?;
            watch.check().map(|()| Take { side, events, reply })
        };
        Ok(Self {
            version: VERSION,
            takes: vec![take(Side::EarlyExit)?, take(Side::Full)?],
            model: engine.identity().name.clone(),
            processor: hardware::processor_name(),
            prompt: case.text.clone(),
            layers: engine.model().layers(),
        })
    }

    pub fn open(path: &std::path::Path) -> Result<Self> {
        let mut recording: Self = crate::base::files::read_versioned(path, "recording", VERSION)?;
        // An older recording has each reason only beside its drafter.
        for Take { reply, .. } in
            recording.takes.iter_mut().filter(|own| own.reply.pauses.is_empty())
        {
            let reports = reply.heads.iter().chain(&reply.draft_model);
            let reasons = reports.filter_map(|report| report.paused.as_ref());
            reply.pauses =
                reasons.map(|why| format!("A drafter was paused, because {why}.")).collect();
        }
        let is_possible = |take: &Take| {
            take.reply.heads.len() <= recording.layers
                && take.events.iter().all(|(seconds, _)| (0.0..1e7).contains(seconds))
        };
        if recording.layers > crate::weights::settings::MOST_LAYERS
            || !recording.takes.iter().all(is_possible)
        {
            let problem = "this recording holds a number that no run gives. Make it again.";
            return Err(crate::base::error::Error::file(path, problem));
        }
        Ok(recording)
    }
}

/// Times events from the first of them.
#[derive(Default)]
pub struct Stopwatch(Option<std::time::Instant>);

impl Stopwatch {
    pub fn seconds(&mut self) -> f32 {
        self.0.get_or_insert_with(std::time::Instant::now).elapsed().as_secs_f32()
    }
}
