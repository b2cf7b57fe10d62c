//! The full model's tokens for the rows of a step. A plain reply's are drawn on the device, and a
//! reply with rules for its logits has them read to the host.

use std::ops::Range;

use super::session::{Runner, Slot};
use crate::base::error::{Error, Result};
use crate::device::Draw;
use crate::logits::LogitProcessor;
use crate::model::{Model, Readout};

/// A token for each row, or `None` where no logit is a number.
pub type Drawn = Vec<Option<u32>>;

/// One reply's finished rows.
pub struct FinishedRows<'a> {
    pub slot: &'a mut Slot,
    pub rows: Range<usize>,
    /// Of the token that the first row decides.
    pub position: usize,
}

/// The outer error is the device's, and an inner one is that reply's alone.
pub fn draw(runner: &mut Runner, replies: &mut [FinishedRows]) -> Result<Vec<Result<Drawn>>> {
    let model = &mut *runner.model;
    let (mut draws, mut host_rows) = (Vec::new(), Vec::new());
    for FinishedRows { slot, rows, position } in replies.iter() {
        if slot.processor.is_some() {
            host_rows.extend(rows.clone());
        } else {
            let places = rows.clone().zip(*position..);
            draws.extend(places.map(|(row, position)| Draw {
                row,
                position,
                sampler: slot.sampler,
            }));
        }
    }
    let vocab_size = model.config().vocab_size;
    let Readout { tokens, logits } = model.draw_and_read(&draws, &host_rows)?;
    // The CPU can tell whether the GPU or the weights are to blame.
    if runner.fallback.is_some()
        && (tokens.contains(&None) || logits.iter().any(|logit| logit.is_nan()))
    {
        return Err(Error::Gpu("it gave logits that are not numbers".into()));
    }
    let (mut tokens, mut logits) = (tokens.into_iter(), logits.chunks_exact(vocab_size));
    let of_reply = |FinishedRows { slot, rows, .. }: &mut FinishedRows| match &mut slot.processor {
        None => Ok(tokens.by_ref().take(rows.len()).collect()),
        Some(processor) => {
            let own: Vec<&[f32]> = logits.by_ref().take(rows.len()).collect();
            draw_in_order(processor, &own, &slot.drafts)
        }
    };
    Ok(replies.iter_mut().map(of_reply).collect())
}

/// Stops at the first wrong draft, so that the processor sees only true tokens.
fn draw_in_order(processor: &mut LogitProcessor, rows: &[&[f32]], drafts: &[u32]) -> Result<Drawn> {
    let mut drawn = Vec::new();
    for (row, logits) in rows.iter().enumerate() {
        let token = processor.draw(logits)?;
        drawn.push(token);
        if token != drafts.get(row).copied() {
            break;
        }
    }
    Ok(drawn)
}

/// Scores the prompt's tokens that follow the rows from `first_row` on, if the reply wants that.
pub fn score_prompt(
    model: &mut Model,
    slot: &mut Slot,
    first_row: usize,
    next: &[u32],
) -> Result<()> {
    let processor = slot.processor.as_mut().filter(|processor| processor.scores_prompt());
    let Some(processor) = processor.filter(|_| !next.is_empty()) else { return Ok(()) };
    let rows: Vec<usize> = (first_row..first_row + next.len()).collect();
    let vocab_size = model.config().vocab_size;
    for (logits, &token) in model.logits(&rows)?.chunks_exact(vocab_size).zip(next) {
        processor.score_prompt(logits, token);
    }
    Ok(())
}
