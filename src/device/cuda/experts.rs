//! A mixture of experts on the GPU. Routing stays on the device, so a step's launches never change.

use super::gpu::Gpu;
use super::launch::{ExpertSet, Launch, ROW_THREADS, Routing, WARP};
use super::matrix::{GpuMatrix, Results, SET, Sets, pack, prepare};
use super::workspace::SharedWorkspace;
use crate::base::error::Result;
use crate::base::math::Activation;
use crate::device::panels::{Matrix, Window};
use crate::device::{Experts, ExpertsStep, Part, Processor, SliceMut, Write};
use crate::weights::layer_spec::ExpertsSpec;

pub struct GpuExperts {
    pub gpu: Gpu,
    pub processor: Processor,
    pub workspace: SharedWorkspace,
    pub spec: ExpertsSpec,
    pub activation: Activation,
    /// Each holds all the experts: the gates and the ups in one or two, and then the downs.
    pub stacks: Vec<GpuMatrix>,
    pub pushed: usize,
}

impl Experts for GpuExperts {
    fn push(&mut self, gate_up: &[Part], down: Part) -> Result<()> {
        let down = [down];
        let runs = gate_up.chunk_by(|a, b| a.held == b.held).chain([&down[..]]);
        let matrices: Vec<Matrix> =
            runs.map(|parts| pack(parts, &self.processor)).collect::<Result<_>>()?;
        if self.stacks.is_empty() {
            let stack = |first| GpuMatrix::with_room(&self.gpu, first, self.spec.count);
            self.stacks = matrices.iter().map(stack).collect::<Result<_>>()?;
        }
        for (stack, matrix) in self.stacks.iter().zip(&matrices) {
            stack.write(self.pushed, matrix, &self.processor)?;
        }
        self.pushed += 1;
        Ok(())
    }

    fn apply(&self, step: ExpertsStep, results: SliceMut) -> Result<()> {
        let (gpu, spec, workspace) = (&self.gpu, self.spec, &mut *self.workspace.lock());
        let (gate_up, down) =
            (&self.stacks[..self.stacks.len() - 1], &self.stacks[self.stacks.len() - 1]);
        let hidden = down.outputs();
        let rows = results.len() / hidden;
        let pairs = rows * spec.used;
        // Each expert has at most one set that is not full.
        let most_sets = pairs.min(pairs / SET + spec.count);
        let words = 2 * pairs + most_sets * size_of::<ExpertSet>() / size_of::<u32>();
        let routes = workspace.routes.reserve(gpu, words)?;
        let gated = Results {
            address: workspace.gated.reserve(gpu, pairs * spec.width)?,
            length: pairs * spec.width,
        };
        let outputs = Results {
            address: workspace.outputs.reserve(gpu, pairs * hidden)?,
            length: pairs * hidden,
        };
        let list_bytes = (pairs * size_of::<u32>()) as u64;
        let routing = Routing {
            logits: step.router_logits.address(),
            chosen: routes,
            weights: routes + list_bytes,
            sets: routes + 2 * list_bytes,
            outputs: outputs.address,
            shared: step.shared.map_or(0, |rows| rows.address()),
            results: results.address(),
            rows: rows as u32,
            experts: spec.count as u32,
            used: spec.used as u32,
            logits_per_row: spec.router_outputs() as u32,
            normalises: spec.normalises.into(),
            most_sets: most_sets as u32,
            hidden: hidden as u32,
            padding: 0,
        };
        gpu.push(Launch::new("route", rows, WARP, routing));
        gpu.push(Launch::new("gather_sets", 1, spec.count.next_multiple_of(WARP), routing));

        let sets = |pairs_per_row| Sets { address: routing.sets, count: most_sets, pairs_per_row };
        let prepared =
            prepare(gpu, workspace, step.rows.address(), [rows, hidden], Some(step.norm))?;
        let write = Write::Gated(self.activation);
        let windows = Window::side_by_side(gate_up.iter().map(GpuMatrix::outputs), write);
        for (stack, window) in gate_up.iter().zip(windows) {
            gpu.push(stack.launch_for_sets(&prepared, sets(spec.used), window, gated));
        }
        let prepared = prepare(gpu, workspace, gated.address, [pairs, spec.width], None)?;
        gpu.push(down.launch_for_sets(&prepared, sets(1), Window::whole(hidden), outputs));
        gpu.push(Launch::new(
            "sum_experts",
            results.len().div_ceil(ROW_THREADS),
            ROW_THREADS,
            routing,
        ));
        Ok(())
    }
}
