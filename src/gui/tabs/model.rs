//! What the model is, where it fits, and training heads for it.

use egui::{Button, Color32, DragValue, Grid, Rect, ScrollArea, Sense, Slider, Ui, vec2};
use serde_json::{Map, Value};

use crate::base::hardware::describe_size;
use crate::decode::Source;
use crate::engine::reply::describe_depth;
use crate::gui::actions::{Action, typed_name};
use crate::gui::plot;
use crate::gui::settings::Settings;
use crate::gui::state::{Activity, ModelView, State};
use crate::gui::theme::{self, hint, labelled, name_field, title};
use crate::inspect::report::facts;
use crate::model::placement::Plan;
use crate::report::charts::{Chart, Series};

const PART_COLOURS: [Color32; 4] = [
    Color32::from_rgb(0x45, 0x7B, 0x9D),
    Color32::from_rgb(0xE6, 0x39, 0x46),
    Color32::from_rgb(0xF4, 0xA2, 0x61),
    Color32::from_rgb(0x8A, 0x93, 0x9E),
];

pub fn show(ui: &mut Ui, settings: &mut Settings, state: &mut State) -> Option<Action> {
    let mut action = (!state.about.has_asked && state.activity == Activity::Idle)
        .then_some(Action::Describe(None));
    let can_start = state.can_start();
    ui.horizontal(|ui| {
        let entered = name_field(
            ui,
            &mut state.about.typed,
            "Another model: a file, folder, Hub id or URL",
            80.0,
        );
        if (ui.add_enabled(can_start, Button::new("Inspect")).clicked() || entered) && can_start {
            action = Some(Action::Describe(typed_name(&state.about.typed).map(str::to_owned)));
        }
    });
    ScrollArea::vertical().auto_shrink(false).show(ui, |ui| {
        let from_memory =
            theme::wide_card(ui, |ui| memory(ui, settings, &mut state.about, can_start));
        let from_training = theme::wide_card(ui, |ui| training(ui, settings, state));
        action = action.take().or(from_memory).or(from_training);
        if let Some((.., report)) = state.about.described.as_deref() {
            ui.columns_const(|[left, right]| {
                for (ui, name, entries) in [
                    (left, "Architecture", &report.architecture),
                    (right, "Tokenizer", &report.tokenizer),
                ] {
                    theme::wide_card(ui, |ui| {
                        title(ui, name);
                        table(ui, name, entries);
                    });
                }
            });
            theme::wide_card(ui, |ui| {
                ui.collapsing("Metadata", |ui| table(ui, "Metadata", &report.metadata))
            });
        }
    });
    action
}

fn table(ui: &mut Ui, name: &str, entries: &Map<String, Value>) {
    Grid::new(name).num_columns(2).spacing([14.0, 3.0]).show(ui, |ui| {
        for (key, value) in facts(entries).take(500) {
            hint(ui, key);
            ui.add(egui::Label::new(value).truncate());
            ui.end_row();
        }
    });
}

fn memory(
    ui: &mut Ui,
    settings: &mut Settings,
    view: &mut ModelView,
    can_start: bool,
) -> Option<Action> {
    let Some((options, machine, report)) = view.described.as_deref() else {
        hint(ui, "The model is described here once the work under way has ended.");
        return None;
    };
    title(ui, &report.model);
    hint(ui, report.describe_file());
    let (Some(needs), Some(loaded_plan)) = (&report.needs, &report.plan) else {
        ui.label(format!(
            "It cannot be run: {}",
            report.unsupported.as_deref().unwrap_or_default()
        ));
        return None;
    };
    let most =
        report.architecture["max_context"].as_u64().map_or(view.context, |most| most as usize);
    let (plan, mut action) = (needs.plan(view.context, machine.room), None);
    ui.horizontal(|ui| {
        ui.spacing_mut().slider_width = 260.0;
        labelled(
            ui,
            "Context",
            Slider::new(&mut view.context, most.min(256)..=most).logarithmic(true),
        );
        let is_new = *options != settings.load || view.context != loaded_plan.context;
        if ui
            .add_enabled(can_start && is_new && plan.fits, Button::new("Load with this context"))
            .clicked()
        {
            settings.load =
                crate::engine::LoadOptions { context: Some(view.context), ..options.clone() };
            action = Some(Action::Load);
        }
    });
    memory_bar(ui, &plan);
    let no_gpu =
        machine.no_gpu.as_ref().map_or(String::new(), |why| format!(" No GPU is used: {why}."));
    let speed = machine.most_tokens_per_second(&plan).map_or(String::new(), |rate| {
        format!(" Memory bandwidth allows the full model {rate:.0} tokens/s.")
    });
    hint(ui, format!("{}{no_gpu}{speed}", plan.reason));
    action
}

