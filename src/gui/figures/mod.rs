//! The window's figures as files: SVG, PNG, and their data as CSV.

pub mod layers;
pub mod timeline;

use std::path::Path;

use resvg::tiny_skia::{Pixmap, Transform};
use resvg::usvg;

use crate::base::error::{Error, Result, refuse};
use crate::base::output::{write_atomically, write_atomically_with};
use crate::decode::Source;
use crate::engine::reply::spell_out;
use crate::report::charts::Ticks;
use crate::report::figure::Figure;
use crate::report::palette;
use crate::report::svg::{INK, Label, Svg};

/// Three pixels to a point are about 300 to an inch.
const PNG_SCALE: f64 = 3.0;
const MOST_PIXELS: f64 = 50e6;

/// A long reply is drawn in bands of this many columns, one under another.
const BAND_COLUMNS: usize = 48;
const COLUMN: f64 = 18.0;
const LEFT: f64 = 56.0;
const PLOT_HEIGHT: f64 = 200.0;
/// With the tokens' text and the axis under it.
const BAND_HEIGHT: f64 = PLOT_HEIGHT + 140.0;
const LONGEST_TEXT: usize = 10;

/// The format is taken from the path's extension.
pub fn export(figure: &Figure, path: &Path) -> Result<()> {
    match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
        Some("csv") => write_atomically_with(path, |file| figure.write_csv(file)),
        Some("png") => write_atomically(path, &png(&figure.svg)?),
        _ => write_atomically(path, figure.svg.to_text().as_bytes()),
    }
}

fn png(svg: &Svg) -> Result<Vec<u8>> {
    let scale = PNG_SCALE.min((MOST_PIXELS / (svg.width * svg.height)).sqrt());
    let [width, height] = [svg.width, svg.height].map(|side| (side * scale) as u32);
    let Some(mut pixels) = (scale >= 1.0).then(|| Pixmap::new(width, height)).flatten() else {
        refuse!("this figure is too long for a PNG. Export it as SVG.");
    };
    let mut fonts = usvg::fontdb::Database::new();
    fonts.load_font_data(damascene_fonts_inter::INTER_VARIABLE.to_vec());
    // They have the scripts that Inter lacks.
    fonts.load_system_fonts();
    let font = &usvg::FontdbResolver::new(|| fonts);
    let resolvers = usvg::Resolvers { font, ..Default::default() };
    let failed = |error: &dyn std::error::Error| {
        Error::Request(format!("the figure cannot be drawn ({error}). Export it as SVG."))
    };
    let tree = usvg::Tree::from_str(&svg.to_text(), &Default::default(), &resolvers)
        .map_err(|error| failed(&error))?;
    resvg::render(&tree, Transform::from_scale(scale as f32, scale as f32), &mut pixels.as_mut());
    pixels.encode_png().map_err(|error| failed(&error))
}

/// One band of a figure that has tokens across and layers up.
#[derive(Clone, Copy)]
struct Band {
    top: f64,
    layers: usize,
}

impl Band {
    /// The figure's width for so many columns.
    fn width(columns: usize) -> f64 {
        (LEFT + columns.min(BAND_COLUMNS) as f64 * COLUMN + 16.0).max(520.0)
    }

    fn bottom(self) -> f64 {
        self.top + PLOT_HEIGHT
    }

    /// The y at which so many layers have run.
    fn level(self, depth: usize) -> f64 {
        self.bottom() - PLOT_HEIGHT * (depth as f64 / self.layers.max(1) as f64).min(1.0)
    }

    fn draw_axes(self, svg: &mut Svg, columns: usize, x_label: &str) {
        let right = LEFT + columns as f64 * COLUMN;
        for depth in layer_ticks(self.layers) {
            let y = self.level(depth);
            svg.line(&[[LEFT - 6.0, y], [LEFT - 2.0, y]], INK, 1.0);
            svg.text([LEFT - 9.0, y], &depth.to_string(), Label::RIGHT);
        }
        svg.line(&[[LEFT - 2.0, self.top], [LEFT - 2.0, self.bottom()]], INK, 1.0);
        svg.text([12.0, self.top + PLOT_HEIGHT / 2.0], "layer", Label::UPWARDS);
        svg.text([(LEFT + right) / 2.0, self.bottom() + 116.0], x_label, Label::CENTRE);
    }

    /// Under a column: its source's colour, its text, and any number.
    fn draw_foot(
        self,
        svg: &mut Svg,
        [left, width]: [f64; 2],
        text: &str,
        source: Source,
        number: Option<usize>,
    ) {
        let (middle, small) = (left + 1.0 + width / 2.0, Label { size: 11.0, ..Label::CENTRE });
        svg.rect([left + 1.0, self.bottom()], [width, 6.0], palette::fill(source));
        let text: String = spell_out(text).chars().take(LONGEST_TEXT).collect();
        svg.text(
            [middle, self.bottom() + 11.0],
            &text,
            Label { anchor: "end", angle: -90.0, ..small },
        );
        if let Some(number) = number {
            svg.line(&[[middle, self.bottom() + 84.0], [middle, self.bottom() + 89.0]], INK, 1.0);
            svg.text([middle, self.bottom() + 97.0], &number.to_string(), small);
        }
    }
}

/// Round depths from 0 on, and the top.
pub fn layer_ticks(layers: usize) -> impl Iterator<Item = usize> {
    let step = Ticks::over([0.0, layers.max(1) as f64]).step.max(1.0) as usize;
    (0..layers - step / 3).step_by(step).chain([layers])
}

/// Starts a figure with a legend of the sources that it shows. Returns the y under that.
fn source_legend(svg: &mut Svg, sources: impl Iterator<Item = Source>) -> f64 {
    let mut entries: Vec<_> =
        sources.map(|source| (source.name(), palette::fill(source))).collect();
    entries.sort();
    entries.dedup();
    svg.legend([LEFT, 4.0], entries.iter().map(|(name, colour)| (name.as_str(), *colour)))
}

#[test]
fn a_png_has_its_text() {
    let mut svg = Svg::new(60.0, 20.0);
    svg.text([0.0, 10.0], "layer 12", Label::LEFT);
    let picture = Pixmap::decode_png(&png(&svg).unwrap()).unwrap();
    assert!(picture.pixels().iter().filter(|pixel| pixel.red() < 128).count() > 300);
}
