//! The CUDA back end: our own kernels, embedded as PTX, on whatever driver the machine has.
//!
//! The top of the model is on the GPU. A CPU back end inside this one looks up embeddings and runs
//! any layers that did not fit. A row moves to the GPU on reaching its first layer there.

mod driver;
mod gpu;
pub mod launch;
mod matrix;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub use self::driver::{GpuInfo, NO_DRIVER};
use self::gpu::address_or_null;
pub use self::gpu::{Buffer, Gpu};
use self::launch::{Attention, Choice, Launch, Pick, SAMPLING_THREADS, WARP};
use self::matrix::apply_side_by_side;
pub use self::matrix::{GpuMatrix, Rows};
use super::blueprint::{Blueprint, MatrixPlan, StackPlan};
use super::cpu::{CpuBackend, Matrix, Norms, Processor, Write};
use super::{Backend, Draw, MAX_ROWS, Place};
use crate::base::error::{Error, Result};
use crate::base::watch::{Unit, Watch};
use crate::weights::checkpoint::Checkpoint;
use crate::weights::config::Config;
use crate::weights::rope::Rope;

/// As `kernels/attention.cuh` has them.
const SEGMENT: usize = 128;
const MOST_HEAD_DIM: usize = 256;
/// How many blocks share one query's context.
const MOST_SPLITS: usize = 16;

pub struct CudaBackend {
    config: Config,
    pub gpu: Gpu,
    host: CpuBackend,
    /// The model's last ones.
    layers: Vec<Layer>,
    norm: Buffer<f32>,
    lm_head: GpuMatrix,
    /// One for each of `layers`.
    caches: Vec<Buffer<u32>>,
    angles: Buffer<[f32; 2]>,
    segments: usize,
    places: Vec<[u32; 2]>,
    on_gpu: Vec<bool>,
    /// `[MAX_ROWS, hidden]` for each tap, if it was taken on the GPU.
    tapped: Vec<Option<Buffer<f32>>>,
    scratch: Scratch,
    logits: Vec<f32>,
}

struct Layer {
    input_layernorm: Buffer<f32>,
    head_norms: Vec<Buffer<f32>>,
    post_attention_layernorm: Buffer<f32>,
    qkv_proj: Vec<GpuMatrix>,
    o_proj: Vec<GpuMatrix>,
    gate_up_proj: Vec<GpuMatrix>,
    down_proj: Vec<GpuMatrix>,
}

/// `hidden` and `places` are indexed by row, and the rest from a call's first row.
struct Scratch {
    hidden: Buffer<f32>,
    places: Buffer<[u32; 2]>,
    qkv: Buffer<f32>,
    partials: Buffer<f32>,
    arrivals: Buffer<u32>,
    mixed: Buffer<f32>,
    gated: Buffer<f32>,
    gathered: Buffer<f32>,
    logits: Buffer<f32>,
    choices: Buffer<Choice>,
    tokens: Buffer<u32>,
}

impl Scratch {
    fn new(gpu: &Gpu, config: &Config) -> Result<Self> {
        let Config { query_heads, kv_heads, head_dim, .. } = *config;
        let floats = |width: usize| gpu.zeroed(MAX_ROWS * width);
        Ok(Self {
            hidden: floats(config.hidden_size)?,
            places: gpu.zeroed(MAX_ROWS)?,
            qkv: floats((query_heads + 2 * kv_heads) * head_dim)?,
            partials: floats(query_heads * MOST_SPLITS * (head_dim + 2))?,
            arrivals: gpu.zeroed(MAX_ROWS * query_heads)?,
            mixed: floats(query_heads * head_dim)?,
            gated: floats(config.intermediate_size)?,
            gathered: floats(config.hidden_size)?,
            logits: floats(config.vocab_size)?,
            choices: gpu.zeroed(MAX_ROWS)?,
            tokens: gpu.zeroed(MAX_ROWS)?,
        })
    }
}

