//! Where a model's chat templates and special tokens are stored.

use std::collections::HashMap;
use std::path::Path;

use serde::Deserialize;

use super::gguf;
use crate::base::error::{Error, Result};
use crate::base::files::{SETTINGS_LIMIT, read_optional_json, read_text};
use crate::weights::gguf::Metadata;

pub const TEMPLATE_FILE: &str = "chat_template.jinja";
pub const TOOL_TEMPLATE_FILE: &str = "additional_chat_templates/tool_use.jinja";

/// What a model's files say beside the vocabulary.
pub struct TextSettings {
    pub begin: Option<String>,
    pub end: Option<String>,
    pub template: Option<String>,
    /// The template named `tool_use`, which transformers picks for a chat with tools.
    pub tool_template: Option<String>,
}

#[derive(Default, Deserialize)]
struct StoredSettings {
    bos_token: Option<StoredToken>,
    eos_token: Option<StoredToken>,
    chat_template: Option<StoredTemplates>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a special token must be text, or an object with `content`")]
enum StoredToken {
    Text(String),
    Detailed { content: String },
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`chat_template` must be text, or a list of named templates")]
enum StoredTemplates {
    One(String),
    Listed(Vec<NamedTemplate>),
    ByName(HashMap<String, String>),
}

#[derive(Deserialize)]
struct NamedTemplate {
    name: String,
    template: String,
}

impl TextSettings {
    pub fn from_gguf(metadata: &Metadata) -> Self {
        let text = |key: &str| Some(metadata.get(key)?.as_str()?.to_owned());
        Self {
            begin: gguf::special_token(metadata, "bos"),
            end: gguf::special_token(metadata, "eos"),
            template: text("tokenizer.chat_template"),
            tool_template: text("tokenizer.chat_template.tool_use"),
        }
    }

    pub fn read(folder: &Path) -> Result<Self> {
        let settings_path = folder.join("tokenizer_config.json");
        let settings: StoredSettings = read_optional_json(&settings_path)?.unwrap_or_default();
        let [begin, end] = [settings.bos_token, settings.eos_token].map(|token| {
            token.map(|(StoredToken::Text(content) | StoredToken::Detailed { content })| content)
        });
        let mut named = match settings.chat_template {
            None => HashMap::new(),
            Some(StoredTemplates::One(source)) => HashMap::from([("default".into(), source)]),
            Some(StoredTemplates::Listed(list)) => {
                list.into_iter().map(|own| (own.name, own.template)).collect()
            }
            Some(StoredTemplates::ByName(named)) => named,
        };
        // As in transformers, the files take the place of all of the config's templates.
        if folder.join(TEMPLATE_FILE).exists() {
            named.clear();
        }
        for (name, file) in [("default", TEMPLATE_FILE), ("tool_use", TOOL_TEMPLATE_FILE)] {
            if folder.join(file).exists() {
                named.insert(name.into(), read_text(&folder.join(file), SETTINGS_LIMIT)?);
            }
        }
        if !named.is_empty() && !named.contains_key("default") {
            let problem = "none of its chat templates is named `default`. Rename the one to use.";
            return Err(Error::file(&settings_path, problem));
        }
        Ok(Self {
            begin,
            end,
            template: named.remove("default"),
            tool_template: named.remove("tool_use"),
        })
    }
}

/// The template of the family whose turns an Ollama template frames. That is in Go's language, which
/// dssd does not run. Absent if it frames nothing, as a base model's does.
pub fn in_place_of_ollamas(source: &str) -> Option<String> {
    const CHATML: &str = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}\
        {% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";
    const THINKING_SWITCH: &str =
        "{% if add_generation_prompt and not enable_thinking %}<think>\n\n</think>\n\n{% endif %}";
    const LLAMA_3: &str = "{{ bos_token }}{% for m in messages %}<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n\
        {{ m.content | trim }}<|eot_id|>{% endfor %}\
        {% if add_generation_prompt %}<|start_header_id|>assistant<|end_header_id|>\n\n{% endif %}";
    const R1: &str = "{{ bos_token }}{% for m in messages %}\
        {{ {'user': '<｜User｜>', 'assistant': '<｜Assistant｜>'}[m.role] }}{{ m.content }}\
        {{ eos_token if m.role == 'assistant' }}{% endfor %}\
        {% if add_generation_prompt %}<｜Assistant｜><think>\n{% endif %}";
    const UNKNOWN: &str = "{{ raise_exception('Ollama keeps it in a form that dssd cannot read. To chat, use the \
        same model from the Hugging Face Hub') }}";
    let has = |text: &str| source.contains(text);
    Some(match () {
        _ if source.replace(char::is_whitespace, "") == "{{.Prompt}}" => return None,
        _ if has("<|im_start|>") && has("</think>") => [CHATML, THINKING_SWITCH].concat(),
        _ if has("<|im_start|>") => CHATML.into(),
        _ if has("<|start_header_id|>") => LLAMA_3.into(),
        _ if has("<｜User｜>") => R1.into(),
        _ => UNKNOWN.into(),
    })
}
