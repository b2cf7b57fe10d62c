//! Finding and fetching a set of heads.

use std::path::{Path, PathBuf};

use super::cache::RepoCache;
use super::client::Client;
use super::download::Downloader;
use super::{Hub, Location};
use crate::base::error::{Result, refuse};
use crate::base::watch::Watch;

pub const COMPACT_FILE: &str = "heads.safetensors";
pub const PUBLISHED_CONFIG_FILE: &str = "config.json";
pub const PUBLISHED_WEIGHTS_FILE: &str = "aux_heads.pt";
pub const CALIBRATION_FILE: &str = "calibration.json";
pub const EXITS_FILE: &str = "exits.json";

impl Hub {
    /// The folder of a set of heads, unless some of it may still have to be downloaded.
    pub fn cached_heads(&self, location: &Location) -> Option<PathBuf> {
        match location {
            Location::Path(folder) => Some(folder.clone()),
            Location::Repo(repo) => self.heads_snapshot(repo).filter(|folder| {
                self.offline
                    || !folder.join(PUBLISHED_WEIGHTS_FILE).exists()
                    || !RepoCache::new(&self.cache, repo).may_lack(folder, CALIBRATION_FILE)
            }),
            _ => None,
        }
    }

    /// The cached commit whose heads can be loaded, though perhaps without their thresholds.
    pub fn heads_snapshot(&self, repo: &str) -> Option<PathBuf> {
        let can_load = |folder: &PathBuf| {
            let has = |name| folder.join(name).exists();
            has(COMPACT_FILE)
                || has(EXITS_FILE)
                || has(PUBLISHED_WEIGHTS_FILE) && has(PUBLISHED_CONFIG_FILE)
        };
        RepoCache::new(&self.cache, repo).snapshots().into_iter().find(can_load)
    }

    /// The folder of a set of heads, downloading what the cache lacks.
    pub fn heads(&self, location: &Location, watch: &Watch) -> Result<PathBuf> {
        let repo = match (self.cached_heads(location), location) {
            (Some(folder), _) => return Ok(folder),
            (_, Location::Repo(repo)) => repo,
            _ => refuse!("`{}` cannot hold heads. Give a folder or a Hub id.", location.name()),
        };
        if let Some(folder) = self.heads_snapshot(repo) {
            return self
                .complete_snapshot(repo, &folder, &[CALIBRATION_FILE], watch)
                .map(|()| folder);
        }
        let mut downloader = Downloader::new(Client::new(self, repo, watch)?, None);
        if let Some(folder) = downloader.fetch(COMPACT_FILE)? {
            return Ok(folder);
        }
        downloader.require(PUBLISHED_CONFIG_FILE)?;
        downloader.fetch(CALIBRATION_FILE)?;
        downloader.require(PUBLISHED_WEIGHTS_FILE)
    }
}

pub fn holds_heads(folder: &Path) -> bool {
    [COMPACT_FILE, PUBLISHED_WEIGHTS_FILE, EXITS_FILE].iter().any(|name| folder.join(name).exists())
}
