//! Numbers that keep their digits on their way through a [`Value`], which holds 64 bits at most.
//!
//! Before JSON is parsed, each number that would be written differently afterwards is made a string
//! that starts with a mark. Whatever writes the value out again takes the mark and the quotes off.

use std::borrow::Cow;

use serde_json::{Number, Value};

/// A noncharacter, which Unicode sets aside for such uses.
const MARK: &str = "\u{fdd2}";

/// Anything that is not JSON stays so.
pub fn protect(json: &[u8]) -> Cow<'_, [u8]> {
    let (mut protected, mut copied, mut at) = (Vec::new(), 0, 0);
    let mut is_in_string = false;
    while let Some(&byte) = json.get(at) {
        let mut length = 1;
        match byte {
            b'"' => is_in_string = !is_in_string,
            b'\\' => length = 2,
            b'-' | b'0'..=b'9' if !is_in_string => {
                length =
                    json[at..].iter().take_while(|byte| b"0123456789+-.eE".contains(byte)).count();
                let digits = &json[at..at + length];
                if would_change(digits) {
                    protected.extend(
                        [&json[copied..at], b"\"", MARK.as_bytes(), digits, b"\""].concat(),
                    );
                    copied = at + length;
                }
            }
            _ => {}
        }
        at += length;
    }
    if copied == 0 {
        return json.into();
    }
    protected.extend(&json[copied..]);
    protected.into()
}

fn would_change(digits: &[u8]) -> bool {
    serde_json::from_slice::<Number>(digits)
        .is_ok_and(|number| number.to_string().as_bytes() != digits)
}

/// The digits of a protected number.
pub fn of(text: &str) -> Option<&str> {
    text.strip_prefix(MARK).filter(|digits| would_change(digits.as_bytes()))
}

/// For a text into which protected numbers were written as they are.
pub fn without_marks(text: &str) -> String {
    let mut pieces = text.split(MARK);
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        if !piece.starts_with(|first: char| first == '-' || first.is_ascii_digit()) {
            plain += MARK;
        }
        plain += piece;
    }
    plain
}

/// Makes every protected number the nearest one that a [`Value`] can hold, for arithmetic.
pub fn round(value: &mut Value) {
    match value {
        Value::String(text) => {
            if let Some(number) = of(text).and_then(|digits| digits.parse::<f64>().ok()) {
                *value = number.into();
            }
        }
        Value::Array(items) => items.iter_mut().for_each(round),
        Value::Object(fields) => fields.values_mut().for_each(round),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::text::python;

    proptest! {
        #![proptest_config(crate::testing::seeded(300))]

        #[test]
        fn a_number_is_written_as_it_was_read(number in r"-?(0|[1-9][0-9]{0,30})(\.[0-9]{1,25})?([eE][+-]?[0-9]{1,2})?") {
            let json = format!(r#"{{"a\"{number}": [{number}, "{number}\\"], "b": {number}}}"#);
            let mut value: Value = serde_json::from_slice(&protect(json.as_bytes())).unwrap();
            prop_assert_eq!(python::json(&value, None), json);
            round(&mut value);
            prop_assert_eq!(value["b"].as_f64().map(|own| own as f32), number.parse::<f64>().ok().map(|own| own as f32));
        }
    }
}
