//! Finding a model's files: in a folder, in the Hugging Face cache, or on the Hub.

mod cache;
pub mod catalogue;
mod client;
mod discover;
mod download;
pub mod heads;
mod location;
mod peek;
mod proxy;
mod removal;
mod retry;
pub mod search;
#[cfg(test)]
pub mod tests;

use std::path::{Path, PathBuf};
use std::time::Duration;

use self::cache::RepoCache;
use self::client::Client;
pub use self::discover::gguf_files;
pub use self::discover::{Found, ollama_template};
use self::discover::{OtherCaches, files_under};
use self::download::Downloader;
pub use self::location::Location;
pub use self::peek::Peek;
use self::proxy::Proxies;
use crate::base::error::{Error, Result, refuse};
use crate::base::files::expand_home;
use crate::base::watch::Watch;
use crate::text::check_tokenizer;
use crate::text::sources::{TEMPLATE_FILE, TOOL_TEMPLATE_FILE};
use crate::weights::config::Config;
use crate::weights::safetensors;

/// A model runs without these, but not as its makers meant it to.
const OPTIONAL_FILES: [&str; 4] =
    ["generation_config.json", "tokenizer_config.json", TEMPLATE_FILE, TOOL_TEMPLATE_FILE];

#[derive(Clone, Debug, PartialEq)]
pub struct Hub {
    endpoint: String,
    cache: PathBuf,
    token: Option<String>,
    offline: bool,
    proxies: Proxies,
    /// Before a failed request is tried again.
    first_pause: Duration,
    others: OtherCaches,
    /// Where dssd keeps heads and saved runs.
    pub data_home: Option<PathBuf>,
    /// Where dssd keeps what it can make again.
    pub cache_home: Option<PathBuf>,
}

