//! Who runs next, in which sequence of the cache, and whose prompt is read in the next step.

use std::collections::HashMap;

use super::request::Requester;
use crate::device::MAX_ROWS;
use crate::model::even_chunk;

/// While other replies are being generated, prompts are read this many tokens a step, so that those
/// replies do not stall.
const PROMPT_ROWS_BESIDE_REPLIES: usize = 32;

/// A sequence that no request is using, and what its cache holds of a new prompt.
#[derive(Clone, Copy, Debug)]
pub struct Vacancy {
    pub sequence: usize,
    pub cached: usize,
    pub shared: usize,
}

/// Which of the `waiting` runs next, with `room` for that many more. The client with the fewest replies
/// running goes first, and no group takes the whole batch, so that nobody can crowd the others out.
pub fn next_to_admit(waiting: &[Requester], running: &[Requester], room: usize) -> Option<usize> {
    let of_client =
        |own: &Requester| running.iter().filter(|other| other.client == own.client).count();
    let of_group = |own: &Requester| {
        running.iter().filter(|other| own.group.is_some() && other.group == own.group).count()
    };
    let has_room = |own: &Requester| {
        room > 1 || room == 1 && (running.is_empty() || of_group(own) < running.len())
    };
    let candidates = waiting.iter().enumerate().filter(|(_, own)| has_room(own));
    candidates.min_by_key(|(_, own)| (of_client(own), of_group(own))).map(|(index, _)| index)
}

/// When too many wait, the client with the most of them loses its newest. Groups lose theirs first.
pub fn next_to_refuse(waiting: &[Requester]) -> usize {
    let mut counts: HashMap<u64, usize> = HashMap::new();
    for own in waiting {
        *counts.entry(own.client).or_default() += 1;
    }
    let claim = |&index: &usize| (counts[&waiting[index].client], waiting[index].group.is_some());
    (0..waiting.len()).max_by_key(claim).unwrap_or(0)
}

/// `vacancies` come longest unused first. A prompt takes over a cache that it mostly continues, as
/// a chat's next turn does. Sharing just a system prompt is no reason to evict another chat.
pub fn choose_sequence(vacancies: &[Vacancy]) -> Option<usize> {
    let continued = vacancies.iter().filter(|vacancy| 2 * vacancy.shared > vacancy.cached);
    continued
        .max_by_key(|vacancy| vacancy.shared)
        .or(vacancies.first())
        .map(|vacancy| vacancy.sequence)
}

/// How many of each prompt's `unread` tokens the next step reads, beside `decoding` replies. The
/// oldest prompt is sure of a quarter of the rows, so it cannot starve. Then the shortest go first.
/// A prompt that has the model to itself gets up to `rows_alone`.
pub fn share_prompt_rows(unread: &[usize], decoding: usize, rows_alone: usize) -> Vec<usize> {
    if let ([only], 0) = (unread, decoding) {
        return vec![even_chunk(*only, rows_alone)];
    }
    let mut rows =
        if decoding == 0 { MAX_ROWS } else { PROMPT_ROWS_BESIDE_REPLIES.min(MAX_ROWS - decoding) };
    let mut shares = vec![0; unread.len()];
    let mut shortest_first: Vec<usize> = (0..unread.len()).collect();
    shortest_first.sort_by_key(|&prompt| unread[prompt]);
    let oldest = (!unread.is_empty()).then_some((0, rows / 4));
    for (prompt, most) in
        oldest.into_iter().chain(shortest_first.into_iter().map(|prompt| (prompt, MAX_ROWS)))
    {
        let more = (unread[prompt] - shares[prompt]).min(most).min(rows);
        shares[prompt] += more;
        rows -= more;
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chat_returns_to_its_cache_and_a_new_one_takes_the_longest_unused() {
        let vacancy = |sequence, cached, shared| Vacancy { sequence, cached, shared };
        assert_eq!(
            choose_sequence(&[vacancy(2, 0, 0), vacancy(0, 300, 20), vacancy(1, 200, 190)]),
            Some(1)
        );
        assert_eq!(choose_sequence(&[vacancy(2, 0, 0), vacancy(0, 300, 20)]), Some(2));
        assert_eq!(choose_sequence(&[]), None);
    }

    #[test]
    fn neither_a_client_nor_a_group_crowds_the_others_out() {
        let of = |client, group| Requester { client, group, ..Requester::default() };
        let (many, alone, other) = (of(1, Some(7)), of(1, None), of(2, None));
        assert_eq!(next_to_admit(&[many, alone, other], &[many], 1), Some(2));
        assert_eq!(next_to_admit(&[many, alone], &[many], 3), Some(1));
        assert_eq!([2, 1].map(|room| next_to_admit(&[many], &[many], room)), [Some(0), None]);
        assert_eq!([1, 0].map(|room| next_to_admit(&[many], &[], room)), [Some(0), None]);
        assert_eq!(next_to_refuse(&[alone, alone, other]), 1);
        assert_eq!(next_to_refuse(&[many, many, alone]), 1);
    }

    #[test]
    fn a_long_prompt_neither_blocks_short_ones_nor_starves() {
        assert_eq!(share_prompt_rows(&[6000, 50, 10], 0, 480), [60, 50, 10]);
        assert_eq!(share_prompt_rows(&[6000, 50, 10], 3, 480), [8, 14, 10]);
        assert_eq!(share_prompt_rows(&[5], 63, 480), [5]);
        assert_eq!(share_prompt_rows(&[600], 0, 480), [300]);
        assert!(share_prompt_rows(&[], 4, 480).is_empty());
    }
}
