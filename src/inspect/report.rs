//! What a model is and what it needs, from its headers alone.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::base::error::{Error, Result};
use crate::base::files::read_optional_json;
use crate::base::hardware;
use crate::base::watch::Watch;
use crate::device::{BANDWIDTH_TEST_BYTES, DeviceChoice, GpuInfo, GpuSearch};
use crate::draft::store::bundled;
use crate::draft::store::{HeadsSet, Identity, published_bytes};
use crate::hub::catalogue::KnownHeads;
use crate::hub::{Found, Hub, Peek};
use crate::load::LoadOptions;
use crate::model::LayerSize;
use crate::model::blueprint::Blueprint;
use crate::model::placement::{BUDGET_RULE, Estimate, FreeMemory, Needs, Plan};
use crate::text::{TextSettings, check_tokenizer};
use crate::weights::checkpoint::Checkpoint;
use crate::weights::config::Config;
use crate::weights::layer_spec::LayerSpec;

/// Longer lists and texts are described, not repeated.
const LONGEST_LIST: usize = 16;
const LONGEST_TEXT: usize = 120;

#[derive(Clone, Serialize)]
pub struct ModelReport {
    pub model: String,
    pub format: &'static str,
    pub metadata: Map<String, Value>,
    pub architecture: Map<String, Value>,
    pub tokenizer: Map<String, Value>,
    /// How many tensors are stored in each type.
    pub tensor_types: BTreeMap<String, usize>,
    pub file_bytes: u64,
    /// Why it cannot be run. The rest is absent then.
    pub unsupported: Option<String>,
    pub bytes_per_layer: Option<u64>,
    pub estimate: Option<Estimate>,
    pub plan: Option<Plan>,
    /// What memory bandwidth allows the full model, with an empty cache.
    pub most_tokens_per_second: Option<f64>,
    #[serde(skip)]
    pub needs: Option<Needs>,
}

#[derive(Clone, Serialize)]
pub struct Machine {
    pub dssd: &'static str,
    pub platform: String,
    pub processor: String,
    pub instruction_set: &'static str,
    pub threads: usize,
    pub ram_total_bytes: u64,
    pub ram_free_bytes: u64,
    pub gpu: Option<GpuInfo>,
    /// Why there is none.
    pub no_gpu: Option<String>,
    pub budget_rule: &'static str,
    /// Measured, of RAM and of VRAM.
    pub read_bytes_per_second: [Option<f64>; 2],
    #[serde(skip)]
    pub room: FreeMemory,
}

#[derive(Serialize)]
pub struct FoundModel {
    #[serde(flatten)]
    pub found: Found,
    pub report: Option<ModelReport>,
    pub error: Option<String>,
}

impl ModelReport {
    pub fn describe_file(&self) -> String {
        let types: Vec<String> =
            self.tensor_types.iter().map(|(kind, count)| format!("{count} {kind}")).collect();
        format!(
            "{}, {}; tensors: {}",
            self.format,
            hardware::describe_size(self.file_bytes),
            types.join(", ")
        )
    }

    pub fn describe_shape(&self) -> String {
        let fact = |key: &str| {
            facts(&self.architecture)
                .find(|(own, _)| *own == key)
                .map_or("?".into(), |(_, value)| value)
        };
        let [name, layers, hidden, queries, keys] =
            ["name", "layers", "hidden_size", "query_heads", "kv_heads"].map(fact);
        format!(
            "{name}, {layers} layers of width {hidden}, {queries} query heads over {keys} key heads"
        )
    }
}

/// Small, because people inspect a model when memory is short.
const RAM_TEST_BYTES: usize = 64 << 20;

impl Machine {
    /// `--vram` is taken as given, so that one can plan for a GPU that is not here.
    pub fn survey(options: &LoadOptions) -> Result<Self> {
        let (processor, memory) = (options.processor()?, hardware::memory());
        let gpu = options.device.find_gpu(None, &processor)?;
        let room = options.room(&gpu);
        // The test needs memory of its own, and must not be what runs the machine out of it.
        let mut of_ram = None;
        if memory.free > 2 * RAM_TEST_BYTES as u64 {
            of_ram = Some(DeviceChoice::Cpu.host(&processor)?.read_bandwidth(RAM_TEST_BYTES)?);
        }
        Ok(Self {
            dssd: env!("CARGO_PKG_VERSION"),
            platform: hardware::platform(),
            processor: hardware::processor_name(),
            instruction_set: processor.isa.name(),
            threads: processor.threads(),
            ram_total_bytes: memory.total,
            ram_free_bytes: memory.free,
            budget_rule: BUDGET_RULE,
            read_bytes_per_second: [
                of_ram,
                gpu.device().and_then(|gpu| gpu.read_bandwidth(BANDWIDTH_TEST_BYTES).ok()),
            ],
            room: FreeMemory { vram: options.vram.or(room.vram), ..room },
            gpu: gpu.device().and_then(|gpu| gpu.gpu_info()),
            no_gpu: match gpu {
                GpuSearch::Found(_) => None,
                GpuSearch::Absent(why) | GpuSearch::Unusable(why) => Some(why),
            },
        })
    }

