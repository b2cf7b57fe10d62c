//! What is saved of a chat. The field names are the stored format, which `docs/chats.md` describes.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::options::ReplyOptions;
use crate::decode::StopReason;
use crate::engine::prompt_cache::ChatId;
use crate::engine::reply::{Reply, Token, per};
use crate::text::document::{Document, message_with};
use crate::text::thinking::{Split, THINKING_END, Thinking};

const TITLE_CHARACTERS: usize = 60;

/// Cheap to clone, since its turns are shared.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Chat {
    pub title: String,
    /// In milliseconds since 1970.
    pub updated: i64,
    /// The turns before this one no longer fit the context, and the model does not see them.
    pub first_turn: usize,
    pub info: ChatInfo,
    pub turns: Vec<Arc<Turn>>,
}

/// What holds for all of a chat's next replies. A chat gets it with its first message.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ChatInfo {
    /// It names the chat's state in the prompt cache.
    pub id: ChatId,
    /// The date that templates see, in milliseconds since 1970. With today's, no cache would outlast a day.
    pub began: Option<i64>,
    /// As `--model` takes it.
    pub model: Option<String>,
    pub options: Option<ReplyOptions>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Document>,
    pub prompt: String,
    pub answer: Option<Answer>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub author: Author,
    pub setup: Setup,
    /// What the user typed in the model's place. It comes before the tokens.
    pub written: String,
    pub tokens: Vec<Token>,
    /// For each token, the time since the first.
    pub seconds: Vec<f32>,
    /// Absent if the user wrote it, or if the program ended before the reply did.
    pub stop_reason: Option<StopReason>,
    pub figures: Option<Figures>,
}

/// The model that gave an answer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Author {
    pub model: String,
    /// The same for every quantisation of a model, all of which share their token ids.
    pub fingerprint: String,
    /// The type that its weights were held in, such as BF16 or Q4. Version 1 has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub precision: Option<String>,
    pub layers: usize,
    pub head_depths: Vec<usize>,
}

/// How an answer was asked for, so that its prompt can be made again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    pub system: Option<String>,
    pub thinking: bool,
    /// As in [`ChatInfo::began`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub date: Option<i64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub prompt_opened_thinking: bool,
    pub first_turn: usize,
    pub prompt_tokens: usize,
    /// Absent for a greedy reply.
    pub seed: Option<u64>,
    pub drafts: bool,
    /// The level that was used, and each head's threshold at it. Absent on Auto.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accuracy: Option<f32>,
    pub thresholds: Option<Vec<Option<f32>>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Figures {
    /// From sending the message. Absent if the reply was stopped before then.
    pub first_token_seconds: Option<f64>,
    /// Absent for a reply of one token.
    pub tokens_per_second: Option<f64>,
    pub tokens_per_round: f64,
    pub drafted: usize,
    pub accepted: usize,
    pub probes: usize,
    pub mean_exit_depth: f64,
    /// A sentence for each way in which drafting was paused.
    pub pauses: Vec<String>,
    /// From what the reply's rounds cost in plain steps.
    pub estimated_speedup: Option<f64>,
    /// These two are from a whole run of it.
    pub measured_speedup: Option<f64>,
    pub identical: Option<bool>,
    /// How far the full model's own speed moved during that run, as a share.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub noise: Option<f64>,
}

/// What became of the drafts that the full model checked.
#[derive(Clone, Copy)]
pub struct Checked {
    pub kept: usize,
    pub rejected: usize,
}

impl Chat {
    pub fn title_from(prompt: &str) -> String {
        let words: Vec<&str> = prompt.split_whitespace().take(TITLE_CHARACTERS).collect();
        let text = words.join(" ").replace(char::is_control, "");
        match text.char_indices().nth(TITLE_CHARACTERS) {
            Some((end, _)) => format!("{}…", text[..end].trim_end()),
            None => text,
        }
    }

    pub fn to_markdown(&self) -> String {
        let mut text = format!("# {}\n", self.title);
        for turn in &self.turns {
            text += &format!("\n## You\n\n{}\n", turn.message());
            if let Some(answer) = &turn.answer {
                text += &format!("\n## {}\n\n{}\n", answer.author.model, answer.text());
            }
        }
        text
    }
}

