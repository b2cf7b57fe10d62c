//! The window with a real worker and a tiny model, driven by accessible label.

use std::time::{Duration, Instant};

use egui::{Key, Modifiers, Role};
use egui_kittest::Harness;
use egui_kittest::kittest::{NodeT, Queryable};

use super::App;
use super::settings::Settings;
use super::state::Activity;
use crate::bench::compare::Side;
use crate::decode::Source;
use crate::engine::reply::{Event, Token};
use crate::testing::{copy_of, edit_json, fixture, offline_hub, options};

type Window = Harness<'static, App>;

fn settings() -> Settings {
    let load = options(&fixture("tiny-llama3"), Some(&fixture("tiny-llama3/heads")));
    Settings { load, ungated: true, accuracy: 0.6, ..Settings::default() }
}

fn open(settings: Settings) -> Window {
    open_at(settings, None)
}

fn open_at(settings: Settings, home: Option<std::path::PathBuf>) -> Window {
    let builder = Harness::builder().with_size([1000.0, 700.0]).allow_missing_glyphs();
    let mut window = builder
        .build_eframe(|creation| App::new(&creation.egui_ctx, settings, offline_hub(), home));
    finish(&mut window);
    window
}

fn wait_until(window: &mut Window, condition: impl Fn(&App) -> bool) {
    let give_up = Instant::now() + Duration::from_secs(120);
    window.step();
    while !condition(window.state()) {
        assert!(Instant::now() < give_up, "the window never got there");
        std::thread::sleep(Duration::from_millis(5));
        window.step();
    }
}

fn finish(window: &mut Window) {
    // A view may ask for work of its own on seeing a result.
    for _ in 0..2 {
        wait_until(window, |app| {
            app.state.activity == Activity::Idle && app.state.run.replay.is_none()
        });
        window.step();
    }
    window.run();
}

fn click(window: &mut Window, label: &str) {
    window.get_by_label(label).click();
    finish(window);
}

fn shows(window: &Window, text: &str) -> bool {
    window.query_all_by_label_contains(text).next().is_some()
}

fn token(text: &str, source: Source) -> Token {
    Token { source, ..crate::testing::token(text) }
}

fn feed(window: &mut Window, events: impl IntoIterator<Item = Event>) {
    window.state_mut().state.run.shown = vec![Side::EarlyExit];
    events.into_iter().for_each(|event| window.state_mut().state.run.early_exit.apply(0.0, event));
    window.run();
}

#[test]
fn generate_shows_chips_a_legend_that_adds_up_and_a_speedup() {
    let mut window = open(settings());
    assert!(shows(&window, "Speedup: –") && shows(&window, "never the reply"));
    click(&mut window, "Generate");
    let reply = window.state().state.run.early_exit.finished.clone().unwrap();
    let total = reply.tokens.len();
    assert!(shows(&window, &format!("Token {total}: ")) && !shows(&window, "Pending draft"));
    for (head, report) in reply.heads.iter().enumerate() {
        assert!(shows(
            &window,
            &format!("Head {}: {} of {total} tokens", head + 1, report.accepted)
        ));
    }
    assert!(
        reply.stats.accepted > 0
            && shows(&window, &format!("Drafts kept: {} of", reply.stats.accepted))
    );
    assert!(shows(&window, "after layer 2") && shows(&window, "×"));
}

#[test]
fn compare_shows_both_replies_and_says_so_when_early_exit_is_slower() {
    let mut window = open(Settings { max_tokens: 10, ..settings() });
    click(&mut window, "Compare");
    window.key_press_modifiers(Modifiers::COMMAND, Key::Enter);
    finish(&mut window);
    assert_eq!(window.query_all_by_label_contains("Token 1: ").count(), 2);
    assert!(shows(&window, "Replies: identical") && shows(&window, "mean exit depth 6.0"));

    for (side, seconds) in [(Side::EarlyExit, 2.0), (Side::Full, 1.0)] {
        window
            .state_mut()
            .state
            .run
            .side_mut(side)
            .finished
            .as_mut()
            .unwrap()
            .stats
            .decode_seconds = seconds;
    }
    window.run();
    assert!(shows(&window, "Speedup: 0.50×") && shows(&window, "wasted drafts"));
}

