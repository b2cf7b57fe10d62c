//! The server's latest requests, with their timings, their tokens and its refusals.

use egui::{Label, RichText, ScrollArea, Ui};

use crate::gui::server_state::{Entry, Log, Outcome};
use crate::gui::theme::{colours, semibold};
use crate::gui::widgets::token::TokenStyle;
use crate::gui::widgets::{at_left, at_right, chips, counted, hint, title};
use crate::serve::timing::Timing;

impl Log {
    pub fn show(&mut self, ui: &mut Ui) {
        title(ui, "Requests");
        if self.0.is_empty() {
            hint(
                ui,
                "Each request appears here, with its timings or the reason that it was refused.",
            );
        }
        ui.spacing_mut().item_spacing.y = 2.0;
        let area =
            ScrollArea::vertical().id_salt("log").max_height(340.0).min_scrolled_height(340.0);
        area.show(ui, |ui| self.0.iter_mut().for_each(|entry| entry.show(ui)));
    }
}

impl Entry {
    fn show(&mut self, ui: &mut Ui) {
        let error = colours(ui).error;
        let outcome = match self.outcome {
            Outcome::Running => semibold("Running").small(),
            Outcome::Failed => semibold("Ended early").small().color(error),
            Outcome::Refused(status) => {
                semibold(format!("Refused with {status}")).small().color(error)
            }
            Outcome::Done(Timing { ttft, tpot, tokens }) => {
                let rate = tpot
                    .map_or(String::new(), |seconds| format!(" · {:.1} tokens/s", seconds.recip()));
                RichText::new(format!(
                    "{}{rate} · first token in {ttft:.2} s",
                    counted(tokens, "token")
                ))
                .small()
                .weak()
            }
        };
        ui.horizontal(|ui| {
            ui.label(RichText::new(&self.time).monospace().weak());
            at_right(ui, |ui| {
                ui.label(outcome);
                at_left(ui, |ui| ui.add(Label::new(&self.text).truncate()));
            });
        });
        if let Some((reply, flow)) = self.tokens.as_deref_mut() {
            let area =
                ScrollArea::vertical().id_salt(self.id).max_height(84.0).min_scrolled_height(84.0);
            let all = 0..reply.tokens().len();
            area.stick_to_bottom(true)
                .show(ui, |ui| chips::show(ui, reply, all, flow, TokenStyle::default()));
            ui.add_space(6.0);
        }
    }
}
