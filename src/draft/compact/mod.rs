//! Compact heads: small networks that predict the model's final hidden state.
//!
//! A head fuses the final hidden state of the position before, the current token's embedding, and
//! its own *view* into the model. A deep head's view is the row's hidden state at its depth. At
//! depth 0 there is nothing to see yet, so the view is of the last verified position, at the deep
//! heads' depths: inner layers hold more about the tokens to come than the last one does. Gated
//! blocks refine the result, and the shortlist turns it into logits.

pub mod file;
pub mod shortlist;

use std::collections::HashMap;

use self::shortlist::{CUES, Scorer, Shortlist, Spread, context_cues};
use super::{Scores, Seen};
use crate::base::error::Result;
use crate::base::math::{dot, unit_rms};
use crate::device::cpu::{Matrix, Processor, Write};
use crate::draft::compact::file::{CompactFile, HeadCard, Quantised};
use crate::model::Model;

/// Read off the prediction: a weight for each cue, and the logit of "none of the candidates".
pub const EXTRAS: usize = CUES + 1;
/// More than a window's worth of context tokens.
const MOST_CACHED_SCORERS: usize = 1024;

pub struct CompactHeads {
    pub(super) heads: Vec<Head>,
    pub(super) shortlist: Shortlist,
    pub(super) embedding_spread: Spread,
    /// The shortlist's scorers, in 8 bits.
    pub(super) common: Matrix,
    pub(super) common_biases: Vec<f32>,
    rare: HashMap<u32, Scorer>,
    /// By sequence.
    chains: HashMap<usize, Chain>,
}

pub(super) struct Head {
    /// Absent at depth 0.
    pub exit_spread: Option<Spread>,
    pub fuse: Matrix,
    /// `gate_up` and `down`.
    pub blocks: Vec<[Matrix; 2]>,
    /// `[EXTRAS, hidden]`
    pub extras: Vec<f32>,
    pub extra_biases: Vec<f32>,
}

/// What the heads remember during a round.
struct Chain {
    /// The depth-0 head's view.
    anchor: Vec<f32>,
    /// For each row, the standardised final hidden state of the position before it: the true one
    /// for row 0, and after that the latest prediction.
    before: Vec<Vec<f32>>,
}

/// How many hidden-sized vectors a head at this depth reads.
pub fn input_count(depth: usize, heads: &[HeadCard]) -> usize {
    2 + if depth == 0 { heads.len() - 1 } else { 1 }
}

/// `before` and `view` are already standardised.
pub fn head_input(
    before: &[f32],
    token: u32,
    view: &[f32],
    embedding_spread: &Spread,
    model: &Model,
) -> Vec<f32> {
    let embedding = unit_rms(&model.backend().embedding(token));
    before
        .iter()
        .copied()
        .chain(embedding_spread.standardise(&embedding))
        .chain(view.iter().copied())
        .collect()
}

impl CompactHeads {
    pub fn load(file: &CompactFile, model: &Model, processor: &Processor) -> Result<Self> {
        let hidden = model.config().hidden_size;
        let spread = |name: &str| -> Result<Spread> {
            let mean = file.vector(&format!("{name}.mean"), hidden)?;
            Ok(Spread { mean, deviation: file.vector(&format!("{name}.deviation"), hidden)? })
        };
        let pack = |matrix: Quantised| Matrix::from_i8(processor, &matrix.weights, &matrix.scales);
        let mut heads = Vec::new();
        for (index, card) in file.card.heads.iter().enumerate() {
            let matrix = |name: &str, outputs, inputs| {
                pack(file.matrix(&format!("{index}.{name}"), outputs, inputs)?)
            };
            let block = |(block, &width): (usize, &usize)| {
                let gate_up =
                    matrix(&format!("blocks.{block}.gate_up"), width.saturating_mul(2), hidden)?;
                Ok([gate_up, matrix(&format!("blocks.{block}.down"), hidden, width)?])
            };
            heads.push(Head {
                exit_spread: (card.depth > 0)
                    .then(|| spread(&format!("{index}.exit")))
                    .transpose()?,
                fuse: matrix("fuse", hidden, input_count(card.depth, &file.card.heads) * hidden)?,
                blocks: card.blocks.iter().enumerate().map(block).collect::<Result<_>>()?,
                extras: file.vector(&format!("{index}.extras.weight"), EXTRAS * hidden)?,
                extra_biases: file.vector(&format!("{index}.extras.bias"), EXTRAS)?,
            });
        }
        let tokens = file.tokens("shortlist", model.config().vocab_size)?;
        let shortlist = Shortlist::new(tokens, spread("final")?, model);
        let mut common_biases = Vec::new();
        let common = pack(Quantised::new(shortlist.tokens.iter().map(|&token| {
            let scorer = shortlist.scorer(token, model);
            common_biases.push(scorer.bias);
            scorer.weights
        })))?;
        Ok(Self {
            heads,
            shortlist,
            embedding_spread: spread("embedding")?,
            common,
            common_biases,
            rare: HashMap::new(),
            chains: HashMap::new(),
        })
    }

