//! One token up close: what each head made of it, and why it did or did not exit there.

use egui::{Button, Label, RichText, ScrollArea, Ui, vec2};

use crate::decode::{Outcome, Source};
use crate::engine::reply::{Token, describe_depth, spell_out};
use crate::gui::actions::Action;
use crate::gui::state::State;
use crate::gui::theme::hint;
use crate::inspect::lens::Reading;

/// Narrower than this, heads go on to another row.
const COLUMN: f32 = 150.0;

pub fn show(ui: &mut Ui, state: &mut State) -> Option<Action> {
    let run = &mut state.run;
    if run.pinned.is_none() {
        run.move_pin(0);
    }
    let Some((index, token)) =
        run.pinned.and_then(|index| Some((index, run.main().tokens.get(index)?.clone())))
    else {
        hint(
            ui,
            "Click a token to see what each head made of it. The arrow keys move along the reply.",
        );
        return None;
    };
    ui.spacing_mut().item_spacing.y = 2.0;
    ui.horizontal(|ui| {
        for (symbol, name, step) in [("<", "Previous token", -1), (">", "Next token", 1)] {
            if ui
                .add(Button::new(symbol).small())
                .accessible_name(name)
                .on_hover_text(name)
                .clicked()
            {
                run.move_pin(step);
            }
        }
        ui.add(Label::new(RichText::new(summary(index, &token)).strong()).truncate());
    });
    let (run, accuracy) =
        (&state.run, state.run.main().finished.as_ref().and_then(|reply| reply.accuracy));
    let model = state.model.as_ref().filter(|_| run.recorded.is_none());
    let level =
        model.zip(accuracy).and_then(|(model, accuracy)| model.calibration.nearest(accuracy));
    let heads: Vec<(usize, usize)> = run.head_depths.iter().copied().enumerate().collect();
    let per_row = heads.len().min((ui.available_width() / COLUMN) as usize).max(1);
    ScrollArea::vertical().id_salt("inspector").auto_shrink(false).show(ui, |ui| {
        if heads.is_empty() {
            hint(ui, "This model has no heads, so every draft is made before its first layer.");
        }
        for row in heads.chunks(per_row) {
            ui.columns(per_row, |columns| {
                for (ui, &(head, depth)) in columns.iter_mut().zip(row) {
                    ui.with_layout(egui::Layout::top_down(egui::Align::Min), |ui| {
                        let title =
                            format!("{}, {}", Source::Head(head).name(), describe_depth(depth));
                        let reread = run.lenses.get(&index).and_then(|lens| lens.heads.get(head));
                        match reread {
                            Some(own) => candidates(ui, &title, &own.reading, token.id, 3),
                            None => candidates(
                                ui,
                                &title,
                                &Reading::default(),
                                token.id,
                                if model.is_some() { 3 } else { 0 },
                            ),
                        }
                        let threshold = level.and_then(|level| level.thresholds.get(head).copied());
                        hint(ui, why(&token, index, (head, depth), threshold));
                        if reread.is_some_and(|own| guessed_otherwise(&token, head, &own.reading)) {
                            hint(ui, "Its guess in the run was not the one on top here.");
                        }
                    });
                }
            });
        }
    });
    let wanted = index..index + 1;
    (!run.lenses.contains_key(&index) && state.may_read(&wanted)).then_some(Action::Read(wanted))
}

fn summary(index: usize, token: &Token) -> String {
    let rejected = token.rejected.as_ref().map(|draft| {
        format!(", in place of {} from {}", spell_out(&draft.text), draft.source.name())
    });
    let (text, source) = (spell_out(&token.text), token.source.name());
    format!(
        "Token {}, {text}, came from {source} {}{}",
        index + 1,
        describe_depth(token.depth),
        rejected.unwrap_or_default()
    )
}

fn guessed_otherwise(token: &Token, head: usize, reading: &Reading) -> bool {
    let in_the_run = token.looks.iter().find(|look| look.head == head).and_then(|look| look.guess);
    in_the_run.zip(reading.top.first()).is_some_and(|(guess, best)| guess != best.id)
}

/// `threshold` is absent on Auto, and holds nothing for a head that never exits at this level.
fn why(
    token: &Token,
    index: usize,
    (head, depth): (usize, usize),
    threshold: Option<Option<f32>>,
) -> String {
    let Some(look) = token.looks.iter().find(|look| look.head == head) else {
        let left_at = token.rejected.as_ref().map_or(token.depth, |draft| draft.depth);
        return match index {
            0 => "Not asked: the first token comes with the prompt.",
            _ if left_at < depth => "Not asked: a draft had already been made lower down.",
            _ => "Not asked: no more drafts could be made in this round.",
        }
        .into();
    };
    let uncertainty = format!("Uncertainty {:.2}", look.uncertainty.unwrap_or(f32::NAN));
    let measured = match (threshold, look.outcome) {
        (Some(Some(limit)), Outcome::OverThreshold) => {
            format!("{uncertainty} is over its threshold of {limit:.2}")
        }
        (Some(Some(limit)), _) => format!("{uncertainty}, threshold {limit:.2}"),
        (Some(None), _) => format!("{uncertainty}, and no threshold at this level"),
        (None, Outcome::OverThreshold) => format!("{uncertainty} is over its threshold"),
        (None, _) => uncertainty,
    };
    let was_right = look.guess == Some(token.id);
    let hindsight = if was_right { "It was right" } else { "It was wrong" };
    match look.outcome {
        Outcome::Drafted => {
            format!("Drafted, and {}. {measured}.", if was_right { "kept" } else { "rejected" })
        }
        Outcome::OverThreshold => format!("No exit. {measured}. {hindsight}."),
        Outcome::TooUnlikely => {
            format!("No exit: too unlikely to repay its row. {measured}. {hindsight}.")
        }
        Outcome::LookupFirst => format!("Lookup drafted instead. {measured}. {hindsight}."),
        Outcome::DraftModelFirst => {
            format!("The draft model drafted instead. {measured}. {hindsight}.")
        }
        Outcome::Paused => "Not asked: paused, as its probes cost more than they saved.".into(),
        Outcome::TooDear => "Not asked: even a sure draft would not have paid here.".into(),
        Outcome::NoGuess => "It could not read this token.".into(),
    }
}

/// A title over `lines` best guesses. The reply's own token stands out.
pub fn candidates(ui: &mut Ui, title: &str, reading: &Reading, own: u32, lines: usize) {
    ui.spacing_mut().item_spacing = vec2(6.0, 1.0);
    ui.add(Label::new(RichText::new(title).small().strong()).truncate())
        .on_hover_text("Read again afterwards, from the true state. Within a chain of drafts a head had only its own prediction, so its uncertainty in the run can differ.");
    for line in 0..lines {
        let candidate = reading.top.get(line);
        let text = candidate.map_or(" ".into(), |best| {
            format!("{:<5}{}", format!("{:.0}%", 100.0 * best.probability), spell_out(&best.text))
        });
        let text = RichText::new(text).monospace().size(12.5);
        let is_own = candidate.is_some_and(|best| best.id == own);
        ui.add(
            Label::new(if is_own {
                text.background_color(ui.visuals().selection.bg_fill)
            } else {
                text
            })
            .truncate(),
        );
    }
}
