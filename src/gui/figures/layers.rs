//! The logit lens as a heat map, and the scale that the window shares with it.

use super::{BAND_COLUMNS, BAND_HEIGHT, Band, COLUMN, LEFT, source_legend};
use crate::decode::Source;
use crate::inspect::lens::{Reading, TokenLens};
use crate::report::figure::{Cell, Figure};
use crate::report::palette::{self, Rgb};
use crate::report::svg::{Label, Svg, WHITE};

pub const STRONGEST: Rgb = palette::rgb(0x2F415C);
const WEAKEST: Rgb = palette::rgb(0xF4F5F7);
/// From this rank down a cell is blank.
const WORST_RANK: f32 = 300.0;

/// What a cell's strength stands for.
#[derive(Clone, Copy)]
pub enum Scale {
    Rank,
    Probability,
}

fn strength_of_rank(rank: usize) -> f32 {
    if rank == 1 { 1.0 } else { 0.6 * (1.0 - (rank as f32).ln() / WORST_RANK.ln()).max(0.0) }
}

impl Scale {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rank => "rank",
            Self::Probability => "probability",
        }
    }

    /// From 0 to 1.
    pub fn strength(self, reading: &Reading) -> f32 {
        match self {
            Self::Rank => reading.rank.map_or(0.0, strength_of_rank),
            Self::Probability => reading.probability,
        }
    }

    /// Some values with their strengths, the strongest first.
    pub fn steps(self) -> Vec<(String, f32)> {
        match self {
            Self::Rank => {
                [1, 2, 10, 50, 300].map(|rank| (rank.to_string(), strength_of_rank(rank))).into()
            }
            Self::Probability => {
                [1.0, 0.75, 0.5, 0.25, 0.0].map(|share| (share.to_string(), share)).into()
            }
        }
    }
}

/// Each token comes with its source.
pub fn figure(tokens: &[(&TokenLens, Source)], scale: Scale) -> Figure {
    let mut svg = Svg::new(Band::width(tokens.len()), 0.0);
    let top = source_legend(&mut svg, tokens.iter().map(|(_, source)| *source));
    svg.text([LEFT, top + 10.0], scale.name(), Label::LEFT);
    let steps = scale.steps();
    let entries = steps
        .iter()
        .map(|(name, strength)| (name.as_str(), palette::blend(WEAKEST, STRONGEST, *strength)));
    let mut top = svg.legend([LEFT + Label::LEFT.width_of(scale.name()) + 8.0, top], entries);
    svg.dot([LEFT + 5.0, top + 10.0], 5.5, STRONGEST);
    svg.dot([LEFT + 5.0, top + 10.0], 2.0, WHITE);
    svg.text([LEFT + 16.0, top + 10.0], "first layer that guesses the token", Label::LEFT);
    top += 34.0;

    for (first, own) in (1..).step_by(BAND_COLUMNS).zip(tokens.chunks(BAND_COLUMNS)) {
        let band = Band { top, layers: own[0].0.layers.len() };
        band.draw_axes(&mut svg, own.len(), "token");
        for (column, &(lens, source)) in own.iter().enumerate() {
            let left = LEFT + column as f64 * COLUMN;
            draw_column(&mut svg, band, left, lens, scale);
            let number = Some(first + column).filter(|&own| own == 1 || own.is_multiple_of(5));
            band.draw_foot(&mut svg, [left, COLUMN - 2.0], &lens.text, source, number);
        }
        top += BAND_HEIGHT;
    }
    svg.height = top - 10.0;
    let header =
        &["position", "token", "id", "source", "layer", "rank", "probability", "best_guess"];
    let rows =
        (1..).zip(tokens).flat_map(|(position, &(lens, source))| rows_of(position, lens, source));
    Figure { svg, header, rows: rows.collect() }
}

fn draw_column(svg: &mut Svg, band: Band, left: f64, lens: &TokenLens, scale: Scale) {
    let row = band.level(0) - band.level(1);
    for (layer, reading) in (1..).zip(&lens.layers) {
        // Each cell reaches under the next, or viewers would draw seams between them.
        let colour = palette::blend(WEAKEST, STRONGEST, scale.strength(reading));
        let overlap = if layer < band.layers { 0.5 } else { 0.0 };
        svg.rect([left + 1.0, band.level(layer) - overlap], [COLUMN - 2.0, row + overlap], colour);
    }
    if let Some(layer) = lens.first_on_top() {
        svg.dot([left + COLUMN / 2.0, band.level(layer) + row / 2.0], 2.0, WHITE);
    }
}

fn rows_of(position: usize, lens: &TokenLens, source: Source) -> impl Iterator<Item = Vec<Cell>> {
    (1usize..).zip(&lens.layers).map(move |(layer, reading)| {
        vec![
            position.into(),
            lens.text.as_str().into(),
            (lens.id as usize).into(),
            Cell::Text(source.name()),
            layer.into(),
            Cell::Number(reading.rank.map(|rank| rank as f64)),
            f64::from(reading.probability).into(),
            reading.top.first().map_or("", |best| &best.text).into(),
        ]
    })
}
