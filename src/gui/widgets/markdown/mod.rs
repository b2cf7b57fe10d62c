//! The Text view of a reply: Markdown, with each token's tint behind its characters.
//!
//! A block that is out of view costs only its remembered height.

mod block;
mod formula;
mod formula_in_line;
mod highlight;
mod inline;
mod maths;
mod parse;

use std::collections::HashMap;
use std::ops::Range;

use egui::{Align2, FontId, Frame, Layout, Margin, Rect, Ui, UiBuilder, pos2, vec2};

use self::block::{Block, Kind, Text};
use self::formula::Formulas;
use self::highlight::Highlighting;
use self::inline::{Type, Unsettled, Writer};
use self::parse::Parsed;
use super::token::TokenStyle;
use super::{at_right, copy_button, short_hint};
use crate::gui::reply::ReplyView;
use crate::gui::reply::Standing;
use crate::gui::theme::colours;

pub const BODY_SIZE: f32 = 15.0;
pub const BODY_LINE: f32 = 24.0;
const BODY: Type = Type {
    size: BODY_SIZE,
    line_height: BODY_LINE,
    is_bold: false,
    is_code: false,
    is_centred: false,
};
const CODE: Type = Type { size: 13.0, line_height: 21.0, is_code: true, ..BODY };
const CELL: Type = Type { size: 14.0, line_height: 22.0, ..BODY };
const LIST_INDENT: f32 = 26.0;
const QUOTE_INDENT: f32 = 14.0;
const CELL_PADDING: f32 = 10.0;

/// Part of a reply, with what has been worked out of it. The reply may only grow.
#[derive(Default)]
pub struct Document {
    bytes: Range<usize>,
    is_running: bool,
    parsed: Parsed,
    /// For each block, once it has been laid out at `width`.
    heights: Vec<Option<f32>>,
    width: f32,
    /// By block.
    highlighting: HashMap<usize, Highlighting>,
    formulas: Formulas,
}

impl Document {
    fn update(&mut self, reply: &str, bytes: Range<usize>, is_running: bool, width: f32) {
        // A late definition of a link changes earlier blocks, so a reply that has ended is read whole.
        if self.width != width || self.bytes.start != bytes.start || self.is_running != is_running {
            (self.parsed, self.heights) = (Parsed::of(reply, bytes.clone()), Vec::new());
        } else if self.bytes != bytes {
            self.heights.truncate(self.parsed.grow(reply, bytes.clone()));
        }
        self.heights.resize(self.parsed.blocks.len(), None);
        (self.bytes, self.is_running, self.width) = (bytes, is_running, width);
    }
}

/// The end of a running reply: a draft that has just been rejected, the token that replaced it, and
/// the drafts that are pending.
fn unsettled(reply: &ReplyView) -> Vec<Unsettled<'_>> {
    let (count, mut tail) = (reply.tokens().len(), Vec::new());
    if let Some(last) = reply.tokens().last()
        && let Some(draft) = &last.rejected
    {
        tail.push(Unsettled { index: count - 1, token: draft, standing: Standing::Rejected });
        tail.push(Unsettled { index: count - 1, token: last, standing: Standing::Kept });
    }
    for index in count..count + reply.pending.len() {
        let (token, standing) = reply.token_or_draft(index);
        tail.push(Unsettled { index, token, standing });
    }
    tail
}

