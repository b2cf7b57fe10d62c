//! From a row's final hidden state to its logits and its token.

use std::borrow::Cow;
use std::sync::Arc;

use super::Model;
use super::activations::Rows;
use super::blueprint::Blueprint;
use super::tensor_loader::TensorLoader;
use crate::base::error::Result;
use crate::device::{Buffer, Draw, MAX_ROWS, Norm, Slice, Table, Write};

pub struct OutputHead {
    norm: Buffer,
    /// With any factor on the logits in it, so that whatever reads through these two has that as well.
    norm_weight: Vec<f32>,
    lm_head: Arc<dyn Table>,
    gathered: Rows,
    logits: Rows,
}

/// What one pass over the output matrix gave.
pub struct Readout<'a> {
    pub tokens: Vec<Option<u32>>,
    pub logits: Cow<'a, [f32]>,
}

impl OutputHead {
    pub fn load(blueprint: &Blueprint, loader: TensorLoader) -> Result<Self> {
        let config = &loader.checkpoint.config;
        let mut norm_weight = loader.floats(&blueprint.norm)?;
        norm_weight.iter_mut().for_each(|weight| *weight *= config.logit_scale);
        Ok(Self {
            norm: loader.device.upload(&norm_weight)?,
            norm_weight,
            lm_head: loader.table(&blueprint.lm_head)?,
            gathered: Rows::new(loader.device, MAX_ROWS, config.hidden_size)?,
            logits: Rows::new(loader.device, MAX_ROWS, config.vocab_size)?,
        })
    }

    pub fn matrix(&self) -> &Arc<dyn Table> {
        &self.lm_head
    }
}

impl Model {
    /// The final norm and the output matrix, for at most [`MAX_ROWS`] rows.
    fn read_out(&mut self, rows: &[usize]) -> Result<Slice<'_>> {
        let OutputHead { norm, lm_head, gathered, logits, .. } = &mut self.output;
        let mut count = 0;
        for run in
            rows.chunk_by(|&a, &b| a + 1 == b && self.stage_of_row[a] == self.stage_of_row[b])
        {
            let hidden = &self.stages[self.stage_of_row[run[0]]].activations.hidden;
            gathered
                .get_mut(&(count..count + run.len()))
                .copy_from(hidden.get(&(run[0]..run[0] + run.len())))?;
            count += run.len();
        }
        let all = &(0..count);
        if count > 0 {
            let norm = Norm { weight: norm, eps: self.config.norm_eps };
            lm_head.apply(gathered.get(all), Some(norm), Write::Replace, logits.get_mut(all))?;
            if let Some(cap) = self.config.logit_cap {
                self.stages[self.stages.len() - 1].device.soft_cap(logits.get_mut(all), cap)?;
            }
        }
        Ok(logits.get(all))
    }

    /// `[rows, vocab]`
    pub fn logits(&mut self, rows: &[usize]) -> Result<Cow<'_, [f32]>> {
        self.read_out(rows)?.read()
    }

    /// One token for each draw, or `None` where no logit is a number.
    pub fn draw(&mut self, draws: &[Draw]) -> Result<Vec<Option<u32>>> {
        self.draw_and_read(draws, &[]).map(|drawn| drawn.tokens)
    }

    /// [`Model::draw`] and the [`Model::logits`] of other rows, from one pass over the output matrix.
    pub fn draw_and_read(&mut self, draws: &[Draw], rows: &[usize]) -> Result<Readout<'_>> {
        let all: Vec<usize> =
            draws.iter().map(|draw| draw.row).chain(rows.iter().copied()).collect();
        self.read_out(&all)?;
        let (logits, drawn) = (&self.output.logits, draws.len());
        let tokens = match draws {
            [] => Vec::new(),
            _ => self.device().draw(logits.get(&(0..drawn)), draws)?,
        };
        let logits = match rows {
            [] => Cow::default(),
            _ => logits.get(&(drawn..all.len())).read()?,
        };
        Ok(Readout { tokens, logits })
    }

    /// The final norm's weight, and the output matrix.
    pub fn output_head(&self) -> (&[f32], &Arc<dyn Table>) {
        (&self.output.norm_weight, &self.output.lm_head)
    }

    /// The vector whose dot product with a unit-RMS final hidden state is this token's logit.
    pub fn output_direction(&self, token: u32) -> Vec<f32> {
        let row = self.output.lm_head.row(token as usize);
        row.iter().zip(&self.output.norm_weight).map(|(weight, gain)| weight * gain).collect()
    }
}
