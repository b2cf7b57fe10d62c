//! The real model and heads as the decoder's [`Target`].

use std::ops::Range;
use std::time::{Duration, Instant};

use super::Engine;
use super::costs::{Crowd, MeasuredCosts};
use crate::base::error::Result;
use crate::base::watch::Watch;
use crate::decode::{Costs, Target};
use crate::device::{Draw, Place};
use crate::draft::{Guess, Heads, Seen};
use crate::model::Model;
use crate::sample::Sampler;

pub struct Session<'a> {
    pub model: &'a mut Model,
    pub(super) heads: &'a mut Heads,
    pub(super) costs: &'a mut MeasuredCosts,
    pub seat: Seat,
    pub probe_time: Duration,
    /// Absent if no head will read a verified position's states.
    pub taps: Option<Vec<usize>>,
    watch: &'a Watch,
}

/// Which reply the session stands for. A batch changes this as it goes round.
#[derive(Clone, Copy)]
pub struct Seat {
    pub sequence: usize,
    /// The model's row that the decoder calls 0.
    pub first_row: usize,
    pub sampler: Sampler,
    pub crowd: Option<Crowd>,
}

impl Seat {
    pub fn alone(sequence: usize, sampler: Sampler) -> Self {
        Self { sequence, first_row: 0, sampler, crowd: None }
    }
}

impl<'a> Session<'a> {
    pub fn new(engine: &'a mut Engine, sampler: Sampler, drafts: bool, watch: &'a Watch) -> Self {
        let Engine { model, heads, costs, .. } = engine;
        let taps = heads.taps().filter(|_| drafts);
        costs.forget_old();
        Self {
            model,
            heads,
            costs,
            seat: Seat::alone(0, sampler),
            probe_time: Duration::ZERO,
            taps,
            watch,
        }
    }

    /// The draws for some rows, of which the first decides the token at `position`.
    pub fn draws(&self, rows: Range<usize>, position: usize) -> impl Iterator<Item = Draw> + use<> {
        let Seat { first_row, sampler, .. } = self.seat;
        rows.zip(position..).map(move |(row, position)| Draw {
            row: first_row + row,
            position,
            sampler,
        })
    }
}

impl Target for Session<'_> {
    fn layers(&self) -> usize {
        self.model.config().layers
    }

    fn start_row(&mut self, row: usize, token: u32, position: usize) -> Result<()> {
        let Seat { sequence, first_row, .. } = self.seat;
        self.model.start_row(first_row + row, token, Place { sequence, position })
    }

    fn run_layer(&mut self, layer: usize, rows: Range<usize>) -> Result<()> {
        self.watch.check()?;
        let first = self.seat.first_row;
        self.model.forward(
            layer..layer + 1,
            first + rows.start..first + rows.end,
            self.taps.as_deref().unwrap_or_default(),
        )
    }

    fn probe(&mut self, head: usize, row: usize, context: &[u32]) -> Option<Guess> {
        let Seat { sequence, first_row, ref sampler, .. } = self.seat;
        let start = Instant::now();
        let guess = self.model.state(first_row + row).and_then(|state| {
            let seen =
                Seen { model: self.model, sequence, drafts: row, context, state: &state, sampler };
            self.heads.guess(head, &seen)
        });
        self.probe_time += start.elapsed();
        // Only a GPU can fail here, and it fails again at the draw that ends the round.
        guess.ok().flatten()
    }

    fn draw(&mut self, rows: Range<usize>, position: usize) -> Result<Vec<Option<u32>>> {
        let draws: Vec<Draw> = self.draws(rows, position).collect();
        self.model.draw(&draws)
    }

    fn keep(&mut self, row: usize, length: usize) -> Result<()> {
        let Seat { sequence, first_row, .. } = self.seat;
        self.model.set_length(sequence, length);
        if let Some(taps) = &self.taps {
            self.heads.restart(sequence, &self.model.states(first_row + row, taps)?);
        }
        Ok(())
    }

    fn costs(&mut self, position: usize) -> Result<Costs> {
        self.costs_in_seat(position)
    }
}
