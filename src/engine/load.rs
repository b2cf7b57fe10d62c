//! From a model's name to an engine.

use std::path::Path;
use std::sync::Arc;

use super::costs::LearnedCosts;
use super::draft_model::DraftModelChoice;
use super::fit::plan_that_fits;
use super::gpu::{self, Fallback};
use super::{DraftModelState, Engine, LoadOptions};
use crate::base::error::{Error, Result};
use crate::base::hardware::describe_size;
use crate::base::watch::{Unit, Watch};
use crate::device::{DeviceChoice, GpuSearch};
use crate::draft::Drafters;
use crate::draft::calibration::Calibration;
use crate::draft::store::{HeadsSet, Identity};
use crate::hub::{Hub, ollama_template};
use crate::model::blueprint::Blueprint;
use crate::model::placement::SPARE_POSITIONS;
use crate::model::{Devices, Model, Reference, quantised_copy};
use crate::text::Tokenizer;
use crate::text::sources::in_place_of_ollamas;
use crate::weights::checkpoint::Checkpoint;
use crate::weights::precision::Precision;

impl Engine {
    pub fn load(options: &LoadOptions, hub: &Hub, watch: &Watch) -> Result<Self> {
        match (Self::load_as_planned(options, hub, watch), Fallback::new(options, hub)) {
            (Err(Error::Gpu(problem)), Some(fallback)) => {
                let mut engine = Self::load_as_planned(&fallback.options, hub, watch)?;
                engine.load_notes.push(gpu::note_of_fallback(&problem));
                Ok(engine)
            }
            (loaded, fallback) => loaded.map(|engine| Self {
                fallback: fallback.filter(|_| engine.model.uses_gpu()),
                ..engine
            }),
        }
    }

    fn load_as_planned(options: &LoadOptions, hub: &Hub, watch: &Watch) -> Result<Self> {
        let processor = options.processor()?;
        // A GPU that was asked for and is not there should fail before a long download.
        if options.device == DeviceChoice::GPU {
            options.device.find_gpu(None, &processor)?;
        }
        let location = options.location()?;
        let mut checkpoint = Checkpoint::open(&hub.model(&location, watch)?)?;
        let config = &checkpoint.config;
        let identity = Identity::of(&location, &checkpoint)?;
        let blueprint = Blueprint::new(config, &checkpoint.headers, options.precision)?;
        let mut notes = Vec::new();
        let heads = match options.heads_at_hand(config, &identity, hub)? {
            Some(set) => set,
            None => options.fetch_heads(&identity, hub, watch, &mut notes)?,
        };

        let mut draft_model = options.choose_draft_model(&blueprint, hub, watch)?;
        let gpu = options.device.find_gpu(Some(config), &processor)?;
        let plan_with = |draft_model: &DraftModelChoice| {
            let heads_bytes = |precision| heads.bytes(config, &identity.fingerprint, precision);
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
        let from_ollama = || in_place_of_ollamas(&ollama_template(&checkpoint.path)?);
        let tokenizer = Arc::new(Tokenizer::load_with(&checkpoint, from_ollama)?);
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
        // Of the precisions, only q4 takes longer to make than to read.
        if let Some(home) = hub.cache_home.as_ref().filter(|_| options.precision == Precision::Q4) {
            let (variant, folder) = (&identity.variant, home.join("quantised"));
            let attached = quantised_copy::attach(
                &mut checkpoint,
                variant,
                &blueprint,
                &folder,
                &processor,
                watch,
            );
            match attached {
                Ok(()) => {}
                Err(Error::Cancelled) => return Err(Error::Cancelled),
                Err(error) => notes.push(format!("The model is quantised at each launch: {error}")),
            }
        }
        let reference =
            Reference { checkpoint: &checkpoint, blueprint: &blueprint, processor: &processor };
        if let Some((gpu, _)) = &devices.gpu {
            // Timing a layer also has the driver compile the kernels, before the long load.
            watch.report("Compiling the GPU's kernels", 0, 0, Unit::Steps)?;
            gpu::expect_faster(gpu, &reference, options.device)?;
        }
        let mut model =
            Model::load(&checkpoint, &blueprint, &devices, plan.context + SPARE_POSITIONS, watch)?;
        if model.uses_gpu() {
            gpu::verify_once(&mut model, &identity, &reference, hub.data_home.as_deref(), watch)?;
        }
        let mut engine = Self {
            costs: LearnedCosts::of(&model, &plan),
            identity,
            path: checkpoint.path.clone(),
            tokenizer,
            model,
            drafters: Drafters::default(),
            draft_model: DraftModelState::None,
            precision: options.precision,
            processor,
            plan,
            load_notes: notes,
            fallback: None,
        };
        engine.use_heads(&heads)?;
        engine.use_draft_model(draft_model, &devices, watch).map(|()| engine)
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
            Err(error) => {
                self.load_notes.push(format!("Going on without the draft model: {error}"))
            }
        }
        Ok(())
    }

    pub fn use_heads(&mut self, set: &HeadsSet) -> Result<()> {
        self.drafters.heads = self.heads_loader().load(set)?;
        Ok(())
    }

    /// The folder of the quick heads, if they are the set in use and have yet to be made.
    pub fn missing_quick_heads(&self) -> Option<&Path> {
        match self.heads().set() {
            HeadsSet::Quick(folder) if self.heads().depths().is_empty() => Some(folder),
            _ => None,
        }
    }

    /// Replaces the heads' thresholds.
    pub fn use_calibration(&mut self, calibration: Calibration) {
        self.drafters.heads.set_calibration(calibration);
    }

    pub fn add_note(&mut self, note: String) {
        if !self.load_notes.contains(&note) {
            self.load_notes.push(note);
        }
    }

    /// What the user should know about how the model was loaded.
    pub fn notes(&self) -> Vec<String> {
        let has_heads = !self.heads().depths().is_empty();
        let notes = [
            (
                self.draft_model == DraftModelState::Offered,
                "A small draft model would make this model much faster. It is a download of 269 MB.",
            ),
            (
                self.missing_quick_heads().is_some() && self.draft_model == DraftModelState::None,
                "Only lookup drafts for this model. Heads that you train for it would make it faster.",
            ),
            (
                has_heads && self.heads().calibration().levels.is_empty(),
                "These heads have no calibration, so accuracy levels are off and Auto is used.",
            ),
            (
                self.heads().have_automatic_shortlist()
                    && !self.heads().calibration().levels.is_empty(),
                "These heads draft from an automatic shortlist, on which their accuracy levels are \
                 approximate. `dssd calibrate --shortlist` makes them exact.",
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
