//! Type, spacing and surfaces, in light and dark.
//!
//! The window itself is drawn in greys, so that a hue behind text always stands for a source of tokens.

use std::sync::Arc;

use damascene_fonts_inter::{INTER_VARIABLE, INTER_VARIABLE_ITALIC};
use egui::epaint::Shadow;
use egui::{
    Color32, CornerRadius, FontData, FontDefinitions, FontFamily, FontId, RichText, Stroke,
    TextStyle, Theme, Ui, Visuals, vec2,
};

use crate::decode::Source;
use crate::report::palette;

pub const WEIGHT_AXIS: &[u8; 4] = b"wght";
pub const SEMIBOLD: f32 = 620.0;
pub const CONTROL_HEIGHT: f32 = 28.0;
const ITALIC: &str = "Inter Italic";

/// What is coloured in code.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Syntax {
    Keyword,
    Name,
    String,
    Constant,
    Comment,
}

#[derive(Clone, Copy)]
pub struct Colours {
    pub ground: Color32,
    pub side: Color32,
    pub card: Color32,
    /// The user's messages, and controls under the pointer.
    pub raised: Color32,
    pub border: Color32,
    pub selection: Color32,
    pub text: Color32,
    pub quiet: Color32,
    pub error: Color32,
    /// In the order of [`Syntax`]. Each can be read on every tint.
    syntax: [Color32; 5],
    /// How much of a source's colour is mixed into the ground behind its text.
    tint_strength: f32,
}

const LIGHT: Colours = Colours {
    ground: hex(0xFDFDFE),
    side: hex(0xF4F5F7),
    card: hex(0xFFFFFF),
    raised: hex(0xEBEDF1),
    border: hex(0xDDE1E7),
    selection: hex(0xD3DAE5),
    text: hex(0x1A1D23),
    quiet: hex(0x5C6572),
    error: hex(0xC22F35),
    syntax: [hex(0x931A5C), hex(0x1A3FA6), hex(0x0F5724), hex(0x7D3500), hex(0x484F5A)],
    tint_strength: 0.28,
};

const DARK: Colours = Colours {
    ground: hex(0x181A1F),
    side: hex(0x121417),
    card: hex(0x202329),
    raised: hex(0x2B2F37),
    border: hex(0x343941),
    selection: hex(0x3E4756),
    text: hex(0xE7E9ED),
    quiet: hex(0x9CA5B1),
    error: hex(0xFF8287),
    syntax: [hex(0xFF9FCF), hex(0x9CC4FF), hex(0x9ADF9F), hex(0xFFBE85), hex(0xB0B8C3)],
    tint_strength: 0.21,
};

const fn hex(colour: u32) -> Color32 {
    rgb(palette::rgb(colour))
}

pub const fn rgb([red, green, blue]: [u8; 3]) -> Color32 {
    Color32::from_rgb(red, green, blue)
}

pub fn colours(ui: &Ui) -> Colours {
    if ui.visuals().dark_mode { DARK } else { LIGHT }
}

pub fn source_colour(source: Source) -> Color32 {
    rgb(palette::fill(source))
}

pub fn semibold(text: impl Into<String>) -> RichText {
    RichText::new(text).variation(WEIGHT_AXIS, SEMIBOLD)
}

pub fn italic_family() -> FontFamily {
    FontFamily::Name(ITALIC.into())
}

impl Colours {
    pub fn of_syntax(&self, kind: Syntax) -> Color32 {
        self.syntax[kind as usize]
    }

    /// What stands behind a token's text. The full model's tokens have nothing.
    pub fn tint(&self, source: Source) -> Option<Color32> {
        let colour = rgb(palette::tint(source)?);
        Some(self.ground.lerp_to_gamma(colour, self.tint_strength))
    }

