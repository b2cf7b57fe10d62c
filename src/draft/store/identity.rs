//! Which model is loaded, for telling whether heads belong to it.

use crate::base::error::Result;
use crate::hub::Location;
use crate::model::fingerprint;
use crate::weights::checkpoint::Checkpoint;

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
}

impl Identity {
    pub fn of(location: &Location, checkpoint: &Checkpoint) -> Result<Self> {
        Ok(Self {
            name: location.name(),
            from_hub: matches!(location, Location::Repo(_)),
            fingerprint: fingerprint::of_family(checkpoint)?,
            variant: fingerprint::of_variant(checkpoint)?,
        })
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
