//! The rounds of a reply, tokens across and layers up: each row runs until it exits, is parked,
//! and is then taken along to the top, where its draft is checked.

use egui::{Align, Align2, FontId, Rect, Role, ScrollArea, Sense, Ui, WidgetInfo, pos2, vec2};

use crate::decode::Source;
use crate::engine::reply::{describe_depth, spell_out};
use crate::gui::action::{Actions, ChatAction};
use crate::gui::chat::Conversation;
use crate::gui::reply::{Fate, Row};
use crate::gui::theme::{colours, source_colour};
use crate::gui::widgets::{Icon, depth_axis, release_focus, short_hint, token};

const COLUMN: f32 = 44.0;
const ROUND_GAP: f32 = 12.0;
const GUTTER: f32 = 74.0;
/// Above the bars for the check's mark, and below them for the token.
const MARGIN: f32 = 18.0;
/// So that an exit at depth 0 shows.
const PLINTH: f32 = 8.0;

pub fn show(ui: &mut Ui, conversation: &Conversation, actions: &mut Actions) {
    let Some((turn, reply)) = conversation.inspected_turn().zip(conversation.inspected()) else {
        return;
    };
    ui.spacing_mut().item_spacing.y = 2.0;
    short_hint(
        ui,
        "Each group is one step of the full model. A token is chosen at the top of its solid bar, and checked above it.",
    );
    let (rows, author, inspection) = (&reply.rows, &reply.answer.author, &conversation.inspection);
    let Some(last) = rows.last() else { return };
    let chosen =
        rows.iter().position(|row| row.fate == Fate::Kept && Some(row.index) == inspection.token);
    let (height, mut clicked) = (ui.available_height() - 4.0, None);
    ui.horizontal_top(|ui| {
        let gutter = ui.allocate_space(vec2(GUTTER, height)).1;
        let (floor, ceiling) = (gutter.bottom() - MARGIN - PLINTH, gutter.top() + MARGIN);
        let level = |depth: usize| {
            egui::lerp(floor..=ceiling, (depth as f32 / author.layers.max(1) as f32).min(1.0))
        };
        depth_axis(ui, gutter.right(), &level, author.layers, &author.head_depths);
        let offset = |place: usize, row: &Row| place as f32 * COLUMN + row.round as f32 * ROUND_GAP;
        let area = ScrollArea::horizontal().id_salt(("timeline", turn)).auto_shrink(false);
        area.stick_to_right(reply.is_running).show(ui, |ui| {
            let area = ui.allocate_space(vec2(offset(rows.len(), last), height)).1;
            let column_of = |place: usize| {
                let left = area.left() + 2.0 + offset(place, &rows[place]);
                Rect::from_x_y_ranges(left..=left + COLUMN - 3.0, ceiling..=floor + PLINTH)
            };
            // The page may have been opened after the token was chosen.
            let seen_id = ui.unique_id().with("chosen");
            if let Some(place) =
                chosen.filter(|_| ui.data(|data| data.get_temp(seen_id)) != Some(chosen))
            {
                ui.scroll_to_rect(column_of(place), Some(Align::Center));
            }
            ui.data_mut(|data| data.insert_temp(seen_id, chosen));
            let in_view = ui.clip_rect().x_range();
            for place in
                (0..rows.len()).filter(|&place| in_view.intersects(column_of(place).x_range()))
            {
                let (row, column, is_chosen) =
                    (&rows[place], column_of(place), chosen == Some(place));
                paint(ui, row, column, level(row.token.depth));
                if is_chosen {
                    token::mark_pinned(ui, column);
                }
                let response = ui.interact(column, ui.unique_id().with(place), Sense::CLICK);
                response.widget_info(|| {
                    WidgetInfo::labeled(Role::Label, true, describe(row, is_chosen))
                });
                if response.on_hover_ui(|ui| _ = ui.label(describe(row, is_chosen))).clicked() {
                    clicked = Some(row.index).filter(|&index| index < reply.tokens().len());
                }
            }
        });
    });
    if clicked.is_some() {
        actions.push(ChatAction::Inspect { turn, token: clicked });
        release_focus(ui);
    }
}

fn describe(Row { token, round, fate, .. }: &Row, is_chosen: bool) -> String {
    let fate = match fate {
        _ if token.source == Source::Full => "which ends the round",
        Fate::Pending => "not yet checked",
        Fate::Kept => "kept",
        Fate::Rejected => "rejected",
        Fate::Dropped => "dropped unchecked",
    };
    format!(
        "Round {round}: {} from {} {}, {fate}{}",
        spell_out(&token.text),
        token.source.name(),
        describe_depth(token.depth),
        if is_chosen { ". It is the chosen token." } else { "" }
    )
}

fn paint(ui: &Ui, Row { token, fate, .. }: &Row, column: Rect, exit: f32) {
    let (painter, colours) = (ui.painter(), colours(ui));
    let (colour, is_lost) =
        (source_colour(token.source), matches!(fate, Fate::Rejected | Fate::Dropped));
    if *fate != Fate::Pending {
        painter.rect_filled(
            column,
            3,
            if is_lost { colours.raised } else { colour.gamma_multiply(0.25) },
        );
    }
    let solid = if token.source == Source::Full { colour.gamma_multiply(0.6) } else { colour };
    painter.rect_filled(column.with_min_y(exit), 3, solid);

    let above = column.center_top() - vec2(0.0, MARGIN / 2.0);
    match fate {
        Fate::Kept if token.source != Source::Full => {
            Icon::Tick.paint(painter, above, colours.text)
        }
        Fate::Rejected => Icon::Close.paint(painter, above, colours.error),
        _ => {}
    }
    let bare = token.text.strip_prefix(' ').filter(|rest| !rest.is_empty());
    let mut text = spell_out(bare.unwrap_or(&token.text));
    if text.chars().count() > 7 {
        text = format!("{text:.6}…");
    }
    let ink = if is_lost { colours.quiet } else { colours.text };
    let below = pos2(column.center().x, column.bottom() + 3.0);
    let label = painter.text(below, Align2::CENTER_TOP, text, FontId::proportional(11.0), ink);
    if is_lost {
        painter.hline(label.x_range(), label.center().y, (1.0, ink));
    }
}
