//! The model in use, and the dialog that picks another.

use std::path::Path;

use egui::{Align, Layout, ScrollArea, Ui, UiBuilder, vec2};

use super::hub_search;
use crate::gui::action::{Action, Actions, ModelAction, ViewAction};
use crate::gui::files::{Browse, typed_name};
use crate::gui::state::{Dialog, Field, State};
use crate::gui::theme::{CONTROL_HEIGHT, colours, semibold};
use crate::gui::views::text_field;
use crate::gui::widgets::{
    Icon, at_right, card_frame, hint, icon_button, list_row, primary_button, segments, was_entered,
    with_own_ids,
};
use crate::gui::worker::kind_of_heads;
use crate::gui::worker::model_list::{Listing, recommend};
use crate::hub::catalogue;
use crate::weights::precision::Precision;

const ARROW_WIDTH: f32 = 12.0;
/// At the end of a row, for its precision and its Delete button.
const CONTROLS_WIDTH: f32 = 170.0;
const LIST_HEIGHT: f32 = 440.0;

pub fn choose(model: &str, precision: Precision, state: &State, actions: &mut Actions) {
    actions.edit_settings(state, |settings, _| settings.set_precision(model, precision));
    actions.push(Action::Choose(model.to_owned()));
}

pub fn button(ui: &mut Ui, state: &State, actions: &mut Actions) {
    let options = state.options();
    let listing = state.library.listings.iter().find(|own| own.is(&options.model));
    let file_name =
        || Path::new(&options.model).file_name().unwrap_or_default().to_string_lossy().into();
    let name: String = listing.map_or_else(file_name, |own| own.name.clone());
    let details = match &state.model {
        Some(model) => {
            let precision = model.author.precision.as_deref().unwrap_or_default();
            format!("{precision} · {}", kind_of_heads(&model.heads_in_use))
        }
        None => listing.map_or(options.model.clone(), |own| own.describe(options.precision)),
    };
    let card = card_frame(ui).inner_margin(0).corner_radius(8).show(ui, |ui| {
        let row = ui.add_enabled_ui(state.can_change_model(), |ui| {
            list_row(ui, [&name, &details], false, ARROW_WIDTH)
        });
        Icon::Down.paint(
            ui.painter(),
            row.inner.rect.right_top() + vec2(-14.0, 14.0),
            colours(ui).quiet,
        );
        row.inner
    });
    let button = card.inner.accessible_name(format!("Choose a model. Now: {name}, {details}"));
    let button = button.on_hover_text(format!("{name}\n{details}\nCtrl+L loads another."));
    if button
        .on_disabled_hover_text("The model is busy with a long job. Stop that first.")
        .clicked()
    {
        actions.push(ViewAction::OpenDialog(Dialog::models(Vec::new())));
    }
}

/// `folder` holds the files of a folder that was chosen, which are then all that is listed.
pub fn dialog(
    ui: &mut Ui,
    typed: &String,
    folder: &[Listing],
    state: &State,
    actions: &mut Actions,
) {
    ui.horizontal(|ui| at_right(ui, |ui| name_row(ui, typed, state, actions)));
    let words = typed.trim();
    let area = ScrollArea::vertical().max_height(LIST_HEIGHT).min_scrolled_height(LIST_HEIGHT);
    area.auto_shrink(false).show(ui, |ui| {
        ui.spacing_mut().item_spacing.y = 2.0;
        if folder.is_empty() {
            library(ui, words, state, actions);
        } else {
            section(ui, "In that folder", folder.iter().collect(), words, state, actions);
        }
    });
    hint(
        ui,
        "Rates are estimates for the full model, which drafting adds to. You can also drop a model on the window.",
    );
}

/// From right to left. Nothing that is typed goes to the Hub's search until the user asks.
fn name_row(ui: &mut Ui, typed: &String, state: &State, actions: &mut Actions) {
    let name = typed_name(typed);
    let is_model = name.is_some_and(|own| {
        own.contains(['/', '\\']) || own.ends_with(".gguf") || catalogue::find(own).is_some()
    });
    let go = primary_button(ui, name.is_some(), if is_model { "Load" } else { "Search the Hub" });
    for (label, browse) in [("Folder…", Browse::ModelFolder), ("File…", Browse::ModelFile)] {
        if ui.button(label).clicked() {
            actions.push(Action::Browse(browse));
        }
    }
    let field = text_field(
        ui,
        Field::Dialog,
        typed,
        "Words to search for, or a path or Hub id",
        state,
        actions,
    );
    match name.map(str::to_owned).filter(|_| go.clicked() || was_entered(&field)) {
        Some(name) if is_model => actions.push(Action::Choose(name)),
        Some(words) => actions.push(ModelAction::Search(words)),
        None => {}
    }
}

