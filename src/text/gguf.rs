//! A GGUF file's vocabulary, respelled as the `tokenizer.json` that it was made from.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::{Value, json};

use crate::weights::gguf::Metadata;

/// GGUF's token types that are matched whole, before the text is split.
const UNKNOWN: i64 = 2;
const CONTROL: i64 = 3;
const USER_DEFINED: i64 = 4;
/// How SentencePiece spells a space.
const SPACE: &str = "\u{2581}";

/// How a tokenizer splits text into words.
#[derive(Clone, Copy, PartialEq)]
pub enum Splitting {
    Llama3,
    Qwen2,
    /// As Qwen2, with combining marks kept in their words.
    Qwen35,
    /// Mistral's, which also parts words at a capital.
    Tekken,
    MiniCpm5,
    /// As GPT-2, with each digit on its own.
    SmolLm,
    Gpt2,
    /// It does not split, and merges by the scores of its tokens.
    SentencePiece,
    /// As SentencePiece, with a list of merges.
    Gemma4,
}

/// llama.cpp names a pre-tokenizer after the first model in which it met one, so each has many names.
const LLAMA3_NAMES: [&str; 8] =
    ["llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "midm-2.0", "lfm2", "jina-v5-nano"];
/// These split as Llama 3 does, but add no begin token unless the file says so.
const LLAMA3_NAMES_WITHOUT_BEGIN: [&str; 2] = ["smaug-bpe", "dbrx"];
const QWEN2_NAMES: [&str; 9] = [
    "qwen2",
    "deepseek-r1-qwen",
    "megrez",
    "kormo",
    "f2llmv2",
    "domyn-edge",
    "stablelm2",
    "hunyuan",
    "solar-open",
];
const SMOLLM_NAMES: [&str; 7] =
    ["smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b"];
const GPT2_NAMES: [&str; 10] = [
    "gpt-2", "phi-2", "gigachat", "a.x-4.0", "mellum", "exaone4", "mpt", "olmo", "jais", "trillion",
];

impl Splitting {
    /// It needs only a file's header, so a model can be refused before it is downloaded.
    pub fn of(metadata: &Metadata) -> Result<Self, String> {
        let [model, pre] =
            ["model", "pre"].map(|key| setting(metadata, key).as_str().unwrap_or("none"));
        let of_bytes: [(&[&str], Self); 8] = [
            (&LLAMA3_NAMES, Self::Llama3),
            (&LLAMA3_NAMES_WITHOUT_BEGIN, Self::Llama3),
            (&QWEN2_NAMES, Self::Qwen2),
            (&["qwen35"], Self::Qwen35),
            (&["tekken", "pixtral"], Self::Tekken),
            (&["minicpm5"], Self::MiniCpm5),
            (&SMOLLM_NAMES, Self::SmolLm),
            (&GPT2_NAMES, Self::Gpt2),
        ];
        let found = match model {
            "llama" => Some(Self::SentencePiece),
            "gemma4" => Some(Self::Gemma4),
            "gpt2" => {
                of_bytes.into_iter().find(|(names, _)| names.contains(&pre)).map(|(_, own)| own)
            }
            _ => None,
        };
        found.ok_or_else(|| {
            format!(
                "its tokenizer, `{model}` with the pre-tokenizer `{pre}`, is not supported. Use the \
                 model's safetensors version."
            )
        })
    }

    /// Otherwise its tokens are characters, with a token for each byte to fall back on.
    fn is_byte_level(self) -> bool {
        !matches!(self, Self::SentencePiece | Self::Gemma4)
    }

    fn pre_tokenizer(self) -> Value {
        let split = |pattern: &str| json!({"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false});
        let steps = match self {
            Self::Llama3 => vec![split(&word_pattern("", r"\p{N}{1,3}")), bytes(false)],
            Self::Qwen2 => vec![split(&word_pattern("", r"\p{N}")), bytes(false)],
            Self::Qwen35 => vec![split(&word_pattern(r"\p{M}", r"\p{N}")), bytes(false)],
            Self::Tekken => vec![split(&tekken_pattern()), bytes(false)],
            Self::MiniCpm5 => {
                vec![split(r"\p{N}{1,3}"), split(&word_pattern("", r"\p{N}+")), bytes(false)]
            }
            Self::SmolLm => vec![json!({"type": "Digits", "individual_digits": true}), bytes(true)],
            Self::Gpt2 => vec![bytes(true)],
            Self::SentencePiece | Self::Gemma4 => return Value::Null,
        };
        json!({"type": "Sequence", "pretokenizers": steps})
    }
}

/// Llama 3, Qwen and MiniCPM5 split words alike, but for which `marks` count as letters, and how many
/// digits go together.
fn word_pattern(marks: &str, digits: &str) -> String {
    let contractions = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
    format!(
        r"{contractions}|[^\r\n\p{{L}}\p{{N}}]?[\p{{L}}{marks}]+|{digits}| ?[^\s\p{{L}}{marks}\p{{N}}]+[\r\n]*|{SPACES}"
    )
}

const SPACES: &str = r"\s*[\r\n]+|\s+(?!\S)|\s+";

fn tekken_pattern() -> String {
    let lead = r"[^\r\n\p{L}\p{N}]?";
    let upper = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]";
    let lower = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]";
    format!(
        r"{lead}{upper}*{lower}+|{lead}{upper}+{lower}*|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{SPACES}"
    )
}

fn bytes(use_regex: bool) -> Value {
    json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": use_regex})
}

fn setting<'a>(metadata: &'a Metadata, key: &str) -> &'a Value {
    metadata.get(&format!("tokenizer.ggml.{key}")).unwrap_or(&Value::Null)
}

