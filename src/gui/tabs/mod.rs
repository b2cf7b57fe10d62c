//! One view for each tab of the window.

mod benchmark;
mod chat;
mod layers;
mod model;
pub mod serve;

use egui::Ui;

use super::actions::Action;
use super::settings::Settings;
use super::state::{State, Tab};
use super::widgets::with_own_ids;

pub fn show(ui: &mut Ui, settings: &mut Settings, state: &mut State, actions: &mut Vec<Action>) {
    with_own_ids(ui, state.tab, |ui| match state.tab {
        Tab::Chat => chat::show(ui, settings, state, actions),
        Tab::Layers => layers::show(ui, settings, state, actions),
        Tab::Benchmark => benchmark::show(ui, settings, state, actions),
        Tab::Model => model::show(ui, settings, state, actions),
        Tab::Serve => serve::show(ui, settings, state, actions),
    });
}
