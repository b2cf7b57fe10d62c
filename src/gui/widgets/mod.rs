//! What the tabs share. Nothing here knows the window's state.

pub mod chips;
mod controls;
pub mod form;
pub mod guesses;
mod icons;
pub mod markdown;
pub mod plot;
pub mod token;

use std::fmt::Debug;
use std::hash::Hash;

use egui::{
    Align, Align2, Color32, FontId, Frame, Label, Layout, Response, RichText, Role, ScrollArea,
    Sense, Stroke, Ui, UiBuilder, WidgetInfo, pos2, vec2,
};

pub use self::controls::*;
pub use self::icons::Icon;
use crate::base::error::Error;
use crate::base::hardware::describe_size;
use crate::base::watch::{Progress, Unit};
use crate::decode::Source;
use crate::gui::figures::layer_ticks;
use crate::gui::theme::{colours, semibold, source_colour};

/// The least room that is left at each side of a column.
const COLUMN_MARGIN: f32 = 22.0;
const PAGE_WIDTH: f32 = 1240.0;

pub fn hint(ui: &mut Ui, text: impl Into<String>) -> Response {
    ui.label(RichText::new(text).small().weak().line_height(Some(16.5)))
}

/// A hint on one line, which shows whole under the pointer if it had to be cut.
pub fn short_hint(ui: &mut Ui, text: impl Into<String>) -> Response {
    ui.add(Label::new(RichText::new(text).small().weak()).truncate())
}

pub fn paragraph(ui: &mut Ui, text: impl Into<String>) -> Response {
    ui.add(Label::new(RichText::new(text).line_height(Some(20.0))).wrap().selectable(true))
}

pub fn title(ui: &mut Ui, text: &str) -> Response {
    ui.add(Label::new(semibold(text).size(15.0)).truncate())
}

/// An error's message starts in lower case, or with a path, whose case must be kept.
pub fn sentence(error: &Error) -> String {
    let text = error.to_string();
    let mut letters = text.chars();
    match letters.next() {
        Some(first) if !matches!(error, Error::File { .. }) => {
            first.to_uppercase().chain(letters).collect()
        }
        _ => text,
    }
}

/// A count with its digits in groups of three.
pub fn grouped(count: usize) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", grouped(count / 1000), count % 1000),
    }
}

/// A count with its noun, which must take a plain `s`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

/// The rest of a row, filled from its right edge.
pub fn at_right<T>(ui: &mut Ui, contents: impl FnOnce(&mut Ui) -> T) -> T {
    ui.with_layout(Layout::right_to_left(Align::Center), contents).inner
}

/// What is left of a row that was being filled from the right.
pub fn at_left<T>(ui: &mut Ui, contents: impl FnOnce(&mut Ui) -> T) -> T {
    ui.with_layout(Layout::left_to_right(Align::Center), contents).inner
}

/// egui numbers widgets in order, so a banner that appears would make those after it lose their focus
/// and their clicks. Those in `contents` are numbered from `name`, which must be unique.
pub fn with_own_ids<T>(
    ui: &mut Ui,
    name: impl Hash + Debug,
    contents: impl FnOnce(&mut Ui) -> T,
) -> T {
    ui.scope_builder(UiBuilder::new().scope_id(egui::Id::unique(name)), contents).inner
}

/// A column in the middle of `ui`, no wider than `widest`.
pub fn column<T>(ui: &mut Ui, widest: f32, contents: impl FnOnce(&mut Ui) -> T) -> T {
    let room = ui.available_rect_before_wrap();
    let margin = ((room.width() - widest) / 2.0).max(COLUMN_MARGIN).round();
    let inner = UiBuilder::new().max_rect(room.shrink2(vec2(margin, 0.0)));
    ui.scope_builder(inner.layout(Layout::default()), contents).inner
}

/// A tab that scrolls.
pub fn page(ui: &mut Ui, name: &str, contents: impl FnOnce(&mut Ui)) {
    ScrollArea::vertical().id_salt(name).auto_shrink(false).show(ui, |ui| {
        ui.add_space(16.0);
        column(ui, PAGE_WIDTH, contents);
        ui.add_space(16.0);
    });
}

pub fn card_frame(ui: &Ui) -> Frame {
    let colours = colours(ui);
    Frame::new().fill(colours.card).stroke((1.0, colours.border)).corner_radius(10).inner_margin(14)
}

pub fn card<T>(ui: &mut Ui, contents: impl FnOnce(&mut Ui) -> T) -> T {
    let shown = card_frame(ui).show(ui, |ui| {
        ui.take_available_width();
        ui.with_layout(Layout::default(), contents).inner
    });
    ui.add_space(2.0);
    shown.inner
}

