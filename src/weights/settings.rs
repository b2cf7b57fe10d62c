//! The keys of a model's `config.json`, each read with its limits.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::layer_spec::ExpertsSpec;

/// No model goes past these.
pub const MOST_LAYERS: usize = 1024;
pub const MOST_HEADS: usize = 1024;
pub const MOST_HEAD_DIM: usize = 1024;
pub const MOST_WIDTH: usize = 1 << 18;
pub const MOST_POSITIONS: usize = 1 << 24;
pub const MOST_EXPERTS: usize = 1024;

/// A key whose value is null counts as absent.
#[derive(Debug, Default)]
pub struct Settings {
    keys: Map<String, Value>,
    /// They were respelled from a GGUF file, whose converter has also changed some tensors.
    pub is_from_gguf: bool,
}

pub fn unsupported(key: &str) -> String {
    format!("this model's setting of `{key}` is not supported. Use a standard model of its family.")
}

impl Settings {
    pub fn new(keys: Map<String, Value>) -> Self {
        Self { keys, is_from_gguf: false }
    }

    /// Empty unless `value` is an object.
    pub fn of(value: Value) -> Self {
        if let Value::Object(keys) = value { Self::new(keys) } else { Self::default() }
    }

    /// Takes on all of `other`'s keys.
    pub fn update(&mut self, other: Self) {
        self.keys.extend(other.keys);
    }

    pub fn inner(&self, key: &str) -> Self {
        Self::of(self.keys.get(key).cloned().unwrap_or_default())
    }

    pub fn has(&self, key: &str) -> bool {
        self.keys.get(key).is_some_and(|value| !value.is_null())
    }

    /// Whether it is there, and null.
    pub fn is_null(&self, key: &str) -> bool {
        self.keys.get(key).is_some_and(Value::is_null)
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, String> {
        let value = self.keys.get(key).filter(|value| !value.is_null());
        let parsed = value.map(T::deserialize).transpose();
        parsed.map_err(|error| format!("`{key}` is wrong: {error}. Download the file again."))
    }

    pub fn need<T: DeserializeOwned>(&self, key: &str) -> Result<T, String> {
        self.get(key)?.ok_or_else(|| format!("`{key}` is missing. Download the file again."))
    }

    pub fn flag(&self, key: &str) -> Result<bool, String> {
        Ok(self.get(key)?.unwrap_or(false))
    }

    pub fn positive(&self, key: &str) -> Result<Option<f32>, String> {
        match self.get::<f32>(key)? {
            Some(value) if !(value.is_normal() && value > 0.0) => {
                Err(format!("`{key}` must be a positive number. Download the file again."))
            }
            value => Ok(value),
        }
    }

    pub fn size(&self, key: &str, most: usize) -> Result<usize, String> {
        within(key, self.need(key)?, most)
    }

    pub fn size_or(&self, key: &str, usual: usize, most: usize) -> Result<usize, String> {
        within(key, self.get(key)?.unwrap_or(usual), most)
    }

    pub fn optional_size(&self, key: &str, most: usize) -> Result<Option<usize>, String> {
        self.get(key)?.map(|value| within(key, value, most)).transpose()
    }

    pub fn for_each_layer<T: DeserializeOwned>(
        &self,
        key: &str,
        layers: usize,
    ) -> Result<Option<Vec<T>>, String> {
        let Some(mut items) = self.get::<Vec<T>>(key)? else { return Ok(None) };
        if items.len() < layers {
            return Err(format!("`{key}` must list {layers} layers. Download the file again."));
        }
        items.truncate(layers);
        Ok(Some(items))
    }

    /// Where a config has both spellings, transformers takes `rope_scaling`.
    pub fn rope_key(&self) -> &'static str {
        if self.has("rope_scaling") { "rope_scaling" } else { "rope_parameters" }
    }

    /// The share of each head that rope turns.
    pub fn rotated_share(&self) -> Result<Option<f64>, String> {
        const KEY: &str = "partial_rotary_factor";
        match self.inner(self.rope_key()).get(KEY)?.or(self.get(KEY)?) {
            Some(share) if !(0.0..=1.0).contains(&share) => Err(unsupported(KEY)),
            share => Ok(share),
        }
    }

    /// Families name the experts that a token uses, and their width, by different keys.
    pub fn experts(&self, used_key: &str, width_key: &str) -> Result<ExpertsSpec, String> {
        let count_key =
            if self.has("num_local_experts") { "num_local_experts" } else { "num_experts" };
        let count = self.size(count_key, MOST_EXPERTS)?;
        Ok(ExpertsSpec {
            count,
            used: self.size(used_key, count)?,
            width: self.size(width_key, MOST_WIDTH)?,
            normalises: true,
            shared_width: None,
        })
    }
}

fn within(key: &str, value: usize, most: usize) -> Result<usize, String> {
    match value {
        1.. if value <= most => Ok(value),
        _ => Err(format!("`{key}` is {value}, outside 1 to {most}. Download the file again.")),
    }
}
