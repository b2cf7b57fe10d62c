//! Choosing models and heads, and an engine that fails.

use super::*;
use crate::gui::settings::Method;
use crate::gui::worker::Task;

impl Window {
    pub(super) fn load(&mut self, name: &str) {
        self.key(Modifiers::COMMAND, Key::L);
        self.type_text(name);
        self.key(Modifiers::NONE, Key::Enter);
    }

    pub(super) fn model(&self) -> &str {
        &self.harness.state().state.model.as_ref().unwrap().author.model
    }
}

#[test]
fn a_first_load_that_fails_says_what_to_do_and_another_model_then_loads() {
    let mut window = Window::open(Settings::default());
    assert!(
        window.shows("HF_HUB_OFFLINE is set. Unset it") && window.shows("724 MB to download · ")
    );
    assert!(window.shows("No model is loaded"));
    window.load(&format!("\"{}\"", fixture("tiny-qwen3").display()));
    assert!(!window.shows("HF_HUB_OFFLINE") && window.shows("BF16 · quick exit heads"));
    window.app().state.settings.set_method(Method::HeadsOnly);
    window.app().act(Action::Load(options(&fixture("tiny-qwen3"), None)));
    window.finish();
    assert!(
        window.is_disabled("Exit heads only")
            && window.app().state.settings.method() == Some(Method::Fastest)
    );
}

#[test]
fn a_bad_model_costs_neither_the_chat_nor_the_model_in_use() {
    let (mut window, cut) = (Window::open(settings()), copy_of("tiny-qwen3"));
    std::fs::write(cut.path().join("tokenizer.json"), "{").unwrap();
    window.send("One");
    for (name, why) in
        [("no/such/model", "Check the spelling"), (cut.path().to_str().unwrap(), "tokenizer.json")]
    {
        window.load(name);
        assert!(window.shows(why) && window.model() == "tiny-llama3");
        assert!(window.chat().turns[0].run.is_some(), "the model was freed");
        assert_eq!(window.app().state.settings.load, settings().load);
    }
    // Heads are found to be wrong only after the old model has gone, so it is loaded again.
    window
        .app()
        .act(Action::Load(options(&fixture("tiny-qwen3"), Some(&fixture("tiny-llama3/heads")))));
    window.finish();
    assert!(window.shows("were made for") && window.model() == "tiny-llama3");
    window.send("Two");
    assert!(!window.reply(1).tokens().is_empty());
}

#[test]
fn a_dropped_folder_lists_its_gguf_files_and_recent_models_stay_in_the_picker() {
    let mut window = Window::open(settings());
    window.send("Hello");
    window.drop_file(&fixture("gguf"));
    assert!(window.shows("In that folder") && window.model() == "tiny-llama3");
    window.click_containing("tiny-qwen3.gguf, ");
    assert!(window.model() == "tiny-qwen3.gguf" && window.prompts() == ["Hello"]);
    assert!(window.is_disabled("Continue"));
    window.click_containing("Choose a model");
    window.click_containing("tiny-llama3, ");
    assert!(window.model() == "tiny-llama3" && !window.is_disabled("Continue"));
}

#[test]
fn a_dssd_catalogue_entry_opens_on_its_exit_heads() {
    let mut window = Window::open(Settings { auto: true, ..settings() });
    let mut model = window.app().state.model.clone().unwrap();
    model.options.model = "DSSD-Qwen3-0.6B".into();
    window.app().hear(crate::gui::worker::Update::Model(Some(Box::new(model))));
    window.finish();
    let radio = window.harness.get_by_label("Exit heads only").accesskit_node();
    assert_eq!(radio.toggled(), Some(egui::accesskit::Toggled::True));
}

#[test]
fn an_engine_that_panics_is_reported_and_restarted() {
    let mut window = Window::open(settings());
    window.send("One");
    let options = window.app().state.options();
    window.app().start_with(options, Task::Panic);
    window.app().state.activity = Activity::Replying;
    window.finish();
    assert!(window.shows("The engine stopped") && window.shows("It has been restarted"));
    window.send("Two");
    assert!(!window.reply(1).tokens().is_empty());
}

#[test]
fn training_is_forecast_and_resumed_and_earlier_heads_can_be_put_back() {
    let home = tempfile::tempdir().unwrap();
    let load = crate::load::LoadOptions { heads: None, ..options(&fixture("tiny-qwen3"), None) };
    let mut window = Window::open_at(
        Settings { load, auto: true, training_minutes: 100.0, ..settings() },
        home.path(),
    );
    window.click("Model");
    assert!(window.shows("Training takes 100 min") && window.shows("likely to make replies about"));
    assert!(window.shows("It fits: ") && window.shows("6 layers and 0 exit heads"));
    window.press("Start training");
    window.wait_until(|app| app.state.progress.is_some());
    window.click("Cancel");

    window.app().state.settings.training_minutes = 0.03;
    window.click("Resume training");
    assert!(
        window.shows("6 layers and 4 exit heads") && window.shows("Plot: How often the new heads")
    );
    assert!(window.shows("are now this model's default"));
    let ids = |window: &mut Window| {
        let model = window.app().state.model.clone().unwrap();
        let trained = model.heads.iter().filter(|choice| choice.set.kind() == "trained");
        let trained: Vec<String> = trained.map(|choice| choice.set.id().to_owned()).collect();
        (model.heads_in_use.id().to_owned(), trained)
    };
    window.click("Start training");
    let (in_use, trained) = ids(&mut window);
    assert!(trained.len() == 2 && trained.contains(&in_use) && window.shows("new heads"));
    let other = trained.into_iter().find(|id| *id != in_use).unwrap();
    window.click_containing(&format!("Trained here, {other}"));
    assert_eq!(ids(&mut window).0, other);

    window.click("No exit heads");
    let saved = window.app().state.settings.clone();
    assert_eq!(ids(&mut Window::open_at(saved, home.path())).0, "none");
    window.app().act(Action::Load(settings().load));
    window.finish();
    assert!(!window.shows("Plot: How often the new heads"));
}

#[test]
fn switching_models_in_mid_reply_fifty_times_leaves_a_working_window() {
    let mut window = Window::open(Settings { max_tokens: None, ..settings() });
    for name in crate::testing::MODELS.iter().cycle().take(50) {
        window.app().show_chat(Conversation::default());
        window.app().state.chats.open.add_prompt("Hello".into());
        window.wait_until(|app| {
            app.state.chats.open.inspected().is_some_and(|reply| !reply.tokens().is_empty())
        });
        window.app().act(Action::Load(options(&fixture(name), None)));
        window.wait_until(|app| app.state.activity == Activity::Idle);
        assert!(window.app().state.error.is_none() && window.model() == *name);
        assert!(!window.chat().is_busy() && !window.reply(0).is_running);
    }
}
