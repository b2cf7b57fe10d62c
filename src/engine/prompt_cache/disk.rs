//! The folder of saved states, one for each chat, within a limit on their size.
//!
//! They can all be made again, so a file that cannot be read or written is only gone without.

use std::fs::{File, Metadata};
use std::path::PathBuf;
use std::time::SystemTime;

use super::{ChatId, file};
use crate::base::error::{IoContext, Result};
use crate::base::output::{make_private, remove_abandoned_partials};
use crate::model::SavedState;

const EXTENSION: &str = "state";
/// A state never takes the last of a disk, which the chats themselves need.
const LEFT_FREE: u64 = 500_000_000;

pub struct Disk {
    pub folder: PathBuf,
    pub limit: u64,
}

impl Disk {
    fn path(&self, chat: ChatId) -> PathBuf {
        self.folder.join(format!("{:016x}.{EXTENSION}", chat.0))
    }

    /// Least recently used first.
    fn files(&self) -> Vec<(PathBuf, Metadata)> {
        let entries = self.folder.read_dir().into_iter().flatten().flatten();
        let mut files: Vec<_> =
            entries.filter_map(|own| Some((own.path(), own.metadata().ok()?))).collect();
        files.retain(|(path, _)| path.extension().is_some_and(|kind| kind == EXTENSION));
        files.sort_by_key(|(_, facts)| facts.modified().ok());
        files
    }

    pub fn bytes(&self) -> u64 {
        self.files().iter().map(|(_, facts)| facts.len()).sum()
    }

    /// A file that is damaged or stale is removed.
    pub fn read(
        &self,
        chat: ChatId,
        key: &str,
        is_wanted: impl FnOnce(&[u32]) -> bool,
    ) -> Option<SavedState> {
        let path = self.path(chat);
        let Ok(state) = file::read(&path, key, is_wanted) else {
            std::fs::remove_file(path).ok();
            return None;
        };
        let file = File::options().append(true).open(path);
        file.and_then(|file| file.set_modified(SystemTime::now())).ok();
        state
    }

    pub fn write(&self, chat: ChatId, key: &str, state: &SavedState) -> Result<()> {
        if state.bytes() > self.limit {
            return Ok(());
        }
        std::fs::create_dir_all(&self.folder).writing(&self.folder)?;
        make_private(&self.folder);
        if fs4::available_space(&self.folder).reading(&self.folder)? < state.bytes() + LEFT_FREE {
            return Err(std::io::ErrorKind::StorageFull.into()).writing(&self.folder);
        }
        file::write(&self.path(chat), key, state)?;
        self.shrink_to(self.limit)
    }

    /// A file is only ever replaced whole, so a link serves as a copy.
    pub fn copy(&self, from: ChatId, to: ChatId) -> Result<()> {
        std::fs::hard_link(self.path(from), self.path(to)).ok();
        self.shrink_to(self.limit)
    }

    pub fn remove(&self, chat: ChatId) -> Result<()> {
        remove_abandoned_partials(&self.folder);
        let path = self.path(chat);
        if path.exists() { std::fs::remove_file(&path).writing(&path) } else { Ok(()) }
    }

    pub fn shrink_to(&self, most: u64) -> Result<()> {
        remove_abandoned_partials(&self.folder);
        let files = self.files();
        let mut total: u64 = files.iter().map(|(_, facts)| facts.len()).sum();
        for (path, facts) in files {
            if total > most {
                std::fs::remove_file(&path).writing(&path)?;
                total -= facts.len();
            }
        }
        Ok(())
    }
}
