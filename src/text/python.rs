//! JSON values written as Python writes them, since that is what models saw in training.

use serde_json::Value;

use super::digits;

struct Style<'a> {
    string: fn(&str) -> String,
    /// For null, false and true.
    constants: [&'static str; 3],
    indent: Option<usize>,
    /// After an item, and after a key.
    separators: [&'a str; 2],
}

/// As `json.dumps(value, ensure_ascii=False, indent=indent)`.
pub fn json(value: &Value, indent: Option<usize>) -> String {
    json_with(value, indent, [if indent.is_some() { "," } else { ", " }, ": "])
}

pub fn json_with(value: &Value, indent: Option<usize>, separators: [&str; 2]) -> String {
    let string = |text: &str| Value::from(text).to_string();
    Style { string, constants: ["null", "false", "true"], indent, separators }.write(value, 0)
}

/// As `repr(value)`.
pub fn repr(value: &Value) -> String {
    Style {
        string: quoted,
        constants: ["None", "False", "True"],
        indent: None,
        separators: [", ", ": "],
    }
    .write(value, 0)
}

fn quoted(text: &str) -> String {
    let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    let escaped = text.chars().map(|character| match character {
        '\\' | '\n' | '\r' | '\t' => character.escape_default().to_string(),
        _ if character == quote => format!("\\{quote}"),
        _ if character.is_control() || character == '\u{a0}' => {
            format!("\\x{:02x}", character as u32)
        }
        _ => character.to_string(),
    });
    format!("{quote}{}{quote}", escaped.collect::<String>())
}

impl Style<'_> {
    fn write(&self, value: &Value, level: usize) -> String {
        match value {
            Value::Null => self.constants[0].to_owned(),
            Value::Bool(truth) => self.constants[1 + usize::from(*truth)].to_owned(),
            Value::Number(number) => number.to_string(),
            Value::String(text) => {
                digits::of(text).map_or_else(|| (self.string)(text), str::to_owned)
            }
            Value::Array(items) => {
                let items = items.iter().map(|item| self.write(item, level + 1));
                format!("[{}]", self.list(items.collect(), level))
            }
            Value::Object(fields) => {
                let fields = fields.iter().map(|(key, value)| {
                    format!(
                        "{}{}{}",
                        (self.string)(key),
                        self.separators[1],
                        self.write(value, level + 1)
                    )
                });
                format!("{{{}}}", self.list(fields.collect(), level))
            }
        }
    }

    fn list(&self, items: Vec<String>, level: usize) -> String {
        let Some(indent) = self.indent.filter(|_| !items.is_empty()) else {
            return items.join(self.separators[0]);
        };
        let [inner, outer] = [level + 1, level].map(|level| " ".repeat(indent * level));
        format!("\n{inner}{}\n{outer}", items.join(&format!("{}\n{inner}", self.separators[0])))
    }
}

#[test]
fn values_are_written_as_python_writes_them() {
    let value = serde_json::json!({"a": [1, 2.5, null, true], "it's": "é\n\"'<", "c": {}});
    assert_eq!(json(&value, None), r#"{"a": [1, 2.5, null, true], "it's": "é\n\"'<", "c": {}}"#);
    assert_eq!(repr(&value), r#"{'a': [1, 2.5, None, True], "it's": 'é\n"\'<', 'c': {}}"#);
    let nested = serde_json::json!({"a": [1], "b": []});
    assert_eq!(json(&nested, Some(2)), "{\n  \"a\": [\n    1\n  ],\n  \"b\": []\n}");
}
