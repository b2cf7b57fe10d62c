//! One repository in the cache layout of Python's `huggingface_hub`: contents under `blobs/`,
//! links to them under `snapshots/COMMIT/`, and the current commit in `refs/main`.

use std::fs::File;
use std::path::{Path, PathBuf};

use crate::base::error::{IoContext, Result};
use crate::base::output::write_atomically;
use crate::base::watch::{Unit, Watch};

pub struct RepoCache {
    root: PathBuf,
    locks: PathBuf,
}

impl RepoCache {
    pub fn new(cache: &Path, repo: &str) -> Self {
        let name = hf_hub::Repo::model(repo.to_owned()).folder_name();
        Self { root: cache.join(&name), locks: cache.join(".locks").join(name) }
    }

    pub fn snapshot(&self) -> Option<PathBuf> {
        let commit = std::fs::read_to_string(self.root.join("refs/main")).ok()?;
        Some(self.snapshot_at(commit.trim()))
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
        let file = File::create(&path).writing(&path)?;
        while let Err(std::fs::TryLockError::WouldBlock) = file.try_lock() {
            watch.report("Waiting for another program's download", 0, 0, Unit::Steps)?;
            std::thread::sleep(std::time::Duration::from_millis(100));
        }
        Ok(file)
    }

    /// Makes a whole, checked blob the file `name` of `commit`, and that commit the current one.
    pub fn publish(&self, commit: &str, name: &str, hash: &str) -> Result<()> {
        let link = self.snapshot_at(commit).join(name);
        link.parent().map_or(Ok(()), std::fs::create_dir_all).writing(&link)?;
        if !link.exists() {
            // A link whose blob was deleted does not "exist", but is in the way.
            std::fs::remove_file(&link).ok();
            #[cfg(unix)]
            std::os::unix::fs::symlink(
                format!("{}blobs/{hash}", "../".repeat(name.split('/').count() + 1)),
                &link,
            )
            .writing(&link)?;
            #[cfg(not(unix))]
            std::fs::hard_link(self.blob(hash), &link).writing(&link)?;
        }
        write_atomically(&self.root.join("refs/main"), commit.as_bytes())
    }
}

pub fn repos_in(cache: &Path) -> Vec<String> {
    let folders = std::fs::read_dir(cache).into_iter().flatten().flatten();
    let repo = |name: String| Some(name.strip_prefix("models--")?.replacen("--", "/", 1));
    let mut repos: Vec<String> =
        folders.filter_map(|folder| repo(folder.file_name().into_string().ok()?)).collect();
    repos.sort();
    repos
}
