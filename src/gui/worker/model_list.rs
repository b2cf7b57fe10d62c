//! The models on offer: the catalogue, and others found on this machine.

use std::path::Path;

use crate::base::error::Result;
use crate::base::hardware::describe_size;
use crate::draft::store::HeadsSet;
use crate::hub::catalogue::{self, CATALOGUE, Entry, KnownHeads};
use crate::hub::{Found, Hub, Location, gguf_files};
use crate::load::LoadOptions;
use crate::load::fit::LoadForecast;
use crate::model::placement::FreeMemory;
use crate::weights::checkpoint::Headers;

#[derive(Clone, Debug)]
pub struct Listing {
    pub name: String,
    /// What to load.
    pub model: String,
    /// Its size, whether it fits, and its heads.
    pub details: String,
    /// Where it is, or that it must be downloaded.
    pub place: String,
}

fn describe(forecast: &LoadForecast) -> String {
    let heads = match forecast.heads {
        Some(HeadsSet::None) => "no exit heads",
        Some(HeadsSet::Quick(_)) => "quick exit heads",
        Some(HeadsSet::Bundled) => "bundled exit heads",
        Some(HeadsSet::Makers { .. }) => "its makers' heads",
        Some(_) => "your exit heads",
        None => "published exit heads",
    };
    let fits = if forecast.fits { "fits" } else { "too large" };
    [&*describe_size(forecast.file_bytes), fits, heads].join(" · ")
}

/// Before the download only the size of the weights is known, so nothing is said of a model that may fit.
fn describe_download(entry: &Entry, ram: u64) -> String {
    let heads = match entry.heads {
        KnownHeads::None => "quick exit heads",
        KnownHeads::Bundled => "bundled exit heads",
        KnownHeads::Published { .. } => "published exit heads",
    };
    let bytes = entry.megabytes * 1_000_000;
    let too_large = if bytes < ram { "" } else { " · too large" };
    format!("{}{too_large} · {heads}", describe_size(bytes))
}

/// `chosen` gives the device and the precision.
fn forecast(
    model: &str,
    path: &Path,
    chosen: &LoadOptions,
    ram: u64,
    hub: &Hub,
) -> Result<LoadForecast> {
    let options =
        LoadOptions { model: model.to_owned(), heads: None, context: None, ..chosen.clone() };
    options.forecast(path, FreeMemory { ram, vram: None }, hub)
}

pub fn listings(chosen: &LoadOptions, ram: u64, hub: &Hub) -> Vec<Listing> {
    let known = CATALOGUE.iter().map(|entry| {
        let folder = hub.cached_model(entry.repo);
        let stored = folder.and_then(|folder| forecast(entry.name, &folder, chosen, ram, hub).ok());
        let (details, place) = match stored {
            Some(stored) => (describe(&stored), "downloaded"),
            None => (describe_download(entry, ram), "to download"),
        };
        Listing { name: entry.name.into(), model: entry.name.into(), details, place: place.into() }
    });
    let mut found = hub.found_models();
    found.retain(|found| catalogue::find(&found.model).is_none());
    // The chosen one may be a file or folder that no cache holds.
    if let Ok(Location::Path(path)) = chosen.location()
        && !found.iter().any(|found| found.model == chosen.model)
    {
        let name = Location::Path(path.clone()).name();
        found.push(Found { name, model: chosen.model.clone(), source: "on disk", path });
    }
    let others = found.into_iter().filter_map(|found| {
        let forecast = forecast(&found.model, &found.path, chosen, ram, hub).ok()?;
        Some(Listing {
            details: describe(&forecast),
            place: found.source.into(),
            name: found.name,
            model: found.model,
        })
    });
    known.chain(others).collect()
}

/// The GGUF files in the chosen folder, if that is no model itself.
pub fn in_folder(chosen: &LoadOptions, ram: u64, hub: &Hub) -> Vec<Listing> {
    let folder = match chosen.location() {
        Ok(Location::Path(path)) if path.is_dir() && Headers::open(&path).is_err() => path,
        _ => return Vec::new(),
    };
    let listing = |found: Found| {
        let forecast = forecast(&found.model, &found.path, chosen, ram, hub);
        let details = forecast.map_or("dssd cannot run it".into(), |own| describe(&own));
        Listing { name: found.name, model: found.model, details, place: found.source.into() }
    };
    gguf_files(&folder, "on disk").map(listing).collect()
}

#[test]
fn a_model_is_listed_with_the_loaders_own_heads_and_plan() {
    use crate::testing::{engine, fixture, offline_hub, options};
    let (home, path, mut hub) =
        (tempfile::tempdir().unwrap(), fixture("tiny-qwen3"), offline_hub());
    hub.data_home = Some(home.path().into());
    let options = LoadOptions { heads: None, ..options(&path, None) };
    let details =
        |ram| describe(&options.forecast(&path, FreeMemory { ram, vram: None }, &hub).unwrap());
    assert!(details(1 << 30).ends_with("fits · quick exit heads"));

    let folder = options.heads_store(engine("tiny-qwen3").identity(), &hub).unwrap().folder();
    crate::base::output::write_atomically(&folder.join(crate::hub::heads::COMPACT_FILE), b"")
        .unwrap();
    assert!(details(1 << 20).ends_with("too large · your exit heads"));
}
