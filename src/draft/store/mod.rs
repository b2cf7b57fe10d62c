//! One model's store of heads: a list of sets, and one choice among them.
//!
//! ```text
//! heads/MODEL/choice.json         the id of the set that was chosen
//! heads/MODEL/heads.safetensors   the first trained set, which is the default until one is chosen
//! heads/MODEL/saved/ID/           each later trained set
//! heads/MODEL/quick/PRECISION/    the quick set of each precision
//! shortlisted/MODEL/              the calibrated set
//! ```

pub mod bundled;
mod identity;
mod loader;
mod set;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

pub use self::identity::Identity;
pub use self::loader::Loader;
pub use self::set::{HeadsSet, id_of, published_bytes};
use crate::base::error::{Error, IoContext, Result, refuse};
use crate::base::files::read_versioned;
use crate::base::output::{write_atomically, write_json};
use crate::draft::compact::file::CompactFile;
use crate::hub::catalogue::{self, MakersEntry};
use crate::hub::heads::{COMPACT_FILE, Format};
use crate::weights::precision::Precision;

const TRAINED_ROOT: &str = "heads";
const CALIBRATED_ROOT: &str = "shortlisted";
const SAVED_FOLDER: &str = "saved";
const QUICK_FOLDER: &str = "quick";
const CHOICE_FILE: &str = "choice.json";
const CHOICE_VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct ChoiceFile {
    version: u64,
    model: String,
    /// A set's id.
    heads: String,
}

#[derive(Clone, Debug)]
pub struct HeadsStore {
    pub home: PathBuf,
    pub identity: Identity,
    pub precision: Precision,
    /// The folder of the heads that were published for the model, if they are on this machine.
    pub published: Option<PathBuf>,
    /// Those of its makers that are on this machine.
    pub makers: Vec<HeadsSet>,
}

impl HeadsStore {
    /// The store of each model that has one, or that has bundled heads.
    pub fn all(home: &Path) -> Result<Vec<Self>> {
        let folders = [TRAINED_ROOT, CALIBRATED_ROOT].map(|root| folders_in(&home.join(root)));
        let mut names: BTreeSet<String> =
            folders.iter().flatten().map(|own| name_of(own)).collect();
        for fingerprint in bundled::fingerprints()? {
            if !names.iter().any(|name| name.starts_with(&fingerprint)) {
                names.insert(fingerprint);
            }
        }
        let mut stores = Vec::new();
        for name in names {
            let identity = Identity::from_folder_name(&name);
            let precision = latest_quick_precision(&home.join(TRAINED_ROOT).join(&name));
            let mut store = Self {
                home: home.into(),
                identity,
                precision,
                published: None,
                makers: Vec::new(),
            };
            let chosen_for = read_choice(&store.folder()).ok().flatten().map(|own| own.model);
            let card = store.sets()?.iter().find_map(|set| set.card(&store.identity.fingerprint));
            store.identity.name = chosen_for.or(card.map(|card| card.base_model)).unwrap_or(name);
            stores.push(store);
        }
        stores.sort_by(|a, b| a.identity.name.cmp(&b.identity.name));
        Ok(stores)
    }

    pub fn folder(&self) -> PathBuf {
        self.home.join(TRAINED_ROOT).join(self.identity.folder_name())
    }

    pub fn calibrated_folder(&self) -> PathBuf {
        self.home.join(CALIBRATED_ROOT).join(self.identity.folder_name())
    }

    /// These very weights' folders under `root`. One that is named by the fingerprint alone counts.
    fn own_folders(&self, root: &str) -> [PathBuf; 2] {
        let names = [self.identity.folder_name(), self.identity.fingerprint.clone()];
        names.map(|name| self.home.join(root).join(name))
    }

    /// Those of every variant of the model, such as another quantisation, from the latest on.
    fn variants_folders(&self, root: &str) -> Vec<PathBuf> {
        let prefix = format!("{}-", self.identity.fingerprint);
        let mut folders = folders_in(&self.home.join(root));
        folders.retain(|folder| name_of(folder).starts_with(&prefix));
        folders
    }

    fn bundled(&self) -> Result<Option<HeadsSet>> {
        Ok((bundled::size(&self.identity.fingerprint)? > 0).then_some(HeadsSet::Bundled))
    }

