//! The public library, as a program that was written against it uses it.
#![cfg(test)]

use std::ops::ControlFlow;

use dssd::{EarlyExit, Event, Model, Settings, Source};

/// Quick heads must not go into the data folder of whoever runs the tests.
fn load() -> Model {
    static HOME: std::sync::Once = std::sync::Once::new();
    HOME.call_once(|| {
        let home = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("api-home");
        std::fs::remove_dir_all(&home).ok();
        // SAFETY: each test starts here, so no other thread reads the environment meanwhile.
        unsafe { std::env::set_var("DSSD_HOME", home) };
    });
    Model::load("tests/fixtures/tiny-llama3").unwrap()
}

fn settings(early_exit: EarlyExit) -> Settings {
    let mut settings = Settings::default();
    settings.max_tokens = 40;
    settings.early_exit = early_exit;
    settings
}

#[test]
fn events_join_to_the_reply_which_is_the_full_models() {
    let mut model = load();
    let mut text = String::new();
    let full = model.generate("Hello", &settings(EarlyExit::Off), |event| {
        let Event::Committed(token) = event else { panic!("the full model drafted") };
        assert_eq!((token.source, token.depth), (Source::Full, 6));
        text += &token.text;
        ControlFlow::Continue(())
    });
    assert!(!text.is_empty() && full.unwrap().text == text);
    let early = model.generate("Hello", &settings(EarlyExit::Auto), |_| ControlFlow::Continue(()));
    assert_eq!(early.unwrap().text, text);

    let stopped =
        model.generate("Hello", &settings(EarlyExit::Off), |_| ControlFlow::Break(())).unwrap();
    assert!(stopped.text.len() < text.len() && text.starts_with(&stopped.text));
    assert!(model.make_quick_heads(|_| ControlFlow::Break(())).is_err());
    let comparison =
        model.compare(&["Hello", "Again"], &settings(EarlyExit::Accuracy(0.75))).unwrap();
    assert!(comparison.identical && comparison.speedup.is_some());
    // The level has made them, so there is nothing left to report or to cancel.
    model.make_quick_heads(|_| ControlFlow::Break(())).unwrap();
}

#[test]
fn an_error_names_its_remedy_and_no_flag() {
    let mut model = load();
    let error = model
        .generate(&"~".repeat(600), &Settings::default(), |_| ControlFlow::Continue(()))
        .unwrap_err();
    assert!(
        error.to_string().contains("Shorten it") && !error.to_string().contains("--"),
        "{error}"
    );
}
