//! A loaded model with its tokenizer and drafters: what every front end drives.

mod batch;
mod costs;
mod draw;
pub mod encoder;
mod notes;
mod pauses;
pub mod prompt_cache;
pub mod queue;
mod read_ahead;
pub mod reply;
pub mod request;
pub mod reuse;
mod scheduler;
mod sequence;
mod session;
mod step;
#[cfg(test)]
mod tests;
mod transcript;

use std::path::Path;

use self::costs::LearnedCosts;
use crate::base::error::Result;
use crate::base::watch::Watch;
use crate::device::Processor;
use crate::draft::Heads;
use crate::draft::calibration::Calibration;
use crate::draft::store::{HeadsSet, Identity, Loader};
use crate::hub::Hub;
use crate::load::{self, DraftModelState, LoadOptions, Loaded};
use crate::model::Model;
use crate::model::placement::Plan;
use crate::text::Tokenizer;
use crate::weights::precision::Precision;

pub struct Engine {
    loaded: Loaded,
    costs: LearnedCosts,
}

/// For jobs that run the model themselves. They need not put anything back: a reply checks what the
/// cache holds before it reuses any, and heads start afresh from its prompt.
pub struct Parts<'a> {
    pub model: &'a mut Model,
    pub heads: &'a mut Heads,
    pub tokenizer: &'a Tokenizer,
    pub plan: &'a Plan,
}

impl Engine {
    pub fn load(options: &LoadOptions, hub: &Hub, watch: &Watch) -> Result<Self> {
        let loaded = load::load(options, hub, watch)?;
        Ok(Self { costs: LearnedCosts::of(&loaded.model, &loaded.plan), loaded })
    }

    pub fn use_heads(&mut self, set: &HeadsSet) -> Result<()> {
        self.loaded.use_heads(set)
    }

    /// Replaces the heads' thresholds.
    pub fn use_calibration(&mut self, calibration: Calibration) {
        self.loaded.drafters.heads.set_calibration(calibration);
    }

    pub fn identity(&self) -> &Identity {
        &self.loaded.identity
    }

    /// The model's folder or GGUF file.
    pub fn path(&self) -> &Path {
        &self.loaded.path
    }

    #[cfg(test)]
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.loaded.tokenizer
    }

    pub fn model(&self) -> &Model {
        &self.loaded.model
    }

    pub fn heads(&self) -> &Heads {
        &self.loaded.drafters.heads
    }

    pub fn draft_model(&self) -> &DraftModelState {
        &self.loaded.draft_model
    }

    pub fn precision(&self) -> Precision {
        self.loaded.precision
    }

    pub fn weights_type(&self) -> &str {
        &self.loaded.weights_type
    }

    pub fn processor(&self) -> &Processor {
        &self.loaded.processor
    }

    /// The most tokens that a prompt and its reply may have together.
    pub fn context(&self) -> usize {
        self.loaded.plan.context
    }

    pub fn plan(&self) -> &Plan {
        &self.loaded.plan
    }

    pub fn device(&self) -> String {
        self.loaded.model.describe_devices()
    }

    pub fn parts(&mut self) -> Parts<'_> {
        Parts {
            model: &mut self.loaded.model,
            heads: &mut self.loaded.drafters.heads,
            tokenizer: &self.loaded.tokenizer,
            plan: &self.loaded.plan,
        }
    }

    pub fn heads_loader(&self) -> Loader<'_> {
        Loader {
            identity: &self.loaded.identity,
            model: &self.loaded.model,
            precision: self.loaded.precision,
        }
    }
}
