//! What to load, and how.

use serde::{Deserialize, Serialize};

use crate::base::error::{Result, refuse};
use crate::base::hardware;
use crate::device::{DeviceChoice, Processor};
use crate::hub::catalogue;
use crate::weights::config::Config;
use crate::weights::precision::Precision;

/// A model's own maximum can mean a cache of many gigabytes.
pub const DEFAULT_CONTEXT: usize = 8192;
pub const MOST_THREADS: usize = 1024;

/// The window saves these, but not those that hold for one model only.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LoadOptions {
    /// A catalogue name, a Hub id, `HUB_ID:Q4_K_M`, a folder or a GGUF file.
    pub model: String,
    /// A folder, a Hub id, `own:8,16` or `none`. Unset means the heads known for the model.
    #[serde(skip)]
    pub heads: Option<String>,
    /// A model as `model` names one, `none` or `auto`. Unset means `auto`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub draft_model: Option<String>,
    pub device: DeviceChoice,
    pub precision: Precision,
    pub threads: Option<usize>,
    #[serde(skip)]
    pub context: Option<usize>,
    /// Plan for no more free VRAM than this.
    #[serde(skip)]
    pub vram: Option<u64>,
    /// Take this much RAM to be free, whatever the system reports.
    #[serde(skip)]
    pub ram: Option<u64>,
}

impl Default for LoadOptions {
    fn default() -> Self {
        Self {
            model: catalogue::DEFAULT_MODEL.to_owned(),
            heads: None,
            draft_model: None,
            device: DeviceChoice::Auto,
            precision: Precision::Native,
            threads: None,
            context: None,
            vram: None,
            ram: None,
        }
    }
}

impl LoadOptions {
    pub fn processor(&self) -> Result<Processor> {
        let threads = self.threads.unwrap_or_else(hardware::usable_cores);
        if !(1..=MOST_THREADS).contains(&threads) {
            refuse!("{threads} threads is outside 1 to {MOST_THREADS}. Use one for each core.");
        }
        Processor::new(threads)
    }

    pub fn context_for(&self, config: &Config) -> Result<usize> {
        let most = config.max_positions;
        match self.context {
            None => Ok(most.min(DEFAULT_CONTEXT)),
            Some(context) if (2..=most).contains(&context) => Ok(context),
            Some(context) => refuse!(
                "a context of {context} tokens is outside this model's range. Use 2 to {most}."
            ),
        }
    }
}