impl CudaBackend {
    pub fn supports(config: &Config) -> Result<()> {
        match config.head_dim {
            ..=MOST_HEAD_DIM => Ok(()),
            size => Err(Error::Gpu(format!(
                "heads of size {size} are over the GPU's limit of {MOST_HEAD_DIM}"
            ))),
        }
    }

    /// `host` holds the layers that stay on the CPU. The others go up one matrix at a time.
    pub fn load(
        gpu: Gpu,
        host: CpuBackend,
        checkpoint: &Checkpoint,
        blueprint: &Blueprint,
        processor: &Processor,
        watch: &Watch,
    ) -> Result<Self> {
        let config = checkpoint.config.clone();
        let matrix = |plan: &MatrixPlan| {
            let mut matrix = Matrix::for_plan(plan)?;
            matrix.fill_from(checkpoint, plan, processor)?;
            GpuMatrix::upload(&gpu, &matrix, None, processor)
        };
        let stack = |plan: &StackPlan| plan.iter().map(matrix).collect::<Result<Vec<_>>>();
        let layer = |index: usize| {
            watch.report(
                "Loading the model onto the GPU",
                index as u64,
                config.layers as u64,
                Unit::Steps,
            )?;
            let (norms, [qkv, o, gate_up, down]) =
                (Norms::load(checkpoint, index)?, &blueprint.layers[index]);
            Ok(Layer {
                input_layernorm: gpu.upload(&norms.input_layernorm)?,
                head_norms: norms
                    .heads
                    .iter()
                    .flatten()
                    .map(|norm| gpu.upload(norm))
                    .collect::<Result<_>>()?,
                post_attention_layernorm: gpu.upload(&norms.post_attention_layernorm)?,
                qkv_proj: stack(qkv)?,
                o_proj: stack(o)?,
                gate_up_proj: stack(gate_up)?,
                down_proj: stack(down)?,
            })
        };
        Ok(Self {
            layers: (host.cpu_layers()..config.layers).map(layer).collect::<Result<_>>()?,
            norm: gpu.upload(&host.weights.norm)?,
            lm_head: GpuMatrix::upload(&gpu, &host.weights.lm_head, None, processor)?,
            caches: Vec::new(),
            angles: gpu.zeroed(0)?,
            segments: 0,
            places: vec![[0; 2]; MAX_ROWS],
            on_gpu: vec![false; MAX_ROWS],
            tapped: Vec::new(),
            scratch: Scratch::new(&gpu, &config)?,
            logits: Vec::new(),
            config,
            host,
            gpu,
        })
    }

    fn span(&self, rows: Range<usize>) -> Range<usize> {
        rows.start * self.config.hidden_size..rows.end * self.config.hidden_size
    }

    /// Where a row's state is, as it stands or as it was at a tap.
    pub fn address_of(&self, tap: Option<usize>, row: usize) -> u64 {
        let tapped = tap.and_then(|tap| self.tapped[tap].as_ref());
        tapped.unwrap_or(&self.scratch.hidden).at(row * self.config.hidden_size)
    }

    /// Queues the final norm and the output matrix.
    pub fn read_out(&self, states: u64, count: usize, results: u64) {
        let norm = Some((self.norm.at(0), self.config.norm_eps));
        self.lm_head.apply(Rows { address: states, count, norm }, Write::Replace, results);
    }

    fn send_up(&mut self, rows: Range<usize>) -> Result<()> {
        let span = self.span(rows.clone());
        self.on_gpu[rows.clone()].fill(true);
        self.scratch.hidden.write(span.start, &self.host.hidden[span])?;
        self.scratch.places.write(rows.start, &self.places[rows])
    }

    /// Absent for a layer on the CPU.
    fn own_index(&self, layer: usize) -> Option<usize> {
        layer.checked_sub(self.host.cpu_layers())
    }

    fn normed(&self, rows: &Range<usize>, gains: &Buffer<f32>) -> Rows {
        let norm = Some((gains.at(0), self.config.norm_eps));
        Rows { address: self.address_of(None, rows.start), count: rows.len(), norm }
    }