/// Draws some bytes of a reply, and any drafts after them. Returns a token that was clicked.
pub fn show(
    ui: &mut Ui,
    reply: &ReplyView,
    mut bytes: Range<usize>,
    document: &mut Document,
    look: TokenStyle,
    is_quiet: bool,
) -> Option<usize> {
    let is_running = reply.is_running && bytes.end == reply.text.len();
    let tail = if is_running { unsettled(reply) } else { Vec::new() };
    if let [Unsettled { standing: Standing::Rejected, .. }, replacement, ..] = &tail[..] {
        bytes.end = (bytes.end - replacement.token.text.len()).max(bytes.start);
    }
    document.update(&reply.text, bytes.clone(), is_running, ui.available_width());
    let Document { parsed: Parsed { blocks, .. }, heights, highlighting, formulas, .. } = document;
    let before_tail = blocks.last().and_then(|last| joint(last, &reply.text[bytes]));
    let takes_tail = before_tail.is_some();
    let before_tail = before_tail.unwrap_or_default();
    let mut writer = Writer { reply, look, is_quiet, before_tail, formulas, clicked: None };
    let (mut rect, view) = (ui.available_rect_before_wrap(), ui.clip_rect().y_range());
    let (top, mut bottom) = (rect.top(), rect.top());
    for (index, block) in blocks.iter().enumerate() {
        rect.set_top(
            bottom + index.checked_sub(1).map_or(0.0, |before| gap(&blocks[before], block)),
        );
        let is_last = index + 1 == blocks.len();
        let is_hidden = |height: &f32| rect.top() > view.max || rect.top() + height < view.min;
        let height = match heights[index].filter(is_hidden) {
            Some(height) if !look.follows_pin && !is_last => height,
            _ => {
                let own_tail = if is_last && takes_tail { &tail[..] } else { &[] };
                show_block(
                    &mut child(ui, index, rect),
                    &mut writer,
                    block,
                    own_tail,
                    highlighting.entry(index).or_default(),
                )
            }
        };
        heights[index] = Some(height);
        bottom = rect.top() + height;
    }
    if !takes_tail && !tail.is_empty() {
        let mut own = child(
            ui,
            blocks.len(),
            rect.with_min_y(bottom + if bottom > top { 10.0 } else { 0.0 }),
        );
        writer.show(&mut own, &Text::default(), &tail, BODY);
        bottom = own.min_rect().bottom();
    }
    ui.allocate_space(vec2(rect.width(), bottom - top));
    writer.clicked
}

/// What parsing dropped from the end of `source`, if more text would go on in its `last` block.
fn joint(last: &Block, source: &str) -> Option<&'static str> {
    match last.kind {
        Kind::Code { .. } if source.trim_end().ends_with("\n```") => None,
        Kind::Code { .. } => Some(if source.ends_with('\n') { "\n" } else { "" }),
        Kind::Paragraph(_) | Kind::Heading { .. } if source.ends_with('\n') => None,
        Kind::Paragraph(_) | Kind::Heading { .. } => {
            Some(if source.ends_with(' ') { " " } else { "" })
        }
        Kind::Maths(_) | Kind::Table(_) | Kind::Rule => None,
    }
}

/// Its ids depend only on `salt`, so they hold while other blocks come into view and leave it.
fn child(ui: &mut Ui, salt: usize, rect: Rect) -> Ui {
    let rect = rect.with_max_y(rect.top());
    let id = ui.unique_id().with(salt);
    let mut own =
        ui.new_child(UiBuilder::new().scope_id(id).max_rect(rect).layout(Layout::default()));
    own.spacing_mut().item_spacing.y = 0.0;
    own
}

fn gap(before: &Block, block: &Block) -> f32 {
    match (&before.kind, &block.kind) {
        (_, Kind::Heading { .. }) => 16.0,
        (Kind::Heading { .. }, _) => 6.0,
        (Kind::Paragraph(_), Kind::Paragraph(_)) if block.lists > 0 => 4.0,
        _ => 10.0,
    }
}

