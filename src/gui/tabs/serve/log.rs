//! The server's latest requests, with their timings, their tokens and its refusals.

use std::collections::VecDeque;

use egui::{Label, RichText, ScrollArea, Ui};

use crate::gui::chat::{Answer, ReplyView};
use crate::gui::theme::{colours, semibold};
use crate::gui::widgets::chips::{self, Flow};
use crate::gui::widgets::token::TokenStyle;
use crate::gui::widgets::{at_left, at_right, counted, hint, title};
use crate::serve::http::Traffic;
use crate::serve::tune::trial::Timing;

const MOST_ENTRIES: usize = 100;
/// Older requests keep only their line.
const WITH_TOKENS: usize = 2;

/// Newest first.
#[derive(Default)]
pub struct Log(VecDeque<Entry>);

struct Entry {
    /// Absent for a request that was refused.
    id: Option<u64>,
    time: String,
    text: String,
    outcome: Outcome,
    tokens: Option<Box<(ReplyView, Flow)>>,
}

enum Outcome {
    Running,
    Done(Timing),
    Failed,
    Refused(u16),
}

impl Log {
    pub fn hear(&mut self, traffic: Traffic) {
        match traffic {
            Traffic::Started { id, prompt } => self.add(Some(id), prompt, Outcome::Running),
            Traffic::Refused { path, status, message } => {
                self.add(None, format!("{path}: {message}"), Outcome::Refused(status))
            }
            Traffic::Event(id, event) => {
                if let Some(tokens) = self.find(id).and_then(|entry| entry.tokens.as_mut()) {
                    tokens.0.apply(0.0, event);
                }
            }
            Traffic::Ended(id, timing) => {
                if let Some(entry) = self.find(id) {
                    entry.outcome = timing.map_or(Outcome::Failed, Outcome::Done);
                    entry.tokens.iter_mut().for_each(|tokens| tokens.0.stop());
                }
            }
            Traffic::Ready(..) => {}
        }
    }

    fn find(&mut self, id: u64) -> Option<&mut Entry> {
        self.0.iter_mut().find(|entry| entry.id == Some(id))
    }

    fn add(&mut self, id: Option<u64>, text: String, outcome: Outcome) {
        let tokens =
            id.map(|_| Box::new((ReplyView::starting(&Answer::default()), Flow::default())));
        let time = chrono::Local::now().format("%H:%M:%S").to_string();
        self.0.push_front(Entry {
            id,
            time,
            text: text.replace(char::is_control, " "),
            outcome,
            tokens,
        });
        self.0.truncate(MOST_ENTRIES);
        let requests = self.0.iter_mut().filter(|entry| entry.id.is_some());
        requests.skip(WITH_TOKENS).for_each(|older| older.tokens = None);
    }

    pub fn is_quiet(&self) -> bool {
        !self.0.iter().any(|entry| matches!(entry.outcome, Outcome::Running))
    }

    pub fn show(&mut self, ui: &mut Ui) {
        title(ui, "Requests");
        if self.0.is_empty() {
            hint(
                ui,
                "Each request appears here, with its timings or the reason that it was refused.",
            );
        }
        ui.spacing_mut().item_spacing.y = 2.0;
        let area =
            ScrollArea::vertical().id_salt("log").max_height(340.0).min_scrolled_height(340.0);
        area.show(ui, |ui| self.0.iter_mut().for_each(|entry| entry.show(ui)));
    }
}

impl Entry {
    fn show(&mut self, ui: &mut Ui) {
        let error = colours(ui).error;
        let outcome = match self.outcome {
            Outcome::Running => semibold("Running").small(),
            Outcome::Failed => semibold("Ended early").small().color(error),
            Outcome::Refused(status) => {
                semibold(format!("Refused with {status}")).small().color(error)
            }
            Outcome::Done(Timing { ttft, tpot, tokens }) => {
                let rate = tpot
                    .map_or(String::new(), |seconds| format!(" · {:.1} tokens/s", seconds.recip()));
                RichText::new(format!(
                    "{}{rate} · first token in {ttft:.2} s",
                    counted(tokens, "token")
                ))
                .small()
                .weak()
            }
        };
        ui.horizontal(|ui| {
            ui.label(RichText::new(&self.time).monospace().weak());
            at_right(ui, |ui| {
                ui.label(outcome);
                at_left(ui, |ui| ui.add(Label::new(&self.text).truncate()));
            });
        });
        if let Some((reply, flow)) = self.tokens.as_deref_mut() {
            let area =
                ScrollArea::vertical().id_salt(self.id).max_height(84.0).min_scrolled_height(84.0);
            let all = 0..reply.tokens().len();
            area.stick_to_bottom(true)
                .show(ui, |ui| chips::show(ui, reply, all, flow, TokenStyle::default()));
            ui.add_space(6.0);
        }
    }
}
