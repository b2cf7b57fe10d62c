use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use candle_core::DType;
use half::{bf16, f16};
use proptest::prelude::*;

use super::pool::Pool;
use super::{Isa, Matrix, Processor, Write, math};
use crate::testing::{assert_close, seeded};

/// Weights that every type holds exactly.
fn matrix(kind: usize, weights: &[i8], outputs: usize, processor: &Processor) -> Matrix {
    let values = weights.iter().map(|&weight| f32::from(weight) / 128.0);
    let (dtype, bytes): (_, Vec<u8>) = match kind {
        0 => (DType::BF16, values.flat_map(|value| bf16::from_f32(value).to_le_bytes()).collect()),
        1 => (DType::F16, values.flat_map(|value| f16::from_f32(value).to_le_bytes()).collect()),
        2 => (DType::F32, values.flat_map(f32::to_le_bytes).collect()),
        _ => return Matrix::from_i8(processor, weights, &vec![1.0 / 128.0; outputs]).unwrap(),
    };
    let mut matrix = Matrix::zeroed(dtype, outputs, weights.len() / outputs).unwrap();
    let (first, second) = bytes.split_at(outputs / 3 * (bytes.len() / outputs));
    matrix.fill(processor, 0, first);
    matrix.fill(processor, outputs / 3, second);
    matrix
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn products_match_a_naive_loop_on_odd_shapes(kind in 0..4usize, outputs in 1..70usize, inputs in 1..40usize, count in 1..70usize, seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        let weights: Vec<i8> = (0..outputs * inputs).map(|_| random.i8(..)).collect();
        let rows: Vec<f32> = (0..count * inputs).map(|_| random.f32() - 0.5).collect();
        let dot = |row: &[f32], weights: &[i8]| row.iter().zip(weights).map(|(x, &w)| x * f32::from(w) / 128.0).sum();
        let naive: Vec<f32> = rows.chunks(inputs).flat_map(|row| weights.chunks(inputs).map(move |weights| dot(row, weights))).collect();

        for isa in Isa::available() {
            let processor = Processor { isa, ..Processor::new(1).unwrap() };
            let matrix = matrix(kind, &weights, outputs, &processor);
            let last: Vec<f32> = weights[(outputs - 1) * inputs..].iter().map(|&w| f32::from(w) / 128.0).collect();
            prop_assert_eq!(matrix.row(outputs - 1), last);

            let mut results = vec![1.0; count * outputs];
            matrix.apply(&processor, &rows, Write::Add, &mut results);
            assert_close(&results, &naive.iter().map(|sum| sum + 1.0).collect::<Vec<_>>(), 1e-4);
            matrix.apply(&processor, &rows, Write::Replace, &mut results);
            assert_close(&results, &naive, 1e-4);
            let mut alone = vec![0.0; outputs];
            matrix.apply(&processor, &rows[(count - 1) * inputs..], Write::Replace, &mut alone);
            prop_assert_eq!(&alone[..], &results[(count - 1) * outputs..]);

            if outputs % 2 == 0 {
                let gate = |row: &[f32], at: usize| row[at] / (1.0 + (-row[at]).exp()) * row[outputs / 2 + at];
                let gated: Vec<f32> = naive.chunks(outputs).flat_map(|row| (0..outputs / 2).map(move |at| gate(row, at))).collect();
                matrix.apply(&processor, &rows, Write::Gated, &mut results);
                assert_close(&results[..gated.len()], &gated, 1e-4);
            }
        }
    }
}

#[test]
fn every_finite_f16_is_widened_exactly() {
    let halves: Vec<f16> =
        (0..=u16::MAX).map(f16::from_bits).filter(|half| half.is_finite()).collect();
    for isa in Isa::available() {
        let processor = Processor { isa, ..Processor::new(1).unwrap() };
        let mut matrix = Matrix::zeroed(DType::F16, halves.len(), 1).unwrap();
        matrix.fill(&processor, 0, bytemuck::cast_slice(&halves));
        let mut widened = vec![0.0; halves.len()];
        matrix.apply(&processor, &[1.0], Write::Replace, &mut widened);
        assert!(widened.into_iter().eq(halves.iter().map(|half| half.to_f32())), "{isa:?}");
    }
}

#[test]
fn exp_is_accurate_and_tame_at_the_extremes() {
    for step in -6000..8800 {
        let x = step as f32 / 100.0;
        assert!((f64::from(math::exp(x)) / f64::from(x).exp() - 1.0).abs() < 3e-7, "{x}");
    }
    assert_eq!(
        [math::exp(-1e9), math::exp(f32::NEG_INFINITY), math::sigmoid(1e9)],
        [0.0, 0.0, 1.0]
    );
    assert!(math::exp(f32::NAN).is_nan() && math::sigmoid(-1e9) < 1e-30);
}

#[test]
fn pool_runs_each_task_once() {
    let pool = Pool::new(4).unwrap();
    for tasks in (0..40).cycle().take(2000) {
        let counts: Vec<AtomicUsize> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
        pool.run(tasks, &|task| _ = counts[task].fetch_add(1, SeqCst));
        assert!(counts.iter().all(|count| count.load(SeqCst) == 1));
    }
}

#[test]
fn others_take_over_a_stalled_threads_share() {
    let (pool, finished) = (Pool::new(2).unwrap(), AtomicUsize::new(0));
    let give_up = std::time::Instant::now() + std::time::Duration::from_secs(60);
    pool.run(100, &|task| {
        // Task 0 starts a share of 50, and does not end until every other task has.
        while task == 0 && finished.load(SeqCst) < 99 {
            assert!(std::time::Instant::now() < give_up);
            std::thread::yield_now();
        }
        finished.fetch_add(1, SeqCst);
    });
    assert_eq!(finished.into_inner(), 100);
}

#[test]
#[should_panic(expected = "a pool task panicked")]
fn a_bug_in_a_task_reaches_the_caller() {
    Pool::new(2).unwrap().run(8, &|task| assert_ne!(task, 7));
}
