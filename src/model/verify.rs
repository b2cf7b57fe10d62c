//! Whether a GPU is right, and whether it is worth using, judged on the very model that it is to run.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use super::blueprint::Blueprint;
use super::layer::Context;
use super::mixer::Pass;
use super::stage::{Embeddings, Stage};
use super::tensor_loader::TensorLoader;
use super::{Model, Wanted};
use crate::base::error::{Error, Result};
use crate::base::math::{dot, soft_cap};
use crate::base::watch::{Unit, Watch};
use crate::device::{
    AttentionStep, CacheSize, Device, DeviceChoice, Draw, Norm, Place, Processor, Write, route,
};
use crate::sample::Sampler;
use crate::weights::checkpoint::Checkpoint;
use crate::weights::layer_spec::{AttentionSpec, ExpertsSpec};

/// More than the kernels for a few rows take, so that those for many run too.
const ROWS: Range<usize> = 0..9;
/// How often a single token is run.
const TURNS: usize = 3;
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
    /// How many times as long the CPU takes as `gpu` over one token's feed-forward in the last layer.
    pub fn gpu_speedup(&self, gpu: &Arc<dyn Device>) -> Result<f64> {
        let Self { checkpoint, blueprint, .. } = *self;
        let seconds = |device: &Arc<dyn Device>| {
            let layer = blueprint.layers[blueprint.layers.len() - 1]
                .load(TensorLoader { checkpoint, device })?;
            let mut stage = Stage::new(device, &checkpoint.config, Vec::new())?;
            let context = Context { device: &**device, norm_eps: checkpoint.config.norm_eps };
            let mut step = || layer.feed_forward.add(context, &(0..1), &mut stage.activations, 1.0);
            // The first tries pay for compiling the kernels and capturing a graph.
            (0..5).try_fold(f64::INFINITY, |fastest, _| {
                device.time(&mut step).map(|took| fastest.min(took))
            })
        };
        Ok(seconds(&DeviceChoice::Cpu.host(self.processor)?)? / seconds(gpu)?)
    }

    /// It does not round the inputs of quantised products, and nor does a GPU.
    fn judge(&self) -> Result<Arc<dyn Device>> {
        DeviceChoice::Cpu.host(&self.processor.precise())
    }

    /// Runs a layer of `model` on the CPU. A model that fits the GPU may not fit in RAM, so `stage` keeps
    /// only the layers whose states later ones read.
    fn run_layer(
        &self,
        stage: &mut Stage,
        model: &Model,
        index: usize,
        states: &[f32],
        embeddings: Option<&Embeddings>,
    ) -> Result<()> {
        let is_read =
            |own: usize| model.config.layers.iter().any(|layer| layer.state_source() == Some(own));
        stage.layers.retain(|layer| is_read(layer.index));
        let loader = TensorLoader { checkpoint: self.checkpoint, device: &self.judge()? };
        let mut layer = self.blueprint.layers[index].load(loader)?;
        layer.mixer.allocate(&*stage.device, CacheSize { sequences: 1, positions: ROWS.end })?;
        stage.layers.push(layer);
        if let Some(embeddings) = embeddings {
            stage.start_rows(&ROWS, embeddings)?;
        }
        stage.activations.hidden.get_mut(&ROWS).copy_from(states.into())?;
        stage.run(
            index,
            &Pass {
                rows: ROWS,
                wanted: ROWS,
                places: &model.places,
                promises: &model.index.promises,
                wiring: Default::default(),
            },
        )
    }

    fn logits(&self, states: &[f32], norm_weight: &[f32]) -> Result<Vec<f32>> {
        let (config, cpu) = (&self.checkpoint.config, self.judge()?);
        let lm_head = TensorLoader { checkpoint: self.checkpoint, device: &cpu }
            .linear(&self.blueprint.lm_head)?;
        let (weight, mut logits) =
            (cpu.upload(norm_weight)?, vec![0.0; ROWS.end * config.vocab_size]);
        let norm = Norm { weight: &weight, eps: config.norm_eps };
        lm_head.apply(states.into(), Some(norm), Write::Replace, logits.as_mut_slice().into())?;
        if let Some(cap) = config.logit_cap {
            logits.iter_mut().for_each(|logit| *logit = soft_cap(*logit, cap));
        }
        Ok(logits)
    }
}

