//! Writing a GGUF file a tensor at a time, since it can be larger than memory.

use std::io::Write;

use serde_json::Value;

use super::encoding::Encoding;
use super::gguf::{MAGIC, Metadata, TYPES};

const ALIGNMENT: usize = 32;

pub struct Entry {
    pub name: String,
    pub encoding: Encoding,
    /// Outermost first.
    pub shape: Vec<usize>,
}

impl Entry {
    pub fn bytes(&self) -> usize {
        self.encoding.bytes(self.shape.iter().product())
    }
}

/// `write_tensor` is given the index of each entry in turn, and writes all of its bytes.
pub fn write<W: Write>(
    file: &mut W,
    metadata: &Metadata,
    tensors: &[Entry],
    mut write_tensor: impl FnMut(usize, &mut W) -> std::io::Result<()>,
) -> std::io::Result<()> {
    let mut header = [&MAGIC[..], &3u32.to_le_bytes()].concat();
    header.extend(
        [tensors.len(), metadata.len()].into_iter().flat_map(|count| (count as u64).to_le_bytes()),
    );
    for (key, value) in metadata {
        push_text(&mut header, key);
        header.extend(kind_of(value).to_le_bytes());
        push_value(&mut header, value);
    }
    let mut offset = 0;
    for tensor in tensors {
        push_text(&mut header, &tensor.name);
        header.extend((tensor.shape.len() as u32).to_le_bytes());
        header.extend(tensor.shape.iter().rev().flat_map(|&size| (size as u64).to_le_bytes()));
        header.extend(
            TYPES
                .iter()
                .filter(|kind| kind.1 == tensor.encoding.name())
                .flat_map(|kind| kind.0.to_le_bytes()),
        );
        header.extend((offset as u64).to_le_bytes());
        offset += tensor.bytes().next_multiple_of(ALIGNMENT);
    }
    header.resize(header.len().next_multiple_of(ALIGNMENT), 0);
    file.write_all(&header)?;
    for (index, bytes) in tensors.iter().map(Entry::bytes).enumerate() {
        write_tensor(index, file)?;
        file.write_all(&[0; ALIGNMENT][..bytes.next_multiple_of(ALIGNMENT) - bytes])?;
    }
    Ok(())
}

/// Whole numbers are written as u32, and the others as f32.
fn kind_of(value: &Value) -> u32 {
    match value {
        Value::Number(number) if number.is_f64() => 6,
        Value::Number(_) => 4,
        Value::String(_) => 8,
        Value::Array(_) => 9,
        _ => 7,
    }
}

fn push_text(bytes: &mut Vec<u8>, text: &str) {
    bytes.extend((text.len() as u64).to_le_bytes());
    bytes.extend(text.as_bytes());
}

fn push_value(bytes: &mut Vec<u8>, value: &Value) {
    match value {
        Value::Number(number) => bytes.extend(match number.as_u64() {
            Some(whole) => (whole as u32).to_le_bytes(),
            None => (number.as_f64().unwrap_or_default() as f32).to_le_bytes(),
        }),
        Value::String(text) => push_text(bytes, text),
        Value::Array(items) => {
            bytes.extend(items.first().map_or(8, kind_of).to_le_bytes());
            bytes.extend((items.len() as u64).to_le_bytes());
            items.iter().for_each(|item| push_value(bytes, item));
        }
        other => bytes.push((other == true).into()),
    }
}
