//! The Layers, Benchmark and Serve tabs.

use super::*;

#[test]
fn the_layers_tab_maps_the_reply_and_keys_choose_a_cell() {
    let mut window = Window::open(Settings { max_tokens: Some(10), ..settings() });
    window.send("Hello");
    window.click("Layers");
    assert!(window.shows("Heat map of 10 tokens") && window.shows("entropy"));
    for key in [Key::ArrowRight].into_iter().chain([Key::ArrowUp; 6]) {
        window.key(Modifiers::NONE, key);
    }
    assert!(window.shows("Token 2, ") && window.shows("After layer 6: rank 1"));
}

#[test]
fn a_benchmark_leads_with_its_answer_and_is_exported_and_reopened_with_no_model() {
    let home = tempfile::tempdir().unwrap();
    let mut window = Window::open_at(Settings { benchmark_tokens: 6, ..settings() }, home.path());
    window.click("Benchmark");
    window.click("Run the benchmark");
    let view = &window.app().state.benchmark;
    let (headline, saved) = (view.sweep.as_ref().unwrap().headline(), view.saved[0].clone());
    let top = |label| window.harness.get_by_label_contains(label).rect().top();
    assert!(top(&headline) < top("timed 12 times") && top("timed 12 times") < top("Plot: Speedup"));
    window.click("Export SVG");
    window.replace_text(home.path().join("plot").to_str().unwrap());
    window.key(Modifiers::NONE, Key::Enter);
    assert!(std::fs::read_to_string(home.path().join("plot.svg")).unwrap().starts_with("<svg"));

    let mut window = Window::open_at(Settings::default(), home.path());
    window.click("Benchmark");
    window.click("Saved runs");
    window.click(saved.file_stem().unwrap().to_str().unwrap());
    assert!(window.shows(&headline));
    window.drop_file(&fixture("saved-run-v1.json"));
    assert!(window.shows("too few for an interval") && window.shows("At accuracy "));
    window.click("Use this setting");
    let best = window.app().state.benchmark.sweep.as_ref().unwrap().best().unwrap().accuracy;
    let settings = &window.app().state.settings;
    assert_eq!(Some(settings.accuracy).filter(|_| !settings.auto), best);
    window.drop_file(Path::new("prompts.jsonl"));
    assert_eq!(window.app().state.settings.benchmark_prompts, "prompts.jsonl");
}

#[test]
fn the_server_logs_timings_and_refusals_while_the_chat_goes_on() {
    let mut window = Window::open(Settings { port: 0, tpot: 0.001, ..settings() });
    window.send("Hello");
    let alone = window.reply(0).text.clone();
    window.click("Serve");
    window.click("Start the server");
    let url = format!("http://{}/v1/completions", window.app().state.serve.address.unwrap());
    let client: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    client.post(&url).send(r#"{"prompt": "Good day", "max_tokens": 5}"#).unwrap();
    client.post(&url).send(r#"{"prompt": "Good day", "max_tokens": "five"}"#).unwrap_err();
    window.finish();
    assert!(window.shows("Good day") && window.shows("5 tokens · ") && window.shows("Token 5: "));
    assert!(window.shows("Refused with 400") && window.shows("/v1/completions: `max_tokens`"));
    assert!(window.is_disabled("Fastest") && window.shows("they are fixed while it runs"));

    window.click("New chat");
    window.send("Hello");
    assert!(window.reply(0).text == alone && window.is_disabled("Compare"));
    window.click("Serve");
    window.press("Stop the server");
    window.wait_until(|app| app.state.activity == Activity::Idle);
    window.click("Tune");
    let verdict = window.app().state.serve.tuned.as_ref().unwrap().verdict();
    assert!(window.shows(&verdict) && window.shows("Plot: Time per token"));
}
