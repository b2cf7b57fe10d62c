//! A small model that drafts for a large one, whatever their tokenizers.

mod bridge;
mod predictor;
mod readout;
#[cfg(test)]
mod tests;

use self::bridge::{Bridge, Predict, Transcription};
use self::predictor::{OnSequence, Predictor};
use super::linear::shortlist;
use super::store::{HeadsSet, Identity, Loader};
use super::{Candidate, Drafter, ExitPoint, Guess, Kind, ProbeInput, Source};
use crate::base::error::Result;
use crate::base::watch::Watch;
use crate::device::Footprint;
use crate::model::blueprint::Blueprint;
use crate::model::placement::{DraftModelBytes, Needs};
use crate::model::{Devices, Model};
use crate::text::EncodedPrompt;
use crate::text::Tokenizer;
use crate::weights::checkpoint::{Checkpoint, Headers};
use crate::weights::config::Config;
use crate::weights::precision::Precision;

/// Five bits keep nearly all of the draft model's agreement, which four do not.
const PRECISION: Precision = Precision::Q5;
/// The mean of the noise that sampling adds to a logit, for each unit of temperature.
const MEAN_NOISE: f32 = 0.577;
/// A token of a prefill costs about this share of a step.
const PREFILL_SHARE: f32 = 0.2;
/// Both vocabularies as bytes.
const BRIDGE_BYTES: u64 = 4_000_000;

pub struct DraftModel {
    predictor: Predictor,
    tokenizer: Tokenizer,
    /// Absent where the two tokenizers are the same, so that ids pass straight.
    bridge: Option<Bridge>,
    /// Ids from here on are missing from one model or the other.
    shared_ids: u32,
    step_bytes: u64,
    /// By sequence.
    replies: Vec<Following>,
}

/// One reply that the draft model follows.
#[derive(Default)]
struct Following {
    /// The chat, until it has been put through the draft model's own template.
    unread_prompt: Option<EncodedPrompt>,
    /// Where the part of the full model's context starts that is followed as text.
    text_start: usize,
    own: Transcription,
    /// How long the full model's context was when it was last read.
    read: usize,
}

/// A draft model's files, before it is loaded.
pub struct DraftModelFiles {
    checkpoint: Checkpoint,
    identity: Identity,
    blueprint: Blueprint,
}

fn context_of(config: &Config) -> usize {
    predictor::CONTEXT.min(config.max_positions.max(16))
}

impl DraftModelFiles {
    pub fn new(checkpoint: Checkpoint, identity: Identity) -> Result<Self> {
        let blueprint = Blueprint::new(&checkpoint.config, &checkpoint.headers, PRECISION)?;
        Ok(Self { checkpoint, identity, blueprint })
    }

    pub fn name(&self) -> &str {
        &self.identity.name
    }

    pub fn bytes(&self, footprint: Footprint) -> Result<DraftModelBytes> {
        let Checkpoint { config, headers, .. } = &self.checkpoint;
        Self::bytes_from_headers(config, headers, &self.identity.fingerprint, footprint)
    }

    pub fn bytes_from_headers(
        config: &Config,
        headers: &Headers,
        fingerprint: &str,
        footprint: Footprint,
    ) -> Result<DraftModelBytes> {
        let heads = HeadsSet::Bundled.bytes(config, fingerprint, PRECISION, 0)?;
        let blueprint = Blueprint::new(config, headers, PRECISION)?;
        let shortlist = shortlist::bytes(config.hidden_size);
        Ok(Needs::new(config, &blueprint, footprint, heads + shortlist + BRIDGE_BYTES)
            .as_draft_model(context_of(config)))
    }

    /// It goes where the full model's output matrix is.
    pub fn load(&self, devices: &Devices, target: &Tokenizer, watch: &Watch) -> Result<DraftModel> {
        let Self { checkpoint, identity, blueprint } = self;
        let config = &checkpoint.config;
        let tokenizer = Tokenizer::load(checkpoint)?;
        let gpu = devices.gpu.as_ref().filter(|(gpu, _)| gpu.supports(config).is_ok());
        let devices = Devices {
            host: devices.host.clone(),
            gpu: gpu.map(|(gpu, _)| (gpu.clone(), config.layers.len())),
        };
        let model = Model::load(
            checkpoint,
            blueprint,
            &devices,
            context_of(config) + predictor::SPARE,
            watch,
        )?;
        let heads =
            Loader { identity, model: &model, precision: PRECISION }.load(&HeadsSet::Bundled)?;

        let (target, own) = (target.vocabulary(), tokenizer.vocabulary());
        // Models of one family pad the same vocabulary to different sizes.
        let shared_ids = target.ids().end.min(own.ids().end);
        let is_same =
            (0..target.ids().end.max(own.ids().end)).all(|id| target.bytes(id) == own.bytes(id));
        Ok(DraftModel {
            predictor: Predictor::new(model, heads)?,
            tokenizer,
            bridge: (!is_same).then(|| Bridge::new(target, own)),
            shared_ids,
            step_bytes: blueprint.step_bytes(Footprint::Cpu),
            replies: vec![Following::default()],
        })
    }
}

