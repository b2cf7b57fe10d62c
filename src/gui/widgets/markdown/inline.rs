//! One run of wrapped text, with each token's tint behind it.

use std::sync::Arc;

use egui::epaint::text::VariationCoords;
use egui::text::LayoutJob;
use egui::text_selection::LabelSelectionState;
use egui::{
    Align, FontId, Galley, Pos2, Rect, Response, Role, Sense, Stroke, TextFormat, Ui, WidgetInfo,
};

use super::block::{Style, Text};
use super::formula::Formulas;
use super::formula_in_line::FormulaInLine;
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
    /// For a formula on a line of its own.
    pub is_centred: bool,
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
    pub formulas: &'a Formulas,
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
        let color = style.syntax.map_or(color, |kind| colours.of_syntax(kind));
        let font_id = match style {
            _ if base.is_code => FontId::monospace(base.size),
            // A formula comes here only if it is no valid TeX.
            Style { is_code: true, .. } | Style { is_maths: true, .. } => {
                FontId::monospace(0.9 * base.size)
            }
            Style { is_italic: true, .. } => FontId::new(base.size, theme::italic_family()),
            _ => FontId::proportional(base.size),
        };
        let line = |is_drawn| if is_drawn { Stroke::new(1.0, color) } else { Stroke::NONE };
        let weight = (style.is_bold || base.is_bold).then_some((WEIGHT_AXIS, SEMIBOLD));
        TextFormat {
            font_id,
            color,
            line_height: Some(base.line_height),
            valign: Align::Center,
            coords: VariationCoords::new(weight),
            underline: line(style.is_link),
            strikethrough: line(style.is_struck),
            ..TextFormat::default()
        }
    }

    fn formulas_of(&self, ui: &Ui, text: &Text, base: Type, width: f32) -> Vec<FormulaInLine> {
        let (mut formulas, mut first) = (Vec::new(), 0);
        for (index, span) in text.spans.iter().enumerate() {
            let characters = first..first + span.text.chars().count();
            first = characters.end;
            if let Some(formula) =
                span.style.is_maths.then(|| self.formulas.get(&span.text)).flatten()
            {
                let plain = self.format(ui, base, Style::default());
                formulas.push(FormulaInLine::new(ui, formula, index, characters, plain, width));
            }
        }
        formulas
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
        let mut formulas = self.formulas_of(ui, text, base, width).into_iter().peekable();
        for (index, span) in text.spans.iter().enumerate() {
            match formulas.next_if(|own| own.span == index) {
                Some(formula) => formula.make_room(&mut job, &span.text, base),
                None => job.append(&span.text, 0.0, self.format(ui, base, span.style)),
            }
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
        let formulas = self.formulas_of(ui, text, base, galley.job.wrap.max_width);
        let mut pieces = self.pieces(ui, &galley, rect.min, text, tail, &formulas);
        let corners: Vec<Pos2> =
            formulas.iter().map(|own| own.corner_in(&galley) + rect.min.to_vec2()).collect();
        for (formula, &corner) in formulas.iter().zip(&corners) {
            self.add_glyphs(&mut pieces, formula.glyphs(corner, text));
        }
        self.paint(ui, &pieces, &response);
        formulas.iter().zip(corners).for_each(|(formula, corner)| formula.paint(ui, corner));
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
        formulas: &[FormulaInLine],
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
            // A formula can make a row taller than its text.
            let spare =
                row.rect().height() - galley.job.sections[0].format.line_height.unwrap_or_default();
            let line = row
                .rect()
                .translate(corner.to_vec2())
                .shrink2([0.0, 1.5 + spare.max(0.0) / 2.0].into());
            if self.look.follows_pin || ui.clip_rect().y_range().intersects(line.y_range()) {
                let left = corner.x + row.pos.x;
                let is_shown = |character: &usize| {
                    !formulas.iter().any(|own| own.characters.contains(character))
                };
                for (character, glyph) in
                    (first..).zip(&row.glyphs).filter(|(own, _)| is_shown(own))
                {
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

    /// Each glyph comes with its byte in the reply.
    fn add_glyphs(&self, pieces: &mut Vec<Piece<'a>>, glyphs: impl Iterator<Item = (usize, Rect)>) {
        let piece = |(byte, rect)| {
            let index = self.reply.token_at(byte)?;
            Some(Piece {
                index,
                token: &self.reply.tokens()[index],
                standing: Standing::Kept,
                rect,
                inked: rect,
            })
        };
        let mut own: Vec<Piece> = glyphs.filter_map(piece).collect();
        own.dedup_by(|next, last| {
            let is_one = last.continues_in(next);
            if is_one {
                (last.rect, last.inked) = (last.rect | next.rect, last.rect | next.rect);
            }
            is_one
        });
        let place = pieces
            .partition_point(|other| own.first().is_some_and(|first| other.index < first.index));
        pieces.splice(place..place, own);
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
