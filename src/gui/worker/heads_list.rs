//! The sets of exit heads that the loaded model could use.

use std::path::{Path, PathBuf};

use crate::draft::store::{Kept, Origin, bundled};
use crate::engine::{Engine, LoadOptions};
use crate::hub::catalogue::KnownHeads;
use crate::hub::heads::holds_heads;
use crate::hub::{Hub, Location};

#[derive(Clone, Debug)]
pub struct HeadsChoice {
    pub label: &'static str,
    /// What to load them by.
    pub name: String,
    pub is_in_use: bool,
}

/// Where heads that were trained in the window go when newer ones replace them.
pub fn previous_folder(trained: &Path) -> PathBuf {
    trained.join("previous")
}

pub fn choices(options: &LoadOptions, engine: &Engine, hub: &Hub) -> Vec<HeadsChoice> {
    let identity = engine.identity();
    let kept = |kind: Kept| {
        let home = hub.data_home.as_deref()?;
        kind.own(home, identity).or_else(|| kind.of_any_variant(home, identity))
    };
    let previous = kept(Kept::Trained).map(|folder| previous_folder(&folder));
    let published = options.catalogue_entry().and_then(|entry| match entry.heads {
        KnownHeads::Published { folder, .. } if holds_heads(Path::new(folder)) => {
            Some(folder.into())
        }
        KnownHeads::Published { repo, .. } => hub.cached_heads(&Location::Repo(repo.into())),
        _ => None,
    });
    let folders = [
        ("Trained here", kept(Kept::Trained)),
        ("Trained here, the time before", previous.filter(|folder| holds_heads(folder))),
        ("Calibrated here", kept(Kept::Shortlisted)),
        ("Published", published),
    ];
    let mut origins: Vec<(&str, Origin)> = folders
        .into_iter()
        .filter_map(|(label, folder)| Some((label, Origin::Folder(folder?))))
        .collect();
    if bundled::size(&identity.fingerprint).is_ok_and(|bytes| bytes > 0) {
        origins.push(("Bundled with dssd", Origin::Bundled));
    }
    origins.push(("No exit heads", Origin::None));
    if !origins.iter().any(|(_, origin)| origin == engine.heads_origin()) {
        origins.insert(0, ("Named by you", engine.heads_origin().clone()));
    }
    let choice = |(label, origin): (&'static str, Origin)| HeadsChoice {
        label,
        is_in_use: origin == *engine.heads_origin(),
        name: match origin {
            Origin::Own(_) => options.heads.clone().unwrap_or_default(),
            other => other.to_string(),
        },
    };
    origins.into_iter().map(choice).collect()
}