    pub fn most_tokens_per_second(&self, plan: &Plan) -> Option<f64> {
        let parts = plan
            .step_bytes
            .into_iter()
            .zip(self.read_bytes_per_second)
            .filter(|(bytes, _)| *bytes > 0);
        parts.map(|(bytes, rate)| Some(bytes as f64 / rate?)).sum::<Option<f64>>().map(f64::recip)
    }

    pub fn found_models(
        &self,
        options: &LoadOptions,
        hub: &Hub,
        watch: &Watch,
    ) -> Result<Vec<FoundModel>> {
        let describe = |found: Found| {
            let options =
                LoadOptions { model: found.model.clone(), heads: None, ..options.clone() };
            let outcome = watch.check().map(|()| self.inspect(&options, hub, watch))?;
            Ok(FoundModel {
                found,
                error: outcome.as_ref().err().map(Error::to_string),
                report: outcome.ok(),
            })
        };
        hub.found_models().into_iter().map(describe).collect()
    }

    pub fn inspect(&self, options: &LoadOptions, hub: &Hub, watch: &Watch) -> Result<ModelReport> {
        let location = options.location()?;
        let peek = hub.peek(&location, watch)?;
        let Peek { headers, path, .. } = &peek;
        let (metadata, text) = match &headers.gguf {
            Some(metadata) => (metadata.clone(), TextSettings::from_gguf(metadata)),
            None => (
                read_optional_json(&path.join("config.json"))?.unwrap_or_default(),
                TextSettings::read(path)?,
            ),
        };
        let mut tensor_types = BTreeMap::new();
        headers
            .tensors
            .by_name
            .values()
            .for_each(|info| *tensor_types.entry(info.kind.clone()).or_default() += 1);
        let mut report = ModelReport {
            model: location.name(),
            format: if headers.gguf.is_some() { "GGUF" } else { "safetensors" },
            architecture: architecture(&metadata, &peek),
            tokenizer: tokenizer(&metadata, text),
            metadata: metadata.into_iter().map(|(key, value)| (key, abridge(value))).collect(),
            tensor_types,
            file_bytes: headers.tensors.total_bytes(),
            unsupported: None,
            bytes_per_layer: None,
            estimate: None,
            plan: None,
            most_tokens_per_second: None,
            needs: None,
        };
        let runnable = headers.config(path).and_then(|config| {
            check_tokenizer(headers)?;
            Ok((Blueprint::new(&config, headers, options.precision)?, config))
        });
        match runnable {
            Err(Error::File { problem, .. }) => report.unsupported = Some(problem),
            Err(error) => report.unsupported = Some(error.to_string()),
            Ok((blueprint, config)) => {
                let heads = heads_bytes(options, &config, &peek, hub)?;
                let mut needs =
                    Needs::new(&config, &blueprint, options.device.host_footprint(), heads);
                needs.draft_model = options.draft_model_bytes(&blueprint, hub, watch)?;
                let plan = needs.plan(options.context_for(&config)?, self.room);
                report.architecture.extend(layer_facts(&config));
                report.bytes_per_layer = Some(
                    plan.layer_sizes.iter().map(LayerSize::weights).sum::<u64>()
                        / config.layers.len() as u64,
                );
                report.most_tokens_per_second = self.most_tokens_per_second(&plan);
                (report.estimate, report.plan, report.needs) =
                    (Some(plan.estimate), Some(plan), Some(needs));
            }
        }
        Ok(report)
    }
}

/// A remote model's fingerprint is in its weights, so its heads are known from the catalogue only.
fn heads_bytes(options: &LoadOptions, config: &Config, peek: &Peek, hub: &Hub) -> Result<u64> {
    let entry = options.catalogue_entry();
    let identity = match entry {
        _ if peek.is_local => Identity::of(&options.location()?, &Checkpoint::open(&peek.path)?)?,
        Some(entry) => Identity {
            fingerprint: bundled::fingerprint_of(entry.repo)?.unwrap_or_default(),
            ..Identity::default()
        },
        None => Identity::default(),
    };
    match (options.heads_at_hand(config, &identity, hub)?, entry.map(|entry| &entry.heads)) {
        (None, Some(&KnownHeads::Published { count, .. })) => {
            Ok(published_bytes(count, config, options.precision))
        }
        (set, _) => {
            let (set, context) = (set.unwrap_or(HeadsSet::None), options.context_for(config)?);
            set.bytes(config, &identity.fingerprint, options.precision, context)
        }
    }
}

