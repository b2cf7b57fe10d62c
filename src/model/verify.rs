//! Whether a GPU is right, and whether it is worth using, judged on the very model that it is to run.

use std::ops::Range;
use std::sync::Arc;

use super::Model;
use super::blueprint::Blueprint;
use super::layer::{Activations, Layer};
use crate::base::error::{Error, Result};
use crate::base::math::dot;
use crate::base::watch::{Unit, Watch};
use crate::device::{
    AttentionStep, CacheSize, Device, DeviceChoice, Draw, MAX_ROWS, Norm, Place, Processor, Write,
};
use crate::sample::Sampler;
use crate::weights::checkpoint::Checkpoint;

/// More than the kernels for a few rows take, so that those for many run too.
const ROWS: Range<usize> = 0..9;
/// Of a row's error over its length.
const TOLERANCE: f32 = 0.01;
/// Where attention is tried. A GPU splits a context otherwise once it is past 2,048 positions.
const FIRST_POSITIONS: [usize; 3] = [0, 1020, 2300];
/// It rises when the check gets stricter, so that earlier passes no longer count.
pub const CHECK_VERSION: u32 = 2;

/// A model's tensors, and the threads that run them on the CPU.
pub struct Reference<'a> {
    pub checkpoint: &'a Checkpoint,
    pub blueprint: &'a Blueprint,
    pub processor: &'a Processor,
}

impl Reference<'_> {
    /// How many times as long the CPU takes as `gpu` over one token's MLP in the last layer.
    pub fn gpu_speedup(&self, gpu: &dyn Device) -> Result<f64> {
        let (config, last) = (&self.checkpoint.config, self.checkpoint.config.layers - 1);
        let seconds = |device: &dyn Device| {
            let layer = Layer::load(self.checkpoint, last, &self.blueprint.layers[last], device)?;
            let mut activations = Activations::new(device, config)?;
            let mut step = || layer.feed_forward(&mut activations, &(0..1));
            // The first tries pay for compiling the kernels and capturing a graph.
            (0..5).try_fold(f64::INFINITY, |fastest, _| {
                device.time(&mut step).map(|took| fastest.min(took))
            })
        };
        Ok(seconds(&*DeviceChoice::Cpu.host(self.processor)?)? / seconds(gpu)?)
    }

    /// It does not round the inputs of quantised products, and nor does a GPU.
    fn judge(&self) -> Result<Arc<dyn Device>> {
        DeviceChoice::Cpu.host(&self.processor.precise())
    }

    /// Only one layer is held at a time, since a model that fits the GPU may not fit in RAM.
    fn run_layer(&self, index: usize, states: &[f32]) -> Result<Vec<f32>> {
        let (config, cpu) = (&self.checkpoint.config, self.judge()?);
        let layer = Layer::load(self.checkpoint, index, &self.blueprint.layers[index], &*cpu)?;
        let mut activations = Activations::new(&*cpu, config)?;
        let mut cache =
            cpu.attention(config, CacheSize { layers: 1, sequences: 1, positions: ROWS.end })?;
        let places: Vec<Place> =
            (0..MAX_ROWS).map(|position| Place { sequence: 0, position }).collect();
        activations.hidden.get_mut(&ROWS).copy_from(states.into())?;
        layer.attend(&mut activations, &ROWS, 0, &places, &mut *cache, 0)?;
        layer.feed_forward(&mut activations, &ROWS)?;
        Ok(activations.hidden.get(&ROWS).read()?.into_owned())
    }

    fn logits(&self, states: &[f32], norm_weight: &[f32]) -> Result<Vec<f32>> {
        let (config, cpu) = (&self.checkpoint.config, self.judge()?);
        let lm_head = self.blueprint.lm_head.load(self.checkpoint, |parts| cpu.linear(parts))?;
        let (weight, mut logits) =
            (cpu.upload(norm_weight)?, cpu.zeros(ROWS.end * config.vocab_size)?);
        let norm = Norm { weight: &weight, eps: config.norm_eps };
        lm_head.apply(states.into(), Some(norm), Write::Replace, logits.all_mut())?;
        Ok(logits.all().read()?.into_owned())
    }

    /// What `device` makes of seeded queries, keys and values at the last of [`FIRST_POSITIONS`]. The
    /// cache between them stays zero, which spares a prompt of that length.
    fn attend_far(&self, device: &dyn Device) -> Result<Vec<f32>> {
        let config = &self.checkpoint.config;
        let size = CacheSize { layers: 1, sequences: 1, positions: FIRST_POSITIONS[2] + ROWS.end };
        let mut cache = device.attention(config, size)?;
        let mut mixed = device.zeros(ROWS.end * config.query_heads * config.head_dim)?;
        let width = (config.query_heads + 2 * config.kv_heads) * config.head_dim;
        let mut random = fastrand::Rng::with_seed(0);
        for first in FIRST_POSITIONS {
            let numbers: Vec<f32> =
                (0..ROWS.end * width).map(|_| 4.0 * random.f32() - 2.0).collect();
            let place = |row: usize| Place { sequence: 0, position: first + row % ROWS.end };
            let places: Vec<Place> = (0..MAX_ROWS).map(place).collect();
            let step = AttentionStep {
                layer: 0,
                rows: ROWS,
                places: &places,
                head_norms: None,
                uses_rope: true,
            };
            cache.attend(&step, device.upload(&numbers)?.all_mut(), mixed.all_mut())?;
        }
        Ok(mixed.all().read()?.into_owned())
    }
}

