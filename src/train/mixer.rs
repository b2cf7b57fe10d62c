//! Fitting the mixer, from candidates that the decoder met in real replies.

use candle_core::{Device, Tensor, Var};
use candle_nn::{AdamW, Optimizer, ParamsAdamW};
use serde::Serialize;

use crate::base::error::{Result, refuse};
use crate::base::math::sigmoid;
use crate::decode::mixer::{Example, FEATURES, Unit, Weights};

const UNITS: usize = 16;
const BATCH: usize = 512;
const STEPS: usize = 1500;
const LEARNING_RATE: f64 = 0.01;
const WEIGHT_DECAY: f64 = 0.1;
/// Neighbouring examples are alike, so they are held out in runs of this many.
const RUN: usize = 200;
const HELD_OUT_EVERY: usize = 6;

#[derive(Serialize)]
pub struct FittedMixer {
    #[serde(skip)]
    pub weights: Weights,
    pub examples: usize,
    /// The mean log loss on held-out examples, of the plain formula and then with the network.
    pub formula_loss: f32,
    pub fitted_loss: f32,
}

pub fn fit_mixer(examples: &[Example]) -> Result<FittedMixer> {
    let (mut training, mut held_out) = (Vec::new(), Vec::new());
    for (index, run) in examples.chunks(RUN).enumerate() {
        if index % HELD_OUT_EVERY == 1 { &mut held_out } else { &mut training }.extend(run);
    }
    if held_out.is_empty() {
        refuse!("{} examples are too few to fit the mixer. Give more prompts.", examples.len());
    }
    let weights = fit(&training)?;
    let loss = |chance: &dyn Fn(&Example) -> f32| {
        let of_truth = |example: &&Example| {
            if example.right { chance(example) } else { 1.0 - chance(example) }
        };
        -held_out.iter().map(|example| of_truth(example).ln()).sum::<f32>() / held_out.len() as f32
    };
    Ok(FittedMixer {
        examples: examples.len(),
        formula_loss: loss(&|example| sigmoid(example.evidence.0[0])),
        fitted_loss: loss(&|example| weights.chance(&example.evidence)),
        weights,
    })
}

fn fit(examples: &[&Example]) -> candle_core::Result<Weights> {
    let mut random = fastrand::Rng::with_seed(0);
    let mut variable = |rows: usize, columns: usize, bound: f32| {
        let values = (0..rows * columns).map(|_| bound * (2.0 * random.f32() - 1.0));
        Var::from_vec(values.collect(), (rows, columns), &Device::Cpu)
    };
    let (inputs, biases) = (variable(UNITS, FEATURES, 0.4)?, variable(1, UNITS, 0.4)?);
    let (outputs, bias) = (variable(1, UNITS, 0.05)?, variable(1, 1, 0.0)?);
    let settings = ParamsAdamW { weight_decay: WEIGHT_DECAY, ..ParamsAdamW::default() };
    let mut optimiser =
        AdamW::new(vec![inputs.clone(), biases.clone(), outputs.clone(), bias.clone()], settings)?;
    for step in 0..STEPS {
        let batch: Vec<&Example> =
            (0..BATCH).map(|_| examples[random.usize(..examples.len())]).collect();
        let features = batch.iter().flat_map(|example| example.evidence.0).collect();
        let features = Tensor::from_vec(features, (BATCH, FEATURES), &Device::Cpu)?;
        let labels = batch.iter().map(|example| f32::from(example.right)).collect();
        let labels = Tensor::from_vec(labels, (BATCH, 1), &Device::Cpu)?;
        let hidden = features.matmul(&inputs.t()?)?.broadcast_add(&biases)?.relu()?;
        let logits =
            (hidden.matmul(&outputs.t()?)?.broadcast_add(&bias)? + features.narrow(1, 0, 1)?)?;
        let losses = ((logits.exp()? + 1.0)?.log()? - (logits * labels)?)?;
        optimiser.set_learning_rate(LEARNING_RATE * (1.0 - step as f64 / STEPS as f64));
        optimiser.backward_step(&losses.mean_all()?)?;
    }
    let flat = |variable: &Var| variable.flatten_all()?.to_vec1::<f32>();
    let (inputs, biases, outputs) = (flat(&inputs)?, flat(&biases)?, flat(&outputs)?);
    let unit = |index: usize| Unit {
        inputs: inputs.as_chunks().0[index],
        bias: biases[index],
        output: outputs[index],
    };
    Ok(Weights { units: (0..UNITS).map(unit).collect(), bias: flat(&bias)?[0] })
}

#[test]
fn the_network_learns_what_the_formula_misses() {
    let mut random = fastrand::Rng::with_seed(0);
    let example = |_| {
        let mut features = [0.0; FEATURES];
        features[7] = random.f32();
        Example {
            evidence: crate::decode::mixer::Evidence(features),
            right: random.f32() < features[7],
        }
    };
    let fitted = fit_mixer(&(0..3000).map(example).collect::<Vec<_>>()).unwrap();
    // A coin's loss is 0.69, and knowing the feature makes it 0.5.
    assert!(fitted.formula_loss > 0.69 && fitted.fitted_loss < 0.56);
}
