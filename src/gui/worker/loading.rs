//! Which model is loaded, and changing it.

use std::path::PathBuf;
use std::sync::Arc;

use super::model_list::Capacity;
use super::{HeadsChoice, ModelInfo, Reporter, Update, heads_list};
use crate::base::error::{Error, Result, refuse};
use crate::base::hardware;
use crate::base::watch::Watch;
use crate::draft::store::HeadsStore;
use crate::engine::Engine;
use crate::engine::prompt_cache::PromptCache;
use crate::gui::reply::Author;
use crate::hub::Hub;
use crate::hub::Location;
use crate::load::LoadOptions;
use crate::train::forecast;

pub struct EngineSlot {
    pub hub: Hub,
    pub prompt_cache: Arc<PromptCache>,
    loaded: Option<Loaded>,
    capacity: Option<Capacity>,
}

pub struct Loaded {
    pub options: LoadOptions,
    pub engine: Engine,
    /// Listing them reads their files, so it is done only when they may have changed.
    heads: Vec<HeadsChoice>,
}

impl EngineSlot {
    pub fn new(hub: Hub, prompt_cache: Arc<PromptCache>) -> Self {
        Self { hub, prompt_cache, loaded: None, capacity: None }
    }

    pub fn loaded(&mut self) -> Option<&mut Loaded> {
        self.loaded.as_mut()
    }

    pub fn unload(&mut self) {
        self.loaded = None;
    }

    /// Loads the model unless it is loaded already.
    pub fn require(&mut self, options: &LoadOptions, reporter: &Reporter) -> Result<&mut Loaded> {
        let loaded = match self.loaded.take_if(|loaded| loaded.options == *options) {
            Some(loaded) => loaded,
            None => self.load(options, reporter)?,
        };
        reporter.send(Update::Model(Some(Box::new(loaded.describe(&self.hub)))));
        Ok(self.loaded.insert(loaded))
    }

    /// The old model goes only once the new one has passed its checks. It still goes before the new
    /// one is read, so that the two never need room together, and it comes back if that fails.
    fn load(&mut self, options: &LoadOptions, reporter: &Reporter) -> Result<Loaded> {
        self.prompt_cache.free_memory();
        if let Some(old) = &self.loaded {
            let mut room = old.engine.plan().room;
            room.ram = self.free_ram();
            options.check(room, &self.hub, &reporter.watch)?;
        }
        let old_options = self.loaded.take().map(|old| old.options);
        reporter.send(Update::Model(None));
        let load = |options: LoadOptions| {
            Engine::load(&options, &self.hub, &reporter.watch)
                .map(|engine| Loaded::new(options, engine, &self.hub))
        };
        let outcome = load(options.clone());
        if outcome.as_ref().is_err_and(|error| !matches!(error, Error::Cancelled)) {
            self.loaded = old_options.and_then(|options| load(options).ok());
        }
        outcome
    }

    /// What the loaded model holds counts as free, since another would take its place.
    pub fn free_ram(&self) -> u64 {
        if let Some(stated) = self.loaded.as_ref().and_then(|loaded| loaded.options.ram) {
            return stated;
        }
        let before_loading = self.loaded.as_ref().map_or(0, |loaded| loaded.engine.plan().room.ram);
        hardware::memory().free.max(before_loading)
    }

    pub fn capacity(&mut self, options: &LoadOptions) -> Capacity {
        let ram = options.ram.unwrap_or_else(|| self.free_ram());
        if let Some(known) = &mut self.capacity {
            known.measure_again(options);
        }
        let capacity = self.capacity.get_or_insert_with(|| Capacity::survey(options));
        capacity.room.ram = ram;
        *capacity
    }

    /// Brings their list up to date, after a job that made or chose heads.
    pub fn list_heads(&mut self) {
        if let Some(loaded) = &mut self.loaded {
            loaded.list_heads(&self.hub);
        }
    }

    pub fn announce(&self, reporter: &Reporter) {
        let info = self.loaded.as_ref().map(|loaded| Box::new(loaded.describe(&self.hub)));
        reporter.send(Update::Model(info));
    }
}

/// Where the window trains. The heads themselves end in the store.
pub fn training_folder(store: &HeadsStore) -> PathBuf {
    store.folder().join("training")
}

pub fn author_of(engine: &Engine) -> Author {
    Author {
        model: engine.identity().name.clone(),
        fingerprint: engine.identity().fingerprint.clone(),
        precision: Some(engine.weights_type().to_owned()),
        layers: engine.model().layers(),
        head_depths: engine.heads().depths().to_vec(),
    }
}

impl Loaded {
    fn new(options: LoadOptions, engine: Engine, hub: &Hub) -> Self {
        let mut loaded = Self { options, engine, heads: Vec::new() };
        loaded.list_heads(hub);
        loaded
    }

    fn list_heads(&mut self, hub: &Hub) {
        self.heads = heads_list::choices(self.heads_store(hub).ok().as_ref(), &self.engine);
    }

    pub fn heads_store(&self, hub: &Hub) -> Result<HeadsStore> {
        match self.options.heads_store(self.engine.identity(), hub) {
            Some(store) => Ok(store),
            None => refuse!("there is no home folder to keep heads in. Set DSSD_HOME to one."),
        }
    }

    /// Loads a set from the store and makes it the default, so that the options need name none. Makers'
    /// heads that are on offer are downloaded first.
    pub fn use_heads(&mut self, id: &str, hub: &Hub, watch: &Watch) -> Result<()> {
        for offer in self.heads_store(hub)?.offers().iter().filter(|own| own.format.id() == id) {
            hub.heads(&Location::Repo(offer.repo.into()), watch)?;
        }
        let store = self.heads_store(hub)?;
        self.engine.use_heads(&store.choose(id)?)?;
        self.options.heads = None;
        Ok(())
    }

    fn describe(&self, hub: &Hub) -> ModelInfo {
        let Self { options, engine, heads } = self;
        let store = self.heads_store(hub).ok();
        ModelInfo {
            options: options.clone(),
            author: author_of(engine),
            device: engine.device(),
            encoder: engine.encoder(),
            context: engine.context(),
            most_context: engine.model().config().max_positions,
            can_think: engine.encoder().can_think(),
            heads: heads.clone(),
            heads_on_offer: store.as_ref().map(HeadsStore::offers).unwrap_or_default(),
            heads_in_use: engine.heads().set().clone(),
            lacks_quick_heads: engine.missing_quick_heads().is_some(),
            draft_model: engine.draft_model().clone(),
            heads_score_all_tokens: engine.heads().read_whole_vocabulary(),
            calibration: engine.heads().calibration().clone(),
            can_resume_training: store
                .is_some_and(|store| forecast::can_resume(&training_folder(&store))),
            notes: engine.notes(),
        }
    }
}
