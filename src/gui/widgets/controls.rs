//! Buttons, fields and choices.

use egui::text::{LayoutJob, TextWrapping};
use egui::{
    Button, Color32, FontId, Frame, Id, Key, Popup, Response, RichText, Role, Sense, Stroke,
    StrokeKind, TextEdit, Ui, Vec2, WidgetInfo, vec2,
};

use super::Icon;
use crate::gui::theme::{CONTROL_HEIGHT, colours, semibold};

pub const ROW_HEIGHT: f32 = 44.0;
/// How long a Copy button shows its tick.
const COPIED_SECONDS: f64 = 1.5;

/// The one thing that a view expects the user to do.
pub fn primary_button(ui: &mut Ui, is_enabled: bool, name: &str) -> Response {
    let colours = colours(ui);
    let button = Button::new(semibold(name).color(colours.ground)).fill(colours.text);
    ui.add_enabled(is_enabled, button.stroke(Stroke::NONE))
}

/// It has a frame only under the pointer, or while it is on.
pub fn quiet_button(ui: &mut Ui, is_on: bool, name: &str) -> Response {
    let colours = colours(ui);
    let text =
        RichText::new(name).size(12.5).color(if is_on { colours.text } else { colours.quiet });
    ui.add(Button::selectable(is_on, text).stroke(Stroke::NONE))
}

pub fn icon_button(ui: &mut Ui, icon: Icon, name: &str) -> Response {
    icon_toggle(ui, icon, false, name).on_hover_text(name)
}

/// An icon's button, with no tooltip yet.
pub fn icon_toggle(ui: &mut Ui, icon: Icon, is_on: bool, name: &str) -> Response {
    let colours = colours(ui);
    let (rect, response) = ui.allocate_exact_size(Vec2::splat(CONTROL_HEIGHT), Sense::click());
    let is_lit = is_on || response.hovered();
    if is_lit {
        ui.painter().rect_filled(rect, 6, if is_on { colours.selection } else { colours.raised });
    }
    icon.paint(ui.painter(), rect.center(), if is_lit { colours.text } else { colours.quiet });
    response.widget_info(|| WidgetInfo::labeled(Role::Button, ui.is_enabled(), name));
    response
}

pub fn round_button(ui: &mut Ui, icon: Icon, name: &str) -> Response {
    let colours = colours(ui);
    let (rect, response) = ui.allocate_exact_size(Vec2::splat(CONTROL_HEIGHT), Sense::click());
    ui.painter().circle_filled(rect.center(), CONTROL_HEIGHT / 2.0, colours.text);
    icon.paint(ui.painter(), rect.center(), colours.ground);
    response.widget_info(|| WidgetInfo::labeled(Role::Button, ui.is_enabled(), name));
    response
}

/// `text` is called only on a click.
pub fn copy_button(ui: &mut Ui, name: &str, text: impl FnOnce() -> String) {
    let (id, now) = (ui.next_auto_id().with("copied"), ui.input(|input| input.time));
    let copied_at: Option<f64> = ui.data(|data| data.get_temp(id));
    let left = copied_at.map_or(0.0, |then| then + COPIED_SECONDS - now);
    if left > 0.0 {
        ui.ctx().request_repaint_after_secs(left as f32);
    }
    if icon_button(ui, if left > 0.0 { Icon::Tick } else { Icon::Copy }, name).clicked() {
        ui.ctx().copy_text(text());
        ui.data_mut(|data| data.insert_temp(id, now));
    }
}

/// Returns the extension of a format that was chosen. `what` names the figure to screen readers.
pub fn export_button(ui: &mut Ui, what: &str) -> Option<&'static str> {
    let button = quiet_button(ui, false, "Export").accessible_name(format!("Export: {what}"));
    let menu = Popup::menu(&button).show(|ui| {
        let formats = [("svg", "SVG"), ("png", "PNG"), ("csv", "Its data as CSV")];
        let clicks =
            formats.map(|(extension, name)| ui.button(name).clicked().then_some(extension));
        clicks.into_iter().flatten().next().inspect(|_| ui.close())
    });
    menu?.inner
}

