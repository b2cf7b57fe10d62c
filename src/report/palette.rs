//! The colours of the terminal, the window and every plot. A hue always stands for a source of tokens.
//!
//! The deeper a source reads, the darker its colour, so the order holds for a reader who confuses
//! hues. Red is kept for rejections and errors, and whatever is no source is a shade of stone or steel.

use crate::decode::Source;

pub type Rgb = [u8; 3];

const HEADS: [u32; 5] = [0x4BA6EE, 0x8679EC, 0xA548B8, 0x33589E, 0x5A3575];

/// The full model, and what other things are judged against.
pub const GREY: Rgb = rgb(0x9AA1AB);
/// A plot's main series.
pub const STEEL: Rgb = rgb(0x5C6E88);
pub const STONE: Rgb = rgb(0xB39F86);

pub const fn rgb(colour: u32) -> Rgb {
    let [_, red, green, blue] = colour.to_be_bytes();
    [red, green, blue]
}

/// The full model's own tokens are left plain.
pub fn tint(source: Source) -> Option<Rgb> {
    let of_head = source.head().map(|head| HEADS[head.min(HEADS.len() - 1)]);
    of_head.or(source.label().colour).map(rgb)
}

/// For a bar or a line, which cannot be left plain.
pub fn fill(source: Source) -> Rgb {
    tint(source).unwrap_or(GREY)
}

/// From one colour at 0 to the other at 1.
pub fn blend(from: Rgb, to: Rgb, share: f32) -> Rgb {
    std::array::from_fn(|channel| {
        let [from, to] = [from[channel], to[channel]].map(f32::from);
        (from + share * (to - from)).round() as u8
    })
}

/// Black or white, whichever has more contrast with `ground`.
pub fn ink(ground: Rgb) -> Rgb {
    let [black, white] = [[0; 3], [255; 3]];
    if contrast(ground, black) > contrast(ground, white) { black } else { white }
}

/// The ratio that WCAG defines, from 1 to 21.
pub fn contrast(one: Rgb, other: Rgb) -> f32 {
    let ratio = (luminance(one) + 0.05) / (luminance(other) + 0.05);
    ratio.max(ratio.recip())
}

fn luminance(colour: Rgb) -> f32 {
    let [red, green, blue] = colour.map(|channel| match f32::from(channel) / 255.0 {
        dim @ ..=0.04045 => dim / 12.92,
        bright => ((bright + 0.055) / 1.055).powf(2.4),
    });
    0.2126 * red + 0.7152 * green + 0.0722 * blue
}

#[test]
fn colours_darken_with_depth_and_text_on_them_stays_readable() {
    let heads = (0..HEADS.len()).map(Source::Head);
    let by_depth = [Source::Lookup, Source::DraftModel].into_iter().chain(heads);
    let colours: Vec<Rgb> = by_depth.map(fill).collect();
    for pair in colours.windows(2) {
        assert!(luminance(pair[0]) > luminance(pair[1]) && contrast(pair[0], pair[1]) > 1.25);
    }
    assert!(colours.iter().all(|&colour| contrast(colour, ink(colour)) >= 4.5));
}
