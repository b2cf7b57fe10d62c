//! What stands around the tabs, and over them.

mod accuracy;
mod banners;
mod chat_list;
mod dialogs;
mod hub_search;
mod method;
mod model_picker;
mod reply_options;
mod settings;

use egui::{Align2, FontId, Frame, Id, LayerId, Margin, Order, Panel, RichText, Stroke, Ui};

use crate::gui::action::{Actions, ViewAction};
use crate::gui::state::{Dialog, State, Tab};
use crate::gui::theme::{colours, semibold};
use crate::gui::widgets::{Icon, at_right, icon_button, icon_toggle};

const SIDE_WIDTH: f32 = 256.0;
const SETTINGS_WIDTH: f32 = 288.0;
const BAR_HEIGHT: f32 = 48.0;

pub fn show(ui: &mut Ui, state: &State, actions: &mut Actions) {
    let side = Frame::new().fill(colours(ui).side);
    let left = Panel::left("side").resizable(false).exact_size(SIDE_WIDTH).frame(side);
    left.show(ui, |ui| {
        let foot = Panel::bottom("model and method").resizable(false).frame(side.inner_margin(12));
        foot.show(ui, |ui| {
            model_picker::button(ui, state, actions);
            actions.edit_settings(state, |settings, _| method::show(ui, settings, state));
            accuracy::show(ui, state, actions);
        });
        let margin = Margin { bottom: 0, top: 10, ..Margin::same(12) };
        side.inner_margin(margin).show(ui, |ui| chat_list::show(ui, state, actions));
    });
    let ground = Frame::new().fill(colours(ui).ground).inner_margin(Margin::symmetric(14, 0));
    let top = Panel::top("tabs").resizable(false).exact_size(BAR_HEIGHT).frame(ground);
    top.show(ui, |ui| ui.horizontal_centered(|ui| tab_bar(ui, state, actions)));
    if state.shows_settings {
        let right =
            Panel::right("settings").resizable(false).exact_size(SETTINGS_WIDTH).frame(side);
        right.show(ui, |ui| settings::show(ui, state, actions));
    }
    banners::show(ui, state, actions);
}

fn tab_bar(ui: &mut Ui, state: &State, actions: &mut Actions) {
    let colours = colours(ui);
    ui.spacing_mut().item_spacing.x = 2.0;
    for (number, tab) in (1..).zip(Tab::ALL) {
        let (name, is_open) = (format!("{tab:?}"), state.tab == tab);
        let text = if is_open { semibold(name) } else { RichText::new(name).color(colours.quiet) };
        let button = egui::Button::selectable(false, text).stroke(Stroke::NONE);
        let response = ui.add(button).on_hover_text(format!("Ctrl+{number}"));
        if is_open {
            let under = response.rect.x_range().shrink(8.0);
            ui.painter().hline(under, ui.max_rect().bottom() - 1.0, (2.0, colours.text));
        }
        if response.clicked() {
            actions.push(ViewAction::GoTo(tab));
        }
    }
    at_right(ui, |ui| {
        let toggle = icon_toggle(ui, Icon::Settings, state.shows_settings, "Settings");
        if toggle.on_hover_text("Settings").clicked() {
            actions.push(ViewAction::ToggleSettings);
        }
        if icon_button(ui, Icon::Help, "Keys").clicked() {
            actions.push(ViewAction::OpenDialog(Dialog::Keys));
        }
    });
}

pub fn show_overlays(ui: &mut Ui, state: &State, actions: &mut Actions) {
    dialogs::show(ui, state, actions);
    if ui.input(|input| !input.raw.hovered_files.is_empty()) {
        let (colours, screen) = (colours(ui), ui.ctx().content_rect());
        let painter = ui.ctx().layer_painter(LayerId::new(Order::Foreground, Id::unique("drop")));
        let text = match state.tab {
            Tab::Benchmark => "Drop a model, a file of prompts or a saved run",
            _ => "Drop a model, or a PDF, Word or text file for the message",
        };
        painter.rect_filled(screen, 0, colours.ground.gamma_multiply(0.92));
        painter.text(
            screen.center(),
            Align2::CENTER_CENTER,
            text,
            FontId::proportional(20.0),
            colours.text,
        );
    }
}
