//! Attachments, reading ahead, and the prompt cache.

use super::*;
use crate::gui::action::ChatAction;
use crate::gui::worker::Update;

fn with_model(name: &str) -> Settings {
    Settings { load: options(&fixture(name), None), max_tokens: Some(6), ..Settings::default() }
}

fn cached_files(home: &Path) -> usize {
    home.join("cache/prompts").read_dir().map_or(0, Iterator::count)
}

impl Window {
    fn attach_text(&mut self, text: &str) {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("notes.txt"), text).unwrap();
        self.drop_file(&folder.path().join("notes.txt"));
    }

    /// How many tokens of its prompt the reply that `action` asks for has to read.
    fn tokens_read_for(&mut self, action: ChatAction) -> usize {
        let (app, give_up) = (self.app(), Instant::now() + Duration::from_secs(120));
        app.act(action.into());
        app.start_waiting_reply();
        let mut read = None;
        while app.state.chats.open.is_busy() {
            assert!(Instant::now() < give_up, "the reply never ended");
            std::thread::sleep(Duration::from_millis(2));
            for update in app.worker.updates() {
                if let Update::Reply(ReplyUpdate::Finished(_, reply)) = &update {
                    read = Some(reply.prompt_ids.len() - reply.stats.cached_tokens);
                }
                app.hear(update);
            }
        }
        self.finish();
        read.unwrap()
    }

    fn tokens_read_for_message(&mut self, text: &str) -> usize {
        self.app().state.settings.prompt = text.into();
        self.tokens_read_for(ChatAction::Send)
    }
}

#[test]
fn a_chat_is_read_once_whatever_comes_between() {
    const DOCUMENT: usize = 200;
    for name in ["tiny-qwen3", "tiny-qwen3.5"] {
        let (home, settings) =
            (tempfile::tempdir().unwrap(), Settings { read_ahead: false, ..with_model(name) });
        let mut window = Window::open_at(settings.clone(), home.path());
        window.attach_text(&"~".repeat(DOCUMENT));
        assert!(window.tokens_read_for_message("One") > DOCUMENT);
        let is_short = |tokens: usize| assert!(tokens < DOCUMENT / 2, "{name} read {tokens}");

        window.click("New chat");
        window.send("Another");
        window.click_containing("One, Today");
        window.click("Edit the message");
        window.replace_text("First");
        is_short(window.tokens_read_for(ChatAction::SaveEdit { resend: true }));
        is_short(window.tokens_read_for_message("Two"));

        for label in ["Inspect", "Compare"] {
            window.harness.get_all_by_label(label).next().unwrap().click_accesskit();
            window.finish();
        }
        assert!(window.shows("identical"));
        is_short(window.tokens_read_for_message("3"));

        drop(window);
        let mut window = Window::open_at(settings, home.path());
        window.click_containing("One, Today");
        is_short(window.tokens_read_for_message("4"));
        let restored = window.reply(3).ids();
        window.click("Settings");
        window.click("Clear the prompt cache");
        assert!(window.shows("0 kB on disk, 0 kB in memory") && cached_files(home.path()) == 0);
        window.app().act(Action::Load(crate::load::LoadOptions {
            threads: Some(2),
            ..with_model(name).load
        }));
        window.finish();
        assert!(window.tokens_read_for(ChatAction::Regenerate(3)) > DOCUMENT);
        assert!(window.reply(3).ids() == restored && cached_files(home.path()) == 1);

        window.click("More for One");
        window.click("Delete");
        window.click("Delete it");
        assert_eq!(cached_files(home.path()), 0);
    }
}

#[test]
fn an_earlier_version_of_a_chat_has_a_state_of_its_own() {
    let home = tempfile::tempdir().unwrap();
    let settings = Settings { read_ahead: false, ..with_model("tiny-qwen3") };
    let mut window = Window::open_at(settings, home.path());
    window.send("One");
    window.attach_text(&"~".repeat(200));
    assert!(window.tokens_read_for_message("Two") > 200);
    window.tokens_read_for(ChatAction::Regenerate(0));
    window.attach_text(&"^".repeat(200));
    window.send("Other");
    assert_eq!(cached_files(home.path()), 2);

    window.click_containing("Earlier version of One, Today");
    assert!(window.tokens_read_for_message("3") < 100);
}

