//! A reply as front ends and scripts see it. Field names are the `--json` format.

use serde::{Deserialize, Serialize};

use super::pauses;
use crate::decode::account::Account;
use crate::decode::mixer::Example;
use crate::decode::{Exit, HeadDecision, Source, StopReason};
use crate::draft::store::HeadsSet;
use crate::logits::logprobs::Logprobs;

/// What happens to a reply, in order. Each event is an increment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Event {
    /// A new pending draft, after any others.
    Drafted(Token),
    /// The oldest pending draft was right. Its `Committed` follows once its text is certain.
    Accepted,
    /// The oldest pending draft was wrong, so all of them are dropped.
    Rejected,
    Committed(Token),
    /// A round has ended, and this is [`Stats::estimated_speedup`]. Sent only if the request asks.
    Timed {
        speedup: f64,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Token {
    pub id: u32,
    /// Empty if it ends inside a character: the token that completes one carries all of it.
    pub text: String,
    #[serde(flatten)]
    pub source: Source,
    pub depth: usize,
    pub uncertainty: Option<f32>,
    /// The draft that this token replaced.
    pub rejected: Option<Box<Token>>,
    /// What each head that it came to made of it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub looks: Vec<HeadDecision>,
    /// Present if the request asks for them.
    #[serde(skip)]
    pub logprobs: Option<Box<Logprobs>>,
}

impl Token {
    pub(super) fn new(exit: Exit, text: String, rejected: Option<Self>) -> Self {
        let Exit { token: id, source, depth, uncertainty } = exit;
        Self {
            id,
            text,
            source,
            depth,
            uncertainty,
            rejected: rejected.map(Box::new),
            looks: Vec::new(),
            logprobs: None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reply {
    pub text: String,
    /// The two parts of the text, without the tags between them.
    #[serde(default)]
    pub thinking: String,
    #[serde(default)]
    pub answer: String,
    pub prompt_ids: Vec<u32>,
    pub stop_reason: StopReason,
    /// The one that ended it.
    #[serde(skip)]
    pub stop_text: Option<String>,
    /// Without the end token.
    pub tokens: Vec<Token>,
    pub stats: Stats,
    pub heads: Vec<DrafterReport>,
    /// A recording is played with no heads, so it has no use for this.
    #[serde(skip_deserializing)]
    pub heads_used: HeadsSet,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub draft_model: Option<DrafterReport>,
    /// A sentence for each way in which drafting was paused.
    #[serde(default)]
    pub pauses: Vec<String>,
    /// The calibrated level that was used. Absent on Auto and for the full model.
    pub accuracy: Option<f32>,
    /// Absent for a greedy reply.
    pub seed: Option<u64>,
    pub device: String,
    /// For each source that could draft.
    #[serde(skip)]
    pub work: Vec<SourceWork>,
    /// Empty unless the request keeps them.
    #[serde(skip)]
    pub examples: Vec<Example>,
    /// If the request asks for them: those of the prompt from its second token on.
    #[serde(skip)]
    pub prompt_logprobs: Vec<Logprobs>,
    /// Likewise, those of the end token.
    #[serde(skip)]
    pub end_logprobs: Option<Logprobs>,
}

#[derive(Clone, Copy, Debug)]
pub struct SourceWork {
    pub source: Source,
    /// Kept or not.
    pub drafted: usize,
    pub probe_seconds: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stats {
    pub prefill_seconds: f64,
    /// The part of `prefill_seconds` in which the draft model read the prompt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub draft_prefill_seconds: Option<f64>,
    /// The part of `prefill_seconds` until the first token was out. Drafting is set up after it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_token_seconds: Option<f64>,
    /// From the first token to the end.
    pub decode_seconds: f64,
    /// Tokens after the first, over `decode_seconds`.
    pub tokens_per_second: f64,
    /// The prompt's first tokens, which the cache already held.
    pub cached_tokens: usize,
    /// The part of `decode_seconds` that went on asking drafters.
    pub probe_seconds: f64,
    pub rounds: usize,
    pub drafted: usize,
    pub accepted: usize,
    pub mean_exit_depth: f64,
    /// The tokens over what their rounds cost in plain steps. Absent unless it had the model to itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub estimated_speedup: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DrafterReport {
    pub depth: usize,
    pub probes: usize,
    /// Its drafts that reached verification in a true context, by outcome.
    pub accepted: usize,
    pub rejected: usize,
    /// Why it was passed over, if it ever was.
    pub paused: Option<String>,
}

impl DrafterReport {
    /// Adds another reply's counts.
    pub fn add(&mut self, other: &Self) {
        self.probes += other.probes;
        self.accepted += other.accepted;
        self.rejected += other.rejected;
        self.paused = self.paused.take().or(other.paused.clone());
    }

    pub(super) fn new(account: &Account, tokens: &[Token]) -> Self {
        let Account { exit, probes, .. } = *account;
        let is_own = |token: &&Token| token.source == exit.source;
        Self {
            depth: exit.depth,
            probes,
            accepted: tokens.iter().filter(is_own).count(),
            rejected: tokens
                .iter()
                .filter_map(|token| token.rejected.as_deref())
                .filter(is_own)
                .count(),
            paused: pauses::reason(account),
        }
    }
}

/// `amount / of`, or 0 where nothing was measured, since JSON has no NaN.
pub fn per(amount: usize, of: f64) -> f64 {
    if of > 0.0 { amount as f64 / of } else { 0.0 }
}

/// Where a source reads, in words.
pub fn describe_depth(depth: usize) -> String {
    if depth == 0 { "before layer 1".to_owned() } else { format!("after layer {depth}") }
}

pub fn describe_depths(depths: &[usize]) -> String {
    match depths {
        [depth] => describe_depth(*depth),
        _ => format!(
            "after layers {}",
            Vec::from_iter(depths.iter().map(usize::to_string)).join(", ")
        ),
    }
}

/// A token's text with its whitespace made visible.
pub fn spell_out(text: &str) -> String {
    let spell = |character: char| match character {
        ' ' => "·".to_owned(),
        _ if character.is_control() || character.is_whitespace() => {
            character.escape_default().to_string()
        }
        _ => character.to_string(),
    };
    if text.is_empty() {
        "(part of a character)".to_owned()
    } else {
        text.chars().map(spell).collect()
    }
}
