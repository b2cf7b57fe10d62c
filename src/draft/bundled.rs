//! The heads that ship inside the binary.

use std::path::Path;

use crate::error::Result;
use crate::format::compact::CompactFile;

static BUNDLED: [&[u8]; 0] = [];

pub fn find(fingerprint: &str) -> Result<Option<CompactFile<'static>>> {
    for bytes in BUNDLED {
        let file = CompactFile::parse(bytes, Path::new("the bundled heads"))?;
        if file.card.fingerprint == fingerprint {
            return Ok(Some(file));
        }
    }
    Ok(None)
}
