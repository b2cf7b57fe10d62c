//! A request's fields. Each is taken by whatever honours it, and any that is left is refused by name.

use std::ops::RangeInclusive;

use axum::http::StatusCode;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::fault::Fault;
use super::json::Budget;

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
    "cache_salt",
    "cache_prompt",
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
        | "early_stopping"
        | "include_stop_str_in_output"
        | "return_token_ids"
        | "return_tokens_as_token_ids" => vec![json!(false)],
        "skip_special_tokens" => vec![json!(true)],
        "function_call" => vec![json!("none"), json!("auto")],
        "modalities" => vec![json!(["text"])],
        "verbosity" => vec![json!("medium")],
        _ => Vec::new(),
    }
}

pub struct Body {
    fields: Map<String, Value>,
    /// What is left for JSON that comes inside strings.
    pub budget: Budget,
}

/// Clients send all of these for "not set".
pub fn is_nothing(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => false,
    }
}

impl Body {
    pub fn parse(bytes: &[u8]) -> Result<Self, Fault> {
        let (budget, bytes) =
            (Budget::default(), bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes));
        let problem = match budget.parse(bytes, HARMLESS) {
            Ok(Value::Object(mut fields)) => {
                fields.retain(|field, value| {
                    !is_nothing(value) && !neutral_values(field).contains(value)
                });
                return Ok(Self { fields, budget });
            }
            Ok(_) => "it is not an object".to_owned(),
            Err(error) => error.to_string(),
        };
        Err(Fault::new(
            StatusCode::BAD_REQUEST,
            format!("the body cannot be read as JSON: {problem}."),
        ))
    }

    pub fn value(&mut self, field: &str) -> Option<Value> {
        self.fields.swap_remove(field)
    }

    pub fn take<T: DeserializeOwned>(&mut self, field: &str) -> Result<Option<T>, Fault> {
        let value = self.value(field).map(serde_json::from_value);
        value.transpose().map_err(|error| Fault::in_field(field, error))
    }

    pub fn need<T: DeserializeOwned>(&mut self, field: &str) -> Result<T, Fault> {
        self.take(field)?.ok_or_else(|| Fault::in_field(field, "it is missing or empty"))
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
                Err(Fault::in_field(field, format!("use a number from {least} to {most}")))
            }
            value => Ok(value),
        }
    }

    /// Other servers take a negative count for "no limit", so it counts as left out.
    pub fn count(&mut self, field: &str) -> Result<Option<usize>, Fault> {
        match self.take::<f64>(field)? {
            Some(value) if value.fract() != 0.0 => {
                Err(Fault::in_field(field, "use a whole number"))
            }
            value => Ok(value.filter(|&value| value >= 0.0).map(|value| value as usize)),
        }
    }

    pub fn refuse_the_rest(&self) -> Result<(), Fault> {
        match self.fields.keys().next() {
            Some(field) => {
                Err(Fault::in_field(field, "dssd does not support it here. Leave it out."))
            }
            None => Ok(()),
        }
    }
}
