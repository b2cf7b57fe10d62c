//! The logit lens as a heat map: tokens across, layers up.

use egui::{
    Color32, FontId, Key, Painter, Rect, ScrollArea, Sense, Stroke, StrokeKind, Ui, pos2, vec2,
};

use super::run::inspector::candidates;
use crate::decode::Source;
use crate::engine::reply::{describe_depth, spell_out};
use crate::gui::actions::Action;
use crate::gui::settings::Settings;
use crate::gui::state::{Activity, RunView, State};
use crate::gui::theme::{self, hint};
use crate::inspect::lens::{Reading, TokenLens};
use crate::report::palette;

const COLUMN: f32 = 20.0;
const GUTTER: f32 = 74.0;
/// Under the map, for the tokens' text.
const FOOT: f32 = 84.0;
const DETAIL_HEIGHT: f32 = 142.0;
/// From this rank down a cell is blank.
const WORST_RANK: f32 = 300.0;

pub fn show(ui: &mut Ui, settings: &mut Settings, state: &mut State) -> Option<Action> {
    let count = state.run.main().tokens.len();
    if count == 0 || state.run.lenses.len() < count {
        return waiting(ui, state, count);
    }
    let run = &mut state.run;
    ui.horizontal(|ui| {
        ui.label("Shade by");
        ui.selectable_value(&mut settings.lens_by_probability, false, "Rank");
        ui.selectable_value(&mut settings.lens_by_probability, true, "Probability");
        hint(
            ui,
            "The stronger the colour, the surer a layer is of the token. A dot: first on top.",
        );
    });
    run.follow_pin |= run.pinned.is_none();
    run.pinned.get_or_insert(0);
    if let Some(step) = theme::arrow_step(ui, [Key::ArrowLeft, Key::ArrowRight]) {
        run.move_pin(step);
    }
    let lens = run.lenses.get(&run.pinned?)?;
    let layer = run.pinned_layer.or(lens.first_on_top()).unwrap_or(run.layers);
    if let Some(step) = theme::arrow_step(ui, [Key::ArrowDown, Key::ArrowUp]) {
        run.pinned_layer = Some(layer.saturating_add_signed(step).clamp(1, run.layers));
    }
    theme::card(ui).show(ui, |ui| heat_map(ui, run, layer, settings.lens_by_probability));
    let (index, layer) = (run.pinned?, run.pinned_layer.unwrap_or(layer));
    theme::card(ui).show(ui, |ui| detail(ui, index, run.lenses.get(&index)?, layer));
    None
}

fn waiting(ui: &mut Ui, state: &State, count: usize) -> Option<Action> {
    if state.activity == Activity::Looking {
        return theme::progress(ui, state.progress.as_ref()).then_some(Action::Stop);
    }
    if count > 0 && state.may_read(&(0..count)) {
        return Some(Action::Read(0..count));
    }
    hint(ui, "This tab shows what each layer would have said for each token of the last reply.");
    if count == 0 || state.run.recorded.is_some() {
        hint(ui, "Generate a reply in the Run tab first.");
    } else if state.activity == Activity::Idle && state.run.replay.is_none() {
        return ui.button("Read the layers").clicked().then_some(Action::Read(0..count));
    } else {
        hint(ui, "It is read once the work under way has ended.");
    }
    None
}

fn strength(reading: &Reading, by_probability: bool) -> f32 {
    match reading.rank {
        _ if by_probability => reading.probability,
        Some(1) => 1.0,
        rank => {
            0.6 * (1.0 - rank.map_or(1.0, |rank| (rank as f32).ln() / WORST_RANK.ln())).max(0.0)
        }
    }
}

