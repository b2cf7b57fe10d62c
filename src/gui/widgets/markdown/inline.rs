//! One run of wrapped text, with each token's tint behind it.

use std::sync::Arc;

use egui::epaint::text::VariationCoords;
use egui::text::LayoutJob;
use egui::text_selection::LabelSelectionState;
use egui::{FontId, Galley, Pos2, Rect, Response, Role, Sense, Stroke, TextFormat, Ui, WidgetInfo};

use super::parse::{Style, Text};
use crate::engine::reply::Token;
use crate::gui::reply::ReplyView;
use crate::gui::reply::Standing;
use crate::gui::theme::{self, SEMIBOLD, WEIGHT_AXIS, colours};
use crate::gui::widgets::token::{self, TokenStyle};

#[derive(Clone, Copy)]
pub struct Type {
    pub size: f32,
    pub line_height: f32,
    pub is_bold: bool,
    pub is_code: bool,
}

/// A token at the end of a running reply. It is shown as it is, so that a draft cannot reshape the
/// Markdown above it.
pub struct Unsettled<'a> {
    pub index: usize,
    pub token: &'a Token,
    pub standing: Standing,
}

/// Draws the texts of one reply.
pub struct Writer<'a> {
    pub reply: &'a ReplyView,
    pub look: TokenStyle,
    pub is_quiet: bool,
    /// The white space between the parsed text and the unsettled tokens.
    pub before_tail: &'static str,
    pub clicked: Option<usize>,
}

/// The characters of one token on one line.
struct Piece<'a> {
    index: usize,
    token: &'a Token,
    standing: Standing,
    rect: Rect,
    /// Without its white space.
    inked: Rect,
}

impl Unsettled<'_> {
    fn text(&self) -> String {
        self.token.text.replace('\n', "↵").replace(char::is_control, " ")
    }
}

impl<'a> Writer<'a> {
    fn format(&self, ui: &Ui, base: Type, style: Style) -> TextFormat {
        let colours = colours(ui);
        let color = if style.is_quiet || self.is_quiet { colours.quiet } else { colours.text };
        let font_id = match style {
            _ if base.is_code => FontId::monospace(base.size),
            Style { is_code: true, .. } => FontId::monospace(0.9 * base.size),
            Style { is_italic: true, .. } => FontId::new(base.size, theme::italic_family()),
            _ => FontId::proportional(base.size),
        };
        let line = |is_drawn| if is_drawn { Stroke::new(1.0, color) } else { Stroke::NONE };
        let weight = (style.is_bold || base.is_bold).then_some((WEIGHT_AXIS, SEMIBOLD));
        TextFormat {
            font_id,
            color,
            line_height: Some(base.line_height),
            coords: VariationCoords::new(weight),
            underline: line(style.is_link),
            strikethrough: line(style.is_struck),
            ..TextFormat::default()
        }
    }

    pub fn lay_out(
        &self,
        ui: &Ui,
        text: &Text,
        tail: &[Unsettled],
        base: Type,
        width: f32,
    ) -> Arc<Galley> {
        let mut job = LayoutJob::default();
        job.wrap.max_width = width;
        job.append("", 0.0, self.format(ui, base, Style::default()));
        for span in &text.spans {
            job.append(&span.text, 0.0, self.format(ui, base, span.style));
        }
        if !tail.is_empty() {
            job.append(self.before_tail, 0.0, self.format(ui, base, Style::default()));
        }
        for unsettled in tail {
            let plain = self.format(ui, base, Style::default());
            job.append(
                &unsettled.text(),
                0.0,
                TextFormat { color: unsettled.standing.ink(ui), ..plain },
            );
        }
        ui.painter().layout_job(job)
    }

