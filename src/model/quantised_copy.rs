//! A copy on disk of the tensors that are quantised on loading, so that only the first launch waits.
//!
//! It is a GGUF file with just those tensors. It is a cache: one that is stale or cut short is made
//! again, and the model loads without it, to the same weights, where it cannot be written.

use std::io::{self, Write};
use std::path::Path;

use rayon::prelude::*;
use sha2::{Digest, Sha256};

use super::blueprint::Blueprint;
use super::fingerprint;
use crate::base::error::{Error, IoContext, Result};
use crate::base::output::write_atomically_with;
use crate::base::watch::{Unit, Watch};
use crate::device::Processor;
use crate::weights::checkpoint::{Checkpoint, Headers};
use crate::weights::gguf::Metadata;
use crate::weights::gguf_writer::{self, Entry};

/// Within dssd's cache.
pub const FOLDER: &str = "quantised";
/// It rises whenever the quantisers' bytes change.
const VERSION: u32 = 1;
/// The model's path, and a hash of all that the copy depends on.
const SOURCE_KEY: &str = "dssd.source";
const STAMP_KEY: &str = "dssd.stamp";
const ROWS_AT_ONCE: usize = 1024;

/// Makes `checkpoint` read the quantised tensors from a copy in `folder`, which is written if need be.
/// `variant` is its [`fingerprint::of_variant`].
pub fn attach(
    checkpoint: &mut Checkpoint,
    variant: &str,
    blueprint: &Blueprint,
    folder: &Path,
    processor: &Processor,
    watch: &Watch,
) -> Result<()> {
    let entries = blueprint.converted_tensors(&checkpoint.headers);
    if entries.is_empty() {
        return Ok(());
    }
    let source = checkpoint.path.canonicalize().reading(&checkpoint.path)?;
    let name = Sha256::digest(source.as_os_str().as_encoded_bytes());
    let path = folder.join(format!("{name:.16x}.gguf"));
    let stamp = stamp(checkpoint, variant, &entries)?;
    if setting(&path, STAMP_KEY).as_ref() == Some(&stamp) && checkpoint.overlay(&path).is_ok() {
        return Ok(());
    }
    remove_orphans(folder);
    let metadata = Metadata::from_iter([
        (SOURCE_KEY.to_owned(), source.to_string_lossy().into()),
        (STAMP_KEY.to_owned(), stamp.into()),
    ]);
    let pool = processor.candle_pool()?;
    let written = write_atomically_with(&path, |file| {
        gguf_writer::write(file, &metadata, &entries, |index, file| {
            let (done, total) = (index as u64, entries.len() as u64);
            watch
                .report("Quantising the model", done, total, Unit::Steps)
                .map_err(io::Error::other)?;
            pool.install(|| write_tensor(checkpoint, &entries[index], file))
        })
    });
    written.map_err(|error| watch.check().err().unwrap_or(error))?;
    checkpoint.overlay(&path)
}

fn stamp(checkpoint: &Checkpoint, variant: &str, entries: &[Entry]) -> Result<String> {
    let mut hash = Sha256::new_with_prefix(VERSION.to_le_bytes());
    hash.update(fingerprint::of_files(checkpoint.shard_paths())?);
    // Some stores give all their files one date.
    hash.update(variant);
    for Entry { name, encoding, .. } in entries {
        hash.update([name.as_str(), encoding.name()].join(" "));
    }
    Ok(format!("{:x}", hash.finalize()))
}

fn setting(copy: &Path, key: &str) -> Option<String> {
    Some(Headers::open(copy).ok()?.gguf?.get(key)?.as_str()?.to_owned())
}

/// Removes the copies of models that have been deleted.
pub fn remove_orphans(folder: &Path) {
    for copy in std::fs::read_dir(folder).into_iter().flatten().flatten().map(|file| file.path()) {
        if setting(&copy, SOURCE_KEY).is_some_and(|source| is_gone(Path::new(&source))) {
            std::fs::remove_file(copy).ok();
        }
    }
}

/// A folder in a shared cache may outlast its weights.
fn is_gone(model: &Path) -> bool {
    let has_weights = |mut files: std::fs::ReadDir| {
        files.any(|file| {
            file.is_ok_and(|own| own.path().extension().is_some_and(|kind| kind == "safetensors"))
        })
    };
    !model.is_file() && !model.read_dir().is_ok_and(has_weights)
}

fn write_tensor(checkpoint: &Checkpoint, entry: &Entry, file: &mut impl Write) -> io::Result<()> {
    let (stored, bytes) = checkpoint.tensor(&entry.name, &entry.shape).map_err(io::Error::other)?;
    let row_bytes = stored.bytes(entry.shape[entry.shape.len() - 1]);
    for rows in bytes.chunks(ROWS_AT_ONCE * row_bytes) {
        let converted = rows.par_chunks(row_bytes).map(|row| stored.convert(row, entry.encoding));
        let converted = converted.collect::<Result<Vec<_>, Error>>().map_err(io::Error::other)?;
        file.write_all(&converted.concat())?;
    }
    Ok(())
}
