//! Type, spacing and surfaces in light and dark, and the small widgets that the tabs share.

use egui::{
    Align2, Color32, FontId, Frame, Key, RichText, Stroke, TextEdit, TextStyle, Theme, Ui, pos2,
    vec2,
};

use crate::base::hardware::describe_size;
use crate::base::watch::{Progress, Unit};
use crate::decode::Source;
use crate::report::palette;

pub const ACCENT: Color32 = Color32::from_rgb(0x1D, 0x74, 0x6A);

pub fn install(context: &egui::Context) {
    context.all_styles_mut(|style| {
        let sizes = [
            (TextStyle::Body, 14.5),
            (TextStyle::Button, 14.5),
            (TextStyle::Small, 12.5),
            (TextStyle::Heading, 22.0),
        ];
        style
            .text_styles
            .extend(sizes.map(|(text_style, size)| (text_style, FontId::proportional(size))));
        style.spacing.item_spacing = vec2(8.0, 7.0);
        style.spacing.button_padding = vec2(10.0, 4.0);
        style.spacing.slider_width = 120.0;
        style.interaction.tooltip_delay = 0.15;
        // A blinking cursor would keep an idle window repainting.
        style.visuals.text_cursor.blink = false;
        style.visuals.slider_trailing_fill = true;
    });
    // Panel, text, quiet text and selection.
    let dark = (Theme::Dark, [0x15181C, 0xE4E7EB, 0xA3ABB5, 0x1D746A]);
    let light = (Theme::Light, [0xF1F3F5, 0x16191D, 0x4F5761, 0x9FDCD2]);
    for (theme, colours) in [dark, light] {
        let [panel, text, quiet, selection] = colours.map(|colour: u32| {
            let [_, red, green, blue] = colour.to_be_bytes();
            Color32::from_rgb(red, green, blue)
        });
        context.style_mut_of(theme, |style| {
            let visuals = &mut style.visuals;
            visuals.panel_fill = panel;
            visuals.weak_text_color = Some(quiet);
            visuals.selection.bg_fill = selection;
            visuals.selection.stroke.color = text;
            visuals.widgets.noninteractive.fg_stroke.color = text;
            visuals.widgets.inactive.fg_stroke.color = text;
            visuals.widgets.inactive.bg_stroke = Stroke::new(1.0, quiet.gamma_multiply(0.35));
        });
    }
}

fn surface(ui: &Ui) -> Color32 {
    if ui.visuals().dark_mode { Color32::from_rgb(0x1F, 0x23, 0x29) } else { Color32::WHITE }
}

pub fn side_frame(ui: &Ui) -> Frame {
    Frame::new().fill(surface(ui)).inner_margin(14)
}

pub fn main_frame(ui: &Ui) -> Frame {
    Frame::new().fill(ui.visuals().panel_fill).inner_margin(12)
}

pub fn card(ui: &Ui) -> Frame {
    Frame::new()
        .fill(surface(ui))
        .stroke(ui.visuals().widgets.noninteractive.bg_stroke)
        .corner_radius(6)
        .inner_margin(12)
}

pub fn primary_button(label: &str) -> egui::Button<'_> {
    egui::Button::new(RichText::new(label).color(Color32::WHITE))
        .fill(ACCENT)
        .min_size(vec2(110.0, 30.0))
}

pub fn hint(ui: &mut Ui, text: impl Into<String>) -> egui::Response {
    ui.label(RichText::new(text).small().weak())
}

pub fn section(ui: &mut Ui, name: &str) {
    ui.add_space(4.0);
    ui.separator();
    title(ui, name);
}

pub fn title(ui: &mut Ui, text: &str) {
    ui.add(egui::Label::new(RichText::new(text).strong().size(16.0)).truncate());
}

pub fn rgb([red, green, blue]: [u8; 3]) -> Color32 {
    Color32::from_rgb(red, green, blue)
}

/// An entry of a legend.
pub fn swatch(ui: &mut Ui, colour: Color32, name: &str) {
    let square = ui.allocate_space(vec2(10.0, 10.0)).1;
    ui.painter().rect_filled(square, 2, colour);
    hint(ui, name);
    ui.add_space(5.0);
}

pub fn wide_card<T>(ui: &mut Ui, contents: impl FnOnce(&mut Ui) -> T) -> T {
    let card = card(ui).inner_margin(10).show(ui, |ui| {
        ui.take_available_width();
        ui.with_layout(egui::Layout::default(), contents).inner
    });
    card.inner
}

pub fn labelled(ui: &mut Ui, name: &str, control: impl egui::Widget) {
    let label = ui.label(name);
    ui.label_inputs_by(label.id, |ui| ui.add(control));
}

/// A field that fills its row but for `spare`. Returns whether Enter was pressed in it.
pub fn name_field(ui: &mut Ui, text: &mut String, name: &str, spare: f32) -> bool {
    let field = TextEdit::singleline(text)
        .hint_text(name)
        .desired_width(ui.available_width() - spare)
        .margin(4);
    ui.add(field).accessible_name(name).lost_focus()
        && ui.input(|input| input.key_pressed(Key::Enter))
}

/// Returns whether Cancel was clicked.
pub fn progress(ui: &mut Ui, progress: Option<&Progress>) -> bool {
    if let Some(&Progress { ref label, done, total, unit, .. }) = progress {
        hint(ui, label);
        let text = match unit {
            _ if total == 0 => String::new(),
            Unit::Bytes => format!("{} of {}", describe_size(done), describe_size(total)),
            Unit::Seconds => format!("{} min left", total.saturating_sub(done).div_ceil(60)),
            Unit::Steps => format!("{done} of {total}"),
        };
        let bar = egui::ProgressBar::new(done as f32 / total.max(1) as f32);
        ui.scope(|ui| {
            // The usual track is white, like a light card.
            ui.visuals_mut().extreme_bg_color = ui.visuals().widgets.inactive.bg_fill;
            ui.add(bar.text(text).corner_radius(3));
        });
    }
    ui.button("Cancel").clicked()
}

/// -1 for the first key and 1 for the second, unless a control has the keyboard.
pub fn arrow_step(ui: &Ui, keys: [Key; 2]) -> Option<isize> {
    let is_free = ui.memory(|memory| memory.focused().is_none());
    keys.into_iter()
        .zip([-1, 1])
        .find(|&(key, _)| is_free && ui.input(|input| input.key_pressed(key)))
        .map(|(_, step)| step)
}

/// Leaves the arrow keys to [`arrow_step`].
pub fn release_focus(ui: &Ui) {
    ui.memory_mut(|memory| memory.focused().into_iter().for_each(|id| memory.surrender_focus(id)));
}

/// Marks the heads' depths and the top, left of `right`. `level` gives a depth's height.
pub fn depth_axis(
    ui: &Ui,
    right: f32,
    level: &dyn Fn(usize) -> f32,
    layers: usize,
    head_depths: &[usize],
) {
    let heads = head_depths
        .iter()
        .enumerate()
        .map(|(head, &depth)| (Source::Head(head), depth, format!("Head {}: {depth}", head + 1)));
    for (source, depth, name) in heads.chain([(Source::Full, layers, format!("Layer {layers}"))]) {
        ui.painter().hline(
            right - 4.0..=right + 6.0,
            level(depth),
            Stroke::new(2.5, rgb(palette::fill(source))),
        );
        ui.painter().text(
            pos2(right - 8.0, level(depth)),
            Align2::RIGHT_CENTER,
            name,
            FontId::proportional(11.5),
            ui.visuals().text_color(),
        );
    }
}
