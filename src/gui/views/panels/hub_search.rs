//! The results of a search of the Hub, in the picker.

use egui::{RichText, Ui};

use super::model_picker::heading;
use crate::base::error::{Error, Result};
use crate::base::hardware::describe_size;
use crate::gui::action::{Action, Actions, ModelAction};
use crate::gui::state::library::Search;
use crate::gui::theme::colours;
use crate::gui::widgets::{counted, hint, list_row, sentence};
use crate::hub::search::{FoundRepo, RemoteFile};

/// `ram` is what is free for a model.
pub fn show(ui: &mut Ui, search: &Search, ram: u64, actions: &mut Actions) {
    heading(ui, "On the Hub");
    for FoundRepo { id, downloads } in &search.repos {
        let opened = search.opened.as_ref().filter(|(own, _)| own == id);
        let about = downloads.map_or(String::new(), |count| {
            format!("{} last month", counted(count as usize, "download"))
        });
        if list_row(ui, [id, &about], opened.is_some(), 0.0).clicked() {
            actions.push(ModelAction::OpenRepo(id.clone()));
        }
        if let Some((_, own)) = opened {
            ui.indent(id, |ui| files(ui, id, own.as_ref(), ram, actions));
        }
    }
    search.problem.iter().for_each(|error| problem(ui, error));
    if search.asked.is_some() {
        hint(ui, "Searching…");
    } else if search.next.is_some() {
        if ui.button(if search.problem.is_some() { "Search again" } else { "Show more" }).clicked()
        {
            actions.push(ModelAction::NextPage);
        }
    } else if search.repos.is_empty() {
        hint(ui, "No repository of GGUF files has that in its name.");
    }
}

fn problem(ui: &mut Ui, error: &Error) {
    ui.label(RichText::new(sentence(error)).color(colours(ui).error));
}

fn files(
    ui: &mut Ui,
    repo: &str,
    files: Option<&Result<Vec<RemoteFile>>>,
    ram: u64,
    actions: &mut Actions,
) {
    let files = match files {
        None => return drop(hint(ui, "Listing its files…")),
        Some(Err(error)) => return problem(ui, error),
        Some(Ok(files)) if files.is_empty() => {
            return drop(hint(ui, "It holds no model as a GGUF file."));
        }
        Some(Ok(files)) => files,
    };
    for RemoteFile { tag, bytes } in files {
        let about = match *bytes {
            Some(bytes) if bytes > ram => {
                format!("{} to download · too large for this machine", describe_size(bytes))
            }
            Some(bytes) => format!("{} to download", describe_size(bytes)),
            None => "To download".into(),
        };
        if list_row(ui, [tag, &about], false, 0.0).clicked() {
            actions.push(Action::Choose(format!("{repo}:{tag}")));
        }
    }
}
