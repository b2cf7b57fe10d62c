//! New thresholds for existing heads, written out as a whole folder of heads.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;

use super::calibrate::calibrate;
use super::data::{Data, Goal};
use super::survey::Survey;
use crate::draft::bundled;
use crate::engine::Engine;
use crate::error::{IoContext, Result, refuse};
use crate::format::calibration::{self, StoredCalibration};
use crate::format::compact::{self, CompactFile};
use crate::format::files::{copy_atomically, write_atomically};
use crate::format::published;
use crate::watch::Watch;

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
    let depths = engine.heads.depths.clone();
    if depths.is_empty() {
        refuse!(
            "{} has no heads to calibrate. Pass --heads, or run `dssd train`.",
            engine.identity.name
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
    if shortlist && engine.heads.read_whole_vocabulary() {
        engine.heads.restrict(Survey::new(&store, true, &engine.model)?.commonest)?;
    }
    let agreements = calibrate(&mut engine.heads, &store, &engine.model, watch)?;
    save(engine, &agreements, held_out_tokens, out)?;
    let calibration = engine.heads.calibration.to_stored();
    Ok(Recalibrated { path: out.to_owned(), held_out_tokens, depths, agreements, calibration })
}

fn save(engine: &Engine, agreements: &[f32], held_out_tokens: usize, out: &Path) -> Result<()> {
    let save_compact = |file: CompactFile| {
        let mut card = file.card.clone();
        card.record_calibration(&engine.heads.calibration, agreements);
        card.data.held_out_tokens = held_out_tokens;
        write_atomically(&out.join(compact::FILE), &file.with_card(&card)?)
    };
    let Some(folder) = &engine.heads_folder else {
        return bundled::find(&engine.identity.fingerprint)?.map_or(Ok(()), save_compact);
    };
    let compact_path = folder.join(compact::FILE);
    if compact_path.exists() {
        return save_compact(CompactFile::parse(
            &std::fs::read(&compact_path).reading(&compact_path)?,
            &compact_path,
        )?);
    }
    let config = out.join(published::CONFIG_FILE);
    if config.exists() && published::PublishedConfig::read(out).is_err() {
        refuse!(
            "{} belongs to something else, and would be replaced. Choose another --out.",
            config.display()
        );
    }
    for name in [published::WEIGHTS_FILE, published::CONFIG_FILE] {
        copy_atomically(&folder.join(name), &out.join(name))?;
    }
    let json = serde_json::json!(engine.heads.calibration.to_stored());
    write_atomically(&out.join(calibration::FILE), format!("{json:#}\n").as_bytes())
}
