//! Which of a sequence's verified positions the heads have seen.

use crate::device::Place;
use crate::model::shared_length;

/// A reused prompt may hold positions that the heads were never shown. Their cache then starts after
/// those, which costs some drafts and never a second reading of the prompt.
#[derive(Default)]
pub struct Context {
    /// From the sequence's start.
    tokens: Vec<u32>,
    /// The position that their cache starts with.
    first: usize,
    /// The model's states at the last positions, which are not yet in their cache.
    waiting: Vec<Vec<f32>>,
}

/// Some positions on their way into the heads' cache.
pub struct Verified<'a> {
    /// Of the first, in that cache.
    pub place: Place,
    /// `[positions, taps, hidden]`
    pub states: Vec<f32>,
    /// The token after each.
    pub next_tokens: &'a [u32],
    /// The model's position after the last.
    pub end: usize,
}

impl Context {
    fn stored(&self) -> usize {
        self.tokens.len() - self.waiting.len()
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    /// How many positions wait before `end`, if the one just before it does.
    pub fn waiting_before(&self, end: usize) -> Option<usize> {
        (self.stored() < end && end <= self.tokens.len()).then(|| end - self.stored())
    }

    /// How much of a text they have seen from its very start.
    pub fn known_length(&self, text: &[u32]) -> usize {
        if self.first == 0 { shared_length(&self.tokens, text) } else { 0 }
    }

    pub fn holds_just(&self, text: &[u32]) -> bool {
        self.tokens == text
    }

    /// A state depends only on the tokens up to it, so what they hold of the same tokens is still true. Only
    /// the last entry may have been made with another next token, which can only worsen guesses.
    pub fn go_back_to(&mut self, text: &[u32]) {
        if text.len() < self.first || !self.tokens.starts_with(text) {
            *self = Self { tokens: text.to_vec(), first: text.len(), waiting: Vec::new() };
        }
        self.waiting.truncate(text.len().saturating_sub(self.stored()));
        self.tokens.truncate(text.len());
    }

    pub fn push(&mut self, token: u32, states: Vec<f32>) {
        self.tokens.push(token);
        self.waiting.push(states);
    }

    pub fn place(&self, sequence: usize, position: usize) -> Place {
        Place { sequence, position: position - self.first }
    }

    /// The first `count` that wait. `text` goes on past them.
    pub fn take<'a>(&mut self, sequence: usize, count: usize, text: &'a [u32]) -> Verified<'a> {
        let start = self.stored();
        Verified {
            place: self.place(sequence, start),
            states: self.waiting.drain(..count).flatten().collect(),
            next_tokens: &text[start + 1..][..count],
            end: start + count,
        }
    }
}
