//! The server's latest requests, with their timings, their tokens and its refusals.

use egui::{Label, RichText, ScrollArea, Ui};

use crate::gui::state::server::{Entry, Log, Outcome};
use crate::gui::theme::{colours, semibold};
use crate::gui::widgets::token::TokenStyle;
use crate::gui::widgets::{at_left, at_right, chips, counted, hint, title};
use crate::serve::timing::Timing;

pub fn show(ui: &mut Ui, Log(entries): &Log) {
    title(ui, "Requests");
    if entries.is_empty() {
        hint(ui, "Each request appears here, with its timings or the reason that it was refused.");
    }
    ui.spacing_mut().item_spacing.y = 2.0;
    let area = ScrollArea::vertical().id_salt("log").max_height(340.0).min_scrolled_height(340.0);
    area.show(ui, |ui| entries.iter().for_each(|entry| row(ui, entry)));
}

fn row(ui: &mut Ui, entry: &Entry) {
    let error = colours(ui).error;
    let outcome = match entry.outcome {
        Outcome::Running => semibold("Running").small(),
        Outcome::Failed => semibold("Ended early").small().color(error),
        Outcome::Refused(status) => semibold(format!("Refused with {status}")).small().color(error),
        Outcome::Done(Timing { ttft, tpot, tokens }) => {
            let rate =
                tpot.map_or(String::new(), |seconds| format!(" · {:.1} tokens/s", seconds.recip()));
            RichText::new(format!(
                "{}{rate} · first token in {ttft:.2} s",
                counted(tokens, "token")
            ))
            .small()
            .weak()
        }
    };
    ui.horizontal(|ui| {
        ui.label(RichText::new(&entry.time).monospace().weak());
        at_right(ui, |ui| {
            ui.label(outcome);
            at_left(ui, |ui| ui.add(Label::new(&entry.text).truncate()));
        });
    });
    if let Some((reply, flow)) = entry.tokens.as_deref() {
        let area =
            ScrollArea::vertical().id_salt(entry.id).max_height(84.0).min_scrolled_height(84.0);
        let all = 0..reply.tokens().len();
        area.stick_to_bottom(true).show(ui, |ui| {
            chips::show(ui, reply, all, &mut flow.borrow_mut(), TokenStyle::default())
        });
        ui.add_space(6.0);
    }
}
