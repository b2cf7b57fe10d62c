//! Work on exit heads that starts by itself while the model is idle, and gives way to the user.

use super::App;
use crate::gui::chat::Conversation;
use crate::gui::settings::Method;
use crate::gui::state::{Activity, Drawer, QuickHeads};
use crate::gui::worker::Task;
use crate::sample::Sampler;

impl App {
    pub fn start_work_on_heads(&mut self) {
        let state = &mut self.state;
        let Some(lacks_heads) = state.model.as_ref().map(|model| model.lacks_quick_heads) else {
            return;
        };
        let is_inspecting = state.drawer == Some(Drawer::Inspector);
        if state.settings.wants_heads()
            || is_inspecting && state.quick_heads != QuickHeads::Declined
        {
            state.quick_heads = QuickHeads::Wanted;
        }
        if state.activity != Activity::Idle
            || state.chats.all().any(|own| Conversation::is_busy(own))
        {
            return;
        }
        let task = match lacks_heads {
            true => (state.quick_heads == QuickHeads::Wanted).then_some(Task::MakeQuickHeads),
            false => self.preview_task(),
        };
        if let Some(task) = task {
            self.start_with(self.state.options(), task);
        }
    }

    fn preview_task(&self) -> Option<Task> {
        let (state, open) = (&self.state, &self.state.chats.open);
        if !state.is_previewing || state.preview_obstacle().is_some() {
            return None;
        }
        let index = open.last_answered()?;
        let turn = &open.turns[index];
        let reply = turn.own().filter(|reply| reply.preview.is_none())?;
        Some(Task::Preview {
            chat: open.info.id,
            turns: open.saved_turns(index + 1),
            answer: Box::new(reply.answer.clone()),
            sampler: turn.run.as_ref().map_or(Sampler::GREEDY, |run| run.request.sampler),
        })
    }

    /// Work that was cancelled or has failed must not start again until the user asks for it.
    pub(super) fn give_up(&mut self, activity: Activity) {
        if activity == Activity::MakingHeads {
            self.state.quick_heads = QuickHeads::Declined;
            self.state.settings.set_method(Method::Fastest);
        }
        if matches!(activity, Activity::MakingHeads | Activity::Previewing) {
            self.state.is_previewing = false;
        }
    }
}
