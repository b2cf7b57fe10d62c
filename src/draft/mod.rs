//! Where drafts come from: heads on inner layers, and lookup in the text so far.

pub mod bundled;
pub mod calibration;
pub mod compact;
mod heads;
pub mod linear;
pub mod lookup;
pub mod store;

pub use self::heads::{Heads, Scores};
use crate::model::Model;
use crate::sample::Sampler;

/// A head's best guess at the next token.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Guess {
    pub token: u32,
    /// The head's own belief in it.
    pub probability: f32,
    /// In the calibration's metric: what is compared with a threshold.
    pub uncertainty: f32,
}

/// What a drafter may look at.
#[derive(Clone, Copy)]
pub struct Seen<'a> {
    pub model: &'a Model,
    pub sequence: usize,
    /// How many drafts the token stands on.
    pub drafts: usize,
    /// Ends with the token.
    pub context: &'a [u32],
    /// The token's hidden state at the drafter's depth. It may be empty at depth 0.
    pub state: &'a [f32],
    pub sampler: &'a Sampler,
}
