//! Loading heads, and refusing those that were made for another model.

use std::path::Path;

use super::set::check_own_depths;
use super::{HeadsSet, Identity, bundled};
use crate::base::error::{Error, IoContext, Result, refuse};
use crate::base::remedy::Remedy;
use crate::draft::Heads;
use crate::draft::calibration::Calibration;
use crate::draft::compact::file::CompactFile;
use crate::draft::compact::{self, CompactHeads};
use crate::draft::linear::LinearHeads;
use crate::draft::linear::exits::Exits;
use crate::draft::linear::published::PublishedConfig;
use crate::draft::makers::MakersHeads;
use crate::hub::heads::Format;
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
    pub fn load(&self, set: &HeadsSet) -> Result<Heads> {
        let heads = match (set, set.folder()) {
            // Quick heads that are missing or damaged are made when they are next wanted.
            (HeadsSet::Quick(folder), _) => match self.in_folder(folder) {
                Err(Error::File { .. }) => Heads::default(),
                loaded => loaded?,
            },
            (_, Some(folder)) => self.in_folder(folder)?,
            (HeadsSet::Makers { path, .. }, _) => self.makers(path)?,
            (HeadsSet::Own(depths), _) => self.own(depths.clone(), Calibration::default())?,
            (HeadsSet::Bundled, _) => match bundled::find(&self.identity.fingerprint)? {
                Some(file) => self.compact(&file)?,
                None => Heads::default(),
            },
            _ => Heads::default(),
        };
        Ok(heads.of_set(set.clone()))
    }

    fn in_folder(&self, folder: &Path) -> Result<Heads> {
        match Format::require(folder)? {
            Format::Compact => {
                let path = folder.join(compact::file::FILE);
                self.compact(&CompactFile::parse(&std::fs::read(&path).reading(&path)?, &path)?)
            }
            Format::Published => self.published(folder),
            Format::Own => {
                let Exits { base_model, fingerprint, depths, .. } = Exits::read(folder)?;
                if fingerprint != self.identity.fingerprint {
                    return self.mismatch(&base_model);
                }
                check_own_depths(&depths, self.model.config())?;
                let calibration = Calibration::read(folder, depths.len())?;
                self.own(depths, calibration)
            }
        }
    }

    /// They come with no thresholds, but a folder may be given some.
    fn makers(&self, path: &Path) -> Result<Heads> {
        let files = self.identity.open_makers_heads(path, self.model.config())?;
        let stored = path.is_dir().then(|| Calibration::read(path, 1)).transpose()?;
        let calibration = stored.filter(|own| !own.levels.is_empty());
        let heads = MakersHeads::load(&files, self.model, self.precision)?;
        Ok(Heads::new(vec![0], calibration.unwrap_or_else(Calibration::by_probability), heads))
    }

    fn own(&self, depths: Vec<usize>, calibration: Calibration) -> Result<Heads> {
        let heads = LinearHeads::own(depths.len(), self.model)?;
        self.linear(depths, heads, calibration)
    }

    pub fn compact(&self, file: &CompactFile) -> Result<Heads> {
        if file.card.fingerprint != self.identity.fingerprint {
            return self.mismatch(&file.card.base_model);
        }
        let depths: Vec<usize> = file.card.heads.iter().map(|head| head.depth).collect();
        if !depths.is_sorted_by(|a, b| a < b) || depths.last() >= Some(&self.model.layers()) {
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
            == (config.hidden_size, config.vocab_size, config.layers.len())
            && (wanted == loaded || !(self.identity.from_hub || is_foreign))
    }

    fn mismatch<T>(&self, base_model: &str) -> Result<T> {
        refuse!(
            Remedy::OtherHeads => "these heads were made for {base_model}, not for the weights of {}.", self.identity.name)
    }
}
