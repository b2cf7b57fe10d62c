//! From a model's name to an engine.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Engine, LoadOptions};
use crate::base::error::{Error, Result, refuse};
use crate::base::hardware::{self, describe_size};
use crate::base::remedy::Remedy;
use crate::base::remedy::Smaller;
use crate::base::watch::Watch;
use crate::device::{DeviceChoice, GpuSearch};
use crate::draft::calibration::Calibration;
use crate::draft::store::{Identity, Origin};
use crate::draft::{Drafters, bundled};
use crate::hub::catalogue::{self, KnownHeads};
use crate::hub::{Hub, Location, holds_heads};
use crate::model::blueprint::Blueprint;
use crate::model::placement::{Needs, Plan, Room, SPARE_POSITIONS};
use crate::model::{Devices, Model, fingerprint};
use crate::text::Tokenizer;
use crate::weights::checkpoint::Checkpoint;
use crate::weights::config::Config;
use crate::weights::precision::Precision;

/// Folders of [`data_home`], in which a model's heads stand under its fingerprint, to be found again
/// without a flag.
pub const TRAINED_HEADS: &str = "heads";
pub const SHORTLISTED_HEADS: &str = "shortlisted";

/// `$DSSD_HOME`, or else the platform's data folder.
pub fn data_home() -> Option<PathBuf> {
    let home = std::env::var_os("DSSD_HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
    home.or_else(|| Some(dirs::data_dir()?.join("dssd")))
}

impl Engine {
    pub fn load(options: &LoadOptions, hub: &Hub, watch: &Watch) -> Result<Self> {
        let processor = options.processor()?;
        // A GPU that was asked for and is not there should fail before a long download.
        if options.device == DeviceChoice::GPU {
            options.device.find_gpu(None, &processor)?;
        }
        let location = options.location()?;
        let checkpoint = Checkpoint::open(&hub.model(&location, watch)?)?;
        let config = &checkpoint.config;
        let identity = Identity {
            name: location.name(),
            from_hub: matches!(location, Location::Repo(_)),
            fingerprint: fingerprint(&checkpoint)?,
        };
        let blueprint = Blueprint::new(config, &checkpoint.headers, options.precision)?;
        let mut notes = Vec::new();
        let heads_origin = match options.heads_at_hand(config, &identity.fingerprint, hub)? {
            Some(origin) => origin,
            None => options.fetch_heads(hub, watch, &mut notes)?,
        };

        let gpu = options.device.find_gpu(Some(config), &processor)?;
        let plan = plan_that_fits(options, &checkpoint, options.room(&gpu), &|precision| {
            heads_origin.bytes(config, &identity.fingerprint, precision)
        })?;
        if options.device == DeviceChoice::GPU && plan.gpu_layers == 0 {
            let budget = describe_size(plan.vram_budget());
            return Err(Error::Gpu(format!(
                "no layer fits in the GPU's budget of {budget}. Free its memory, or use a smaller context or precision"
            )));
        }
        let tokenizer = Arc::new(Tokenizer::load(&checkpoint)?);
        match &gpu {
            GpuSearch::Unusable(why) => notes.push(format!("The GPU is not used: {why}.")),
            GpuSearch::Found(_) if !plan.fully_offloaded => notes.push(plan.reason.clone()),
            _ => {}
        }
        let devices = Devices {
            host: options.device.host(&processor)?,
            gpu: gpu
                .device()
                .filter(|_| plan.gpu_layers > 0)
                .map(|gpu| (Arc::clone(gpu), plan.gpu_layers)),
        };
        let mut engine = Self {
            identity,
            path: checkpoint.path.clone(),
            tokenizer,
            model: Model::load(
                &checkpoint,
                &blueprint,
                &devices,
                plan.context + SPARE_POSITIONS,
                watch,
            )?,
            drafters: Drafters::default(),
            heads_origin: Origin::None,
            precision: options.precision,
            processor,

            plan,
            load_notes: notes,
            wants_heads: options.heads.is_none(),
            costs: Default::default(),
        };
        engine.use_heads(heads_origin).map(|()| engine)
    }

    pub fn use_heads(&mut self, origin: Origin) -> Result<()> {
        self.drafters.heads = self.heads_loader().load(&origin)?;
        self.heads_origin = origin;
        Ok(())
    }

    /// Replaces the heads' thresholds.
    pub fn use_calibration(&mut self, calibration: Calibration) {
        self.drafters.heads.set_calibration(calibration);
    }

    /// What the user should know about how the model was loaded.
    pub fn notes(&self) -> Vec<String> {
        let has_heads = !self.heads().depths().is_empty();
        let notes = [
            (
                self.wants_heads && !has_heads,
                "This model has no heads, so only lookup drafts. `dssd train` makes some.",
            ),
            (
                has_heads && self.heads().calibration().levels.is_empty(),
                "These heads have no calibration, so accuracy levels are off and Auto is used.",
            ),
            (
                self.heads().read_whole_vocabulary(),
                "These heads score the whole vocabulary, which can cost more than it saves. \
                 `dssd calibrate --shortlist` makes them cheap.",
            ),
            (
                self.tokenizer.template().is_none(),
                "Completion mode: this model has no chat template, so it continues the text.",
            ),
        ];
        let notes = notes.into_iter().filter(|(holds, _)| *holds).map(|(_, note)| note.into());
        self.load_notes.iter().cloned().chain(notes).collect()
    }
}

/// Refuses a model that does not fit, with the precision or the context that would.
pub(super) fn plan_that_fits(
    options: &LoadOptions,
    checkpoint: &Checkpoint,
    room: Room,
    heads_bytes: &dyn Fn(Precision) -> Result<u64>,
) -> Result<Plan> {
    let (config, context) = (&checkpoint.config, options.context_for(&checkpoint.config)?);
    let needs = |precision| {
        let blueprint = Blueprint::new(config, &checkpoint.headers, precision)?;
        Ok::<_, Error>(Needs::new(
            config,
            &blueprint,
            options.device.host_footprint(),
            heads_bytes(precision)?,
        ))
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
        refuse!("{problem} Choose a smaller model, or free some memory.");
    }
    refuse!(Remedy::Shrink(ways) => "{problem}")
}

impl LoadOptions {
    /// A path that exists wins over a catalogue name.
    pub fn catalogue_entry(&self) -> Option<&'static catalogue::Entry> {
        catalogue::find(&self.model).filter(|_| !Path::new(&self.model).is_dir())
    }

    pub fn location(&self) -> Result<Location> {
        Location::parse(self.catalogue_entry().map_or(&self.model, |entry| entry.repo))
    }

    pub fn room(&self, gpu: &GpuSearch) -> Room {
        let info = gpu.device().and_then(|gpu| gpu.gpu_info());
        let vram = info.map(|info| info.vram_free_bytes.min(self.vram.unwrap_or(u64::MAX)));
        Room { ram: hardware::memory().free, vram }
    }

    /// The heads to use, unless they must be downloaded first. Without `--heads` the user's own
    /// come first, then bundled ones, then published ones.
    pub fn heads_at_hand(
        &self,
        config: &Config,
        fingerprint: &str,
        hub: &Hub,
    ) -> Result<Option<Origin>> {
        let kept = |kind: &str| {
            Some(data_home()?.join(kind).join(fingerprint)).filter(|folder| holds_heads(folder))
        };
        let has_bundled = bundled::size(fingerprint)? > 0;
        let trained =
            kept(TRAINED_HEADS).or_else(|| kept(SHORTLISTED_HEADS).filter(|_| !has_bundled));
        let name = match (
            self.heads.as_deref(),
            trained,
            self.catalogue_entry().map(|entry| &entry.heads),
        ) {
            (Some("none"), ..) => return Ok(Some(Origin::None)),
            (Some(name), ..) => name,
            (None, Some(folder), _) => return Ok(Some(Origin::Folder(folder))),
            _ if has_bundled => return Ok(Some(Origin::Bundled)),
            (.., Some(KnownHeads::Published { folder, .. })) if holds_heads(Path::new(folder)) => {
                folder
            }
            (.., Some(KnownHeads::Published { repo, .. })) => repo,
            _ => return Ok(Some(Origin::None)),
        };
        match Origin::parse_own(name, config).filter(|_| !Path::new(name).is_dir()) {
            Some(own) => own.map(Some),
            None => Ok(hub.cached_heads(&Location::parse(name)?).map(Origin::Folder)),
        }
    }

    /// A model still runs if only its catalogue entry's heads cannot be had.
    fn fetch_heads(&self, hub: &Hub, watch: &Watch, notes: &mut Vec<String>) -> Result<Origin> {
        let fetch = |name: &str| hub.heads(&Location::parse(name)?, watch).map(Origin::Folder);
        match (&self.heads, self.catalogue_entry().map(|entry| &entry.heads)) {
            (Some(name), _) => fetch(name),
            (None, Some(KnownHeads::Published { repo, .. })) => match fetch(repo) {
                Err(Error::Download(problem)) => {
                    notes.push(format!("The published heads are missing: {problem}"));
                    Ok(Origin::None)
                }
                fetched => fetched,
            },
            _ => Ok(Origin::None),
        }
    }
}
