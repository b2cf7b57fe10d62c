//! Changes to what is on show, and to what the controls hold.

use super::App;
use crate::gui::action::{Edit, ViewAction};
use crate::gui::state::{Banner, Drawer, Field, Tab};

impl App {
    pub(super) fn edit(&mut self, edit: Edit) {
        let state = &mut self.state;
        match edit {
            Edit::Settings(settings) => {
                state.chats.open.is_being_written |= settings.prompt != state.settings.prompt;
                let has_new_limit = settings.cache_gigabytes != state.settings.cache_gigabytes;
                state.settings = *settings;
                if has_new_limit {
                    let limit = state.settings.cache_limit();
                    self.tend_prompt_cache(move |cache| cache.set_disk_limit(limit));
                }
            }
            Edit::ReplyOptions(options) => match &mut state.chats.open.info.options {
                Some(own) => (*own, state.chats.open.is_unsaved) = (options, true),
                None => state.settings.reply = options,
            },
            Edit::Wanted(options) => state.wanted = options,
            Edit::Context(tokens) => state.about.context = tokens,
            Edit::Text(field, text) => {
                if let Some(own) = state.text_mut(field) {
                    *own = text;
                }
            }
        }
    }

    pub(super) fn change_view(&mut self, action: ViewAction) {
        let state = &mut self.state;
        match action {
            ViewAction::GoTo(tab) => state.go_to(tab),
            ViewAction::ShowDrawer(page) => state.drawer = page,
            ViewAction::ToggleSettings => state.shows_settings ^= true,
            ViewAction::OpenDialog(dialog) => state.open_dialog(dialog),
            ViewAction::CloseDialog => (state.dialog, state.focus) = (None, Some(Field::Composer)),
            ViewAction::ShowError(error) => state.error = Some(error),
            ViewAction::CloseBanner(Banner::Error) => state.error = None,
            ViewAction::CloseBanner(Banner::SettingsProblem) => state.settings_problem = None,
            ViewAction::CloseBanner(Banner::Notice) => state.notice = None,
            ViewAction::CloseBanner(Banner::ModelNotes) => state.has_read_notes = true,
            ViewAction::Focus(field) => state.focus = Some(field),
            ViewAction::Focused(field) => _ = state.focus.take_if(|wanted| *wanted == field),
            ViewAction::Composing(is_composing) => state.is_composing = is_composing,
            ViewAction::Highlight(source) => state.highlight = source,
            ViewAction::Preview(is_on) => state.is_previewing = is_on,
            ViewAction::MovePin(step) => state.chats.open.move_pin(step),
            ViewAction::ChooseLayer(layer) => state.chats.open.inspection.layer = Some(layer),
            ViewAction::Scrolled { is_at_end } => {
                (state.chats.open.scroll_to, state.chats.open.is_at_end) = (None, is_at_end);
            }
        }
    }

    /// Brings up to date what follows from the clock and from the rest of the state.
    pub(super) fn prepare_frame(&mut self, now: f64) {
        let state = &mut self.state;
        state.is_previewing &= !state.settings.auto;
        state.preview_at(state.settings.accuracy);
        let open = &mut state.chats.open;
        open.turns.iter_mut().for_each(|turn| turn.advance_replay(now));
        let needs_token = state.tab == Tab::Layers || state.drawer == Some(Drawer::Inspector);
        let has_ended =
            open.inspected().is_some_and(|own| !own.is_running && !own.tokens().is_empty());
        if needs_token && has_ended {
            open.inspection.token.get_or_insert(0);
        }
    }
}
