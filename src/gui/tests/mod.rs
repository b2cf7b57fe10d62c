//! The window with a real worker and a tiny model, driven by accessible label.

mod chat_options;
mod conversation;
mod figures;
mod heads;
mod history;
mod models;
mod picker;
mod reading;
mod tabs;
mod waiting;

use std::path::Path;
use std::time::{Duration, Instant};

use egui::{Key, Modifiers, Role};
use egui_kittest::Harness;
use egui_kittest::kittest::{NodeT, Queryable};
use tempfile::TempDir;

use crate::decode::Source;
use crate::engine::reply::{Event, Token};
use crate::engine::request::Request;
use crate::gui::action::Action;
use crate::gui::app::App;
use crate::gui::chat::{Conversation, CopyId};
use crate::gui::reply::{Answer, Chat, ReplyOptions, ReplyView};
use crate::gui::reply::{Pane, ReplyUpdate, Run};
use crate::gui::settings::Settings;
use crate::gui::state::Activity;
use crate::hub::Hub;
use crate::testing::{copy_of, edit_json, fixture, offline_hub, options};

struct Window {
    harness: Harness<'static, App>,
    /// Dropped after the harness, whose last saves go there.
    _home: Option<TempDir>,
}

/// The fixture's heads are made to fire at this level, and to be wrong often.
fn settings() -> Settings {
    let load = options(&fixture("tiny-llama3"), Some(&fixture("tiny-llama3/heads")));
    Settings {
        load,
        auto: false,
        ungated: true,
        accuracy: 0.6,
        max_tokens: Some(20),
        ..Settings::default()
    }
}

fn token(text: &str, source: Source) -> Token {
    Token { source, ..crate::testing::token(text) }
}

impl Window {
    fn open(settings: Settings) -> Self {
        let home = tempfile::tempdir().unwrap();
        let mut window = Self::open_at(settings, home.path());
        window._home = Some(home);
        window
    }

    fn open_at(settings: Settings, home: &Path) -> Self {
        Self::open_with_hub(settings, home, offline_hub())
    }

    fn open_with_hub(settings: Settings, home: &Path, mut hub: Hub) -> Self {
        (hub.data_home, hub.cache_home) = (Some(home.into()), Some(home.join("cache")));
        let builder = Harness::builder().with_size([1000.0, 700.0]).allow_missing_glyphs();
        let harness = builder.with_max_steps(50).build_eframe(|creation| {
            let mut app = App::new(&creation.egui_ctx, settings, hub);
            app.act(Action::Load(app.state.settings.load.clone()));
            app
        });
        let mut window = Self { harness, _home: None };
        window.finish();
        window
    }

    /// Its model would take minutes over a prompt of [`Self::long_prompt`].
    fn open_with_long_context(model: &TempDir) -> Self {
        edit_json(
            model.path(),
            "config.json",
            serde_json::json!({"max_position_embeddings": 500_000}),
        );
        let load =
            crate::load::LoadOptions { context: Some(500_000), ..options(model.path(), None) };
        Self::open(Settings { load, ..settings() })
    }

    fn long_prompt() -> String {
        "~".repeat(300_000)
    }

    fn app(&mut self) -> &mut App {
        self.harness.state_mut()
    }

    fn chat(&self) -> &Conversation {
        &self.harness.state().state.chats.open
    }

    fn reply(&self, turn: usize) -> &ReplyView {
        self.chat().turns[turn].reply.as_ref().unwrap()
    }

    fn prompts(&self) -> Vec<&str> {
        self.chat().turns.iter().map(|turn| turn.saved.prompt.as_str()).collect()
    }

    fn wait_until(&mut self, condition: impl Fn(&App) -> bool) {
        let give_up = Instant::now() + Duration::from_secs(120);
        self.harness.step();
        while !condition(self.harness.state()) {
            assert!(Instant::now() < give_up, "the window never got there");
            std::thread::sleep(Duration::from_millis(5));
            self.harness.step();
        }
    }

