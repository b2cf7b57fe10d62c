//! The Tokens view of a reply: a chip for each token.
//!
//! A token is placed once, when it arrives, and only the lines in view are drawn. So a frame costs
//! the same however long the reply is.

use std::ops::Range;

use egui::{Align2, Color32, FontId, Pos2, Rect, Sense, Stroke, StrokeKind, Ui, Vec2, vec2};

use super::token::{self, TokenStyle};
use crate::draft::{Mark, Source};
use crate::engine::reply::Token;
use crate::gui::reply::ReplyView;
use crate::gui::reply::Standing;
use crate::gui::theme::{colours, source_colour};

const FONT: FontId = FontId::monospace(13.0);
const HEIGHT: f32 = 24.0;
const LINE_HEIGHT: f32 = HEIGHT + 4.0;
const PADDING: f32 = 2.5;
const GAP: f32 = 2.0;
/// While a reply runs, a rejected draft stays in view for this many more tokens.
const LINGERING: usize = 6;

/// Where the settled tokens stand.
#[derive(Default)]
pub struct Flow {
    made_for: Format,
    placed: usize,
    lines: Lines,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Format {
    width: f32,
    first: usize,
    keeps_rejected: bool,
}

#[derive(Default)]
struct Lines {
    pen: Pos2,
    chips: Vec<Chip>,
}

/// A token, or one line of a token that holds line breaks.
struct Chip {
    index: usize,
    standing: Standing,
    rect: Rect,
    text: String,
}

impl Lines {
    fn place(&mut self, ui: &Ui, format: Format, index: usize, token: &Token, standing: Standing) {
        if let Some(draft) = token.rejected.as_deref().filter(|_| format.keeps_rejected) {
            let plain = Format { keeps_rejected: false, ..format };
            self.place(ui, plain, index, draft, Standing::Rejected);
        }
        // A token that ends inside a character has no text, and still gets a sliver.
        for line in token.text.split_inclusive('\n').chain(token.text.is_empty().then_some("")) {
            let text = line.replace('\n', "¶").replace('\t', "    ").replace(char::is_control, "");
            let galley = ui.painter().layout_no_wrap(text.clone(), FONT, Color32::PLACEHOLDER);
            let size = vec2((galley.size().x + 2.0 * PADDING).min(format.width), HEIGHT);
            if self.pen.x + size.x > format.width {
                self.next_line();
            }
            self.chips.push(Chip {
                index,
                standing,
                rect: Rect::from_min_size(self.pen, size),
                text,
            });
            self.pen.x += size.x + GAP;
            if line.ends_with('\n') && standing != Standing::Rejected {
                self.next_line();
            }
        }
    }

