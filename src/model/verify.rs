//! Whether a GPU is right, and whether it is worth using, judged on the very model that it is to run.

use std::ops::Range;

use super::Model;
use super::blueprint::Blueprint;
use super::layer::{Activations, Layer};
use crate::base::error::{Error, Result};
use crate::base::math::dot;
use crate::base::watch::{Unit, Watch};
use crate::device::{
    CacheSize, Device, DeviceChoice, Draw, MAX_ROWS, Norm, Place, Processor, Write,
};
use crate::sample::Sampler;
use crate::weights::checkpoint::Checkpoint;
use crate::weights::encoding::Encoding;

/// More than the kernels for a few rows take, so that those for many run too.
const ROWS: Range<usize> = 0..9;
/// Of a row's error over its length. Against quantised weights, the CPU rounds its inputs to 8 bits.
const FLOAT_TOLERANCE: f32 = 0.01;
const QUANTISED_TOLERANCE: f32 = 0.15;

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

    /// Only one layer is held at a time, since a model that fits the GPU may not fit in RAM.
    fn run_layer(&self, index: usize, states: &[f32]) -> Result<Vec<f32>> {
        let (config, cpu) = (&self.checkpoint.config, DeviceChoice::Cpu.host(self.processor)?);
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
        let (config, cpu) = (&self.checkpoint.config, DeviceChoice::Cpu.host(self.processor)?);
        let lm_head = self.blueprint.lm_head.load(self.checkpoint, |parts| cpu.linear(parts))?;
        let (weight, mut logits) =
            (cpu.upload(norm_weight)?, cpu.zeros(ROWS.end * config.vocab_size)?);
        let norm = Norm { weight: &weight, eps: config.norm_eps };
        lm_head.apply(states.into(), Some(norm), Write::Replace, logits.all_mut())?;
        Ok(logits.all().read()?.into_owned())
    }

    /// Each row is judged by what the step added to `before`, if anything came before.
    fn expect_close(
        &self,
        what: &str,
        own: &[f32],
        wanted: &[f32],
        before: Option<&[f32]>,
    ) -> Result<()> {
        let is_quantised = self.blueprint.encodings().into_iter().any(Encoding::is_quantised);
        let tolerance = if is_quantised { QUANTISED_TOLERANCE } else { FLOAT_TOLERANCE };
        let less =
            |a: &[f32], b: &[f32]| -> Vec<f32> { a.iter().zip(b).map(|(a, b)| a - b).collect() };
        let (errors, changes) =
            (less(own, wanted), before.map_or(wanted.to_vec(), |before| less(wanted, before)));
        let width = own.len() / ROWS.end;
        let length = |vector: &[f32]| dot(vector, vector).sqrt();
        for ((error, change), whole) in
            errors.chunks(width).zip(changes.chunks(width)).zip(wanted.chunks(width))
        {
            // A first token can hold a massive activation that layers barely change, and beside which
            // the CPU's rounding is coarse.
            let (error, size) = (length(error), length(change).max(0.25 * length(whole)));
            // Weights that give NaN on the CPU too are no fault of the GPU's.
            if !size.is_nan() && (error.is_nan() || error > tolerance * size) {
                return Err(wrong(&format!(
                    "{what} differs from the CPU's by {:.0}%",
                    100.0 * error / size
                )));
            }
        }
        Ok(())
    }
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
            reference.expect_close(&format!("layer {layer}"), &own, &wanted, Some(&states))?;
            states = own;
        }
        let logits = self.logits(&Vec::from_iter(ROWS))?.into_owned();
        reference.expect_close(
            "its output",
            &logits,
            &reference.logits(&states, &self.output.norm_weight)?,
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
