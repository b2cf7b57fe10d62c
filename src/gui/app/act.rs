//! Carrying out what the views ask for.

use std::path::PathBuf;
use std::time::Duration;

use super::App;
use crate::base::error::Result;
use crate::bench::sweep::Sweep;
use crate::engine::prompt_cache::PromptCache;
use crate::gui::action::Action;
use crate::gui::files::Browse;
use crate::gui::settings::Settings;
use crate::gui::state::{Activity, Dialog, Tab};
use crate::gui::worker::{Finding, Task, Update};
use crate::load::LoadOptions;

impl App {
    pub fn act(&mut self, action: Action) {
        if let Err(error) = self.try_to(action) {
            self.state.error = Some(error);
        }
    }

    fn try_to(&mut self, action: Action) -> Result<()> {
        let state = &mut self.state;
        let settings = &state.settings;
        let task = match action {
            Action::Edit(edit) => {
                self.edit(edit);
                return Ok(());
            }
            Action::View(action) => {
                self.change_view(action);
                return Ok(());
            }
            Action::Chat(action) => {
                self.act_on_chat(action);
                return Ok(());
            }
            Action::Model(action) => {
                self.act_on_models(action);
                return Ok(());
            }
            Action::Choose(model) => return self.choose(model),
            Action::ClearPromptCache => {
                self.tend_prompt_cache(PromptCache::clear);
                return Ok(());
            }
            Action::Load(options) => return self.load(options),
            Action::UseHeads(id) => Task::UseHeads(id),
            Action::Describe(Some(model)) => {
                let options = self.options_for(model);
                self.state.error = None;
                self.start_with(options, Task::Describe);
                return Ok(());
            }
            Action::OpenRun(path) => {
                state.benchmark.show(Sweep::open(&path)?);
                (state.tab, state.error) = (Tab::Benchmark, None);
                return Ok(());
            }
            Action::Stop => {
                self.worker.stop_job();
                return Ok(());
            }
            Action::Browse(browse) => {
                self.picker.open(browse);
                return Ok(());
            }
            Action::UseFile(purpose, path) => return self.use_file(purpose, path),
            Action::Export(what, path) if path.exists() => {
                state.open_dialog(Dialog::Replace { what, path });
                return Ok(());
            }
            Action::Export(what, path) | Action::Replace(what, path) => {
                return self.export(what, path);
            }
            Action::Read(wanted) => {
                let conversation = &state.chats.open;
                let Some((turn, reply)) =
                    conversation.inspected_turn().zip(conversation.inspected())
                else {
                    return Ok(());
                };
                let answer = Box::new(reply.answer.clone());
                Task::Read {
                    chat: conversation.info.id,
                    turns: conversation.saved_turns(turn + 1),
                    answer,
                    wanted,
                }
            }
            Action::Describe(None) => Task::Describe,
            Action::FetchDraftModel => Task::FetchDraftModel,
            Action::Benchmark => {
                let reply = state.reply_options().clone();
                Task::Benchmark(Box::new(Settings { reply, ..settings.clone() }.benchmark()))
            }
            Action::Train => Task::Train(Duration::from_secs_f32(
                60.0 * settings.training_minutes.clamp(0.001, 1e4),
            )),
            Action::Shortlist => Task::Shortlist,
            Action::Serve => Task::Serve(
                settings.port,
                state.settings_for(&state.chats.open).server(state.serve.tuned.as_deref()),
            ),
            Action::Tune => {
                Task::Tune(settings.goal(), state.settings_for(&state.chats.open).drafting())
            }
        };
        self.start_with(self.state.options(), task);
        Ok(())
    }

    pub fn start_with(&mut self, options: LoadOptions, task: Task) {
        self.state.begin(&task);
        self.worker.start(options, task);
    }

    pub fn hear(&mut self, update: Update) {
        let activity = self.state.activity;
        match &update {
            Update::Model(Some(model)) => self.state.settings.remember(model),
            Update::Ended(Err(_)) => self.give_up(activity),
            Update::Crashed => return self.recover(activity),
            _ => {}
        }
        let has_ended = matches!(update, Update::Ended(_));
        let has_failed = matches!(update, Update::Ended(Err(_)));
        self.state.apply(update);
        if has_ended {
            self.tend_prompt_cache(PromptCache::flush);
        }
        if has_ended && activity == Activity::Loading {
            self.end_load(has_failed);
        }
    }

    pub(super) fn hear_finding(&mut self, finding: Finding) {
        let state = &mut self.state;
        match finding {
            Finding::Attached(path, document) => self.add_attachment(&path, document),
            Finding::Counted(documents) => self.take_counts(&documents),
            Finding::Cache(usage, problem) => {
                (state.cache_usage, state.cache_problem) = (usage, problem)
            }
            Finding::Listed(listings) => {
                (state.library.listings, state.library.is_listing) = (listings, false)
            }
            Finding::Searched(query, page) => {
                if let Some(search) = &mut state.library.search {
                    search.hear_page(query, page);
                }
            }
            Finding::RemoteFiles(repo, files) => {
                if let Some(search) = &mut state.library.search {
                    search.hear_files(&repo, files);
                }
            }
            Finding::Done(outcome) => {
                state.library.is_stale = true;
                match outcome {
                    Ok(news) => state.notify(news),
                    Err(error) => state.error = Some(error),
                }
            }
        }
    }

    /// A crash in loading would only happen again, so that is left to the user.
    fn recover(&mut self, interrupted: Activity) {
        self.give_up(interrupted);
        self.state.apply(Update::Crashed);
        let news = "The engine stopped, which is a bug in dssd. Your chats are safe.";
        if interrupted == Activity::Loading {
            return self.state.notify(news);
        }
        self.act(Action::Load(self.state.settings.load.clone()));
        self.state.notify(format!("{news} It has been restarted."));
    }

    fn use_file(&mut self, purpose: Browse, path: PathBuf) -> Result<()> {
        let name = path.to_string_lossy().into_owned();
        match purpose {
            Browse::ModelFile | Browse::ModelFolder => self.try_to(Action::Choose(name)),
            Browse::SavedRun => self.try_to(Action::OpenRun(path)),
            Browse::Prompts => {
                self.state.settings.benchmark_prompts = name;
                Ok(())
            }
            Browse::Document => {
                self.attach(path);
                Ok(())
            }
            // The system's dialog has asked about the file that it named, and about no other.
            Browse::Export(what, _) => match what.complete(&path) {
                same if same == path => self.export(what, path),
                other => self.try_to(Action::Export(what, other)),
            },
        }
    }
}
