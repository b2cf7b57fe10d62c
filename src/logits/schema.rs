//! From a JSON schema as people write it to one that llguidance enforces.
//!
//! Every change either drops a mere note or narrows the schema, so a reply that fits the result fits
//! the original too. There are two exceptions: `uniqueItems` is left to [`Distinct`], and a bound
//! that takes more than 64 bits is dropped.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use super::distinct::{Distinct, Items, Place};
use crate::base::error::{Error, Result};
use crate::text::digits;

/// The parser holds several items for each property that may come next, and has a limit on those.
const MOST_OPTIONAL_PROPERTIES: usize = 256;
/// Up to here, a float holds every whole number. llguidance takes all numbers as floats.
const LARGEST_EXACT: f64 = (1u64 << 53) as f64;
/// A set of whole numbers from a range up to this long is treated as a set of choices.
const LONGEST_LISTED_RANGE: i64 = 256;

const NOTES: [&str; 3] = ["deprecated", "contentSchema", "discriminator"];
const UNIONS: [&str; 2] = ["anyOf", "oneOf"];
const DEFINITIONS: [&str; 2] = ["$defs", "definitions"];
const NOT_ENFORCED: [&str; 6] =
    ["not", "if", "contains", "dependencies", "dependentRequired", "dependentSchemas"];
/// The formats that llguidance knows.
const FORMATS: [&str; 10] =
    ["date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid", "uri"];
/// Addresses that the stricter validators take too.
const PLAIN_EMAIL: &str =
    r"^[A-Za-z0-9_+-]+(\.[A-Za-z0-9_+-]+)*@([A-Za-z0-9][A-Za-z0-9-]*\.)+[A-Za-z]{2,}$";

struct Rewriter<'a> {
    root: &'a Value,
    distinct: &'a mut Distinct,
    /// References to schemas that describe only a part of some object.
    partial: HashSet<String>,
    /// References to the branches of a union, each with the property that tells them apart.
    tagged: Vec<(String, String)>,
}

/// What cannot be said in the result is added to `distinct`.
pub fn enforceable(original: &Value, distinct: &mut Distinct) -> Result<Value> {
    let mut schema = original.clone();
    let mut rewriter =
        Rewriter { root: original, distinct, partial: HashSet::new(), tagged: Vec::new() };
    rewriter.rewrite(&mut schema)?;
    rewriter.find_arrays()?;
    for (reference, tag) in &rewriter.tagged {
        if let Some(branch) = schema.pointer_mut(&reference[1..]) {
            require(branch, tag);
        }
    }
    rewriter.close(&mut schema, rewriter.partial.contains("#"));
    digits::round(&mut schema);
    Ok(schema)
}

fn refusal(problem: &str) -> Error {
    Error::Schema(format!("the schema cannot be enforced: {problem}"))
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| digits::of(value.as_str()?)?.parse().ok())
}

/// The schemas that stand under a keyword. Under any other, there is only data.
fn children<'a>(keyword: &str, value: &'a mut Value) -> Vec<&'a mut Value> {
    match (keyword, value) {
        ("properties" | "patternProperties" | "$defs" | "definitions", Value::Object(named)) => {
            named.values_mut().collect()
        }
        ("anyOf" | "oneOf" | "allOf" | "prefixItems" | "items", Value::Array(schemas)) => {
            schemas.iter_mut().collect()
        }
        ("items" | "additionalItems" | "additionalProperties", schema) => vec![schema],
        _ => Vec::new(),
    }
}

fn require(schema: &mut Value, property: &str) {
    let mut required = list(&schema["required"]).to_vec();
    if schema.is_object() && !required.contains(&property.into()) {
        required.push(property.into());
        schema["required"] = required.into();
    }
}

fn has_look_around(schema: &Value) -> bool {
    let pattern = schema["pattern"].as_str().unwrap_or_default();
    ["(?=", "(?!", "(?<=", "(?<!"].iter().any(|start| pattern.contains(start))
}

/// Whether several schemas describe one value together.
fn is_composed(schema: &Value) -> bool {
    let others =
        ["properties", "anyOf", "oneOf", "$ref"].iter().filter(|key| schema.get(key).is_some());
    others.count() + list(&schema["allOf"]).len() > 1
}

