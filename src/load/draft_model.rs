//! Which draft model a model gets.

use std::path::Path;

use super::LoadOptions;
use crate::base::error::{Error, Result};
use crate::base::watch::Watch;
use crate::device::Footprint;
use crate::draft::model::DraftModelFiles;
use crate::draft::store::Identity;
use crate::hub::catalogue::DRAFT_MODEL;
use crate::hub::{Hub, Location};
use crate::model::blueprint::Blueprint;
use crate::model::placement::DraftModelBytes;
use crate::weights::checkpoint::Checkpoint;

/// Beside a model whose step reads less than this, the automatic draft model costs about what it saves.
const SMALLEST_STEP_BYTES: u64 = 800_000_000;
/// What the automatic draft model takes, for planning before it is downloaded.
const AUTOMATIC_BYTES: DraftModelBytes = DraftModelBytes { total: 195_000_000, cache: 30_000_000 };

#[derive(Clone, Debug, PartialEq)]
pub enum DraftModelState {
    None,
    /// One would pay, and the user can have it downloaded by naming it.
    Offered,
    Loaded {
        name: String,
        is_named: bool,
    },
}

impl DraftModelState {
    pub fn name(&self) -> Option<&str> {
        if let Self::Loaded { name, .. } = self { Some(name) } else { None }
    }
}

pub enum DraftModelChoice {
    None,
    /// The user named it, so a failure is an error.
    Named(DraftModelFiles),
    Automatic(DraftModelFiles),
    /// It would pay, but it is not on this machine, and nothing else is being downloaded.
    Offered,
    /// It would pay, and this is why it could not be had.
    Missing(Error),
}

fn open(location: &Location, path: &Path) -> Result<DraftModelFiles> {
    let checkpoint = Checkpoint::open(path)?;
    let identity = Identity::of(location, &checkpoint)?;
    DraftModelFiles::new(checkpoint, identity)
}

impl LoadOptions {
    pub fn names_draft_model(&self) -> bool {
        !matches!(self.draft_model.as_deref(), None | Some("auto" | "none"))
    }

    /// Absent if there is to be none.
    fn draft_model_location(&self, target: &Blueprint) -> Result<Option<Location>> {
        let model = match self.draft_model.as_deref() {
            Some("none") => return Ok(None),
            None | Some("auto") if target.step_bytes(Footprint::Cpu) < SMALLEST_STEP_BYTES => {
                return Ok(None);
            }
            None | Some("auto") => DRAFT_MODEL,
            Some(name) => name,
        };
        Self { model: model.to_owned(), ..Self::default() }.location().map(Some)
    }

    /// The automatic one is downloaded only for a model that comes from the Hub itself.
    fn may_download_draft_model(&self) -> Result<bool> {
        Ok(self.names_draft_model() || !matches!(self.location()?, Location::Path(_)))
    }

    pub(super) fn choose_draft_model(
        &self,
        target: &Blueprint,
        hub: &Hub,
        watch: &Watch,
    ) -> Result<DraftModelChoice> {
        let Some(location) = self.draft_model_location(target)? else {
            return Ok(DraftModelChoice::None);
        };
        if hub.local_model(&location).is_none() && !self.may_download_draft_model()? {
            return Ok(DraftModelChoice::Offered);
        }
        match hub.model(&location, watch).and_then(|path| open(&location, &path)) {
            outcome if self.names_draft_model() => outcome.map(DraftModelChoice::Named),
            Ok(files) => Ok(DraftModelChoice::Automatic(files)),
            Err(Error::Cancelled) => Err(Error::Cancelled),
            Err(error) => Ok(DraftModelChoice::Missing(error)),
        }
    }

    /// The memory that the draft model will take, found without downloading any weights.
    pub fn draft_model_bytes(
        &self,
        target: &Blueprint,
        hub: &Hub,
        watch: &Watch,
    ) -> Result<DraftModelBytes> {
        let Some(location) = self.draft_model_location(target)? else {
            return Ok(DraftModelBytes::default());
        };
        let footprint = self.device.host_footprint();
        match hub.local_model(&location) {
            Some(path) => open(&location, &path)?.bytes(footprint),
            None if self.names_draft_model() => {
                let peek = hub.peek(&location, watch)?;
                DraftModelFiles::bytes_from_headers(
                    &peek.headers.config(&peek.path)?,
                    &peek.headers,
                    "",
                    footprint,
                )
            }
            None if self.may_download_draft_model()? => Ok(AUTOMATIC_BYTES),
            None => Ok(DraftModelBytes::default()),
        }
    }
}

impl DraftModelChoice {
    pub fn files(&self) -> Option<&DraftModelFiles> {
        match self {
            Self::Named(files) | Self::Automatic(files) => Some(files),
            _ => None,
        }
    }
}
