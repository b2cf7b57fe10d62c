//! What a reply is asked for with. Every default that the front ends share is decided here.

use serde::{Deserialize, Serialize};

use super::reuse::CacheScope;
use crate::base::error::{Result, refuse};
use crate::load::LoadOptions;
use crate::logits::LogitRules;
use crate::sample::Sampler;

const MOST_STOP_TEXTS: usize = 64;
const LONGEST_STOP_TEXT: usize = 1024;
/// The level wherever one is needed and none was given.
pub const DEFAULT_ACCURACY: f32 = 0.75;
/// Likewise, the limit on a reply.
pub const DEFAULT_MAX_TOKENS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Accuracy {
    /// The nearest calibrated level is used.
    Level(f32),
    Auto,
}

/// How to draft. None of it changes the reply.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Drafting {
    pub accuracy: Accuracy,
    pub lookup: bool,
    pub ungated: bool,
    /// Only a sweep leaves the heads out, so this is never stored.
    #[serde(skip)]
    pub without_heads: bool,
    /// Unset, a draft model that was named drafts, and the automatic one does if lookup does.
    #[serde(skip)]
    pub draft_model: Option<bool>,
}

/// Who asks. The default is this process's own user.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Requester {
    pub client: u64,
    /// The same for several replies that were asked for at once.
    pub group: Option<u64>,
    pub cache_scope: CacheScope,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub requester: Requester,
    pub max_tokens: usize,
    pub stop_texts: Vec<String>,
    /// Tokens that end the answer, beside the model's own end tokens.
    pub stop_tokens: Vec<u32>,
    /// Go on past the model's own end tokens. A complete grammar still ends the reply.
    pub ignore_eos: bool,
    pub sampler: Sampler,
    pub rules: LogitRules,
    /// Absent for the full model.
    pub drafting: Option<Drafting>,
    /// Skip the part of the prompt that the cache holds. Benchmarks do not, to time all of it.
    pub reuse_cache: bool,
    /// Return every candidate that the mixer weighed, with whether it was right.
    pub keep_examples: bool,
    /// Tell the client how much of the prompt has been read, and then the speedup so far.
    pub reports_progress: bool,
}

impl Drafting {
    /// The default of every front end.
    pub const AUTO: Self = Self {
        accuracy: Accuracy::Auto,
        lookup: true,
        ungated: false,
        without_heads: false,
        draft_model: None,
    };

    /// Whether it asks for something that only exit heads can give.
    pub fn wants_heads(&self) -> bool {
        self.accuracy != Accuracy::Auto || self.ungated || !self.lookup
    }

    pub fn uses_draft_model(&self, is_named: bool) -> bool {
        self.draft_model.unwrap_or(self.lookup || is_named)
    }
}

impl Request {
    pub fn greedy(max_tokens: usize, drafting: Option<Drafting>) -> Self {
        Self {
            requester: Requester::default(),
            max_tokens,
            stop_texts: Vec::new(),
            stop_tokens: Vec::new(),
            ignore_eos: false,
            sampler: Sampler::GREEDY,
            rules: LogitRules::default(),
            drafting,
            reuse_cache: false,
            keep_examples: false,
            reports_progress: false,
        }
    }

    /// Those of the model's `own` end tokens that end this reply.
    pub fn end_tokens(&self, own: &[u32]) -> Vec<u32> {
        let ignores_own = self.ignore_eos && self.rules.grammar.is_none();
        if ignores_own { Vec::new() } else { own.to_vec() }
    }

    pub fn check(&self) -> Result<()> {
        if self.max_tokens == 0 {
            refuse!("a reply of 0 tokens was asked for. Allow at least 1.");
        }
        if !(0.0..=100.0).contains(&self.sampler.temperature) {
            refuse!("the temperature is {}. Use a number from 0 to 100.", self.sampler.temperature);
        }
        if self.stop_texts.len() > MOST_STOP_TEXTS {
            refuse!(
                "{} stop texts is over the limit of {MOST_STOP_TEXTS}. Use fewer.",
                self.stop_texts.len()
            );
        }
        if let Some(text) =
            self.stop_texts.iter().find(|text| !(1..=LONGEST_STOP_TEXT).contains(&text.len()))
        {
            refuse!(
                "a stop text has {} bytes. Each must have from 1 to {LONGEST_STOP_TEXT} (1 KiB).",
                text.len()
            );
        }
        Ok(())
    }
}

impl LoadOptions {
    /// Leaves out what will not draft, so that it is neither downloaded nor loaded.
    pub fn for_drafting(mut self, drafting: Option<Drafting>) -> Self {
        if drafting.is_none() {
            self.heads = Some("none".into());
        }
        if !drafting.is_some_and(|drafting| drafting.uses_draft_model(self.names_draft_model())) {
            self.draft_model = Some("none".into());
        }
        self
    }
}
