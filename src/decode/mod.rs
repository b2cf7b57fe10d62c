//! Early-exit decoding. Start with [`round`]: it is the method.
//!
//! Nothing here touches a tensor. The model is seen through [`Target`], so the tests can script it.

pub mod account;
pub mod mixer;
pub mod policy;
mod reliability;
pub mod round;
#[cfg(test)]
mod tests;
mod worth;

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::base::error::Result;
use crate::draft::Guess;
pub use crate::draft::Source;

/// The most rows in a round: the last committed token and its drafts.
pub const MAX_ROUND: usize = 16;
/// No row is quite free, however a noisy measurement comes out.
const CHEAPEST_ROW: f32 = 0.02;

/// A model with its drafters, holding one sequence.
pub trait Target {
    fn layers(&self) -> usize;
    /// Puts a token in a row, at depth 0.
    fn start_row(&mut self, row: usize, token: u32, position: usize) -> Result<()>;
    fn run_layer(&mut self, layer: usize, rows: Range<usize>) -> Result<()>;
    /// Asks a drafter about a row that stands at its depth. `context` ends with the row's token.
    fn probe(&mut self, source: Source, row: usize, context: &[u32]) -> Result<Probe>;
    /// The full model's tokens, from `position` on, for rows that have run every layer. A row
    /// whose logits are not numbers has none. Rows after a wrong draft may be left out.
    fn draw(&mut self, rows: Range<usize>, position: usize) -> Result<Vec<Option<u32>>>;
    /// Keeps these rows and drops any after them, leaving `length` positions in the cache.
    fn keep(&mut self, rows: Range<usize>, length: usize) -> Result<()>;
    /// What work costs at this position.
    fn costs(&mut self, position: usize) -> Costs;
}

pub struct Probe {
    pub guess: Option<Guess>,
    /// What it took, in plain steps. Absent until a step has been timed.
    pub cost: Option<f32>,
    /// The plain steps that it first spent on reading what it had missed.
    pub catching_up: f32,
}

/// Times, as shares of one plain decoding step.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Costs {
    /// A step with one row, two rows, and so on.
    pub rows: [f32; MAX_ROUND],
    /// One layer for one row.
    pub layer: f32,
    /// A first estimate of a probe at each of the policy's exits.
    pub probes: Vec<f32>,
}

impl Costs {
    /// What a draft from `row` adds. Its row runs the layers below `depth` on its own, and the rest
    /// beside the other rows.
    pub fn of_draft(&self, row: usize, depth: usize) -> f32 {
        let alone = depth as f32 * self.layer;
        let one_more_row = (self.rows[row + 1] - self.rows[row]).max(CHEAPEST_ROW);
        alone + (1.0 - alone) * one_more_row
    }
}

/// A token and where it left the model.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Exit {
    pub token: u32,
    pub source: Source,
    /// The layers run before it was chosen.
    pub depth: usize,
    /// Only heads have one.
    pub uncertainty: Option<f32>,
}

/// A row came to a head's depth with room for a draft. This is what came of it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeadDecision {
    pub head: usize,
    pub outcome: Outcome,
    /// These two are absent unless the head was probed and had a guess.
    pub guess: Option<u32>,
    pub uncertainty: Option<f32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Drafted,
    OverThreshold,
    /// The gate expected the draft to cost more than it saved.
    TooUnlikely,
    LookupFirst,
    DraftModelFirst,
    /// Not probed, because its probes have lately cost more than they saved.
    Paused,
    /// Not probed, because even a certain draft would not have paid for this row.
    #[serde(rename = "too_dear")]
    TooCostly,
    NoGuess,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Drafted(Exit),
    /// About the token that is committed next.
    Decided(HeadDecision),
    /// The reply's next token: the oldest pending draft if that was right, or else the full
    /// model's own, which ends the round and drops every pending draft.
    Committed {
        exit: Exit,
        rejected: Option<Exit>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StopReason {
    Eos,
    Length,
    Stop,
    Context,
    Cancelled,
}
