//! What each drafter has cost and saved in this reply, in plain steps.
//!
//! A drafter pays for its probes and its rows from a credit, and earns what its kept drafts save.
//! In debt it is paused, until an allowance pays the debt off and it is tried again. So a useless
//! drafter costs little more than its opening credit and that allowance.

use super::ledger::Ledger;
use crate::draft::{ExitPoint, Source};

/// The first estimate of a probe's cost counts for as much as this many timed probes.
const ESTIMATE_WEIGHT: f32 = 2.0;
/// A probe that took longer than this many usual ones was interrupted, and counts for no more.
const LONGEST_PROBE: f32 = 4.0;

#[derive(Clone, Copy)]
struct Budget {
    opening: f32,
    most: f32,
    allowance_per_round: f32,
}

const AUTO_BUDGET: Budget = Budget { opening: 0.6, most: 2.0, allowance_per_round: 0.002 };
/// Whoever sets a level wants to see the heads at work, so a head may lose 2% of the time.
const LEVEL_BUDGET: Budget = Budget { opening: 1.5, most: 2.0, allowance_per_round: 0.02 };
/// Its probes are dearer than a head's, so it needs more to ride out a run of bad luck.
const DRAFT_MODEL_BUDGET: Budget = Budget { opening: 1.2, most: 3.0, allowance_per_round: 0.008 };

#[derive(Clone)]
pub struct Account {
    pub exit: ExitPoint,
    pub probes: usize,
    pub drafted: usize,
    /// How often it was passed over for being in debt.
    pub paused: usize,
    /// What its kept drafts saved, less what all its drafts' rows cost.
    pub saved: f32,
    /// On probes.
    pub spent: f32,
    credit: f32,
    budget: Budget,
    /// The sum over its probes of what each took, as a share of the first estimate.
    cost_ratios: f32,
    /// How true its own probabilities have been.
    pub(super) claims: Ledger,
    /// How true the mixed chances of its candidates have been.
    pub(super) chances: Ledger,
}

impl Account {
    pub(super) fn new(exit: ExitPoint, has_level: bool) -> Self {
        let budget = match exit.source {
            Source::Head(_) if has_level => LEVEL_BUDGET,
            Source::Head(_) => AUTO_BUDGET,
            _ => DRAFT_MODEL_BUDGET,
        };
        Self {
            exit,
            probes: 0,
            drafted: 0,
            paused: 0,
            saved: 0.0,
            spent: 0.0,
            // At depth 0 there is a probe for each draft of a chain, and deeper only one a round.
            credit: if exit.depth == 0 { budget.opening } else { budget.opening / 3.0 },
            budget,
            cost_ratios: 0.0,
            claims: Ledger::default(),
            chances: Ledger::default(),
        }
    }

    pub(super) fn start_round(&mut self) {
        self.credit = (self.credit + self.budget.allowance_per_round).min(self.budget.most);
    }

    pub(super) fn is_in_debt(&self) -> bool {
        self.credit <= 0.0
    }

    /// The first estimate, corrected by the probes that have been timed.
    pub(super) fn probe_cost(&self, estimate: f32) -> f32 {
        estimate * (ESTIMATE_WEIGHT + self.cost_ratios) / (ESTIMATE_WEIGHT + self.probes as f32)
    }

    pub(super) fn time_probe(&mut self, cost: f32, estimate: f32) {
        if estimate > 0.0 {
            self.cost_ratios += cost.min(LONGEST_PROBE * self.probe_cost(estimate)) / estimate;
        }
        self.probes += 1;
    }

    pub(super) fn pay_for_probe(&mut self, estimate: f32) {
        self.spent += self.probe_cost(estimate);
        self.credit -= self.probe_cost(estimate);
    }

    /// `steps` is negative for a row's cost.
    pub(super) fn earn(&mut self, steps: f32) {
        self.saved += steps;
        self.credit += steps;
    }
}
