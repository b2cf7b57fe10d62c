//! Exit heads of any kind, with their thresholds.

use std::borrow::Cow;

use super::calibration::Calibration;
use super::store::HeadsSet;
use super::{Candidate, Drafter, ExitPoint, Guess, KeptRows, Kind, ProbeInput, Source, Taps};
use crate::base::error::Result;
use crate::base::isa::Isa;
use crate::base::math;
use crate::model::Model;
use crate::sample::top;

const MOST_CANDIDATES: usize = 4;

/// The networks of one set of heads.
pub(in crate::draft) trait HeadNetworks: Send + Sync {
    /// Absent if the head cannot read this position.
    fn score(&mut self, head: usize, seen: &ProbeInput) -> Result<Option<Scores<'_>>>;

    fn probe_bytes(&self, head: usize) -> u64;

    /// Whether they read the last verified position's states, through [`Heads::restart`].
    fn read_verified_states(&self) -> bool {
        false
    }

    fn restart(&mut self, _sequence: usize, _states: &[f32]) {}

    /// The depths that they read of the verified tokens, if they keep a context of their own. Only such
    /// heads have the three methods that follow.
    fn layers_read(&self) -> &[usize] {
        &[]
    }

    fn taps(&self, _model: &Model) -> Option<Taps> {
        None
    }

    fn observe(&mut self, _kept: &KeptRows) -> Result<()> {
        Ok(())
    }

    /// How much of a text in sequence 0 they need not be shown again.
    fn known_length(&self, text: &[u32]) -> usize {
        text.len()
    }

    /// Whether they score fewer tokens when [`ProbeInput::may_shortlist`] allows it.
    fn have_automatic_shortlist(&self) -> bool {
        false
    }

    /// Whether their thresholds are for a whole vocabulary matrix.
    fn read_whole_vocabulary(&self) -> bool {
        false
    }

    /// A copy of whole-vocabulary heads that scores only these tokens.
    fn restricted(&self, _tokens: &[u32], _model: &Model) -> Result<Option<Box<dyn HeadNetworks>>> {
        Ok(None)
    }
}

/// A head's candidates and their logits. One logit more stands for "none of these".
pub struct Scores<'a> {
    pub tokens: Cow<'a, [u32]>,
    pub logits: Vec<f32>,
    /// The chance that its draft is kept, if it says so apart from its logits.
    pub confidence: Option<f32>,
}

impl<'a> Scores<'a> {
    pub fn new(tokens: impl Into<Cow<'a, [u32]>>, logits: Vec<f32>) -> Self {
        Self { tokens: tokens.into(), logits, confidence: None }
    }
}

#[derive(Default)]
pub struct Heads {
    depths: Vec<usize>,
    calibration: Calibration,
    networks: Option<Box<dyn HeadNetworks>>,
    set: HeadsSet,
}

impl Heads {
    pub(super) fn new(
        depths: Vec<usize>,
        calibration: Calibration,
        networks: impl HeadNetworks + 'static,
    ) -> Self {
        Self { depths, calibration, networks: Some(Box::new(networks)), set: HeadsSet::None }
    }

    pub(super) fn of_set(self, set: HeadsSet) -> Self {
        Self { set, ..self }
    }

    pub fn set(&self) -> &HeadsSet {
        &self.set
    }

    /// How many layers have run when each head reads, rising.
    pub fn depths(&self) -> &[usize] {
        &self.depths
    }

    /// The depths at which a head reads a layer's output, which is all but 0.
    pub fn inner_depths(&self) -> Vec<usize> {
        self.depths.iter().copied().filter(|&depth| depth > 0).collect()
    }

    /// The depths that makers' heads read of the verified tokens. Empty for any others.
    pub fn layers_read(&self) -> &[usize] {
        self.networks.as_ref().map_or(&[], |networks| networks.layers_read())
    }

    /// How much of a text in sequence 0 they need not be shown again.
    pub fn known_length(&self, text: &[u32]) -> usize {
        self.networks.as_ref().map_or(text.len(), |networks| networks.known_length(text))
    }

    pub fn calibration(&self) -> &Calibration {
        &self.calibration
    }

    pub fn set_calibration(&mut self, calibration: Calibration) {
        self.calibration = calibration;
    }

    pub fn have_automatic_shortlist(&self) -> bool {
        self.networks.as_ref().is_some_and(|networks| networks.have_automatic_shortlist())
    }

    pub fn read_whole_vocabulary(&self) -> bool {
        self.networks.as_ref().is_some_and(|networks| networks.read_whole_vocabulary())
    }

