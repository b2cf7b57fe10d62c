//! The models on offer: the catalogue, and others found on this machine.

use std::path::Path;

use crate::base::hardware::{self, describe_size};
use crate::draft::bundled;
use crate::engine::TRAINED_HEADS;
use crate::hub::catalogue::{self, CATALOGUE, KnownHeads};
use crate::hub::{Hub, holds_heads};
use crate::model::fingerprint;
use crate::weights::checkpoint::Checkpoint;

#[derive(Clone, Debug)]
pub struct Listing {
    pub name: String,
    /// What to load.
    pub model: String,
    /// Its size, where it is, whether it fits, and its heads.
    pub details: String,
}

/// A model on disk that can be run.
struct Stored {
    bytes: u64,
    heads: Option<&'static str>,
}

impl Stored {
    fn read(path: &Path, home: Option<&Path>) -> Option<Self> {
        let checkpoint = Checkpoint::open(path).ok()?;
        checkpoint.headers.tensors.check_types().ok()?;
        let fingerprint = fingerprint(&checkpoint).ok()?;
        let trained = home.map(|home| home.join(TRAINED_HEADS).join(&fingerprint));
        let heads = if trained.is_some_and(|folder| holds_heads(&folder)) {
            Some("your heads")
        } else {
            (bundled::size(&fingerprint).ok()? > 0).then_some(describe(&KnownHeads::Bundled))
        };
        Some(Self { bytes: checkpoint.headers.tensors.total_bytes(), heads })
    }
}

fn describe(heads: &KnownHeads) -> &'static str {
    match heads {
        KnownHeads::None => "no ready heads",
        KnownHeads::Bundled => "bundled heads",
        KnownHeads::Published { .. } => "published heads",
    }
}

/// Reads the disk, so it belongs on the worker thread.
pub fn listings(hub: &Hub, home: Option<&Path>) -> Vec<Listing> {
    let memory = hardware::memory().free;
    let listing = |name: &str, model: &str, place: &str, stored: Stored, known: &KnownHeads| {
        // The cache, the heads and the program need room too. The Model tab has the exact plan.
        let fits = if stored.bytes + stored.bytes / 4 < memory { "fits" } else { "too large" };
        let heads = stored.heads.unwrap_or(describe(known));
        let details = [&*describe_size(stored.bytes), place, fits, heads].join(" · ");
        Listing { name: name.to_owned(), model: model.to_owned(), details }
    };
    let known = CATALOGUE.iter().map(|entry| {
        let stored = hub.cached_model(entry.repo).and_then(|folder| Stored::read(&folder, home));
        let place = if stored.is_some() { "downloaded" } else { "to download" };
        let stored = stored.unwrap_or(Stored { bytes: entry.megabytes * 1_000_000, heads: None });
        listing(entry.name, entry.name, place, stored, &entry.heads)
    });
    let others =
        hub.found_models().into_iter().filter(|found| catalogue::find(&found.model).is_none());
    let others = others.filter_map(|found| {
        let stored = Stored::read(&found.path, home)?;
        Some(listing(&found.name, &found.model, found.source, stored, &KnownHeads::None))
    });
    known.chain(others).collect()
}

#[test]
fn a_model_is_listed_with_the_heads_that_were_trained_for_it() {
    let (home, model) = (tempfile::tempdir().unwrap(), crate::testing::fixture("tiny-qwen3"));
    let heads = || Stored::read(&model, Some(home.path())).unwrap().heads;
    assert_eq!(heads(), None);
    let fingerprint = fingerprint(&Checkpoint::open(&model).unwrap()).unwrap();
    let folder = home.path().join(TRAINED_HEADS).join(fingerprint);
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join(crate::draft::compact::file::FILE), "").unwrap();
    assert_eq!(heads(), Some("your heads"));
}
