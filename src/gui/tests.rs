//! The window with a real worker and a tiny model, driven by accessible label.

use std::time::{Duration, Instant};

use egui::{Key, Modifiers, Role};
use egui_kittest::Harness;
use egui_kittest::kittest::{NodeT, Queryable};

use super::App;
use super::settings::Settings;
use super::state::Activity;
use crate::decode::Source;
use crate::engine::reply::{Event, Token};
use crate::measure::compare::Side;
use crate::testing::{copy_of, edit_json, fixture, offline_hub, options};

type Window = Harness<'static, App>;

fn settings() -> Settings {
    let load = options(&fixture("tiny-llama3"), Some(&fixture("tiny-llama3/heads")));
    Settings { load, ungated: true, accuracy: 0.6, ..Settings::default() }
}

fn open(settings: Settings) -> Window {
    let builder = Harness::builder().with_size([1000.0, 700.0]).allow_missing_glyphs();
    let mut window =
        builder.build_eframe(|creation| App::new(&creation.egui_ctx, settings, offline_hub()));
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
    wait_until(window, |app| app.state.activity == Activity::Idle);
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
    Token { id: 7, text: text.into(), source, depth: 2, uncertainty: Some(0.25), rejected: None }
}

fn feed(window: &mut Window, events: impl IntoIterator<Item = Event>) {
    events.into_iter().for_each(|event| window.state_mut().state.run.early_exit.apply(event));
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
    assert!(shows(&window, "Replies: identical") && shows(&window, "Mean exit depth: 6.0"));

    for (side, rate) in [(Side::EarlyExit, 30.0), (Side::Full, 60.0)] {
        window
            .state_mut()
            .state
            .run
            .side_mut(side)
            .finished
            .as_mut()
            .unwrap()
            .stats
            .tokens_per_second = rate;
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
    window.get_by_label("Folder or Hub id").focus();
    window.run();
    window
        .get_by_label("Folder or Hub id")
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
