use half::{bf16, f16};
use proptest::prelude::*;

use crate::base::isa::Isa;
use crate::base::math;
use crate::device::Processor;
use crate::device::panels::{Arena, Layout, Matrix, Window};
use crate::device::{Part, Write, cuda};
use crate::testing::{assert_close, fixture, seeded};
use crate::weights::checkpoint::Headers;
use crate::weights::encoding::Encoding;

impl Matrix {
    fn apply_alone(&self, processor: &Processor, rows: &[f32], write: Write, results: &mut [f32]) {
        let window = Window::side_by_side([self.outputs()].into_iter(), write).next().unwrap();
        self.apply(
            processor,
            rows,
            window,
            &mut results[..rows.len() / self.inputs() * window.width()],
        );
    }
}

/// Weights that every type holds exactly.
fn matrix(kind: usize, weights: &[i8], outputs: usize, processor: &Processor) -> Matrix {
    let values = weights.iter().map(|&weight| f32::from(weight) / 128.0);
    let (dtype, bytes): (_, Vec<u8>) = match kind {
        0 => {
            (Encoding::Bf16, values.flat_map(|value| bf16::from_f32(value).to_le_bytes()).collect())
        }
        1 => (Encoding::F16, values.flat_map(|value| f16::from_f32(value).to_le_bytes()).collect()),
        2 => (Encoding::F32, values.flat_map(f32::to_le_bytes).collect()),
        _ => {
            let part = Part::new(
                bytemuck::cast_slice(weights),
                Encoding::I8,
                outputs,
                weights.len() / outputs,
            );
            let part = Part { scales: &vec![1.0 / 128.0; outputs], ..part };
            return Matrix::pack(&[part], Layout::of(Encoding::I8), &Arena::default(), processor)
                .unwrap();
        }
    };
    packed(dtype, &bytes, [outputs, weights.len() / outputs], processor)
}

/// In two parts, as a stack of tensors is.
fn packed(
    encoding: Encoding,
    bytes: &[u8],
    [outputs, inputs]: [usize; 2],
    processor: &Processor,
) -> Matrix {
    let (first, rest) = bytes.split_at(outputs / 3 * encoding.bytes(inputs));
    let parts = [
        Part::new(first, encoding, outputs / 3, inputs),
        Part::new(rest, encoding, outputs - outputs / 3, inputs),
    ];
    Matrix::pack(&parts, Layout::of(encoding), &Arena::default(), processor).unwrap()
}

#[test]
#[should_panic(expected = "288 inputs are not whole blocks")]
fn a_matrix_of_part_blocks_cannot_be_made() {
    packed(Encoding::Q4K, &[0; 3 * 144], [3, 288], &Processor::new(1).unwrap());
}

#[test]
fn types_that_a_gpu_widens_keep_their_values() {
    for encoding in [Encoding::Q3K, Encoding::Iq4Nl, Encoding::Iq4Xs] {
        let (bytes, values) = block_sample(encoding);
        let (parts, layout) = ([Part::new(&bytes, encoding, 3, 512)], cuda::layout_of(encoding));
        let matrix =
            Matrix::pack(&parts, layout, &Arena::default(), &Processor::new(1).unwrap()).unwrap();
        assert_eq!((0..3).flat_map(|output| matrix.row(output)).collect::<Vec<_>>(), values);
    }
}

/// Three rows of 512 random weights in a block type, and the values that llama.cpp reads from them.
fn block_sample(encoding: Encoding) -> (Vec<u8>, Vec<f32>) {
    let path = fixture("gguf/blocks.gguf");
    let (file, headers) = (std::fs::read(&path).unwrap(), Headers::open(&path).unwrap());
    let bytes = |name: &str| {
        let info = &headers.tensors.by_name[name];
        &file[info.offset as usize..][..info.bytes as usize]
    };
    let name = encoding.name();
    (bytes(name).to_vec(), Encoding::F32.widen(bytes(&format!("{name}.values"))))
}

