//! Where a model's heads come from.

pub mod bundled;
mod kept;
mod loader;
mod user;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use self::kept::Kept;
pub use self::loader::Loader;
pub use self::user::{HeadsSet, HeadsStore, Kind, id_of};
use super::compact;
use super::linear;
use super::linear::exits::{self, Exits};
use super::linear::published::{self, PublishedConfig};
use crate::base::error::{Result, refuse};
use crate::device::Footprint;
use crate::hub::Location;
use crate::model::fingerprint;
use crate::weights::checkpoint::Checkpoint;
use crate::weights::config::Config;
use crate::weights::encoding::Encoding;
use crate::weights::precision::Precision;

/// Which model is loaded, for telling whether heads belong to it.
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
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Origin {
    #[default]
    None,
    Bundled,
    /// The model's own output head, at these depths.
    Own(Vec<usize>),
    Folder(PathBuf),
}

/// Which heads drafted a reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeadsUsed {
    /// As `dssd heads` lists them, or `own`.
    pub id: String,
    /// Their folder, or what they are if they have none.
    pub origin: String,
}

impl Default for HeadsUsed {
    fn default() -> Self {
        Self { id: Kind::None.name().into(), origin: Origin::None.to_string() }
    }
}

impl Origin {
    /// Reads `own` or `own:8,16`. Any other name is a folder's or a Hub id.
    pub fn parse_own(name: &str, config: &Config) -> Option<Result<Self>> {
        let layers = config.layers;
        let depths: Result<Vec<usize>, _> = match name {
            "own" => Ok(vec![layers / 2, 3 * layers / 4]),
            _ => name.strip_prefix("own:")?.split(',').map(|depth| depth.trim().parse()).collect(),
        };
        let mut depths = depths.unwrap_or_default();
        depths.sort_unstable();
        depths.dedup();
        Some(check_own_depths(&depths, config).map(|()| Self::Own(depths)))
    }

    /// The memory that these heads will take, known before they are loaded.
    pub fn bytes(&self, config: &Config, fingerprint: &str, precision: Precision) -> Result<u64> {
        let shortlist = (4096 * config.hidden_size) as u64;
        Ok(match self {
            Self::None => 0,
            Self::Own(depths) => depths.len() as u64 * linear::shortlist::bytes(config.hidden_size),
            // The binary's own copy is paged in to be read.
            Self::Bundled => 2 * bundled::size(fingerprint)? + shortlist,
            Self::Folder(folder) => match folder.join(compact::file::FILE).metadata() {
                Ok(file) => file.len() + shortlist,
                Err(_) if folder.join(published::WEIGHTS_FILE).exists() => published_bytes(
                    PublishedConfig::read(folder)?.depths().len(),
                    config,
                    precision,
                ),
                Err(_) if folder.join(exits::FILE).exists() => {
                    Self::Own(Exits::read(folder)?.depths).bytes(config, fingerprint, precision)?
                }
                Err(_) => 0,
            },
        })
    }
}

impl std::fmt::Display for Origin {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::None => write!(formatter, "none"),
            Self::Bundled => write!(formatter, "bundled"),
            Self::Own(depths) => write!(formatter, "the model's own, at depths {depths:?}"),
            Self::Folder(folder) => write!(formatter, "{}", folder.display()),
        }
    }
}

pub fn published_bytes(heads: usize, config: &Config, precision: Precision) -> u64 {
    let encoding = linear::held_encoding(Encoding::Bf16, config, precision);
    let matrix = Footprint::Cpu.matrix_bytes(encoding, config.vocab_size, config.hidden_size);
    heads as u64 * (matrix + linear::shortlist::bytes(config.hidden_size))
}

fn check_own_depths(depths: &[usize], config: &Config) -> Result<()> {
    let inner = 1..config.layers;
    if depths.is_empty()
        || !depths.is_sorted_by(|a, b| a < b)
        || !depths.iter().all(|depth| inner.contains(depth))
    {
        refuse!(
            "the model's own head can stand at depths 1 to {}. List some, as in own:1,2.",
            config.layers - 1
        );
    }
    Ok(())
}
