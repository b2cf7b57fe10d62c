use proptest::prelude::*;

use super::blueprint::Blueprint;
use super::{Devices, Model, Wanted};
use crate::base::isa::Isa;
use crate::base::watch::Watch;
use crate::device::{DeviceChoice, MAX_ROWS, Place, Processor};
use crate::testing::{FAMILIES, MODELS, all_models, assert_close, cases, fixture, seeded};
use crate::weights::checkpoint::Checkpoint;
use crate::weights::precision::Precision;
use crate::weights::rope::{Llama3Scaling, Rope, RopeScaling, RopeSpec};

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
    model.clear(0);
    let mut logits = Vec::new();
    for (index, tokens) in tokens.chunks(chunk).enumerate() {
        model.start_rows(0, tokens, Place { sequence: 0, position: index * chunk }).unwrap();
        (0..layers)
            .for_each(|layer| model.run_layer(layer, 0..tokens.len(), Wanted::all(&[])).unwrap());
        logits.extend_from_slice(&model.logits(&(0..tokens.len()).collect::<Vec<_>>()).unwrap());
    }
    logits
}

#[test]
fn candle_gives_transformers_logits() {
    for name in all_models() {
        let (mut model, case) = (reference_model(name), &cases(name)[0]);
        let row = model.prefill(0, &case.prompt_ids, &Watch::default()).unwrap();
        assert_close(&model.logits(&[row]).unwrap(), &case.first_logits, 3e-4);
    }
}