#[test]
fn the_system_prompt_an_attachment_and_whole_words_are_read_before_they_are_sent() {
    for name in ["tiny-qwen3", "tiny-qwen3.5"] {
        let home = tempfile::tempdir().unwrap();
        let reply = ReplyOptions { system: "^".repeat(100), ..ReplyOptions::default() };
        let mut window = Window::open_at(Settings { reply, ..with_model(name) }, home.path());
        window.attach_text(&"~".repeat(120));
        window.type_text(&format!("{} Wh", "# ".repeat(50)));
        window.finish();
        assert_eq!(cached_files(home.path()), 0, "what was never sent is on disk");
        let read = window.tokens_read_for(ChatAction::Send);
        assert!(
            read < 40 && window.reply(0).answer.setup.prompt_tokens > 270,
            "{name} read {read}"
        );
    }
}

#[test]
fn long_reading_ahead_shows_its_progress_and_ends_with_its_attachment() {
    let (model, folder) = (copy_of("tiny-llama3"), tempfile::tempdir().unwrap());
    let (mut window, path) =
        (Window::open_with_long_context(&model), folder.path().join("long.txt"));
    std::fs::write(&path, Window::long_prompt()).unwrap();
    window.app().act(Action::UseFile(crate::gui::files::Browse::Document, path));
    window.wait_until(|app| {
        app.state.progress.as_ref().is_some_and(|own| own.seconds_left.is_some())
    });
    assert!(window.shows("Reading ahead · ") && window.shows(" left"));
    window.click("Remove: long.txt · 300,000 tokens");
    assert!(!window.shows("Reading ahead"));
}

#[test]
fn a_file_is_a_named_attachment_with_its_size_and_a_bad_one_costs_nothing() {
    let mut window = Window::open(settings());
    window.type_text("How much?");
    window.drop_file(&fixture("documents/lease.pdf"));
    let tokens = window.app().state.settings.attachments[0].tokens.unwrap();
    window.drop_file(&fixture("documents/scan.pdf"));
    assert!(window.shows("probably a scan"));
    window.attach_text(&"~".repeat(600));
    assert!(window.shows("notes.txt has at least 600 tokens, which leaves no room"));
    window.attach_text(&"~".repeat(500));
    assert!(window.shows(&format!("the files have {} tokens", tokens + 500)));
    window.click("Send");
    assert!(window.shows(&format!("Attached: lease.pdf · {tokens} tokens")));
    assert!(
        window.prompts() == ["How much?"] && window.reply(0).answer.setup.prompt_tokens > tokens
    );
    window.click("Delete the reply");
    assert!(
        window.shows("Attached: lease.pdf") && window.app().state.settings.attachments.is_empty()
    );
    window.click("Edit the message");
    window.click_containing("Remove: lease.pdf");
    window.click("Only save");
    assert!(!window.shows("lease.pdf"));
}

#[test]
fn a_chat_keeps_the_date_that_it_began_on() {
    let model = copy_of("tiny-qwen3");
    let template = "{{ strftime_now('%Y') }}{% for m in messages %}{{ m.content }}{% endfor %}";
    std::fs::write(model.path().join("chat_template.jinja"), template).unwrap();
    let mut window = Window::open(Settings { load: options(model.path(), None), ..settings() });
    window.app().state.chats.open.info.began = Some(1_000_000_000_000);
    window.send("Hello");
    let prompt = window.chat().turns[0].run.clone().unwrap().prompt.tokens.clone();
    let encoder = window.app().state.model.clone().unwrap().encoder;
    assert_eq!(prompt, encoder.encode_raw("2001Hello").unwrap().tokens);
}

#[test]
fn a_reply_that_is_stopped_before_its_first_token_gives_no_time_for_one() {
    let model = copy_of("tiny-llama3");
    let mut window = Window::open_with_long_context(&model);
    window.script(&["Once"]);
    let turn = &mut window.app().state.chats.open.turns[0];
    turn.saved =
        crate::gui::reply::Turn { prompt: Window::long_prompt(), ..Default::default() }.into();
    let request = crate::gui::chat::TurnRequest {
        turn: 0,
        purpose: crate::gui::chat::Purpose::Continue,
        may_drop_turns: false,
    };
    window.app().act(ChatAction::Ask(request).into());
    window.wait_until(|app| app.state.chats.open.progress.is_some());
    window.click("Stop");
    assert!(window.reply(0).answer.figures.is_some() && !window.shows("first token"));
}
