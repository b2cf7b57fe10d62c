//! How the state follows the worker's jobs.

use super::{Activity, Dialog, State};
use crate::base::error::Error;
use crate::base::watch::Progress;
use crate::gui::chat::TurnView;
use crate::gui::worker::{ModelInfo, Task, Update};
use crate::report::charts::Mark;

impl State {
    pub fn begin(&mut self, task: &Task) {
        // Reading that gives way goes on afterwards.
        self.read_ahead.take_if(|_| self.activity == Activity::ReadingAhead);
        self.end_job(None);
        self.activity = match task {
            Task::Reply(_) => Activity::Replying,
            Task::ReadAhead(_) => Activity::ReadingAhead,
            Task::Read { wanted, .. } => {
                self.chats.open.inspection.asked = Some(wanted.clone());
                Activity::Looking
            }
            Task::Describe => {
                self.about.has_asked = true;
                Activity::Looking
            }
            Task::MakeQuickHeads => Activity::MakingHeads,
            Task::Preview { .. } => Activity::Previewing,
            Task::Benchmark(_) => Activity::Benchmarking,
            Task::Train(_) | Task::Shortlist => {
                self.about.curves.clear();
                Activity::Training
            }
            Task::Serve(..) => Activity::Serving,
            Task::Tune(..) => {
                (self.serve.trials, self.serve.tuned) = Default::default();
                Activity::Tuning
            }
            _ => Activity::Loading,
        };
        // Work that starts by itself must not hide an error.
        if !self.can_start() {
            self.error = None;
        }
    }

    /// A failed reply keeps its error beside its turn.
    fn end_job(&mut self, failure: Option<Error>) {
        let is_reply = self.activity == Activity::Replying;
        match (self.chats.running(), failure) {
            (Some(conversation), failure) if is_reply => conversation.end(failure),
            (conversation, failure) => {
                conversation.into_iter().for_each(|served| served.end(None));
                self.error = failure.or(self.error.take());
            }
        }
        (self.activity, self.progress) = (Activity::Idle, None);
        self.serve.close();
    }

    pub fn apply(&mut self, update: Update) {
        let failure = |outcome: Result<(), Error>| {
            outcome.err().filter(|error| !matches!(error, Error::Cancelled))
        };
        match update {
            Update::Surveyed(capacity) => {
                (self.library.capacity, self.library.is_stale) = (Some(capacity), true)
            }
            Update::FolderOfModels(files) => self.open_dialog(Dialog::models(files)),
            Update::Progress(progress) => self.show_progress(progress),
            Update::Model(model) => self.change_model(model.map(|model| *model)),
            Update::Reply(update) => {
                if let Some(conversation) = self.chats.running() {
                    conversation.hear(update);
                }
            }
            Update::Lenses(first, lenses) => {
                let inspection = &mut self.chats.open.inspection;
                // The user may have moved on to another reply.
                if inspection.asked == Some(first..first + lenses.len()) {
                    inspection.lenses.extend((first..).zip(lenses));
                }
            }
            Update::Previewed(preview) => {
                let replies = self.chats.open.turns.iter_mut().filter_map(TurnView::own_mut);
                // The user may have moved on to another reply.
                if let Some(last) = replies.last().filter(|last| last.ids() == preview.tokens) {
                    last.preview = Some(*preview);
                }
            }
            Update::Swept(sweep) => self.benchmark.show(*sweep),
            Update::Notice(text) => self.notify(text),
            Update::Saved(path) => self.benchmark.saved.insert(0, path),
            Update::Described(description) => {
                self.about.context =
                    description.report.plan.as_ref().map_or(0, |plan| plan.context);
                self.about.description = Some(description);
            }
            Update::Listening(address) => self.serve.address = Some(address),
            Update::Traffic(traffic) => self.serve.hear(traffic, self.model.as_ref()),
            Update::Trial(side, trial) => self.serve.trials.push((side, trial)),
            Update::Tuned(tuned) => self.serve.tuned = Some(tuned),
            Update::ServedReplyEnded(outcome) => {
                if let Some(conversation) = self.chats.running() {
                    conversation.end(failure(outcome));
                }
            }
            Update::Ended(outcome) => {
                self.library.is_stale |= matches!(
                    self.activity,
                    Activity::Loading | Activity::Training | Activity::MakingHeads
                );
                if let (Activity::Loading | Activity::Training, Some(model)) =
                    (self.activity, &self.model)
                {
                    self.wanted = model.options.clone();
                }
                self.end_job(failure(outcome));
            }
            Update::Crashed => self.end_job(None),
        }
    }

    fn show_progress(&mut self, progress: Progress) {
        if let Some((depth, agreement)) = progress.agreement {
            let curve = self.about.curves.entry(depth).or_default();
            let minutes = progress.done as f64 / 60.0;
            curve.pop_if(|last| last.x == minutes);
            curve.push(Mark::at(minutes, agreement.into()));
        }
        self.progress = Some(progress);
    }

    /// Timings, readings and plans of one model say nothing about another, or about other heads.
    fn change_model(&mut self, model: Option<ModelInfo>) {
        let (old, new) = (self.model.as_ref(), model.as_ref());
        let is_same = old.map(|own| &own.options) == new.map(|own| &own.options);
        let has_same_heads = old.zip(new).is_some_and(|(old, new)| {
            (&old.heads_in_use, &old.calibration) == (&new.heads_in_use, &new.calibration)
        });
        if old.map(|own| &own.author.model) != new.map(|own| &own.author.model) {
            self.about.curves.clear();
        }
        if !is_same {
            (self.serve.trials, self.serve.tuned) = Default::default();
            (self.has_read_notes, self.read_ahead) = (false, None);
            self.settings.attachments.iter_mut().for_each(|document| document.tokens = None);
            self.chats.all().flat_map(|own| &mut own.turns).for_each(|turn| turn.run = None);
        }
        if !is_same || new.is_some() && !has_same_heads {
            (self.about.description, self.about.has_asked) = (None, false);
            for conversation in self.chats.all() {
                conversation.inspection.lenses.clear();
                conversation.inspection.asked = None;
                let replies = conversation.turns.iter_mut().filter_map(TurnView::own_mut);
                replies.for_each(|reply| reply.preview = None);
            }
        }
        self.model = model;
    }
}
