//! The model in use, and the dialog that picks another.

use std::path::Path;

use egui::{ScrollArea, Ui, vec2};

use crate::gui::action::{Action, Actions, ViewAction};
use crate::gui::files::{Browse, typed_name};
use crate::gui::state::{Dialog, Field, State};
use crate::gui::theme::{colours, semibold};
use crate::gui::views::text_field;
use crate::gui::widgets::{
    Icon, at_right, card_frame, hint, list_row, primary_button, was_entered,
};
use crate::gui::worker::Listing;
use crate::hub::catalogue;

/// A model that no list holds is described by its path or id.
fn listing_of(model: &str, listings: &[Listing]) -> Listing {
    let name = catalogue::find(model).map_or(model, |entry| entry.name);
    listings.iter().find(|listing| listing.model == name).cloned().unwrap_or_else(|| Listing {
        name: Path::new(name).file_name().map_or(name.into(), |own| own.to_string_lossy().into()),
        model: model.into(),
        details: String::new(),
        place: model.into(),
    })
}

const ARROW_WIDTH: f32 = 12.0;

pub fn button(ui: &mut Ui, state: &State, actions: &mut Actions) {
    let Listing { name, details, place, .. } = listing_of(&state.options().model, &state.listings);
    let details = if details.is_empty() { place } else { details };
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
    ui.horizontal(|ui| {
        at_right(ui, |ui| {
            let load = primary_button(ui, typed_name(typed).is_some(), "Load");
            for (name, browse) in [("Folder…", Browse::ModelFolder), ("File…", Browse::ModelFile)]
            {
                if ui.button(name).clicked() {
                    actions.push(Action::Browse(browse));
                }
            }
            let field =
                text_field(ui, Field::Dialog, typed, "Folder, file or Hub id", state, actions);
            if load.clicked() || was_entered(&field) {
                actions.extend(typed_name(typed).map(|name| Action::Choose(name.into())));
            }
        });
    });
    let recent: Vec<Listing> = state
        .settings
        .recent_models
        .iter()
        .map(|model| listing_of(model, &state.listings))
        .collect();
    let is_new = |listing: &&Listing| recent.iter().all(|other| other.name != listing.name);
    let sections = match folder {
        [] => vec![
            ("Recent", recent.iter().collect()),
            ("Other models", state.listings.iter().filter(is_new).collect()),
        ],
        files => vec![("In that folder", files.iter().collect::<Vec<_>>())],
    };
    let loaded =
        state.model.as_ref().map(|model| listing_of(&model.options.model, &state.listings).model);
    let query = typed.trim().to_lowercase();
    ScrollArea::vertical().max_height(420.0).min_scrolled_height(420.0).auto_shrink(false).show(
        ui,
        |ui| {
            ui.spacing_mut().item_spacing.y = 2.0;
            for (heading, mut listings) in sections {
                listings.retain(|listing| listing.name.to_lowercase().contains(&query));
                if !listings.is_empty() {
                    ui.add_space(6.0);
                    ui.label(semibold(heading).small().weak());
                }
                for Listing { name, model, details, place } in listings {
                    let about =
                        if details.is_empty() { place } else { &format!("{details} · {place}") };
                    if list_row(ui, [name, about], loaded.as_ref() == Some(model), 0.0).clicked() {
                        actions.push(Action::Choose(model.clone()));
                    }
                }
            }
        },
    );
    hint(ui, "You can also drop a model's file or folder on the window.");
}
