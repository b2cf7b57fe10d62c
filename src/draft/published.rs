//! The paper's heads: an RMS norm and a whole vocabulary matrix each.

use std::path::Path;

use candle_core::DType;
use half::{bf16, f16};

use super::{Guess, Probe, best_of, uncertainty};
use crate::backend::cpu::math::rms_norm;
use crate::backend::cpu::{Matrix, Processor, Write};
use crate::error::{Result, refuse};
use crate::format::calibration::Metric;
use crate::format::compact::Quantised;
use crate::format::config::Config;
use crate::format::published::StateDict;

pub struct PublishedHeads {
    processor: Processor,
    heads: Vec<(Vec<f32>, Matrix)>,
    /// The token of each output.
    tokens: Vec<u32>,
    logits: Vec<f32>,
}

impl PublishedHeads {
    pub fn load(
        folder: &Path,
        count: usize,
        config: &Config,
        processor: &Processor,
    ) -> Result<Self> {
        let Config { hidden_size, vocab_size, .. } = *config;
        let state = StateDict::open(folder)?;
        let load_head = |head| {
            let norm = state.tensor(&format!("{head}.norm.weight"), &[hidden_size])?;
            let linear =
                state.tensor(&format!("{head}.linear.weight"), &[vocab_size, hidden_size])?;
            let mut matrix = Matrix::zeroed(linear.dtype(), vocab_size, hidden_size)?;
            // A slice at a time, so that a gigabyte head is never in memory three times.
            for first in (0..vocab_size).step_by(4096) {
                let rows = linear.narrow(0, first, 4096.min(vocab_size - first))?.flatten_all()?;
                let bytes: Vec<u8> = match rows.dtype() {
                    DType::BF16 => bytemuck::pod_collect_to_vec(&rows.to_vec1::<bf16>()?),
                    DType::F16 => bytemuck::pod_collect_to_vec(&rows.to_vec1::<f16>()?),
                    _ => bytemuck::pod_collect_to_vec(&rows.to_vec1::<f32>()?),
                };
                matrix.fill(processor, first, &bytes);
            }
            Ok((norm.to_dtype(DType::F32)?.to_vec1()?, matrix))
        };
        let heads = (0..count).map(load_head).collect::<Result<_>>()?;
        Ok(Self {
            processor: processor.clone(),
            heads,
            tokens: (0..vocab_size as u32).collect(),
            logits: vec![0.0; vocab_size],
        })
    }

    /// Keeps only these tokens' outputs, in 8 bits, which makes a probe many times cheaper.
    pub fn restrict(&mut self, tokens: &[u32]) -> Result<()> {
        if tokens.iter().any(|&token| self.tokens.get(token as usize) != Some(&token)) {
            refuse!(
                "these heads do not have the shortlist's tokens. Calibrate the original heads again."
            );
        }
        for (_, linear) in &mut self.heads {
            let rows = Quantised::new(tokens.iter().map(|&token| linear.row(token as usize)));
            *linear = Matrix::from_i8(&self.processor, &rows.weights, &rows.scales)?;
        }
        self.tokens = tokens.to_vec();
        self.logits.resize(tokens.len(), 0.0);
        Ok(())
    }

    pub fn probe(&mut self, head: usize, probe: &Probe, metric: Metric) -> Option<Guess> {
        let (norm, linear) = &self.heads[head];
        let mut normed = probe.hidden.to_vec();
        rms_norm(&mut normed, norm, probe.model.config().norm_eps);
        linear.apply(&self.processor, &normed, Write::Replace, &mut self.logits);
        // Published thresholds were calibrated without noise.
        let uncertainty = uncertainty(metric, &self.logits, &self.processor);
        probe.sampler.perturb(self.tokens.iter().copied(), &mut self.logits, probe.context.len());
        let (best, probability) = best_of(&mut self.logits, linear.outputs(), &self.processor)?;
        Some(Guess { token: self.tokens[best], probability, uncertainty })
    }
}
