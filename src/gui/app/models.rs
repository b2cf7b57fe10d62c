//! Loading a model, and finding and deleting others.

use std::path::PathBuf;

use super::App;
use crate::base::error::{Result, refuse};
use crate::base::hardware::describe_size;
use crate::base::watch::Watch;
use crate::gui::action::ModelAction;
use crate::gui::state::library::Search;
use crate::gui::state::{Dialog, Field, Load, QuickHeads};
use crate::gui::worker::model_list::Lister;
use crate::gui::worker::{Finding, Task};
use crate::hub::Location;
use crate::hub::search::PageQuery;
use crate::load::LoadOptions;
use crate::model::quantised_copy;

/// A model's name is saved, and the next launch may be from another folder.
pub fn absolute(mut options: LoadOptions) -> LoadOptions {
    if let Ok(Location::Path(path)) = options.location() {
        options.model = std::path::absolute(&path).unwrap_or(path).to_string_lossy().into();
    }
    options
}

impl App {
    /// A model in its own precision, on the machine's present settings.
    pub(super) fn options_for(&self, model: String) -> LoadOptions {
        let options =
            absolute(LoadOptions { model, heads: None, context: None, ..self.state.options() });
        LoadOptions { precision: self.state.settings.precision_of(&options.model), ..options }
    }

    pub(super) fn choose(&mut self, model: String) -> Result<()> {
        self.start_load(self.options_for(model), true)
    }

    /// Only another model is a choice for the open chat. New settings for the same one are not.
    pub(super) fn load(&mut self, options: LoadOptions) -> Result<()> {
        let options = absolute(options);
        let is_another = options.model != self.state.options().model;
        self.start_load(options, is_another)
    }

    pub(super) fn start_load(
        &mut self,
        options: LoadOptions,
        is_for_open_chat: bool,
    ) -> Result<()> {
        let state = &mut self.state;
        if !state.can_change_model() {
            refuse!(
                "the model is busy with a long job. Stop that first, and then choose the model."
            );
        }
        if options.model != state.settings.load.model {
            state.quick_heads = QuickHeads::Unasked;
        }
        let for_chat = is_for_open_chat.then_some(state.chats.open.copy);
        state.last_load = Some(Load { model: options.model.clone(), for_chat });
        (state.wanted, state.dialog, state.focus) = (options.clone(), None, Some(Field::Composer));
        self.start_with(options, Task::Load);
        Ok(())
    }

    /// A chat that waited for a model which did not come stops waiting, or it would ask for it for ever.
    pub(super) fn end_load(&mut self, has_failed: bool) {
        let state = &mut self.state;
        let Some(Load { model, for_chat }) = &mut state.last_load else { return };
        let is_loaded = state.model.as_ref().is_some_and(|own| own.options.model == *model);
        let for_chat = for_chat.take().filter(|_| is_loaded && !has_failed);
        for own in state.chats.all() {
            if for_chat == Some(own.copy) && !own.turns.is_empty() {
                (own.info.model, own.is_unsaved) = (Some(model.clone()), true);
            }
            own.waiting.take_if(|_| !is_loaded && own.info.model.as_ref() == Some(model));
        }
    }

    pub(super) fn update_listings(&mut self) {
        let (library, settings) = (&mut self.state.library, &self.state.settings);
        let Some(capacity) = library.capacity.filter(|_| library.is_stale && !library.is_listing)
        else {
            return;
        };
        (library.is_stale, library.is_listing) = (false, true);
        let (recent, chosen, hub) =
            (settings.recent_models.clone(), self.state.wanted.clone(), self.hub.clone());
        let list = move || Ok(Lister { chosen: &chosen, capacity, hub: &hub }.all(&recent));
        self.errands.run(list, |listings| Finding::Listed(listings.unwrap_or_default()));
    }

    pub(super) fn act_on_models(&mut self, action: ModelAction) {
        match action {
            ModelAction::Search(words) => {
                let next = Some(PageQuery::first(&words));
                self.state.library.search = Some(Search { words, next, ..Search::default() });
                self.fetch_next_page();
            }
            ModelAction::NextPage => self.fetch_next_page(),
            ModelAction::OpenRepo(repo) => self.open_repo(repo),
            ModelAction::Delete(path) => self.delete_model(path),
        }
    }

    fn fetch_next_page(&mut self) {
        let Some(search) = &mut self.state.library.search else { return };
        let Some(query) = search.next.take() else { return };
        (search.asked, search.problem) = (Some(query.clone()), None);
        let (hub, own) = (self.hub.clone(), query.clone());
        self.errands.run(
            move || hub.search(&own, &Watch::default()),
            |page| Finding::Searched(query, page),
        );
    }

    fn open_repo(&mut self, repo: String) {
        let Some(search) = &mut self.state.library.search else { return };
        if search.opened.take().is_some_and(|(own, _)| own == repo) {
            return;
        }
        search.opened = Some((repo.clone(), None));
        let (hub, own) = (self.hub.clone(), repo.clone());
        self.errands.run(
            move || hub.remote_files(&own, &Watch::default()),
            |files| Finding::RemoteFiles(repo, files),
        );
    }

    fn delete_model(&mut self, path: PathBuf) {
        self.state.open_dialog(Dialog::models(Vec::new()));
        let hub = self.hub.clone();
        let delete = move || {
            let freed = hub.delete_download(&path)?;
            if let Some(home) = &hub.cache_home {
                quantised_copy::remove_orphans(&home.join(quantised_copy::FOLDER));
            }
            Ok(format!("The model was deleted, which freed {}.", describe_size(freed)))
        };
        self.errands.run(delete, Finding::Done);
    }
}
