//! Thresholds from held-out replies, read by the very heads that will draft.

use super::pack::Packed;
use super::store::{Record, Store};
use crate::base::error::Result;
use crate::base::watch::{Unit, Watch};
use crate::draft::calibration::{Calibration, LEVELS, Level};
use crate::draft::lookup::sure_match;
use crate::draft::{Drafter, Heads, Seen, Source};
use crate::model::Model;
use crate::sample::Sampler;

/// A threshold that fewer tokens pass would be luck.
const FEWEST_EXITS: usize = 20;
/// The walk follows a chain about where the decoder would: after a right and fairly sure guess.
const CHAIN_PROBABILITY: f32 = 0.4;
const LONGEST_CHAIN: usize = 4;

#[derive(Clone, Copy)]
pub struct Reading {
    pub uncertainty: f32,
    pub right: bool,
    /// Lookup would draft this token, so it says nothing about the head's own drafts.
    pub preempted: bool,
}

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
    let (readings, layers) = (read(heads, store, records, model, watch)?, model.config().layers);
    let saved = |token: &Vec<Option<Reading>>| {
        let first_right =
            token.iter().position(|reading| reading.is_some_and(|reading| reading.right));
        first_right.map_or(0, |head| layers - heads.depths()[head])
    };
    Ok(readings.iter().map(saved).sum::<usize>() as f32 / (layers * readings.len().max(1)) as f32)
}

/// `[token][head]`
fn read(
    heads: &mut Heads,
    store: &Store,
    records: &[&Record],
    model: &Model,
    watch: &Watch,
) -> Result<Vec<Vec<Option<Reading>>>> {
    let (width, depths) = (model.config().hidden_size, heads.depths().to_vec());
    let packed = Packed::new(&records.iter().map(|record| &record.example).collect::<Vec<_>>());
    let (mut readings, total) = (Vec::new(), packed.supervised_count() as u64);
    for (index, record) in records.iter().enumerate() {
        watch.report("Calibrating", readings.len() as u64, total, Unit::Steps)?;
        let mut row = 0;
        for position in packed.supervised_positions(index) {
            if row == 0 {
                heads.restart(0, &store.state(record, position - 1)?.hidden);
            }
            let state = store.state(record, position)?;
            let (context, label) =
                (&packed.inputs[index][..=position], packed.labels[index][position]);
            let found = sure_match(context);
            let mut chains = found == Some(label);
            let mut token = vec![None; depths.len()];
            // Deepest first, so that the prediction left for the next row is the first head's.
            for (head, &depth) in depths.iter().enumerate().rev() {
                let recorded = depths[..head].iter().filter(|&&depth| depth > 0).count();
                let hidden = &state.hidden[recorded * width..][..width];
                let seen = Seen {
                    model,
                    sequence: 0,
                    drafts: row,
                    context,
                    state: hidden,
                    sampler: &Sampler::GREEDY,
                    may_shortlist: false,
                };
                let Some(guess) = heads.probe(Source::Head(head), &seen)? else { continue };
                let (uncertainty, guess) = (guess.uncertainty.unwrap_or(f32::NAN), guess.best);
                chains |=
                    head == 0 && guess.token == label && guess.probability > CHAIN_PROBABILITY;
                token[head] = Some(Reading {
                    uncertainty,
                    right: guess.token == state.top[0].0,
                    preempted: found.is_some_and(|found| depth > 0 || found == guess.token),
                });
            }
            readings.push(token);
            row = if chains && row < LONGEST_CHAIN { row + 1 } else { 0 };
        }
    }
    Ok(readings)
}

/// Each head is calibrated only on the tokens that earlier heads let through: the harder ones.
pub fn level(accuracy: f32, readings: &[Vec<Option<Reading>>], heads: usize) -> Level {
    let mut reaching: Vec<&Vec<Option<Reading>>> = readings.iter().collect();
    let threshold_of = |head: usize| {
        let own =
            reaching.iter().filter_map(|token| token[head]).filter(|reading| !reading.preempted);
        let limit = threshold(own.collect(), accuracy);
        reaching.retain(|token| {
            !token[head].zip(limit).is_some_and(|(reading, limit)| reading.uncertainty < limit)
        });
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