fn memory_bar(ui: &mut Ui, plan: &Plan) {
    let [needed, free] = [plan.ram_bytes, plan.room.ram].map(describe_size);
    let vram = plan.room.vram.filter(|_| plan.gpu_layers > 0);
    let on_gpu = vram.map_or(String::new(), |free| {
        format!(
            ", and {} of VRAM with {} free",
            describe_size(plan.vram_bytes),
            describe_size(free)
        )
    });
    ui.label(format!(
        "It {}: {needed} of RAM with {free} free{on_gpu}.",
        if plan.fits { "fits" } else { "does not fit" }
    ));
    let (bar, _) = ui.allocate_exact_size(vec2(ui.available_width(), 18.0), Sense::hover());
    let room = plan.room.ram + vram.unwrap_or(0);
    let (scale, mut left) = (bar.width() / room.max(plan.estimate.total_bytes) as f32, bar.left());
    ui.painter().rect_filled(bar, 3, ui.visuals().widgets.inactive.bg_fill);
    ui.horizontal(|ui| {
        for ((name, bytes), colour) in plan.estimate.parts().into_iter().zip(PART_COLOURS) {
            let part = Rect::from_x_y_ranges(left..=left + bytes as f32 * scale, bar.y_range());
            left = part.right();
            ui.painter().rect_filled(part, 0, colour);
            theme::swatch(ui, colour, &format!("{name} {}", describe_size(bytes)));
        }
    });
    if !plan.fits {
        ui.painter().vline(
            bar.left() + room as f32 * scale,
            bar.y_range().expand(3.0),
            (2.0, ui.visuals().error_fg_color),
        );
    }
}

fn training(ui: &mut Ui, settings: &mut Settings, state: &State) -> Option<Action> {
    title(ui, "Training");
    let mut action = None;
    if state.activity == Activity::Training {
        action = theme::progress(ui, state.progress.as_ref()).then_some(Action::Stop);
    } else {
        ui.horizontal(|ui| {
            if ui
                .add_enabled(
                    state.can_start() && state.model.is_some(),
                    Button::new("Train new heads"),
                )
                .clicked()
            {
                action = Some(Action::Train);
            }
            labelled(
                ui,
                "Minutes",
                DragValue::new(&mut settings.training_minutes).range(0.01..=1440.0).speed(0.1),
            );
        });
        hint(
            ui,
            "The loaded model writes its own data. The new heads replace those in use, bundled ones too. A cancelled run resumes next time.",
        );
        if let Some(model) = &state.model {
            hint(ui, format!("Heads in use: {}", model.heads_origin));
        }
    }
    let curves = state.about.curves.iter().enumerate();
    let series: Vec<Series> = curves
        .map(|(head, (&depth, marks))| {
            Series::line(&describe_depth(depth), Some(Source::Head(head)), marks.clone())
        })
        .collect();
    if !series.is_empty() {
        plot::show(
            ui,
            &Chart {
                title: "Held-out agreement",
                setting: String::new(),
                x_label: "minutes",
                y_label: "agreement",
                names: Vec::new(),
                series,
            },
            190.0,
        );
    }
    action
}
