//! Finding a model's tensors in its headers, and deciding the types that they are held in.

use std::collections::HashSet;
use std::ops::Range;

use crate::base::error::{Error, Result};
use crate::device::{Footprint, RowOrder};
use crate::weights::config::Config;
use crate::weights::encoding::Encoding;
use crate::weights::precision::{Precision, Role};
use crate::weights::tensors::Tensors;

/// Some rows of a tensor, which become some outputs of a linear map.
#[derive(Clone, Debug)]
pub struct MatrixPlan {
    pub name: String,
    /// Of the whole tensor, whose last dimension is the inputs.
    pub shape: Vec<usize>,
    /// Counted over the other dimensions.
    pub rows: Range<usize>,
    pub outputs: usize,
    pub order: RowOrder,
    pub held: Encoding,
    /// The name of a tensor with a bias for each row.
    pub bias: Option<String>,
    /// What its results are multiplied by.
    pub factor: f32,
}

/// Matrices that read the same inputs.
#[derive(Clone, Debug)]
pub struct LinearPlan(pub Vec<MatrixPlan>);

#[derive(Clone, Debug)]
pub struct VectorPlan {
    pub name: String,
    pub shape: Vec<usize>,
    /// It is the weight of a norm, to which [`Config::norms_are_offset`] applies.
    pub is_norm: bool,
}

/// Every name that it is given follows its prefix, such as `model.layers.3.`.
pub struct Planner<'a> {
    pub config: &'a Config,
    pub tensors: &'a Tensors,
    precision: Precision,
    prefix: String,
    /// For the values and the down projections of this layer.
    pub sensitive_role: Role,
    /// The hidden size, but for the first layer of some makers' heads.
    pub mixer_input_width: usize,
    /// All that have been made since the prefix was set.
    pub linears: Vec<LinearPlan>,
    used: HashSet<String>,
}

impl MatrixPlan {
    pub fn inputs(&self) -> usize {
        self.shape[self.shape.len() - 1]
    }

    /// `rows` are counted from its own first one.
    pub fn part(&self, rows: Range<usize>) -> Self {
        let first = self.rows.start + rows.start;
        Self { rows: first..first + rows.len(), outputs: rows.len(), ..self.clone() }
    }

    pub fn times(self, factor: f32) -> Self {
        Self { factor: self.factor * factor, ..self }
    }
}

impl LinearPlan {
    pub fn bytes(&self, footprint: Footprint) -> u64 {
        let of_run = |run: &[MatrixPlan]| {
            footprint.matrix_bytes(
                run[0].held,
                run.iter().map(|own| own.outputs).sum(),
                run[0].inputs(),
            )
        };
        self.0.chunk_by(|a, b| a.held == b.held).map(of_run).sum()
    }
}

impl<'a> Planner<'a> {
    pub fn new(config: &'a Config, tensors: &'a Tensors, precision: Precision) -> Self {
        Self {
            config,
            tensors,
            precision,
            prefix: String::new(),
            sensitive_role: Role::Sensitive,
            mixer_input_width: config.hidden_size,
            linears: Vec::new(),
            used: HashSet::new(),
        }
    }

    /// Returns the prefix that it had.
    pub fn set_prefix(&mut self, prefix: String) -> String {
        std::mem::replace(&mut self.prefix, prefix)
    }

    pub fn has(&self, name: &str) -> bool {
        self.tensors.by_name.contains_key(&format!("{}{name}", self.prefix))
    }

    /// The first of a tensor's spellings that the model has, if it has any.
    pub fn find<'n>(&self, names: &[&'n str]) -> Option<&'n str> {
        names.iter().copied().find(|name| self.has(name))
    }

    /// For a tensor that may be there, and that changes nothing.
    pub fn ignore(&mut self, name: &str) {
        self.used.insert(format!("{}{name}", self.prefix));
    }

    pub fn is_used(&self, full_name: &str) -> bool {
        self.used.contains(full_name)
    }

    fn claim(&mut self, name: &str, shape: &[usize]) -> Result<(String, Encoding)> {
        let name = format!("{}{name}", self.prefix);
        let (_, stored) = self.tensors.expect(&name, shape)?;
        self.used.insert(name.clone());
        Ok((name, stored))
    }

    /// All rows of a tensor of any rank.
    pub fn tensor(&mut self, name: &str, shape: &[usize], role: Role) -> Result<MatrixPlan> {
        let (name, stored) = self.claim(name, shape)?;
        let (&inputs, outer) = shape.split_last().expect("a matrix has dimensions");
        let outputs = outer.iter().product();
        Ok(MatrixPlan {
            name,
            shape: shape.to_vec(),
            rows: 0..outputs,
            outputs,
            order: RowOrder::AsStored,
            held: self.precision.encoding(stored, inputs, role),
            bias: None,
            factor: 1.0,
        })
    }

    /// `name` is without `.weight`.
    pub fn matrix(
        &mut self,
        name: &str,
        outputs: usize,
        inputs: usize,
        role: Role,
    ) -> Result<MatrixPlan> {
        self.tensor(&format!("{name}.weight"), &[outputs, inputs], role)
    }

    /// The name for [`MatrixPlan::bias`], if `is_there`.
    pub fn bias(&mut self, name: &str, outputs: usize, is_there: bool) -> Result<Option<String>> {
        is_there.then(|| Ok(self.claim(&format!("{name}.bias"), &[outputs])?.0)).transpose()
    }

    /// Counts the matrices among those that every step reads.
    pub fn linear(&mut self, matrices: impl Into<Vec<MatrixPlan>>) -> LinearPlan {
        let plan = LinearPlan(matrices.into());
        self.linears.push(plan.clone());
        plan
    }

    pub fn vector(&mut self, name: &str, shape: &[usize]) -> Result<VectorPlan> {
        Ok(VectorPlan { name: self.claim(name, shape)?.0, shape: shape.to_vec(), is_norm: false })
    }

    /// `name` is without `.weight`.
    pub fn norm(&mut self, name: &str, length: usize) -> Result<VectorPlan> {
        Ok(VectorPlan { is_norm: true, ..self.vector(&format!("{name}.weight"), &[length])? })
    }

    pub fn optional_norm(
        &mut self,
        name: &str,
        length: usize,
        is_there: bool,
    ) -> Result<Option<VectorPlan>> {
        is_there.then(|| self.norm(name, length)).transpose()
    }

    pub fn refusal(&self, problem: String) -> Error {
        Error::file(&self.tensors.origin, problem)
    }
}
