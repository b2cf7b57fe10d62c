//! A long chat, for the tests and for the benchmark of frames.

use std::sync::Arc;

use crate::decode::{Source, StopReason};
use crate::engine::prompt_cache::ChatId;
use crate::engine::reply::Token;
use crate::gui::reply::{Answer, Author, Chat, ChatInfo, Turn};

const TOKENS_A_TURN: usize = 300;
const SAMPLE: &str = "## Step N\n\nThe loop below walks the list **once**, and keeps the `largest` value that \
    it has seen by step N, so it needs no memory beyond one variable.\n\n- It starts from item N.\n- It stops \
    at the end.\n\n```python\ndef largest_N(items):\n    best = items[0]\n    for item in items:\n        \
    best = max(best, item)\n    return best\n```\n\n| Items | Steps |\n|---|---|\n| N | N |\n\n\
    It takes \\( n - N \\) comparisons, and their mean is\n\n\\[ \\frac{1}{n} \\sum_{i=1}^{N} \\sqrt{x_i^2 + N} \\]\n\n";

/// Markdown of every kind, in rounds of three. The numbers keep egui from reusing an earlier layout.
pub fn tokens() -> impl Iterator<Item = Token> {
    let words = (0..).flat_map(|step: usize| {
        SAMPLE.split_inclusive([' ', '\n']).map(move |word| word.replace('N', &step.to_string()))
    });
    let sources = [Source::DraftModel, Source::Lookup, Source::Full].into_iter().cycle();
    words.zip(sources).map(|(text, source)| Token {
        id: 0,
        text,
        source,
        depth: 0,
        uncertainty: None,
        rejected: None,
        looks: Vec::new(),
        logprobs: None,
    })
}

pub fn answer(tokens: Vec<Token>) -> Answer {
    let author = Author { model: "Sample".into(), layers: 36, ..Author::default() };
    Answer { author, tokens, stop_reason: Some(StopReason::Eos), ..Answer::default() }
}

pub fn sample_chat(turns: usize) -> Chat {
    let answer = Some(answer(tokens().take(TOKENS_A_TURN).collect()));
    let turn = Arc::new(Turn {
        prompt: "How do I find the largest item of a list?".into(),
        answer,
        ..Turn::default()
    });
    let info = ChatInfo {
        id: ChatId(turns as u64),
        options: Some(Default::default()),
        ..ChatInfo::default()
    };
    Chat {
        info,
        title: format!("A chat of {turns} turns"),
        turns: vec![turn; turns],
        ..Chat::default()
    }
}
