//! How fast a reply was: one strip under it, and a page of the drawer.

use egui::{ScrollArea, Ui};

use crate::engine::reply::per;
use crate::gui::reply::{Answer, Figures, Verdict};
use crate::gui::theme::{colours, semibold};
use crate::gui::widgets::{counted, grouped, hint, paragraph, percent, short_hint};

const ESTIMATED: &str = "The speedup is an estimate, from what this reply's rounds cost beside a plain \
    step of the full model. Compare measures it.";
const MEASURED: &str = "The speedup was measured against the full model on the same prompt. One run is noisy, \
    and the Benchmark tab takes many.";

/// With less than this share of its tokens drafted, a reply says why without being asked.
const FEW_DRAFTS: f64 = 0.1;

fn method_of(answer: &Answer) -> &'static str {
    if answer.is_measured() { MEASURED } else { ESTIMATED }
}

pub fn strip(ui: &mut Ui, answer: &Answer) {
    let Some(figures) = answer.figures.as_ref().filter(|_| !answer.tokens.is_empty()) else {
        return;
    };
    if let Some(verdict) = Verdict::of(answer) {
        let words = semibold(verdict.words(answer.is_measured())).size(12.5);
        ui.label(words).on_hover_text(method_of(answer));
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
    let rate = figures.tokens_per_second.map(|rate| format!("{rate:.1} tokens/s"));
    let wait = figures.first_token_seconds.map(|seconds| match seconds {
        ..0.05 => "first token at once".to_owned(),
        _ => format!("first token in {seconds:.1} s"),
    });
    short_hint(ui, Vec::from_iter(rate.into_iter().chain(wait)).join(" · "));
}

pub fn why_few_drafts(ui: &mut Ui, answer: &Answer) {
    let has_few = |own: &&Figures| per(own.accepted, answer.tokens.len() as f64) < FEW_DRAFTS;
    for pause in answer.figures.iter().filter(has_few).flat_map(|figures| &figures.pauses) {
        hint(ui, pause);
    }
}

pub fn page(ui: &mut Ui, answer: &Answer) {
    let Some(figures) = &answer.figures else {
        hint(ui, "A reply has figures once the model has ended it.");
        return;
    };
    let speedup_name = if answer.is_measured() { "Speedup" } else { "Estimated speedup" };
    let speedup = Verdict::of(answer).map(|verdict| verdict.figure(answer.is_measured()));
    let all = [
        (speedup_name, speedup.unwrap_or("none".into())),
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
    notes.extend(explain_accuracy(answer, figures));
    if let Some(verdict) = Verdict::of(answer) {
        notes.extend(explain_speed(verdict, answer, figures));
        notes.push(method_of(answer).to_owned());
    }
    notes.extend(figures.pauses.iter().cloned());
    notes.extend(answer.setup.seed.map(|seed| format!("The seed was {seed}.")));
    notes
}

fn explain_accuracy(answer: &Answer, figures: &Figures) -> Option<String> {
    let (level, drafts) = (answer.setup.accuracy?, answer.head_drafts());
    let checked = Some(drafts.kept + drafts.rejected).filter(|&count| count > 0)?;
    let rest = match figures.drafted > checked {
        true => {
            " “Drafts kept” also counts those of other drafters, and those that were dropped unchecked behind a wrong one."
        }
        false => "",
    };
    Some(format!(
        "The exit heads were right in {} of the {checked} drafts that the full model checked. That is {}, and the level promises {}.{rest}",
        drafts.kept,
        percent(per(drafts.kept, checked as f64)),
        percent(level.into()),
    ))
}

fn explain_speed(verdict: Verdict, answer: &Answer, figures: &Figures) -> Option<String> {
    if let Verdict::Slower(speedup) = verdict {
        let is_on_auto = answer.setup.thresholds.is_none();
        return Some(format!(
            "Drafting was slower here. With {} and {}, a round took as long as {:.2} plain steps, and gave {:.2} tokens.{}",
            counted(figures.probes, "probe"),
            counted(figures.drafted.saturating_sub(figures.accepted), "wasted draft"),
            figures.tokens_per_round / speedup,
            figures.tokens_per_round,
            if is_on_auto { "" } else { " Auto drafts only where it pays." }
        ));
    }
    let why = match verdict {
        Verdict::NoDrafts => "Nothing was drafted, so the difference is noise.",
        Verdict::WithinNoise => "The machine's own speed moved by as much, so that is noise.",
        Verdict::AtMost(_) => {
            "Drafts cannot give more than the tokens a step, so the rest is noise."
        }
        Verdict::Faster(_) | Verdict::Slower(_) => return None,
    };
    Some(format!("The ratio of the two runs' rates was {:.2}. {why}", figures.measured_speedup?))
}
