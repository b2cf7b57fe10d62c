//! The models that the program offers by name.

use crate::weights::makers::MakersFormat::{self, Assistant, DFlash, DSpark, Eagle3};

pub const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-360M-Instruct";

/// It drafts for any model that is large enough, unless the user says otherwise.
pub const DRAFT_MODEL: &str = "SmolLM2-135M-Instruct";

#[derive(Debug, PartialEq)]
pub struct Entry {
    pub name: &'static str,
    pub repo: &'static str,
    /// About how large the weights are as 16-bit floats, in megabytes.
    pub megabytes: u64,
    /// The share of them that one token goes through.
    pub used_share: f64,
    /// What the cache takes for each position.
    pub cache_kilobytes: u64,
    pub heads: KnownHeads,
    pub quantised: Option<QuantisedFile>,
}

#[derive(Debug, PartialEq)]
pub struct QuantisedFile {
    /// As `--model` takes it.
    pub model: &'static str,
    pub megabytes: u64,
}

#[derive(Debug, PartialEq)]
pub enum KnownHeads {
    None,
    Bundled,
    /// `folder`, under the working directory, is used before the Hub.
    Published {
        folder: &'static str,
        repo: &'static str,
        count: usize,
    },
}

const fn entry(
    name: &'static str,
    repo: &'static str,
    megabytes: u64,
    cache_kilobytes: u64,
) -> Entry {
    let (heads, quantised) = (KnownHeads::None, None);
    Entry { name, repo, megabytes, used_share: 1.0, cache_kilobytes, heads, quantised }
}

impl Entry {
    const fn with_heads(self, heads: KnownHeads) -> Self {
        Self { heads, ..self }
    }

    const fn with_file(self, model: &'static str, megabytes: u64) -> Self {
        Self { quantised: Some(QuantisedFile { model, megabytes }), ..self }
    }

    const fn using(self, used_share: f64) -> Self {
        Self { used_share, ..self }
    }
}

pub const CATALOGUE: &[Entry] = &[
    entry("SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct", 269, 23)
        .with_heads(KnownHeads::Bundled),
    entry("SmolLM2-360M-Instruct", DEFAULT_MODEL, 724, 41).with_heads(KnownHeads::Bundled),
    entry("SmolLM2-1.7B-Instruct", "HuggingFaceTB/SmolLM2-1.7B-Instruct", 3_423, 197)
        .with_file("HuggingFaceTB/SmolLM2-1.7B-Instruct-GGUF:Q4_K_M", 1_060),
    entry("SmolLM3-3B", "HuggingFaceTB/SmolLM3-3B", 6_150, 74)
        .with_heads(KnownHeads::Bundled)
        .with_file("ggml-org/SmolLM3-3B-GGUF:Q4_K_M", 1_920),
    entry("Granite-3.1-1B-A400M", "ibm-granite/granite-3.1-1b-a400m-instruct", 2_669, 49)
        .using(0.32),
    entry("Granite-3.3-2B", "ibm-granite/granite-3.3-2b-instruct", 5_067, 82)
        .with_file("ibm-granite/granite-3.3-2b-instruct-GGUF:Q4_K_M", 1_545),
    entry("DSSD-Qwen3-0.6B", "Qwen/Qwen3-0.6B", 1_200, 115).with_heads(KnownHeads::Published {
        folder: "checkpoints/qwen3-0.6b",
        repo: "valcore/DSSD-Qwen3-0.6B",
        count: 4,
    }),
    entry("DSSD-Llama3-8B", "meta-llama/Meta-Llama-3-8B", 16_100, 131).with_heads(
        KnownHeads::Published {
            folder: "checkpoints/llama3-8b-4bit",
            repo: "valcore/DSSD-Llama3-8B",
            count: 3,
        },
    ),
    entry("Qwen3-0.6B", "Qwen/Qwen3-0.6B", 1_200, 115).with_file("Qwen/Qwen3-0.6B-GGUF:Q8_0", 640),
    entry("Qwen3-1.7B", "Qwen/Qwen3-1.7B", 3_400, 115)
        .with_file("Qwen/Qwen3-1.7B-GGUF:Q8_0", 1_830),
    entry("Qwen3-4B", "Qwen/Qwen3-4B", 8_000, 147).with_file("Qwen/Qwen3-4B-GGUF:Q4_K_M", 2_500),
    entry("Qwen3-8B", "Qwen/Qwen3-8B", 16_400, 147).with_file("Qwen/Qwen3-8B-GGUF:Q4_K_M", 5_030),
    entry("Qwen3-14B", "Qwen/Qwen3-14B", 29_500, 164)
        .with_file("Qwen/Qwen3-14B-GGUF:Q4_K_M", 9_000),
    entry("Qwen3-30B-A3B", "Qwen/Qwen3-30B-A3B", 61_100, 98)
        .using(0.11)
        .with_file("Qwen/Qwen3-30B-A3B-GGUF:Q4_K_M", 18_560),
    entry("Llama-3.2-1B-Instruct", "meta-llama/Llama-3.2-1B-Instruct", 2_500, 33)
        .with_file("bartowski/Llama-3.2-1B-Instruct-GGUF:Q4_K_M", 810),
    entry("Llama-3.2-3B-Instruct", "meta-llama/Llama-3.2-3B-Instruct", 6_400, 115)
        .with_file("bartowski/Llama-3.2-3B-Instruct-GGUF:Q4_K_M", 2_020),
];