impl DraftModel {
    /// Brings a sequence's own tokens up to the full model's context.
    fn follow(&mut self, sequence: usize, context: &[u32]) -> Result<()> {
        let (reply, tokenizer) = (&mut self.replies[sequence], &self.tokenizer);
        reply.read = context.len();
        let Some(bridge) = &self.bridge else {
            reply.own.tokens =
                context.iter().copied().filter(|&token| token < self.shared_ids).collect();
            return Ok(());
        };
        if let Some(prompt) = reply.unread_prompt.take() {
            // Raw text is followed from its start, and so is a chat that this template refuses.
            let chat = Some(&prompt.chat).filter(|chat| !chat.is_empty());
            let own = chat.and_then(|chat| tokenizer.encode_chat(chat, false).ok());
            reply.text_start = if own.is_some() { prompt.tokens.len() } else { 0 };
            reply.own = Transcription::new(own.map_or_else(|| tokenizer.encode_raw(""), Ok)?);
        }
        let encode = |text: &str| {
            let tokens = tokenizer.encode_plain(text)?;
            tokenizer.check_ids(&tokens).map(|()| tokens)
        };
        bridge.follow(&mut reply.own, &context[reply.text_start..], encode)
    }
}

impl Drafter for DraftModel {
    fn exits(&self) -> Vec<ExitPoint> {
        vec![ExitPoint {
            source: Source::DraftModel,
            depth: 0,
            probe_bytes: self.step_bytes,
            kind: Kind::Model,
            starts_rounds: false,
        }]
    }

    fn resize(&mut self, sequences: usize) {
        self.predictor.resize(sequences);
        self.replies.resize_with(sequences, Following::default);
    }

    fn begin(&mut self, sequence: usize, prompt: &EncodedPrompt, reuse_cache: bool) {
        if !reuse_cache {
            self.predictor.forget(sequence);
        }
        self.replies[sequence] =
            Following { unread_prompt: Some(prompt.clone()), ..Following::default() };
    }

    fn backlog(&self, sequence: usize, context_length: usize) -> f32 {
        let unread = context_length.saturating_sub(self.replies[sequence].read);
        PREFILL_SHARE * self.predictor.most_to_read(unread) as f32
    }

    /// Text that its tokenizer cannot take leaves the draft model behind, and the reply unharmed.
    fn catch_up(&mut self, sequence: usize, context: &[u32], watch: &Watch) -> Result<()> {
        match self.follow(sequence, context) {
            Ok(()) => self.predictor.read(sequence, &self.replies[sequence].own.tokens, watch),
            Err(_) => Ok(()),
        }
    }

    fn probe(&mut self, _: Source, seen: &ProbeInput) -> Result<Option<Guess>> {
        if self.follow(seen.sequence, seen.context).is_err() {
            return Ok(None);
        }
        if seen.drafts == 0 {
            self.predictor.settle(seen.sequence, self.replies[seen.sequence].own.tokens.len());
        }
        // The noise is keyed by the full model's token, so the same bytes get the same noise.
        let bonus = |token: u32| seen.sampler.noise(token, seen.context.len());
        let (own, model) =
            (&self.replies[seen.sequence].own, &mut OnSequence(&mut self.predictor, seen.sequence));
        let mut candidates = match &self.bridge {
            Some(bridge) => bridge.candidates(own, model, bonus)?,
            None => {
                let shared = model
                    .predict(&own.tokens)?
                    .into_iter()
                    .filter(|&(token, _)| token < self.shared_ids);
                shared.map(|(token, probability)| Candidate::new(token, probability)).collect()
            }
        };
        if !seen.sampler.is_greedy() {
            let unlisted =
                1.0 - candidates.iter().map(|candidate| candidate.probability).sum::<f32>();
            let mut total = unlisted.max(0.0) * (MEAN_NOISE * seen.sampler.temperature).exp();
            for candidate in &mut candidates {
                candidate.probability *= bonus(candidate.token).exp();
                total += candidate.probability;
            }
            candidates.iter_mut().for_each(|candidate| candidate.probability /= total);
        }
        Ok(Guess::among(candidates))
    }
}
