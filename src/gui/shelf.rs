//! The models on offer: the catalogue, and others found in the cache.

use crate::format::weights::WeightFiles;
use crate::hardware;
use crate::hub::Hub;
use crate::hub::catalogue::{self, CATALOGUE, KnownHeads};

#[derive(Clone, Debug)]
pub struct Listing {
    pub name: String,
    /// Its size, whether it is downloaded, whether it fits, and its heads.
    pub details: String,
}

/// Reads the disk, so it belongs on the worker thread.
pub fn listings(hub: &Hub) -> Vec<Listing> {
    let memory = hardware::total_memory();
    let listing = |name: &str, repo: &str, about_megabytes: u64, heads: &KnownHeads| {
        let files = hub.cached_model(repo).and_then(|folder| WeightFiles::open(&folder).ok());
        let bytes = files.as_ref().map_or(about_megabytes * 1_000_000, WeightFiles::total_bytes);
        let size = describe_size(bytes);
        let facts = [
            size.as_str(),
            if files.is_some() { "downloaded" } else { "to download" },
            // The cache, the heads and the system need room too.
            if bytes + bytes / 4 < memory { "fits" } else { "too large" },
            match heads {
                KnownHeads::None => "no ready heads",
                KnownHeads::Bundled => "bundled heads",
                KnownHeads::Published { .. } => "published heads",
            },
        ];
        Listing { name: name.to_owned(), details: facts.join(" · ") }
    };
    let known = CATALOGUE
        .iter()
        .map(|entry| listing(entry.name, entry.repo, entry.megabytes, &entry.heads));
    let others = hub.cached_models().into_iter().filter(|repo| catalogue::find(repo).is_none());
    known.chain(others.map(|repo| listing(&repo, &repo, 0, &KnownHeads::None))).collect()
}

pub fn describe_size(bytes: u64) -> String {
    match bytes {
        ..1_000_000_000 => format!("{:.0} MB", bytes as f64 / 1e6),
        _ => format!("{:.1} GB", bytes as f64 / 1e9),
    }
}
