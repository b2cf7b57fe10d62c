//! Deleting the models that dssd downloaded, from a cache that other programs share.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::Hub;
use super::cache::{Download, RepoCache, repos_in};
use super::discover::files_under;
use crate::base::error::{IoContext, Result};
use crate::weights::gguf;

impl Hub {
    fn repo_that_holds(&self, model: &Path) -> Option<RepoCache> {
        let mut caches =
            repos_in(&self.cache).into_iter().map(|repo| RepoCache::new(&self.cache, &repo));
        caches.find(|cache| cache.snapshots().iter().any(|folder| model.starts_with(folder)))
    }

    /// Whether dssd fetched the weights of the model at this folder or GGUF file.
    pub fn has_downloaded(&self, model: &Path) -> bool {
        self.repo_that_holds(model).is_some_and(|cache| {
            let is_weights = |own: &Download| {
                [".gguf", ".safetensors"].iter().any(|end| own.name.ends_with(end))
            };
            cache.downloads().iter().any(|own| is_weights(own) && belongs(&cache, own, model))
        })
    }

    /// Returns the bytes that were freed.
    pub fn delete_download(&self, model: &Path) -> Result<u64> {
        let Some(cache) = self.repo_that_holds(model) else { return Ok(0) };
        let (own, others): (Vec<_>, Vec<_>) =
            cache.downloads().into_iter().partition(|own| belongs(&cache, own, model));
        let mut freed = 0;
        for download in &own {
            freed += remove(&place_of(&cache, download))?;
        }
        let still_linked = linked_files(&cache);
        for Download { hash, .. } in &own {
            let blob = cache.blob(hash);
            let is_hash = hash.bytes().all(|digit| digit.is_ascii_hexdigit());
            if is_hash && blob.canonicalize().is_ok_and(|real| !still_linked.contains(&real)) {
                freed += remove(&blob)?;
            }
        }
        cache.note_downloads(&others).map(|()| freed)
    }
}

fn place_of(cache: &RepoCache, download: &Download) -> PathBuf {
    cache.snapshot_at(&download.commit).join(&download.name)
}

/// A repository may hold GGUF files beside its safetensors, and each of those is a model of its own.
fn belongs(cache: &RepoCache, download: &Download, model: &Path) -> bool {
    let place = place_of(cache, download);
    match download.name.ends_with(".gguf") {
        true => gguf::part_paths(model).contains(&place),
        false => place.parent() == Some(model),
    }
}

/// What the files of all commits lead to.
fn linked_files(cache: &RepoCache) -> HashSet<PathBuf> {
    let files =
        |folder: PathBuf| files_under(&folder).into_iter().map(move |name| folder.join(name));
    cache
        .snapshots()
        .into_iter()
        .flat_map(files)
        .filter_map(|file| file.canonicalize().ok())
        .collect()
}

/// A link frees nothing.
fn remove(path: &Path) -> Result<u64> {
    let Ok(facts) = path.symlink_metadata() else { return Ok(0) };
    std::fs::remove_file(path).writing(path)?;
    Ok(if facts.is_file() { facts.len() } else { 0 })
}
