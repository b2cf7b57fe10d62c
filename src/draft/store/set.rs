//! One set of heads that a model can use, and what is known of it before it is loaded.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Serialize, Serializer};
use sha2::{Digest, Sha256};

use super::bundled;
use crate::base::error::{IoContext, Result, refuse};
use crate::device::Footprint;
use crate::draft::compact::file::{Card, CompactFile};
use crate::draft::compact::shortlist;
use crate::draft::linear::exits::Exits;
use crate::draft::linear::published::PublishedConfig;
use crate::draft::{linear, makers};
use crate::hub::heads::{COMPACT_FILE, Format};
use crate::weights::config::Config;
use crate::weights::encoding::Encoding;
use crate::weights::makers::{MakersCheckpoint, MakersFormat};
use crate::weights::precision::Precision;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum HeadsSet {
    #[default]
    None,
    Bundled,
    /// The model's own output head, at these depths.
    Own(Vec<usize>),
    Trained {
        id: String,
        folder: PathBuf,
    },
    /// Published heads or the model's own, with thresholds that were found here.
    Calibrated(PathBuf),
    Published(PathBuf),
    /// From the model's makers, in a folder, a GGUF file or the model's own checkpoint.
    Makers {
        format: MakersFormat,
        path: PathBuf,
    },
    /// Fitted in closed form when they are first wanted. Until then, their folder has no heads.
    Quick(PathBuf),
}

/// The name of a set of trained heads: the start of its file's SHA-256.
pub fn id_of(bytes: &[u8]) -> String {
    format!("{:.8x}", Sha256::digest(bytes))
}

impl HeadsSet {
    pub fn in_folder(folder: PathBuf) -> Result<Self> {
        if Format::of(&folder).is_none() && MakersFormat::may_be_at(&folder) {
            return Ok(Self::Makers { format: MakersFormat::at(&folder)?, path: folder });
        }
        Ok(match Format::require(&folder)? {
            Format::Compact => {
                let path = folder.join(COMPACT_FILE);
                Self::Trained { id: id_of(&std::fs::read(&path).reading(&path)?), folder }
            }
            Format::Published => Self::Published(folder),
            Format::Own => Self::Calibrated(folder),
        })
    }

    /// Reads `own` or `own:8,16`. Any other name is a folder's or a Hub id.
    pub fn parse_own(name: &str, config: &Config) -> Option<Result<Self>> {
        let layers = config.layers.len();
        let depths: Result<Vec<usize>, _> = match name {
            "own" => Ok(vec![layers / 2, 3 * layers / 4]),
            _ => name.strip_prefix("own:")?.split(',').map(|depth| depth.trim().parse()).collect(),
        };
        let mut depths = depths.unwrap_or_default();
        depths.sort_unstable();
        depths.dedup();
        Some(check_own_depths(&depths, config).map(|()| Self::Own(depths)))
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Bundled => "bundled",
            Self::Own(_) => "own",
            Self::Trained { .. } => "trained",
            Self::Calibrated(_) => "calibrated",
            Self::Published(_) => "published",
            Self::Makers { format, .. } => format.id(),
            Self::Quick(_) => "quick",
        }
    }

    /// A model has only one set of each kind but the trained ones, so the kind names it.
    pub fn id(&self) -> &str {
        if let Self::Trained { id, .. } = self { id } else { self.kind() }
    }

    /// Of heads in one of dssd's own formats, or in the paper's.
    pub fn folder(&self) -> Option<&Path> {
        match self {
            Self::None | Self::Bundled | Self::Own(_) | Self::Makers { .. } => None,
            Self::Trained { folder, .. }
            | Self::Calibrated(folder)
            | Self::Published(folder)
            | Self::Quick(folder) => Some(folder),
        }
    }

    /// Only compact heads have one, and a damaged file has none.
    pub fn card(&self, fingerprint: &str) -> Option<Card> {
        if *self == Self::Bundled {
            return bundled::find(fingerprint).ok()?.map(|file| file.card);
        }
        let path = self.folder()?.join(COMPACT_FILE);
        CompactFile::parse(&std::fs::read(&path).ok()?, &path).ok().map(|file| file.card)
    }

    /// The memory that these heads will take.
    pub fn bytes(
        &self,
        config: &Config,
        fingerprint: &str,
        precision: Precision,
        context: usize,
    ) -> Result<u64> {
        let scorers = (shortlist::SIZE * config.hidden_size) as u64;
        let own = |heads: usize| heads as u64 * linear::shortlist::bytes(config.hidden_size);
        let Some(folder) = self.folder() else {
            return Ok(match self {
                // The binary's own copy is paged in to be read.
                Self::Bundled => 2 * bundled::size(fingerprint)? + scorers,
                Self::Own(depths) => own(depths.len()),
                Self::Makers { path, .. } => {
                    makers::memory(&MakersCheckpoint::open(path, config)?, precision, context)
                }
                _ => 0,
            });
        };
        Ok(match Format::of(folder) {
            Some(Format::Compact) => {
                folder.join(COMPACT_FILE).metadata().reading(folder)?.len() + scorers
            }
            Some(Format::Published) => {
                published_bytes(PublishedConfig::read(folder)?.depths().len(), config, precision)
            }
            Some(Format::Own) => own(Exits::read(folder)?.depths.len()),
            None => 0,
        })
    }
}

/// Its folder, or what it is if it has none.
impl fmt::Display for HeadsSet {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match (self, self.folder()) {
            (_, Some(folder)) => write!(formatter, "{}", folder.display()),
            (Self::Makers { path, .. }, _) => write!(formatter, "{}", path.display()),
            (Self::Own(depths), _) => write!(formatter, "the model's own, at depths {depths:?}"),
            _ => formatter.write_str(self.kind()),
        }
    }
}

impl Serialize for HeadsSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map([("id", self.id().to_owned()), ("origin", self.to_string())])
    }
}

pub fn published_bytes(heads: usize, config: &Config, precision: Precision) -> u64 {
    let encoding = linear::held_encoding(Encoding::Bf16, config, precision);
    let matrix = Footprint::Cpu.matrix_bytes(encoding, config.vocab_size, config.hidden_size);
    heads as u64 * (matrix + linear::shortlist::bytes(config.hidden_size))
}

pub(super) fn check_own_depths(depths: &[usize], config: &Config) -> Result<()> {
    let inner = 1..config.layers.len();
    if depths.is_empty()
        || !depths.is_sorted_by(|a, b| a < b)
        || !depths.iter().all(|depth| inner.contains(depth))
    {
        refuse!(
            "the model's own head can stand at depths 1 to {}. List some, as in own:1,2.",
            config.layers.len() - 1
        );
    }
    Ok(())
}
