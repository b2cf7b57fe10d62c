//! Finding a model's files: in a folder, in the Hugging Face cache, or on the Hub.

mod cache;
pub mod catalogue;
mod download;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use self::cache::RepoCache;
use self::download::Client;
use crate::error::{Result, refuse};
use crate::format::files::expand_home;
use crate::format::{calibration, compact, config::Config, published, weights};
use crate::watch::Watch;

#[derive(Clone, Debug, PartialEq)]
pub struct Hub {
    endpoint: String,
    cache: PathBuf,
    token: Option<String>,
    offline: bool,
}

/// What a user's `--model` or `--heads` names.
#[derive(Clone, Debug, PartialEq)]
pub enum Location {
    Folder(PathBuf),
    Repo(String),
}

impl Location {
    pub fn parse(name: &str) -> Result<Self> {
        let path = expand_home(name);
        let is_word = |part: &str| {
            part.starts_with(|first: char| first.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let repo = name.trim().trim_start_matches("https://huggingface.co/").trim_end_matches('/');
        if path.is_dir() {
            Ok(Self::Folder(path))
        } else if name.ends_with(".gguf")
            || repo.split_once(':').is_some_and(|(id, _)| id.contains('/'))
        {
            refuse!("`{name}`: GGUF files are not supported. Use the model's safetensors version.")
        } else if path.is_file() {
            refuse!("`{name}` is a file. Give the folder that holds it.")
        } else if repo
            .split_once('/')
            .is_some_and(|(owner, model)| is_word(owner) && is_word(model))
        {
            Ok(Self::Repo(repo.to_owned()))
        } else {
            refuse!(
                "`{name}` is not a folder, a catalogue name or a Hub id such as {}. Check the spelling.",
                catalogue::DEFAULT_MODEL
            )
        }
    }
}

impl Hub {
    pub fn from_env() -> Self {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    /// Reads the variables as Python's `huggingface_hub` does, so that the two share one cache.
    pub fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Self {
        let variable = |name| variable(name).filter(|value| !value.is_empty());
        let path = |name| variable(name).map(|value| expand_home(&value));
        let user_cache = path("XDG_CACHE_HOME").unwrap_or_else(|| expand_home("~/.cache"));
        let home = path("HF_HOME").unwrap_or_else(|| user_cache.join("huggingface"));
        let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
        let offline = variable("HF_HUB_OFFLINE").unwrap_or_default().to_lowercase();
        Self {
            endpoint: endpoint.trim_end_matches('/').to_owned(),
            cache: path("HF_HUB_CACHE").unwrap_or_else(|| home.join("hub")),
            token: variable("HF_TOKEN").or_else(|| hf_hub::Cache::new(home.join("hub")).token()),
            offline: ["1", "on", "yes", "true"].contains(&offline.as_str()),
        }
    }

    /// The folder of a model that can start with no network.
    pub fn cached_model(&self, repo: &str) -> Option<PathBuf> {
        let folder = RepoCache::new(&self.cache, repo).snapshot()?;
        let shards = weights::shard_names(&folder).ok()?;
        let needed =
            ["config.json", "tokenizer.json"].into_iter().chain(shards.iter().map(String::as_str));
        needed.into_iter().all(|name| folder.join(name).exists()).then_some(folder)
    }

    /// The ids of the cached models that this program can run.
    pub fn cached_models(&self) -> Vec<String> {
        let runnable = |repo: &String| {
            self.cached_model(repo).is_some_and(|folder| Config::read(&folder).is_ok())
        };
        cache::repos_in(&self.cache).into_iter().filter(runnable).collect()
    }

    /// The model's folder, downloading what the cache lacks.
    pub fn model(&self, location: &Location, watch: &Watch) -> Result<PathBuf> {
        let repo = match location {
            Location::Folder(folder) => return Ok(folder.clone()),
            Location::Repo(repo) => repo,
        };
        if let Some(folder) = self.cached_model(repo) {
            return Ok(folder);
        }
        let mut client = Client::new(self, repo, watch)?;
        let folder = client.require("config.json")?;
        // An unsupported model is refused before its weights are fetched.
        Config::read(&folder)?;
        // The weights come last, so that having them implies having these.
        for name in [
            "generation_config.json",
            "tokenizer_config.json",
            "chat_template.jinja",
            weights::INDEX_FILE,
        ] {
            client.fetch(name)?;
        }
        client.require("tokenizer.json")?;
        for name in weights::shard_names(&folder)? {
            client.require(&name)?;
        }
        Ok(folder)
    }

    /// The folder of a set of heads in either format, downloading what the cache lacks.
    pub fn heads(&self, location: &Location, watch: &Watch) -> Result<PathBuf> {
        let repo = match location {
            Location::Folder(folder) => return Ok(folder.clone()),
            Location::Repo(repo) => repo,
        };
        if let Some(folder) =
            RepoCache::new(&self.cache, repo).snapshot().filter(|folder| holds_heads(folder))
        {
            return Ok(folder);
        }
        let mut client = Client::new(self, repo, watch)?;
        if let Some(folder) = client.fetch(compact::FILE)? {
            return Ok(folder);
        }
        client.require(published::CONFIG_FILE)?;
        client.fetch(calibration::FILE)?;
        client.require(published::WEIGHTS_FILE)
    }
}

pub fn holds_heads(folder: &Path) -> bool {
    [compact::FILE, published::WEIGHTS_FILE].iter().any(|name| folder.join(name).exists())
}
