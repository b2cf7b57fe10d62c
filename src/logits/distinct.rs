//! Sets and counted keys. No grammar can say that two items differ, so each token that is drawn is
//! checked against the JSON so far.

use std::collections::{HashMap, HashSet};

/// What a reply's schemas say must not repeat.
#[derive(Debug, Default)]
pub struct Distinct {
    /// A schema counts an object's properties, which a repeated key would cheat.
    pub keys: bool,
    arrays: HashMap<Place, Items>,
}

/// Where an array stands: under which property, and inside how many more arrays. There is no property
/// at the top, or under a key that the model chooses.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Place {
    pub property: Option<Vec<u8>>,
    pub depth: usize,
}

#[derive(Debug)]
pub struct Items {
    pub are_distinct: bool,
    /// The JSON of every item that is allowed, if they are few.
    pub choices: Option<Vec<String>>,
}

/// An array or an object that has been opened.
struct Open<'a> {
    is_object: bool,
    /// Of the value that is being written in it.
    inner: Place,
    set: Option<&'a Items>,
    /// Its keys, or its items if it is a set.
    seen: HashSet<&'a [u8]>,
    /// Of the entry that is being written.
    start: usize,
}

impl Distinct {
    pub fn is_needed(&self) -> bool {
        self.keys || self.arrays.values().any(|items| items.are_distinct)
    }

    /// Arrays that stand alike cannot be told apart, so they share what is known of their items.
    pub fn add_array(&mut self, place: Place, mut items: Items) {
        if let Some(other) = self.arrays.remove(&place) {
            items.are_distinct |= other.are_distinct;
            items.choices =
                items.choices.zip(other.choices).map(|(own, others)| [own, others].concat());
        }
        self.arrays.insert(place, items);
    }

    fn set_at(&self, place: &Place) -> Option<&Items> {
        let under_any_key = || self.arrays.get(&Place { property: None, depth: place.depth });
        self.arrays.get(place).or_else(under_any_key).filter(|items| items.are_distinct)
    }

    /// Whether this start of a JSON text has repeated something, or can go on only by doing so.
    pub fn is_broken_by(&self, json: &[u8]) -> bool {
        let mut opened: Vec<Open> = Vec::new();
        let (mut is_in_string, mut is_escaped) = (false, false);
        for (at, &byte) in json.iter().enumerate() {
            if is_in_string {
                is_in_string = is_escaped || byte != b'"';
                is_escaped = !is_escaped && byte == b'\\';
                let ended = opened.last_mut().filter(|_| !is_in_string);
                if ended.is_some_and(|open| open.end_string(json, at, self.keys)) {
                    return true;
                }
                continue;
            }
            match byte {
                b'"' => is_in_string = true,
                b'{' | b'[' => {
                    let place = opened.last().map(|open| open.inner.clone()).unwrap_or_default();
                    opened.push(Open {
                        is_object: byte == b'{',
                        set: self.set_at(&place).filter(|_| byte == b'['),
                        inner: Place { depth: place.depth + 1, ..place },
                        seen: HashSet::new(),
                        start: at + 1,
                    });
                }
                b',' | b'}' | b']' => {
                    if opened.last_mut().is_some_and(|open| open.end_entry(json, at)) {
                        return true;
                    }
                    opened.pop_if(|_| byte != b',');
                }
                _ => {}
            }
        }
        opened.last().is_some_and(|open| open.has_no_choice_left(json))
    }
}

/// The methods that end something return whether it was a repeat.
impl<'a> Open<'a> {
    fn end_string(&mut self, json: &'a [u8], quote: usize, checks_keys: bool) -> bool {
        let entry = json[self.start..=quote].trim_ascii();
        if !self.is_object {
            return self.seen.contains(entry);
        }
        let is_key = serde_json::from_slice::<serde::de::IgnoredAny>(entry).is_ok();
        if is_key {
            self.inner = Place { property: Some(entry.to_vec()), depth: 0 };
        }
        is_key && checks_keys && !self.seen.insert(entry)
    }

    fn end_entry(&mut self, json: &'a [u8], end: usize) -> bool {
        let start = std::mem::replace(&mut self.start, end + 1);
        self.set.is_some() && !self.seen.insert(json[start..end].trim_ascii())
    }

    fn has_no_choice_left(&self, json: &[u8]) -> bool {
        let Some(choices) = self.set.and_then(|set| set.choices.as_ref()) else { return false };
        let begun = json[self.start..].trim_ascii_start();
        let is_left = |choice: &String| {
            choice.as_bytes().starts_with(begun) && !self.seen.contains(choice.as_bytes())
        };
        !self.seen.is_empty() && !choices.iter().any(is_left)
    }
}
