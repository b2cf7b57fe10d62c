use super::blueprint::Blueprint;
use super::{Devices, Model};
use crate::base::isa::Isa;
use crate::base::watch::Watch;
use crate::device::{DeviceChoice, MAX_ROWS, Place, Processor};
use crate::testing::{ALL_MODELS, MODELS, assert_close, cases, fixture};
use crate::weights::checkpoint::Checkpoint;
use crate::weights::config::Config;
use crate::weights::precision::Precision;
use crate::weights::rope::{Llama3Scaling, Rope, RopeScaling};

fn model_on(device: DeviceChoice, name: &str, threads: usize, isa: Isa) -> Model {
    let mut processor = Processor::new(threads).unwrap();
    processor.isa = isa;
    let checkpoint = Checkpoint::open(&fixture(name)).unwrap();
    let blueprint =
        Blueprint::new(&checkpoint.config, &checkpoint.headers, Precision::Native).unwrap();
    let devices = Devices { host: device.host(&processor).unwrap(), gpu: None };
    Model::load(&checkpoint, &blueprint, &devices, 600, &Watch::default()).unwrap()
}

fn cpu_model(name: &str, threads: usize, isa: Isa) -> Model {
    model_on(DeviceChoice::Cpu, name, threads, isa)
}

pub fn reference_model(name: &str) -> Model {
    model_on(DeviceChoice::Candle, name, 1, Isa::best())
}

pub fn random_tokens(count: usize) -> Vec<u32> {
    let mut random = fastrand::Rng::with_seed(count as u64);
    (0..count).map(|_| random.u32(..384)).collect()
}

/// Every position's logits after the first `layers` layers, fed `chunk` rows at a time.
pub fn all_logits(model: &mut Model, tokens: &[u32], chunk: usize, layers: usize) -> Vec<f32> {
    model.set_length(0, 0);
    let mut logits = Vec::new();
    for (index, tokens) in tokens.chunks(chunk).enumerate() {
        for (row, &token) in tokens.iter().enumerate() {
            model
                .start_row(row, token, Place { sequence: 0, position: index * chunk + row })
                .unwrap();
        }
        model.forward(0..layers, 0..tokens.len(), &[]).unwrap();
        logits.extend_from_slice(&model.logits(&(0..tokens.len()).collect::<Vec<_>>()).unwrap());
    }
    logits
}

#[test]
fn candle_gives_transformers_logits() {
    for name in ALL_MODELS {
        let (mut model, case) = (reference_model(name), &cases(name)[0]);
        let row = model.prefill(0, &case.prompt_ids, 0, &Watch::default()).unwrap();
        assert_close(&model.logits(&[row]).unwrap(), &case.first_logits, 3e-4);
    }
}

#[test]
fn every_instruction_set_agrees_with_the_reference_past_one_cache_segment() {
    let tokens = random_tokens(270);
    for name in ALL_MODELS {
        let mut reference = reference_model(name);
        let wanted = all_logits(&mut reference, &tokens, MAX_ROWS, 1);
        for isa in Isa::available() {
            let mut model = cpu_model(name, 2, isa);
            assert_close(&all_logits(&mut model, &tokens, MAX_ROWS, 1), &wanted, 0.02);
            assert_eq!(model.embedding(383), reference.embedding(383));
            assert_eq!(model.output_direction(200), reference.output_direction(200));
        }
    }
}

#[test]
fn logits_are_the_same_bits_for_any_rows_at_once_and_any_threads() {
    let tokens = random_tokens(530);
    for name in MODELS {
        for isa in Isa::available() {
            let stepwise = all_logits(&mut cpu_model(name, 1, isa), &tokens, 1, 2);
            for (chunk, threads) in [(2, 1), (3, 2), (5, 1), (7, 3), (MAX_ROWS, 2)] {
                let together = all_logits(&mut cpu_model(name, threads, isa), &tokens, chunk, 2);
                let same = together
                    .iter()
                    .map(|logit| logit.to_bits())
                    .eq(stepwise.iter().map(|logit| logit.to_bits()));
                assert!(same, "{name} with {isa:?}, {chunk} rows and {threads} threads");
            }
        }
    }
}

#[test]
fn sequences_in_one_batch_do_not_affect_each_other() {
    let mut model = cpu_model("tiny-qwen3", 2, Isa::best());
    let sequences = [random_tokens(9), random_tokens(4)];
    let alone: Vec<f32> =
        sequences.iter().flat_map(|tokens| all_logits(&mut model, tokens, 1, 6)).collect();
    let mut model = model.borrow_cache(2, 16).unwrap();
    let places = (0..2).flat_map(|sequence| {
        (0..sequences[sequence].len()).map(move |position| Place { sequence, position })
    });
    for (row, place) in places.enumerate() {
        model.start_row(row, sequences[place.sequence][place.position], place).unwrap();
    }
    model.forward(0..6, 0..13, &[]).unwrap();
    assert_eq!(model.logits(&(0..13).collect::<Vec<_>>()).unwrap(), alone);
}

#[test]
fn llama3_rope_at_position_6000_is_transformers() {
    let scaling = Llama3Scaling {
        factor: 32.0,
        low_freq_factor: 1.0,
        high_freq_factor: 4.0,
        original_positions: 8192.0,
    };
    let config = Config {
        head_dim: 64,
        rope_scaling: Some(RopeScaling::Llama3(scaling)),
        ..Config::read(&fixture("tiny-llama3")).unwrap()
    };
    let wanted: [Vec<f32>; 2] =
        serde_json::from_slice(&std::fs::read(fixture("rope-6000.json")).unwrap()).unwrap();
    let (sin, cos): (Vec<f32>, Vec<f32>) = Rope::new(&config).angles(6000).unzip();
    // One unit in the last place of a frequency near 1 moves an angle of 6,000 by this much.
    assert_close(&sin, &wanted[0], 5e-4);
    assert_close(&cos, &wanted[1], 5e-4);
}

#[test]
fn a_borrowed_cache_goes_back_to_its_size_however_the_borrower_ends() {
    let (mut model, tokens) = (cpu_model("tiny-qwen3", 1, Isa::best()), random_tokens(300));
    let wanted = all_logits(&mut model, &tokens, 50, 1);
    drop(model.borrow_cache(3, 16).unwrap());
    assert_eq!(model.context(), 600);
    assert_eq!(all_logits(&mut model, &tokens, 50, 1), wanted);
}

#[test]
fn candle_gives_the_same_bits_for_any_rows_at_once() {
    let (mut model, tokens) = (reference_model("tiny-qwen2"), random_tokens(21));
    assert_eq!(all_logits(&mut model, &tokens, 7, 6), all_logits(&mut model, &tokens, 1, 6));
}
