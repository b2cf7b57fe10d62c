//! Compact heads: small networks that predict the model's final hidden state.
//!
//! A head fuses the final hidden state of the position before, the current token's embedding, and
//! its own *view* into the model. A deep head's view is the row's hidden state at its depth. At
//! depth 0 there is nothing to see yet, so the view is of the last verified position, at the deep
//! heads' depths: inner layers hold more about the tokens to come than the last one does. Gated
//! blocks refine the result, and the shortlist turns it into logits. A large model's heads work in a
//! narrower state, which is widened at the end. A deep view is already close to the final state, so
//! it can skip the network, which then learns only the difference.

pub mod file;
pub mod shortlist;

use std::collections::HashMap;

use self::file::{CompactFile, HeadCard, Quantised};
use self::shortlist::{CUES, Scorer, Shortlist, Spread, context_cues};
use super::heads::HeadNetworks;
use super::{ProbeInput, Scores};
use crate::base::error::Result;
use crate::base::math::{Activation, dot, unit_rms};
use crate::device::{Buffer, Linear, Norm, Part, Write};
use crate::model::Model;

/// Read off the prediction: a weight for each cue, and the logit of "none of the candidates".
pub const EXTRAS: usize = CUES + 1;
/// More than a window's worth of context tokens.
const MOST_CACHED_SCORERS: usize = 1024;

pub struct CompactHeads {
    heads: Vec<Head>,
    shortlist: Shortlist,
    embedding_spread: Spread,
    /// The shortlist's scorers, in 8 bits.
    common: Box<dyn Linear>,
    rare: HashMap<u32, Scorer>,
    /// By sequence.
    chains: HashMap<usize, Chain>,
    scratch: Scratch,
}

struct Head {
    /// Absent at depth 0.
    exit_spread: Option<Spread>,
    view_only: bool,
    /// What each dimension of its view is multiplied by, on the way around the network.
    skip: Option<Vec<f32>>,
    width: usize,
    fuse: Box<dyn Linear>,
    blocks: Vec<Block>,
    /// From the head's width to the hidden size, if those differ.
    widen: Option<Box<dyn Linear>>,
    /// The weight of the blocks' norms.
    ones: Buffer,
    /// `[EXTRAS, hidden]`
    extras: Vec<f32>,
    extra_biases: Vec<f32>,
    /// How many its matrices have.
    weights: u64,
}

struct Block {
    width: usize,
    gate_up: Box<dyn Linear>,
    down: Box<dyn Linear>,
}

/// On the model's device.
struct Scratch {
    input: Buffer,
    state: Buffer,
    prediction: Buffer,
    gated: Buffer,
    logits: Buffer,
}

/// What the heads remember during a round.
struct Chain {
    /// The depth-0 head's view.
    anchor: Vec<f32>,
    /// For each row, the standardised final hidden state of the position before it: the true one
    /// for row 0, and after that the latest prediction.
    before: Vec<Vec<f32>>,
}

/// How many hidden-sized vectors one of `heads` reads.
pub fn input_count(head: &HeadCard, heads: &[HeadCard]) -> usize {
    match head {
        HeadCard { view_only: true, .. } => 1,
        HeadCard { depth: 0, .. } => 2 + heads.len() - 1,
        _ => 3,
    }
}

/// `before` and `view` are already standardised.
pub fn head_input(
    before: &[f32],
    token: u32,
    view: &[f32],
    embedding_spread: &Spread,
    model: &Model,
) -> Vec<f32> {
    let embedding = unit_rms(&model.embedding(token));
    before
        .iter()
        .copied()
        .chain(embedding_spread.standardise(&embedding))
        .chain(view.iter().copied())
        .collect()
}

