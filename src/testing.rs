//! What the unit tests share: the tiny fixtures, and copies of them to damage.

use std::path::{Path, PathBuf};

use proptest::test_runner::{Config, RngSeed};
use serde::Deserialize;
use serde_json::Value;
use tempfile::TempDir;

use crate::base::error::Result;
use crate::base::watch::Watch;
use crate::decode::Source;
use crate::device::DeviceChoice;
use crate::engine::Engine;
use crate::engine::encoder::Framing;
use crate::engine::reply::{Reply, Token};
use crate::engine::request::{Accuracy, Drafting, Request};
use crate::hub::Hub;
use crate::load::LoadOptions;
use crate::text::prompts::Prompt;

pub const MODELS: [&str; 2] = ["tiny-llama3", "tiny-qwen3"];
/// Those, and one model for each way in which their relatives differ.
pub fn all_models() -> impl Iterator<Item = &'static str> {
    MODELS.into_iter().chain(["tiny-smollm3", "tiny-qwen2", "tiny-qwen3-yarn"]).chain(FAMILIES)
}
/// The models whose layers are not a Llama's.
pub const FAMILIES: [&str; 8] = [
    "tiny-granite",
    "tiny-granite-moe",
    "tiny-qwen3-moe",
    "tiny-qwen3.5",
    "tiny-qwen3.5-moe",
    "tiny-gemma4",
    "tiny-gemma4-moe",
    "tiny-mistral",
];
/// The cache is f16 where the oracles' is f32.
pub const LOGIT_TOLERANCE: f32 = 0.04;
pub const AUTO: Drafting = Drafting::AUTO;
/// The fixtures' heads are made to fire at this level, and to be wrong often.
pub const EAGER: Drafting = Drafting { accuracy: Accuracy::Level(0.6), ungated: true, ..AUTO };
/// Like Qwen's, it lists tools, and renders calls between tags.
pub const TAGGED_TOOLS_TEMPLATE: &str = "{% for tool in tools or [] %}{{ tool.function.name }};{% endfor %}\
    {% for m in messages %}[{{ m.role }}]{{ m.content }}{% for call in m.tool_calls or [] %}<tool_call>\n\
    {{ call.function | tojson }}\n</tool_call>\n{% endfor %}{% endfor %}[assistant]";

/// transformers' answer to one prompt.
#[derive(Deserialize)]
pub struct Expected {
    pub prompt: String,
    pub prompt_ids: Vec<u32>,
    pub ids: Vec<u32>,
    /// The best logit's lead at each step.
    pub gaps: Vec<f32>,
    #[serde(default)]
    pub first_logits: Vec<f32>,
    #[serde(default)]
    pub first_heads: Vec<ExpectedHead>,
}

#[derive(Deserialize)]
pub struct ExpectedHead {
    pub id: u32,
    pub entropy: f32,
}

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

pub fn expected(file: &str) -> Vec<Expected> {
    serde_json::from_slice(&std::fs::read(fixture(file)).unwrap()).unwrap()
}

pub fn copy_of(name: &str) -> TempDir {
    let copy = tempfile::Builder::new().prefix("a copy ").tempdir().unwrap();
    for entry in
        std::fs::read_dir(fixture(name)).unwrap().flatten().filter(|entry| entry.path().is_file())
    {
        std::fs::copy(entry.path(), copy.path().join(entry.file_name())).unwrap();
    }
    copy
}

pub fn cases(name: &str) -> Vec<Expected> {
    expected(&format!("{name}/expected.json"))
}

pub fn damage(original: &[u8], edits: &[(usize, u8)]) -> Vec<u8> {
    let mut bytes = original.to_vec();
    edits.iter().for_each(|&(at, byte)| bytes[at % original.len()] = byte);
    bytes
}

/// Sets the keys of `changes` in a JSON file. A null removes one.
pub fn edit_json(folder: &Path, file: &str, changes: Value) {
    let path = folder.join(file);
    let mut json: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    for (key, value) in changes.as_object().unwrap() {
        json[key] = value.clone();
        if value.is_null() {
            json.as_object_mut().unwrap().remove(key);
        }
    }
    std::fs::write(path, json.to_string()).unwrap();
}

