//! Which model is loaded, for telling whether heads belong to it.

use std::path::Path;

use super::HeadsSet;
use crate::base::error::{Result, refuse};
use crate::base::remedy::Remedy;
use crate::hub::Location;
use crate::model::fingerprint;
use crate::weights::checkpoint::Checkpoint;
use crate::weights::config::Config;
use crate::weights::makers::{MakersCheckpoint, MakersFormat};

#[derive(Clone, Debug, Default)]
pub struct Identity {
    /// The Hub id, or the name of the folder or file.
    pub name: String,
    /// Whether `name` is that of the original weights on the Hub.
    pub from_hub: bool,
    /// Shared by a model's quantisations, and by fine-tunes that leave its norms alone.
    pub fingerprint: String,
    /// Tells those apart.
    pub variant: String,
    /// The MTP layer inside its checkpoint.
    pub mtp: Option<HeadsSet>,
}

impl Identity {
    pub fn of(location: &Location, checkpoint: &Checkpoint) -> Result<Self> {
        Ok(Self {
            name: location.name(),
            from_hub: matches!(location, Location::Repo(_)),
            fingerprint: fingerprint::of_family(checkpoint)?,
            variant: fingerprint::of_variant(checkpoint)?,
            mtp: MakersFormat::of(&checkpoint.headers.tensors)
                .filter(|&format| format == MakersFormat::Mtp)
                .map(|format| HeadsSet::Makers { format, path: checkpoint.path.clone() }),
        })
    }

    /// Refuses heads that cannot draft for this model.
    pub fn open_makers_heads(&self, path: &Path, config: &Config) -> Result<MakersCheckpoint> {
        let files = MakersCheckpoint::open(path, config)?;
        let Some(reason) = &files.spec.misfit else { return Ok(files) };
        let made_for = files.spec.made_for.as_deref().unwrap_or("another model");
        refuse!(
            Remedy::OtherHeads => "the heads at {} were made for {made_for}, not for {}: {reason}.", path.display(), self.name)
    }

    /// Each variant has folders of its own, so training a fine-tune never replaces its base's heads.
    pub(super) fn folder_name(&self) -> String {
        match self.variant.as_str() {
            "" => self.fingerprint.clone(),
            variant => format!("{}-{variant}", self.fingerprint),
        }
    }

    pub(super) fn from_folder_name(name: &str) -> Self {
        let (fingerprint, variant) = name.split_once('-').unwrap_or((name, ""));
        Self { fingerprint: fingerprint.into(), variant: variant.into(), ..Self::default() }
    }
}
