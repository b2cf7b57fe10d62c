//! The header of a GGUF file: its metadata, and where its tensors are.
//!
//! candle has a reader too, but it fails on a type that it cannot run and needs to seek, and such
//! files must still be described, from the first bytes of a download.

use std::io::{BufReader, ErrorKind, Read, Take};
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::tensors::TensorInfo;
use crate::base::error::{Error, IoContext, Result};
use crate::base::files::{MIB, refuse_placeholder};

pub const MAGIC: &[u8; 4] = b"GGUF";
const HEADER_LIMIT: u64 = 256 * MIB;
const MOST_ENTRIES: u64 = 65_536;
/// Over all of a header's arrays.
const MOST_ITEMS: u64 = 4_000_000;
const DEEPEST_ARRAY: usize = 8;

/// ggml's number for each type, its name, and the values and bytes in a block.
#[rustfmt::skip]
pub const TYPES: [(u32, &str, u64, u64); 31] = [
    (0, "F32", 1, 4), (1, "F16", 1, 2), (2, "Q4_0", 32, 18), (3, "Q4_1", 32, 20),
    (6, "Q5_0", 32, 22), (7, "Q5_1", 32, 24), (8, "Q8_0", 32, 34), (10, "Q2_K", 256, 84),
    (11, "Q3_K", 256, 110), (12, "Q4_K", 256, 144), (13, "Q5_K", 256, 176), (14, "Q6_K", 256, 210),
    (15, "Q8_K", 256, 292), (16, "IQ2_XXS", 256, 66), (17, "IQ2_XS", 256, 74),
    (18, "IQ3_XXS", 256, 98), (19, "IQ1_S", 256, 50), (20, "IQ4_NL", 32, 18),
    (21, "IQ3_S", 256, 110), (22, "IQ2_S", 256, 82), (23, "IQ4_XS", 256, 136), (24, "I8", 1, 1),
    (25, "I16", 1, 2), (26, "I32", 1, 4), (27, "I64", 1, 8), (28, "F64", 1, 8),
    (29, "IQ1_M", 256, 56), (30, "BF16", 1, 2), (34, "TQ1_0", 256, 54), (35, "TQ2_0", 256, 66),
    (39, "MXFP4", 32, 17),
];

pub type Metadata = Map<String, Value>;

pub struct Header {
    pub metadata: Metadata,
    pub tensors: Vec<(String, TensorInfo)>,
}

pub fn read_header(mut file: impl Read, path: &Path) -> Result<Header> {
    let mut start = Vec::new();
    file.by_ref().take(64).read_to_end(&mut start).reading(path)?;
    refuse_placeholder(path, &start)?;
    let bytes = BufReader::new(start.chain(file)).take(HEADER_LIMIT);
    Parser { bytes, path, items_left: MOST_ITEMS }.header()
}

/// Every part of a split model, from any one's name: `NAME-00002-of-00003.gguf`.
pub fn part_names(name: &str) -> Vec<String> {
    let split = || {
        let (rest, count) = name.strip_suffix(".gguf")?.rsplit_once("-of-")?;
        let (stem, part) = rest.rsplit_once('-')?;
        let number = |text: &str| text.parse::<u32>().ok().filter(|&n| n > 0 && text.len() == 5);
        let count = number(part).and(number(count))?;
        Some((1..=count).map(|part| format!("{stem}-{part:05}-of-{count:05}.gguf")).collect())
    };
    split().unwrap_or_else(|| vec![name.to_owned()])
}

pub fn part_paths(path: &Path) -> Vec<PathBuf> {
    match path.file_name().and_then(|name| name.to_str()) {
        Some(name) => part_names(name).iter().map(|part| path.with_file_name(part)).collect(),
        None => vec![path.to_owned()],
    }
}

struct Parser<'a, R> {
    bytes: Take<R>,
    path: &'a Path,
    items_left: u64,
}

