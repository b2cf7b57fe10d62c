//! Probes of a model that is wholly on a GPU. The heads' weights, their chains and the rows' states
//! stay there, and only a token and its scores come back.

use std::collections::HashMap;

use super::compact::shortlist::{CUES, Spread, WINDOW, context_cues};
use super::compact::{CompactHeads, EXTRAS, Head};
use super::linear::{LinearHeads, Readout};
use super::{Guess, Seen};
use crate::base::error::Result;
use crate::base::math::unit_rms;
use crate::device::cpu::{Matrix, Processor, Write};
use crate::device::cuda::launch::{
    Choice, Cued, Judge, Launch, Question, SAMPLING_THREADS, ScoreContext, Standardise, Verdict,
    WARP,
};
use crate::device::cuda::{Buffer, CudaBackend, Gpu, GpuMatrix, Rows};
use crate::draft::calibration::Metric;
use crate::model::Model;
use crate::weights::encoding::Encoding;

/// Twice a window, so that the table is seldom emptied.
const MOST_SCORERS: usize = 2 * WINDOW;
/// The true state, and a prediction after each row of the longest round.
const CHAIN_STATES: usize = 9;

/// Where a head's logits become a verdict.
struct Bench {
    gpu: Gpu,
    logits: Buffer<f32>,
    tokens: Buffer<u32>,
    question: Buffer<Question>,
    verdict: Buffer<Verdict>,
}

impl Bench {
    fn new(gpu: &Gpu, tokens: &[u32]) -> Result<Self> {
        Ok(Self {
            gpu: gpu.clone(),
            logits: gpu.zeroed(tokens.len() + WINDOW)?,
            tokens: gpu.upload(&[tokens, &[0; WINDOW]].concat())?,
            question: gpu.zeroed(1)?,
            verdict: gpu.zeroed(1)?,
        })
    }

    fn ask(&self, seen: &Seen, candidates: usize, cued: usize) -> Result<()> {
        let Choice { key, temperature, .. } = Choice::new(seen.sampler, seen.context.len());
        let (candidates, cued) = (candidates as u32, cued as u32);
        self.question.write(0, &[Question { key, temperature, candidates, cued, padding: 0 }])
    }

    fn judge(
        &self,
        none_of_these: u64,
        uncertainty: impl Fn(Verdict) -> f32,
    ) -> Result<Option<Guess>> {
        let (logits, tokens) = (self.logits.at(0), self.tokens.at(0));
        let (question, verdict) = (self.question.at(0), self.verdict.at(0));
        let judge = Judge { logits, tokens, none_of_these, question, verdict };
        self.gpu.push(Launch::new("judge", 1, SAMPLING_THREADS, judge));
        let verdict @ Verdict { token, probability, .. } = self.verdict.read(0..1)?[0];
        Ok(probability.is_finite().then(|| Guess {
            token,
            probability,
            uncertainty: uncertainty(verdict),
        }))
    }
}

pub struct GpuLinearHeads {
    bench: Bench,
    candidates: usize,
    /// A norm's weight and a matrix, or nothing for the model's own.
    heads: Vec<Option<(Buffer<f32>, GpuMatrix)>>,
}

impl GpuLinearHeads {
    pub fn upload(gpu: &Gpu, heads: &LinearHeads, processor: &Processor) -> Result<Self> {
        let upload = |readout: &Readout| match readout {
            Readout::Own => Ok(None),
            Readout::Matrix { norm, linear } => {
                Ok(Some((gpu.upload(norm)?, GpuMatrix::upload(gpu, linear, None, processor)?)))
            }
        };
        Ok(Self {
            bench: Bench::new(gpu, &heads.tokens)?,
            candidates: heads.tokens.len(),
            heads: heads.readouts.iter().map(upload).collect::<Result<_>>()?,
        })
    }

    pub fn probe(
        &self,
        head: usize,
        seen: &Seen,
        row: usize,
        cuda: &CudaBackend,
        metric: Metric,
    ) -> Result<Option<Guess>> {
        let (address, logits) = (cuda.address_of(None, row), self.bench.logits.at(0));
        self.bench.ask(seen, self.candidates, 0)?;
        match &self.heads[head] {
            None => cuda.read_out(address, 1, logits),
            Some((gains, linear)) => {
                let norm = Some((gains.at(0), seen.model.config().norm_eps));
                linear.apply(Rows { address, count: 1, norm }, Write::Replace, logits);
            }
        }
        self.bench.judge(0, |verdict| metric.of(verdict.entropy, verdict.top_probability))
    }
}

