//! Loading heads, and refusing those that were made for another model.

use std::path::Path;

use super::{HeadsUsed, Identity, Kept, Kind, Origin, bundled, check_own_depths, id_of};
use crate::base::error::{Error, IoContext, Result, refuse};
use crate::base::remedy::Remedy;
use crate::draft::Heads;
use crate::draft::calibration::Calibration;
use crate::draft::compact::file::CompactFile;
use crate::draft::compact::{self, CompactHeads};
use crate::draft::linear::LinearHeads;
use crate::draft::linear::exits::{self, Exits};
use crate::draft::linear::published::{self, PublishedConfig};
use crate::model::Model;
use crate::weights::architecture;
use crate::weights::precision::Precision;

/// What loading heads needs to know.
pub struct Loader<'a> {
    pub identity: &'a Identity,
    pub model: &'a Model,
    pub precision: Precision,
}

impl Loader<'_> {
    pub fn load(&self, origin: &Origin) -> Result<Heads> {
        let (heads, id) = self.load_with_id(origin)?;
        Ok(heads.named(HeadsUsed { id, origin: origin.to_string() }))
    }

    fn load_with_id(&self, origin: &Origin) -> Result<(Heads, String)> {
        let config = self.model.config();
        let folder = match origin {
            Origin::None => return Ok((Heads::default(), Kind::None.name().into())),
            Origin::Bundled => {
                let file = bundled::find(&self.identity.fingerprint)?;
                let heads =
                    file.map_or_else(|| Ok(Heads::default()), |file| self.compact(&file))?;
                return Ok((heads, Kind::Bundled.name().into()));
            }
            Origin::Own(depths) => {
                let heads = LinearHeads::own(depths.len(), self.model)?;
                return Ok((
                    self.linear(depths.clone(), heads, Calibration::default())?,
                    "own".into(),
                ));
            }
            Origin::Folder(folder) => folder,
        };
        let compact_path = folder.join(compact::file::FILE);
        if compact_path.exists() {
            let bytes = std::fs::read(&compact_path).reading(&compact_path)?;
            Ok((self.compact(&CompactFile::parse(&bytes, &compact_path)?)?, id_of(&bytes)))
        } else if folder.join(published::WEIGHTS_FILE).exists() {
            let is_calibrated_here = Kept::Shortlisted.is_kind_of(folder);
            let kind = if is_calibrated_here { Kind::Calibrated } else { Kind::Published };
            Ok((self.published(folder)?, kind.name().into()))
        } else if folder.join(exits::FILE).exists() {
            let Exits { base_model, fingerprint, depths, .. } = Exits::read(folder)?;
            if fingerprint != self.identity.fingerprint {
                return self.mismatch(&base_model);
            }
            check_own_depths(&depths, config)?;
            let (heads, calibration) = (
                LinearHeads::own(depths.len(), self.model)?,
                Calibration::read(folder, depths.len())?,
            );
            Ok((self.linear(depths, heads, calibration)?, Kind::Calibrated.name().into()))
        } else {
            let (compact, published) = (compact::file::FILE, published::WEIGHTS_FILE);
            Err(Error::file(
                folder,
                format!("it holds neither {compact} nor {published}. Give a folder of heads."),
            ))
        }
    }

    pub fn compact(&self, file: &CompactFile) -> Result<Heads> {
        if file.card.fingerprint != self.identity.fingerprint {
            return self.mismatch(&file.card.base_model);
        }
        let depths: Vec<usize> = file.card.heads.iter().map(|head| head.depth).collect();
        if !depths.is_sorted_by(|a, b| a < b) || depths.last() >= Some(&self.model.config().layers)
        {
            return Err(file.damaged("its depths are not rising layers of the model"));
        }
        let calibration = Calibration::from_stored(&file.card.calibration, depths.len())
            .map_err(|problem| file.damaged(&problem))?;
        Ok(Heads::new(depths, calibration, CompactHeads::load(file, self.model)?))
    }

    fn published(&self, folder: &Path) -> Result<Heads> {
        let config = PublishedConfig::read(folder)?;
        if !self.published_heads_fit(&config) {
            return self.mismatch(&config.model_name);
        }
        let depths = config.depths();
        let calibration = Calibration::read(folder, depths.len())?;
        let heads = LinearHeads::published(folder, depths.len(), self.model, self.precision)?;
        self.linear(depths, heads, calibration)
    }

    fn linear(
        &self,
        depths: Vec<usize>,
        heads: LinearHeads,
        calibration: Calibration,
    ) -> Result<Heads> {
        let shortlist = calibration.shortlist.clone();
        let heads = Heads::new(depths, calibration, heads);
        if shortlist.is_empty() {
            return Ok(heads);
        }
        Ok(heads.restricted(shortlist, self.model)?.unwrap_or(heads))
    }

    /// Published heads carry no fingerprint, only a shape and a name. A folder or a GGUF file can be
    /// called anything, so for one only a name from another model family counts against the heads.
    fn published_heads_fit(&self, heads: &PublishedConfig) -> bool {
        let config = self.model.config();
        let short = |name: &str| {
            name.trim_end_matches('/').rsplit('/').next().unwrap_or(name).to_lowercase()
        };

        let (wanted, loaded) = (short(&heads.model_name), short(&self.identity.name));
        let is_foreign = !wanted.contains(config.architecture.family)
            && architecture::ALL.iter().any(|other| wanted.contains(other.family));
        (heads.hidden_size, heads.vocab_size, heads.num_hidden_layers)
            == (config.hidden_size, config.vocab_size, config.layers)
            && (wanted == loaded || !(self.identity.from_hub || is_foreign))
    }

    fn mismatch<T>(&self, base_model: &str) -> Result<T> {
        refuse!(
            Remedy::OtherHeads => "these heads were made for {base_model}, not for the weights of {}.", self.identity.name)
    }
}