/// Cards side by side, all as tall as the tallest was in the last frame.
pub fn even_cards(ui: &mut Ui, name: &str, count: usize, mut contents: impl FnMut(&mut Ui, usize)) {
    let id = egui::Id::unique(("even cards", name));
    let height: f32 = ui.data(|data| data.get_temp(id)).unwrap_or_default();
    let mut tallest = 0.0_f32;
    ui.columns(count, |columns| {
        for (index, ui) in columns.iter_mut().enumerate() {
            card(ui, |ui| {
                let own = ui.scope(|ui| contents(ui, index)).response.rect;
                tallest = tallest.max(own.height());
                ui.expand_to_include_y(own.top() + height);
            });
        }
    });
    if (tallest - height).abs() > 0.5 {
        ui.data_mut(|data| data.insert_temp(id, tallest));
        ui.ctx().request_repaint();
    }
}

/// An entry of a plot's legend.
pub fn swatch(ui: &mut Ui, colour: Color32, name: &str) {
    ui.scope(|ui| {
        ui.spacing_mut().item_spacing.x = 5.0;
        let square = ui.allocate_space(vec2(10.0, 10.0)).1;
        ui.painter().rect_filled(square, 3, colour);
        hint(ui, name);
    });
}

/// A thin bar, filled to `share`.
pub fn meter(ui: &mut Ui, width: f32, share: f32, name: &str) -> Response {
    let colours = colours(ui);
    let (bar, response) = ui.allocate_exact_size(vec2(width, 5.0), Sense::hover());
    let filled = bar.with_max_x(bar.left() + width * share.clamp(0.0, 1.0));
    ui.painter().rect_filled(bar, 3, colours.border);
    ui.painter().rect_filled(filled, 3, colours.quiet);
    response.widget_info(|| WidgetInfo::labeled(Role::ProgressIndicator, true, name));
    response
}

pub fn describe_progress(progress: &Progress) -> String {
    let &Progress { ref label, done, total, unit, seconds_left, .. } = progress;
    let amount = match unit {
        _ if total == 0 => return label.clone(),
        Unit::Bytes => format!("{} of {}", describe_size(done), describe_size(total)),
        Unit::Seconds => format!("{} min left", total.saturating_sub(done).div_ceil(60)),
        Unit::Percent => format!("{done}%"),
        Unit::Steps => format!("{} of {}", grouped(done as usize), grouped(total as usize)),
    };
    match seconds_left.filter(|_| matches!(unit, Unit::Bytes | Unit::Steps)) {
        Some(seconds @ ..100) => format!("{label} · {amount} · {seconds} s left"),
        Some(seconds) => format!("{label} · {amount} · {} min left", seconds.div_ceil(60)),
        None => format!("{label} · {amount}"),
    }
}

pub fn share_done(progress: Option<&Progress>) -> f32 {
    progress.map_or(0.0, |progress| progress.done as f32 / progress.total.max(1) as f32)
}

/// A long job on one row. `starting` is said until it reports. Returns whether Cancel was clicked.
pub fn progress(ui: &mut Ui, progress: Option<&Progress>, starting: &str) -> bool {
    let row = ui.horizontal(|ui| {
        at_right(ui, |ui| {
            let cancel = ui.button("Cancel");
            meter(ui, 0.3 * ui.available_width(), share_done(progress), "Progress");
            let text = progress.map_or(starting.to_owned(), describe_progress);
            at_left(ui, |ui| ui.add(Label::new(text).truncate()));
            cancel.clicked()
        })
    });
    row.inner
}

/// Marks the heads' depths, the top and some round depths, left of `right`. `level` gives a depth's height.
pub fn depth_axis(
    ui: &Ui,
    right: f32,
    level: &dyn Fn(usize) -> f32,
    layers: usize,
    head_depths: &[usize],
) {
    let heads = head_depths.iter().enumerate().map(|(head, &depth)| (Source::Head(head), depth));
    let start = (!head_depths.contains(&0)).then_some((Source::Full, 0));
    let named: Vec<(Source, usize)> = heads.chain(start).chain([(Source::Full, layers)]).collect();
    let (painter, font) = (ui.painter(), FontId::proportional(11.0));
    let has_room =
        |depth: &usize| named.iter().all(|&(_, other)| (level(other) - level(*depth)).abs() > 12.0);
    let is_spaced = (level(layers) - level(0)).abs() > 160.0;
    for depth in layer_ticks(layers).filter(has_room).filter(|_| is_spaced) {
        let (y, colour) = (level(depth), colours(ui).quiet);
        painter.hline(right - 2.0..=right + 5.0, y, Stroke::new(1.0, colour));
        painter.text(pos2(right - 8.0, y), Align2::RIGHT_CENTER, depth, font.clone(), colour);
    }
    for &(source, depth) in &named {
        let name = match source {
            Source::Full if depth == 0 => "Input".to_owned(),
            Source::Full => format!("Layer {depth}"),
            head => head.name(),
        };
        let y = level(depth);
        painter.hline(right - 4.0..=right + 5.0, y, Stroke::new(2.5, source_colour(source)));
        painter.text(
            pos2(right - 8.0, y),
            Align2::RIGHT_CENTER,
            name,
            font.clone(),
            colours(ui).quiet,
        );
    }
}