    fn own_trained(&self) -> Option<HeadsSet> {
        self.own_folders(TRAINED_ROOT).iter().find_map(|folder| trained_default(folder))
    }

    fn borrowed(&self) -> Option<HeadsSet> {
        self.variants_folders(TRAINED_ROOT).iter().find_map(|folder| trained_default(folder))
    }

    fn calibrated(&self) -> Option<HeadsSet> {
        let own = self.own_folders(CALIBRATED_ROOT).into_iter();
        let mut folders = own.chain(self.variants_folders(CALIBRATED_ROOT));
        folders.find(|folder| Format::of(folder).is_some()).map(HeadsSet::Calibrated)
    }

    /// Every model has this set, so it is the last resort.
    pub fn quick(&self) -> HeadsSet {
        HeadsSet::Quick(self.folder().join(QUICK_FOLDER).join(self.precision.name()))
    }

    /// The makers' heads that have yet to be downloaded.
    pub fn offers(&self) -> Vec<&'static MakersEntry> {
        let is_missing =
            |offer: &&MakersEntry| self.makers.iter().all(|set| set.id() != offer.format.id());
        catalogue::makers_heads(&self.identity.name).filter(is_missing).collect()
    }

    /// Trained sets come first, from the newest on.
    pub fn sets(&self) -> Result<Vec<HeadsSet>> {
        let mut sets = trained_sets(&self.folder());
        let shared = self.own_trained().or_else(|| self.borrowed());
        sets.extend(shared.filter(|shared| sets.iter().all(|own| own.id() != shared.id())));
        sets.extend(self.bundled()?);
        sets.extend(self.calibrated());
        sets.extend(self.published.clone().map(HeadsSet::Published));
        sets.extend(self.makers.iter().cloned());
        sets.extend([self.quick(), HeadsSet::None]);
        Ok(sets)
    }

    /// The choice comes first, then heads trained for these very weights, then bundled ones, then a
    /// variant's, then calibrated ones. Absent if it is left to published, makers' or quick heads.
    pub fn preferred(&self) -> Result<Option<HeadsSet>> {
        if let Some(choice) = read_choice(&self.folder())? {
            if choice.heads == "published" {
                return Ok(None);
            }
            if let Some(chosen) = self.sets()?.into_iter().find(|set| set.id() == choice.heads) {
                return Ok(Some(chosen));
            }
        }
        let ready = self.own_trained().or(self.bundled()?);
        Ok(ready.or_else(|| self.borrowed()).or_else(|| self.calibrated()))
    }

    pub fn in_use(&self) -> Result<HeadsSet> {
        let published = self.published.clone().map(HeadsSet::Published);
        let makers = self.makers.first().cloned();
        Ok(self.preferred()?.or(published).or(makers).unwrap_or_else(|| self.quick()))
    }

    pub fn find(&self, id: &str) -> Result<HeadsSet> {
        let sets = self.sets()?;
        let Some(set) = sets.iter().find(|set| set.id().eq_ignore_ascii_case(id.trim())) else {
            let ids: Vec<&str> = sets.iter().map(HeadsSet::id).collect();
            let name = &self.identity.name;
            refuse!("{name} has no heads called `{id}`. Choose from: {}.", ids.join(", "));
        };
        Ok(set.clone())
    }

    /// Whether a set was made here for these very weights, and is not borrowed from a variant.
    pub fn owns(&self, set: &HeadsSet) -> bool {
        let own = [TRAINED_ROOT, CALIBRATED_ROOT].map(|root| self.own_folders(root));
        set.folder().is_some_and(|folder| own.iter().flatten().any(|own| folder.starts_with(own)))
    }

    /// Keeps a file of compact heads, without choosing it.
    pub fn save(&self, bytes: &[u8]) -> Result<()> {
        let id = id_of(bytes);
        if trained_sets(&self.folder()).iter().any(|set| set.id() == id) {
            return Ok(());
        }
        write_atomically(&self.folder().join(SAVED_FOLDER).join(id).join(COMPACT_FILE), bytes)
    }

    /// Keeps a file of compact heads, and makes it the default.
    pub fn adopt(&self, bytes: &[u8]) -> Result<()> {
        let folder = self.folder();
        if trained_sets(&folder).is_empty() && read_choice(&folder)?.is_none() {
            return write_atomically(&folder.join(COMPACT_FILE), bytes);
        }
        self.save(bytes)?;
        self.choose(&id_of(bytes)).map(drop)
    }

    /// Makes a set the default. No set is lost by that.
    pub fn choose(&self, id: &str) -> Result<HeadsSet> {
        let set = self.find(id)?;
        // A damaged choice may be replaced, but not one that a later dssd can still read.
        if let Err(newer @ Error::Newer { .. }) = read_choice(&self.folder()) {
            return Err(newer);
        }
        if let HeadsSet::Trained { folder, .. } = &set {
            let path = folder.join(COMPACT_FILE);
            let bytes = std::fs::read(&path).reading(&path)?;
            CompactFile::parse(&bytes, &path)?;
            // A borrowed set must outlast a change of choice in the store that it came from.
            self.save(&bytes)?;
        }
        let (model, heads) = (self.identity.name.clone(), set.id().to_owned());
        let choice = ChoiceFile { version: CHOICE_VERSION, model, heads };
        write_json(&self.folder().join(CHOICE_FILE), &choice)?;
        self.find(id)
    }

    /// Deletes a set that this store owns. Copies elsewhere stay.
    pub fn remove(&self, id: &str) -> Result<()> {
        let set = self.find(id)?;
        let Some(folder) = set.folder().filter(|_| self.owns(&set)) else {
            refuse!(
                "the heads `{}` were not made here for these very weights, so they stay. To stop using them, choose others or `none`.",
                set.id()
            );
        };
        let model_folders = self.own_folders(TRAINED_ROOT);
        for model_folder in &model_folders {
            if loose_set(model_folder).is_some_and(|loose| loose.id() == set.id()) {
                std::fs::remove_file(model_folder.join(COMPACT_FILE)).writing(model_folder)?;
            }
        }
        if !folder.exists() || model_folders.iter().any(|model_folder| model_folder == folder) {
            return Ok(());
        }
        std::fs::remove_dir_all(folder).writing(folder)
    }
}