    /// Waits for all work to end, but for a server's. A view may ask for more on seeing a result.
    fn finish(&mut self) {
        for _ in 0..3 {
            self.wait_until(|app| {
                let open = &app.state.chats.open;
                let is_playing = open.turns.iter().any(|turn| turn.replay.is_some());
                let is_free = app.state.activity == Activity::Idle || app.state.serve.is_quiet();
                is_free
                    && app.store.is_idle()
                    && app.errands.is_idle()
                    && !open.is_busy()
                    && !is_playing
            });
            self.harness.step();
        }
    }

    fn shows(&self, text: &str) -> bool {
        self.harness.query_all_by_label_contains(text).next().is_some()
    }

    fn is_disabled(&self, label: &str) -> bool {
        self.harness.get_all_by_label(label).last().unwrap().accesskit_node().is_disabled()
    }

    /// Clicks the last control with this label, wherever it has scrolled to, and does not wait.
    fn press(&mut self, label: &str) {
        self.harness.get_all_by_label(label).last().unwrap().click_accesskit();
        self.harness.run_steps(2);
    }

    fn click(&mut self, label: &str) {
        self.press(label);
        self.finish();
    }

    fn click_containing(&mut self, text: &str) {
        self.harness.get_all_by_label_contains(text).next().unwrap().click();
        self.finish();
    }

    fn key(&mut self, modifiers: Modifiers, key: Key) {
        self.harness.key_press_modifiers(modifiers, key);
        self.finish();
    }

    /// Types into whatever has the keyboard.
    fn type_text(&mut self, text: &str) {
        self.harness.event(egui::Event::Text(text.into()));
        self.harness.run_steps(2);
    }

    fn replace_text(&mut self, text: &str) {
        self.harness.key_press_modifiers(Modifiers::COMMAND, Key::A);
        self.type_text(text);
    }

    fn send(&mut self, prompt: &str) {
        self.harness.get_by_role_and_label(Role::MultilineTextInput, "Message").focus();
        self.harness.run_steps(2);
        self.type_text(prompt);
        self.key(Modifiers::NONE, Key::Enter);
    }

    fn hover(&mut self, label: &str) {
        self.harness.get_all_by_label_contains(label).next().unwrap().hover();
        self.harness.run_steps(5);
    }

    fn drop_file(&mut self, path: &Path) {
        #[derive(Debug)]
        struct Dropped(std::path::PathBuf);
        impl egui::DroppedFile for Dropped {
            fn path(&self) -> &Path {
                &self.0
            }

            fn bytes(&self) -> Result<Vec<u8>, String> {
                Err("the window reads the path".into())
            }
        }
        self.harness.input_mut().dropped_files.push(std::sync::Arc::new(Dropped(path.into())));
        self.finish();
    }

    fn copied_by(&mut self, label: &str) -> Option<String> {
        self.harness.get_all_by_label(label).last().unwrap().click_accesskit();
        self.harness.step();
        self.harness.output().platform_output.commands.iter().find_map(|command| match command {
            egui::OutputCommand::CopyText(text) => Some(text.clone()),
            _ => None,
        })
    }

    fn show_chat(&mut self, chat: Chat) {
        self.app().show_chat(Conversation::new(CopyId::default(), None, chat));
        self.harness.run_steps(4);
    }

    /// Starts a reply whose events the test gives, with no model behind it.
    fn script_reply(&mut self) {
        let conversation = &mut self.app().state.chats.open;
        conversation.add_prompt("Scripted".into());
        conversation.begin();
        let run = Run { prompt: Default::default(), request: Request::greedy(1, None) }.into();
        conversation.hear(ReplyUpdate::Started {
            pane: Pane::Reply,
            answer: Box::new(Answer::default()),
            run,
        });
    }

    fn feed(&mut self, events: impl IntoIterator<Item = Event>) {
        for event in events {
            self.app().state.chats.open.hear(ReplyUpdate::Event {
                pane: Pane::Reply,
                seconds: 0.0,
                event,
            });
        }
        self.harness.run_steps(4);
    }

    /// A whole reply of these tokens, which the full model gave.
    fn script(&mut self, texts: &[&str]) {
        self.script_reply();
        self.feed(texts.iter().map(|text| Event::Committed(token(text, Source::Full))));
        self.app().state.chats.open.end(None);
        self.finish();
    }
}
