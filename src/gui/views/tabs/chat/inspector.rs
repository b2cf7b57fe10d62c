//! One token up close: what happened to it in the run, and then what can be read again of it.

use egui::{Label, Layout, RichText, ScrollArea, Ui};

use crate::decode::{Outcome, Source};
use crate::device::Route;
use crate::engine::reply::{Token, describe_depth, describe_depths, spell_out};
use crate::gui::action::{Action, Actions, ViewAction};
use crate::gui::reply::Answer;
use crate::gui::reply::Standing;
use crate::gui::state::State;
use crate::gui::theme::semibold;
use crate::gui::widgets::token::{self};
use crate::gui::widgets::{Icon, guesses, hint, icon_button};
use crate::inspect::lens::TokenLens;

/// Narrower than this, columns go on to another row.
const COLUMN: f32 = 160.0;

pub fn show(ui: &mut Ui, state: &State, actions: &mut Actions) {
    let conversation = &state.chats.open;
    let pinned = conversation.inspection.token.zip(conversation.inspected());
    let Some((index, token)) =
        pinned.and_then(|(index, reply)| Some((index, reply.tokens().get(index)?)))
    else {
        hint(
            ui,
            "Click a token to see where it came from. The arrow keys then move along the reply.",
        );
        return;
    };
    ui.spacing_mut().item_spacing.y = 4.0;
    ui.horizontal(|ui| {
        ui.spacing_mut().item_spacing.x = 2.0;
        for (icon, name, step) in
            [(Icon::Left, "Previous token", -1), (Icon::Right, "Next token", 1)]
        {
            if icon_button(ui, icon, name).clicked() {
                actions.push(ViewAction::MovePin(step));
            }
        }
        ui.add_space(4.0);
        ui.label(semibold(format!("Token {}", index + 1)));
        ui.add_space(6.0);
        ui.add(Label::new(RichText::new(spell_out(&token.text)).monospace().size(13.5)).truncate());
    });

    let (lens, wanted) = (conversation.inspection.lenses.get(&index), index..index + 1);
    let Some(reply) = conversation.inspected() else { return };
    ScrollArea::vertical().id_salt("inspector").auto_shrink(false).show(ui, |ui| {
        if let Some(source) = reply.previewed_source(index) {
            ui.label(token::in_preview(source));
        }
        ui.label(token::reason(token, index, Standing::Kept));
        for (head, &depth) in reply.answer.author.head_depths.iter().enumerate() {
            hint(
                ui,
                format!(
                    "{} {}",
                    Source::Head(head).name(),
                    in_the_run(&reply.answer, index, head, depth)
                ),
            );
        }
        ui.add_space(4.0);
        match (lens, state.lens_obstacle()) {
            (Some(lens), _) => {
                read_again(ui, lens, token);
                experts(ui, lens);
            }
            (None, Some(obstacle)) => _ = hint(ui, obstacle),
            (None, None) => _ = hint(ui, "Reading the model's other guesses…"),
        }
    });
    if lens.is_none() && state.may_read(&wanted) {
        actions.push(Action::Read(wanted));
    }
}

/// What a head did with a token, as the rest of a sentence that starts with its name.
fn in_the_run(answer: &Answer, index: usize, head: usize, depth: usize) -> String {
    let token = &answer.tokens[index];
    let Some(look) = token.looks.iter().find(|look| look.head == head) else {
        let left_at = token.rejected.as_ref().map_or(token.depth, |draft| draft.depth);
        let why = match index {
            0 => "the first token comes with the prompt",
            _ if !answer.setup.drafts => "drafting was off",
            _ if left_at < depth => "a draft had already been made",
            _ => "no more drafts could be made in this round",
        };
        return format!("was not asked, because {why}.");
    };
    let guess = if look.guess == Some(token.id) { "guessed right" } else { "guessed wrong" };
    let uncertainty = format!("its uncertainty of {:.2}", look.uncertainty.unwrap_or_default());
    let threshold = answer.setup.thresholds.as_ref().and_then(|all| *all.get(head)?);
    match (look.outcome, threshold) {
        (Outcome::Drafted, _) => format!("drafted with {uncertainty}, and {guess}."),
        (Outcome::OverThreshold, Some(limit)) => {
            format!(
                "{guess}, and held back because {uncertainty} was over its threshold of {limit:.2}."
            )
        }
        (Outcome::OverThreshold, None) => {
            format!("{guess}, and held back because it never exits at this accuracy.")
        }
        (Outcome::TooUnlikely, _) => {
            format!("{guess}, and held back because its guess seemed too unlikely to pay.")
        }
        (Outcome::LookupFirst, _) => format!("{guess}, and lookup drafted in its place."),
        (Outcome::DraftModelFirst, _) => {
            format!("{guess}, and the draft model drafted in its place.")
        }
        (Outcome::Paused, _) => "was paused, because asking it had cost more than it saved.".into(),
        (Outcome::TooCostly, _) => {
            "was not asked, because even a sure draft would not have paid here.".into()
        }
        (Outcome::NoGuess, _) => "had no guess for this token.".into(),
    }
}

fn read_again(ui: &mut Ui, lens: &TokenLens, token: &Token) {
    let differs = lens.heads.iter().enumerate().any(|(head, own)| {
        let in_the_run =
            token.looks.iter().find(|look| look.head == head).and_then(|look| look.guess);
        in_the_run.zip(own.reading.top.first()).is_some_and(|(guess, best)| guess != best.id)
    });
    if differs {
        hint(
            ui,
            "These guesses were read afterwards, from the model's true state. In the run a head had only its own earlier drafts to go on, and guessed otherwise.",
        );
    }
    for head in lens.heads.iter().filter(|head| !head.layers_read.is_empty()) {
        let depths = describe_depths(&head.layers_read);
        hint(ui, format!("The makers' head reads the earlier tokens {depths}."));
    }
    let heads = lens.heads.iter().map(|head| {
        (format!("Head {}, read afterwards", describe_depth(head.depth)), &head.reading)
    });
    let full = lens.layers.last().map(|last| ("The full model's best guesses".to_owned(), last));
    let readings: Vec<_> = full.into_iter().chain(heads).collect();
    let per_row = ((ui.available_width() / COLUMN) as usize).clamp(1, readings.len().max(3));
    for row in readings.chunks(per_row) {
        ui.columns(per_row, |columns| {
            for (ui, (title, reading)) in columns.iter_mut().zip(row) {
                ui.with_layout(Layout::default(), |ui| {
                    guesses::show(ui, title, reading, token.id, 3)
                });
            }
        });
    }
}

/// For each layer that has them: the experts that the token's row went through, and their weights.
fn experts(ui: &mut Ui, lens: &TokenLens) {
    if lens.experts.is_empty() {
        return;
    }
    ui.add_space(4.0);
    hint(ui, "The experts that chose it, by layer, each with its weight");
    ui.spacing_mut().item_spacing.y = 1.0;
    for (layer, routes) in (1..).zip(&lens.experts).filter(|(_, routes)| !routes.is_empty()) {
        let describe = |route: &Route| {
            format!("{:>5} {:>3.0}%", format!("#{}", route.expert), 100.0 * route.weight)
        };
        let line: String = routes.iter().map(describe).collect();
        ui.add(Label::new(RichText::new(format!("Layer {layer:<2}{line}")).monospace()).truncate());
    }
}