/// The entries that may be recommended, the best at answering first. Each needs no access token.
pub const BEST_FIRST: [&str; 6] = [
    "Qwen3-30B-A3B",
    "Qwen3-14B",
    "Qwen3-8B",
    "SmolLM3-3B",
    "SmolLM2-1.7B-Instruct",
    "SmolLM2-360M-Instruct",
];

/// By catalogue name, or else by Hub id.
pub fn find(name: &str) -> Option<&'static Entry> {
    let name = name.trim();
    CATALOGUE.iter().find(|entry| entry.name.eq_ignore_ascii_case(name) || entry.repo == name)
}

/// The same for a catalogue name and for its Hub id.
pub fn canonical(model: &str) -> &str {
    find(model).map_or(model, |entry| entry.repo)
}

/// The entry whose quantised file this is.
pub fn find_by_file(model: &str) -> Option<&'static Entry> {
    CATALOGUE.iter().find(|entry| entry.quantised.as_ref().is_some_and(|file| file.model == model))
}

/// Heads that were published for a model. An MTP layer needs no entry, since it comes with its model.
#[derive(Debug, PartialEq)]
pub struct MakersEntry {
    model: &'static str,
    pub format: MakersFormat,
    pub repo: &'static str,
    /// As their published shapes imply.
    pub megabytes: u64,
}

const fn makers(
    model: &'static str,
    format: MakersFormat,
    repo: &'static str,
    megabytes: u64,
) -> MakersEntry {
    MakersEntry { model, format, repo, megabytes }
}

/// Of one model's, the first that has been downloaded is the default.
const MAKERS_HEADS: &[MakersEntry] = &[
    makers("qwen3-1.7b", Eagle3, "AngelSlim/Qwen3-1.7B_eagle3", 270),
    makers("qwen3-4b", DSpark, "deepseek-ai/dspark_qwen3_4b_block7", 2_800),
    makers("qwen3-4b", DFlash, "z-lab/Qwen3-4B-DFlash-b16", 1_100),
    makers("qwen3-4b", Eagle3, "deepseek-ai/eagle3_qwen3_4b_ttt7", 1_900),
    makers("qwen3-8b", DSpark, "deepseek-ai/dspark_qwen3_8b_block7", 4_700),
    makers("qwen3-8b", DFlash, "z-lab/Qwen3-8B-DFlash-b16", 2_100),
    makers("qwen3-8b", Eagle3, "RedHatAI/Qwen3-8B-speculator.eagle3", 2_000),
    makers("qwen3-14b", DSpark, "deepseek-ai/dspark_qwen3_14b_block7", 6_800),
    makers("qwen3.5-4b", DFlash, "z-lab/Qwen3.5-4B-DFlash", 1_100),
    makers("qwen3.5-9b", DFlash, "z-lab/Qwen3.5-9B-DFlash", 2_100),
    makers("minicpm5-2b", DSpark, "openbmb/MiniCPM5-2B-DSpark", 650),
    makers("llama-3.1-8b-instruct", DFlash, "z-lab/LLaMA3.1-8B-Instruct-DFlash-UltraChat", 2_100),
    makers(
        "llama-3.1-8b-instruct",
        Eagle3,
        "RedHatAI/Llama-3.1-8B-Instruct-speculator.eagle3",
        1_900,
    ),
    makers("gemma-4-e2b-it", Assistant, "google/gemma-4-E2B-it-assistant", 160),
];

/// For a model that goes by this Hub id or file name, in any quantisation.
pub fn makers_heads(name: &str) -> impl Iterator<Item = &'static MakersEntry> {
    const ENDINGS: [&str; 8] = [":", "-gguf", ".gguf", "-q", ".q", "-iq", "-bf16", "-f16"];
    let name = name.rsplit('/').next().unwrap_or(name).to_lowercase();
    MAKERS_HEADS.iter().filter(move |entry| {
        let rest = name.trim_start_matches("meta-").strip_prefix(entry.model);
        rest.is_some_and(|rest| rest.is_empty() || ENDINGS.iter().any(|own| rest.starts_with(own)))
    })
}

#[test]
fn makers_heads_go_with_a_models_quantisations_and_not_with_its_relatives() {
    let names = [
        "Qwen/Qwen3-4B",
        "unsloth/Qwen3-4B-GGUF:Q4_K_M",
        "Qwen3-4B-Q8_0.gguf",
        "Qwen/Qwen3-4B-Base",
    ];
    assert_eq!(names.map(|name| makers_heads(name).count()), [3, 3, 3, 0]);
}
