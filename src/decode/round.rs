//! One round of early exit: draft while the layers run, then keep what the full model confirms.
//!
//! Between rounds the last committed token has run no layer, and every layer's cache holds all the
//! positions before it. No layer runs twice for a token that is kept: a row that exits is parked
//! where it stands, and the next row takes it along on reaching that depth.

use super::policy::Policy;
use super::{Exit, Source, Step, StopReason, Target};
use crate::error::{Result, refuse};
use crate::model::sampling::Sampler;

/// Told of each step. It ends the reply by returning a reason, as for a stop text.
pub type Listener<'a> = &'a mut dyn FnMut(Step) -> Result<Option<StopReason>>;

pub struct Decoder<'a, T> {
    pub target: T,
    pub policy: Policy,
    pub sampler: Sampler,
    pub end_tokens: &'a [u32],
    /// The prompt and the reply so far.
    pub tokens: Vec<u32>,
    /// The length at which `tokens` is full, and what to call that.
    pub limit: (usize, StopReason),
}

impl<T: Target> Decoder<'_, T> {
    /// Commits the reply's first token, from the row in which prefill left the prompt's last.
    pub fn first_token(&mut self, row: usize, listener: Listener) -> Result<Option<StopReason>> {
        self.verify(row, &[], listener)
    }

    /// Commits at least one token, unless the reply ends.
    pub fn round(&mut self, listener: Listener) -> Result<Option<StopReason>> {
        if self.policy.weighs_costs() {
            self.policy.start_round(self.target.costs(self.tokens.len())?);
        }
        let committed = self.tokens.len();
        let drafts = self.draft_to_the_top(listener);
        self.tokens.truncate(committed);
        self.verify(0, &drafts?, listener)
    }

    /// Runs the last committed token through every layer, with a new row for each draft made on
    /// the way. Drafts stand on the end of `tokens` meanwhile, as context for later ones.
    fn draft_to_the_top(&mut self, listener: Listener) -> Result<Vec<Exit>> {
        let position = self.tokens.len() - 1;
        // The round's last token comes from the full model, so it needs room too.
        let mut budget = self.policy.most_drafts().min(self.limit.0 - self.tokens.len() - 1);
        let mut drafts = Vec::new();
        // The layers that each row has run. Older rows are never shallower than newer ones.
        let mut depths = vec![0];
        self.target.start_row(0, self.tokens[position], position)?;

        while depths[drafts.len()] < self.target.layers() {
            let (newest, depth) = (drafts.len(), depths[drafts.len()]);
            let probe = |head| self.target.probe(head, newest, &self.tokens);
            let draft = if newest < budget {
                self.policy.draft(newest, depth, &self.tokens, probe)
            } else {
                None
            };

            if let Some(draft) = draft {
                // The newest row stays parked at `depth`, and the draft starts from the bottom.
                self.target.start_row(newest + 1, draft.token, position + newest + 1)?;
                self.tokens.push(draft.token);
                drafts.push(draft);
                depths.push(0);
                if self.end_tokens.contains(&draft.token) {
                    budget = 0;
                }
                listener(Step::Drafted(draft))?;
            } else {
                let oldest_here = depths.partition_point(|&parked| parked > depth);
                self.target.run_layer(depth, oldest_here..newest + 1)?;
                depths[oldest_here..].fill(depth + 1);
            }
        }
        Ok(drafts)
    }

    /// Draws the full model's token for each row, for as long as the drafts agree with it.
    fn verify(
        &mut self,
        first_row: usize,
        drafts: &[Exit],
        listener: Listener,
    ) -> Result<Option<StopReason>> {
        let (rows, layers) = (drafts.len() + 1, self.target.layers());
        let logits = self.target.logits(first_row..first_row + rows)?;
        let mut last_kept = 0;
        for (row, logits) in logits.chunks_exact(logits.len() / rows).enumerate() {
            let Some(token) = self.sampler.pick(logits, self.tokens.len()) else {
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
                Exit { token, source: Source::Full, depth: layers, uncertainty: None };
            let rejected = draft.filter(|_| accepted.is_none());

            self.tokens.push(token);
            let stopped =
                listener(Step::Committed { exit: accepted.unwrap_or(from_the_top), rejected })?;
            let full = (self.tokens.len() == self.limit.0).then_some(self.limit.1);
            if let Some(reason) = stopped.or(full) {
                return Ok(Some(reason));
            }
            last_kept = row;
            if accepted.is_none() {
                break;
            }
        }
        self.target.keep(first_row + last_kept, self.tokens.len() - 1);
        Ok(None)
    }
}
