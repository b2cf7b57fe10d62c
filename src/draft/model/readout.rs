//! The draft model's likeliest tokens, from a shortlist wherever the text allows one.

use crate::base::error::Result;
use crate::base::isa::Isa;
use crate::base::math::{exponentiate, rms_norm};
use crate::device::{Buffer, Write};
use crate::draft::linear::shortlist::{AutomaticShortlist, COMMON_TOKENS};
use crate::model::Model;
use crate::sample::top;

const CANDIDATES: usize = 12;

pub struct Readout {
    /// Absent for a vocabulary so small that it would save little.
    shortlist: Option<AutomaticShortlist>,
    input: Buffer,
    logits: Buffer,
}

impl Readout {
    pub fn new(model: &Model) -> Result<Self> {
        let (config, device, (_, matrix)) = (model.config(), model.device(), model.output_head());
        let shortlist = (config.vocab_size > 2 * COMMON_TOKENS)
            .then(|| AutomaticShortlist::new(&**matrix, COMMON_TOKENS, &**device));
        Ok(Self {
            shortlist: shortlist.transpose()?,
            input: device.zeros(config.hidden_size)?,
            logits: device.zeros(config.vocab_size)?,
        })
    }

    /// `state` is the final hidden state at the last token of `context`.
    pub fn likeliest(
        &mut self,
        model: &Model,
        state: &[f32],
        context: &[u32],
    ) -> Result<Vec<(u32, f32)>> {
        let ((norm, matrix), mut normed) = (model.output_head(), state.to_vec());
        rms_norm(&mut normed, norm, model.config().norm_eps);
        if let Some(shortlist) = self.shortlist.as_mut().filter(|own| own.suits(context)) {
            let scores = shortlist.score(&normed, context, &**matrix)?;
            let best = with_probabilities(scores.logits).into_iter();
            return Ok(best.map(|(at, share)| (scores.tokens[at as usize], share)).collect());
        }
        self.input.all_mut().copy_from(normed[..].into())?;
        matrix.apply(self.input.all(), None, Write::Replace, self.logits.all_mut())?;
        Ok(with_probabilities(self.logits.all().read()?.into_owned()))
    }
}

/// The indices of the largest logits, with their shares of the softmax.
fn with_probabilities(mut logits: Vec<f32>) -> Vec<(u32, f32)> {
    Isa::best().vectorise(
        #[inline(always)]
        || {
            let (_, total) = exponentiate(&mut logits);
            top(&logits, CANDIDATES).into_iter().map(|(at, weight)| (at, weight / total)).collect()
        },
    )
}