/// Each row is judged by what the step added to `before`, if anything came before.
fn expect_close(what: &str, own: &[f32], wanted: &[f32], before: Option<&[f32]>) -> Result<()> {
    let less = |a: &[f32], b: &[f32]| -> Vec<f32> { a.iter().zip(b).map(|(a, b)| a - b).collect() };
    let (errors, changes) =
        (less(own, wanted), before.map_or(wanted.to_vec(), |before| less(wanted, before)));
    let width = own.len() / ROWS.end;
    let length = |vector: &[f32]| dot(vector, vector).sqrt();
    for ((error, change), whole) in
        errors.chunks(width).zip(changes.chunks(width)).zip(wanted.chunks(width))
    {
        // A first token can hold a massive activation that layers barely change.
        let (error, size) = (length(error), length(change).max(0.02 * length(whole)));
        // Weights that give NaN on the CPU too are no fault of the GPU's.
        if !size.is_nan() && (error.is_nan() || error > TOLERANCE * size) {
            return Err(wrong(&format!(
                "{what} differs from the CPU's by {:.0}%",
                100.0 * error / size
            )));
        }
    }
    Ok(())
}

fn wrong(how: &str) -> Error {
    Error::Gpu(format!(
        "the GPU gives wrong results for this model: {how}. Please report this, with `dssd check`"
    ))
}

impl Model {
    /// Runs a few tokens. The CPU repeats each layer from the GPU's own input, so errors do not add up.
    pub fn verify_gpu(&mut self, reference: &Reference, watch: &Watch) -> Result<()> {
        let (layers, vocab_size) = (self.config.layers, self.config.vocab_size);
        let tokens: Vec<u32> = ROWS.map(|row| ((300 + 97 * row) % vocab_size) as u32).collect();
        let all_states = |model: &Self| -> Result<Vec<f32>> {
            Ok(model.stages[model.stage_of_row[0]]
                .activations
                .hidden
                .get(&ROWS)
                .read()?
                .into_owned())
        };
        self.start_rows(0, &tokens, Place::default())?;
        self.forward(0..self.host_layers(), ROWS, &[])?;
        let mut states = all_states(self)?;
        for layer in self.host_layers()..layers {
            watch.report(
                "Checking the GPU against the CPU",
                layer as u64,
                layers as u64,
                Unit::Steps,
            )?;
            self.forward(layer..layer + 1, ROWS, &[])?;
            let (own, wanted) = (all_states(self)?, reference.run_layer(layer, &states)?);
            expect_close(&format!("layer {layer}"), &own, &wanted, Some(&states))?;
            states = own;
        }
        let logits = self.logits(&Vec::from_iter(ROWS))?.into_owned();
        expect_close(
            "its output",
            &logits,
            &reference.logits(&states, &self.output.norm_weight)?,
            None,
        )?;
        let wanted = reference.attend_far(&*reference.judge()?)?;
        expect_close(
            "attention over a long context",
            &reference.attend_far(&**self.device())?,
            &wanted,
            None,
        )?;

        // The first turn is launched directly, the second is captured, and the third is replayed.
        // Each takes another position, so that nothing left over from the last can pass for its own.
        for position in ROWS.rev().take(3) {
            self.set_length(0, position);
            self.start_row(0, tokens[position], Place { sequence: 0, position })?;
            self.forward(0..layers, 0..1, &[])?;
            let draw = Draw { row: 0, position, sampler: Sampler::GREEDY };
            let (alone, wanted) = (
                self.draw_and_read(&[draw], &[0])?,
                &logits[position * vocab_size..][..vocab_size],
            );
            let is_same = |(a, b): (&f32, &f32)| a == b || a.is_nan() && b.is_nan();
            if !alone.logits.iter().zip(wanted).all(is_same) {
                return Err(wrong("a token alone differs from the same token among others"));
            }
            if alone.tokens != [Sampler::GREEDY.pick(wanted, position)] {
                return Err(wrong("it picks another token than the best"));
            }
        }
        self.set_length(0, 0);
        Ok(())
    }
}

#[test]
fn a_result_that_is_two_percent_off_in_one_row_fails() {
    let before: Vec<f32> = (0..ROWS.end * 64).map(|at| 10.0 * (at as f32).sin()).collect();
    let after = |gain_of_last_row: f32| -> Vec<f32> {
        let gain = |at: usize| if at / 64 + 1 == ROWS.end { gain_of_last_row } else { 1.0 };
        before.iter().enumerate().map(|(at, state)| state + gain(at) * (at as f32).cos()).collect()
    };
    let check = |gain| expect_close("layer 0", &after(gain), &after(1.0), Some(&before));
    check(1.005).unwrap();
    crate::testing::assert_refused(check(1.02), &["differs from the CPU's by 2%"]);
}
