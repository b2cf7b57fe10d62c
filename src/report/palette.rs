//! The colour of each exit, shared by the terminal and the window.

use crate::decode::Source;

const HEADS: [u32; 5] = [0xE63946, 0xF4A261, 0x2A9D8F, 0x457B9D, 0x8338EC];
const LOOKUP: u32 = 0xFFE066;
const DRAFT_MODEL: u32 = 0x9BC4F5;
const FULL: u32 = 0x95D5B2;

pub fn fill(source: Source) -> [u8; 3] {
    let colour = match source {
        Source::Head(head) => HEADS[head % HEADS.len()],
        Source::Lookup => LOOKUP,
        Source::DraftModel => DRAFT_MODEL,
        Source::Full => FULL,
    };
    let [_, rgb @ ..] = colour.to_be_bytes();
    rgb
}

/// Black or white, whichever has more contrast with the fill.
pub fn ink(source: Source) -> [u8; 3] {
    let luminance = luminance(fill(source)) + 0.05;
    if luminance / 0.05 > 1.05 / luminance { [0; 3] } else { [255; 3] }
}

/// Relative luminance, as WCAG defines it for colours this light.
fn luminance(colour: [u8; 3]) -> f32 {
    let [red, green, blue] =
        colour.map(|channel| ((f32::from(channel) / 255.0 + 0.055) / 1.055).powf(2.4));
    0.2126 * red + 0.7152 * green + 0.0722 * blue
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_on_every_chip_has_a_contrast_of_at_least_4_5() {
        for source in
            (0..HEADS.len()).map(Source::Head).chain(Source::BESIDE_HEADS).chain([Source::Full])
        {
            let [fill, ink] = [fill(source), ink(source)].map(|colour| luminance(colour) + 0.05);
            assert!((fill / ink).max(ink / fill) >= 4.5, "{source:?}");
        }
    }
}
