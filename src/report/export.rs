//! A sweep as a file: JSON to reopen, CSV for a spreadsheet, or SVG for a report.

use std::path::Path;

use plotters::coord::Shift;
use plotters::prelude::*;

use super::charts::{self, Chart, Style};
use crate::base::error::{Error, Result};
use crate::base::output::{write_atomically, write_json};
use crate::bench::sweep::{Sweep, timed};

const PLOT: (u32, u32) = (560, 360);
const LINE_HEIGHT: u32 = 20;
const CHARACTERS_PER_LINE: usize = 140;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Csv,
    Json,
    Svg,
}

impl Format {
    pub fn of(path: &Path) -> Result<Self> {
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("csv") => Ok(Self::Csv),
            Some("json") => Ok(Self::Json),
            Some("svg") => Ok(Self::Svg),
            _ => Err(Error::file(
                path,
                "the format is taken from the name. End it in .csv, .json or .svg.",
            )),
        }
    }
}

pub fn export(sweep: &Sweep, path: &Path) -> Result<()> {
    let bytes = match Format::of(path)? {
        Format::Json => return write_json(path, sweep),
        Format::Csv => csv(sweep),
        Format::Svg => svg(sweep).map(String::into_bytes),
    };
    write_atomically(
        path,
        &bytes.map_err(|error| Error::file(path, format!("it cannot be made: {error}.")))?,
    )
}

type Made<T> = Result<T, Box<dyn std::error::Error>>;

/// A spreadsheet would run a cell that starts like a formula.
fn as_text(cell: &str) -> String {
    let looks_like_formula =
        cell.trim_start().starts_with(['=', '+', '-', '@']) || cell.starts_with(['\t', '\r']);
    if looks_like_formula { format!("'{cell}") } else { cell.to_owned() }
}

/// For each setting, a row for all prompts, one for each category, and one for each prompt.
fn csv(sweep: &Sweep) -> Made<Vec<u8>> {
    let mut table = csv::Writer::from_writer(Vec::new());
    let heads = sweep.settings.iter().map(|setting| setting.heads.len()).max().unwrap_or(0);
    let header = "setting,accuracy,scope,category,prompt,speedup,speedup_low,speedup_high,tokens_per_second,tokens_per_round,acceptance";
    let agreements = (1..=heads).map(|head| format!("head_{head}_agreement"));
    table.write_record(
        header
            .split(',')
            .map(String::from)
            .chain(agreements)
            .chain(["model".into(), "setup".into()]),
    )?;
    let number = |value: Option<f64>| value.map_or(String::new(), |value| format!("{value:.4}"));
    for setting in &sweep.settings {
        let categories = sweep
            .categories
            .iter()
            .zip(&setting.by_category)
            .map(|(name, speedup)| (["category", name, ""], speedup));
        let prompts = sweep
            .prompts
            .iter()
            .zip(&setting.by_prompt)
            .map(|(prompt, speedup)| (["prompt", &prompt.category, &prompt.text], speedup));
        for (scope, &speedup) in
            [(["all", "", ""], &Some(setting.speedup))].into_iter().chain(categories).chain(prompts)
        {
            let bounds = [0, 1].map(|end| sweep.interval_of(setting).map(|interval| interval[end]));
            let rates =
                [setting.tokens_per_second, setting.tokens_per_round, setting.acceptance].map(Some);
            let agreements = (0..heads).map(|head| setting.heads.get(head)?.agreement);
            let totals = bounds
                .into_iter()
                .chain(rates)
                .chain(agreements)
                .map(|value| number(value.filter(|_| scope[0] == "all")));
            let start = [as_text(&setting.name), number(setting.accuracy.map(f64::from))]
                .into_iter()
                .chain(scope.map(as_text));
            table.write_record(
                start
                    .chain([number(timed(speedup))])
                    .chain(totals)
                    .chain(sweep.setup.describe().map(|line| as_text(&line))),
            )?;
        }
    }
    Ok(table.into_inner()?)
}

