//! A reply as chips: one for each token, in its exit's colour.
//!
//! A token is placed once, when it arrives, and only the lines in view are drawn. So a frame costs
//! the same however long the reply is.

use egui::{Align2, FontId, Pos2, Rect, Sense, Shape, Stroke, StrokeKind, Ui, Vec2, vec2};

use crate::decode::Source;
use crate::engine::reply::{Token, describe_depth, spell_out};
use crate::gui::reply_view::ReplyView;
use crate::gui::theme::{hint, rgb};
use crate::report::palette;

const FONT: FontId = FontId::monospace(14.0);
pub const HEIGHT: f32 = 25.0;
const LINE_HEIGHT: f32 = HEIGHT + 4.0;
const PADDING: f32 = 2.0;
const GAP: f32 = 2.0;
/// While a reply runs, a rejected draft stays in view for this many more tokens.
const LINGERING: usize = 6;

/// How to draw a reply.
#[derive(Clone, Copy, Default)]
pub struct Look {
    /// The tokens before this one are folded away.
    pub first: usize,
    pub is_running: bool,
    pub keeps_rejected: bool,
    pub highlight: Option<Source>,
    pub pinned: Option<usize>,
    pub follows_pin: bool,
}

/// Where the settled tokens stand, for one width, first token and treatment of rejected drafts.
#[derive(Default)]
pub struct Flow {
    made_for: (f32, usize, bool),
    placed: usize,
    line: Line,
}

#[derive(Default)]
struct Line {
    pen: Pos2,
    chips: Vec<Chip>,
}

/// A token, or one line of a token that holds line breaks.
struct Chip {
    token: usize,
    style: Style,
    rect: Rect,
    text: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Solid,
    Pending,
    /// The draft that the token replaced.
    Struck,
    /// Another source is highlighted.
    Faded,
}

impl Line {
    fn place(
        &mut self,
        ui: &Ui,
        width: f32,
        (index, token): (usize, &Token),
        style: Style,
        with_rejected: bool,
    ) {
        if let Some(draft) = token.rejected.as_deref().filter(|_| with_rejected) {
            self.place(ui, width, (index, draft), Style::Struck, false);
        }
        let next_line = |pen: &mut Pos2| *pen = Pos2::new(0.0, pen.y + LINE_HEIGHT);
        // A token that ends inside a character has no text, and still gets a sliver.
        for line in token.text.split_inclusive('\n').chain(token.text.is_empty().then_some("")) {
            let text = line.replace('\n', "¶").replace('\t', "    ").replace(char::is_control, "");
            let text_width = ui
                .painter()
                .layout_no_wrap(text.clone(), FONT, egui::Color32::PLACEHOLDER)
                .size()
                .x;
            let size = vec2((text_width + 2.0 * PADDING).min(width), HEIGHT);
            if self.pen.x + size.x > width {
                next_line(&mut self.pen);
            }
            self.chips.push(Chip {
                token: index,
                style,
                rect: Rect::from_min_size(self.pen, size),
                text,
            });
            self.pen.x += size.x + GAP;
            if line.ends_with('\n') && style != Style::Struck {
                next_line(&mut self.pen);
            }
        }
    }
}