impl<'a> Rewriter<'a> {
    fn target(&self, schema: &Value) -> Option<&'a Value> {
        self.root.pointer(schema["$ref"].as_str()?.strip_prefix('#')?)
    }

    /// A schema, and all that describe the same value through its unions and references.
    fn parts<'b>(&self, schema: &'b Value) -> Vec<&'b Value>
    where
        'a: 'b,
    {
        let (mut parts, mut followed) = (vec![schema], HashSet::new());
        let mut next = 0;
        while let Some(&part) = parts.get(next) {
            parts.extend(["allOf", "anyOf", "oneOf"].iter().flat_map(|key| list(&part[key])));
            parts.extend(self.target(part).filter(|_| followed.insert(part["$ref"].as_str())));
            next += 1;
        }
        parts
    }

    fn rewrite(&mut self, schema: &mut Value) -> Result<()> {
        if !schema.is_object() {
            return Ok(());
        }
        if is_composed(schema) {
            let references =
                self.parts(schema).into_iter().filter_map(|part| part["$ref"].as_str());
            self.partial.extend(references.map(str::to_owned));
        }
        self.rewrite_tagged_union(schema);
        self.rewrite_object(schema)?;
        rewrite_string(schema);
        rewrite_number(schema)?;
        let Value::Object(fields) = schema else { return Ok(()) };
        fields.retain(|key, _| key != "uniqueItems" && !NOTES.contains(&key.as_str()));
        if let Some(length) = fields.get("prefixItems").map(|items| list(items).len()) {
            // A tuple that allows anything after its items could run on.
            let fewest = fields.get("minItems").and_then(Value::as_u64).unwrap_or(0) as usize;
            if !fields.contains_key("items") {
                fields.entry("maxItems").or_insert(length.max(fewest).into());
            }
        }
        for (keyword, value) in fields.iter_mut() {
            children(keyword, value).into_iter().try_for_each(|child| self.rewrite(child))?;
        }
        if let Some(Value::Array(branches)) = fields.get_mut("anyOf") {
            let is_enforced = |branch: &Value| {
                !has_look_around(branch) && NOT_ENFORCED.iter().all(|key| branch.get(key).is_none())
            };
            if branches.iter().any(is_enforced) {
                branches.retain(is_enforced);
            }
        }
        Ok(())
    }

    /// Where a property tells the branches apart, no value fits two of them.
    fn rewrite_tagged_union(&mut self, schema: &mut Value) {
        let Some(tag) = self.tag_of(schema).filter(|_| schema.get("anyOf").is_none()) else {
            return;
        };
        let Some(mut branches) =
            schema.as_object_mut().and_then(|fields| fields.shift_remove("oneOf"))
        else {
            return;
        };
        for branch in children("anyOf", &mut branches) {
            match branch["$ref"].as_str().filter(|reference| reference.starts_with('#')) {
                Some(reference) => self.tagged.push((reference.to_owned(), tag.clone())),
                None => require(branch, &tag),
            }
        }
        schema["anyOf"] = branches;
    }

    fn tag_of(&self, schema: &Value) -> Option<String> {
        if let Some(tag) = schema["discriminator"]["propertyName"].as_str() {
            return Some(tag.to_owned());
        }
        let resolved = |branch| &self.target(branch).unwrap_or(branch)["properties"];
        let branches: Vec<&Value> = list(&schema["oneOf"]).iter().map(resolved).collect();
        let tells_apart = |name: &&String| {
            let mut seen = HashSet::new();
            branches.iter().all(|properties| {
                self.choices(&properties[name])
                    .is_some_and(|own| own.into_iter().all(|value| seen.insert(value)))
            })
        };
        entries(branches.first()?).map(|(name, _)| name).find(tells_apart).cloned()
    }

    /// The JSON of every value that a schema allows, if it lists them or they are few.
    fn choices(&self, schema: &Value) -> Option<Vec<String>> {
        let schema = self.target(schema).unwrap_or(schema);
        let values: Vec<Value> =
            match (schema.get("const"), &schema["enum"], schema["type"].as_str()) {
                (Some(only), ..) => vec![only.clone()],
                (_, Value::Array(values), _) => values.clone(),
                (.., Some("boolean")) => vec![true.into(), false.into()],
                (.., Some("integer")) if schema.get("multipleOf").is_none() => {
                    let bound = |key: &str, exclusive: &str, inwards: i64| {
                        schema[key]
                            .as_i64()
                            .or_else(|| schema[exclusive].as_i64()?.checked_add(inwards))
                    };
                    let (least, most) = (
                        bound("minimum", "exclusiveMinimum", 1)?,
                        bound("maximum", "exclusiveMaximum", -1)?,
                    );
                    most.checked_sub(least).filter(|&length| length < LONGEST_LISTED_RANGE)?;
                    (least..=most).map(Value::from).collect()
                }
                _ => return None,
            };
        Some(values.iter().map(Value::to_string).collect())
    }

    fn rewrite_object(&mut self, schema: &mut Value) -> Result<()> {
        if schema.get("properties").is_none() && schema.get("patternProperties").is_none() {
            self.rewrite_property_names(schema);
        }
        let required = list(&schema["required"]).len();
        if entries(&schema["properties"]).count() > required + MOST_OPTIONAL_PROPERTIES {
            let limit = format!(
                "an object is past the limit of {MOST_OPTIONAL_PROPERTIES} optional properties"
            );
            return Err(refusal(&format!("{limit}. Require some, or use fewer.")));
        }
        if schema["minProperties"].as_u64().is_some_and(|fewest| fewest > required as u64 + 1) {
            if schema.get("patternProperties").is_some() {
                return Err(refusal(
                    "`minProperties` counts keys that follow a pattern. List them under `required`.",
                ));
            }
            self.distinct.keys = true;
        }
        Ok(())
    }

    /// A dictionary's keys become properties, or a pattern.
    fn rewrite_property_names(&self, schema: &mut Value) {
        let Some(names) = schema.get("propertyNames") else { return };
        let mut names = self.target(names).unwrap_or(names).clone();
        let values = schema.get("additionalProperties").cloned().unwrap_or(true.into());
        let listed = self.choices(&names).map(|choices| {
            let name = |json: &String| serde_json::from_str(json).unwrap_or_else(|_| json.clone());
            choices.iter().map(|json| (name(json), values.clone())).collect::<Map<String, Value>>()
        });
        if names["format"] == "uuid" && names.get("pattern").is_none() {
            names["pattern"] = uuid_pattern("[0-9a-f]").into();
        }
        let lengths = [&names["minLength"], &names["maxLength"]].map(Value::as_u64);
        let pattern = match (names["pattern"].as_str(), lengths) {
            (Some(pattern), [None, None]) => Some(pattern.to_owned()),
            (Some(_), _) => return,
            (None, [None, None]) => None,
            (None, [least, most]) => Some(format!(
                "^.{{{},{}}}$",
                least.unwrap_or(0),
                most.map_or(String::new(), |most| most.to_string())
            )),
        };
        let Value::Object(fields) = schema else { return };
        fields.shift_remove("propertyNames");
        match (listed, pattern) {
            (Some(properties), _) => fields.insert("properties".into(), properties.into()),
            (_, Some(pattern)) => {
                fields.insert("patternProperties".into(), json!({pattern: values}))
            }
            _ => return,
        };
        fields.insert("additionalProperties".into(), false.into());
    }

    /// An object that lists its properties ends after them, unless it says that it may have more.
    fn close(&self, schema: &mut Value, is_partial: bool) {
        let has_parts = is_composed(schema);
        if !is_partial
            && (has_parts
                || schema.get("properties").is_some()
                || schema.get("patternProperties").is_some())
        {
            self.close_one(schema);
        }
        for (keyword, value) in schema.as_object_mut().into_iter().flatten() {
            if let (true, Value::Object(named)) =
                (DEFINITIONS.contains(&keyword.as_str()), &mut *value)
            {
                for (name, definition) in named {
                    self.close(definition, self.partial.contains(&format!("#/{keyword}/{name}")));
                }
                continue;
            }
            let is_same_value = keyword == "allOf" || UNIONS.contains(&keyword.as_str());
            for child in children(keyword, value) {
                self.close(child, is_same_value && (is_partial || has_parts));
            }
        }
    }

    fn close_one(&self, schema: &mut Value) {
        let parts = self.parts(schema);
        let names: Vec<String> = parts
            .iter()
            .flat_map(|part| entries(&part["properties"]))
            .map(|(name, _)| name.clone())
            .collect();
        let has_patterns = |part: &&Value| part.get("patternProperties").is_some();
        let says_more = |part: &&Value| {
            let is_listed = |name: &Value| names.iter().any(|own| name == own);
            part.get("additionalProperties").is_some()
                || part["minProperties"].as_u64() > Some(names.len() as u64)
                || !list(&part["required"]).iter().all(is_listed)
        };
        let lists_nothing = names.is_empty() && is_composed(schema);
        if lists_nothing || parts.iter().any(says_more) || parts[1..].iter().any(has_patterns) {
            return;
        }
        if schema.get("properties").is_some_and(|properties| !properties.is_object()) {
            return;
        }
        for name in names {
            if schema["properties"].get(&name).is_none() {
                schema["properties"][name] = true.into();
            }
        }
        schema["additionalProperties"] = false.into();
    }

    /// Tells [`Distinct`] where each array can stand.
    fn find_arrays(&mut self) -> Result<()> {
        let (mut waiting, mut followed) = (vec![(self.root, Place::default())], HashSet::new());
        while let Some((schema, place)) = waiting.pop() {
            if schema["type"] == "array"
                || schema.get("items").is_some()
                || schema["uniqueItems"] == true
            {
                let are_distinct = schema["uniqueItems"] == true;
                let is_nested = |part: &&Value| part["type"] == "object" || part["type"] == "array";
                if are_distinct && self.parts(&schema["items"]).iter().any(is_nested) {
                    return Err(refusal(
                        "`uniqueItems` holds only for texts, numbers and choices. Leave it out.",
                    ));
                }
                let items = Items { are_distinct, choices: self.choices(&schema["items"]) };
                self.distinct.add_array(place.clone(), items);
            }
            let is_new =
                |_: &&Value| followed.insert((schema["$ref"].as_str(), place.property.clone()));
            let alike = ["allOf", "anyOf", "oneOf"].iter().flat_map(|key| list(&schema[key]));
            waiting.extend(
                alike.chain(self.target(schema).filter(is_new)).map(|own| (own, place.clone())),
            );
            let items = list(&schema["prefixItems"]).iter().chain(schema.get("items"));
            waiting
                .extend(items.map(|own| (own, Place { depth: place.depth + 1, ..place.clone() })));
            for (name, property) in entries(&schema["properties"]) {
                waiting.push((
                    property,
                    Place { property: Some(json!(name).to_string().into()), depth: 0 },
                ));
            }
            let others = entries(&schema["patternProperties"]).map(|(_, own)| own);
            waiting.extend(
                others.chain(schema.get("additionalProperties")).map(|own| (own, Place::default())),
            );
        }
        Ok(())
    }
}