    fn add_to_hidden(&self, matrices: &[GpuMatrix], inputs: &Buffer<f32>, rows: Range<usize>) {
        let inputs = Rows { address: inputs.at(0), count: rows.len(), norm: None };
        apply_side_by_side(matrices, inputs, Write::Add, self.address_of(None, rows.start));
    }

    fn queue_logits(&mut self, rows: &[usize]) -> Result<()> {
        let (width, mut gathered) = (self.config.hidden_size, 0);
        for &row in rows {
            if !self.on_gpu[row] {
                self.send_up(row..row + 1)?;
            }
        }
        for run in rows.chunk_by(|a, b| a + 1 == *b) {
            let to = self.scratch.gathered.at(gathered * width);
            self.gpu.push(Launch::copy(self.address_of(None, run[0]), to, run.len() * width));
            gathered += run.len();
        }
        if gathered > 0 {
            self.read_out(self.scratch.gathered.at(0), gathered, self.scratch.logits.at(0));
        }
        Ok(())
    }
}

impl Backend for CudaBackend {
    fn describe(&self) -> String {
        let name = self.gpu.info().name;
        match self.cpu_layers() {
            0 => format!("cuda ({name})"),
            layers => {
                format!("cuda ({name}), with {layers} layers on the {}", self.host.describe())
            }
        }
    }

    fn cpu_layers(&self) -> usize {
        self.host.cpu_layers()
    }

    fn cuda(&self) -> Option<&Self> {
        Some(self)
    }

    fn allocate_cache(&mut self, sequences: usize, positions: usize) -> Result<()> {
        self.host.allocate_cache(sequences, positions)?;
        self.segments = positions.div_ceil(SEGMENT);
        let words =
            sequences * self.config.kv_heads * self.segments * SEGMENT * self.config.head_dim;
        self.caches.clear();
        self.caches = self.layers.iter().map(|_| self.gpu.zeroed(words)).collect::<Result<_>>()?;
        let rope = Rope::new(&self.config);
        let angles =
            (0..positions).flat_map(|position| rope.angles(position)).map(<[f32; 2]>::from);
        self.angles = self.gpu.upload(&angles.collect::<Vec<_>>())?;
        Ok(())
    }

    fn embed(&mut self, row: usize, token: u32, place: Place) -> Result<()> {
        assert!(
            place.position < self.segments * SEGMENT,
            "position {} is past the cache",
            place.position
        );
        (self.places[row], self.on_gpu[row]) =
            ([place.sequence as u32, place.position as u32], false);
        self.host.embed(row, token, place)
    }

    fn project_qkv(&mut self, layer: usize, rows: Range<usize>) -> Result<()> {
        let Some(own) = self.own_index(layer) else { return self.host.project_qkv(layer, rows) };
        if own == 0 || !self.on_gpu[rows.start] {
            self.send_up(rows.clone())?;
        }
        let layer = &self.layers[own];
        let normed = self.normed(&rows, &layer.input_layernorm);
        apply_side_by_side(&layer.qkv_proj, normed, Write::Replace, self.scratch.qkv.at(0));
        Ok(())
    }