fn svg(sweep: &Sweep) -> Made<String> {
    let (charts, mut text) = (charts::of_sweep(sweep), String::new());
    let paragraphs = [sweep.judge()].into_iter().chain(sweep.setup.describe());
    let lines: Vec<String> = paragraphs.flat_map(|paragraph| wrap(&paragraph)).collect();
    let (header, rows) = (LINE_HEIGHT * (lines.len() as u32 + 1), charts.len().div_ceil(2).max(1));
    {
        let page = SVGBackend::with_string(&mut text, (2 * PLOT.0, header + rows as u32 * PLOT.1))
            .into_drawing_area();
        page.fill(&WHITE)?;
        for (index, line) in (0..).zip(&lines) {
            page.draw_text(
                line,
                &("sans-serif", 17).into(),
                (16, 12 + index * LINE_HEIGHT as i32),
            )?;
        }
        let areas = page.split_vertically(header).1.split_evenly((rows, 2));
        charts.iter().zip(&areas).try_for_each(|(chart, area)| draw(chart, area))?;
        page.present()?;
    }
    Ok(text)
}

/// Control characters go too, since XML cannot hold them.
fn wrap(paragraph: &str) -> Vec<String> {
    let mut lines = vec![String::new()];
    for word in paragraph.split(|letter: char| letter.is_control() || letter == ' ') {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < CHARACTERS_PER_LINE => {
                *line += &format!("{word} ")
            }
            _ => lines.push(format!("{word} ")),
        }
    }
    lines
}

fn draw(chart: &Chart, area: &DrawingArea<SVGBackend, Shift>) -> Made<()> {
    let [[left, right], [low, high]] = chart.ranges();
    // The legend stands inside the plot, above the data.
    let high = high + 0.12 * chart.legend().count() as f64 * (high - low);
    let area = area.titled(chart.title, ("sans-serif", 20))?;
    let mut builder = ChartBuilder::on(&area);
    builder
        .caption(chart.setting.replace(char::is_control, " "), ("sans-serif", 15))
        .margin(14)
        .x_label_area_size(44)
        .y_label_area_size(56);
    let mut plot = builder.build_cartesian_2d(left..right, low..high)?;
    let name_at =
        |x: &f64| if chart.names.is_empty() { format!("{x:.2}") } else { chart.name_at(*x) };
    plot.configure_mesh()
        .disable_x_mesh()
        .max_light_lines(0)
        .x_labels(if chart.names.is_empty() { 6 } else { chart.names.len() + 1 })
        .x_label_formatter(&name_at)
        .x_desc(chart.x_label)
        .y_desc(chart.y_label)
        .label_style(("sans-serif", 15))
        .draw()?;
    for series in &chart.series {
        let colour = RGBColor(series.colour[0], series.colour[1], series.colour[2]);
        let (marks, stroke) = (series.marks.iter(), colour.stroke_width(2));
        let points = marks.clone().map(|mark| (mark.x, mark.y));
        let spans = marks.filter_map(|mark| Some((mark.x, mark.y, mark.span?)));
        let drawn = match series.style {
            Style::Guide => plot.draw_series(DashedLineSeries::new(points, 6, 4, stroke))?,
            Style::Bars { width } => plot.draw_series(spans.map(|(x, _, [base, top])| {
                Rectangle::new([(x - width / 2.0, base), (x + width / 2.0, top)], colour.filled())
            }))?,
            Style::Line => {
                plot.draw_series(spans.map(|(x, y, [low, high])| {
                    ErrorBar::new_vertical(x, low, y, high, colour, 6)
                }))?;
                plot.draw_series(
                    points.clone().map(|point| Circle::new(point, 4, colour.filled())),
                )?;
                plot.draw_series(LineSeries::new(points, stroke))?
            }
        };
        if !series.name.is_empty() {
            drawn.label(&series.name).legend(move |(x, y)| {
                Rectangle::new([(x, y - 5), (x + 14, y + 5)], colour.filled())
            });
        }
    }
    plot.configure_series_labels()
        .position(SeriesLabelPosition::UpperLeft)
        .background_style(WHITE)
        .label_font(("sans-serif", 15))
        .draw()?;
    Ok(())
}
