//! The round and the policy, over a scripted model whose logits depend on every cached state.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use proptest::prelude::*;

use super::policy::{Policy, Rule};
use super::round::{Decoder, Limit};
use super::{Costs, Exit, MAX_ROUND, Probe, Source, Step, StopReason, Target};
use crate::base::error::Result;
use crate::draft::lookup::lookup;
use crate::draft::{Candidate, ExitPoint, Guess, Kind};
use crate::sample::Sampler;
use crate::testing::seeded;

const LAYERS: usize = 8;
const END: u32 = 0;
const PROMPT: [u32; 3] = [1, 2, 3];
const CHEAP_ROWS: [f32; MAX_ROUND] =
    [1.0, 1.03, 1.06, 1.1, 1.2, 1.4, 1.7, 2.0, 2.3, 2.6, 2.9, 3.2, 3.5, 3.8, 4.1, 4.4];

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// A layer's output hashes its input with the layer's whole cache, so any slip changes the reply.
#[derive(Clone)]
struct Scripted {
    seed: u64,
    vocab: usize,
    sampler: Sampler,
    /// Overrides the model's choice for the first tokens of the reply.
    forced: Vec<u32>,
    exits: Vec<ExitPoint>,
    guesser: Guesser,
    costs: Costs,
    /// What the first probes' times are multiplied by.
    delays: Vec<f32>,
    cache: Vec<Vec<u64>>,
    /// State, position and depth.
    rows: Vec<(u64, usize, usize)>,
    /// Each layer run: its layer, position and input.
    work: Vec<(usize, usize, u64)>,
    /// In plain steps, by the cost table.
    time: f32,
}

#[derive(Clone, Debug)]
enum Guesser {
    /// Right this often, and claiming this probability.
    Rate(f32, f32),
    /// Sure of these tokens for the reply's positions.
    Says(Vec<u32>),
    NotANumber,
}

fn heads_at(depths: &[usize]) -> Vec<ExitPoint> {
    let exit = |(head, &depth)| ExitPoint {
        source: Source::Head(head),
        depth,
        probe_bytes: 0,
        kind: Kind::Head,
        starts_rounds: false,
    };
    depths.iter().enumerate().map(exit).collect()
}

impl Scripted {
    /// A draft model guesses as the heads do.
    fn with(mut self, source: Source, probe_cost: f32) -> Self {
        let (at, kind) = match source {
            Source::Lookup => (0, Kind::Counts),
            _ => (self.exits.len(), Kind::Model),
        };
        self.exits
            .insert(at, ExitPoint { source, depth: 0, probe_bytes: 0, kind, starts_rounds: false });
        self.costs.probes.insert(at, probe_cost);
        self
    }

    fn guess(&self, source: Source, context: &[u32]) -> Option<Guess> {
        let chance = |salt| (hash((context, source.head(), salt)) % 1000) as f32 / 1000.0;
        let (token, probability) = match &self.guesser {
            _ if source == Source::Lookup => return lookup(context),
            Guesser::Rate(rate, claim) => (
                (self.next_token(context) + u32::from(chance(0) >= *rate)) % self.vocab as u32,
                *claim,
            ),
            Guesser::Says(tokens) => (*tokens.get(context.len() - PROMPT.len())?, 1.0),
            Guesser::NotANumber => return None,
        };
        let uncertainty = source.head().map(|_| chance(1));
        Some(Guess { best: Candidate::new(token, probability), others: Vec::new(), uncertainty })
    }

    fn new(depths: &[usize], guesser: Guesser) -> Self {
        Self {
            seed: 0,
            vocab: 500,
            sampler: Sampler::GREEDY,
            forced: Vec::new(),
            exits: heads_at(depths),
            guesser,
            costs: Costs { rows: CHEAP_ROWS, layer: 0.11, probes: vec![0.015; depths.len()] },
            delays: Vec::new(),
            cache: vec![Vec::new(); LAYERS],
            rows: vec![(0, 0, 0); 16],
            work: Vec::new(),
            time: 0.0,
        }
    }

