//! The few shapes that figures are drawn with. The origin is at the top left.

use super::palette::Rgb;

pub const INK: Rgb = [0x1A, 0x1D, 0x23];
pub const GRID: Rgb = [0xDD, 0xE1, 0xE7];
pub const WHITE: Rgb = [0xFF; 3];
/// The average width of a character, as a share of the font's size. It errs on the wide side.
const CHARACTER_WIDTH: f64 = 0.58;

pub type Point = [f64; 2];

#[derive(Default)]
pub struct Svg {
    pub width: f64,
    pub height: f64,
    body: String,
}

#[derive(Clone, Copy)]
pub struct Label {
    pub size: f64,
    /// `start`, `middle` or `end`.
    pub anchor: &'static str,
    /// Clockwise, in degrees.
    pub angle: f64,
}

impl Label {
    pub const LEFT: Self = Self { size: 13.0, anchor: "start", angle: 0.0 };
    pub const CENTRE: Self = Self { anchor: "middle", ..Self::LEFT };
    pub const RIGHT: Self = Self { anchor: "end", ..Self::LEFT };
    pub const UPWARDS: Self = Self { angle: -90.0, ..Self::CENTRE };

    pub fn width_of(self, text: &str) -> f64 {
        text.chars().count() as f64 * self.size * CHARACTER_WIDTH
    }
}

fn hex([red, green, blue]: Rgb) -> String {
    format!("#{red:02x}{green:02x}{blue:02x}")
}

impl Svg {
    pub fn new(width: f64, height: f64) -> Self {
        Self { width, height, body: String::new() }
    }

    pub fn rect(&mut self, [x, y]: Point, [width, height]: Point, fill: Rgb) {
        let fill = hex(fill);
        self.body += &format!(
            "<rect x=\"{x:.1}\" y=\"{y:.1}\" width=\"{width:.1}\" height=\"{height:.1}\" fill=\"{fill}\"/>\n"
        );
    }

    pub fn dot(&mut self, [x, y]: Point, radius: f64, fill: Rgb) {
        self.body += &format!(
            "<circle cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"{radius}\" fill=\"{}\"/>\n",
            hex(fill)
        );
    }

    pub fn line(&mut self, points: &[Point], colour: Rgb, width: f64) {
        self.polyline(points, colour, width, "none");
    }

    pub fn dashed_line(&mut self, points: &[Point], colour: Rgb) {
        self.polyline(points, colour, 1.5, "6 4");
    }

    fn polyline(&mut self, points: &[Point], colour: Rgb, width: f64, dashes: &str) {
        let points: Vec<String> = points.iter().map(|[x, y]| format!("{x:.1},{y:.1}")).collect();
        self.body += &format!(
            "<polyline points=\"{}\" fill=\"none\" stroke=\"{}\" stroke-width=\"{width}\" stroke-dasharray=\"{dashes}\"/>\n",
            points.join(" "),
            hex(colour)
        );
    }

    /// The point is at half the text's height.
    pub fn text(&mut self, [x, y]: Point, text: &str, Label { size, anchor, angle }: Label) {
        // XML can hold none of these.
        let text = text
            .replace(|own: char| own.is_control() || matches!(own, '\u{fffe}' | '\u{ffff}'), " ");
        self.body += &format!(
            "<text transform=\"translate({x:.1} {y:.1}) rotate({angle})\" y=\"{:.1}\" font-size=\"{size}\" text-anchor=\"{anchor}\">{}</text>\n",
            0.35 * size,
            quick_xml::escape::escape(&text)
        );
    }

    /// Entries in rows, from a point up to the right edge. Returns the y under the last row.
    pub fn legend<'a>(
        &mut self,
        [left, top]: Point,
        entries: impl IntoIterator<Item = (&'a str, Rgb)>,
    ) -> f64 {
        const ROW: f64 = 20.0;
        let (mut x, mut bottom) = (f64::INFINITY, top);
        for (name, colour) in entries {
            let width = 16.0 + Label::LEFT.width_of(name);
            if x + width > self.width {
                (x, bottom) = (left, bottom + ROW);
            }
            self.rect([x, bottom - ROW / 2.0 - 5.5], [11.0, 11.0], colour);
            self.text([x + 16.0, bottom - ROW / 2.0], name, Label::LEFT);
            x += width + 14.0;
        }
        bottom
    }

    pub fn place(&mut self, [x, y]: Point, other: &Self) {
        self.body += &format!("<g transform=\"translate({x:.1} {y:.1})\">\n{}</g>\n", other.body);
    }

    pub fn to_text(&self) -> String {
        let Self { width, height, body } = self;
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width:.0}\" height=\"{height:.0}\" viewBox=\"0 0 {width:.0} {height:.0}\" \
             font-family=\"'Inter Variable', Inter, Helvetica, Arial, sans-serif\" fill=\"{}\">\n<rect width=\"100%\" height=\"100%\" fill=\"#ffffff\"/>\n{body}</svg>\n",
            hex(INK)
        )
    }
}
