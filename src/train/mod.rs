//! Making heads: the model writes data, heads are fitted to it, and held-out replies calibrate them.

mod adam;
mod adopt;
mod calibrate;
mod collect;
mod data;
mod fit;
mod folder;
pub mod forecast;
pub mod mixer;
mod network;
mod objective;
mod openers;
mod pack;
pub mod quick;
pub mod recalibrate;
mod ridge;
mod store;
mod survey;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;

use self::adopt::Comparison;
pub use self::data::{Coverage, Data};
use self::data::{Gathered, Goal, Purpose};
use self::fit::Fit;
use self::network::Network;
use self::objective::Objective;
use self::store::Store;
use self::survey::Survey;
use crate::base::error::{IoContext, Result, refuse};
use crate::base::output::write_atomically;
use crate::base::watch::{Progress, Unit, Watch};
use crate::draft::Heads;
use crate::draft::calibration::{Calibration, Metric};
use crate::draft::compact;
use crate::draft::compact::file::{Card, CompactFile, CompactWriter, DataCard, HeadCard};
use crate::draft::compact::input_count;
use crate::draft::compact::shortlist::Shortlist;
use crate::draft::store::{HeadsStore, id_of};
use crate::engine::Engine;
use crate::weights::config::Config;

/// Under the output folder. A run that is stopped resumes from it.
const WORK_FOLDER: &str = "dssd-work";
/// Shares of the whole time. With these, fitting sees each token about five times.
const COLLECTING_SHARE: f32 = 0.68;
const CALIBRATION_SHARE: f32 = 0.04;
/// The gain comes from depth 0, so most of the fitting goes there.
const DEEP_HEAD_SHARE: f32 = 0.08;
/// Where the inner heads stand, as shares of the layers.
const EXIT_SHARES: [f32; 3] = [0.5, 0.75, 0.9];

/// A head's cost and size grow with the square of its width, and its agreement barely does.
pub const DEFAULT_WIDTH: usize = 1024;

pub struct Job {
    pub data: Data,
    pub out: PathBuf,
    /// Over all runs into `out`.
    pub time: Duration,
    /// Write this many reply tokens, and give the rest of the time to fitting.
    pub tokens: Option<usize>,
    pub keep_data: bool,
    /// The most that a head's state may be wide.
    pub width: usize,
    /// The new heads are kept here, and become its default if they beat the present one.
    pub store: Option<HeadsStore>,
}

#[derive(Serialize)]
pub struct Trained {
    pub path: PathBuf,
    #[serde(flatten)]
    pub card: Card,
    pub id: String,
    pub is_default: bool,
    /// Absent if the model had no default heads.
    pub comparison: Option<Comparison>,
    pub coverage: Option<Coverage>,
    /// Why the store could not take the heads.
    #[serde(skip)]
    pub store_error: Option<String>,
}

/// A head at depth 0, and one at each of `exit_depths`, so that a hard token gets more looks.
fn plan_heads(config: &Config, exit_depths: &[usize], most_width: usize) -> Vec<HeadCard> {
    let is_narrow = most_width < config.hidden_size;
    let head = |depth: usize| {
        // With a skip around it, a narrow inner head has little to carry.
        let skip = is_narrow && depth > 0;
        let width = if skip { most_width.div_ceil(2) } else { most_width.min(config.hidden_size) };
        let block = width as f32 * if depth == 0 { 1.25 } else { 0.25 };
        HeadCard {
            depth,
            width: is_narrow.then_some(width),
            blocks: vec![(block.ceil() as usize).next_multiple_of(16)],
            skip,
            ..HeadCard::default()
        }
    };
    [0].iter().chain(exit_depths).copied().map(head).collect()
}

/// The inner layers at these shares of a model's depth. A very shallow model has fewer.
fn depths_at(shares: &[f32], config: &Config) -> Vec<usize> {
    let depths = shares.iter().map(|share| (share * config.layers.len() as f32) as usize);
    let mut depths: Vec<usize> = depths.filter(|&depth| depth > 0).collect();
    depths.dedup();
    depths
}

