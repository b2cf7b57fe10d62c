//! Which tensors a model's linear maps are made of, and in which types. It takes headers only, so
//! the memory plan and the loader work from the same description.

use std::collections::HashSet;

use crate::base::error::{Error, Result};
use crate::device::{Footprint, Part};
use crate::weights::checkpoint::{Checkpoint, Headers, ROPE_DIVISORS};
use crate::weights::config::Config;
use crate::weights::encoding::Encoding;
use crate::weights::gguf_writer::Entry;
use crate::weights::precision::{Precision, Role};

#[derive(Clone, Debug, PartialEq)]
struct TensorPlan {
    /// Without `.weight` or `.bias`.
    name: String,
    outputs: usize,
    inputs: usize,
    held: Encoding,
    has_bias: bool,
    paired_head: Option<usize>,
}

/// Tensors that read the same inputs.
#[derive(Clone, Debug, PartialEq)]
pub struct LinearPlan(Vec<TensorPlan>);

#[derive(Clone, Debug, PartialEq)]
pub struct LayerPlan {
    pub qkv_proj: LinearPlan,
    pub o_proj: LinearPlan,
    pub gate_up_proj: LinearPlan,
    pub down_proj: LinearPlan,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Blueprint {
    /// Absent when tied to the output matrix.
    pub embed_tokens: Option<LinearPlan>,
    pub layers: Vec<LayerPlan>,
    pub lm_head: LinearPlan,
}

impl LinearPlan {
    pub fn bytes(&self, footprint: Footprint) -> u64 {
        self.0.iter().map(|plan| footprint.matrix_bytes(plan.held, plan.outputs, plan.inputs)).sum()
    }

    /// The tensors are mapped only while `make` runs, so the file adds little to peak memory.
    pub fn load<T>(
        &self,
        checkpoint: &Checkpoint,
        make: impl FnOnce(&[Part]) -> Result<T>,
    ) -> Result<T> {
        let mut files = Vec::new();
        for TensorPlan { name, outputs, inputs, has_bias, .. } in &self.0 {
            let (stored, bytes) =
                checkpoint.tensor(&format!("{name}.weight"), &[*outputs, *inputs])?;
            let biases = if *has_bias {
                checkpoint.vector(&format!("{name}.bias"), *outputs)?
            } else {
                Vec::new()
            };
            files.push((stored, bytes, biases));
        }
        let parts = self.0.iter().zip(&files).map(|(plan, (stored, bytes, biases))| Part {
            held: plan.held,
            biases,
            paired_head: plan.paired_head,
            ..Part::new(bytes, *stored, plan.outputs, plan.inputs)
        });
        make(&parts.collect::<Vec<_>>())
    }
}

impl LayerPlan {
    fn linears(&self) -> [&LinearPlan; 4] {
        [&self.qkv_proj, &self.o_proj, &self.gate_up_proj, &self.down_proj]
    }

    pub fn bytes(&self, footprint: Footprint) -> u64 {
        self.linears().iter().map(|linear| linear.bytes(footprint)).sum()
    }
}

impl Blueprint {
    /// The type that each matrix of the layers and the output is held in.
    pub fn encodings(&self) -> Vec<Encoding> {
        let of_layers = self.layers.iter().flat_map(LayerPlan::linears);
        of_layers
            .chain([&self.lm_head])
            .flat_map(|plan| &plan.0)
            .map(|tensor| tensor.held)
            .collect()
    }

