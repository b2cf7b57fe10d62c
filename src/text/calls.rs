//! How each family writes a tool call.

use serde_json::{Value, json};

use super::python;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum CallFormat {
    /// A JSON object between tags, as Qwen3 and SmolLM3 write it.
    #[default]
    Tagged,
    /// The whole turn is a JSON object, as Llama 3 writes it.
    Bare,
    /// A JSON list of calls after this tag, as Granite 3 and the first Mistrals write it.
    List(&'static str),
    /// `[TOOL_CALLS]name[ARGS]{…}`
    Mistral,
    /// `<tool_call><function=name><parameter=key>value</parameter></function></tool_call>`
    Qwen35,
    /// `<function name="name"><param name="key">value</param></function>`
    MiniCpm,
    /// `<|tool_call>call:name{key:<|"|>value<|"|>}<tool_call|>`
    Gemma,
}

/// What stands around a call: `start`, `first`, the call, and `last`.
pub struct Frame {
    /// The tag that tells a call from text. Bare calls have none.
    pub start: &'static str,
    pub first: &'static str,
    /// What parts two calls: inside a list, or else between one's `last` and the next one's `start`.
    pub between: &'static str,
    pub last: &'static str,
}

const GRANITE_START: &str = "<|tool_call|>";
const MISTRAL_START: &str = "[TOOL_CALLS]";

impl CallFormat {
    /// From what a template made of a chat with tools, in which `name` was called.
    pub(super) fn of(rendered: &str, name: &str) -> Self {
        let signs = [
            (Self::Bare.opening(name), Self::Bare),
            (format!("<tool_call>\n<function={name}>"), Self::Qwen35),
            (format!("<function name=\"{name}\""), Self::MiniCpm),
            (format!("<|tool_call>call:{name}"), Self::Gemma),
            (format!("{MISTRAL_START}{name}"), Self::Mistral),
            (MISTRAL_START.to_owned(), Self::List(MISTRAL_START)),
            (GRANITE_START.to_owned(), Self::List(GRANITE_START)),
        ];
        let found = signs.into_iter().find(|(sign, _)| rendered.contains(sign));
        found.map_or(Self::Tagged, |(_, format)| format)
    }

    pub fn frame(self) -> Frame {
        let [start, first, between, last] = match self {
            Self::Tagged | Self::Qwen35 => ["<tool_call>", "\n", "\n", "\n</tool_call>"],
            Self::Bare => ["", "", "; ", ""],
            Self::List(start) => [start, "[", ", ", "]"],
            Self::Mistral => [MISTRAL_START, "", "", ""],
            Self::MiniCpm => ["<function", "", "\n", ""],
            Self::Gemma => ["<|tool_call>", "", "", "<tool_call|>"],
        };
        Frame { start, first, between, last }
    }

    /// The tag to look for in a reply. A model that writes bare calls may still be told to use tags.
    pub fn tag(self) -> &'static str {
        if self == Self::Bare { Self::Tagged.frame().start } else { self.frame().start }
    }

    /// Every tag that may open a call. Granite 3.1 is asked for its own, and writes the usual one.
    pub fn tags(self) -> impl Iterator<Item = &'static str> {
        let usual = matches!(self, Self::List(_)).then(|| Self::Tagged.tag());
        std::iter::once(self.tag()).chain(usual)
    }

    /// One call up to its arguments.
    pub fn opening(self, name: &str) -> String {
        match self {
            Self::Tagged | Self::List(_) => format!(r#"{{"name": {}, "arguments": "#, json!(name)),
            Self::Bare => format!(r#"{{"name": {}, "parameters": "#, json!(name)),
            Self::Mistral => format!("{name}[ARGS]"),
            Self::Qwen35 => format!("<function={name}>\n"),
            Self::MiniCpm => format!(" name=\"{name}\">"),
            Self::Gemma => format!("call:{name}"),
        }
    }

    /// What follows one call's arguments.
    pub fn closing(self) -> &'static str {
        match self {
            Self::Tagged | Self::Bare | Self::List(_) => "}",
            Self::Mistral | Self::Gemma => "",
            Self::Qwen35 => "\n</function>",
            Self::MiniCpm => "</function>",
        }
    }

    /// The arguments are JSON in every format, as they are where a grammar holds a call to its schema.
    pub(super) fn write(self, name: &str, arguments: &Value) -> String {
        let Frame { start, first, last, .. } = self.frame();
        [start, first, &self.opening(name), &python::json(arguments, None), self.closing(), last]
            .concat()
    }
}
