//! A reply as front ends and scripts see it. Field names are the `--json` format.

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::decode::policy::HeadRecord;
use crate::decode::{Exit, Source, StopReason};

/// What happens to a reply, in order. Each event is an increment.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// A new pending draft, after any others.
    Drafted(Token),
    /// The oldest pending draft was right. Its `Committed` follows once its text is certain.
    Accepted,
    /// The oldest pending draft was wrong, so all of them are dropped.
    Rejected,
    Committed(Token),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Token {
    pub id: u32,
    /// Empty if it ends inside a character: the token that completes one carries all of it.
    pub text: String,
    #[serde(flatten, serialize_with = "source_and_head")]
    pub source: Source,
    pub depth: usize,
    pub uncertainty: Option<f32>,
    /// The draft that this token replaced.
    pub rejected: Option<Box<Token>>,
}

impl Token {
    pub(super) fn new(exit: Exit, text: String, rejected: Option<Self>) -> Self {
        let Exit { token: id, source, depth, uncertainty } = exit;
        Self { id, text, source, depth, uncertainty, rejected: rejected.map(Box::new) }
    }
}

fn source_and_head<S: Serializer>(source: &Source, serializer: S) -> Result<S::Ok, S::Error> {
    let (name, head) = match source {
        Source::Head(head) => ("head", Some(head)),
        Source::Lookup => ("lookup", None),
        Source::Full => ("full", None),
    };
    let mut fields = serializer.serialize_map(Some(2))?;
    fields.serialize_entry("source", name)?;
    fields.serialize_entry("head", &head)?;
    fields.end()
}

#[derive(Clone, Debug, Serialize)]
pub struct Reply {
    pub text: String,
    pub prompt_ids: Vec<u32>,
    pub stop_reason: StopReason,
    /// Without the end token.
    pub tokens: Vec<Token>,
    pub stats: Stats,
    pub heads: Vec<HeadReport>,
    /// The calibrated level that was used. Absent on Auto and for the full model.
    pub accuracy: Option<f32>,
    /// Absent for a greedy reply.
    pub seed: Option<u64>,
    pub device: String,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Stats {
    pub prefill_seconds: f64,
    /// From the first token to the end.
    pub decode_seconds: f64,
    /// Tokens after the first, over `decode_seconds`.
    pub tokens_per_second: f64,
    pub rounds: usize,
    pub drafted: usize,
    pub accepted: usize,
    pub mean_exit_depth: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct HeadReport {
    pub depth: usize,
    pub probes: usize,
    /// Its drafts that reached verification in a true context, by outcome.
    pub accepted: usize,
    pub rejected: usize,
    /// Why it was passed over, if that was so more often than not.
    pub paused: Option<String>,
}

impl HeadReport {
    pub(super) fn new(head: usize, record: &HeadRecord, tokens: &[Token]) -> Self {
        let is_own = |token: &&Token| token.source == Source::Head(head);
        let HeadRecord { depth, probes, paused, saved, spent, .. } = *record;
        let reason = match probes {
            0 => "even a certain draft from it would save less than a probe costs".to_owned(),
            _ => format!(
                "its {probes} probes cost {spent:.2} decoding steps, and its drafts saved {saved:.2}"
            ),
        };
        Self {
            depth,
            probes,
            accepted: tokens.iter().filter(is_own).count(),
            rejected: tokens
                .iter()
                .filter_map(|token| token.rejected.as_deref())
                .filter(is_own)
                .count(),
            paused: (paused > probes).then_some(reason),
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