pub fn offline_hub() -> Hub {
    Hub::from_variables(|name| match name {
        "HF_HUB_OFFLINE" => Some("1".into()),
        "DSSD_HOME" | "HF_HOME" | "HOME" | "OLLAMA_MODELS" | "LLAMA_CACHE" => {
            Some(std::env::current_exe().ok()?.with_file_name("no-cache").to_string_lossy().into())
        }
        _ => None,
    })
}

pub fn options(model: &Path, heads: Option<&Path>) -> LoadOptions {
    let name = |path: &Path| path.to_string_lossy().into_owned();
    let heads = Some(heads.map_or("none".into(), name));
    LoadOptions {
        model: name(model),
        heads,
        threads: Some(1),
        device: DeviceChoice::Cpu,
        ..LoadOptions::default()
    }
}

pub fn load(options: &LoadOptions) -> Result<Engine> {
    Engine::load(options, &offline_hub(), &Watch::default())
}

/// A tiny model with its published-format heads.
pub fn engine(name: &str) -> Engine {
    load(&options(&fixture(name), Some(&fixture(name).join("heads")))).unwrap()
}

pub fn request(max_tokens: usize, drafting: Option<Drafting>) -> Request {
    Request::greedy(max_tokens, drafting)
}

pub fn token(text: &str) -> Token {
    let (uncertainty, rejected, looks) = (Some(0.25), None, Vec::new());
    Token {
        id: 7,
        text: text.into(),
        source: Source::Full,
        depth: 2,
        uncertainty,
        rejected,
        looks,
        logprobs: None,
    }
}

/// A reply may part from transformers' only where two logits all but tie.
#[track_caller]
pub fn assert_follows_transformers(
    engine: &mut Engine,
    case: &Expected,
    drafting: Option<Drafting>,
) -> Reply {
    // transformers was told to switch thinking off only for the families.
    let is_family =
        FAMILIES.iter().any(|name| engine.identity().name.trim_end_matches(".gguf") == *name);
    let messages = Prompt::from_text(&case.prompt).messages;
    let prompt = engine.encode(&messages, Framing::Chat { thinking: !is_family }).unwrap();
    assert_eq!(prompt.tokens, case.prompt_ids);
    assert_reply_follows(engine, case, drafting)
}

#[track_caller]
pub fn assert_reply_follows(
    engine: &mut Engine,
    case: &Expected,
    drafting: Option<Drafting>,
) -> Reply {
    let reply = generate(engine, &case.prompt_ids, &request(case.gaps.len(), drafting));
    let actual = ids(&reply);
    if let Some(step) = (0..case.gaps.len()).find(|&step| actual.get(step) != case.ids.get(step)) {
        assert!(case.gaps[step] < 0.05, "step {step} of {:?}", case.prompt);
    }
    reply
}

pub fn generate(engine: &mut Engine, prompt: &[u32], request: &Request) -> Reply {
    try_generate(engine, prompt, request).unwrap()
}

pub fn try_generate(engine: &mut Engine, prompt: &[u32], request: &Request) -> Result<Reply> {
    engine.generate(&prompt.into(), request, &Watch::default(), &mut |_| {})
}

pub fn ids(reply: &Reply) -> Vec<u32> {
    reply.tokens.iter().map(|token| token.id).collect()
}

pub fn first_logits(engine: &mut Engine, prompt: &[u32]) -> Vec<f32> {
    let row = engine.parts().model.prefill(0, prompt, &Watch::default()).unwrap();
    engine.parts().model.logits(&[row]).unwrap().to_vec()
}

#[track_caller]
pub fn assert_close(actual: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(actual.len(), expected.len());
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert!((actual - expected).abs() <= tolerance, "at {index}: {actual}, not {expected}");
    }
}

/// The RMS of the difference is at most this share of the RMS of what is expected.
#[track_caller]
pub fn assert_near(actual: &[f32], expected: &[f32], share: f32) {
    assert_eq!(actual.len(), expected.len());
    let error: f32 = actual.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum();
    let error = (error / expected.iter().map(|value| value * value).sum::<f32>()).sqrt();
    assert!(error <= share, "off by {error}");
}

#[track_caller]
pub fn assert_refused<T>(outcome: Result<T>, words: &[&str]) {
    let message = outcome.err().expect("it should have been refused").to_string();
    for word in words {
        assert!(message.contains(word), "`{word}` is not in: {message}");
    }
}

/// Property tests are seeded, so a failure is the same on every machine.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