#[test]
fn every_instruction_set_agrees_with_the_reference_past_one_cache_segment() {
    let tokens = random_tokens(270);
    for name in all_models() {
        let mut reference = reference_model(name);
        let wanted = all_logits(&mut reference, &tokens, MAX_ROWS, 1);
        for isa in Isa::available() {
            let mut model = cpu_model(name, 2, isa);
            assert_close(&all_logits(&mut model, &tokens, MAX_ROWS, 1), &wanted, 0.03);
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
    all_models().for_each(assert_sequences_stay_apart);
}

fn assert_sequences_stay_apart(name: &str) {
    let mut model = cpu_model(name, 2, Isa::best());
    let sequences = [random_tokens(9), random_tokens(4)];
    let alone: Vec<f32> =
        sequences.iter().flat_map(|tokens| all_logits(&mut model, tokens, 1, 6)).collect();
    let mut model = model.borrow_cache(2, 16).unwrap();
    let places = (0..2).flat_map(|sequence| {
        (0..sequences[sequence].len()).map(move |position| Place { sequence, position })
    });
    for (row, place) in places.enumerate() {
        model.start_draft(row, sequences[place.sequence][place.position], place).unwrap();
    }
    model.forward(0..13, Wanted::all(&[]), &Watch::default()).unwrap();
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
    let scaling = Some(RopeScaling::Llama3(scaling));
    let spec =
        RopeSpec { dimensions: 64, theta: 5e5, scaling, divisors: Vec::new(), amplitude: 1.0 };
    let wanted: [Vec<f32>; 2] =
        serde_json::from_slice(&std::fs::read(fixture("rope-6000.json")).unwrap()).unwrap();
    let (sin, cos): (Vec<f32>, Vec<f32>) = Rope::new(&spec).angles(6000).unzip();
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
    for name in ["tiny-qwen2", "tiny-qwen3.5-moe", "tiny-gemma4"] {
        let (mut model, tokens) = (reference_model(name), random_tokens(21));
        assert_eq!(all_logits(&mut model, &tokens, 7, 6), all_logits(&mut model, &tokens, 1, 6));
    }
}

/// Something that can happen to a sequence.
#[derive(Clone, Debug)]
pub enum Move {
    /// Goes back by this many tokens, and then reads that many as a prompt, keeping snapshots on the way.
    Prompt { back: usize, more: usize, snapshots: Vec<usize> },
    /// Runs `right` true drafts and `wrong` false ones, of which the first `parked` run ahead of the
    /// others as far as `depth`. Then it takes the false ones back.
    Round { right: usize, wrong: usize, parked: usize, depth: usize },
}

pub fn moves(most: usize, longest_prompt: usize) -> impl Strategy<Value = Vec<Move>> {
    let snapshots = prop::collection::vec(0..longest_prompt, 0..4);
    let prompt = (0..longest_prompt, 1..longest_prompt, snapshots)
        .prop_map(|(back, more, snapshots)| Move::Prompt { back, more, snapshots });
    let round = (0..8usize, 0..8usize, 0..16usize, 0..=6usize)
        .prop_map(|(right, wrong, parked, depth)| Move::Round { right, wrong, parked, depth });
    prop::collection::vec(prop_oneof![1 => prompt, 3 => round], 1..most)
}

/// `wanted` is the logits at every position of `text`, which the moves must give to the bit.
pub fn assert_moves_agree(model: &mut Model, text: &[u32], wanted: &[f32], moves: &[Move]) {
    let (vocab, watch) = (model.config().vocab_size, &Watch::default());
    let assert_same = |model: &mut Model, rows: &[usize], position: usize| {
        let wanted = &wanted[position * vocab..][..rows.len() * vocab];
        assert!(*model.logits(rows).unwrap() == *wanted, "at {position}, in {moves:?}");
    };
    model.clear(0);
    let mut length: usize = 0;
    for step in moves {
        match *step {
            Move::Prompt { back, more, ref snapshots } => {
                let start = length.saturating_sub(back);
                length = (start + more).min(text.len() - 16);
                let reached = model.rewind(0, start);
                assert!(reached <= start && model.cached(0) == &text[..reached]);
                model.expect_rewinds(
                    0,
                    &snapshots.iter().map(|offset| start + offset).collect::<Vec<_>>(),
                );
                let row = model.prefill(0, &text[..length], watch).unwrap();
                assert_same(model, &[row], length - 1);
            }
            Move::Round { right, wrong, parked, depth } if length + 16 < text.len() => {
                let count = 1 + right + wrong;
                model
                    .start_rows(0, &text[length..=length], Place { sequence: 0, position: length })
                    .unwrap();
                for row in 1..count {
                    let token = (text[length + row] + u32::from(row > right)) % vocab as u32;
                    model
                        .start_draft(row, token, Place { sequence: 0, position: length + row })
                        .unwrap();
                }
                let ahead = 1 + parked % count;
                let below = [0..ahead, ahead..count]
                    .into_iter()
                    .flat_map(|rows| (0..depth).map(move |layer| (layer, rows.clone())));
                for (layer, rows) in below.chain((depth..6).map(|layer| (layer, 0..count))) {
                    model.run_layer(layer, rows, Wanted::all(&[])).unwrap();
                }
                assert_same(model, &Vec::from_iter(0..=right), length);
                length += right + 1;
                model.drop_drafts(0, length);
            }
            Move::Round { .. } => {}
        }
    }
}

#[test]
fn prefill_decoding_and_a_replay_after_rejected_drafts_give_the_same_bits() {
    let text = random_tokens(400);
    for name in FAMILIES {
        let wanted = all_logits(&mut cpu_model(name, 1, Isa::best()), &text, 1, 6);
        let model = std::cell::RefCell::new(cpu_model(name, 3, Isa::best()));
        proptest!(seeded(12), |(moves in moves(16, 300))| {
            assert_moves_agree(&mut model.borrow_mut(), &text, &wanted, &moves);
        });
    }
}

#[test]
fn a_recurrent_model_goes_back_to_its_latest_snapshot_and_any_other_to_any_length() {
    let reached = |name: &str| {
        let mut model = cpu_model(name, 1, Isa::best());
        model.expect_rewinds(0, &[40, 10]);
        model.prefill(0, &random_tokens(50), &Watch::default()).unwrap();
        [50, 49, 40, 39, 9].map(|length| model.rewind(0, length))
    };
    assert_eq!(reached("tiny-qwen3.5"), [50, 40, 40, 10, 0]);
    assert_eq!(reached("tiny-gemma4"), [50, 49, 40, 39, 9]);
}

#[test]
fn drafts_past_the_length_of_the_log_are_committed() {
    let (mut model, text) = (cpu_model("tiny-qwen3.5", 1, Isa::best()), random_tokens(50));
    let wanted = all_logits(&mut model, &text, 1, 6);
    let mut run_from = |first: usize| {
        let reached = model.rewind(0, first);
        for (row, position) in (reached..50).enumerate() {
            model.start_draft(row, text[position], Place { sequence: 0, position }).unwrap();
        }
        model.forward(0..50 - reached, Wanted::all(&[]), &Watch::default()).unwrap();
        assert!(*model.logits(&[49 - reached]).unwrap() == wanted[49 * 384..]);
        reached
    };
    assert_eq!([0, 18, 17].map(&mut run_from), [0, 18, 0]);
}
