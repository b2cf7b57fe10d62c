//! Every accuracy level against the full model: the answer, the plots, and their export.

use egui::{ComboBox, DragValue, Ui};

use crate::base::files::expand_home;
use crate::bench::sweep::{Setting, Sweep};
use crate::gui::action::{Action, Actions, ViewAction};
use crate::gui::files::{Browse, Export, typed_name};
use crate::gui::settings::{Method, Settings};
use crate::gui::state::{Activity, Dialog, Field, State};
use crate::gui::theme::semibold;
use crate::gui::views::{export_chart, text_field};
use crate::gui::widgets::{
    at_right, card, hint, labelled, name_field, page, paragraph, plot, primary_button, title,
    was_entered,
};

const PLOT_HEIGHT: f32 = 210.0;

pub fn show(ui: &mut Ui, state: &State, actions: &mut Actions) {
    page(ui, "benchmark", |ui| {
        let can_change = state.activity != Activity::Serving;
        if let Some(sweep) = &state.benchmark.sweep {
            let dialog = actions
                .edit_settings(state, |own, _| card(ui, |ui| answer(ui, sweep, own, can_change)));
            actions.extend(dialog.map(ViewAction::OpenDialog));
            actions.extend(plot::grid(ui, &state.benchmark.charts, PLOT_HEIGHT).map(export_chart));
        }
        actions.edit_settings(state, |own, actions| {
            card(ui, |ui| setup(ui, own, state.can_start(), actions))
        });
        card(ui, |ui| reopen(ui, state, actions));
    });
}

fn answer(ui: &mut Ui, sweep: &Sweep, settings: &mut Settings, can_change: bool) -> Option<Dialog> {
    ui.label(semibold(sweep.headline()).heading());
    paragraph(ui, sweep.reasons());
    let stock =
        sweep.stock_tokens_per_second.map(|rate| format!(" candle's own model gave {rate:.1}."));
    let rates = format!(
        "The full model gave {:.1} tokens/s.{}",
        sweep.full_tokens_per_second,
        stock.unwrap_or_default()
    );
    hint(ui, format!("{rates}\n{}", sweep.setup.describe().join("\n")));
    let mut dialog = None;
    ui.horizontal(|ui| {
        if let Some(best) = sweep.winner()
            && primary_button(ui, can_change, "Use this setting").clicked()
        {
            adopt(best, sweep, settings);
        }
        at_right(ui, |ui| {
            for extension in ["json", "csv", "svg"] {
                if ui.button(format!("Export {}", extension.to_uppercase())).clicked() {
                    let what = Export::Run(extension);
                    let typed = what.suggest(&format!("dssd {}", sweep.setup.date));
                    dialog = Some(Dialog::Export { what, typed });
                }
            }
        });
    });
    dialog
}

/// Lookup cannot be chosen alone, but Auto pauses whatever else does not pay.
fn adopt(best: &Setting, sweep: &Sweep, settings: &mut Settings) {
    settings.set_method(if best.has_only_heads() { Method::HeadsOnly } else { Method::Fastest });
    settings.auto = best.accuracy.is_none();
    settings.ungated = sweep.setup.ungated && !settings.auto;
    settings.accuracy = best.accuracy.unwrap_or(settings.accuracy);
}

fn setup(ui: &mut Ui, settings: &mut Settings, can_start: bool, actions: &mut Actions) {
    title(ui, "Find the fastest setting");
    hint(
        ui,
        "Every setting takes turns with the full model, on twelve built-in prompts or on your own. It takes a few minutes with a small model.",
    );
    ui.horizontal(|ui| {
        at_right(ui, |ui| {
            if ui.button("Browse…").accessible_name("Browse for prompts").clicked() {
                actions.push(Action::Browse(Browse::Prompts));
            }
            name_field(
                ui,
                &mut settings.benchmark_prompts,
                "A file of your own prompts, if you like",
            );
        });
    });
    ui.horizontal_wrapped(|ui| {
        if primary_button(ui, can_start, "Run the benchmark").clicked() {
            actions.push(Action::Benchmark);
        }
        ui.add_space(8.0);
        labelled(ui, "Tokens", DragValue::new(&mut settings.benchmark_tokens).range(2..=4096));
        labelled(ui, "Repeats", DragValue::new(&mut settings.benchmark_repeats).range(1..=100));
        ui.add_space(8.0);
        ui.checkbox(&mut settings.benchmark_stock, "Also time candle's own model").on_hover_text(
            "candle-transformers runs the same weights in f32, with none of dssd's kernels. Here its Qwen3 attention has one thread, and `dssd sweep --stock` gives it all.",
        );
    });
}

fn reopen(ui: &mut Ui, state: &State, actions: &mut Actions) {
    let view = &state.benchmark;
    title(ui, "Open an earlier run");
    ui.horizontal(|ui| {
        ui.add_enabled_ui(!view.saved.is_empty(), |ui| {
            let picker = ComboBox::from_id_salt("saved runs").selected_text("Saved runs").show_ui(
                ui,
                |ui| {
                    for path in &view.saved {
                        if ui
                            .selectable_label(
                                false,
                                path.file_stem().unwrap_or_default().to_string_lossy(),
                            )
                            .clicked()
                        {
                            actions.push(Action::OpenRun(path.clone()));
                        }
                    }
                },
            );
            picker.response.accessible_name("Saved runs");
        });
        at_right(ui, |ui| {
            let open =
                ui.add_enabled(typed_name(&view.typed_run).is_some(), egui::Button::new("Open"));
            if ui.button("Browse…").accessible_name("Browse for a run").clicked() {
                actions.push(Action::Browse(Browse::SavedRun));
            }
            let field = text_field(
                ui,
                Field::SavedRun,
                &view.typed_run,
                "A saved run's file",
                state,
                actions,
            );
            if was_entered(&field) || open.clicked() {
                actions.extend(
                    typed_name(&view.typed_run).map(|name| Action::OpenRun(expand_home(name))),
                );
            }
        });
    });
}
