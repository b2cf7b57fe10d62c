//! The fields of a request, or of an object in it. Each is taken by whatever honours it, and any that is left is refused by name.

use std::ops::RangeInclusive;

use axum::http::StatusCode;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::fault::Fault;
use super::json::Budget;
use crate::text::digits;

/// Fields that say nothing about what the reply should be.
const HARMLESS: &[&str] = &[
    "model",
    "user",
    "metadata",
    "store",
    "service_tier",
    "safety_identifier",
    "prompt_cache_key",
    "prompt_cache_retention",
    "request_id",
    "priority",
    "prompt_cache_options",
    "cache_control",
    "client_metadata",
    "storage_routing",
    "max_tool_calls",
    "inference_geo",
    "speed",
    "diagnostics",
    "user_profile_id",
    "workspace_id",
    "id_slot",
    "slot_id",
    "keep_alive",
    "ttl",
    "timings_per_token",
    "return_progress",
    "stream_interval",
    "chat_id",
    "session_id",
    "conversation_id",
    "id",
    "usage",
    "provider",
    "transforms",
    "route",
    "timeout",
    "max_retries",
    "api_key",
    "extra_headers",
    "num_ctx",
    "num_thread",
    "num_gpu",
    "num_batch",
    "use_mmap",
    "use_mlock",
    "reasoning_format",
    "include_reasoning",
    "mirostat_tau",
    "mirostat_eta",
    "dry_base",
    "dry_allowed_length",
    "dry_penalty_last_n",
    "dry_sequence_breakers",
    "xtc_threshold",
    "dynatemp_exponent",
    "spaces_between_special_tokens",
    "min_keep",
    "n_keep",
];

/// For fields that are not built, the values that ask for nothing.
fn neutral_values(field: &str) -> Vec<Value> {
    match field {
        "best_of" | "typical_p" | "typ_p" | "tfs_z" | "tfs" | "length_penalty" | "num_beams" => {
            vec![json!(1), json!(1.0)]
        }
        "mirostat"
        | "mirostat_mode"
        | "top_a"
        | "dry_multiplier"
        | "xtc_probability"
        | "dynatemp_range"
        | "n_probs"
        | "no_repeat_ngram_size" => vec![json!(0), json!(0.0)],
        "top_n_sigma" | "repeat_last_n" | "truncate_prompt_tokens" => vec![json!(-1)],
        "use_beam_search"
        | "background"
        | "early_stopping"
        | "include_stop_str_in_output"
        | "return_token_ids"
        | "return_tokens_as_token_ids" => vec![json!(false)],
        "skip_special_tokens" => vec![json!(true)],
        "function_call" => vec![json!("none"), json!("auto")],
        "truncation" => vec![json!("disabled")],
        "modalities" => vec![json!(["text"])],
        "verbosity" => vec![json!("medium")],
        _ => Vec::new(),
    }
}

/// What clients add to a part of a message, and that is not part of its text.
const NOTES_ON_PARTS: [&str; 7] = [
    "cache_control",
    "prompt_cache_breakpoint",
    "annotations",
    "citations",
    "logprobs",
    "parsed",
    "parsed_output",
];

pub struct Fields {
    fields: Map<String, Value>,
    /// From the body to this object, such as `messages[2].`.
    path: String,
}

/// Clients send all of these for "not set".
fn is_nothing(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => false,
    }
}

