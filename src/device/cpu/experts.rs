//! A mixture of experts. Rows are sorted by expert, and each product is one job over all the experts.

use std::sync::{Arc, Mutex, PoisonError};

use super::apply::{Job, Operand, run_together};
use super::linear::pack;
use super::rowwise::with_normed;
use crate::base::error::Result;
use crate::base::math::{Activation, add_scaled, sigmoid};
use crate::device::panels::{Arena, Matrix, Window};
use crate::device::threads::Disjoint;
use crate::device::{Experts, ExpertsStep, Part, Processor, Route, SliceMut, Write, route};
use crate::weights::layer_spec::ExpertsSpec;

/// With fewer rows, preparing every expert's inputs is quicker than waking the other threads.
const FEWEST_ROWS_TO_SHARE: usize = 3;

pub struct CpuExperts {
    pub spec: ExpertsSpec,
    pub activation: Activation,
    pub experts: Vec<Expert>,
    pub processor: Processor,
    pub arena: Arc<Arena>,
    pub scratch: Arc<Mutex<Scratch>>,
}

pub struct Expert {
    /// One matrix, or two if their types differ.
    gate_up: Vec<Matrix>,
    down: Matrix,
}

/// Each has a row for each pair of a token and one of its experts, in the order of the experts.
#[derive(Default)]
pub struct Scratch {
    gated: Vec<f32>,
    outputs: Vec<f32>,
}

/// An expert that some rows were routed to.
struct Group<'a> {
    expert: &'a Expert,
    rows: Vec<usize>,
    /// Its first row in the scratch.
    first_pair: usize,
}

impl Experts for CpuExperts {
    fn push(&mut self, gate_up: &[Part], down: Part) -> Result<()> {
        let gate_up = pack(gate_up, &self.arena, &self.processor)?;
        let down = pack(&[down], &self.arena, &self.processor)?.remove(0);
        self.experts.push(Expert { gate_up, down });
        Ok(())
    }

    fn apply(&self, step: ExpertsStep, results: SliceMut) -> Result<()> {
        let logits = step.router_logits.host().chunks_exact(self.spec.router_outputs());
        let routes: Vec<Vec<Route>> = logits.clone().map(|own| route(&self.spec, own)).collect();
        let (groups, pairs_of_row) = self.group(&routes);
        let (hidden, pairs) = (self.experts[0].down.outputs(), routes.len() * self.spec.used);
        let Scratch { gated, outputs } =
            &mut *self.scratch.lock().unwrap_or_else(PoisonError::into_inner);
        let gated = first_of(gated, pairs * self.spec.width);
        let outputs = first_of(outputs, pairs * hidden);
        let alone = self.processor.alone();
        let preparing = if routes.len() < FEWEST_ROWS_TO_SHARE { &alone } else { &self.processor };

        with_normed(&self.processor, step.rows.host(), Some(step.norm), |rows| {
            let matrices = &self.experts[0].gate_up;
            let write = Write::Gated(self.activation);
            let windows = Window::side_by_side(matrices.iter().map(Matrix::outputs), write);
            for (side, window) in windows.enumerate() {
                let all = Operand::new(&matrices[side], &self.processor, rows);
                let operands = preparing.map(&groups, |group| all.select(&group.rows));
                self.multiply(&groups, |expert| &expert.gate_up[side], &operands, window, gated);
            }
        });
        let operands = preparing.map(&groups, |Group { expert, rows, first_pair }| {
            let own = &gated[first_pair * self.spec.width..][..rows.len() * self.spec.width];
            Operand::new(&expert.down, &alone, own)
        });
        self.multiply(&groups, |expert| &expert.down, &operands, Window::whole(hidden), outputs);

        let shared = step.shared.map(|rows| rows.host());
        let gates: Vec<f32> = logits.map(|own| sigmoid(own[own.len() - 1])).collect();
        let results = Disjoint::new(results.host());
        preparing.run(routes.len(), &|row| {
            // SAFETY: each task takes its own row.
            let total = unsafe { results.part(row * hidden..(row + 1) * hidden) };
            self.processor.isa.vectorise(
                #[inline(always)]
                || {
                    total.fill(0.0);
                    for (route, pair) in
                        routes[row].iter().zip(&pairs_of_row[row * self.spec.used..])
                    {
                        add_scaled(total, route.weight, &outputs[pair * hidden..]);
                    }
                    if let Some(shared) = shared {
                        add_scaled(total, gates[row], &shared[row * hidden..]);
                    }
                },
            );
        });
        Ok(())
    }
}

impl CpuExperts {
    /// Also returns where each row's routes stand in the scratch, as `[row][route]`.
    fn group(&self, routes: &[Vec<Route>]) -> (Vec<Group<'_>>, Vec<usize>) {
        let used = self.spec.used;
        let expert_of = |index: usize| routes[index / used][index % used].expert;
        let mut order: Vec<usize> = (0..routes.len() * used).collect();
        order.sort_by_cached_key(|&index| expert_of(index));
        let mut pairs_of_row = vec![0; order.len()];
        for (pair, &index) in order.iter().enumerate() {
            pairs_of_row[index] = pair;
        }
        let group = |same: &[usize]| Group {
            expert: &self.experts[expert_of(same[0])],
            rows: same.iter().map(|index| index / used).collect(),
            first_pair: pairs_of_row[same[0]],
        };
        let groups = order.chunk_by(|&a, &b| expert_of(a) == expert_of(b)).map(group).collect();
        (groups, pairs_of_row)
    }

    fn multiply(
        &self,
        groups: &[Group],
        matrix_of: impl Fn(&Expert) -> &Matrix,
        operands: &[Operand],
        window: Window,
        mut results: &mut [f32],
    ) {
        let mut jobs = Vec::with_capacity(groups.len());
        for (group, operand) in groups.iter().zip(operands) {
            let (own, rest) = results.split_at_mut(group.rows.len() * window.width());
            jobs.push(Job::new(matrix_of(group.expert), operand, window, own));
            results = rest;
        }
        run_together(&self.processor, &jobs);
    }
}

fn first_of(scratch: &mut Vec<f32>, length: usize) -> &mut [f32] {
    scratch.resize(scratch.len().max(length), 0.0);
    &mut scratch[..length]
}