    fn apply(&self, visuals: &mut Visuals) {
        visuals.panel_fill = self.ground;
        visuals.window_fill = self.card;
        visuals.window_stroke = Stroke::new(1.0, self.border);
        visuals.window_corner_radius = CornerRadius::same(12);
        visuals.menu_corner_radius = CornerRadius::same(10);
        visuals.popup_shadow =
            Shadow { offset: [0, 6], blur: 20, spread: 0, color: Color32::from_black_alpha(36) };
        visuals.window_shadow = visuals.popup_shadow;
        visuals.extreme_bg_color = self.raised;
        visuals.text_edit_bg_color = Some(self.card);
        visuals.weak_text_color = Some(self.quiet);
        visuals.error_fg_color = self.error;
        visuals.selection.bg_fill = self.selection;
        visuals.selection.stroke = Stroke::new(1.0, self.text);
        visuals.text_cursor.stroke = Stroke::new(1.5, self.text);
        // A blinking cursor would keep an idle window repainting.
        visuals.text_cursor.blink = false;
        visuals.handle_shape = egui::style::HandleShape::Circle;
        let widgets = &mut visuals.widgets;
        for (widget, fill) in [
            (&mut widgets.noninteractive, self.card),
            (&mut widgets.inactive, self.card),
            (&mut widgets.hovered, self.raised),
            (&mut widgets.active, self.selection),
            (&mut widgets.open, self.raised),
        ] {
            widget.weak_bg_fill = fill;
            widget.bg_fill = self.border;
            widget.bg_stroke = Stroke::new(1.0, self.border);
            widget.fg_stroke = Stroke::new(1.5, self.text);
            widget.corner_radius = CornerRadius::same(6);
            widget.expansion = 0.0;
        }
    }
}

pub fn install(context: &egui::Context) {
    context.set_fonts(fonts());
    context.all_styles_mut(|style| {
        style.text_styles.extend([
            (TextStyle::Body, FontId::proportional(13.5)),
            (TextStyle::Button, FontId::proportional(13.5)),
            (TextStyle::Small, FontId::proportional(12.0)),
            (TextStyle::Heading, FontId::proportional(22.0)),
            (TextStyle::Monospace, FontId::monospace(12.5)),
        ]);
        style.spacing.item_spacing = vec2(8.0, 8.0);
        style.spacing.button_padding = vec2(10.0, 4.0);
        style.spacing.interact_size.y = CONTROL_HEIGHT;
        style.spacing.icon_width = 16.0;
        style.spacing.icon_spacing = 7.0;
        style.spacing.slider_rail_height = 4.0;
        style.spacing.tooltip_width = 340.0;
        style.spacing.menu_margin = 8.into();
        style.interaction.tooltip_delay = 0.25;
        style.interaction.selectable_labels = false;
    });
    for (theme, colours) in [(Theme::Light, LIGHT), (Theme::Dark, DARK)] {
        context.style_mut_of(theme, |style| colours.apply(&mut style.visuals));
    }
}

/// egui's own fonts stay behind these, for the symbols that they lack.
fn fonts() -> FontDefinitions {
    let mut fonts = FontDefinitions::default();
    let fallbacks = fonts.families[&FontFamily::Proportional].clone();
    let mono = without_ligatures(damascene_fonts_jetbrains_mono::JETBRAINS_MONO_VARIABLE);
    for (name, family, data) in [
        ("Inter", FontFamily::Proportional, FontData::from_static(INTER_VARIABLE)),
        (ITALIC, italic_family(), FontData::from_static(INTER_VARIABLE_ITALIC)),
        ("JetBrains Mono", FontFamily::Monospace, FontData::from_owned(mono)),
    ] {
        fonts.font_data.insert(name.into(), Arc::new(data));
        fonts.families.entry(family).or_insert_with(|| fallbacks.clone()).insert(0, name.into());
    }
    fonts
}

/// Code must read as it is spelled, with `<=` as two characters. egui has no switch for ligatures, so
/// the table that holds them is renamed in the font's directory, which stays in alphabetical order.
fn without_ligatures(font: &[u8]) -> Vec<u8> {
    let mut font = font.to_vec();
    if let Some(tag) = font.windows(4).position(|tag| tag == b"GSUB") {
        font[tag + 3] = b'C';
    }
    font
}

#[test]
fn text_has_a_contrast_of_at_least_4_5_on_every_surface() {
    let contrast = |text: Color32, ground: Color32| {
        let [text, ground] = [text, ground].map(|colour| [colour.r(), colour.g(), colour.b()]);
        palette::contrast(text, ground)
    };
    for colours in [LIGHT, DARK] {
        for ground in [colours.ground, colours.side, colours.card, colours.raised] {
            for text in [colours.text, colours.quiet, colours.error] {
                assert!(contrast(text, ground) >= 4.5, "{text:?} on {ground:?}");
            }
        }
        for source in (0..5).map(Source::Head).chain(Source::BESIDE_HEADS) {
            for text in colours.syntax.into_iter().chain([colours.text]) {
                assert!(
                    contrast(text, colours.tint(source).unwrap()) >= 4.5,
                    "{text:?} on {source:?}"
                );
            }
        }
    }
}
