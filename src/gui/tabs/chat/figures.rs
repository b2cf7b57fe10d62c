//! How fast a reply was: one strip under it, and a page of the drawer.

use egui::{ScrollArea, Ui};

use crate::gui::chat::{Answer, Figures};
use crate::gui::theme::{colours, semibold};
use crate::gui::widgets::{counted, grouped, hint, paragraph, short_hint};

const ESTIMATED: &str = "The speedup is an estimate, from what this reply's rounds cost beside a plain \
    step of the full model. Compare measures it.";
const MEASURED: &str = "The speedup was measured against the full model on the same prompt. One run is noisy, \
    and the Benchmark tab takes many.";

fn describe_speedup(figures: &Figures) -> Option<String> {
    let speedup = figures.speedup()?;
    let verdict = if speedup < 1.05 { "the speed" } else { "faster" };
    Some(match figures.measured_speedup {
        Some(_) => format!("{speedup:.2}× {verdict}"),
        None => format!("Estimated {speedup:.1}× {verdict}"),
    })
}

fn method_of(figures: &Figures) -> &'static str {
    if figures.measured_speedup.is_some() { MEASURED } else { ESTIMATED }
}

pub fn strip(ui: &mut Ui, answer: &Answer) {
    let Some(figures) = &answer.figures else { return };
    if let Some(speedup) = describe_speedup(figures) {
        ui.label(semibold(speedup).size(12.5)).on_hover_text(method_of(figures));
    }
    match figures.identical {
        Some(true) => {
            _ = ui
                .label(semibold("identical").size(12.5))
                .on_hover_text("Token for token, it is the full model's reply.")
        }
        Some(false) => {
            let alarm = semibold("different").size(12.5).color(colours(ui).error);
            ui.label(alarm).on_hover_text("That is a bug in dssd. Please report it.");
        }
        None => {}
    }
    let rate =
        figures.tokens_per_second.map_or(String::new(), |rate| format!("{rate:.1} tokens/s · "));
    short_hint(ui, format!("{rate}first token in {:.1} s", figures.first_token_seconds));
}

pub fn page(ui: &mut Ui, answer: &Answer) {
    let Some(figures) = &answer.figures else {
        hint(ui, "A reply has figures once the model has ended it.");
        return;
    };
    let speedup_name =
        if figures.measured_speedup.is_some() { "Speedup" } else { "Estimated speedup" };
    let all = [
        (speedup_name, figures.speedup().map_or("none".into(), |speedup| format!("{speedup:.2}×"))),
        ("Tokens", grouped(answer.tokens.len())),
        ("Tokens a step", format!("{:.2}", figures.tokens_per_round)),
        ("Drafts kept", format!("{} of {}", figures.accepted, figures.drafted)),
        ("Mean exit layer", format!("{:.1} of {}", figures.mean_exit_depth, answer.author.layers)),
    ];
    ScrollArea::vertical().id_salt("figures").auto_shrink(false).show(ui, |ui| {
        ui.horizontal_wrapped(|ui| {
            ui.spacing_mut().item_spacing.x = 32.0;
            for (name, value) in all {
                ui.vertical(|ui| {
                    ui.spacing_mut().item_spacing.y = 0.0;
                    hint(ui, name);
                    ui.label(semibold(&value).size(19.0))
                        .accessible_name(format!("{name}: {value}"));
                });
            }
        });
        notes(answer, figures).into_iter().for_each(|note| _ = paragraph(ui, note));
    });
}

fn notes(answer: &Answer, figures: &Figures) -> Vec<String> {
    let mut notes = Vec::new();
    if !answer.setup.drafts {
        notes.push("Drafting was off, so this is the full model alone.".to_owned());
    }
    if let Some(speedup) = figures.speedup().filter(|&speedup| speedup < 1.0) {
        let is_on_auto = answer.setup.thresholds.is_none();
        notes.push(format!(
            "Drafting was slower here. With {} and {}, a round took as long as {:.2} plain steps, and gave {:.2} tokens.{}",
            counted(figures.probes, "probe"),
            counted(figures.drafted.saturating_sub(figures.accepted), "wasted draft"),
            figures.tokens_per_round / speedup,
            figures.tokens_per_round,
            if is_on_auto { "" } else { " Auto drafts only where it pays." }
        ));
    }
    notes.extend(figures.speedup().map(|_| method_of(figures).to_owned()));
    notes.extend(figures.pauses.iter().cloned());
    notes.extend(answer.setup.seed.map(|seed| format!("The seed was {seed}.")));
    notes
}
