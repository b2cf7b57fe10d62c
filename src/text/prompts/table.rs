//! Prompts as CSV or TSV, with a header that names the columns.

use csv::{ReaderBuilder, StringRecord};
use serde_json::Value;

use super::file::Collector;
use super::record::{Record, holds_prompt, no_prompt_among};

/// Spreadsheets save "CSV" with semicolons wherever the comma is the decimal sign.
const DELIMITERS: [u8; 3] = [b',', b';', b'\t'];
const MOST_COLUMNS: usize = 1000;

fn rows(text: &str, delimiter: u8) -> csv::Reader<&[u8]> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.as_bytes())
}

fn names_a_prompt_column(line: &str, delimiter: u8) -> bool {
    let header = rows(line, delimiter).into_records().next().and_then(Result::ok);
    header.is_some_and(|header| header.iter().any(holds_prompt))
}

/// Whether a line of plain text is more likely a row of column names than a prompt.
pub fn is_header(line: &str) -> bool {
    DELIMITERS.into_iter().any(|delimiter| {
        let are_names = line.split(char::from(delimiter)).all(|cell| !cell.trim().contains(' '));
        are_names && names_a_prompt_column(line, delimiter)
    })
}

pub fn read(text: &str, usual_delimiter: u8, collector: &mut Collector) -> Result<(), String> {
    let Some(first_line) = text.lines().find(|line| !line.trim().is_empty()) else { return Ok(()) };
    let mut delimiters = [usual_delimiter].into_iter().chain(DELIMITERS);
    let Some(delimiter) = delimiters.find(|&each| names_a_prompt_column(first_line, each)) else {
        let columns = first_line.split(char::from(usual_delimiter));
        return Err(format!(
            "its first row must name the columns, and {}",
            no_prompt_among(columns)
        ));
    };

    let (mut reader, mut row) = (rows(text, delimiter), StringRecord::new());
    let (mut header, mut start, mut next_line) = (None, 0, 1);
    while reader.read_record(&mut row).map_err(|error| format!("{error}. Repair the table."))? {
        let end = reader.position().byte() as usize;
        let with_blank_lines = &text[start..end];
        let raw = with_blank_lines.trim_start_matches('\n');
        let line = next_line + with_blank_lines.len() - raw.len();
        (start, next_line) = (end, line + raw.matches('\n').count());

        if row.len() > MOST_COLUMNS {
            return Err(format!(
                "line {line}: it is over the limit of 1,000 columns. Remove some."
            ));
        }
        if !is_quoted_rightly(raw, &row) {
            return Err(format!(
                "line {line}: a cell starts with a quotation mark and does not end with it. \
                 Put the whole cell in quotation marks, and double those inside it."
            ));
        }
        if row.iter().all(|cell| cell.trim().is_empty()) {
            continue;
        }
        let Some(names) = &header else {
            header = Some(row.clone());
            continue;
        };
        // Tables that were joined repeat their header.
        if row == *names {
            continue;
        }
        if row.len() != names.len() {
            return Err(format!(
                "line {line}: it has {} cells, and the header has {}. \
                 Put quotation marks round any cell that holds {:?} or a line break.",
                row.len(),
                names.len(),
                char::from(delimiter)
            ));
        }
        let fields =
            names.iter().zip(&row).map(|(name, cell)| (name.to_owned(), Value::from(cell.trim())));
        collector.add(line, Record::new(fields.collect()).read())?;
    }
    Ok(())
}

/// The parser never fails: after a stray quotation mark it drops marks, or swallows the rows below.
/// So each cell must stand in the raw text either as it is, or quoted whole.
fn is_quoted_rightly(mut raw: &str, row: &StringRecord) -> bool {
    for cell in row {
        let rest = match raw.starts_with('"') {
            true => raw.strip_prefix(&format!("\"{}\"", cell.replace('"', "\"\""))),
            false => raw.strip_prefix(cell),
        };
        let Some(rest) = rest else { return false };
        // Past the delimiter, or the line's end.
        raw = rest.get(1..).unwrap_or_default();
    }
    true
}
