//! A formula laid out as TeX would, with the place in its source of each glyph, so that a token keeps its tint.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use egui::{Color32, ColorImage, Pos2, Rect, TextureHandle, TextureOptions, Ui, Vec2, pos2, vec2};
use ratex_font::{FontId, get_char_metrics_with_fallback};
use ratex_layout::{LayoutOptions, layout, to_display_list};
use ratex_parser::ParseNode;
use ratex_svg::{SvgOptions, render_to_svg};
use ratex_types::{DisplayItem, DisplayList, MathStyle};
use resvg::tiny_skia::{Pixmap, Transform};
use resvg::usvg;
use serde_json::{Value, json};

use super::maths::Source;

/// Lengths are in ems. Anything larger than this is left as text.
const LARGEST: f64 = 150.0;
/// Around the picture, for glyphs that lean out of their boxes.
const MARGIN: f32 = 0.25;

pub struct Formula {
    list: DisplayList,
    /// In the order of the source.
    pub glyphs: Vec<Glyph>,
    /// With the pixels to an em that it was made for.
    texture: RefCell<Option<(f32, TextureHandle)>>,
}

pub struct Glyph {
    /// A byte of the source, which starts with its delimiter.
    pub origin: usize,
    /// From the formula's top left.
    pub rect: Rect,
}

/// By their source. One that is no valid TeX has none.
#[derive(Default)]
pub struct Formulas(RefCell<HashMap<String, Option<Rc<Formula>>>>);

impl Formulas {
    pub fn get(&self, source: &str) -> Option<Rc<Formula>> {
        let mut known = self.0.borrow_mut();
        if !known.contains_key(source) {
            // The TeX is the model's, and no fault in laying it out may close the window.
            let formula = std::panic::catch_unwind(|| Formula::new(source)).ok().flatten();
            known.insert(source.to_owned(), formula.map(Rc::new));
        }
        known[source].clone()
    }
}

impl Formula {
    fn new(source: &str) -> Option<Self> {
        let (Source { tex, start, is_display }, _) = Source::at_start_of(source)?;
        let style = if is_display { MathStyle::Display } else { MathStyle::Text };
        let lay_out = |nodes: &[ParseNode]| {
            to_display_list(&layout(nodes, &LayoutOptions::default().with_style(style)))
        };
        let nodes = ratex_parser::parse(tex).ok()?;
        let list = lay_out(&nodes);
        if ![list.width, list.total_height()].iter().all(|side| (0.01..LARGEST).contains(side)) {
            return None;
        }
        // A layout forgets where its glyphs came from, but it keeps their colours. So a second one has each
        // symbol's place for its colour. Colours can change the spacing, which is why the first is shown.
        let mut tree = json!(nodes);
        colour_by_origin(&mut tree, tex, &mut 0);
        let coloured = lay_out(&serde_json::from_value::<Vec<ParseNode>>(tree).unwrap_or_default());
        let mut origins: Vec<(u32, usize)> = coloured.items.iter().filter_map(origin_of).collect();
        let glyph = |item: &DisplayItem| {
            let (letter, rect) = box_of(item)?;
            let (_, origin) = origins.remove(origins.iter().position(|(own, _)| *own == letter)?);
            Some(Glyph { origin: start + origin, rect })
        };
        let mut glyphs: Vec<Glyph> = list.items.iter().filter_map(glyph).collect();
        glyphs.sort_by_key(|glyph| glyph.origin);
        Some(Self { list, glyphs, texture: RefCell::default() })
    }

    pub fn size(&self) -> Vec2 {
        vec2(self.list.width as f32, self.list.total_height() as f32)
    }

    /// From its top to its baseline.
    pub fn ascent(&self) -> f32 {
        self.list.height as f32
    }

    /// `em` is in points.
    pub fn paint(&self, ui: &Ui, corner: Pos2, em: f32, ink: Color32) {
        let density = ui.pixels_per_point();
        let most = ui.input(|input| input.max_texture_side) as f32 - 1.0;
        let pixels = (em * density).min(most / (self.size().max_elem() + 2.0 * MARGIN));
        let mut texture = self.texture.borrow_mut();
        if texture.as_ref().is_none_or(|(own, _)| *own != pixels) {
            let load = |image| ui.ctx().load_texture("formula", image, TextureOptions::LINEAR);
            *texture = self.rasterise(pixels).map(|image| (pixels, load(image)));
        }
        if let Some((_, texture)) = &*texture {
            let corner = ((corner - Vec2::splat(MARGIN * em)) * density).round() / density;
            let rect = Rect::from_min_size(corner, texture.resolution_vec2() * em / pixels);
            ui.painter().image(
                texture.id(),
                rect,
                Rect::from_min_max(Pos2::ZERO, pos2(1.0, 1.0)),
                ink,
            );
        }
    }

