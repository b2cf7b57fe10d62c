//! The sets of exit heads that the loaded model could use.

use crate::draft::store::{HeadsSet, HeadsStore};
use crate::engine::Engine;

#[derive(Clone, Debug)]
pub struct HeadsChoice {
    pub label: String,
    pub set: HeadsSet,
}

/// In a few words.
pub fn kind_of(set: &HeadsSet) -> &'static str {
    match set {
        HeadsSet::None => "no exit heads",
        HeadsSet::Quick(_) => "quick exit heads",
        HeadsSet::Bundled => "bundled exit heads",
        HeadsSet::Makers { .. } => "its makers' heads",
        HeadsSet::Published(_) => "published exit heads",
        HeadsSet::Trained { .. } | HeadsSet::Calibrated(_) | HeadsSet::Own(_) => "your exit heads",
    }
}

fn label(set: &HeadsSet, fingerprint: &str) -> String {
    let name = match set {
        HeadsSet::Trained { id, .. } => &format!("Trained here, {id}"),
        HeadsSet::Bundled => "Bundled with dssd",
        HeadsSet::Calibrated(_) => "Calibrated here",
        HeadsSet::Published(_) => "Published",
        HeadsSet::Makers { format, .. } => &format!("{}, from its makers", format.name()),
        HeadsSet::Quick(_) => "Quick, for seeing early exit",
        HeadsSet::Own(_) => "The model's own head",
        HeadsSet::None => "No exit heads",
    };
    match set.card(fingerprint).as_ref().and_then(|card| card.heads.first()) {
        Some(first) => {
            format!("{name} (first head right {:.0}% of the time)", 100.0 * first.agreement)
        }
        None => name.to_owned(),
    }
}

/// Heads that were named on the command line may be in no store.
pub fn choices(store: Option<&HeadsStore>, engine: &Engine) -> Vec<HeadsChoice> {
    let choice = |set| HeadsChoice { label: label(&set, &engine.identity().fingerprint), set };
    let sets = store.into_iter().flat_map(|store| store.sets().unwrap_or_default());
    let mut choices: Vec<HeadsChoice> = sets.map(choice).collect();
    let in_use = engine.heads().set();
    if choices.iter().all(|choice| choice.set != *in_use) {
        choices.insert(0, HeadsChoice { label: "Named by you".into(), set: in_use.clone() });
    }
    choices
}
