//! The models on offer: the catalogue, and others found on this machine.

use crate::base::hardware::describe_size;
use crate::draft::store::Origin;
use crate::engine::LoadOptions;
use crate::engine::fit::Outlook;
use crate::hub::Hub;
use crate::hub::catalogue::{self, CATALOGUE, Entry, KnownHeads};
use crate::model::placement::Room;

#[derive(Clone, Debug)]
pub struct Listing {
    pub name: String,
    /// What to load.
    pub model: String,
    /// Its size, where it is, whether it fits, and its heads.
    pub details: String,
}

fn describe(outlook: &Outlook, place: &str) -> String {
    let heads = match outlook.heads {
        Some(Origin::None) => "no ready heads",
        Some(Origin::Bundled) => "bundled heads",
        Some(_) => "your heads",
        None => "published heads",
    };
    let fits = if outlook.fits { "fits" } else { "too large" };
    [&*describe_size(outlook.file_bytes), place, fits, heads].join(" · ")
}

/// Before the download only the size of the weights is known, so nothing is said of a model that may fit.
fn describe_download(entry: &Entry, ram: u64) -> String {
    let heads = match entry.heads {
        KnownHeads::None => "no ready heads",
        KnownHeads::Bundled => "bundled heads",
        KnownHeads::Published { .. } => "published heads",
    };
    let bytes = entry.megabytes * 1_000_000;
    let place = if bytes < ram { "to download" } else { "to download · too large" };
    [&*describe_size(bytes), place, heads].join(" · ")
}

/// Reads the disk, so it belongs on the worker thread. `chosen` gives the device and the precision.
pub fn listings(chosen: &LoadOptions, ram: u64, hub: &Hub) -> Vec<Listing> {
    let outlook = |model: &str, path: &std::path::Path| {
        let options =
            LoadOptions { model: model.to_owned(), heads: None, context: None, ..chosen.clone() };
        options.outlook(path, Room { ram, vram: None }, hub).ok()
    };
    let known = CATALOGUE.iter().map(|entry| {
        let stored = hub.cached_model(entry.repo).and_then(|folder| outlook(entry.name, &folder));
        let details = stored.map_or_else(
            || describe_download(entry, ram),
            |stored| describe(&stored, "downloaded"),
        );
        Listing { name: entry.name.to_owned(), model: entry.name.to_owned(), details }
    });
    let others =
        hub.found_models().into_iter().filter(|found| catalogue::find(&found.model).is_none());
    let others = others.filter_map(|found| {
        let details = describe(&outlook(&found.model, &found.path)?, found.source);
        Some(Listing { name: found.name, model: found.model, details })
    });
    known.chain(others).collect()
}

#[test]
fn a_model_is_listed_with_the_loaders_own_heads_and_plan() {
    use crate::testing::{engine, fixture, offline_hub, options};
    let (home, path, mut hub) =
        (tempfile::tempdir().unwrap(), fixture("tiny-qwen3"), offline_hub());
    hub.data_home = Some(home.path().into());
    let options = LoadOptions { heads: None, ..options(&path, None) };
    let details =
        |ram| describe(&options.outlook(&path, Room { ram, vram: None }, &hub).unwrap(), "here");
    assert!(details(1 << 30).ends_with("here · fits · no ready heads"));

    let folder =
        crate::draft::store::Kept::Trained.folder(home.path(), engine("tiny-qwen3").identity());
    crate::base::files::write_atomically(&folder.join(crate::hub::heads::COMPACT_FILE), b"")
        .unwrap();
    assert!(details(1 << 20).ends_with("too large · your heads"));
}
