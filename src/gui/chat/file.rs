//! A chat as JSON Lines: a header, and then a line for each turn.
//!
//! So listing a chat reads one line, and saving a growing reply encodes one line again.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::error::{Error, IoContext, Result};
use crate::base::files::{MIB, read_text};
use crate::base::output::write_privately;
use crate::engine::prompt_cache::ChatId;
use crate::gui::reply::{Chat, ChatInfo, Turn};
use crate::weights::settings::MOST_LAYERS;

/// Version 2 adds [`ChatInfo`], attachments and precisions.
const VERSION: u64 = 2;
const FILE_LIMIT: u64 = 512 * MIB;
const HEADER_LIMIT: u64 = 64 * MIB;

#[derive(Serialize, Deserialize)]
pub struct Header {
    version: u64,
    pub title: String,
    pub updated: i64,
    first_turn: usize,
    /// So that a file which was cut between two lines is known to be damaged.
    turns: usize,
    #[serde(flatten)]
    pub info: ChatInfo,
}

fn damaged(path: &Path, problem: impl std::fmt::Display) -> Error {
    let advice = "The file has been left as it is. Repair it, or delete the chat.";
    Error::file(path, format!("this chat is damaged ({problem}). {advice}"))
}

impl Header {
    pub fn read(path: &Path) -> Result<Self> {
        let mut line = String::new();
        let file = File::open(path).reading(path)?;
        BufReader::new(file.take(HEADER_LIMIT)).read_line(&mut line).reading(path)?;
        Self::parse(line.trim_start_matches('\u{feff}'), path)
    }

    fn parse(line: &str, path: &Path) -> Result<Self> {
        let json: serde_json::Value =
            serde_json::from_str(line).map_err(|error| damaged(path, error))?;
        if let Some(version) = json["version"].as_u64().filter(|&version| version > VERSION) {
            return Err(Error::Newer { path: path.into(), what: "chat", version, newest: VERSION });
        }
        let mut header: Self =
            serde_json::from_value(json).map_err(|error| damaged(path, error))?;
        if header.version == 1 {
            let name = path.file_name().unwrap_or_default().as_encoded_bytes();
            header.info.id = ChatId(crc32fast::hash(name).into());
        }
        Ok(header)
    }
}

pub fn read(path: &Path) -> Result<Chat> {
    let text = read_text(path, FILE_LIMIT)?;
    let mut lines = text.lines().filter(|line| !line.trim().is_empty());
    let header = Header::parse(lines.next().unwrap_or_default(), path)?;
    let mut turns = Vec::new();
    for (number, line) in (1..).zip(lines) {
        let turn: Turn = serde_json::from_str(line)
            .map_err(|error| damaged(path, format!("turn {number}: {error}")))?;
        let mut authors = turn.answer.iter().map(|answer| &answer.author);
        if authors.any(|own| own.layers.max(own.head_depths.len()) > MOST_LAYERS) {
            return Err(damaged(path, format!("turn {number} names an impossible model")));
        }
        turns.push(Arc::new(turn));
    }
    if turns.len() != header.turns {
        return Err(damaged(path, format!("it has {} of {} turns", turns.len(), header.turns)));
    }
    let first_turn = header.first_turn.min(turns.len());
    Ok(Chat { title: header.title, updated: header.updated, first_turn, info: header.info, turns })
}

/// Remembers the lines that it wrote last, for the turns that have not changed since.
#[derive(Default)]
pub struct Writer {
    lines: Vec<(Arc<Turn>, Vec<u8>)>,
}

impl Writer {
    pub fn write(&mut self, path: &Path, chat: &Chat) -> Result<()> {
        let pairs = self.lines.iter().zip(&chat.turns);
        let unchanged = pairs.take_while(|((old, _), new)| Arc::ptr_eq(old, new)).count();
        self.lines.truncate(unchanged);
        let header = Header {
            version: VERSION,
            title: chat.title.clone(),
            updated: chat.updated,
            first_turn: chat.first_turn,
            turns: chat.turns.len(),
            info: chat.info.clone(),
        };
        write_privately(path, |file| {
            for turn in &chat.turns[unchanged..] {
                self.lines.push((Arc::clone(turn), serde_json::to_vec(&**turn)?));
            }
            let mut out = BufWriter::new(file);
            let header = serde_json::to_vec(&header)?;
            for line in [&header].into_iter().chain(self.lines.iter().map(|(_, line)| line)) {
                out.write_all(line)?;
                out.write_all(b"\n")?;
            }
            out.flush()
        })
    }
}
