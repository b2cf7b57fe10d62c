//! Thinking, content and calls, from text that arrives in any pieces.

use proptest::prelude::*;
use serde_json::{Value, json};

use crate::serve::http::splitter::{CallReading, Parts, Splitter};
use crate::testing::seeded;
use crate::text::chat::CallFormat;
use crate::text::thinking::Thinking;

const CALL: &str = r#"{"name": "add", "arguments": {"a": "</tool_call>"}}"#;

/// The reasoning, the content and each call's arguments.
fn split<'a>(format: CallFormat, pieces: impl IntoIterator<Item = &'a str>) -> Value {
    let calls = CallReading { format, names: vec!["add".into()], may_be_several: true };
    let (mut splitter, mut parts) = (Splitter::new(Thinking::Possible, calls), Parts::default());
    pieces.into_iter().for_each(|piece| parts.add(splitter.push(piece)));
    parts.add(splitter.finish());
    let arguments: Vec<Value> = parts.calls.into_iter().map(|call| call.arguments).collect();
    json!([parts.reasoning, parts.content, arguments])
}

#[test]
fn tagged_calls_come_apart_from_thinking_and_text() {
    let (tagged, arguments) =
        (format!("<tool_call>\n{CALL}\n</tool_call>"), json!({"a": "</tool_call>"}));
    let split = |text: &str| split(CallFormat::Tagged, [text]);
    assert_eq!(
        split(&format!("<think>\nHm.\n</think>\n\nOne moment.\n{tagged}\n{tagged}")),
        json!(["Hm.", "One moment.", [arguments, arguments]])
    );
    assert_eq!(split(&format!("<think>{tagged}</think>No.")), json!([tagged, "No.", []]));
    assert_eq!(split(&format!("<tool_call>{CALL}")), json!(["", "", [arguments]]));
    for text in
        [" a < b <think> ", "<tool_call>no JSON</tool_call> and on", "<tool_call>{\"na", "<thin"]
    {
        assert_eq!(split(text), json!(["", text, []]));
    }
}

#[test]
fn bare_json_is_a_call_only_if_it_names_a_tool() {
    let call = r#"{"name": "add", "parameters": {"a": 1}}"#;
    assert_eq!(split(CallFormat::Bare, [call, "; ", call]), json!(["", "", [{"a": 1}, {"a": 1}]]));
    for text in [r#"{"name": "Ada"}"#, "{ braces", &format!("Call {call}")] {
        assert_eq!(split(CallFormat::Bare, [text]), json!(["", text, []]));
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn the_parts_do_not_depend_on_how_the_text_was_cut(
        words in prop::collection::vec(
            prop::sample::select(vec!["<think>", "</think>", "<tool_call>", "</tool_call>", CALL, "\n", " ", "é", "<", "{"]),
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