pub fn train(engine: &mut Engine, job: &Job, watch: &Watch) -> Result<Trained> {
    folder::check_for_training(&job.out, &engine.identity().fingerprint, job.store.as_ref())?;
    // Without the present default, the new heads could not be judged against it.
    let present_default = || job.store.as_ref().map(HeadsStore::in_use).transpose();
    present_default()?;
    let (config, work) = (engine.model().config(), job.out.join(WORK_FOLDER));
    let exit_depths =
        data::recorded_depths(&work, config).unwrap_or_else(|| depths_at(&EXIT_SHARES, config));
    let heads = plan_heads(config, &exit_depths, job.width);
    let time = job.time.mul_f32(if job.tokens.is_some() { 0.9 } else { COLLECTING_SHARE });
    let goal = Goal { time, tokens: job.tokens, purpose: Purpose::Training, whole_job: job.time };
    let Gathered { store, coverage } =
        job.data.gather(engine, &exit_depths, &work, &goal, watch)?;
    let [training_tokens, held_out_tokens] =
        [false, true].map(|held_out| store.supervised_tokens(held_out));
    if training_tokens == 0 || held_out_tokens == 0 {
        let reasons: String =
            coverage.iter().flat_map(Coverage::warnings).map(|line| format!(" {line}")).collect();
        drop(store);
        // Nothing of worth was written, and it would stand in the way of a run on other data.
        clear_work(&work, false)?;
        refuse!("the data gave too few replies to train on. Give more prompts.{reasons}");
    }

    let tensors = engine
        .processor()
        .candle_pool()?
        .install(|| fit_heads(engine, &heads, &store, job, watch))?;

    let data = DataCard { source: job.data.description.clone(), training_tokens, held_out_tokens };
    let Finished { card, bytes, mut heads } = finish(engine, &tensors, heads, data, &store, watch)?;
    let path = job.out.join(compact::file::FILE);
    let default = present_default()?.unwrap_or_default();
    let comparison = Comparison::make(engine, &mut heads, &default, &store, &work, watch)?;
    write_atomically(&path, &bytes)?;
    drop(store);

    let mut trained = Trained {
        path,
        card,
        id: id_of(&bytes),
        is_default: false,
        comparison,
        coverage,
        store_error: None,
    };
    if let Some(store) = &job.store {
        trained.store_error = trained.keep_in(store, &bytes).err().map(|error| error.to_string());
    }
    clear_work(&work, job.keep_data).map(|()| trained)
}

/// New heads with their thresholds, as a file and as they were loaded from it.
struct Finished {
    card: Card,
    bytes: Vec<u8>,
    heads: Heads,
}

/// Calibrates the very weights that will be stored, in 8 bits, on the store's held-out replies.
fn finish(
    engine: &Engine,
    tensors: &CompactWriter,
    heads: Vec<HeadCard>,
    data: DataCard,
    store: &Store,
    watch: &Watch,
) -> Result<Finished> {
    let mut card = Card {
        version: compact::file::VERSION,
        base_model: engine.identity().name.clone(),
        fingerprint: engine.identity().fingerprint.clone(),
        heads,
        data,
        calibration: Calibration { metric: Metric::Doubt, ..Calibration::default() }.to_stored(),
    };
    let uncalibrated = tensors.to_bytes(&card)?;
    let file = CompactFile::parse(&uncalibrated, Path::new("the new heads"))?;
    let mut heads = engine.heads_loader().compact(&file)?;
    let calibrated = calibrate::calibrate(&mut heads, store, engine.model(), watch)?;
    card.record_calibration(&calibrated.calibration, &calibrated.agreements);
    Ok(Finished { bytes: file.with_card(&card)?, card, heads })
}