    /// A copy on a shortlist, if these heads score the whole vocabulary. It needs thresholds of its own.
    pub fn restricted(&self, shortlist: Vec<u32>, model: &Model) -> Result<Option<Self>> {
        let Some(networks) = &self.networks else { return Ok(None) };
        Ok(networks.restricted(&shortlist, model)?.map(|networks| Self {
            set: self.set.clone(),
            depths: self.depths.clone(),
            calibration: Calibration { shortlist, ..self.calibration.clone() },
            networks: Some(networks),
        }))
    }

    /// The inner depths that they read of the last verified position, if they read it at all.
    pub fn verified_taps(&self) -> Option<Vec<usize>> {
        let reads = self.networks.as_ref().is_some_and(|networks| networks.read_verified_states());
        reads.then(|| self.inner_depths())
    }

    /// Takes the [`Model::states`] of a sequence's last verified position, at those taps.
    pub fn restart(&mut self, sequence: usize, states: &[f32]) {
        if let Some(networks) = &mut self.networks {
            networks.restart(sequence, states);
        }
    }

    pub fn score(&mut self, head: usize, seen: &ProbeInput) -> Result<Option<Scores<'_>>> {
        self.networks.as_mut().map_or(Ok(None), |networks| networks.score(head, seen))
    }
}

impl Drafter for Heads {
    fn exits(&self) -> Vec<ExitPoint> {
        let Some(networks) = &self.networks else { return Vec::new() };
        let exit = |(head, &depth)| ExitPoint {
            source: Source::Head(head),
            depth,
            probe_bytes: networks.probe_bytes(head),
            kind: Kind::Head,
            starts_rounds: !networks.layers_read().is_empty(),
        };
        self.depths.iter().enumerate().map(exit).collect()
    }

    fn taps(&self, model: &Model) -> Taps {
        let own = self.networks.as_ref().and_then(|networks| networks.taps(model));
        own.unwrap_or_else(|| Taps {
            depths: self.verified_taps().unwrap_or_default(),
            of_whole_prompt: false,
        })
    }

    fn observe(&mut self, kept: &KeptRows) -> Result<()> {
        if let Some(taps) = self.verified_taps().filter(|_| !kept.is_mid_prompt) {
            self.restart(kept.sequence, &kept.model.states(kept.rows.end - 1, &taps)?);
        }
        self.networks.as_mut().map_or(Ok(()), |networks| networks.observe(kept))
    }

    /// A head that cannot read the state, or whose logits are not numbers, has no guess.
    fn probe(&mut self, source: Source, seen: &ProbeInput) -> Result<Option<Guess>> {
        let Some(head) = source.head() else { return Ok(None) };
        let metric = self.calibration.metric;
        let Some(Scores { tokens, mut logits, confidence }) = self.score(head, seen)? else {
            return Ok(None);
        };
        Ok(Isa::best().vectorise(
            #[inline(always)]
            || {
                // Linear heads have no "none of these", and their thresholds are for logits without noise.
                let plain = (logits.len() == tokens.len())
                    .then(|| math::entropy_and_top_probability(&logits));
                seen.sampler.perturb(tokens.iter().copied(), &mut logits, seen.context.len());
                let (_, total) = math::exponentiate(&mut logits);
                let best = top(&logits[..tokens.len()], MOST_CANDIDATES).into_iter();
                let candidates = best
                    .map(|(index, weight)| Candidate::new(tokens[index as usize], weight / total));
                let guess = Guess::among(candidates.collect())?;
                if let Some(chance) = confidence.filter(|chance| chance.is_finite()) {
                    return Some(Guess {
                        uncertainty: Some(1.0 - chance),
                        ..guess.with_chance(chance)
                    });
                }
                let doubt = 1.0 - guess.best.probability;
                let uncertainty = plain.map_or(doubt, |(entropy, top)| metric.of(entropy, top));
                Some(Guess { uncertainty: Some(uncertainty), ..guess })
            },
        ))
    }
}

#[test]
fn metrics_are_entropy_in_nats_and_the_top_probability() {
    use crate::draft::calibration::Metric;
    let (entropy, top) =
        math::entropy_and_top_probability(&[0.5f32, 0.25, 0.25].map(|p| p.ln() + 7.0));
    let values =
        [Metric::Entropy, Metric::Confidence, Metric::Doubt].map(|metric| metric.of(entropy, top));
    crate::testing::assert_close(&values, &[1.5 * std::f32::consts::LN_2, -0.5, 0.5], 1e-5);
}