fn texts<'a>(metadata: &'a Metadata, key: &str) -> Result<Vec<&'a str>, String> {
    let texts = setting(metadata, key)
        .as_array()
        .and_then(|items| items.iter().map(Value::as_str).collect());
    texts.ok_or_else(|| {
        format!("`tokenizer.ggml.{key}` is missing or no list of texts. Convert it again.")
    })
}

/// The spelling of the `bos`, `eos` or `unknown` token.
pub fn special_token(metadata: &Metadata, kind: &str) -> Option<String> {
    let id = setting(metadata, &format!("{kind}_token_id")).as_u64()?;
    Some(setting(metadata, "tokens").get(id as usize)?.as_str()?.to_owned())
}

/// The vocabulary and the merges are borrowed, since as JSON values they would take hundreds of megabytes.
#[derive(Serialize)]
struct TokenizerFile<'a> {
    added_tokens: Vec<Value>,
    normalizer: Value,
    pre_tokenizer: Value,
    post_processor: Option<Value>,
    decoder: Value,
    model: Bpe<'a>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "BPE")]
struct Bpe<'a> {
    byte_fallback: bool,
    unk_token: Option<String>,
    /// A word that is in the vocabulary is taken whole, whatever its merges would make.
    ignore_merges: bool,
    vocab: HashMap<&'a str, usize>,
    merges: Vec<(&'a str, &'a str)>,
}

pub fn tokenizer_json(metadata: &Metadata) -> Result<String, String> {
    let splitting = Splitting::of(metadata)?;
    let tokens = texts(metadata, "tokens")?;
    let vocab: HashMap<&str, usize> = tokens.iter().copied().zip(0..).collect();
    let merges = match splitting {
        Splitting::SentencePiece => merges_by_score(&tokens, &vocab, setting(metadata, "scores")),
        _ => listed_merges(metadata)?,
    };
    let adds_space = setting(metadata, "add_space_prefix").as_bool();
    let (normalizer, decoder) = match splitting {
        Splitting::SentencePiece => spaces_as_marks(adds_space.unwrap_or(true)),
        Splitting::Gemma4 => spaces_as_marks(false),
        // Qwen3.5's words take in combining marks, which llama.cpp leaves uncomposed.
        Splitting::Qwen2 => (json!({"type": "NFC"}), bytes(true)),
        _ => (Value::Null, bytes(true)),
    };
    let file = TokenizerFile {
        added_tokens: added_tokens(&tokens, setting(metadata, "token_type")),
        normalizer,
        pre_tokenizer: splitting.pre_tokenizer(),
        post_processor: begin_token_adder(metadata, splitting),
        decoder,
        model: Bpe {
            byte_fallback: !splitting.is_byte_level(),
            unk_token: special_token(metadata, "unknown").filter(|_| !splitting.is_byte_level()),
            ignore_merges: matches!(
                splitting,
                Splitting::Llama3 | Splitting::Tekken | Splitting::MiniCpm5
            ),
            vocab,
            merges,
        },
    };
    serde_json::to_string(&file).map_err(|error| error.to_string())
}