    pub fn restart_chain(&mut self, sequence: usize, states: &[f32]) {
        let width = self.shortlist.final_spread.mean.len();
        let (inner, last) = states.split_at(states.len() - width);
        let spreads = self.heads.iter().filter_map(|head| head.exit_spread.as_ref());
        let anchor =
            spreads.zip(inner.chunks(width)).flat_map(|(spread, state)| spread.standardise(state));
        let before = vec![self.shortlist.final_spread.standardise(last).collect()];
        self.chains.insert(sequence, Chain { anchor: anchor.collect(), before });
    }

    pub fn score(
        &mut self,
        head: usize,
        seen: &Seen,
        state: &[f32],
        processor: &Processor,
    ) -> Option<Scores<'_>> {
        let (head, chain) = (&self.heads[head], self.chains.get_mut(&seen.sequence)?);
        let own_view: Option<Vec<f32>> =
            head.exit_spread.as_ref().map(|spread| spread.standardise(&unit_rms(state)).collect());
        let (before, &token) = (chain.before.get(seen.drafts)?, seen.context.last()?);
        let view = own_view.as_ref().unwrap_or(&chain.anchor);
        let prediction = head.predict(
            &head_input(before, token, view, &self.embedding_spread, seen.model),
            processor,
        );
        let extras: [f32; EXTRAS] = std::array::from_fn(|extra| {
            dot(&head.extras[extra * prediction.len()..][..prediction.len()], &prediction)
                + head.extra_biases[extra]
        });

        let (mut tokens, mut logits) = (self.shortlist.tokens.clone(), self.common_biases.clone());
        self.common.apply(processor, &prediction, Write::Add, &mut logits);
        if self.rare.len() > MOST_CACHED_SCORERS {
            self.rare.clear();
        }
        for (token, cues) in context_cues(seen.context) {
            let column = self.shortlist.column(token).unwrap_or_else(|| {
                let scorer = self
                    .rare
                    .entry(token)
                    .or_insert_with(|| self.shortlist.scorer(token, seen.model));
                tokens.push(token);
                logits.push(dot(&scorer.weights, &prediction) + scorer.bias);
                tokens.len() - 1
            });
            logits[column] += dot(&extras[..CUES], &cues);
        }
        logits.push(extras[CUES]);
        chain.before.truncate(seen.drafts + 1);
        chain.before.push(prediction);
        Some(Scores { tokens: tokens.into(), logits })
    }
}

impl Head {
    fn predict(&self, input: &[f32], processor: &Processor) -> Vec<f32> {
        let mut state = vec![0.0; self.fuse.outputs()];
        self.fuse.apply(processor, input, Write::Replace, &mut state);
        for [gate_up, down] in &self.blocks {
            let mut gated = vec![0.0; gate_up.outputs() / 2];
            gate_up.apply(processor, &unit_rms(&state), Write::Gated, &mut gated);
            down.apply(processor, &gated, Write::Add, &mut state);
        }
        state
    }
}
