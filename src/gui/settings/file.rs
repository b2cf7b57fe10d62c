//! Where the settings are kept: `settings.json` in the data folder, which only its owner can read.

use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use super::{Settings, VERSION};
use crate::base::error::{Error, IoContext, Result};
use crate::base::files::{SETTINGS_LIMIT, read_text, read_versioned};
use crate::base::output::{make_private, write_privately};
use crate::load::LoadOptions;

const FILE: &str = "settings.json";
/// eframe's own file, which holds the window's size and the panels' widths.
pub const WINDOW_FILE: &str = "window.ron";
/// Versions 1 and 2 of the settings may also stand under this key in eframe's file.
const EFRAME_KEY: &str = "settings";

/// The settings to start with.
#[derive(Default)]
pub struct Opened {
    pub settings: Settings,
    /// Why they are not the ones that were stored.
    pub problem: Option<Error>,
}

/// `eframe_file` is read if the data folder has no settings yet, and is never written.
pub fn open(home: &Path, eframe_file: Option<&Path>) -> Opened {
    let path = home.join(FILE);
    let eframe_file = eframe_file.filter(|file| file.exists());
    for file in
        [&path, &home.join(WINDOW_FILE)].map(PathBuf::as_path).into_iter().chain(eframe_file)
    {
        make_private(file);
    }
    let stored = match eframe_file {
        _ if path.exists() => read(&path),
        Some(file) => move_from_eframe(file, home),
        None => Ok(Settings::default()),
    };
    match stored {
        Ok(mut settings) => {
            if settings.version < 3 {
                let LoadOptions { model, precision, .. } = settings.load.clone();
                settings.set_precision(&model, precision);
            }
            Opened { settings: Settings { version: VERSION, ..settings }, problem: None }
        }
        Err(error) => Opened { problem: Some(error), ..Opened::default() },
    }
}

/// A file that cannot be read is never written over.
pub fn save(home: &Path, settings: &Settings) -> Result<()> {
    let path = home.join(FILE);
    if path.exists() {
        match read(&path) {
            // A damaged one has been moved away by now.
            Err(error) if path.exists() => return Err(error),
            _ => {}
        }
    }
    write_privately(&path, |file| writeln!(file, "{:#}", serde_json::json!(settings)))
}

/// A damaged file is moved to another name, so that settings can be saved again.
fn read(path: &Path) -> Result<Settings> {
    let is_damage = |error: &Error| match error {
        Error::Io { source, .. } => source.kind() == std::io::ErrorKind::InvalidData,
        error => matches!(error, Error::File { .. }),
    };
    match read_versioned(path, "file of settings", VERSION.into()) {
        Err(error) if is_damage(&error) => {
            let date = chrono::Local::now().format("%Y-%m-%d-%H%M%S%3f");
            let kept = path.with_file_name(format!("settings-damaged-{date}.json"));
            std::fs::rename(path, &kept).writing(&kept)?;
            Err(unreadable(&kept))
        }
        outcome => outcome,
    }
}

fn move_from_eframe(file: &Path, home: &Path) -> Result<Settings> {
    let mut entries: HashMap<String, String> =
        ron::from_str(&read_text(file, SETTINGS_LIMIT)?).map_err(|_| unreadable(file))?;
    let json = entries.remove(EFRAME_KEY).unwrap_or("{}".into());
    let settings = serde_json::from_str::<Settings>(&json).ok();
    let settings = settings.filter(|own| own.version <= VERSION).ok_or_else(|| unreadable(file))?;
    // The rest is only the window's shape, which is no reason to start without the settings.
    if let Ok(rest) = ron::to_string(&entries) {
        write_privately(&home.join(WINDOW_FILE), |file| file.write_all(rest.as_bytes())).ok();
    }
    Ok(settings)
}

fn unreadable(kept: &Path) -> Error {
    let problem = "these settings are damaged or from a later dssd, so the defaults are used. The file \
                   has been kept, and you can copy your text out of it.";
    Error::file(kept, problem)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::testing::fixture;

    fn eframe_file(folder: &Path, settings: &str) -> PathBuf {
        let entries = HashMap::from([(EFRAME_KEY, settings), ("window", "(size)")]);
        let path = folder.join("app.ron");
        std::fs::write(&path, ron::to_string(&entries).unwrap()).unwrap();
        path
    }

    #[test]
    fn settings_of_each_version_move_out_of_eframes_file_whole() {
        for name in ["settings-v1.json", "settings-v2.json", "settings-v3.json"] {
            let (home, stored) =
                (tempfile::tempdir().unwrap(), std::fs::read_to_string(fixture(name)).unwrap());
            let old = eframe_file(home.path(), &stored);
            save(home.path(), &open(home.path(), Some(&old)).settings).unwrap();
            let reopened = serde_json::json!(open(home.path(), None).settings);
            for (key, value) in serde_json::from_str::<Value>(&stored).unwrap().as_object().unwrap()
            {
                assert!(
                    key == "version" || same(&reopened[key], value),
                    "{key}: {}",
                    reopened[key]
                );
            }
            let window = std::fs::read_to_string(home.path().join(WINDOW_FILE)).unwrap();
            assert_eq!(window, r#"{"window":"(size)"}"#);
        }
    }

    #[test]
    fn the_one_precision_of_version_2_becomes_its_models_own() {
        let home = tempfile::tempdir().unwrap();
        let stored = r#"{"version": 2, "load": {"model": "SmolLM3-3B", "precision": "Q4"}}"#;
        std::fs::write(home.path().join(FILE), stored).unwrap();
        let settings = open(home.path(), None).settings;
        let names =
            ["HuggingFaceTB/SmolLM3-3B", "Qwen3-4B"].map(|own| settings.precision_of(own).name());
        assert_eq!(names, ["q4", "native"]);
    }

    fn same(one: &Value, other: &Value) -> bool {
        one == other || one.as_f64().zip(other.as_f64()).is_some_and(|(a, b)| a as f32 == b as f32)
    }

    #[test]
    fn what_is_cut_short_or_newer_is_kept_with_a_message() {
        let holds = |folder: &Path, text: &str| {
            let mut files = std::fs::read_dir(folder).unwrap().flatten();
            files.any(|file| std::fs::read_to_string(file.path()).unwrap().contains(text))
        };
        for name in [FILE, "app.ron"] {
            for text in [r#"{"prompt": "unsent"#, r#"{"version": 99, "prompt": "unsent"}"#] {
                let home = tempfile::tempdir().unwrap();
                std::fs::write(home.path().join(name), text).unwrap();
                let opened = open(home.path(), Some(&home.path().join("app.ron")));
                assert!(opened.problem.is_some(), "{name}: {text}");
                let is_saved = save(home.path(), &opened.settings).is_ok();
                assert_eq!(is_saved, name != FILE || !text.contains("99"));
                assert!(holds(home.path(), text), "{name}: {text}");
            }
        }
    }
}
