//! The logit lens as a heat map: tokens across, layers up.

use egui::{
    Color32, FontId, Key, Painter, Rect, ScrollArea, Sense, Stroke, StrokeKind, Ui, pos2, vec2,
};

use crate::decode::Source;
use crate::engine::reply::{describe_depth, spell_out};
use crate::gui::action::{Action, Actions, ChatAction, ViewAction};
use crate::gui::chat::Inspection;
use crate::gui::figures::layers::{STRONGEST, Scale};
use crate::gui::files::Subject;
use crate::gui::reply::ReplyView;
use crate::gui::state::{Activity, State};
use crate::gui::theme::{colours, rgb, source_colour};
use crate::gui::views::export_dialog;
use crate::gui::widgets::{
    self, arrow_step, at_left, at_right, card, column, depth_axis, export_button, guesses, hint,
    release_focus, segments, short_hint, swatch, title,
};
use crate::inspect::lens::TokenLens;

const COLUMN: f32 = 20.0;
const GUTTER: f32 = 74.0;
/// Under the map, for the tokens' text.
const FOOT: f32 = 78.0;
const DETAIL_HEIGHT: f32 = 216.0;
const STRONGEST_IN_DARK: Color32 = Color32::from_rgb(0xC5, 0xD3, 0xE8);

struct Cell {
    token: usize,
    layer: usize,
}

pub fn show(ui: &mut Ui, state: &State, actions: &mut Actions) {
    ui.add_space(16.0);
    column(ui, f32::INFINITY, |ui| {
        let conversation = &state.chats.open;
        let count = conversation.inspected().map_or(0, |reply| reply.tokens().len());
        if count == 0 || conversation.inspection.lenses.len() < count {
            return card(ui, |ui| waiting(ui, state, count, actions));
        }
        ui.horizontal(|ui| {
            let scales = [(false, "Rank"), (true, "Probability")];
            actions.edit_settings(state, |settings, _| {
                segments(ui, &mut settings.lens_by_probability, &scales)
            });
            for (name, strength) in state.settings.lens_scale().steps() {
                swatch(ui, shade(ui, strength), &name);
            }
            at_right(ui, |ui| {
                actions.extend(
                    export_button(ui, "Layers").map(|own| export_dialog(Subject::Layers, own)),
                );
                at_left(ui, |ui| {
                    short_hint(ui, "A dot marks the first layer that guesses the token.")
                });
            });
        });
        explore(ui, state, actions);
    });
}

fn explore(ui: &mut Ui, state: &State, actions: &mut Actions) -> Option<()> {
    let conversation = &state.chats.open;
    let (turn, inspection) = (conversation.inspected_turn()?, &conversation.inspection);
    let (index, reply) = (inspection.token?, conversation.inspected()?);
    let lens = inspection.lenses.get(&index)?;
    let layers = lens.layers.len();
    let layer = inspection.layer.or(lens.first_on_top()).unwrap_or(layers);
    actions.extend(arrow_step(ui, [Key::ArrowLeft, Key::ArrowRight]).map(ViewAction::MovePin));
    if let Some(step) = arrow_step(ui, [Key::ArrowDown, Key::ArrowUp]) {
        actions.push(ViewAction::ChooseLayer(layer.saturating_add_signed(step).clamp(1, layers)));
    }
    let scale = state.settings.lens_scale();
    if let Some(Cell { token, layer }) =
        card(ui, |ui| heat_map(ui, reply, inspection, layer, scale))
    {
        actions.push(ChatAction::Inspect { turn, token: Some(token) });
        actions.push(ViewAction::ChooseLayer(layer));
    }
    card(ui, |ui| detail(ui, index, lens, layer))
}

fn waiting(ui: &mut Ui, state: &State, count: usize, actions: &mut Actions) {
    title(ui, "Layers");
    ui.label(
        "This tab shows what each layer of the model would have said for each token of a reply.",
    );
    if count == 0 {
        hint(ui, "Ask something in the Chat tab first.");
    } else if state.activity == Activity::Looking {
        if widgets::progress(ui, state.progress.as_ref(), "Reading the layers") {
            actions.push(Action::Stop);
        }
    } else if let Some(obstacle) = state.lens_obstacle() {
        hint(ui, obstacle);
    } else if state.may_read(&(0..count)) || ui.button("Read the layers").clicked() {
        actions.push(Action::Read(0..count));
    }
}

/// The colour of a cell of this strength.
fn shade(ui: &Ui, strength: f32) -> Color32 {
    let strongest = if ui.visuals().dark_mode { STRONGEST_IN_DARK } else { rgb(STRONGEST) };
    colours(ui).side.lerp_to_gamma(strongest, strength)
}