/// Only the columns in view are drawn.
fn heat_map(ui: &mut Ui, run: &mut RunView, chosen_layer: usize, by_probability: bool) {
    let height = (ui.available_height() - DETAIL_HEIGHT - FOOT - 30.0).max(120.0);
    let (row, text, count) =
        (height / run.layers as f32, ui.visuals().text_color(), run.lenses.len());
    let column =
        ((ui.available_width() - GUTTER - 10.0) / count as f32).clamp(COLUMN, 2.0 * COLUMN);
    let (blank, full) = (
        ui.visuals().panel_fill,
        if ui.visuals().dark_mode { Color32::from_rgb(0x6F, 0xE0, 0xCE) } else { theme::ACCENT },
    );
    ui.horizontal_top(|ui| {
        let gutter = ui.allocate_space(vec2(GUTTER, height + FOOT)).1;
        let level = |depth: usize| gutter.top() + height - depth as f32 * row;
        theme::depth_axis(ui, gutter.right(), &level, run.layers, &run.head_depths);
        ScrollArea::horizontal().id_salt("lens").auto_shrink([false, true]).show(ui, |ui| {
            let (area, response) =
                ui.allocate_exact_size(vec2(count as f32 * column, height + FOOT), Sense::CLICK);
            let cell = |index: usize, layer: usize| {
                Rect::from_min_size(
                    pos2(area.left() + index as f32 * column, level(layer)),
                    vec2(column, row),
                )
            };
            let index_at = |x: f32| (((x - area.left()) / column) as usize).min(count - 1);
            for index in index_at(ui.clip_rect().left())..=index_at(ui.clip_rect().right()) {
                let Some(lens) = run.lenses.get(&index) else { continue };
                for (layer, reading) in (1..).zip(&lens.layers) {
                    let colour = blank.lerp_to_gamma(full, strength(reading, by_probability));
                    ui.painter().rect_filled(cell(index, layer).shrink2(vec2(0.5, 0.0)), 0, colour);
                }
                lens.first_on_top().into_iter().for_each(|layer| {
                    _ = ui.painter().circle_filled(cell(index, layer).center(), 2.5, blank)
                });
                let source =
                    run.main().tokens.get(index).map_or(Source::Full, |token| token.source);
                foot(ui.painter(), cell(index, 0), &lens.text, source, text);
            }
            for (head, &depth) in run.head_depths.iter().enumerate() {
                ui.painter().hline(
                    area.x_range(),
                    level(depth),
                    Stroke::new(1.5, theme::rgb(palette::fill(Source::Head(head)))),
                );
            }
            let pinned = cell(run.pinned.unwrap_or(0), chosen_layer);
            ui.painter().rect_stroke(pinned, 0, Stroke::new(2.0, text), StrokeKind::Outside);
            if std::mem::take(&mut run.follow_pin) {
                ui.scroll_to_rect(pinned, None);
            }
            response.widget_info(|| {
                egui::WidgetInfo::labeled(
                    egui::Role::Image,
                    true,
                    format!("Heat map of {count} tokens"),
                )
            });
            if let Some(pointer) = response.interact_pointer_pos().filter(|_| response.clicked()) {
                let layer = ((level(0) - pointer.y) / row).ceil() as usize;
                (run.pinned, run.pinned_layer) =
                    (Some(index_at(pointer.x)), Some(layer.clamp(1, run.layers)));
                theme::release_focus(ui);
            }
        });
    });
}

/// A token's exit colour, and its text running down.
fn foot(painter: &Painter, under: Rect, text: &str, source: Source, ink: Color32) {
    let strip = Rect::from_min_size(under.min + vec2(1.0, 4.0), vec2(under.width() - 2.0, 6.0));
    painter.rect_filled(strip, 1, theme::rgb(palette::fill(source)));
    let galley = painter.layout_no_wrap(
        spell_out(text).chars().take(9).collect(),
        FontId::monospace(11.5),
        ink,
    );
    let corner = strip.center_bottom() + vec2(galley.size().y / 2.0, 4.0);
    painter.add(
        egui::epaint::TextShape::new(corner, galley, ink).with_angle(std::f32::consts::FRAC_PI_2),
    );
}

fn detail(ui: &mut Ui, index: usize, lens: &TokenLens, layer: usize) -> Option<()> {
    let reading = lens.layers.get(layer.checked_sub(1)?)?;
    let first = lens
        .first_on_top()
        .map_or("never on top".into(), |layer| format!("first on top after layer {layer}"));
    ui.label(format!("Token {}, {}, is {first}.", index + 1, spell_out(&lens.text)));
    ui.columns(1 + lens.heads.len(), |columns| {
        let rank = reading.rank.map_or(String::new(), |rank| format!(": rank {rank}"));
        candidates(&mut columns[0], &format!("After layer {layer}{rank}"), reading, lens.id, 5);
        for ((number, head), ui) in lens.heads.iter().enumerate().zip(&mut columns[1..]) {
            let title = format!("{}, {}", Source::Head(number).name(), describe_depth(head.depth));
            candidates(ui, &title, &head.reading, lens.id, 4);
            head.entropy
                .into_iter()
                .for_each(|entropy| drop(hint(ui, format!("entropy {entropy:.2}"))));
        }
    });
    Some(())
}
