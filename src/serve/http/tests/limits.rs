//! What the server refuses, and how it holds up.

use std::io::Read;

use super::*;

#[test]
fn bad_requests_name_their_field_in_openais_shape() {
    serving(usual(), |client| {
        let faults = json!({
            "n": 129, "tools": [{}], "response_format": {"type": "yaml"}, "max_tokens": 0, "top_p": 2,
            "grammar": "root ::= 'a'", "best_of": 2, "a_new_option": 1, "logit_bias": {"380000": 1},
            "top_logprobs": 21, "min_tokens": 9, "presence_penalty": 3, "tool_choice": "required", "echo": true,
            "guided_json": {"not": {"type": "null"}}, "stop_token_ids": [-1],
            "messages": [{"role": "robot", "content": "a"}], "stop": vec!["a"; 65], "stream": "yes",
        });
        for (field, value) in faults.as_object().unwrap() {
            let (status, reply) = client.chat(json!({field: value}));
            assert_eq!((status, reply["error"]["param"].as_str()), (400, Some(field.as_str())));
        }
        let (status, reply) =
            client.chat(json!({"messages": [{"role": "user", "content": "~".repeat(600)}]}));
        assert_eq!((status, &reply["error"]["code"]), (400, &json!("context_length_exceeded")));
        assert_eq!(client.ask(CHAT, "", &" ".repeat((32 << 20) + 1)).0, 413);
        assert_eq!([client.ask(CHAT, "", "{").0, client.ask("GET /nothing", "", "").0], [400, 404]);
    });
}

#[test]
fn foreign_origins_and_hosts_and_wrong_keys_are_turned_away() {
    assert_refused(Server::bind(Some([0, 0, 0, 0].into()), 0, usual()), &["--api-key"]);
    let settings = Settings {
        api_key: Some("key".into()),
        origins: vec!["https://app.example".into()],
        ..usual()
    };
    serving(settings, |client| {
        let models = |headers: &str| {
            client.ask("GET /v1/models", &format!("Authorization: Bearer key\r\n{headers}\r\n"), "")
        };
        for (header, remedy) in [
            ("Origin: https://other.example", "--allow-origin"),
            ("Host: localhost.example", "--allow-host"),
        ] {
            assert!(matches!(models(header), (403, body) if body.contains(remedy)));
        }
        for header in
            ["Origin: https://app.example", "Origin: http://localhost:3000", "Host: [::1]:8000"]
        {
            assert!(matches!(models(header), (200, body) if body.contains("tiny-llama3")));
        }
        assert_eq!(
            ["GET /v1/models", "GET /health"]
                .map(|line| client.ask(line, "Authorization: Bearer no\r\n", "").0),
            [401, 200]
        );
        if std::net::TcpListener::bind("[::1]:0").is_ok() {
            assert_eq!(
                Client((std::net::Ipv6Addr::LOCALHOST, client.0.port()).into())
                    .ask("GET /health", "", "")
                    .0,
                200
            );
        }
    });
}

#[test]
fn a_thousand_mixed_requests_are_all_answered_beside_a_client_that_never_reads() {
    serving(Settings { concurrency: 4, ..usual() }, |client| {
        let wanted = client.chat(json!({})).1;
        let mut unread =
            client.send(CHAT, "", &body(json!({"stream": true, "exits": true, "max_tokens": 400})));
        let one = |number: usize| match number % 5 {
            0 => drop(client.send(CHAT, "", &body(json!({"max_tokens": 400})))),
            1 => client
                .send(CHAT, "", &body(json!({"stream": true, "max_tokens": 400})))
                .read_exact(&mut [0; 20])
                .unwrap(),
            2 => assert_eq!(client.ask(CHAT, "", &body(json!({}))[..number % 50]).0, 400),
            _ => assert_eq!(client.chat(json!({})).1["choices"], wanted["choices"]),
        };
        std::thread::scope(|scope| {
            (0..8).for_each(|thread| {
                drop(scope.spawn(move || (thread..1000).step_by(8).for_each(one)))
            })
        });
        client.wait_until_idle();
        // Had the 400 clients that left been answered in full, there would be many times as many.
        assert!(client.metric("generated_tokens_total") < 40_000.0);
        assert!(std::io::read_to_string(&mut unread).unwrap().ends_with("[DONE]\n\n"));
    });
}

