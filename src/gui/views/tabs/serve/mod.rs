//! The Serve tab: the server, its requests, and the tuner.

mod log;
mod tuner;

use egui::{DragValue, RichText, Ui};

use crate::gui::action::{Action, Actions};
use crate::gui::state::{Activity, State};
use crate::gui::widgets::{card, copy_button, hint, labelled, page, primary_button, title};

pub fn show(ui: &mut Ui, state: &State, actions: &mut Actions) {
    page(ui, "serve", |ui| {
        card(ui, |ui| server(ui, state, actions));
        card(ui, |ui| log::show(ui, &state.serve.log));
        tuner::show(ui, state, actions);
    });
}

fn server(ui: &mut Ui, state: &State, actions: &mut Actions) {
    title(ui, "Server");
    let is_tuned = state.serve.tuned.as_ref().is_some_and(|tuned| tuned.meets_limits);
    let load = if is_tuned { ", with the load that the tuner found" } else { "" };
    let about = format!(
        "It speaks OpenAI's and Anthropic's APIs to this machine only{load}. It takes the method, the accuracy and the open chat's Think as they \
         stand when it starts. You can go on chatting while it runs."
    );
    hint(ui, about);
    ui.horizontal(|ui| {
        let is_on = state.activity == Activity::Serving;
        if primary_button(
            ui,
            is_on || state.can_start(),
            if is_on { "Stop the server" } else { "Start the server" },
        )
        .clicked()
        {
            actions.push(if is_on { Action::Stop } else { Action::Serve });
        }
        ui.add_space(8.0);
        match state.serve.address {
            Some(address) => {
                let url = format!("http://{address}/v1");
                ui.label(RichText::new(&url).monospace());
                copy_button(ui, "Copy the address", || url);
            }
            None => actions
                .edit_settings(state, |own, _| labelled(ui, "Port", DragValue::new(&mut own.port))),
        }
    });
}
