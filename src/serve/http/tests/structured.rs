//! Tool calls and response formats. The model is random, so only a grammar makes it call a tool.

use super::*;

pub fn tools() -> Value {
    let tool = |name, property| {
        let parameters =
            json!({"type": "object", "properties": {"value": property}, "required": ["value"]});
        json!({"type": "function", "function": {"name": name, "parameters": parameters}})
    };
    json!([
        tool("switch", json!({"type": "boolean"})),
        tool("paint", json!({"enum": ["red", "blue"]}))
    ])
}

pub fn serving_tools(template: &str, test: impl FnOnce(Client) + Send) {
    let folder = copy_of("tiny-qwen3");
    std::fs::write(folder.path().join("chat_template.jinja"), template).unwrap();
    serving_on(load(&options(folder.path(), None)).unwrap(), usual(), test);
}

#[test]
fn a_model_whose_template_knows_no_tools_is_told_of_them() {
    serving(usual(), |client| {
        let length = |changes| client.chat(changes).1["usage"]["prompt_tokens"].as_u64().unwrap();
        assert!(length(json!({"tools": [tools()[0]]})) > length(json!({})) + 100);
    });
}

#[test]
fn a_model_that_chooses_between_a_call_and_a_schema_is_shown_the_schema() {
    serving_tools(TAGGED_TOOLS_TEMPLATE, |client| {
        let length = |changes| client.chat(changes).1["usage"]["prompt_tokens"].as_u64().unwrap();
        let with = |schema| length(json!({"tools": tools(), "json_schema": schema}));
        assert!(
            with(json!({"description": "~".repeat(50)})) > with(json!({"description": "~"})) + 40
        );
    });
}

#[test]
fn a_schema_that_cannot_be_enforced_refuses_only_a_strict_tool() {
    serving_tools(TAGGED_TOOLS_TEMPLATE, |client| {
        let status = |strict: bool| {
            let function = json!({"name": "odd", "strict": strict, "parameters": {"not": {"required": ["a"]}}});
            client.chat(json!({"tools": [{"type": "function", "function": function}], "tool_choice": "required"})).0
        };
        assert_eq!([false, true].map(status), [200, 400]);
    });
}

#[test]
fn a_named_tool_is_called_with_valid_arguments_and_its_result_is_taken() {
    let bare = "{% for tool in tools or [] %}{{ tool.function.name }}{% endfor %}{% for m in messages %}{{ m.content }}\
        {% for call in m.tool_calls or [] %}{\"name\": \"{{ call.function.name }}\", \"parameters\": {}}{% endfor %}{% endfor %}";
    let starts = [
        "<|tool_call|>",
        "[TOOL_CALLS][",
        "[TOOL_CALLS]NAME",
        "<tool_call>\n<function=NAME>",
        "<function name=\"NAME\"",
        "<|tool_call>call:NAME",
    ];
    let writing = |start: &str| {
        let call =
            start.replace("NAME", "{{ call.function.name }}") + "{{ ' ' + call.function.name }}";
        bare.replace(r#"{"name": "{{ call.function.name }}", "parameters": {}}"#, &call)
    };
    for template in
        starts.map(writing).iter().map(String::as_str).chain([TAGGED_TOOLS_TEMPLATE, bare])
    {
        serving_tools(template, |client| {
            let choice = json!({"type": "function", "function": {"name": "paint"}});
            let (_, reply) =
                client.chat(json!({"tools": tools(), "tool_choice": choice, "max_tokens": 200}));
            let message = &reply["choices"][0]["message"];
            assert_eq!(reply["choices"][0]["finish_reason"], "tool_calls", "{reply}");
            let [call] = &message["tool_calls"].as_array().unwrap()[..] else {
                panic!("{message}")
            };
            assert!(message["content"].is_null() && call["function"]["name"] == "paint");
            let arguments = call["function"]["arguments"].as_str().unwrap();
            assert!(
                [r#"{"value": "red"}"#, r#"{"value": "blue"}"#].contains(&arguments),
                "{arguments}"
            );

            let result = json!({"role": "tool", "tool_call_id": call["id"], "content": ""});
            let messages = json!([{"role": "user", "content": "Hello"}, message, result]);
            assert_eq!(client.chat(json!({"tools": tools(), "messages": messages})).0, 200);
        });
    }
}

#[test]
fn several_calls_in_a_turn_are_the_same_streamed_or_whole() {
    serving_tools(TAGGED_TOOLS_TEMPLATE, |client| {
        // The end tokens are 0 and 1, so it makes one call after another.
        let mut asked = json!({
            "tools": tools(), "tool_choice": "required", "max_tokens": 250, "logit_bias": {"0": -100, "1": -100},
        });
        let calls = |asked: &Value| {
            client.chat(asked.clone()).1["choices"][0]["message"]["tool_calls"].clone()
        };
        let (whole, chunks) = (calls(&asked), client.stream(asked.clone()));
        let streamed: Vec<&Value> = chunks
            .iter()
            .filter_map(|chunk| chunk["delta"]["tool_calls"].as_array())
            .flatten()
            .collect();
        let whole = whole.as_array().unwrap();
        assert!(whole.len() >= 2 && streamed.len() > 3 * whole.len());
        for (index, call) in whole.iter().enumerate() {
            for field in ["name", "arguments"] {
                let own = streamed.iter().filter(|piece| piece["index"] == index);
                let joined: String =
                    own.filter_map(|piece| piece["function"][field].as_str()).collect();
                assert_eq!(call["function"][field], joined);
            }
        }
        asked["parallel_tool_calls"] = false.into();
        assert_eq!(calls(&asked).as_array().unwrap().len(), 1);
    });
}

#[test]
fn a_response_format_holds_under_each_of_its_names() {
    serving(usual(), |client| {
        let schema = json!({"const": {"a": [1, "é"]}});
        for mut asked in [
            json!({"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": schema}}}),
            json!({"guided_json": schema.to_string()}),
            json!({"json_schema": schema, "ignore_eos": true}),
        ] {
            asked["max_tokens"] = 50.into();
            assert_eq!(client.content(asked), r#"{"a": [1, "é"]}"#);
        }
        assert!(
            client.content(json!({"response_format": {"type": "json_object"}})).starts_with('{')
        );
    });
}

#[test]
fn thinking_that_the_template_opened_comes_apart_from_the_content() {
    serving_tools("{{ messages[0].content }}<think>\n", |client| {
        let message = client.chat(json!({"seed": 1})).1["choices"][0]["message"].clone();
        assert_eq!(message["content"], "");
        let chunks = client.stream(json!({"seed": 1}));
        let streamed =
            chunks.iter().filter_map(|chunk| chunk["delta"]["reasoning_content"].as_str());
        assert_eq!(message["reasoning_content"], streamed.collect::<String>());
    });
}
