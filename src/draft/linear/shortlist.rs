//! The shortlist that a whole-vocabulary head goes onto by itself, with no data and no calibration.
//!
//! A byte-pair vocabulary lists its commonest tokens first. So the candidates are the first few
//! thousand ids, and the tokens of the recent context, which bring in a text's own rare words.

use std::collections::HashMap;

use crate::base::error::Result;
use crate::base::math::{add_scaled, dot};
use crate::device::{Buffer, Device, Linear, Table, Write};
use crate::draft::Scores;
use crate::draft::compact::file::Quantised;
use crate::draft::compact::shortlist::WINDOW;

pub const COMMON_TOKENS: usize = 8192;

/// A shortlist does not suit a text while more than [`MOST_RARE`] of this many latest tokens are not
/// common ones, as in a language whose tokens all have high ids.
const LATEST: usize = 32;
const MOST_RARE: usize = 16;

pub struct AutomaticShortlist {
    /// The first rows of the head's matrix, in 8 bits.
    common: Box<dyn Linear>,
    /// Their mean, which is taken off them first, or it would use up most of those bits.
    centre: Vec<f32>,
    /// The rows of other tokens that the context has held.
    rare: HashMap<u32, Vec<f32>>,
    input: Buffer,
    logits: Buffer,
    size: usize,
}

/// The most memory that one head's shortlist takes.
pub fn bytes(hidden_size: usize) -> u64 {
    ((COMMON_TOKENS + 2 * WINDOW * size_of::<f32>()) * hidden_size) as u64
}

impl AutomaticShortlist {
    pub fn new(matrix: &dyn Table, size: usize, device: &dyn Device) -> Result<Self> {
        let mut centre = vec![0.0; matrix.row(0).len()];
        for token in 0..size {
            add_scaled(&mut centre, 1.0 / size as f32, &matrix.row(token));
        }
        let rows = Quantised::new((0..size).map(|token| {
            let mut row = matrix.row(token);
            add_scaled(&mut row, -1.0, &centre);
            row
        }));
        Ok(Self {
            common: device.linear(&[rows.part()])?,
            centre,
            rare: HashMap::new(),
            input: device.zeros(rows.weights.len() / size)?,
            logits: device.zeros(size)?,
            size,
        })
    }

    pub fn suits(&self, context: &[u32]) -> bool {
        let latest = context.iter().rev().take(LATEST);
        latest.filter(|&&token| token as usize >= self.size).count() <= MOST_RARE
    }

    /// `normed` is the hidden state after the head's norm, and `matrix` the one given to `new`.
    pub fn score(
        &mut self,
        normed: &[f32],
        context: &[u32],
        matrix: &dyn Table,
    ) -> Result<Scores<'static>> {
        self.input.all_mut().copy_from(normed.into())?;
        self.common.apply(self.input.all(), None, Write::Replace, self.logits.all_mut())?;
        let mut logits = self.logits.all().read()?.into_owned();
        let shared = dot(&self.centre, normed);
        logits.iter_mut().for_each(|logit| *logit += shared);

        let mut recent = context[context.len().saturating_sub(WINDOW)..].to_vec();
        recent.retain(|&token| token as usize >= self.size);
        recent.sort_unstable();
        recent.dedup();
        if self.rare.len() > WINDOW {
            self.rare.retain(|token, _| recent.binary_search(token).is_ok());
        }
        for &token in &recent {
            let row = self.rare.entry(token).or_insert_with(|| matrix.row(token as usize));
            logits.push(dot(row, normed));
        }
        Ok(Scores::new(Vec::from_iter((0..self.size as u32).chain(recent)), logits))
    }
}

#[test]
fn the_first_ids_and_the_contexts_tokens_get_the_whole_matrixs_logits() {
    let engine = crate::testing::engine("tiny-qwen3");
    let (device, (_, matrix)) = (engine.model().device(), engine.model().output_head());
    let state: Vec<f32> = (0..64).map(|index| (index as f32).sin()).collect();
    let mut shortlist = AutomaticShortlist::new(&**matrix, 32, &**device).unwrap();
    let with_rare = |count: usize| [vec![5; 100], vec![32; count]].concat();
    assert!(shortlist.suits(&with_rare(MOST_RARE)) && !shortlist.suits(&with_rare(MOST_RARE + 1)));
    assert!(shortlist.suits(&[with_rare(500), vec![5; LATEST]].concat()));
    let scores = shortlist.score(&state, &[300, 5, 90, 300], &**matrix).unwrap();
    assert_eq!(scores.tokens[30..], [30, 31, 90, 300]);
    let logit = |&token: &u32| dot(&matrix.row(token as usize), &state);
    crate::testing::assert_near(
        &scores.logits,
        &scores.tokens.iter().map(logit).collect::<Vec<_>>(),
        0.01,
    );
}
