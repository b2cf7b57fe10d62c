//! A saved state on disk: a line of JSON, each layer's bytes, and a checksum of all that.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::base::error::Result;
use crate::base::files::MIB;
use crate::base::output::write_privately;
use crate::model::SavedState;

const VERSION: u32 = 1;
const HEADER_LIMIT: u64 = 64 * MIB;

#[derive(Serialize, Deserialize)]
struct Header {
    version: u32,
    key: String,
    tokens: Vec<u32>,
    layer_bytes: Vec<u64>,
}

pub fn write(path: &Path, key: &str, state: &SavedState) -> Result<()> {
    let header = Header {
        version: VERSION,
        key: key.to_owned(),
        tokens: state.tokens.clone(),
        layer_bytes: state.layers.iter().map(|layer| layer.len() as u64).collect(),
    };
    write_privately(path, |file| {
        let line = format!("{}\n", serde_json::to_string(&header)?).into_bytes();
        let mut checksum = crc32fast::Hasher::new();
        for part in [&line].into_iter().chain(&state.layers) {
            checksum.update(part);
            file.write_all(part)?;
        }
        file.write_all(&checksum.finalize().to_le_bytes())
    })
}

/// Fails for a file that is damaged, or was saved under another key. Absent if `is_wanted` refuses its
/// tokens, which spares reading the rest.
pub fn read(
    path: &Path,
    key: &str,
    is_wanted: impl FnOnce(&[u32]) -> bool,
) -> io::Result<Option<SavedState>> {
    let file = File::open(path)?;
    let (size, mut file, mut line) = (file.metadata()?.len(), BufReader::new(file), Vec::new());
    file.by_ref().take(HEADER_LIMIT).read_until(b'\n', &mut line)?;
    let Header { version, key: own_key, tokens, layer_bytes } = serde_json::from_slice(&line)?;
    let around = (line.len() + size_of::<u32>()) as u64;
    let stated_size = layer_bytes.iter().copied().fold(around, u64::saturating_add);
    if version != VERSION || own_key != key || stated_size != size {
        return Err(io::ErrorKind::InvalidData.into());
    }
    if !is_wanted(&tokens) {
        return Ok(None);
    }
    let (mut checksum, mut layers) = (crc32fast::Hasher::new(), Vec::new());
    checksum.update(&line);
    for bytes in layer_bytes {
        let mut layer = vec![0; bytes as usize];
        file.read_exact(&mut layer)?;
        checksum.update(&layer);
        layers.push(layer);
    }
    let mut stated = [0; size_of::<u32>()];
    file.read_exact(&mut stated)?;
    if u32::from_le_bytes(stated) != checksum.finalize() {
        return Err(io::ErrorKind::InvalidData.into());
    }
    Ok(Some(SavedState { tokens, layers }))
}
