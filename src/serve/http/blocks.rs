//! A reply as a list of blocks, each of which is thinking, text or a call.

use super::events::Event;

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Thinking,
    Text,
    Call { id: String, name: String },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Block {
    pub kind: Kind,
    /// For a call, its arguments.
    pub text: String,
}

/// Each has the index of its block.
pub enum Change {
    Opened(usize),
    Grew(usize, String),
    Closed(usize),
}

#[derive(Default)]
pub struct Blocks(pub Vec<Block>);

impl Blocks {
    pub fn of(events: Vec<Event>) -> Self {
        let mut blocks = Self::default();
        blocks.add(events, true);
        blocks
    }

    pub fn add(&mut self, events: Vec<Event>, are_last: bool) -> Vec<Change> {
        let mut changes = Vec::new();
        for event in events {
            let (kind, text) = match event {
                Event::Thinking(text) => (Some(Kind::Thinking), text),
                Event::Text(text) => (Some(Kind::Text), text),
                Event::Call { id, name } => (Some(Kind::Call { id, name }), String::new()),
                Event::Arguments(text) => (None, text),
            };
            if let Some(kind) =
                kind.filter(|kind| self.0.last().is_none_or(|last| last.kind != *kind))
            {
                changes.extend(self.last_index().map(Change::Closed));
                changes.push(Change::Opened(self.0.len()));
                self.0.push(Block { kind, text: String::new() });
            }
            if let Some(index) = self.last_index().filter(|_| !text.is_empty()) {
                self.0[index].text += &text;
                changes.push(Change::Grew(index, text));
            }
        }
        changes.extend(self.last_index().filter(|_| are_last).map(Change::Closed));
        changes
    }

    fn last_index(&self) -> Option<usize> {
        self.0.len().checked_sub(1)
    }
}
