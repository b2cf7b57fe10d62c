//! Structured replies from a random model, which has no leaning of its own towards JSON.

use fastrand::Rng;
use serde_json::{Map, Value, json};

use super::batch::batch_of;
use crate::base::error::Result;
use crate::base::watch::Watch;
use crate::decode::{Source, StopReason};
use crate::engine::encoder::Encoder;
use crate::engine::request::Request;
use crate::logits::LogitRules;
use crate::logits::grammar::Grammar;
use crate::logits::shape::{SCHEMA_LIMIT, Shape};
use crate::sample::Sampler;
use crate::testing::*;
use crate::text::thinking::Thinking;

fn grammar(encoder: &Encoder, schema: &Value) -> Result<Grammar> {
    encoder.grammar(&Shape::json(Thinking::Off, schema.clone()))
}

fn random_schema(random: &mut Rng, depth: usize) -> Value {
    let least = random.i32(-50..50);
    match random.usize(if depth == 0 { 0..9 } else { 5..15 }) {
        0 => json!({"type": ["boolean", "null"]}),
        1 => json!({"type": "number", "minimum": least, "maximum": least + 3}),
        2 => json!({"type": "string", "pattern": "^[a-f]{2,4}-[0-9]$"}),
        3 => json!({"type": "string", "format": "date"}),
        4 => json!({"const": {"fixed": [least, "é\"\n"]}}),
        5 => {
            json!({"type": "integer", "minimum": least, "exclusiveMaximum": least + random.i32(1..900)})
        }
        6 => {
            json!({"type": "string", "minLength": random.usize(..3), "maxLength": random.usize(3..9)})
        }
        7 => json!({"enum": ["red", "green", "grün 🙂", least, null]}),
        8 => json!({"$ref": "#/$defs/list"}),
        9 => json!({"anyOf": [random_schema(random, depth - 1), random_schema(random, depth - 1)]}),
        10 | 11 => {
            let items = random_schema(random, depth - 1);
            json!({"type": "array", "items": items, "minItems": random.usize(..2), "maxItems": 3})
        }
        _ => {
            let names = &["name", "a b", "größe", "say \"hi\""][..random.usize(1..5)];
            let property = |name: &&str| (name.to_string(), random_schema(random, depth - 1));
            let properties: Map<String, Value> = names.iter().map(property).collect();
            let required = &names[random.usize(..2)..];
            json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
        }
    }
}

fn is_valid(schema: &Value, text: &str) -> bool {
    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    compiler.add_resource("urn:schema", schema.clone()).unwrap();
    let index = compiler.compile("urn:schema", &mut schemas).unwrap();
    serde_json::from_str(text).is_ok_and(|value| schemas.validate(&value, index).is_ok())
}

#[test]
fn over_two_hundred_schemas_every_finished_reply_is_valid_and_is_the_full_models() {
    let mut random = Rng::with_seed(0);
    let (mut finished, mut forced) = (0, 0);
    for name in MODELS {
        let (mut engine, mut schemas, mut orders) = (engine(name), Vec::new(), Vec::new());
        let encoder = engine.encoder();
        for number in 0..120 {
            let mut schema = random_schema(&mut random, 2);
            let list = json!({"type": "array", "items": {"$ref": "#/$defs/list"}, "maxItems": 1});
            schema["$defs"] = json!({"list": list});
            let request = Request {
                sampler: Sampler {
                    temperature: (number % 3) as f32,
                    seed: random.u64(..),
                    ..Sampler::GREEDY
                },
                rules: LogitRules {
                    grammar: Some(grammar(&encoder, &schema).unwrap()),
                    ..LogitRules::default()
                },
                ..request(150, Some([AUTO, EAGER][number % 2]))
            };
            orders.push((vec![random.u32(5..380); 3], request, Watch::default()));
            schemas.push(schema);
        }
        let (alone, batched) = orders.split_at(70);
        let mut replies = batch_of(&mut engine, 1, alone.to_vec());
        let later = batch_of(&mut engine, 4, batched.to_vec());
        replies.extend(later.into_iter().map(|(number, reply)| (alone.len() + number, reply)));
        for (number, reply) in replies {
            let ((prompt, request, _), reply) = (&orders[number], reply.unwrap());
            let wanted =
                generate(&mut engine, prompt, &Request { drafting: None, ..request.clone() });
            assert_eq!((ids(&reply), reply.stop_reason), (ids(&wanted), wanted.stop_reason));
            if reply.stop_reason != StopReason::Length {
                assert!(
                    is_valid(&schemas[number], &reply.text),
                    "{} for {}",
                    reply.text,
                    schemas[number]
                );
                finished += 1;
            }
            forced += reply.tokens.iter().filter(|token| token.source == Source::Grammar).count();
        }
    }
    assert!(finished >= 200 && forced > 500, "{finished} finished, {forced} forced");
}

