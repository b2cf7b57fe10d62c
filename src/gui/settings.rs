//! What the user has chosen. It is saved as JSON between runs.

use serde::{Deserialize, Serialize};

use super::worker::Run;
use crate::engine::LoadOptions;
use crate::engine::generate::{Accuracy, DEFAULT_ACCURACY, Drafting, Framing, Request, fresh_seed};
use crate::format::prompts::{Message, Role};
use crate::model::sampling::Sampler;

pub const KEY: &str = "settings";
const VERSION: u32 = 1;

/// A field that a saved copy lacks takes its default, so adding one needs no migration.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub version: u32,
    pub load: LoadOptions,
    pub prompt: String,
    pub early_exit: bool,
    pub compare: bool,
    pub accuracy: f32,
    pub auto: bool,
    pub max_tokens: usize,
    pub lookup: bool,
    pub ungated: bool,
    pub thinking: bool,
    pub system: String,
    pub temperature: f32,
    pub top_k: usize,
    pub top_p: f32,
    /// Unset means a fresh one for each reply.
    pub seed: Option<u32>,
    pub plain_text: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            version: VERSION,
            load: LoadOptions::default(),
            prompt: "What is machine learning in simple terms?".into(),
            early_exit: true,
            compare: false,
            accuracy: DEFAULT_ACCURACY,
            auto: false,
            max_tokens: 50,
            lookup: true,
            ungated: false,
            thinking: false,
            system: String::new(),
            temperature: 0.0,
            top_k: 0,
            top_p: 1.0,
            seed: None,
            plain_text: false,
        }
    }
}

impl Settings {
    pub fn from_json(json: Option<String>) -> Self {
        json.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default()
    }

    pub fn to_json(&self) -> String {
        serde_json::json!(self).to_string()
    }

    pub fn run(&self) -> Run {
        let Self {
            temperature, top_k, top_p, max_tokens, lookup, ungated, thinking, compare, ..
        } = *self;
        let accuracy = if self.auto { Accuracy::Auto } else { Accuracy::Level(self.accuracy) };
        let system = Some(Message::new(Role::System, &self.system))
            .filter(|_| !self.system.trim().is_empty());
        let request = Request {
            max_tokens,
            stop_texts: Vec::new(),
            sampler: Sampler {
                temperature,
                top_k,
                top_p,
                seed: self.seed.map_or_else(fresh_seed, u64::from),
            },
            drafting: (self.early_exit || compare).then_some(Drafting {
                accuracy,
                lookup,
                ungated,
            }),
        };
        let messages = system.into_iter().chain([Message::new(Role::User, &self.prompt)]).collect();
        Run { messages, framing: Framing::Chat { thinking }, request, compare }
    }
}
