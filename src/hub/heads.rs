//! Finding and fetching a set of heads.

use std::path::{Path, PathBuf};

use super::cache::RepoCache;
use super::download::Client;
use super::{Hub, Location};
use crate::base::error::{Result, refuse};
use crate::base::watch::Watch;

pub const COMPACT_FILE: &str = "heads.safetensors";
pub const PUBLISHED_CONFIG_FILE: &str = "config.json";
pub const PUBLISHED_WEIGHTS_FILE: &str = "aux_heads.pt";
pub const CALIBRATION_FILE: &str = "calibration.json";
pub const EXITS_FILE: &str = "exits.json";

impl Hub {
    pub fn cached_heads(&self, location: &Location) -> Option<PathBuf> {
        match location {
            Location::Path(folder) => Some(folder.clone()),
            Location::Repo(repo) => {
                RepoCache::new(&self.cache, repo).snapshot().filter(|folder| holds_heads(folder))
            }
            _ => None,
        }
    }

    /// The folder of a set of heads, downloading what the cache lacks.
    pub fn heads(&self, location: &Location, watch: &Watch) -> Result<PathBuf> {
        let repo = match (self.cached_heads(location), location) {
            (Some(folder), _) => return Ok(folder),
            (_, Location::Repo(repo)) => repo,
            _ => refuse!("`{}` cannot hold heads. Give a folder or a Hub id.", location.name()),
        };
        let mut client = Client::new(self, repo, watch)?;
        if let Some(folder) = client.fetch(COMPACT_FILE)? {
            return Ok(folder);
        }
        client.require(PUBLISHED_CONFIG_FILE)?;
        client.fetch(CALIBRATION_FILE)?;
        client.require(PUBLISHED_WEIGHTS_FILE)
    }
}

pub fn holds_heads(folder: &Path) -> bool {
    [COMPACT_FILE, PUBLISHED_WEIGHTS_FILE, EXITS_FILE].iter().any(|name| folder.join(name).exists())
}
