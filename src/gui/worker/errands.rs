//! Work that needs no model but may wait for the disk or the network, each piece on a thread of its own.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, Sender};

use super::model_list::Listing;
use crate::base::error::{Error, Result};
use crate::engine::prompt_cache::CacheUsage;
use crate::hub::search::{PageQuery, RemoteFile, SearchPage};
use crate::text::document::Document;

/// What an errand comes back with.
pub enum Finding {
    Attached(PathBuf, Result<Document>),
    /// The same documents, with their sizes for the loaded model.
    Counted(Vec<Document>),
    Cache(CacheUsage, Option<Error>),
    Listed(Vec<Listing>),
    Searched(PageQuery, Result<SearchPage>),
    RemoteFiles(String, Result<Vec<RemoteFile>>),
    /// A line for the user.
    Done(Result<String>),
}

pub struct Errands {
    sender: Sender<Finding>,
    findings: Receiver<Finding>,
    window: egui::Context,
    running: usize,
}

impl Errands {
    pub fn new(window: egui::Context) -> Self {
        let (sender, findings) = mpsc::channel();
        Self { sender, findings, window, running: 0 }
    }

    /// `report` gets an error if `work` panics, as a library may on a damaged file.
    pub fn run<T>(
        &mut self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
        report: impl FnOnce(Result<T>) -> Finding + Send + 'static,
    ) {
        let (sender, window) = (self.sender.clone(), self.window.clone());
        self.running += 1;
        std::thread::spawn(move || {
            let crashed = |_| {
                Err(Error::Request("that failed on a bug in dssd. Your chats are safe.".into()))
            };
            sender.send(report(catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(crashed))).ok();
            window.request_repaint();
        });
    }

    pub fn findings(&mut self) -> Vec<Finding> {
        let findings: Vec<Finding> = self.findings.try_iter().collect();
        self.running -= findings.len();
        findings
    }

    pub fn is_idle(&self) -> bool {
        self.running == 0
    }
}