/// As pydantic and zod write them, with bounds that let a random model come to an end.
fn everyday_schemas() -> Vec<Value> {
    let flag = json!({"type": "boolean"});
    let pet = |kind: &str| json!({"type": "object", "properties": {"kind": {"const": kind}, kind: flag}, "required": [kind]});
    let definitions =
        json!({"cat": pet("cat"), "dog": pet("dog"), "colour": {"enum": ["red", "rot", "grün"]}});
    let [cat, dog, colour] =
        ["cat", "dog", "colour"].map(|name| json!({"$ref": format!("#/$defs/{name}")}));
    let set = |items: &Value| json!({"type": "array", "items": items, "uniqueItems": true, "minItems": 2});
    let schemas = [
        pet("cat"),
        json!({"oneOf": [cat, dog], "discriminator": {"propertyName": "kind"}}),
        json!({"oneOf": [cat, dog]}),
        json!({"allOf": [cat, {"properties": {"old": flag}, "required": ["old"]}]}),
        json!({"type": "object", "properties": {"a": set(&colour), "b": {"type": "array", "items": set(&flag), "maxItems": 2}}, "required": ["a", "b"]}),
        set(&json!({"type": "integer", "minimum": 8, "maximum": 11})),
        json!({"type": "object", "propertyNames": colour, "additionalProperties": flag}),
        json!({"type": "array", "prefixItems": [flag, {"type": "string", "format": "uuid4", "deprecated": true}]}),
        json!({"anyOf": [{"not": {}}, {"type": "string", "format": "path", "maxLength": 2}]}),
        json!({"type": "integer", "minimum": i64::MIN, "maximum": i64::MAX}),
    ];
    let with_definitions = |mut schema: Value| {
        schema["$defs"] = definitions.clone();
        schema
    };
    schemas.map(with_definitions).into()
}

#[test]
fn everyday_schemas_are_enforced_and_come_to_an_end() {
    let mut engine = engine("tiny-llama3");
    let encoder = engine.encoder();
    for schema in everyday_schemas() {
        let rules = LogitRules {
            grammar: Some(grammar(&encoder, &schema).unwrap()),
            ..LogitRules::default()
        };
        for seed in 0..12 {
            let sampler = Sampler { temperature: 20.0, seed, ..Sampler::GREEDY };
            let request = Request { sampler, rules: rules.clone(), ..request(120, Some(EAGER)) };
            let reply = generate(&mut engine, &[5, 6], &request);
            assert!(
                reply.stop_reason == StopReason::Eos && is_valid(&schema, &reply.text),
                "{} for {schema}",
                reply.text
            );
        }
    }
}

#[test]
fn a_schema_that_cannot_be_enforced_or_is_past_a_limit_is_refused() {
    let encoder = engine("tiny-qwen3").encoder();
    let nested = (0..70).fold(json!({}), |inner, _| json!({"items": inner}));
    for (schema, words) in [
        (json!({"items": {"type": "object"}, "uniqueItems": true}), "uniqueItems"),
        (json!({"minProperties": 2, "patternProperties": {"^[ab]$": true}}), "minProperties"),
        (json!({"const": 9_007_199_254_740_993u64}), "too many digits"),
        (
            json!({"properties": (0..257).map(|name| (name.to_string(), json!(true))).collect::<Value>()}),
            "256 optional",
        ),
        (json!({"type": "integer", "minimum": 2, "maximum": 1}), "cannot be enforced"),
        (json!({"$ref": "#/$defs/missing"}), "cannot be enforced"),
        (json!({"$ref": "file:///schema.json"}), "cannot be enforced"),
        (json!("object"), "must be a JSON object"),
        (nested, "64 levels"),
        (json!({"description": "a".repeat(SCHEMA_LIMIT)}), "128 KiB"),
    ] {
        assert_refused(grammar(&encoder, &schema), &[words]);
    }
}

#[test]
fn a_long_chain_of_references_does_not_overflow_the_stack() {
    let encoder = engine("tiny-qwen3").encoder();
    let chain = |length: usize| {
        let definition = |index: usize| {
            (index.to_string(), json!({"items": {"$ref": format!("#/$defs/{}", index + 1)}}))
        };
        let mut definitions: Map<String, Value> = (0..length).map(definition).collect();
        definitions.insert(length.to_string(), json!({"type": "null"}));
        json!({"$ref": "#/$defs/0", "$defs": definitions})
    };
    grammar(&encoder, &chain(1000)).unwrap();
    assert_refused(grammar(&encoder, &chain(1100)), &["4096 levels"]);
}
