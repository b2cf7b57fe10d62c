//! The full model's rate on a reply, from a few plain steps and with no second run.

use std::time::{Duration, Instant};

use crate::base::error::Result;
use crate::base::watch::Watch;
use crate::engine::Engine;
use crate::engine::reply::{Reply, per};
use crate::sample::Sampler;

const FEWEST_STEPS: usize = 6;
/// A longer reply is timed for longer, since a short sample would be the noisier half of the ratio.
const SHARE_OF_REPLY: f64 = 0.04;
const SHORTEST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_secs(3);

/// In tokens a second. `reply` must be the engine's last, and the cache keeps all of it.
pub fn full_model_rate(
    engine: &mut Engine,
    reply: &Reply,
    sampler: Sampler,
    watch: &Watch,
) -> Result<f64> {
    let end = engine.model().cached(0).len();
    let time = Duration::from_secs_f64(SHARE_OF_REPLY * reply.stats.decode_seconds);
    let (time, start) = (time.clamp(SHORTEST, LONGEST), Instant::now());
    let (mut steps, mut seconds) = (0, 0.0);
    while steps < FEWEST_STEPS || start.elapsed() < time && steps < reply.tokens.len() {
        watch.check()?;
        seconds += engine.time_step(end, 1, sampler)?;
        steps += 1;
    }
    // The reply's mean step had a shorter context. Timing there would overwrite the cache, so the
    // time is scaled by the bytes that a step reads.
    let weights: u64 = engine.plan().step_bytes.iter().sum();
    let bytes_at = |position| (weights + engine.model().config().cache_bytes(position)) as f64;
    let middle = end.saturating_sub(reply.tokens.len() / 2);
    Ok(per(steps, seconds * bytes_at(middle) / bytes_at(end)))
}

#[test]
fn estimating_leaves_the_cache_for_the_next_turn() {
    use crate::engine::request::Request;
    let (mut engine, watch) = (crate::testing::engine("tiny-llama3"), Watch::default());
    let request = Request { reuse_cache: true, ..Request::greedy(12, Some(crate::testing::EAGER)) };
    let first = engine.generate(&[5, 6, 7][..].into(), &request, &watch, &mut drop).unwrap();
    let held = engine.model().cached(0).to_vec();
    assert!(full_model_rate(&mut engine, &first, Sampler::GREEDY, &watch).unwrap() > 0.0);
    assert_eq!(engine.model().cached(0), held);

    let next = [&held[..], &[9, 8]].concat()[..].into();
    let reused = engine.generate(&next, &request, &watch, &mut drop).unwrap();
    let fresh = engine.generate(&next, &Request::greedy(12, None), &watch, &mut drop).unwrap();
    assert_eq!(reused.stats.cached_tokens, held.len());
    assert!(super::compare::is_identical(&reused, &fresh));
}
