//! The Run tab: the prompt, the chat and its replies, and a closer look underneath.

pub mod chips;
pub mod inspector;
mod recap;
mod timeline;

use egui::{Align, Button, Frame, Key, Layout, Panel, RichText, ScrollArea, TextEdit, Ui, vec2};

use self::chips::Look;
use crate::bench::compare::Side;
use crate::decode::StopReason;
use crate::gui::actions::Action;
use crate::gui::replay::Pace;
use crate::gui::settings::Settings;
use crate::gui::state::{Activity, Detail, State};
use crate::gui::theme::{self, hint};

pub fn show(ui: &mut Ui, settings: &mut Settings, state: &mut State) -> Option<Action> {
    let mut action = prompt(ui, settings, state);
    let sides = match (state.run.shown.is_empty(), settings.compare, settings.early_exit) {
        (false, ..) => state.run.shown.clone(),
        (true, true, _) => vec![Side::EarlyExit, Side::Full],
        (true, false, true) => vec![Side::EarlyExit],
        (true, false, false) => vec![Side::Full],
    };
    if let Some(step) = theme::arrow_step(ui, [Key::ArrowLeft, Key::ArrowRight])
        .filter(|_| state.run.pinned.is_some())
    {
        state.run.move_pin(step);
    }
    let height = (0.38 * ui.max_rect().height()).clamp(270.0, 330.0);
    let panel = Panel::bottom("details")
        .frame(Frame::NONE)
        .resizable(false)
        .show_separator_line(false)
        .exact_size(height);
    action = action.or(panel.show(ui, |ui| details(ui, settings, state, sides[0])).inner);
    egui::CentralPanel::no_frame().show(ui, |ui| {
        ui.columns(sides.len(), |columns| {
            for (ui, &side) in columns.iter_mut().zip(&sides) {
                let asked = ui.with_layout(Layout::top_down(Align::Min), |ui| {
                    reply(ui, side, side == sides[0], settings, state)
                });
                action = action.take().or(asked.inner);
            }
        });
    });
    action
}

fn prompt(ui: &mut Ui, settings: &mut Settings, state: &mut State) -> Option<Action> {
    ScrollArea::vertical().id_salt("prompt").max_height(90.0).min_scrolled_height(30.0).show(
        ui,
        |ui| {
            let field = TextEdit::multiline(&mut settings.prompt)
                .desired_rows(1)
                .desired_width(f32::INFINITY)
                .margin(8);
            ui.add(field.hint_text("Ask something")).accessible_name("Prompt");
        },
    );
    let mut action = None;
    ui.horizontal(|ui| {
        let (can_start, has_turn) =
            (state.can_start(), !state.run.prompt.is_empty() && state.run.recorded.is_none());
        let is_busy = !matches!(state.activity, Activity::Idle | Activity::Looking)
            || state.run.replay.is_some();
        let plain = |name| Button::new(name).min_size(vec2(0.0, 30.0));
        let buttons = [
            (
                theme::primary_button("Generate"),
                can_start,
                "Ctrl+Enter. A new prompt continues the chat.",
                Action::Generate,
            ),
            (plain("Stop"), is_busy, "Escape", Action::Stop),
            (
                plain("Regenerate"),
                can_start && has_turn,
                "Answer the last prompt again.",
                Action::Regenerate,
            ),
        ];
        for (button, is_enabled, about, own) in buttons {
            if ui.add_enabled(is_enabled, button).on_hover_text(about).clicked() {
                action = Some(own);
            }
        }
        if ui.add_enabled(!is_busy && !state.run.shown.is_empty(), plain("New chat")).clicked() {
            (state.run, state.chat, state.error) = Default::default();
            action = (state.activity == Activity::Looking).then_some(Action::Stop);
        }
        ui.add(egui::Label::new(RichText::new(status(state)).small().weak()).truncate());
    });
    action
}

fn status(state: &State) -> String {
    let (run, main) = (&state.run, state.run.main());
    let round = format!(
        "Token {} · drafts pending: {} · rejected: {}",
        main.tokens.len() + 1,
        main.pending.len() - main.verified,
        main.rejections
    );
    match (state.activity, run.running, main.finished.as_deref()) {
        _ if run.replay.is_some() => format!("Replay: {round}"),
        (
            Activity::Training | Activity::Benchmarking | Activity::Serving | Activity::Tuning,
            ..,
        ) => format!("{:?}…", state.activity),
        (Activity::Loading | Activity::Generating, None, _) => "Getting the model ready…".into(),
        (_, Some(side), _) if run.side(side).tokens.is_empty() && run.shown.contains(&side) => {
            "Reading the prompt…".into()
        }
        (_, Some(Side::Full), _) => {
            format!("Timing the full model: token {}", run.full.tokens.len() + 1)
        }
        (_, Some(Side::EarlyExit), _) => round,
        _ if state.stopped => "Stopped".into(),
        (.., Some(reply)) => match reply.stop_reason {
            StopReason::Length => {
                format!("Done: {} tokens, cut off by Max tokens", reply.tokens.len())
            }
            StopReason::Context => {
                format!("Done: {} tokens, and the context is full", reply.tokens.len())
            }
            _ => format!("Done: {} tokens", reply.tokens.len()),
        },
        _ if state.model.is_some() => "Ready".into(),
        _ => "No model is loaded".into(),
    }
}

