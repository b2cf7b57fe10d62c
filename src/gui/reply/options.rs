//! How a chat's replies are asked for. The field names are part of the formats of chats and settings.

use serde::{Deserialize, Serialize};

use crate::logits::LogitRules;
use crate::logits::penalties::Penalties;
use crate::sample::SamplingOptions;

/// Each chat has its own, and a preset is one with a name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReplyOptions {
    pub thinking: bool,
    pub system: String,
    pub temperature: f32,
    pub recommended_sampling: bool,
    pub top_k: usize,
    pub top_p: f32,
    pub min_p: f32,
    pub presence_penalty: f32,
    pub frequency_penalty: f32,
    pub repetition_penalty: f32,
    /// Unset means a fresh one for each reply.
    pub seed: Option<u32>,
}

impl Default for ReplyOptions {
    fn default() -> Self {
        Self {
            thinking: false,
            system: String::new(),
            temperature: 0.0,
            recommended_sampling: false,
            top_k: 0,
            top_p: 1.0,
            min_p: 0.0,
            presence_penalty: 0.0,
            frequency_penalty: 0.0,
            repetition_penalty: 1.0,
            seed: None,
        }
    }
}

impl ReplyOptions {
    pub fn system(&self) -> Option<String> {
        Some(self.system.clone()).filter(|text| !text.trim().is_empty())
    }

    /// A value that stands at its default is left open.
    pub fn sampling(&self) -> SamplingOptions {
        SamplingOptions {
            temperature: Some(self.temperature).filter(|&temperature| temperature != 0.0),
            top_k: Some(self.top_k).filter(|&count| count != 0),
            top_p: Some(self.top_p).filter(|&share| share != 1.0),
            seed: self.seed.map(u64::from),
            use_recommended: self.recommended_sampling,
        }
    }

    pub fn rules(&self) -> LogitRules {
        let penalties = Penalties {
            presence: self.presence_penalty,
            frequency: self.frequency_penalty,
            repetition: self.repetition_penalty,
        };
        LogitRules { penalties, min_p: self.min_p, ..LogitRules::default() }
    }
}
