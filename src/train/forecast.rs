//! What a run of training is likely to give on this machine. `docs/heads.md` has the runs behind
//! these figures.

use std::path::Path;
use std::time::Duration;

use super::{COLLECTING_SHARE, WORK_FOLDER};
use crate::base::error::Result;
use crate::decode::MAX_ROUND;
use crate::engine::Engine;
use crate::sample::Sampler;

/// Of the rows that the model runs while it writes. The rest are templates and held-out chats.
const TRAINING_SHARE_OF_ROWS: f64 = 0.75;

#[derive(Clone, Copy, Debug)]
pub struct Forecast {
    pub tokens: usize,
    /// Of the head at depth 0.
    pub agreement: f64,
    /// With the heads alone.
    pub speedup: f64,
}

impl Forecast {
    pub fn new(rows_per_second: f64, time: Duration) -> Self {
        let writing = time.mul_f32(COLLECTING_SHARE).as_secs_f64();
        let tokens = rows_per_second * writing * TRAINING_SHARE_OF_ROWS;
        // Agreement was 0.32 on 20,000 tokens and 0.60 on 720,000, and nothing larger has been tried.
        let agreement = (0.32 + 0.078 * (tokens / 20_000.0).ln()).clamp(0.0, 0.6);
        // Heads gave 1.27 at an agreement of 0.37, and 1.64 at 0.60. The gate stops them from losing.
        let speedup = (1.27 + 1.6 * (agreement - 0.37)).max(1.0);
        Self { tokens: tokens as usize, agreement, speedup }
    }
}

/// How fast the model runs many rows at once, as it does when it writes its data.
pub fn rows_per_second(engine: &mut Engine) -> Result<f64> {
    let end = engine.model().cached(0).len();
    let mut fastest = f64::INFINITY;
    for _ in 0..2 {
        fastest = fastest.min(engine.time_step(end, MAX_ROUND, Sampler::GREEDY)?);
    }
    Ok(MAX_ROUND as f64 / fastest)
}

/// Whether a run into this folder was stopped, and would go on from there.
pub fn can_resume(out: &Path) -> bool {
    out.join(WORK_FOLDER).is_dir()
}
