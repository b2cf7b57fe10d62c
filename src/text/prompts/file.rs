//! A prompts file: which format it is in, what was read from it, and what was left out.

use std::collections::BTreeMap;
use std::path::Path;

use super::record::{LeftOut, Reading};
use super::{PROMPT_LIMIT, Prompt, json, table};
use crate::base::error::{Error, Result};
use crate::base::files::{MIB, read_text, refuse_placeholder};

const FILE_LIMIT: u64 = 256 * MIB;
const MOST_RECORDS: usize = 1_000_000;
/// A file in which every record has keys of its own should not fill the screen.
const MOST_WARNINGS: usize = 12;

#[derive(Debug)]
pub struct PromptsFile {
    /// Never empty.
    pub prompts: Vec<Prompt>,
    /// Such as "12 prompts, as CSV".
    pub summary: String,
    /// What was left out, and why.
    pub warnings: Vec<String>,
}

/// Gathers the records of any format, under the same limits.
#[derive(Default)]
pub(super) struct Collector {
    prompts: Vec<Prompt>,
    records: usize,
    left_out: BTreeMap<LeftOut, Tally>,
}

struct Tally {
    count: usize,
    first_line: usize,
}

pub fn read_prompts(path: &Path) -> Result<PromptsFile> {
    let text = read_text(path, FILE_LIMIT)?;
    refuse_placeholder(path, text.as_bytes())?;
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    PromptsFile::parse(&text, &extension).map_err(|problem| Error::file(path, problem))
}

impl PromptsFile {
    /// The file name's `extension` says what the format is. With any other, it is JSON or plain text.
    pub fn parse(text: &str, extension: &str) -> Result<Self, String> {
        if text.contains('\0') {
            return Err(
                "it holds zero bytes, as UTF-16 and binary files do. Save it as UTF-8 text.".into(),
            );
        }
        // Files joined with `cat` keep each part's byte-order mark.
        let text = text.replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n");
        let mut collector = Collector::default();
        let format = match extension {
            "csv" => table::read(&text, b',', &mut collector).map(|()| "CSV"),
            "tsv" => table::read(&text, b'\t', &mut collector).map(|()| "TSV"),
            "json" | "jsonl" | "ndjson" => json::read(&text, &mut collector).map(|()| "JSON"),
            _ if json::is_meant(&text) => json::read(&text, &mut collector).map(|()| "JSON"),
            _ => read_lines(&text, &mut collector).map(|()| "plain text with one on each line"),
        }?;
        collector.finish(format)
    }
}

fn read_lines(text: &str, collector: &mut Collector) -> Result<(), String> {
    let lines = (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty());
    for (number, line) in lines {
        if collector.records == 0 && table::is_header(line) {
            return Err(format!(
                "line {number} looks like the header of a table. End the file's name in .csv or .tsv, or delete that line."
            ));
        }
        collector.add(number, Ok(Reading::from(Prompt::from_text(line))))?;
    }
    Ok(())
}

impl Collector {
    pub fn add(&mut self, line: usize, reading: Result<Reading, String>) -> Result<(), String> {
        let Reading { prompt, left_out } =
            reading.map_err(|problem| format!("line {line}: {problem}"))?;
        self.records += 1;
        if self.records > MOST_RECORDS {
            return Err("it is over the limit of a million prompts. Use a part of it.".into());
        }
        if let Some(prompt) = prompt {
            let bytes: usize = prompt.messages.iter().map(|message| message.content.len()).sum();
            if bytes.max(prompt.reply.as_ref().map_or(0, String::len)) > PROMPT_LIMIT {
                return Err(over_the_limit(line));
            }
            self.prompts.push(prompt);
        }
        for reason in left_out {
            let is_key = matches!(reason, LeftOut::Key(_));
            if !is_key || self.left_out.len() < MOST_WARNINGS || self.left_out.contains_key(&reason)
            {
                self.left_out
                    .entry(reason)
                    .or_insert(Tally { count: 0, first_line: line })
                    .count += 1;
            }
        }
        Ok(())
    }

    fn finish(self, format: &str) -> Result<PromptsFile, String> {
        let describe = |(reason, Tally { count, first_line }): (&LeftOut, &Tally)| {
            let (records, what) = (self.records, reason.describe());
            format!("{what} ({count} of {records} records, first on line {first_line}).")
        };
        let warnings: Vec<String> = self.left_out.iter().map(describe).collect();
        if self.prompts.is_empty() {
            let remedy =
                if warnings.is_empty() { "Write one on each line." } else { &warnings.join(" ") };
            return Err(format!("it holds no prompts. {remedy}"));
        }
        let count = self.prompts.len();
        let replies = self.prompts.iter().filter(|prompt| prompt.reply.is_some()).count();
        let noun = if count == 1 { "prompt" } else { "prompts" };
        let with_replies =
            if replies > 0 { format!(", {replies} with a reply") } else { String::new() };
        let summary = format!("{count} {noun}{with_replies}, as {format}");
        Ok(PromptsFile { prompts: self.prompts, summary, warnings })
    }
}

pub(super) fn over_the_limit(line: usize) -> String {
    format!("line {line}: the prompt is over the limit of 4 MiB. Shorten it.")
}
