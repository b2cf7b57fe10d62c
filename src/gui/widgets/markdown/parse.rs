//! Markdown as a flat list of blocks, in which each character remembers where it came from.

use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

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
}

impl Text {
    pub fn plain(&self) -> String {
        self.spans.iter().map(|span| span.text.as_str()).collect()
    }

    /// `origin` maps a byte of `text` to one of the reply.
    fn push(&mut self, text: &str, style: Style, origin: impl Fn(usize) -> usize) {
        let mut shown = String::new();
        for (offset, letter) in text.char_indices() {
            if !letter.is_control() || matches!(letter, '\n' | '\t') {
                shown.push(letter);
                self.origins.push(origin(offset));
            }
        }
        match self.spans.last_mut() {
            Some(last) if last.style == style => last.text.push_str(&shown),
            _ => self.spans.push(Span { text: shown, style }),
        }
    }

    fn without_last_newline(mut self) -> Self {
        if let Some(last) = self.spans.last_mut().filter(|last| last.text.ends_with('\n')) {
            last.text.pop();
            self.origins.pop();
        }
        self
    }
}

/// Reads the part of `reply` that is in `bytes`.
pub fn parse(reply: &str, bytes: Range<usize>) -> Vec<Block> {
    let options =
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    let mut builder = Builder { reply, ..Builder::default() };
    for (event, own) in Parser::new_ext(&reply[bytes.clone()], options).into_offset_iter() {
        builder.hear(event, bytes.start + own.start..bytes.start + own.end);
    }
    builder.end_paragraph();
    builder.blocks
}

#[derive(Default)]
struct Builder<'a> {
    reply: &'a str,
    blocks: Vec<Block>,
    text: Text,
    /// One for each open span, innermost last.
    styles: Vec<Style>,
    /// For each open link or image, its address.
    addresses: Vec<String>,
    /// For each open list, its next number if it has numbers.
    lists: Vec<Option<u64>>,
    quotes: usize,
    marker: Option<String>,
    language: String,
    rows: Vec<Vec<Text>>,
}

