//! Writing messages, and what can be done to them.

use super::*;
use crate::gui::sample_chat::sample_chat;

#[test]
fn the_composer_has_the_keyboard_and_enter_sends_and_clears() {
    let mut window = Window::open(settings());
    assert!(window.shows("Cheap drafters guess") && window.shows("Picture: "));
    window.type_text("One");
    window.key(Modifiers::SHIFT, Key::Enter);
    window.type_text("two");
    assert!(window.prompts().is_empty());
    window.key(Modifiers::NONE, Key::Enter);
    window.type_text("continue");
    window.key(Modifiers::COMMAND, Key::Enter);
    window.type_text("continue");
    window.click("Send");
    window.key(Modifiers::NONE, Key::Enter);
    assert_eq!(window.prompts(), ["One\ntwo", "continue", "continue"]);
    assert!(window.app().state.settings.prompt.is_empty() && window.is_disabled("Send"));
    assert!(window.shows("first token ") && window.shows("Estimated "));
    let used = window.reply(2).answer.setup.prompt_tokens + window.reply(2).tokens().len();
    assert!(window.shows(&format!("Context: {used} of 512 tokens")));
}

#[test]
fn enter_during_composition_does_not_send() {
    let mut window = Window::open(Settings { prompt: "ni".into(), ..settings() });
    let preedit = egui::ImeEvent::Preedit { text: "hao".into(), active_range_chars: None };
    window.harness.event(egui::Event::Ime(preedit));
    window.key(Modifiers::NONE, Key::Enter);
    window.key(Modifiers::COMMAND, Key::Enter);
    assert!(window.prompts().is_empty());
}

#[test]
fn a_message_sent_during_loading_waits_and_is_then_answered() {
    let mut window = Window::open(Settings { prompt: "Hello".into(), ..settings() });
    window.app().state.activity = Activity::Loading;
    window.press("Send");
    assert!(window.shows("Waiting for the model to load"));
    window.app().act(Action::Choose(fixture("tiny-qwen3").to_string_lossy().into()));
    window.finish();
    assert_eq!(window.reply(0).answer.author.model, "tiny-qwen3");
}

#[test]
fn a_reply_runs_to_its_end_unless_a_limit_is_set() {
    use crate::decode::StopReason::{Context, Eos};
    let mut window =
        Window::open(Settings { max_tokens: Settings::default().max_tokens, ..settings() });
    window.send("Hello");
    assert!(window.reply(0).tokens().len() > 50);
    assert!(matches!(window.reply(0).answer.stop_reason, Some(Eos | Context)));
}

#[test]
fn a_long_prompt_shows_its_progress_and_stop_and_escape_end_it() {
    let model = copy_of("tiny-llama3");
    let mut window = Window::open_with_long_context(&model);
    window.app().state.chats.open.add_prompt(Window::long_prompt());
    for by_key in [false, true] {
        window.wait_until(|app| {
            app.state.chats.open.progress.as_ref().is_some_and(|own| own.done > 0)
        });
        assert!(window.shows("Reading the prompt · ") && window.shows("Show all"));
        match by_key {
            true => window.key(Modifiers::NONE, Key::Escape),
            false => window.click("Stop"),
        }
        assert!(window.shows("It was stopped here."));
        window.press("Regenerate");
    }
}

#[test]
fn a_continued_reply_is_the_one_that_was_never_cut() {
    let sampled = Settings {
        reply: ReplyOptions { temperature: 0.8, ..Default::default() },
        max_tokens: Some(8),
        ..settings()
    };
    let mut window = Window::open(sampled.clone());
    window.send("Hello");
    assert!(window.shows("the limit on tokens in Settings"));
    window.click("Continue the reply");
    window.click("Continue");
    let ids =
        |window: &Window| window.reply(0).tokens().iter().map(|token| token.id).collect::<Vec<_>>();
    let seed = window.reply(0).answer.setup.seed.map(|seed| seed as u32);
    let mut uncut = Window::open(Settings {
        reply: ReplyOptions { seed, ..sampled.reply.clone() },
        max_tokens: Some(ids(&window).len()),
        ..sampled
    });
    uncut.send("Hello");
    assert_eq!(ids(&window), ids(&uncut));
}

