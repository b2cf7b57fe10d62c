//! When to probe a head and when to draft. Nothing here can change the reply, only its speed.
//!
//! A draft must pass two tests. The **threshold** is the paper's floor on agreement. The **gate**
//! asks whether it is likely enough to repay its cost. Auto is the gate alone, and ungated is the
//! threshold alone.

use super::ledger::Ledger;
use super::{Costs, Exit, Look, MAX_ROUND, Outcome, Source};
use crate::draft::Guess;
use crate::draft::lookup::{LONGEST_MATCH, Match, SHORTEST_MATCH, lookup};

/// The paper's round holds at most five tokens.
const UNGATED_DRAFTS: usize = 4;
/// What a kept draft saves, in plain steps. Under 1, because the round that it spares would have
/// yielded more than one token.
const TOKEN_WORTH: f32 = 0.8;
/// No row is quite free, however a noisy measurement comes out.
const CHEAPEST_ROW: f32 = 0.02;
/// A first estimate of how often lookup is right, by the length of its match.
const LOOKUP_CLAIMS: [f32; LONGEST_MATCH - SHORTEST_MATCH + 1] = [0.35, 0.5, 0.6, 0.7, 0.8];

/// A head pays for its probes from a credit, in plain steps, and earns what its kept drafts save.
/// In debt it is paused, until its allowance pays the debt off and it is tried again.
struct Budget {
    opening: f32,
    most: f32,
    allowance_per_round: f32,
}

const AUTO_BUDGET: Budget = Budget { opening: 0.6, most: 2.0, allowance_per_round: 0.002 };
/// Whoever sets a level wants to see the heads at work, so a head may lose 2% of the time.
const LEVEL_BUDGET: Budget = Budget { opening: 1.5, most: 2.0, allowance_per_round: 0.02 };

#[derive(Clone, Debug, PartialEq)]
pub enum Rule {
    /// The full model alone.
    Never,
    Auto,
    /// A threshold for each head, behind the gate.
    Gated(Vec<Option<f32>>),
    Ungated(Vec<Option<f32>>),
}

pub struct Policy {
    rule: Rule,
    use_lookup: bool,
    costs: Costs,
    pub heads: Vec<HeadRecord>,
    lookup_ledger: Ledger,
    /// The chance that every draft of this round so far is right.
    chain: f32,
    /// This round's guesses, drafted or not, awaiting the truth.
    offers: Vec<Offer>,
    /// This round's, each with its row.
    looks: Vec<(usize, Look)>,
}

#[derive(Clone, Default)]
pub struct HeadRecord {
    pub depth: usize,
    pub probes: usize,
    /// How often it was passed over for being in debt.
    pub paused: usize,
    /// The gate's estimate of the plain steps that its drafts saved.
    pub saved: f32,
    pub spent: f32,
    credit: f32,
    ledger: Ledger,
}

#[derive(Clone, Copy)]
struct Offer {
    row: usize,
    exit: Exit,
    claim: f32,
    chance: f32,
    /// If it was drafted, what its head earns should it be kept.
    payoff: f32,
}

impl Policy {
    pub fn new(rule: Rule, head_depths: &[usize], use_lookup: bool) -> Self {
        // A head at depth 0 is probed for each draft of a chain, and a deeper one once a round.
        let opening = rule.budget().opening;
        let credit = |depth| if depth == 0 { opening } else { opening / 3.0 };
        Self {
            rule,
            use_lookup,
            costs: Costs::default(),
            heads: head_depths
                .iter()
                .map(|&depth| HeadRecord { depth, credit: credit(depth), ..HeadRecord::default() })
                .collect(),
            lookup_ledger: Ledger::default(),
            chain: 1.0,
            offers: Vec::new(),
            looks: Vec::new(),
        }
    }

    pub fn most_drafts(&self) -> usize {
        match self.rule {
            Rule::Never => 0,
            Rule::Ungated(_) => UNGATED_DRAFTS,
            Rule::Auto | Rule::Gated(_) => MAX_ROUND - 1,
        }
    }

    pub fn weighs_costs(&self) -> bool {
        matches!(self.rule, Rule::Auto | Rule::Gated(_))
    }

    /// `costs` are needed only if it [`Policy::weighs_costs`].
    pub fn start_round(&mut self, costs: Option<Costs>) {
        (self.costs, self.chain) = (costs.unwrap_or_default(), 1.0);
        self.offers.clear();
        self.looks.clear();
        let budget = self.rule.budget();
        for head in &mut self.heads {
            head.credit = (head.credit + budget.allowance_per_round).min(budget.most);
        }
    }

    /// Decides whether `row`, standing at `depth`, exits here. `probe` asks a head for its guess.
    pub fn draft(
        &mut self,
        row: usize,
        depth: usize,
        context: &[u32],
        probe: impl FnOnce(usize) -> Option<Guess>,
    ) -> Option<Exit> {
        let head = self.heads.iter().position(|head| head.depth == depth);
        let found = if depth == 0 && self.use_lookup { lookup(context) } else { None };
        let excuse = head
            .filter(|_| self.weighs_costs())
            .and_then(|head| self.reason_not_to_probe(head, row));
        let probed = head.filter(|_| excuse.is_none());
        let guess = probed.and_then(|head| self.ask(head, row, probe));
        let draft = if self.weighs_costs() {
            self.gate(row, depth, probed, guess, found)
        } else {
            found
                .map(lookup_exit)
                .or(guess.filter(|guess| self.passes_threshold(guess)).map(|guess| guess.exit))
        };

        let outcome = match (guess, draft.map(|draft| draft.source)) {
            (None, _) => excuse.unwrap_or(Outcome::NoGuess),
            (_, Some(Source::Head(_))) => Outcome::Drafted,
            (_, Some(_)) => Outcome::LookupFirst,
            (Some(guess), None) if self.passes_threshold(&guess) => Outcome::TooUnlikely,
            _ => Outcome::OverThreshold,
        };
        let (guess, uncertainty) =
            (guess.map(|guess| guess.exit.token), guess.and_then(|guess| guess.exit.uncertainty));
        self.looks.extend(head.map(|head| (row, Look { head, outcome, guess, uncertainty })));
        draft
    }