struct GpuSpread {
    gpu: Gpu,
    mean: Buffer<f32>,
    deviation: Buffer<f32>,
    width: u64,
}

impl GpuSpread {
    fn upload(gpu: &Gpu, Spread { mean, deviation }: &Spread) -> Result<Self> {
        let width = mean.len() as u64;
        Ok(Self {
            gpu: gpu.clone(),
            mean: gpu.upload(mean)?,
            deviation: gpu.upload(deviation)?,
            width,
        })
    }

    fn standardise(&self, state: u64, result: u64) {
        let (mean, deviation, width) = (self.mean.at(0), self.deviation.at(0), self.width);
        self.gpu.push(Launch::new(
            "standardise",
            1,
            256,
            Standardise { state, mean, deviation, result, width },
        ));
    }
}

struct GpuHead {
    exit_spread: Option<GpuSpread>,
    fuse: GpuMatrix,
    blocks: Vec<[GpuMatrix; 2]>,
    extras: GpuMatrix,
}

/// As `compact::Chain`. The first `known` states of `before` are good.
struct GpuChain {
    anchor: Buffer<f32>,
    before: Buffer<f32>,
    known: usize,
}

pub struct GpuCompactHeads {
    bench: Bench,
    width: usize,
    heads: Vec<GpuHead>,
    final_spread: GpuSpread,
    common: GpuMatrix,
    /// The scorers of context tokens that are not on the shortlist, and which token has which.
    scorers: Buffer<f32>,
    scorer_of: HashMap<u32, u32>,
    chains: HashMap<usize, GpuChain>,
    context: Buffer<Cued>,
    input: Buffer<f32>,
    gated: Buffer<f32>,
    extras: Buffer<f32>,
}

impl GpuCompactHeads {
    pub fn upload(gpu: &Gpu, heads: &CompactHeads, processor: &Processor) -> Result<Self> {
        let width = heads.embedding_spread.mean.len();
        let matrix = |matrix: &Matrix| GpuMatrix::upload(gpu, matrix, None, processor);
        let head = |head: &Head| {
            let mut extras = Matrix::zeroed(Encoding::F32, EXTRAS, width)?;
            let row = |extra: usize| bytemuck::cast_slice(&head.extras[extra * width..][..width]);
            extras.fill(processor, 0..EXTRAS, [Encoding::F32; 2], row)?;
            let block = |[gate_up, down]: &[Matrix; 2]| Ok([matrix(gate_up)?, matrix(down)?]);
            Ok(GpuHead {
                exit_spread: head
                    .exit_spread
                    .as_ref()
                    .map(|spread| GpuSpread::upload(gpu, spread))
                    .transpose()?,
                fuse: matrix(&head.fuse)?,
                blocks: head.blocks.iter().map(block).collect::<Result<_>>()?,
                extras: GpuMatrix::upload(gpu, &extras, Some(&head.extra_biases), processor)?,
            })
        };
        let widest =
            heads.heads.iter().flat_map(|head| &head.blocks).map(|[_, down]| down.inputs).max();
        Ok(Self {
            bench: Bench::new(gpu, &heads.shortlist.tokens)?,
            width,
            heads: heads.heads.iter().map(head).collect::<Result<_>>()?,
            final_spread: GpuSpread::upload(gpu, &heads.shortlist.final_spread)?,
            common: GpuMatrix::upload(gpu, &heads.common, Some(&heads.common_biases), processor)?,
            scorers: gpu.zeroed(MOST_SCORERS * (width + 1))?,
            scorer_of: HashMap::new(),
            chains: HashMap::new(),
            context: gpu.zeroed(WINDOW)?,
            input: gpu.zeroed((2 + heads.heads.len()) * width)?,
            gated: gpu.zeroed(widest.unwrap_or(0))?,
            extras: gpu.zeroed(EXTRAS)?,
        })
    }

