//! Reading small files whole.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use crate::base::error::{Error, IoContext, Result};

pub const MIB: u64 = 1 << 20;
/// The largest real settings file, a tokenizer, is about 11 MiB.
pub const SETTINGS_LIMIT: u64 = 128 * MIB;

/// Reads UTF-8 text of at most `limit` bytes, without its byte-order mark.
pub fn read_text(path: &Path, limit: u64) -> Result<String> {
    let file = File::open(path).reading(path)?;
    let too_large = || {
        Error::file(path, format!("it is over the limit of {} MiB for such a file", limit / MIB))
    };
    if file.metadata().reading(path)?.len() > limit {
        return Err(too_large());
    }
    let mut text = std::io::read_to_string(file.take(limit + 1)).reading(path)?;
    if text.len() as u64 > limit {
        return Err(too_large());
    }
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    Ok(text)
}

/// Parses as JSON5, because Python writes `NaN` and `Infinity` bare.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let text = read_text(path, SETTINGS_LIMIT)?;
    refuse_placeholder(path, text.as_bytes())?;
    // The parser recurses without a limit of its own.
    let step = |byte| i32::from(b"[{".contains(&byte)) - i32::from(b"]}".contains(&byte));
    if text
        .bytes()
        .try_fold(0, |depth, byte| Some((depth + step(byte)).max(0)).filter(|&depth| depth < 256))
        .is_none()
    {
        return Err(Error::file(
            path,
            "it is nested too deeply to be a settings file. Download it again.",
        ));
    }
    json5::from_str(&text).map_err(|error| {
        Error::file(path, format!("{error}. Repair the file or download it again."))
    })
}

pub fn read_optional_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    path.exists().then(|| read_json(path)).transpose()
}

/// Names the two things that failed downloads commonly leave in a file's place.
pub fn refuse_placeholder(path: &Path, start: &[u8]) -> Result<()> {
    let start = start[..start.len().min(64)].trim_ascii_start().to_ascii_lowercase();
    if start.starts_with(b"version https://git-lfs") {
        Err(Error::file(
            path,
            "this is a Git LFS pointer, not the file itself. Run `git lfs pull`.",
        ))
    } else if start.starts_with(b"<!doctype") || start.starts_with(b"<html") {
        Err(Error::file(path, "this is an HTML page, not the file itself. Download it again."))
    } else {
        Ok(())
    }
}

/// Reads one of dssd's own JSON formats, which all carry a `version`. `what` names it for people.
pub fn read_versioned<T: DeserializeOwned>(
    path: &Path,
    what: &'static str,
    newest: u64,
) -> Result<T> {
    let damaged =
        |error| Error::file(path, format!("this is not a whole {what} ({error}). Make it again."));
    let json: serde_json::Value =
        serde_json::from_str(&read_text(path, SETTINGS_LIMIT)?).map_err(damaged)?;
    if let Some(version) = json["version"].as_u64().filter(|&version| version > newest) {
        return Err(Error::Newer { path: path.to_owned(), what, version, newest });
    }
    serde_json::from_value(json).map_err(damaged)
}

/// Expands a leading `~`, which no shell has seen when it is typed into the window.
pub fn expand_home(path: &str) -> PathBuf {
    match (Path::new(path).strip_prefix("~"), dirs::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => PathBuf::from(path),
    }
}
