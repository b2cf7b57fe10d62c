//! The rounds of a reply, tokens across and layers up: each row runs until it exits, is parked,
//! and is then taken along to the top, where its draft is checked.

use egui::{Align2, FontId, Rect, ScrollArea, Sense, Stroke, Ui, pos2, vec2};

use crate::decode::Source;
use crate::engine::reply::{describe_depth, spell_out};
use crate::gui::reply_view::{Fate, Row};
use crate::gui::state::RunView;
use crate::gui::theme::{self, hint};
use crate::report::palette;

const COLUMN: f32 = 40.0;
const ROUND_GAP: f32 = 12.0;
const GUTTER: f32 = 74.0;
/// Above the bars for the check's mark, and below them for the token.
const MARGIN: f32 = 16.0;
/// So that an exit at depth 0 shows.
const PLINTH: f32 = 7.0;

pub fn show(ui: &mut Ui, run: &RunView) {
    let rows = &run.main().rows;
    ui.spacing_mut().item_spacing.y = 2.0;
    hint(
        ui,
        "Each group is one round. Solid: run until it exits. Pale: parked, then taken along to be checked.",
    );
    let Some(last) = rows.last() else { return };
    let height = ui.available_height() - 6.0;
    ui.horizontal_top(|ui| {
        let gutter = ui.allocate_space(vec2(GUTTER, height)).1;
        let floor = gutter.bottom() - MARGIN - PLINTH;
        let level = |depth: usize| {
            floor
                - (floor - gutter.top() - MARGIN)
                    * (depth as f32 / run.layers.max(1) as f32).min(1.0)
        };
        theme::depth_axis(ui, gutter.right(), &level, run.layers, &run.head_depths);
        let offset = |index: usize, row: &Row| index as f32 * COLUMN + row.round as f32 * ROUND_GAP;
        let is_running = run.main().finished.is_none();
        ScrollArea::horizontal()
            .id_salt("timeline")
            .auto_shrink(false)
            .stick_to_right(is_running)
            .show(ui, |ui| {
                let area = ui.allocate_space(vec2(offset(rows.len(), last), height)).1;
                let in_view = ui.clip_rect().x_range().expand(COLUMN);
                for (index, row) in rows
                    .iter()
                    .enumerate()
                    .filter(|(index, row)| in_view.contains(area.left() + offset(*index, row)))
                {
                    let left = area.left() + offset(index, row);
                    let column = Rect::from_x_y_ranges(
                        left..=left + COLUMN - 2.0,
                        level(run.layers)..=floor + PLINTH,
                    );
                    paint(ui, row, column, level(row.token.depth));
                    let response = ui.interact(column, ui.unique_id().with(index), Sense::hover());
                    response.widget_info(|| {
                        egui::WidgetInfo::labeled(egui::Role::Label, true, describe(row))
                    });
                    response.on_hover_ui(|ui| drop(ui.label(describe(row))));
                }
            });
    });
}

fn describe(Row { token, round, fate }: &Row) -> String {
    let fate = match fate {
        _ if token.source == Source::Full => "which ends the round",
        Fate::Pending => "not yet checked",
        Fate::Kept => "kept",
        Fate::Rejected => "rejected",
        Fate::Dropped => "dropped unchecked",
    };
    format!(
        "Round {round}: {} from {} {}, {fate}",
        spell_out(&token.text),
        token.source.name(),
        describe_depth(token.depth)
    )
}

fn paint(ui: &Ui, Row { token, fate, .. }: &Row, column: Rect, exit: f32) {
    let (painter, is_lost) = (ui.painter(), matches!(fate, Fate::Rejected | Fate::Dropped));
    let colour = theme::rgb(palette::fill(token.source));
    if *fate != Fate::Pending {
        painter.rect_filled(
            column,
            2,
            if is_lost {
                ui.visuals().weak_text_color().gamma_multiply(0.15)
            } else {
                colour.gamma_multiply(0.28)
            },
        );
    }
    painter.rect_filled(column.with_min_y(exit), 2, colour);

    let at = |x: f32, y: f32| column.center_top() + vec2(x, y - MARGIN / 2.0);
    let [ink, alarm] = [ui.visuals().text_color(), ui.visuals().error_fg_color];
    match fate {
        Fate::Kept if token.source != Source::Full => {
            _ = painter
                .line(vec![at(-4.0, 0.0), at(-1.0, 3.0), at(5.0, -4.0)], Stroke::new(1.8, ink))
        }
        Fate::Rejected => [1.0, -1.0].into_iter().for_each(|way| {
            _ = painter.line_segment([at(-4.0, -4.0 * way), at(4.0, 4.0 * way)], (1.8, alarm))
        }),
        _ => {}
    }
    let mut text = spell_out(
        token.text.strip_prefix(' ').filter(|rest| !rest.is_empty()).unwrap_or(&token.text),
    );
    if text.chars().count() > 6 {
        text = format!("{text:.5}…");
    }
    let label = painter.text(
        pos2(column.center().x, column.bottom() + 2.0),
        Align2::CENTER_TOP,
        text,
        FontId::proportional(11.0),
        ink,
    );
    if is_lost {
        painter.hline(label.x_range(), label.center().y, (1.0, ink));
    }
}
