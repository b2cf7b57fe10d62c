//! What a user's `--model` or `--heads` names.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::catalogue;
use crate::base::error::{Result, refuse};
use crate::base::files::expand_home;
use crate::weights::gguf;

#[derive(Clone, Debug, PartialEq)]
pub enum Location {
    /// A folder, or a GGUF file.
    Path(PathBuf),
    Repo(String),
    /// The GGUF file of a repository that a tag such as `Q4_K_M` picks out.
    Gguf {
        repo: String,
        tag: String,
    },
    /// A GGUF or safetensors file, which can be inspected but not run.
    Url(String),
}

impl Location {
    pub fn parse(name: &str) -> Result<Self> {
        let path = expand_home(name);
        let is_word = |part: &str| {
            part.starts_with(|first: char| first.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let is_repo = |id: &str| {
            id.split_once('/').is_some_and(|(owner, model)| is_word(owner) && is_word(model))
        };
        let id = name
            .trim()
            .trim_start_matches("https://huggingface.co/")
            .trim_start_matches("hf.co/")
            .trim_end_matches('/');
        if path.is_dir() || path.is_file() && is_gguf(&path) {
            Ok(Self::Path(path))
        } else if path.is_file() {
            refuse!("`{name}` is a file, but no GGUF file. Give the folder that holds it.")
        } else if let Some((repo, tag)) =
            id.split_once(':').filter(|(repo, tag)| is_repo(repo) && is_word(tag))
        {
            Ok(Self::Gguf { repo: repo.to_owned(), tag: tag.to_owned() })
        } else if is_repo(id) && !id.ends_with(".gguf") {
            Ok(Self::Repo(id.to_owned()))
        } else if ["http://", "https://"].iter().any(|scheme| name.trim().starts_with(scheme)) {
            Ok(Self::Url(name.trim().to_owned()))
        } else {
            refuse!(
                "`{name}` is not a folder, a GGUF file, a catalogue name or a Hub id such as {}. Check the spelling.",
                catalogue::DEFAULT_MODEL
            )
        }
    }

    /// The Hub id, or the name of the folder or file.
    pub fn name(&self) -> String {
        match self {
            Self::Repo(name) | Self::Url(name) => name.clone(),
            Self::Gguf { repo, tag } => format!("{repo}:{tag}"),
            Self::Path(path) => {
                // A file's link may lead to a blob that is named by its hash.
                let path = path
                    .canonicalize()
                    .ok()
                    .filter(|_| path.is_dir())
                    .unwrap_or_else(|| path.clone());
                path.file_name().unwrap_or_default().to_string_lossy().into_owned()
            }
        }
    }
}

/// Ollama's files have no extension.
fn is_gguf(path: &Path) -> bool {
    let mut magic = [0; 4];
    let read = std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut magic));
    path.extension().is_some_and(|kind| kind.eq_ignore_ascii_case("gguf"))
        || read.is_ok() && magic == *gguf::MAGIC
}

/// Whether this is a language model's only or first GGUF file. An `mmproj` file is a vision encoder.
pub fn starts_a_model(name: &str) -> bool {
    name.ends_with(".gguf")
        && !name.to_lowercase().contains("mmproj")
        && gguf::part_names(name)[0] == name
}

fn stem_of_first_part(name: &str) -> &str {
    let stem = name.strip_suffix(".gguf").unwrap_or(name);
    stem.rsplit_once("-00001-of-").map_or(stem, |(stem, _)| stem)
}

/// The tags, such as `Q4_K_M`, that end the names of a repository's models.
pub fn tags_among(names: &[String]) -> Vec<&str> {
    let stems =
        names.iter().filter(|name| starts_a_model(name)).map(|name| stem_of_first_part(name));
    let tags: BTreeSet<&str> =
        stems.filter_map(|stem| stem.rsplit(['-', '.', '/']).next()).collect();
    tags.into_iter().collect()
}

/// The parts of the model that a tag names: the tag must end the file's name, as `-Q4_K_M.gguf`.
pub fn files_with_tag(names: &[String], tag: &str) -> Option<Vec<String>> {
    let has_tag = |name: &&String| {
        let stem = stem_of_first_part(name).to_lowercase();
        let before = stem.strip_suffix(tag.to_lowercase().trim_end_matches(".gguf"));
        before.is_some_and(|before| !before.ends_with(char::is_alphanumeric))
    };
    let matching = names.iter().filter(|name| starts_a_model(name)).filter(has_tag);
    matching.min_by_key(|name| name.len()).map(|name| gguf::part_names(name))
}
