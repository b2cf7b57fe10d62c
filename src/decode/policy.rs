//! When to probe a drafter and when to draft. Nothing here can change the reply, only its speed.
//!
//! A draft must pass two tests. The **threshold** is the paper's floor on a head's agreement. The
//! **gate** asks whether a draft is likely enough to repay its cost. Auto is the gate alone, and
//! ungated is the threshold alone.

use super::account::Account;
use super::mixer::{self, Evidence, Example, Noise, Opinion};
use super::worth::{ReplyCost, USUAL_WORTH};
use super::{Costs, Exit, HeadDecision, MAX_ROUND, Outcome, Probe, Source};
use crate::base::error::Result;
use crate::draft::lookup::SURE_MATCH;
use crate::draft::{ExitPoint, Guess, Kind};
use crate::sample::Sampler;

/// The paper's round holds at most five tokens.
pub const UNGATED_DRAFTS: usize = 4;

/// A draft model's best guess is about equally often this likely to be right.
const USUAL_CHANCES: [f32; 3] = [0.35, 0.65, 0.95];
/// A draft from the grammar or the prediction that is this likely needs no second opinion.
const SURE_ENOUGH: f32 = 0.85;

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
    sampler: Sampler,
    costs: Costs,
    reply_cost: ReplyCost,
    /// What a kept draft at depth 0 saves, in this round.
    token_worth: f32,
    /// What a kept draft from an inner layer saves.
    inner_worth: f32,
    /// One for each exit, in the order in which they are asked.
    pub accounts: Vec<Account>,
    pub rounds: usize,
    /// Those in which not even a certain draft would have repaid its row.
    pub costly_rounds: usize,
    /// The chance that every draft of this round so far is right.
    chain: f32,
    /// What has been said of each of this round's rows, awaiting the truth.
    rows: Vec<Row>,
    /// Present while examples for the mixer are being collected.
    pub examples: Option<Vec<Example>>,
}

#[derive(Default)]
struct Row {
    /// Of the token that is being guessed.
    position: usize,
    opinions: Vec<Opinion>,
    /// The likeliest candidate at each depth, drafted or not.
    offers: Vec<Offer>,
    /// What each drafter earns if this token is the right one.
    payoffs: Vec<(Source, u32, f32)>,
    decisions: Vec<HeadDecision>,
    evidence: Vec<(u32, Evidence)>,
}

#[derive(Clone, Copy)]
struct Offer {
    exit: Exit,
    /// From the mixer, and then corrected by this reply's record.
    mixed: f32,
    chance: f32,
}

/// Where several drafters name one token, the first in this order gets the credit.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    SureMatch,
    Network,
    WeakMatch,
}

