//! Drafting with no model at all: counts of what has followed the latest tokens earlier in the text.

use super::{Candidate, Drafter, ExitPoint, Guess, Kind, ProbeInput, Source};
use crate::base::error::Result;

/// Past this, a longer match says nothing more.
const LONGEST_MATCH: usize = 32;
/// Each further token of a match multiplies its weight by this, up to [`LONGEST_WEIGHED`] tokens.
const WEIGHT_PER_TOKEN: f32 = 4.0;
const LONGEST_WEIGHED: usize = 10;
const MOST_CANDIDATES: usize = 8;
/// Where no gate weighs it, lookup drafts from a match of at least this many tokens.
pub const SURE_MATCH: usize = 2;

pub struct Lookup;

impl Drafter for Lookup {
    fn exits(&self) -> Vec<ExitPoint> {
        vec![ExitPoint {
            source: Source::Lookup,
            depth: 0,
            probe_bytes: 0,
            kind: Kind::Counts,
            starts_rounds: false,
        }]
    }

    fn probe(&mut self, _: Source, seen: &ProbeInput) -> Result<Option<Guess>> {
        Ok(lookup(seen.context))
    }
}

/// A candidate's probability is its share of the matches, which count for more the longer and the
/// more recent they are.
pub fn lookup(context: &[u32]) -> Option<Guess> {
    let (latest, earlier) = context.split_last()?;
    let mut matches = Vec::new();
    for (end, _) in earlier.iter().enumerate().filter(|(_, token)| *token == latest) {
        let pairs = context[..=end].iter().rev().zip(context.iter().rev());
        let matched = pairs.take(LONGEST_MATCH).take_while(|(a, b)| a == b).count();
        let recency = 1.0 + end as f32 / context.len() as f32;
        let weight =
            WEIGHT_PER_TOKEN.powi(matched.min(LONGEST_WEIGHED) as i32) * matched as f32 * recency;
        matches.push(Candidate {
            token: context[end + 1],
            probability: weight,
            matched,
            occurrences: 1,
        });
    }
    matches.sort_by_key(|found| found.token);
    let total: f32 = matches.iter().map(|found| found.probability).sum();
    let sum_up = |same: &[Candidate]| Candidate {
        token: same[0].token,
        probability: same.iter().map(|found| found.probability).sum::<f32>() / total,
        matched: same.iter().map(|found| found.matched).max().unwrap_or(0),
        occurrences: same.len(),
    };
    let mut guess =
        Guess::among(matches.chunk_by(|a, b| a.token == b.token).map(sum_up).collect())?;
    guess.others.truncate(MOST_CANDIDATES - 1);
    Some(guess)
}

/// What lookup drafts where no gate weighs it.
pub fn sure_match(context: &[u32]) -> Option<u32> {
    lookup(context).filter(|guess| guess.best.matched >= SURE_MATCH).map(|guess| guess.best.token)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_longer_match_wins_and_then_the_commoner_and_then_the_more_recent() {
        assert_eq!(sure_match(&[1, 2, 3, 40, 2, 3, 50, 1, 2, 3]), Some(40));
        assert_eq!(sure_match(&[2, 3, 40, 2, 3, 40, 2, 3, 50, 2, 3]), Some(40));
        assert_eq!(sure_match(&[2, 3, 40, 2, 3, 50, 2, 3]), Some(50));
    }

    #[test]
    fn one_token_gives_counts_but_no_sure_match() {
        let wanted = Candidate { token: 40, probability: 1.0, matched: 1, occurrences: 2 };
        assert_eq!(lookup(&[3, 40, 3, 40, 5, 3]).unwrap().best, wanted);
        assert_eq!(sure_match(&[3, 40, 3]), None);
        assert_eq!(lookup(&[3]), None);
    }
}
