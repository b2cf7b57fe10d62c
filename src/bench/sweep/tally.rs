//! Summing one setting's replies up.

use super::{FEWEST_RUNS_FOR_INTERVAL, HeadResult, Kind, Setting, Sweep, TimeShares, timed};
use crate::bench::gain::GainTally;
use crate::decode::{MAX_ROUND, Source};
use crate::engine::reply::{Reply, per};

const RESAMPLES: usize = 2000;

pub struct Label {
    pub name: String,
    pub kind: Kind,
    pub accuracy: Option<f32>,
}

/// The same work, timed on the full model and with a setting.
#[derive(Clone, Copy, Default)]
pub struct Seconds {
    pub full: f64,
    pub own: f64,
}

/// What is kept of a setting's replies.
#[derive(Default)]
pub struct Tally {
    /// For each run: its prompt, and the time of decoding.
    runs: Vec<(usize, Seconds)>,
    prefills: Vec<Seconds>,
    pub decoded: usize,
    rounds: usize,
    drafted: usize,
    accepted: usize,
    probe_seconds: f64,
    heads: Vec<Verdicts>,
    positions: [Verdicts; MAX_ROUND],
    gains: GainTally,
}

#[derive(Clone, Copy, Default)]
struct Verdicts {
    right: usize,
    wrong: usize,
}

impl Verdicts {
    fn share_right(self) -> Option<f64> {
        let all = self.right + self.wrong;
        (all > 0).then(|| per(self.right, all as f64))
    }
}

impl Seconds {
    fn sum(all: impl Iterator<Item = Self>) -> Self {
        all.fold(Self::default(), |sum, next| Self {
            full: sum.full + next.full,
            own: sum.own + next.own,
        })
    }

    fn speedup(self) -> f64 {
        if self.own > 0.0 { self.full / self.own } else { 0.0 }
    }
}

impl Tally {
    pub fn add(&mut self, prompt: usize, reply: &Reply, full_seconds: f64, prefill: Seconds) {
        let Reply { stats, tokens, heads, .. } = reply;
        self.prefills.push(prefill);
        if tokens.len() < 2 {
            return;
        }
        self.runs.push((prompt, Seconds { full: full_seconds, own: stats.decode_seconds }));
        self.decoded += tokens.len() - 1;
        self.rounds += stats.rounds;
        self.drafted += stats.drafted;
        self.accepted += stats.accepted;
        self.probe_seconds += stats.probe_seconds;
        self.gains.add(reply, full_seconds);
        self.heads.resize(self.heads.len().max(heads.len()), Verdicts::default());
        for (verdicts, head) in self.heads.iter_mut().zip(heads) {
            verdicts.right += head.accepted;
            verdicts.wrong += head.rejected;
        }
        for round in tokens.split_inclusive(|token| token.source == Source::Full) {
            for (verdicts, token) in self.positions.iter_mut().zip(round) {
                verdicts.right += usize::from(token.source != Source::Full);
                verdicts.wrong += usize::from(token.rejected.is_some());
            }
        }
    }

    /// The time of decoding the prompts that are wanted.
    pub fn seconds(&self, wanted: impl Fn(usize) -> bool) -> Seconds {
        Seconds::sum(
            self.runs.iter().filter(|(prompt, _)| wanted(*prompt)).map(|&(_, seconds)| seconds),
        )
    }

    pub fn summarise(&self, label: Label, sweep: &Sweep, depths: &[usize]) -> Setting {
        let decoding = self.seconds(|_| true);
        let whole = Seconds::sum(self.prefills.iter().copied().chain([decoding]));
        let head = |(&depth, verdicts): (&usize, &Verdicts)| HeadResult {
            depth,
            drafts: verdicts.right + verdicts.wrong,
            agreement: verdicts.share_right(),
            share_of_tokens: per(verdicts.right, self.decoded as f64),
        };
        let (time_share, probes) =
            (decoding.own / decoding.full, self.probe_seconds / decoding.full);
        let steps = per(self.rounds, self.decoded as f64).min(time_share - probes);
        let in_category = |category: &String| {
            timed(Some(
                self.seconds(|prompt| sweep.prompts[prompt].category == *category).speedup(),
            ))
        };
        let of_prompt = |own: usize| timed(Some(self.seconds(|prompt| prompt == own).speedup()));
        Setting {
            name: label.name,
            kind: label.kind,
            accuracy: label.accuracy,
            speedup: decoding.speedup(),
            end_to_end_speedup: Some(whole.speedup()),
            interval: interval(self.runs.iter().map(|&(_, seconds)| seconds)),
            tokens_per_second: per(self.decoded, decoding.own),
            tokens_per_round: per(self.decoded, self.rounds as f64),
            acceptance: per(self.accepted, self.drafted as f64),
            heads: depths.iter().zip(&self.heads).map(head).collect(),
            sources: self.gains.split(),
            acceptance_by_position: self
                .positions
                .into_iter()
                .map_while(Verdicts::share_right)
                .collect(),
            by_category: sweep.categories.iter().map(in_category).collect(),
            by_prompt: (0..sweep.prompts.len()).map(of_prompt).collect(),
            time: TimeShares { steps, probes, extra_rows: time_share - steps - probes },
        }
    }
}

/// A bootstrap over runs, so it covers both the machine's noise and the choice of prompts.
pub fn interval(runs: impl Iterator<Item = Seconds>) -> Option<[f64; 2]> {
    let runs: Vec<Seconds> = runs.filter(|run| run.own > 0.0).collect();
    let mut random = fastrand::Rng::with_seed(0);
    let mut resample =
        || Seconds::sum(runs.iter().map(|_| runs[random.usize(..runs.len())])).speedup();
    let mut ratios: Vec<f64> = (0..RESAMPLES).map(|_| resample()).collect();
    ratios.sort_by(f64::total_cmp);
    (runs.len() >= FEWEST_RUNS_FOR_INTERVAL)
        .then(|| [ratios[RESAMPLES / 40], ratios[RESAMPLES - 1 - RESAMPLES / 40]])
}