/// Read leniently, so that an architecture that cannot be run is still described.
fn architecture(metadata: &Map<String, Value>, peek: &Peek) -> Map<String, Value> {
    let name = metadata
        .get("general.architecture")
        .or(metadata.get("model_type"))
        .and_then(Value::as_str)
        .unwrap_or("unknown");
    let keys = [
        ("layers", "block_count", "num_hidden_layers"),
        ("hidden_size", "embedding_length", "hidden_size"),
        ("intermediate_size", "feed_forward_length", "intermediate_size"),
        ("query_heads", "attention.head_count", "num_attention_heads"),
        ("kv_heads", "attention.head_count_kv", "num_key_value_heads"),
        ("max_context", "context_length", "max_position_embeddings"),
    ];
    let tensors = &peek.headers.tensors.by_name;
    let values = tensors
        .values()
        .map(|info| info.shape.iter().fold(1u64, |count, &size| count.saturating_mul(size as u64)));
    let vocab_size = tensors.get("model.embed_tokens.weight").and_then(|table| table.shape.first());
    let sizes = keys.into_iter().map(|(own, gguf, hub)| {
        (
            own,
            metadata
                .get(&format!("{name}.{gguf}"))
                .or(metadata.get(hub))
                .or(metadata.get("text_config").and_then(|text| text.get(hub)))
                .cloned()
                .map_or(Value::Null, abridge),
        )
    });
    let totals = [
        ("name", json!(name)),
        ("parameters", json!(values.fold(0, u64::saturating_add))),
        ("vocab_size", json!(vocab_size)),
    ];
    totals.into_iter().chain(sizes).map(|(key, value)| (key.to_owned(), value)).collect()
}

/// Those that do not apply to the model are left out.
fn layer_facts(config: &Config) -> Map<String, Value> {
    let count = |is_one: fn(&LayerSpec) -> bool| {
        Some(config.layers.iter().filter(|layer| is_one(layer)).count()).filter(|&count| count > 0)
    };
    let attention = config.layers.iter().find_map(LayerSpec::attention);
    let experts = config.layers.iter().find_map(LayerSpec::experts);
    let facts = [
        ("layers", Some(config.layers.len())),
        ("head_dim", attention.map(|own| own.head_dim)),
        ("recurrent_layers", count(|layer| layer.attention().is_none())),
        (
            "sliding_layers",
            count(|layer| layer.attention().is_some_and(|own| own.window.is_some())),
        ),
        ("layers_sharing_kv", count(|layer| layer.state_source().is_some())),
        ("experts", experts.map(|own| own.count)),
        ("experts_per_token", experts.map(|own| own.used)),
    ];
    facts.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?.into()))).collect()
}

fn tokenizer(metadata: &Map<String, Value>, text: TextSettings) -> Map<String, Value> {
    let setting = |key: &str| metadata.get(&format!("tokenizer.ggml.{key}"));
    let count = |key: &str| setting(key).and_then(Value::as_array).map(Vec::len);
    let facts = [
        ("model", setting("model").cloned().map_or(json!("tokenizer.json"), abridge)),
        ("pre_tokenizer", setting("pre").cloned().map_or(Value::Null, abridge)),
        (
            "tokens",
            count("tokens")
                .map(Value::from)
                .or(metadata.get("vocab_size").cloned())
                .unwrap_or_default(),
        ),
        ("merges", json!(count("merges"))),
        ("begin_token", json!(text.begin)),
        ("end_token", json!(text.end)),
        ("chat_template", json!(text.template.is_some())),
    ];
    facts.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}

fn abridge(value: Value) -> Value {
    match value {
        Value::Array(items) if items.len() > LONGEST_LIST => {
            format!("({} items)", items.len()).into()
        }
        Value::Array(items) => items.into_iter().map(abridge).collect(),
        Value::String(text) if text.len() > LONGEST_TEXT => {
            format!("({} bytes of text)", text.len()).into()
        }
        short => short,
    }
}

/// The entries that have a value, as text on one line each.
pub fn facts(entries: &Map<String, Value>) -> impl Iterator<Item = (&String, String)> {
    let text = |value: &Value| {
        value.as_str().map_or_else(|| value.to_string(), |text| text.replace('\n', "\\n"))
    };
    entries.iter().filter(|(_, value)| !value.is_null()).map(move |(key, value)| (key, text(value)))
}
