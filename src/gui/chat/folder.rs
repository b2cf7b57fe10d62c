//! The folder of chats, which several windows may share.
//!
//! A file is replaced only by a copy that was read from it as it stands. If anything else has changed
//! it since, whether another window or damage, the copy is saved as a new chat, and both are kept.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::file::{self, Header, Writer};
use crate::base::error::{IoContext, Result};
use crate::base::output::make_private;
use crate::gui::reply::Chat;

const EXTENSION: &str = "jsonl";

/// Names one copy of a chat in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CopyId(u64);

/// A line of the list of chats.
#[derive(Clone, Debug, PartialEq)]
pub struct Summary {
    pub path: PathBuf,
    pub title: String,
    pub updated: i64,
    pub is_unreadable: bool,
}

pub struct Folder {
    path: PathBuf,
    /// For each copy, its file, and how that stood when the copy last matched it.
    origins: HashMap<CopyId, (PathBuf, Option<Stamp>)>,
    /// Each chat's words in lower case, as they stood when it was last searched.
    words: HashMap<PathBuf, (Option<Stamp>, String)>,
    writer: Writer,
}

#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    bytes: u64,
    modified: SystemTime,
}

pub struct Saved {
    pub summary: Summary,
    /// Its own file had changed, so it went into a new one.
    pub has_moved: bool,
}

impl Default for CopyId {
    fn default() -> Self {
        Self(fastrand::u64(..))
    }
}

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        let facts = path.metadata().ok()?;
        Some(Self { bytes: facts.len(), modified: facts.modified().ok()? })
    }
}

impl Summary {
    /// A file that cannot be read is listed by its name, so that the user can find it.
    fn read(path: PathBuf) -> Self {
        if let Ok(Header { title, updated, .. }) = Header::read(&path) {
            return Self { path, title, updated, is_unreadable: false };
        }
        let modified =
            Stamp::of(&path).map(|stamp| chrono::DateTime::<chrono::Utc>::from(stamp.modified));
        Self {
            title: path.file_name().unwrap_or_default().to_string_lossy().into(),
            updated: modified.map_or(0, |time| time.timestamp_millis()),
            is_unreadable: true,
            path,
        }
    }
}

impl Folder {
    /// `home` is dssd's data folder. Chats that others can read are made private.
    pub fn new(home: &Path) -> Self {
        let path = home.join("chats");
        make_private(&path);
        for entry in std::fs::read_dir(&path).into_iter().flatten().flatten() {
            make_private(&entry.path());
        }
        Self { path, origins: HashMap::new(), words: HashMap::new(), writer: Writer::default() }
    }

    /// The chats that hold every word of `query`, newest first.
    pub fn list(&mut self, query: &str) -> Vec<Summary> {
        let entries = std::fs::read_dir(&self.path).into_iter().flatten().flatten();
        let paths = entries.map(|entry| entry.path());
        let chats = paths.filter(|path| {
            path.is_file() && path.extension().is_some_and(|kind| kind == EXTENSION)
        });
        let mut summaries: Vec<Summary> = chats.map(Summary::read).collect();
        for word in query.to_lowercase().split_whitespace() {
            summaries.retain(|summary| self.words_of(summary).contains(word));
        }
        summaries.sort_by_key(|summary| std::cmp::Reverse(summary.updated));
        summaries
    }

    fn words_of(&mut self, summary: &Summary) -> &str {
        let stamp = Stamp::of(&summary.path);
        let (searched, words) = self.words.entry(summary.path.clone()).or_default();
        if *searched != stamp {
            *words = summary.title.to_lowercase();
            for turn in file::read(&summary.path).unwrap_or_default().turns {
                let answer = turn.spoken_answer().unwrap_or_default();
                *words += &format!("\n{}\n{answer}", turn.message()).to_lowercase();
            }
            *searched = stamp;
        }
        words
    }

    pub fn open(&mut self, path: &Path) -> Result<(CopyId, Chat)> {
        // Taken first, so that a change during the reading counts as a later one.
        let stamp = Stamp::of(path);
        let (copy, chat) = (CopyId::default(), file::read(path)?);
        self.origins.insert(copy, (path.to_owned(), stamp));
        Ok((copy, chat))
    }

    /// A copy's file, if something else has changed it.
    pub fn changed(&self, copy: CopyId) -> Option<PathBuf> {
        let (path, stamp) = self.origins.get(&copy)?;
        Stamp::of(path).filter(|now| Some(*now) != *stamp).map(|_| path.clone())
    }

    pub fn save(&mut self, copy: CopyId, chat: &Chat) -> Result<Saved> {
        let _lock = self.lock()?;
        let has_moved = self.changed(copy).is_some();
        let path = match self.origins.get(&copy) {
            Some((path, _)) if !has_moved => path.clone(),
            _ => {
                let date = chrono::Local::now().format("%Y-%m-%d-%H%M%S");
                self.path.join(format!("{date}-{:08x}.{EXTENSION}", fastrand::u32(..)))
            }
        };
        self.writer.write(&path, chat)?;
        self.origins.insert(copy, (path.clone(), Stamp::of(&path)));
        let summary = Summary {
            path,
            title: chat.title.clone(),
            updated: chat.updated,
            is_unreadable: false,
        };
        Ok(Saved { summary, has_moved })
    }

    pub fn delete(&mut self, path: &Path) -> Result<()> {
        let _lock = self.lock()?;
        match std::fs::remove_file(path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
            outcome => outcome.writing(path),
        }
    }

    /// Keeps other windows out between checking a file and replacing it, until it is dropped.
    fn lock(&self) -> Result<File> {
        std::fs::create_dir_all(&self.path).writing(&self.path)?;
        make_private(&self.path);
        let path = self.path.join(".lock");
        let file = File::create(&path).writing(&path)?;
        make_private(&path);
        file.lock().writing(&path).map(|()| file)
    }
}
