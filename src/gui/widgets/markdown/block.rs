//! Markdown as a flat list of blocks, in which each character remembers where it came from.

use crate::gui::theme::Syntax;

#[derive(Clone, Debug, PartialEq)]
pub struct Block {
    pub kind: Kind,
    /// How many lists and how many quotes it stands in.
    pub lists: usize,
    pub quotes: usize,
    /// The bullet or number of the item that it opens.
    pub marker: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Kind {
    Paragraph(Text),
    Heading {
        level: usize,
        text: Text,
    },
    Code {
        language: String,
        text: Text,
    },
    /// A formula on a line of its own.
    Maths(Text),
    /// The first row is the header.
    Table(Vec<Vec<Text>>),
    Rule,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Text {
    pub spans: Vec<Span>,
    /// For each character, its byte in the reply.
    pub origins: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    pub text: String,
    pub style: Style,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Style {
    pub is_bold: bool,
    pub is_italic: bool,
    pub is_struck: bool,
    pub is_code: bool,
    pub is_link: bool,
    pub is_quiet: bool,
    /// The span is then one formula, with its delimiters.
    pub is_maths: bool,
    pub syntax: Option<Syntax>,
}

impl Text {
    pub fn plain(&self) -> String {
        self.spans.iter().map(|span| span.text.as_str()).collect()
    }

    /// Its first characters get these kinds.
    pub fn highlighted(&self, kinds: &[Option<Syntax>]) -> Self {
        let (mut spans, mut kinds): (Vec<Span>, _) = (Vec::new(), kinds.iter().copied());
        for letter in self.spans.iter().flat_map(|span| span.text.chars()) {
            let style = Style { syntax: kinds.next().flatten(), ..Style::default() };
            match spans.last_mut() {
                Some(last) if last.style == style => last.text.push(letter),
                _ => spans.push(Span { text: letter.into(), style }),
            }
        }
        Self { spans, origins: self.origins.clone() }
    }

    /// `origin` maps a byte of `text` to one of the reply.
    pub fn push(&mut self, text: &str, style: Style, origin: impl Fn(usize) -> usize) {
        let mut shown = String::new();
        for (offset, letter) in text.char_indices() {
            if !letter.is_control() || matches!(letter, '\n' | '\t') {
                shown.push(letter);
                self.origins.push(origin(offset));
            }
        }
        match self.spans.last_mut() {
            Some(last) if last.style == style && !style.is_maths => last.text.push_str(&shown),
            _ => self.spans.push(Span { text: shown, style }),
        }
    }

    pub fn without_last_newline(mut self) -> Self {
        if let Some(last) = self.spans.last_mut().filter(|last| last.text.ends_with('\n')) {
            last.text.pop();
            self.origins.pop();
        }
        self
    }
}
