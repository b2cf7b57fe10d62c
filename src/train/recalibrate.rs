//! New thresholds for existing heads, written out as a whole folder of heads.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;

use super::calibrate::{Calibrated, calibrate};
use super::data::{Coverage, Data, Gathered, Goal, Purpose};
use super::folder;
use super::survey::Survey;
use crate::base::error::{IoContext, Result, refuse};
use crate::base::output::{copy_atomically, write_atomically, write_json};
use crate::base::remedy::Remedy;
use crate::base::watch::Watch;
use crate::draft::calibration::{self, StoredCalibration};
use crate::draft::compact;
use crate::draft::compact::file::CompactFile;
use crate::draft::linear::exits::{self, Exits};
use crate::draft::linear::published;
use crate::draft::store::{HeadsSet, bundled};
use crate::engine::{Engine, Parts};
use crate::hub::heads::Format;

/// Past this, thresholds barely move.
const ENOUGH_TOKENS: usize = 16_000;

#[derive(Serialize)]
pub struct Recalibrated {
    pub path: PathBuf,
    pub held_out_tokens: usize,
    pub depths: Vec<usize>,
    pub agreements: Vec<f32>,
    pub calibration: StoredCalibration,
    pub coverage: Option<Coverage>,
}

/// `shortlist` first cuts whole-vocabulary heads down to the commonest tokens.
pub fn recalibrate(
    engine: &mut Engine,
    data: &Data,
    time: Duration,
    shortlist: bool,
    out: &Path,
    watch: &Watch,
) -> Result<Recalibrated> {
    let depths = engine.heads().depths().to_vec();
    if depths.is_empty() {
        refuse!(
            Remedy::NameHeads => "{} has no heads to calibrate.", engine.identity().name
        );
    }
    if !engine.heads().layers_read().is_empty() {
        refuse!(Remedy::NameHeads => "makers' heads go by their own probabilities, and are not calibrated here.");
    }
    let original = Original::of(engine)?;
    original.check(out)?;
    let work = WorkFolder(out.join("dssd-calibration"));
    std::fs::remove_dir_all(&work.0).ok();
    let goal = Goal {
        time: time.mul_f32(0.7),
        tokens: Some(ENOUGH_TOKENS),
        purpose: Purpose::Calibration,
        whole_job: time,
    };
    let exit_depths = engine.heads().inner_depths();
    let Gathered { store, coverage } = data.gather(engine, &exit_depths, &work.0, &goal, watch)?;
    let held_out_tokens = store.supervised_tokens(true);
    if held_out_tokens == 0 {
        refuse!("the data gave no replies to calibrate on. Give prompts of under 1,000 tokens.");
    }
    let mut restricted = None;
    if shortlist && engine.heads().read_whole_vocabulary() {
        let commonest = Survey::new(&store, true, engine.model())?.commonest;
        restricted = engine.heads().restricted(commonest, engine.model())?;
    }
    let Parts { model, heads, .. } = engine.parts();
    let calibrated = calibrate(restricted.as_mut().unwrap_or(heads), &store, model, watch)?;
    original.save(&calibrated, held_out_tokens, out)?;
    let (calibration, agreements) = (calibrated.calibration.to_stored(), calibrated.agreements);
    Ok(Recalibrated {
        path: out.to_owned(),
        held_out_tokens,
        depths,
        agreements,
        calibration,
        coverage,
    })
}

/// What is written beside the new thresholds, so that the folder holds whole heads.
enum Original {
    /// The file's bytes.
    Compact(Vec<u8>),
    Published(PathBuf),
    Own(Exits),
}

impl Original {
    fn of(engine: &Engine) -> Result<Self> {
        let identity = engine.identity();
        let set = engine.heads().set();
        if let (HeadsSet::Bundled, Some(file)) = (set, bundled::find(&identity.fingerprint)?) {
            return Ok(Self::Compact(file.with_card(&file.card)?));
        }
        match set.folder().zip(set.folder().and_then(Format::of)) {
            Some((folder, Format::Compact)) => {
                let path = folder.join(compact::file::FILE);
                return Ok(Self::Compact(std::fs::read(&path).reading(&path)?));
            }
            Some((folder, Format::Published)) => return Ok(Self::Published(folder.into())),
            Some((_, Format::Own)) | None => {}
        }
        Ok(Self::Own(Exits {
            version: exits::VERSION,
            base_model: identity.name.clone(),
            fingerprint: identity.fingerprint.clone(),
            depths: engine.heads().depths().to_vec(),
        }))
    }

    fn check(&self, out: &Path) -> Result<()> {
        match self {
            Self::Compact(bytes) => {
                folder::check_for_compact(out, &CompactFile::parse(bytes, out)?)
            }
            Self::Published(source) => folder::check_for_published(out, source),
            Self::Own(own) => {
                let is_same = Exits::read(out).is_ok_and(|other| {
                    other.fingerprint == own.fingerprint && other.depths == own.depths
                });
                folder::check_free(
                    out,
                    if is_same { &[exits::FILE, calibration::FILE] } else { &[] },
                )
            }
        }
    }

    fn save(&self, calibrated: &Calibrated, held_out_tokens: usize, out: &Path) -> Result<()> {
        match self {
            Self::Compact(bytes) => {
                let file = CompactFile::parse(bytes, out)?;
                let mut card = file.card.clone();
                card.record_calibration(&calibrated.calibration, &calibrated.agreements);
                card.data.held_out_tokens = held_out_tokens;
                return write_atomically(&out.join(compact::file::FILE), &file.with_card(&card)?);
            }
            Self::Published(source) => {
                let names = [published::WEIGHTS_FILE, published::CONFIG_FILE];
                for name in names.into_iter().filter(|name| !out.join(name).exists()) {
                    copy_atomically(&source.join(name), &out.join(name))?;
                }
            }
            Self::Own(own) => write_json(&out.join(exits::FILE), own)?,
        }
        write_json(&out.join(calibration::FILE), &calibrated.calibration.to_stored())
    }
}

/// Removed when it is dropped. What a killed run left there is removed by the next run.
struct WorkFolder(PathBuf);

impl Drop for WorkFolder {
    fn drop(&mut self) {
        std::fs::remove_dir_all(&self.0).ok();
    }
}
