//! Heads that are an RMS norm and a vocabulary matrix: the paper's, or the model's own output head.

pub mod exits;
pub mod published;

use std::path::Path;

use candle_core::DType;
use half::{bf16, f16};

use super::Scores;
use crate::base::error::{Result, refuse};
use crate::base::math::rms_norm;
use crate::device::blueprint::Precision;
use crate::device::cpu::{Matrix, Processor, Write};
use crate::draft::compact::file::Quantised;
use crate::draft::linear::published::StateDict;
use crate::model::Model;
use crate::weights::config::Config;
use crate::weights::encoding::Encoding;

pub struct LinearHeads {
    pub(super) readouts: Vec<Readout>,
    /// The token of each output.
    pub(super) tokens: Vec<u32>,
}

pub(super) enum Readout {
    /// The model's final norm and output matrix, which LayerSkip trains every layer to suit.
    Own,
    Matrix {
        norm: Vec<f32>,
        linear: Matrix,
    },
}

impl LinearHeads {
    pub fn own(count: usize, config: &Config) -> Self {
        let readouts = (0..count).map(|_| Readout::Own).collect();
        Self { readouts, tokens: (0..config.vocab_size as u32).collect() }
    }

    pub fn published(
        folder: &Path,
        count: usize,
        config: &Config,
        precision: Precision,
        processor: &Processor,
    ) -> Result<Self> {
        let Config { hidden_size, vocab_size, .. } = *config;
        let state = StateDict::open(folder)?;
        let load_head = |head| {
            let norm = state.tensor(&format!("{head}.norm.weight"), &[hidden_size])?;
            let weights =
                state.tensor(&format!("{head}.linear.weight"), &[vocab_size, hidden_size])?;
            let stored = Encoding::of_floats(weights.dtype());
            let own = precision.encoding(stored, hidden_size);
            let mut linear = Matrix::zeroed(own, vocab_size, hidden_size)?;
            // A slice at a time, so that a gigabyte head is never in memory three times.
            for first in (0..vocab_size).step_by(4096) {
                let outputs = first..vocab_size.min(first + 4096);
                let rows = weights.narrow(0, first, outputs.len())?.flatten_all()?;
                let bytes: Vec<u8> = match rows.dtype() {
                    DType::BF16 => bytemuck::pod_collect_to_vec(&rows.to_vec1::<bf16>()?),
                    DType::F16 => bytemuck::pod_collect_to_vec(&rows.to_vec1::<f16>()?),
                    _ => bytemuck::pod_collect_to_vec(&rows.to_vec1::<f32>()?),
                };
                let length = stored.bytes(hidden_size);
                linear.fill(processor, outputs, [stored, own], |output| {
                    &bytes[output * length..][..length]
                })?;
            }
            Ok(Readout::Matrix { norm: norm.to_dtype(DType::F32)?.to_vec1()?, linear })
        };
        let readouts = (0..count).map(load_head).collect::<Result<_>>()?;
        Ok(Self { readouts, ..Self::own(0, config) })
    }

    /// Keeps only these tokens' outputs, in 8 bits, which makes a probe many times cheaper.
    pub fn restrict(&mut self, tokens: &[u32], model: &Model, processor: &Processor) -> Result<()> {
        if tokens.iter().any(|&token| self.tokens.get(token as usize) != Some(&token)) {
            refuse!(
                "these heads do not have the shortlist's tokens. Calibrate the original heads again."
            );
        }
        for readout in &mut self.readouts {
            let (norm, rows) = match readout {
                Readout::Own => {
                    let rows = tokens.iter().map(|&token| model.backend().output_direction(token));
                    (vec![1.0; model.config().hidden_size], Quantised::new(rows))
                }
                Readout::Matrix { norm, linear } => (
                    norm.clone(),
                    Quantised::new(tokens.iter().map(|&token| linear.row(token as usize))),
                ),
            };
            *readout = Readout::Matrix {
                norm,
                linear: Matrix::from_i8(processor, &rows.weights, &rows.scales)?,
            };
        }
        self.tokens = tokens.to_vec();
        Ok(())
    }

    pub fn score(
        &self,
        head: usize,
        state: &[f32],
        model: &Model,
        processor: &Processor,
    ) -> Scores<'_> {
        let logits = match &self.readouts[head] {
            Readout::Own => model.backend().logits_of(state),
            Readout::Matrix { norm, linear } => {
                let (mut normed, mut logits) = (state.to_vec(), vec![0.0; linear.outputs()]);
                rms_norm(&mut normed, norm, model.config().norm_eps);
                linear.apply(processor, &normed, Write::Replace, &mut logits);
                logits
            }
        };
        Scores { tokens: self.tokens.as_slice().into(), logits }
    }
}
