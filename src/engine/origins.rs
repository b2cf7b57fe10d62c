//! Which model and which heads a set of options stands for.

use std::path::{Path, PathBuf};

use super::LoadOptions;
use crate::base::error::{Error, Result};
use crate::base::watch::Watch;
use crate::draft::store::{Identity, Kept, Origin, bundled};
use crate::hub::catalogue::{self, KnownHeads};
use crate::hub::heads::{CALIBRATION_FILE, EXITS_FILE, holds_heads};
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

    /// The heads to use, unless they must be downloaded first. Unless some are named, those trained
    /// for these very weights come first, then bundled ones, then a variant's, then published ones.
    pub fn heads_at_hand(
        &self,
        config: &Config,
        identity: &Identity,
        hub: &Hub,
    ) -> Result<Option<Origin>> {
        let has_bundled = bundled::size(&identity.fingerprint)? > 0;
        let trained = hub.data_home.as_deref().and_then(|home| {
            let own = Kept::Trained.own(home, identity);
            if has_bundled {
                return own;
            }
            let any = |kind: Kept| {
                kind.own(home, identity).or_else(|| kind.of_any_variant(home, identity))
            };
            any(Kept::Trained).or_else(|| any(Kept::Shortlisted))
        });
        let name = match (
            self.heads.as_deref(),
            trained,
            self.catalogue_entry().map(|entry| &entry.heads),
        ) {
            (Some("none"), ..) => return Ok(Some(Origin::None)),
            (Some("bundled"), ..) if has_bundled && !Path::new("bundled").is_dir() => {
                return Ok(Some(Origin::Bundled));
            }
            (Some(name), ..) => name,
            (None, Some(folder), _) => return Ok(Some(Origin::Folder(folder))),
            _ if has_bundled => return Ok(Some(Origin::Bundled)),
            (.., Some(KnownHeads::Published { folder, .. })) if holds_heads(Path::new(folder)) => {
                folder
            }
            (.., Some(KnownHeads::Published { repo, .. })) => repo,
            _ => return Ok(Some(Origin::None)),
        };
        match Origin::parse_own(name, config).filter(|_| !Path::new(name).is_dir()) {
            Some(own) => own.map(Some),
            None => Ok(hub.cached_heads(&Location::parse(name)?).map(Origin::Folder)),
        }
    }

    /// A model still runs if only its catalogue entry's heads cannot be had.
    pub(super) fn fetch_heads(
        &self,
        hub: &Hub,
        watch: &Watch,
        notes: &mut Vec<String>,
    ) -> Result<Origin> {
        let fetch = |name: &str| hub.heads(&Location::parse(name)?, watch).map(Origin::Folder);
        match (&self.heads, self.catalogue_entry().map(|entry| &entry.heads)) {
            (Some(name), _) => fetch(name),
            (None, Some(KnownHeads::Published { repo, .. })) => match fetch(repo) {
                Err(Error::Download(problem)) => {
                    notes.push(format!("The published heads are missing: {problem}"));
                    Ok(Origin::None)
                }
                fetched => fetched,
            },
            _ => Ok(Origin::None),
        }
    }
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
