//! The pieces that every format is made of, and their loading.

use std::sync::Arc;

use super::readout::{self, Readout};
use crate::base::error::Result;
use crate::base::math::rms_norm;
use crate::device::{Footprint, Linear, MAX_ROWS, Table, Write};
use crate::model::planner::{LinearPlan, Planner};
use crate::model::{Model, Rows, Stack, TensorLoader};
use crate::weights::checkpoint::Checkpoint;
use crate::weights::encoding::Encoding;
use crate::weights::makers::{MakersCheckpoint, MakersFormat};
use crate::weights::precision::{Precision, Role};
use crate::weights::stored_table::StoredTable;
use crate::weights::tensors::TensorInfo;

pub const EMBEDDINGS: &str = "embed_tokens.weight";
pub const MARKOV_EMBEDDINGS: &str = "markov_head.markov_w1.weight";
const OUTPUT: &str = "lm_head.weight";

pub struct Loading<'a> {
    pub files: &'a MakersCheckpoint,
    pub model: &'a Model,
    pub planner: Planner<'a>,
    pub loader: TensorLoader<'a>,
}

/// An RMS norm, on the host.
pub struct Norm {
    weight: Vec<f32>,
    eps: f32,
}

/// A matrix on the model's device, whose inputs and results are on the host.
pub struct Projection {
    matrix: Box<dyn Linear>,
    inputs: Rows,
    results: Rows,
}

/// The heads' own, which stay in their file, or else the model's.
pub struct Embeddings(Option<StoredTable>);

impl<'a> Loading<'a> {
    pub fn new(files: &'a MakersCheckpoint, model: &'a Model, precision: Precision) -> Self {
        let checkpoint @ Checkpoint { config, headers, .. } = &files.checkpoint;
        Self {
            files,
            model,
            planner: Planner::new(config, &headers.tensors, files.precision(precision)),
            loader: TensorLoader { checkpoint, device: model.device() },
        }
    }

    /// Of the heads' own layers.
    pub fn width(&self) -> usize {
        self.planner.config.hidden_size
    }

    /// Of the model's states at all the taps.
    pub fn tapped_width(&self) -> usize {
        self.files.spec.taps.len() * self.model.config().hidden_size
    }

    pub fn stack(&mut self, first_input_width: usize) -> Result<Stack> {
        Stack::load(&mut self.planner, self.loader, first_input_width)
    }

    pub fn floats(&mut self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        self.loader.floats(&self.planner.vector(name, shape)?)
    }

    /// `name` is without `.weight`.
    pub fn norm(&mut self, name: &str, length: usize) -> Result<Norm> {
        let weight = self.loader.floats(&self.planner.norm(name, length)?)?;
        Ok(Norm { weight, eps: self.planner.config.norm_eps })
    }

    pub fn optional_norm(&mut self, name: &str, length: usize) -> Result<Option<Norm>> {
        self.planner.has(&format!("{name}.weight")).then(|| self.norm(name, length)).transpose()
    }

    /// `name` is without `.weight`.
    pub fn projection(&mut self, name: &str, outputs: usize, inputs: usize) -> Result<Projection> {
        let plan = LinearPlan(vec![self.planner.matrix(name, outputs, inputs, Role::Guessing)?]);
        Ok(Projection {
            matrix: self.loader.linear(&plan)?,
            inputs: Rows::new(self.loader.device, MAX_ROWS, inputs)?,
            results: Rows::new(self.loader.device, MAX_ROWS, outputs)?,
        })
    }

    pub fn stored_table(&mut self, name: &str, width: usize) -> Result<StoredTable> {
        self.planner.ignore(name);
        self.files.checkpoint.stored_table(name, [self.model.config().vocab_size, width])
    }

    pub fn embeddings(&mut self) -> Result<Embeddings> {
        if !self.planner.has(EMBEDDINGS) {
            return self.expect_models_width().map(|()| Embeddings(None));
        }
        Ok(Embeddings(Some(self.stored_table(EMBEDDINGS, self.width())?)))
    }

    /// The heads' own output matrix, or else the model's.
    pub fn output(&mut self) -> Result<Readout> {
        if self.planner.has(OUTPUT) || self.files.draft_tokens()?.is_some() {
            return self.readout(OUTPUT, self.width());
        }
        self.expect_models_width()?;
        Readout::new(Arc::clone(self.model.output_head().1), None, self.model)
    }

    /// A matrix with a row for each token that the heads can draft.
    pub fn readout(&mut self, name: &str, width: usize) -> Result<Readout> {
        let tokens = self.files.draft_tokens()?;
        let outputs = tokens.as_ref().map_or(self.model.config().vocab_size, Vec::len);
        let plan =
            LinearPlan(vec![self.planner.tensor(name, &[outputs, width], Role::Guessing)?]);
        let matrix: Arc<dyn Table> = self.loader.table(&plan)?;
        Readout::new(matrix, tokens, self.model)
    }

    /// A matrix's count of rows or columns, where no setting gives it.
    pub fn dimension(&self, name: &str, axis: usize) -> usize {
        let info = self.planner.tensors.by_name.get(name);
        info.and_then(|info| info.shape.get(axis)).map_or(1, |&size| size.max(1))
    }