#[test]
fn an_overlong_prompt_is_worded_as_clients_expect_whatever_makes_it_long() {
    serving(usual(), |client| {
        let many_turns = vec![json!({"role": "user", "content": "a"}); 2000];
        for changes in [
            json!({"messages": [{"role": "user", "content": "a ".repeat(3 << 20)}]}),
            json!({"messages": many_turns}),
            json!({"chat_template_kwargs": {"notes": vec![0; 2000]}}),
        ] {
            let message = client.chat(changes).1["error"]["message"].to_string();
            assert!(message.contains("maximum context length is 512"), "{message}");
        }
        let (status, reply) = client.chat(json!({"stop_token_ids": vec![0; 400_000]}));
        assert!(status == 400 && reply.to_string().contains("300000 values"), "{reply}");
        assert_eq!(client.chat(json!({"metadata": vec![0; 400_000]})).0, 200);
    });
}

#[test]
fn a_connection_that_sends_nothing_or_stops_in_its_body_is_closed() {
    serving(Settings { idle_limit: Duration::from_millis(200), ..usual() }, |client| {
        let answer_to = |sent: &str| {
            let mut stream = TcpStream::connect(client.0).unwrap();
            stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
            stream.write_all(sent.as_bytes()).unwrap();
            std::io::read_to_string(stream).unwrap()
        };
        assert!(!answer_to("").contains("200 OK"));
        assert!(
            answer_to(&format!("{CHAT} HTTP/1.0\r\nContent-Length: 9\r\n\r\n{{")).contains(" 408 ")
        );
    });
}

#[test]
fn a_cache_is_shared_only_within_one_key_origin_and_salt() {
    serving(Settings { concurrency: 1, ..usual() }, |client| {
        let cached = |headers: &str, mut fields: Value, code: &str| {
            fields["prompt"] = format!("The code is {code}.").into();
            fields["max_tokens"] = 1.into();
            let reply: Value = serde_json::from_str(
                &client.ask("POST /v1/completions", headers, &fields.to_string()).1,
            )
            .unwrap();
            reply["usage"]["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap()
        };
        let after_owner = |owner: Value, headers: &str, guesser: Value, code: &str| {
            cached("", owner, "4826");
            cached(headers, guesser, code)
        };
        let (plain, salted) = (json!({}), json!({"cache_salt": "a"}));
        assert!(after_owner(plain.clone(), "", plain.clone(), "4826") > 1);
        assert!(after_owner(salted.clone(), "", salted.clone(), "4821") > 1);
        assert_eq!(
            after_owner(plain.clone(), "", plain.clone(), "4821"),
            1,
            "only the begin token"
        );
        let unshared = [
            after_owner(plain.clone(), "Authorization: Bearer b\r\n", plain.clone(), "4826"),
            after_owner(plain.clone(), "Origin: http://localhost:3000\r\n", plain.clone(), "4826"),
            after_owner(salted.clone(), "", json!({"cache_salt": "b"}), "4826"),
            after_owner(salted, "", plain.clone(), "4826"),
            after_owner(json!({"cache_prompt": false}), "", plain, "4826"),
        ];
        assert_eq!(unshared, [0; 5]);
    });
}

#[test]
fn uploads_that_stall_hold_up_no_other_large_request() {
    serving(Settings { idle_limit: Duration::from_secs(600), ..usual() }, |client| {
        let stall = |_| {
            let mut stream = TcpStream::connect(client.0).unwrap();
            write!(
                stream,
                "{CHAT} HTTP/1.0\r\nContent-Length: 900000\r\n\r\n{}",
                " ".repeat(200_000)
            )
            .unwrap();
            stream
        };
        let _stalled = [0, 1].map(stall);
        assert_eq!(client.chat(json!({"user": "x".repeat(200_000)})).0, 200);
    });
}

#[test]
fn a_response_that_could_outgrow_its_memory_is_refused_before_it_starts() {
    let folder = copy_of("tiny-llama3");
    edit_json(folder.path(), "config.json", json!({"max_position_embeddings": 4096}));
    serving_on(load(&options(folder.path(), None)).unwrap(), usual(), |client| {
        let (status, reply) = client
            .chat(json!({"n": 128, "max_tokens": 1100, "logprobs": true, "top_logprobs": 20}));
        assert!(status == 400 && reply.to_string().contains("512 MiB"), "{reply}");
    });
}

#[test]
fn a_port_that_is_taken_on_the_other_loopback_is_an_error() {
    let Ok(other) = std::net::TcpListener::bind("[::1]:0") else { return };
    assert_refused(
        Server::bind(None, other.local_addr().unwrap().port(), usual()),
        &["cannot listen"],
    );
}
