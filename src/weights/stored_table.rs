//! A table that stays in its file, because it is large and a token needs only one of its rows.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use super::encoding::Encoding;
use crate::base::error::{IoContext, Result};

pub struct StoredTable {
    path: PathBuf,
    file: File,
    offset: u64,
    encoding: Encoding,
    width: usize,
}

impl StoredTable {
    pub(super) fn open(path: &Path, offset: u64, encoding: Encoding, width: usize) -> Result<Self> {
        Ok(Self {
            path: path.to_owned(),
            file: File::open(path).reading(path)?,
            offset,
            encoding,
            width,
        })
    }

    pub fn row(&mut self, index: usize) -> Result<Vec<f32>> {
        let mut bytes = vec![0; self.encoding.bytes(self.width)];
        let start = SeekFrom::Start(self.offset + (index * bytes.len()) as u64);
        self.file.seek(start).and_then(|_| self.file.read_exact(&mut bytes)).reading(&self.path)?;
        self.encoding.decode(&bytes)
    }
}
