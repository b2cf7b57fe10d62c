//! What the user has chosen. The field names are the stored format.

pub mod file;

use serde::{Deserialize, Serialize};

use crate::base::files::expand_home;
use crate::engine::encoder::Framing;
use crate::engine::queue::MOST_SEQUENCES;
use crate::engine::request::{Accuracy, DEFAULT_ACCURACY, Drafting, Request};
use crate::gui::files::typed_name;
use crate::gui::worker::{Benchmark, ModelInfo};
use crate::load::LoadOptions;
use crate::logits::LogitRules;
use crate::logits::penalties::Penalties;
use crate::sample::SamplingOptions;
use crate::serve::http;
use crate::serve::tune::controller::{Goal, Limits};
use crate::serve::tune::{DEFAULT_RATES, DEFAULT_TPOT, DEFAULT_TTFT, Tuned};

/// Version 2 lets `max_tokens` be null.
pub const VERSION: u32 = 2;
const RECENT_MODELS: usize = 6;

/// A field that a saved copy lacks takes its default, so adding one needs no migration.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub version: u32,
    /// The last model that loaded.
    pub load: LoadOptions,
    /// Latest first.
    pub recent_models: Vec<String>,
    /// What is in the composer.
    pub prompt: String,
    pub early_exit: bool,
    pub compare: bool,
    pub accuracy: f32,
    pub auto: bool,
    /// Unset, a reply runs to its end.
    pub max_tokens: Option<usize>,
    pub lookup: bool,
    pub ungated: bool,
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
    pub shows_tokens: bool,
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

/// The usual combinations of the drafting settings.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    Fastest,
    HeadsOnly,
    Paper,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            version: VERSION,
            load: LoadOptions::default(),
            recent_models: Vec::new(),
            prompt: String::new(),
            early_exit: true,
            compare: false,
            accuracy: DEFAULT_ACCURACY,
            auto: true,
            max_tokens: None,
            lookup: true,
            ungated: false,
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
            shows_tokens: false,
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
    /// Absent for any other combination.
    pub fn method(&self) -> Option<Method> {
        // On Auto there are no thresholds to follow.
        match (self.early_exit, self.lookup, self.ungated && !self.auto) {
            (true, true, false) => Some(Method::Fastest),
            (true, false, false) => Some(Method::HeadsOnly),
            (true, false, true) => Some(Method::Paper),
            _ => None,
        }
    }

    pub fn set_method(&mut self, method: Method) {
        self.early_exit = true;
        self.lookup = method == Method::Fastest;
        self.auto = method != Method::Paper;
        self.ungated = method == Method::Paper;
    }

    pub fn remember(&mut self, model: &ModelInfo) {
        let name = &model.options.model;
        let has_heads = !model.author.head_depths.is_empty();
        if *name != self.load.model && has_heads && model.options.asks_for_published_heads() {
            self.set_method(Method::HeadsOnly);
        }
        // A method that cannot be carried out must not stay chosen.
        if !model.can_use_heads() && !self.lookup {
            self.set_method(Method::Fastest);
        }
        if has_heads && model.calibration.levels.is_empty() {
            (self.auto, self.ungated) = (true, false);
        }
        self.load = model.options.clone();
        self.recent_models.retain(|other| other != name);
        self.recent_models.insert(0, name.clone());
        self.recent_models.truncate(RECENT_MODELS);
    }

    pub fn wants_heads(&self) -> bool {
        self.early_exit && self.drafting().wants_heads()
    }

    /// The same, but with Fastest in place of a method whose heads are still to be made.
    pub fn usable_with(&self, model: Option<&ModelInfo>) -> Self {
        let mut usable = self.clone();
        if self.wants_heads() && model.is_some_and(|model| model.lacks_quick_heads) {
            usable.set_method(Method::Fastest);
        }
        usable
    }

    pub fn drafting(&self) -> Drafting {
        let accuracy = if self.auto { Accuracy::Auto } else { Accuracy::Level(self.accuracy) };
        let (lookup, ungated) = (self.lookup, self.ungated && !self.auto);
        Drafting { accuracy, lookup, ungated, draft_model: Some(lookup), ..Drafting::AUTO }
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

    /// The worker adds the sampling, which can depend on the model.
    pub fn request(&self, max_tokens: usize, drafts: bool) -> Request {
        let penalties = Penalties {
            presence: self.presence_penalty,
            frequency: self.frequency_penalty,
            repetition: self.repetition_penalty,
        };
        Request {
            reuse_cache: true,
            rules: LogitRules { penalties, min_p: self.min_p, ..LogitRules::default() },
            ..Request::greedy(max_tokens, drafts.then(|| self.drafting()))
        }
    }

    pub fn system(&self) -> Option<String> {
        Some(self.system.clone()).filter(|text| !text.trim().is_empty())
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
