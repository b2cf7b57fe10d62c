//! What the user has chosen. The field names are the stored format.

pub mod file;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::files::expand_home;
use crate::engine::encoder::Framing;
use crate::engine::queue::MOST_SEQUENCES;
use crate::engine::request::{Accuracy, DEFAULT_ACCURACY, Drafting, Request};
use crate::gui::figures::layers::Scale;
use crate::gui::files::typed_name;
use crate::gui::reply::ReplyOptions;
use crate::gui::worker::{Benchmark, ModelInfo};
use crate::hub::catalogue;
use crate::load::LoadOptions;
use crate::serve::http;
use crate::serve::tune::controller::{Goal, Limits};
use crate::serve::tune::{DEFAULT_RATES, DEFAULT_TPOT, DEFAULT_TTFT, Tuned};
use crate::text::document::Document;
use crate::weights::precision::Precision;

/// Version 2 lets `max_tokens` be null. Version 3 adds attachments, presets and each model's precision.
pub const VERSION: u32 = 3;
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
    /// By each model's [`catalogue::canonical`] name.
    pub precisions: BTreeMap<String, Precision>,
    /// What is in the composer.
    pub prompt: String,
    pub attachments: Vec<Document>,
    pub early_exit: bool,
    pub compare: bool,
    pub accuracy: f32,
    pub auto: bool,
    /// Unset, a reply runs to its end.
    pub max_tokens: Option<usize>,
    pub lookup: bool,
    pub ungated: bool,
    /// Those that a new chat starts with.
    #[serde(flatten)]
    pub reply: ReplyOptions,
    pub presets: BTreeMap<String, ReplyOptions>,
    pub read_ahead: bool,
    /// The most that the prompt cache takes on disk.
    pub cache_gigabytes: u32,
    pub has_closed_recommendation: bool,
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
            precisions: BTreeMap::new(),
            prompt: String::new(),
            attachments: Vec::new(),
            early_exit: true,
            compare: false,
            accuracy: DEFAULT_ACCURACY,
            auto: true,
            max_tokens: None,
            lookup: true,
            ungated: false,
            reply: ReplyOptions::default(),
            presets: BTreeMap::new(),
            read_ahead: true,
            cache_gigabytes: 4,
            has_closed_recommendation: false,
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
        // The picker may have been used to choose another precision for the model that is loaded.
        if self.load != model.options || !self.precisions.contains_key(catalogue::canonical(name)) {
            self.set_precision(name, model.options.precision);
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

    /// The worker adds the sampling, which can depend on the model.
    pub fn request(&self, max_tokens: usize, drafts: bool) -> Request {
        let drafting = drafts.then(|| self.drafting());
        Request {
            reuse_cache: true,
            rules: self.reply.rules(),
            ..Request::greedy(max_tokens, drafting)
        }
    }

    pub fn precision_of(&self, model: &str) -> Precision {
        self.precisions.get(catalogue::canonical(model)).copied().unwrap_or_default()
    }

    pub fn set_precision(&mut self, model: &str, precision: Precision) {
        self.precisions.insert(catalogue::canonical(model).to_owned(), precision);
    }

    pub fn lens_scale(&self) -> Scale {
        if self.lens_by_probability { Scale::Probability } else { Scale::Rank }
    }

    pub fn has_message(&self) -> bool {
        !self.prompt.trim().is_empty() || !self.attachments.is_empty()
    }

    pub fn cache_limit(&self) -> u64 {
        u64::from(self.cache_gigabytes) * 1_000_000_000
    }

    pub fn benchmark(&self) -> Benchmark {
        Benchmark {
            prompts: typed_name(&self.benchmark_prompts).map(expand_home),
            system: self.reply.system(),
            framing: Framing::Chat { thinking: self.reply.thinking },
            request: self.request(self.benchmark_tokens, true),
            sampling: self.reply.sampling(),
            repeats: self.benchmark_repeats,
            stock: self.benchmark_stock,
        }
    }

    pub fn server(&self, tuned: Option<&Tuned>) -> http::Settings {
        let drafting = self.early_exit.then(|| self.drafting());
        let usual = http::Settings {
            thinking: self.reply.thinking,
            recommended_sampling: self.reply.recommended_sampling,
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
