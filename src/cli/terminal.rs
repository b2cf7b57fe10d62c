//! Writing to the terminal: progress, colours, and text that cannot act as a command.

use std::io::{IsTerminal, Write};
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use crate::base::error::{IoContext, Result};
use crate::base::watch::{Progress, Unit, Watch};
use crate::decode::Source;
use crate::report::palette;

/// Where standard error is a log, a long job writes a line this often.
const LOG_EVERY: Duration = Duration::from_secs(15);

pub struct Terminal {
    bar: ProgressBar,
    pub watch: Watch,
}

impl Terminal {
    pub fn new() -> Self {
        let bar = ProgressBar::no_length();
        let (shown, logged) = (bar.clone(), Mutex::new(Instant::now()));
        let watch = Watch::new(move |progress| show(&shown, &logged, progress))
            .with_notes(|text| note(&format!("note: {text}")));
        Self { bar, watch }
    }

    /// The first Ctrl+C cancels the job, so that it can save its work. The second ends the program.
    pub fn catch_interrupts(&self) {
        let cancellable = self.watch.clone();
        let on_signal = move || match cancellable.is_cancelled() {
            true => std::process::exit(130),
            false => cancellable.cancel(),
        };
        // Without a handler Ctrl+C still ends the program, and every file is written atomically.
        ctrlc::set_handler(on_signal).ok();
    }

    pub fn clear_progress(&self) {
        self.bar.finish_and_clear();
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.clear_progress();
    }
}

fn show(
    bar: &ProgressBar,
    logged: &Mutex<Instant>,
    Progress { label, done, total, unit, .. }: Progress,
) {
    let label = inert(&label);
    let amount = match unit {
        _ if total == 0 => String::new(),
        Unit::Bytes => format!("{} of {} MB", done / 1_000_000, total / 1_000_000),
        Unit::Seconds => format!(
            "{}:{:02} left",
            total.saturating_sub(done) / 60,
            total.saturating_sub(done) % 60
        ),
        Unit::Percent => format!("{done}%"),
        Unit::Steps => format!("{done} of {total}"),
    };
    if bar.is_hidden() {
        if let Some(mut logged) = logged.lock().ok().filter(|logged| logged.elapsed() > LOG_EVERY) {
            *logged = Instant::now();
            note(&format!("{label} ({amount})"));
        }
        return;
    }
    if bar.is_finished() || bar.length().is_none() {
        bar.set_style(
            ProgressStyle::with_template("{msg} {wide_bar} {prefix}")
                .unwrap_or(ProgressStyle::default_bar()),
        );
        bar.reset();
    }
    bar.set_message(label);
    bar.set_prefix(amount);
    bar.set_length(total.max(1));
    bar.set_position(done);
}

/// Spells out the control characters that a terminal would obey.
pub fn inert(text: &str) -> String {
    let mut safe = String::new();
    for character in text.replace("\r\n", "\n").chars() {
        match character {
            '\n' | '\t' => safe.push(character),
            _ if character.is_control() => safe.extend(character.escape_default()),
            _ => safe.push(character),
        }
    }
    safe
}

/// A line on standard error. If that is closed there is nobody left to tell.
pub fn note(line: &str) {
    writeln!(std::io::stderr(), "{}", inert(line)).ok();
}

/// A pipe or a file gets the text as it is.
pub fn print(text: &str) -> Result<()> {
    match std::io::stdout().is_terminal() {
        true => write_out(&inert(text)),
        false => write_out(text),
    }
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    let json =
        serde_json::to_string(value).map_err(std::io::Error::from).writing(Path::new("JSON"))?;
    // JSON escapes only the first 32 control characters.
    let escape =
        |c: char| if c.is_control() { format!("\\u{:04x}", c as u32) } else { c.to_string() };
    write_out(&(json.chars().map(escape).collect::<String>() + "\n"))
}

pub fn shows_colour() -> bool {
    anstream::AutoStream::choice(&std::io::stdout()) != anstream::ColorChoice::Never
}

/// Text on its exit's colour. A colour is ended at each line's end, or it would fill the line.
pub fn print_chip(text: &str, source: Source) -> Result<()> {
    if !shows_colour() {
        return print(text);
    }
    // Forced colour is on its way to a terminal, even through a pipe.
    let Some(tint) = palette::tint(source) else { return write_out(&inert(text)) };
    let colour = |[red, green, blue]: [u8; 3]| Some(anstyle::RgbColor(red, green, blue).into());
    let style = anstyle::Style::new().bg_color(colour(tint)).fg_color(colour(palette::ink(tint)));
    let lines: Vec<String> =
        inert(text).split('\n').map(|line| format!("{style}{line}{style:#}")).collect();
    let mut out = anstream::stdout();
    out.write_all(lines.join("\n").as_bytes())
        .and_then(|()| out.flush())
        .writing(Path::new("standard output"))
}

fn write_out(text: &str) -> Result<()> {
    let mut out = std::io::stdout().lock();
    out.write_all(text.as_bytes()).and_then(|()| out.flush()).writing(Path::new("standard output"))
}
