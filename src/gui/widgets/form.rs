//! The rows of a panel of settings.

use std::ops::RangeInclusive;

use egui::emath::Numeric;
use egui::{Checkbox, DragValue, Ui};

use super::{at_right, form_row};

pub fn tick(ui: &mut Ui, is_enabled: bool, value: &mut bool, name: &str, about: &str) {
    ui.scope(|ui| {
        ui.spacing_mut().interact_size.y = 22.0;
        ui.add_enabled(is_enabled, Checkbox::new(value, name)).on_hover_text(about);
    });
}

/// Unless a field is named outright, a screen reader takes its tooltip for its name.
pub fn number_row(ui: &mut Ui, name: &str, field: DragValue, about: &str) {
    form_row(ui, name, |ui| _ = ui.add(field).accessible_name(name).on_hover_text(about));
}

/// A number that is left to the program until its box is ticked.
pub fn optional<N: Numeric>(
    ui: &mut Ui,
    value: &mut Option<N>,
    name: &str,
    first: N,
    range: RangeInclusive<N>,
) {
    ui.horizontal(|ui| {
        let mut is_set = value.is_some();
        let tick = ui.checkbox(&mut is_set, name);
        *value = is_set.then(|| value.unwrap_or(first));
        if let Some(value) = value {
            at_right(ui, |ui| ui.add(DragValue::new(value).range(range)).labelled_by(tick.id));
        }
    });
}