fn details(
    ui: &mut Ui,
    settings: &mut Settings,
    state: &mut State,
    main_side: Side,
) -> Option<Action> {
    ui.add_space(6.0);
    recap::legend(ui, state);
    ui.horizontal(|ui| {
        for detail in [Detail::Result, Detail::Timeline, Detail::Inspector] {
            ui.selectable_value(&mut state.detail, detail, format!("{detail:?}"));
        }
        ui.with_layout(Layout::right_to_left(Align::Center), |ui| {
            let run = &mut state.run;
            let can_replay =
                state.activity != Activity::Generating && !run.main().events.is_empty();
            let at_speed = if run.shown.len() > 1 { "Race" } else { "Replay" };
            for (name, pace) in [("Slow motion", Pace::Slow), (at_speed, Pace::Recorded)] {
                let is_playing = run.replay.as_ref().is_some_and(|replay| replay.pace == pace);
                match ui.add_enabled(can_replay, Button::new(name).selected(is_playing)).clicked() {
                    true if is_playing => run.end_replay(),
                    true => run.play(pace),
                    false => {}
                }
            }
            ui.checkbox(&mut settings.plain_text, "Plain text");
            ui.checkbox(&mut settings.keep_rejected, "Rejected")
                .on_hover_text("Keep rejected drafts in view, struck through.");
        });
    });
    theme::wide_card(ui, |ui| {
        ui.take_available_height();
        match state.detail {
            Detail::Result => recap::verdict(ui, &state.run, main_side),
            Detail::Timeline => timeline::show(ui, &state.run),
            Detail::Inspector => return inspector::show(ui, state),
        }
        None
    })
}

fn reply(
    ui: &mut Ui,
    side: Side,
    is_main: bool,
    settings: &Settings,
    state: &mut State,
) -> Option<Action> {
    let State { run, chat, detail, .. } = state;
    let mut action = None;
    theme::card(ui).inner_margin(10).show(ui, |ui| {
        let thought = run.side(side).thinking_tokens();
        let text = |run: &crate::gui::state::RunView| if run.shows_thinking { run.side(side).text.clone() } else { run.side(side).answer().to_owned() };
        ui.horizontal(|ui| {
            theme::title(ui, side.name());
            if run.recorded.is_some() {
                ui.label(RichText::new("recorded").color(ui.visuals().warn_fg_color));
            }
            ui.with_layout(Layout::right_to_left(Align::Center), |ui| {
                let copy = ui.add_enabled(!run.side(side).text.is_empty(), Button::new("Copy"));
                if copy.accessible_name(format!("Copy the reply: {}", side.name())).clicked() {
                    ui.ctx().copy_text(text(run));
                }
                if thought > 0 {
                    ui.toggle_value(&mut run.shows_thinking, format!("Thinking: {thought} tokens"));
                }
            });
        });
        let height = (ui.available_height() - 24.0).max(chips::HEIGHT);
        let area = ScrollArea::vertical().id_salt(side.name()).auto_shrink(false).stick_to_bottom(true);
        area.max_height(height).min_scrolled_height(height).show(ui, |ui| {
            let turns = if run.recorded.is_some() { &[][..] } else { &chat[..] };
            for [prompt, answer] in turns.iter().filter(|_| is_main) {
                ui.label(RichText::new(prompt).strong());
                ui.label(RichText::new(answer).weak());
                ui.separator();
            }
            if is_main && !turns.is_empty() || run.recorded.is_some() {
                ui.label(RichText::new(&run.prompt).strong());
            }
            let look = Look {
                first: if run.shows_thinking { 0 } else { thought },
                is_running: run.side(side).finished.is_none(),
                keeps_rejected: settings.keep_rejected,
                highlight: run.highlight,
                pinned: run.pinned,
                follows_pin: run.follow_pin,
            };
            if run.shown.is_empty() {
                hint(ui, "The reply appears here, each token in the colour of its exit. Click one to see why it left there.");
                action = (is_main && ui.button("Replay a recorded run").clicked()).then_some(Action::PlayRecorded);
            } else if settings.plain_text {
                ui.label(text(run));
            } else if let Some(clicked) = chips::show(ui, run.side_mut(side), look) {
                (run.pinned, run.pinned_layer, *detail) = (Some(clicked), None, Detail::Inspector);
                theme::release_focus(ui);
            }
        });
        run.follow_pin &= !run.shown.last().is_some_and(|&last| last == side);
        recap::figures(ui, run.side(side).finished.as_deref());
    });
    action
}
