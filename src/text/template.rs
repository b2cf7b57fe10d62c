//! Chat templates, rendered as transformers renders them.

use std::fmt::Write;
use std::sync::OnceLock;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde, Value, ValueKind};
use minijinja::{Environment, ErrorKind};

use super::chat::Chat;
use super::habits::Habits;
use super::{digits, python};
use crate::base::error::{Error, Result};
use crate::base::remedy::Remedy;
use crate::text::prompts::Message;

pub struct ChatTemplate {
    source: String,
    bos_token: Option<String>,
    eos_token: Option<String>,
    habits: OnceLock<Habits>,
}

impl ChatTemplate {
    /// The source is parsed only when rendered, so a broken template still allows raw prompts.
    pub fn new(source: String, bos_token: Option<String>, eos_token: Option<String>) -> Self {
        // Jinja reads any line ending as a newline, and a checkout on Windows changes them.
        Self {
            source: without_generation_tags(&source.replace("\r\n", "\n")),
            bos_token,
            eos_token,
            habits: OnceLock::new(),
        }
    }

    pub fn habits(&self) -> Habits {
        *self.habits.get_or_init(|| Habits::of(self))
    }

    pub fn render(&self, messages: &[Message], thinking: bool) -> Result<String> {
        self.render_with(&Chat::new(messages, thinking).to_json())
    }

    pub fn render_with(&self, variables: &serde_json::Value) -> Result<String> {
        let render = || {
            let mut jinja = environment()?;
            for (name, token) in [("bos_token", &self.bos_token), ("eos_token", &self.eos_token)] {
                if let Some(token) = token {
                    jinja.add_global(name, token.as_str());
                }
            }
            jinja.render_str(&self.source, Serde(variables))
        };
        render().map(|text| digits::without_marks(&text)).map_err(|error| {
            Error::Request(format!("the model's chat template failed: {error}."))
                .with(Remedy::SkipTemplate)
        })
    }
}

/// transformers marks the assistant's text with a `generation` block, which renders as its body. So
/// does an `if true`, with the same trimming of whitespace.
fn without_generation_tags(source: &str) -> String {
    let respell = |rest: &str| {
        let tag = rest.split_once("%}").map(|(tag, _)| tag.trim_matches(['-', '+']).trim());
        match tag {
            Some("generation") => rest.replacen("generation", "if true", 1),
            Some("endgeneration") => rest.replacen("endgeneration", "endif", 1),
            _ => rest.to_owned(),
        }
    };
    source.split("{%").map(respell).collect::<Vec<_>>().join("{%")
}

fn environment<'a>() -> Result<Environment<'a>, minijinja::Error> {
    let mut jinja = Environment::new();
    jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    jinja.add_function("raise_exception", |message: String| Err::<Value, _>(invalid(message)));
    jinja.add_function("strftime_now", |state: &minijinja::State, format: &str| {
        let fixed = state.lookup(super::chat::DATE_VARIABLE).and_then(|date| date.as_i64());
        let now = fixed
            .and_then(chrono::DateTime::from_timestamp_millis)
            .unwrap_or_else(chrono::Utc::now);
        let mut text = String::new();
        write!(text, "{}", now.with_timezone(&chrono::Local).format(format))
            .map(|()| text)
            .map_err(|_| invalid(format!("`{format}` is not a date format")))
    });
    jinja.add_filter("tojson", to_json);
    jinja.add_filter("string", to_string);
    jinja.set_formatter(|output, _, value| Ok(output.write_str(&to_string(value)?)?));
    // These two follow Python's types, where minijinja's follow its own.
    jinja.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    jinja.add_test("sequence", |value: &Value| {
        matches!(
            value.kind(),
            ValueKind::Undefined | ValueKind::String | ValueKind::Seq | ValueKind::Map
        )
    });
    Ok(jinja)
}

/// transformers replaces Jinja's filter with one that does not escape for HTML.
fn to_json(value: &Value, options: Kwargs) -> Result<String, minijinja::Error> {
    options.get::<Option<bool>>("ensure_ascii")?;
    let indent = options.get::<Option<usize>>("indent")?;
    let separators = options.get::<Option<Vec<String>>>("separators")?;
    let mut value = plain(value)?;
    if options.get::<Option<bool>>("sort_keys")? == Some(true) {
        value.sort_all_objects();
    }
    options.assert_all_used()?;
    Ok(match separators.as_deref() {
        Some([comma, colon]) => python::json_with(&value, indent, [comma, colon]),
        _ => python::json(&value, indent),
    })
}

/// As Python's `str`. SmolLM3's template lists its tools this way.
fn to_string(value: &Value) -> Result<String, minijinja::Error> {
    match value.kind() {
        ValueKind::Map | ValueKind::Seq | ValueKind::None | ValueKind::Bool => {
            Ok(python::repr(&plain(value)?))
        }
        _ => Ok(value.to_string()),
    }
}

fn plain(value: &Value) -> Result<serde_json::Value, minijinja::Error> {
    serde_json::to_value(value).map_err(|error| invalid(error.to_string()))
}

fn invalid(message: String) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, message)
}