    fn layer(&self, cache: &mut Vec<u64>, state: u64) -> u64 {
        cache.push(hash((cache.last(), state)));
        hash((self.seed, cache.last()))
    }

    fn logits_of(&self, state: u64, position: usize) -> Vec<f32> {
        let mut logits: Vec<f32> =
            (0..self.vocab).map(|token| (hash((state, token)) % 4000) as f32 / 1000.0).collect();
        logits[END as usize] -= 1.5;
        if let Some(&token) = self.forced.get(position + 1 - PROMPT.len()) {
            logits[token as usize] = 100.0;
        }
        logits
    }

    /// Plain decoding with no cache: the oracle.
    fn next_token(&self, context: &[u32]) -> u32 {
        let mut cache = vec![Vec::new(); LAYERS];
        let states = context.iter().map(|&token| {
            cache.iter_mut().fold(token.into(), |state, cache| self.layer(cache, state))
        });
        let last = states.fold(0, |_, state| state);
        self.sampler.pick(&self.logits_of(last, context.len() - 1), context.len()).unwrap()
    }
}

impl Target for Scripted {
    fn layers(&self) -> usize {
        LAYERS
    }

    fn start_row(&mut self, row: usize, token: u32, position: usize) -> Result<()> {
        self.rows[row] = (token.into(), position, 0);
        Ok(())
    }

    fn run_layer(&mut self, layer: usize, rows: Range<usize>) -> Result<()> {
        self.time += self.costs.layer * self.costs.rows[rows.len() - 1];
        for row in rows {
            let (state, position, depth) = self.rows[row];
            let mut cache = std::mem::take(&mut self.cache[layer]);
            assert_eq!((depth, cache.len()), (layer, position));
            self.work.push((layer, position, hash((state, cache.last()))));
            self.rows[row] = (self.layer(&mut cache, state), position, depth + 1);
            self.cache[layer] = cache;
        }
        Ok(())
    }

    fn probe(&mut self, source: Source, row: usize, context: &[u32]) -> Result<Probe> {
        let exit = self.exits.iter().position(|exit| exit.source == source).unwrap();
        assert_eq!(
            (self.rows[row].1 + 1, self.rows[row].2),
            (context.len(), self.exits[exit].depth)
        );
        self.time += self.costs.probes[exit];
        Ok(Probe {
            catching_up: 0.0,
            guess: self.guess(source, context),
            cost: Some(self.costs.probes[exit] * self.delays.pop().unwrap_or(1.0)),
        })
    }

    fn draw(&mut self, rows: Range<usize>, first: usize) -> Result<Vec<Option<u32>>> {
        self.time += (1.0 - LAYERS as f32 * self.costs.layer) * self.costs.rows[rows.len() - 1];
        assert!(self.rows[rows.clone()].iter().all(|row| row.2 == LAYERS));
        let pick =
            |(&(state, own, _), position)| self.sampler.pick(&self.logits_of(state, own), position);
        Ok(self.rows[rows].iter().zip(first..).map(pick).collect())
    }

    fn keep(&mut self, rows: Range<usize>, length: usize) -> Result<()> {
        assert_eq!(self.rows[rows.end - 1].1 + 1, length);
        self.cache.iter_mut().for_each(|cache| cache.truncate(length));
        Ok(())
    }

    fn costs(&mut self, _: usize) -> Costs {
        self.costs.clone()
    }
}

struct Outcome {
    committed: Vec<(Exit, Option<Exit>)>,
    drafted: usize,
    reason: StopReason,
    model: Scripted,
    policy: Policy,
}

impl Outcome {
    fn tokens(&self) -> Vec<u32> {
        self.committed.iter().map(|(exit, _)| exit.token).collect()
    }

    fn speedup(&self) -> f32 {
        self.committed.len() as f32 / self.model.time
    }
}