#[test]
fn every_block_type_unpacks_to_llama_cpps_values() {
    for encoding in Encoding::ALL.into_iter().filter(|encoding| encoding.is_quantised()) {
        let (bytes, values) = block_sample(encoding);
        assert_eq!(encoding.decode(&bytes).unwrap(), values, "{encoding:?}");
        let matrix = packed(encoding, &bytes, [3, 512], &Processor::new(1).unwrap());
        assert_eq!(
            (0..3).flat_map(|output| matrix.row(output)).collect::<Vec<_>>(),
            values,
            "{encoding:?}"
        );
    }
}

#[test]
fn the_iq4_encoders_come_within_half_a_gap_of_each_value() {
    let values: Vec<f32> =
        (0..512).map(|at| (at as f32).sin() * (1 + at / 32) as f32 / 16.0).collect();
    for encoding in [Encoding::Iq4Nl, Encoding::Iq4Xs] {
        let decoded = encoding.decode(&encoding.encode(values.clone()).unwrap()).unwrap();
        assert_close(&decoded, &values, 15.0 / 127.0);
    }
}

#[test]
fn quantised_products_follow_a_naive_loop_and_ignore_their_neighbours() {
    let (mut random, outputs, count) = (fastrand::Rng::with_seed(0), 39, 67);
    // Whole numbers with 127 in every tile lose nothing when a row is rounded to bytes.
    let rows: Vec<f32> = (0..count * 512)
        .map(|at| if at % 32 == 5 { 127.0 } else { random.i8(-127..).into() })
        .collect();
    for encoding in Encoding::ALL.into_iter().filter(|encoding| encoding.is_quantised()) {
        let (bytes, values) = block_sample(encoding);
        let naive = |row| {
            values.chunks(512).cycle().take(outputs).map(move |weights| math::dot(row, weights))
        };
        let naive: Vec<f32> = rows.chunks(512).flat_map(naive).collect();
        for isa in Isa::testable() {
            let processor = Processor::on(isa, 2);
            let matrix = packed(encoding, &bytes.repeat(outputs / 3), [outputs, 512], &processor);
            let (mut together, mut apart) =
                (vec![0.0; count * outputs], vec![0.0; count * outputs]);
            matrix.apply_alone(&processor, &rows, Write::Replace, &mut together);
            assert_close(&together, &naive, 5e-4 * math::max(&naive));
            // Each count up to eleven is split into turns in a way of its own.
            for size in 1..12 {
                for (rows, wanted) in rows.chunks(size * 512).zip(together.chunks(size * outputs)) {
                    matrix.apply_alone(&processor, rows, Write::Replace, &mut apart);
                    assert_eq!(&apart[..wanted.len()], wanted, "{encoding:?} on {isa:?}");
                }
            }
        }
    }
}

#[test]
fn a_precise_product_is_a_hundred_times_nearer_to_the_unrounded_one() {
    let mut random = fastrand::Rng::with_seed(0);
    let rows: Vec<f32> = (0..7 * 512).map(|_| (random.f32() - 0.5).powi(5)).collect();
    let (bytes, values) = block_sample(Encoding::Q4K);
    let dots = |row| values.chunks(512).map(move |weights| math::dot(row, weights));
    let wanted: Vec<f32> = rows.chunks(512).flat_map(dots).collect();
    let usual = Processor::new(1).unwrap();
    let [rounded, precise] = [usual.clone(), usual.precise()].map(|processor| {
        let mut found = vec![0.0; wanted.len()];
        let matrix = packed(Encoding::Q4K, &bytes, [3, 512], &processor);
        matrix.apply_alone(&processor, &rows, Write::Replace, &mut found);
        found.iter().zip(&wanted).map(|(found, wanted)| (found - wanted).abs()).sum::<f32>()
    });
    assert!(100.0 * precise < rounded, "{precise} and {rounded}");
}

