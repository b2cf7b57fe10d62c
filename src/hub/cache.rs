//! One repository in the cache layout of Python's `huggingface_hub`: contents under `blobs/`,
//! links to them under `snapshots/COMMIT/`, and the current commit in `refs/main`. An empty file under
//! `.no_exist/COMMIT/` says that the repository has no file of that name.

use std::cmp::Reverse;
use std::fs::File;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::base::error::{IoContext, Result};
use crate::base::files::read_json;
use crate::base::output::{copy_atomically, write_atomically, write_json};
use crate::base::watch::{Unit, Watch};

/// dssd's own addition to the layout. A tag can be resolved only against all of a repository's names.
const LISTING_FILE: &str = "dssd-files.json";
/// Another. Other programs share the cache, and dssd deletes only what this lists.
const DOWNLOADS_FILE: &str = "dssd-downloads.json";

/// A file that dssd itself fetched.
#[derive(Clone, Serialize, Deserialize)]
pub struct Download {
    pub commit: String,
    pub name: String,
    pub hash: String,
}

pub struct RepoCache {
    root: PathBuf,
    locks: PathBuf,
}

impl RepoCache {
    pub fn new(cache: &Path, repo: &str) -> Self {
        let name = hf_hub::Repo::model(repo.to_owned()).folder_name();
        Self { root: cache.join(&name), locks: cache.join(".locks").join(name) }
    }

    /// The current commit's folder, and then the others from the newest on. A repository may have
    /// gained commits since a file was downloaded.
    pub fn snapshots(&self) -> Vec<PathBuf> {
        let commit = std::fs::read_to_string(self.root.join("refs/main")).unwrap_or_default();
        let current = self.snapshot_at(commit.trim());
        let entries = self.root.join("snapshots").read_dir().into_iter().flatten().flatten();
        let mut folders: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
        folders.sort_by_cached_key(|folder| {
            let modified = folder.metadata().and_then(|facts| facts.modified()).ok();
            Reverse((*folder == current, modified))
        });
        folders
    }

    /// Whether a snapshot lacks a file that its commit may well have.
    pub fn may_lack(&self, snapshot: &Path, name: &str) -> bool {
        let marker = self.absence_marker(&commit_of(snapshot), name);
        !snapshot.join(name).exists() && !marker.exists()
    }

    /// It only saves a request, so a cache that cannot be written goes without.
    pub fn note_absent(&self, commit: &str, name: &str) {
        write_atomically(&self.absence_marker(commit, name), b"").ok();
    }

    fn absence_marker(&self, commit: &str, name: &str) -> PathBuf {
        self.root.join(".no_exist").join(commit).join(name)
    }

    /// All of the repository's files, as the Hub last listed them.
    pub fn listing(&self) -> Option<Vec<String>> {
        read_json(&self.root.join(LISTING_FILE)).ok()
    }

    /// Without it the Hub is only asked again, so a cache that cannot be written goes without.
    pub fn note_listing(&self, names: &[String]) {
        write_json(&self.root.join(LISTING_FILE), &names).ok();
    }

    pub fn downloads(&self) -> Vec<Download> {
        read_json(&self.root.join(DOWNLOADS_FILE)).unwrap_or_default()
    }

    pub fn note_downloads(&self, downloads: &[Download]) -> Result<()> {
        write_json(&self.root.join(DOWNLOADS_FILE), &downloads)
    }

    pub fn snapshot_at(&self, commit: &str) -> PathBuf {
        self.root.join("snapshots").join(commit)
    }

    pub fn blob(&self, hash: &str) -> PathBuf {
        self.root.join("blobs").join(hash)
    }

    /// Waits for any other program that is fetching this blob. The lock ends with the file.
    pub fn lock(&self, hash: &str, watch: &Watch) -> Result<File> {
        for folder in [&self.locks, &self.root.join("blobs")] {
            std::fs::create_dir_all(folder).writing(folder)?;
        }
        let path = self.locks.join(format!("{hash}.lock"));
        // Not truncated, which Windows refuses while another program holds the lock.
        let file =
            File::options().create(true).write(true).truncate(false).open(&path).writing(&path)?;
        while let Err(std::fs::TryLockError::WouldBlock) = file.try_lock() {
            watch.report("Waiting for another program's download", 0, 0, Unit::Steps)?;
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
        Ok(file)
    }

    /// Makes a whole, checked blob the file `name` of `commit`.
    pub fn publish(&self, commit: &str, name: &str, hash: &str, is_new: bool) -> Result<()> {
        #[cfg(unix)]
        use std::os::unix::fs::symlink;
        #[cfg(windows)]
        use std::os::windows::fs::symlink_file as symlink;

        let link = self.snapshot_at(commit).join(name);
        link.parent().map_or(Ok(()), std::fs::create_dir_all).writing(&link)?;
        // A link whose blob was deleted does not "exist", but is in the way.
        std::fs::remove_file(&link).ok();
        let up_to_root = std::iter::repeat_n("..", name.split('/').count() + 1);
        let target: PathBuf = up_to_root.chain(["blobs", hash]).collect();
        // Some systems report success, and make no link that can be followed.
        if symlink(target, &link).is_ok() && link.exists() {
            return Ok(());
        }
        std::fs::remove_file(&link).ok();
        place_without_link(&self.blob(hash), &link, is_new)
    }

    pub fn make_current(&self, commit: &str) -> Result<()> {
        write_atomically(&self.root.join("refs/main"), commit.as_bytes())
    }
}

/// For a disk that has no links. A blob that was there before may have other users, so it stays.
pub(super) fn place_without_link(blob: &Path, place: &Path, is_new: bool) -> Result<()> {
    if is_new { std::fs::rename(blob, place).writing(place) } else { copy_atomically(blob, place) }
}

pub fn commit_of(snapshot: &Path) -> String {
    snapshot.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub fn repos_in(cache: &Path) -> Vec<String> {
    let folders = std::fs::read_dir(cache).into_iter().flatten().flatten();
    let repo = |name: String| Some(name.strip_prefix("models--")?.replacen("--", "/", 1));
    let mut repos: Vec<String> =
        folders.filter_map(|folder| repo(folder.file_name().into_string().ok()?)).collect();
    repos.sort();
    repos
}