/// `stop_token` stands in for a stop text.
fn decode(
    mut model: Scripted,
    rule: Rule,
    lookup: bool,
    limit: usize,
    stop_token: Option<u32>,
) -> Outcome {
    if lookup {
        model = model.with(Source::Lookup, 0.0);
    }
    (0..).zip(PROMPT).for_each(|(row, token)| model.start_row(row, token, row).unwrap());
    (0..LAYERS).for_each(|layer| model.run_layer(layer, 0..PROMPT.len()).unwrap());
    model.rows.swap(0, PROMPT.len() - 1);
    let mut decoder = Decoder {
        policy: Policy::new(rule, &model.exits, model.sampler),
        end_tokens: vec![END],
        tokens: PROMPT.to_vec(),
        limit: Limit { length: PROMPT.len() + limit, reason: StopReason::Length },
    };
    let (mut committed, mut drafted) = (Vec::new(), 0);
    let mut listener = |step| {
        match step {
            Step::Drafted(_) => drafted += 1,
            Step::Decided(_) => {}
            Step::Committed { exit, rejected } => {
                committed.push((exit, rejected));
                return Ok((Some(exit.token) == stop_token).then_some(StopReason::Stop));
            }
        }
        Ok(None)
    };
    let drawn = model.draw(0..1, PROMPT.len()).unwrap();
    let mut stopped = decoder.commit(&mut model, &[], &drawn, &mut listener).unwrap();
    while stopped.is_none() {
        stopped = decoder.round(&mut model, &mut listener).unwrap();
    }
    Outcome { committed, drafted, reason: stopped.unwrap(), model, policy: decoder.policy }
}

/// The model says `truth`, and one ungated head at depth 2 drafts `drafts`.
fn scripted(truth: &[u32], drafts: &[u32], limit: usize, stop_token: Option<u32>) -> Outcome {
    let model =
        Scripted { forced: truth.to_vec(), ..Scripted::new(&[2], Guesser::Says(drafts.to_vec())) };
    decode(model, Rule::Ungated(vec![Some(2.0)]), false, limit, stop_token)
}

fn sources(outcome: &Outcome) -> String {
    outcome
        .committed
        .iter()
        .map(|(exit, _)| if exit.source == Source::Full { 'F' } else { 'h' })
        .collect()
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn reply_is_plain_decodings_and_no_layer_runs_twice(
        (seed, vocab) in (any::<u64>(), 3..9usize),
        depths in proptest::sample::subsequence((0..=LAYERS).collect::<Vec<_>>(), 0..4),
        (rate, claim, threshold) in (0.0..1.2f32, 0.0..1.0f32, proptest::option::weighted(0.9, 0.0..1.3f32)),
        (rule, lookup, draft_model, row_cost) in (0..4, any::<bool>(), any::<bool>(), 0.0..0.4f32),
        (temperature, top_k, top_p) in (-1.0..1.5f32, 0..5usize, 0.3..1.3f32),
        (limit, stop_token) in (1..40usize, proptest::option::weighted(0.2, 1..9u32)),
    ) {
        let sampler = Sampler { temperature: temperature.max(0.0), top_k, top_p: top_p.min(1.0), seed };
        let mut model = Scripted { seed, vocab, sampler, ..Scripted::new(&depths, Guesser::Rate(rate, claim)) };
        model.costs.rows = std::array::from_fn(|extra| 1.0 + extra as f32 * row_cost);
        if draft_model {
            model = model.with(Source::DraftModel, 0.05);
        }
        let mut plain = PROMPT.to_vec();
        let reason = loop {
            match model.next_token(&plain) {
                END => break StopReason::Eos,
                token => plain.push(token),
            }
            if plain.last().copied() == stop_token {
                break StopReason::Stop;
            } else if plain.len() == PROMPT.len() + limit {
                break StopReason::Length;
            }
        };

        let thresholds = vec![threshold; depths.len()];
        let rule = [Rule::Never, Rule::Auto, Rule::Gated(thresholds.clone()), Rule::Ungated(thresholds)][rule as usize].clone();
        let outcome = decode(model, rule, lookup, limit, stop_token);
        prop_assert_eq!((&outcome.tokens()[..], outcome.reason), (&plain[PROMPT.len()..], reason));

        // Work on a rejected draft has another input than the kept token's, so it is no repeat.
        let mut work = outcome.model.work;
        prop_assert!(work.iter().all(|&(_, position, _)| position < PROMPT.len() + limit - 1));
        let count = work.len();
        work.sort_unstable();
        work.dedup();
        prop_assert_eq!(work.len(), count);
    }
}

