//! A loaded model with its tokenizer and drafters: what every front end drives.

mod batch;
mod costs;
mod draft_model;
mod draw;
pub mod encoder;
pub mod fit;
mod gpu;
mod load;
pub mod options;
mod origins;
mod pauses;
pub mod queue;
pub mod reply;
pub mod request;
pub mod reuse;
mod scheduler;
mod sequence;
mod session;
mod step;
#[cfg(test)]
mod tests;
mod transcript;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use self::options::{LoadOptions, MOST_THREADS};
use crate::device::Processor;
use crate::draft::store::{Identity, Loader};
use crate::draft::{Drafters, Heads};
use crate::model::Model;
use crate::model::placement::Plan;
use crate::text::Tokenizer;
pub use crate::weights::precision::Precision;

pub struct Engine {
    identity: Identity,
    path: PathBuf,
    tokenizer: Arc<Tokenizer>,
    model: Model,
    drafters: Drafters,
    draft_model: DraftModelState,
    precision: Precision,
    processor: Processor,
    plan: Plan,
    load_notes: Vec<String>,
    costs: costs::LearnedCosts,
    /// Present while the model is on a GPU that the user did not demand.
    fallback: Option<gpu::Fallback>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum DraftModelState {
    None,
    /// One would pay, and the user can have it downloaded by naming it.
    Offered,
    Loaded {
        name: String,
        is_named: bool,
    },
}

impl DraftModelState {
    pub fn name(&self) -> Option<&str> {
        if let Self::Loaded { name, .. } = self { Some(name) } else { None }
    }
}

/// For jobs that run the model themselves. They need not put anything back: a reply checks what the
/// cache holds before it reuses any, and heads start afresh from its prompt.
pub struct Parts<'a> {
    pub model: &'a mut Model,
    pub heads: &'a mut Heads,
    pub tokenizer: &'a Tokenizer,
    pub plan: &'a Plan,
}

impl Engine {
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// The model's folder or GGUF file.
    pub fn path(&self) -> &Path {
        &self.path
    }

    #[cfg(test)]
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    pub fn model(&self) -> &Model {
        &self.model
    }

    pub fn heads(&self) -> &Heads {
        &self.drafters.heads
    }

    pub fn draft_model(&self) -> &DraftModelState {
        &self.draft_model
    }

    pub fn precision(&self) -> Precision {
        self.precision
    }

    pub fn processor(&self) -> &Processor {
        &self.processor
    }

    /// The most tokens that a prompt and its reply may have together.
    pub fn context(&self) -> usize {
        self.plan.context
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn device(&self) -> String {
        self.model.describe_devices()
    }

    pub fn parts(&mut self) -> Parts<'_> {
        Parts {
            model: &mut self.model,
            heads: &mut self.drafters.heads,
            tokenizer: &self.tokenizer,
            plan: &self.plan,
        }
    }

    pub fn heads_loader(&self) -> Loader<'_> {
        Loader { identity: &self.identity, model: &self.model, precision: self.precision }
    }
}
