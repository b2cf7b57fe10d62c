//! Keeping the settings, the open chats and their list in step with their files.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::App;
use crate::gui::chat::{Command, Conversation, News, Summary};
use crate::gui::state::{Field, Tab};

/// While a reply grows. A crash loses no more of it than this.
const SAVE_EVERY: Duration = Duration::from_secs(1);

impl App {
    /// With `all`, a running reply does not wait for its turn.
    pub fn save_chats(&mut self, all: bool) {
        let is_due = all || self.store.is_idle() && self.last_save.elapsed() >= SAVE_EVERY;
        let chats = &mut self.state.chats;
        for own in chats.all().filter(|own| own.recorded.is_none()) {
            own.is_unsaved |= all && own.has_failed_to_save;
            if own.is_unsaved && (is_due || own.running.is_none()) {
                self.store.send(Command::Save(own.copy, own.snapshot()));
                (own.is_unsaved, self.last_save) = (false, Instant::now());
            }
        }
        chats.others.retain(|own| own.is_busy() || own.has_failed_to_save);
    }

    /// Absent if they have not changed.
    pub fn time_until_settings_are_saved(&self) -> Option<Duration> {
        let have_changed = self.saved_settings.as_ref() != Some(&self.state.settings);
        have_changed.then(|| SAVE_EVERY.saturating_sub(self.settings_saved_at.elapsed()))
    }

    /// With `is_last`, they are also saved if the last try failed.
    pub fn save_settings(&mut self, is_last: bool) {
        if is_last || self.time_until_settings_are_saved().is_some_and(|time| time.is_zero()) {
            self.store.send(Command::SaveSettings(Box::new(self.state.settings.clone())));
            self.saved_settings = Some(self.state.settings.clone());
            self.settings_saved_at = Instant::now();
        }
    }

    /// Waiting for the store keeps searches from piling up behind fast typing.
    pub fn update_chat_list(&mut self) {
        let chats = &mut self.state.chats;
        if chats.listed.as_ref() != Some(&chats.query) && self.store.is_idle() {
            chats.listed = Some(chats.query.clone());
            self.store.send(Command::List { query: chats.query.clone() });
        }
    }

    /// Another window may have written while this one was in the background.
    pub fn refresh_chats(&mut self) {
        self.save_chats(true);
        self.state.chats.listed = None;
        self.store.send(Command::Refresh(self.state.chats.open.copy));
    }

    pub fn hear_store(&mut self, news: News) {
        let chats = &mut self.state.chats;
        match news {
            News::Nothing => {}
            News::Deleted => self.tend_prompt_cache(|_| Ok(())),
            News::Listed(list) => chats.list = list,
            News::Opened { path, copy, chat, replaces: None } => {
                self.show_chat(Conversation::new(copy, Some(path), chat));
            }
            News::Opened { path, copy, chat, replaces: Some(old) } => {
                let open = &mut chats.open;
                let is_untouched = !open.is_busy()
                    && !open.is_unsaved
                    && !open.has_failed_to_save
                    && open.editing.is_none();
                if open.copy == old && is_untouched {
                    *open = Conversation::new(copy, Some(path), chat);
                    open.adopt_options(&self.state.settings.reply);
                }
            }
            News::Saved(copy, saved) => {
                for own in chats.all().filter(|own| own.copy == copy) {
                    own.path = Some(saved.summary.path.clone());
                    own.has_failed_to_save = false;
                }
                self.list_chat(saved.summary);
                if saved.has_moved {
                    self.state.chats.listed = None;
                    self.state.notify(
                        "This chat's file was changed elsewhere, so it was left alone, and what you \
                         see here is saved as a new chat.",
                    );
                }
            }
            News::NotSaved(copy, error) => {
                chats
                    .all()
                    .filter(|own| own.copy == copy)
                    .for_each(|own| own.has_failed_to_save = true);
                self.state.error = Some(error);
            }
            News::SettingsNotSaved(error) => self.state.settings_problem = Some(error),
            News::Exported(path) => self.state.notify(format!("Exported to {}", path.display())),
            News::Failed(error) => self.state.error = Some(error),
        }
    }

    fn list_chat(&mut self, summary: Summary) {
        let chats = &mut self.state.chats;
        let listed = chats.list.iter().position(|other| other.path == summary.path);
        if listed.map(|index| chats.list.remove(index)).is_some() || chats.query.is_empty() {
            let place = chats.list.partition_point(|other| other.updated > summary.updated);
            chats.list.insert(place, summary);
        }
    }

    /// The chat that was open goes on in the background if it has work under way.
    pub fn show_chat(&mut self, mut conversation: Conversation) {
        let state = &mut self.state;
        if !conversation.turns.is_empty() {
            conversation.adopt_options(&state.settings.reply);
        }
        state.chats.others.push(std::mem::replace(&mut state.chats.open, conversation));
        state.notice.take_if(|notice| notice.undo.is_some());
        (state.tab, state.focus) = (Tab::Chat, Some(Field::Composer));
        self.save_chats(true);
    }

    pub(super) fn open_chat(&mut self, path: PathBuf) {
        let chats = &mut self.state.chats;
        let is_it = |own: &Conversation| own.path.as_ref() == Some(&path);
        if let Some(index) = chats.others.iter().position(is_it) {
            let conversation = chats.others.remove(index);
            self.show_chat(conversation);
        } else if is_it(&chats.open) {
            self.state.tab = Tab::Chat;
        } else {
            self.state.error = None;
            self.store.send(Command::Open(path));
        }
    }

    pub(super) fn rename_chat(&mut self, path: PathBuf, title: String) {
        self.state.dialog = None;
        match self.state.chats.all().find(|own| own.path.as_ref() == Some(&path)) {
            Some(own) => (own.title, own.is_unsaved) = (title, true),
            None => self.store.send(Command::Rename { path, title }),
        }
    }

    pub(super) fn delete_chat(&mut self, path: PathBuf) {
        let is_it = |own: &Conversation| own.path.as_ref() == Some(&path);
        if self.state.chats.all().any(|own| is_it(own)) {
            self.open_chat(path.clone());
            self.interrupt();
            (self.state.chats.open, self.state.notice) = Default::default();
        }
        (self.state.dialog, self.state.chats.listed) = (None, None);
        self.store.send(Command::Delete(path));
    }
}
