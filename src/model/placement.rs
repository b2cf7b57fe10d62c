//! The memory plan: what a model needs, and which of its layers go to the GPU.
//!
//! [`Needs::plan`] is a pure function. The loader carries its answer out, and `inspect` prints it.

use serde::Serialize;

use super::blueprint::Blueprint;
use super::forward::prefill_rows;
use super::layer::LayerSize;
use crate::base::hardware::describe_size;
use crate::device::{Footprint, SEGMENT};
use crate::weights::config::Config;
use crate::weights::layer_spec::{FeedForwardSpec, LayerSpec};

/// A share of free VRAM is left to the display and to other programs.
const VRAM_SHARE: f64 = 0.9;
/// For kernels, graphs, scratch, and the driver's rounding of allocations.
const VRAM_OVERHEAD: u64 = 512_000_000;
pub const BUDGET_RULE: &str = "90% of free VRAM, less 512 MB, holds the output matrix and the drafters, \
                               and then layers with their cache, from the last one down";
/// The program itself, and its tokenizer for each token of the vocabulary.
const PROGRAM_BYTES: u64 = 8_000_000;
const TOKENIZER_BYTES_PER_TOKEN: u64 = 800;
/// The most rows in a round. Decoding takes logits for no more, and may pass the context by as many.
pub const SPARE_POSITIONS: usize = 16;

/// Free bytes. `vram` is absent when no GPU is to be used.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FreeMemory {
    pub ram: u64,
    pub vram: Option<u64>,
}