/// Only the columns in view are drawn. Returns a cell that was clicked.
fn heat_map(
    ui: &mut Ui,
    reply: &ReplyView,
    inspection: &Inspection,
    chosen_layer: usize,
    scale: Scale,
) -> Option<Cell> {
    let mut clicked = None;
    let (author, count, colours) = (&reply.answer.author, reply.tokens().len(), colours(ui));
    let layers = author.layers.max(1);
    let height = (ui.available_height() - DETAIL_HEIGHT - FOOT).max(120.0);
    let row = height / layers as f32;
    let width = ((ui.available_width() - GUTTER - 10.0) / count as f32).clamp(COLUMN, 2.0 * COLUMN);
    ui.add_space(4.0);
    ui.horizontal_top(|ui| {
        let gutter = ui.allocate_space(vec2(GUTTER, height + FOOT)).1;
        let level = |depth: usize| gutter.top() + height - depth as f32 * row;
        depth_axis(ui, gutter.right(), &level, layers, &author.head_depths);
        ScrollArea::horizontal().id_salt("lens").auto_shrink([false, true]).show(ui, |ui| {
            let (area, response) =
                ui.allocate_exact_size(vec2(count as f32 * width, height + FOOT), Sense::CLICK);
            let cell = |index: usize, layer: usize| {
                Rect::from_min_size(
                    pos2(area.left() + index as f32 * width, level(layer)),
                    vec2(width, row),
                )
            };
            let index_at = |x: f32| (((x - area.left()) / width) as usize).min(count - 1);
            let painter = ui.painter();
            for index in index_at(ui.clip_rect().left())..=index_at(ui.clip_rect().right()) {
                let Some(lens) = inspection.lenses.get(&index) else { continue };
                for (layer, reading) in (1..).zip(&lens.layers) {
                    let colour = shade(ui, scale.strength(reading));
                    painter.rect_filled(cell(index, layer).shrink2(vec2(0.5, 0.0)), 0, colour);
                }
                if let Some(layer) = lens.first_on_top() {
                    painter.circle_filled(cell(index, layer).center(), 2.5, colours.side);
                }
                foot(
                    painter,
                    cell(index, 0),
                    &lens.text,
                    reply.tokens()[index].source,
                    colours.text,
                );
            }
            for (head, &depth) in author.head_depths.iter().enumerate() {
                painter.hline(
                    area.x_range(),
                    level(depth),
                    (1.5, source_colour(Source::Head(head))),
                );
            }
            let pinned = cell(inspection.token.unwrap_or(0), chosen_layer);
            painter.rect_stroke(pinned, 0, Stroke::new(1.5, colours.side), StrokeKind::Inside);
            painter.rect_stroke(pinned, 0, Stroke::new(2.0, colours.text), StrokeKind::Outside);
            if inspection.has_moved {
                ui.scroll_to_rect(pinned, None);
            }
            let label = format!("Heat map of {count} tokens");
            response.widget_info(|| egui::WidgetInfo::labeled(egui::Role::Image, true, &label));
            if let Some(pointer) = response.interact_pointer_pos().filter(|_| response.clicked()) {
                let layer = ((level(0) - pointer.y) / row).ceil() as usize;
                clicked = Some(Cell { token: index_at(pointer.x), layer: layer.clamp(1, layers) });
                release_focus(ui);
            }
        });
    });
    clicked
}

/// A token's exit colour, and its text running down.
fn foot(painter: &Painter, under: Rect, text: &str, source: Source, ink: Color32) {
    let strip = Rect::from_min_size(under.min + vec2(1.0, 4.0), vec2(under.width() - 2.0, 6.0));
    painter.rect_filled(strip, 1, source_colour(source));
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
    let first = lens.first_on_top().map_or("is no layer's best guess".into(), |layer| {
        format!("becomes the best guess after layer {layer}")
    });
    ui.label(format!("Token {}, {}, {first}.", index + 1, spell_out(&lens.text)));
    ui.columns(1 + lens.heads.len(), |columns| {
        let rank = reading.rank.map_or(String::new(), |rank| format!(": rank {rank}"));
        guesses::show(&mut columns[0], &format!("After layer {layer}{rank}"), reading, lens.id, 5);
        for ((number, head), ui) in lens.heads.iter().enumerate().zip(&mut columns[1..]) {
            let title = format!("{}, {}", Source::Head(number).name(), describe_depth(head.depth));
            guesses::show(ui, &title, &head.reading, lens.id, 4);
            head.entropy
                .into_iter()
                .for_each(|entropy| drop(hint(ui, format!("entropy {entropy:.2}"))));
        }
    });
    Some(())
}
