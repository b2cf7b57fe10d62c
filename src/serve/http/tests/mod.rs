//! The real server on loopback, with a tiny model.

mod limits;
mod protocols;
mod sampling;
mod splitter;
mod structured;

use std::io::Write;
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{Server, Settings};
use crate::base::watch::Watch;
use crate::engine::Engine;
use crate::engine::encoder::Framing;
use crate::engine::request::Request;
use crate::sample::Sampler;
use crate::testing::*;
use crate::text::prompts::Prompt;

const CHAT: &str = "POST /v1/chat/completions";

#[derive(Clone, Copy)]
struct Client(SocketAddr);

impl Client {
    /// HTTP/1.0, so that a response is not chunked and ends with its connection.
    fn send(self, line: &str, headers: &str, body: &str) -> TcpStream {
        let mut stream = TcpStream::connect(self.0).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
        let request =
            format!("{line} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len());
        stream.write_all(request.as_bytes()).unwrap();
        stream
    }

    fn ask(self, line: &str, headers: &str, body: &str) -> (u16, String) {
        let response = std::io::read_to_string(self.send(line, headers, body)).unwrap();
        (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.into())
    }

    fn chat(self, changes: Value) -> (u16, Value) {
        let (status, body) = self.ask(CHAT, "", &body(changes));
        (status, serde_json::from_str(&body).unwrap())
    }

    fn complete(self, body: Value) -> Value {
        serde_json::from_str(&self.ask("POST /v1/completions", "", &body.to_string()).1).unwrap()
    }

    /// The first choice of each chunk of a streamed chat.
    fn stream(self, mut changes: Value) -> Vec<Value> {
        changes["stream"] = true.into();
        let text = self.ask(CHAT, "", &body(changes)).1;
        let chunks =
            text.lines().filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok());
        chunks.map(|chunk: Value| chunk["choices"][0].clone()).collect()
    }

    fn content(self, changes: Value) -> String {
        let (_, reply) = self.chat(changes);
        reply["choices"][0]["message"]["content"]
            .as_str()
            .unwrap_or_else(|| panic!("{reply}"))
            .into()
    }

    fn metric(self, name: &str) -> f64 {
        let text = self.ask("GET /metrics", "", "").1;
        text.lines()
            .find_map(|line| line.strip_prefix(&format!("dssd_{name} ")))
            .unwrap()
            .parse()
            .unwrap()
    }

    fn wait_until_idle(self) {
        let give_up = Instant::now() + Duration::from_secs(120);
        while self.metric("running_requests") + self.metric("queue_length") > 0.0 {
            assert!(Instant::now() < give_up);
            std::thread::sleep(Duration::from_millis(10));
        }
    }
}

fn body(changes: Value) -> String {
    let mut body = json!({"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 8});
    body.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    body.to_string()
}

fn serving(settings: Settings, test: impl FnOnce(Client) + Send) {
    serving_on(engine("tiny-llama3"), settings, test);
}

fn serving_on(mut engine: Engine, settings: Settings, test: impl FnOnce(Client) + Send) {
    let (server, watch) = (Server::bind(None, 0, settings).unwrap(), Watch::default());
    let client = Client(server.address);
    std::thread::scope(|scope| {
        let served = scope.spawn(|| server.run(&mut engine, &watch, drop));
        let tested = scope.spawn(move || test(client)).join();
        watch.cancel();
        served.join().unwrap().unwrap();
        tested.unwrap();
    });
}

fn usual() -> Settings {
    Settings::new(Some(EAGER))
}

#[test]
fn eight_requests_at_once_each_get_the_reply_of_generate() {
    let mut engine = engine("tiny-llama3");
    let wanted = std::array::from_fn::<_, 8, _>(|seed| {
        let prompt = engine
            .encode(&Prompt::from_text("Hello").messages, Framing::Chat { thinking: false })
            .unwrap();
        let sampler = Sampler {
            temperature: 1.0,
            seed: (-2 * seed as i64).cast_unsigned(),
            ..Sampler::GREEDY
        };
        generate(&mut engine, &prompt.tokens, &Request { sampler, ..request(40, None) })
    });
    serving(usual(), |client| {
        std::thread::scope(|scope| {
            for (seed, wanted) in (0..).zip(&wanted) {
                scope.spawn(move || {
                    let reply = client.chat(json!({"temperature": 1, "seed": -2 * seed, "max_tokens": 40, "exits": true})).1;
                    assert_eq!(reply["choices"][0]["message"]["content"], wanted.text);
                    assert_eq!(reply["choices"][0]["exits"].as_array().unwrap().len(), wanted.tokens.len());
                });
            }
        });
        assert_eq!(
            [client.metric("ttft_seconds_count"), client.metric("requests_total")],
            [8.0; 2]
        );
        assert!(client.metric("drafted_tokens_total") > 0.0);
    });
}

#[test]
fn a_stream_has_the_role_once_and_usage_on_request_and_ends_with_done() {
    serving(usual(), |client| {
        let text = client
            .ask(
                CHAT,
                "",
                &body(json!({"stream": true, "stream_options": {"include_usage": true}})),
            )
            .1;
        let mut data: Vec<&str> =
            text.lines().filter_map(|line| line.strip_prefix("data: ")).collect();
        assert_eq!(data.pop(), Some("[DONE]"));
        let chunks: Vec<Value> =
            data.iter().map(|chunk| serde_json::from_str(chunk).unwrap()).collect();
        assert!(chunks.iter().all(|chunk| chunk["object"] == "chat.completion.chunk"));
        let deltas = |key: &str| {
            chunks
                .iter()
                .filter_map(|chunk| chunk["choices"][0]["delta"][key].as_str())
                .collect::<String>()
        };
        assert_eq!(deltas("role"), "assistant");
        assert_eq!(client.chat(json!({})).1["choices"][0]["message"]["content"], deltas("content"));
        assert_eq!(chunks.last().unwrap()["usage"]["completion_tokens"], 8);
    });
}

#[test]
fn roles_parts_and_lengths_are_taken_as_clients_send_them() {
    serving(usual(), |client| {
        let reply = |role, content| {
            client.chat(json!({"messages": [{"role": role, "content": "S"}, {"role": "user", "content": content}]})).1
        };
        let parts = json!([{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]);
        let (plain, other) = (reply("system", json!("a\nb")), reply("developer", parts));
        assert_eq!(plain["choices"], other["choices"]);
        assert_eq!(
            other["usage"]["prompt_tokens_details"]["cached_tokens"]
                .as_u64()
                .map(|cached| cached + 1),
            other["usage"]["prompt_tokens"].as_u64()
        );
        assert_eq!(
            client.chat(json!({"max_completion_tokens": 3})).1["usage"]["completion_tokens"],
            3
        );
        let unbounded = client
            .ask("POST /v1/completions", "", &json!({"prompt": "~".repeat(505)}).to_string())
            .1;
        assert!(
            unbounded.contains(r#""total_tokens":512"#) && unbounded.contains(r#""length""#),
            "{unbounded}"
        );
    });
}
