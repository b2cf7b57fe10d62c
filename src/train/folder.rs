//! The folder that heads are written to, which may hold other heads already.

use std::io::{BufReader, Read};
use std::path::Path;

use super::WORK_FOLDER;
use crate::base::error::{IoContext, Result, refuse};
use crate::base::output::check_output;
use crate::base::remedy::Remedy;
use crate::draft::compact::file::CompactFile;
use crate::draft::store::{HeadsStore, id_of};
use crate::hub::heads::{
    CALIBRATION_FILE, COMPACT_FILE, EXITS_FILE, PUBLISHED_CONFIG_FILE, PUBLISHED_WEIGHTS_FILE,
};

const FILES_OF_HEADS: [&str; 4] =
    [COMPACT_FILE, PUBLISHED_WEIGHTS_FILE, EXITS_FILE, CALIBRATION_FILE];

/// Refuses `out` if it holds any file of heads but those `allowed`. Other heads there would be
/// written over, lose their thresholds, or be loaded in place of the new ones.
pub fn check_free(out: &Path, allowed: &[&str]) -> Result<()> {
    let mut others = FILES_OF_HEADS.into_iter().filter(|name| !allowed.contains(name));
    if let Some(name) = others.find(|name| out.join(name).exists()) {
        return refuse_taken(&out.join(name));
    }
    check_output(&out.join(COMPACT_FILE), &[])
}

fn refuse_taken(path: &Path) -> Result<()> {
    refuse!(Remedy::OtherFolder => "{} belongs to other heads, which would be lost. Move it away.", path.display())
}

/// Training may replace only what an earlier run for this model wrote, which stays in its store.
pub fn check_for_training(out: &Path, fingerprint: &str, store: Option<&HeadsStore>) -> Result<()> {
    let path = out.join(COMPACT_FILE);
    if !path.exists() {
        return check_free(out, &[]);
    }
    let bytes = std::fs::read(&path).reading(&path)?;
    let is_for_model =
        CompactFile::parse(&bytes, &path).is_ok_and(|file| file.card.fingerprint == fingerprint);
    let is_stored = store.is_some_and(|store| store.find(&id_of(&bytes)).is_ok());
    if !is_for_model || !(is_stored || out.join(WORK_FOLDER).is_dir()) {
        return refuse_taken(&path);
    }
    check_free(out, &[COMPACT_FILE])?;
    store.map_or(Ok(()), |store| store.save(&bytes))
}

/// New thresholds may replace those of the very same heads.
pub fn check_for_compact(out: &Path, heads: &CompactFile) -> Result<()> {
    let path = out.join(COMPACT_FILE);
    let is_same = |bytes: Vec<u8>| {
        CompactFile::parse(&bytes, &path).is_ok_and(|other| other.has_same_weights(heads))
    };
    check_free(out, if std::fs::read(&path).is_ok_and(is_same) { &[COMPACT_FILE] } else { &[] })
}

pub fn check_for_published(out: &Path, folder: &Path) -> Result<()> {
    let is_same = |name: &str| have_same_bytes(&folder.join(name), &out.join(name));
    if out.join(PUBLISHED_CONFIG_FILE).exists() && !is_same(PUBLISHED_CONFIG_FILE) {
        return refuse_taken(&out.join(PUBLISHED_CONFIG_FILE));
    }
    let own = [PUBLISHED_WEIGHTS_FILE, CALIBRATION_FILE];
    check_free(out, if is_same(PUBLISHED_WEIGHTS_FILE) { &own } else { &[] })
}

fn have_same_bytes(one: &Path, other: &Path) -> bool {
    let bytes =
        |path| std::fs::File::open(path).map(|file| BufReader::new(file).bytes().map(Result::ok));
    let (Ok(one), Ok(other)) = (bytes(one), bytes(other)) else { return false };
    one.eq(other)
}
