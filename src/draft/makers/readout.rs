//! From a state of makers' heads to their logits.

use std::sync::Arc;

use crate::base::error::Result;
use crate::device::{Buffer, Table, Write};
use crate::draft::linear::shortlist::AutomaticShortlist;
use crate::draft::{ProbeInput, Scores};
use crate::model::Model;

/// Twice that of other heads, since these are right so often that a missing token is a large share of
/// their errors.
pub const SHORTLIST: usize = 16_384;

pub struct Readout {
    matrix: Arc<dyn Table>,
    /// The token of each output.
    tokens: Vec<u32>,
    /// Absent where the makers chose the tokens, or where there are few.
    shortlist: Option<AutomaticShortlist>,
    input: Buffer,
    logits: Buffer,
}

impl Readout {
    /// Without `tokens`, the matrix has a row for each of the model's.
    pub fn new(matrix: Arc<dyn Table>, tokens: Option<Vec<u32>>, model: &Model) -> Result<Self> {
        let (device, vocab_size) = (model.device(), model.config().vocab_size);
        let shortlist = (tokens.is_none() && vocab_size > 2 * SHORTLIST)
            .then(|| AutomaticShortlist::new(&*matrix, SHORTLIST, &**device));
        let tokens = tokens.unwrap_or_else(|| (0..vocab_size as u32).collect());
        Ok(Self {
            shortlist: shortlist.transpose()?,
            input: device.zeros(matrix.row(0).len())?,
            logits: device.zeros(tokens.len())?,
            matrix,
            tokens,
        })
    }

    /// Which tokens are scored depends on `seen` alone.
    pub fn score(&mut self, state: &[f32], seen: &ProbeInput) -> Result<Scores<'static>> {
        let suits = |own: &&mut AutomaticShortlist| seen.may_shortlist && own.suits(seen.context);
        if let Some(shortlist) = self.shortlist.as_mut().filter(suits) {
            return shortlist.score(state, seen.context, &*self.matrix);
        }
        self.input.all_mut().copy_from(state.into())?;
        self.matrix.apply(self.input.all(), None, Write::Replace, self.logits.all_mut())?;
        Ok(Scores::new(self.tokens.clone(), self.logits.all().read()?.into_owned()))
    }
}
