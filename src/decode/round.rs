//! One round of early exit: draft while the layers run, then keep what the full model confirms.
//!
//! Between rounds the last committed token has run no layer, and every layer's cache holds all the
//! positions before it. No layer runs twice for a token that is kept: a row that exits is parked
//! where it stands, and the next row takes it along on reaching that depth.

use super::policy::Policy;
use super::{Exit, MAX_ROUND, Source, Step, StopReason, Target};
use crate::base::error::{Result, refuse};

/// Told of each step. It ends the reply by returning a reason, as for a stop text.
pub type Listener<'a> = &'a mut dyn FnMut(Step) -> Result<Option<StopReason>>;

pub struct Decoder {
    pub policy: Policy,
    pub end_tokens: Vec<u32>,
    /// The prompt and the reply so far.
    pub tokens: Vec<u32>,
    pub limit: Limit,
}

/// The length at which a decoder's tokens are full, and what to call that.
#[derive(Clone, Copy)]
pub struct Limit {
    pub length: usize,
    pub reason: StopReason,
}

impl Decoder {
    /// Commits at least one token, unless the reply ends.
    pub fn round(
        &mut self,
        target: &mut impl Target,
        listener: Listener,
    ) -> Result<Option<StopReason>> {
        let drafts = self.draft(target, target.layers(), MAX_ROUND - 1, listener)?;
        let drawn = target.draw(0..drafts.len() + 1, self.tokens.len())?;
        self.commit(target, &drafts, &drawn, listener)
    }

    /// Runs the last committed token up to the depth `until`, with a new row for each draft made on
    /// the way, and `most` of them at most. All rows end at that depth.
    pub fn draft(
        &mut self,
        target: &mut impl Target,
        until: usize,
        most: usize,
        listener: Listener,
    ) -> Result<Vec<Exit>> {
        let costs = self.policy.weighs_costs().then(|| target.costs(self.tokens.len()));
        self.policy.start_round(costs);
        let position = self.tokens.len() - 1;
        // The round's last token comes from the full model, so it needs room too.
        let mut budget =
            self.policy.most_drafts().min(most).min(self.limit.length - self.tokens.len() - 1);
        let mut drafts = Vec::new();
        // The layers that each row has run. Older rows are never shallower than newer ones.
        let mut depths = vec![0];
        target.start_row(0, self.tokens[position], position)?;

        loop {
            let (newest, depth) = (drafts.len(), depths[drafts.len()]);
            let may_draft = newest < budget && depth < target.layers();
            let probe = |source| target.probe(source, newest, &self.tokens);
            let draft = if may_draft {
                self.policy.draft(newest, depth, self.tokens.len(), probe)?
            } else {
                None
            };

            if let Some(draft) = draft {
                // The newest row stays parked at `depth`, and the draft starts from the bottom. It
                // stands on the end of `tokens` meanwhile, as context for later drafts.
                target.start_row(newest + 1, draft.token, position + newest + 1)?;
                self.tokens.push(draft.token);
                drafts.push(draft);
                depths.push(0);
                if self.end_tokens.contains(&draft.token) {
                    budget = 0;
                }
                listener(Step::Drafted(draft))?;
            } else if depth < until {
                let oldest_here = depths.partition_point(|&parked| parked > depth);
                target.run_layer(depth, oldest_here..newest + 1)?;
                depths[oldest_here..].fill(depth + 1);
            } else {
                self.tokens.truncate(position + 1);
                return Ok(drafts);
            }
        }
    }

    /// Takes the full model's token for each row, for as long as the drafts agree with it.
    pub fn commit(
        &mut self,
        target: &mut impl Target,
        drafts: &[Exit],
        drawn: &[Option<u32>],
        listener: Listener,
    ) -> Result<Option<StopReason>> {
        let mut last_kept = 0;
        for (row, &token) in drawn.iter().enumerate() {
            let Some(token) = token else {
                refuse!("the model's logits are not numbers. Download its weights again.");
            };
            // Every earlier draft was right, so this row's guesses were made in a true context.
            self.policy.learn(row, token);
            if self.end_tokens.contains(&token) {
                return Ok(Some(StopReason::Eos));
            }
            let draft = drafts.get(row).copied();
            let accepted = draft.filter(|draft| draft.token == token);
            let from_the_top =
                Exit { token, source: Source::Full, depth: target.layers(), uncertainty: None };
            let rejected = draft.filter(|_| accepted.is_none());

            self.tokens.push(token);
            for &decision in self.policy.decisions_at(row) {
                listener(Step::Decided(decision))?;
            }
            let stopped =
                listener(Step::Committed { exit: accepted.unwrap_or(from_the_top), rejected })?;
            let full = (self.tokens.len() == self.limit.length).then_some(self.limit.reason);
            if let Some(reason) = stopped.or(full) {
                return Ok(Some(reason));
            }
            last_kept = row;
            if accepted.is_none() {
                break;
            }
        }
        target.keep(0..last_kept + 1, self.tokens.len() - 1).map(|()| None)
    }
}
