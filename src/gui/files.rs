//! How the user names a file: by typing, in the system's dialog, or by dropping it on the window.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};

use crate::hub::Location;
use crate::report::charts::Chart;
use crate::text::prompts::read_prompts;

/// What a file is wanted for.
#[derive(Clone, Debug, PartialEq)]
pub enum Browse {
    ModelFile,
    ModelFolder,
    /// An attachment for the message.
    Document,
    Prompts,
    SavedRun,
    /// With the name to suggest.
    Export(Export, PathBuf),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Export {
    Chat(PathBuf),
    /// With the extension of its format.
    Run(&'static str),
    Figure(Subject, &'static str),
}

/// What a figure shows. The last two are of the inspected reply.
#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    Chart(Box<Chart>),
    Timeline,
    Layers,
}

/// Runs the system's dialog on a thread, since it blocks until it is closed.
pub struct Picker {
    window: egui::Context,
    open: Option<Receiver<(Browse, Option<PathBuf>)>>,
}

/// File managers put quotes around a copied path.
pub fn typed_name(text: &str) -> Option<&str> {
    Some(text.trim().trim_matches('"')).filter(|name| !name.is_empty())
}

impl Export {
    pub fn extension(&self) -> &'static str {
        match self {
            Self::Chat(_) => "md",
            Self::Run(extension) | Self::Figure(_, extension) => extension,
        }
    }

    /// A file in the user's home, with nothing in its name that a file system might refuse.
    pub fn suggest(&self, title: &str) -> String {
        let words =
            title.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty());
        format!("~/{}.{}", words.take(8).collect::<Vec<_>>().join("-"), self.extension())
    }

    /// Adds the extension if it is missing.
    pub fn complete(&self, path: &Path) -> PathBuf {
        match path.extension() {
            Some(own) if own.eq_ignore_ascii_case(self.extension()) => path.to_owned(),
            _ => path.with_added_extension(self.extension()),
        }
    }
}

impl Browse {
    /// What a file that is dropped on the window is for.
    pub fn for_dropped(path: &Path, is_on_benchmark: bool) -> Self {
        let is_json = path.extension().is_some_and(|kind| kind.eq_ignore_ascii_case("json"));
        match (Location::parse(&path.to_string_lossy()), is_on_benchmark) {
            (Ok(Location::Path(_)), _) => Self::ModelFile,
            (_, true) if is_json && read_prompts(path).is_err() => Self::SavedRun,
            (_, true) => Self::Prompts,
            _ => Self::Document,
        }
    }

    fn ask(&self) -> Option<PathBuf> {
        let dialog = rfd::FileDialog::new();
        match self {
            Self::ModelFile => {
                dialog.set_title("Open a model").add_filter("GGUF", &["gguf"]).pick_file()
            }
            Self::ModelFolder => dialog.set_title("Open a model's folder").pick_folder(),
            Self::Document => dialog.set_title("Attach a file to the message").pick_file(),
            Self::Prompts => dialog.set_title("Open a file of prompts").pick_file(),
            Self::SavedRun => {
                dialog.set_title("Open a saved run").add_filter("JSON", &["json"]).pick_file()
            }
            Self::Export(_, path) => {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                dialog.set_title("Export").set_file_name(name).save_file()
            }
        }
    }
}

impl Picker {
    pub fn new(window: egui::Context) -> Self {
        Self { window, open: None }
    }

    pub fn open(&mut self, browse: Browse) {
        let ((sender, receiver), window) = (mpsc::channel(), self.window.clone());
        self.open = Some(receiver);
        std::thread::spawn(move || {
            let path = browse.ask();
            sender.send((browse, path)).ok();
            window.request_repaint();
        });
    }

    /// There is no path if the dialog was cancelled, or if the desktop has none.
    pub fn outcome(&self) -> Option<(Browse, Option<PathBuf>)> {
        self.open.as_ref()?.try_recv().ok()
    }
}
