//! The heads that dssd keeps for the user, so that a model finds them again without being told.
//!
//! They stand in `KIND/FINGERPRINT-VARIANT` under the data folder, so training a fine-tune never
//! replaces its base's heads. A folder that is named by the fingerprint alone is read too.

use std::path::{Path, PathBuf};

use super::Identity;
use crate::hub::heads::holds_heads;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kept {
    Trained,
    /// Whole-vocabulary heads, with thresholds for a shortlist.
    Shortlisted,
}

impl Kept {
    pub(super) fn root(self, home: &Path) -> PathBuf {
        home.join(if self == Self::Trained { "heads" } else { "shortlisted" })
    }

    /// Whether `folder` stands where heads of this kind are kept.
    pub fn is_kind_of(self, folder: &Path) -> bool {
        folder.parent().is_some_and(|parent| parent.ends_with(self.root(Path::new(""))))
    }

    /// Where this model's new heads go.
    pub fn folder(self, home: &Path, identity: &Identity) -> PathBuf {
        let Identity { fingerprint, variant, .. } = identity;
        let name =
            if variant.is_empty() { fingerprint } else { &format!("{fingerprint}-{variant}") };
        self.root(home).join(name)
    }

    pub fn own(self, home: &Path, identity: &Identity) -> Option<PathBuf> {
        let folders = [self.folder(home, identity), self.root(home).join(&identity.fingerprint)];
        folders.into_iter().find(|folder| holds_heads(folder))
    }

    /// The latest heads of any variant of this model, such as another quantisation.
    pub fn of_any_variant(self, home: &Path, identity: &Identity) -> Option<PathBuf> {
        let prefix = format!("{}-", identity.fingerprint);
        let entries = std::fs::read_dir(self.root(home)).ok()?.flatten();
        let variants =
            entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(&prefix));
        let folders = variants.map(|entry| entry.path()).filter(|folder| holds_heads(folder));
        folders.max_by_key(|folder| folder.metadata().and_then(|facts| facts.modified()).ok())
    }
}

#[test]
fn a_fine_tune_borrows_its_bases_heads_and_never_replaces_them() {
    use crate::testing::{copy_of, fixture};
    let identity = |path: &Path| {
        let checkpoint = crate::weights::checkpoint::Checkpoint::open(path).unwrap();
        Identity::of(&crate::hub::Location::Path(path.into()), &checkpoint).unwrap()
    };
    let (home, merged) = (tempfile::tempdir().unwrap(), copy_of("tiny-qwen3"));
    let (home, weights) = (home.path(), merged.path().join("model.safetensors"));
    let mut tensors = candle_core::safetensors::load(&weights, &candle_core::Device::Cpu).unwrap();
    let changed = tensors.get_mut("model.layers.3.self_attn.v_proj.weight").unwrap();
    *changed = changed.affine(1.0, 0.01).unwrap();
    candle_core::safetensors::save(&tensors, &weights).unwrap();
    let (base, tuned) = (identity(&fixture("tiny-qwen3")), identity(merged.path()));
    assert_eq!(identity(&fixture("gguf/tiny-qwen3.gguf")).variant, base.variant);

    let keep = |folder: PathBuf| {
        crate::base::output::write_atomically(&folder.join(crate::hub::heads::COMPACT_FILE), b"")
            .unwrap();
        Some(folder)
    };
    let of_base = keep(Kept::Trained.folder(home, &base));
    assert_eq!(Kept::Trained.own(home, &tuned), None);
    assert_eq!(Kept::Trained.of_any_variant(home, &tuned), of_base);
    let by_fingerprint = keep(home.join("heads").join(&base.fingerprint));
    assert_eq!(Kept::Trained.own(home, &tuned), by_fingerprint);
    let of_tuned = keep(Kept::Trained.folder(home, &tuned));
    assert_eq!([&base, &tuned].map(|model| Kept::Trained.own(home, model)), [of_base, of_tuned]);
}
