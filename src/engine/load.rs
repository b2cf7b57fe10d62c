//! From a model's name to an engine.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Engine;
use crate::backend::cpu::{CpuBackend, Processor};
use crate::decode::MAX_ROUND;
use crate::draft::{Heads, Identity, bundled};
use crate::error::{Error, Result, refuse};
use crate::format::config::Config;
use crate::format::weights::WeightFiles;
use crate::hardware;
use crate::hub::catalogue::{self, KnownHeads};
use crate::hub::{Hub, Location, holds_heads};
use crate::model::{Model, fingerprint};
use crate::text::Tokenizer;
use crate::watch::Watch;

/// A model's own maximum can mean a cache of many gigabytes.
const DEFAULT_CONTEXT: usize = 8192;
pub const MOST_THREADS: usize = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Device {
    #[default]
    Auto,
    Cpu,
    Cuda,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Precision {
    #[default]
    Native,
    Q8,
    Q4,
}

/// The window saves these, but not the two that only flags can set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LoadOptions {
    /// A catalogue name, a Hub id or a folder.
    pub model: String,
    /// A folder, a Hub id or `none`. Unset means the heads known for the model.
    #[serde(skip)]
    pub heads: Option<String>,
    pub device: Device,
    pub precision: Precision,
    pub threads: Option<usize>,
    #[serde(skip)]
    pub context: Option<usize>,
}

impl Default for LoadOptions {
    fn default() -> Self {
        Self {
            model: catalogue::DEFAULT_MODEL.to_owned(),
            heads: None,
            device: Device::Auto,
            precision: Precision::Native,
            threads: None,
            context: None,
        }
    }
}

/// Where `dssd train` leaves a model's heads, to be found again without a flag.
pub fn trained_heads_folder(fingerprint: &str) -> Option<PathBuf> {
    let home = std::env::var_os("DSSD_HOME").filter(|home| !home.is_empty()).map(PathBuf::from);
    Some(home.or_else(|| Some(dirs::data_dir()?.join("dssd")))?.join("heads").join(fingerprint))
}

impl Engine {
    pub fn load(options: &LoadOptions, hub: &Hub, watch: &Watch) -> Result<Self> {
        options.check()?;
        let entry = catalogue::find(&options.model).filter(|_| !Path::new(&options.model).is_dir());
        let location = Location::parse(entry.map_or(&options.model, |entry| entry.repo))?;
        let folder = hub.model(&location, watch)?;
        let config = Config::read(&folder)?;
        let files = WeightFiles::open(&folder)?;
        let context = options.context_for(&config)?;
        check_memory(&files)?;

        let identity = Identity {
            from_hub: matches!(location, Location::Repo(_)),
            name: match location {
                Location::Repo(repo) => repo,
                Location::Folder(path) => {
                    let path = path.canonicalize().unwrap_or(path);
                    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
                }
            },
            fingerprint: fingerprint(&config, &files)?,
        };
        let tokenizer = Tokenizer::load(&folder, &config)?;
        let processor = Processor::new(options.threads.unwrap_or_else(hardware::usable_cores))?;
        let backend = CpuBackend::load(&config, &files, &processor, watch)?;
        let mut engine = Self {
            identity,
            folder,
            tokenizer,
            // Measuring costs takes a round's worth of positions past the reply's own.
            model: Model::new(config, Box::new(backend), context + MAX_ROUND)?,
            heads: Heads::default(),
            heads_folder: None,
            processor,
            context,
            notes: Vec::new(),
            costs: Default::default(),
        };
        match options.heads.as_deref() {
            Some("none") => {}
            Some(name) => engine.use_heads(&hub.heads(&Location::parse(name)?, watch)?)?,
            None => engine.use_known_heads(entry.map(|entry| &entry.heads), hub, watch)?,
        }
        if engine.tokenizer.template().is_none() {
            engine.notes.push(
                "Completion mode: this model has no chat template, so it continues the text."
                    .into(),
            );
        }
        Ok(engine)
    }

    fn use_heads(&mut self, folder: &Path) -> Result<()> {
        self.heads = Heads::load(folder, &self.identity, &self.model, &self.processor)?;
        self.heads_folder = Some(folder.to_owned());
        if self.heads.calibration.levels.is_empty() {
            let note =
                "These heads have no calibration, so accuracy levels are off and Auto is used.";
            self.notes.push(note.into());
        }
        if self.heads.read_whole_vocabulary() {
            let note = "These heads score the whole vocabulary, which can cost more than it saves. \
                        `dssd calibrate --shortlist` makes them cheap.";
            self.notes.push(note.into());
        }
        Ok(())
    }

    /// The user's own heads come first, then bundled ones, then published ones.
    fn use_known_heads(
        &mut self,
        known: Option<&KnownHeads>,
        hub: &Hub,
        watch: &Watch,
    ) -> Result<()> {
        let trained = trained_heads_folder(&self.identity.fingerprint);
        if let Some(folder) = trained.filter(|folder| holds_heads(folder)) {
            return self.use_heads(&folder);
        }
        if let Some(file) = bundled::find(&self.identity.fingerprint)? {
            self.heads = Heads::from_compact(&file, &self.identity, &self.model, &self.processor)?;
            return Ok(());
        }
        if let Some(&KnownHeads::Published { folder, repo }) = known {
            if holds_heads(Path::new(folder)) {
                return self.use_heads(Path::new(folder));
            }
            match hub.heads(&Location::Repo(repo.to_owned()), watch) {
                Err(Error::Download(problem)) => {
                    self.notes.push(format!("The published heads are missing: {problem}"))
                }
                fetched => return self.use_heads(&fetched?),
            }
        }
        self.notes.push(
            "This model has no heads, so only lookup drafts. `dssd train` makes some.".into(),
        );
        Ok(())
    }
}

impl LoadOptions {
    fn check(&self) -> Result<()> {
        if self.device == Device::Cuda {
            refuse!("this version of dssd has no CUDA back end. Use --device cpu or auto.");
        }
        if self.precision != Precision::Native {
            refuse!("this version of dssd cannot quantise weights. Use --precision native.");
        }
        if let Some(threads) = self.threads.filter(|threads| !(1..=MOST_THREADS).contains(threads))
        {
            refuse!("{threads} threads is outside 1 to {MOST_THREADS}. Use one for each core.");
        }
        Ok(())
    }

    fn context_for(&self, config: &Config) -> Result<usize> {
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

fn check_memory(files: &WeightFiles) -> Result<()> {
    let [needed, present] =
        [files.total_bytes(), hardware::total_memory()].map(|bytes| bytes as f64 / 1e9);
    if present > 0.0 && needed > present {
        refuse!(
            "the weights need {needed:.1} GB, but this machine has {present:.1} GB. Choose a smaller model."
        );
    }
    Ok(())
}
