//! A layer's or a head's best guesses, with a bar for each.

use egui::{Label, RichText, Ui};

use super::{meter, short_hint};
use crate::engine::reply::spell_out;
use crate::gui::theme::{SEMIBOLD, WEIGHT_AXIS};
use crate::inspect::lens::Reading;

/// The reply's `own` token stands out.
pub fn show(ui: &mut Ui, title: &str, reading: &Reading, own: u32, lines: usize) {
    ui.spacing_mut().item_spacing = [6.0, 1.0].into();
    ui.spacing_mut().interact_size.y = 17.0;
    short_hint(ui, title);
    for guess in reading.top.iter().take(lines) {
        let text = RichText::new(format!(
            "{:>3.0}% {}",
            100.0 * guess.probability,
            spell_out(&guess.text)
        ));
        let text =
            if guess.id == own { text.variation(WEIGHT_AXIS, SEMIBOLD) } else { text.weak() };
        ui.horizontal(|ui| {
            meter(ui, 28.0, guess.probability, "Probability");
            ui.add(Label::new(text.monospace()).truncate());
        });
    }
}
