//! An attached file, as a chip with its name and its size.

use egui::{Button, Response, RichText, Ui};

use crate::gui::theme::colours;
use crate::gui::widgets::{counted, hint};
use crate::text::document::Document;

const LONGEST_NAME: usize = 40;
/// Of its text, for the tooltip.
const EXCERPT: usize = 400;

fn shortened(text: &str, most: usize) -> String {
    if text.chars().nth(most).is_some() { format!("{text:.most$}…") } else { text.to_owned() }
}

/// One that `can_go` has a cross, and a click removes it.
pub fn chip(ui: &mut Ui, document: &Document, can_go: bool) -> Response {
    let size =
        document.tokens.map_or(String::new(), |count| format!(" · {}", counted(count, "token")));
    let label = format!("{}{size}", shortened(&document.name, LONGEST_NAME));
    let mut button =
        Button::new(RichText::new(&label).size(12.5)).fill(colours(ui).side).corner_radius(8);
    button = if can_go { button.right_text("×") } else { button.sense(egui::Sense::hover()) };
    let name = format!("{}: {label}", if can_go { "Remove" } else { "Attached" });
    ui.add(button)
        .accessible_name(name)
        .on_hover_ui(|ui| _ = hint(ui, shortened(&document.text, EXCERPT)))
}
