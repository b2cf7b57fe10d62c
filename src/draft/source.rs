//! What can choose a token, and how each is named.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "StoredSource", into = "StoredSource")]
pub enum Source {
    Head(usize),
    Lookup,
    DraftModel,
    /// The only token that the request's grammar allows.
    Grammar,
    /// The text that the request expects.
    Prediction,
    Full,
}

/// How every front end names and shows a source.
pub struct Label {
    /// In JSON.
    key: &'static str,
    name: &'static str,
    /// At the start of a sentence.
    pub subject: &'static str,
    pub explanation: &'static str,
    pub colour: Option<u32>,
    pub mark: Mark,
}

/// The cue under a token that needs no colour.
#[derive(Clone, Copy)]
pub enum Mark {
    None,
    /// As many as the head's number.
    Dots,
    Bar,
    Ring,
    Post,
    Block,
}

/// In JSON, `head` is always there, and null for the other sources.
#[derive(Serialize, Deserialize)]
struct StoredSource {
    source: String,
    head: Option<usize>,
}

impl Source {
    /// Every source of drafts but the heads, in the order in which they are listed for people.
    pub const BESIDE_HEADS: [Self; 4] =
        [Self::DraftModel, Self::Lookup, Self::Grammar, Self::Prediction];

    /// The heads share theirs, but for their numbers and their colours.
    pub fn label(self) -> Label {
        match self {
            Self::Head(_) => Label {
                key: "head",
                name: "Exit head",
                subject: "An exit head",
                explanation: "An exit head is a small network that guesses from the model's early layers.",
                colour: None,
                mark: Mark::Dots,
            },
            Self::Lookup => Label {
                key: "lookup",
                name: "Lookup",
                subject: "Lookup in the text so far",
                explanation: "Lookup continues a phrase that the chat already holds.",
                colour: Some(0xF4CE4B),
                mark: Mark::Bar,
            },
            Self::DraftModel => Label {
                key: "draft_model",
                name: "Draft model",
                subject: "The draft model",
                explanation: "The draft model is a much smaller model that writes ahead.",
                colour: Some(0x5BCDA6),
                mark: Mark::Ring,
            },
            Self::Grammar => Label {
                key: "grammar",
                name: "Grammar",
                subject: "The request's schema",
                explanation: "The request's schema allowed no other token.",
                colour: Some(0xC3DB6B),
                mark: Mark::Post,
            },
            Self::Prediction => Label {
                key: "prediction",
                name: "Prediction",
                subject: "The request's prediction",
                explanation: "The request said what reply it expected.",
                colour: Some(0xF2A65A),
                mark: Mark::Block,
            },
            Self::Full => Label {
                key: "full",
                name: "Full model",
                subject: "The full model",
                explanation: "The model itself, through all its layers. Its tokens are left plain.",
                colour: None,
                mark: Mark::None,
            },
        }
    }

    /// Heads are numbered from 1 for people, and from 0 in JSON.
    pub fn name(self) -> String {
        match self.head() {
            Some(head) => format!("{} {}", self.label().name, head.saturating_add(1)),
            None => self.label().name.to_owned(),
        }
    }

    pub fn head(self) -> Option<usize> {
        if let Self::Head(head) = self { Some(head) } else { None }
    }
}

impl From<Source> for StoredSource {
    fn from(source: Source) -> Self {
        Self { source: source.label().key.into(), head: source.head() }
    }
}

impl From<StoredSource> for Source {
    fn from(StoredSource { source, head }: StoredSource) -> Self {
        let named = Self::BESIDE_HEADS.into_iter().find(|own| own.label().key == source);
        head.map(Self::Head).or(named).unwrap_or(Self::Full)
    }
}
