//! Where drafts come from: heads on inner layers, and lookup in the text so far.

pub mod bundled;
pub mod compact;
pub mod lookup;
mod published;
pub mod shortlist;

use std::path::Path;

use self::compact::CompactHeads;
use self::published::PublishedHeads;
use crate::backend::cpu::{Processor, math};
use crate::error::{Error, IoContext, Result, refuse};
use crate::format::calibration::{Calibration, Metric};
use crate::format::compact::{self as compact_format, CompactFile};
use crate::format::config::Architecture;
use crate::format::published::{self as published_format, PublishedConfig};
use crate::model::Model;
use crate::model::sampling::{Sampler, argmax};

/// A head's best guess at the next token.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Guess {
    pub token: u32,
    /// The head's own belief in it.
    pub probability: f32,
    /// In the calibration's metric: what is compared with a threshold.
    pub uncertainty: f32,
}

/// Which model is loaded, for telling whether heads belong to it.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The Hub id, or the folder's name.
    pub name: String,
    pub from_hub: bool,
    pub fingerprint: String,
}

#[derive(Default)]
pub struct Heads {
    /// How many layers have run when each head reads, rising.
    pub depths: Vec<usize>,
    pub calibration: Calibration,
    kind: Option<Kind>,
}

enum Kind {
    Published(PublishedHeads),
    Compact(Box<CompactHeads>),
}

impl Heads {
    pub fn load(
        folder: &Path,
        identity: &Identity,
        model: &Model,
        processor: &Processor,
    ) -> Result<Self> {
        let compact_path = folder.join(compact_format::FILE);
        if compact_path.exists() {
            let bytes = std::fs::read(&compact_path).reading(&compact_path)?;
            return Self::from_compact(
                &CompactFile::parse(&bytes, &compact_path)?,
                identity,
                model,
                processor,
            );
        }
        if !folder.join(published_format::WEIGHTS_FILE).exists() {
            let (compact, published) = (compact_format::FILE, published_format::WEIGHTS_FILE);
            let problem =
                format!("it holds neither {compact} nor {published}. Give a folder of heads.");
            return Err(Error::file(folder, problem));
        }
        let config = PublishedConfig::read(folder)?;
        if !published_heads_fit(&config, identity, model) {
            return mismatch(&config.model_name, identity);
        }
        let depths = config.depths();
        let calibration = Calibration::read(folder, depths.len())?;
        let heads = PublishedHeads::load(folder, depths.len(), model.config(), processor)?;
        let shortlist = calibration.shortlist.clone();
        let mut heads = Self { depths, calibration, kind: Some(Kind::Published(heads)) };
        if !shortlist.is_empty() {
            heads.restrict(shortlist)?;
        }
        Ok(heads)
    }

    /// Whether a probe reads a whole vocabulary matrix, and so costs as much as several layers.
    pub fn read_whole_vocabulary(&self) -> bool {
        matches!(self.kind, Some(Kind::Published(_))) && self.calibration.shortlist.is_empty()
    }

    /// Puts published heads on a shortlist, for which they need thresholds of their own.
    pub fn restrict(&mut self, shortlist: Vec<u32>) -> Result<()> {
        if let Some(Kind::Published(heads)) = &mut self.kind {
            heads.restrict(&shortlist)?;
            self.calibration.shortlist = shortlist;
        }
        Ok(())
    }

    pub fn from_compact(
        file: &CompactFile,
        identity: &Identity,
        model: &Model,
        processor: &Processor,
    ) -> Result<Self> {
        if file.card.fingerprint != identity.fingerprint {
            return mismatch(&file.card.base_model, identity);
        }
        let depths: Vec<usize> = file.card.heads.iter().map(|head| head.depth).collect();
        if !depths.is_sorted_by(|a, b| a < b) || depths.last() >= Some(&model.config().layers) {
            return Err(file.damaged("its depths are not rising layers of the model"));
        }
        let calibration = Calibration::from_stored(&file.card.calibration, depths.len())
            .map_err(|problem| file.damaged(&problem))?;
        let heads = CompactHeads::load(file, model, processor)?;
        Ok(Self { depths, calibration, kind: Some(Kind::Compact(Box::new(heads))) })
    }