#[test]
fn stop_and_escape_end_a_reply_that_would_run_for_minutes() {
    let model = copy_of("tiny-llama3");
    edit_json(model.path(), "config.json", serde_json::json!({"max_position_embeddings": 500_000}));
    let load = crate::engine::LoadOptions { context: Some(500_000), ..options(model.path(), None) };
    let mut window = open(Settings { load, prompt: "~".repeat(300_000), ..settings() });
    for by_key in [false, true] {
        window.get_by_label("Generate").click();
        wait_until(&mut window, |app| app.state.run.running.is_some());
        if by_key {
            window.key_press(Key::Escape)
        } else {
            window.get_by_label("Stop").click()
        }
        finish(&mut window);
        assert!(shows(&window, "Stopped"));
    }
}

#[test]
fn drafts_are_pending_until_verified_and_go_when_rejected() {
    let mut window = open(settings());
    let [first, second] = [token(" a", Source::Head(0)), token(" b", Source::Lookup)];
    feed(&mut window, [Event::Drafted(first.clone()), Event::Drafted(second)]);
    assert!(
        shows(&window, "Pending draft 1: ·a, Head 1")
            && shows(&window, "Pending draft 2: ·b, Lookup")
    );
    feed(&mut window, [Event::Accepted, Event::Committed(first), Event::Rejected]);
    assert!(shows(&window, "Token 1: ·a, Head 1") && !shows(&window, "·b"));
}

#[test]
fn hover_gives_source_depth_and_uncertainty_with_whitespace_visible() {
    let mut window = open(settings());
    let tokens = ["你好", "🦙", "   \t", "\n\n", "end"]
        .map(|text| Event::Committed(token(text, Source::Full)));
    feed(&mut window, tokens);
    let top = |label| window.get_by_label_contains(label).rect().top();
    assert!(top("你好") == top("🦙") && top("end") > top("🦙") + 40.0);
    window.get_by_label_contains("Token 3: ").hover();
    window.run_steps(4);
    window.get_by_label("···\\t");
    assert!(shows(&window, "Full model, after layer 2") && shows(&window, "Uncertainty 0.250"));
}

#[test]
fn a_frame_draws_no_more_of_a_4000_token_reply_than_of_a_short_one() {
    let mut window = open(settings());
    let mut shapes_after = |count| {
        feed(&mut window, (0..count).map(|_| Event::Committed(token(" word", Source::Full))));
        window.output().shapes.len()
    };
    let (short, long) = (shapes_after(200), shapes_after(3800));
    assert!(long < short * 5 / 4, "{short} shapes, then {long}");
    assert!(shows(&window, "Token 4000: ") && !shows(&window, "Token 1: "));
}

#[test]
fn idle_window_does_not_repaint_and_a_busy_one_is_capped() {
    let mut window = open(settings());
    window.get_by_role_and_label(Role::MultilineTextInput, "Prompt").focus();
    window.run();
    let delay =
        |window: &Window| window.output().viewport_output[&egui::ViewportId::ROOT].repaint_delay;
    assert_eq!(delay(&window), Duration::MAX);
    window.state_mut().state.activity = Activity::Generating;
    // egui shortens a delay by the time that it expects a frame to take.
    let mut window = Harness::builder().with_step_dt(0.01).build_eframe(|_| window.into_state());
    window.run_steps(60);
    assert!((30..=60).contains(&delay(&window).as_millis()), "{:?}", delay(&window));
}

#[test]
fn enter_during_composition_does_not_submit() {
    let mut window = open(settings());
    window.event(egui::Event::Ime(egui::ImeEvent::Preedit {
        text: "ni".into(),
        active_range_chars: None,
    }));
    window.key_press(Key::Enter);
    window.key_press_modifiers(Modifiers::COMMAND, Key::Enter);
    finish(&mut window);
    assert!(window.state().state.run.shown.is_empty());
}

#[test]
fn errors_say_what_to_do_and_another_model_can_then_be_loaded() {
    let mut window = open(Settings::default());
    assert!(
        shows(&window, "HF_HUB_OFFLINE is set. Unset it") && shows(&window, "724 MB · to download")
    );
    window.get_by_label("Folder, file or Hub id").focus();
    window.run();
    window
        .get_by_label("Folder, file or Hub id")
        .type_text(copy_of("tiny-qwen3").keep().to_str().unwrap());
    window.run();
    click(&mut window, "Load");
    std::fs::remove_dir_all(&window.state().settings.load.model).unwrap();
    assert!(!shows(&window, "Error") && shows(&window, "6 layers, 0 heads"));
    assert!(
        shows(&window, "Train heads")
            && shows(&window, "The slider is off because there are no heads")
    );
    window.state_mut().settings.prompt.clear();
    click(&mut window, "Generate");
    assert!(shows(&window, "Error: the prompt is empty"));
}