/// One of a few values, side by side. Returns whether it changed.
pub fn segments<T: Copy + PartialEq>(ui: &mut Ui, value: &mut T, choices: &[(T, &str)]) -> bool {
    let (before, colours) = (*value, colours(ui));
    let mut choices = choices.to_vec();
    if ui.layout().prefer_right_to_left() {
        choices.reverse();
    }
    Frame::new().fill(colours.raised).corner_radius(8).inner_margin(2).show(ui, |ui| {
        ui.spacing_mut().item_spacing.x = 0.0;
        ui.spacing_mut().interact_size.y = CONTROL_HEIGHT - 4.0;
        ui.spacing_mut().button_padding = vec2(9.0, 2.0);
        ui.visuals_mut().selection.bg_fill =
            if ui.visuals().dark_mode { colours.selection } else { colours.card };
        ui.horizontal(|ui| {
            for (choice, name) in choices {
                if quiet_button(ui, *value == choice, name).clicked() {
                    *value = choice;
                }
            }
        });
    });
    *value != before
}

pub fn labelled(ui: &mut Ui, name: &str, control: impl egui::Widget) {
    let label = ui.label(name);
    ui.label_inputs_by(label.id, |ui| ui.add(control));
}

/// A line of a form: the name at the left edge, and its control at the right.
pub fn form_row(ui: &mut Ui, name: &str, control: impl FnOnce(&mut Ui)) {
    ui.horizontal(|ui| {
        let label = ui.label(name);
        ui.label_inputs_by(label.id, |ui| super::at_right(ui, control));
    });
}

/// A field that fills the rest of its row.
pub fn name_field(ui: &mut Ui, text: &mut String, name: &str) -> Response {
    let field = TextEdit::singleline(text).hint_text(name).desired_width(f32::INFINITY);
    ui.add(field.align(egui::Align2::LEFT_CENTER)).accessible_name(name)
}

pub fn was_entered(field: &Response) -> bool {
    field.lost_focus() && field.ctx.input(|input| input.key_pressed(Key::Enter))
}

/// Rings whatever has the keyboard, except a field that shows its focus itself.
pub fn ring_focus(ui: &Ui) {
    let focused: Option<Id> = ui.memory(|memory| memory.focused());
    let is_text_field = |id: &Id| TextEdit::load_state(ui.ctx(), *id).is_some();
    let widget = focused.filter(|id| !is_text_field(id)).and_then(|id| ui.ctx().read_response(id));
    if let Some(widget) = widget.filter(|widget| widget.interact_rect.is_positive()) {
        let ring = Stroke::new(2.0, colours(ui).text);
        let painter = ui.ctx().layer_painter(widget.layer_id);
        painter.rect(widget.interact_rect, 6, Color32::TRANSPARENT, ring, StrokeKind::Outside);
    }
}

/// -1 for the first key and 1 for the second, unless a control has the keyboard.
pub fn arrow_step(ui: &Ui, [back, forward]: [Key; 2]) -> Option<isize> {
    if ui.memory(|memory| memory.focused().is_some()) {
        return None;
    }
    let step =
        ui.input(|input| input.num_presses(forward) as isize - input.num_presses(back) as isize);
    (step != 0).then_some(step)
}

/// Leaves the arrow keys to [`arrow_step`].
pub fn release_focus(ui: &Ui) {
    ui.memory_mut(|memory| memory.focused().into_iter().for_each(|id| memory.surrender_focus(id)));
}

/// A row of a list that can be clicked: a name over a quieter line. Nothing is drawn in the last
/// `spare` points of its width.
pub fn list_row(ui: &mut Ui, lines: [&str; 2], is_chosen: bool, spare: f32) -> Response {
    let colours = colours(ui);
    let (rect, response) =
        ui.allocate_exact_size(vec2(ui.available_width(), ROW_HEIGHT), Sense::click());
    if is_chosen || response.contains_pointer() && ui.is_enabled() {
        ui.painter().rect_filled(
            rect,
            8,
            if is_chosen { colours.selection } else { colours.raised },
        );
    }
    let styles = [(13.5, colours.text, 5.0), (11.5, colours.quiet, 24.0)];
    for (line, (size, colour, down)) in lines.into_iter().zip(styles) {
        let text = line.replace(char::is_control, " ");
        let mut job = LayoutJob::simple_singleline(text, FontId::proportional(size), colour);
        job.wrap = TextWrapping::truncate_at_width(rect.width() - 18.0 - spare);
        ui.painter().galley(rect.min + vec2(9.0, down), ui.painter().layout_job(job), colour);
    }
    response.widget_info(|| {
        WidgetInfo::selected(Role::Button, ui.is_enabled(), is_chosen, lines.join(", "))
    });
    response
}
