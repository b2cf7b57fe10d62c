//! The memory that a model needs at a context.

use egui::{Button, Rect, Sense, Slider, Ui, vec2};

use crate::base::hardware::describe_size;
use crate::decode::Source;
use crate::gui::action::{Action, Actions, Edit};
use crate::gui::state::State;
use crate::gui::theme::{colours, rgb};
use crate::gui::widgets::{counted, hint, labelled, swatch, title};
use crate::gui::worker::{Description, ModelInfo};
use crate::load::LoadOptions;
use crate::model::placement::Plan;
use crate::report::palette::{self, GREY, STEEL, STONE};

pub fn show(ui: &mut Ui, state: &State, actions: &mut Actions) {
    let can_start = state.can_start();
    let Some(Description { options, machine, report, .. }) = state.about.description.as_deref()
    else {
        title(ui, "Memory");
        hint(ui, "The model is described here once the work under way has ended.");
        return;
    };
    let loaded = state.model.as_ref().filter(|model| model.options == *options);
    title(ui, &report.model);
    hint(
        ui,
        format!("{}{}", report.describe_file(), loaded.map(describe_loaded).unwrap_or_default()),
    );
    let Some(needs) = &report.needs else {
        ui.label(format!(
            "It cannot be run: {}",
            report.unsupported.as_deref().unwrap_or_default()
        ));
        return;
    };
    let context = state.about.context;
    let most = report.architecture["max_context"].as_u64().map_or(context, |most| most as usize);
    let plan = needs.plan(context, machine.room);
    ui.horizontal_wrapped(|ui| {
        ui.spacing_mut().slider_width = 220.0;
        ui.spacing_mut().interact_size.y = 18.0;
        actions.edit(&context, Edit::Context, |context, _| {
            labelled(ui, "Context", Slider::new(context, most.min(256)..=most).logarithmic(true));
        });
        let is_new = loaded.is_none_or(|model| model.context != context);
        if ui
            .add_enabled(can_start && is_new && plan.fits, Button::new("Load with this context"))
            .clicked()
        {
            actions.push(Action::Load(LoadOptions { context: Some(context), ..options.clone() }));
        }
    });
    bar(ui, &plan);
    let no_gpu = machine.no_gpu.as_ref().map(|why| format!(" No GPU is used: {why}."));
    let speed = machine.most_tokens_per_second(&plan);
    let speed =
        speed.map(|rate| format!(" Memory bandwidth allows the full model {rate:.0} tokens/s."));
    hint(ui, format!("{}{}{}", plan.reason, no_gpu.unwrap_or_default(), speed.unwrap_or_default()));
}

fn describe_loaded(model: &ModelInfo) -> String {
    let draft_model =
        model.draft_model.name().map(|name| format!(", with {name} as its draft model"));
    format!(
        "\nIt is loaded as {} on {}. It has {} and {}{}.",
        model.author.precision.as_deref().unwrap_or_default(),
        model.device,
        counted(model.author.layers, "layer"),
        counted(model.author.head_depths.len(), "exit head"),
        draft_model.unwrap_or_default()
    )
}

fn bar(ui: &mut Ui, plan: &Plan) {
    let [needed, free] = [plan.ram_bytes, plan.room.ram].map(describe_size);
    let vram = plan.room.vram.filter(|_| plan.gpu_layers > 0);
    let on_gpu = vram.map_or(String::new(), |free| {
        format!(
            ", and {} of VRAM with {} free",
            describe_size(plan.vram_bytes),
            describe_size(free)
        )
    });
    let fits = if plan.fits { "fits" } else { "does not fit" };
    ui.label(format!("It {fits}: {needed} of RAM with {free} free{on_gpu}."));
    let (bar, _) = ui.allocate_exact_size(vec2(ui.available_width(), 14.0), Sense::hover());
    let room = plan.room.ram + vram.unwrap_or(0);
    let (scale, mut left) = (bar.width() / room.max(plan.estimate.total_bytes) as f32, bar.left());
    ui.painter().rect_filled(bar, 3, colours(ui).raised);
    let part_colours =
        [STEEL, palette::fill(Source::Head(0)), palette::fill(Source::DraftModel), STONE, GREY];
    ui.horizontal(|ui| {
        let parts = plan.estimate.parts().into_iter().zip(part_colours.map(rgb));
        for ((name, bytes), colour) in parts.filter(|((_, bytes), _)| *bytes > 0) {
            let part = Rect::from_x_y_ranges(left..=left + bytes as f32 * scale, bar.y_range());
            left = part.right();
            ui.painter().rect_filled(part, 0, colour);
            swatch(ui, colour, &format!("{name} {}", describe_size(bytes)));
        }
    });
    if !plan.fits {
        ui.painter().vline(
            bar.left() + room as f32 * scale,
            bar.y_range().expand(3.0),
            (2.0, colours(ui).error),
        );
    }
}