    /// The depths whose states the heads want from each verified position.
    pub fn taps(&self) -> Vec<usize> {
        let is_compact = matches!(self.kind, Some(Kind::Compact(_)));
        self.depths.iter().copied().filter(|&depth| is_compact && depth > 0).collect()
    }

    /// Starts a chain of drafts after a verified position, given its [`Model::states`].
    pub fn restart_chain(&mut self, states: &[f32]) {
        if let Some(Kind::Compact(heads)) = &mut self.kind {
            heads.restart_chain(states);
        }
    }

    /// Reads one row of a round. `context` ends with that row's token. A head that cannot read the
    /// row, or whose logits are not numbers, has no guess.
    pub fn probe(&mut self, head: usize, probe: &Probe) -> Option<Guess> {
        match self.kind.as_mut()? {
            Kind::Published(heads) => heads.probe(head, probe, self.calibration.metric),
            Kind::Compact(heads) => heads.probe(head, probe),
        }
    }
}

/// What a head may look at.
pub struct Probe<'a> {
    pub model: &'a Model,
    /// The row's place in its round: how many drafts it stands on.
    pub row: usize,
    pub hidden: &'a [f32],
    pub context: &'a [u32],
    pub sampler: &'a Sampler,
}

/// Published heads carry no fingerprint, only a shape and a name. A folder can be called anything,
/// so for one only a name from the other model family counts against the heads.
fn published_heads_fit(heads: &PublishedConfig, identity: &Identity, model: &Model) -> bool {
    let config = model.config();
    let short =
        |name: &str| name.trim_end_matches('/').rsplit('/').next().unwrap_or(name).to_lowercase();
    let other_family = match config.architecture {
        Architecture::Llama => "qwen",
        Architecture::Qwen3 => "llama",
    };
    let (wanted, loaded) = (short(&heads.model_name), short(&identity.name));
    (heads.hidden_size, heads.vocab_size, heads.num_hidden_layers)
        == (config.hidden_size, config.vocab_size, config.layers)
        && (wanted == loaded || !(identity.from_hub || wanted.contains(other_family)))
}

fn mismatch<T>(base_model: &str, identity: &Identity) -> Result<T> {
    refuse!(
        "these heads were made for {base_model}, not for the weights of {}. Use that model, pass \
         --heads none, or make new heads with `dssd train`.",
        identity.name
    )
}

/// The best of the first `candidates` logits, and its share of the softmax over all of them.
fn best_of(logits: &mut [f32], candidates: usize, processor: &Processor) -> Option<(usize, f32)> {
    processor.isa.vectorise(
        #[inline(always)]
        || {
            let best = argmax(&logits[..candidates])?;
            let (_, total) = math::exponentiate(logits);
            Some((best, logits[best] / total)).filter(|(_, probability)| probability.is_finite())
        },
    )
}

/// A metric's value for these logits. It is NaN if one of them is.
fn uncertainty(metric: Metric, logits: &[f32], processor: &Processor) -> f32 {
    let mut weights = logits.to_vec();
    processor.isa.vectorise(
        #[inline(always)]
        || {
            let (max, total) = math::exponentiate(&mut weights);
            match metric {
                Metric::Entropy => total.ln() + max - math::dot(&weights, logits) / total,
                Metric::Confidence => -total.recip(),
                Metric::Doubt => 1.0 - total.recip(),
            }
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn metrics_are_entropy_in_nats_and_the_top_probability() {
        let (logits, processor) =
            ([0.5f32, 0.25, 0.25].map(|p| p.ln() + 7.0), Processor::new(1).unwrap());
        let values = [Metric::Entropy, Metric::Confidence, Metric::Doubt]
            .map(|metric| uncertainty(metric, &logits, &processor));
        crate::testing::assert_close(&values, &[1.5 * std::f32::consts::LN_2, -0.5, 0.5], 1e-5);
    }
}
