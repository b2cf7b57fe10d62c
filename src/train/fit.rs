//! Fitting one head to the training data.
//!
//! A batch is a set of readers, each walking along its own reply a token a step. A reader whose
//! last guess was right is usually fed that prediction in place of the true state, as in a chain
//! of drafts, so training on the head's own chains costs nothing extra.

use std::collections::HashMap;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use candle_core::backprop::GradStore;
use candle_core::{Device, Tensor};
use rayon::prelude::*;

use super::adam::AdamW;
use super::network::Network;
use super::objective::{Objective, Sample};
use super::pack::Packed;
use super::store::{Record, State, Store};
use super::survey::Survey;
use crate::base::error::{Error, Result};
use crate::base::output::write_atomically;
use crate::draft::compact::head_input;
use crate::model::Model;

/// For a hidden size of 960. Wider heads take proportionally smaller steps.
const PEAK_LEARNING_RATE: f32 = 1e-3;
const WARM_UP_STEPS: f32 = 30.0;
/// Past this a head memorises its data, so a run on little data ends early.
const MOST_EPOCHS: usize = 8;
/// How often a reader whose guess was right goes on from its own prediction.
const CHAIN_SHARE: f32 = 0.7;
const CHECKPOINT_EVERY: Duration = Duration::from_secs(60);

pub struct Fit<'a> {
    pub store: &'a Store,
    pub model: &'a Model,
    pub survey: &'a Survey,
    pub objective: &'a Objective<'a>,
    /// Which of the store's recorded depths the head reads. None at depth 0.
    pub exit: Option<usize>,
}

/// Hands out replies in turn, so that all are read equally often.
struct ReplyCycle<'a> {
    records: Vec<&'a Record>,
    packed: Packed,
    taken: AtomicUsize,
}

struct Reader<'a> {
    replies: &'a ReplyCycle<'a>,
    random: fastrand::Rng,
    /// Which of them it is reading.
    reply: usize,
    position: usize,
    /// Standardised, once known: the inner states of the last position that was not drafted, and
    /// then the final state of the position before, true or predicted.
    behind: Option<Vec<f32>>,
}

impl Fit<'_> {
    /// Trains for `budget`, less what `checkpoint` has had already. `report` takes the time spent
    /// and the held-out agreement; if it fails, as on Ctrl+C, a checkpoint is saved first.
    pub fn run(
        &self,
        network: &Network,
        budget: Duration,
        checkpoint: &Path,
        report: &(dyn Fn(Duration, f32) -> Result<()> + Sync),
    ) -> Result<()> {
        let tokens = self.store.supervised_tokens(false);
        let (training, held_out) =
            (ReplyCycle::new(self.store, false), ReplyCycle::new(self.store, true));
        let batch = (tokens / 400).next_power_of_two().clamp(64, 512);
        // candle runs everything but matmuls on one thread, so shards of the batch run side by side.
        let shard = batch.div_ceil(rayon::current_num_threads().min(4));
        let mut readers: Vec<Reader> =
            (0..batch).map(|seed| Reader::new(&training, seed)).collect();
        let mut examiners: Vec<Reader> =
            (0..batch / 2).map(|seed| Reader::new(&held_out, seed)).collect();
        let mut optimiser = AdamW::new(network.variables().cloned());
        let peak = PEAK_LEARNING_RATE * (960.0 / self.model.config().hidden_size as f32).min(2.0);

        let resumed_at = restore(network, checkpoint)?;
        let (start, mut saved_at) = (Instant::now(), Instant::now());
        let (mut right, mut asked) = (0.0, 0.0);
        loop {
            let by_time = start.elapsed().as_secs_f32() / budget.as_secs_f32().max(1e-3);
            let by_epochs =
                (optimiser.steps() as usize * batch) as f32 / (MOST_EPOCHS * tokens) as f32;
            let done = (resumed_at + by_time.max(by_epochs)).min(1.0);
            let reported = report(budget.mul_f32(done), right / f32::max(asked, 1.0));
            if done >= 1.0 || reported.is_err() || saved_at.elapsed() > CHECKPOINT_EVERY {
                save(network, done, checkpoint)?;
                saved_at = Instant::now();
            }
            if done >= 1.0 || reported.is_err() {
                return reported;
            }
            let shards =
                readers.par_chunks_mut(shard).map(|readers| self.step(network, readers, true));
            let gradients: Vec<_> =
                shards.collect::<Result<Vec<_>>>()?.into_iter().filter_map(|step| step.1).collect();
            let warmth = ((optimiser.steps() + 1) as f32 / WARM_UP_STEPS).min(1.0);
            optimiser.step(&gradients, peak * warmth * (1.0 - done))?;
            if optimiser.steps() % 16 == 1 {
                right = 0.85 * right + self.step(network, &mut examiners, false)?.0 as f32;
                asked = 0.85 * asked + examiners.len() as f32;
            }
        }
    }

    /// Moves each reader on by a token. Returns how many guesses were the model's best token.
    fn step(
        &self,
        network: &Network,
        readers: &mut [Reader],
        learn: bool,
    ) -> Result<(usize, Option<GradStore>)> {
        let width = self.model.config().hidden_size;
        let inner = self.store.hidden_values() - width;
        let standardise = |states: &[f32]| -> Vec<f32> {
            states
                .chunks(width)
                .zip(&self.survey.hidden)
                .flat_map(|(state, spread)| spread.standardise(state))
                .collect()
        };
        let (mut inputs, mut samples, mut outcomes) = (Vec::new(), Vec::new(), Vec::new());
        for reader in readers.iter_mut() {
            let behind = match reader.behind.take() {
                Some(behind) => behind,
                None => {
                    standardise(&self.store.state(reader.record(), reader.position - 1)?.hidden)
                }
            };
            let State { top, hidden } = self.store.state(reader.record(), reader.position)?;
            let (here, tokens) =
                (standardise(&hidden), &reader.replies.packed.inputs[reader.reply]);
            let view = self.exit.map_or(&behind[..inner], |exit| &here[exit * width..][..width]);
            inputs.extend(head_input(
                &behind[inner..],
                tokens[reader.position],
                view,
                &self.survey.embedding,
                self.model,
            ));
            samples.push(Sample {
                context: &tokens[..=reader.position],
                final_hidden: here[inner..].to_vec(),
                teacher_top: top,
            });
            outcomes.push((behind, here));
        }
        let pass = network.forward(Tensor::from_vec(inputs, (readers.len(), ()), &Device::Cpu)?)?;
        let mut marks = self.objective.mark(&pass, &samples)?;
        let gradients = learn.then(|| {
            let (at_prediction, at_extras) = self.objective.gradients(&mut marks)?;
            network.backward(&pass, &at_prediction, &at_extras)
        });

        let mut right = 0;
        let answers = marks.answers.into_iter().zip(outcomes);
        for ((reader, sample), ((prediction, best), (behind, here))) in
            readers.iter_mut().zip(samples).zip(answers)
        {
            right += usize::from(best == Some(sample.teacher_top[0].0));
            let was_kept =
                best == Some(reader.replies.packed.labels[reader.reply][reader.position]);
            let chains = was_kept && reader.random.f32() < CHAIN_SHARE;
            reader.advance(if chains { [&behind[..inner], &prediction].concat() } else { here });
        }
        Ok((right, gradients.transpose()?))
    }
}

