//! Thresholds from held-out replies, read by the very heads that will draft.

use super::store::{Record, State, Store};
use crate::base::error::Result;
use crate::base::watch::{Unit, Watch};
use crate::draft::Heads;
use crate::draft::calibration::{Calibration, LEVELS, Level};
use crate::draft::walk::{Position, Reading, Readings, Walk};
use crate::model::Model;
use crate::sample::Sampler;

/// A threshold that fewer tokens pass would be luck.
const FEWEST_EXITS: usize = 20;

pub struct Calibrated {
    pub calibration: Calibration,
    /// Each head's, over all held-out tokens.
    pub agreements: Vec<f32>,
}

/// The store must hold the state at every head's depth but 0.
pub fn calibrate(
    heads: &mut Heads,
    store: &Store,
    model: &Model,
    watch: &Watch,
) -> Result<Calibrated> {
    let readings = read(heads, store, &store.split(true), model, watch)?;
    let count = heads.depths().len();
    let levels = LEVELS.iter().map(|&accuracy| level(accuracy, &readings, count)).collect();
    let calibration = Calibration { levels, ..heads.calibration().clone() };
    let right = |head: usize| {
        readings.iter().filter(|token| token[head].is_some_and(|reading| reading.right)).count()
    };
    let agreements = (0..count).map(|head| right(head) as f32 / readings.len().max(1) as f32);
    Ok(Calibrated { calibration, agreements: agreements.collect() })
}

/// The share of all layers that would not have to run, if each token left at its first right head.
/// One number thus ranks sets of heads that stand at different depths.
pub fn layers_saved(
    heads: &mut Heads,
    store: &Store,
    records: &[&Record],
    model: &Model,
    watch: &Watch,
) -> Result<f32> {
    let (readings, layers) = (read(heads, store, records, model, watch)?, model.layers());
    let saved = |token: &Readings| {
        let first_right =
            token.iter().position(|reading| reading.is_some_and(|reading| reading.right));
        first_right.map_or(0, |head| layers - heads.depths()[head])
    };
    Ok(readings.iter().map(saved).sum::<usize>() as f32 / (layers * readings.len().max(1)) as f32)
}

/// For each token.
fn read(
    heads: &mut Heads,
    store: &Store,
    records: &[&Record],
    model: &Model,
    watch: &Watch,
) -> Result<Vec<Readings>> {
    let total: usize = records.iter().map(|record| record.example.supervised().len()).sum();
    let mut readings = Vec::new();
    for record in records {
        watch.report("Calibrating", readings.len() as u64, total as u64, Unit::Steps)?;
        let (tokens, positions) = (&record.example.tokens, record.example.supervised());
        let mut walk = Walk::new(store.state(record, positions.start - 1)?.hidden, Sampler::GREEDY);
        for position in positions {
            let State { top, hidden } = store.state(record, position)?;
            let at = Position {
                context: &tokens[..=position],
                states: hidden,
                next: tokens[position + 1],
                chosen: top[0].0,
            };
            readings.push(walk.read(heads, model, at)?);
        }
    }
    Ok(readings)
}

/// Each head is calibrated only on the tokens that earlier heads let through: the harder ones.
pub fn level(accuracy: f32, readings: &[Readings], heads: usize) -> Level {
    let mut reaching: Vec<&Readings> = readings.iter().collect();
    let threshold_of = |head: usize| {
        let own =
            reaching.iter().filter_map(|token| token[head]).filter(|reading| !reading.preempted);
        let limit = threshold(own.collect(), accuracy);
        reaching.retain(|token| !token[head].is_some_and(|reading| reading.exits(limit)));
        limit
    };
    Level { accuracy, thresholds: (0..heads).map(threshold_of).collect() }
}

/// Just above the highest uncertainty at which the tokens up to it still agree often enough.
fn threshold(mut readings: Vec<Reading>, accuracy: f32) -> Option<f32> {
    readings.retain(|reading| reading.uncertainty.is_finite());
    readings.sort_by(|a, b| a.uncertainty.total_cmp(&b.uncertainty));
    let (mut count, mut right, mut highest) = (0, 0, None);
    for tied in readings.chunk_by(|a, b| a.uncertainty == b.uncertainty) {
        count += tied.len();
        right += tied.iter().filter(|reading| reading.right).count();
        if count >= FEWEST_EXITS && right as f32 / count as f32 >= accuracy {
            highest = Some(tied[0].uncertainty.next_up());
        }
    }
    highest
}
