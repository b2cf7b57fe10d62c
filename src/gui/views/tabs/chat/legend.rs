//! What the colours of the chat mean, and the switch between its two views.

use std::collections::HashMap;

use egui::{FontId, Rect, Role, ScrollArea, Sense, Ui, WidgetInfo, vec2};

use crate::decode::Source;
use crate::engine::reply::per;
use crate::gui::action::{Actions, ViewAction};
use crate::gui::chat::TurnView;
use crate::gui::reply::Standing;
use crate::gui::state::State;
use crate::gui::theme::{CONTROL_HEIGHT, colours};
use crate::gui::widgets::token::{self, TokenStyle};
use crate::gui::widgets::{at_left, at_right, chips, segments};

/// Clicking an entry highlights its tokens.
pub fn show(ui: &mut Ui, state: &State, actions: &mut Actions) {
    let (mut counts, mut depths) = (HashMap::new(), &[][..]);
    let previewed = state.chats.open.last_reply().and_then(|reply| reply.previewed.as_ref());
    if let Some((exits, model)) = previewed.zip(state.model.as_ref()) {
        exits.sources.iter().for_each(|&source| *counts.entry(source).or_insert(0) += 1);
        depths = &model.author.head_depths;
    } else {
        for reply in state.chats.open.turns.iter().filter_map(TurnView::main) {
            reply
                .counts
                .iter()
                .for_each(|(&source, count)| *counts.entry(source).or_insert(0) += count);
            if reply.answer.author.head_depths.len() >= depths.len() {
                depths = &reply.answer.author.head_depths;
            }
        }
    }
    let total: usize = counts.values().sum();
    if total == 0 {
        return;
    }
    let count = |source: &Source| counts.get(source).copied().unwrap_or(0);
    let by_depth =
        [Source::Lookup, Source::DraftModel].into_iter().chain((0..depths.len()).map(Source::Head));
    let is_listed = |source: &Source| count(source) > 0 || state.highlight == Some(*source);
    let sources: Vec<Source> = by_depth.filter(is_listed).chain([Source::Full]).collect();
    let entries = |ui: &mut Ui, actions: &mut Actions| {
        ui.spacing_mut().item_spacing.x = 0.0;
        for source in sources {
            let is_on = state.highlight == Some(source);
            let response = entry(ui, source, per(count(&source), total as f64), is_on);
            let label = format!("{}: {} of {total} tokens", source.name(), count(&source));
            response.widget_info(|| WidgetInfo::selected(Role::Button, true, is_on, &label));
            let about =
                format!("{}\nClick to highlight its tokens.", token::explain(source, depths));
            if response.on_hover_text(about).clicked() {
                actions.push(ViewAction::Highlight((!is_on).then_some(source)));
            }
        }
    };
    ui.horizontal(|ui| {
        at_right(ui, |ui| {
            let views = [(false, "Text"), (true, "Tokens")];
            actions.edit_settings(state, |settings, _| {
                segments(ui, &mut settings.shows_tokens, &views)
            });
            at_left(ui, |ui| {
                ScrollArea::horizontal().id_salt("legend").show(ui, |ui| entries(ui, actions))
            });
        });
    });
}

fn entry(ui: &mut Ui, source: Source, share: f64, is_on: bool) -> egui::Response {
    let colours = colours(ui);
    let text = format!("{} · {:.0}%", source.name(), 100.0 * share);
    let galley = ui.painter().layout_no_wrap(text, FontId::proportional(12.0), colours.quiet);
    let (rect, response) =
        ui.allocate_exact_size(vec2(galley.size().x + 38.0, CONTROL_HEIGHT), Sense::click());
    if is_on || response.hovered() {
        ui.painter().rect_filled(rect, 6, colours.raised);
    }
    let swatch = Rect::from_center_size(rect.left_center() + vec2(15.0, 0.0), vec2(18.0, 14.0));
    chips::paint(ui, swatch, "", source, Standing::Kept, TokenStyle::default());
    ui.painter().galley(
        rect.left_center() + vec2(30.0, -galley.size().y / 2.0),
        galley,
        colours.quiet,
    );
    response
}