impl<'a> ReplyCycle<'a> {
    fn new(store: &'a Store, held_out: bool) -> Self {
        let mut records = store.split(held_out);
        fastrand::Rng::with_seed(0).shuffle(&mut records);
        let packed = Packed::new(&records.iter().map(|record| &record.example).collect::<Vec<_>>());
        Self { records, packed, taken: AtomicUsize::new(0) }
    }

    fn next(&self) -> usize {
        self.taken.fetch_add(1, Ordering::Relaxed) % self.records.len()
    }
}

impl<'a> Reader<'a> {
    /// Starts anywhere in a reply, so that a batch holds all positions from the first step on.
    fn new(replies: &'a ReplyCycle, seed: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(seed as u64);
        let reply = replies.next();
        let positions: Vec<usize> = replies.packed.supervised_positions(reply).collect();
        Self {
            replies,
            position: positions[random.usize(..positions.len())],
            random,
            reply,
            behind: None,
        }
    }

    fn record(&self) -> &'a Record {
        self.replies.records[self.reply]
    }

    fn advance(&mut self, behind: Vec<f32>) {
        let packed = &self.replies.packed;
        self.position += 1;
        self.behind = Some(behind);
        if packed.supervised[self.reply].get(self.position) != Some(&true) {
            self.reply = self.replies.next();
            self.position =
                packed.supervised_positions(self.reply).next().expect("a stored reply has a token");
            self.behind = None;
        }
    }
}

fn save(network: &Network, done: f32, path: &Path) -> Result<()> {
    let done = Tensor::new(done, &Device::Cpu)?;
    let weights = network
        .variables()
        .enumerate()
        .map(|(index, variable)| (index.to_string(), variable.as_tensor()));
    let bytes = safetensors::serialize(weights.chain([("done".to_owned(), &done)]), None);
    write_atomically(path, &bytes.map_err(candle_core::Error::from)?)
}

/// Returns the share of its training that the checkpoint has had.
fn restore(network: &Network, path: &Path) -> Result<f32> {
    let read = || -> candle_core::Result<f32> {
        let tensors: HashMap<String, Tensor> = candle_core::safetensors::load(path, &Device::Cpu)?;
        let get = |name: &str| {
            tensors.get(name).ok_or_else(|| candle_core::Error::msg(format!("no tensor `{name}`")))
        };
        network
            .variables()
            .enumerate()
            .try_for_each(|(index, variable)| variable.set(get(&index.to_string())?))?;
        let done: f32 = get("done")?.to_scalar()?;
        let sums = tensors.values().map(|tensor| tensor.sum_all()?.to_scalar::<f32>());
        if done < 0.0 || !sums.sum::<candle_core::Result<f32>>()?.is_finite() {
            candle_core::bail!("it holds impossible numbers");
        }
        Ok(done.min(1.0))
    };
    if !path.exists() {
        return Ok(0.0);
    }
    read().map_err(|error| {
        Error::file(path, format!("this checkpoint is damaged ({error}). Delete it."))
    })
}
