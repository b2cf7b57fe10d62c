//! New thresholds for existing heads, written out as a whole folder of heads.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;

use super::calibrate::{Calibrated, calibrate};
use super::data::{Data, Goal};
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
use crate::draft::store::Origin;
use crate::draft::store::bundled;
use crate::engine::{Engine, Parts};

/// Past this, thresholds barely move.
const ENOUGH_TOKENS: usize = 16_000;

#[derive(Serialize)]
pub struct Recalibrated {
    pub path: PathBuf,
    pub held_out_tokens: usize,
    pub depths: Vec<usize>,
    pub agreements: Vec<f32>,
    pub calibration: StoredCalibration,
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
    let exit_depths: Vec<usize> = depths.iter().copied().filter(|&depth| depth > 0).collect();
    std::fs::create_dir_all(out).writing(out)?;
    let work = tempfile::tempdir_in(out).writing(out)?;
    let goal = Goal {
        time: time.mul_f32(0.7),
        tokens: Some(ENOUGH_TOKENS),
        for_calibration: true,
        whole_job: time,
    };
    let store = data.gather(engine, &exit_depths, work.path(), &goal, watch)?;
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
    save(engine, &calibrated, held_out_tokens, out)?;
    let (calibration, agreements) = (calibrated.calibration.to_stored(), calibrated.agreements);
    Ok(Recalibrated { path: out.to_owned(), held_out_tokens, depths, agreements, calibration })
}

fn save(
    engine: &Engine,
    calibrated: &Calibrated,
    held_out_tokens: usize,
    out: &Path,
) -> Result<()> {
    let save_compact = |file: CompactFile| {
        let mut card = file.card.clone();
        card.record_calibration(&calibrated.calibration, &calibrated.agreements);
        card.data.held_out_tokens = held_out_tokens;
        write_atomically(&out.join(compact::file::FILE), &file.with_card(&card)?)
    };
    let folder = match engine.heads_origin() {
        Origin::Folder(folder) => Some(folder),
        Origin::Own(_) => None,
        _ => return bundled::find(&engine.identity().fingerprint)?.map_or(Ok(()), save_compact),
    };
    if let Some(path) =
        folder.map(|folder| folder.join(compact::file::FILE)).filter(|path| path.exists())
    {
        return save_compact(CompactFile::parse(&std::fs::read(&path).reading(&path)?, &path)?);
    }
    let published = folder.filter(|folder| folder.join(published::WEIGHTS_FILE).exists());
    // Other heads in `out` would be loaded in place of these, or lose their thresholds.
    let foreign = match published {
        Some(_) if published::PublishedConfig::read(out).is_ok() => {
            vec![compact::file::FILE, exits::FILE]
        }
        Some(_) => vec![compact::file::FILE, exits::FILE, published::CONFIG_FILE],
        None => vec![compact::file::FILE, published::WEIGHTS_FILE],
    };
    if let Some(path) = foreign.iter().map(|name| out.join(name)).find(|path| path.exists()) {
        refuse!(Remedy::OtherFolder => "{} belongs to something else. Move it away.", path.display());
    }
    match published {
        Some(folder) => [published::WEIGHTS_FILE, published::CONFIG_FILE]
            .iter()
            .try_for_each(|name| copy_atomically(&folder.join(name), &out.join(name)))?,
        None => {
            let exits = Exits {
                version: exits::VERSION,
                base_model: engine.identity().name.clone(),
                fingerprint: engine.identity().fingerprint.clone(),
                depths: engine.heads().depths().to_vec(),
            };
            write_json(&out.join(exits::FILE), &exits)?;
        }
    }
    write_json(&out.join(calibration::FILE), &calibrated.calibration.to_stored())
}