impl CompactHeads {
    pub fn load(file: &CompactFile, model: &Model) -> Result<Self> {
        let (hidden, device) = (model.config().hidden_size, model.device());
        let spread = |name: &str| file.spread(name, hidden);

        let heads = (0..file.card.heads.len()).map(|index| Head::load(file, index, model));
        let heads = heads.collect::<Result<Vec<_>>>()?;
        let tokens = file.tokens("shortlist", model.config().vocab_size)?;
        let shortlist = Shortlist::new(tokens, spread("final")?, model);
        let mut biases = Vec::new();
        let common = Quantised::new(shortlist.tokens.iter().map(|&token| {
            let scorer = shortlist.scorer(token, model);
            biases.push(scorer.bias);
            scorer.weights
        }));
        let widest = heads.iter().flat_map(|head| &head.blocks).map(|block| block.width).max();
        let scratch = Scratch {
            input: device.zeros((2 + heads.len()) * hidden)?,
            state: device.zeros(hidden)?,
            prediction: device.zeros(hidden)?,
            gated: device.zeros(widest.unwrap_or(1))?,
            logits: device.zeros(biases.len())?,
        };
        Ok(Self {
            heads,
            shortlist,
            embedding_spread: spread("embedding")?,
            common: device.linear(&[Part { biases: &biases, ..common.part() }])?,
            rare: HashMap::new(),
            chains: HashMap::new(),
            scratch,
        })
    }
}

impl HeadNetworks for CompactHeads {
    fn probe_bytes(&self, head: usize) -> u64 {
        self.heads[head].weights
            + (self.shortlist.tokens.len() * self.embedding_spread.mean.len()) as u64
    }

    fn read_verified_states(&self) -> bool {
        self.heads.iter().any(|head| !head.view_only)
    }

    fn restart(&mut self, sequence: usize, states: &[f32]) {
        let width = self.shortlist.final_spread.mean.len();
        let (inner, last) = states.split_at(states.len() - width);
        let spreads = self.heads.iter().filter_map(|head| head.exit_spread.as_ref());
        let anchor =
            spreads.zip(inner.chunks(width)).flat_map(|(spread, state)| spread.standardise(state));
        let before = vec![self.shortlist.final_spread.standardise(last).collect()];
        self.chains.insert(sequence, Chain { anchor: anchor.collect(), before });
    }

    fn score(&mut self, head: usize, seen: &ProbeInput) -> Result<Option<Scores<'_>>> {
        let Self { heads, shortlist, rare, scratch, .. } = self;
        let head = &heads[head];
        let Some(&token) = seen.context.last() else { return Ok(None) };
        let chain =
            self.chains.get_mut(&seen.sequence).filter(|chain| seen.drafts < chain.before.len());
        let own_view: Option<Vec<f32>> = head
            .exit_spread
            .as_ref()
            .map(|spread| spread.standardise(&unit_rms(seen.state)).collect());
        let input = match (&own_view, &chain) {
            (Some(view), _) if head.view_only => view.clone(),
            (view, Some(chain)) => {
                let (before, view) =
                    (&chain.before[seen.drafts], view.as_ref().unwrap_or(&chain.anchor));
                head_input(before, token, view, &self.embedding_spread, seen.model)
            }
            (_, None) => return Ok(None),
        };
        head.predict(&input, scratch)?;
        let mut tokens = shortlist.tokens.clone();
        self.common.apply(
            scratch.prediction.all(),
            None,
            Write::Replace,
            scratch.logits.all_mut(),
        )?;
        let prediction = scratch.prediction.all().read()?.into_owned();
        let mut logits = scratch.logits.all().read()?.into_owned();

        let extras: [f32; EXTRAS] = std::array::from_fn(|extra| {
            dot(&head.extras[extra * prediction.len()..][..prediction.len()], &prediction)
                + head.extra_biases[extra]
        });
        if rare.len() > MOST_CACHED_SCORERS {
            rare.clear();
        }
        for (token, cues) in context_cues(seen.context) {
            let column = shortlist.column(token).unwrap_or_else(|| {
                let scorer =
                    rare.entry(token).or_insert_with(|| shortlist.scorer(token, seen.model));
                tokens.push(token);
                logits.push(dot(&scorer.weights, &prediction) + scorer.bias);
                tokens.len() - 1
            });
            logits[column] += dot(&extras[..CUES], &cues);
        }
        logits.push(extras[CUES]);
        if let Some(chain) = chain {
            chain.before.truncate(seen.drafts + 1);
            chain.before.push(prediction);
        }
        Ok(Some(Scores::new(tokens, logits)))
    }
}