fn uuid_pattern(version: &str) -> String {
    format!(
        "^[0-9a-f]{{8}}-[0-9a-f]{{4}}-{version}[0-9a-f]{{3}}-[89ab][0-9a-f]{{3}}-[0-9a-f]{{12}}$"
    )
}

/// JSON Schema makes a format a note, so one that is not known refuses nothing.
fn rewrite_string(schema: &mut Value) {
    let drops_pattern = has_look_around(schema);
    let Some(format) = schema["format"].as_str().map(str::to_owned) else { return };
    let Value::Object(fields) = schema else { return };
    let is_known = FORMATS.contains(&format.as_str());
    // zod spells its formats out a second time, with look-around, which llguidance does not have.
    if is_known && drops_pattern {
        fields.shift_remove("pattern");
    }
    let pattern = match format.as_str() {
        "email" => Some(PLAIN_EMAIL.to_owned()),
        "uuid1" | "uuid3" | "uuid4" | "uuid5" | "uuid6" | "uuid7" | "uuid8" => {
            Some(uuid_pattern(&format[4..]))
        }
        "base64" => Some("^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$".to_owned()),
        _ => None,
    };
    if !is_known || pattern.is_some() {
        fields.shift_remove("format");
    }
    if let Some(pattern) = pattern {
        fields.entry("pattern").or_insert(pattern.into());
    }
    if format == "ipvanyaddress" {
        fields.entry("anyOf").or_insert(json!([{"format": "ipv4"}, {"format": "ipv6"}]));
    }
}

fn rewrite_number(schema: &mut Value) -> Result<()> {
    let listed = list(&schema["enum"]).iter().chain(schema.get("const"));
    if listed.filter_map(number).any(|value| value.abs() >= LARGEST_EXACT) {
        return Err(refusal("a listed number has too many digits to be kept. List it as text."));
    }
    let Value::Object(fields) = schema else { return Ok(()) };
    for (key, outwards) in
        [("minimum", -1.0), ("exclusiveMinimum", -1.0), ("maximum", 1.0), ("exclusiveMaximum", 1.0)]
    {
        match fields.get(key).and_then(number) {
            // llguidance's bounds have 64 bits. A tighter one would cut digits off a number that is right.
            Some(bound) if bound * outwards > i64::MAX as f64 => fields.shift_remove(key),
            // Rounding may have moved it outwards.
            Some(bound) if bound.abs() >= LARGEST_EXACT => {
                fields.insert(key.into(), ((bound - outwards * bound.abs() * 1e-15) as i64).into())
            }
            _ => None,
        };
    }
    Ok(())
}