    fn attend(&mut self, layer: usize, rows: Range<usize>) -> Result<()> {
        let Some(own) = self.own_index(layer) else { return self.host.attend(layer, rows) };
        let Config { query_heads, kv_heads, head_dim, norm_eps, .. } = self.config;
        let (layer, scratch) = (&self.layers[own], &self.scratch);
        let splits = self.segments.min(MOST_SPLITS);
        let attention = Attention {
            qkv: scratch.qkv.at(0),
            places: scratch.places.at(rows.start),
            angles: self.angles.at(0),
            q_norm: address_or_null(layer.head_norms.first()),
            k_norm: address_or_null(layer.head_norms.last()),
            cache: self.caches[own].at(0),
            partials: scratch.partials.at(0),
            arrivals: scratch.arrivals.at(0),
            mixed: scratch.mixed.at(0),
            query_heads: query_heads as u32,
            kv_heads: kv_heads as u32,
            head_dim: head_dim as u32,
            segments: self.segments as u32,
            splits: splits as u32,
            eps: norm_eps,
        };
        self.gpu.push(Launch::new(
            "rotate_and_store",
            rows.len() * (query_heads + kv_heads),
            WARP,
            attention,
        ));
        self.gpu.push(Launch::new("attend", rows.len() * query_heads * splits, SEGMENT, attention));
        self.add_to_hidden(&layer.o_proj, &scratch.mixed, rows);
        Ok(())
    }

    fn feed_forward(&mut self, layer: usize, rows: Range<usize>) -> Result<()> {
        let Some(own) = self.own_index(layer) else { return self.host.feed_forward(layer, rows) };
        let layer = &self.layers[own];
        let normed = self.normed(&rows, &layer.post_attention_layernorm);
        apply_side_by_side(&layer.gate_up_proj, normed, Write::Gated, self.scratch.gated.at(0));
        self.add_to_hidden(&layer.down_proj, &self.scratch.gated, rows);
        Ok(())
    }

    fn logits(&mut self, rows: &[usize]) -> Result<&[f32]> {
        self.queue_logits(rows)?;
        self.logits = self.scratch.logits.read(0..rows.len() * self.config.vocab_size)?;
        Ok(&self.logits)
    }

    fn draw(&mut self, draws: &[Draw]) -> Result<Vec<Option<u32>>> {
        let choices: Vec<_> =
            draws.iter().map(|draw| Choice::new(&draw.sampler, draw.position)).collect();
        self.scratch.choices.write(0, &choices)?;
        self.queue_logits(&draws.iter().map(|draw| draw.row).collect::<Vec<_>>())?;
        let Scratch { logits, choices, tokens, .. } = &self.scratch;
        let vocab = self.config.vocab_size as u32;
        let pick = Pick {
            logits: logits.at(0),
            choices: choices.at(0),
            tokens: tokens.at(0),
            vocab,
            padding: 0,
        };
        self.gpu.push(Launch::new("pick", draws.len(), SAMPLING_THREADS, pick));
        let tokens = tokens.read(0..draws.len())?.into_iter();
        Ok(tokens.map(|token| (token < vocab).then_some(token)).collect())
    }

    fn wait(&self) -> Result<()> {
        self.gpu.wait()
    }

    fn tap(&mut self, tap: usize, rows: Range<usize>) -> Result<()> {
        self.tapped.resize_with(self.tapped.len().max(tap + 1), || None);
        if !self.on_gpu[rows.start] {
            self.tapped[tap] = None;
            return self.host.tap(tap, rows);
        }
        if self.tapped[tap].is_none() {
            self.tapped[tap] = Some(self.gpu.zeroed(MAX_ROWS * self.config.hidden_size)?);
        }
        let [from, to] = [None, Some(tap)].map(|tap| self.address_of(tap, rows.start));
        self.gpu.push(Launch::copy(from, to, self.span(rows).len()));
        Ok(())
    }

    fn state(&self, tap: Option<usize>, row: usize) -> Result<Vec<f32>> {
        let on_gpu = match tap {
            Some(tap) => self.tapped[tap].as_ref(),
            None => self.on_gpu[row].then_some(&self.scratch.hidden),
        };
        on_gpu.map_or_else(
            || self.host.state(tap, row),
            |states| states.read(self.span(row..row + 1)),
        )
    }

    fn embedding(&self, token: u32) -> Vec<f32> {
        self.host.embedding(token)
    }

    fn output_direction(&self, token: u32) -> Vec<f32> {
        self.host.output_direction(token)
    }

    fn logits_of(&self, state: &[f32]) -> Vec<f32> {
        self.host.logits_of(state)
    }
}
