//! What the user should know about a loaded model.

use std::path::Path;

use super::Engine;
use crate::draft::store::HeadsSet;
use crate::load::DraftModelState;

impl Engine {
    /// The folder of the quick heads, if they are the set in use and have yet to be made.
    pub fn missing_quick_heads(&self) -> Option<&Path> {
        match self.heads().set() {
            HeadsSet::Quick(folder) if self.heads().depths().is_empty() => Some(folder),
            _ => None,
        }
    }

    pub fn add_note(&mut self, note: String) {
        if !self.loaded.notes.contains(&note) {
            self.loaded.notes.push(note);
        }
    }

    /// What the user should know about how the model was loaded.
    pub fn notes(&self) -> Vec<String> {
        let has_heads = !self.heads().depths().is_empty();
        let notes = [
            (
                self.loaded.draft_model == DraftModelState::Offered,
                "A small draft model would make this model much faster. It is a download of 269 MB.",
            ),
            (
                self.missing_quick_heads().is_some()
                    && self.loaded.draft_model == DraftModelState::None,
                "Only lookup drafts for this model. Heads that you train for it would make it faster.",
            ),
            (
                has_heads && self.heads().calibration().levels.is_empty(),
                "These heads have no calibration, so accuracy levels are off and Auto is used.",
            ),
            (
                self.heads().have_automatic_shortlist()
                    && !self.heads().calibration().levels.is_empty(),
                "These heads draft from an automatic shortlist, on which their accuracy levels are \
                 approximate. `dssd calibrate --shortlist` makes them exact.",
            ),
            (
                self.loaded.tokenizer.template().is_none(),
                "Completion mode: this model has no chat template, so it continues the text.",
            ),
        ];
        let notes = notes.into_iter().filter(|(holds, _)| *holds).map(|(_, note)| note.into());
        self.loaded.notes.iter().cloned().chain(notes).collect()
    }
}
