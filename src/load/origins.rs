//! Which model and which heads a set of options stands for.

use std::path::{Path, PathBuf};

use super::LoadOptions;
use crate::base::error::{Error, Result};
use crate::base::watch::Watch;
use crate::draft::store::{HeadsSet, HeadsStore, Identity, bundled};
use crate::hub::catalogue::{self, KnownHeads};
use crate::hub::heads::{CALIBRATION_FILE, EXITS_FILE, Format};
use crate::hub::{Hub, Location};
use crate::weights::config::Config;

impl LoadOptions {
    /// A path that exists wins over a catalogue name.
    pub fn catalogue_entry(&self) -> Option<&'static catalogue::Entry> {
        catalogue::find(&self.model).filter(|_| !Path::new(&self.model).is_dir())
    }

    pub fn location(&self) -> Result<Location> {
        Location::parse(self.catalogue_entry().map_or(&self.model, |entry| entry.repo))
    }

    /// The files on this machine that the named model, heads and draft model are read from.
    pub fn local_files(&self, hub: &Hub) -> Vec<PathBuf> {
        let others = self.heads.iter().chain(&self.draft_model).map(|name| Location::parse(name));
        let locations = others.chain([self.location()]).flatten();
        let paths = locations.filter_map(|location| hub.local_model(&location));
        let mut files = Vec::new();
        for path in paths {
            let entries = path.read_dir().into_iter().flatten().flatten();
            files.extend(entries.map(|entry| entry.path()).filter(|file| is_part_of_model(file)));
            files.push(path);
        }
        files
    }

    /// Whether the model was named by the catalogue entry that stands for it with its published
    /// heads. They are large, so a model that is named by its Hub id never brings them along.
    pub fn asks_for_published_heads(&self) -> bool {
        self.catalogue_entry().is_some_and(|entry| {
            matches!(entry.heads, KnownHeads::Published { .. }) && entry.repo != self.model.trim()
        })
    }

    fn published_heads_at_hand(&self, hub: &Hub) -> Option<PathBuf> {
        match self.catalogue_entry()?.heads {
            KnownHeads::Published { folder, .. } if Format::of(Path::new(folder)).is_some() => {
                Some(folder.into())
            }
            KnownHeads::Published { repo, .. } => hub.heads_snapshot(repo),
            _ => None,
        }
    }

    /// Absent if there is no home folder to keep one in.
    pub fn heads_store(&self, identity: &Identity, hub: &Hub) -> Option<HeadsStore> {
        let (home, published) = (hub.data_home.clone()?, self.published_heads_at_hand(hub));
        let (precision, makers) = (self.precision, makers_heads_at_hand(identity, hub));
        Some(HeadsStore { home, identity: identity.clone(), precision, published, makers })
    }

    /// The heads to use, unless they must be downloaded first: those that are named, or else the
    /// default of the model's store, or else published ones, or else its makers', or else quick ones.
    pub fn heads_at_hand(
        &self,
        config: &Config,
        identity: &Identity,
        hub: &Hub,
    ) -> Result<Option<HeadsSet>> {
        let (store, has_bundled) =
            (self.heads_store(identity, hub), bundled::size(&identity.fingerprint)? > 0);
        let Some(name) = self.heads.as_deref() else {
            let default = match &store {
                Some(store) => store.preferred()?,
                None => has_bundled.then_some(HeadsSet::Bundled),
            };
            let makers = makers_heads_at_hand(identity, hub).into_iter().next();
            let last_resort = makers.or(store.as_ref().map(HeadsStore::quick)).unwrap_or_default();
            return Ok(default.or_else(|| self.published_set(hub, last_resort)));
        };
        if name == "none" {
            return Ok(Some(HeadsSet::None));
        }
        if !Path::new(name).is_dir() && !name.contains(['/', ':']) {
            if name == "bundled" && has_bundled {
                return Ok(Some(HeadsSet::Bundled));
            }
            if let Some(set) = store.and_then(|store| store.find(name).ok()) {
                return Ok(Some(set));
            }
        }
        match HeadsSet::parse_own(name, config).filter(|_| !Path::new(name).is_dir()) {
            Some(own) => own.map(Some),
            None => {
                hub.cached_heads(&Location::of_heads(name)?).map(HeadsSet::in_folder).transpose()
            }
        }
    }

    /// Absent if they should be downloaded, wholly or in part.
    fn published_set(&self, hub: &Hub, last_resort: HeadsSet) -> Option<HeadsSet> {
        let at_hand = self.published_heads_at_hand(hub);
        match self.catalogue_entry().map(|entry| &entry.heads) {
            Some(&KnownHeads::Published { folder, repo, .. })
                if self.asks_for_published_heads() && Format::of(Path::new(folder)).is_none() =>
            {
                hub.cached_heads(&Location::Repo(repo.into())).map(HeadsSet::Published)
            }
            _ => Some(at_hand.map_or(last_resort, HeadsSet::Published)),
        }
    }

    /// A model still runs if only its catalogue entry's heads cannot be had.
    pub(super) fn fetch_heads(
        &self,
        identity: &Identity,
        hub: &Hub,
        watch: &Watch,
        notes: &mut Vec<String>,
    ) -> Result<HeadsSet> {
        let fetch =
            |name: &str| hub.heads(&Location::of_heads(name)?, watch).and_then(HeadsSet::in_folder);
        match (&self.heads, self.catalogue_entry().map(|entry| &entry.heads)) {
            (Some(name), _) => fetch(name),
            (None, Some(KnownHeads::Published { repo, .. })) => match fetch(repo) {
                Err(Error::Download(problem)) => {
                    notes.push(format!("The published heads are missing: {problem}"));
                    Ok(self
                        .heads_store(identity, hub)
                        .map(|store| store.quick())
                        .unwrap_or_default())
                }
                fetched => fetched,
            },
            _ => Ok(HeadsSet::None),
        }
    }
}

/// Those that the catalogue pairs with the model and that have been downloaded, and then its own MTP layer.
fn makers_heads_at_hand(identity: &Identity, hub: &Hub) -> Vec<HeadsSet> {
    let downloaded = catalogue::makers_heads(&identity.name).filter_map(|offer| {
        Some(HeadsSet::Makers { format: offer.format, path: hub.heads_snapshot(offer.repo)? })
    });
    downloaded.chain(identity.mtp.clone()).collect()
}

/// A model's folder may also hold what the user saved there, such as an earlier run.
fn is_part_of_model(file: &Path) -> bool {
    let endings = [
        ".safetensors",
        ".gguf",
        ".pt",
        ".jinja",
        "config.json",
        "index.json",
        "tokenizer.json",
        CALIBRATION_FILE,
        EXITS_FILE,
    ];
    endings.iter().any(|ending| file.to_string_lossy().ends_with(ending))
}

#[test]
fn published_heads_are_downloaded_only_for_the_entry_that_names_them() {
    let engine = crate::testing::engine("tiny-qwen3");
    let heads = |model: &str| {
        let options = LoadOptions { model: model.into(), ..LoadOptions::default() };
        options
            .heads_at_hand(
                engine.model().config(),
                engine.identity(),
                &crate::testing::offline_hub(),
            )
            .unwrap()
    };
    assert_eq!(heads("DSSD-Qwen3-0.6B"), None);
    assert!(matches!(heads("Qwen/Qwen3-0.6B"), Some(HeadsSet::Quick(_))));
}
