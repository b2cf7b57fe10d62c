//! One conversation over all three protocols, whole and streamed.

use super::structured::{serving_tools, tools};
use super::*;

const MESSAGES: &str = "POST /v1/messages";
const RESPONSES: &str = "POST /v1/responses";
/// More digits than a float holds.
const ARGUMENTS: &str = r#"{"value": 89014103211118510720}"#;

/// What a client makes of a response.
#[derive(Debug, Default, PartialEq)]
struct Seen {
    thinking: String,
    text: String,
    /// Of all calls, end to end.
    arguments: String,
    ids: Vec<Value>,
    prompt_tokens: u64,
}

/// The same request for each protocol, with a finished call in its history.
fn requests(must_call: bool) -> [(&'static str, Value); 3] {
    let functions: Vec<Value> =
        tools().as_array().unwrap().iter().map(|tool| tool["function"].clone()).collect();
    let flat = |own: &Value| json!({"type": "function", "name": own["name"], "parameters": own["parameters"]});
    let anthropics = |own: &Value| json!({"name": own["name"], "input_schema": own["parameters"]});
    let chat = json!({
        "tools": tools(), "tool_choice": if must_call { "required" } else { "auto" }, "max_tokens": 100,
        "messages": [
            {"role": "system", "content": "S"},
            {"role": "user", "content": "U"},
            {"role": "assistant", "content": "A", "tool_calls": [{"id": "1", "function": {"name": "paint", "arguments": ARGUMENTS}}]},
            {"role": "tool", "tool_call_id": "1", "content": "R"},
        ],
    });
    let responses = json!({
        "tools": functions.iter().map(flat).collect::<Value>(), "tool_choice": chat["tool_choice"], "max_output_tokens": 100,
        "instructions": "S",
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "U"}]},
            {"type": "message", "id": "m", "role": "assistant", "content": [{"type": "output_text", "text": "A", "annotations": []}]},
            {"type": "function_call", "call_id": "1", "name": "paint", "arguments": ARGUMENTS},
            {"type": "function_call_output", "call_id": "1", "output": "R"},
        ],
    });
    let messages = json!({
        "tools": functions.iter().map(anthropics).collect::<Value>(), "max_tokens": 100,
        "tool_choice": {"type": if must_call { "any" } else { "auto" }},
        "system": [{"type": "text", "text": "S", "cache_control": {"type": "ephemeral"}}],
        "messages": [
            {"role": "user", "content": "U"},
            {"role": "assistant", "content": [{"type": "text", "text": "A"}, {"type": "tool_use", "id": "1", "name": "paint", "input": "INPUT"}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "R"}]},
        ],
    });
    [(CHAT, chat), (RESPONSES, responses), (MESSAGES, messages)]
}

impl Client {
    /// The response, or each event of a stream.
    fn objects(self, route: &str, body: &Value) -> Vec<Value> {
        let (status, text) = self.ask(route, "", &body.to_string().replace("\"INPUT\"", ARGUMENTS));
        assert_eq!(status, 200, "{text}");
        text.lines()
            .filter_map(|line| serde_json::from_str(line.trim_start_matches("data: ")).ok())
            .collect()
    }

    fn see(self, route: &str, mut body: Value, is_streamed: bool) -> Seen {
        let more = json!({"stream": is_streamed, "exits": true, "temperature": 1, "seed": 4, "cache_prompt": false});
        body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        if route == CHAT {
            body["stream_options"] = json!({"include_usage": true});
        }
        let mut seen = Seen::default();
        self.objects(route, &body).iter().for_each(|object| seen.read(object));
        seen.arguments.retain(|character| character != ' ');
        seen
    }
}

impl Seen {
    fn read(&mut self, object: &Value) {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let choice = &object["choices"][0];
        for message in [&choice["message"], &choice["delta"]] {
            self.thinking += &text(&message["reasoning_content"]);
            self.text += &text(&message["content"]);
            self.arguments.extend(
                list(&message["tool_calls"])
                    .iter()
                    .map(|call| text(&call["function"]["arguments"])),
            );
        }
        for block in list(&object["content"]).iter().chain([&object["delta"]]) {
            self.thinking += &text(&block["thinking"]);
            self.text += &text(&block["text"]);
            self.arguments +=
                &block.get("input").map_or(text(&block["partial_json"]), Value::to_string);
        }
        let items = list(&object["output"]);
        for item in items.iter().chain([object]) {
            let all = text(&item["content"][0]["text"])
                + &text(&item["arguments"])
                + &text(&item["delta"]);
            match item["type"].as_str().unwrap_or_default() {
                "reasoning" | "response.reasoning_text.delta" => self.thinking += &all,
                "response.output_text.delta" => self.text += &all,
                "message" if !items.is_empty() => self.text += &all,
                "function_call" | "response.function_call_arguments.delta" => {
                    self.arguments += &all
                }
                _ => {}
            }
        }
        for holder in [object, choice, &object["response"]] {
            self.ids.extend(list(&holder["exits"]).iter().map(|token| token["id"].clone()));
            let usage = &holder["usage"];
            self.prompt_tokens = usage["prompt_tokens"]
                .as_u64()
                .or(usage["input_tokens"].as_u64())
                .unwrap_or(self.prompt_tokens);
        }
    }
}