/// Returns its height.
fn show_block<'a>(
    ui: &mut Ui,
    writer: &mut Writer<'a>,
    block: &Block,
    tail: &[Unsettled<'a>],
    highlighting: &mut Highlighting,
) -> f32 {
    let (room, colours) = (ui.max_rect(), colours(ui));
    let indent = LIST_INDENT * block.lists as f32 + QUOTE_INDENT * block.quotes as f32;
    let left = room.left() + indent.min(room.width() / 2.0);
    let inner = &mut child(ui, 0, room.with_min_x(left));
    match &block.kind {
        Kind::Paragraph(text) => writer.show(inner, text, tail, BODY),
        Kind::Heading { level, text } => {
            let size = [21.0, 18.5, 16.5].get(level - 1).copied().unwrap_or(BODY_SIZE);
            writer.show(
                inner,
                text,
                tail,
                Type { size, line_height: size + 10.0, is_bold: true, ..BODY },
            );
        }
        Kind::Code { language, text } => {
            // A running reply is drawn often enough, and more frames would slow it.
            let window = (!writer.reply.is_running).then(|| ui.ctx().clone());
            let kinds = highlighting.kinds(&language.to_lowercase(), &text.plain(), window);
            code(inner, writer, language, &text.highlighted(kinds), tail);
        }
        Kind::Maths(text) => writer.show(inner, text, tail, Type { is_centred: true, ..BODY }),
        Kind::Table(rows) => table(inner, writer, rows),
        Kind::Rule => _ = inner.separator(),
    }
    let height = inner.min_rect().height();
    if let Some(marker) = &block.marker {
        let at = pos2(left - 7.0, room.top() + BODY_LINE / 2.0);
        ui.painter().text(
            at,
            Align2::RIGHT_CENTER,
            marker,
            FontId::proportional(BODY_SIZE),
            colours.quiet,
        );
    }
    if block.quotes > 0 {
        ui.painter().vline(
            room.left() + 1.5,
            room.top()..=room.top() + height,
            (3.0, colours.border),
        );
    }
    height
}

fn code<'a>(
    ui: &mut Ui,
    writer: &mut Writer<'a>,
    language: &str,
    text: &Text,
    tail: &[Unsettled<'a>],
) {
    let colours = colours(ui);
    let frame = Frame::new().fill(colours.side).stroke((1.0, colours.border)).corner_radius(8);
    frame.inner_margin(Margin { left: 12, right: 6, top: 3, bottom: 10 }).show(ui, |ui| {
        ui.horizontal(|ui| {
            at_right(ui, |ui| {
                copy_button(ui, "Copy the code", || text.plain());
                super::at_left(ui, |ui| {
                    short_hint(ui, if language.is_empty() { "code" } else { language })
                });
            });
        });
        writer.show(ui, text, tail, CODE);
    });
}

fn table(ui: &mut Ui, writer: &mut Writer, rows: &[Vec<Text>]) {
    let (room, border) = (ui.max_rect(), colours(ui).border);
    let type_of = |row: usize| Type { is_bold: row == 0, ..CELL };
    let natural = |column: usize| {
        let cells =
            rows.iter().enumerate().filter_map(|(row, cells)| Some((row, cells.get(column)?)));
        let widths = cells
            .map(|(row, cell)| writer.lay_out(ui, cell, &[], type_of(row), f32::INFINITY).size().x);
        widths.fold(0.0, f32::max).ceil() + 2.0 * CELL_PADDING + 1.0
    };
    let widths =
        share_width((0..rows.first().map_or(0, Vec::len)).map(natural).collect(), room.width());
    let (right, mut top) = (room.left() + widths.iter().sum::<f32>(), room.top());
    for (row, cells) in rows.iter().enumerate() {
        let (mut left, mut bottom) = (room.left(), top);
        for (column, (cell, width)) in cells.iter().zip(&widths).enumerate() {
            let text_width = (width - 2.0 * CELL_PADDING).max(1.0);
            let rect =
                Rect::from_min_size(pos2(left + CELL_PADDING, top + 5.0), vec2(text_width, 0.0));
            let mut own = child(ui, row * widths.len() + column, rect);
            writer.show(&mut own, cell, &[], type_of(row));
            (left, bottom) = (left + width, bottom.max(own.min_rect().bottom() + 5.0));
        }
        ui.painter().hline(room.left()..=right, bottom, (if row == 0 { 2.0 } else { 1.0 }, border));
        top = bottom;
    }
    ui.allocate_space(vec2(room.width(), top - room.top()));
}

/// Narrow columns keep their width, and the others share what is left of `room` evenly.
fn share_width(mut widths: Vec<f32>, mut room: f32) -> Vec<f32> {
    let mut narrowest_first: Vec<usize> = (0..widths.len()).collect();
    narrowest_first.sort_by(|&a, &b| widths[a].total_cmp(&widths[b]));
    for (done, &column) in narrowest_first.iter().enumerate() {
        widths[column] = widths[column].min(room / (narrowest_first.len() - done) as f32);
        room -= widths[column];
    }
    widths
}
