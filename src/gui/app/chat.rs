//! What can be done to a chat.

use super::App;
use crate::bench::recording::Recording;
use crate::engine::prompt_cache::ChatId;
use crate::gui::action::ChatAction;
use crate::gui::chat::{Command, Conversation, CopyId, Editing, Purpose, Speaker, TurnRequest};
use crate::gui::reply::{Chat, ChatInfo, Turn};
use crate::gui::state::{Activity, Field, Notice, Tab};

impl App {
    pub(super) fn act_on_chat(&mut self, action: ChatAction) {
        // A key in the same frame may have opened another chat since the button was drawn.
        if action.turn().is_some_and(|turn| turn >= self.state.chats.open.turns.len()) {
            return;
        }
        let open = &mut self.state.chats.open;
        match action {
            ChatAction::New => self.show_chat(Conversation::default()),
            ChatAction::Open(path) => self.open_chat(path),
            ChatAction::Rename { path, title } => self.rename_chat(path, title),
            ChatAction::Delete(path) => self.delete_chat(path),
            ChatAction::PlayRecorded => {
                let json = include_str!("../../../assets/recorded-run.json");
                if let Ok(recording) = serde_json::from_str::<Recording>(json) {
                    self.show_chat(Conversation::of_recording(recording));
                }
            }
            ChatAction::Send => self.send(),
            ChatAction::Stop => self.stop_reply(),
            ChatAction::Regenerate(turn) => {
                self.prepare_change("The reply was replaced.", turn, true);
                self.state.chats.open.ask(turn, Purpose::Answer, false);
            }
            ChatAction::Ask(TurnRequest { turn, purpose, may_drop_turns }) => {
                self.state.chats.open.ask(turn, purpose, may_drop_turns);
            }
            ChatAction::StartEdit(turn, speaker) => self.start_edit(turn, speaker),
            ChatAction::CancelEdit => open.editing = None,
            ChatAction::Detach(index) => {
                if let Some(editing) =
                    open.editing.as_mut().filter(|own| index < own.attachments.len())
                {
                    editing.attachments.remove(index);
                }
            }
            ChatAction::SaveEdit { resend } => self.save_edit(resend),
            ChatAction::Remove(turn, speaker) => {
                let news = if speaker == Speaker::User {
                    "The turn was deleted."
                } else {
                    "The reply was deleted."
                };
                self.prepare_change(news, turn, false);
                let open = &mut self.state.chats.open;
                let unanswered = open.turns[turn].saved.with_answer(None);
                open.replace(turn, (speaker == Speaker::Model).then_some(unanswered));
            }
            ChatAction::Undo => self.undo(),
            ChatAction::AdoptModel => {
                open.info.model =
                    self.state.model.as_ref().map(|model| model.options.model.clone());
                open.is_unsaved = true;
            }
            ChatAction::Inspect { turn, token } => open.inspect(turn, token),
            ChatAction::Play(turn, pace) => {
                open.turns[turn].play(pace);
                open.inspection.token = None;
            }
            ChatAction::CloseComparison(turn) => open.close_comparison(turn),
            ChatAction::FoldPrompt(turn) => open.turns[turn].is_prompt_unfolded ^= true,
            ChatAction::ShowThinking(turn, is_shown) => open.turns[turn].shows_thinking = is_shown,
        }
    }

    fn start_edit(&mut self, turn: usize, speaker: Speaker) {
        let open = &mut self.state.chats.open;
        let text = match speaker {
            Speaker::User => Some(&open.turns[turn].saved.prompt),
            Speaker::Model => open.turns[turn].reply.as_ref().map(|reply| &reply.text),
        };
        let attachments = open.turns[turn].saved.attachments.clone();
        open.editing = text.cloned().map(|text| Editing { turn, speaker, text, attachments });
        self.state.focus = Some(Field::Editor);
    }

    fn send(&mut self) {
        if !self.state.can_send() {
            return;
        }
        if self.state.chats.open.recorded.is_some() {
            self.show_chat(Conversation::default());
        }
        let (settings, open) = (&mut self.state.settings, &mut self.state.chats.open);
        let prompt =
            std::mem::take(&mut settings.prompt).trim_matches(['\n', '\r']).trim_end().to_owned();
        open.adopt_options(&settings.reply);
        open.add_turn(Turn {
            attachments: std::mem::take(&mut settings.attachments),
            prompt,
            answer: None,
        });
        (self.state.tab, self.state.focus, self.state.notice) =
            (Tab::Chat, Some(Field::Composer), None);
    }

    fn stop_reply(&mut self) {
        let open = &mut self.state.chats.open;
        open.waiting = None;
        open.turns.iter_mut().filter(|turn| turn.replay.is_some()).for_each(|turn| turn.play(None));
        self.state.focus = Some(Field::Composer);
        // The engine ends its own reply with figures, so it is worth waiting for.
        match self.state.activity {
            Activity::Replying if open.running.is_some() => self.worker.stop_job(),
            _ => self.interrupt(),
        }
    }

    /// Ends the open chat's work at once, so that its turns can be changed.
    pub(super) fn interrupt(&mut self) {
        let open = &mut self.state.chats.open;
        open.waiting = None;
        if open.running.is_some() {
            open.end(None);
            match self.state.activity {
                Activity::Serving => self.worker.abandon_served_reply(),
                _ => self.worker.stop_job(),
            }
        }
    }

    /// Makes sure that a change to a turn loses nothing. If it `branches`, the later turns go, and
    /// the chat as it stood is kept as another one.
    fn prepare_change(&mut self, news: &str, turn: usize, branches: bool) {
        self.interrupt();
        let open = &mut self.state.chats.open;
        let before = open.snapshot();
        if branches && turn + 1 < open.turns.len() {
            open.truncate(turn + 1);
            let title = format!("Earlier version of {}", before.title);
            self.state.notify("The chat as it stood is kept in the list, as an earlier version.");
            let (from, to) = (before.info.id, ChatId::default());
            let earlier = Chat { title, info: ChatInfo { id: to, ..before.info }, ..before };
            self.store.send(Command::Save(CopyId::default(), earlier));
            self.tend_prompt_cache(move |cache| cache.copy(from, to));
        } else if !branches || open.turns[turn].reply.is_some() {
            self.state.notice = Some(Notice { text: news.into(), undo: Some((open.copy, before)) });
        }
    }

    fn save_edit(&mut self, resend: bool) {
        let Some(Editing { turn, speaker, text, attachments }) =
            self.state.chats.open.editing.take()
        else {
            return;
        };
        self.prepare_change("The message was changed.", turn, resend);
        let open = &mut self.state.chats.open;
        let mut changed = Turn::clone(&open.turns[turn].saved);
        match speaker {
            Speaker::User => (changed.prompt, changed.attachments) = (text, attachments),
            Speaker::Model => changed.answer = changed.answer.map(|answer| answer.rewritten(text)),
        }
        changed.answer.take_if(|_| resend);
        open.replace(turn, Some(changed));
        if resend {
            open.ask(turn, Purpose::Answer, false);
        }
        self.state.focus = Some(Field::Composer);
    }

    fn undo(&mut self) {
        let undo = self.state.notice.take().and_then(|notice| notice.undo);
        if let Some((copy, chat)) = undo.filter(|(copy, _)| *copy == self.state.chats.open.copy) {
            self.interrupt();
            let open = &mut self.state.chats.open;
            let (title, info) = (std::mem::take(&mut open.title), open.info.clone());
            *open = Conversation::new(copy, open.path.take(), Chat { title, info, ..chat });
            open.touch();
        }
    }
}
