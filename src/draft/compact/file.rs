//! Compact heads: one safetensors file, with a JSON card in its metadata. See `docs/heads.md`.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use safetensors::tensor::{Dtype, SafeTensors, TensorView};
use serde::{Deserialize, Serialize};

use super::shortlist::Spread;
use crate::base::error::{Error, Result};
use crate::base::files::refuse_placeholder;
use crate::device::Part;
use crate::draft::calibration::{Calibration, StoredCalibration};
use crate::weights::encoding::Encoding;

pub const FILE: &str = crate::hub::heads::COMPACT_FILE;
/// Version 2 added heads that are narrower than their model, and version 3 `skip` and `view_only`.
pub const VERSION: u32 = 3;
const CARD_KEY: &str = "dssd";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Card {
    pub version: u32,
    pub base_model: String,
    pub fingerprint: String,
    pub heads: Vec<HeadCard>,
    pub data: DataCard,
    pub calibration: StoredCalibration,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HeadCard {
    pub depth: usize,
    /// How wide its state is, if that is less than the model's hidden size.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub width: Option<usize>,
    /// The width of each gated block.
    pub blocks: Vec<usize>,
    /// Its view, scaled in each dimension, is added to its prediction.
    #[serde(default)]
    pub skip: bool,
    /// It reads neither the token's embedding nor the position before.
    #[serde(default)]
    pub view_only: bool,
    /// How often its best guess is the full model's, on held-out tokens.
    pub agreement: f32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DataCard {
    pub source: String,
    pub training_tokens: usize,
    pub held_out_tokens: usize,
}

impl Card {
    pub fn record_calibration(&mut self, calibration: &Calibration, agreements: &[f32]) {
        self.calibration = calibration.to_stored();
        self.heads
            .iter_mut()
            .zip(agreements)
            .for_each(|(head, &agreement)| head.agreement = agreement);
    }
}

/// A row-major matrix in 8 bits, with one scale a row.
pub struct Quantised {
    pub weights: Vec<i8>,
    pub scales: Vec<f32>,
}

impl Quantised {
    pub fn new<Row: AsRef<[f32]>>(rows: impl Iterator<Item = Row>) -> Self {
        let (mut weights, mut scales) = (Vec::new(), Vec::new());
        for row in rows {
            let largest =
                row.as_ref().iter().fold(f32::MIN_POSITIVE, |max, value| max.max(value.abs()));
            weights
                .extend(row.as_ref().iter().map(|value| (value / largest * 127.0).round() as i8));
            scales.push(largest / 127.0);
        }
        Self { weights, scales }
    }

    pub fn part(&self) -> Part<'_> {
        let (bytes, outputs) = (bytemuck::cast_slice(&self.weights), self.scales.len());
        Part {
            scales: &self.scales,
            ..Part::new(bytes, Encoding::I8, outputs, bytes.len() / outputs)
        }
    }
}

pub struct CompactFile<'a> {
    pub card: Card,
    path: PathBuf,
    tensors: SafeTensors<'a>,
}

impl<'a> CompactFile<'a> {
    /// `path` only names the bytes in errors.
    pub fn parse(bytes: &'a [u8], path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        refuse_placeholder(path, bytes)?;
        let damaged = |error: &dyn std::fmt::Display| damaged(path, error);
        let (_, header) = SafeTensors::read_metadata(bytes).map_err(|error| damaged(&error))?;
        let card = header.metadata().as_ref().and_then(|metadata| metadata.get(CARD_KEY));
        let card = card.ok_or_else(|| damaged(&"it has no card"))?;
        let Versioned { version } = serde_json::from_str(card).map_err(|error| damaged(&error))?;
        if version > VERSION {
            let problem =
                format!("these heads are in format {version}, newer than {VERSION}. Update dssd.");
            return Err(Error::file(path, problem));
        }
        Ok(Self {
            card: serde_json::from_str(card).map_err(|error| damaged(&error))?,
            path: path.to_owned(),
            tensors: SafeTensors::deserialize(bytes).map_err(|error| damaged(&error))?,
        })
    }

    /// The same tensors under another card.
    pub fn with_card(&self, card: &Card) -> Result<Vec<u8>> {
        serialise(self.tensors.tensors(), card)
    }

