//! Reading a message while it is typed, and keeping the prompt cache's files.

use std::sync::Arc;
use std::time::Instant;

use super::App;
use crate::base::error::Result;
use crate::engine::prompt_cache::{CacheUse, PromptCache};
use crate::gui::reply::{Setup, Turn};
use crate::gui::state::{Activity, Typed};
use crate::gui::worker::{Finding, Task, Unsent};

impl App {
    /// Absent if there is nothing to read. A chat that is only being looked at must not keep the machine busy.
    fn typed(&self) -> Option<Typed> {
        let (state, open) = (&self.state, &self.state.chats.open);
        let (settings, options) = (&state.settings, state.reply_options());
        let is_wanted = settings.read_ahead && (open.turns.is_empty() || open.is_being_written);
        let has_its_model = state.model.is_some() && state.other_model_of(open).is_none();
        if !is_wanted || !has_its_model || open.recorded.is_some() {
            return None;
        }
        let message = settings.prompt.trim_start_matches(['\n', '\r']);
        Some(Typed {
            chat: open.copy,
            updated: open.updated,
            system: options.system(),
            thinking: options.thinking,
            attachments: settings.attachments.clone(),
            settled: message
                .trim_end_matches(|letter: char| letter.is_ascii_alphanumeric())
                .to_owned(),
        })
    }

    pub(super) fn read_ahead(&mut self) {
        let is_reading = self.state.activity == Activity::ReadingAhead;
        let Some(typed) = self.typed() else {
            if is_reading {
                self.worker.stop_job();
                self.state.read_ahead = None;
            }
            return;
        };
        let state = &mut self.state;
        let is_same_start = state.read_ahead.as_ref().is_some_and(|last| last.starts_like(&typed));
        let may_start = match state.activity {
            Activity::Idle => state.read_ahead.as_ref() != Some(&typed),
            // More words wait for the reading under way, which they only add to.
            Activity::ReadingAhead => !is_same_start,
            Activity::MakingHeads => !is_same_start && !typed.attachments.is_empty(),
            _ => false,
        };
        if may_start && !state.chats.all().any(|own| own.is_busy()) {
            self.start_with(self.state.options(), Task::ReadAhead(Box::new(self.unsent(&typed))));
            self.state.read_ahead = Some(typed);
        }
    }

    fn unsent(&self, typed: &Typed) -> Unsent {
        let open = &self.state.chats.open;
        let (attachments, prompt) = (typed.attachments.clone(), typed.settled.clone());
        let mut turns = open.saved_turns(open.turns.len());
        turns.push(Arc::new(Turn { attachments, prompt, answer: None }));
        let setup = Setup {
            system: typed.system.clone(),
            thinking: typed.thinking,
            date: open.info.began,
            first_turn: open.first_turn,
            ..Setup::default()
        };
        let settings = self.state.settings_for(open);
        let cache = CacheUse { chat: open.info.id, since: Instant::now() };
        Unsent { turns, setup, request: settings.request(1, settings.early_exit), cache }
    }

    /// Does `work` away from the window's thread, and then learns what the cache takes.
    pub(super) fn tend_prompt_cache(
        &mut self,
        work: impl FnOnce(&PromptCache) -> Result<()> + Send + 'static,
    ) {
        let (cache, same) = (Arc::clone(&self.prompt_cache), Arc::clone(&self.prompt_cache));
        self.errands
            .run(move || work(&cache), move |outcome| Finding::Cache(same.usage(), outcome.err()));
    }
}
