//! Ridge regression, in closed form.

use candle_core::{DType, IndexOp, Result, Tensor};

/// The `[inputs, outputs]` matrix `W` with the least `|X W - Y|² + penalty |W|²`.
pub fn fit(x: &Tensor, y: &Tensor, penalty: f64) -> Result<Tensor> {
    let (samples, inputs) = x.dims2()?;
    let penalised = |gram: Tensor| {
        let identity = Tensor::eye(gram.dim(0)?, DType::F32, gram.device())?;
        gram + (identity * penalty)?
    };
    // The two forms give the same matrix, and each inverts a square of one of these sizes.
    if samples < inputs {
        let inverse = invert(&penalised(x.matmul(&x.t()?)?)?)?;
        x.t()?.matmul(&inverse.matmul(y)?)
    } else {
        let inverse = invert(&penalised(x.t()?.matmul(x)?)?)?;
        inverse.matmul(&x.t()?.matmul(y)?)
    }
}

/// Inverts a symmetric, positive definite matrix `[[A, B], [Bᵀ, D]]` by halves, through the Schur
/// complement `D - Bᵀ A⁻¹ B`. All of the work is then in matrix products.
fn invert(matrix: &Tensor) -> Result<Tensor> {
    let size = matrix.dim(0)?;
    if size == 1 {
        return matrix.recip();
    }
    let (first, second) = (0..size / 2, size / 2..size);
    let block = |rows, columns| matrix.i((rows, columns))?.contiguous();
    let a_inverse = invert(&block(first.clone(), first.clone())?)?;
    let b = block(first, second.clone())?;
    let solved = a_inverse.matmul(&b)?;
    let lower_right = invert(&(block(second.clone(), second)? - b.t()?.matmul(&solved)?)?)?;
    let upper_right = solved.matmul(&lower_right)?.neg()?;
    let upper_left = (a_inverse - upper_right.matmul(&solved.t()?)?)?;
    let lower = Tensor::cat(&[&upper_right.t()?.contiguous()?, &lower_right], 1)?;
    Tensor::cat(&[Tensor::cat(&[upper_left, upper_right], 1)?, lower], 0)
}

#[test]
fn the_fit_has_no_slope_left_in_either_form() -> Result<()> {
    let mut random = fastrand::Rng::with_seed(0);
    let mut matrix = |rows: usize, columns: usize| {
        // The offset makes the columns correlate, as a model's states do.
        let values = (0..rows * columns).map(|_| random.f32() - 0.3).collect();
        Tensor::from_vec(values, (rows, columns), &candle_core::Device::Cpu)
    };
    for (samples, inputs) in [(1, 5), (19, 37), (90, 37)] {
        let (x, y) = (matrix(samples, inputs)?, matrix(samples, 3)?);
        let weights = fit(&x, &y, 2.0)?;
        let slope = (x.t()?.matmul(&(x.matmul(&weights)? - y)?)? + (weights * 2.0)?)?;
        let steepest: f32 = slope.abs()?.max_all()?.to_scalar()?;
        assert!(steepest < 1e-3, "{samples} samples: {steepest}");
    }
    Ok(())
}
