//! A wrong tap or norm never changes a reply, so these compare the heads' own logits.

use serde::Deserialize;
use serde_json::json;

use crate::base::files::read_json;
use crate::base::watch::Watch;
use crate::device::{DeviceChoice, Place};
use crate::draft::{Drafter, KeptRows, ProbeInput};
use crate::engine::request::Request;
use crate::engine::{Engine, Parts};
use crate::inspect::lens;
use crate::load::LoadOptions;
use crate::model::Wanted;
use crate::sample::Sampler;
use crate::testing::*;

/// Each set of heads, with its model.
pub const VARIANTS: [(&str, &str); 12] = [
    ("mtp", "tiny-qwen3.5"),
    ("mtp-moe", "tiny-qwen3.5-moe"),
    ("dflash", "tiny-qwen3"),
    ("dflash-deepspec", "tiny-qwen3"),
    ("dspark", "tiny-qwen3"),
    ("dspark-speculators", "tiny-qwen3.5"),
    ("eagle3-deepspec", "tiny-qwen3"),
    ("eagle3-speculators", "tiny-llama3"),
    ("eagle3-fc-norm", "tiny-qwen3"),
    ("eagle3-midlayer", "tiny-llama3"),
    ("assistant", "tiny-gemma4"),
    ("assistant-clusters", "tiny-gemma4"),
];
const IN_GGUF: [&str; 5] = ["mtp", "dflash", "dspark", "eagle3-speculators", "assistant"];

#[derive(Deserialize)]
struct Answers {
    tokens: Vec<u32>,
    rounds: Vec<Round>,
}

#[derive(Deserialize)]
struct Round {
    verified: usize,
    /// The last of them is wrong.
    drafts: Vec<u32>,
    /// One more than there are drafts.
    probes: Vec<Probe>,
}

#[derive(Deserialize)]
struct Probe {
    tokens: Vec<u32>,
    logits: Vec<f32>,
    confidence: Option<f32>,
}

fn with_heads(model: &str, heads: &str, device: DeviceChoice) -> Engine {
    let options = options(&fixture(model), Some(&fixture(&format!("makers/{heads}"))));
    load(&LoadOptions { device, ..options }).unwrap()
}

fn answers(name: &str) -> Answers {
    read_json(&fixture(&format!("makers/{name}/expected.json"))).unwrap()
}

fn assert_follow(engine: &mut Engine, name: &str, tolerance: f32) {
    let (Answers { tokens, rounds }, Parts { model, heads, .. }) = (answers(name), engine.parts());
    let (taps, mut position) = (heads.taps(model).depths, 0);
    model.clear(0);
    for Round { verified, drafts, probes } in rounds {
        let rows = 0..verified - position;
        model.start_rows(0, &tokens[position..verified], Place { sequence: 0, position }).unwrap();
        model.forward(rows.clone(), Wanted::all(&taps), &Watch::default()).unwrap();
        heads.observe(&KeptRows { model, sequence: 0, rows, is_mid_prompt: false }).unwrap();
        position = verified;
        for (count, probe) in probes.iter().enumerate() {
            let context = &[&tokens[..=verified], &drafts[..count]].concat();
            let (state, sampler) = (&[][..], &Sampler::GREEDY);
            let seen = ProbeInput {
                model,
                sequence: 0,
                drafts: count,
                context,
                state,
                sampler,
                may_shortlist: false,
            };
            let scores = heads.score(0, &seen).unwrap().unwrap();
            for (token, wanted) in probe.tokens.iter().zip(&probe.logits) {
                let got =
                    scores.tokens.iter().position(|own| own == token).map(|at| scores.logits[at]);
                let is_close = got.is_some_and(|got| (got - wanted).abs() < tolerance);
                assert!(is_close, "{name}, at {verified} + {count}: {got:?}, not {wanted}");
            }
            let confidences = [scores.confidence, probe.confidence].map(Vec::from_iter);
            assert_close(&confidences[0], &confidences[1], tolerance);
        }
    }
}

pub fn assert_all_follow(device: DeviceChoice, tolerance: f32) {
    for (name, model) in VARIANTS {
        let mut engine = with_heads(model, name, device);
        // The second time, their cache is taken back.
        (0..2).for_each(|_| assert_follow(&mut engine, name, tolerance));
    }
}

#[test]
fn every_format_gives_its_makers_logits_over_rounds_with_rejections() {
    assert_all_follow(DeviceChoice::Candle, 5e-3);
    assert_all_follow(DeviceChoice::Cpu, 0.05);
}

