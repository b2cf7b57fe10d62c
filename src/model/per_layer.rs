//! Embeddings for each layer, as Gemma 4's small models have them. The hidden state gates the token's:
//!
//! ```text
//! own = (norm(projection(embedding) / sqrt(hidden size)) + table[token] * sqrt(width)) / sqrt(2)
//! hidden += norm(output(activation(gate(hidden)) * own))
//! ```

use std::f32::consts::FRAC_1_SQRT_2;
use std::ops::Range;

use super::activations::{Activations, Rows};
use super::forward::prefill_rows;
use super::layer::{Context, Output, OutputPlan};
use super::planner::{LinearPlan, Planner, VectorPlan};
use super::tensor_loader::TensorLoader;
use crate::base::error::Result;
use crate::base::math::Activation;
use crate::device::{Addition, Buffer, Linear, Write};
use crate::weights::checkpoint::Checkpoint;
use crate::weights::precision::Role;
use crate::weights::stored_table::StoredTable;

const TABLE: &str = "model.embed_tokens_per_layer.weight";

/// A row of the table has all the layers' embeddings of one token, end to end.
pub struct TablePlan {
    shape: [usize; 2],
}

pub struct PerLayerPlan {
    /// This layer's part of a row of the table.
    columns: Range<usize>,
    activation: Activation,
    projection: LinearPlan,
    projection_norm: VectorPlan,
    gate: LinearPlan,
    output: OutputPlan,
}

pub struct PerLayerBranch {
    columns: Range<usize>,
    activation: Activation,
    projection: Box<dyn Linear>,
    projection_norm: Buffer,
    gate: Box<dyn Linear>,
    output: Output,
    /// By row. It starts as the table's part, and is used up when the layer runs.
    own: Rows,
}

impl TablePlan {
    pub fn new(planner: &mut Planner) -> Result<Option<Self>> {
        let config = planner.config;
        let Some(width) = config.layers[0].embedding_width else { return Ok(None) };
        // Converters cut the unused end off the main table, but not off this one.
        let stored_rows = planner.tensors.by_name.get(TABLE).and_then(|info| info.shape.first());
        let shape =
            [config.vocab_size.max(stored_rows.copied().unwrap_or(0)), config.layers.len() * width];
        planner.vector(TABLE, &shape)?;
        Ok(Some(Self { shape }))
    }

    pub fn open(&self, checkpoint: &Checkpoint) -> Result<StoredTable> {
        checkpoint.stored_table(TABLE, self.shape)
    }
}

impl PerLayerPlan {
    pub fn new(planner: &mut Planner, layer: usize) -> Result<Option<Self>> {
        let (config, hidden) = (planner.config, planner.config.hidden_size);
        let Some(width) = config.layers[layer].embedding_width else { return Ok(None) };
        let columns = layer * width..(layer + 1) * width;
        let gate = planner.matrix("per_layer_input_gate", width, hidden, Role::Usual)?;
        let output = planner.matrix("per_layer_projection", hidden, width, Role::Usual)?;
        let norm = planner.norm("post_per_layer_input_norm", hidden)?;

        let own_prefix = planner.set_prefix("model.".into());
        let all = planner.matrix(
            "per_layer_model_projection",
            config.layers.len() * width,
            hidden,
            Role::Sensitive,
        )?;
        let projection_norm = planner.norm("per_layer_projection_norm", width)?;
        planner.set_prefix(own_prefix);
        Ok(Some(Self {
            projection: planner
                .linear([all.part(columns.clone()).times((hidden as f32).sqrt().recip())]),
            columns,
            activation: config.layers[layer].activation,
            projection_norm,
            gate: planner.linear([gate]),
            output: OutputPlan { projection: planner.linear([output]), norm: Some(norm) },
        }))
    }

    pub fn load(&self, loader: TensorLoader) -> Result<PerLayerBranch> {
        Ok(PerLayerBranch {
            columns: self.columns.clone(),
            activation: self.activation,
            projection: loader.linear(&self.projection)?,
            projection_norm: loader.vector(&self.projection_norm)?,
            gate: loader.linear(&self.gate)?,
            output: self.output.load(loader)?,
            own: Rows::new(
                loader.device,
                prefill_rows(&loader.checkpoint.config),
                self.columns.len(),
            )?,
        })
    }
}

impl PerLayerBranch {
    /// Takes its part of each row's row of the table.
    pub fn start_rows(&mut self, rows: &Range<usize>, table_rows: &[Vec<f32>]) -> Result<()> {
        let factor = (self.columns.len() as f32).sqrt();
        let own = table_rows.iter().flat_map(|row| &row[self.columns.clone()]);
        let scaled: Vec<f32> = own.map(|value| value * factor).collect();
        self.own.get_mut(rows).copy_from(scaled[..].into())
    }

    /// Adds its results to the rows' hidden states, and then multiplies those by `factor`.
    pub fn add(
        &mut self,
        context: Context,
        rows: &Range<usize>,
        activations: &mut Activations,
        factor: f32,
    ) -> Result<()> {
        let Activations { hidden, embedded, projected, branch, .. } = activations;
        let scratch = &(0..rows.len());
        projected.set_width(self.columns.len())?;
        self.projection.apply(
            embedded.get(rows),
            None,
            Write::Replace,
            projected.get_mut(scratch),
        )?;
        let norm = context.norm(&self.projection_norm);
        let addition = Addition { factor: FRAC_1_SQRT_2, ..Addition::through(Some(norm)) };
        context.device.add(projected.get(scratch), addition, self.own.get_mut(rows))?;
        self.gate.apply(
            hidden.get(rows),
            None,
            Write::Gate(self.activation),
            self.own.get_mut(rows),
        )?;
        self.output.add(
            context,
            self.own.get(rows),
            branch.get_mut(scratch),
            factor,
            hidden.get_mut(rows),
        )
    }
}
