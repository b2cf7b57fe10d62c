//! Sampling fields, log-probabilities, predictions and the forms that a prompt may take.

use super::*;

#[test]
fn what_clients_send_for_nothing_changes_nothing() {
    serving(usual(), |client| {
        let nothings = json!({
            "stop": [""], "tools": [], "tool_choice": "none", "logit_bias": {}, "response_format": {"type": "text"},
            "top_k": -1, "seed": -1, "n": null, "logprobs": false, "top_logprobs": 0, "grammar": "", "best_of": 1,
            "repeat_penalty": 1, "min_p": 0, "user": "someone", "max_completion_tokens": -1, "prediction": null,
        });
        assert_eq!(client.content(nothings), client.content(json!({})));
        let unbounded = client
            .complete(json!({"prompt": "~".repeat(505), "max_tokens": -1, "ignore_eos": true}));
        assert_eq!(unbounded["usage"]["total_tokens"], 512);
        assert!(
            matches!(client.ask("GET /v1/models/any/name", "", ""), (200, body) if body.contains("tiny-llama3"))
        );
    });
}

#[test]
fn each_sampling_field_reaches_the_reply() {
    serving(usual(), |client| {
        let reply = |field: &str, value: &Value| {
            client.content(json!({"temperature": 1.5, "seed": 3, "max_tokens": 60, "ignore_eos": true, field: value}))
        };
        let fields = json!({
            "presence_penalty": -2, "frequency_penalty": -2, "repetition_penalty": 5, "repeat_penalty": 5,
            "min_p": 0.9, "logit_bias": {"40": 100}, "stop_token_ids": (100..164).collect::<Vec<_>>(),
        });
        let plain = reply("user", &Value::Null);
        for (field, value) in fields.as_object().unwrap() {
            assert_ne!(reply(field, value), plain, "{field}");
        }
        let length = |changes: Value| client.chat(changes).1["usage"]["completion_tokens"].clone();
        assert_eq!(length(json!({"logit_bias": {"1": 100}})), 0);
        assert_eq!(length(json!({"logit_bias": {"1": 100}, "min_tokens": 5})), 5);
        assert_eq!(length(json!({"logit_bias": {"1": 100}, "ignore_eos": true})), 8);
    });
}

#[test]
fn each_of_n_replies_to_each_prompt_is_the_one_that_its_seed_gives_alone() {
    serving(usual(), |client| {
        let ask = |prompt: Value, n: usize, seed: usize| {
            client.complete(
                json!({"prompt": prompt, "n": n, "seed": seed, "temperature": 2, "max_tokens": 8}),
            )
        };
        let prompts = [json!("Hello"), json!([2, 50, 60])];
        let all = ask(json!(prompts), 2, 7);
        let mut prompt_tokens = 0;
        for index in 0..4 {
            let alone = ask(prompts[index / 2].clone(), 1, 7 + index % 2);
            assert_eq!(all["choices"][index]["index"], index);
            assert_eq!(all["choices"][index]["text"], alone["choices"][0]["text"]);
            prompt_tokens += alone["usage"]["prompt_tokens"].as_u64().unwrap();
        }
        assert_ne!(all["choices"][0]["text"], all["choices"][1]["text"]);
        assert_eq!(all["usage"]["prompt_tokens"], prompt_tokens / 2);
    });
}

#[test]
fn an_echoed_prompt_scores_its_tokens_as_they_were_scored_in_a_reply() {
    serving(usual(), |client| {
        let first = client
            .complete(json!({"prompt": [2, 50], "max_tokens": 3, "logprobs": 2, "exits": true}));
        let choice = &first["choices"][0];
        let reply = choice["exits"].as_array().unwrap().iter().map(|token| token["id"].clone());
        let prompt: Value = [json!(2), json!(50)].into_iter().chain(reply).collect();
        let echo = |max_tokens| {
            let body =
                json!({"prompt": prompt, "max_tokens": max_tokens, "echo": true, "logprobs": 2});
            client.complete(body)["choices"][0]["logprobs"]["token_logprobs"]
                .as_array()
                .unwrap()
                .clone()
        };
        let scores = echo(0);
        assert!(scores[0].is_null() && scores[1].is_f64());
        assert_eq!(scores[2..], choice["logprobs"]["token_logprobs"].as_array().unwrap()[..]);
        assert_eq!(echo(1).split_last().unwrap().1, scores);
    });
}

#[test]
fn a_chats_log_probabilities_are_the_same_streamed_or_whole() {
    serving(usual(), |client| {
        let asked = json!({"logprobs": true, "top_logprobs": 3});
        let whole = client.chat(asked.clone()).1["choices"][0]["logprobs"]["content"].clone();
        let chunks = client.stream(asked);
        let streamed = chunks.iter().filter_map(|chunk| chunk["logprobs"]["content"].as_array());
        assert_eq!(streamed.flatten().cloned().collect::<Value>(), whole);
        assert_eq!(
            [whole.as_array(), whole[0]["top_logprobs"].as_array()].map(|list| list.unwrap().len()),
            [8, 3]
        );
        assert_eq!(whole[0]["logprob"], whole[0]["top_logprobs"][0]["logprob"]);
    });
}

#[test]
fn a_chat_that_ends_with_the_assistant_is_continued() {
    serving(usual(), |client| {
        let messages =
            json!([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Once"}]);
        let prompt = "<|start_header_id|>user<|end_header_id|>\n\nHi<|eot_id|>\
            <|start_header_id|>assistant<|end_header_id|>\n\nOnce";
        let raw = client.complete(json!({"prompt": prompt, "max_tokens": 8}));
        assert_eq!(raw["choices"][0]["text"], client.content(json!({"messages": messages})));
    });
}

#[test]
fn a_prediction_is_counted_in_the_usage() {
    serving(usual(), |client| {
        let mut asked = json!({"max_tokens": 60, "response_format": {"type": "json_schema", "json_schema": {
            "schema": {"type": "string", "pattern": "^[#$%&]{40}$"},
        }}});
        let wanted = client.content(asked.clone());
        asked["prediction"] =
            json!({"type": "content", "content": format!("{}~~~~", &wanted[..30])});
        let reply = client.chat(asked).1;
        assert_eq!(reply["choices"][0]["message"]["content"], wanted);
        let count =
            |name: &str| reply["usage"]["completion_tokens_details"][name].as_u64().unwrap();
        assert!(
            (15..wanted.len() as u64).contains(&count("accepted_prediction_tokens")),
            "{reply}"
        );
        assert!(count("rejected_prediction_tokens") > 0, "{reply}");
    });
}
