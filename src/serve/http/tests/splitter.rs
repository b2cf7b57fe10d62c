//! Thinking, text and calls, from a reply that arrives in any pieces.

use proptest::prelude::*;
use serde_json::{Value, json};

use crate::logits::shape::Function;
use crate::serve::http::blocks::{Block, Blocks, Kind};
use crate::serve::http::events::Event;
use crate::serve::http::splitter::{CallReading, Splitter};
use crate::testing::{damage, seeded};
use crate::text::calls::CallFormat;
use crate::text::thinking::Thinking;

const ARGUMENTS: &str = r#"{"a": "}\"</tool_call>", "b": {"c": 89014103211118510720}}"#;

fn call() -> String {
    format!(r#"{{"name": "add", "arguments": {ARGUMENTS}}}"#)
}

fn splitter(format: CallFormat) -> Splitter {
    let parameters = json!({"properties": {
        "a": {"type": "string"}, "zip": {"type": "string"}, "maybe": {"type": ["string", "null"]},
    }});
    let functions = [Function { name: "add".into(), parameters, is_strict: false }].into();
    Splitter::new(Thinking::Possible, CallReading { format, functions, may_be_several: true })
}

/// Each block as its kind and its text.
fn split<'a>(format: CallFormat, pieces: impl IntoIterator<Item = &'a str>) -> Value {
    let mut splitter = splitter(format);
    let mut events: Vec<Event> =
        pieces.into_iter().flat_map(|piece| splitter.push(piece)).collect();
    events.extend(splitter.finish());
    let describe = |Block { kind, text }: Block| match kind {
        Kind::Thinking => json!({"thinking": text}),
        Kind::Text => json!(text),
        Kind::Call { name, .. } => json!({name: text}),
    };
    Blocks::of(events).0.into_iter().map(describe).collect()
}

