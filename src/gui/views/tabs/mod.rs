//! One view for each tab of the window.

mod benchmark;
mod chat;
mod layers;
mod model;
mod serve;

use egui::Ui;

use crate::gui::action::Actions;
use crate::gui::state::{State, Tab};
use crate::gui::widgets::with_own_ids;

pub fn show(ui: &mut Ui, state: &State, actions: &mut Actions) {
    with_own_ids(ui, state.tab, |ui| match state.tab {
        Tab::Chat => chat::show(ui, state, actions),
        Tab::Layers => layers::show(ui, state, actions),
        Tab::Benchmark => benchmark::show(ui, state, actions),
        Tab::Model => model::show(ui, state, actions),
        Tab::Serve => serve::show(ui, state, actions),
    });
}
