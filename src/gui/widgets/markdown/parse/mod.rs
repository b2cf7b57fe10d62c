//! From a reply's Markdown to its blocks.

use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use super::block::{Block, Kind, Style, Text};
use super::maths::{self, Source};
use crate::model::shared_length;

const MASK: &str = "x";

/// Part of a reply, parsed.
#[derive(Default)]
pub struct Parsed {
    pub blocks: Vec<Block>,
    /// The last place before which more text can change nothing.
    settled: Option<Settled>,
}

#[derive(Clone, Copy)]
struct Settled {
    blocks: usize,
    byte: usize,
    /// The end of the line that showed that a new block starts there.
    line_end: usize,
}

impl Parsed {
    /// Reads the part of `reply` that is in `bytes`.
    pub fn of(reply: &str, bytes: Range<usize>) -> Self {
        let source = &reply[bytes.clone()];
        let formulas = maths::find(source);
        let mut masked = source.to_owned();
        formulas.iter().for_each(|own| masked.replace_range(own.clone(), &MASK.repeat(own.len())));
        let mut builder =
            Builder { source, masked: &masked, start: bytes.start, formulas, ..Builder::default() };
        let options =
            Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
        let (mut depth, mut settled) = (0, None);
        for (event, own) in Parser::new_ext(&masked, options).into_offset_iter() {
            if depth == 0 && source[..own.start].ends_with("\n\n") {
                let (blocks, byte) = (builder.blocks.len(), bytes.start + own.start);
                let line = source[own.start..].find('\n');
                settled = line
                    .map(|length| Settled { blocks, byte, line_end: byte + length })
                    .or(settled);
            }
            depth += i32::from(matches!(event, Event::Start(_)))
                - i32::from(matches!(event, Event::End(_)));
            builder.hear(event, own);
        }
        builder.end_paragraph();
        Self { blocks: builder.blocks, settled }
    }

    /// Follows a reply that has grown, reading only its end again. Returns how many blocks are as they were.
    pub fn grow(&mut self, reply: &str, bytes: Range<usize>) -> usize {
        let kept = self.settled.filter(|own| own.line_end < bytes.end);
        let (count, start) = kept.map_or((0, bytes.start), |own| (own.blocks, own.byte));
        let rest = Self::of(reply, start..bytes.end);
        let same = count + shared_length(&self.blocks[count..], &rest.blocks);
        self.blocks.splice(count.., rest.blocks);
        self.settled =
            rest.settled.map(|own| Settled { blocks: count + own.blocks, ..own }).or(kept);
        same
    }
}

#[derive(Default)]
struct Builder<'a> {
    source: &'a str,
    /// The same, with letters in place of its `formulas`.
    masked: &'a str,
    formulas: Vec<Range<usize>>,
    /// Where both start in the reply.
    start: usize,
    blocks: Vec<Block>,
    text: Text,
    /// One for each open span, innermost last.
    styles: Vec<Style>,
    /// For each open link or image, its address.
    addresses: Vec<String>,
    /// For each open list, its next number if it has numbers.
    lists: Vec<Option<u64>>,
    quotes: usize,
    /// It is in a heading, a table or code, which a formula must not break up.
    is_enclosed: bool,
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
        let Some(first) = self.masked.get(bytes.clone()).and_then(|own| own.find(text)) else {
            return self.text.push(text, style, |_| self.start + bytes.start);
        };
        let (mut place, end) = (bytes.start + first, bytes.start + first + text.len());
        let next = self.formulas.partition_point(|own| own.start < place);
        let inside: Vec<_> =
            self.formulas[next..].iter().take_while(|own| own.end <= end).cloned().collect();
        for formula in inside {
            self.push_source(place..formula.start, style);
            place = formula.end;
            self.push_formula(formula, style);
        }
        self.push_source(place..end, style);
    }

    fn push_source(&mut self, bytes: Range<usize>, style: Style) {
        let text = &self.source[bytes.clone()];
        // The white space around a formula on a line of its own would make empty paragraphs.
        let follows_formula = self.text.origins.is_empty() && !self.is_enclosed;
        let shown = if follows_formula { text.trim_start() } else { text };
        if !shown.is_empty() {
            self.text.push(shown, style, |offset| self.start + bytes.end - shown.len() + offset);
        }
    }

    fn push_formula(&mut self, bytes: Range<usize>, style: Style) {
        let is_display =
            Source::at_start_of(&self.source[bytes.clone()]).is_some_and(|(own, _)| own.is_display);
        let is_block = is_display && !self.is_enclosed;
        if is_block {
            self.end_paragraph();
        }
        self.push_source(bytes, Style { is_maths: true, ..style });
        if is_block {
            let text = std::mem::take(&mut self.text);
            self.add(Kind::Maths(text));
        }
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
        self.is_enclosed = matches!(
            tag,
            Tag::Heading { .. } | Tag::TableCell | Tag::CodeBlock(_) | Tag::HtmlBlock
        );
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
mod tests;
