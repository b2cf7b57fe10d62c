//! A reply's thinking, as the logit rules see it. The rules of the answer wait until it is over.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::base::error::Result;
use crate::text::Tokenizer;
use crate::text::thinking::{Thinking, ThinkingParser};

pub struct Thought {
    tokenizer: Arc<Tokenizer>,
    parser: ThinkingParser,
    /// How many more tokens it may have.
    budget: usize,
    /// What is still to be written of the end that a spent budget forces.
    ending: VecDeque<u32>,
}

impl Thought {
    pub fn new(tokenizer: &Arc<Tokenizer>, thinking: Thinking, budget: Option<usize>) -> Self {
        Self {
            tokenizer: Arc::clone(tokenizer),
            parser: ThinkingParser::new(thinking),
            budget: budget.unwrap_or(usize::MAX),
            ending: VecDeque::new(),
        }
    }

    pub fn is_over(&self) -> bool {
        self.parser.is_answering()
    }

    pub fn takes(&self, token: u32) -> bool {
        self.parser.takes_as_thinking(&self.tokenizer.shown(token))
    }

    pub fn forced_token(&mut self) -> Result<Option<u32>> {
        if self.budget == 0 && self.ending.is_empty() && self.parser.is_inside_thought() {
            self.ending = self.tokenizer.end_of_thinking()?.into();
        }
        Ok(self.ending.pop_front())
    }

    pub fn push(&mut self, token: u32) {
        self.parser.push(&self.tokenizer.shown(token));
        self.budget = self.budget.saturating_sub(1);
    }
}
