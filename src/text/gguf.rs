//! A GGUF file's vocabulary, respelled as the `tokenizer.json` that it was made from.

use serde_json::{Value, json};

use crate::weights::gguf::Metadata;

/// GGUF's token types that are matched whole, before the text is split.
const CONTROL: i64 = 3;
const USER_DEFINED: i64 = 4;

/// Llama 3 and Qwen split words alike, except for how many digits go together.
fn word_pattern(digits: &str) -> String {
    let contractions = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
    format!(
        r"{contractions}|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
}

fn setting<'a>(metadata: &'a Metadata, key: &str) -> &'a Value {
    metadata.get(&format!("tokenizer.ggml.{key}")).unwrap_or(&Value::Null)
}

/// The spelling of the `bos` or `eos` token.
pub fn special_token(metadata: &Metadata, kind: &str) -> Option<String> {
    let id = setting(metadata, &format!("{kind}_token_id")).as_u64()?;
    Some(setting(metadata, "tokens").get(id as usize)?.as_str()?.to_owned())
}

/// How a tokenizer splits text into words.
#[derive(Clone, Copy, PartialEq)]
pub enum Splitting {
    Llama3,
    Qwen2,
    /// As GPT-2, with each digit on its own.
    SmolLm,
    Gpt2,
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
        let known: [(&[&str], Self); 5] = [
            (&LLAMA3_NAMES, Self::Llama3),
            (&LLAMA3_NAMES_WITHOUT_BEGIN, Self::Llama3),
            (&QWEN2_NAMES, Self::Qwen2),
            (&SMOLLM_NAMES, Self::SmolLm),
            (&GPT2_NAMES, Self::Gpt2),
        ];
        let found = known.into_iter().find(|(names, _)| model == "gpt2" && names.contains(&pre));
        found.map(|(_, splitting)| splitting).ok_or_else(|| {
format!(
"its tokenizer, `{model}` with the pre-tokenizer `{pre}`, is not supported. Use a model \
                 with llama-bpe, qwen2, smollm or gpt-2, or its safetensors version."
)
})
    }
}

pub fn tokenizer_json(metadata: &Metadata) -> Result<String, String> {
    let splitting = Splitting::of(metadata)?;
    let bytes = |use_regex: bool| json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": use_regex});
    let words = |digits| json!({"type": "Split", "pattern": {"Regex": word_pattern(digits)}, "behavior": "Isolated", "invert": false});
    let splitters = match splitting {
        Splitting::Llama3 => vec![words(r"\p{N}{1,3}"), bytes(false)],
        Splitting::Qwen2 => vec![words(r"\p{N}"), bytes(false)],
        Splitting::SmolLm => {
            vec![json!({"type": "Digits", "individual_digits": true}), bytes(true)]
        }
        Splitting::Gpt2 => vec![bytes(true)],
    };

    let texts = |key: &str| {
        let texts = setting(metadata, key)
            .as_array()
            .and_then(|items| items.iter().map(Value::as_str).collect());
        texts.ok_or_else(|| {
            format!("`tokenizer.ggml.{key}` is missing or no list of texts. Convert it again.")
        })
    };
    let (tokens, merges): (Vec<&str>, Vec<&str>) = (texts("tokens")?, texts("merges")?);
    let kinds = setting(metadata, "token_type");
    let added = tokens.iter().enumerate().filter_map(|(id, content)| {
        let kind = kinds[id].as_i64().filter(|kind| [CONTROL, USER_DEFINED].contains(kind))?;
        Some(json!({
            "id": id, "content": content, "special": kind == CONTROL,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
        }))
    });
    let usually_adds_begin = LLAMA3_NAMES.iter().any(|name| setting(metadata, "pre") == name);
    let adds_begin = setting(metadata, "add_bos_token").as_bool().unwrap_or(usually_adds_begin);
    let post_processor = special_token(metadata, "bos").filter(|_| adds_begin).map(|begin| {
        let text = json!({"Sequence": {"id": "A", "type_id": 0}});
        let special =
            json!({"id": begin, "ids": [setting(metadata, "bos_token_id")], "tokens": [begin]});
        json!({
            "type": "TemplateProcessing",
            "single": [{"SpecialToken": {"id": begin, "type_id": 0}}, text],
            "pair": [text, {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": {begin.as_str(): special},
        })
    });
    let vocab: std::collections::HashMap<&str, usize> = tokens.iter().copied().zip(0..).collect();
    let tokenizer = json!({
        "added_tokens": added.collect::<Vec<_>>(),
        "normalizer": (splitting == Splitting::Qwen2).then(|| json!({"type": "NFC"})),
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": splitters},
        "post_processor": post_processor,
        "decoder": bytes(true),
        // Llama 3 takes a word that is in the vocabulary whole, whatever its merges would make.
        "model": {"type": "BPE", "ignore_merges": splitting == Splitting::Llama3, "vocab": vocab, "merges": merges},
    });
    Ok(tokenizer.to_string())
}
