//! Every accuracy level against the full model: the verdict, the plots, and their export.

use egui::{Button, ComboBox, DragValue, ScrollArea, Ui};

use crate::base::files::expand_home;
use crate::bench::sweep::{Kind, Sweep};
use crate::gui::actions::{Action, typed_name};
use crate::gui::plot;
use crate::gui::settings::Settings;
use crate::gui::state::{Activity, BenchmarkView, State};
use crate::gui::theme::{self, hint, labelled, name_field};

pub fn show(ui: &mut Ui, settings: &mut Settings, state: &mut State) -> Option<Action> {
    let mut action = None;
    ui.horizontal(|ui| {
        if ui.add_enabled(state.can_start(), theme::primary_button("Run benchmark")).clicked() {
            action = Some(Action::Benchmark);
        }
        labelled(ui, "Tokens", DragValue::new(&mut settings.benchmark_tokens).range(2..=4096));
        labelled(ui, "Repeats", DragValue::new(&mut settings.benchmark_repeats).range(1..=100));
        ui.checkbox(&mut settings.benchmark_stock, "Stock candle")
            .on_hover_text("Also time candle-transformers, in f32. Here its Qwen3 attention has one thread; `dssd sweep --stock` gives it all.");
        name_field(ui, &mut settings.benchmark_prompts, "Prompts file (optional)", 0.0);
    });
    if state.activity == Activity::Benchmarking {
        return theme::progress(ui, state.progress.as_ref()).then_some(Action::Stop);
    }
    let view = &mut state.benchmark;
    action = action.or(reopen(ui, view));
    let Some(sweep) = &view.sweep else {
        let about = "The benchmark times every accuracy level against the full model, taking turns, on twelve \
                     built-in prompts or your own. With the default model it takes a few minutes.";
        hint(ui, about);
        return action;
    };
    theme::card(ui).show(ui, |ui| {
        ui.take_available_width();
        ui.label(&sweep.verdict);
        ui.horizontal(|ui| {
            use_best(ui, sweep, settings);
            name_field(ui, &mut view.export_name, "Export as", 200.0);
            for (name, extension) in [("SVG", "svg"), ("CSV", "csv"), ("JSON", "json")] {
                let button =
                    ui.add_enabled(typed_name(&view.export_name).is_some(), Button::new(name));
                if button
                    .accessible_name(format!("Export {name}"))
                    .on_hover_text("Export to the name on the left")
                    .clicked()
                {
                    action = Some(Action::Export(extension));
                }
            }
        });
        if !view.notice.is_empty() {
            hint(ui, &view.notice);
        }
    });
    let height = (ui.available_height() / 2.0 - 115.0).clamp(200.0, 340.0);
    ScrollArea::vertical().auto_shrink(false).show(ui, |ui| {
        plot::grid(ui, &view.charts, height);
        let stock = sweep
            .stock_tokens_per_second
            .map_or(String::new(), |rate| format!(" Stock candle: {rate:.1}."));
        hint(ui, format!("Full model: {:.1} tokens/s.{stock}", sweep.full_tokens_per_second));
        sweep.setup.describe().into_iter().for_each(|line| drop(hint(ui, line)));
    });
    action
}

fn use_best(ui: &mut Ui, sweep: &Sweep, settings: &mut Settings) {
    let best = sweep.best().filter(|best| best.speedup > 1.0 && best.kind != Kind::LookupOnly);
    if ui.add_enabled(best.is_some(), Button::new("Use the best setting")).clicked()
        && let Some(best) = best
    {
        (settings.early_exit, settings.lookup, settings.auto) =
            (true, best.kind != Kind::HeadsOnly, best.accuracy.is_none());
        settings.accuracy = best.accuracy.unwrap_or(settings.accuracy);
    }
}

fn reopen(ui: &mut Ui, view: &mut BenchmarkView) -> Option<Action> {
    let mut chosen = None;
    ui.horizontal(|ui| {
        ui.add_enabled_ui(!view.saved.is_empty(), |ui| {
            let picker = ComboBox::from_id_salt("saved runs")
                .selected_text("Saved runs")
                .width(130.0)
                .show_ui(ui, |ui| {
                    for path in &view.saved {
                        if ui
                            .button(path.file_stem().unwrap_or_default().to_string_lossy())
                            .clicked()
                        {
                            chosen = Some(path.clone());
                        }
                    }
                });
            picker.response.accessible_name("Saved runs");
        });
        let entered = name_field(ui, &mut view.typed_run, "A saved run's file", 70.0);
        let typed = typed_name(&view.typed_run);
        if ui.add_enabled(typed.is_some(), Button::new("Open")).clicked() || entered {
            chosen = typed.map(expand_home);
        }
    });
    chosen.map(Action::OpenRun)
}
