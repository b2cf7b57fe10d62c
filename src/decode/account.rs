//! What each drafter has cost and saved in this reply, in plain steps.
//!
//! A drafter pays for its probes and its rows from a credit, and earns what its kept drafts save.
//! In debt it is paused, until an allowance pays the debt off and it is tried again. So a useless
//! drafter costs little more than its opening credit and that allowance.

use super::reliability::Reliability;
use crate::base::recent::Recent;
use crate::draft::{ExitPoint, Kind};

/// How many of the latest probes tell what the next will cost.
const TIMED_PROBES: usize = 16;
/// A probe that took longer than this many usual ones was interrupted, and is left out.
const LONGEST_PROBE: f32 = 4.0;
/// Probes that seem too dear are not made, so their times fade after each run of this many rounds.
const ROUNDS_UNTIL_FADING: usize = 8;

#[derive(Clone, Copy)]
struct Budget {
    opening: f32,
    most: f32,
    allowance_per_round: f32,
}

const AUTO_BUDGET: Budget = Budget { opening: 0.6, most: 2.0, allowance_per_round: 0.002 };
/// Whoever sets a level wants to see the heads at work, so a head may lose 2% of the time.
const LEVEL_BUDGET: Budget = Budget { opening: 1.5, most: 2.0, allowance_per_round: 0.02 };
/// Enough for a few blocks. Paused, they still read the verified tokens, so their allowance is small.
const MAKERS_BUDGET: Budget = Budget { opening: 0.9, most: 3.0, allowance_per_round: 0.003 };
/// Its probes are dearer than a head's, so it needs more to ride out a run of bad luck.
const DRAFT_MODEL_BUDGET: Budget = Budget { opening: 1.2, most: 3.0, allowance_per_round: 0.008 };

/// What probes took, as shares of the first estimate.
#[derive(Clone)]
struct ProbeTimes {
    recent: Recent,
    /// It holds for a whole round.
    usual: f32,
}

#[derive(Clone)]
pub struct Account {
    pub exit: ExitPoint,
    pub probes: usize,
    pub drafted: usize,
    /// The rounds in which it was passed over, for being in debt or too dear.
    pub paused: usize,
    /// What its kept drafts saved, less what all its drafts' rows cost.
    pub saved: f32,
    /// On probes.
    pub spent: f32,
    credit: f32,
    budget: Budget,
    is_paused: bool,
    first_probes: ProbeTimes,
    /// Used only where a round's later probes differ from its first.
    later_probes: ProbeTimes,
    unprobed_rounds: usize,
    /// How true its own probabilities have been.
    pub(super) claims: Reliability,
    /// How true the mixed chances of its candidates have been.
    pub(super) chances: Reliability,
}

impl Account {
    pub(super) fn new(exit: ExitPoint, has_level: bool) -> Self {
        let budget = match exit.kind {
            Kind::Head if has_level => LEVEL_BUDGET,
            Kind::Head if exit.starts_rounds => MAKERS_BUDGET,
            Kind::Head => AUTO_BUDGET,
            Kind::Model | Kind::Given | Kind::Counts => DRAFT_MODEL_BUDGET,
        };
        let untimed = ProbeTimes { recent: Recent::new(1.0, TIMED_PROBES), usual: 1.0 };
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
            is_paused: false,
            first_probes: untimed.clone(),
            later_probes: untimed,
            unprobed_rounds: 0,
            claims: Reliability::default(),
            chances: Reliability::default(),
        }
    }

    pub(super) fn start_round(&mut self) {
        self.credit = (self.credit + self.budget.allowance_per_round).min(self.budget.most);
        self.is_paused = false;
        self.unprobed_rounds += 1;
        for times in [&mut self.first_probes, &mut self.later_probes] {
            if self.unprobed_rounds.is_multiple_of(ROUNDS_UNTIL_FADING) {
                times.recent.fade();
            }
            times.usual = times.recent.trimmed_mean(LONGEST_PROBE);
        }
    }

    pub(super) fn is_in_debt(&self) -> bool {
        self.credit <= 0.0
    }

    /// The first estimate, corrected by the probes that have been timed.
    pub(super) fn probe_cost(&self, estimate: f32, row: usize) -> f32 {
        let times = if self.is_later_probe(row) { &self.later_probes } else { &self.first_probes };
        estimate * times.usual
    }

    fn is_later_probe(&self, row: usize) -> bool {
        self.exit.starts_rounds && row > 0
    }

    pub(super) fn time_probe(&mut self, cost: Option<f32>, estimate: f32, row: usize) {
        if let Some(cost) = cost.filter(|_| estimate > 0.0) {
            let times = if self.is_later_probe(row) {
                &mut self.later_probes
            } else {
                &mut self.first_probes
            };
            times.recent.push(cost / estimate);
        }
        self.probes += 1;
        self.unprobed_rounds = 0;
    }

    /// A round counts once, however many of its rows pass this drafter over.
    pub(super) fn pause(&mut self) {
        self.paused += usize::from(!self.is_paused);
        self.is_paused = true;
    }

    pub(super) fn pay_for_probe(&mut self, estimate: f32, row: usize) {
        self.pay(self.probe_cost(estimate, row));
    }

    pub(super) fn pay(&mut self, steps: f32) {
        self.spent += steps;
        self.credit -= steps;
    }

    /// `steps` is negative for a row's cost.
    pub(super) fn earn(&mut self, steps: f32) {
        self.saved += steps;
        self.credit += steps;
    }
}
