//! Saved chats, as the user meets them.

use super::*;
use crate::gui::chat::folder::Folder;
use crate::gui::sample_chat::sample_chat;

fn files(home: &Path) -> Vec<std::path::PathBuf> {
    Folder::new(home).list("").into_iter().map(|summary| summary.path).collect()
}

#[test]
fn a_chat_comes_back_whole_with_its_colours_and_can_be_inspected() {
    let home = tempfile::tempdir().unwrap();
    let mut window = Window::open_at(settings(), home.path());
    window.send("One");
    window.send("Two");
    let answers = [0, 1].map(|turn| window.reply(turn).answer.clone());
    drop(window);

    let mut window = Window::open_at(Settings { shows_tokens: true, ..settings() }, home.path());
    window.click_containing("One, Today");
    for (turn, answer) in answers.iter().enumerate() {
        assert_eq!(window.reply(turn).tokens(), answer.tokens);
    }
    assert!(window.shows(", Exit head ") && window.shows("Estimated "));
    window.harness.get_all_by_label("Inspect").next().unwrap().click_accesskit();
    window.finish();
    assert_eq!(window.chat().inspected_turn(), Some(0));
    assert_eq!(window.chat().inspection.lenses[&0].layers[5].rank, Some(1));
}

#[test]
fn a_reply_is_on_disk_while_it_grows() {
    let home = tempfile::tempdir().unwrap();
    let mut window = Window::open_at(settings(), home.path());
    window.script_reply();
    window.feed([Event::Committed(token("Half a", Source::Lookup))]);
    window.wait_until(|app| !app.state.chats.open.is_unsaved && app.store.is_idle());

    // The first window never gets to end the reply, as if it had been killed.
    let mut next = Window::open_at(settings(), home.path());
    next.click_containing("Scripted, Today");
    assert!(
        next.shows("Half a")
            && next.shows("Lookup: 1 of 1")
            && next.shows("closed before this reply")
    );
}

#[test]
fn chats_are_searched_renamed_exported_and_deleted() {
    let home = tempfile::tempdir().unwrap();
    let mut window = Window::open_at(settings(), home.path());
    window.script(&["A **Llama** spits."]);
    window.click("New chat");
    window.send("Second");
    window.key(Modifiers::COMMAND, Key::F);
    window.type_text("SPITS llama");
    window.finish();
    assert!(window.shows("Scripted, Today") && !window.shows("Second, Today"));

    window.click("More for Scripted");
    window.click("Rename");
    window.replace_text("Animals");
    window.key(Modifiers::NONE, Key::Enter);
    let export = home.path().join("out.md");
    std::fs::write(&export, "mine").unwrap();
    window.click("More for Animals");
    window.click("Export");
    window.replace_text(home.path().join("out").to_str().unwrap());
    window.click("Write the file");
    assert_eq!(std::fs::read_to_string(&export).unwrap(), "mine");
    window.click("Replace");
    let text = std::fs::read_to_string(&export).unwrap();
    assert!(
        text.starts_with("# Animals\n\n## You\n\nScripted\n")
            && text.ends_with("A **Llama** spits.\n")
    );

    window.click("More for Animals");
    window.click("Delete");
    assert_eq!(files(home.path()).len(), 2);
    window.click("Delete it");
    assert!(window.shows("No chat holds those words") && files(home.path()).len() == 1);
}

#[test]
fn a_damaged_file_costs_only_its_own_chat_and_is_left_alone() {
    let home = tempfile::tempdir().unwrap();
    let mut folder = Folder::new(home.path());
    let [_, cut, garbled] = [1, 2, 3]
        .map(|turns| folder.save(CopyId::default(), &sample_chat(turns)).unwrap().summary.path);
    let half = std::fs::read(&cut).unwrap()[..5000].to_vec();
    std::fs::write(&cut, &half).unwrap();
    std::fs::write(&garbled, b"\0\xff").unwrap();

    let mut window = Window::open_at(settings(), home.path());
    assert!(window.shows(".jsonl, It cannot be read"));
    window.click_containing("A chat of 2 turns, ");
    assert!(window.shows("this chat is damaged") && window.prompts().is_empty());
    window.send("Hello");
    window.click_containing("A chat of 1 turns, ");
    assert!(window.prompts().len() == 1 && !window.shows("damaged"));
    drop(window);
    assert_eq!(
        [&cut, &garbled].map(|path| std::fs::read(path).unwrap()),
        [half, b"\0\xff".to_vec()]
    );
}

#[test]
fn a_chat_that_could_not_be_saved_is_kept_until_it_can_be() {
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("chats"), "a file in the folder's place").unwrap();
    let mut window = Window::open_at(settings(), home.path());
    window.send("Hello");
    assert!(window.shows("Cannot write"));
    window.click("New chat");
    std::fs::remove_file(home.path().join("chats")).unwrap();
    drop(window);
    assert_eq!(Folder::new(home.path()).list("hello").len(), 1);
}

#[test]
fn two_windows_on_one_chat_lose_nothing() {
    let home = tempfile::tempdir().unwrap();
    let mut first = Window::open_at(settings(), home.path());
    first.send("Start");
    let mut second = Window::open_at(settings(), home.path());
    second.click_containing("Start, Today");
    first.send("From the first");
    second.harness.event(egui::Event::WindowFocused(true));
    second.finish();
    second.send("From the second");
    assert_eq!(second.prompts(), ["Start", "From the first", "From the second"]);

    // The first has not been in front since, so it writes on an old copy.
    first.send("Unaware");
    assert!(first.shows("saved as a new chat"));
    let mut folder = Folder::new(home.path());
    assert_eq!(
        ["From the second", "Unaware", "Start"].map(|words| folder.list(words).len()),
        [1, 1, 2]
    );
}

#[test]
fn a_reply_goes_on_in_its_own_chat_when_the_user_leaves_it() {
    let model = copy_of("tiny-llama3");
    let mut window = Window::open_with_long_context(&model);
    window.app().state.chats.open.add_prompt(Window::long_prompt());
    window.wait_until(|app| {
        app.state.chats.open.progress.is_some() && app.state.chats.open.path.is_some()
    });
    window.press("New chat");
    window.type_text("Hello");
    window.press("Send");
    assert!(window.shows("~…, Replying") && window.shows("Waiting for the model"));
    window.harness.get_by_label_contains("~…, Replying").click_accesskit();
    window.harness.run_steps(4);
    window.click("Stop");
    window.click_containing("Hello, Today");
    assert!(!window.reply(0).tokens().is_empty());
}

#[test]
fn a_frame_draws_no_more_of_a_long_history_than_of_a_short_one() {
    let mut window = Window::open(settings());
    let mut shapes_with = |chats: usize, turns: usize| {
        window.show_chat(sample_chat(turns));
        let summary = |number: usize| crate::gui::chat::Summary {
            path: number.to_string().into(),
            title: "A chat".into(),
            updated: 0,
            is_unreadable: false,
        };
        window.app().state.chats.list = (0..chats).map(summary).collect();
        window.harness.run_steps(12);
        window.harness.output().shapes.len()
    };
    let (short, long) = (shapes_with(20, 2), shapes_with(1000, 200));
    assert!(long < short * 5 / 4, "{short} shapes, then {long}");
}
