//! The thread that reads and writes chats and settings, so that the window never waits for the disk.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;

use super::file::Header;
use super::folder::{CopyId, Folder, Saved, Summary};
use crate::base::error::{Error, Result, refuse};
use crate::base::output::write_atomically;
use crate::engine::prompt_cache::PromptCache;
use crate::gui::reply::Chat;
use crate::gui::settings::{self, Settings};

/// They are carried out in order, so a chat that is opened again holds all that was saved of it.
pub enum Command {
    List {
        query: String,
    },
    Open(PathBuf),
    /// Reads a chat again if something else has changed its file.
    Refresh(CopyId),
    Save(CopyId, Chat),
    Rename {
        path: PathBuf,
        title: String,
    },
    Delete(PathBuf),
    Export {
        path: PathBuf,
        to: PathBuf,
    },
    SaveSettings(Box<Settings>),
}

pub enum News {
    Nothing,
    Deleted,
    Listed(Vec<Summary>),
    /// `replaces` is the copy that was refreshed.
    Opened {
        path: PathBuf,
        copy: CopyId,
        chat: Chat,
        replaces: Option<CopyId>,
    },
    Saved(CopyId, Saved),
    NotSaved(CopyId, Error),
    /// Sent once for a run of failures.
    SettingsNotSaved(Error),
    Exported(PathBuf),
    Failed(Error),
}

pub struct Store {
    commands: Option<Sender<Command>>,
    news: Receiver<News>,
    thread: Option<JoinHandle<()>>,
    unanswered: usize,
}

/// What the thread owns.
struct Files {
    home: PathBuf,
    folder: Folder,
    prompt_cache: Arc<PromptCache>,
    /// At the last try to save the settings.
    has_failed: bool,
}

impl Store {
    pub fn spawn(
        home: Option<&Path>,
        prompt_cache: Arc<PromptCache>,
        window: egui::Context,
    ) -> Self {
        let ((commands, queue), (reporter, news)) = (mpsc::channel(), mpsc::channel());
        let home = home.map(Path::to_owned);
        let thread = std::thread::spawn(move || {
            let mut files = home.map(|home| Files {
                folder: Folder::new(&home),
                home,
                prompt_cache,
                has_failed: false,
            });
            for command in queue {
                reporter.send(carry_out(files.as_mut(), command).unwrap_or_else(News::Failed)).ok();
                window.request_repaint();
            }
        });
        Self { commands: Some(commands), news, thread: Some(thread), unanswered: 0 }
    }

    pub fn send(&mut self, command: Command) {
        if self.commands.as_ref().is_some_and(|commands| commands.send(command).is_ok()) {
            self.unanswered += 1;
        }
    }

    pub fn news(&mut self) -> Vec<News> {
        let news: Vec<News> = self.news.try_iter().collect();
        self.unanswered -= news.len();
        news
    }

    pub fn is_idle(&self) -> bool {
        self.unanswered == 0
    }
}

/// Waits for the last saves.
impl Drop for Store {
    fn drop(&mut self) {
        self.commands = None;
        if let Some(thread) = self.thread.take() {
            thread.join().ok();
        }
    }
}

/// On a full disk, the prompt cache gives way to what cannot be made again.
fn making_room<T>(prompt_cache: &PromptCache, mut save: impl FnMut() -> Result<T>) -> Result<T> {
    use std::io::ErrorKind::{QuotaExceeded, StorageFull};
    match save() {
        Err(Error::Io { source, .. }) if matches!(source.kind(), StorageFull | QuotaExceeded) => {
            prompt_cache.clear().ok();
            save()
        }
        outcome => outcome,
    }
}

fn carry_out(files: Option<&mut Files>, command: Command) -> Result<News> {
    let Some(Files { home, folder, prompt_cache, has_failed }) = files else {
        refuse!("there is no home folder to keep chats and settings in. Set DSSD_HOME to one.");
    };
    let open = |folder: &mut Folder, path: PathBuf, replaces| {
        folder.open(&path).map(|(copy, chat)| News::Opened { path, copy, chat, replaces })
    };
    match command {
        Command::List { query } => Ok(News::Listed(folder.list(&query))),
        Command::Open(path) => open(folder, path, None),
        Command::Refresh(copy) => match folder.changed(copy) {
            Some(path) => open(folder, path, Some(copy)),
            None => Ok(News::Nothing),
        },
        Command::Save(copy, chat) => {
            Ok(match making_room(prompt_cache, || folder.save(copy, &chat)) {
                Ok(saved) => News::Saved(copy, saved),
                Err(error) => News::NotSaved(copy, error),
            })
        }
        Command::Rename { path, title } => {
            let (copy, chat) = folder.open(&path)?;
            Ok(News::Saved(copy, folder.save(copy, &Chat { title, ..chat })?))
        }
        Command::SaveSettings(settings) => {
            let failure = making_room(prompt_cache, || settings::file::save(home, &settings)).err();
            let had_failed = std::mem::replace(has_failed, failure.is_some());
            Ok(failure.filter(|_| !had_failed).map_or(News::Nothing, News::SettingsNotSaved))
        }
        Command::Delete(path) => {
            // The cache goes first, since nothing else would lead to it after a crash.
            if let Ok(header) = Header::read(&path) {
                prompt_cache.delete(header.info.id)?;
            }
            folder.delete(&path).map(|()| News::Deleted)
        }
        Command::Export { path, to } => {
            write_atomically(&to, folder.open(&path)?.1.to_markdown().as_bytes())?;
            Ok(News::Exported(to))
        }
    }
}

#[test]
fn a_full_disk_empties_the_prompt_cache_before_it_costs_a_chat() {
    let folder = tempfile::tempdir().unwrap();
    let (cache, state) =
        (PromptCache::new(Some(folder.path().into()), u64::MAX), folder.path().join("0.state"));
    std::fs::write(&state, "a state").unwrap();
    let save_unless = |kind: std::io::ErrorKind| {
        let failure = || Error::Io { action: "write", path: "chat".into(), source: kind.into() };
        making_room(&cache, || if state.exists() { Err(failure()) } else { Ok(()) })
    };
    assert!(save_unless(std::io::ErrorKind::PermissionDenied).is_err());
    assert!(save_unless(std::io::ErrorKind::StorageFull).is_ok());
}
