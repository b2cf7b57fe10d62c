//! Quick heads, for any model: a ridge regression from an inner state to the final one, fitted in one
//! pass over a small bundled corpus, and calibrated on the chats that the fit did not see.
//!
//! They stand deep in the model, where they are often right and where an exit saves next to nothing.
//! So they let people see and steer early exit, and do not make replies faster.

use std::path::Path;
use std::time::Duration;

use candle_core::{Device, Tensor};

use super::data::{Data, Goal, Purpose};
use super::store::Store;
use super::survey::Survey;
use super::{WORK_FOLDER, depths_at, finish, ridge};
use crate::base::error::{Error, Result, refuse};
use crate::base::output::write_atomically;
use crate::base::watch::{Progress, Unit, Watch};
use crate::draft::compact::EXTRAS;
use crate::draft::compact::file::{self, CompactWriter, DataCard, HeadCard, Quantised};
use crate::draft::compact::shortlist::Spread;
use crate::engine::Engine;
use crate::text::prompts::PromptsFile;

const CORPUS: &str = include_str!("../../assets/quick-heads.jsonl");
/// Where the heads stand, as shares of the layers.
const EXIT_SHARES: [f32; 3] = [0.7, 0.8, 0.9];
/// About as many again are held out.
const FITTED_TOKENS: usize = 2400;
const PENALTY: f64 = 1000.0;
/// A fit to so few tokens is too sure of itself, so its logits are scaled by this.
const SHARPNESS: f32 = 0.7;
/// A trained head computes its extras. These have the three cues' usual weights, and never choose
/// "none of these".
const EXTRA_BIASES: [f32; EXTRAS] = [0.5, 0.0, 1.5, -1e4];
/// How much of the whole time, in percent, has passed when the corpus has been read, and when the
/// heads have been fitted.
const READ_BY: u64 = 88;
const FITTED_BY: u64 = 94;

/// Makes the engine's quick heads if they are missing, stores them and puts them to use. After a
/// cancel or a kill, it goes on from the chats that it has read.
pub fn make(engine: &mut Engine, watch: &Watch) -> Result<()> {
    let Some(folder) = engine.missing_quick_heads().map(Path::to_owned) else { return Ok(()) };
    let work = folder.join(WORK_FOLDER);
    let outcome = fit_and_calibrate(engine, &work, watch);
    // What has failed may be what filled the disk. Only a folder that another run holds is spared.
    if !matches!(outcome, Err(Error::Cancelled | Error::Remedied { .. })) {
        std::fs::remove_dir_all(&work).ok();
    }
    let bytes = outcome.map_err(|error| match error {
        Error::Remedied { error, .. } => *error,
        error => error,
    })?;
    write_atomically(&folder.join(file::FILE), &bytes)?;
    engine.use_heads(&engine.heads().set().clone())
}

/// For a caller whose reply is the same without heads, so that only a cancel is an error.
pub fn make_or_go_without(engine: &mut Engine, watch: &Watch) -> Result<()> {
    if engine.missing_quick_heads().is_some() {
        watch.note(
            "Quick exit heads are being made for this model. That takes a few minutes, once. They \
             show early exit at work, and do not make replies faster.",
        );
    }
    match make(engine, watch) {
        Err(Error::Cancelled) => return Err(Error::Cancelled),
        Err(error) => engine.add_note(format!("Going on without exit heads: {error}")),
        Ok(()) => {}
    }
    Ok(())
}

/// Reports one stage's progress as the part of the whole that lies between two percentages.
fn stage(watch: &Watch, from: u64, to: u64) -> Watch {
    watch.mapped(move |own| Progress {
        label: "Making quick exit heads".into(),
        done: from + (to - from) * own.done.min(own.total) / own.total.max(1),
        total: 100,
        unit: Unit::Percent,
        seconds_left: None,
        agreement: None,
    })
}

fn fit_and_calibrate(engine: &mut Engine, work: &Path, watch: &Watch) -> Result<Vec<u8>> {
    let depths = depths_at(&EXIT_SHARES, engine.model().config());
    let corpus = PromptsFile::parse(CORPUS, "jsonl").map_err(Error::Request)?;
    let goal = Goal {
        time: Duration::MAX,
        tokens: Some(FITTED_TOKENS),
        purpose: Purpose::QuickHeads,
        whole_job: Duration::ZERO,
    };
    let data = Data::new(Some(corpus.prompts));
    let store = data.gather(engine, &depths, work, &goal, &stage(watch, 0, READ_BY))?.store;
    let data = DataCard {
        source: "the bundled corpus".into(),
        training_tokens: store.supervised_tokens(false),
        held_out_tokens: store.supervised_tokens(true),
    };
    if depths.is_empty() || data.training_tokens == 0 || data.held_out_tokens == 0 {
        refuse!(
            "this model has too few layers or too short a context for exit heads. Use another."
        );
    }

    let head = |&depth| HeadCard { depth, skip: true, view_only: true, ..HeadCard::default() };
    let heads: Vec<HeadCard> = depths.iter().map(head).collect();
    let survey = Survey::new(&store, false, engine.model())?;
    let mut tensors = survey.start_file(&heads);
    // Logits are linear in the final state's spread, which these heads use for nothing else.
    let Spread { mean, deviation } = survey.final_spread();
    let softened = |values: &[f32]| values.iter().map(|value| SHARPNESS * value).collect();
    tensors.spread("final", &Spread { mean: softened(mean), deviation: softened(deviation) });
    let (pool, fitting) = (engine.processor().candle_pool()?, stage(watch, READ_BY, FITTED_BY));
    for index in 0..heads.len() {
        fitting.report("Fitting", index as u64, heads.len() as u64, Unit::Steps)?;
        pool.install(|| fit_head(index, &store, &survey, &mut tensors))?;
    }
    Ok(finish(engine, &tensors, heads, data, &store, &stage(watch, FITTED_BY, 100))?.bytes)
}

/// The skip carries what each dimension says of itself, and the regression takes what is left.
fn fit_head(index: usize, store: &Store, survey: &Survey, file: &mut CompactWriter) -> Result<()> {
    let skip = &survey.correlations[index];
    let width = skip.len();
    let (mut views, mut remainders) = (Vec::new(), Vec::new());
    for record in store.split(false) {
        for position in record.example.supervised() {
            let states = store.state(record, position)?.hidden;
            let view: Vec<f32> =
                survey.hidden[index].standardise(&states[index * width..]).collect();
            let last = survey.final_spread().standardise(&states[states.len() - width..]);
            let skipped = view.iter().zip(skip).map(|(value, scale)| value * scale);
            remainders.extend(last.zip(skipped).map(|(last, skipped)| last - skipped));
            views.extend(view);
        }
    }
    let matrix = |values| Tensor::from_vec(values, ((), width), &Device::Cpu);
    let weights = ridge::fit(&matrix(views)?, &matrix(remainders)?, PENALTY)?;
    file.matrix(&format!("{index}.fuse"), &Quantised::new(weights.t()?.to_vec2::<f32>()?.iter()));
    file.vector(&format!("{index}.skip"), skip);
    file.vector(&format!("{index}.extras.weight"), &vec![0.0; EXTRAS * width]);
    file.vector(&format!("{index}.extras.bias"), &EXTRA_BIASES);
    Ok(())
}

#[cfg(test)]
mod tests;
