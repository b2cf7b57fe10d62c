//! Searching the Hub for quantised models.

use serde::Deserialize;

use super::client::Client;
use super::location::{files_with_tag, tags_among};
use super::{Hub, Location};
use crate::base::error::{Error, Result};
use crate::base::watch::Watch;

const PAGE_LENGTH: &str = "20";
/// The usual choices, which come before the others.
const USUAL_TAGS: [&str; 2] = ["Q4_K_M", "Q8_0"];

/// The query string that asks for a page of results.
#[derive(Clone, Debug, PartialEq)]
pub struct PageQuery(String);

#[derive(Debug)]
pub struct SearchPage {
    /// The most downloaded first.
    pub repos: Vec<FoundRepo>,
    pub next: Option<PageQuery>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct FoundRepo {
    pub id: String,
    /// In the last 30 days.
    pub downloads: Option<u64>,
}

/// One quantisation in a repository, which may have several parts.
#[derive(Clone, Debug, PartialEq)]
pub struct RemoteFile {
    pub tag: String,
    pub bytes: Option<u64>,
}

impl PageQuery {
    pub fn first(words: &str) -> Self {
        let pairs =
            [("search", words), ("filter", "gguf"), ("sort", "downloads"), ("limit", PAGE_LENGTH)];
        Self(form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish())
    }

    /// From a `Link` header. Only its query is taken, since a mirror's links lead to the Hub itself.
    fn next(links: &str) -> Option<Self> {
        let mut links = links.split('<').filter_map(|link| link.split_once('>'));
        let (address, _) = links.find(|(_, relation)| relation.contains("next"))?;
        Some(Self(address.split_once('?')?.1.to_owned()))
    }
}

impl Hub {
    pub fn search(&self, PageQuery(query): &PageQuery, watch: &Watch) -> Result<SearchPage> {
        if self.offline {
            return Err(Error::Download(
                "HF_HUB_OFFLINE is set. Unset it to search the Hub.".into(),
            ));
        }
        let client = Client::new(self, &self.endpoint, watch)?;
        let url = format!("{}/api/models?{query}", self.endpoint);
        let (mut repos, links) = client.get_json::<Vec<FoundRepo>>("search results", &url)?;
        repos.retain(|repo| {
            Location::parse(&repo.id).is_ok_and(|own| own == Location::Repo(repo.id.clone()))
        });
        Ok(SearchPage { repos, next: links.as_deref().and_then(PageQuery::next) })
    }

    /// The usual ones first, and then the smallest.
    pub fn remote_files(&self, repo: &str, watch: &Watch) -> Result<Vec<RemoteFile>> {
        let listed = Client::new(self, repo, watch)?.listed_files("?blobs=true")?;
        let names: Vec<String> = listed.iter().map(|file| file.rfilename.clone()).collect();
        let size_of = |name: &String| listed.iter().find(|file| file.rfilename == *name)?.size;
        let describe = |tag: &str| {
            let parts = files_with_tag(&names, tag).unwrap_or_default();
            let bytes = parts.iter().try_fold(0u64, |sum, part| sum.checked_add(size_of(part)?));
            RemoteFile { tag: tag.to_owned(), bytes }
        };
        let mut files: Vec<RemoteFile> = tags_among(&names).into_iter().map(describe).collect();
        let rank = |tag: &str| USUAL_TAGS.iter().position(|own| own.eq_ignore_ascii_case(tag));
        files.sort_by_key(|file| (rank(&file.tag).unwrap_or(USUAL_TAGS.len()), file.bytes));
        Ok(files)
    }
}
