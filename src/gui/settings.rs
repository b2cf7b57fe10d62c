//! What the user has chosen. It is saved as JSON between runs.

use serde::{Deserialize, Serialize};

use super::actions::typed_name;
use super::tasks::{Benchmark, Run};
use crate::base::files::expand_home;
use crate::engine::LoadOptions;
use crate::engine::encoder::Framing;
use crate::engine::queue::MOST_SEQUENCES;
use crate::engine::request::{Accuracy, DEFAULT_ACCURACY, Drafting, Request};
use crate::sample::SamplingOptions;
use crate::serve::http;
use crate::serve::tune::controller::{Goal, Limits};
use crate::serve::tune::{DEFAULT_RATES, DEFAULT_TPOT, DEFAULT_TTFT, Tuned};
use crate::text::prompts::{Message, Role};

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
    pub recommended_sampling: bool,
    pub top_k: usize,
    pub top_p: f32,
    /// Unset means a fresh one for each reply.
    pub seed: Option<u32>,
    pub plain_text: bool,
    pub keep_rejected: bool,
    pub lens_by_probability: bool,
    /// Empty for the built-in ones.
    pub benchmark_prompts: String,
    pub benchmark_tokens: usize,
    pub benchmark_repeats: usize,
    pub benchmark_stock: bool,
    pub training_minutes: f32,
    pub port: u16,
    pub ttft: f64,
    pub tpot: f64,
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
            recommended_sampling: false,
            top_k: 0,
            top_p: 1.0,
            seed: None,
            plain_text: false,
            keep_rejected: false,
            lens_by_probability: false,
            benchmark_prompts: String::new(),
            benchmark_tokens: 32,
            benchmark_repeats: 1,
            benchmark_stock: false,
            training_minutes: 10.0,
            port: http::DEFAULT_PORT,
            ttft: DEFAULT_TTFT,
            tpot: DEFAULT_TPOT,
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

    pub fn drafting(&self) -> Drafting {
        let accuracy = if self.auto { Accuracy::Auto } else { Accuracy::Level(self.accuracy) };
        Drafting { accuracy, lookup: self.lookup, ungated: self.ungated, ..Drafting::DEFAULT }
    }

    /// A value that stands at its default is left open.
    fn sampling(&self) -> SamplingOptions {
        SamplingOptions {
            temperature: Some(self.temperature).filter(|&temperature| temperature != 0.0),
            top_k: Some(self.top_k).filter(|&count| count != 0),
            top_p: Some(self.top_p).filter(|&share| share != 1.0),
            seed: self.seed.map(u64::from),
            use_recommended: self.recommended_sampling,
        }
    }

    /// The worker adds the sampling, which can depend on the model.
    fn request(&self, max_tokens: usize, drafts: bool) -> Request {
        Request {
            reuse_cache: true,
            ..Request::greedy(max_tokens, drafts.then(|| self.drafting()))
        }
    }

    fn system(&self) -> Option<String> {
        Some(self.system.clone()).filter(|text| !text.trim().is_empty())
    }

    /// `chat` holds the earlier prompts and their answers.
    pub fn run(&self, chat: &[[String; 2]], prompt: &str) -> Run {
        let system = self.system().map(|text| Message::new(Role::System, text));
        let earlier = chat.iter().flat_map(|[prompt, answer]| {
            [Message::new(Role::User, prompt), Message::new(Role::Assistant, answer)]
        });
        Run {
            messages: system
                .into_iter()
                .chain(earlier)
                .chain([Message::new(Role::User, prompt)])
                .collect(),
            framing: Framing::Chat { thinking: self.thinking },
            request: self.request(self.max_tokens, self.early_exit || self.compare),
            sampling: self.sampling(),
            compare: self.compare,
        }
    }

    pub fn benchmark(&self) -> Benchmark {
        Benchmark {
            prompts: typed_name(&self.benchmark_prompts).map(expand_home),
            system: self.system(),
            framing: Framing::Chat { thinking: self.thinking },
            request: self.request(self.benchmark_tokens, true),
            sampling: self.sampling(),
            repeats: self.benchmark_repeats,
            stock: self.benchmark_stock,
        }
    }

    pub fn server(&self, tuned: Option<&Tuned>) -> http::Settings {
        let drafting = self.early_exit.then(|| self.drafting());
        let usual = http::Settings {
            thinking: self.thinking,
            recommended_sampling: self.recommended_sampling,
            ..http::Settings::new(drafting)
        };
        tuned
            .and_then(|tuned| tuned.profile(&self.load, drafting))
            .map_or(usual.clone(), |profile| usual.with(&profile))
    }

    pub fn goal(&self) -> Goal {
        let limits = Limits { ttft: Some(self.ttft), tpot: Some(self.tpot) };
        Goal { limits, concurrency: [1, MOST_SEQUENCES], request_rate: DEFAULT_RATES }
    }
}
