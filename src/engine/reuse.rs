//! How much of a cached text a prompt may take over.
//!
//! Reuse shows in the wait and in the usage. If it went token by token, a client could read another's
//! prompt by guessing it a token at a time.

use crate::model::shared_length;
use crate::text::EncodedPrompt;

const BLOCK: usize = 64;

/// Prompts share a cache only if their scopes are equal.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum CacheScope {
    /// This process's own user.
    #[default]
    Local,
    /// Clients who look alike, but may be different people.
    Alike(u64),
    /// Clients who know the same secret.
    Salted(u64),
}

/// The prompt that a sequence of the cache was last given.
#[derive(Clone, Copy, Default)]
pub struct Owner {
    pub scope: CacheScope,
    pub prompt_length: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reuse {
    pub tokens: usize,
    /// A drafter reuses its own cache token by token, so it may do that only where nothing is secret.
    pub is_for_drafters_too: bool,
}

impl Owner {
    /// `ends_message` tells the control tokens, which templates put between messages.
    pub fn reuse(
        self,
        cached: &[u32],
        prompt: &[u32],
        scope: CacheScope,
        ends_message: impl Fn(u32) -> bool,
    ) -> Reuse {
        if scope != self.scope {
            return Reuse::default();
        }
        let shared = shared_length(cached, prompt);
        let is_trusted = !matches!(scope, CacheScope::Alike(_));
        let has_whole_prompt = shared >= self.prompt_length;
        let is_boundary = |&length: &usize| {
            length.is_multiple_of(BLOCK)
                || has_whole_prompt && [self.prompt_length, cached.len()].contains(&length)
                || ends_message(prompt[length - 1])
        };
        let tokens =
            if is_trusted { shared } else { (1..=shared).rev().find(is_boundary).unwrap_or(0) };
        // The prompt's last token always runs, to give the reply's first.
        Reuse {
            tokens: tokens.min(prompt.len() - 1),
            is_for_drafters_too: is_trusted || has_whole_prompt,
        }
    }
}

/// The lengths of this prompt that a later one is likely to share, the likeliest first.
///
/// A chat's next turn, and this one asked again, share all its messages. An edit of the last message shares
/// its attachments, or else the messages before it. A new chat shares the first.
pub fn likely_rewinds(prompt: &EncodedPrompt, end_tokens: &[u32]) -> Vec<usize> {
    let (attachments_end, prompt) = (prompt.attachments_end, &prompt.tokens);
    let mut ends: Vec<usize> =
        (1..prompt.len()).filter(|&length| end_tokens.contains(&prompt[length - 1])).collect();
    // Plain text has no messages, and the start of a reply can be long.
    if ends.last().is_none_or(|last| prompt.len() - last > BLOCK) {
        ends.push(prompt.len() - 1);
    }
    let mut lengths: Vec<usize> = ends.iter().rev().take(2).chain(ends.first()).copied().collect();
    lengths.splice(1..1, attachments_end);
    lengths.dedup();
    lengths
}

#[test]
fn a_prompt_is_likely_to_be_taken_back_to_the_ends_of_its_messages() {
    let rewinds = |tokens: &[u32], attachments_end| {
        likely_rewinds(&EncodedPrompt { attachments_end, ..tokens.into() }, &[0])
    };
    assert_eq!(rewinds(&[5, 0, 5, 0, 5, 0, 5, 0, 5, 5], None), [8, 6, 2]);
    assert_eq!(rewinds(&[5, 0, 5, 5, 5, 0, 5], Some(4)), [6, 4, 2]);
    assert_eq!(rewinds(&[5, 0, 5, 5], None), [2]);
    assert_eq!(rewinds(&[5, 5, 5, 5], None), [3]);
}

#[test]
fn without_a_salt_reuse_ends_at_a_message_a_prompt_or_a_block() {
    const CONTROL: u32 = 10;
    let cached: Vec<u32> = (0..120).collect();
    let reuse = |owner, scope, right_guesses: usize| {
        let prompt = [&cached[..right_guesses], &[999]].concat();
        let owner = Owner { scope: owner, prompt_length: 100 };
        owner.reuse(&cached, &prompt, scope, |token| token == CONTROL).tokens
    };
    let (alike, salted) = (CacheScope::Alike(1), CacheScope::Salted(1));
    let guesses = [10, 11, 63, 64, 99, 100, 119, 120];
    assert_eq!(guesses.map(|count| reuse(alike, alike, count)), [0, 11, 11, 64, 64, 100, 100, 120]);
    assert_eq!(guesses.map(|count| reuse(salted, salted, count)), guesses);
    for other in [CacheScope::Local, CacheScope::Alike(2), salted] {
        assert_eq!([reuse(alike, other, 120), reuse(other, alike, 120)], [0, 0]);
    }
}
