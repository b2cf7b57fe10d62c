//! What the views can ask for, and what then happens.

use std::ops::Range;
use std::path::PathBuf;

use super::App;
use super::state::{Tab, Update};
use super::tasks::Task;
use crate::base::error::Result;
use crate::base::files::expand_home;
use crate::bench::recording::Recording;
use crate::bench::sweep::Sweep;
use crate::device::DeviceChoice;
use crate::engine::LoadOptions;
use crate::report::export::export;

#[derive(Clone, PartialEq)]
pub enum Action {
    Load,
    UseCpu,
    FetchDraftModel,
    /// The next turn or, if the prompt is still the last one, that turn again.
    Generate,
    Regenerate,
    PlayRecorded,
    /// These tokens of the reply, through the lens.
    Read(Range<usize>),
    Benchmark,
    Export(&'static str),
    OpenRun(PathBuf),
    /// A model by name, or else the chosen one.
    Describe(Option<String>),
    Train,
    Shortlist,
    Serve,
    Tune,
    Stop,
}

/// File managers put quotes around a copied path.
pub fn typed_name(text: &str) -> Option<&str> {
    Some(text.trim().trim_matches('"')).filter(|name| !name.is_empty())
}

impl App {
    pub fn act(&mut self, action: Action) {
        let Self { settings, state, .. } = self;
        let mut options = settings.load.clone();
        let task = match action {
            Action::Stop => {
                state.run.end_replay();
                return self.worker.stop();
            }
            Action::PlayRecorded => {
                let recording = serde_json::from_str::<Recording>(include_str!(
                    "../../assets/recorded-run.json"
                ));
                return recording
                    .into_iter()
                    .for_each(|recording| state.run.play_recording(recording));
            }
            Action::Export(extension) => return self.report(|app| app.export(extension)),
            Action::OpenRun(path) => {
                return self
                    .report(|app| Sweep::open(&path).map(|sweep| app.state.benchmark.show(sweep)));
            }
            Action::UseCpu => {
                settings.load.device = DeviceChoice::Cpu;
                return self.act(Action::Load);
            }
            Action::Generate | Action::Regenerate if !state.can_start() => return,
            Action::Generate | Action::Regenerate => {
                let prompt = if action == Action::Generate {
                    settings.prompt.clone()
                } else {
                    state.run.prompt.clone()
                };
                state.begin_turn(prompt);
                state.tab = Tab::Run;
                Task::Generate(settings.run(&state.chat, &state.run.prompt))
            }
            Action::Read(wanted) => {
                // The reply's own model, even if the side panel has changes that are not applied.
                let Some((model, reply)) =
                    state.model.as_ref().zip(state.run.main().finished.clone())
                else {
                    return;
                };
                options = model.options.clone();
                Task::Read { reply, wanted }
            }
            Action::Describe(name) => {
                let another = name.map(|model| LoadOptions {
                    model,
                    heads: None,
                    context: None,
                    ..options.clone()
                });
                options = another.unwrap_or(options);
                Task::Describe
            }
            Action::Load => Task::Load,
            Action::FetchDraftModel => Task::FetchDraftModel,
            Action::Benchmark => Task::Benchmark(settings.benchmark()),
            Action::Train => {
                state.tab = Tab::Model;
                Task::Train(std::time::Duration::from_secs_f32(
                    60.0 * settings.training_minutes.clamp(0.001, 1e4),
                ))
            }
            Action::Shortlist => Task::Shortlist,
            Action::Serve => {
                Task::Serve(settings.port, settings.server(state.serve.tuned.as_deref()))
            }
            Action::Tune => Task::Tune(settings.goal(), settings.drafting()),
        };
        state.begin(&task);
        self.worker.start(options, task);
    }

    pub fn hear(&mut self, update: Update) {
        let is_saved_run = matches!(update, Update::Saved(_));
        self.state.apply(update);
        if is_saved_run {
            self.list_saved_runs();
        }
    }

    /// For the few things that are quick enough to do between frames.
    fn report(&mut self, action: impl FnOnce(&mut Self) -> Result<()>) {
        self.state.error = action(self).err();
    }

    fn export(&mut self, extension: &str) -> Result<()> {
        let view = &mut self.state.benchmark;
        let (Some(sweep), Some(name)) = (&view.sweep, typed_name(&view.export_name)) else {
            return Ok(());
        };
        let stem = [".csv", ".svg", ".json"]
            .iter()
            .find_map(|typed| name.strip_suffix(typed))
            .unwrap_or(name);
        let path = expand_home(&format!("{stem}.{extension}"));
        export(sweep, &path)?;
        view.notice = format!("Wrote {}", path.display());
        Ok(())
    }

    /// Newest first, since they are named by date.
    pub fn list_saved_runs(&mut self) {
        let entries = self
            .home
            .iter()
            .flat_map(|home| std::fs::read_dir(home.join("runs")))
            .flatten()
            .flatten();
        let saved = &mut self.state.benchmark.saved;
        *saved = entries
            .map(|entry| entry.path())
            .filter(|path| path.extension().is_some_and(|kind| kind == "json"))
            .collect();
        saved.sort_by(|a, b| b.cmp(a));
    }
}
