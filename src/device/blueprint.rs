//! Which matrices a model is packed into, and in which types. It takes headers only, so the memory
//! plan and the loader work from the same description.

use serde::{Deserialize, Serialize};

use super::cpu::Matrix;
use crate::base::error::{Error, Result};
use crate::weights::config::Config;
use crate::weights::encoding::Encoding;
use crate::weights::tensors::Tensors;

/// The type that weights are held in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Precision {
    /// As stored.
    #[default]
    Native,
    /// 8 bits, in blocks of 32.
    Q8,
    /// 4 bits, in blocks of 32. The output matrix keeps 8.
    Q4,
}

impl Precision {
    /// Quantised weights are never quantised again, and nor are rows that fill no whole blocks.
    pub fn encoding(self, stored: Encoding, inputs: usize) -> Encoding {
        let target = match self {
            Self::Native => stored,
            Self::Q8 => Encoding::Q8_0,
            Self::Q4 => Encoding::Q4_0,
        };
        if stored.is_quantised() || !inputs.is_multiple_of(target.block_size()) {
            stored
        } else {
            target
        }
    }
}

/// A tensor that becomes some of a matrix's outputs.
#[derive(Clone, Debug)]
pub struct Part {
    pub name: String,
    pub outputs: usize,
    /// The size of a head whose rotary pairs adjoin in the file, and must be parted.
    pub paired_head: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct MatrixPlan {
    pub encoding: Encoding,
    pub inputs: usize,
    pub parts: Vec<Part>,
}

/// Tensors that read the same inputs. Neighbours of one type share a matrix.
pub type StackPlan = Vec<MatrixPlan>;

pub struct Blueprint {
    /// Absent when tied to the output matrix.
    pub embed_tokens: Option<MatrixPlan>,
    /// `qkv_proj`, `o_proj`, `gate_up_proj` and `down_proj`.
    pub layers: Vec<[StackPlan; 4]>,
    pub lm_head: MatrixPlan,
}

impl Part {
    /// Where the file has one of the part's outputs.
    pub fn stored_row(&self, output: usize) -> usize {
        let Some(head) = self.paired_head else { return output };
        let within = output % head;
        output - within + within % (head / 2) * 2 + within / (head / 2)
    }
}

impl MatrixPlan {
    pub fn outputs(&self) -> usize {
        self.parts.iter().map(|part| part.outputs).sum()
    }

    pub fn bytes(&self) -> u64 {
        Matrix::bytes_for(self.encoding, self.outputs(), self.inputs) as u64
    }
}

impl Blueprint {
    pub fn new(config: &Config, tensors: &Tensors, precision: Precision) -> Result<Self> {
        if let Some(bias) = tensors.by_name.keys().find(|name| name.ends_with(".bias")) {
            let problem =
                format!("`{bias}` is not supported. Use a standard Llama or Qwen3 model.");
            return Err(Error::file(&tensors.origin, problem));
        }
        let Config { hidden_size: hidden, intermediate_size: inner, head_dim, .. } = *config;
        let (query_size, kv_size) = (config.query_heads * head_dim, config.kv_heads * head_dim);
        let matrix = |name: &str, outputs: usize, inputs: usize, precision: Precision| {
            let is_rotated = name.ends_with("q_proj") || name.ends_with("k_proj");
            let paired_head = (is_rotated && tensors.rope_pairs_adjoin).then_some(head_dim);
            let part = Part { name: format!("{name}.weight"), outputs, paired_head };
            let (_, stored) = tensors.expect(&part.name, &[outputs, inputs])?;
            let encoding = precision.encoding(stored, inputs);
            Ok::<_, Error>(MatrixPlan { encoding, inputs, parts: vec![part] })
        };
        let layer = |layer: usize| {
            let stack = |module: &str, parts: &[(&str, usize)], inputs: usize| {
                let mut stack = StackPlan::new();
                for (name, outputs) in parts {
                    let name = format!("model.layers.{layer}.{module}.{name}_proj");
                    let next = matrix(&name, *outputs, inputs, precision)?;
                    match stack.last_mut().filter(|last| last.encoding == next.encoding) {
                        Some(last) => last.parts.extend(next.parts),
                        None => stack.push(next),
                    }
                }
                Ok::<_, Error>(stack)
            };
            Ok([
                stack("self_attn", &[("q", query_size), ("k", kv_size), ("v", kv_size)], hidden)?,
                stack("self_attn", &[("o", hidden)], query_size)?,
                stack("mlp", &[("gate", inner), ("up", inner)], hidden)?,
                stack("mlp", &[("down", hidden)], inner)?,
            ])
        };
        let table = |name, precision| matrix(name, config.vocab_size, hidden, precision);
        let (embedding, untied) = ("model.embed_tokens", !config.tied_embeddings);
        // Every token is chosen by the output matrix, where rounding does the most harm.
        let output_precision = if precision == Precision::Q4 { Precision::Q8 } else { precision };
        Ok(Self {
            embed_tokens: untied.then(|| table(embedding, precision)).transpose()?,
            lm_head: table(if untied { "lm_head" } else { embedding }, output_precision)?,
            layers: (0..config.layers).map(layer).collect::<Result<_>>()?,
        })
    }

    pub fn layer_bytes(&self, layer: usize) -> u64 {
        self.layers[layer].iter().flatten().map(MatrixPlan::bytes).sum()
    }
}
