//! `dssd --time-frames`: how long a frame takes to lay out while a reply streams into a long chat.

use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use egui::{Pos2, RawInput, Rect, vec2};
use serde_json::{Value, json};

use crate::base::error::{Result, refuse};
use crate::decode::Source;
use crate::engine::reply::Event;
use crate::engine::request::Request;
use crate::gui::app::App;
use crate::gui::chat::folder::Folder;
use crate::gui::chat::{Conversation, CopyId};
use crate::gui::reply::{Pane, ReplyUpdate, Run};
use crate::gui::sample_chat::{answer, sample_chat, tokens};
use crate::gui::settings::Settings;
use crate::gui::state::Drawer;
use crate::hub::Hub;
use crate::serve::timing::percentile;

const CHATS: usize = 1000;
const TURNS: usize = 200;
const STREAMED_TOKENS: usize = 2000;

/// Fills `home` with sample chats, which stay there so that a real window can be timed on them.
pub fn time_frames(home: &Path) -> Result<Value> {
    if home.exists() {
        refuse!("{} exists. Name a new folder for the sample chats.", home.display());
    }
    let mut folder = Folder::new(home);
    for _ in 0..CHATS {
        folder.save(CopyId::default(), &sample_chat(4))?;
    }
    let path = folder.save(CopyId::default(), &sample_chat(TURNS))?.summary.path;
    let start = Instant::now();
    let (copy, chat) = folder.open(&path)?;
    drop(Conversation::new(copy, None, chat));
    let opening = 1e3 * start.elapsed().as_secs_f64();
    Ok(json!({
        "opening_milliseconds": opening,
        "text": stream(home, false, None),
        "tokens": stream(home, true, None),
        "text_with_timeline": stream(home, false, Some(Drawer::Timeline)),
    }))
}

/// Each frame takes one event of a draft or one token, and includes the hand-over for saving.
fn stream(home: &Path, shows_tokens: bool, drawer: Option<Drawer>) -> Value {
    let (context, mut hub) = (egui::Context::default(), Hub::from_env());
    hub.data_home = Some(home.into());
    let mut app = App::new(&context, Settings { shows_tokens, ..Settings::default() }, hub);
    let mut conversation = Conversation::new(CopyId::default(), None, sample_chat(TURNS));
    conversation.add_prompt("Say that again, at length.".into());
    conversation.begin();
    let run = Arc::new(Run { prompt: Default::default(), request: Request::greedy(1, None) });
    let (pane, answer) = (Pane::Reply, Box::new(answer(Vec::new())));
    conversation.hear(ReplyUpdate::Started { pane, answer, run });
    app.show_chat(conversation);
    app.state.drawer = drawer;

    let events = tokens().take(STREAMED_TOKENS).flat_map(|token| match token.source {
        Source::Full => vec![vec![Event::Committed(token)]],
        _ => vec![
            vec![Event::Drafted(token.clone())],
            vec![Event::Accepted, Event::Committed(token)],
        ],
    });
    let screen_rect = Some(Rect::from_min_size(Pos2::ZERO, vec2(1600.0, 1000.0)));
    let mut milliseconds = Vec::new();
    for frame in events {
        let start = Instant::now();
        for event in frame {
            app.state.chats.open.hear(ReplyUpdate::Event { pane, seconds: 0.0, event });
        }
        app.exchange();
        let mut output =
            context.run_ui(RawInput { screen_rect, ..RawInput::default() }, |ui| app.draw(ui));
        milliseconds.push(1e3 * start.elapsed().as_secs_f64());
        output.textures_delta.clear();
    }
    let at = |percent| percentile(milliseconds.clone(), percent);
    json!({"median_milliseconds": at(50.0), "p99_milliseconds": at(99.0), "most_milliseconds": at(100.0)})
}
