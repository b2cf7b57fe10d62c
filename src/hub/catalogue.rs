//! The models that the program offers by name.

pub const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-360M-Instruct";

/// It drafts for any model that is large enough, unless the user says otherwise.
pub const DRAFT_MODEL: &str = "SmolLM2-135M-Instruct";

#[derive(Debug, PartialEq)]
pub struct Entry {
    pub name: &'static str,
    pub repo: &'static str,
    /// About how large the weights are, in megabytes.
    pub megabytes: u64,
    pub heads: KnownHeads,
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

const fn entry(name: &'static str, repo: &'static str, megabytes: u64, heads: KnownHeads) -> Entry {
    Entry { name, repo, megabytes, heads }
}

pub const CATALOGUE: &[Entry] = &[
    entry("SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct", 269, KnownHeads::Bundled),
    entry("SmolLM2-360M-Instruct", DEFAULT_MODEL, 724, KnownHeads::Bundled),
    entry("SmolLM2-1.7B-Instruct", "HuggingFaceTB/SmolLM2-1.7B-Instruct", 3_423, KnownHeads::None),
    entry("SmolLM3-3B", "HuggingFaceTB/SmolLM3-3B", 6_150, KnownHeads::Bundled),
    entry(
        "Granite-3.1-1B-A400M",
        "ibm-granite/granite-3.1-1b-a400m-instruct",
        2_669,
        KnownHeads::None,
    ),
    entry("Granite-3.3-2B", "ibm-granite/granite-3.3-2b-instruct", 5_067, KnownHeads::None),
    entry(
        "DSSD-Qwen3-0.6B",
        "Qwen/Qwen3-0.6B",
        1_200,
        KnownHeads::Published {
            folder: "checkpoints/qwen3-0.6b",
            repo: "valcore/DSSD-Qwen3-0.6B",
            count: 4,
        },
    ),
    entry(
        "DSSD-Llama3-8B",
        "meta-llama/Meta-Llama-3-8B",
        16_100,
        KnownHeads::Published {
            folder: "checkpoints/llama3-8b-4bit",
            repo: "valcore/DSSD-Llama3-8B",
            count: 3,
        },
    ),
    entry("Qwen3-0.6B", "Qwen/Qwen3-0.6B", 1_200, KnownHeads::None),
    entry("Qwen3-1.7B", "Qwen/Qwen3-1.7B", 3_400, KnownHeads::None),
    entry("Qwen3-4B", "Qwen/Qwen3-4B", 8_000, KnownHeads::None),
    entry("Llama-3.2-1B-Instruct", "meta-llama/Llama-3.2-1B-Instruct", 2_500, KnownHeads::None),
    entry("Llama-3.2-3B-Instruct", "meta-llama/Llama-3.2-3B-Instruct", 6_400, KnownHeads::None),
];

/// By catalogue name, or else by Hub id.
pub fn find(name: &str) -> Option<&'static Entry> {
    let name = name.trim();
    CATALOGUE.iter().find(|entry| entry.name.eq_ignore_ascii_case(name) || entry.repo == name)
}
