//! `exits.json`: the depths at which a model's own output head was calibrated as an exit.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::base::error::Result;
use crate::base::files::read_versioned;

pub const FILE: &str = crate::hub::heads::EXITS_FILE;
pub const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
pub struct Exits {
    pub version: u64,
    pub base_model: String,
    pub fingerprint: String,
    pub depths: Vec<usize>,
}

impl Exits {
    pub fn read(folder: &Path) -> Result<Self> {
        read_versioned(&folder.join(FILE), "list of exits", VERSION)
    }
}