/// Draws the part of a reply that is in view, inside a scroll area. Returns a token that was clicked.
pub fn show(ui: &mut Ui, reply: &mut ReplyView, look: Look) -> Option<usize> {
    let ReplyView { tokens, pending, verified, flow, .. } = reply;
    let width = ui.available_width();
    if flow.made_for != (width, look.first, look.keeps_rejected) {
        *flow = Flow {
            made_for: (width, look.first, look.keeps_rejected),
            placed: look.first,
            line: Line::default(),
        };
    }
    let (settled, last_line) =
        (tokens.len().saturating_sub(if look.is_running { LINGERING } else { 0 }), flow.line.pen.y);
    for token in tokens[..settled].iter().enumerate().skip(flow.placed) {
        flow.line.place(ui, width, token, Style::Solid, look.keeps_rejected);
    }
    flow.placed = flow.placed.max(settled);
    let mut tail = Line { pen: flow.line.pen, chips: Vec::new() };
    for (index, token) in (flow.placed..).zip(tokens[flow.placed..].iter().chain(&*pending)) {
        tail.place(
            ui,
            width,
            (index, token),
            if index < tokens.len() + *verified { Style::Solid } else { Style::Pending },
            true,
        );
    }

    let origin = ui.allocate_space(vec2(width, tail.pen.y + HEIGHT)).1.min.to_vec2();
    let (view, chips) = (ui.clip_rect().translate(-origin), &flow.line.chips);
    // The scroll area follows a new line one frame late, and an idle window would not draw it.
    if flow.line.pen.y != last_line && flow.line.pen.y + HEIGHT > view.max.y {
        ui.ctx().request_repaint();
    }
    if let Some(chip) = look
        .pinned
        .filter(|_| look.follows_pin)
        .and_then(|pinned| chips.get(chips.partition_point(|chip| chip.token < pinned)))
    {
        ui.scroll_to_rect(chip.rect.translate(origin), None);
    }
    let (first, mut clicked) = (chips.partition_point(|chip| chip.rect.max.y < view.min.y), None);
    for (number, chip) in (first..).zip(
        chips[first..].iter().chain(&tail.chips).take_while(|chip| chip.rect.min.y < view.max.y),
    ) {
        let token = tokens.get(chip.token).unwrap_or_else(|| &pending[chip.token - tokens.len()]);
        let token =
            token.rejected.as_deref().filter(|_| chip.style == Style::Struck).unwrap_or(token);
        let (rect, is_faded) = (
            chip.rect.translate(origin),
            look.highlight.is_some_and(|source| source != token.source),
        );
        paint(
            ui,
            rect,
            &chip.text,
            token.source,
            if is_faded && chip.style == Style::Solid { Style::Faded } else { chip.style },
        );
        if look.pinned == Some(chip.token) && chip.style != Style::Struck {
            ui.painter().rect_stroke(
                rect,
                3,
                Stroke::new(2.0, ui.visuals().text_color()),
                StrokeKind::Inside,
            );
        }
        // Chips take no focus, or Tab would have to pass every one. The inspector has the keys.
        let response = ui.interact(rect, ui.unique_id().with(number), Sense::CLICK);
        response.widget_info(|| {
            let kind = match chip.style {
                Style::Pending => "Pending draft",
                Style::Struck => "Rejected draft",
                _ => "Token",
            };
            let label = format!(
                "{kind} {}: {}, {}",
                chip.token + 1,
                spell_out(&token.text),
                token.source.name()
            );
            egui::WidgetInfo::labeled(egui::Role::Label, true, label)
        });
        if response.on_hover_ui(|ui| describe(ui, token)).clicked() && chip.token < tokens.len() {
            clicked = Some(chip.token);
        }
    }
    clicked
}

pub fn paint(ui: &Ui, rect: Rect, text: &str, source: Source, style: Style) {
    let (painter, fill) = (ui.painter(), rgb(palette::fill(source)));
    let ink = match style {
        Style::Solid => rgb(palette::ink(palette::fill(source))),
        Style::Pending => ui.visuals().text_color(),
        Style::Struck | Style::Faded => ui.visuals().weak_text_color(),
    };
    painter.rect_filled(
        rect,
        3,
        if style == Style::Solid { fill } else { fill.gamma_multiply(0.16) },
    );
    if matches!(style, Style::Pending | Style::Struck) {
        let edge = rect.shrink(0.75);
        let outline = [
            edge.left_top(),
            edge.right_top(),
            edge.right_bottom(),
            edge.left_bottom(),
            edge.left_top(),
        ];
        painter.extend(Shape::dashed_line(&outline, Stroke::new(1.5, fill), 4.0, 3.0));
    }
    let written = painter.text(
        rect.left_center() + vec2(PADDING, -1.5),
        Align2::LEFT_CENTER,
        text,
        FONT,
        ink,
    );
    if style == Style::Struck {
        painter.hline(
            rect.x_range(),
            written.center().y + 1.0,
            Stroke::new(1.5, ui.visuals().text_color()),
        );
    }

    // The cue that needs no colour: a head's number in dots, a bar for lookup, and a ring for the
    // draft model.
    let foot = rect.center_bottom() - vec2(0.0, 3.0);
    match source {
        Source::Head(head) => (0..=head.min(8)).for_each(|dot| {
            painter.circle_filled(
                foot + Vec2::X * (dot as f32 - head as f32 / 2.0) * 4.0,
                1.3,
                ink,
            );
        }),
        Source::Lookup => {
            painter.hline(foot.x - 4.0..=foot.x + 4.0, foot.y, Stroke::new(1.5, ink));
        }
        Source::DraftModel => {
            painter.circle_stroke(foot - Vec2::Y * 0.5, 1.8, Stroke::new(1.0, ink));
        }
        Source::Full => {}
    }
}

fn describe(ui: &mut Ui, token: &Token) {
    ui.label(egui::RichText::new(spell_out(&token.text)).font(FONT).strong());
    ui.label(format!("{}, {}", token.source.name(), describe_depth(token.depth)));
    if let Some(uncertainty) = token.uncertainty {
        ui.label(format!("Uncertainty {uncertainty:.3}"));
    }
    if let Some(draft) = &token.rejected {
        ui.label(format!("Replaced {} from {}", spell_out(&draft.text), draft.source.name()));
    }
    hint(ui, format!("Token id {}", token.id));
}
