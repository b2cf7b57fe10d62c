//! A sweep as a file: JSON to reopen, CSV for a spreadsheet, or SVG for a report.

use std::path::Path;

use super::charts;
use super::figure::{CHART_SIZE, Figure, as_text};
use super::svg::{Label, Svg};
use crate::base::error::{Error, Result};
use crate::base::output::{write_atomically, write_json};
use crate::bench::sweep::{Sweep, timed};

const LINE_HEIGHT: f64 = 20.0;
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
        Format::Svg => Ok(sheet(sweep).to_text().into_bytes()),
    };
    write_atomically(
        path,
        &bytes.map_err(|error| Error::file(path, format!("it cannot be made: {error}.")))?,
    )
}

type Made<T> = Result<T, Box<dyn std::error::Error>>;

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

/// The verdict and the set-up, over all the charts.
fn sheet(sweep: &Sweep) -> Svg {
    let charts = charts::of_sweep(sweep);
    let paragraphs = [sweep.judge()].into_iter().chain(sweep.setup.describe());
    let lines: Vec<String> = paragraphs.flat_map(|paragraph| wrap(&paragraph)).collect();
    let header = LINE_HEIGHT * (lines.len() + 1) as f64;
    let [width, height] = [CHART_SIZE[0], CHART_SIZE[1] + 3.0 * LINE_HEIGHT];
    let mut svg = Svg::new(2.0 * width, header + charts.len().div_ceil(2) as f64 * height);
    for (number, line) in (1..).zip(&lines) {
        svg.text([16.0, f64::from(number) * LINE_HEIGHT], line, Label::LEFT);
    }
    for (index, chart) in charts.iter().enumerate() {
        let [left, top] = [(index % 2) as f64 * width, header + (index / 2) as f64 * height];
        let middle = left + width / 2.0;
        svg.text([middle, top + LINE_HEIGHT], chart.title, Label { size: 16.0, ..Label::CENTRE });
        svg.text([middle, top + 2.0 * LINE_HEIGHT], &chart.setting, Label::CENTRE);
        svg.place([left, top + 2.5 * LINE_HEIGHT], &Figure::of_chart(chart).svg);
    }
    svg
}

fn wrap(paragraph: &str) -> Vec<String> {
    let mut lines = vec![String::new()];
    for word in paragraph.split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < CHARACTERS_PER_LINE => {
                *line += &format!("{word} ")
            }
            _ => lines.push(format!("{word} ")),
        }
    }
    lines
}
