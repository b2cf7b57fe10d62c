//! All that is drawn. A view reads the state, and says what the user asked for.

mod keys;
mod panels;
mod tabs;

use egui::{CentralPanel, Popup, Response, Ui};

use crate::gui::action::{Action, Actions, Edit, ViewAction};
use crate::gui::files::{Browse, Export, Subject};
use crate::gui::state::{Dialog, Field, State, Tab};
use crate::gui::widgets::{name_field, ring_focus};
use crate::report::charts::Chart;

pub fn show(ui: &mut Ui, state: &State) -> Vec<Action> {
    let (mut actions, has_menu) = (Actions::default(), Popup::is_any_open(ui.ctx()));
    ui.input_mut(|input| {
        keys::read(input, has_menu, state, &mut actions);
        for path in input.raw.dropped_files.iter().map(|file| file.path()) {
            let purpose = Browse::for_dropped(path, state.tab == Tab::Benchmark);
            actions.push(Action::UseFile(purpose, path.to_owned()));
        }
    });
    panels::show(ui, state, &mut actions);
    let ground = egui::Frame::new().fill(ui.visuals().panel_fill);
    CentralPanel::default().frame(ground).show(ui, |ui| tabs::show(ui, state, &mut actions));
    panels::show_overlays(ui, state, &mut actions);
    ring_focus(ui);
    actions.in_order()
}

/// Gives a field the keyboard, if it is the one that should have it.
fn take_focus(response: &Response, field: Field, state: &State, actions: &mut Actions) {
    if state.focus == Some(field) {
        response.request_focus();
        actions.push(ViewAction::Focused(field));
    }
}

/// A line of text that the state holds.
fn text_field(
    ui: &mut Ui,
    field: Field,
    text: &String,
    name: &str,
    state: &State,
    actions: &mut Actions,
) -> Response {
    let response =
        actions.edit(text, |text| Edit::Text(field, text), |text, _| name_field(ui, text, name));
    take_focus(&response, field, state, actions);
    response
}

/// Asks where a figure is to go.
fn export_dialog(subject: Subject, extension: &'static str) -> ViewAction {
    let title = match &subject {
        Subject::Chart(chart) => chart.title,
        Subject::Timeline => "Timeline",
        Subject::Layers => "Layers",
    };
    let what = Export::Figure(subject, extension);
    ViewAction::OpenDialog(Dialog::Export { typed: what.suggest(title), what })
}

fn export_chart((chart, extension): (&Chart, &'static str)) -> ViewAction {
    export_dialog(Subject::Chart(Box::new(chart.clone())), extension)
}
