//! The matrix product, one row at a time.

use std::sync::Arc;

use candle_core::Tensor;
use rayon::prelude::*;

use super::{HOST, normed, row_tensor};
use crate::base::error::Result;
use crate::base::math::Activation;
use crate::device::{Linear, Norm, Part, Slice, SliceMut, Table, Write};

/// A matrix is cut into bands of about this many weights. A band stays in the processor's cache
/// while every row passes over it, which is what makes a second row cheaper than the first.
const BAND_WEIGHTS: usize = 1 << 16;

pub struct CandleLinear {
    inputs: usize,
    /// Each is `[some outputs, inputs]`.
    bands: Vec<Tensor>,
    /// `[1, outputs]`
    biases: Option<Tensor>,
    pool: Arc<rayon::ThreadPool>,
}

impl CandleLinear {
    pub fn new(parts: &[Part], pool: &Arc<rayon::ThreadPool>) -> Result<Self> {
        let inputs = parts[0].inputs;
        let mut bands = Vec::new();
        for part in parts {
            let band = |outputs: &[usize]| {
                let mut weights = Vec::with_capacity(outputs.len() * inputs);
                for &output in outputs {
                    let scale = part.scales.get(output).copied().unwrap_or(1.0);
                    weights.extend(
                        part.held.decode(&part.row(output)?)?.iter().map(|weight| weight * scale),
                    );
                }
                Ok(Tensor::from_vec(weights, (outputs.len(), inputs), HOST)?)
            };
            let outputs: Vec<usize> = (0..part.outputs).collect();
            let chunks = outputs.par_chunks(BAND_WEIGHTS.div_ceil(inputs));
            bands.extend(pool.install(|| chunks.map(band).collect::<Result<Vec<_>>>())?);
        }
        let biases: Vec<f32> = parts.iter().flat_map(Part::biases_in_order).collect();
        let biases = (!biases.is_empty()).then(|| row_tensor(&biases)).transpose()?;
        Ok(Self { inputs, bands, biases, pool: Arc::clone(pool) })
    }
}

fn activated(values: &Tensor, activation: Activation) -> candle_core::Result<Tensor> {
    match activation {
        Activation::Silu => values.silu(),
        Activation::Gelu => values.gelu(),
        Activation::Sigmoid => candle_nn::ops::sigmoid(values),
    }
}

impl Linear for CandleLinear {
    fn apply(
        &self,
        rows: Slice,
        norm: Option<Norm>,
        write: Write,
        results: SliceMut,
    ) -> Result<()> {
        let prepare = |row: &[f32]| match norm {
            Some(Norm { weight, eps }) => normed(&row_tensor(row)?, weight, eps),
            None => row_tensor(row),
        };
        let rows = rows.host().chunks_exact(self.inputs).map(prepare);
        let rows = rows.collect::<candle_core::Result<Vec<_>>>()?;
        let multiply = |band: &Tensor| rows.iter().map(|row| row.matmul(&band.t()?)).collect();
        let by_band: Vec<Vec<Tensor>> = self
            .pool
            .install(|| self.bands.par_iter().map(multiply).collect::<candle_core::Result<_>>())?;

        let width = results.len() / rows.len();
        for (row, results) in results.host().chunks_exact_mut(width).enumerate() {
            let mut sums =
                Tensor::cat(&by_band.iter().map(|band| &band[row]).collect::<Vec<_>>(), 1)?;
            if let Some(biases) = &self.biases {
                sums = (sums + biases)?;
            }
            let written = match write {
                Write::Replace => sums,
                Write::Add => (row_tensor(results)? + sums)?,
                Write::Gated(activation) => {
                    (activated(&sums.narrow(1, 0, width)?, activation)?
                        * sums.narrow(1, width, width)?)?
                }
                Write::Gate(activation) => (activated(&sums, activation)? * row_tensor(results)?)?,
            };
            results.copy_from_slice(&written.flatten_all()?.to_vec1()?);
        }
        Ok(())
    }
}

impl Table for CandleLinear {
    fn row(&self, output: usize) -> Vec<f32> {
        let per_band = BAND_WEIGHTS.div_ceil(self.inputs);
        let row =
            self.bands[output / per_band].get(output % per_band).and_then(|row| row.to_vec1());
        row.expect("a band is f32, and has this row")
    }
}