fn library(ui: &mut Ui, words: &str, state: &State, actions: &mut Actions) {
    let library = &state.library;
    if let Some((listing, variant)) = recommend(&library.listings).filter(|_| words.is_empty()) {
        heading(ui, "Recommended for this machine");
        let is_quantised_here = variant.precision != Precision::Native;
        let name = if is_quantised_here {
            format!("{} in {}", listing.name, variant.label)
        } else {
            listing.name.clone()
        };
        let row = card_frame(ui)
            .inner_margin(2)
            .show(ui, |ui| list_row(ui, [&name, &listing.describe(variant.precision)], false, 0.0));
        if row.inner.clicked() {
            choose(&listing.model, variant.precision, state, actions);
        }
    }
    let (mut here, elsewhere): (Vec<_>, Vec<_>) =
        library.listings.iter().partition(|own| own.source.is_some());
    let recent = &state.settings.recent_models;
    here.sort_by_key(|own| recent.iter().position(|model| own.is(model)).unwrap_or(recent.len()));
    let (quantised, whole) = elsewhere.into_iter().partition(|own| own.variants.len() == 1);
    section(ui, "On this machine", here, words, state, actions);
    section(ui, "Quantised files to download", quantised, words, state, actions);
    if let Some(search) = library.search.as_ref().filter(|search| search.words == words) {
        hub_search::show(
            ui,
            search,
            library.capacity.map_or(u64::MAX, |own| own.room.ram),
            actions,
        );
    }
    section(ui, "Full-size weights to download", whole, words, state, actions);
}

pub fn heading(ui: &mut Ui, text: &str) {
    ui.add_space(6.0);
    ui.label(semibold(text).small().weak());
}

fn section(
    ui: &mut Ui,
    name: &str,
    mut listings: Vec<&Listing>,
    words: &str,
    state: &State,
    actions: &mut Actions,
) {
    let words = words.to_lowercase();
    listings
        .retain(|own| words.split_whitespace().all(|word| own.name.to_lowercase().contains(word)));
    if !listings.is_empty() {
        heading(ui, name);
    }
    for listing in listings {
        with_own_ids(ui, ("listing", &listing.model), |ui| row(ui, listing, state, actions));
    }
}

fn row(ui: &mut Ui, listing: &Listing, state: &State, actions: &mut Actions) {
    let mut precision = state.settings.precision_of(&listing.model);
    let is_loaded = state.model.as_ref().is_some_and(|model| listing.is(&model.options.model));
    let row =
        list_row(ui, [&listing.name, &listing.describe(precision)], is_loaded, CONTROLS_WIDTH);
    if row.clicked() {
        actions.push(Action::Choose(listing.model.clone()));
    }
    let place = UiBuilder::new().max_rect(row.rect.shrink2(vec2(10.0, 0.0)));
    let ui = &mut ui.new_child(place.layout(Layout::right_to_left(Align::Center)));
    ui.spacing_mut().item_spacing.x = 4.0;
    if listing.download.is_some() {
        let delete = ui.add_enabled_ui(!is_loaded, |ui| {
            icon_button(ui, Icon::Delete, &format!("Delete {}", listing.name))
        });
        if delete.inner.on_disabled_hover_text("It is in use. Load another model first.").clicked()
        {
            actions.push(ViewAction::OpenDialog(Dialog::DeleteModel(listing.clone())));
        }
    } else {
        ui.add_space(CONTROL_HEIGHT + 4.0);
    }
    let choices: Vec<_> =
        listing.variants.iter().map(|own| (own.precision, own.label.as_str())).collect();
    if choices.len() > 1 && segments(ui, &mut precision, &choices) {
        actions
            .edit_settings(state, |settings, _| settings.set_precision(&listing.model, precision));
    }
}