impl Builder<'_> {
    fn hear(&mut self, event: Event, bytes: Range<usize>) {
        let style = self.style();
        match event {
            Event::Start(tag) => self.start(tag, bytes),
            Event::End(tag) => self.end(tag, bytes),
            // HTML is never interpreted.
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => {
                self.push(&text, style, bytes)
            }
            Event::Code(text) => self.push(&text, Style { is_code: true, ..style }, bytes),
            // Models break lines where they mean to, as in verse.
            Event::SoftBreak | Event::HardBreak => self.push("\n", style, bytes),
            Event::TaskListMarker(is_done) => {
                self.push(if is_done { "[x] " } else { "[ ] " }, style, bytes)
            }
            Event::Rule => {
                self.end_paragraph();
                self.add(Kind::Rule);
            }
            _ => {}
        }
    }

    fn style(&self) -> Style {
        self.styles.last().copied().unwrap_or_default()
    }

    /// Text that is not spelled out in `bytes`, such as an entity's, belongs to their start.
    fn push(&mut self, text: &str, style: Style, bytes: Range<usize>) {
        let found = self.reply.get(bytes.clone()).and_then(|source| source.find(text));
        self.text.push(text, style, |offset| bytes.start + found.map_or(0, |start| start + offset));
    }

    fn start(&mut self, tag: Tag, bytes: Range<usize>) {
        let style = self.style();
        match tag {
            Tag::Strong => self.styles.push(Style { is_bold: true, ..style }),
            Tag::Emphasis => self.styles.push(Style { is_italic: true, ..style }),
            Tag::Strikethrough => self.styles.push(Style { is_struck: true, ..style }),
            Tag::Link { dest_url, .. } => {
                self.addresses.push(dest_url.into_string());
                self.styles.push(Style { is_link: true, ..style });
            }
            Tag::Image { dest_url, .. } => {
                self.addresses.push(dest_url.into_string());
                self.styles.push(Style { is_quiet: true, ..style });
                self.push("Image: ", self.style(), bytes);
            }
            Tag::TableHead | Tag::TableRow => self.rows.push(Vec::new()),
            block => {
                // The text of an item in a tight list has no paragraph around it.
                self.end_paragraph();
                self.start_block(block);
            }
        }
    }

    fn start_block(&mut self, tag: Tag) {
        match tag {
            Tag::BlockQuote(_) => self.quotes += 1,
            Tag::List(first) => self.lists.push(first),
            Tag::Item => {
                self.marker = Some(match self.lists.last_mut() {
                    Some(Some(next)) => format!("{}.", std::mem::replace(next, *next + 1)),
                    _ => "•".into(),
                });
            }
            Tag::CodeBlock(CodeBlockKind::Fenced(info)) => {
                self.language = info.split_whitespace().next().unwrap_or_default().into();
            }
            _ => {}
        }
    }

    fn end(&mut self, tag: TagEnd, bytes: Range<usize>) {
        match tag {
            TagEnd::Strong | TagEnd::Emphasis | TagEnd::Strikethrough => _ = self.styles.pop(),
            TagEnd::Link | TagEnd::Image => self.end_link(bytes),
            TagEnd::Heading(level) => {
                let text = std::mem::take(&mut self.text);
                self.add(Kind::Heading { level: level as usize, text });
            }
            TagEnd::CodeBlock => {
                let text = std::mem::take(&mut self.text).without_last_newline();
                let language = std::mem::take(&mut self.language);
                self.add(Kind::Code { language, text });
            }
            TagEnd::TableCell => {
                if let Some(row) = self.rows.last_mut() {
                    row.push(std::mem::take(&mut self.text));
                }
            }
            TagEnd::Table => {
                let rows = std::mem::take(&mut self.rows);
                self.add(Kind::Table(rows));
            }
            TagEnd::Item => {
                self.end_paragraph();
                // An empty item is all that a reply such as "42." holds.
                if self.marker.is_some() {
                    self.add(Kind::Paragraph(Text::default()));
                }
            }
            TagEnd::List(_) => _ = self.lists.pop(),
            TagEnd::BlockQuote(_) => self.quotes -= 1,
            _ => self.end_paragraph(),
        }
    }

    /// A link cannot be clicked, so its address is written out, where it can be read and copied.
    fn end_link(&mut self, bytes: Range<usize>) {
        self.styles.pop();
        let address = self.addresses.pop().unwrap_or_default();
        let is_spelled = self.text.spans.last().is_some_and(|last| last.text.ends_with(&address));
        if !is_spelled {
            let style = Style { is_quiet: true, ..self.style() };
            for piece in [" (", &address, ")"] {
                self.push(piece, style, bytes.clone());
            }
        }
    }

    fn end_paragraph(&mut self) {
        if !self.text.origins.is_empty() {
            let text = std::mem::take(&mut self.text).without_last_newline();
            self.add(Kind::Paragraph(text));
        }
    }

    fn add(&mut self, kind: Kind) {
        let (lists, marker) = (self.lists.len(), self.marker.take());
        self.blocks.push(Block { kind, lists, quotes: self.quotes, marker });
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn texts(block: &Block) -> Vec<&Text> {
        match &block.kind {
            Kind::Paragraph(text) | Kind::Heading { text, .. } | Kind::Code { text, .. } => {
                vec![text]
            }
            Kind::Table(rows) => rows.iter().flatten().collect(),
            Kind::Rule => Vec::new(),
        }
    }

    #[test]
    fn each_character_points_at_itself_in_the_reply() {
        let reply = "<think>\n# Tïtle\n\n3. **bold** and `côde`\n   - inner\n\n   ```py x\n   a = 1\n     b\n   ```\n\n\
                     > quoted\n\n| a | é |\n|---|---|\n| 1 | 2 |\n";
        let blocks = parse(reply, 8..reply.len());
        let shown: Vec<String> = blocks.iter().flat_map(texts).map(Text::plain).collect();
        assert_eq!(
            shown,
            ["Tïtle", "bold and côde", "inner", "a = 1\n  b", "quoted", "a", "é", "1", "2"]
        );
        for text in blocks.iter().flat_map(texts) {
            let sources = text.origins.iter().flat_map(|&at| reply[at..].chars().next());
            assert_eq!(sources.collect::<String>(), text.plain());
        }
        assert_eq!(
            (blocks[1].marker.as_deref(), blocks[2].lists, blocks[4].quotes),
            (Some("3."), 2, 1)
        );
    }

    #[test]
    fn links_images_and_html_are_only_text() {
        let reply = "[a](http://b.test) ![c](http://d.test/e.png) <http://f.test> <b>g</b>";
        assert_eq!(
            texts(&parse(reply, 0..reply.len())[0])[0].plain(),
            "a (http://b.test) Image: c (http://d.test/e.png) http://f.test <b>g</b>"
        );
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(300))]
        #[test]
        fn any_reply_gives_an_origin_for_each_character(
            reply in "(\\*\\*|[*_`>|#é \\t\\r\\n\\[\\]()!<a-]|```|1\\. |&amp;|\\|-\\|\\n|\\x00){0,60}"
        ) {
            for text in parse(&reply, 0..reply.len()).iter().flat_map(texts) {
                prop_assert_eq!(text.origins.len(), text.plain().chars().count());
                prop_assert!(text.origins.iter().all(|&origin| origin <= reply.len()));
            }
        }
    }
}
