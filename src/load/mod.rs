//! From a model's name to the model, its tokenizer and its drafters, each on its device.

mod draft_model;
pub mod fit;
mod gpu;
mod options;
mod origins;

use std::path::PathBuf;
use std::sync::Arc;

use self::draft_model::DraftModelChoice;
pub use self::draft_model::DraftModelState;
use self::fit::plan_that_fits;
pub use self::gpu::Fallback;
pub use self::options::{DEFAULT_CONTEXT, LoadOptions, MOST_THREADS};
use crate::base::error::{Error, Result};
use crate::base::hardware::describe_size;
use crate::base::watch::{Unit, Watch};
use crate::device::{DeviceChoice, GpuSearch, Processor};
use crate::draft::Drafters;
use crate::draft::store::{HeadsSet, Identity, Loader};
use crate::hub::{Hub, ollama_template};
use crate::model::blueprint::Blueprint;
use crate::model::placement::{Plan, SPARE_POSITIONS};
use crate::model::{Devices, Model, Reference, fingerprint, quantised_copy};
use crate::text::Tokenizer;
use crate::text::sources::in_place_of_ollamas;
use crate::weights::checkpoint::Checkpoint;
use crate::weights::precision::Precision;

pub struct Loaded {
    pub identity: Identity,
    /// The model's folder or GGUF file.
    pub path: PathBuf,
    pub tokenizer: Arc<Tokenizer>,
    pub model: Model,
    pub drafters: Drafters,
    pub draft_model: DraftModelState,
    pub precision: Precision,
    /// The type that most of the weights are held in, such as BF16 or Q4.
    pub weights_type: String,
    /// As [`fingerprint::of_files`] gives it, of the weights and of this program with its kernels.
    pub files_stamp: Vec<u8>,
    pub processor: Processor,
    pub plan: Plan,
    /// What the user should know of how it went.
    pub notes: Vec<String>,
    /// Present while the model is on a GPU that the user did not demand.
    pub fallback: Option<Fallback>,
}

/// All that is decided before any weights are read.
struct Decisions {
    checkpoint: Checkpoint,
    identity: Identity,
    blueprint: Blueprint,
    heads: HeadsSet,
    draft_model: DraftModelChoice,
    plan: Plan,
    devices: Devices,
    processor: Processor,
    notes: Vec<String>,
}

pub fn load(options: &LoadOptions, hub: &Hub, watch: &Watch) -> Result<Loaded> {
    let attempt = |options| Decisions::new(options, hub, watch)?.carry_out(options, hub, watch);
    match (attempt(options), &Fallback::new(options, hub)) {
        (Err(Error::Gpu(problem)), Some(fallback)) => {
            let mut loaded = attempt(&fallback.options)?;
            loaded.notes.push(gpu::note_of_fallback(&problem));
            Ok(loaded)
        }
        (loaded, fallback) => loaded.map(|loaded| Loaded {
            fallback: fallback.clone().filter(|_| loaded.model.uses_gpu()),
            ..loaded
        }),
    }
}

