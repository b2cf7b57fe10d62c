//! Models that are already on this machine, in our cache or another program's. Nothing is written.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::location::starts_a_model;
use super::{Hub, cache};
use crate::base::files::{MIB, read_json, read_text};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Found {
    pub name: String,
    /// What to pass as `--model`.
    pub model: String,
    /// Whose cache it is in.
    pub source: &'static str,
    #[serde(skip)]
    pub path: PathBuf,
}

/// Where other programs keep their models.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct OtherCaches {
    pub lm_studio: [PathBuf; 2],
    pub ollama: Vec<PathBuf>,
    pub llama_cpp: PathBuf,
}

#[derive(Deserialize)]
struct Manifest {
    layers: Vec<ManifestLayer>,
}

#[derive(Deserialize)]
struct ManifestLayer {
    #[serde(rename = "mediaType")]
    media_type: String,
    digest: String,
}

impl Manifest {
    /// `folder` is Ollama's.
    fn blob(&self, kind: &str, folder: &Path) -> Option<PathBuf> {
        let media_type = format!("application/vnd.ollama.image.{kind}");
        let layer = self.layers.iter().find(|layer| layer.media_type == media_type)?;
        Some(folder.join("blobs").join(layer.digest.replace([':', '/', '\\'], "-")))
    }
}

/// The template that Ollama keeps beside these weights, if they are Ollama's.
pub fn ollama_template(weights: &Path) -> Option<String> {
    let folder = weights.parent().filter(|blobs| blobs.ends_with("blobs"))?.parent()?;
    let manifests = folder.join("manifests");
    files_under(&manifests).iter().find_map(|name| {
        let manifest = read_json::<Manifest>(&manifests.join(name)).ok()?;
        let template = manifest
            .blob("template", folder)
            .filter(|_| manifest.blob("model", folder).as_deref() == Some(weights))?;
        read_text(&template, MIB).ok()
    })
}

/// The files under a folder, by their names within it, which use `/`.
pub(super) fn files_under(folder: &Path) -> Vec<String> {
    let walk = walkdir::WalkDir::new(folder).max_depth(5).follow_links(true).sort_by_file_name();
    let name = |entry: walkdir::DirEntry| {
        Some(entry.path().strip_prefix(folder).ok()?.to_str()?.replace('\\', "/"))
    };
    walk.into_iter()
        .flatten()
        .filter(|entry| entry.file_type().is_file())
        .filter_map(name)
        .collect()
}

fn file(name: &str, path: PathBuf, source: &'static str) -> Found {
    Found { name: name.to_owned(), model: path.to_string_lossy().into_owned(), source, path }
}

pub fn gguf_files(folder: &Path, source: &'static str) -> impl Iterator<Item = Found> + use<> {
    let (names, folder) = (files_under(folder).into_iter(), folder.to_owned());
    names
        .filter(|name| starts_a_model(name))
        .map(move |name| file(name.rsplit('/').next().unwrap_or(&name), folder.join(&name), source))
}

/// A manifest stands at `REGISTRY/OWNER/NAME/TAG`, and lists its weights by their hash.
fn ollama_models(folder: &Path) -> impl Iterator<Item = Found> {
    let manifests = folder.join("manifests");
    files_under(&manifests).into_iter().filter_map(move |name| {
        let path = read_json::<Manifest>(&manifests.join(&name)).ok()?.blob("model", folder)?;
        let (rest, tag) = name.rsplit_once('/')?;
        path.is_file().then(|| {
            file(&format!("{}:{tag}", rest.rsplit('/').next().unwrap_or(rest)), path, "Ollama")
        })
    })
}

impl Hub {
    pub fn found_models(&self) -> Vec<Found> {
        let mut found = Vec::new();
        for repo in cache::repos_in(&self.cache) {
            let source = "Hugging Face";
            let in_safetensors =
                |path| Found { name: repo.clone(), model: repo.clone(), source, path };
            found.extend(self.cached_model(&repo).map(in_safetensors));
            let (snapshots, mut seen) =
                (cache::RepoCache::new(&self.cache, &repo).snapshots(), HashSet::new());
            let files = snapshots.iter().flat_map(|folder| gguf_files(folder, source));
            found.extend(files.filter(|file| seen.insert(file.name.clone())));
        }
        found.extend(
            self.others.lm_studio.iter().flat_map(|folder| gguf_files(folder, "LM Studio")),
        );
        found.extend(self.others.ollama.iter().flat_map(|folder| ollama_models(folder)));
        found.extend(gguf_files(&self.others.llama_cpp, "llama.cpp"));
        found
    }
}