impl Trained {
    fn keep_in(&mut self, store: &HeadsStore, bytes: &[u8]) -> Result<()> {
        if !self.comparison.as_ref().is_none_or(Comparison::is_won) {
            return store.save(bytes);
        }
        store.adopt(bytes)?;
        self.is_default = true;
        Ok(())
    }

    /// Whether the new heads became the default, and why.
    pub fn verdict(&self) -> String {
        let evidence = self.comparison.as_ref().map_or(String::new(), |own| own.describe() + " ");
        match &self.store_error {
            Some(error) => format!("The new heads could not be stored: {error}"),
            None if self.is_default => {
                format!("{evidence}The new heads, `{}`, are now this model's default.", self.id)
            }
            None => format!("{evidence}The default stays as it was."),
        }
    }
}

fn fit_heads(
    engine: &Engine,
    heads: &[HeadCard],
    store: &Store,
    job: &Job,
    watch: &Watch,
) -> Result<CompactWriter> {
    let model = engine.model();
    let survey = Survey::new(store, false, model)?;
    let shortlist = Shortlist::new(survey.commonest.clone(), survey.final_spread().clone(), model);
    let objective = Objective::new(shortlist, model)?;
    let mut file = survey.start_file(heads);

    let mut spent = store.time_spent;
    // Fitting keeps a little time even when writing the first replies took it all.
    let time =
        job.time.mul_f32(1.0 - CALIBRATION_SHARE).saturating_sub(spent).max(job.time.mul_f32(0.05));
    for (index, head) in heads.iter().enumerate() {
        let exit = index.checked_sub(1);
        let budget = time.mul_f32(if index == 0 {
            1.0 - DEEP_HEAD_SHARE * (heads.len() - 1) as f32
        } else {
            DEEP_HEAD_SHARE
        });
        let mut network = Network::new(
            model.config().hidden_size,
            input_count(head, heads),
            head,
            &mut fastrand::Rng::with_seed(0),
        )?;
        if let Some(exit) = exit.filter(|_| head.skip) {
            network = network.with_skip(&survey.correlations[exit])?;
        }
        let width = head.width.map_or(String::new(), |width| format!("-{width}-wide"));
        // More data changes the shortlist and the spreads, and with them what the weights mean.
        let checkpoint = job
            .out
            .join(WORK_FOLDER)
            .join(format!("head-{index}-of-{}{width}.safetensors", store.records.len()));
        let report = |elapsed: Duration, agreement: f32| {
            let label = format!(
                "Fitting the head at depth {}: held-out agreement {agreement:.2}",
                head.depth
            );
            let (done, total) = ((spent + elapsed).as_secs(), job.time.as_secs());
            watch.report_all(Progress {
                seconds_left: None,
                label,
                done,
                total,
                unit: Unit::Seconds,
                agreement: Some((head.depth, agreement)),
            })
        };
        Fit { store, model, survey: &survey, objective: &objective, exit }.run(
            &network,
            budget,
            &checkpoint,
            &report,
        )?;
        spent += budget;
        network.export(index, &mut file)?;
    }
    Ok(file)
}

/// Checkpoints always go, so that the next run fits afresh.
fn clear_work(work: &Path, keep_data: bool) -> Result<()> {
    if !keep_data {
        return std::fs::remove_dir_all(work).writing(work);
    }
    let paths = std::fs::read_dir(work).reading(work)?.flatten().map(|entry| entry.path());
    let mut checkpoints =
        paths.filter(|path| path.extension().is_some_and(|kind| kind == "safetensors"));
    checkpoints.try_for_each(|path| std::fs::remove_file(&path).writing(&path))
}

/// Reads all of a file of training data that holds the final state alone.
#[cfg(any(test, fuzzing))]
pub fn survey_data(path: &Path, model: &crate::model::Model) -> Result<()> {
    let Config { hidden_size, vocab_size, .. } = *model.config();
    let store = Store::open(path, "sample", hidden_size, vocab_size)?;
    [false, true].iter().try_for_each(|&held_out| Survey::new(&store, held_out, model).map(drop))
}
