//! The format of chats, and their folder.

use proptest::prelude::*;

use super::folder::Folder;
use super::*;
use crate::decode::Source;
use crate::engine::reply::Event;
use crate::gui::reply::{Answer, Chat, Fate, ReplyView, Turn};
use crate::gui::sample_chat::sample_chat;
use crate::testing::{assert_refused, damage, fixture, seeded, token};

#[test]
fn a_chat_of_each_version_opens_whole_however_it_was_saved() {
    for version in 1..=2 {
        let (folder, name) = (tempfile::tempdir().unwrap(), format!("chat-v{version}.jsonl"));
        let text = std::fs::read_to_string(fixture(&name)).unwrap();
        let (chat, path) = (file::read(&fixture(&name)).unwrap(), folder.path().join(&name));
        file::Writer::default().write(&path, &chat).unwrap();
        let values = |text: &str| -> Vec<serde_json::Value> {
            text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
        };
        let (old, new) = (values(&text), values(&std::fs::read_to_string(&path).unwrap()));
        assert_eq!(old[1..], new[1..]);
        let mut header = old[0].as_object().unwrap().iter();
        assert!(header.all(|(key, value)| key == "version" || new[0][key] == *value));
        assert_eq!(file::read(&path).unwrap(), chat);

        std::fs::write(&path, format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"))).unwrap();
        assert_eq!(file::read(&path).unwrap(), chat);
        assert_eq!(file::Header::read(&path).unwrap().info, chat.info);
        std::fs::write(&path, text.replacen(&format!("\"version\":{version}"), "\"version\":9", 1))
            .unwrap();
        assert_refused(file::read(&path), &["version 9", "Update dssd"]);
        std::fs::write(&path, text.lines().take(2).collect::<Vec<_>>().join("\n")).unwrap();
        assert_refused(file::read(&path), &["damaged", "1 of 2 turns"]);
    }
}

#[test]
fn a_file_that_is_damaged_while_its_chat_is_open_is_not_overwritten() {
    let home = tempfile::tempdir().unwrap();
    let (mut folder, copy) = (Folder::new(home.path()), CopyId::default());
    let first = folder.save(copy, &sample_chat(1)).unwrap().summary.path;
    assert_eq!(folder.save(copy, &sample_chat(2)).unwrap().summary.path, first);
    std::fs::write(&first, "damage").unwrap();
    let second = folder.save(copy, &sample_chat(3)).unwrap();
    assert!(second.has_moved && std::fs::read(&first).unwrap() == b"damage");
    assert_eq!(folder.open(&second.summary.path).unwrap().1, sample_chat(3));
}

#[test]
fn every_turn_of_two_writers_at_once_is_kept() {
    let home = tempfile::tempdir().unwrap();
    let path =
        Folder::new(home.path()).save(CopyId::default(), &Chat::default()).unwrap().summary.path;
    let write = |name: &str| {
        let mut folder = Folder::new(home.path());
        for number in 0..25 {
            let (copy, mut chat) = folder.open(&path).unwrap();
            chat.turns.push(Turn { prompt: format!("{name}{number};"), ..Turn::default() }.into());
            folder.save(copy, &chat).unwrap();
        }
    };
    std::thread::scope(|scope| {
        ["a", "b"].into_iter().for_each(|name| _ = scope.spawn(move || write(name)))
    });
    let mut folder = Folder::new(home.path());
    for word in (0..25).flat_map(|number| [format!("a{number};"), format!("b{number};")]) {
        assert!(!folder.list(&word).is_empty(), "{word} was lost");
    }
}

#[test]
fn a_token_that_waits_for_its_text_leaves_the_next_drafts_to_be_settled() {
    let mut view = ReplyView::starting(&Answer::default());
    let draft = crate::engine::reply::Token { source: Source::Lookup, ..token("好") };
    let held = crate::engine::reply::Token { source: Source::Full, ..token("") };
    let events = [
        Event::Drafted(draft.clone()),
        Event::Drafted(draft.clone()),
        Event::Accepted,
        Event::Committed(held),
        Event::Committed(draft),
        Event::Rejected,
    ];
    events.into_iter().for_each(|event| view.apply(0.0, event));
    let rows: Vec<_> =
        view.rows.iter().map(|row| (row.token.source, row.index, row.fate)).collect();
    assert_eq!(
        rows,
        [
            (Source::Full, 0, Fate::Kept),
            (Source::Lookup, 1, Fate::Kept),
            (Source::Lookup, 2, Fate::Rejected)
        ]
    );
}

proptest! {
    #![proptest_config(seeded(200))]
    #[test]
    fn a_damaged_chat_opens_or_is_refused(edits in prop::collection::vec((any::<usize>(), b'+'..=b':'), 1..4)) {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, damage(&std::fs::read(fixture("chat-v2.jsonl")).unwrap(), &edits)).unwrap();
        match file::read(file.path()) {
            Ok(chat) => prop_assert_eq!(Conversation::new(CopyId::default(), None, chat).turns.len(), 2),
            Err(error) => prop_assert!(error.to_string().contains("this chat")),
        }
    }
}