impl Author {
    /// Whether `other` is the same model, so that it would give the same reply.
    pub fn is(&self, other: &Self) -> bool {
        let precisions = self.precision.as_ref().zip(other.precision.as_ref());
        (&self.model, &self.fingerprint) == (&other.model, &other.fingerprint)
            && precisions.is_none_or(|(own, others)| own == others)
    }

    pub fn describe(&self) -> String {
        let name = self.model.rsplit('/').next().unwrap_or_default();
        self.precision.as_ref().map_or(name.to_owned(), |precision| format!("{name} · {precision}"))
    }
}

impl Answer {
    pub fn text(&self) -> String {
        let tokens = self.tokens.iter().map(|token| token.text.as_str());
        [self.written.as_str()].into_iter().chain(tokens).collect()
    }

    /// Those of the exit heads, which are what an accuracy level speaks of.
    pub fn head_drafts(&self) -> Checked {
        let is_heads = |token: &&Token| token.source.head().is_some();
        let replaced = self.tokens.iter().filter_map(|token| token.rejected.as_deref());
        let kept = self.tokens.iter().filter(is_heads).count();
        Checked { kept, rejected: replaced.filter(is_heads).count() }
    }

    pub fn is_measured(&self) -> bool {
        self.figures.as_ref().is_some_and(|figures| figures.measured_speedup.is_some())
    }

    /// While it is being written, this is the rate so far.
    pub fn tokens_per_second(&self) -> Option<f64> {
        if let Some(figures) = &self.figures {
            return figures.tokens_per_second;
        }
        let rate = per(self.tokens.len().checked_sub(1)?, (*self.seconds.last()?).into());
        (rate > 0.0).then_some(rate)
    }

    /// The text is now the user's, so it has no tokens, colours or figures.
    pub fn rewritten(self, text: String) -> Self {
        if text == self.text() {
            return self;
        }
        let prompt_opened_thinking =
            self.setup.prompt_opened_thinking && text.contains(THINKING_END);
        let setup = Setup { prompt_opened_thinking, ..self.setup };
        Self { author: self.author, setup, written: text, ..Self::default() }
    }
}

impl Setup {
    /// Of the text of a reply that was asked for in this way.
    pub fn split(&self, text: &str) -> Split {
        let thinking =
            if self.prompt_opened_thinking { Thinking::Begun } else { Thinking::Possible };
        thinking.split(text)
    }
}

impl Turn {
    /// What the model is shown of the user's message.
    pub fn message(&self) -> String {
        message_with(&self.attachments, &self.prompt)
    }

    pub fn with_answer(&self, answer: Option<Answer>) -> Self {
        Self { attachments: self.attachments.clone(), prompt: self.prompt.clone(), answer }
    }

    /// What later turns see of the reply, which leaves its thinking out.
    pub fn spoken_answer(&self) -> Option<String> {
        let answer = self.answer.as_ref()?;
        let mut text = answer.text();
        Some(text.split_off(answer.setup.split(&text).answer_start)).filter(|text| !text.is_empty())
    }
}

impl Figures {
    pub fn of(reply: &Reply) -> Self {
        let stats = &reply.stats;
        let drafters = reply.heads.iter().chain(&reply.draft_model);
        Self {
            first_token_seconds: stats.first_token_seconds,
            tokens_per_second: Some(stats.tokens_per_second).filter(|&rate| rate > 0.0),
            tokens_per_round: per(reply.tokens.len().saturating_sub(1), stats.rounds as f64),
            drafted: stats.drafted,
            accepted: stats.accepted,
            probes: drafters.map(|report| report.probes).sum(),
            mean_exit_depth: stats.mean_exit_depth,
            pauses: reply.pauses.clone(),
            estimated_speedup: stats.estimated_speedup,
            ..Self::default()
        }
    }

    pub fn speedup(&self) -> Option<f64> {
        self.measured_speedup.or(self.estimated_speedup)
    }
}