#[test]
fn wrongly_drafted_end_token_is_rejected_and_the_reply_goes_on() {
    let outcome = scripted(&[5, 6, 7, 8], &[5, END, 7, 8], 4, None);
    assert_eq!(outcome.tokens(), [5, 6, 7, 8]);
    assert_eq!(outcome.committed[1].1.map(|draft| draft.token), Some(END));
}

#[test]
fn drafts_before_the_true_end_token_are_kept() {
    for last_draft in [END, 9] {
        let outcome = scripted(&[5, 6, 7, END], &[5, 6, 7, last_draft, 9], 20, None);
        assert_eq!(
            (outcome.tokens(), sources(&outcome), outcome.reason),
            (vec![5, 6, 7], "Fhh".into(), StopReason::Eos)
        );
    }
}

#[test]
fn rejected_draft_yields_no_extra_token() {
    // The draft after the wrong one names the right token, but was made in a wrong context.
    let outcome = scripted(&[5, 6, 7, 8, 9, END], &[5, 6, 99, 8], 20, None);
    assert_eq!((outcome.tokens(), sources(&outcome)), (vec![5, 6, 7, 8, 9], "FhFhF".into()));
    assert_eq!(outcome.drafted, 4);
}

#[test]
fn limits_cut_inside_accepted_drafts() {
    let reply = [5, 6, 7, 8, 9, 10];
    let stopped = scripted(&reply, &reply, 20, Some(7));
    assert_eq!((stopped.tokens(), stopped.reason), (vec![5, 6, 7], StopReason::Stop));
    let full = scripted(&reply, &reply, 4, None);
    assert_eq!((sources(&full), full.reason), ("FhhF".into(), StopReason::Length));
}

#[test]
fn ungated_round_holds_five_tokens() {
    let reply: Vec<u32> = (5..16).collect();
    assert_eq!(sources(&scripted(&reply, &reply, 11, None)), "FhhhhFhhhhF");
}

#[test]
fn auto_gains_from_a_fair_head_even_one_that_misjudges_itself() {
    for claim in [0.15, 0.5, 0.99] {
        let outcome =
            decode(Scripted::new(&[0], Guesser::Rate(0.5, claim)), Rule::Auto, false, 200, None);
        assert!(outcome.speedup() > 1.45, "{claim}: {}", outcome.speedup());
    }
}

#[test]
fn auto_stops_probing_useless_heads() {
    for guesser in [Guesser::Rate(0.0, 0.01), Guesser::Rate(0.0, 0.99), Guesser::NotANumber] {
        let outcome =
            decode(Scripted::new(&[0, 4, 6], guesser.clone()), Rule::Auto, false, 400, None);
        assert!(outcome.speedup() > 0.97, "{guesser:?}: {}", outcome.speedup());
        assert!(
            outcome.policy.accounts.iter().all(|head| head.paused > head.probes),
            "{guesser:?}"
        );
    }
}

#[test]
fn gate_drafts_nothing_where_rows_are_dear() {
    let mut model = Scripted::new(&[0], Guesser::Rate(0.6, 0.6));
    model.costs.rows = std::array::from_fn(|extra| 1.0 + extra as f32 * 0.9);
    let Outcome { drafted, policy, .. } = decode(model, Rule::Auto, false, 100, None);
    // The last round has no room for a draft, so no head is passed over in it.
    assert_eq!((drafted, policy.costly_rounds, policy.accounts[0].paused), (0, 99, 98));
}

