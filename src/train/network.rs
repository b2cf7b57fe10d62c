//! A compact head in trainable form. `draft::compact` runs the same network in 8 bits.

use candle_core::backprop::GradStore;
use candle_core::{D, Device, Result, Tensor, Var};
use candle_nn::{Linear, Module};

use crate::draft::compact::EXTRAS;
use crate::draft::compact::file::{CompactWriter, HeadCard, Quantised};

/// Matrices are `[inputs, outputs]`, so that candle transposes no gradient.
pub struct Network {
    fuse: Var,
    /// `gate`, `up` and `down`.
    blocks: Vec<[Var; 3]>,
    widen: Option<Var>,
    skip: Option<Var>,
    extras: Var,
    extra_biases: Var,
}

pub struct Pass {
    input: Tensor,
    /// A variable of its own, so that backpropagation stops here and not at the constant input.
    fused: Var,
    /// `[batch, hidden]`
    pub prediction: Tensor,
    /// `[batch, EXTRAS]`
    pub extras: Tensor,
}

impl Network {
    pub fn new(
        hidden: usize,
        input_count: usize,
        card: &HeadCard,
        random: &mut fastrand::Rng,
    ) -> Result<Self> {
        // `gain` is about the deviation of an output, for inputs of deviation 1.
        let mut matrix = |inputs: usize, outputs: usize, gain: f32| {
            let bound = gain * (3.0 / inputs as f32).sqrt();
            let values = (0..inputs * outputs).map(|_| (2.0 * random.f32() - 1.0) * bound);
            Var::from_vec(values.collect(), (inputs, outputs), &Device::Cpu)
        };
        let width = card.width.unwrap_or(hidden);
        let fuse = matrix(input_count * hidden, width, 0.1)?;
        let block = |&inner| {
            Ok([matrix(width, inner, 0.7)?, matrix(width, inner, 0.7)?, matrix(inner, width, 0.1)?])
        };
        Ok(Self {
            fuse,
            blocks: card.blocks.iter().map(block).collect::<Result<_>>()?,
            widen: card.width.map(|_| matrix(width, hidden, 1.0)).transpose()?,
            skip: None,
            extras: matrix(EXTRAS, hidden, 0.001)?,
            // Biases move slowly, so the cues start out mildly in favour of copying.
            extra_biases: Var::new(&[0.5f32, 0.0, 1.5, 0.0], &Device::Cpu)?,
        })
    }

    /// Adds the last of its inputs, times these scales, to its prediction.
    pub fn with_skip(self, scales: &[f32]) -> Result<Self> {
        Ok(Self { skip: Some(Var::new(scales, &Device::Cpu)?), ..self })
    }

    pub fn variables(&self) -> impl Iterator<Item = &Var> {
        [&self.fuse, &self.extras, &self.extra_biases]
            .into_iter()
            .chain(self.blocks.iter().flatten())
            .chain(&self.widen)
            .chain(&self.skip)
    }

    pub fn forward(&self, input: Tensor) -> Result<Pass> {
        let fused = Var::from_tensor(&input.matmul(&self.fuse.as_detached_tensor())?)?;
        let mut state = fused.as_tensor().clone();
        for [gate, up, down] in &self.blocks {
            // Spelled out, because candle's fused norm passes no gradient.
            let inverse_rms = (state.sqr()?.mean_keepdim(D::Minus1)? + 1e-6)?.sqrt()?.recip()?;
            let normed = state.broadcast_mul(&inverse_rms)?;
            let gated = (normed.matmul(gate)?.silu()? * normed.matmul(up)?)?;
            state = (state + gated.matmul(down)?)?;
        }
        if let Some(widen) = &self.widen {
            state = state.matmul(widen)?;
        }
        if let Some(skip) = &self.skip {
            let hidden = skip.elem_count();
            let view = input.narrow(1, input.dim(1)? - hidden, hidden)?;
            state = (state + view.broadcast_mul(skip)?)?;
        }
        let readout = Linear::new(
            self.extras.as_tensor().clone(),
            Some(self.extra_biases.as_tensor().clone()),
        );
        Ok(Pass { input, fused, extras: readout.forward(&state)?, prediction: state })
    }

    /// Takes the loss's gradients at the two outputs back to every variable.
    pub fn backward(
        &self,
        pass: &Pass,
        at_prediction: &Tensor,
        at_extras: &Tensor,
    ) -> Result<GradStore> {
        let surrogate = (&pass.prediction * at_prediction)?.sum_all()?
            + (&pass.extras * at_extras)?.sum_all()?;
        let mut gradients = surrogate?.backward()?;
        if let Some(at_fused) = gradients.remove(&pass.fused) {
            gradients.insert(&self.fuse, pass.input.t()?.matmul(&at_fused)?);
        }
        Ok(gradients)
    }

    pub fn export(&self, head: usize, file: &mut CompactWriter) -> Result<()> {
        let mut matrix = |name: &str, parts: &[&Tensor]| -> Result<()> {
            let rows = Tensor::cat(parts, 1)?.t()?.to_vec2::<f32>()?;
            file.matrix(&format!("{head}.{name}"), &Quantised::new(rows.iter()));
            Ok(())
        };
        matrix("fuse", &[&self.fuse])?;
        for (block, [gate, up, down]) in self.blocks.iter().enumerate() {
            matrix(&format!("blocks.{block}.gate_up"), &[gate, up])?;
            matrix(&format!("blocks.{block}.down"), &[down])?;
        }
        if let Some(widen) = &self.widen {
            matrix("widen", &[widen])?;
        }
        if let Some(skip) = &self.skip {
            file.vector(&format!("{head}.skip"), &skip.to_vec1()?);
        }
        file.vector(&format!("{head}.extras.weight"), &self.extras.flatten_all()?.to_vec1()?);
        file.vector(&format!("{head}.extras.bias"), &self.extra_biases.to_vec1()?);
        Ok(())
    }
}