fn listed_merges(metadata: &Metadata) -> Result<Vec<(&str, &str)>, String> {
    let pairs: Option<_> =
        texts(metadata, "merges")?.into_iter().map(|own| own.split_once(' ')).collect();
    pairs.ok_or_else(|| "`tokenizer.ggml.merges` has one that is no pair. Convert it again.".into())
}

/// SentencePiece joins whichever neighbours make the token with the best score. So every way to cut a token
/// into two others is a merge, with that token's rank.
fn merges_by_score<'a>(
    tokens: &[&'a str],
    vocab: &HashMap<&str, usize>,
    scores: &Value,
) -> Vec<(&'a str, &'a str)> {
    /// SentencePiece's own limit. It keeps the cuts of a damaged file few.
    const LONGEST_TOKEN: usize = 512;
    let score = |id: usize| scores[id].as_f64().unwrap_or(0.0);
    let mut ids: Vec<usize> =
        (0..tokens.len()).filter(|&id| tokens[id].len() <= LONGEST_TOKEN).collect();
    // Runs of spaces all have one score, and the leftmost run must grow before another starts.
    ids.sort_by(|&a, &b| score(b).total_cmp(&score(a)).then(tokens[b].len().cmp(&tokens[a].len())));
    let cuts = |id: usize| {
        let token = tokens[id];
        token.char_indices().skip(1).map(move |(at, _)| token.split_at(at))
    };
    let are_tokens =
        |(left, right): &(&str, &str)| vocab.contains_key(left) && vocab.contains_key(right);
    ids.into_iter().flat_map(cuts).filter(are_tokens).collect()
}

/// The normaliser and the decoder of a tokenizer that spells spaces with a mark.
fn spaces_as_marks(adds_space: bool) -> (Value, Value) {
    let replace = |from: &str, to: &str| json!({"type": "Replace", "pattern": {"String": from}, "content": to});
    let mut normalizers = vec![replace(" ", SPACE)];
    let mut decoders =
        vec![replace(SPACE, " "), json!({"type": "ByteFallback"}), json!({"type": "Fuse"})];
    if adds_space {
        normalizers.push(json!({"type": "Prepend", "prepend": SPACE}));
        decoders.push(json!({"type": "Strip", "content": " ", "start": 1, "stop": 0}));
    }
    (
        json!({"type": "Sequence", "normalizers": normalizers}),
        json!({"type": "Sequence", "decoders": decoders}),
    )
}

fn added_tokens(tokens: &[&str], kinds: &Value) -> Vec<Value> {
    let added = tokens.iter().enumerate().filter_map(|(id, content)| {
        let kind =
            kinds[id].as_i64().filter(|kind| [UNKNOWN, CONTROL, USER_DEFINED].contains(kind))?;
        Some(json!({
            "id": id, "content": content, "special": kind != USER_DEFINED,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        }))
    });
    added.collect()
}

fn begin_token_adder(metadata: &Metadata, splitting: Splitting) -> Option<Value> {
    let usually_adds = LLAMA3_NAMES.iter().any(|name| setting(metadata, "pre") == name)
        || matches!(splitting, Splitting::Tekken | Splitting::SentencePiece | Splitting::Gemma4);
    let adds = setting(metadata, "add_bos_token").as_bool().unwrap_or(usually_adds);
    let begin = special_token(metadata, "bos").filter(|_| adds)?;
    let text = json!({"Sequence": {"id": "A", "type_id": 0}});
    let special =
        json!({"id": begin, "ids": [setting(metadata, "bos_token_id")], "tokens": [begin]});
    Some(json!({
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": begin, "type_id": 0}}, text],
        "pair": [text, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {begin.as_str(): special},
    }))
}
