//! A formula's place in a line of text.
//!
//! The line holds its source in letters too small to see, so that copying it gives its TeX. A gap after the
//! first of them is where it is drawn.

use std::ops::Range;
use std::rc::Rc;

use egui::text::LayoutJob;
use egui::{Align, Color32, FontId, Galley, Pos2, Rect, TextFormat, Ui, pos2};

use super::block::Text;
use super::formula::Formula;
use super::inline::Type;

/// TeX's letters are small for their em.
const EM_FOR_SIZE: f32 = 1.15;
const HIDDEN_SIZE: f32 = 0.01;
/// Beside a formula and above it.
const SPACING: f32 = 2.0;

pub struct FormulaInLine {
    formula: Rc<Formula>,
    /// Its span of the text, and that span's characters.
    pub span: usize,
    pub characters: Range<usize>,
    /// In points. One that is wider than its column is made smaller.
    em: f32,
    /// How far the text's baseline is under the middle of a row.
    baseline: f32,
    ink: Color32,
}

impl FormulaInLine {
    /// `plain` is the format of the text around it.
    pub fn new(
        ui: &Ui,
        formula: Rc<Formula>,
        span: usize,
        characters: Range<usize>,
        plain: TextFormat,
        width: f32,
    ) -> Self {
        let em = (EM_FOR_SIZE * plain.font_id.size)
            .min((width - 4.0 * SPACING).max(1.0) / formula.size().x);
        let ink = plain.color;
        let sample = ui.painter().layout_job(LayoutJob::single_section("x".into(), plain));
        let baseline =
            sample.rows[0].glyphs.first().map_or(0.0, |own| own.pos.y - sample.size().y / 2.0);
        Self { formula, span, characters, em, baseline, ink }
    }

    fn width(&self) -> f32 {
        self.formula.size().x * self.em
    }

    pub fn make_room(&self, job: &mut LayoutJob, source: &str, base: Type) {
        let above = self.formula.ascent() * self.em - self.baseline;
        let below = self.formula.size().y * self.em - above;
        let hidden = TextFormat {
            line_height: Some(base.line_height.max(2.0 * (above.max(below) + SPACING))),
            valign: Align::Center,
            ..TextFormat::simple(FontId::monospace(HIDDEN_SIZE), Color32::TRANSPARENT)
        };
        let indent =
            if base.is_centred { (job.wrap.max_width - self.width()) / 2.0 - SPACING } else { 0.0 };
        // A line must not break inside it. Every delimiter starts with a letter of one byte.
        let source = source.replace(char::is_whitespace, "\u{a0}");
        job.append(&source[..1], indent.max(0.0), hidden.clone());
        job.append(&source[1..], self.width() + SPACING, hidden);
    }

    /// Its top left, from the galley's.
    pub fn corner_in(&self, galley: &Galley) -> Pos2 {
        let mut character = self.characters.start;
        for row in &galley.rows {
            if let Some(glyph) = row.glyphs.get(character) {
                let top = row.rect().center().y + self.baseline - self.formula.ascent() * self.em;
                return pos2(row.pos.x + glyph.pos.x + SPACING / 2.0, top);
            }
            character = character.saturating_sub(row.char_count_including_newline().0);
        }
        Pos2::ZERO
    }

    /// Each with its byte in the reply.
    pub fn glyphs(&self, corner: Pos2, text: &Text) -> impl Iterator<Item = (usize, Rect)> {
        let start = text.origins[self.characters.start];
        self.formula
            .glyphs
            .iter()
            .map(move |own| (start + own.origin, (own.rect * self.em).translate(corner.to_vec2())))
    }

    pub fn paint(&self, ui: &Ui, corner: Pos2) {
        if ui.is_rect_visible(Rect::from_min_size(corner, self.formula.size() * self.em)) {
            self.formula.paint(ui, corner, self.em, self.ink);
        }
    }
}