#[test]
fn llama_cpps_own_gguf_files_give_them_too() {
    for (name, model) in VARIANTS.into_iter().filter(|(name, _)| IN_GGUF.contains(name)) {
        let mut engine = with_heads(model, &format!("{name}.gguf"), DeviceChoice::Candle);
        assert_follow(&mut engine, name, 5e-3);
    }
}

#[test]
fn an_mtp_layer_inside_a_checkpoint_is_used_with_no_flag() {
    let folder = copy_of("tiny-qwen3.5");
    std::fs::copy(fixture("makers/mtp/model.safetensors"), folder.path().join("mtp.safetensors"))
        .unwrap();
    let index = json!({"weight_map": {"a": "model.safetensors", "b": "mtp.safetensors"}});
    std::fs::write(folder.path().join("model.safetensors.index.json"), index.to_string()).unwrap();
    for path in [folder.path(), &fixture("makers/mtp.gguf")] {
        let mut engine = load(&LoadOptions { heads: None, ..options(path, None) }).unwrap();
        assert_eq!(engine.heads().set().id(), "mtp");
        assert_follow(&mut engine, "mtp", 0.05);
    }
}

#[test]
fn in_a_reply_they_guess_as_in_the_lens_and_change_nothing() {
    for (name, model) in VARIANTS {
        let mut engine = with_heads(model, name, DeviceChoice::Cpu);
        let prompt = answers(name).tokens.repeat(4);
        let full = generate(&mut engine, &prompt, &request(12, None));
        let reply = generate(&mut engine, &prompt, &request(12, Some(EAGER)));
        assert!(ids(&reply) == ids(&full) && reply.heads[0].probes >= 9, "{name}");
        let lenses =
            lens::read(&mut engine, &prompt, &reply.tokens, 0..12, &Watch::default()).unwrap();
        // After a token of the full model's, a round starts, which is how the lens reads them.
        let mut compared = 0;
        for (pair, lens) in reply.tokens.windows(2).zip(&lenses[1..]) {
            let guess = pair[1].looks.first().and_then(|look| look.guess);
            if guess.is_some() && pair[0].depth == engine.model().layers() {
                assert_eq!(guess, Some(lens.heads[0].reading.top[0].id), "{name}");
                assert!(!lens.heads[0].layers_read.is_empty());
                compared += 1;
            }
        }
        assert!(compared > 0, "{name}");
        // They never saw the start of this reused prompt.
        generate(&mut engine, &prompt[3..], &request(1, None));
        let again = Request { reuse_cache: true, ..request(12, Some(EAGER)) };
        let reused = generate(&mut engine, &prompt[3..], &again);
        assert!(reused.heads[0].probes > 0, "{name}");
        assert_eq!(ids(&reused), ids(&generate(&mut engine, &prompt[3..], &request(12, None))));
    }
}

#[test]
fn heads_of_another_model_or_damaged_ones_are_refused() {
    let with = |model: &str, heads: &std::path::Path| load(&options(&fixture(model), Some(heads)));
    let foreign = with("tiny-qwen3", &fixture("makers/eagle3-speculators"));
    assert_refused(foreign, &["tiny-llama3", "tiny-qwen3", "another family"]);
    assert_refused(with("tiny-qwen3", &fixture("makers/assistant")), &["assistant", "tiny-qwen3"]);
    assert_refused(with("tiny-qwen3", &fixture("makers/mtp")), &["another Qwen3.5"]);
    let changes = [
        (json!({"num_target_layers": 36}), "a depth of 36, and it has 6"),
        (json!({"target_layer_ids": [1, 40]}), "a depth of 41"),
        (json!({"target_layer_ids": [1]}), "`fc.weight` has the shape"),
        (json!({"intermediate_size": 128}), "has the shape"),
        (json!({"num_hidden_layers": 1}), "is not supported"),
        (json!({"mask_token_id": 384}), "`mask_token_id`"),
        (json!({"block_size": 1000}), "`block_size`"),
    ];
    for (change, words) in changes {
        let heads = copy_of("makers/dspark");
        edit_json(heads.path(), "config.json", change);
        assert_refused(with("tiny-qwen3", heads.path()), &[words]);
    }
    let heads = copy_of("makers/dspark");
    let file = std::fs::File::options().write(true).open(heads.path().join("model.safetensors"));
    file.unwrap().set_len(100_000).unwrap();
    assert_refused(with("tiny-qwen3", heads.path()), &["truncated"]);
}
