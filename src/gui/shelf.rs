//! The models on offer: the catalogue, and others found on this machine.

use std::path::Path;

use crate::format::checkpoint::Headers;
use crate::hardware::{self, describe_size};
use crate::hub::Hub;
use crate::hub::catalogue::{self, CATALOGUE, KnownHeads};

#[derive(Clone, Debug)]
pub struct Listing {
    pub name: String,
    /// What to load.
    pub model: String,
    /// Its size, where it is, whether it fits, and its heads.
    pub details: String,
}

/// Reads the disk, so it belongs on the worker thread.
pub fn listings(hub: &Hub) -> Vec<Listing> {
    let memory = hardware::memory().free;
    let listing = |name: &str, model: &str, bytes: u64, facts: &[&str]| {
        // The cache, the heads and the program need room too. The Model tab has the exact plan.
        let fits = if bytes + bytes / 4 < memory { "fits" } else { "too large" };
        let details = [&[&*describe_size(bytes), facts[0], fits], &facts[1..]].concat().join(" · ");
        Listing { name: name.to_owned(), model: model.to_owned(), details }
    };
    let runnable_size = |path: &Path| {
        let headers = Headers::open(path).ok()?;
        headers
            .config(path)
            .and(headers.tensors.check_types())
            .ok()
            .map(|()| headers.tensors.total_bytes())
    };
    let known = CATALOGUE.iter().map(|entry| {
        let size = hub.cached_model(entry.repo).and_then(|folder| runnable_size(&folder));
        let heads = match entry.heads {
            KnownHeads::None => "no ready heads",
            KnownHeads::Bundled => "bundled heads",
            KnownHeads::Published { .. } => "published heads",
        };
        let place = if size.is_some() { "downloaded" } else { "to download" };
        listing(
            entry.name,
            entry.name,
            size.unwrap_or(entry.megabytes * 1_000_000),
            &[place, heads],
        )
    });
    let others =
        hub.found_models().into_iter().filter(|found| catalogue::find(&found.model).is_none());
    let others = others.filter_map(|found| {
        Some(listing(&found.name, &found.model, runnable_size(&found.path)?, &[found.source]))
    });
    known.chain(others).collect()
}