    /// In white, so that any ink can colour it.
    fn rasterise(&self, em: f32) -> Option<ColorImage> {
        let (font_size, padding) = (f64::from(em), f64::from(MARGIN * em));
        let stroke_width = 0.04 * font_size;
        let options = SvgOptions {
            font_size,
            padding,
            stroke_width,
            embed_glyphs: true,
            ..Default::default()
        };
        let svg = render_to_svg(&self.list, &options);
        let tree = usvg::Tree::from_str(&svg, &Default::default(), &Default::default()).ok()?;
        let size = (self.size() + Vec2::splat(2.0 * MARGIN)) * em;
        let mut picture = Pixmap::new(size.x.ceil() as u32, size.y.ceil() as u32)?;
        let scale = size.x / tree.size().width();
        resvg::render(&tree, Transform::from_scale(scale, scale), &mut picture.as_mut());
        let pixels = picture.pixels().iter().map(|pixel| Color32::from_white_alpha(pixel.alpha()));
        Some(ColorImage::new(
            [picture.width() as usize, picture.height() as usize],
            pixels.collect(),
        ))
    }
}

/// Gives each symbol a colour that is one more than its last byte in `tex`. `read` is the end of the last
/// symbol that was found there.
fn colour_by_origin(node: &mut Value, tex: &str, read: &mut usize) {
    let is_symbol = matches!(node["type"].as_str(), Some("atom" | "mathord" | "textord" | "op"));
    match node {
        Value::Object(_) if is_symbol => {
            let name = node["text"].as_str().or(node["name"].as_str()).unwrap_or_default();
            let stated = node["loc"]["start"].as_u64().map(|start| start as usize);
            let is_there =
                |start: &usize| tex.get(*start..).is_some_and(|rest| rest.starts_with(name));
            let origin =
                match stated.filter(is_there).or_else(|| Some(*read + tex[*read..].find(name)?)) {
                    Some(start) => {
                        *read = start + name.len();
                        read.saturating_sub(1)
                    }
                    // It came out of a macro, which is the next command.
                    None => *read + tex[*read..].find('\\').map_or(0, |backslash| backslash + 1),
                };
            let colour = format!("#{:06x}", origin + 1);
            *node = json!({"type": "color", "mode": node["mode"], "color": colour, "body": [node]});
        }
        Value::Object(parts) => {
            parts.values_mut().for_each(|part| colour_by_origin(part, tex, read))
        }
        Value::Array(parts) => parts.iter_mut().for_each(|part| colour_by_origin(part, tex, read)),
        _ => {}
    }
}

fn origin_of(item: &DisplayItem) -> Option<(u32, usize)> {
    let DisplayItem::GlyphPath { char_code, color, .. } = item else { return None };
    let [high, low] = [color.g, color.b].map(|channel| (channel * 255.0).round() as usize);
    Some((*char_code, (high << 8 | low).checked_sub(1)?))
}

/// At least as tall as a line of its size, so that neighbours' tints join.
fn box_of(item: &DisplayItem) -> Option<(u32, Rect)> {
    let DisplayItem::GlyphPath { x, y, scale, font, char_code, .. } = item else { return None };
    let metrics = get_char_metrics_with_fallback(FontId::parse(font)?, *char_code)?;
    let at = |right: f64, down: f64| pos2((x + right * scale) as f32, (y + down * scale) as f32);
    let (top, bottom) = (-metrics.height.max(0.8), metrics.depth.max(0.28));
    Some((*char_code, Rect::from_min_max(at(0.0, top), at(metrics.width + metrics.italic, bottom))))
}

#[test]
fn each_glyph_points_at_its_symbol_and_a_fraction_is_stacked() {
    let source = r"\[ \sum_i \frac{a}{7} \implies \alpha^2 \]";
    let formula = Formula::new(source).unwrap();
    let letters: String =
        formula.glyphs.iter().map(|glyph| char::from(source.as_bytes()[glyph.origin])).collect();
    assert_eq!(letters, "mia7ia2");
    assert!(formula.glyphs[2].rect.bottom() < formula.glyphs[3].rect.top());
    assert!(
        formula.rasterise(20.0).unwrap().pixels().iter().filter(|pixel| pixel.a() > 128).count()
            > 100
    );
    for bad in [
        r"$\frac{a$",
        r"$\rule{900em}{1em}$",
        r"$\def\a{\a\a}\a$",
        &format!("${}$", "{".repeat(900)),
    ] {
        assert!(Formula::new(bad).is_none(), "{bad}");
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::testing::seeded(500))]
    #[test]
    fn any_tex_is_drawn_or_left_as_text(
        tex in r"(\\(frac|sqrt|left|right|big|hat|text|int|not|dots|color|begin\{matrix\}|end\{matrix\}|\\) ?|[{}^_&()é1x.'-]|\{x\}){1,8}"
    ) {
        if let Some(formula) = Formula::new(&format!("$${tex}$$")) {
            proptest::prop_assert!(formula.rasterise(10.0).is_some());
        }
    }
}
