//! What a head is trained towards, and the gradient of that.
//!
//! Cross-entropy to the model's best guesses, over just the candidates that the head will have
//! when it drafts, plus a squared error on the final hidden state. The gradient is written out,
//! because each sample has its own candidates.

use std::sync::OnceLock;

use candle_core::{Device, Result, Tensor};

use super::network::Pass;
use crate::base::isa::Isa;
use crate::base::math::{add_scaled, dot, exponentiate};
use crate::draft::compact::EXTRAS;
use crate::draft::compact::shortlist::{CUES, Scorer, Shortlist, context_cues};
use crate::model::Model;
use crate::sample::argmax;

/// Under 1, because a draft is wanted to be the model's best token, not a typical one.
const LABEL_TEMPERATURE: f32 = 0.5;
/// The squared error teaches far more from each token than the label does, and keeps a prediction
/// fit to stand in for the true state in a chain.
const STATE_WEIGHT: f32 = 15.0;

pub struct Objective<'a> {
    model: &'a Model,
    pub shortlist: Shortlist,
    /// `[shortlist, hidden]`
    common: Tensor,
    scorers: Vec<OnceLock<Scorer>>,
    isa: Isa,
}

pub struct Sample<'a> {
    pub context: &'a [u32],
    pub teacher_top: Vec<(u32, f32)>,
    /// Standardised.
    pub final_hidden: Vec<f32>,
}

pub struct Marks {
    /// For each sample, the predicted state and the best candidate.
    pub answers: Vec<(Vec<f32>, Option<u32>)>,
    at_logits: Vec<f32>,
    at_prediction: Vec<f32>,
    at_extras: Vec<f32>,
}

impl<'a> Objective<'a> {
    pub fn new(shortlist: Shortlist, model: &'a Model) -> Result<Self> {
        let weights =
            shortlist.tokens.iter().flat_map(|&token| shortlist.scorer(token, model).weights);
        let shape = (shortlist.tokens.len(), model.config().hidden_size);
        Ok(Self {
            model,
            common: Tensor::from_vec(weights.collect(), shape, &Device::Cpu)?,
            shortlist,
            scorers: (0..model.config().vocab_size).map(|_| OnceLock::new()).collect(),
            isa: Isa::best(),
        })
    }

    fn scorer(&self, token: u32) -> &Scorer {
        self.scorers[token as usize].get_or_init(|| self.shortlist.scorer(token, self.model))
    }

    pub fn mark(&self, pass: &Pass, samples: &[Sample]) -> Result<Marks> {
        let prediction = pass.prediction.detach();
        let products = prediction.matmul(&self.common.t()?)?.to_vec2::<f32>()?;
        let biases: Vec<f32> =
            self.shortlist.tokens.iter().map(|&token| self.scorer(token).bias).collect();
        let mut marks = Marks {
            answers: Vec::new(),
            at_logits: Vec::new(),
            at_prediction: Vec::new(),
            at_extras: Vec::new(),
        };
        let outputs = prediction.to_vec2::<f32>()?.into_iter().zip(pass.extras.to_vec2::<f32>()?);
        for (((prediction, extras), mut logits), sample) in outputs.zip(products).zip(samples) {
            add_scaled(&mut logits, 1.0, &biases);
            self.isa.vectorise(
                #[inline(always)]
                || self.mark_one(prediction, &extras, logits, sample, &mut marks),
            );
        }
        Ok(marks)
    }

    /// `logits` arrives with the shortlist's columns, and gains the context's and "none of these".
    #[inline(always)]
    fn mark_one(
        &self,
        prediction: Vec<f32>,
        extras: &[f32],
        mut logits: Vec<f32>,
        sample: &Sample,
        marks: &mut Marks,
    ) {
        let common = logits.len();
        let mut rare = Vec::new();
        let mut cued = Vec::new();
        for (token, cues) in context_cues(sample.context) {
            let column = self.shortlist.column(token).unwrap_or(logits.len());
            if column >= common {
                rare.push(token);
                logits
                    .push(dot(&self.scorer(token).weights, &prediction) + self.scorer(token).bias);
            }
            logits[column] += dot(&extras[..CUES], &cues);
            cued.push((column, cues));
        }
        let token_at = |column: usize| {
            self.shortlist.tokens.get(column).copied().unwrap_or_else(|| rare[column - common])
        };
        let best = argmax(&logits).map(token_at);
        let none_of_these = logits.len();
        logits.push(extras[CUES]);

        // The gradient of cross-entropy at the logits is the softmax less the label.
        let mut gradient = logits;
        let (_, total) = exponentiate(&mut gradient);
        gradient.iter_mut().for_each(|weight| *weight /= total);
        let mut label: Vec<f32> =
            sample.teacher_top.iter().map(|(_, logit)| logit / LABEL_TEMPERATURE).collect();
        let (_, total) = exponentiate(&mut label);
        for (&(token, _), weight) in sample.teacher_top.iter().zip(label) {
            let in_context =
                || rare.iter().position(|&rare| rare == token).map(|index| common + index);
            gradient[self.shortlist.column(token).or_else(in_context).unwrap_or(none_of_these)] -=
                weight / total;
        }

        let mut at_extras = [0.0; EXTRAS];
        cued.iter().for_each(|(column, cues)| add_scaled(&mut at_extras, gradient[*column], cues));
        at_extras[CUES] = gradient[none_of_these];
        let pull = 2.0 * STATE_WEIGHT / prediction.len() as f32;
        let errors = prediction
            .iter()
            .zip(&sample.final_hidden)
            .map(|(guess, truth)| pull * (guess - truth));
        let mut at_prediction: Vec<f32> = errors.collect();
        for (&token, &weight) in rare.iter().zip(&gradient[common..]) {
            add_scaled(&mut at_prediction, weight, &self.scorer(token).weights);
        }
        marks.at_logits.extend(&gradient[..common]);
        marks.at_prediction.extend(at_prediction);
        marks.at_extras.extend(at_extras);
        marks.answers.push((prediction, best));
    }

    /// The summed loss's gradients at a pass's prediction and at its extras.
    pub fn gradients(&self, marks: &mut Marks) -> Result<(Tensor, Tensor)> {
        let samples = marks.answers.len();
        let tensor = |values: &mut Vec<f32>| {
            Tensor::from_vec(std::mem::take(values), (samples, ()), &Device::Cpu)
        };
        let through_shortlist = tensor(&mut marks.at_logits)?.matmul(&self.common)?;
        Ok((
            (through_shortlist + tensor(&mut marks.at_prediction)?)?,
            tensor(&mut marks.at_extras)?,
        ))
    }
}