#[test]
fn editing_an_earlier_message_answers_it_again_and_keeps_the_old_turns_as_another_chat() {
    let mut window = Window::open(Settings { max_tokens: Some(4), ..settings() });
    window.send("One");
    window.send("Two");
    window.harness.get_all_by_label("Edit the message").next().unwrap().click_accesskit();
    window.finish();
    window.replace_text("Three");
    window.click("Save and answer");
    assert_eq!(window.prompts(), ["Three"]);
    assert!(!window.reply(0).tokens().is_empty());
    window.click_containing("Earlier version of One, Today");
    assert_eq!(window.prompts(), ["One", "Two"]);
}

#[test]
fn a_reply_can_be_copied_edited_deleted_and_regenerated_and_each_change_undone() {
    let mut window = Window::open(settings());
    window.send("Hello");
    let tokens = window.reply(0).tokens().to_vec();
    assert_eq!(window.copied_by("Copy the reply"), Some(window.reply(0).text.clone()));
    assert_eq!(window.copied_by("Copy the message").unwrap(), "Hello");

    window.click("Edit the reply");
    window.replace_text("My own words");
    window.click("Save");
    assert!(window.shows("My own words") && window.shows("edited by you"));
    window.click("Continue");
    assert!(
        window.reply(0).text.starts_with("My own words") && !window.reply(0).tokens().is_empty()
    );
    window.click("Undo");
    assert_eq!(window.reply(0).tokens(), tokens);

    window.click("Delete the reply");
    assert!(window.chat().turns[0].reply.is_none());
    window.click("Answer");
    window.app().state.settings.max_tokens = Some(3);
    window.click("Regenerate");
    assert_eq!(window.reply(0).tokens().len(), 3);
    window.click("Delete the turn");
    assert!(window.prompts().is_empty());
    window.click("Undo");
    assert_eq!((window.prompts(), window.reply(0).tokens().len()), (vec!["Hello"], 3));
}

#[test]
fn a_full_context_offers_to_drop_the_oldest_turns_and_gives_no_impossible_advice() {
    let mut window = Window::open(Settings { max_tokens: Some(4), ..settings() });
    for length in [200, 10, 250] {
        window.send(&"~".repeat(length));
    }
    assert!(
        window.shows("The context of 512 tokens is full") && !window.shows("Raise the context")
    );
    window.click("Drop the oldest turns");
    assert!(window.chat().first_turn > 0 && window.prompts().len() == 3);
    assert!(window.reply(2).tokens().len() == 4 && window.shows("no longer sees the turns above"));

    window.click("New chat");
    window.send(&"~".repeat(600));
    assert!(window.shows("Edit it to be shorter") && !window.shows("Drop the oldest turns"));
}

#[test]
fn sending_while_scrolled_up_brings_the_new_turn_into_view() {
    let mut window = Window::open(settings());
    window.show_chat(sample_chat(12));
    window.harness.get_all_by_label("Copy the reply").last().unwrap().hover();
    for _ in 0..20 {
        let (unit, phase) = (egui::MouseWheelUnit::Point, egui::TouchPhase::Move);
        let delta = egui::vec2(0.0, 400.0);
        window.harness.event(egui::Event::MouseWheel {
            unit,
            delta,
            phase,
            source: egui::MouseWheelSource::Unknown,
            modifiers: Modifiers::NONE,
        });
    }
    window.harness.run_steps(8);
    let last_height = |window: &Window| window.chat().turns[8].layout.borrow().height;
    assert!(last_height(&window).is_some(), "the view did not scroll up");
    window.send("Where am I?");
    let top = window.harness.get_by_label("Where am I?").rect().top();
    assert!((48.0..600.0).contains(&top), "{top}");

    window.script_reply();
    for _ in 0..10 {
        window.feed([Event::Committed(token("One\n\nmore\n\n", Source::Full))]);
    }
    let bottom = window.harness.get_by_label_contains("Writing · ").rect().bottom();
    assert!((400.0..600.0).contains(&bottom), "{bottom}");
}

#[test]
fn a_long_paste_folds_and_a_huge_one_is_refused() {
    let mut window = Window::open(settings());
    window.harness.event(egui::Event::Paste("x".repeat(5 << 20)));
    window.finish();
    assert!(
        window.shows("over the limit of 4 MiB") && window.app().state.settings.prompt.is_empty()
    );
    window.harness.event(egui::Event::Paste(format!("{}the end", "a\n".repeat(40))));
    window.click("Close the error");
    window.key(Modifiers::COMMAND, Key::Enter);
    let shows_end = |window: &Window| window.shows("a\nthe end");
    assert!(!shows_end(&window));
    window.click("Show all");
    assert!(shows_end(&window));
}