#[test]
fn every_protocol_gives_the_same_reply_whole_or_streamed() {
    let thinking_template = format!("{TAGGED_TOOLS_TEMPLATE}<think>");
    for (template, must_call) in
        [(TAGGED_TOOLS_TEMPLATE, false), (TAGGED_TOOLS_TEMPLATE, true), (&thinking_template, false)]
    {
        serving_tools(template, |client| {
            let mut all = requests(must_call);
            all[0].1["parallel_tool_calls"] = false.into();
            all[1].1["parallel_tool_calls"] = false.into();
            all[2].1["tool_choice"]["disable_parallel_tool_use"] = true.into();
            let wanted = client.see(CHAT, all[0].1.clone(), false);
            let parts =
                [&wanted.thinking, &wanted.text, &wanted.arguments].map(|part| !part.is_empty());
            let thinks = template.ends_with("<think>");
            assert_eq!(parts, [thinks, !thinks && !must_call, must_call], "{wanted:?}");
            for (route, body) in &all {
                for is_streamed in [false, true] {
                    assert_eq!(
                        client.see(route, body.clone(), is_streamed),
                        wanted,
                        "{route} {is_streamed}"
                    );
                }
            }
            assert_eq!(
                client.objects("POST /v1/messages/count_tokens", &all[2].1)[0]["input_tokens"],
                wanted.prompt_tokens
            );
        });
    }
}

#[test]
fn an_earlier_calls_number_reaches_the_model_with_its_digits() {
    serving_tools(TAGGED_TOOLS_TEMPLATE, |client| {
        let call = format!(
            "<tool_call>\n{{\"name\": \"paint\", \"arguments\": {ARGUMENTS}}}\n</tool_call>\n"
        );
        let prompt = format!("switch;paint;[system]S[user]U[assistant]A{call}[tool]R[assistant]");
        let wanted =
            client.see("POST /v1/completions", json!({"prompt": prompt, "max_tokens": 100}), false);
        let [_, _, (route, body)] = requests(false);
        let seen = client.see(route, body, false);
        assert_eq!((seen.prompt_tokens, seen.ids), (wanted.prompt_tokens, wanted.ids));
    });
}

#[test]
fn streams_have_their_protocols_order_of_events() {
    serving(usual(), |client| {
        let kinds = |route, body: Value| {
            let mut kinds: Vec<String> = client
                .objects(route, &body)
                .iter()
                .map(|event| event["type"].as_str().unwrap().into())
                .collect();
            kinds.dedup();
            kinds.join(" ").replace("response.", "")
        };
        assert_eq!(
            kinds(RESPONSES, json!({"input": "Hello", "max_output_tokens": 8, "stream": true})),
            "created in_progress output_item.added content_part.added output_text.delta output_text.done content_part.done \
             output_item.done incomplete"
        );
        assert_eq!(
            kinds(MESSAGES, serde_json::from_str(&body(json!({"stream": true}))).unwrap()),
            "message_start content_block_start content_block_delta content_block_stop message_delta message_stop"
        );
    });
}

#[test]
fn anthropics_clients_get_their_own_key_header_errors_and_stop_sequence() {
    serving(Settings { api_key: Some("key".into()), ..usual() }, |client| {
        let ask = |key: &str, changes: Value| {
            let (status, text) =
                client.ask(MESSAGES, &format!("x-api-key: {key}\r\n"), &body(changes));
            (status, serde_json::from_str::<Value>(&text).unwrap())
        };
        assert!(
            matches!(ask("no", json!({})), (401, error) if error["error"]["type"] == "authentication_error")
        );
        let (_, message) = ask("key", json!({"model": "another"}));
        assert_eq!([&message["model"], &message["stop_reason"]], ["tiny-llama3", "max_tokens"]);
        let stop =
            message["content"][0]["text"].as_str().unwrap().chars().last().unwrap().to_string();
        assert_eq!(ask("key", json!({"stop_sequences": [stop]})).1["stop_sequence"], stop);
        let long = json!({"messages": [{"role": "user", "content": "~".repeat(600)}]});
        assert!(
            ask("key", long.clone()).1["error"]["message"]
                .as_str()
                .unwrap()
                .starts_with("prompt is too long")
        );
        assert_eq!(
            client.ask("POST /v1/messages/count_tokens", "x-api-key: key\r\n", &long.to_string()).0,
            200
        );
    });
}

#[test]
fn what_is_not_supported_is_refused_by_name() {
    let user = |more: Value| json!([{"role": "user", "content": [more]}]);
    let refused = [
        (
            CHAT,
            json!({"messages": [{"role": "user", "content": "a", "images": ["b"]}]}),
            "messages[0].images",
        ),
        (CHAT, json!({"messages": user(json!({"type": "image_url"}))}), "image_url"),
        (RESPONSES, json!({"input": "a", "previous_response_id": "b"}), "previous_response_id"),
        (RESPONSES, json!({"input": "a", "background": true}), "background"),
        (RESPONSES, json!({"input": "a", "tools": [{"type": "web_search"}]}), "web_search"),
        (RESPONSES, json!({"input": [{"type": "item_reference", "id": "a"}]}), "item_reference"),
        (MESSAGES, json!({"messages": user(json!({"type": "document"}))}), "document"),
        (
            MESSAGES,
            json!({"messages": user(json!({"type": "text", "text": "a"})), "container": "b"}),
            "container",
        ),
    ];
    serving(usual(), |client| {
        for (route, body, name) in refused {
            let (status, text) = client.ask(route, "", &body.to_string());
            assert!(status == 400 && text.contains(name), "{text}");
            assert_eq!(text.starts_with(r#"{"type":"error""#), route == MESSAGES);
        }
    });
}
