//! A model on disk: a folder of safetensors files, or a GGUF file and its other parts.
//!
//! Only headers are read up front. A tensor is mapped while it is in use.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use memmap2::{Mmap, MmapOptions};

use super::architecture::Architecture;
use super::config::Config;
use super::encoding::Encoding;
use super::gguf_config::architecture_name;
use super::stored_table::StoredTable;
use super::tensors::{TensorInfo, Tensors};
use super::{gguf, safetensors};
use crate::base::error::{Error, IoContext, Result};

/// Llama 3's and Gemma 4's rope scaling, as a GGUF file carries it.
pub const ROPE_DIVISORS: &str = "rope_freqs.weight";

/// All that can be known of a model without its weights.
#[derive(Clone)]
pub struct Headers {
    pub tensors: Tensors,
    /// Absent for safetensors, whose settings stand in files beside the weights.
    pub gguf: Option<gguf::Metadata>,
    /// How long each file must be.
    lengths: Vec<u64>,
}

pub struct Checkpoint {
    pub path: PathBuf,
    pub config: Config,
    pub headers: Headers,
    shards: Vec<(PathBuf, File)>,
}

impl Headers {
    /// `files` are a model's parts in order, each with its name and from its first byte.
    pub fn read<R: Read>(
        origin: &Path,
        is_gguf: bool,
        files: impl Iterator<Item = Result<(PathBuf, R)>>,
    ) -> Result<Self> {
        let mut headers = Self { tensors: Tensors::new(origin), gguf: None, lengths: Vec::new() };
        for (shard, file) in files.enumerate() {
            let (path, file) = file?;
            let tensors = if is_gguf {
                let header = gguf::read_header(file, &path)?;
                let name = architecture_name(headers.gguf.get_or_insert(header.metadata));
                let architecture = Architecture::of_tensors(name);
                headers.tensors.rope_pairs_adjoin = architecture.gguf_pairs_adjoin;
                let tensors = header.tensors.into_iter();
                tensors.map(|(name, info)| (architecture.hub_name(name), info)).collect()
            } else {
                safetensors::read_header(file, &path)?
            };
            headers.lengths.push(headers.tensors.add_shard(shard, tensors));
        }
        let setting = |key| headers.gguf.as_ref().and_then(|metadata| metadata.get(key));
        let parts = setting("split.count").and_then(serde_json::Value::as_u64).unwrap_or(1);
        if parts > headers.lengths.len() as u64 {
            let problem = format!(
                "this is one of {parts} parts. Keep them together, under names that end as \
                 -00001-of-{parts:05}.gguf does."
            );
            return Err(Error::file(origin, problem));
        }
        Ok(headers)
    }

    pub fn open(path: &Path) -> Result<Self> {
        let open = |path: PathBuf| Ok((path.clone(), File::open(&path).reading(&path)?));
        Self::read(path, !path.is_dir(), shard_paths(path)?.into_iter().map(open))
    }

    /// `folder` holds a safetensors model's settings.
    pub fn config(&self, folder: &Path) -> Result<Config> {
        match &self.gguf {
            Some(metadata) => Config::from_gguf(metadata, &self.tensors),
            None => Config::read(folder),
        }
    }
}

fn shard_paths(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(gguf::part_paths(path));
    }
    Ok(safetensors::shard_names(path)?.iter().map(|name| path.join(name)).collect())
}

fn open_whole(path: &Path, expected: u64) -> Result<File> {
    let file = File::open(path).reading(path)?;
    let length = file.metadata().reading(path)?.len();
    if length < expected {
        let problem =
            format!("the file is truncated: {length} of {expected} bytes. Download it again.");
        return Err(Error::file(path, problem));
    }
    Ok(file)
}

impl Checkpoint {
    pub fn open(path: &Path) -> Result<Self> {
        // A folder with no config is no model, and that says more than a missing shard does.
        let config = path.is_dir().then(|| Config::read(path)).transpose()?;
        let headers = Headers::open(path)?;
        let config = config.map_or_else(|| headers.config(path), Ok)?;
        Self::with_config(path, headers, config)
    }