impl Policy {
    pub fn new(rule: Rule, exits: &[ExitPoint], sampler: Sampler) -> Self {
        // A kept draft saves a whole step at most, and exactly that if no round would have had others.
        // Whoever sets a level wants to see the heads at work, so they get the benefit of the doubt.
        let is_whole = rule != Rule::Auto || exits.iter().all(|exit| exit.depth > 0);
        Self {
            inner_worth: if is_whole { 1.0 } else { USUAL_WORTH },
            accounts: exits.iter().map(|&exit| Account::new(exit, rule != Rule::Auto)).collect(),
            rule,
            sampler,
            costs: Costs::default(),
            reply_cost: ReplyCost::default(),
            token_worth: USUAL_WORTH,
            rounds: 0,
            costly_rounds: 0,
            chain: 1.0,
            rows: Vec::new(),
            examples: None,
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
        self.costs = costs.unwrap_or_default();
        self.token_worth = self.reply_cost.token_worth();
        self.reply_cost.steps += 1.0;
        self.chain = 1.0;
        self.rows.clear();
        self.accounts.iter_mut().for_each(Account::start_round);
        self.rounds += 1;
        self.costly_rounds += usize::from(self.weighs_costs() && self.gain(1.0, 0, 0) <= 0.0);
    }

    /// Decides whether `row`, standing at `depth`, exits here with a draft for `position`.
    pub fn draft(
        &mut self,
        row: usize,
        depth: usize,
        position: usize,
        mut probe: impl FnMut(Source) -> Result<Probe>,
    ) -> Result<Option<Exit>> {
        if self.rows.len() <= row {
            self.rows.resize_with(row + 1, || Row { position, ..Row::default() });
        }
        let earlier = self.rows[row].opinions.len();
        let mut asked = Vec::new();
        for exit in 0..self.accounts.len() {
            let ExitPoint { source, depth: own, kind, .. } = self.accounts[exit].exit;
            if own != depth {
                continue;
            }
            if let Some(outcome) = self.reason_not_to_probe(exit, row) {
                let decision =
                    |head| HeadDecision { head, outcome, guess: None, uncertainty: None };
                self.rows[row].decisions.extend(source.head().map(decision));
                continue;
            }
            let Probe { guess, cost, catching_up } = probe(source)?;
            let account = &mut self.accounts[exit];
            account.time_probe(cost, self.costs.probes.get(exit).copied().unwrap_or(0.0), row);
            account.pay(catching_up);
            asked.push(exit);
            let Some(guess) = guess else { continue };
            let claim = guess.best.probability.max(f32::MIN_POSITIVE);
            let chance = account.claims.chance(claim);
            self.rows[row].opinions.push(Opinion { source, kind, guess, trust: chance / claim });
            if kind == Kind::Given && chance >= SURE_ENOUGH {
                break;
            }
        }
        let draft = match self.weighs_costs() {
            true => self.gate(row, depth, earlier, &asked),
            false => self.rows[row].opinions[earlier..]
                .iter()
                .find_map(|opinion| self.ungated(opinion, depth)),
        };
        for exit in asked {
            let source = self.accounts[exit].exit.source;
            self.accounts[exit].drafted +=
                usize::from(draft.is_some_and(|draft| draft.source == source));
            let decision = source.head().map(|head| self.decision(head, row, draft));
            self.rows[row].decisions.extend(decision);
        }
        Ok(draft)
    }

    /// Drafts the likeliest candidate of the opinions from `earlier` on, if that is expected to pay.
    fn gate(&mut self, row: usize, depth: usize, earlier: usize, asked: &[usize]) -> Option<Exit> {
        let best = self.best_offer(row, depth, earlier);
        self.rows[row].offers.extend(best);
        let chosen = best.filter(|offer| self.gain(offer.chance, row, depth) > 0.0);
        let row_cost = self.costs.of_draft(row, depth);
        for &exit in asked {
            let ExitPoint { source, kind, starts_rounds, .. } = self.accounts[exit].exit;
            let own = chosen.filter(|offer| offer.exit.source == source);
            let by_lookup = chosen.filter(|offer| self.kind_of(offer.exit.source) == Kind::Counts);
            // When lookup drafts, a small head's probe is free: its prediction lets heads read the next row.
            if kind == Kind::Counts || kind == Kind::Head && !starts_rounds && by_lookup.is_some() {
                continue;
            }
            self.accounts[exit].pay_for_probe(self.costs.probes[exit], row);
            self.reply_cost.steps += self.accounts[exit].probe_cost(self.costs.probes[exit], row);
            if let Some(offer) = own {
                self.accounts[exit].earn(-row_cost);
                let worth = if depth == 0 { USUAL_WORTH } else { self.inner_worth };
                self.rows[row].payoffs.push((source, offer.exit.token, worth));
            } else if let Some(offer) = by_lookup {
                // It made lookup's draft surer, which lets the chain go further.
                let alone = self.chance_by_lookup(row, offer.exit.token);
                let share = (offer.chance - alone).max(0.0);
                self.rows[row].payoffs.push((source, offer.exit.token, share * USUAL_WORTH));
            }
        }
        self.chain *= chosen?.chance;
        self.reply_cost.steps += row_cost;
        chosen.map(|offer| offer.exit)
    }

    /// The candidates are each network's best guess, if its threshold allows, and lookup's best few.
    /// A token that lookup would have drafted by itself is lookup's.
    fn best_offer(&mut self, row: usize, depth: usize, earlier: usize) -> Option<Offer> {
        let mut exits: Vec<Exit> = Vec::new();
        let mut fresh: Vec<&Opinion> = self.rows[row].opinions[earlier..].iter().collect();
        let belief = |opinion: &Opinion| opinion.guess.best.probability * opinion.trust;
        fresh.sort_by(|a, b| belief(b).total_cmp(&belief(a)));
        fresh.sort_by_key(|opinion| self.claim_to_credit(opinion, row, depth));
        for opinion in fresh.iter().filter(|opinion| self.passes_threshold(opinion)) {
            let count = if opinion.kind == Kind::Counts { 3 } else { 1 };
            for (rank, candidate) in opinion.guess.candidates().take(count).enumerate() {
                let is_anothers =
                    rank > 0 && fresh.iter().any(|other| other.guess.best.token == candidate.token);
                if !is_anothers && exits.iter().all(|exit| exit.token != candidate.token) {
                    exits.push(Exit { token: candidate.token, ..exit_of(opinion, depth) });
                }
            }
        }
        let opinions: Vec<&Opinion> = self.rows[row].opinions.iter().collect();
        let (mut offers, mut evidence) = (Vec::new(), Vec::new());
        for exit in exits {
            let (mixed, seen) = mixer::chance(&opinions, exit.token, self.noise(row, exit.token));
            offers.push(Offer {
                exit,
                mixed,
                chance: self.account(exit.source).chances.chance(mixed),
            });
            evidence.extend(seen.map(|seen| (exit.token, seen)));
        }
        self.rows[row].evidence.extend(evidence);
        offers.into_iter().max_by(|a, b| a.chance.total_cmp(&b.chance))
    }

    fn claim_to_credit(&self, opinion: &Opinion, row: usize, depth: usize) -> Claim {
        if opinion.kind != Kind::Counts {
            return Claim::Network;
        }
        let alone = self.chance_by_lookup(row, opinion.guess.best.token);
        if alone > 0.5 && self.gain(alone, row, depth) > 0.0 {
            Claim::SureMatch
        } else {
            Claim::WeakMatch
        }
    }

    fn chance_by_lookup(&self, row: usize, token: u32) -> f32 {
        let counts = self.rows[row].opinions.iter().find(|opinion| opinion.kind == Kind::Counts);
        counts.map_or(0.0, |counts| mixer::chance(&[counts], token, self.noise(row, token)).0)
    }

    fn noise(&self, row: usize, token: u32) -> Noise {
        let temperature = if self.sampler.is_greedy() { 0.0 } else { self.sampler.temperature };
        Noise { temperature, bonus: self.sampler.noise(token, self.rows[row].position) }
    }

    /// The plain steps that a draft is expected to save.
    fn gain(&self, chance: f32, row: usize, depth: usize) -> f32 {
        // An inner exit sees only the hard tokens, which would otherwise each end a round.
        let worth = if depth == 0 { self.token_worth } else { self.inner_worth };
        self.chain * chance * worth - self.costs.of_draft(row, depth)
    }

    fn reason_not_to_probe(&mut self, exit: usize, row: usize) -> Option<Outcome> {
        if !self.weighs_costs() {
            return None;
        }
        let ExitPoint { kind, depth, .. } = self.accounts[exit].exit;
        let [worth, at_best] = match kind {
            Kind::Given | Kind::Counts => return None,
            Kind::Head => [self.gain(1.0, row, depth); 2],
            Kind::Model => [self.best_known_chance(row), 0.0]
                .map(|known| self.worth_of_another_opinion(row, depth, known)),
        };
        let account = &mut self.accounts[exit];
        let cost = account.probe_cost(self.costs.probes[exit], row);
        // Row 0 has the best odds, so a drafter that is hopeless there is paused outright.
        if account.is_in_debt() || (row == 0 && at_best <= cost) {
            account.pause();
        }
        let in_debt = account.is_in_debt().then_some(Outcome::Paused);
        (worth <= cost).then_some(Outcome::TooCostly).or(in_debt)
    }

    fn best_known_chance(&self, row: usize) -> f32 {
        let opinions: Vec<&Opinion> = self.rows[row].opinions.iter().collect();
        let chance = |token: u32| mixer::chance(&opinions, token, self.noise(row, token)).0;
        opinions.iter().map(|opinion| chance(opinion.guess.best.token)).fold(0.0, f32::max)
    }

    /// How much a usual guess is expected to add to a candidate whose chance is `known`.
    fn worth_of_another_opinion(&self, row: usize, depth: usize, known: f32) -> f32 {
        let so_far = self.gain(known, row, depth).max(0.0);
        let added =
            USUAL_CHANCES.map(|usual| (self.gain(usual.max(known), row, depth) - so_far).max(0.0));
        added.iter().sum::<f32>() / USUAL_CHANCES.len() as f32
    }

    fn ungated(&self, opinion: &Opinion, depth: usize) -> Option<Exit> {
        let is_sure = opinion.kind != Kind::Counts || opinion.guess.best.matched >= SURE_MATCH;
        (is_sure && self.passes_threshold(opinion)).then(|| exit_of(opinion, depth))
    }

    fn passes_threshold(&self, opinion: &Opinion) -> bool {
        match (&self.rule, opinion.source) {
            (Rule::Gated(thresholds) | Rule::Ungated(thresholds), Source::Head(head)) => opinion
                .guess
                .uncertainty
                .zip(thresholds[head])
                .is_some_and(|(score, limit)| score < limit),
            _ => true,
        }
    }

    /// What came of probing a head.
    fn decision(&self, head: usize, row: usize, draft: Option<Exit>) -> HeadDecision {
        let opinion =
            self.rows[row].opinions.iter().find(|opinion| opinion.source == Source::Head(head));
        let outcome = match (opinion, draft.map(|draft| self.kind_of(draft.source))) {
            (None, _) => Outcome::NoGuess,
            (_, Some(Kind::Head)) => Outcome::Drafted,
            (_, Some(Kind::Model)) => Outcome::DraftModelFirst,
            (_, Some(Kind::Counts | Kind::Given)) => Outcome::LookupFirst,
            (Some(opinion), None) if self.passes_threshold(opinion) => Outcome::TooUnlikely,
            _ => Outcome::OverThreshold,
        };
        let guess: Option<&Guess> = opinion.map(|opinion| &opinion.guess);
        HeadDecision {
            head,
            outcome,
            guess: guess.map(|guess| guess.best.token),
            uncertainty: guess.and_then(|guess| guess.uncertainty),
        }
    }

    /// How many tokens the full model has given or confirmed, an end token included.
    pub fn drawn(&self) -> usize {
        self.reply_cost.tokens
    }

    pub fn decisions_at(&self, row: usize) -> &[HeadDecision] {
        self.rows.get(row).map_or(&[], |row| &row.decisions)
    }

    fn kind_of(&self, source: Source) -> Kind {
        self.account(source).exit.kind
    }

    fn account(&self, source: Source) -> &Account {
        let account = self.accounts.iter().find(|account| account.exit.source == source);
        account.expect("only an exit of this policy is ever asked")
    }

    /// Takes the full model's token for a row whose context was true.
    pub fn learn(&mut self, row: usize, token: u32) {
        self.reply_cost.tokens += 1;
        let Some(row) = self.rows.get(row) else { return };
        for account in &mut self.accounts {
            let source = account.exit.source;
            for Opinion { guess, .. } in
                row.opinions.iter().filter(|opinion| opinion.source == source)
            {
                account.claims.record(guess.best.probability, guess.best.token == token);
            }
            for offer in row.offers.iter().filter(|offer| offer.exit.source == source) {
                account.chances.record(offer.mixed, offer.exit.token == token);
            }
            for (.., steps) in
                row.payoffs.iter().filter(|payoff| (payoff.0, payoff.1) == (source, token))
            {
                account.earn(*steps);
            }
        }
        if let Some(examples) = &mut self.examples {
            examples.extend(
                row.evidence
                    .iter()
                    .map(|&(own, evidence)| Example { evidence, right: own == token }),
            );
        }
    }
}

fn exit_of(opinion: &Opinion, depth: usize) -> Exit {
    let Guess { best, uncertainty, .. } = opinion.guess;
    Exit { token: best.token, source: opinion.source, depth, uncertainty }
}