#[test]
fn tagged_calls_come_apart_from_thinking_and_text() {
    let (tagged, added) =
        (format!("<tool_call>\n{}\n</tool_call>", call()), json!({"add": ARGUMENTS}));
    let split = |text: &str| split(CallFormat::Tagged, [text]);
    assert_eq!(
        split(&format!("<think>\nHm.\n</think>\n\nOne moment.\n{tagged}\n{tagged} Done.")),
        json!([{"thinking": "Hm."}, "One moment.", added, added, "Done."])
    );
    assert_eq!(split(&format!("<think>{tagged}</think>No.")), json!([{"thinking": tagged}, "No."]));
    for other_form in [
        call(),
        format!(r#"{{"arguments": {ARGUMENTS}, "name": "add"}}"#),
        json!({"name": "add", "arguments": ARGUMENTS}).to_string(),
    ] {
        assert_eq!(split(&format!("<tool_call>{other_form}")), json!([added]));
    }
    for text in
        [" a < b <think> ", "<tool_call>no JSON</tool_call> and on", "<tool_call>{\"na", "<thin"]
    {
        assert_eq!(split(text), json!([text]));
    }
}

#[test]
fn a_calls_arguments_are_passed_on_as_they_are_written() {
    for (format, tag) in [(CallFormat::Tagged, "<tool_call>"), (CallFormat::Bare, "")] {
        let mut splitter = splitter(format);
        let events = splitter.push(&format!(r#"{tag}{{"name": "add", "parameters": {{"a"#));
        assert!(
            matches!(&events[..], [Event::Call { .. }, Event::Arguments(text)] if text == r#"{"a"#)
        );
        assert_eq!(splitter.push("b"), [Event::Arguments("b".into())]);
        assert!(!splitter.has_whole_calls());
    }
}

#[test]
fn json_without_tags_is_a_call_only_if_it_is_the_whole_reply_and_names_a_tool() {
    let (call, added) = (call(), json!({"add": ARGUMENTS}));
    for format in [CallFormat::Tagged, CallFormat::Bare] {
        assert_eq!(split(format, [&call, "; ", &call]), json!([added, added]));
        assert_eq!(split(format, ["```json\n", &call, "\n```"]), json!([added]));
        for text in [
            r#"{"name": "Ada"}"#,
            "{ braces",
            &format!("Call {call}"),
            &format!("```\n{call}\n``` is one"),
        ] {
            assert_eq!(split(format, [text]), json!([text]));
        }
        assert_eq!(splitter(format).push("```python"), [Event::Text("```python".into())]);
    }
}

const NATIVE_CALLS: [(CallFormat, &str); 7] = [
    (CallFormat::List("<|tool_call|>"), r#"<tool_call>[{"name": "add", "arguments": ARGUMENTS}]"#),
    (
        CallFormat::List("<|tool_call|>"),
        r#"<|tool_call|>[{"name": "add", "arguments": ARGUMENTS, "id": "1"}]"#,
    ),
    (CallFormat::Mistral, "[TOOL_CALLS]add[ARGS]ARGUMENTS"),
    (CallFormat::Mistral, "[TOOL_CALLS]add[CALL_ID]c00000001[ARGS]ARGUMENTS"),
    (
        CallFormat::Qwen35,
        "<tool_call>\n<function=add>\n<parameter=a>\n x\n<\n</parameter>\n<parameter=zip>\n12\n</parameter>\n\
         <parameter=maybe>\nNone\n</parameter>\n<parameter=b>\n{\"c\": [89014103211118510720, true]}\n</parameter>\n\
         </function>\n</tool_call>",
    ),
    (
        CallFormat::MiniCpm,
        "<function name=\"add\"><param name=\"a\"><![CDATA[ x\n<]]></param><param name=\"zip\">12</param>\
         <param name=\"maybe\">None</param><param name=\"b\">{'c': [89014103211118510720, True]}</param></function>",
    ),
    (
        CallFormat::Gemma,
        "<|tool_call>call:add{a:<|\"|> x\n<<|\"|>,zip:<|\"|>12<|\"|>,maybe:None,b:{c:[89014103211118510720,true]}}<tool_call|>",
    ),
];

#[test]
fn each_familys_own_calls_become_json_however_the_text_was_cut() {
    let arguments =
        r#"{"a": " x\n<", "zip": "12", "maybe": null, "b": {"c": [89014103211118510720, true]}}"#;
    let added = json!({"add": arguments});
    for (format, own) in NATIVE_CALLS {
        // A grammar has the model write JSON in its own frame.
        let frame = format.frame();
        let forced = [
            frame.start,
            frame.first,
            &format.opening("add"),
            arguments,
            format.closing(),
            frame.last,
        ];
        let own = own.replace("ARGUMENTS", arguments);
        for text in [format!("Wait.\n{own}\n{}", forced.concat()), format!("Wait.{own}{own}")] {
            assert_eq!(split(format, [text.as_str()]), json!(["Wait.", added, added]), "{text}");
            assert_eq!(
                split(format, text.split_inclusive(|_| true)),
                json!(["Wait.", added, added])
            );
        }
        let cut = &own[..own.len() / 2];
        assert_eq!(split(format, [cut]), json!([cut]));
    }
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn a_damaged_call_gives_the_same_parts_in_any_pieces_and_valid_arguments(
        (format, call) in prop::sample::select(NATIVE_CALLS.to_vec()),
        edits in prop::collection::vec((0..300usize, prop::sample::select(b"{}[]<>\"',: \n".to_vec())), 1..3),
    ) {
        let text = String::from_utf8(damage(call.replace("ARGUMENTS", ARGUMENTS).as_bytes(), &edits)).unwrap();
        let whole = split(format, [text.as_str()]);
        prop_assert_eq!(&split(format, text.split_inclusive(|_| true)), &whole);
        let calls = whole.as_array().unwrap().iter().filter_map(Value::as_object).flatten();
        for (_, arguments) in calls {
            prop_assert!(serde_json::from_str::<Value>(arguments.as_str().unwrap()).is_ok());
        }
    }

    #[test]
    fn the_parts_do_not_depend_on_how_the_text_was_cut(
        words in prop::collection::vec(
            prop::sample::select(vec![
                "<think>", "</think>", "<tool_call>", "</tool_call>", r#"{"name": "add""#, r#", "arguments": "#, ARGUMENTS,
                "}", "\n", " ", "é", "<", "{", "```", "json", ";",
            ]),
            0..12,
        ),
        format in prop::sample::select(vec![CallFormat::Tagged, CallFormat::Bare]),
    ) {
        let text = words.concat();
        let whole = split(format, [text.as_str()]);
        prop_assert_eq!(&split(format, words), &whole);
        prop_assert_eq!(&split(format, text.split_inclusive(|_| true)), &whole);
    }
}