/// What `device` makes of seeded queries, keys and values at the last of [`FIRST_POSITIONS`]. The
/// cache between them stays zero, which spares a prompt of that length.
fn attend_far(device: &dyn Device, spec: &AttentionSpec) -> Result<Vec<f32>> {
    // Without its norms, a model's own scale could make every softmax pick one position.
    let spec = &AttentionSpec { scale: (spec.head_dim as f32).sqrt().recip(), ..spec.clone() };
    let size = CacheSize { sequences: 1, positions: FIRST_POSITIONS[2] + ROWS.end };
    let mut cache = device.kv_cache(spec, size)?;
    let mut mixed = device.zeros(ROWS.end * spec.query_heads * spec.head_dim)?;
    let length = ROWS.end * spec.projected_heads() * spec.head_dim;
    let mut random = fastrand::Rng::with_seed(0);
    for first in FIRST_POSITIONS {
        let numbers: Vec<f32> = (0..length).map(|_| 4.0 * random.f32() - 2.0).collect();
        let places: Vec<Place> =
            ROWS.map(|row| Place { sequence: 0, position: first + row }).collect();
        let step = AttentionStep {
            spec,
            rows: ROWS,
            places: &places,
            horizon: None,
            q_norm: None,
            k_norm: None,
            eps: 1e-6,
        };
        cache.attend(&step, device.upload(&numbers)?.all_mut(), mixed.all_mut())?;
    }
    Ok(mixed.all().read()?.into_owned())
}

/// Where two experts all but tie, the two devices may rightly pick different ones. Such a row is judged by
/// its router's logits alone, so this gives it the GPU's result in `wanted`.
fn excuse_other_routes(
    spec: &ExpertsSpec,
    stages: [&Stage; 2],
    own: &[f32],
    wanted: &mut [f32],
) -> Result<()> {
    let [on_gpu, on_cpu] = stages.map(|stage| stage.activations.router_logits.get(&ROWS).read());
    let (on_gpu, on_cpu) = (on_gpu?, on_cpu?);
    expect_close("a router", &on_gpu, &on_cpu, None)?;
    let picked = |logits: &[f32], row: usize| -> BTreeSet<usize> {
        route(spec, &logits[row * spec.router_outputs()..]).iter().map(|own| own.expert).collect()
    };
    let width = own.len() / ROWS.end;
    for row in ROWS.filter(|&row| picked(&on_gpu, row) != picked(&on_cpu, row)) {
        wanted[row * width..][..width].copy_from_slice(&own[row * width..][..width]);
    }
    Ok(())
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
        let (layers, vocab_size) = (self.layers(), self.config.vocab_size);
        let tokens: Vec<u32> = ROWS.map(|row| ((300 + 97 * row) % vocab_size) as u32).collect();
        let states_in = |stage: &Stage| stage.activations.hidden.get(&ROWS).read().map(Vec::from);
        // The last few are drafts, so that recurrent layers can take them back.
        for (position, &token) in tokens.iter().enumerate() {
            self.start_draft(position, token, Place { sequence: 0, position })?;
        }
        self.commit(0, ROWS.end - TURNS);
        (0..self.host_layers())
            .try_for_each(|layer| self.run_layer(layer, ROWS, Wanted::all(&[])))?;
        let mut states = states_in(&self.stages[0])?;
        let embeddings = self.embeddings(&ROWS)?;
        let mut on_cpu = Stage::new(&reference.judge()?, &self.config, Vec::new())?;
        for layer in self.host_layers()..layers {
            watch.report(
                "Checking the GPU against the CPU",
                layer as u64,
                layers as u64,
                Unit::Steps,
            )?;
            self.run_layer(layer, ROWS, Wanted::all(&[]))?;
            reference.run_layer(&mut on_cpu, self, layer, &states, embeddings.as_ref())?;
            let (own, mut wanted) = (states_in(&self.stages[1])?, states_in(&on_cpu)?);
            if let Some(experts) = self.config.layers[layer].experts() {
                excuse_other_routes(&experts, [&self.stages[1], &on_cpu], &own, &mut wanted)?;
            }
            expect_close(&format!("layer {layer}"), &own, &wanted, Some(&states))?;
            states = own;
        }
        let logits = self.logits(&Vec::from_iter(ROWS))?.into_owned();
        expect_close(
            "its output",
            &logits,
            &reference.logits(&states, self.output_head().0)?,
            None,
        )?;
        let mut tried: Vec<&AttentionSpec> = Vec::new();
        for spec in self.config.layers.iter().filter_map(|layer| layer.attention()) {
            if spec.stores_kv() && !tried.contains(&spec) {
                let (own, wanted) =
                    (attend_far(&**self.device(), spec)?, attend_far(&*on_cpu.device, spec)?);
                expect_close("attention over a long context", &own, &wanted, None)?;
                tried.push(spec);
            }
        }

        // The first turn is launched directly, the second is captured, and the third is replayed.
        // Each takes another position, so that nothing left over from the last can pass for its own.
        for position in ROWS.rev().take(TURNS) {
            self.drop_drafts(0, position);
            self.start_draft(0, tokens[position], Place { sequence: 0, position })?;
            self.forward(0..1, Wanted::all(&[]), watch)?;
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
        self.clear(0);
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
