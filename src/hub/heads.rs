//! Finding and fetching a set of heads.

use std::path::{Path, PathBuf};

use super::cache::RepoCache;
use super::client::Client;
use super::download::Downloader;
use super::{Hub, Location};
use crate::base::error::{Error, Result, refuse};
use crate::base::watch::Watch;
use crate::weights::makers::MakersFormat;
use crate::weights::safetensors;

pub const COMPACT_FILE: &str = "heads.safetensors";
pub const PUBLISHED_CONFIG_FILE: &str = "config.json";
pub const PUBLISHED_WEIGHTS_FILE: &str = "aux_heads.pt";
pub const CALIBRATION_FILE: &str = "calibration.json";
pub const EXITS_FILE: &str = "exits.json";

/// What a folder of heads holds. `docs/heads.md` describes each.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Compact,
    Published,
    /// Depths and thresholds for the model's own output head.
    Own,
}

impl Hub {
    /// The folder of a set of heads, unless some of it may still have to be downloaded.
    pub fn cached_heads(&self, location: &Location) -> Option<PathBuf> {
        match location {
            Location::Path(folder) => Some(folder.clone()),
            Location::Repo(repo) => self.heads_snapshot(repo).filter(|folder| {
                self.offline
                    || Format::of(folder) != Some(Format::Published)
                    || !RepoCache::new(&self.cache, repo).may_lack(folder, CALIBRATION_FILE)
            }),
            Location::Gguf { repo, tag } => self.cached_gguf(repo, tag),
            Location::Url(_) => None,
        }
    }

    /// The cached commit whose heads can be loaded, though perhaps without their thresholds.
    pub fn heads_snapshot(&self, repo: &str) -> Option<PathBuf> {
        let can_load = |folder: &PathBuf| match Format::of(folder) {
            Some(Format::Published) => folder.join(PUBLISHED_CONFIG_FILE).exists(),
            Some(_) => true,
            None => MakersFormat::may_be_at(folder) && folder.join(PUBLISHED_CONFIG_FILE).exists(),
        };
        RepoCache::new(&self.cache, repo).snapshots().into_iter().find(can_load)
    }

    /// The folder of a set of heads, downloading what the cache lacks.
    pub fn heads(&self, location: &Location, watch: &Watch) -> Result<PathBuf> {
        let repo = match (self.cached_heads(location), location) {
            (Some(folder), _) => return Ok(folder),
            (_, Location::Repo(repo)) => repo,
            (_, Location::Gguf { repo, tag }) => {
                return self.download_gguf(repo, tag, watch, || Ok(()));
            }
            _ => refuse!(
                "`{}` cannot hold heads. Give a folder, a file or a Hub id.",
                location.name()
            ),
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
        if let Some(folder) = downloader.fetch(safetensors::SINGLE_FILE)? {
            return Ok(folder);
        }
        if let Some(folder) = downloader.fetch(safetensors::INDEX_FILE)? {
            let shards = safetensors::shard_names(&folder)?;
            return shards
                .iter()
                .try_for_each(|name| downloader.require(name).map(drop))
                .map(|()| folder);
        }
        downloader.require(PUBLISHED_WEIGHTS_FILE)
    }
}

impl Format {
    pub fn of(folder: &Path) -> Option<Self> {
        let signs = [
            (COMPACT_FILE, Self::Compact),
            (PUBLISHED_WEIGHTS_FILE, Self::Published),
            (EXITS_FILE, Self::Own),
        ];
        signs.into_iter().find_map(|(name, format)| folder.join(name).exists().then_some(format))
    }

    pub fn require(folder: &Path) -> Result<Self> {
        Self::of(folder).ok_or_else(|| {
            let problem = format!(
                "it holds neither {COMPACT_FILE} nor {PUBLISHED_WEIGHTS_FILE}, nor makers' heads in safetensors. Give a folder of heads."
            );
            Error::file(folder, problem)
        })
    }
}
