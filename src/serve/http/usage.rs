//! A response's token counts, over all its choices.

use serde_json::{Value, json};

use super::choice::Choice;
use crate::decode::Source;
use crate::engine::reply::Reply;

#[derive(Default)]
pub struct Usage {
    prompt: usize,
    cached: usize,
    completion: usize,
    reasoning: usize,
    prediction_drafted: usize,
    prediction_accepted: usize,
}

impl Usage {
    /// A prompt counts once, however many replies it gets.
    pub fn add(&mut self, reply: &Reply, choice: &Choice, counts_prompt: bool) {
        if counts_prompt {
            self.prompt += reply.prompt_ids.len();
            self.cached += reply.stats.cached_tokens;
        }
        self.completion += choice.shown(&reply.tokens).len();
        self.reasoning += choice.reasoning_tokens;
        let predicted = reply.work.iter().find(|work| work.source == Source::Prediction);
        self.prediction_drafted += predicted.map_or(0, |work| work.drafted);
        self.prediction_accepted +=
            reply.tokens.iter().filter(|token| token.source == Source::Prediction).count();
    }

    pub fn to_json(&self) -> Value {
        json!({
            "prompt_tokens": self.prompt,
            "completion_tokens": self.completion,
            "total_tokens": self.prompt + self.completion,
            "prompt_tokens_details": {"cached_tokens": self.cached},
            "completion_tokens_details": {
                "reasoning_tokens": self.reasoning,
                "accepted_prediction_tokens": self.prediction_accepted,
                "rejected_prediction_tokens": self.prediction_drafted - self.prediction_accepted,
            },
        })
    }
}
