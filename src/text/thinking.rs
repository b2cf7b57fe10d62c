//! Telling a reply's thinking from its answer. The engine and every front end do that here.

use std::ops::Range;

pub const THINKING_START: &str = "<think>";
pub const THINKING_END: &str = "</think>";

/// Whether the reply to a prompt starts with thinking.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Thinking {
    /// The prompt is plain text, or its answer has begun.
    #[default]
    Off,
    /// Nothing asks for it, but a model may still open it.
    Possible,
    Expected,
    /// The prompt has already opened it.
    Begun,
}

/// Places in a reply's text. The tags, and the whitespace around them, belong to neither part.
#[derive(Clone, Debug, PartialEq)]
pub struct Split {
    pub thought: Option<Range<usize>>,
    /// The text's length, until the answer has begun.
    pub answer_start: usize,
}

#[derive(Debug, Default, PartialEq)]
pub struct Parts {
    pub thinking: String,
    pub answer: String,
}

/// Splits a reply as it grows. The parts are the same however the text was cut into tokens.
#[derive(Clone)]
pub struct ThinkingParser {
    thinking: Thinking,
    /// Up to where the answer begins.
    text: String,
    /// How many bytes of the thought have been given out.
    released: usize,
    has_thought: bool,
    is_answering: bool,
}

impl Thinking {
    pub fn is_expected(self) -> bool {
        matches!(self, Self::Expected | Self::Begun)
    }

    /// Of a whole reply.
    pub fn split(self, text: &str) -> Split {
        let start_of = |rest: &str| text.len() - rest.len();
        let inside = match text.trim_start().strip_prefix(THINKING_START) {
            Some(inside) if self != Self::Off => inside.trim_start(),
            None if self == Self::Begun => text.trim_start(),
            _ => return Split { thought: None, answer_start: 0 },
        };
        let (thought, after) = inside.split_once(THINKING_END).unwrap_or((inside, ""));
        let start = start_of(inside);
        let thought = Some(start..start + thought.trim_end().len());
        Split { thought, answer_start: start_of(after.trim_start()) }
    }

    /// Of a reply that goes on. What may yet become a tag is in neither part.
    pub fn split_so_far(self, text: &str) -> Split {
        let so_far = text.trim_start();
        if self != Self::Off && so_far != THINKING_START && THINKING_START.starts_with(so_far) {
            return Split {
                thought: (self == Self::Begun).then_some(0..0),
                answer_start: text.len(),
            };
        }
        let split = self.split(text);
        if split.thought.is_none() || split.answer_start < text.len() {
            return split;
        }
        let certain = &text[..text.len() - begun_tag(text, THINKING_END)];
        Split { answer_start: text.len(), ..self.split(certain) }
    }
}

/// How many bytes at the end of `text` are a start of `tag`, short of all of it.
pub fn begun_tag(text: &str, tag: &str) -> usize {
    (1..tag.len()).rev().find(|&length| text.ends_with(&tag[..length])).unwrap_or(0)
}

impl ThinkingParser {
    pub fn new(thinking: Thinking) -> Self {
        Self {
            thinking,
            text: String::new(),
            released: 0,
            has_thought: thinking == Thinking::Begun,
            is_answering: thinking == Thinking::Off,
        }
    }

    pub fn is_answering(&self) -> bool {
        self.is_answering
    }

    pub fn has_thought(&self) -> bool {
        self.has_thought
    }

    /// Whether a thought is open, with no part of its end tag written.
    pub fn is_inside_thought(&self) -> bool {
        self.has_thought
            && !self.text.contains(THINKING_END)
            && begun_tag(&self.text, THINKING_END) == 0
    }

    /// Whether `more` would come before the answer, in a reply that thinks.
    pub fn takes_as_thinking(&self, more: &str) -> bool {
        if self.is_answering {
            return false;
        }
        let text = self.text.clone() + more;
        let split = self.thinking.split_so_far(&text);
        split.thought.is_some() && split.answer_start == text.len()
    }

    /// Returns what has become certain.
    pub fn push(&mut self, more: &str) -> Parts {
        if self.is_answering {
            return Parts { answer: more.to_owned(), ..Parts::default() };
        }
        self.text += more;
        self.release(self.thinking.split_so_far(&self.text))
    }

    pub fn finish(&mut self) -> Parts {
        if self.is_answering {
            Parts::default()
        } else {
            self.release(self.thinking.split(&self.text))
        }
    }

    fn release(&mut self, Split { thought, answer_start }: Split) -> Parts {
        self.has_thought = thought.is_some();
        self.is_answering = answer_start < self.text.len();
        let thought = &self.text[thought.unwrap_or_default()];
        let thinking = thought[self.released..].to_owned();
        self.released = thought.len();
        Parts { thinking, answer: self.text[answer_start..].to_owned() }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parts(thinking: Thinking, text: &str) -> [&str; 2] {
        let Split { thought, answer_start } = thinking.split(text);
        [&text[thought.unwrap_or_default()], &text[answer_start..]]
    }

    #[test]
    fn thinking_is_found_whoever_opened_it() {
        assert_eq!(
            parts(Thinking::Possible, "\n<think>\nHm.\n</think>\n\nYes. "),
            ["Hm.", "Yes. "]
        );
        assert_eq!(parts(Thinking::Begun, "Hm.</think>Yes</think>"), ["Hm.", "Yes</think>"]);
        assert_eq!(parts(Thinking::Begun, "Hm, cut"), ["Hm, cut", ""]);
        assert_eq!(parts(Thinking::Expected, " a <think>"), ["", " a <think>"]);
        assert_eq!(parts(Thinking::Off, "<think>a</think>"), ["", "<think>a</think>"]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(500))]

        #[test]
        fn a_growing_reply_gives_the_parts_of_the_whole(
            text in "(<think>|</think>|</|<|\n| |é|a){0,8}",
            thinking in prop::sample::select(vec![Thinking::Off, Thinking::Possible, Thinking::Begun]),
        ) {
            let mut parser = ThinkingParser::new(thinking);
            let mut all: Vec<Parts> = text.split_inclusive(|_| true).map(|own| parser.push(own)).collect();
            all.push(parser.finish());
            let joined = |part: fn(&Parts) -> &str| all.iter().map(part).collect::<String>();
            prop_assert_eq!([joined(|own| &own.thinking), joined(|own| &own.answer)], parts(thinking, &text));
        }
    }
}
