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

    fn key(self) -> &'static str {
        match self {
            Self::Head(_) => "head",
            Self::Lookup => "lookup",
            Self::DraftModel => "draft_model",
            Self::Grammar => "grammar",
            Self::Prediction => "prediction",
            Self::Full => "full",
        }
    }

    /// Heads are numbered from 1 for people, and from 0 in JSON.
    pub fn name(self) -> String {
        match self {
            Self::Head(head) => format!("Exit head {}", head.saturating_add(1)),
            Self::Lookup => "Lookup".to_owned(),
            Self::DraftModel => "Draft model".to_owned(),
            Self::Grammar => "Grammar".to_owned(),
            Self::Prediction => "Prediction".to_owned(),
            Self::Full => "Full model".to_owned(),
        }
    }

    pub fn head(self) -> Option<usize> {
        if let Self::Head(head) = self { Some(head) } else { None }
    }
}

impl From<Source> for StoredSource {
    fn from(source: Source) -> Self {
        Self { source: source.key().into(), head: source.head() }
    }
}

impl From<StoredSource> for Source {
    fn from(StoredSource { source, head }: StoredSource) -> Self {
        let named = Self::BESIDE_HEADS.into_iter().find(|own| own.key() == source);
        head.map(Self::Head).or(named).unwrap_or(Self::Full)
    }
}