/// The sizes that a plan is made from.
#[derive(Clone, Debug, PartialEq)]
pub struct Needs {
    scratch: Scratch,
    /// The counts of last layers that a GPU can take: none that reads a state which the host has.
    gpu_layer_counts: Vec<usize>,
    on_host: Sizes,
    on_gpu: Sizes,
    /// 0 if it is tied to the output matrix.
    embedding: u64,
    heads: u64,
    pub draft_model: DraftModelBytes,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct DraftModelBytes {
    /// All that it takes, with one sequence's cache.
    pub total: u64,
    /// Each further sequence's.
    pub cache: u64,
}

/// The weights, as one kind of device holds them.
#[derive(Clone, Debug, PartialEq)]
struct Sizes {
    layers: Vec<LayerSize>,
    output: u64,
}

/// The program, its tokenizer, a whole prefill chunk's activations and a round's logits.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Scratch {
    fixed: u64,
    per_segment: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Estimate {
    pub weights_bytes: u64,
    pub heads_bytes: u64,
    pub draft_model_bytes: u64,
    pub kv_bytes: u64,
    /// With the program and its tokenizer.
    pub scratch_bytes: u64,
    pub total_bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Plan {
    pub context: usize,
    /// The model's last ones.
    pub gpu_layers: usize,
    pub layers: usize,
    pub fully_offloaded: bool,
    pub fits: bool,
    pub ram_bytes: u64,
    pub vram_bytes: u64,
    pub reason: String,
    #[serde(skip)]
    pub estimate: Estimate,
    /// What a step reads on the CPU and on the GPU, with an empty cache.
    #[serde(skip)]
    pub step_bytes: [u64; 2],
    /// As the host holds them.
    #[serde(skip)]
    pub layer_sizes: Vec<LayerSize>,
    #[serde(skip)]
    pub room: FreeMemory,
    #[serde(skip)]
    draft_cache_bytes: u64,
}

/// Of one sequence. A KV cache is allocated in whole segments.
pub fn cache_bytes(layers: &[LayerSize], context: usize) -> u64 {
    let positions = (context + SPARE_POSITIONS).next_multiple_of(SEGMENT) as u64;
    layers.iter().map(|layer| layer.state.fixed + layer.state.per_position * positions).sum()
}

fn weights_of(layers: &[LayerSize]) -> u64 {
    layers.iter().map(LayerSize::weights).sum()
}

fn gpu_layer_counts(layers: &[LayerSpec]) -> Vec<usize> {
    let is_whole = |&count: &usize| {
        let first = layers.len() - count;
        layers[first..].iter().filter_map(LayerSpec::state_source).all(|source| source >= first)
    };
    (1..=layers.len()).filter(is_whole).collect()
}

impl Scratch {
    fn of(config: &Config, blueprint: &Blueprint) -> Self {
        let (rows, hidden) = (prefill_rows(config), config.hidden_size);
        // A product's inputs are held again, rounded.
        let of_feed_forward = |layer: &LayerSpec| {
            let of_experts = layer.experts().map_or(0, |own| {
                own.used * 2 * (hidden + own.width) + hidden + 2 * own.shared_width.unwrap_or(0)
            });
            match layer.feed_forward {
                FeedForwardSpec::Mlp { width } | FeedForwardSpec::Both { width, .. } => {
                    2 * width + of_experts
                }
                FeedForwardSpec::Experts(_) => of_experts,
            }
        };
        let of_mixers = |context: usize| {
            blueprint
                .layers
                .iter()
                .map(|layer| layer.mixer().scratch_floats(rows, context))
                .max()
                .unwrap_or(0)
        };
        let embeddings: usize =
            config.layers.iter().filter_map(|layer| layer.embedding_width).sum();
        let per_row = 5 * hidden
            + 2 * embeddings
            + config.layers.iter().map(of_feed_forward).max().unwrap_or(0);
        let floats = rows * per_row + of_mixers(0) + SPARE_POSITIONS * config.vocab_size;
        // The mixer that needs the most at first may not be the one whose needs grow.
        let growth = blueprint.layers.iter().map(|layer| {
            layer.mixer().scratch_floats(rows, SEGMENT) - layer.mixer().scratch_floats(rows, 0)
        });
        Self {
            fixed: PROGRAM_BYTES
                + TOKENIZER_BYTES_PER_TOKEN * config.vocab_size as u64
                + 4 * floats as u64,
            per_segment: 4 * growth.max().unwrap_or(0) as u64,
        }
    }
}

fn vram_budget(free: u64) -> u64 {
    ((free as f64 * VRAM_SHARE) as u64).saturating_sub(VRAM_OVERHEAD)
}

impl Needs {
    /// `footprint` is the host's.
    pub fn new(config: &Config, blueprint: &Blueprint, footprint: Footprint, heads: u64) -> Self {
        let sizes = |footprint| Sizes {
            layers: blueprint.layers.iter().map(|layer| layer.size(footprint)).collect(),
            output: blueprint.lm_head.bytes(footprint),
        };
        Self {
            scratch: Scratch::of(config, blueprint),
            gpu_layer_counts: gpu_layer_counts(&config.layers),
            on_host: sizes(footprint),
            on_gpu: sizes(Footprint::Gpu),
            embedding: blueprint.embed_tokens.as_ref().map_or(0, |table| table.bytes(footprint)),
            heads,
            draft_model: DraftModelBytes::default(),
        }
    }

    /// What this model adds to another's plan by drafting for it.
    pub fn as_draft_model(&self, context: usize) -> DraftModelBytes {
        let estimate = self.plan(context, FreeMemory { ram: 0, vram: None }).estimate;
        DraftModelBytes { total: estimate.total_bytes - PROGRAM_BYTES, cache: estimate.kv_bytes }
    }

    pub fn plan(&self, context: usize, room: FreeMemory) -> Plan {
        let layers = self.on_host.layers.len();
        let budget = room.vram.map_or(0, vram_budget);
        // Heads in 8 bits are held in 16 on a GPU.
        let top_bytes = |count: usize| {
            let own = &self.on_gpu.layers[layers - count..];
            self.on_gpu.output
                + 2 * self.heads
                + self.draft_model.total
                + weights_of(own)
                + cache_bytes(own, context)
        };
        let gpu_layers = self
            .gpu_layer_counts
            .iter()
            .copied()
            .rfind(|&count| top_bytes(count) <= budget)
            .unwrap_or(0);
        let cpu_layers = layers - gpu_layers;
        let on_cpu = &self.on_host.layers[..cpu_layers];
        let on_gpu = &self.on_gpu.layers[cpu_layers..];
        let tables = self.on_host.output + self.embedding;
        let scratch =
            self.scratch.fixed + self.scratch.per_segment * context.div_ceil(SEGMENT) as u64;
        let weights_bytes = tables + weights_of(on_cpu) + weights_of(on_gpu);
        let kv_bytes = cache_bytes(on_cpu, context) + cache_bytes(on_gpu, context);
        let read = |own: &[LayerSize]| own.iter().map(LayerSize::read_by_token).sum::<u64>();
        // The tables and the drafters are counted in RAM wherever the layers are.
        let ram_bytes = tables
            + self.heads
            + self.draft_model.total
            + scratch
            + weights_of(on_cpu)
            + cache_bytes(on_cpu, context);
        let [has, all, one] =
            [budget, top_bytes(layers), top_bytes(self.gpu_layer_counts[0])].map(describe_size);
        let reason = match (room.vram, gpu_layers, cpu_layers) {
            (None, ..) => format!("All {layers} layers run on the CPU."),
            (_, 0, _) => format!(
                "All {layers} layers run on the CPU: the GPU's budget is {has}, and the least that it could take would need {one}."
            ),
            (.., 0) => format!(
                "All {layers} layers run on the GPU: they need {all} of its budget of {has}."
            ),
            _ => format!(
                "The last {gpu_layers} of {layers} layers run on the GPU: its budget is {has}, and all would need {all}."
            ),
        };
        Plan {
            context,
            gpu_layers,
            layers,
            fully_offloaded: cpu_layers == 0,
            fits: ram_bytes <= room.ram,
            ram_bytes,
            vram_bytes: if gpu_layers > 0 { top_bytes(gpu_layers) + VRAM_OVERHEAD } else { 0 },
            reason,
            estimate: Estimate {
                weights_bytes,
                heads_bytes: self.heads,
                draft_model_bytes: self.draft_model.total,
                kv_bytes,
                scratch_bytes: scratch,
                total_bytes: weights_bytes
                    + self.heads
                    + self.draft_model.total
                    + kv_bytes
                    + scratch,
            },
            step_bytes: match gpu_layers {
                0 => [read(on_cpu) + self.on_host.output, 0],
                _ => [read(on_cpu), read(on_gpu) + self.on_gpu.output],
            },
            layer_sizes: self.on_host.layers.clone(),
            room,
            draft_cache_bytes: self.draft_model.cache,
        }
    }

    /// The longest context under this one that fits, by halving.
    pub fn context_that_fits(&self, context: usize, room: FreeMemory) -> Option<usize> {
        let shorter = (8..context.next_power_of_two().ilog2()).rev().map(|power| 1 << power);
        shorter.into_iter().find(|&context| self.plan(context, room).fits)
    }
}

impl Estimate {
    pub fn parts(&self) -> [(&'static str, u64); 5] {
        [
            ("weights", self.weights_bytes),
            ("heads", self.heads_bytes),
            ("draft model", self.draft_model_bytes),
            ("cache", self.kv_bytes),
            ("scratch", self.scratch_bytes),
        ]
    }
}

impl Plan {
    /// What one token's step reads after this many positions, at most.
    pub fn step_bytes_at(&self, position: usize) -> u64 {
        let per_position: u64 = self.layer_sizes.iter().map(|layer| layer.state.per_position).sum();
        self.step_bytes.iter().sum::<u64>() + per_position * position as u64
    }

    pub fn vram_budget(&self) -> u64 {
        self.room.vram.map_or(0, vram_budget)
    }

    /// How many sequences of this length the cache may hold: the planned cache, and half of what
    /// the plan leaves free.
    pub fn sequences_that_fit(&self, context: usize) -> usize {
        let within = |layers: &[LayerSize], spare: u64| {
            let cache = |context: usize| cache_bytes(layers, context) + self.draft_cache_bytes;
            if layers.is_empty() {
                u64::MAX
            } else {
                (cache(self.context) + spare / 2) / cache(context)
            }
        };
        let (cpu_layers, gpu_layers) = self.layer_sizes.split_at(self.layers - self.gpu_layers);
        let spare_vram = self
            .room
            .vram
            .map_or(0, |free| (vram_budget(free) + VRAM_OVERHEAD).saturating_sub(self.vram_bytes));
        let on_cpu = within(cpu_layers, self.room.ram.saturating_sub(self.ram_bytes));
        on_cpu.min(within(gpu_layers, spare_vram)).max(1) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::mixer::StateSize;

    const GB: u64 = 1_000_000_000;

    /// Llama-3-8B at 16 bits.
    fn needs() -> Needs {
        let state = StateSize { fixed: 0, per_position: 4096 };
        let layer = LayerSize { dense: 436_207_616, state, ..LayerSize::default() };
        let sizes = Sizes { layers: vec![layer; 32], output: 1_050_673_152 };
        Needs {
            scratch: Scratch { fixed: 10_000_000, per_segment: 250_000 },
            gpu_layer_counts: (1..=32).collect(),
            on_host: sizes.clone(),
            on_gpu: sizes,
            embedding: 1_050_673_152,
            heads: 0,
            draft_model: DraftModelBytes::default(),
        }
    }

    #[test]
    fn layers_fill_the_budget_with_their_cache_and_the_rest_stay_on_the_cpu() {
        let plan = |vram| needs().plan(8176, FreeMemory { ram: 16 * GB, vram });
        // 7.2 - 0.512 - 1.051 GB leaves room for 12.0 layers of 436.2 + 33.6 MB, less a little.
        assert_eq!(
            [None, Some(GB), Some(8 * GB), Some(80 * GB)].map(|vram| plan(vram).gpu_layers),
            [0, 0, 12, 32]
        );
        assert_eq!(plan(None).estimate.kv_bytes, 1 << 30);
        assert!(!plan(None).fits && plan(Some(8 * GB)).fits && plan(Some(80 * GB)).fully_offloaded);
        assert!(plan(Some(8 * GB)).reason.contains("last 12 of 32"));
        for vram in (0..30).map(|gigabytes| gigabytes * GB) {
            assert!(plan(Some(vram)).vram_bytes <= vram / 10 * 9);
        }
    }

    #[test]
    fn a_layer_that_shares_a_cache_stays_with_the_layer_that_owns_it() {
        let config = Config::read(&crate::testing::fixture("tiny-gemma4")).unwrap();
        assert_eq!(gpu_layer_counts(&config.layers), [4, 5, 6]);
    }

    #[test]
    fn a_shorter_context_is_offered_only_if_it_fits() {
        let room = |ram| FreeMemory { ram, vram: None };
        assert_eq!(needs().context_that_fits(131_072, room(17 * GB)), Some(4096));
        assert_eq!(needs().context_that_fits(131_072, room(16 * GB)), None);
    }

    #[test]
    fn more_sequences_take_half_of_what_is_left() {
        let plan = needs().plan(8176, FreeMemory { ram: 26 * GB, vram: None });
        assert_eq!([8176, 1008].map(|context| plan.sequences_that_fit(context)), [5, 40]);
    }
}
