//! Drafting from a text that the client expects the reply to be, such as a file before a small edit.

use std::cmp::Reverse;

use super::{Candidate, Drafter, ExitPoint, Guess, Kind, ProbeInput, Source};
use crate::base::error::Result;
use crate::text::EncodedPrompt;

/// Past this, a longer match says nothing more.
const LONGEST_MATCH: usize = 32;
/// A match of this many tokens shows how far the reply has come.
const PLACING_MATCH: usize = 6;
/// The chance that a match of one token does not go on. It falls with the match's length.
const FIRST_DOUBT: f32 = 0.6;

/// One for each sequence.
#[derive(Default)]
pub struct Predictions(Vec<Prediction>);

#[derive(Default)]
struct Prediction {
    tokens: Vec<u32>,
    prompt_length: usize,
    /// Where the reply last stood in `tokens`.
    cursor: usize,
}

impl Prediction {
    /// Follows the longest match with the reply's end, and among equals the nearest to the cursor. So
    /// after an edit it finds its place again, even in a text that repeats itself.
    fn next(&mut self, reply: &[u32]) -> Option<Candidate> {
        let match_before = |place: usize| {
            let pairs = self.tokens[..place].iter().rev().zip(reply.iter().rev());
            let matched = pairs.take(LONGEST_MATCH).take_while(|(a, b)| a == b).count();
            let is_whole = matched == place && matched == reply.len();
            if is_whole { LONGEST_MATCH } else { matched }
        };
        let places = (1..self.tokens.len()).map(|place| (place, match_before(place)));
        let (place, matched) = places
            .filter(|&(_, matched)| matched > 0)
            .max_by_key(|&(place, matched)| (matched, Reverse(place.abs_diff(self.cursor + 1))))?;
        if matched >= PLACING_MATCH {
            self.cursor = place;
        }
        Some(Candidate::new(self.tokens[place], 1.0 - FIRST_DOUBT / matched as f32))
    }
}

impl Drafter for Predictions {
    fn exits(&self) -> Vec<ExitPoint> {
        vec![ExitPoint {
            source: Source::Prediction,
            depth: 0,
            probe_bytes: 0,
            kind: Kind::Given,
            starts_rounds: false,
        }]
    }

    fn resize(&mut self, sequences: usize) {
        self.0.resize_with(sequences, Prediction::default);
    }

    fn begin(&mut self, sequence: usize, prompt: &EncodedPrompt, _: bool) {
        let (tokens, prompt_length) = (prompt.prediction.clone(), prompt.tokens.len());
        self.0[sequence] = Prediction { tokens, prompt_length, cursor: 0 };
    }

    fn probe(&mut self, _: Source, seen: &ProbeInput) -> Result<Option<Guess>> {
        let prediction = &mut self.0[seen.sequence];
        let next = prediction.next(&seen.context[prediction.prompt_length..]);
        Ok(Guess::among(next.into_iter().collect()))
    }
}

#[test]
fn after_an_edit_the_nearest_of_equal_matches_is_followed() {
    let tokens = vec![9, 50, 1, 2, 3, 4, 5, 6, 7, 9, 60, 11, 12, 13, 14, 15, 16, 17, 18, 19, 9, 70];
    let mut prediction = Prediction { tokens: tokens.clone(), ..Prediction::default() };
    let mut next =
        |reply: &[u32]| prediction.next(reply).map(|next| (next.token, next.probability > 0.9));
    assert_eq!(next(&tokens[..1]), Some((50, true)));
    assert_eq!(next(&tokens[..8]), Some((7, true)));
    assert_eq!(next(&[&tokens[..8], &[99]].concat()), None);
    assert_eq!(next(&[&tokens[..8], &[99, 9]].concat()), Some((60, false)));
    assert_eq!(next(&tokens), None);
}
