//! Under the reply: the legend, each side's figures, and the verdict.

use egui::{RichText, Sense, Ui, vec2};

use super::chips;
use super::state::{ReplyView, RunView};
use super::theme::{self, hint};
use super::worker::ModelInfo;
use crate::decode::Source;
use crate::engine::reply::{Reply, describe_depth, per};
use crate::measure::compare::{Side, is_identical};
use crate::palette;

pub fn legend(ui: &mut Ui, model: &ModelInfo, reply: &ReplyView) {
    let heads =
        model.head_depths.iter().enumerate().map(|(head, &depth)| (Source::Head(head), depth));
    let entries: Vec<_> =
        heads.chain([(Source::Lookup, 0), (Source::Full, model.layers)]).collect();
    let per_row = entries.len().min((ui.available_width() / 125.0) as usize).max(1);
    for row in entries.chunks(per_row) {
        ui.columns(per_row, |columns| {
            for (ui, &(source, depth)) in columns.iter_mut().zip(row) {
                ui.spacing_mut().item_spacing = vec2(6.0, 1.0);
                ui.horizontal(|ui| {
                    let (swatch, _) = ui.allocate_exact_size(vec2(22.0, 16.0), Sense::hover());
                    chips::paint(ui.painter(), swatch, "", source, None);
                    ui.label(palette::name(source));
                });
                let count = reply.counts.get(&source).copied().unwrap_or(0);
                let share = 100.0 * per(count, reply.tokens.len() as f64);
                hint(ui, describe_depth(depth));
                let tally = hint(
                    ui,
                    format!(
                        "{count} {} · {share:.0}%",
                        if count == 1 { "token" } else { "tokens" }
                    ),
                );
                tally.widget_info(|| {
                    let label = format!(
                        "{}: {count} of {} tokens",
                        palette::name(source),
                        reply.tokens.len()
                    );
                    egui::WidgetInfo::labeled(egui::Role::Label, true, label)
                });
            }
        });
    }
}

/// One side's time, rate and mean exit depth.
pub fn figures(ui: &mut Ui, reply: Option<&Reply>) {
    let stats = reply.map(|reply| &reply.stats);
    ui.columns_const(|[time, rate, depth]| {
        figure(time, "Time", stats.map(|stats| format!("{:.2} s", stats.decode_seconds)), 18.0)
            .on_hover_text("From the first token to the last. Reading the prompt is not counted.");
        figure(
            rate,
            "Tokens/s",
            stats.map(|stats| format!("{:.1}", stats.tokens_per_second)),
            18.0,
        );
        figure(
            depth,
            "Mean exit depth",
            stats.map(|stats| format!("{:.1}", stats.mean_exit_depth)),
            18.0,
        );
    });
}

fn figure(ui: &mut Ui, name: &str, value: Option<String>, size: f32) -> egui::Response {
    ui.spacing_mut().item_spacing.y = 1.0;
    hint(ui, name);
    let value = value.unwrap_or_else(|| "–".to_owned());
    let response = ui.label(RichText::new(&value).size(size).strong());
    response.widget_info(|| {
        egui::WidgetInfo::labeled(egui::Role::Label, true, format!("{name}: {value}"))
    });
    response
}

pub fn verdict(ui: &mut Ui, run: &RunView) {
    let early_exit = run.early_exit.whole();
    let both = early_exit.zip(run.full.whole());
    let speedup = both.and_then(|(early_exit, full)| {
        let baseline = full.stats.tokens_per_second;
        (baseline > 0.0).then(|| early_exit.stats.tokens_per_second / baseline)
    });
    theme::card(ui).show(ui, |ui| {
        ui.columns_const(|[ratio, round, acceptance, replies]| {
            figure(ratio, "Speedup", speedup.map(|speedup| format!("{speedup:.2}×")), 24.0);
            figure(
                round,
                "Tokens per round",
                early_exit.map(|reply| format!("{:.2}", tokens_per_round(reply))),
                24.0,
            );
            let kept = early_exit
                .map(|reply| format!("{} of {}", reply.stats.accepted, reply.stats.drafted));
            figure(acceptance, "Drafts kept", kept, 24.0);
            figure(
                replies,
                "Replies",
                both.map(|(early_exit, full)| agreement(run, early_exit, full).to_owned()),
                24.0,
            );
        });
        ui.add_space(2.0);
        match (both, speedup) {
            (Some((early_exit, full)), Some(speedup)) => explain(ui, early_exit, full, speedup),
            _ => drop(hint(
                ui,
                "The speedup is measured: the full model is timed on the same prompt.",
            )),
        }
    });
}

fn tokens_per_round(reply: &Reply) -> f64 {
    per(reply.tokens.len().saturating_sub(1), reply.stats.rounds as f64)
}

/// Without Compare the full model may have run for only the start of the reply.
fn agreement(run: &RunView, early_exit: &Reply, full: &Reply) -> &'static str {
    let same_start = early_exit.tokens.iter().zip(&full.tokens).all(|(a, b)| a.id == b.id);
    match is_identical(early_exit, full) {
        true => "identical",
        false if same_start && !run.shown.contains(&Side::Full) => "same start",
        false => "DIFFERENT",
    }
}

fn explain(ui: &mut Ui, early_exit: &Reply, full: &Reply, speedup: f64) {
    let Reply { stats, heads, seed, .. } = early_exit;
    if speedup < 1.0 {
        let text = format!(
            "Early exit was slower here. With its {} probes and {} wasted drafts, a round took as \
             long as {:.2} plain steps, and gave {:.2} tokens. Auto drafts only where it pays.",
            heads.iter().map(|head| head.probes).sum::<usize>(),
            stats.drafted - stats.accepted,
            tokens_per_round(early_exit) / speedup,
            tokens_per_round(early_exit),
        );
        ui.label(RichText::new(text).small().color(ui.visuals().warn_fg_color));
    }
    let seed = seed.map_or(String::new(), |seed| format!(" Seed {seed}."));
    let (rate, count) = (full.stats.tokens_per_second, full.tokens.len());
    hint(
        ui,
        format!(
            "Measured against the full model, which gave {count} tokens at {rate:.1} a second.{seed}"
        ),
    );
    for (head, report) in heads.iter().enumerate() {
        if let Some(reason) = &report.paused {
            hint(ui, format!("{} was paused: {reason}.", palette::name(Source::Head(head))));
        }
    }
}
