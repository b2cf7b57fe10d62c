//! What the window knows of its server: the address, the latest requests and the tuner's trials.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::net::SocketAddr;

use crate::bench::compare::Side;
use crate::gui::reply::{Answer, ReplyView};
use crate::gui::widgets::chips::Flow;
use crate::gui::worker::{ModelInfo, ServedModel};
use crate::serve::http::Traffic;
use crate::serve::timing::Timing;
use crate::serve::tune::Tuned;
use crate::serve::tune::controller::Trial;

const MOST_ENTRIES: usize = 100;
/// Older requests keep only their line.
const WITH_TOKENS: usize = 2;

#[derive(Default)]
pub struct ServerState {
    pub address: Option<SocketAddr>,
    /// How the chat reaches the model while the server has it.
    pub model: Option<ServedModel>,
    pub log: Log,
    pub trials: Vec<(Side, Trial)>,
    pub tuned: Option<Box<Tuned>>,
}

impl ServerState {
    pub fn hear(&mut self, traffic: Traffic, model: Option<&ModelInfo>) {
        match traffic {
            Traffic::Ready(queue, encoder) => {
                self.model = model.map(|info| ServedModel { queue, encoder, info: info.clone() });
                // Requests are numbered from the server's start.
                self.log = Log::default();
            }
            other => self.log.hear(other),
        }
    }

    pub fn close(&mut self) {
        (self.address, self.model) = (None, None);
    }

    pub fn is_quiet(&self) -> bool {
        self.model.is_some() && self.log.is_quiet()
    }
}

/// Newest first.
#[derive(Default)]
pub struct Log(pub VecDeque<Entry>);

pub struct Entry {
    /// Absent for a request that was refused.
    pub id: Option<u64>,
    pub time: String,
    pub text: String,
    pub outcome: Outcome,
    pub tokens: Option<Box<(ReplyView, RefCell<Flow>)>>,
}

pub enum Outcome {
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
            id.map(|_| Box::new((ReplyView::starting(&Answer::default()), RefCell::default())));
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
}