#[test]
fn interrupted_probes_do_not_switch_the_draft_model_off() {
    for slow_probes in [1, 2, 6] {
        let model = Scripted::new(&[], Guesser::Rate(0.65, 0.65)).with(Source::DraftModel, 0.1);
        let model = Scripted { delays: vec![30.0; slow_probes], ..model };
        let speedup = decode(model, Rule::Auto, true, 128, None).speedup();
        assert!(speedup > 1.25, "{slow_probes}: {speedup}");
    }
}

#[test]
fn at_a_level_a_head_is_paused_only_if_it_loses_over_two_percent() {
    let run = |probe_cost| {
        let mut model = Scripted::new(&[2], Guesser::Rate(0.5, 0.5));
        model.costs.probes = vec![probe_cost];
        decode(model, Rule::Gated(vec![None]), false, 300, None)
    };
    assert_eq!(run(0.015).policy.accounts[0].paused, 0);
    let dear = run(0.3);
    assert!(dear.speedup() > 0.97 && (10..40).contains(&dear.policy.accounts[0].probes));
}

#[test]
fn a_sure_deep_head_exits_at_a_level_or_alone_but_not_beside_others_on_auto() {
    let exits = |rule, lookup| {
        let mut model = Scripted::new(&[7], Guesser::Rate(1.0, 0.99));
        model.costs.layer = 0.12;
        decode(model, rule, lookup, 50, None).policy.accounts.last().unwrap().drafted
    };
    assert!(exits(Rule::Gated(vec![Some(2.0)]), true) > 20 && exits(Rule::Auto, false) > 20);
    assert_eq!(exits(Rule::Auto, true), 0);
}

#[test]
fn head_exits_only_strictly_under_its_threshold() {
    let exits = |threshold| {
        let guess =
            Guess { best: Candidate::new(7, 1.0), others: Vec::new(), uncertainty: Some(0.5) };
        let probe = |_| Ok(Probe { catching_up: 0.0, guess: Some(guess.clone()), cost: None });
        let mut policy =
            Policy::new(Rule::Ungated(vec![threshold]), &heads_at(&[2]), Sampler::GREEDY);
        policy.draft(0, 2, PROMPT.len(), probe).unwrap().is_some()
    };
    assert_eq!([Some(0.51), Some(0.5), None].map(exits), [true, false, false]);
}

fn with_draft_model(depths: &[usize], guesser: Guesser, tokens: usize) -> Outcome {
    let model = Scripted::new(depths, guesser).with(Source::DraftModel, 0.05);
    decode(model, Rule::Auto, true, tokens, None)
}

#[test]
fn a_fair_draft_model_pays_and_a_useless_one_costs_under_three_percent() {
    assert!(with_draft_model(&[], Guesser::Rate(0.65, 0.65), 128).speedup() > 1.7);
    for guesser in [Guesser::Rate(0.0, 0.01), Guesser::Rate(0.0, 0.99), Guesser::NotANumber] {
        let outcome = with_draft_model(&[], guesser.clone(), 128);
        assert!(outcome.speedup() > 0.97, "{guesser:?}: {}", outcome.speedup());
    }
}

#[test]
fn copying_fills_a_round_to_sixteen_rows_and_spares_the_draft_model() {
    let forced: Vec<u32> = (5..45).cycle().take(200).collect();
    let mut model = Scripted { forced, ..Scripted::new(&[], Guesser::Rate(0.5, 0.5)) };
    model.costs.rows = std::array::from_fn(|extra| 1.0 + 0.05 * extra as f32);
    let outcome = decode(model.with(Source::DraftModel, 0.05), Rule::Auto, true, 200, None);
    assert!(sources(&outcome).contains(&"h".repeat(MAX_ROUND - 1)));
    assert!(outcome.policy.accounts[1].probes < 90);
}