    pub fn show(&mut self, ui: &mut Ui, text: &Text, tail: &[Unsettled<'a>], base: Type) {
        let galley = self.lay_out(ui, text, tail, base, ui.available_width());
        let (rect, response) = ui.allocate_exact_size(galley.size(), Sense::CLICK | Sense::DRAG);
        response.widget_info(|| WidgetInfo::labeled(Role::Label, true, galley.text()));
        let pieces = self.pieces(ui, &galley, rect.min, text, tail);
        self.paint(ui, &pieces, &response);
        let ink = colours(ui).text;
        LabelSelectionState::label_text_selection(
            ui,
            &response,
            rect.min,
            galley,
            ink,
            Stroke::NONE,
        );

        let pointer = response.hover_pos().filter(|_| !response.dragged());
        let is_under = |piece: &&Piece| {
            pointer.is_some_and(|at| piece.rect.expand2([0.0, 3.0].into()).contains(at))
        };
        if let Some(&Piece { index, token, standing, .. }) = pieces.iter().find(is_under) {
            if response.clicked() && index < self.reply.tokens().len() {
                self.clicked = Some(index);
            }
            let previewed = self.reply.previewed_source(index);
            response
                .on_hover_ui_at_pointer(|ui| token::tooltip(ui, token, index, standing, previewed));
        }
    }

    /// Only lines in view have pieces, unless the pinned token is being sought.
    fn pieces(
        &self,
        ui: &Ui,
        galley: &Galley,
        corner: Pos2,
        text: &Text,
        tail: &[Unsettled<'a>],
    ) -> Vec<Piece<'a>> {
        let tail: Vec<&Unsettled> = tail
            .iter()
            .flat_map(|own| std::iter::repeat_n(own, own.text().chars().count()))
            .collect();
        let tail_start = text.origins.len() + self.before_tail.len();
        let piece_at = |character: usize, rect, inked| match text.origins.get(character) {
            Some(&byte) => self.reply.token_at(byte).map(|index| Piece {
                index,
                token: &self.reply.tokens()[index],
                standing: Standing::Kept,
                rect,
                inked,
            }),
            None => tail.get(character.checked_sub(tail_start)?).map(|own| Piece {
                index: own.index,
                token: own.token,
                standing: own.standing,
                rect,
                inked,
            }),
        };
        let (mut pieces, mut first): (Vec<Piece>, usize) = (Vec::new(), 0);
        for row in &galley.rows {
            let line = row.rect().translate(corner.to_vec2()).shrink2([0.0, 1.5].into());
            if self.look.follows_pin || ui.clip_rect().y_range().intersects(line.y_range()) {
                let left = corner.x + row.pos.x;
                for (character, glyph) in (first..).zip(&row.glyphs) {
                    let across = left + glyph.pos.x..=left + glyph.max_x();
                    let rect = Rect::from_x_y_ranges(across, line.y_range());
                    let inked = if glyph.chr.is_whitespace() { Rect::NOTHING } else { rect };
                    match (piece_at(character, rect, inked), pieces.last_mut()) {
                        (Some(next), Some(last)) if last.continues_in(&next) => {
                            last.rect |= rect;
                            last.inked |= inked;
                        }
                        (next, _) => pieces.extend(next),
                    }
                }
            }
            first += row.char_count_including_newline().0;
        }
        pieces
    }

    fn paint(&self, ui: &Ui, pieces: &[Piece], response: &Response) {
        let source =
            |piece: &Piece| self.reply.previewed_source(piece.index).unwrap_or(piece.token.source);
        // Neighbours from one source share a tint, which reads more easily than a box for each token.
        let is_one_tint = |left: &Piece, right: &Piece| {
            source(left) == source(right)
                && left.standing == right.standing
                && left.rect.top() == right.rect.top()
        };
        for run in pieces.chunk_by(is_one_tint) {
            let (first, rect) = (&run[0], run[0].rect | run[run.len() - 1].rect);
            match self.look.tint(ui, source(first)) {
                Some(tint) if first.standing == Standing::Kept => {
                    // Tinted indentation would hide the shape of code, so only a highlight shows it.
                    let inked = run.iter().fold(Rect::NOTHING, |all, piece| all | piece.inked);
                    let tinted = if self.look.highlight.is_some() {
                        rect
                    } else {
                        inked.expand2([1.0, 0.0].into())
                    };
                    if tinted.is_positive() {
                        ui.painter().rect_filled(tinted, 3, tint);
                    }
                }
                _ => first.standing.mark(ui, rect, first.token.source),
            }
        }
        for (number, piece) in pieces.iter().enumerate() {
            if piece.standing != Standing::Kept {
                let own = ui.interact(piece.rect, response.id.with(number), Sense::hover());
                piece.standing.announce(&own, piece.index, piece.token);
            } else if self.look.pinned == Some(piece.index) {
                token::mark_pinned(ui, piece.rect);
                if self.look.follows_pin {
                    ui.scroll_to_rect(piece.rect.expand(16.0), None);
                }
            }
        }
    }
}

impl Piece<'_> {
    fn continues_in(&self, next: &Self) -> bool {
        self.index == next.index
            && self.standing == next.standing
            && self.rect.top() == next.rect.top()
    }
}
