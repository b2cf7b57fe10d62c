//! Which tensors a model is made of, and in which types. It takes headers only, so the memory plan and
//! the loader work from the same description.

use std::collections::HashSet;

use super::layer::LayerPlan;
use super::per_layer::TablePlan;
use super::planner::{LinearPlan, MatrixPlan, Planner, VectorPlan};
use crate::base::error::Result;
use crate::device::Footprint;
use crate::weights::checkpoint::{Headers, ROPE_DIVISORS};
use crate::weights::config::Config;
use crate::weights::encoding::Encoding;
use crate::weights::gguf_writer::Entry;
use crate::weights::precision::{Precision, Role};

pub struct Blueprint {
    /// Absent when tied to the output matrix.
    pub(super) embed_tokens: Option<LinearPlan>,
    pub(super) embed_tokens_per_layer: Option<TablePlan>,
    pub(super) layers: Vec<LayerPlan>,
    pub(super) norm: VectorPlan,
    pub(super) lm_head: LinearPlan,
}

impl Blueprint {
    pub fn new(config: &Config, headers: &Headers, precision: Precision) -> Result<Self> {
        let planner = &mut Planner::new(config, &headers.tensors, precision);
        let mut table = |name: &str, role| {
            let matrix = planner.matrix(name, config.vocab_size, config.hidden_size, role);
            matrix.map(|matrix| LinearPlan(vec![matrix]))
        };
        let embedding = "model.embed_tokens";
        let is_tied = config.tied_embeddings;
        let blueprint = Self {
            embed_tokens: (!is_tied).then(|| table(embedding, Role::Usual)).transpose()?,
            lm_head: table(if is_tied { embedding } else { "lm_head" }, Role::Sensitive)?,
            embed_tokens_per_layer: TablePlan::new(planner)?,
            norm: planner.norm("model.norm", config.hidden_size)?,
            layers: (0..config.layers.len())
                .map(|index| LayerPlan::new(planner, index))
                .collect::<Result<_>>()?,
        };
        refuse_unused_tensors(planner, headers).map(|()| blueprint)
    }

    fn matrices(&self) -> impl Iterator<Item = &MatrixPlan> {
        let of_layers = self.layers.iter().flat_map(LayerPlan::linears);
        of_layers.chain(&self.embed_tokens).chain([&self.lm_head]).flat_map(|linear| &linear.0)
    }

    /// The type that each matrix is held in.
    pub fn encodings(&self) -> Vec<Encoding> {
        self.matrices().map(|matrix| matrix.held).collect()
    }

    /// The weights that a step reads for one token.
    pub fn step_bytes(&self, footprint: Footprint) -> u64 {
        let of_layers = self.layers.iter().map(|layer| layer.size(footprint).read_by_token());
        of_layers.sum::<u64>() + self.lm_head.bytes(footprint)
    }

    /// Those that are held in another type than they are stored in.
    pub fn converted_tensors(&self, headers: &Headers) -> Vec<Entry> {
        let mut listed = HashSet::new();
        let is_converted =
            |plan: &&MatrixPlan| headers.tensors.by_name[&plan.name].kind != plan.held.name();
        let entry = |plan: &MatrixPlan| Entry {
            name: plan.name.clone(),
            encoding: plan.held,
            shape: plan.shape.clone(),
        };
        self.matrices()
            .filter(is_converted)
            .filter(|plan| listed.insert(&plan.name))
            .map(entry)
            .collect()
    }
}

/// A tensor that would be left out must not be one that changes the result. llama.cpp applies every
/// tensor of a GGUF file, but for the blocks that predict further tokens. Safetensors often hold
/// leftovers, and whatever reads images, so there only a bias in the text model counts.
fn refuse_unused_tensors(planner: &Planner, headers: &Headers) -> Result<()> {
    const TEXT_MODEL: [&str; 4] =
        ["model.layers.", "model.embed_tokens.", "model.norm.", "lm_head."];
    let is_past_the_layers = |name: &str| {
        let number = name.strip_prefix("model.layers.").or(name.strip_prefix("blk."));
        let number = number.and_then(|rest| rest.split('.').next()?.parse::<usize>().ok());
        number.is_some_and(|number| number >= planner.config.layers.len())
    };
    let predicts_further = headers.gguf.iter().flatten().any(|(key, count)| {
        key.ends_with(".nextn_predict_layers") && count.as_u64().is_some_and(|count| count > 0)
    });
    let matters = |name: &&String| match headers.gguf {
        Some(_) => *name != ROPE_DIVISORS && !(predicts_further && is_past_the_layers(name)),
        None => name.ends_with(".bias") && TEXT_MODEL.iter().any(|part| name.starts_with(part)),
    };
    match headers.tensors.by_name.keys().filter(matters).find(|name| !planner.is_used(name)) {
        None => Ok(()),
        Some(name) => Err(planner.refusal(format!(
            "the tensor `{name}` is not supported. Use a standard model of its family."
        ))),
    }
}