impl Hub {
    pub fn from_env() -> Self {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    /// Reads the variables as Python's `huggingface_hub` does, so that the two share one cache.
    pub fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Self {
        let variable = |name: &str| variable(name).filter(|value| !value.is_empty());
        let path = |name| variable(name).map(|value| expand_home(&value));
        let user = path("HOME").unwrap_or_else(|| expand_home("~"));
        let user_cache = path("XDG_CACHE_HOME").unwrap_or_else(|| user.join(".cache"));
        let home = path("HF_HOME").unwrap_or_else(|| user_cache.join("huggingface"));
        let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
        let offline = variable("HF_HUB_OFFLINE").unwrap_or_default().to_lowercase();
        let token_file = path("HF_TOKEN_PATH").unwrap_or_else(|| home.join("token"));
        let token = variable("HF_TOKEN")
            .or_else(|| variable("HUGGING_FACE_HUB_TOKEN"))
            .or_else(|| std::fs::read_to_string(token_file).ok());
        Self {
            endpoint: endpoint.trim_end_matches('/').to_owned(),
            cache: path("HF_HUB_CACHE")
                .or_else(|| path("HUGGINGFACE_HUB_CACHE"))
                .unwrap_or_else(|| home.join("hub")),
            token: token.filter(|token| !token.trim().is_empty()),
            proxies: Proxies::from_variables(variable),
            first_pause: Duration::from_millis(250),
            offline: ["1", "on", "yes", "true"].contains(&offline.as_str()),
            data_home: path("DSSD_HOME").or_else(|| Some(dirs::data_dir()?.join("dssd"))),
            cache_home: path("DSSD_HOME")
                .map(|home| home.join("cache"))
                .or_else(|| Some(dirs::cache_dir()?.join("dssd"))),
            others: OtherCaches {
                lm_studio: [".lmstudio/models", ".cache/lm-studio/models"]
                    .map(|folder| user.join(folder)),
                // Ollama's Linux service has a home of its own.
                ollama: path("OLLAMA_MODELS").map_or_else(
                    || vec![user.join(".ollama/models"), "/usr/share/ollama/.ollama/models".into()],
                    |folder| vec![folder],
                ),
                llama_cpp: path("LLAMA_CACHE").unwrap_or_else(|| {
                    let platforms = dirs::cache_dir().filter(|_| !cfg!(target_os = "linux"));
                    platforms.unwrap_or(user_cache).join("llama.cpp")
                }),
            },
        }
    }

    /// The folder of a model that can start with no network.
    pub fn cached_model(&self, repo: &str) -> Option<PathBuf> {
        let is_whole = |folder: &PathBuf| {
            let Ok(shards) = safetensors::shard_names(folder) else { return false };
            let mut needed = ["config.json", "tokenizer.json"]
                .into_iter()
                .chain(shards.iter().map(String::as_str));
            needed.all(|name| folder.join(name).exists())
        };
        RepoCache::new(&self.cache, repo).snapshots().into_iter().find(is_whole)
    }

    fn cached_gguf(&self, repo: &str, tag: &str) -> Option<PathBuf> {
        let cache = RepoCache::new(&self.cache, repo);
        let listed = cache.listing().and_then(|names| location::files_with_tag(&names, tag));
        cache.snapshots().iter().find_map(|folder| {
            let likely = || location::likely_files_with_tag(&files_under(folder), tag);
            let parts = listed.clone().or_else(likely)?;
            parts.iter().all(|part| folder.join(part).exists()).then(|| folder.join(&parts[0]))
        })
    }

    /// Another program's download says nothing of what else a tag could name, so the Hub is asked
    /// once, if it is there.
    fn complete_listing(&self, repo: &str, watch: &Watch) -> Result<()> {
        let cache = RepoCache::new(&self.cache, repo);
        if cache.listing().is_some() || cache.snapshots().is_empty() {
            return Ok(());
        }
        match Client::brief(self, repo, watch).and_then(|client| client.files()) {
            Ok(names) => cache.note_listing(&names),
            Err(Error::Cancelled) => return Err(Error::Cancelled),
            Err(_) => {}
        }
        Ok(())
    }

    /// The folder or GGUF file of a model, if it is all on this machine.
    pub fn local_model(&self, location: &Location) -> Option<PathBuf> {
        match location {
            Location::Path(path) => Some(path.clone()),
            Location::Repo(repo) => self.cached_model(repo),
            Location::Gguf { repo, tag } => self.cached_gguf(repo, tag),
            Location::Url(_) => None,
        }
    }

    /// The model's folder or GGUF file, downloading what the cache lacks.
    pub fn model(&self, location: &Location, watch: &Watch) -> Result<PathBuf> {
        if let Location::Gguf { repo, .. } = location {
            self.complete_listing(repo, watch)?;
        }
        match (self.local_model(location), location) {
            (Some(folder), Location::Repo(repo)) => {
                self.complete_snapshot(repo, &folder, &OPTIONAL_FILES, watch).map(|()| folder)
            }
            (Some(path), _) => Ok(path),
            (_, Location::Repo(repo)) => self.download_safetensors(repo, watch),
            (_, Location::Gguf { repo, tag }) => self.download_gguf(repo, tag, watch, || {
                // A model that cannot be run is refused before its weights are fetched.
                let Peek { headers, path, .. } = self.peek(location, watch)?;
                headers.config(&path)?;
                headers.tensors.check_types()?;
                check_tokenizer(&headers)
            }),
            _ => refuse!(
                "`{}` can be inspected, but not run from there. Download the file, or use HUB_ID:Q4_K_M.",
                location.name()
            ),
        }
    }

    /// Another program may have fetched only some of a commit's files. This fetches the rest of
    /// `names`, if the Hub is there to be asked: without a network, what is cached must still start.
    fn complete_snapshot(
        &self,
        repo: &str,
        snapshot: &Path,
        names: &[&str],
        watch: &Watch,
    ) -> Result<()> {
        let cache = RepoCache::new(&self.cache, repo);
        let missing: Vec<_> = names.iter().filter(|name| cache.may_lack(snapshot, name)).collect();
        if missing.is_empty() {
            return Ok(());
        }
        let fetched = Client::brief(self, repo, watch).and_then(|client| {
            let mut downloader = Downloader::new(client, Some(cache::commit_of(snapshot)));
            missing.iter().try_for_each(|name| downloader.fetch(name).map(drop))
        });
        if let Err(Error::Cancelled) = fetched { fetched } else { Ok(()) }
    }

    /// `check` runs once the tag is known to name a file.
    fn download_gguf(
        &self,
        repo: &str,
        tag: &str,
        watch: &Watch,
        check: impl FnOnce() -> Result<()>,
    ) -> Result<PathBuf> {
        let mut downloader = Downloader::new(Client::new(self, repo, watch)?, None);
        let names = downloader.client.files()?;
        let parts = downloader.client.files_with_tag(&names, tag)?;
        check()?;
        RepoCache::new(&self.cache, repo).note_listing(&names);
        let paths = parts.iter().map(|part| Ok(downloader.require(part)?.join(part)));
        Ok(paths.collect::<Result<Vec<_>>>()?.swap_remove(0))
    }

    fn download_safetensors(&self, repo: &str, watch: &Watch) -> Result<PathBuf> {
        let mut downloader = Downloader::new(Client::new(self, repo, watch)?, None);
        let require = |downloader: &mut Downloader, name: &str| {
            downloader.fetch(name)?.ok_or_else(|| downloader.client.missing_from_model(name))
        };
        let folder = require(&mut downloader, "config.json")?;
        // An unsupported model is refused before its weights are fetched.
        Config::read(&folder)?;
        for name in OPTIONAL_FILES.into_iter().chain([safetensors::INDEX_FILE]) {
            downloader.fetch(name)?;
        }
        require(&mut downloader, "tokenizer.json")?;
        for name in safetensors::shard_names(&folder)? {
            require(&mut downloader, &name)?;
        }
        Ok(folder)
    }
}
