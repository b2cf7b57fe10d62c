//! The dialogs that stand over the window.

use egui::{Grid, Id, Modal, Ui};

use super::model_picker;
use crate::base::files::expand_home;
use crate::base::hardware::describe_size;
use crate::gui::action::{Action, Actions, ChatAction, ModelAction, ViewAction};
use crate::gui::files::{Browse, Export, typed_name};
use crate::gui::reply::Chat;
use crate::gui::state::{Dialog, Field, State};
use crate::gui::views::keys::KEYS;
use crate::gui::views::text_field;
use crate::gui::widgets::{
    Icon, at_right, card_frame, icon_button, paragraph, primary_button, title, was_entered,
};

pub fn show(ui: &mut Ui, state: &State, actions: &mut Actions) {
    let Some(dialog) = &state.dialog else { return };
    let (heading, width) = match dialog {
        Dialog::Keys => ("Keys", 420.0),
        Dialog::Models { .. } => ("Load a model", 760.0),
        Dialog::Export { .. } => ("Export", 520.0),
        Dialog::Replace { .. } => ("Replace the file?", 420.0),
        Dialog::RenameChat { .. } => ("Rename the chat", 420.0),
        Dialog::DeleteChat(_) => ("Delete the chat?", 420.0),
        Dialog::DeleteModel(_) => ("Delete the model?", 420.0),
        Dialog::NamePreset(_) => ("Save as a preset", 420.0),
    };
    let frame =
        card_frame(ui).inner_margin(18).corner_radius(12).shadow(ui.visuals().window_shadow);
    let modal = Modal::new(Id::unique(heading)).frame(frame).show(ui.ctx(), |ui| {
        ui.set_width(width);
        ui.horizontal(|ui| {
            title(ui, heading);
            if at_right(ui, |ui| icon_button(ui, Icon::Close, "Close the dialog")).clicked() {
                ui.close();
            }
        });
        contents(ui, dialog, state, actions);
    });
    if modal.should_close() {
        actions.push(ViewAction::CloseDialog);
    }
}

fn contents(ui: &mut Ui, dialog: &Dialog, state: &State, actions: &mut Actions) {
    match dialog {
        Dialog::Keys => keys(ui),
        Dialog::Models { typed, folder } => model_picker::dialog(ui, typed, folder, state, actions),
        Dialog::Export { what, typed } => export(ui, what, typed, state, actions),
        Dialog::Replace { what, path } => {
            paragraph(
                ui,
                format!("{} exists already. Exporting replaces what it holds.", path.display()),
            );
            if confirm(ui, "Replace", true) {
                actions.push(Action::Replace(what.clone(), path.clone()));
            }
        }
        Dialog::RenameChat { path, title } => {
            let is_entered = field(ui, title, "Title", state, actions);
            let title = Chat::title_from(title);
            if (confirm(ui, "Save the title", !title.is_empty()) || is_entered) && !title.is_empty()
            {
                actions.push(ChatAction::Rename { path: path.clone(), title });
            }
        }
        Dialog::DeleteModel(listing) => {
            let size = describe_size(listing.file_bytes);
            let others = "Other programs that use Hugging Face's cache lose it too.";
            paragraph(ui, format!("The {size} of {} will be deleted. {others}", listing.name));
            if confirm(ui, "Delete it", true) {
                actions.extend(listing.download.clone().map(ModelAction::Delete));
            }
        }
        Dialog::NamePreset(typed) => {
            let (is_entered, name) =
                (field(ui, typed, "Name", state, actions), Chat::title_from(typed));
            let verb = if state.settings.presets.contains_key(&name) { "Replace" } else { "Save" };
            if (confirm(ui, &format!("{verb} the preset"), !name.is_empty()) || is_entered)
                && !name.is_empty()
            {
                actions.edit_settings(state, |settings, _| {
                    settings.presets.insert(name, state.reply_options().clone())
                });
                ui.close();
            }
        }
        Dialog::DeleteChat(summary) => {
            paragraph(ui, format!("“{}” will be deleted for good.", summary.title));
            if confirm(ui, "Delete it", true) {
                actions.push(ChatAction::Delete(summary.path.clone()));
            }
        }
    }
}

/// Returns whether Enter was pressed in it.
fn field(ui: &mut Ui, text: &String, name: &str, state: &State, actions: &mut Actions) -> bool {
    was_entered(&text_field(ui, Field::Dialog, text, name, state, actions))
}

/// The last row of a dialog. Returns whether the user went ahead.
fn confirm(ui: &mut Ui, name: &str, is_enabled: bool) -> bool {
    ui.add_space(4.0);
    let row = ui.horizontal(|ui| {
        at_right(ui, |ui| {
            let go = primary_button(ui, is_enabled, name);
            if ui.button("Cancel").clicked() {
                ui.close();
            }
            go.clicked()
        })
    });
    row.inner
}

fn export(ui: &mut Ui, what: &Export, typed: &String, state: &State, actions: &mut Actions) {
    let row = ui.horizontal(|ui| {
        at_right(ui, |ui| {
            if ui.button("Browse…").clicked() {
                actions.push(Action::Browse(Browse::Export(what.clone(), expand_home(typed))));
            }
            field(ui, typed, "File to write", state, actions)
        })
    });
    let path = typed_name(typed).map(|name| what.complete(&expand_home(name)));
    if confirm(ui, "Write the file", path.is_some()) || row.inner {
        actions.extend(path.map(|path| Action::Export(what.clone(), path)));
    }
}

fn keys(ui: &mut Ui) {
    let command = if cfg!(target_os = "macos") { "Cmd" } else { "Ctrl" };
    ui.spacing_mut().interact_size.y = 20.0;
    Grid::new("keys").num_columns(2).spacing([24.0, 6.0]).show(ui, |ui| {
        for (keys, what) in KEYS {
            ui.monospace(keys.replace("Ctrl", command));
            ui.label(what);
            ui.end_row();
        }
    });
}
