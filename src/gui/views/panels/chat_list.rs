//! The saved chats, with their search. Only the rows in view are drawn.

use chrono::{DateTime, Datelike, Local};
use egui::{Popup, Rect, Role, ScrollArea, Sense, Ui, Vec2, WidgetInfo, vec2};

use crate::gui::action::{Actions, ChatAction, ViewAction};
use crate::gui::chat::Summary;
use crate::gui::files::Export;
use crate::gui::state::{Dialog, Field, State};
use crate::gui::theme::{CONTROL_HEIGHT, colours, semibold};
use crate::gui::views::text_field;
use crate::gui::widgets::{Icon, ROW_HEIGHT, at_right, hint, list_row, with_own_ids};

pub fn show(ui: &mut Ui, state: &State, actions: &mut Actions) {
    ui.horizontal(|ui| {
        ui.add_space(4.0);
        ui.label(semibold("dssd").size(18.0));
        at_right(ui, |ui| {
            if ui.button("New chat").on_hover_text("Ctrl+N").clicked() {
                actions.push(ChatAction::New);
            }
        });
    });
    text_field(ui, Field::Search, &state.chats.query, "Search chats", state, actions);
    let chats = &state.chats;
    if chats.list.is_empty() {
        hint(
            ui,
            if chats.query.is_empty() {
                "Your chats are saved here as you go."
            } else {
                "No chat holds those words."
            },
        );
    }
    ui.spacing_mut().item_spacing.y = 2.0;
    let area = ScrollArea::vertical().id_salt("chats").auto_shrink(false);
    area.show_rows(ui, ROW_HEIGHT, chats.list.len(), |ui, rows| {
        for summary in &chats.list[rows] {
            let dialog = with_own_ids(ui, &summary.path, |ui| row(ui, summary, state, actions));
            actions.extend(dialog.map(ViewAction::OpenDialog));
        }
    });
}

fn row(ui: &mut Ui, summary: &Summary, state: &State, actions: &mut Actions) -> Option<Dialog> {
    let (path, chats) = (Some(&summary.path), &state.chats);
    let is_open = chats.open.path.as_ref() == path;
    let about = match summary.is_unreadable {
        true => "It cannot be read".to_owned(),
        false
            if chats.others.iter().any(|other| other.is_busy() && other.path.as_ref() == path) =>
        {
            "Replying".to_owned()
        }
        false => describe_time(summary.updated),
    };
    let row = list_row(ui, [&summary.title, &about], is_open, CONTROL_HEIGHT - 6.0);
    if row.clicked() {
        actions.push(ChatAction::Open(summary.path.clone()));
    }
    let place = Rect::from_center_size(
        row.rect.right_center() - vec2(18.0, 0.0),
        Vec2::splat(CONTROL_HEIGHT),
    );
    let more = ui.interact(place, row.id.with("more"), Sense::click());
    more.widget_info(|| {
        WidgetInfo::labeled(Role::Button, true, format!("More for {}", summary.title))
    });
    // The button is always there for the keyboard, but it shows only where the user is.
    if is_open || more.has_focus() || row.contains_pointer() {
        let colour = if more.hovered() { colours(ui).text } else { colours(ui).quiet };
        Icon::More.paint(ui.painter(), place.center(), colour);
    }
    let from_button = Popup::menu(&more).show(|ui| menu(ui, summary));
    let from_row = Popup::context_menu(&row).show(|ui| menu(ui, summary));
    from_button.or(from_row)?.inner
}

fn menu(ui: &mut Ui, summary: &Summary) -> Option<Dialog> {
    ui.set_min_width(150.0);
    let (path, title) = (summary.path.clone(), summary.title.clone());
    let mut item = |name, is_enabled| ui.add_enabled(is_enabled, egui::Button::new(name)).clicked();
    let is_whole = !summary.is_unreadable;
    let clicks = [item("Rename", is_whole), item("Export", is_whole), item("Delete", true)];
    // A menu closes by itself only on the pointer's click, and not on a key's.
    if clicks.contains(&true) {
        ui.close();
    }
    match clicks {
        [true, ..] => Some(Dialog::RenameChat { path, title }),
        [_, true, _] => {
            let what = Export::Chat(path);
            Some(Dialog::Export { typed: what.suggest(&title), what })
        }
        [.., true] => Some(Dialog::DeleteChat(summary.clone())),
        _ => None,
    }
}

fn describe_time(milliseconds: i64) -> String {
    let then =
        DateTime::from_timestamp_millis(milliseconds).unwrap_or_default().with_timezone(&Local);
    let now = Local::now();
    let format = match (now.date_naive() - then.date_naive()).num_days() {
        0 => "Today, %H:%M",
        1 => "Yesterday, %H:%M",
        _ if then.year() == now.year() => "%-d %B",
        _ => "%-d %B %Y",
    };
    then.format(format).to_string()
}