    pub fn looks_at(&self, row: usize) -> impl Iterator<Item = Look> {
        self.looks.iter().filter(move |(own, _)| *own == row).map(|(_, look)| *look)
    }

    /// Drafts the likelier of a head's guess and lookup's match, if that is expected to pay.
    fn gate(
        &mut self,
        row: usize,
        depth: usize,
        probed: Option<usize>,
        guess: Option<Offer>,
        found: Option<Match>,
    ) -> Option<Exit> {
        let found = found.map(|found| self.offer_lookup(found, guess, row));
        // A token that both name is lookup's, since it would have been drafted without the head.
        let own = |guess: &Offer| found.is_none_or(|found| found.exit.token != guess.exit.token);
        let eligible = guess.filter(|guess| own(guess) && self.passes_threshold(guess));
        let best = eligible.into_iter().chain(found).max_by(|a, b| a.chance.total_cmp(&b.chance));
        let chosen = best.filter(|offer| self.gain(offer.chance, row, depth) > 0.0);
        let source = chosen.map(|offer| offer.exit.source);

        // When lookup drafts, the probe is not charged: its prediction lets heads read the next row.
        if let Some(head) = probed.filter(|_| source != Some(Source::Lookup)) {
            self.heads[head].spent += self.costs.probes[head];
            self.heads[head].credit -= self.costs.probes[head];
        }
        for mut offer in guess.into_iter().chain(found) {
            // Paid only when kept, so scaled up to average out at the expected gain.
            if source == Some(offer.exit.source) {
                offer.payoff = self.gain(offer.chance, row, depth) / (self.chain * offer.chance);
            }
            self.offers.push(offer);
        }
        self.chain *= chosen?.chance;
        chosen.map(|offer| offer.exit)
    }

    /// Takes the full model's token for a row whose context was true.
    pub fn learn(&mut self, row: usize, token: u32) {
        for offer in self.offers.iter().filter(|offer| offer.row == row) {
            let right = offer.exit.token == token;
            let Source::Head(head) = offer.exit.source else {
                self.lookup_ledger.record(offer.claim, right);
                continue;
            };
            let record = &mut self.heads[head];
            record.ledger.record(offer.claim, right);
            if right {
                record.saved += offer.payoff;
                record.credit += offer.payoff;
            }
        }
    }

    /// The plain steps that a draft is expected to save. Its row runs the layers below
    /// `depth` on its own, and the rest as one more row beside the others.
    fn gain(&self, chance: f32, row: usize, depth: usize) -> f32 {
        let alone = depth as f32 * self.costs.layer;
        let one_more_row = (self.costs.rows[row + 1] - self.costs.rows[row]).max(CHEAPEST_ROW);
        self.chain * chance * TOKEN_WORTH - (alone + (1.0 - alone) * one_more_row)
    }

    fn reason_not_to_probe(&mut self, head: usize, row: usize) -> Option<Outcome> {
        let hopeless = self.gain(1.0, row, self.heads[head].depth) <= self.costs.probes[head];
        // Row 0 has the best odds, so a head that is hopeless there is paused outright.
        let paused = self.heads[head].credit <= 0.0 || (hopeless && row == 0);
        self.heads[head].paused += usize::from(paused);
        hopeless.then_some(Outcome::TooDear).or(paused.then_some(Outcome::Paused))
    }

    fn ask(
        &mut self,
        head: usize,
        row: usize,
        probe: impl FnOnce(usize) -> Option<Guess>,
    ) -> Option<Offer> {
        let record = &mut self.heads[head];
        record.probes += 1;
        let Guess { token, probability, uncertainty } = probe(head)?;
        let exit = Exit {
            token,
            source: Source::Head(head),
            depth: record.depth,
            uncertainty: Some(uncertainty),
        };
        Some(Offer {
            row,
            exit,
            claim: probability,
            chance: record.ledger.chance(probability),
            payoff: 0.0,
        })
    }

    /// A head's opinion moves lookup's claim up or down, as far as the head can be believed.
    fn offer_lookup(&self, found: Match, guess: Option<Offer>, row: usize) -> Offer {
        let alone = LOOKUP_CLAIMS[found.length - SHORTEST_MATCH];
        let claim = match guess {
            Some(guess) if guess.exit.token == found.token => {
                1.0 - (1.0 - alone) * (1.0 - guess.chance).sqrt()
            }
            Some(guess) => alone * (1.0 - guess.chance) / (1.0 - alone * guess.chance),
            None => alone,
        };
        Offer {
            row,
            exit: lookup_exit(found),
            claim,
            chance: self.lookup_ledger.chance(claim),
            payoff: 0.0,
        }
    }

    fn passes_threshold(&self, offer: &Offer) -> bool {
        match (&self.rule, offer.exit.source) {
            (Rule::Gated(thresholds) | Rule::Ungated(thresholds), Source::Head(head)) => offer
                .exit
                .uncertainty
                .zip(thresholds[head])
                .is_some_and(|(score, limit)| score < limit),
            _ => true,
        }
    }
}

impl Rule {
    fn budget(&self) -> Budget {
        if *self == Self::Auto { AUTO_BUDGET } else { LEVEL_BUDGET }
    }
}

fn lookup_exit(found: Match) -> Exit {
    Exit { token: found.token, source: Source::Lookup, depth: 0, uncertainty: None }
}
