//! The logit lens: what every layer and head would have said for each token of a reply.

use std::ops::Range;

use serde::Serialize;

use crate::base::error::Result;
use crate::base::math::{entropy_and_top_probability, exponentiate};
use crate::base::watch::{Unit, Watch};
use crate::device::Route;
use crate::draft::{Drafter, KeptRows, ProbeInput, Scores};
use crate::engine::reply::Token;
use crate::engine::{Engine, Parts};
use crate::model::Chunk;
use crate::sample::{Sampler, top};
use crate::text::Tokenizer;

const CANDIDATES: usize = 5;

#[derive(Clone, Debug, Serialize)]
pub struct TokenLens {
    pub id: u32,
    pub text: String,
    /// One for each layer's output.
    pub layers: Vec<Reading>,
    pub heads: Vec<HeadReading>,
    /// For each layer, the experts that decided it, the best first. Empty for a model with none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub experts: Vec<Vec<Route>>,
}

/// `rank` and `probability` are those of the token that the reply has. The best rank is 1.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Reading {
    /// Absent if the token is not among a head's candidates.
    pub rank: Option<usize>,
    pub probability: f32,
    pub top: Vec<Candidate>,
}

#[derive(Clone, Debug, Serialize)]
pub struct HeadReading {
    pub depth: usize,
    /// The depths that makers' heads read of the tokens before.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub layers_read: Vec<usize>,
    /// In nats. Absent if the head cannot read this position.
    pub entropy: Option<f32>,
    #[serde(flatten)]
    pub reading: Reading,
}

#[derive(Clone, Debug, Serialize)]
pub struct Candidate {
    pub id: u32,
    pub text: String,
    pub probability: f32,
}

impl TokenLens {
    /// The layers run when the token first comes top.
    pub fn first_on_top(&self) -> Option<usize> {
        self.layers.iter().position(|layer| layer.rank == Some(1)).map(|layer| layer + 1)
    }
}

impl Reading {
    /// `token_at` names a logit's token, and has none for "none of these".
    fn new(
        logits: &[f32],
        token_at: impl Fn(usize) -> Option<u32>,
        own: Option<usize>,
        tokenizer: &Tokenizer,
    ) -> Self {
        let mut weights = logits.to_vec();
        let (_, total) = exponentiate(&mut weights);
        let candidate = |(index, _): (u32, f32)| {
            let id = token_at(index as usize)?;
            Some(Candidate {
                id,
                text: tokenizer.preview(id),
                probability: weights[index as usize] / total,
            })
        };
        // Ties go to the lower id, as they do in decoding.
        let beats = |own: usize, index: usize| {
            logits[index] > logits[own] || logits[index] == logits[own] && index < own
        };
        Self {
            rank: own.map(|own| {
                1 + (0..logits.len())
                    .filter(|&index| beats(own, index) && token_at(index).is_some())
                    .count()
            }),
            probability: own.map_or(0.0, |own| weights[own] / total),
            top: top(logits, CANDIDATES + 1)
                .into_iter()
                .filter_map(candidate)
                .take(CANDIDATES)
                .collect(),
        }
    }
}

/// Runs the reply through the model again, and reads the tokens in `wanted`. Heads are read as at
/// the start of a round, with the true state behind them.
pub fn read(
    engine: &mut Engine,
    prompt: &[u32],
    reply: &[Token],
    wanted: Range<usize>,
    watch: &Watch,
) -> Result<Vec<TokenLens>> {
    let isa = engine.processor().isa;
    let Parts { model, heads, tokenizer, .. } = engine.parts();
    let text: Vec<u32> = prompt.iter().copied().chain(reply.iter().map(|token| token.id)).collect();
    // A token is decided at the position before it, and a head also reads the one before that.
    let deciding = prompt.len() + wanted.start - 1..prompt.len() + wanted.end - 1;
    let start = deciding.start.saturating_sub(1).min(heads.known_length(&text));
    let (layers, vocab) = (model.layers(), model.config().vocab_size);
    let (depths, layers_read) = (heads.depths().to_vec(), heads.layers_read().to_vec());
    let reads_verified = heads.verified_taps().is_some();
    let taps = [&depths[..], &heads.taps(model).depths].concat();
    let blank = |token: &Token| TokenLens {
        id: token.id,
        text: token.text.clone(),
        layers: Vec::new(),
        heads: Vec::new(),
        experts: Vec::new(),
    };
    let mut lenses: Vec<TokenLens> = reply[wanted].iter().map(blank).collect();
    let has_experts = model.config().layers.iter().any(|layer| layer.experts().is_some());

    model.read(
        &text[..deciding.end],
        start,
        &taps,
        watch,
        |model, Chunk { positions, depth }| {
            let done = positions.start - start + positions.len() * depth / layers;
            watch.report(
                "Reading the layers",
                done as u64,
                (deciding.end - start) as u64,
                Unit::Steps,
            )?;
            let first = positions.start;
            let rows: Vec<usize> =
                (0..positions.len()).filter(|row| deciding.contains(&(first + row))).collect();
            for &row in rows.iter().filter(|_| has_experts) {
                lenses[first + row - deciding.start].experts.push(model.routes(depth - 1, row)?);
            }
            for (row, logits) in rows.iter().zip(model.logits(&rows)?.chunks_exact(vocab)) {
                let lens = &mut lenses[first + row - deciding.start];
                let read = || {
                    Reading::new(
                        logits,
                        |index| Some(index as u32),
                        Some(lens.id as usize),
                        tokenizer,
                    )
                };
                lens.layers.push(isa.vectorise(read));
            }
            if depth < layers {
                return Ok(());
            }
            for (row, position) in positions.enumerate() {
                let can_read = deciding.contains(&position);
                for (head, &depth) in depths.iter().enumerate().filter(|_| can_read) {
                    let lens = &mut lenses[position - deciding.start];
                    let state =
                        if depth > 0 { model.state_at(depth, row)? } else { Vec::new().into() };
                    let (context, sampler) = (&text[..=position], &Sampler::GREEDY);
                    let seen = ProbeInput {
                        model,
                        sequence: 0,
                        drafts: 0,
                        context,
                        state: &state,
                        sampler,
                        may_shortlist: false,
                    };
                    let scores =
                        heads.score(head, &seen)?.filter(|_| position > 0 || !reads_verified);
                    let reading = HeadReading::new(depth, scores, lens.id, tokenizer);
                    lens.heads.push(HeadReading { layers_read: layers_read.clone(), ..reading });
                }
                heads.observe(&KeptRows {
                    model,
                    sequence: 0,
                    rows: row..row + 1,
                    is_mid_prompt: false,
                })?;
            }
            Ok(())
        },
    )?;
    Ok(lenses)
}

impl HeadReading {
    fn new(depth: usize, scores: Option<Scores>, own: u32, tokenizer: &Tokenizer) -> Self {
        let Some(Scores { tokens, logits, .. }) = scores else {
            return Self {
                depth,
                layers_read: Vec::new(),
                entropy: None,
                reading: Reading::default(),
            };
        };
        let (entropy, _) = entropy_and_top_probability(&logits);
        let own = tokens.iter().position(|&token| token == own);
        let reading = Reading::new(&logits, |index| tokens.get(index).copied(), own, tokenizer);
        Self {
            depth,
            layers_read: Vec::new(),
            entropy: entropy.is_finite().then_some(entropy),
            reading,
        }
    }
}
