//! What the window knows of the models that it could load.

use crate::base::error::{Error, Result};
use crate::gui::worker::model_list::{Capacity, Listing};
use crate::hub::search::{FoundRepo, PageQuery, RemoteFile, SearchPage};

#[derive(Default)]
pub struct Library {
    /// Absent until the machine has been measured.
    pub capacity: Option<Capacity>,
    pub listings: Vec<Listing>,
    pub is_stale: bool,
    pub is_listing: bool,
    pub search: Option<Search>,
}

/// A search of the Hub.
#[derive(Default)]
pub struct Search {
    pub words: String,
    pub repos: Vec<FoundRepo>,
    /// The page that is under way, and the one after those that have come.
    pub asked: Option<PageQuery>,
    pub next: Option<PageQuery>,
    pub problem: Option<Error>,
    /// The repository whose files are on show, with those once they have come.
    pub opened: Option<(String, Option<Result<Vec<RemoteFile>>>)>,
}

impl Search {
    /// A page of an earlier search is ignored, and one that failed can be asked for again.
    pub fn hear_page(&mut self, query: PageQuery, page: Result<SearchPage>) {
        if self.asked.take_if(|own| *own == query).is_none() {
            return;
        }
        match page {
            Ok(page) => {
                self.repos.extend(page.repos);
                (self.next, self.problem) = (page.next, None);
            }
            Err(error) => (self.next, self.problem) = (Some(query), Some(error)),
        }
    }

    pub fn hear_files(&mut self, repo: &str, files: Result<Vec<RemoteFile>>) {
        if let Some((_, own)) = self.opened.as_mut().filter(|(own, _)| own == repo) {
            *own = Some(files);
        }
    }
}