    fn next_line(&mut self) {
        self.pen = Pos2::new(0.0, self.pen.y + LINE_HEIGHT);
    }
}

impl Flow {
    /// Places the tokens that have settled since the last frame. Returns the chips that follow them.
    fn update(&mut self, ui: &Ui, format: Format, reply: &ReplyView, end: usize) -> Lines {
        let is_running = reply.is_running && end == reply.tokens().len();
        let settled = end.saturating_sub(if is_running { LINGERING } else { 0 });
        if self.made_for != format || self.placed > end {
            *self = Self { made_for: format, placed: format.first, lines: Lines::default() };
        }
        for (index, token) in reply.tokens()[..settled].iter().enumerate().skip(self.placed) {
            self.lines.place(ui, format, index, token, Standing::Kept);
        }
        self.placed = self.placed.max(settled);
        let mut tail = Lines { pen: self.lines.pen, chips: Vec::new() };
        let last = if is_running { end + reply.pending.len() } else { end };
        for index in self.placed..last {
            let (token, standing) = reply.token_or_draft(index);
            tail.place(ui, Format { keeps_rejected: true, ..format }, index, token, standing);
        }
        tail
    }
}

/// Draws some of a reply's tokens, and any drafts after them. Returns a token that was clicked.
pub fn show(
    ui: &mut Ui,
    reply: &ReplyView,
    tokens: Range<usize>,
    flow: &mut Flow,
    look: TokenStyle,
) -> Option<usize> {
    let width = ui.available_width();
    let format = Format { width, first: tokens.start, keeps_rejected: look.keeps_rejected };
    let tail = flow.update(ui, format, reply, tokens.end);
    let (id, area) = ui.allocate_space(vec2(width, tail.pen.y + HEIGHT));
    let (origin, chips) = (area.min.to_vec2(), &flow.lines.chips);
    if let Some(pinned) = look.pinned.filter(|pinned| look.follows_pin && tokens.contains(pinned))
        && let Some(chip) = chips.get(chips.partition_point(|chip| chip.index < pinned))
    {
        ui.scroll_to_rect(chip.rect.translate(origin), None);
    }

    let view = ui.clip_rect().translate(-origin);
    let first = chips.partition_point(|chip| chip.rect.max.y < view.min.y);
    let from_first = chips[first..].iter().chain(&tail.chips);
    let mut clicked = None;
    for (number, chip) in (first..).zip(from_first.take_while(|chip| chip.rect.min.y < view.max.y))
    {
        let (rect, mut token) = (chip.rect.translate(origin), reply.token_or_draft(chip.index).0);
        if chip.standing == Standing::Rejected {
            token = token.rejected.as_deref().unwrap_or(token);
        } else if look.pinned == Some(chip.index) {
            token::mark_pinned(ui, rect);
        }
        let previewed =
            reply.previewed_source(chip.index).filter(|_| chip.standing == Standing::Kept);
        paint(ui, rect, &chip.text, previewed.unwrap_or(token.source), chip.standing, look);
        // Chips take no focus, or Tab would have to pass every one. The inspector has the keys.
        let response = ui.interact(rect, id.with(number), Sense::CLICK);
        chip.standing.announce(&response, chip.index, token);
        let response = response
            .on_hover_ui(|ui| token::tooltip(ui, token, chip.index, chip.standing, previewed));
        if response.clicked() && chip.index < tokens.end {
            clicked = Some(chip.index);
        }
    }
    clicked
}

pub fn paint(
    ui: &Ui,
    rect: Rect,
    text: &str,
    source: Source,
    standing: Standing,
    look: TokenStyle,
) {
    let (painter, ink) = (ui.painter(), standing.ink(ui));
    match look.tint(ui, source) {
        _ if standing != Standing::Kept => standing.mark(ui, rect, source),
        Some(tint) => {
            let edge = Stroke::new(1.0, source_colour(source).gamma_multiply(0.8));
            painter.rect(rect, 4, tint, edge, StrokeKind::Inside);
        }
        None => _ = painter.rect_stroke(rect, 4, (1.0, colours(ui).border), StrokeKind::Inside),
    }
    painter.text(rect.center() - vec2(0.0, 1.5), Align2::CENTER_CENTER, text, FONT, ink);

    let foot = rect.center_bottom() - vec2(0.0, 3.5);
    match source.label().mark {
        Mark::Dots => {
            let last = source.head().unwrap_or(0).min(8);
            for dot in 0..=last {
                painter.circle_filled(
                    foot + Vec2::X * (dot as f32 - last as f32 / 2.0) * 4.0,
                    1.2,
                    ink,
                );
            }
        }
        Mark::Bar => _ = painter.hline(foot.x - 4.0..=foot.x + 4.0, foot.y, (1.2, ink)),
        Mark::Ring => _ = painter.circle_stroke(foot, 1.5, (1.0, ink)),
        Mark::Post => _ = painter.vline(foot.x, foot.y - 2.0..=foot.y + 2.0, (1.2, ink)),
        Mark::Block => _ = painter.hline(foot.x - 2.0..=foot.x + 2.0, foot.y, (2.4, ink)),
        Mark::None => {}
    }
}
