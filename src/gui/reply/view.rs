//! One reply as the window knows it, built up from its events.

use std::collections::HashMap;

use super::saved::{Answer, Figures};
use super::verdict::Verdict;
use crate::decode::Source;
use crate::engine::reply::{Event, Reply, Token};
use crate::inspect::preview::{Exits, Preview};
use crate::text::thinking::Split;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    Kept,
    Pending,
    Rejected,
}

#[derive(Default)]
pub struct ReplyView {
    pub answer: Answer,
    pub text: String,
    /// For each token, where it ends in the text.
    ends: Vec<usize>,
    pub counts: HashMap<Source, usize>,
    pub is_running: bool,
    speedup_so_far: Option<f64>,
    /// What the loaded heads make of it, once the slider has asked.
    pub preview: Option<Preview>,
    /// Present while it is tinted as the slider's level would have it.
    pub previewed: Option<Exits>,
    /// Drafts after the committed tokens. The first `verified` wait only for their text.
    pub pending: Vec<Token>,
    verified: usize,
    /// Each with the seconds since the first, for replays.
    pub events: Vec<(f32, Event)>,
    /// Every row that a round has run, for the timeline.
    pub rows: Vec<Row>,
    rounds: usize,
    /// Where the clock stood when the reply was continued.
    earlier_seconds: f32,
}

pub struct Row {
    pub token: Token,
    pub round: usize,
    /// The place in the reply that it was meant for.
    pub index: usize,
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Pending,
    Kept,
    Rejected,
    /// It stood on a draft that was rejected.
    Dropped,
}

impl ReplyView {
    /// A reply that is about to get its tokens.
    pub fn starting(answer: &Answer) -> Self {
        let (author, setup, written) =
            (answer.author.clone(), answer.setup.clone(), answer.written.clone());
        Self {
            text: written.clone(),
            answer: Answer { author, setup, written, ..Answer::default() },
            is_running: true,
            ..Self::default()
        }
    }

    /// Its rounds are told again from its tokens. Drafts that were dropped unchecked are not saved.
    pub fn of_saved(answer: &Answer) -> Self {
        let (mut view, mut began) = (Self::starting(answer), 0.0);
        for round in answer.tokens.split_inclusive(|token| token.source == Source::Full) {
            let ended = answer.seconds.get(view.tokens().len()).copied().unwrap_or(began);
            let draft_of = |token: &Token| match token.source {
                Source::Full => token.rejected.as_deref().cloned(),
                _ => Some(token.clone()),
            };
            round
                .iter()
                .filter_map(draft_of)
                .for_each(|draft| view.apply(began, Event::Drafted(draft)));
            for token in round {
                if token.source != Source::Full {
                    view.apply(ended, Event::Accepted);
                } else if token.rejected.is_some() {
                    view.apply(ended, Event::Rejected);
                }
                view.apply(ended, Event::Committed(token.clone()));
            }
            began = ended;
        }
        view.end_as(answer);
        view
    }

    pub fn resume(&mut self) {
        self.earlier_seconds = self.answer.seconds.last().copied().unwrap_or(0.0);
        (self.is_running, self.answer.stop_reason, self.answer.figures) = (true, None, None);
    }

    pub fn apply(&mut self, seconds: f32, event: Event) {
        let seconds = self.earlier_seconds + seconds;
        match &event {
            Event::Drafted(token) => {
                self.add_row(token, self.tokens().len() + self.pending.len(), Fate::Pending);
                self.pending.push(token.clone());
            }
            Event::Accepted => {
                self.verified = self.pending.len().min(self.verified + 1);
                self.settle(Fate::Kept, Fate::Pending);
            }
            Event::Rejected => {
                self.pending.truncate(self.verified);
                self.settle(Fate::Rejected, Fate::Dropped);
            }
            Event::Committed(token) => self.commit(seconds, token.clone()),
            &Event::Timed { speedup } => self.speedup_so_far = Some(speedup),
        }
        self.events.push((seconds, event));
    }

    fn add_row(&mut self, token: &Token, index: usize, fate: Fate) {
        self.rows.push(Row { token: token.clone(), round: self.rounds, index, fate });
    }

    /// Gives the oldest pending draft one fate, and those after it another.
    fn settle(&mut self, oldest: Fate, others: Fate) {
        let settled = self.rows.iter().rposition(|row| row.fate != Fate::Pending);
        for (index, row) in self.rows[settled.map_or(0, |last| last + 1)..].iter_mut().enumerate() {
            row.fate = if index == 0 { oldest } else { others };
        }
    }

    fn commit(&mut self, seconds: f32, token: Token) {
        if token.source == Source::Full {
            // A token that ends inside a character is committed late, after the next round's drafts.
            let first_draft = self.rows.len().saturating_sub(self.pending.len());
            for later in &mut self.rows[first_draft..] {
                (later.index, later.round) = (later.index + 1, later.round + 1);
            }
            self.add_row(&token, self.tokens().len(), Fate::Kept);
            self.rows[first_draft..].rotate_right(1);
            self.rounds += 1;
        } else if self.verified > 0 {
            self.pending.remove(0);
            self.verified -= 1;
        }
        self.text.push_str(&token.text);
        self.ends.push(self.text.len());
        *self.counts.entry(token.source).or_default() += 1;
        self.answer.tokens.push(token);
        self.answer.seconds.push(seconds);
    }

    pub fn stop(&mut self) {
        self.settle(Fate::Dropped, Fate::Dropped);
        (self.pending, self.verified, self.is_running) = (Vec::new(), 0, false);
    }

    pub fn finish(&mut self, reply: &Reply) {
        self.stop();
        self.answer.stop_reason = Some(reply.stop_reason);
        self.answer.figures = Some(Figures::of(reply));
    }

    /// Ends as another telling of the same reply did.
    pub fn end_as(&mut self, other: &Answer) {
        self.stop();
        self.answer.stop_reason = other.stop_reason;
        self.answer.figures.clone_from(&other.figures);
    }

    pub fn tokens(&self) -> &[Token] {
        &self.answer.tokens
    }

    pub fn ids(&self) -> Vec<u32> {
        self.tokens().iter().map(|token| token.id).collect()
    }

    /// Of a reply that is running.
    pub fn verdict_so_far(&self) -> Option<Verdict> {
        let drafted = self.rows.iter().filter(|row| row.token.source != Source::Full).count();
        Some(Verdict::estimated(self.speedup_so_far.filter(|_| self.answer.setup.drafts)?, drafted))
    }

    /// Where a token would have left, while a preview is on show.
    pub fn previewed_source(&self, index: usize) -> Option<Source> {
        self.previewed.as_ref()?.sources.get(index).copied()
    }

    /// Indices past the tokens are those of the pending drafts.
    pub fn token_or_draft(&self, index: usize) -> (&Token, Standing) {
        match index.checked_sub(self.tokens().len()) {
            None => (&self.tokens()[index], Standing::Kept),
            Some(draft) if draft < self.verified => (&self.pending[draft], Standing::Kept),
            Some(draft) => (&self.pending[draft], Standing::Pending),
        }
    }

    /// The token that a byte of the text belongs to. What the user wrote has none.
    pub fn token_at(&self, byte: usize) -> Option<usize> {
        let index = self.tokens_before(byte);
        (byte >= self.answer.written.len() && index < self.ends.len()).then_some(index)
    }

    pub fn tokens_before(&self, byte: usize) -> usize {
        self.ends.partition_point(|&end| end <= byte)
    }

    pub fn split(&self) -> Split {
        self.answer.setup.split(&self.text)
    }
}
