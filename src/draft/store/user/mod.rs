//! One model's store of heads: the sets that it could use, and which of them is its default.
//!
//! In the model's folder of trained heads, `saved/ID` holds every set that was trained for it, and
//! `heads.safetensors` is a copy of the default one. `choice.json` overrules that copy.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Identity, Kept, Origin, bundled};
use crate::base::error::{IoContext, Result, refuse};
use crate::base::files::read_versioned;
use crate::base::output::{write_atomically, write_json};
use crate::draft::compact::file::{Card, CompactFile, FILE};

const SAVED_FOLDER: &str = "saved";
const CHOICE_FILE: &str = "choice.json";
const CHOICE_VERSION: u64 = 1;

/// The name of a set of trained heads: the start of its file's SHA-256.
pub fn id_of(bytes: &[u8]) -> String {
    format!("{:.8x}", Sha256::digest(bytes))
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Trained,
    Bundled,
    /// Published heads or the model's own, with thresholds that were found here.
    Calibrated,
    Published,
    None,
}

impl Kind {
    /// A model has one set of each kind but the first, so the kind's name is that set's id.
    pub fn name(self) -> &'static str {
        match self {
            Self::Trained => "trained",
            Self::Bundled => "bundled",
            Self::Calibrated => "calibrated",
            Self::Published => "published",
            Self::None => "none",
        }
    }
}

#[derive(Clone, Debug)]
pub struct HeadsSet {
    pub id: String,
    pub kind: Kind,
    pub origin: Origin,
    /// Only compact heads have one, and a damaged file has none.
    pub card: Option<Card>,
    pub is_default: bool,
}

#[derive(Serialize, Deserialize)]
struct Choice {
    version: u64,
    model: String,
    heads: Kind,
}

#[derive(Clone, Debug)]
pub struct HeadsStore {
    pub home: PathBuf,
    pub identity: Identity,
    /// The folder of the heads that were published for the model, if they are on this machine.
    pub published: Option<PathBuf>,
}

impl HeadsStore {
    /// The store of each model that has one, or that has bundled heads.
    pub fn all(home: &Path) -> Result<Vec<Self>> {
        let kinds = [Kept::Trained, Kept::Shortlisted].into_iter();
        let names: BTreeSet<String> = kinds
            .flat_map(|kind| folders_in(&kind.root(home)))
            .map(|folder| name_of(&folder))
            .collect();
        let store = |name: &str| {
            let (fingerprint, variant) = name.split_once('-').unwrap_or((name, ""));
            let identity = Identity {
                fingerprint: fingerprint.into(),
                variant: variant.into(),
                ..Identity::default()
            };
            Self { home: home.into(), identity, published: None }
        };
        let mut stores: Vec<Self> = names.iter().map(|name| store(name)).collect();
        for fingerprint in bundled::fingerprints()? {
            if !stores.iter().any(|store| store.identity.fingerprint == fingerprint) {
                stores.push(store(&fingerprint));
            }
        }
        for store in &mut stores {
            let chosen_for = store.choice().ok().flatten().map(|choice| choice.model);
            let made_for =
                store.sets()?.into_iter().find_map(|set| set.card).map(|card| card.base_model);
            store.identity.name =
                chosen_for.or(made_for).unwrap_or_else(|| name_of(&store.folder()));
        }
        stores.sort_by(|a, b| a.identity.name.cmp(&b.identity.name));
        Ok(stores)
    }

    pub fn folder(&self) -> PathBuf {
        Kept::Trained.folder(&self.home, &self.identity)
    }

    fn kept(&self, kind: Kept) -> Option<PathBuf> {
        kind.own(&self.home, &self.identity)
            .or_else(|| kind.of_any_variant(&self.home, &self.identity))
    }

    fn has_bundled(&self) -> Result<bool> {
        Ok(bundled::size(&self.identity.fingerprint)? > 0)
    }

    fn choice(&self) -> Result<Option<Choice>> {
        let path = self.folder().join(CHOICE_FILE);
        path.exists().then(|| read_versioned(&path, "choice of heads", CHOICE_VERSION)).transpose()
    }

    /// The user's choice comes first, then heads trained for these very weights, then bundled ones,
    /// then a variant's, then calibrated ones. `None` leaves it to any published heads.
    pub fn default_origin(&self) -> Result<Option<Origin>> {
        let bundled = self.has_bundled()?.then_some(Origin::Bundled);
        let calibrated = self.kept(Kept::Shortlisted).map(Origin::Folder);
        match self.choice()?.map(|choice| choice.heads) {
            Some(Kind::None) => return Ok(Some(Origin::None)),
            Some(Kind::Published) => return Ok(None),
            Some(Kind::Bundled) if bundled.is_some() => return Ok(bundled),
            Some(Kind::Calibrated) if calibrated.is_some() => return Ok(calibrated),
            _ => {}
        }
        let own = Kept::Trained.own(&self.home, &self.identity).map(Origin::Folder);
        Ok(own.or(bundled).or_else(|| self.kept(Kept::Trained).map(Origin::Folder)).or(calibrated))
    }

