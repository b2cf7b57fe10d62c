//! Splitting a measured speedup among the sources of drafts.
//!
//! A source saves a plain step for each of its drafts that is kept. It is charged the time of its
//! own probes, and a share of all remaining time by how many rows it added.

use serde::{Deserialize, Serialize};

use crate::decode::Source;
use crate::engine::reply::{Reply, per};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceGain {
    #[serde(flatten)]
    pub source: Source,
    /// Its drafts that were kept.
    pub tokens: usize,
    pub share_of_tokens: f64,
    pub drafted: usize,
    pub probe_seconds: f64,
    /// Its part of the speedup. The parts add up to the speedup less one.
    pub gain: f64,
}

/// Sums over replies that were made with the same drafters.
#[derive(Clone, Debug, Default)]
pub struct GainTally {
    sources: Vec<SourceGain>,
    decoded: usize,
    own_seconds: f64,
    full_seconds: f64,
}

impl GainTally {
    /// `full_seconds` is what the full model took to decode the same reply.
    pub fn add(&mut self, reply: &Reply, full_seconds: f64) {
        self.decoded += reply.tokens.len().saturating_sub(1);
        self.own_seconds += reply.stats.decode_seconds;
        self.full_seconds += full_seconds;
        for (index, work) in reply.work.iter().enumerate() {
            if index == self.sources.len() {
                self.sources.push(SourceGain::empty(work.source));
            }
            let total = &mut self.sources[index];
            total.tokens += reply.tokens.iter().filter(|token| token.source == work.source).count();
            total.drafted += work.drafted;
            total.probe_seconds += work.probe_seconds;
        }
    }

    /// Empty if no reply got past its first token.
    pub fn split(&self) -> Vec<SourceGain> {
        if self.decoded == 0 {
            return Vec::new();
        }
        let step_seconds = self.full_seconds / self.decoded as f64;
        let before_rows = |own: &SourceGain| own.tokens as f64 * step_seconds - own.probe_seconds;
        let saved = self.full_seconds - self.own_seconds;
        let row_seconds = self.sources.iter().map(before_rows).sum::<f64>() - saved;
        let drafted: usize = self.sources.iter().map(|own| own.drafted).sum();
        // With no rows to charge, what remains is noise, which is no more one source's than another's.
        let share_of_rest = |own: &SourceGain| match drafted {
            0 => per(1, self.sources.len() as f64),
            _ => per(own.drafted, drafted as f64),
        };
        let finish = |own: &SourceGain| SourceGain {
            share_of_tokens: per(own.tokens, self.decoded as f64),
            gain: (before_rows(own) - row_seconds * share_of_rest(own)) / self.own_seconds,
            ..own.clone()
        };
        self.sources.iter().map(finish).collect()
    }
}

impl SourceGain {
    fn empty(source: Source) -> Self {
        Self { source, tokens: 0, share_of_tokens: 0.0, drafted: 0, probe_seconds: 0.0, gain: 0.0 }
    }
}

/// One sentence on the sources that gave any tokens, or nothing if none did.
pub fn describe(sources: &[SourceGain]) -> String {
    let part = |own: &SourceGain| {
        let (name, share) = (own.source.name().to_lowercase(), 100.0 * own.share_of_tokens);
        format!("{name} {:+.2} ({share:.0}% of tokens)", own.gain)
    };
    let parts: Vec<String> = sources.iter().filter(|own| own.tokens > 0).map(part).collect();
    if parts.is_empty() {
        String::new()
    } else {
        format!("The gain by source is {}.", parts.join(", "))
    }
}

#[test]
fn a_source_pays_for_its_own_probes_and_rows() {
    let own = |source, tokens, drafted, probe_seconds| SourceGain {
        tokens,
        drafted,
        probe_seconds,
        ..SourceGain::empty(source)
    };
    // Of 100 steps of a second, 60 were spared. Probes took 4 seconds, so 120 rows took 6.
    let tally = GainTally {
        sources: vec![own(Source::Lookup, 20, 20, 0.0), own(Source::DraftModel, 40, 100, 4.0)],
        decoded: 100,
        own_seconds: 50.0,
        full_seconds: 100.0,
    };
    let gains: Vec<f32> = tally.split().iter().map(|own| own.gain as f32).collect();
    crate::testing::assert_close(&gains, &[19.0 / 50.0, 31.0 / 50.0], 1e-6);
}

#[test]
fn the_gains_add_up_when_nothing_was_drafted() {
    let sources = [Source::Lookup, Source::DraftModel].map(SourceGain::empty).to_vec();
    let tally = GainTally { sources, decoded: 10, own_seconds: 8.0, full_seconds: 6.0 };
    let gains: Vec<f32> = tally.split().iter().map(|own| own.gain as f32).collect();
    crate::testing::assert_close(&gains, &[-0.125, -0.125], 1e-6);
}