    pub fn new(config: &Config, headers: &Headers, precision: Precision) -> Result<Self> {
        let Config { hidden_size: hidden, intermediate_size: inner, head_dim, .. } = *config;
        let tensors = &headers.tensors;
        let tensor = |name: String, outputs: usize, inputs: usize, role: Role| {
            let (_, stored) = tensors.expect(&format!("{name}.weight"), &[outputs, inputs])?;
            let held = precision.encoding(stored, inputs, role);
            Ok::<_, Error>(TensorPlan {
                name,
                outputs,
                inputs,
                held,
                has_bias: false,
                paired_head: None,
            })
        };
        let layer = |layer: usize| {
            let linear = |name, outputs, inputs| {
                let role = match name {
                    "self_attn.v_proj" | "mlp.down_proj" => {
                        Role::of_values_and_down(layer, config.layers)
                    }
                    _ => Role::Usual,
                };
                tensor(format!("model.layers.{layer}.{name}"), outputs, inputs, role)
            };
            let heads = |name, count: usize, is_rotated: bool| {
                Ok::<_, Error>(TensorPlan {
                    has_bias: config.has_qkv_biases,
                    paired_head: (is_rotated && tensors.rope_pairs_adjoin).then_some(head_dim),
                    ..linear(name, count * head_dim, hidden)?
                })
            };
            let o_proj = linear("self_attn.o_proj", hidden, config.query_heads * head_dim);
            Ok(LayerPlan {
                qkv_proj: LinearPlan(vec![
                    heads("self_attn.q_proj", config.query_heads, true)?,
                    heads("self_attn.k_proj", config.kv_heads, true)?,
                    heads("self_attn.v_proj", config.kv_heads, false)?,
                ]),
                o_proj: LinearPlan(vec![TensorPlan {
                    has_bias: config.has_output_bias,
                    ..o_proj?
                }]),
                gate_up_proj: LinearPlan(vec![
                    linear("mlp.gate_proj", inner, hidden)?,
                    linear("mlp.up_proj", inner, hidden)?,
                ]),
                down_proj: LinearPlan(vec![linear("mlp.down_proj", hidden, inner)?]),
            })
        };
        let table = |name: &str, role| {
            tensor(name.to_owned(), config.vocab_size, hidden, role)
                .map(|plan| LinearPlan(vec![plan]))
        };
        let (embedding, untied) = ("model.embed_tokens", !config.tied_embeddings);
        let blueprint = Self {
            embed_tokens: untied.then(|| table(embedding, Role::Usual)).transpose()?,
            lm_head: table(if untied { "lm_head" } else { embedding }, Role::Sensitive)?,
            layers: (0..config.layers).map(layer).collect::<Result<_>>()?,
        };
        blueprint.refuse_unused_tensors(config, headers).map(|()| blueprint)
    }

    /// The weights that a step reads.
    pub fn step_bytes(&self, footprint: Footprint) -> u64 {
        self.layers.iter().map(|layer| layer.bytes(footprint)).sum::<u64>()
            + self.lm_head.bytes(footprint)
    }

    fn tensors(&self) -> impl Iterator<Item = &TensorPlan> {
        let linears = self.layers.iter().flat_map(LayerPlan::linears);
        linears.chain(&self.embed_tokens).chain([&self.lm_head]).flat_map(|linear| &linear.0)
    }

    /// Those that are held in another type than they are stored in.
    pub fn converted_tensors(&self, headers: &Headers) -> Vec<Entry> {
        let entry = |plan: &TensorPlan| Entry {
            name: format!("{}.weight", plan.name),
            encoding: plan.held,
            shape: vec![plan.outputs, plan.inputs],
        };
        let is_converted =
            |entry: &Entry| headers.tensors.by_name[&entry.name].kind != entry.encoding.name();
        self.tensors().map(entry).filter(is_converted).collect()
    }

    /// A tensor that would be left out must not be one that changes the result. llama.cpp applies
    /// every tensor of a GGUF file. Safetensors often hold leftovers, so only a bias counts there.
    fn refuse_unused_tensors(&self, config: &Config, headers: &Headers) -> Result<()> {
        let mut used = HashSet::from([ROPE_DIVISORS.to_owned()]);
        for TensorPlan { name, has_bias, .. } in self.tensors() {
            used.insert(format!("{name}.weight"));
            used.extend(has_bias.then(|| format!("{name}.bias")));
        }
        let is_norm = |name: &str| {
            let is_head_norm = name.ends_with("_norm.weight") && config.architecture.has_head_norms;
            name.ends_with("layernorm.weight") || name == "model.norm.weight" || is_head_norm
        };
        let matters =
            |name: &&String| name.ends_with(".bias") || headers.gguf.is_some() && !is_norm(name);
        match headers.tensors.by_name.keys().filter(matters).find(|name| !used.contains(*name)) {
            None => Ok(()),
            Some(name) => {
                let problem = format!(
                    "the tensor `{name}` is not supported. Use a standard model of its family."
                );
                Err(Error::file(&headers.tensors.origin, problem))
            }
        }
    }
}
