//! A figure for a paper, with its data. It has no title, since a paper gives it a caption.

use super::charts::{Chart, Mark, Series, Style, Ticks};
use super::svg::{GRID, INK, Label, Point, Svg};

pub const CHART_SIZE: Point = [560.0, 360.0];
/// Around a chart's plot, for its ticks and its axes' names.
const LEFT: f64 = 64.0;
const RIGHT: f64 = 18.0;
const BELOW: f64 = 50.0;
const TICK: f64 = 4.0;

pub struct Figure {
    pub svg: Svg,
    pub header: &'static [&'static str],
    pub rows: Vec<Vec<Cell>>,
}

pub enum Cell {
    Text(String),
    /// Empty if it is absent.
    Number(Option<f64>),
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<f64> for Cell {
    fn from(number: f64) -> Self {
        Self::Number(Some(number))
    }
}

impl From<usize> for Cell {
    fn from(count: usize) -> Self {
        Self::Number(Some(count as f64))
    }
}

/// A spreadsheet would run a cell that starts like a formula.
pub fn as_text(cell: &str) -> String {
    let looks_like_formula =
        cell.trim_start().starts_with(['=', '+', '-', '@']) || cell.starts_with(['\t', '\r']);
    if looks_like_formula { format!("'{cell}") } else { cell.to_owned() }
}

impl Figure {
    pub fn write_csv(&self, out: impl std::io::Write) -> std::io::Result<()> {
        let text = |cell: &Cell| match cell {
            Cell::Text(text) => as_text(text),
            Cell::Number(number) => number.map_or(String::new(), |own| (own as f32).to_string()),
        };
        let mut table = csv::Writer::from_writer(out);
        table.write_record(self.header)?;
        self.rows.iter().try_for_each(|row| table.write_record(row.iter().map(text)))?;
        table.flush()
    }

    pub fn of_chart(chart: &Chart) -> Self {
        let data = chart.series.iter().filter(|series| series.style != Style::Guide);
        let rows = data
            .flat_map(|series| series.marks.iter().map(move |mark| row_of(chart, series, mark)));
        let header = &["series", "x_axis", "x", "y_axis", "y", "low", "high"];
        Self { svg: draw(chart), header, rows: rows.collect() }
    }
}

fn row_of(chart: &Chart, series: &Series, mark: &Mark) -> Vec<Cell> {
    let x =
        chart.names.get(mark.x.round() as usize).map_or(mark.x.into(), |name| name.as_str().into());
    let (y, interval) = match (series.style, mark.span) {
        (Style::Bars { .. }, Some([base, top])) => (top - base, None),
        (_, interval) => (mark.y, interval),
    };
    let [low, high] = [0, 1].map(|end| Cell::Number(interval.map(|own| own[end])));
    vec![
        series.name.as_str().into(),
        chart.x_label.into(),
        x,
        chart.y_label.into(),
        y.into(),
        low,
        high,
    ]
}

fn draw(chart: &Chart) -> Svg {
    let mut svg = Svg::new(CHART_SIZE[0], CHART_SIZE[1]);
    let legend = chart.legend().map(|series| (series.name.as_str(), series.colour));
    let top = svg.legend([LEFT, 4.0], legend) + 10.0;
    let (right, bottom) = (svg.width - RIGHT, svg.height - BELOW);
    let [across, up] = chart.ranges();
    let share = |value: f64, [low, high]: [f64; 2]| (value - low) / (high - low);
    let x_of = |x| LEFT + share(x, across) * (right - LEFT);
    let y_of = |y| bottom - share(y, up) * (bottom - top);

    let y_ticks = Ticks::over(up);
    for value in y_ticks.values() {
        let y = y_of(value);
        svg.line(&[[LEFT, y], [right, y]], GRID, 1.0);
        svg.line(&[[LEFT - TICK, y], [LEFT, y]], INK, 1.0);
        svg.text([LEFT - 2.0 * TICK, y], &y_ticks.label(value), Label::RIGHT);
    }
    for series in &chart.series {
        draw_series(&mut svg, series, |x, y| [x_of(x), y_of(y)]);
    }
    let x_ticks = chart.x_ticks();
    for value in x_ticks.values() {
        let x = x_of(value);
        let name = if chart.names.is_empty() { x_ticks.label(value) } else { chart.name_at(value) };
        let room = x_of(value + x_ticks.step) - x;
        let size = Label::CENTRE.size * (room / Label::CENTRE.width_of(&name)).clamp(0.5, 1.0);
        svg.line(&[[x, bottom], [x, bottom + TICK]], INK, 1.0);
        svg.text([x, bottom + 15.0], &name, Label { size, ..Label::CENTRE });
    }
    svg.line(&[[LEFT, top], [LEFT, bottom], [right, bottom]], INK, 1.0);
    svg.text([(LEFT + right) / 2.0, bottom + 37.0], chart.x_label, Label::CENTRE);
    svg.text([12.0, (top + bottom) / 2.0], chart.y_label, Label::UPWARDS);
    svg
}

fn draw_series(
    svg: &mut Svg,
    Series { colour, style, marks, .. }: &Series,
    at: impl Fn(f64, f64) -> Point,
) {
    let points: Vec<Point> = marks.iter().map(|mark| at(mark.x, mark.y)).collect();
    let spans = marks.iter().filter_map(|mark| Some((mark.x, mark.span?)));
    match *style {
        Style::Guide => svg.dashed_line(&points, *colour),
        Style::Bars { width } => {
            for (x, [base, top]) in spans {
                let ([left, upper], [right, lower]) =
                    (at(x - width / 2.0, top), at(x + width / 2.0, base));
                svg.rect([left, upper], [right - left, lower - upper], *colour);
            }
        }
        Style::Line => {
            spans.for_each(|(x, [low, high])| svg.line(&[at(x, low), at(x, high)], *colour, 1.0));
            svg.line(&points, *colour, 2.0);
            if points.len() <= Style::MOST_DOTS {
                points.iter().for_each(|&point| svg.dot(point, 3.5, *colour));
            }
        }
    }
}

#[test]
fn a_share_has_no_tick_past_1_and_a_bars_row_holds_its_height() {
    let sweep =
        crate::bench::sweep::Sweep::open(&crate::testing::fixture("saved-run-v2.json")).unwrap();
    let mut charts = super::charts::of_sweep(&sweep);
    let time = Figure::of_chart(&charts.pop().unwrap());
    let mut csv = Vec::new();
    time.write_csv(&mut csv).unwrap();
    let csv = String::from_utf8(csv).unwrap();
    let setting = &sweep.settings[0];
    let wanted = format!(
        "checking drafts,accuracy asked,{},full model = 1,{},,",
        setting.name, setting.time.extra_rows as f32
    );
    assert!(csv.contains(&wanted), "{csv}");

    let marks = vec![Mark::at(0.0, 0.2), Mark::at(1.0, 1.0)];
    let chart =
        Chart { series: vec![Series::line("", None, marks)], is_share: true, ..charts.remove(0) };
    assert_eq!(chart.ranges()[1][1], 1.0);
    assert!(draw(&chart).to_text().contains(">1.0</text>"));
}