impl Decisions {
    fn new(options: &LoadOptions, hub: &Hub, watch: &Watch) -> Result<Self> {
        let processor = options.processor()?;
        // A GPU that was asked for and is not there should fail before a long download.
        if options.device == DeviceChoice::GPU {
            options.device.find_gpu(None, &processor)?;
        }
        let location = options.location()?;
        let checkpoint = Checkpoint::open(&hub.model(&location, watch)?)?;
        let config = &checkpoint.config;
        let identity = Identity::of(&location, &checkpoint)?;
        let blueprint = Blueprint::new(config, &checkpoint.headers, options.precision)?;
        let mut notes = Vec::new();
        let heads = match options.heads_at_hand(config, &identity, hub)? {
            Some(set) => set,
            None => options.fetch_heads(&identity, hub, watch, &mut notes)?,
        };

        if let (HeadsSet::Makers { path, .. }, Some(_)) = (&heads, &options.heads) {
            identity.open_makers_heads(path, config)?;
        }

        let mut draft_model = options.choose_draft_model(&blueprint, hub, watch)?;
        let gpu = options.device.find_gpu(Some(config), &processor)?;
        let plan_with = |draft_model: &DraftModelChoice| {
            let heads_bytes = |precision| {
                heads.bytes(config, &identity.fingerprint, precision, options.context_for(config)?)
            };
            let draft_bytes =
                draft_model.files().map(|files| files.bytes(options.device.host_footprint()));
            plan_that_fits(
                options,
                &checkpoint,
                options.room(&gpu),
                &heads_bytes,
                draft_bytes.transpose()?.unwrap_or_default(),
            )
        };
        if matches!(draft_model, DraftModelChoice::Automatic(_)) && plan_with(&draft_model).is_err()
        {
            draft_model =
                DraftModelChoice::Missing(Error::Request("there is no memory left for it.".into()));
        }
        let plan = plan_with(&draft_model)?;
        if options.device == DeviceChoice::GPU && plan.gpu_layers == 0 {
            let budget = describe_size(plan.vram_budget());
            return Err(Error::Gpu(format!(
                "no layer fits in the GPU's budget of {budget}. Free its memory, or use a smaller context or precision"
            )));
        }
        match &gpu {
            GpuSearch::Unusable(why) => notes.push(gpu::note_of_fallback(why)),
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
        Ok(Self {
            checkpoint,
            identity,
            blueprint,
            heads,
            draft_model,
            plan,
            devices,
            processor,
            notes,
        })
    }

    fn carry_out(mut self, options: &LoadOptions, hub: &Hub, watch: &Watch) -> Result<Loaded> {
        let from_ollama = || in_place_of_ollamas(&ollama_template(&self.checkpoint.path)?);
        let tokenizer = Arc::new(Tokenizer::load_with(&self.checkpoint, from_ollama)?);
        let mut files_stamp = fingerprint::of_files(self.checkpoint.shard_paths())?;
        // A program that cannot be told from another build gets a stamp that never comes again.
        let program =
            std::env::current_exe().ok().and_then(|own| fingerprint::of_files([own]).ok());
        files_stamp.extend(program.unwrap_or_else(|| fastrand::u64(..).to_le_bytes().into()));
        let weights_type = options.precision.label(self.checkpoint.headers.tensors.main_type());
        // Of the precisions, only q4 takes longer to make than to read.
        if options.precision == Precision::Q4 {
            self.attach_quantised_copy(hub, watch)?;
        }
        let model = self.load_model(options, hub, watch)?;
        let Self {
            checkpoint, identity, heads, draft_model, plan, devices, processor, notes, ..
        } = self;
        let mut loaded = Loaded {
            identity,
            path: checkpoint.path,
            tokenizer,
            model,
            drafters: Drafters::default(),
            draft_model: DraftModelState::None,
            precision: options.precision,
            weights_type,
            files_stamp,
            processor,
            plan,
            notes,
            fallback: None,
        };
        match loaded.use_heads(&heads) {
            // Nobody asked for these by name, so the model must not depend on them.
            Err(error @ (Error::File { .. } | Error::Remedied { .. }))
                if options.heads.is_none() && matches!(heads, HeadsSet::Makers { .. }) =>
            {
                loaded.notes.push(format!("Going on without the makers' heads: {error}"));
            }
            outcome => outcome?,
        }
        loaded.use_draft_model(draft_model, &devices, watch).map(|()| loaded)
    }

    fn attach_quantised_copy(&mut self, hub: &Hub, watch: &Watch) -> Result<()> {
        let Self { checkpoint, identity, blueprint, processor, notes, .. } = self;
        let Some(folder) = hub.cache_home.as_ref().map(|home| home.join(quantised_copy::FOLDER))
        else {
            return Ok(());
        };
        match quantised_copy::attach(
            checkpoint,
            &identity.variant,
            blueprint,
            &folder,
            processor,
            watch,
        ) {
            Ok(()) => {}
            Err(Error::Cancelled) => return Err(Error::Cancelled),
            Err(error) => notes.push(format!("The model is quantised at each launch: {error}")),
        }
        Ok(())
    }

    fn load_model(&self, options: &LoadOptions, hub: &Hub, watch: &Watch) -> Result<Model> {
        let Self { checkpoint, identity, blueprint, plan, devices, processor, .. } = self;
        let reference = Reference { checkpoint, blueprint, processor };
        if let Some((gpu, _)) = &devices.gpu {
            // Timing a layer also has the driver compile the kernels, before the long load.
            watch.report("Compiling the GPU's kernels", 0, 0, Unit::Steps)?;
            gpu::expect_faster(gpu, &reference, options.device)?;
        }
        let mut model =
            Model::load(checkpoint, blueprint, devices, plan.context + SPARE_POSITIONS, watch)?;
        if model.uses_gpu() {
            gpu::verify_once(&mut model, identity, &reference, hub.data_home.as_deref(), watch)?;
        }
        Ok(model)
    }
}

impl Loaded {
    pub fn use_heads(&mut self, set: &HeadsSet) -> Result<()> {
        let loader =
            Loader { identity: &self.identity, model: &self.model, precision: self.precision };
        self.drafters.heads = loader.load(set)?;
        Ok(())
    }

    /// A model still runs if only the automatic draft model cannot be had.
    fn use_draft_model(
        &mut self,
        choice: DraftModelChoice,
        devices: &Devices,
        watch: &Watch,
    ) -> Result<()> {
        let is_named = matches!(choice, DraftModelChoice::Named(_));
        let loaded = match choice {
            DraftModelChoice::None => return Ok(()),
            DraftModelChoice::Offered => {
                self.draft_model = DraftModelState::Offered;
                return Ok(());
            }
            DraftModelChoice::Missing(error) => Err(error),
            DraftModelChoice::Named(files) | DraftModelChoice::Automatic(files) => files
                .load(devices, &self.tokenizer, watch)
                .map(|drafter| (drafter, files.name().to_owned())),
        };
        match loaded {
            Ok((drafter, name)) => {
                self.drafters.add(drafter);
                self.draft_model = DraftModelState::Loaded { name, is_named };
            }
            Err(error) if is_named || matches!(error, Error::Cancelled | Error::Gpu(_)) => {
                return Err(error);
            }
            Err(error) => self.notes.push(format!("Going on without the draft model: {error}")),
        }
        Ok(())
    }
}
