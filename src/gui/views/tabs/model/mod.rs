//! The Model tab: where the model fits, its exit heads, and what it is.

mod heads;
mod memory;

use egui::{Button, Grid, Ui};
use serde_json::{Map, Value};

use crate::gui::action::{Action, Actions};
use crate::gui::files::typed_name;
use crate::gui::state::{Activity, Field, State};
use crate::gui::views::text_field;
use crate::gui::widgets::{at_right, card, even_cards, hint, page, title, was_entered};
use crate::inspect::report::facts;

const MOST_FACTS: usize = 500;

pub fn show(ui: &mut Ui, state: &State, actions: &mut Actions) {
    if !state.about.has_asked && state.activity == Activity::Idle {
        actions.push(Action::Describe(None));
    }
    page(ui, "model", |ui| {
        card(ui, |ui| memory::show(ui, state, actions));
        if let Some(model) = &state.model {
            even_cards(ui, "heads", 2, |ui, index| match index {
                0 => heads::choices(ui, model, state, actions),
                _ => heads::training(ui, model, state, actions),
            });
            heads::curves(ui, &state.about, actions);
        }
        if let Some(description) = &state.about.description {
            let report = &description.report;
            let tables = [("Architecture", &report.architecture), ("Tokenizer", &report.tokenizer)];
            even_cards(ui, "facts", 2, |ui, index| {
                title(ui, tables[index].0);
                table(ui, tables[index].0, tables[index].1);
            });
            card(ui, |ui| ui.collapsing("Metadata", |ui| table(ui, "Metadata", &report.metadata)));
        }
        card(ui, |ui| inspect_another(ui, state, actions));
    });
}

fn table(ui: &mut Ui, name: &str, entries: &Map<String, Value>) {
    ui.spacing_mut().interact_size.y = 18.0;
    Grid::new(name).num_columns(2).spacing([14.0, 3.0]).show(ui, |ui| {
        for (key, value) in facts(entries).take(MOST_FACTS) {
            hint(ui, key);
            ui.add(egui::Label::new(value).truncate());
            ui.end_row();
        }
    });
}

fn inspect_another(ui: &mut Ui, state: &State, actions: &mut Actions) {
    title(ui, "Would another model fit?");
    let (can_start, typed) = (state.can_start(), &state.about.typed);
    ui.horizontal(|ui| {
        at_right(ui, |ui| {
            let button = ui.add_enabled(can_start, Button::new("Describe it"));
            let field = text_field(
                ui,
                Field::OtherModel,
                typed,
                "A file, folder, Hub id or URL",
                state,
                actions,
            );
            if can_start && (button.clicked() || was_entered(&field)) {
                actions.push(Action::Describe(typed_name(typed).map(str::to_owned)));
                ui.scroll_with_delta(egui::vec2(0.0, 1e4));
            }
        });
    });
}