fn latest_quick_precision(model_folder: &Path) -> Precision {
    let folders = folders_in(&model_folder.join(QUICK_FOLDER));
    let named = |folder: &PathBuf| Precision::from_str(&name_of(folder), false).ok();
    folders.iter().find_map(named).unwrap_or(Precision::Native)
}

fn read_choice(model_folder: &Path) -> Result<Option<ChoiceFile>> {
    let path = model_folder.join(CHOICE_FILE);
    path.exists().then(|| read_versioned(&path, "choice of heads", CHOICE_VERSION)).transpose()
}

/// The set that stands in a model's folder itself. Only its file's hash tells its id.
fn loose_set(model_folder: &Path) -> Option<HeadsSet> {
    HeadsSet::in_folder(model_folder.into()).ok()
}

fn trained_sets(model_folder: &Path) -> Vec<HeadsSet> {
    let folders = folders_in(&model_folder.join(SAVED_FOLDER)).into_iter();
    let mut sets: Vec<HeadsSet> = folders
        .filter(|folder| Format::of(folder).is_some())
        .map(|folder| HeadsSet::Trained { id: name_of(&folder), folder })
        .collect();
    let loose = loose_set(model_folder);
    sets.extend(loose.filter(|loose| sets.iter().all(|saved| saved.id() != loose.id())));
    sets
}

/// The trained set that a model's folder chooses, or else its loose one.
fn trained_default(model_folder: &Path) -> Option<HeadsSet> {
    let sets = trained_sets(model_folder);
    let with_id = |id: &str| sets.iter().find(|set| set.id() == id).cloned();
    let choice = read_choice(model_folder).ok().flatten();
    let chosen = choice.and_then(|choice| with_id(&choice.heads));
    chosen.or_else(|| with_id(loose_set(model_folder)?.id()))
}

/// From the latest on.
fn folders_in(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut folders: Vec<PathBuf> =
        entries.map(|entry| entry.path()).filter(|path| path.is_dir()).collect();
    folders.sort_by_cached_key(|own| Reverse(own.metadata().and_then(|own| own.modified()).ok()));
    folders
}

fn name_of(folder: &Path) -> String {
    folder.file_name().unwrap_or_default().to_string_lossy().into_owned()
}
