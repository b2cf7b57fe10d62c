//! Qwen3.5's recurrent layer, the gated delta net. [`DeltaNetStep`] has its formulas.
//!
//! A recurrent state cannot be undone. So each sequence has one state, which has taken only committed
//! tokens, and a log of the inputs of the drafts after them. Each pass replays the log before its own rows.
//! Taking a draft back shortens the log. Going back any further needs a snapshot of the state.

mod memory;

use std::ops::Range;

use self::memory::{LONGEST_LOG, Memory, memory_length, snapshot_length};
use super::{MOST_SNAPSHOTS, Mixer, MixerPlan, Pass, StateSize};
use crate::base::error::Result;
use crate::base::math::Activation;
use crate::device::{
    CacheSize, DeltaNetStep, DeltaNetWeights, Device, Footprint, Linear, Norm, Place, Write,
    delta_net_state_length,
};
use crate::model::activations::Activations;
use crate::model::layer::Context;
use crate::model::planner::{LinearPlan, MatrixPlan, Planner, VectorPlan};
use crate::model::tensor_loader::TensorLoader;
use crate::weights::layer_spec::DeltaNetSpec;
use crate::weights::precision::Role;

pub struct DeltaNetPlan {
    spec: DeltaNetSpec,
    in_proj: LinearPlan,
    gate_proj: LinearPlan,
    convolution: VectorPlan,
    decay_scales: VectorPlan,
    /// The file has the logarithms of their negatives.
    scales_are_logs: bool,
    decay_biases: VectorPlan,
    norm: VectorPlan,
    out_proj: MatrixPlan,
}

struct DeltaNet {
    spec: DeltaNetSpec,
    in_proj: Box<dyn Linear>,
    gate_proj: Box<dyn Linear>,
    weights: DeltaNetWeights,
    sequences: Vec<Memory>,
}

impl DeltaNetPlan {
    pub fn new(spec: DeltaNetSpec, planner: &mut Planner) -> Result<Self> {
        let (hidden, heads) = (planner.config.hidden_size, spec.value_heads);
        let [qkv, gate] =
            pair(planner, ["qkv", "z"], [spec.channels(), spec.output_width()], Role::Usual)?;
        let [writing, decaying] = pair(planner, ["b", "a"], [heads, heads], Role::Deciding)?;
        let scales_are_logs = !planner.has("linear_attn.A");
        let scales = if scales_are_logs { "linear_attn.A_log" } else { "linear_attn.A" };
        Ok(Self {
            spec,
            in_proj: planner.linear([qkv, writing, decaying]),
            gate_proj: planner.linear([gate]),
            convolution: planner
                .vector("linear_attn.conv1d.weight", &[spec.channels(), spec.kernel])?,
            decay_scales: planner.vector(scales, &[heads])?,
            scales_are_logs,
            decay_biases: planner.vector("linear_attn.dt_bias", &[heads])?,
            norm: planner.vector("linear_attn.norm.weight", &[spec.value_dim])?,
            out_proj: planner.matrix(
                "linear_attn.out_proj",
                hidden,
                spec.output_width(),
                Role::Usual,
            )?,
        })
    }
}

/// Two projections of the input, which a GGUF file may hold as one tensor.
fn pair(
    planner: &mut Planner,
    names: [&str; 2],
    outputs: [usize; 2],
    role: Role,
) -> Result<[MatrixPlan; 2]> {
    let hidden = planner.config.hidden_size;
    let name = |own: &str| format!("linear_attn.in_proj_{own}");
    let joined = name(&names.join("_"));
    if planner.has(&format!("{joined}.weight")) {
        let both = planner.matrix(&joined, outputs[0] + outputs[1], hidden, role)?;
        return Ok([both.part(0..outputs[0]), both.part(outputs[0]..both.outputs)]);
    }
    Ok([
        planner.matrix(&name(names[0]), outputs[0], hidden, role)?,
        planner.matrix(&name(names[1]), outputs[1], hidden, role)?,
    ])
}

impl MixerPlan for DeltaNetPlan {
    fn output_projection(&self) -> &MatrixPlan {
        &self.out_proj
    }

    fn state_size(&self, _: Footprint) -> StateSize {
        let floats = memory_length(&self.spec) + MOST_SNAPSHOTS * snapshot_length(&self.spec);
        StateSize { fixed: (floats * size_of::<f32>()) as u64, per_position: 0 }
    }

    fn scratch_floats(&self, rows: usize, _: usize) -> usize {
        (2 * rows + self.spec.kernel + LONGEST_LOG) * self.spec.input_width()
            + rows * self.spec.output_width()
    }

