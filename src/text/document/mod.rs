//! Files that are attached to a message: their text, and how the model is shown it.

#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::Read;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use unpdf::parser::backend::RawBackend;
use unpdf::parser::{LayoutAnalyzer, TextSpan};
use unpdf::{PageStreamOptions, ParseEvent, PdfParser};

use super::prompts::PROMPT_LIMIT;
use crate::base::error::{Error, IoContext, Result};
use crate::base::files::MIB;

/// A PDF or a Word file may be mostly pictures, so it can be larger than its text may be.
const FILE_LIMIT: u64 = 64 * MIB;
/// In points. The largest page that the format allows is 14,400 across.
const FARTHEST_TEXT: f32 = 1e6;
const LOCKED: &str = "it is locked with a password. Save a copy without one, and attach that.";

/// Cheap to clone. The field names are part of the formats of chats and settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Document {
    pub name: String,
    pub text: Arc<str>,
    /// As the model that was loaded counted them. Absent until one has.
    pub tokens: Option<usize>,
}

/// Why a file has no text to give, as the rest of a sentence that starts with its name.
type Problem = String;

impl Document {
    /// `most_bytes` is the longest text that could fit the model's context, if that is known.
    pub fn read(path: &Path, most_bytes: Option<usize>) -> Result<Self> {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        let text = match extension.to_str() {
            Some("pdf") => {
                pdf_text(&read_bytes(path, FILE_LIMIT)?, most_bytes.unwrap_or(PROMPT_LIMIT))
            }
            Some("docx" | "doc") => word_text(&read_bytes(path, FILE_LIMIT)?),
            _ => plain_text(&read_bytes(path, PROMPT_LIMIT as u64)?),
        };
        let text = text.and_then(tidy).map_err(|problem| Error::file(path, problem))?;
        let name =
            path.file_name().unwrap_or_default().to_string_lossy().replace(char::is_control, " ");
        Ok(Self { name, text: text.into(), tokens: None })
    }
}

/// The documents come first, so that they can be read while the question is still being typed.
pub fn message_with(documents: &[Document], question: &str) -> String {
    let quoted = documents.iter().map(|Document { name, text, .. }| {
        format!("<document name=\"{}\">\n{text}\n</document>", name.replace('"', "'"))
    });
    let question = Some(question.to_owned()).filter(|text| !text.is_empty());
    quoted.chain(question).collect::<Vec<_>>().join("\n\n")
}

fn read_bytes(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let (file, mut bytes) = (File::open(path).reading(path)?, Vec::new());
    let stated = file.metadata().reading(path)?.len();
    if stated <= limit {
        file.take(limit + 1).read_to_end(&mut bytes).reading(path)?;
    }
    if stated.max(bytes.len() as u64) > limit {
        let problem = format!(
            "it is over the limit of {} MiB for such a file. Attach a part of it.",
            limit / MIB
        );
        return Err(Error::file(path, problem));
    }
    Ok(bytes)
}

fn tidy(text: String) -> Result<String, Problem> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    match text.trim_start_matches('\n').trim_end() {
        "" => Err("it holds no text. Attach another file.".into()),
        long if long.len() > PROMPT_LIMIT => {
            Err("its text is over the limit of 4 MiB. Attach a part of it.".into())
        }
        text => Ok(text.to_owned()),
    }
}

fn plain_text(bytes: &[u8]) -> Result<String, Problem> {
    // A byte-order mark, of UTF-16 too, overrides the encoding.
    let (text, _, has_errors) = encoding_rs::UTF_8.decode(bytes);
    if has_errors || text.contains('\0') {
        return Err("it is no PDF, Word file or UTF-8 text. Save it as one of those.".into());
    }
    Ok(text.into_owned())
}

fn word_text(bytes: &[u8]) -> Result<String, Problem> {
    let options = undoc::render::RenderOptions {
        include_images: false,
        escape_special_chars: false,
        preserve_line_breaks: true,
        ..Default::default()
    };
    // Markdown keeps the headings, the lists' numbers, the tables and the footnotes.
    let text = undoc::parse_bytes(bytes).and_then(|own| undoc::render::to_markdown(&own, &options));
    text.map_err(|error| match error {
        undoc::Error::Encrypted => LOCKED.into(),
        error => format!("it cannot be read as a Word file ({error}). Save it again."),
    })
}

/// It stops at the page that passes `most_bytes`.
fn pdf_text(bytes: &[u8], most_bytes: usize) -> Result<String, Problem> {
    let unreadable = |error: unpdf::Error| match error {
        unpdf::Error::Encrypted | unpdf::Error::InvalidPassword => LOCKED.to_owned(),
        error => format!("it cannot be read as a PDF ({error}). Save it again."),
    };
    let parser = PdfParser::from_bytes(bytes).map_err(unreadable)?;
    let raw = RawBackend::load_bytes(bytes).map_err(unreadable)?;
    let (mut text, mut problem) = (String::new(), None);
    let options = PageStreamOptions { parallel: false, ..PageStreamOptions::default() };
    let read = parser.for_each_page(options, |event| {
        let next_page = match event {
            ParseEvent::DocumentStart { .. } => 1,
            ParseEvent::PageParsed(page) => {
                text += &format!("{}\n\n", page.plain_text());
                page.number + 1
            }
            ParseEvent::PageFailed { error, .. } => {
                problem = Some(unreadable(error));
                return ControlFlow::Break(());
            }
            _ => return ControlFlow::Continue(()),
        };
        if text.len() > most_bytes {
            problem =
                Some("its text is too long for the model's context. Attach fewer pages.".into());
        } else if has_far_text(&raw, next_page) {
            problem = Some(format!(
                "page {next_page} is damaged, with text far outside the page. Save the file again."
            ));
        }
        if problem.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    read.map_err(unreadable)?;
    match problem {
        Some(problem) => Err(problem),
        None if text.trim().is_empty() => Err(
            "its pages hold no text, so it is probably a scan. Run it through text recognition (OCR) first.".into(),
        ),
        None => Ok(text),
    }
}

/// unpdf finds columns with a histogram as large as the text's extent, so one wild number in a
/// file could ask for terabytes.
fn has_far_text(raw: &RawBackend, page: u32) -> bool {
    let is_near = |span: &TextSpan| {
        let lengths = [span.x, span.y, span.width, span.ink_width.unwrap_or(0.0), span.font_size];
        lengths.iter().all(|length| length.abs() < FARTHEST_TEXT)
    };
    let spans = LayoutAnalyzer::new(raw).extract_page_spans(page);
    spans.is_ok_and(|spans| !spans.iter().all(is_near))
}
