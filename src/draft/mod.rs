//! Where drafts come from. Each source is a [`Drafter`], and any number may stand at one depth.

pub mod calibration;
pub mod compact;
mod heads;
pub mod linear;
pub mod lookup;
pub mod makers;
pub mod model;
mod prediction;
mod source;
pub mod store;
pub mod walk;

use std::ops::Range;

pub use self::heads::{Heads, Scores};
use self::lookup::Lookup;
use self::prediction::Predictions;
pub use self::source::{Mark, Source};
use crate::base::error::Result;
use crate::base::watch::Watch;
use crate::model::Model;
use crate::sample::Sampler;
use crate::text::EncodedPrompt;

/// Guesses the next token for much less than the full model costs. A guess can change how fast the
/// reply comes, and never what it says.
pub trait Drafter: Send + Sync {
    /// Where it can be asked. A set of heads has one exit for each head.
    fn exits(&self) -> Vec<ExitPoint>;

    /// Absent if it has no guess here.
    fn probe(&mut self, source: Source, seen: &ProbeInput) -> Result<Option<Guess>>;

    /// Which hidden states it reads when it is shown rows.
    fn taps(&self, _model: &Model) -> Taps {
        Taps::default()
    }

    /// Shows it the rows that a step has added to a sequence for good, a prompt's as well as a reply's.
    fn observe(&mut self, _kept: &KeptRows) -> Result<()> {
        Ok(())
    }

    /// Makes room for this many sequences at once.
    fn resize(&mut self, _sequences: usize) {}

    /// A sequence starts a new reply.
    fn begin(&mut self, _sequence: usize, _prompt: &EncodedPrompt, _reuse_cache: bool) {}

    /// What [`Drafter::catch_up`] would cost, counted in probes.
    fn backlog(&self, _sequence: usize, _context_length: usize) -> f32 {
        0.0
    }

    /// Reads what it has not seen of the context, if it keeps a state of its own.
    fn catch_up(&mut self, _sequence: usize, _context: &[u32], _watch: &Watch) -> Result<()> {
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ExitPoint {
    pub source: Source,
    /// The layers that have run when it is asked.
    pub depth: usize,
    /// About how many bytes a probe reads, which is the first estimate of its cost.
    pub probe_bytes: u64,
    pub kind: Kind,
    /// Its first probe of a round reads the verified tokens, and may cost far more than the others.
    pub starts_rounds: bool,
}

/// What a drafter's guesses rest on. This is all that the policy knows of it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// They come with the request, so they cost nothing, and a sure one needs no second opinion.
    Given,
    /// Counts of matches in the text, which cost nothing and back several candidates.
    Counts,
    /// A small network that reads the model's states. It has a threshold for each accuracy level.
    Head,
    /// A network with a context of its own, which is asked only where its opinion could add enough.
    Model,
}

#[derive(Clone, Debug, Default)]
pub struct Taps {
    /// The inner depths. The final state is always there.
    pub depths: Vec<usize>,
    /// Without this, only the last row of a prompt has its states, which makes prefill cheaper.
    pub of_whole_prompt: bool,
}

pub struct KeptRows<'a> {
    pub model: &'a Model,
    pub sequence: usize,
    /// The model's rows, in order, which follow those that it was last shown or that were reused.
    pub rows: Range<usize>,
    /// Whether more of the prompt is to come.
    pub is_mid_prompt: bool,
}