    pub fn has_same_weights(&self, other: &Self) -> bool {
        let is_shared = |(name, tensor): (&str, TensorView)| {
            other.tensors.tensor(name).is_ok_and(|own| own == tensor)
        };
        self.tensors.len() == other.tensors.len() && self.tensors.iter().all(is_shared)
    }

    pub fn damaged(&self, problem: &str) -> Error {
        damaged(&self.path, &problem)
    }

    fn values<T: bytemuck::Pod>(
        &self,
        name: &str,
        dtype: Dtype,
        shape: &[usize],
    ) -> Result<Vec<T>> {
        match self.tensors.tensor(name) {
            Ok(tensor)
                if tensor.dtype() == dtype && tensor.shape() == shape && !shape.contains(&0) =>
            {
                Ok(bytemuck::pod_collect_to_vec(tensor.data()))
            }
            _ => {
                Err(self.damaged(&format!("the tensor `{name}` is not {dtype} of shape {shape:?}")))
            }
        }
    }

    pub fn vector(&self, name: &str, length: usize) -> Result<Vec<f32>> {
        self.values(name, Dtype::F32, &[length])
    }

    pub fn spread(&self, name: &str, length: usize) -> Result<Spread> {
        let mean = self.vector(&format!("{name}.mean"), length)?;
        Ok(Spread { mean, deviation: self.vector(&format!("{name}.deviation"), length)? })
    }

    pub fn matrix(&self, name: &str, outputs: usize, inputs: usize) -> Result<Quantised> {
        Ok(Quantised {
            weights: self.values(&format!("{name}.weight"), Dtype::I8, &[outputs, inputs])?,
            scales: self.vector(&format!("{name}.scale"), outputs)?,
        })
    }

    pub fn tokens(&self, name: &str, vocab_size: usize) -> Result<Vec<u32>> {
        let count = self.tensors.tensor(name).map_or(0, |tensor| tensor.shape().iter().product());
        let tokens: Vec<u32> = self.values(name, Dtype::U32, &[count])?;
        if tokens.iter().any(|&token| token as usize >= vocab_size) {
            return Err(self.damaged(&format!("`{name}` holds a token that the model lacks")));
        }
        Ok(tokens)
    }
}

fn damaged(path: &Path, problem: &dyn std::fmt::Display) -> Error {
    Error::file(
        path,
        format!("this is not a whole heads file: {problem}. Train or download it again."),
    )
}

#[derive(Default)]
pub struct CompactWriter {
    tensors: BTreeMap<String, (Dtype, Vec<usize>, Vec<u8>)>,
}

impl CompactWriter {
    fn add<T: bytemuck::Pod>(&mut self, name: &str, dtype: Dtype, shape: &[usize], values: &[T]) {
        self.tensors.insert(
            name.to_owned(),
            (dtype, shape.to_vec(), bytemuck::cast_slice(values).to_vec()),
        );
    }

    pub fn vector(&mut self, name: &str, values: &[f32]) {
        self.add(name, Dtype::F32, &[values.len()], values);
    }

    pub fn spread(&mut self, name: &str, spread: &Spread) {
        self.vector(&format!("{name}.mean"), &spread.mean);
        self.vector(&format!("{name}.deviation"), &spread.deviation);
    }

    pub fn tokens(&mut self, name: &str, tokens: &[u32]) {
        self.add(name, Dtype::U32, &[tokens.len()], tokens);
    }

    pub fn matrix(&mut self, name: &str, Quantised { weights, scales }: &Quantised) {
        let shape = [scales.len(), weights.len() / scales.len()];
        self.add(&format!("{name}.weight"), Dtype::I8, &shape, weights);
        self.vector(&format!("{name}.scale"), scales);
    }

    pub fn to_bytes(&self, card: &Card) -> Result<Vec<u8>> {
        let views = self.tensors.iter().map(|(name, (dtype, shape, bytes))| {
            Ok((name.clone(), TensorView::new(*dtype, shape.clone(), bytes)?))
        });
        serialise(views.collect::<candle_core::Result<_>>()?, card)
    }
}

fn serialise(tensors: Vec<(String, TensorView)>, card: &Card) -> Result<Vec<u8>> {
    let card = serde_json::to_string(card).map_err(candle_core::Error::wrap)?;
    let metadata = HashMap::from([(CARD_KEY.to_owned(), card)]);
    Ok(safetensors::serialize(tensors, Some(metadata)).map_err(candle_core::Error::from)?)
}
