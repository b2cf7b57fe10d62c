//! Whether a model fits in memory.

use std::path::Path;

use super::LoadOptions;
use crate::base::error::{Error, Result, refuse};
use crate::base::hardware::{self, describe_size};
use crate::base::remedy::{Remedy, Smaller};
use crate::device::GpuSearch;
use crate::draft::store::{HeadsSet, Identity};
use crate::hub::Hub;
use crate::model::blueprint::Blueprint;
use crate::model::placement::{DraftModelBytes, FreeMemory, Needs, Plan};
use crate::weights::checkpoint::Checkpoint;
use crate::weights::precision::Precision;

/// What loading a model that is on this machine would come to.
pub struct LoadForecast {
    pub file_bytes: u64,
    pub stored_type: String,
    /// For each precision that it can be loaded in.
    pub plans: Vec<(Precision, Plan)>,
    /// Absent if they would have to be downloaded first.
    pub heads: Option<HeadsSet>,
}

impl LoadOptions {
    pub fn room(&self, gpu: &GpuSearch) -> FreeMemory {
        let info = gpu.device().and_then(|gpu| gpu.gpu_info());
        let vram = info.map(|info| info.vram_free_bytes.min(self.vram.unwrap_or(u64::MAX)));
        FreeMemory { ram: self.ram.unwrap_or_else(|| hardware::memory().free), vram }
    }

    /// Takes the loader's own decisions, from the headers of the model at `path`.
    pub fn forecast(&self, path: &Path, room: FreeMemory, hub: &Hub) -> Result<LoadForecast> {
        let checkpoint = Checkpoint::open(path)?;
        let (config, identity) =
            (&checkpoint.config, Identity::of(&self.location()?, &checkpoint)?);
        let (heads, context) =
            (self.heads_at_hand(config, &identity, hub)?, self.context_for(config)?);
        let stored_type = checkpoint.headers.tensors.main_type().to_owned();
        // The automatic draft model gives way where there is no room for it, so it is left out.
        let plan_at = |&precision: &Precision| {
            let bytes = heads.as_ref().map_or(Ok(0), |own| {
                own.bytes(config, &identity.fingerprint, precision, context)
            })?;
            let blueprint = Blueprint::new(config, &checkpoint.headers, precision)?;
            let needs = Needs::new(config, &blueprint, self.device.host_footprint(), bytes);
            Ok((precision, needs.plan(context, room)))
        };
        let plans =
            Precision::choices_for(&stored_type).iter().map(plan_at).collect::<Result<_>>()?;
        Ok(LoadForecast {
            file_bytes: checkpoint.headers.tensors.total_bytes(),
            stored_type,
            plans,
            heads,
        })
    }

    /// Downloads the model and refuses it as loading would, but takes no memory for its weights.
    pub fn check(
        &self,
        room: FreeMemory,
        hub: &Hub,
        watch: &crate::base::watch::Watch,
    ) -> Result<()> {
        let checkpoint = Checkpoint::open(&hub.model(&self.location()?, watch)?)?;
        crate::text::Tokenizer::load(&checkpoint)?;
        plan_that_fits(self, &checkpoint, room, &|_| Ok(0), DraftModelBytes::default()).map(drop)
    }
}

/// Refuses a model that does not fit, with the precision or the context that would.
pub fn plan_that_fits(
    options: &LoadOptions,
    checkpoint: &Checkpoint,
    room: FreeMemory,
    heads_bytes: &dyn Fn(Precision) -> Result<u64>,
    draft_model: DraftModelBytes,
) -> Result<Plan> {
    let (config, context) = (&checkpoint.config, options.context_for(&checkpoint.config)?);
    let needs = |precision| {
        let blueprint = Blueprint::new(config, &checkpoint.headers, precision)?;
        let mut needs = Needs::new(
            config,
            &blueprint,
            options.device.host_footprint(),
            heads_bytes(precision)?,
        );
        needs.draft_model = draft_model;
        Ok::<_, Error>(needs)
    };
    let plan = needs(options.precision)?.plan(context, room);
    if plan.fits {
        return Ok(plan);
    }
    let shorter = |precision| Ok::<_, Error>(needs(precision)?.context_that_fits(context, room));
    let smaller = |precision, context| Smaller { precision, context };
    let mut ways: Vec<Smaller> =
        shorter(options.precision)?.map(|tokens| smaller(None, Some(tokens))).into_iter().collect();
    if needs(Precision::Q8)?.plan(context, room).fits {
        ways.push(smaller(Some("q8"), None));
    } else if needs(Precision::Q4)?.plan(context, room).fits {
        ways.push(smaller(Some("q4"), None));
    } else if ways.is_empty() {
        ways.extend(shorter(Precision::Q4)?.map(|tokens| smaller(Some("q4"), Some(tokens))));
    }
    let [needed, free] = [plan.ram_bytes, room.ram].map(describe_size);
    let problem = format!(
        "this model needs {needed} of memory with a context of {context}, and {free} is free."
    );
    if ways.is_empty() {
        refuse!(Remedy::FreeMemory => "{problem}");
    }
    refuse!(Remedy::Shrink(ways) => "{problem}")
}
