//! One chance for a candidate token, from every drafter's opinion together.
//!
//! The heads and the draft model are pooled into one probability. A plain formula joins that with
//! lookup's counts, and a tiny network corrects the formula's log-odds. The network knows nothing
//! of any model or vocabulary, so one set of weights serves them all. `train::mixer` fits it.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::base::math::{dot, sigmoid};
use crate::draft::{Candidate, Guess, Kind, Source};

pub const FEATURES: usize = 16;

static WEIGHTS: LazyLock<Weights> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../assets/mixer.json"))
        .expect("the bundled mixer is whole")
});

/// One hidden layer with ReLU.
#[derive(Serialize, Deserialize)]
pub struct Weights {
    pub units: Vec<Unit>,
    pub bias: f32,
}

#[derive(Serialize, Deserialize)]
pub struct Unit {
    pub inputs: [f32; FEATURES],
    pub bias: f32,
    pub output: f32,
}

/// What one drafter said of a row.
pub struct Opinion {
    pub source: Source,
    pub kind: Kind,
    pub guess: Guess,
    /// What its probabilities are multiplied by, given its record in this reply.
    pub trust: f32,
}

/// All that is known of one candidate. The first feature is the formula's log-odds.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Evidence(pub [f32; FEATURES]);

/// A candidate whose fate became known, for fitting.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Example {
    pub evidence: Evidence,
    pub right: bool,
}

/// How sampling bears on a candidate.
#[derive(Clone, Copy)]
pub struct Noise {
    pub temperature: f32,
    /// What the full model will add to this token's logit.
    pub bonus: f32,
}

impl Opinion {
    fn of(&self, token: u32) -> Candidate {
        self.guess
            .candidates()
            .find(|candidate| candidate.token == token)
            .copied()
            .unwrap_or_default()
    }

    fn belief_in(&self, token: u32) -> f32 {
        (self.of(token).probability * self.trust).min(1.0)
    }
}

/// A drafter that is surer of its own best guess counts for more.
fn pooled(networks: &[&Opinion], token: u32) -> f32 {
    let weight = |opinion: &Opinion| opinion.belief_in(opinion.guess.best.token) + f32::EPSILON;
    let total: f32 = networks.iter().map(|opinion| weight(opinion)).sum();
    networks.iter().map(|opinion| weight(opinion) / total * opinion.belief_in(token)).sum()
}

/// The chance that the full model's token is this one, and the evidence if the network weighed it.
pub fn chance(opinions: &[&Opinion], token: u32, noise: Noise) -> (f32, Option<Evidence>) {
    let (counts, networks): (Vec<&Opinion>, Vec<&Opinion>) =
        opinions.iter().partition(|opinion| opinion.kind == Kind::Counts);
    let belief = pooled(&networks, token);
    let Some(counts) = counts.first() else { return (belief, None) };

    let rivals = networks
        .iter()
        .flat_map(|opinion| opinion.guess.candidates())
        .filter(|rival| rival.token != token);
    let rival_belief = rivals.map(|rival| pooled(&networks, rival.token)).fold(0.0, f32::max);
    let own = counts.of(token);
    let others = || counts.guess.candidates().filter(|rival| rival.token != token);
    let by_counts = own.chance_by_counts();
    let formula = match networks.len() {
        0 => by_counts,
        _ => belief + 0.5 * by_counts * (1.0 - belief) * (1.0 - rival_belief),
    };
    let formula = formula.clamp(0.002, 0.998);
    let log = |count: usize| (count as f32).ln_1p() / 3.0;
    let has =
        |wanted: fn(Kind) -> bool| f32::from(networks.iter().any(|opinion| wanted(opinion.kind)));
    let evidence = Evidence([
        (formula / (1.0 - formula)).ln(),
        has(|kind| kind == Kind::Head),
        has(|kind| kind != Kind::Head),
        belief,
        (belief * 500.0).ln_1p() / 6.0,
        rival_belief,
        networks.iter().map(|opinion| opinion.trust).fold(1.0, f32::min),
        own.probability,
        log(own.matched),
        f32::from(own.matched >= 2),
        log(own.occurrences),
        log(others().map(|rival| rival.matched).max().unwrap_or(0)),
        log(others().map(|rival| rival.occurrences).sum()),
        f32::from(own.matched > 0),
        noise.temperature.min(1.5),
        (noise.bonus / 2.0).clamp(-2.0, 3.0),
    ]);
    (WEIGHTS.chance(&evidence), Some(evidence))
}

impl Weights {
    pub fn chance(&self, Evidence(features): &Evidence) -> f32 {
        let units = self
            .units
            .iter()
            .map(|unit| unit.output * (dot(&unit.inputs, features) + unit.bias).max(0.0));
        sigmoid(features[0] + self.bias + units.sum::<f32>())
    }
}