/// What a drafter may look at.
#[derive(Clone, Copy)]
pub struct ProbeInput<'a> {
    pub model: &'a Model,
    pub sequence: usize,
    /// How many drafts the token stands on.
    pub drafts: usize,
    /// Ends with the token.
    pub context: &'a [u32],
    /// The token's hidden state at the drafter's depth. It may be empty at depth 0.
    pub state: &'a [f32],
    pub sampler: &'a Sampler,
    /// Whether a whole-vocabulary head may score just its likely tokens. The paper's method, the
    /// lens and calibration need all of them.
    pub may_shortlist: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Guess {
    pub best: Candidate,
    /// Likeliest first.
    pub others: Vec<Candidate>,
    /// In the calibration's metric: what a head's threshold is compared with.
    pub uncertainty: Option<f32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Candidate {
    pub token: u32,
    /// The drafter's own belief in it.
    pub probability: f32,
    /// From lookup: the most of the latest tokens that it has followed before.
    pub matched: usize,
    /// From lookup: how often it has followed the latest token.
    pub occurrences: usize,
}

/// All of a model's drafters.
pub struct Drafters {
    pub heads: Heads,
    others: Vec<Box<dyn Drafter>>,
}

impl Candidate {
    pub fn new(token: u32, probability: f32) -> Self {
        Self { token, probability, ..Self::default() }
    }

    /// A rough chance for one of lookup's candidates, which grows with the length of its match.
    pub fn chance_by_counts(&self) -> f32 {
        self.probability * self.matched as f32 / (self.matched as f32 + 2.5)
    }
}

impl Guess {
    /// Absent if no candidate has a probability.
    pub fn among(mut candidates: Vec<Candidate>) -> Option<Self> {
        candidates.retain(|candidate| candidate.probability.is_finite());
        candidates.sort_by(|a, b| b.probability.total_cmp(&a.probability));
        let (&best, others) = candidates.split_first()?;
        Some(Self { best, others: others.to_vec(), uncertainty: None })
    }

    /// Multiplies each candidate's odds by a weight. Those with a weight of 0 are dropped.
    pub fn reweighted(self, mut weight: impl FnMut(u32) -> f32) -> Option<Self> {
        let listed: f32 = self.candidates().map(|candidate| candidate.probability).sum();
        let weighted = self.candidates().map(|candidate| Candidate {
            probability: candidate.probability * weight(candidate.token),
            ..*candidate
        });
        let mut kept: Vec<Candidate> = weighted.filter(|own| own.probability > 0.0).collect();
        let total = (1.0 - listed).max(0.0) + kept.iter().map(|own| own.probability).sum::<f32>();
        kept.iter_mut().for_each(|candidate| candidate.probability /= total);
        Some(Self { uncertainty: self.uncertainty, ..Self::among(kept)? })
    }

    /// Gives the best candidate this probability. The others share the rest as before, and stay behind it.
    fn with_chance(mut self, chance: f32) -> Self {
        let factor = (1.0 - chance) / (1.0 - self.best.probability).max(f32::EPSILON);
        for other in &mut self.others {
            other.probability = (other.probability * factor).min(chance);
        }
        self.best.probability = chance;
        self
    }

    pub fn candidates(&self) -> impl Iterator<Item = &Candidate> {
        std::iter::once(&self.best).chain(&self.others)
    }
}

impl Default for Drafters {
    fn default() -> Self {
        Self {
            heads: Heads::default(),
            others: vec![Box::new(Predictions::default()), Box::new(Lookup)],
        }
    }
}

impl Drafters {
    pub fn add(&mut self, drafter: impl Drafter + 'static) {
        self.others.push(Box::new(drafter));
    }

    pub fn resize(&mut self, sequences: usize) {
        self.others.iter_mut().for_each(|drafter| drafter.resize(sequences));
    }

    /// The cheapest come first, so that a dear one can be spared when they are sure.
    pub fn exits(&self) -> Vec<ExitPoint> {
        let mut exits = self.heads.exits();
        exits.extend(self.others.iter().flat_map(|drafter| drafter.exits()));
        exits.sort_by_key(|exit| (exit.depth, exit.probe_bytes));
        exits
    }

    pub fn of(&mut self, source: Source) -> &mut dyn Drafter {
        let has_it = |drafter: &&mut Box<dyn Drafter>| {
            drafter.exits().iter().any(|exit| exit.source == source)
        };
        match self.others.iter_mut().find(has_it) {
            Some(drafter) => &mut **drafter,
            None => &mut self.heads,
        }
    }

    /// Each drafter that has one of these exits.
    pub fn behind(&mut self, exits: &[ExitPoint]) -> impl Iterator<Item = &mut dyn Drafter> {
        let others = self.others.iter_mut().map(|drafter| &mut **drafter as &mut dyn Drafter);
        let all = std::iter::once(&mut self.heads as &mut dyn Drafter).chain(others);
        all.filter(|drafter| drafter.exits().iter().any(|exit| exits.contains(exit)))
    }
}
