//! The Timeline: every row that a reply's rounds ran, up to the layer at which its token was chosen.

use super::{BAND_COLUMNS, BAND_HEIGHT, Band, COLUMN, LEFT, source_legend};
use crate::decode::Source;
use crate::gui::reply::{Fate, ReplyView, Row};
use crate::report::figure::{Cell, Figure};
use crate::report::palette::{self, Rgb};
use crate::report::svg::{GRID, INK, Label, Svg, WHITE};

const RED: Rgb = [0xC2, 0x2F, 0x35];
const MARKS: [(Fate, &str); 3] =
    [(Fate::Kept, "kept"), (Fate::Rejected, "rejected"), (Fate::Dropped, "dropped unchecked")];

pub fn figure(reply: &ReplyView) -> Figure {
    let mut svg = Svg::new(Band::width(reply.rows.len()), 0.0);
    let mut top = source_legend(&mut svg, reply.rows.iter().map(|row| row.token.source)) + 12.0;
    let mut left = LEFT;
    for (fate, name) in MARKS {
        mark(&mut svg, [left + 5.0, top], fate);
        svg.text([left + 16.0, top], name, Label::LEFT);
        left += 30.0 + Label::LEFT.width_of(name);
    }
    top += 34.0;
    for rows in reply.rows.chunks(BAND_COLUMNS) {
        draw_band(&mut svg, Band { top, layers: reply.answer.author.layers }, rows);
        top += BAND_HEIGHT + 10.0;
    }
    svg.height = top - 20.0;
    let header = &["round", "position", "token", "id", "source", "exit_layer", "outcome"];
    Figure { svg, header, rows: reply.rows.iter().map(cells).collect() }
}

fn cells(Row { token, round, index, fate }: &Row) -> Vec<Cell> {
    let outcome = MARKS.iter().find(|(own, _)| own == fate).map_or("pending", |(_, name)| name);
    vec![
        (*round).into(),
        (index + 1).into(),
        token.text.as_str().into(),
        (token.id as usize).into(),
        Cell::Text(token.source.name()),
        token.depth.into(),
        outcome.into(),
    ]
}

fn draw_band(svg: &mut Svg, band: Band, rows: &[Row]) {
    band.draw_axes(svg, rows.len(), "round");
    let mut left = LEFT;
    for round in rows.chunk_by(|one, next| one.round == next.round) {
        for (place, Row { token, round: number, fate, .. }) in round.iter().enumerate() {
            let (colour, exit) = (palette::fill(token.source), band.level(token.depth));
            let checked =
                if *fate == Fate::Kept { palette::blend(WHITE, colour, 0.25) } else { GRID };
            // A round's columns touch, and a gap parts it from the next.
            let width = if place + 1 == round.len() { COLUMN - 5.0 } else { COLUMN - 0.5 };
            svg.rect([left + 1.0, band.top], [width, exit - band.top], checked);
            svg.rect([left + 1.0, exit], [width, band.bottom() - exit], colour);
            if token.source != Source::Full {
                mark(svg, [left + 1.0 + width / 2.0, band.top - 9.0], *fate);
            }
            let number = Some(*number).filter(|own| place == 0 && own.is_multiple_of(5));
            band.draw_foot(svg, [left, width], &token.text, token.source, number);
            left += COLUMN;
        }
    }
}

fn mark(svg: &mut Svg, [x, y]: [f64; 2], fate: Fate) {
    match fate {
        Fate::Kept => svg.line(&[[x - 4.0, y], [x - 1.0, y + 3.0], [x + 4.0, y - 4.0]], INK, 1.4),
        Fate::Rejected => {
            svg.line(&[[x - 4.0, y - 4.0], [x + 4.0, y + 4.0]], RED, 1.4);
            svg.line(&[[x - 4.0, y + 4.0], [x + 4.0, y - 4.0]], RED, 1.4);
        }
        Fate::Dropped => svg.line(&[[x - 4.0, y], [x + 4.0, y]], INK, 1.4),
        Fate::Pending => {}
    }
}
