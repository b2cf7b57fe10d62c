//! A loaded model with its tokenizer and heads: what every front end drives.

pub mod generate;
mod load;
pub mod reply;
mod session;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

pub use self::load::{Device, LoadOptions, MOST_THREADS, Precision, trained_heads_folder};
use crate::backend::cpu::Processor;
use crate::draft::{Heads, Identity};
use crate::model::Model;
use crate::text::Tokenizer;

pub struct Engine {
    pub identity: Identity,
    pub folder: PathBuf,
    pub tokenizer: Tokenizer,
    pub model: Model,
    pub heads: Heads,
    /// Where the heads came from, unless they are bundled or there are none.
    pub heads_folder: Option<PathBuf>,
    pub processor: Processor,
    /// The most tokens that a prompt and its reply may have together.
    pub context: usize,
    /// What the user should know about how the model was loaded.
    pub notes: Vec<String>,
    costs: session::MeasuredCosts,
}

impl Engine {
    pub fn device(&self) -> String {
        self.model.backend().describe()
    }
}
