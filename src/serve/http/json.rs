//! Parsing JSON within a budget. A parsed value takes dozens of times the bytes of a short spelling,
//! so the limit on a body's size does not bound its memory.

use std::cell::Cell;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::text::digits;

const MOST_VALUES: usize = 300_000;

/// How many more values a request may have.
pub struct Budget(Cell<usize>);

#[derive(Clone, Copy)]
struct Bounded<'a> {
    budget: &'a Budget,
    /// Keys of this object whose values are passed over.
    skipped: &'a [&'a str],
}

impl Default for Budget {
    fn default() -> Self {
        Self(Cell::new(MOST_VALUES))
    }
}

impl Budget {
    /// The `skipped` keys of the outermost object are left out, and cost nothing. Numbers keep their digits.
    pub fn parse(&self, bytes: &[u8], skipped: &[&str]) -> serde_json::Result<Value> {
        let bytes = digits::protect(bytes);
        let mut parser = serde_json::Deserializer::from_slice(&bytes);
        let value = Bounded { budget: self, skipped }.deserialize(&mut parser)?;
        parser.end().map(|()| value)
    }
}

impl<'de> DeserializeSeed<'de> for Bounded<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Value, D::Error> {
        let over = || D::Error::custom(format!("it is over the limit of {MOST_VALUES} values"));
        self.budget.0.set(self.budget.0.get().checked_sub(1).ok_or_else(over)?);
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Bounded<'_> {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut list = Vec::new();
        while let Some(item) = items.next_element_seed(Bounded { skipped: &[], ..self })? {
            list.push(item);
        }
        Ok(list.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut object = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            if self.skipped.contains(&key.as_str()) {
                entries.next_value::<IgnoredAny>()?;
            } else {
                object.insert(key, entries.next_value_seed(Bounded { skipped: &[], ..self })?);
            }
        }
        Ok(object.into())
    }
}

/// How many values this one is made of. Each is at least a token of any prompt that shows it.
pub fn count_values(value: &Value) -> usize {
    1 + match value {
        Value::Array(items) => items.iter().map(count_values).sum(),
        Value::Object(fields) => fields.values().map(count_values).sum(),
        _ => 0,
    }
}