impl<R: Read> Parser<'_, R> {
    fn header(mut self) -> Result<Header> {
        if self.array()? != *MAGIC {
            let problem = "this is not a GGUF file. Give a .gguf file, or the folder of a \
                           safetensors model.";
            return Err(Error::file(self.path, problem));
        }
        let version = self.u32()?;
        if !(2..=3).contains(&version) {
            return self
                .damaged(format!("its GGUF version is {version}, not 2 or 3 (little-endian)"));
        }
        let [tensor_count, key_count] = [self.u64()?, self.u64()?];
        if tensor_count.max(key_count) > MOST_ENTRIES {
            return self.damaged(format!(
                "it claims {tensor_count} tensors and {key_count} keys, over the limit of 65,536"
            ));
        }
        let mut metadata = Metadata::new();
        for _ in 0..key_count {
            let (key, kind) = (self.text()?, self.u32()?);
            metadata.insert(key, self.value(kind, 0)?);
        }
        let mut tensors = (0..tensor_count).map(|_| self.tensor()).collect::<Result<Vec<_>>>()?;
        let alignment = metadata.get("general.alignment").map_or(Some(32), Value::as_u64);
        let Some(alignment) = alignment.filter(|bytes| bytes.is_power_of_two() && *bytes < 1 << 32)
        else {
            return self.damaged("its alignment is not a power of two".into());
        };
        let data_start = (HEADER_LIMIT - self.bytes.limit()).next_multiple_of(alignment);
        tensors
            .iter_mut()
            .for_each(|(_, info)| info.offset = info.offset.saturating_add(data_start));
        Ok(Header { metadata, tensors })
    }

    fn tensor(&mut self) -> Result<(String, TensorInfo)> {
        let (name, rank) = (self.text()?, self.u32()?);
        if !(1..=4).contains(&rank) {
            return self.damaged(format!("the tensor `{name}` claims {rank} dimensions"));
        }
        let sizes = (0..rank).map(|_| self.u64()).collect::<Result<Vec<_>>>()?;
        let (number, offset) = (self.u32()?, self.u64()?);
        let (kind, block, block_bytes) = match TYPES.iter().find(|known| known.0 == number) {
            Some(&(_, kind, block, block_bytes)) => (kind.to_owned(), block, block_bytes),
            None => (format!("type {number}"), 1, 0),
        };
        let values = sizes.iter().try_fold(1u64, |values, &size| values.checked_mul(size));
        let Some(values) = values.filter(|&values| values < 1 << 44 && sizes[0] % block == 0)
        else {
            return self.damaged(format!("the tensor `{name}` has the impossible shape {sizes:?}"));
        };
        let shape = sizes.iter().rev().map(|&size| size as usize).collect();
        let bytes = values / block * block_bytes;
        Ok((name, TensorInfo { kind, shape, shard: 0, offset, bytes }))
    }

    fn value(&mut self, kind: u32, depth: usize) -> Result<Value> {
        Ok(match kind {
            0 => u8::from_le_bytes(self.array()?).into(),
            1 => i8::from_le_bytes(self.array()?).into(),
            2 => u16::from_le_bytes(self.array()?).into(),
            3 => i16::from_le_bytes(self.array()?).into(),
            4 => self.u32()?.into(),
            5 => i32::from_le_bytes(self.array()?).into(),
            6 => f32::from_le_bytes(self.array()?).into(),
            7 => (self.array()? != [0]).into(),
            8 => self.text()?.into(),
            9 if depth < DEEPEST_ARRAY => {
                let (kind, count) = (self.u32()?, self.u64()?);
                if count > self.items_left {
                    return self.damaged("its arrays are over the limit of 4 million items".into());
                }
                self.items_left -= count;
                Value::Array(
                    (0..count).map(|_| self.value(kind, depth + 1)).collect::<Result<_>>()?,
                )
            }
            9 => return self.damaged("its arrays are nested too deeply".into()),
            10 => self.u64()?.into(),
            11 => i64::from_le_bytes(self.array()?).into(),
            12 => f64::from_le_bytes(self.array()?).into(),
            _ => return self.damaged(format!("it has a value of the unknown type {kind}")),
        })
    }

    /// Memory grows with the bytes that really come, never with the length that is claimed.
    fn text(&mut self) -> Result<String> {
        let (length, mut bytes) = (self.u64()?, Vec::new());
        self.make_room(length)?;
        self.bytes.by_ref().take(length).read_to_end(&mut bytes).reading(self.path)?;
        if (bytes.len() as u64) < length {
            return self.truncated();
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.make_room(N as u64)?;
        match self.bytes.read_exact(&mut bytes) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => self.truncated(),
            outcome => outcome.map(|()| bytes).reading(self.path),
        }
    }

    fn make_room(&self, bytes: u64) -> Result<()> {
        if bytes > self.bytes.limit() {
            return self.damaged("its header is over the limit of 256 MiB".into());
        }
        Ok(())
    }

    fn truncated<T>(&self) -> Result<T> {
        self.damaged("the file is truncated inside its header".into())
    }

    fn damaged<T>(&self, problem: String) -> Result<T> {
        Err(Error::file(self.path, format!("{problem}. Download it again.")))
    }
}
