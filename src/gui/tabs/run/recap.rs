//! Under the reply: the legend, each side's figures, and the verdict.

use egui::{RichText, ScrollArea, Sense, Ui, UiBuilder, vec2};

use super::chips::{self, Style};
use crate::bench::compare::{Side, Totals, is_identical};
use crate::decode::Source;
use crate::engine::reply::{Reply, describe_depth, per};
use crate::gui::state::{RunView, State};
use crate::gui::theme::hint;

/// Clicking an entry highlights its tokens.
pub fn legend(ui: &mut Ui, State { run, model, .. }: &mut State) {
    let (depths, layers) = match &*model {
        _ if run.layers > 0 => (&run.head_depths, run.layers),
        Some(model) => (&model.head_depths, model.layers),
        None => return,
    };
    let heads = depths.iter().enumerate().map(|(head, &depth)| (Source::Head(head), depth));
    let is_loaded = run.recorded.is_none()
        && model.as_ref().is_some_and(|model| model.draft_model.name().is_some());
    let has_draft_model = is_loaded || run.main().counts.contains_key(&Source::DraftModel);
    let others = Source::BESIDE_HEADS
        .into_iter()
        .filter(|&source| source != Source::DraftModel || has_draft_model);
    let entries: Vec<_> =
        heads.chain(others.map(|source| (source, 0))).chain([(Source::Full, layers)]).collect();
    let width = (ui.available_width() / entries.len() as f32 - 4.0).max(106.0);
    ScrollArea::horizontal().id_salt("legend").show(ui, |ui| {
        ui.spacing_mut().item_spacing = vec2(4.0, 0.0);
        ui.style_mut().interaction.selectable_labels = false;
        ui.horizontal_top(|ui| {
            for (source, depth) in entries {
                let (count, total) =
                    (run.main().counts.get(&source).copied().unwrap_or(0), run.main().tokens.len());
                let (rect, response) = ui.allocate_exact_size(vec2(width, 54.0), Sense::click());
                let is_on = run.highlight == Some(source);
                if is_on || response.hovered() || response.has_focus() {
                    ui.painter().rect_filled(
                        rect,
                        4,
                        ui.style().interact_selectable(&response, is_on).weak_bg_fill,
                    );
                }
                let mut inner = ui.new_child(
                    UiBuilder::new()
                        .max_rect(rect.shrink2(vec2(4.0, 2.0)))
                        .layout(egui::Layout::default()),
                );
                inner.horizontal(|ui| {
                    let swatch = ui.allocate_space(vec2(22.0, 16.0)).1;
                    chips::paint(ui, swatch, "", source, Style::Solid);
                    ui.label(source.name());
                });
                hint(&mut inner, describe_depth(depth));
                hint(&mut inner, format!("{count} · {:.0}%", 100.0 * per(count, total as f64)));
                let label = format!("{}: {count} of {total} tokens", source.name());
                response.widget_info(|| {
                    egui::WidgetInfo::selected(egui::Role::Button, true, is_on, &label)
                });
                if response.on_hover_text("Highlight its tokens").clicked() {
                    run.highlight = (!is_on).then_some(source);
                }
            }
        });
    });
}

/// One side's time, rate and mean exit depth.
pub fn figures(ui: &mut Ui, reply: Option<&Reply>) {
    let text = reply.map_or(" ".into(), |Reply { stats, .. }| {
        format!(
            "{:.2} s · {:.1} tokens/s · mean exit depth {:.1}",
            stats.decode_seconds, stats.tokens_per_second, stats.mean_exit_depth
        )
    });
    ui.add(egui::Label::new(RichText::new(text).small().strong()).truncate())
        .on_hover_text("From the first token to the last. Reading the prompt is not counted.");
}

fn figure(ui: &mut Ui, name: &str, value: Option<String>) {
    ui.spacing_mut().item_spacing.y = 1.0;
    hint(ui, name);
    let value = value.unwrap_or_else(|| "–".to_owned());
    let response = ui.label(RichText::new(&value).size(24.0).strong());
    response.widget_info(|| {
        egui::WidgetInfo::labeled(egui::Role::Label, true, format!("{name}: {value}"))
    });
}

pub fn verdict(ui: &mut Ui, run: &RunView, main_side: Side) {
    if main_side == Side::Full {
        hint(ui, "Early exit is off, so this is the full model alone.");
        return;
    }
    let early_exit = run.early_exit.whole();
    let (both, totals) = (early_exit.zip(run.full.whole()), early_exit.map(Totals::of));
    let speedup = totals
        .as_ref()
        .zip(run.full.whole())
        .and_then(|(totals, full)| totals.speedup_over(&Totals::of(full)));
    ui.columns_const(|[ratio, round, acceptance, replies]| {
        figure(ratio, "Speedup", speedup.map(|speedup| format!("{speedup:.2}×")));
        figure(
            round,
            "Tokens per round",
            totals.as_ref().map(|totals| format!("{:.2}", totals.tokens_per_round)),
        );
        figure(
            acceptance,
            "Drafts kept",
            totals.as_ref().map(|totals| format!("{} of {}", totals.accepted, totals.drafted)),
        );
        figure(
            replies,
            "Replies",
            both.map(|(early_exit, full)| agreement(run, early_exit, full).to_owned()),
        );
    });
    ScrollArea::vertical().id_salt("verdict").auto_shrink(false).show(ui, |ui| {
        ui.spacing_mut().item_spacing.y = 3.0;
        if let Some(place) = &run.recorded {
            let text =
                format!("This run was recorded with {place}. It says nothing about this machine.");
            ui.label(RichText::new(text).small().color(ui.visuals().warn_fg_color));
        }
        match both.zip(speedup) {
            Some(((early_exit, full), speedup)) => explain(ui, early_exit, full, speedup),
            None => drop(hint(
                ui,
                "The speedup is measured: the full model is timed on the same prompt.",
            )),
        }
    });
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
    let tokens_per_round = Totals::of(early_exit).tokens_per_round;
    if speedup < 1.0 {
        let text = format!(
            "Early exit was slower here. With its {} probes and {} wasted drafts, a round took as \
             long as {:.2} plain steps, and gave {:.2} tokens. Auto drafts only where it pays.",
            heads.iter().map(|head| head.probes).sum::<usize>()
                + early_exit.draft_model.as_ref().map_or(0, |report| report.probes),
            stats.drafted - stats.accepted,
            tokens_per_round / speedup,
            tokens_per_round,
        );
        ui.label(RichText::new(text).small().color(ui.visuals().warn_fg_color));
    }
    let seed = seed.map_or(String::new(), |seed| format!(" Seed {seed}."));
    let (rate, count) = (full.stats.tokens_per_second, full.tokens.len());
    hint(
        ui,
        format!(
            "Measured against the full model, which gave {count} tokens at {rate:.1} a second.{seed} One run is noisy: the Benchmark tab gives intervals."
        ),
    );
    for (head, report) in heads.iter().enumerate() {
        if let Some(reason) = &report.paused {
            hint(ui, format!("{} was paused: {reason}.", Source::Head(head).name()));
        }
    }
}