#[test]
fn accuracy_steps_through_the_calibrated_levels_from_the_keyboard() {
    let mut window = open(Settings { accuracy: 0.95, ..settings() });
    window.get_by_role_and_label(Role::Slider, "Accuracy").focus();
    window.run();
    window.key_press(Key::ArrowRight);
    window.run();
    assert_eq!(window.state().settings.accuracy, 0.99);
    click(&mut window, "Auto");
    assert!(window.get_by_role_and_label(Role::Slider, "Accuracy").accesskit_node().is_disabled());
}

#[test]
fn settings_of_version_1_open_whole() {
    let saved = std::fs::read_to_string(fixture("settings-v1.json")).unwrap();
    let reopened = Settings::from_json(Some(saved.clone())).to_json();
    let [saved, reopened] =
        [saved, reopened].map(|json| serde_json::from_str::<serde_json::Value>(&json).unwrap());
    assert!(
        saved.as_object().unwrap().iter().all(|(key, value)| reopened[key] == *value),
        "{reopened}"
    );
}

#[test]
fn a_pinned_token_says_why_it_did_not_exit_and_arrows_move_the_pin() {
    let mut window = open(Settings { max_tokens: 30, ..settings() });
    click(&mut window, "Generate");
    window.get_by_label_contains("Token 1: ").click();
    finish(&mut window);
    assert!(shows(&window, "the first token comes with the prompt"));
    let is_held_back = |token: &Token| {
        token.looks.iter().any(|look| look.outcome == crate::decode::Outcome::OverThreshold)
    };
    let index = window.state().state.run.early_exit.tokens.iter().position(is_held_back).unwrap();
    for _ in 0..index {
        window.key_press(Key::ArrowRight);
        finish(&mut window);
    }
    assert!(
        shows(&window, &format!("Token {}, ", index + 1))
            && shows(&window, "is over its threshold of")
    );
    assert!(window.state().state.run.lenses.contains_key(&index));
}

#[test]
fn legend_highlights_rejected_drafts_stay_and_a_replay_ends_as_the_run_did() {
    let mut window = open(Settings { compare: true, ..settings() });
    click(&mut window, "Generate");
    window.get_by_label_contains("Lookup: ").click();
    assert!(!shows(&window, "Rejected draft"));
    click(&mut window, "Rejected");
    assert!(
        shows(&window, "Rejected draft")
            && window.state().state.run.highlight == Some(Source::Lookup)
    );
    click(&mut window, "Timeline");
    assert!(shows(&window, "which ends the round"));
    let tokens = window.state().state.run.early_exit.tokens.clone();
    window.get_by_label("Slow motion").click();
    window.run_steps(4);
    assert!(
        shows(&window, "Replay: ")
            && window.state().state.run.early_exit.tokens.len() < tokens.len()
    );
    click(&mut window, "Race");
    assert_eq!(window.state().state.run.early_exit.tokens, tokens);
}

#[test]
fn a_recorded_run_plays_with_no_model_and_is_labelled() {
    let mut window = open(Settings::default());
    click(&mut window, "Replay a recorded run");
    assert!(shows(&window, "This run was recorded with") && shows(&window, "Replies: identical"));
}

#[test]
fn a_chat_reuses_its_cache_and_an_overlong_one_loses_nothing() {
    let mut window = open(Settings { max_tokens: 10, ..settings() });
    let ask = |window: &mut Window, prompt: &str| {
        window.state_mut().settings.prompt = prompt.into();
        window.run();
        click(window, "Generate");
        window.state().state.run.early_exit.finished.clone()
    };
    let (first, second) = (ask(&mut window, "One").unwrap(), ask(&mut window, "Two").unwrap());
    assert!(
        second.prompt_ids.starts_with(&first.prompt_ids)
            && second.stats.cached_tokens >= first.prompt_ids.len()
    );
    click(&mut window, "Regenerate");
    assert_eq!(window.state().state.run.early_exit.text, second.text);
    assert!(
        ask(&mut window, &"~".repeat(500)).is_none()
            && shows(&window, "outgrown the context of 512")
    );
    assert_eq!(window.state().state.chat.len(), 2);
    click(&mut window, "New chat");
    assert_eq!(ask(&mut window, "One").unwrap().text, first.text);
}