#[test]
fn the_keys_work_and_f1_lists_them() {
    let mut window = Window::open(settings());
    window.send("Hello");
    for (key, sign) in [
        (Key::Num2, "Heat map"),
        (Key::Num3, "Run the benchmark"),
        (Key::Num4, "It fits"),
        (Key::Num5, "Start the server"),
        (Key::Num1, "Copy the reply"),
    ] {
        window.key(Modifiers::COMMAND, key);
        assert!(window.shows(sign), "{sign}");
    }
    window.key(Modifiers::COMMAND, Key::K);
    assert!(window.shows("identical"));
    window.key(Modifiers::COMMAND, Key::N);
    assert!(window.prompts().is_empty());
    for (modifiers, key, sign) in [
        (Modifiers::COMMAND, Key::L, "or a path or Hub id"),
        (Modifiers::NONE, Key::F1, "Start a new chat"),
    ] {
        window.key(modifiers, key);
        assert!(window.shows(sign));
        window.key(Modifiers::NONE, Key::Escape);
        assert!(!window.shows(sign));
    }
    window.type_text("Back");
    assert_eq!(window.app().state.settings.prompt, "Back");
}

#[test]
fn a_control_with_the_keyboard_gets_a_ring() {
    let mut window = Window::open(settings());
    let has_ring = |window: &Window| {
        let rect = window.harness.get_by_label("New chat").rect();
        window.harness.output().shapes.iter().any(|clipped| {
            matches!(&clipped.shape, egui::Shape::Rect(own) if own.rect == rect && own.stroke.width == 2.0)
        })
    };
    assert!(!has_ring(&window));
    window.harness.get_by_label("New chat").focus();
    window.finish();
    assert!(has_ring(&window));
}

#[test]
fn an_idle_window_does_not_repaint_and_a_busy_one_is_capped() {
    let mut window = Window::open(settings());
    window.send("Hello");
    window.wait_until(|app| app.time_until_settings_are_saved().is_none());
    window.finish();
    window.harness.run_steps(12);
    let delay = |harness: &Harness<App>| {
        harness.output().viewport_output[&egui::ViewportId::ROOT].repaint_delay
    };
    assert_eq!(delay(&window.harness), Duration::MAX);
    window.app().state.activity = Activity::Replying;
    // egui shortens a delay by the time that it expects a frame to take.
    let mut busy =
        Harness::builder().with_step_dt(0.01).allow_missing_glyphs().build_eframe(|creation| {
            crate::gui::theme::install(&creation.egui_ctx);
            window.harness.into_state()
        });
    busy.run_steps(90);
    assert!((30..=60).contains(&delay(&busy).as_millis()), "{:?}", delay(&busy));
}

#[test]
fn a_click_on_a_chat_that_a_key_has_just_closed_does_nothing() {
    use crate::gui::action::ChatAction;
    let mut window = Window::open(settings());
    window.send("Hello");
    window.app().act(Action::Chat(ChatAction::New));
    window.app().act(Action::Chat(ChatAction::Regenerate(0)));
    assert!(window.prompts().is_empty() && !window.chat().is_busy());
}

#[test]
fn a_penalty_that_is_typed_in_the_settings_changes_the_next_reply() {
    let distinct_tokens = |penalty: &str| {
        let mut window = Window::open(Settings { max_tokens: Some(100), ..settings() });
        window.click("Settings");
        let role = egui::accesskit::Role::SpinButton;
        window.harness.get_by_role_and_label(role, "Repetition penalty").focus();
        window.finish();
        window.replace_text(penalty);
        window.key(Modifiers::NONE, Key::Enter);
        window.app().state.go_to(crate::gui::state::Tab::Chat);
        window.finish();
        window.send("Hello");
        let ids: std::collections::HashSet<u32> =
            window.reply(0).tokens().iter().map(|token| token.id).collect();
        ids.len()
    };
    assert!(distinct_tokens("0.5") < distinct_tokens("2"));
}
