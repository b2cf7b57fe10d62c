//! Heads that are an RMS norm and a vocabulary matrix: the paper's, or the model's own output head.

pub mod exits;
pub mod published;
pub mod shortlist;

use std::path::Path;
use std::sync::Arc;

use candle_core::{CpuStorage, DType, Storage};

use self::published::StateDict;
use self::shortlist::{AutomaticShortlist, COMMON_TOKENS};
use super::compact::file::Quantised;
use super::heads::HeadNetworks;
use super::{ProbeInput, Scores};
use crate::base::error::{Result, refuse};
use crate::base::math::rms_norm;
use crate::device::{Buffer, Part, Table, Write};
use crate::model::Model;
use crate::weights::config::Config;
use crate::weights::encoding::Encoding;
use crate::weights::precision::{Precision, Role};

pub struct LinearHeads {
    readouts: Vec<Readout>,
    /// One for each head, or none where the heads have few outputs already.
    shortlists: Vec<AutomaticShortlist>,
    /// The token of each output.
    tokens: Vec<u32>,
    is_restricted: bool,
    hidden_size: usize,
    state: Buffer,
    logits: Buffer,
}

struct Readout {
    norm: Vec<f32>,
    linear: Arc<dyn Table>,
}

/// A head is only ever a guess, so 16 bits are the most that it is held in.
pub fn held_encoding(stored: Encoding, config: &Config, precision: Precision) -> Encoding {
    let narrowed = if stored == Encoding::F32 { Encoding::Bf16 } else { stored };
    precision.encoding(narrowed, config.hidden_size, Role::Guessing)
}

impl LinearHeads {
    fn new(readouts: Vec<Readout>, shortlist: Option<&[u32]>, model: &Model) -> Result<Self> {
        let Config { hidden_size, vocab_size, .. } = *model.config();
        let tokens = shortlist.map_or_else(|| (0..vocab_size as u32).collect(), <[u32]>::to_vec);
        let is_large = tokens.len() > 2 * COMMON_TOKENS;
        let shortlists = readouts.iter().filter(|_| is_large).map(|readout| {
            AutomaticShortlist::new(&*readout.linear, COMMON_TOKENS, &**model.device())
        });
        Ok(Self {
            shortlists: shortlists.collect::<Result<_>>()?,
            readouts,
            is_restricted: shortlist.is_some(),
            hidden_size,
            state: model.device().zeros(hidden_size)?,
            logits: model.device().zeros(tokens.len())?,
            tokens,
        })
    }

    /// The model's final norm and output matrix, which LayerSkip trains every layer to suit.
    pub fn own(count: usize, model: &Model) -> Result<Self> {
        let (norm, lm_head) = model.output_head();
        let readout = |_| Readout { norm: norm.to_vec(), linear: Arc::clone(lm_head) };
        Self::new((0..count).map(readout).collect(), None, model)
    }

    pub fn published(
        folder: &Path,
        count: usize,
        model: &Model,
        precision: Precision,
    ) -> Result<Self> {
        let Config { hidden_size, vocab_size, .. } = *model.config();
        let state = StateDict::open(folder)?;
        let readout = |head| {
            let norm = state.tensor(&format!("{head}.norm.weight"), &[hidden_size])?;
            let weights = state
                .tensor(&format!("{head}.linear.weight"), &[vocab_size, hidden_size])?
                .contiguous()?;
            // Read in place, so that a gigabyte head is never in memory three times.
            let (storage, layout) = weights.storage_and_layout();
            let (stored, bytes): (_, &[u8]) = match &*storage {
                Storage::Cpu(CpuStorage::BF16(values)) => {
                    (Encoding::Bf16, bytemuck::cast_slice(values))
                }
                Storage::Cpu(CpuStorage::F16(values)) => {
                    (Encoding::F16, bytemuck::cast_slice(values))
                }
                Storage::Cpu(CpuStorage::F32(values)) => {
                    (Encoding::F32, bytemuck::cast_slice(values))
                }
                _ => unreachable!("a state dict gives floats in RAM"),
            };
            let part = Part::new(
                &bytes[stored.bytes(layout.start_offset())..],
                stored,
                vocab_size,
                hidden_size,
            );
            let held = held_encoding(stored, model.config(), precision);
            Ok(Readout {
                norm: norm.to_dtype(DType::F32)?.to_vec1()?,
                linear: model.device().table(Part { held, ..part })?,
            })
        };
        Self::new((0..count).map(readout).collect::<Result<_>>()?, None, model)
    }
}

impl HeadNetworks for LinearHeads {
    fn score(&mut self, head: usize, seen: &ProbeInput) -> Result<Option<Scores<'_>>> {
        let Readout { norm, linear } = &self.readouts[head];
        let mut normed = seen.state.to_vec();
        rms_norm(&mut normed, norm, seen.model.config().norm_eps);
        if let Some(shortlist) = self.shortlists.get_mut(head).filter(|_| seen.may_shortlist) {
            return shortlist.score(&normed, seen.context, &**linear).map(Some);
        }
        self.state.all_mut().copy_from(normed[..].into())?;
        linear.apply(self.state.all(), None, Write::Replace, self.logits.all_mut())?;
        let logits = self.logits.all().read()?.into_owned();
        Ok(Some(Scores::new(self.tokens.as_slice(), logits)))
    }

    /// Whole matrices are taken for 16 bits, and shortlists are 8.
    fn probe_bytes(&self, _: usize) -> u64 {
        let per_input = match (self.shortlists.is_empty(), self.is_restricted) {
            (false, _) => COMMON_TOKENS,
            (true, true) => self.tokens.len(),
            (true, false) => 2 * self.tokens.len(),
        };
        (per_input * self.hidden_size) as u64
    }

    fn have_automatic_shortlist(&self) -> bool {
        !self.shortlists.is_empty()
    }

    fn read_whole_vocabulary(&self) -> bool {
        !self.is_restricted
    }

    /// The rows that are kept are held in 8 bits.
    fn restricted(&self, tokens: &[u32], model: &Model) -> Result<Option<Box<dyn HeadNetworks>>> {
        if self.is_restricted {
            return Ok(None);
        }
        if tokens.iter().any(|&token| token as usize >= self.tokens.len()) {
            refuse!(
                "these heads do not have the shortlist's tokens. Calibrate the original heads again."
            );
        }
        let restrict = |Readout { norm, linear }: &Readout| {
            let rows = Quantised::new(tokens.iter().map(|&token| linear.row(token as usize)));
            Ok(Readout { norm: norm.clone(), linear: model.device().table(rows.part())? })
        };
        let readouts = self.readouts.iter().map(restrict).collect::<Result<_>>()?;
        Ok(Some(Box::new(Self::new(readouts, Some(tokens), model)?)))
    }
}