#[test]
fn thinking_is_folded_away_until_asked_for() {
    let mut window = open(settings());
    feed(
        &mut window,
        ["<think>", "hm", "</think>", "\n\n", "Yes"]
            .map(|text| Event::Committed(token(text, Source::Full))),
    );
    assert!(shows(&window, "Token 5: Yes") && !shows(&window, "Token 2: hm"));
    click(&mut window, "Thinking: 4 tokens");
    assert!(shows(&window, "Token 2: hm"));
}

#[test]
fn layers_tab_maps_the_reply_and_keys_choose_a_cell() {
    let mut window = open(Settings { max_tokens: 10, ..settings() });
    click(&mut window, "Generate");
    click(&mut window, "Layers");
    assert!(shows(&window, "Heat map of 10 tokens") && shows(&window, "entropy"));
    for key in [Key::ArrowRight].into_iter().chain([Key::ArrowUp; 6]) {
        window.key_press(key);
        window.run();
    }
    assert!(shows(&window, "Token 2, ") && shows(&window, "After layer 6: rank 1"));
}

#[test]
fn benchmark_tab_gives_a_verdict_exports_and_reopens_with_no_model() {
    let home = tempfile::tempdir().unwrap();
    let mut window =
        open_at(Settings { benchmark_tokens: 6, ..settings() }, Some(home.path().into()));
    click(&mut window, "Benchmark");
    click(&mut window, "Run benchmark");
    assert!(shows(&window, "Plot: Speedup against accuracy"));
    let view = &mut window.state_mut().state.benchmark;
    view.export_name = home.path().join("plot").to_string_lossy().into();
    let (verdict, saved) = (view.sweep.clone().unwrap().verdict, view.saved[0].clone());
    click(&mut window, "Export SVG");
    assert!(std::fs::read_to_string(home.path().join("plot.svg")).unwrap().starts_with("<svg"));

    let mut window = open_at(Settings::default(), Some(home.path().into()));
    click(&mut window, "Benchmark");
    click(&mut window, "Saved runs");
    click(&mut window, saved.file_stem().unwrap().to_str().unwrap());
    assert!(shows(&window, &verdict));
}

#[test]
fn training_from_the_window_draws_curves_and_puts_the_heads_to_use() {
    let (home, load) = (tempfile::tempdir().unwrap(), options(&fixture("tiny-qwen3"), None));
    let mut window =
        open_at(Settings { load, training_minutes: 0.03, ..settings() }, Some(home.path().into()));
    click(&mut window, "Train heads");
    assert!(shows(&window, "6 layers, 3 heads") && shows(&window, "Plot: Held-out agreement"));
    assert!(shows(&window, &format!("Heads in use: {}", home.path().display())));
    assert!(shows(&window, "It fits: ") && shows(&window, "All 6 layers run on the CPU"));
    window.state_mut().settings.training_minutes = 100.0;
    window.get_by_label("Train new heads").click();
    wait_until(&mut window, |app| app.state.progress.is_some());
    click(&mut window, "Cancel");
    assert!(shows(&window, "6 layers, 3 heads") && !shows(&window, "Error"));
}

#[test]
fn serve_tab_shows_a_requests_tokens_and_the_tuners_plot() {
    let mut window = open(Settings { port: 0, tpot: 1e-9, ..settings() });
    click(&mut window, "Serve");
    window.get_by_label("Serve the loaded model").click();
    wait_until(&mut window, |app| app.state.serve.address.is_some());
    let url = format!("http://{}/v1/completions", window.state().state.serve.address.unwrap());
    let client: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    client.post(url).send(r#"{"prompt": "Hello", "max_tokens": 5}"#).unwrap();
    wait_until(&mut window, |app| app.state.serve.requests.values().any(|request| request.2));
    assert!(shows(&window, "Request 1, done: Hello") && shows(&window, "Token 5: "));
    click(&mut window, "Serve the loaded model");
    click(&mut window, "Tune");
    assert!(shows(&window, "No load meets these limits") && shows(&window, "Plot: Time per token"));
}

#[test]
fn switching_models_in_mid_reply_fifty_times_leaves_a_working_window() {
    let mut window = open(Settings { max_tokens: 400, ..settings() });
    for name in crate::testing::MODELS.iter().cycle().take(50) {
        window.state_mut().act(super::actions::Action::Generate);
        wait_until(&mut window, |app| !app.state.run.early_exit.tokens.is_empty());
        window.state_mut().settings.load = options(&fixture(name), None);
        window.state_mut().act(super::actions::Action::Load);
        wait_until(&mut window, |app| app.state.activity == Activity::Idle);
        assert!(
            window.state().state.error.is_none()
                && window.state().state.run.early_exit.tokens.is_empty()
        );
    }
}
