//! What a user's `--model` or `--heads` names.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::catalogue;
use super::heads::COMPACT_FILE;
use crate::base::error::{Result, refuse};
use crate::base::files::expand_home;
use crate::weights::gguf;
use crate::weights::safetensors::SINGLE_FILE;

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

    /// Heads in safetensors may be named by their file, as well as by its folder.
    pub fn of_heads(name: &str) -> Result<Self> {
        let path = expand_home(name);
        let is_whole = [SINGLE_FILE, COMPACT_FILE].iter().any(|file| path.ends_with(file));
        if is_whole && path.is_file() {
            return Ok(Self::Path(Path::new(".").join(path).with_file_name("")));
        }
        Self::parse(name)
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

/// For each of a repository's models, the shortest tag that names it, such as `Q4_K_M`.
pub fn tags_among(names: &[String]) -> Vec<&str> {
    let models = names.iter().filter(|name| starts_a_model(name));
    let tags: BTreeSet<&str> = models.filter_map(|name| shortest_tag(name, names)).collect();
    tags.into_iter().collect()
}

fn shortest_tag<'a>(name: &'a str, names: &[String]) -> Option<&'a str> {
    let stem = stem_of_first_part(name);
    let starts =
        stem.rmatch_indices(['-', '.', '/']).map(|(separator, _)| separator + 1).chain([0]);
    let mut tags = starts.map(|start| &stem[start..]);
    tags.find(|tag| files_with_tag(names, tag).is_some_and(|parts| parts[0] == name))
}

/// The parts of the model that a tag names: the tag must end the file's name, as `-Q4_K_M.gguf`. Of
/// several such files, it names the one with the least before the tag.
pub fn files_with_tag(names: &[String], tag: &str) -> Option<Vec<String>> {
    let matching = names.iter().filter(|name| starts_a_model(name));
    let before = matching.filter_map(|name| Some((before_tag(name, tag)?, name)));
    before
        .min_by_key(|(before, name)| (before.len(), *name))
        .map(|(_, name)| gguf::part_names(name))
}

/// The same, among some of a repository's files. `UD-Q4_K_M` is a type of its own, which usually has
/// a plain `Q4_K_M` beside it.
pub fn likely_files_with_tag(names: &[String], tag: &str) -> Option<Vec<String>> {
    let is_other_type =
        |name: &&String| before_tag(name, tag).is_some_and(|own| own.ends_with("-ud-"));
    let plain: Vec<String> = names.iter().filter(|name| !is_other_type(name)).cloned().collect();
    files_with_tag(&plain, tag)
}

/// What comes before the tag in a file's own name, in lower case.
fn before_tag(name: &str, tag: &str) -> Option<String> {
    let stem = stem_of_first_part(name).to_lowercase();
    let before = stem.strip_suffix(tag.to_lowercase().trim_end_matches(".gguf"))?;
    let own = before.rsplit('/').next().unwrap_or(before);
    (!own.ends_with(char::is_alphanumeric)).then(|| own.to_owned())
}