    pub fn restart_chain(&mut self, sequence: usize, row: usize, cuda: &CudaBackend) -> Result<()> {
        let floats = |states: usize| cuda.gpu.zeroed(states * self.width);
        let mut chain = match self.chains.remove(&sequence) {
            Some(chain) => chain,
            None => GpuChain {
                anchor: floats(self.heads.len())?,
                before: floats(CHAIN_STATES)?,
                known: 0,
            },
        };
        for (tap, spread) in
            self.heads.iter().filter_map(|head| head.exit_spread.as_ref()).enumerate()
        {
            spread.standardise(cuda.address_of(Some(tap), row), chain.anchor.at(tap * self.width));
        }
        self.final_spread.standardise(cuda.address_of(None, row), chain.before.at(0));
        chain.known = 1;
        self.chains.insert(sequence, chain);
        Ok(())
    }

    /// `host` is the same heads on the CPU, whose shortlist prepares what is sent up.
    pub fn probe(
        &mut self,
        head: usize,
        seen: &Seen,
        row: usize,
        cuda: &CudaBackend,
        host: &CompactHeads,
    ) -> Result<Option<Guess>> {
        let is_ready =
            self.chains.get(&seen.sequence).is_some_and(|chain| seen.drafts < chain.known);
        let Some(&token) = seen.context.last().filter(|_| is_ready) else { return Ok(None) };
        let (width, gpu) = (self.width, &cuda.gpu);
        let embedding = unit_rms(&seen.model.backend().embedding(token));
        self.input
            .write(width, &host.embedding_spread.standardise(&embedding).collect::<Vec<_>>())?;
        self.send_context(seen, host, seen.model)?;

        let Some(chain) = self.chains.get_mut(&seen.sequence) else { return Ok(None) };
        let (view, anchor_width) = (self.input.at(2 * width), (self.heads.len() - 1) * width);
        let (head, prediction) = (&self.heads[head], chain.before.at((seen.drafts + 1) * width));
        gpu.push(Launch::copy(chain.before.at(seen.drafts * width), self.input.at(0), width));
        match &head.exit_spread {
            Some(spread) => spread.standardise(cuda.address_of(None, row), view),
            None if anchor_width > 0 => {
                gpu.push(Launch::copy(chain.anchor.at(0), view, anchor_width))
            }
            None => {}
        }
        head.fuse.apply(Rows::one(self.input.at(0)), Write::Replace, prediction);
        for [gate_up, down] in &head.blocks {
            gate_up.apply(
                Rows { norm: Some((0, 1e-6)), ..Rows::one(prediction) },
                Write::Gated,
                self.gated.at(0),
            );
            down.apply(Rows::one(self.gated.at(0)), Write::Add, prediction);
        }
        chain.known = seen.drafts + 2;

        head.extras.apply(Rows::one(prediction), Write::Replace, self.extras.at(0));
        self.common.apply(Rows::one(prediction), Write::Replace, self.bench.logits.at(0));
        let scoring = ScoreContext {
            question: self.bench.question.at(0),
            context: self.context.at(0),
            scorers: self.scorers.at(0),
            prediction,
            cue_weights: self.extras.at(0),
            logits: self.bench.logits.at(0),
            tokens: self.bench.tokens.at(0),
            width: width as u32,
            shortlist: self.common.outputs() as u32,
        };
        gpu.push(Launch::new("score_context", WINDOW * WARP / 256, 256, scoring));
        self.bench.judge(self.extras.at(CUES), |verdict| 1.0 - verdict.probability)
    }

    fn send_context(&mut self, seen: &Seen, host: &CompactHeads, model: &Model) -> Result<()> {
        if self.scorer_of.len() + WINDOW > MOST_SCORERS {
            self.scorer_of.clear();
        }
        let (mut cued, mut candidates) = (Vec::new(), self.common.outputs());
        for (token, cues) in context_cues(seen.context) {
            let column = host.shortlist.column(token);
            if column.is_none() && !self.scorer_of.contains_key(&token) {
                let (slot, scorer) = (self.scorer_of.len(), host.shortlist.scorer(token, model));
                self.scorers.write(
                    slot * (self.width + 1),
                    &[&scorer.weights[..], &[scorer.bias]].concat(),
                )?;
                self.scorer_of.insert(token, slot as u32);
            }
            let scorer = self.scorer_of.get(&token).copied().unwrap_or(0);
            cued.push(Cued { token, column: column.unwrap_or(candidates) as u32, scorer, cues });
            candidates += usize::from(column.is_none());
        }
        self.context.write(0, &cued)?;
        self.bench.ask(seen, candidates, cued.len())
    }
}
