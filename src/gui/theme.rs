//! Type, spacing and surfaces, in light and dark.

use egui::{Color32, FontId, Frame, RichText, Stroke, TextStyle, Theme, Ui, vec2};

const ACCENT: Color32 = Color32::from_rgb(0x1D, 0x74, 0x6A);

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
    Frame::new().fill(ui.visuals().panel_fill).inner_margin(16)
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

pub fn section(ui: &mut Ui, title: &str) {
    ui.add_space(4.0);
    ui.separator();
    ui.label(RichText::new(title).strong().size(16.0));
}
