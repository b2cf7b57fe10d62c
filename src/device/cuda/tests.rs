//! These need a GPU, or the emulated one: see `docs/gpu.md`.

use std::sync::Arc;

use crate::base::watch::Watch;
use crate::bench::compare::is_identical;
use crate::device::{
    AttentionStep, CacheSize, Device, DeviceChoice, Draw, MAX_ROWS, Norm, Part, Place, Processor,
    Write,
};
use crate::engine::Engine;
use crate::engine::request::Request;
use crate::load::LoadOptions;
use crate::model::tests::{Move, all_logits, assert_moves_agree, random_tokens, reference_model};
use crate::sample::Sampler;
use crate::testing::*;
use crate::weights::encoding::Encoding;
use crate::weights::layer_spec::AttentionSpec;
use crate::weights::rope::RopeSpec;

fn on_gpu(name: &str, heads: &str, vram: Option<u64>) -> Engine {
    let options = options(&fixture(name), Some(&fixture(heads)));
    load(&LoadOptions { device: DeviceChoice::Cuda, vram, ..options }).unwrap()
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_kernels_pass_dssd_check() {
    let findings =
        crate::inspect::check::check(&LoadOptions::default(), &Watch::default()).unwrap();
    let failed: Vec<_> = findings
        .iter()
        .filter(|finding| !finding.passed)
        .map(|finding| (&finding.check, finding.error))
        .collect();
    assert!(findings.len() == 50 && failed.is_empty(), "{failed:?}");
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_logits_follow_the_reference_past_one_cache_segment() {
    for name in all_models() {
        let (mut engine, tokens) =
            (on_gpu(name, &format!("{name}/heads"), None), random_tokens(135));
        let wanted = all_logits(&mut reference_model(name), &tokens, 45, 1);
        assert_close(&all_logits(engine.parts().model, &tokens, 45, 1), &wanted, 0.02);
        let case = &cases(name)[0];
        let logits = first_logits(&mut engine, &case.prompt_ids);
        if name.contains("gemma4") {
            // Its scores are unscaled, so an f16 cache moves them enough to change a router's close choice.
            assert_near(&logits, &case.first_logits, 0.03);
        } else {
            assert_close(&logits, &case.first_logits, LOGIT_TOLERANCE);
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_replies_follow_transformers_and_its_heads_draft_as_the_cpus_do() {
    for (name, heads) in [("tiny-llama3", "tiny-llama3/heads"), ("tiny-qwen3", "heads-v1")] {
        let (mut engine, case) = (on_gpu(name, heads, None), &cases(name)[0]);
        assert!(engine.plan().fully_offloaded && engine.device().starts_with("cuda"));
        let [full, early] = [None, Some(EAGER)]
            .map(|drafting| assert_follows_transformers(&mut engine, case, drafting));
        assert!(is_identical(&full, &early) && early.stats.drafted > 0);

        let mut on_cpu = load(&options(&fixture(name), Some(&fixture(heads)))).unwrap();
        let sampler = Sampler { temperature: 0.5, ..Sampler::GREEDY };
        let sampled = Request { sampler, ..request(14, Some(EAGER)) };
        let [own, wanted] = [&mut engine, &mut on_cpu].map(|engine| {
            let tokens = generate(engine, &case.prompt_ids, &sampled).tokens;
            tokens
                .into_iter()
                .flat_map(|token| token.looks)
                .filter_map(|look| look.guess.zip(look.uncertainty))
                .unzip::<_, _, Vec<_>, Vec<_>>()
        });
        assert!(own.0 == wanted.0 && own.0.len() > 5, "{own:?}, not {wanted:?}");
        assert_close(&own.1, &wanted.1, 0.03);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_states_are_restored_to_the_bit_and_hold_nothing_of_an_earlier_text() {
    let text =
        |first: u32, length: u32| Vec::from_iter((0..length).map(|place| first + place % 50));
    // The longer one ends in a second segment.
    for (name, length) in [("tiny-qwen3", 131), ("tiny-qwen3.5", 9)] {
        let on_cpu = options(&fixture(name), None);
        let mut engine = load(&LoadOptions { device: DeviceChoice::GPU, ..on_cpu }).unwrap();
        let (prompt, follow_up) = (text(40, length), text(40, length + 3));
        first_logits(&mut engine, &prompt);
        let saved = engine.parts().model.save_state(0).unwrap().unwrap();
        let fresh = first_logits(&mut engine, &follow_up);
        first_logits(&mut engine, &text(100, 5));
        engine.parts().model.restore_state(0, &saved).unwrap();
        assert!(first_logits(&mut engine, &follow_up) == fresh, "{name}");
        first_logits(&mut engine, &prompt);
        assert!(engine.parts().model.save_state(0).unwrap().unwrap() == saved, "{name}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_and_cpu_share_a_model_as_planned_and_early_exit_stays_exact() {
    let whole = on_gpu("tiny-qwen3", "heads-v1", None).plan().vram_bytes;
    let mut engine = on_gpu("tiny-qwen3", "heads-v1", Some((whole - 500_000) * 10 / 9));
    let on_cpu = engine.model().host_layers();
    assert!((1..6).contains(&on_cpu) && on_cpu + engine.plan().gpu_layers == 6);
    let case = &cases("tiny-qwen3")[0];
    let [full, early] = [None, Some(EAGER)]
        .map(|drafting| assert_follows_transformers(&mut engine, case, drafting));
    assert!(is_identical(&full, &early) && early.stats.drafted > 0);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_gives_the_logits_of_makers_heads() {
    crate::draft::makers::tests::assert_all_follow(DeviceChoice::Cuda, 0.2);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_runs_a_draft_model_too() {
    let model = fixture("tiny-qwen3");
    let draft_model = Some(model.to_string_lossy().into_owned());
    let options = LoadOptions { device: DeviceChoice::Cuda, draft_model, ..options(&model, None) };
    let (mut engine, case) = (load(&options).unwrap(), &cases("tiny-qwen3")[0]);
    let [full, early] = [None, Some(EAGER)]
        .map(|drafting| generate(&mut engine, &case.prompt_ids, &request(12, drafting)));
    assert!(is_identical(&full, &early) && early.draft_model.unwrap().accepted > 0);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_writes_the_data_that_heads_are_trained_on() {
    let (mut engine, out) = (on_gpu("tiny-qwen3", "heads-v1", None), tempfile::tempdir().unwrap());
    let (prompts, time) = (out.path().join("prompts.txt"), std::time::Duration::from_millis(100));
    let chat = |prompt| {
        format!(
            r#"{{"messages": [{{"role": "user", "content": "{prompt}"}}, {{"role": "assistant", "content": "A short reply."}}]}}"#
        )
    };
    std::fs::write(&prompts, ["One", "Two", "Three"].map(chat).join("\n")).unwrap();
    let data = crate::train::Data::new(Some(
        crate::text::prompts::read_prompts(&prompts).unwrap().prompts,
    ));
    let job = crate::train::Job {
        data,
        out: out.path().into(),
        time,
        tokens: None,
        keep_data: false,
        width: 32,
        store: None,
    };
    assert!(
        crate::train::train(&mut engine, &job, &Watch::default())
            .unwrap()
            .card
            .data
            .training_tokens
            > 0
    );
}

fn both_devices() -> [Arc<dyn Device>; 2] {
    let processor = Processor::new(1).unwrap();
    [Arc::new(super::Cuda::open(&processor).unwrap()), DeviceChoice::Cpu.host(&processor).unwrap()]
}

fn random_values(random: &mut fastrand::Rng, count: usize) -> Vec<f32> {
    (0..count).map(|_| 2.0 * random.f32() - 1.0).collect()
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_products_hold_for_a_massive_activation_a_split_matrix_and_over_512_groups() {
    let mut random = fastrand::Rng::with_seed(0);
    for (outputs, inputs, count) in [(70, 1600, 34), (16_500, 32, 9)] {
        let weights = Encoding::F16.encode(random_values(&mut random, outputs * inputs)).unwrap();
        let (mut rows, gains) = (random_values(&mut random, count * inputs), vec![20.0; inputs]);
        rows[(count - 1) * inputs] = 3e7;
        let product = |device: &Arc<dyn Device>, rows: &[f32]| {
            let linear =
                device.linear(&[Part::new(&weights, Encoding::F16, outputs, inputs)]).unwrap();
            let mut results = device.zeros(rows.len() / inputs * outputs).unwrap();
            let (rows, weight) = (device.upload(rows).unwrap(), device.upload(&gains).unwrap());
            let norm = Some(Norm { weight: &weight, eps: 1e-6 });
            linear.apply(rows.all(), norm, Write::Replace, results.all_mut()).unwrap();
            results.all().read().unwrap().into_owned()
        };
        let [gpu, cpu] = both_devices();
        let together = product(&gpu, &rows);
        assert_close(&together, &product(&cpu, &rows), 0.01);
        assert!(product(&gpu, &rows[(count - 2) * inputs..]) == together[(count - 2) * outputs..]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_attention_holds_past_2048_positions_in_any_sequence_and_beside_any_rows() {
    let spec = reference_model("tiny-llama3").config().layers[0].attention().unwrap().clone();
    let rope = spec.rope.clone().map(|rope| RopeSpec { dimensions: 4, ..rope });
    let spec = AttentionSpec { query_heads: 2, kv_heads: 1, head_dim: 4, scale: 0.5, rope, ..spec };
    for window in [None, Some(300)] {
        assert_attention_holds(&AttentionSpec { window, ..spec.clone() });
    }
}

fn assert_attention_holds(spec: &AttentionSpec) {
    let (width, length) = (16, 2200);
    let qkv: Vec<f32> = random_values(&mut fastrand::Rng::with_seed(0), length * width)
        .iter()
        .map(|value| 3.0 * value)
        .collect();
    let [mut gpu, mut cpu] = both_devices().map(|device| {
        let qkv = &qkv;
        let mut cache =
            device.kv_cache(spec, CacheSize { sequences: 2, positions: length }).unwrap();
        move |places: &[Place]| {
            let rows = places.iter().flat_map(|place| &qkv[place.position * width..][..width]);
            let mut rows = device.upload(&rows.copied().collect::<Vec<_>>()).unwrap();
            let mut mixed = device.zeros(places.len() * 8).unwrap();
            let step = AttentionStep {
                spec,
                rows: 0..places.len(),
                places,
                horizon: None,
                q_norm: None,
                k_norm: None,
                eps: 0.0,
            };
            cache.attend(&step, rows.all_mut(), mixed.all_mut()).unwrap();
            mixed.all().read().unwrap().into_owned()
        }
    });
    let places: Vec<Place> = (0..length).map(|position| Place { sequence: 1, position }).collect();
    let mut all = Vec::new();
    for chunk in places.chunks(MAX_ROWS - 1) {
        let mixed = gpu(chunk);
        assert_close(&mixed, &cpu(chunk), 0.01);
        all.extend(mixed);
    }
    for position in [127, 128, 2047, 2048, length - 1] {
        let beside_another = gpu(&[Place { sequence: 0, position: 0 }, places[position]]);
        assert_eq!(beside_another[8..], all[position * 8..][..8]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_sampling_follows_the_cpus_on_peaked_flat_and_tied_logits() {
    let (mut random, vocab) = (fastrand::Rng::with_seed(0), 9000);
    let [gpu, cpu] = both_devices();
    let cuts = [(40, 1.0), (0, 0.9), (20, 0.8), (3000, 0.99)];
    for spread in [30.0, 0.5, 0.0] {
        let logits: Vec<f32> = random_values(&mut random, cuts.len() * vocab)
            .iter()
            .map(|value| spread * value.powi(9))
            .collect();
        let draw = |(row, &(top_k, top_p)): (usize, &(usize, f32))| {
            // The CPU breaks a tie at the cut by id, where the GPU keeps all of it.
            let (top_k, top_p) = if spread == 0.0 { (vocab, 1.0) } else { (top_k, top_p) };
            Draw {
                row,
                position: row,
                sampler: Sampler { temperature: 1.0, top_k, top_p, seed: 3 },
            }
        };
        let draws: Vec<Draw> = cuts.iter().enumerate().map(draw).collect();
        let [own, wanted] = [&gpu, &cpu]
            .map(|device| device.draw(device.upload(&logits).unwrap().all(), &draws).unwrap());
        assert_eq!(own, wanted, "{spread}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_gives_the_same_bits_after_rejected_drafts_and_from_a_snapshot() {
    let moves = [
        Move::Prompt { back: 0, more: 19, snapshots: vec![11] },
        Move::Round { right: 2, wrong: 3, parked: 1, depth: 3 },
        Move::Round { right: 0, wrong: 1, parked: 1, depth: 0 },
        Move::Prompt { back: 9, more: 3, snapshots: Vec::new() },
    ];
    for name in ["tiny-qwen3.5-moe", "tiny-gemma4", "tiny-gemma4-moe"] {
        let (mut engine, text) = (on_gpu(name, &format!("{name}/heads"), None), random_tokens(40));
        let wanted = all_logits(engine.parts().model, &text[..24], 24, 6);
        assert_moves_agree(engine.parts().model, &text, &wanted, &moves);
    }
}