    fn load(&self, loader: TensorLoader) -> Result<Box<dyn Mixer>> {
        let (by_channel, kernel) = (loader.floats(&self.convolution)?, self.spec.kernel);
        let by_tap: Vec<f32> =
            (0..kernel).flat_map(|tap| by_channel[tap..].iter().step_by(kernel)).copied().collect();
        let mut decay_scales = loader.floats(&self.decay_scales)?;
        if self.scales_are_logs {
            decay_scales.iter_mut().for_each(|scale| *scale = -scale.exp());
        }
        Ok(Box::new(DeltaNet {
            spec: self.spec,
            in_proj: loader.linear(&self.in_proj)?,
            gate_proj: loader.linear(&self.gate_proj)?,
            weights: DeltaNetWeights {
                convolution: loader.device.upload(&by_tap)?,
                decay_scales: loader.device.upload(&decay_scales)?,
                decay_biases: loader.vector(&self.decay_biases)?,
                norm: loader.vector(&self.norm)?,
                eps: loader.checkpoint.config.norm_eps,
            },
            sequences: Vec::new(),
        }))
    }
}

impl Mixer for DeltaNet {
    fn allocate(&mut self, device: &dyn Device, size: CacheSize) -> Result<()> {
        let empty = |_| Memory::new(device, &self.spec);
        self.sequences = (0..size.sequences).map(empty).collect::<Result<_>>()?;
        Ok(())
    }

    fn free(&mut self) {
        self.sequences.clear();
    }

    fn mix(
        &mut self,
        context: Context,
        pass: &Pass,
        norm: Norm,
        activations: &mut Activations,
        _: Option<&dyn Mixer>,
    ) -> Result<()> {
        let Activations { hidden, projected, mixed, .. } = activations;
        projected.set_width(self.spec.input_width())?;
        mixed.set_width(self.spec.output_width())?;
        let all = projected.get_mut(&(0..pass.rows.len()));
        self.in_proj.apply(hidden.get(&pass.rows), Some(norm), Write::Replace, all)?;

        // A run of one sequence's rows ends wherever a snapshot is to be taken.
        let has_snapshot_after = |place: &Place| {
            let (promises, length) = (&pass.promises[place.sequence], place.position + 1);
            length <= promises.committed && promises.snapshots.contains(&length)
        };
        let mut first = 0;
        for run in pass.places[pass.rows.clone()]
            .chunk_by(|a, b| a.sequence == b.sequence && !has_snapshot_after(a))
        {
            let last = run[run.len() - 1];
            let promises = &pass.promises[last.sequence];
            self.advance(
                context.device,
                run[0],
                first..first + run.len(),
                promises.committed,
                activations,
            )?;
            if has_snapshot_after(&last) {
                self.sequences[last.sequence].take_snapshot(
                    context.device,
                    &self.spec,
                    promises,
                )?;
            }
            first += run.len();
        }
        if pass.wanted.is_empty() {
            return Ok(());
        }
        let results = activations.mixed.get_mut(&pass.wanted_in_scratch());
        self.gate_proj.apply(
            activations.hidden.get(&pass.wanted),
            Some(norm),
            Write::Gate(Activation::Silu),
            results,
        )
    }

    fn reach(&self, sequence: usize, length: usize) -> usize {
        self.sequences.get(sequence).map_or(0, |memory| memory.reach(length))
    }

    fn rewind(&mut self, sequence: usize, length: usize) {
        if let Some(memory) = self.sequences.get_mut(sequence) {
            memory.rewind(length);
        }
    }

    fn save(&mut self, end: Place) -> Result<Vec<u8>> {
        self.sequences[end.sequence].save(&self.spec)
    }

    fn restore(&mut self, device: &dyn Device, end: Place, saved: &[u8]) -> Result<()> {
        self.sequences[end.sequence] = Memory::from_saved(device, &self.spec, end.position, saved)?;
        Ok(())
    }
}

impl DeltaNet {
    /// Runs some `rows` of the scratch, from `place` on, and commits the positions before `committed`.
    fn advance(
        &mut self,
        device: &dyn Device,
        place: Place,
        rows: Range<usize>,
        committed: usize,
        activations: &mut Activations,
    ) -> Result<()> {
        let Activations { projected, spare: inputs, mixed, .. } = activations;
        let (spec, memory) = (&self.spec, &mut self.sequences[place.sequence]);
        assert_eq!(
            memory.committed + memory.logged,
            place.position,
            "a recurrent layer lost its place"
        );
        memory.refresh(spec)?;
        let end = place.position + rows.len();
        let committed = committed.max(end.saturating_sub(LONGEST_LOG)).clamp(memory.committed, end);
        let newly_committed = committed - memory.committed;

        let state = delta_net_state_length(spec);
        let remembered = |count: usize| state..state + count * spec.input_width();
        let earlier = spec.kernel - 1 + memory.logged;
        let all = earlier + rows.len();
        inputs.reshape(inputs.capacity() + spec.kernel + LONGEST_LOG, spec.input_width())?;
        inputs.get_mut(&(0..earlier)).copy_from(memory.floats.slice(remembered(earlier)))?;
        inputs.get_mut(&(earlier..all)).copy_from(projected.get(&rows))?;
        let step = DeltaNetStep {
            spec,
            weights: &self.weights,
            inputs: inputs.get(&(0..all)),
            committed: newly_committed,
        };
        device.delta_net(&step, memory.floats.slice_mut(0..state), mixed.get_mut(&rows))?;

        memory.committed = committed;
        memory.logged = end - committed;
        memory
            .floats
            .slice_mut(remembered(all - newly_committed))
            .copy_from(inputs.get(&(newly_committed..all)))
    }
}
