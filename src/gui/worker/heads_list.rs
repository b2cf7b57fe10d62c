//! The sets of exit heads that the loaded model could use.

use crate::draft::store::{HeadsSet, HeadsStore, Kind};
use crate::engine::Engine;

#[derive(Clone, Debug)]
pub struct HeadsChoice {
    pub label: String,
    /// In the model's store. Heads that were named on the command line may be in none.
    pub id: String,
    pub origin: String,
    pub is_in_use: bool,
}

fn label(set: &HeadsSet) -> String {
    let name = match set.kind {
        Kind::Trained => &format!("Trained here, {}", set.id),
        Kind::Bundled => "Bundled with dssd",
        Kind::Calibrated => "Calibrated here",
        Kind::Published => "Published",
        Kind::None => "No exit heads",
    };
    match set.card.as_ref().and_then(|card| card.heads.first()) {
        Some(first) => {
            format!("{name} (first head right {:.0}% of the time)", 100.0 * first.agreement)
        }
        None => name.to_owned(),
    }
}

pub fn choices(store: Option<&HeadsStore>, engine: &Engine) -> Vec<HeadsChoice> {
    let choice = |set: HeadsSet| HeadsChoice {
        label: label(&set),
        is_in_use: set.origin == *engine.heads_origin(),
        origin: set.origin.to_string(),
        id: set.id,
    };
    let sets = store.into_iter().flat_map(|store| store.sets().unwrap_or_default());
    let mut choices: Vec<HeadsChoice> = sets.map(choice).collect();
    if !choices.iter().any(|choice| choice.is_in_use) {
        let (id, origin) = (engine.heads().name().id.clone(), engine.heads_origin().to_string());
        choices
            .insert(0, HeadsChoice { label: "Named by you".into(), id, origin, is_in_use: true });
    }
    choices
}
