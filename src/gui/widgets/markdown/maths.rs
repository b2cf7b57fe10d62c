//! Finding TeX in a reply. Markdown would take its underscores and backslashes for its own, so this comes first.

use std::ops::Range;

use pulldown_cmark::{Event, Parser, Tag};

/// Anything longer is left as text.
const LONGEST: usize = 2000;

/// What opens a formula, what closes it, and whether it stands on a line of its own.
const DELIMITERS: [(&str, &str, bool); 4] =
    [("$$", "$$", true), ("\\[", "\\]", true), ("\\(", "\\)", false), ("$", "$", false)];

/// A formula's parts.
pub struct Source<'a> {
    pub tex: &'a str,
    /// Where that starts, in bytes.
    pub start: usize,
    pub is_display: bool,
}

impl<'a> Source<'a> {
    /// Of the formula that `text` starts with, and its length with its delimiters.
    pub fn at_start_of(text: &'a str) -> Option<(Self, usize)> {
        let &(opening, closing, is_display) =
            DELIMITERS.iter().find(|own| text.starts_with(own.0))?;
        let rest = &text[opening.len()..text.floor_char_boundary(LONGEST)];
        let (tex, after) = rest.split_at(unescaped(rest, closing)?);
        let has_blank_line = tex
            .split_inclusive('\n')
            .skip(1)
            .any(|line| line.ends_with('\n') && line.trim().is_empty());
        if tex.trim().is_empty() || has_blank_line || opening == "$" && is_money(tex, &after[1..]) {
            return None;
        }
        Some((
            Self { tex, start: opening.len(), is_display },
            opening.len() + tex.len() + closing.len(),
        ))
    }
}

/// The first place of `closing` that no backslash escapes.
fn unescaped(text: &str, closing: &str) -> Option<usize> {
    let mut letters = text.char_indices();
    while let Some((place, letter)) = letters.next() {
        if text[place..].starts_with(closing) {
            return Some(place);
        }
        if letter == '\\' {
            letters.next();
        }
    }
    None
}

/// Whether two dollar signs are more likely to be those of prices or of a shell's variables.
fn is_money(between: &str, after: &str) -> bool {
    let is_spaced_like_tex = match (between.starts_with(' '), between.ends_with(' ')) {
        (false, false) => true,
        (true, true) => between.contains(['\\', '^', '_', '=']),
        _ => false,
    };
    !is_spaced_like_tex
        || between.contains('\n')
        || after.starts_with(|next: char| next.is_ascii_alphanumeric())
}

/// The formulas outside code, with their delimiters, in order.
pub fn find(text: &str) -> Vec<Range<usize>> {
    if !["$", "\\(", "\\["].iter().any(|opening| text.contains(opening)) {
        return Vec::new();
    }
    let is_code = |event: &Event| matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(_)));
    let code = Parser::new(text)
        .into_offset_iter()
        .filter(|(event, _)| is_code(event))
        .map(|(_, bytes)| bytes);
    let (mut formulas, mut place) = (Vec::new(), 0);
    for next_code in code.chain(std::iter::once(text.len()..text.len())) {
        let prose = &text[..next_code.start];
        while let Some(offset) = prose.get(place..).and_then(|rest| rest.find(['$', '\\'])) {
            place += offset;
            let length = Source::at_start_of(&prose[place..]).map(|(_, length)| length);
            formulas.extend(length.map(|length| place..place + length));
            let is_pair = ["\\\\", "\\$", "$$"].iter().any(|pair| prose[place..].starts_with(pair));
            place += length.unwrap_or(1 + usize::from(is_pair));
        }
        place = next_code.end;
    }
    formulas
}

#[test]
fn formulas_are_told_from_prices_and_from_code() {
    let found =
        |text: &'static str| Vec::from_iter(find(text).into_iter().map(|bytes| &text[bytes]));
    assert_eq!(found(r"So $x_1$, \(a\\)b\) and $ y = 2 $."), ["$x_1$", r"\(a\\)b\)", "$ y = 2 $"]);
    assert_eq!(found("\\[\n- x\n\\] then $$y$$"), ["\\[\n- x\n\\]", "$$y$$"]);
    for text in [
        "$5 and $10",
        "$5-$10",
        "5 $ or 6 $",
        r"\$a\$",
        "$HOME/$USER",
        "`$x$`",
        "```\n\\(x\\)\n```",
        "$$a\n\nb$$",
        r"\(x",
    ] {
        assert!(found(text).is_empty(), "{text}");
    }
}
