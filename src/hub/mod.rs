//! Finding a model's files: in a folder, in the Hugging Face cache, or on the Hub.

mod cache;
pub mod catalogue;
mod discover;
mod download;
pub mod heads;
mod location;
mod peek;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use self::cache::RepoCache;
pub use self::discover::Found;
#[cfg(feature = "gui")]
pub use self::discover::gguf_files;
use self::discover::{OtherCaches, files_under};
use self::download::Client;
pub use self::location::Location;
pub use self::peek::Peek;
use crate::base::error::{Error, Result, refuse};
use crate::base::files::expand_home;
use crate::base::watch::Watch;
use crate::text::check_tokenizer;
use crate::weights::config::Config;
use crate::weights::safetensors;

#[derive(Clone, Debug, PartialEq)]
pub struct Hub {
    endpoint: String,
    cache: PathBuf,
    token: Option<String>,
    offline: bool,
    others: OtherCaches,
    /// Where dssd keeps heads and saved runs.
    pub data_home: Option<PathBuf>,
}

impl Hub {
    pub fn from_env() -> Self {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    /// Reads the variables as Python's `huggingface_hub` does, so that the two share one cache.
    pub fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Self {
        let variable = |name| variable(name).filter(|value| !value.is_empty());
        let path = |name| variable(name).map(|value| expand_home(&value));
        let user = path("HOME").unwrap_or_else(|| expand_home("~"));
        let user_cache = path("XDG_CACHE_HOME").unwrap_or_else(|| user.join(".cache"));
        let home = path("HF_HOME").unwrap_or_else(|| user_cache.join("huggingface"));
        let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
        let offline = variable("HF_HUB_OFFLINE").unwrap_or_default().to_lowercase();
        Self {
            endpoint: endpoint.trim_end_matches('/').to_owned(),
            cache: path("HF_HUB_CACHE").unwrap_or_else(|| home.join("hub")),
            token: variable("HF_TOKEN").or_else(|| hf_hub::Cache::new(home.join("hub")).token()),
            offline: ["1", "on", "yes", "true"].contains(&offline.as_str()),
            data_home: path("DSSD_HOME").or_else(|| Some(dirs::data_dir()?.join("dssd"))),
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
        let folder = RepoCache::new(&self.cache, repo).snapshot()?;
        let shards = safetensors::shard_names(&folder).ok()?;
        let needed =
            ["config.json", "tokenizer.json"].into_iter().chain(shards.iter().map(String::as_str));
        needed.into_iter().all(|name| folder.join(name).exists()).then_some(folder)
    }

    /// The folder or GGUF file of a model, if it is all on this machine.
    pub fn local_model(&self, location: &Location) -> Option<PathBuf> {
        match location {
            Location::Path(path) => Some(path.clone()),
            Location::Repo(repo) => self.cached_model(repo),
            Location::Gguf { repo, tag } => {
                let folder = RepoCache::new(&self.cache, repo).snapshot()?;
                let parts = location::files_with_tag(&files_under(&folder), tag)?;
                parts.iter().all(|part| folder.join(part).exists()).then(|| folder.join(&parts[0]))
            }
            Location::Url(_) => None,
        }
    }

    /// The model's folder or GGUF file, downloading what the cache lacks.
    pub fn model(&self, location: &Location, watch: &Watch) -> Result<PathBuf> {
        match (self.local_model(location), location) {
            (Some(path), _) => Ok(path),
            (_, Location::Repo(repo)) => self.download_safetensors(repo, watch),
            (_, Location::Gguf { repo, tag }) => {
                let mut client = Client::new(self, repo, watch)?;
                let parts = client.files_with_tag(tag)?;
                // A model that cannot be run is refused before its weights are fetched.
                let Peek { headers, path, .. } = self.peek(location, watch)?;
                headers.config(&path)?;
                headers.tensors.check_types()?;
                check_tokenizer(&headers)?;
                let paths = parts.iter().map(|part| Ok(client.require(part)?.join(part)));
                Ok(paths.collect::<Result<Vec<_>>>()?.swap_remove(0))
            }
            _ => refuse!(
                "`{}` can be inspected, but not run from there. Download the file, or use HUB_ID:Q4_K_M.",
                location.name()
            ),
        }
    }

    fn download_safetensors(&self, repo: &str, watch: &Watch) -> Result<PathBuf> {
        let mut client = Client::new(self, repo, watch)?;
        let Some(folder) = client.fetch("config.json")? else {
            let missing = client.missing("config.json");
            return Err(Error::Download(format!(
                "{missing} For a GGUF file, add its type: {repo}:Q4_K_M."
            )));
        };
        // An unsupported model is refused before its weights are fetched.
        Config::read(&folder)?;
        // The weights come last, so that having them implies having these.
        for name in [
            "generation_config.json",
            "tokenizer_config.json",
            "chat_template.jinja",
            safetensors::INDEX_FILE,
        ] {
            client.fetch(name)?;
        }
        client.require("tokenizer.json")?;
        for name in safetensors::shard_names(&folder)? {
            client.require(&name)?;
        }
        Ok(folder)
    }
}
