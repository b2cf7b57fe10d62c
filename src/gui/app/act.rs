//! Carrying out what the views ask for.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::App;
use crate::base::error::{Result, refuse};
use crate::base::files::{MIB, read_text};
use crate::bench::sweep::Sweep;
use crate::gui::action::Action;
use crate::gui::chat::Command;
use crate::gui::files::{Browse, Export};
use crate::gui::state::{Activity, Dialog, Field, QuickHeads, Tab};
use crate::gui::worker::{Task, Update};
use crate::hub::Location;
use crate::load::LoadOptions;
use crate::report::export::export;
use crate::text::prompts::PROMPT_LIMIT;

impl App {
    pub fn act(&mut self, action: Action) {
        if let Err(error) = self.try_to(action) {
            self.state.error = Some(error);
        }
    }

    fn try_to(&mut self, action: Action) -> Result<()> {
        let state = &mut self.state;
        let settings = &state.settings;
        let on_this_machine =
            |model| LoadOptions { model, heads: None, context: None, ..state.options() };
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
            Action::Choose(model) => {
                let options = on_this_machine(model);
                return self.load(options);
            }
            Action::Load(options) => return self.load(options),
            Action::UseHeads(id) => Task::UseHeads(id),
            Action::Describe(Some(model)) => {
                let options = on_this_machine(model);
                state.error = None;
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
                Task::Read { turns: conversation.saved_turns(turn + 1), answer, wanted }
            }
            Action::Describe(None) => Task::Describe,
            Action::FetchDraftModel => Task::FetchDraftModel,
            Action::Benchmark => Task::Benchmark(Box::new(settings.benchmark())),
            Action::Train => Task::Train(Duration::from_secs_f32(
                60.0 * settings.training_minutes.clamp(0.001, 1e4),
            )),
            Action::Shortlist => Task::Shortlist,
            Action::Serve => Task::Serve(
                settings.port,
                settings.usable_with(state.model.as_ref()).server(state.serve.tuned.as_deref()),
            ),
            Action::Tune => {
                Task::Tune(settings.goal(), settings.usable_with(state.model.as_ref()).drafting())
            }
        };
        self.start_with(self.state.options(), task);
        Ok(())
    }

    pub fn start_with(&mut self, options: LoadOptions, task: Task) {
        self.state.begin(&task);
        self.worker.start(options, task);
    }

    fn load(&mut self, mut options: LoadOptions) -> Result<()> {
        let state = &mut self.state;
        if !state.can_change_model() {
            refuse!(
                "the model is busy with a long job. Stop that first, and then choose the model."
            );
        }
        // The name is saved, and the next launch may be from another folder.
        if let Ok(Location::Path(path)) = options.location() {
            options.model = std::path::absolute(&path).unwrap_or(path).to_string_lossy().into();
        }
        if options.model != state.settings.load.model {
            state.quick_heads = QuickHeads::Unasked;
        }
        (state.wanted, state.dialog, state.focus) = (options.clone(), None, Some(Field::Composer));
        self.start_with(options, Task::Load);
        Ok(())
    }

    pub fn hear(&mut self, update: Update) {
        let activity = self.state.activity;
        match &update {
            Update::Model(Some(model)) => self.state.settings.remember(model),
            Update::Ended(Err(_)) => self.give_up(activity),
            Update::Crashed => return self.recover(activity),
            _ => {}
        }
        self.state.apply(update);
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
            Browse::Document => self.attach(&path),
            // The system's dialog has asked about the file that it named, and about no other.
            Browse::Export(what, _) => match what.complete(&path) {
                same if same == path => self.export(what, path),
                other => self.try_to(Action::Export(what, other)),
            },
        }
    }

    fn attach(&mut self, path: &Path) -> Result<()> {
        let text = read_text(path, PROMPT_LIMIT as u64)?.replace("\r\n", "\n");
        let prompt = &mut self.state.settings.prompt;
        if prompt.len() + text.len() > PROMPT_LIMIT {
            refuse!(
                "the message would be over the limit of {} MiB. Shorten it.",
                PROMPT_LIMIT as u64 / MIB
            );
        }
        if !prompt.is_empty() {
            prompt.push_str("\n\n");
        }
        prompt.push_str(&text);
        (self.state.tab, self.state.focus) = (Tab::Chat, Some(Field::Composer));
        Ok(())
    }

    fn export(&mut self, what: Export, to: PathBuf) -> Result<()> {
        self.state.dialog = None;
        match (what, &self.state.benchmark.sweep) {
            (Export::Chat(path), _) => self.store.send(Command::Export { path, to }),
            (Export::Run(_), Some(sweep)) => {
                export(sweep, &to)?;
                self.state.notify(format!("Exported to {}", to.display()));
            }
            (Export::Run(_), None) => {}
        }
        Ok(())
    }
}