impl Fields {
    pub fn of_body(bytes: &[u8], budget: &Budget) -> Result<Self, Fault> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let problem = match budget.parse(bytes, HARMLESS) {
            Ok(Value::Object(fields)) => return Ok(Self::new(fields, String::new())),
            Ok(_) => "it is not an object".to_owned(),
            Err(error) => error.to_string(),
        };
        Err(Fault::new(
            StatusCode::BAD_REQUEST,
            format!("the body cannot be read as JSON: {problem}."),
        ))
    }

    fn new(mut fields: Map<String, Value>, path: String) -> Self {
        let is_neutral = |field: &str, value: &Value| {
            neutral_values(field).iter().any(|neutral| *neutral == rounded(value.clone()))
        };
        fields.retain(|field, value| !is_nothing(value) && !is_neutral(field, value));
        Self { fields, path }
    }

    pub fn fault(&self, field: &str, problem: impl std::fmt::Display) -> Fault {
        Fault::in_field(&format!("{}{field}", self.path), problem)
    }

    /// For a field whose value names something that is not built.
    pub fn unsupported(&self, field: &str, value: &str) -> Fault {
        self.fault(field, format!("dssd does not support `{value}` here. Leave it out."))
    }

    pub fn has(&self, field: &str) -> bool {
        self.fields.contains_key(field)
    }

    pub fn peek(&self, field: &str) -> Option<&Value> {
        self.fields.get(field)
    }

    pub fn is_text(&self, field: &str) -> bool {
        self.fields.get(field).is_some_and(Value::is_string)
    }

    /// Its numbers keep their digits.
    pub fn value(&mut self, field: &str) -> Option<Value> {
        self.fields.shift_remove(field)
    }

    pub fn ignore(&mut self, fields: &[&str]) {
        self.fields.retain(|field, _| !fields.contains(&field.as_str()));
    }

    pub fn take<T: DeserializeOwned>(&mut self, field: &str) -> Result<Option<T>, Fault> {
        let value = self.value(field).map(|value| serde_json::from_value(rounded(value)));
        value.transpose().map_err(|error| self.fault(field, error))
    }

    pub fn need<T: DeserializeOwned>(&mut self, field: &str) -> Result<T, Fault> {
        self.take(field)?.ok_or_else(|| self.fault(field, "it is missing or empty"))
    }

    /// Empty if it is left out.
    pub fn text(&mut self, field: &str) -> Result<String, Fault> {
        Ok(self.take(field)?.unwrap_or_default())
    }

    /// One with no fields if it is left out.
    pub fn object(&mut self, field: &str) -> Result<Self, Fault> {
        let value = self.value(field).unwrap_or(json!({}));
        self.inner(field, value)
    }

    pub fn objects(&mut self, field: &str) -> Result<Vec<Self>, Fault> {
        let Value::Array(items) = self.value(field).unwrap_or(json!([])) else {
            return Err(self.fault(field, "use a list"));
        };
        items
            .into_iter()
            .enumerate()
            .map(|(index, item)| self.inner(&format!("{field}[{index}]"), item))
            .collect()
    }

    fn inner(&self, name: &str, value: Value) -> Result<Self, Fault> {
        match value {
            Value::Object(fields) => Ok(Self::new(fields, format!("{}{name}.", self.path))),
            _ => Err(self.fault(name, "use an object")),
        }
    }

    /// A text, or a list of parts that are all text.
    pub fn content(&mut self, field: &str, separator: &str) -> Result<String, Fault> {
        if self.is_text(field) {
            return self.text(field);
        }
        let text_of = |mut part: Self| {
            let kind: String = part.need("type")?;
            part.into_text(&kind)
        };
        let texts: Vec<String> =
            self.objects(field)?.into_iter().map(text_of).collect::<Result<_, _>>()?;
        Ok(texts.join(separator))
    }

    /// Of a part of a message, whose `type` has been taken.
    pub fn into_text(mut self, kind: &str) -> Result<String, Fault> {
        let text = match kind {
            "text" | "input_text" | "output_text" | "summary_text" | "reasoning_text" => {
                self.text("text")?
            }
            "refusal" => self.text("refusal")?,
            other => return Err(self.unsupported("type", other)),
        };
        self.ignore(&NOTES_ON_PARTS);
        self.refuse_the_rest().map(|()| text)
    }

    pub fn flag(&mut self, field: &str) -> Result<bool, Fault> {
        Ok(self.take(field)?.unwrap_or(false))
    }

    pub fn number(
        &mut self,
        field: &str,
        range: RangeInclusive<f32>,
    ) -> Result<Option<f32>, Fault> {
        match self.take::<f32>(field)? {
            Some(value) if !range.contains(&value) => {
                let (least, most) = range.into_inner();
                Err(self.fault(field, format!("use a number from {least} to {most}")))
            }
            value => Ok(value),
        }
    }

    /// Other servers take a negative count for "no limit", so it counts as left out.
    pub fn count(&mut self, field: &str) -> Result<Option<usize>, Fault> {
        match self.take::<f64>(field)? {
            Some(value) if value.fract() != 0.0 => Err(self.fault(field, "use a whole number")),
            value => Ok(value.filter(|&value| value >= 0.0).map(|value| value as usize)),
        }
    }

    pub fn refuse_the_rest(&self) -> Result<(), Fault> {
        match self.fields.keys().next() {
            Some(field) => Err(self.fault(field, "dssd does not support it here. Leave it out.")),
            None => Ok(()),
        }
    }
}

fn rounded(mut value: Value) -> Value {
    digits::round(&mut value);
    value
}
