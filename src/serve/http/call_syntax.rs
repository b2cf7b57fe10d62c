//! Reading a tool call's JSON while it is being written.

use serde::Deserialize;
use serde_json::value::RawValue;

/// Why a text is not the start of a call.
#[derive(Clone, Copy, PartialEq)]
pub enum Mismatch {
    /// More text may make it one.
    SoFar,
    Never,
}

/// What is left of a text, as expected pieces are taken from its start.
pub struct Cursor<'a>(pub &'a str);

pub struct WholeCall {
    pub name: String,
    pub arguments: String,
}

/// Finds where an object ends.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Nesting {
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
}

impl Cursor<'_> {
    /// Takes any whitespace, and then the first of `pieces` that is there.
    pub fn take(&mut self, pieces: &[&str]) -> Result<(), Mismatch> {
        let text = self.0.trim_start();
        let is_begun = pieces.iter().any(|piece| piece.starts_with(text));
        let rest = pieces.iter().find_map(|piece| text.strip_prefix(piece));
        self.0 = rest.ok_or(if is_begun { Mismatch::SoFar } else { Mismatch::Never })?;
        Ok(())
    }

    fn string(&mut self) -> Result<String, Mismatch> {
        Cursor(self.0).take(&["\""])?;
        let mut strings = serde_json::Deserializer::from_str(self.0).into_iter::<String>();
        match strings.next() {
            Some(Ok(string)) => {
                self.0 = &self.0[strings.byte_offset()..];
                Ok(string)
            }
            Some(Err(error)) if !error.is_eof() => Err(Mismatch::Never),
            _ => Err(Mismatch::SoFar),
        }
    }

    /// Takes a call as far as its name, if that comes first, as it usually does.
    pub fn name(&mut self) -> Result<String, Mismatch> {
        ["{", "\"name\"", ":"].iter().try_for_each(|piece| self.take(&[piece]))?;
        self.string()
    }

    /// After [`Cursor::name`], takes what comes before an object of arguments.
    pub fn up_to_arguments(&mut self) -> Result<(), Mismatch> {
        self.take(&[","])?;
        self.take(&["\"arguments\"", "\"parameters\""])?;
        self.take(&[":"])?;
        Cursor(self.0).take(&["{"])?;
        self.0 = self.0.trim_start();
        Ok(())
    }

    /// Takes a call in any order, and with its arguments left out or in a string.
    pub fn whole_call(&mut self) -> Result<WholeCall, Mismatch> {
        #[derive(Deserialize)]
        struct Written<'a> {
            name: String,
            #[serde(borrow, alias = "parameters")]
            arguments: Option<&'a RawValue>,
        }
        Cursor(self.0).take(&["{"])?;
        let mut calls = serde_json::Deserializer::from_str(self.0).into_iter::<Written>();
        let Written { name, arguments } = match calls.next() {
            Some(Ok(call)) => call,
            Some(Err(error)) if !error.is_eof() => return Err(Mismatch::Never),
            _ => return Err(Mismatch::SoFar),
        };
        self.0 = &self.0[calls.byte_offset()..];
        let json = arguments.map_or("{}", RawValue::get);
        Ok(WholeCall {
            name,
            arguments: serde_json::from_str(json).unwrap_or_else(|_| json.to_owned()),
        })
    }
}

impl Nesting {
    /// Where in the next piece of its text the object ends, if it does. A tag ends one that was left open.
    pub fn end_in(&mut self, text: &str) -> Option<usize> {
        for (at, byte) in text.bytes().enumerate() {
            match (self.is_in_string, byte) {
                (true, _) if self.is_escaped => self.is_escaped = false,
                (true, b'\\') => self.is_escaped = true,
                (_, b'"') => self.is_in_string = !self.is_in_string,
                (false, b'{') => self.depth += 1,
                (false, b'}') if self.depth <= 1 => return Some(at + 1),
                (false, b'}') => self.depth -= 1,
                (false, b'<') => return Some(at),
                _ => {}
            }
        }
        None
    }
}
