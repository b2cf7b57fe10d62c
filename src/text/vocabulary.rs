//! A vocabulary as bytes, which are the common ground of any two tokenizers.

use std::collections::HashMap;

use tokenizers::pre_tokenizers::byte_level::ByteLevel;

use super::Tokenizer;

pub struct Vocabulary {
    /// Every token's bytes, end to end. A control token has none.
    bytes: Vec<u8>,
    /// Where each token's bytes start, and then where the last one's end.
    starts: Vec<u32>,
    /// The tokens that have bytes, in the order of those bytes.
    sorted: Vec<u32>,
}

/// The byte that each character of a byte-level token stands for. Printable Latin-1 characters stand
/// for themselves, and the remaining bytes take the characters from U+0100 on, in order.
fn byte_of_character() -> HashMap<char, u8> {
    let alphabet = ByteLevel::alphabet();
    let (printable, others): (Vec<u8>, Vec<u8>) =
        (0..=255).partition(|&byte| alphabet.contains(&char::from(byte)));
    let printable = printable.into_iter().map(|byte| (char::from(byte), byte));
    printable.chain(('\u{100}'..).zip(others)).collect()
}

impl Tokenizer {
    pub fn vocabulary(&self) -> Vocabulary {
        let (table, added) =
            (byte_of_character(), self.inner.get_added_vocabulary().get_added_tokens_decoder());
        let is_byte_level =
            self.inner.token_to_id("Ġ").is_some() && self.inner.token_to_id("<0x20>").is_none();
        let bytes_of = |id: u32| -> Option<Vec<u8>> {
            let spelling =
                self.inner.id_to_token(id).filter(|_| !self.control_tokens.contains_key(&id))?;
            if let Some(tag) = self.tags.get(&id) {
                return Some(tag.as_bytes().to_vec());
            }
            if added.contains_key(&id) {
                return Some(spelling.into_bytes());
            }
            if is_byte_level {
                return spelling.chars().map(|character| table.get(&character).copied()).collect();
            }
            // SentencePiece spells a lone byte as `<0x0A>`, and a space as U+2581.
            let digits = spelling.strip_prefix("<0x").and_then(|rest| rest.strip_suffix('>'));
            let byte = digits.and_then(|digits| u8::from_str_radix(digits, 16).ok());
            Some(
                byte.map_or_else(
                    || spelling.replace('\u{2581}', " ").into_bytes(),
                    |byte| vec![byte],
                ),
            )
        };
        Vocabulary::new((0..self.embedding_rows as u32).map(|id| bytes_of(id).unwrap_or_default()))
    }
}

impl Vocabulary {
    pub fn new(tokens: impl Iterator<Item = Vec<u8>>) -> Self {
        let mut vocabulary = Self { bytes: Vec::new(), starts: vec![0], sorted: Vec::new() };
        for bytes in tokens {
            vocabulary.bytes.extend(bytes);
            vocabulary.starts.push(vocabulary.bytes.len() as u32);
        }
        let mut sorted: Vec<u32> =
            vocabulary.ids().filter(|&id| !vocabulary.bytes(id).is_empty()).collect();
        sorted.sort_by_key(|&id| vocabulary.bytes(id));
        Self { sorted, ..vocabulary }
    }

    pub fn ids(&self) -> std::ops::Range<u32> {
        0..self.starts.len() as u32 - 1
    }

    /// Empty for a control token, and for an id that is not in the vocabulary.
    pub fn bytes(&self, id: u32) -> &[u8] {
        match self.starts.get(id as usize..id as usize + 2) {
            Some(&[start, end]) => &self.bytes[start as usize..end as usize],
            _ => &[],
        }
    }

    /// The tokens whose bytes are these or start with them, the shortest first.
    fn starting_with(&self, bytes: &[u8]) -> impl Iterator<Item = u32> {
        let first = self.sorted.partition_point(|&id| self.bytes(id) < bytes);
        self.sorted[first..].iter().copied().take_while(|&id| self.bytes(id).starts_with(bytes))
    }

    pub fn find(&self, bytes: &[u8]) -> Option<u32> {
        self.starting_with(bytes).next().filter(|&id| self.bytes(id).len() == bytes.len())
    }

    /// The longest token that these bytes start with.
    pub fn longest_prefix(&self, bytes: &[u8]) -> Option<u32> {
        (1..=bytes.len()).rev().find_map(|length| self.find(&bytes[..length]))
    }

    /// Whether some token starts with these bytes and goes on.
    pub fn continues(&self, bytes: &[u8]) -> bool {
        self.starting_with(bytes).any(|id| self.bytes(id).len() > bytes.len())
    }
}
