//! What a model's headers say of its tensors, whichever format they came in.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::encoding::Encoding;
use crate::base::error::{Error, Result};

#[derive(Clone, Debug, PartialEq)]
pub struct TensorInfo {
    /// The type's name, which may be one that cannot be run.
    pub kind: String,
    /// Outermost first, as PyTorch has it.
    pub shape: Vec<usize>,
    /// Which of the model's files holds it.
    pub shard: usize,
    pub offset: u64,
    pub bytes: u64,
}

/// Tensors go by their names on the Hub, such as `model.layers.0.mlp.up_proj.weight`.
#[derive(Clone, Debug, Default)]
pub struct Tensors {
    /// What errors name.
    pub origin: PathBuf,
    pub by_name: BTreeMap<String, TensorInfo>,
    /// Each query and key head is stored with its rotary pairs side by side.
    pub rope_pairs_adjoin: bool,
}

impl Tensors {
    pub fn new(origin: &Path) -> Self {
        Self { origin: origin.to_owned(), ..Self::default() }
    }

    /// Adds one file's tensors, and returns the length that the file must have.
    pub fn add_shard(&mut self, shard: usize, tensors: Vec<(String, TensorInfo)>) -> u64 {
        let ends = tensors.iter().map(|(_, info)| info.offset.saturating_add(info.bytes));
        let length = ends.max().unwrap_or(0);
        for (name, info) in tensors {
            self.by_name.entry(name).or_insert(TensorInfo { shard, ..info });
        }
        length
    }

    /// The name of the type that most of the layers' matrices have.
    pub fn main_type(&self) -> &str {
        let mut counts = std::collections::BTreeMap::new();
        for info in self.by_name.values().filter(|info| info.shape.len() > 1) {
            *counts.entry(info.kind.as_str()).or_insert(0) += 1;
        }
        counts.into_iter().max_by_key(|(_, count)| *count).map_or("", |(name, _)| name)
    }

    pub fn total_bytes(&self) -> u64 {
        self.by_name.values().fold(0, |total, info| total.saturating_add(info.bytes))
    }

    pub fn check_types(&self) -> Result<()> {
        self.by_name.iter().try_for_each(|(name, info)| self.expect(name, &info.shape).map(drop))
    }

    /// A tensor that must have this shape, in a type that can be run.
    pub fn expect(&self, name: &str, shape: &[usize]) -> Result<(&TensorInfo, Encoding)> {
        let refuse =
            |problem: &str| Error::file(&self.origin, format!("the tensor `{name}` {problem}"));
        let info = self
            .by_name
            .get(name)
            .ok_or_else(|| refuse("is missing. Download the model again."))?;
        let Some(encoding) = Encoding::named(&info.kind) else {
            let supported = Encoding::ALL.map(Encoding::name).join(", ");
            return Err(refuse(&format!("is {}. Use a model in {supported}.", info.kind)));
        };
        if !is_same_shape(&info.shape, shape) {
            return Err(refuse(&format!(
                "has the shape {:?}, but the model's config implies {shape:?}. Use the config that \
                 came with these weights.",
                info.shape
            )));
        }
        if shape.last().is_some_and(|width| !width.is_multiple_of(encoding.block_size())) {
            return Err(refuse("has rows that are not whole blocks. Convert the model again."));
        }
        if shape.len() == 1 && encoding.is_quantised() {
            return Err(refuse("is a quantised vector. Convert the model again."));
        }
        Ok((info, encoding))
    }
}

/// Converters drop dimensions of size 1, which change no layout.
fn is_same_shape(one: &[usize], other: &[usize]) -> bool {
    let is_kept = |size: &&usize| **size != 1;
    one.iter().filter(is_kept).eq(other.iter().filter(is_kept))
}