    fn expect_models_width(&self) -> Result<()> {
        if self.width() == self.model.config().hidden_size {
            return Ok(());
        }
        let problem = "these heads are narrower or wider than the model, and lack embeddings or an \
                       output matrix of their own. Download them again.";
        Err(self.planner.refusal(problem.into()))
    }

    /// Without it they would run, and guess badly for no visible reason.
    pub fn refuse_unused_tensors(&self) -> Result<()> {
        let is_unused = |name: &&String| {
            !self.planner.is_used(name) && !MakersCheckpoint::is_table_of_its_own(name)
        };
        let Some(name) = self.planner.tensors.by_name.keys().find(is_unused) else { return Ok(()) };
        let format = self.files.format.name();
        Err(self.planner.refusal(format!(
            "the tensor `{name}` is not supported. Use heads in the standard {format} format."
        )))
    }
}

impl Norm {
    /// Of each row.
    pub fn of(&self, rows: &[f32]) -> Vec<f32> {
        let mut rows = rows.to_vec();
        for row in rows.chunks_exact_mut(self.weight.len()) {
            rms_norm(row, &self.weight, self.eps);
        }
        rows
    }
}

impl Projection {
    /// Of at most [`MAX_ROWS`] rows.
    pub fn of(&mut self, rows: &[f32]) -> Result<Vec<f32>> {
        let all = &(0..rows.len() / self.inputs.width());
        self.inputs.fill(rows)?;
        self.matrix.apply(self.inputs.get(all), None, Write::Replace, self.results.get_mut(all))?;
        Ok(self.results.get(all).read()?.into_owned())
    }
}

impl Embeddings {
    pub fn of_model() -> Self {
        Self(None)
    }

    /// `[tokens, width]`
    pub fn of(&mut self, tokens: &[u32], model: &Model) -> Result<Vec<f32>> {
        let mut rows = Vec::new();
        for &token in tokens {
            rows.extend(match &mut self.0 {
                Some(table) => table.row(token as usize)?,
                None => model.embedding(token),
            });
        }
        Ok(rows)
    }
}

/// Each row of `left`, followed by the same row of `right`.
pub fn side_by_side(left: &[f32], right: &[f32], rows: usize) -> Vec<f32> {
    let pairs = left.chunks_exact(left.len() / rows).zip(right.chunks_exact(right.len() / rows));
    pairs.flat_map(|(left, right)| left.iter().chain(right)).copied().collect()
}

/// The matrices that are loaded, each with the bytes that it takes.
fn matrices(files: &MakersCheckpoint, precision: Precision) -> impl Iterator<Item = (&str, u64)> {
    let precision = files.precision(precision);
    let bytes = move |info: &TensorInfo| {
        let (&inputs, outer) = info.shape.split_last().filter(|(_, outer)| !outer.is_empty())?;
        let held = precision.encoding(Encoding::named(&info.kind)?, inputs, Role::Guessing);
        Some(Footprint::Cpu.matrix_bytes(held, outer.iter().product(), inputs))
    };
    let stays_in_file = |name: &str| {
        name == MARKOV_EMBEDDINGS || name == EMBEDDINGS && files.format != MakersFormat::Assistant
    };
    let tensors = files.checkpoint.headers.tensors.by_name.iter();
    tensors
        .filter(move |(name, _)| !stays_in_file(name))
        .filter_map(move |(name, info)| Some((name.as_str(), bytes(info)?)))
}

/// About what a round's first probe reads.
pub fn probe_bytes(files: &MakersCheckpoint, precision: Precision) -> u64 {
    let of_layers =
        matrices(files, precision).filter(|(name, _)| name.starts_with("model.layers."));
    let bytes: u64 = of_layers.map(|(_, bytes)| bytes).sum();
    let config = &files.checkpoint.config;
    let experts = config.layers.iter().find_map(|layer| layer.experts());
    let read = experts.map_or(bytes, |own| bytes / own.count as u64 * (own.used as u64 + 1));
    read + (readout::SHORTLIST.min(config.vocab_size) * config.hidden_size) as u64
}

/// All that the heads take, with one sequence's cache.
pub fn memory(files: &MakersCheckpoint, precision: Precision, context: usize) -> u64 {
    let config = &files.checkpoint.config;
    let weights: u64 = matrices(files, precision).map(|(_, bytes)| bytes).sum();
    let attentions = config.layers.iter().filter_map(|layer| layer.attention());
    let per_position: usize = attentions
        .filter(|own| own.stores_kv())
        .map(|own| 2 * own.kv_heads * own.head_dim * Footprint::Cpu.kv_bytes(own))
        .sum();
    // The tapped states wait on the host and pass through a projection, and a layer has its scratch.
    let per_row = (4 * files.spec.taps.len() + 16) * config.hidden_size * size_of::<f32>();
    let shortlist = 2 * readout::SHORTLIST.min(config.vocab_size) * config.hidden_size;
    weights + (per_position * context + MAX_ROWS * per_row + shortlist) as u64
}