#[test]
fn the_largest_codes_and_inputs_do_not_overflow() {
    for encoding in Encoding::ALL.into_iter().filter(|encoding| encoding.is_quantised()) {
        for (byte, input) in [0x00, 0x7f, 0x80, 0xff].into_iter().zip([1.0, -1.0, -1.0, 1.0]) {
            let mut bytes = vec![byte; encoding.bytes(256)];
            for block in bytes.chunks_exact_mut(encoding.bytes(encoding.block_size())) {
                let start = crate::device::panels::blocks::header(encoding, block).as_ptr().addr()
                    - block.as_ptr().addr();
                block[start..].iter_mut().take(4).for_each(|byte| *byte = 0x30);
                // A Q6_K block ends in its factors, which must not be zero.
                if encoding == Encoding::Q6K {
                    block[192..208].fill(0x80);
                }
            }
            let wanted = input * encoding.decode(&bytes).unwrap().iter().sum::<f32>();
            for isa in Isa::testable() {
                let processor = Processor::on(isa, 1);
                let (matrix, mut found) = (packed(encoding, &bytes, [1, 256], &processor), [0.0]);
                matrix.apply_alone(&processor, &[input; 256], Write::Replace, &mut found);
                assert_close(&found, &[wanted], 1e-4 * wanted.abs().max(1.0));
            }
        }
    }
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

        for isa in Isa::testable() {
            let processor = Processor::on(isa, 1);
            let matrix = matrix(kind, &weights, outputs, &processor);
            let last: Vec<f32> = weights[(outputs - 1) * inputs..].iter().map(|&w| f32::from(w) / 128.0).collect();
            prop_assert_eq!(matrix.row(outputs - 1), last);

            let mut results = vec![1.0; count * outputs];
            matrix.apply_alone(&processor, &rows, Write::Add, &mut results);
            assert_close(&results, &naive.iter().map(|sum| sum + 1.0).collect::<Vec<_>>(), 1e-4);
            matrix.apply_alone(&processor, &rows, Write::Replace, &mut results);
            assert_close(&results, &naive, 1e-4);
            let mut alone = vec![0.0; outputs];
            matrix.apply_alone(&processor, &rows[(count - 1) * inputs..], Write::Replace, &mut alone);
            prop_assert_eq!(&alone[..], &results[(count - 1) * outputs..]);

            if outputs % 2 == 0 {
                let gate = |row: &[f32], at: usize| row[at] / (1.0 + (-row[at]).exp()) * row[outputs / 2 + at];
                let gated: Vec<f32> = naive.chunks(outputs).flat_map(|row| (0..outputs / 2).map(move |at| gate(row, at))).collect();
                matrix.apply_alone(&processor, &rows, Write::Gated(math::Activation::Silu), &mut results);
                assert_close(&results[..gated.len()], &gated, 1e-4);
            }
        }
    }
}

#[test]
fn every_finite_f16_is_widened_exactly() {
    let halves: Vec<f16> =
        (0..=u16::MAX).map(f16::from_bits).filter(|half| half.is_finite()).collect();
    for isa in Isa::testable() {
        let processor = Processor::on(isa, 1);
        let matrix =
            packed(Encoding::F16, bytemuck::cast_slice(&halves), [halves.len(), 1], &processor);
        let mut widened = vec![0.0; halves.len()];
        matrix.apply_alone(&processor, &[1.0], Write::Replace, &mut widened);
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

/// `benches/arm_count.py` counts this test's instructions, for one repeat and for two.
#[test]
#[ignore = "it is for counting instructions"]
fn counted_product() {
    let asked = std::env::var("DSSD_COUNT").unwrap_or_else(|_| "Q4_0 1 best 2".into());
    let [encoding, rows, isa, repeats] = asked.split(' ').collect::<Vec<_>>()[..] else {
        panic!("{asked}")
    };
    let (encoding, rows): (_, usize) = (Encoding::named(encoding).unwrap(), rows.parse().unwrap());
    let mut processor = Processor::new(1).unwrap();
    if isa == "portable" {
        processor.isa = Isa::available().next().unwrap();
    }
    // Every byte is the same, so every output must be too.
    let (outputs, inputs) = (128, 256);
    let matrix = packed(
        encoding,
        &vec![0x31; outputs * encoding.bytes(inputs)],
        [outputs, inputs],
        &processor,
    );
    let (values, mut results) = (vec![1.0; rows * inputs], vec![0.0; rows * outputs]);
    for _ in 0..repeats.parse().unwrap() {
        matrix.apply_alone(&processor, &values, Write::Replace, &mut results);
    }
    let wanted: f32 = matrix.row(0).iter().sum();
    assert_close(&results, &vec![wanted; rows * outputs], 1e-3 * wanted.abs());
}