    /// Trained sets come first: the one in use, and then the others from the newest on.
    pub fn sets(&self) -> Result<Vec<HeadsSet>> {
        let set = |kind: Kind, origin| HeadsSet {
            id: kind.name().into(),
            kind,
            origin,
            card: None,
            is_default: false,
        };
        let mut saved = folders_in(&self.folder().join(SAVED_FOLDER));
        saved
            .sort_by_cached_key(|folder| folder.metadata().and_then(|facts| facts.modified()).ok());
        let mut sets: Vec<HeadsSet> = Vec::new();
        for folder in self.kept(Kept::Trained).into_iter().chain(saved.into_iter().rev()) {
            let Ok(bytes) = std::fs::read(folder.join(FILE)) else { continue };
            let (id, card) =
                (id_of(&bytes), CompactFile::parse(&bytes, &folder).ok().map(|file| file.card));
            if !sets.iter().any(|set| set.id == id) {
                sets.push(HeadsSet { id, card, ..set(Kind::Trained, Origin::Folder(folder)) });
            }
        }
        if let Some(file) = bundled::find(&self.identity.fingerprint)? {
            sets.push(HeadsSet { card: Some(file.card), ..set(Kind::Bundled, Origin::Bundled) });
        }
        sets.extend(
            self.kept(Kept::Shortlisted)
                .map(|folder| set(Kind::Calibrated, Origin::Folder(folder))),
        );
        sets.extend(
            self.published.clone().map(|folder| set(Kind::Published, Origin::Folder(folder))),
        );
        sets.push(set(Kind::None, Origin::None));
        // A damaged choice marks no set, so that the list still shows what can be chosen.
        if let Ok(default) = self.default_origin() {
            let default =
                default.or(self.published.clone().map(Origin::Folder)).unwrap_or_default();
            sets.iter_mut().for_each(|set| set.is_default = set.origin == default);
        }
        Ok(sets)
    }

    pub fn find(&self, id: &str) -> Result<HeadsSet> {
        let sets = self.sets()?;
        let Some(set) = sets.iter().find(|set| set.id.eq_ignore_ascii_case(id.trim())) else {
            let ids: Vec<&str> = sets.iter().map(|set| set.id.as_str()).collect();
            refuse!(
                "{} has no heads called `{id}`. Choose from: {}.",
                self.identity.name,
                ids.join(", ")
            );
        };
        Ok(set.clone())
    }

    /// Whether a trained set stands in this store, and is not borrowed from a variant's.
    pub fn owns(&self, set: &HeadsSet) -> bool {
        matches!(&set.origin, Origin::Folder(folder) if folder.starts_with(self.folder()))
    }

    pub fn saved_folder(&self, id: &str) -> PathBuf {
        self.folder().join(SAVED_FOLDER).join(id)
    }

    /// Keeps a file of compact heads, without making it the default. Returns its id.
    pub fn save(&self, bytes: &[u8]) -> Result<String> {
        let id = id_of(bytes);
        let path = self.saved_folder(&id).join(FILE);
        if !path.exists() {
            write_atomically(&path, bytes)?;
        }
        Ok(id)
    }

    /// Makes a set the default. No set is lost by that.
    pub fn choose(&self, id: &str) -> Result<HeadsSet> {
        let (set, choice_path) = (self.find(id)?, self.folder().join(CHOICE_FILE));
        let (Kind::Trained, Origin::Folder(folder)) = (set.kind, &set.origin) else {
            let model = self.identity.name.clone();
            write_json(&choice_path, &Choice { version: CHOICE_VERSION, model, heads: set.kind })?;
            return Ok(set);
        };
        let (source, default) = (folder.join(FILE), self.folder().join(FILE));
        let bytes = std::fs::read(&source).reading(&source)?;
        CompactFile::parse(&bytes, &source)?;
        if default.exists() {
            self.save(&std::fs::read(&default).reading(&default)?)?;
        }
        write_atomically(&default, &bytes)?;
        if choice_path.exists() {
            std::fs::remove_file(&choice_path).writing(&choice_path)?;
        }
        self.find(id)
    }

    /// Deletes a set that was made here for these very weights. Copies elsewhere stay.
    pub fn remove(&self, id: &str) -> Result<()> {
        let set = self.find(id)?;
        let kept = if set.kind == Kind::Trained { Kept::Trained } else { Kept::Shortlisted };
        let is_in = |folder: &PathBuf| set.origin == Origin::Folder(folder.clone());
        let default = kept.own(&self.home, &self.identity).filter(is_in);
        let saved = Some(self.saved_folder(&set.id)).filter(|folder| folder.exists());
        match (set.kind, &set.origin, &default) {
            (Kind::Trained, _, Some(folder)) => {
                std::fs::remove_file(folder.join(FILE)).writing(folder)?
            }
            (Kind::Calibrated, _, Some(folder)) => {
                std::fs::remove_dir_all(folder).writing(folder)?
            }
            (Kind::Trained, Origin::Folder(folder), _) if self.owns(&set) => {
                return std::fs::remove_dir_all(folder).writing(folder);
            }
            _ => refuse!(
                "the heads `{}` were not made here for these very weights, so they stay. To stop using them, choose others or `none`.",
                set.id
            ),
        }
        saved.map_or(Ok(()), |folder| std::fs::remove_dir_all(&folder).writing(&folder))
    }
}

fn folders_in(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|path| path.is_dir()).collect()
}

fn name_of(folder: &Path) -> String {
    folder.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests;