    pub(super) fn with_config(path: &Path, headers: Headers, config: Config) -> Result<Self> {
        let mut shards = Vec::new();
        for (path, &expected) in shard_paths(path)?.into_iter().zip(&headers.lengths) {
            let file = open_whole(&path, expected)?;
            shards.push((path, file));
        }
        let mut checkpoint = Self { path: path.to_owned(), config, headers, shards };
        if checkpoint.headers.tensors.by_name.contains_key(ROPE_DIVISORS) {
            checkpoint.read_rope_divisors()?;
        }
        Ok(checkpoint)
    }

    /// They are for the layers that see the whole context.
    fn read_rope_divisors(&mut self) -> Result<()> {
        let mut config = self.config.clone();
        let ropes = config.attentions().filter(|own| own.window.is_none());
        for rope in ropes.filter_map(|attention| attention.rope.as_mut()) {
            rope.divisors = self.floats(ROPE_DIVISORS, &[rope.dimensions / 2])?;
        }
        self.config = config;
        Ok(())
    }

    /// From now on, each tensor that this GGUF file has is read from it. A failure changes nothing.
    pub fn overlay(&mut self, path: &Path) -> Result<()> {
        let Headers { tensors, lengths, .. } = Headers::open(path)?;
        let (file, shard) = (open_whole(path, lengths[0])?, self.shards.len());
        self.shards.push((path.to_owned(), file));
        for (name, info) in tensors.by_name {
            self.headers.tensors.by_name.insert(name, TensorInfo { shard, ..info });
        }
        Ok(())
    }

    pub fn shard_paths(&self) -> impl Iterator<Item = &Path> {
        self.shards.iter().map(|(path, _)| path.as_path())
    }

    /// Maps a row-major tensor, which must have this shape.
    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<(Encoding, Mmap)> {
        self.rows(name, shape, 0..shape[..shape.len() - 1].iter().product())
    }

    /// Maps some of its rows, which are counted over all dimensions but the last.
    pub fn rows(
        &self,
        name: &str,
        shape: &[usize],
        rows: Range<usize>,
    ) -> Result<(Encoding, Mmap)> {
        let (info, encoding) = self.headers.tensors.expect(name, shape)?;
        let (path, file) = &self.shards[info.shard];
        let row_bytes = encoding.bytes(shape[shape.len() - 1]);
        assert!((rows.end * row_bytes) as u64 <= info.bytes);
        let mut options = MmapOptions::new();
        options.offset(info.offset + (rows.start * row_bytes) as u64).len(rows.len() * row_bytes);
        // SAFETY: the range was checked against the file's length. As with any mapping, the file
        // must not be truncated meanwhile; it is mapped only while this tensor is being copied.
        Ok((encoding, unsafe { options.map(file) }.reading(path)?))
    }

    pub fn floats(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let (encoding, bytes) = self.tensor(name, shape)?;
        encoding.decode(&bytes)
    }

    /// A vector of whole numbers, such as tokens.
    pub(crate) fn integers(&self, name: &str) -> Result<Vec<i64>> {
        let info = &self.headers.tensors.by_name[name];
        let (path, file) = &self.shards[info.shard];
        let (mut file, mut bytes) = (file, vec![0; info.bytes as usize]);
        file.seek(SeekFrom::Start(info.offset))
            .and_then(|_| file.read_exact(&mut bytes))
            .reading(path)?;
        match info.kind.as_str() {
            "I64" => Ok(bytes.as_chunks().0.iter().map(|&own| i64::from_le_bytes(own)).collect()),
            "I32" => {
                Ok(bytes.as_chunks().0.iter().map(|&own| i32::from_le_bytes(own).into()).collect())
            }
            kind => {
                let problem =
                    format!("`{name}` is {kind}, and must be whole numbers. Download it again.");
                Err(Error::file(path, problem))
            }
        }
    }

    /// The weight that a norm multiplies by.
    pub fn norm(&self, name: &str, length: usize) -> Result<Vec<f32>> {
        let mut weights = self.floats(name, &[length])?;
        if self.config.norms_are_offset {
            weights.iter_mut().for_each(|weight| *weight += 1.0);
        }
        Ok(weights)
    }

    /// A matrix that is left in its file.
    pub fn stored_table(&self, name: &str, shape: [usize; 2]) -> Result<StoredTable> {
        let (info, encoding) = self.headers.tensors.expect(name, &shape)?;
        StoredTable::open(&self.shards[info.shard].0, info.offset, encoding, shape[1])
    }
}
