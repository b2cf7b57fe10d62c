//! What each head makes of each token of a reply that is already known.

use super::lookup::sure_match;
use super::{Drafter, Heads, ProbeInput, Source};
use crate::base::error::Result;
use crate::model::Model;
use crate::sample::Sampler;

/// The walk follows a chain about where the decoder would: after a right and fairly sure guess.
const CHAIN_PROBABILITY: f32 = 0.4;
const LONGEST_CHAIN: usize = 4;

#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub uncertainty: f32,
    pub right: bool,
    /// Lookup would draft this token, so it says nothing about the head's own drafts.
    pub preempted: bool,
}

/// One for each head. A head that has no guess has none.
pub type Readings = Vec<Option<Reading>>;

/// One position of the reply.
pub struct Position<'a> {
    /// Ends with the position's own token.
    pub context: &'a [u32],
    /// Its [`Model::states`], at the heads' inner depths.
    pub states: Vec<f32>,
    /// The token that the reply goes on with.
    pub next: u32,
    /// The token that the full model would choose, which differs in a reply that it did not write.
    pub chosen: u32,
}

pub struct Walk {
    sampler: Sampler,
    /// The states of the position before.
    behind: Vec<f32>,
    /// How many drafts the next position stands on.
    drafts: usize,
}

impl Walk {
    /// `behind` holds the states of the position before the first.
    pub fn new(behind: Vec<f32>, sampler: Sampler) -> Self {
        Self { sampler, behind, drafts: 0 }
    }

    pub fn read(&mut self, heads: &mut Heads, model: &Model, at: Position) -> Result<Readings> {
        if self.drafts == 0 {
            heads.restart(0, &self.behind);
        }
        let (width, depths) = (model.config().hidden_size, heads.depths().to_vec());
        let found = sure_match(at.context);
        let mut chains = found == Some(at.next);
        let mut readings = vec![None; depths.len()];
        // Deepest first, so that the prediction left for the next row is the first head's.
        for (head, &depth) in depths.iter().enumerate().rev() {
            let recorded = depths[..head].iter().filter(|&&depth| depth > 0).count();
            let seen = ProbeInput {
                model,
                sequence: 0,
                drafts: self.drafts,
                context: at.context,
                state: &at.states[recorded * width..][..width],
                sampler: &self.sampler,
                may_shortlist: false,
            };
            let Some(guess) = heads.probe(Source::Head(head), &seen)? else { continue };
            let best = guess.best;
            chains |= head == 0 && best.token == at.next && best.probability > CHAIN_PROBABILITY;
            readings[head] = Some(Reading {
                uncertainty: guess.uncertainty.unwrap_or(f32::NAN),
                right: best.token == at.chosen,
                preempted: found.is_some_and(|found| depth > 0 || found == best.token),
            });
        }
        self.drafts = if chains && self.drafts < LONGEST_CHAIN { self.drafts + 1 } else { 0 };
        self.behind = at.states;
        Ok(readings)
    }
}

impl Reading {
    pub fn exits(&self, threshold: Option<f32>) -> bool {
        threshold.is_some_and(|limit| self.uncertainty < limit)
    }
}
