//! A reply as chips: one for each token, in its exit's colour.
//!
//! A token is placed once, when it arrives, and only the lines in view are drawn. So a frame costs
//! the same however long the reply is.

use egui::{Align2, Color32, FontId, Painter, Pos2, Rect, Sense, Shape, Stroke, Ui, Vec2, vec2};

use super::state::ReplyView;
use super::theme::hint;
use crate::decode::Source;
use crate::engine::reply::{Token, describe_depth};
use crate::palette;

const FONT: FontId = FontId::monospace(14.0);
pub const HEIGHT: f32 = 25.0;
const LINE_HEIGHT: f32 = HEIGHT + 4.0;
const PADDING: f32 = 2.0;
const GAP: f32 = 2.0;

/// Where the committed tokens stand, at one width.
#[derive(Default)]
pub struct Flow {
    width: f32,
    pen: Pos2,
    placed: usize,
    chips: Vec<Chip>,
}

/// A token, or one line of a token that holds line breaks.
struct Chip {
    token: usize,
    rect: Rect,
    text: String,
}

fn place(ui: &Ui, index: usize, token: &Token, width: f32, pen: &mut Pos2, chips: &mut Vec<Chip>) {
    let next_line = |pen: &mut Pos2| *pen = Pos2::new(0.0, pen.y + LINE_HEIGHT);
    // A token that ends inside a character has no text, and still gets a sliver.
    let lines = token.text.split_inclusive('\n').chain(token.text.is_empty().then_some(""));
    for line in lines {
        let text = line.replace('\n', "¶").replace('\t', "    ").replace(char::is_control, "");
        let text_width =
            ui.painter().layout_no_wrap(text.clone(), FONT, Color32::PLACEHOLDER).size().x;
        let size = vec2((text_width + 2.0 * PADDING).min(width), HEIGHT);
        if pen.x + size.x > width {
            next_line(pen);
        }
        chips.push(Chip { token: index, rect: Rect::from_min_size(*pen, size), text });
        pen.x += size.x + GAP;
        if line.ends_with('\n') {
            next_line(pen);
        }
    }
}

/// Draws the part of a reply that lies in `viewport`, inside a scroll area.
pub fn show(ui: &mut Ui, viewport: Rect, reply: &mut ReplyView) {
    let ReplyView { tokens, pending, verified, flow, .. } = reply;
    let width = ui.available_width();
    if flow.width != width {
        *flow = Flow { width, ..Flow::default() };
    }
    let last_line = flow.pen.y;
    for (index, token) in tokens.iter().enumerate().skip(flow.placed) {
        place(ui, index, token, width, &mut flow.pen, &mut flow.chips);
    }
    flow.placed = tokens.len();
    // The scroll area follows a new line one frame late, and an idle window would not draw it.
    if flow.pen.y != last_line && flow.pen.y + HEIGHT > viewport.max.y {
        ui.ctx().request_repaint();
    }
    let (mut pen, mut drafts) = (flow.pen, Vec::new());
    for (index, token) in (tokens.len()..).zip(pending.iter()) {
        place(ui, index, token, width, &mut pen, &mut drafts);
    }

    let origin = ui.allocate_space(vec2(width, pen.y + HEIGHT)).1.min.to_vec2();
    let first = flow.chips.partition_point(|chip| chip.rect.max.y < viewport.min.y);
    let chips = flow.chips[first..]
        .iter()
        .chain(&drafts)
        .take_while(|chip| chip.rect.min.y < viewport.max.y);
    for (number, chip) in (first..).zip(chips) {
        let token = tokens.get(chip.token).unwrap_or_else(|| &pending[chip.token - tokens.len()]);
        let (rect, is_pending) =
            (chip.rect.translate(origin), chip.token >= tokens.len() + *verified);
        paint(
            ui.painter(),
            rect,
            &chip.text,
            token.source,
            is_pending.then(|| ui.visuals().text_color()),
        );
        let response = ui.interact(rect, ui.unique_id().with(number), Sense::hover());
        response.widget_info(|| {
            let kind = if is_pending { "Pending draft" } else { "Token" };
            let label = format!(
                "{kind} {}: {}, {}",
                chip.token + 1,
                spell_out(&token.text),
                palette::name(token.source)
            );
            egui::WidgetInfo::labeled(egui::Role::Label, true, label)
        });
        response.on_hover_ui(|ui| describe(ui, token));
    }
}

/// A pending draft is dashed and pale, with its text in the colour given.
pub fn paint(painter: &Painter, rect: Rect, text: &str, source: Source, pending: Option<Color32>) {
    let [fill, ink] =
        [palette::fill(source), palette::ink(source)].map(|[r, g, b]| Color32::from_rgb(r, g, b));
    let ink = pending.unwrap_or(ink);
    painter.rect_filled(rect, 3, if pending.is_some() { fill.gamma_multiply(0.2) } else { fill });
    if pending.is_some() {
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
    painter.text(rect.left_center() + vec2(PADDING, -1.5), Align2::LEFT_CENTER, text, FONT, ink);

    // The cue that needs no colour: a head's number in dots, and a bar for lookup.
    let foot = rect.center_bottom() - vec2(0.0, 3.0);
    match source {
        Source::Head(head) => (0..=head).for_each(|dot| {
            painter.circle_filled(
                foot + Vec2::X * (dot as f32 - head as f32 / 2.0) * 4.0,
                1.3,
                ink,
            );
        }),
        Source::Lookup => {
            painter.hline(foot.x - 4.0..=foot.x + 4.0, foot.y, Stroke::new(1.5, ink));
        }
        Source::Full => {}
    }
}

/// Whitespace made visible.
fn spell_out(text: &str) -> String {
    let spell = |character: char| match character {
        ' ' => "·".to_owned(),
        _ if character.is_control() || character.is_whitespace() => {
            character.escape_default().to_string()
        }
        _ => character.to_string(),
    };
    if text.is_empty() {
        "(part of a character)".to_owned()
    } else {
        text.chars().map(spell).collect()
    }
}

fn describe(ui: &mut Ui, token: &Token) {
    ui.label(egui::RichText::new(spell_out(&token.text)).font(FONT).strong());
    ui.label(format!("{}, {}", palette::name(token.source), describe_depth(token.depth)));
    if let Some(uncertainty) = token.uncertainty {
        ui.label(format!("Uncertainty {uncertainty:.3}"));
    }
    if let Some(draft) = &token.rejected {
        ui.label(format!(
            "Replaced {} from {}",
            spell_out(&draft.text),
            palette::name(draft.source)
        ));
    }
    hint(ui, format!("Token id {}", token.id));
}