impl Head {
    fn load(file: &CompactFile, index: usize, model: &Model) -> Result<Self> {
        let (hidden, device) = (model.config().hidden_size, model.device());
        let card = &file.card.heads[index];
        let width = card.width.unwrap_or(hidden);
        if width > hidden {
            return Err(file.damaged("a head is wider than its model"));
        }
        if card.depth == 0 && (card.skip || card.view_only) {
            return Err(file.damaged("a head at depth 0 has no view of its own"));
        }
        let mut weights = 0;
        let mut matrix = |name: &str, outputs, inputs| {
            let matrix = file.matrix(&format!("{index}.{name}"), outputs, inputs)?;
            weights += matrix.weights.len() as u64;
            device.linear(&[matrix.part()])
        };
        let fuse = matrix("fuse", width, input_count(card, &file.card.heads) * hidden)?;
        let mut blocks = Vec::new();
        for (block, &inner) in card.blocks.iter().enumerate() {
            blocks.push(Block {
                width: inner,
                gate_up: matrix(
                    &format!("blocks.{block}.gate_up"),
                    inner.saturating_mul(2),
                    width,
                )?,
                down: matrix(&format!("blocks.{block}.down"), width, inner)?,
            });
        }
        let widen = card.width.map(|_| matrix("widen", hidden, width)).transpose()?;
        let exit_spread = (card.depth > 0).then(|| file.spread(&format!("{index}.exit"), hidden));
        Ok(Self {
            exit_spread: exit_spread.transpose()?,
            view_only: card.view_only,
            skip: card.skip.then(|| file.vector(&format!("{index}.skip"), hidden)).transpose()?,
            width,
            fuse,
            blocks,
            widen,
            ones: device.upload(&vec![1.0; width])?,
            extras: file.vector(&format!("{index}.extras.weight"), EXTRAS * hidden)?,
            extra_biases: file.vector(&format!("{index}.extras.bias"), EXTRAS)?,
            weights,
        })
    }

    /// Leaves the predicted final state in `scratch.prediction`. `values` ends with the view.
    fn predict(&self, values: &[f32], scratch: &mut Scratch) -> Result<()> {
        let Scratch { input, state, prediction, gated, .. } = scratch;
        let (inputs, own) = (0..values.len(), 0..self.width);
        input.slice_mut(inputs.clone()).copy_from(values.into())?;
        self.fuse.apply(input.slice(inputs), None, Write::Replace, state.slice_mut(own.clone()))?;
        for Block { width, gate_up, down } in &self.blocks {
            let norm = Norm { weight: &self.ones, eps: 1e-6 };
            gate_up.apply(
                state.slice(own.clone()),
                Some(norm),
                Write::Gated(Activation::Silu),
                gated.slice_mut(0..*width),
            )?;
            down.apply(gated.slice(0..*width), None, Write::Add, state.slice_mut(own.clone()))?;
        }
        match &self.widen {
            Some(widen) => {
                widen.apply(state.slice(own), None, Write::Replace, prediction.all_mut())?
            }
            None => prediction.all_mut().copy_from(state.all())?,
        }
        let Some(skip) = &self.skip else { return Ok(()) };
        let mut sums = prediction.all().read()?.into_owned();
        let view = &values[values.len() - skip.len()..];
        for ((sum, value), scale) in sums.iter_mut().zip(view).zip(skip) {
            *sum += scale * value;
        }
        prediction.all_mut().copy_from(sums[..].into())
    }
}
