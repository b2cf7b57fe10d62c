//! Quick heads, the slider's preview, and the figures that stand beside it.

use super::*;
use crate::gui::settings::Method;
use crate::load::LoadOptions;

impl Window {
    fn open_without_heads() -> Self {
        let load = LoadOptions { heads: None, ..options(&fixture("tiny-qwen3"), None) };
        Self::open(Settings { load, max_tokens: Some(60), ..Settings::default() })
    }

    /// Does not wait for any work that it starts.
    fn step_slider(&mut self, key: Key) {
        self.harness.get_by_role_and_label(Role::Slider, "Accuracy").focus();
        self.harness.run_steps(2);
        self.harness.key_press(key);
        self.harness.run_steps(2);
    }

    fn lacks_heads(&mut self) -> bool {
        self.app().state.model.as_ref().unwrap().lacks_quick_heads
    }
}

#[test]
fn the_slider_makes_heads_which_give_way_to_a_chat_and_then_preview_its_reply() {
    let mut window = Window::open_without_heads();
    assert!(window.lacks_heads() && window.shows("Move the slider to see early exit"));
    window.step_slider(Key::ArrowLeft);
    assert_eq!(window.app().state.activity, Activity::MakingHeads);
    assert!(window.shows("Making quick exit heads"));
    window.app().state.chats.open.add_prompt("Hello".into());
    window.finish();
    assert!(window.reply(0).answer.author.head_depths.is_empty() && !window.lacks_heads());
    assert!(window.shows("These colours are a preview") && window.shows("Accuracy promised: 70%"));

    window.app().state.settings.accuracy = 0.6;
    window.click("Regenerate");
    assert!(window.reply(0).answer.head_drafts().kept > 0 && !window.shows("are a preview"));
}

#[test]
fn the_inspector_makes_heads_too_and_a_cancel_stands_until_they_are_asked_for_again() {
    let mut window = Window::open_without_heads();
    window.send("Hello");
    window.press("Inspect");
    window.wait_until(|app| app.state.activity == Activity::MakingHeads);
    window.app().act(Action::Stop);
    window.finish();
    assert!(window.lacks_heads() && window.app().state.settings.method() == Some(Method::Fastest));
    window.click("Exit heads only");
    assert!(!window.lacks_heads() && window.shows("Head after layer 5, read afterwards"));
}

#[test]
fn the_preview_follows_the_slider_and_leaves_the_reply_as_it_ran() {
    let mut window = Window::open(Settings { auto: true, max_tokens: Some(120), ..settings() });
    window.send("Hello");
    let tokens = window.reply(0).tokens().to_vec();
    let mut exits_after = |steps: usize| {
        (0..steps).for_each(|_| window.step_slider(Key::ArrowRight));
        window.finish();
        let exits = window.reply(0).previewed.clone().unwrap();
        let share = crate::gui::widgets::percent(exits.kept as f64 / tokens.len() as f64);
        assert!(window.shows(&format!("Early exits: {share}")) && window.shows("Expected speed: "));
        exits.kept
    };
    assert!(exits_after(1) > exits_after(7));
    assert_eq!(window.app().state.settings.method(), Some(Method::Paper));
    window.click("Show it as it ran");
    assert!(window.reply(0).previewed.is_none() && window.reply(0).tokens() == tokens);
}

#[test]
fn a_level_is_set_beside_the_accuracy_that_the_heads_reached() {
    let mut window = Window::open(settings());
    window.send("Hello");
    let kept = window.reply(0).answer.head_drafts().kept;
    window.click("Inspect");
    window.click("Figures");
    assert!(window.shows(&format!("The exit heads were right in {kept} of")));
    assert!(window.shows("the level promises 60%") && window.shows("Accuracy promised: 60%"));
}

#[test]
fn the_papers_method_cannot_be_chosen_for_heads_without_thresholds() {
    let load = LoadOptions { heads: Some("own".into()), ..settings().load };
    let mut window = Window::open(Settings { load, lookup: false, ..settings() });
    assert!(window.is_disabled("As in the paper"));
    assert_eq!(window.app().state.settings.method(), Some(Method::HeadsOnly));
}

#[test]
fn the_rate_and_the_speedup_stream_and_no_drafts_show_no_gain() {
    let mut window = Window::open(settings());
    window.script_reply();
    let reply = window.app().state.chats.open.turns[0].reply.as_mut().unwrap();
    reply.answer.setup.drafts = true;
    reply.apply(0.0, Event::Committed(token("One", Source::Full)));
    reply.apply(0.5, Event::Committed(token(" two", Source::Full)));
    window.feed([Event::Timed { speedup: 1.3 }]);
    assert!(window.shows("2 tokens · 2.0 tokens/s") && window.shows("No drafts, so no gain"));
    window.feed([Event::Drafted(token(" three", Source::Lookup))]);
    assert!(window.shows("Estimated 1.3× faster"));
}
