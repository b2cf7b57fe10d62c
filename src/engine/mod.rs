//! A loaded model with its tokenizer and heads: what every front end drives.

pub mod batch;
mod costs;
pub mod generate;
pub mod load;
pub mod options;
pub mod reply;
pub mod scheduler;
mod session;
#[cfg(test)]
mod tests;
mod writer;

use std::path::PathBuf;
use std::sync::Arc;

pub use self::load::{TRAINED_HEADS, data_home};
pub use self::options::{LoadOptions, MOST_THREADS};
use crate::device::Processor;
use crate::draft::Heads;
use crate::draft::store::{Identity, Loader, Origin};
use crate::model::Model;
use crate::model::placement::Plan;
use crate::text::Tokenizer;
pub use crate::weights::precision::Precision;

pub struct Engine {
    pub identity: Identity,
    /// The model's folder or GGUF file.
    pub path: PathBuf,
    pub tokenizer: Arc<Tokenizer>,
    pub model: Model,
    pub heads: Heads,
    pub heads_origin: Origin,
    pub precision: Precision,
    pub processor: Processor,
    /// The most tokens that a prompt and its reply may have together.
    pub context: usize,
    pub plan: Plan,
    load_notes: Vec<String>,
    wants_heads: bool,
    costs: costs::MeasuredCosts,
}

impl Engine {
    pub fn device(&self) -> String {
        self.model.describe_devices()
    }

    pub fn heads_loader(&self) -> Loader<'_> {
        let Self { identity, model, precision, .. } = self;
        Loader { identity, model, precision: *precision }
    }
}
