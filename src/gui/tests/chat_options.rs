//! Each chat's own model, system prompt and sampling, and presets.

use super::*;

impl Window {
    fn set_system_prompt(&mut self, text: &str) {
        self.harness.get_by_label("System prompt").focus();
        self.finish();
        self.replace_text(text);
    }

    fn last_system_prompt(&self) -> Option<&str> {
        self.chat().last_reply().unwrap().answer.setup.system.as_deref()
    }
}

#[test]
fn a_chat_keeps_its_own_options_and_a_preset_carries_them_to_another() {
    let home = tempfile::tempdir().unwrap();
    let mut window = Window::open_at(Settings { max_tokens: Some(3), ..settings() }, home.path());
    window.click("Settings");
    window.send("One");
    window.set_system_prompt("Be brief.");
    window.click("Save as a preset");
    window.type_text("Brief");
    window.key(Modifiers::NONE, Key::Enter);
    window.click("New chat");
    window.send("Two");
    assert_eq!(window.last_system_prompt(), None);
    window.click("Preset");
    window.click("Brief");
    window.send("Three");
    assert_eq!(window.last_system_prompt(), Some("Be brief."));
    window.click("Delete the preset");
    assert!(window.app().state.settings.presets.is_empty());

    drop(window);
    let mut window = Window::open_at(settings(), home.path());
    window.click_containing("One, Today");
    window.send("Four");
    assert_eq!(window.last_system_prompt(), Some("Be brief."));
}

#[test]
fn sending_loads_a_chats_own_model_and_one_that_is_gone_can_be_replaced() {
    let model = copy_of("tiny-qwen3");
    let mut window = Window::open(Settings { load: options(model.path(), None), ..settings() });
    let first = window.model().to_owned();
    window.send("One");
    for is_gone in [false, true] {
        window.click("New chat");
        window.load(fixture("tiny-llama3").to_str().unwrap());
        window.click_containing("One, Today");
        assert!(window.shows("Sending loads this chat's model") && window.model() == "tiny-llama3");
        if is_gone {
            std::fs::remove_file(model.path().join("config.json")).unwrap();
        }
        window.send("Two");
        assert_eq!(window.model() == first, !is_gone);
    }
    assert!(window.shows("config.json") && window.chat().turns[2].reply.is_none());
    window.click("Use the loaded model");
    window.click("Answer");
    assert_eq!(window.reply(2).answer.author.model, "tiny-llama3");
}

#[test]
fn a_chat_of_version_1_goes_on_with_its_own_system_prompt() {
    let (mut window, mut chat) =
        (Window::open(settings()), crate::gui::sample_chat::sample_chat(1));
    let mut answer = crate::gui::sample_chat::answer(vec![token("Yes", Source::Full)]);
    answer.setup.system = Some("Be old.".into());
    (chat.turns[0], chat.info.options) = (chat.turns[0].with_answer(Some(answer)).into(), None);
    window.show_chat(chat);
    window.send("Hello");
    assert_eq!(window.last_system_prompt(), Some("Be old."));
}

#[test]
fn an_empty_thought_is_called_that() {
    let mut window = Window::open(settings());
    window.script(&["<think>", "\n\n", "</think>", "\n", "Yes"]);
    assert!(window.shows("It answered without thinking") && !window.shows("Thought for"));
}
