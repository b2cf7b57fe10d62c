//! Drafting with no model at all: continue the longest earlier match of the latest tokens.

pub const SHORTEST_MATCH: usize = 2;
pub const LONGEST_MATCH: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Match {
    /// What followed the earlier occurrence.
    pub token: u32,
    pub length: usize,
}

/// Among matches of one length, the most recent wins.
pub fn lookup(context: &[u32]) -> Option<Match> {
    let mut best = Match { token: 0, length: 0 };
    for next in (1..context.len()).rev() {
        let pairs = context[..next].iter().rev().zip(context.iter().rev());
        let length = pairs.take(LONGEST_MATCH).take_while(|(a, b)| a == b).count();
        if length > best.length {
            best = Match { token: context[next], length };
        }
        if length == LONGEST_MATCH {
            break;
        }
    }
    (best.length >= SHORTEST_MATCH).then_some(best)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn longest_match_wins_and_then_the_most_recent() {
        assert_eq!(lookup(&[1, 2, 3, 40, 2, 3, 50, 1, 2, 3]), Some(Match { token: 40, length: 3 }));
        assert_eq!(lookup(&[2, 3, 40, 2, 3, 50, 2, 3]), Some(Match { token: 50, length: 2 }));
    }

    #[test]
    fn one_token_is_no_match() {
        assert_eq!(lookup(&[3, 40, 3]), None);
        assert_eq!(lookup(&[3]), None);
    }
}
