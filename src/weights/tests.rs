use std::collections::HashMap;
use std::path::Path;

use candle_core::{DType, Device, Tensor};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::checkpoint::{Checkpoint, Headers};
use super::config::Config;
use super::gguf;
use crate::base::error::Result;
use crate::base::files::expand_home;
use crate::draft::calibration::{Calibration, Metric};
use crate::draft::compact::file::{Card, CompactFile, FILE};
use crate::draft::linear::published::StateDict;
use crate::draft::store::HeadsSet;
use crate::testing::*;
use crate::text::prompts::Prompt;

const PROMPT: [u32; 5] = [2, 30, 200, 383, 9];

fn logits(folder: &Path) -> Result<Vec<f32>> {
    Ok(first_logits(&mut load(&options(folder, None))?, &PROMPT))
}

fn config_with(changes: Value) -> Result<Config> {
    let folder = copy_of("tiny-llama3");
    edit_json(folder.path(), "config.json", changes);
    Config::read(folder.path())
}

fn qwen3_with(edit: impl FnOnce(&mut HashMap<String, Tensor>)) -> Result<Vec<f32>> {
    let folder = copy_of("tiny-qwen3");
    let path = folder.path().join("model.safetensors");
    let mut tensors = candle_core::safetensors::load(&path, &Device::Cpu).unwrap();
    edit(&mut tensors);
    candle_core::safetensors::save(&tensors, &path).unwrap();
    logits(folder.path())
}

#[test]
fn weights_in_any_float_type_give_the_same_logits() {
    let wanted = logits(&fixture("tiny-qwen3")).unwrap();
    let convert = |dtype| {
        qwen3_with(|tensors| {
            tensors.values_mut().for_each(|tensor| *tensor = tensor.to_dtype(dtype).unwrap())
        })
    };
    assert_eq!(convert(DType::F32).unwrap(), wanted);
    assert_close(&convert(DType::F16).unwrap(), &wanted, 0.01);
    assert_refused(convert(DType::F64), &["F64", "F32, F16, BF16"]);
}

#[test]
fn stored_copy_of_tied_embeddings_is_never_read() {
    let with_copy = qwen3_with(|tensors| {
        tensors.insert(
            "lm_head.weight".into(),
            tensors["model.embed_tokens.weight"].zeros_like().unwrap(),
        );
    });
    assert_eq!(with_copy.unwrap(), logits(&fixture("tiny-qwen3")).unwrap());
}

#[test]
fn missing_and_misshapen_tensors_are_named() {
    let name = "model.layers.3.mlp.up_proj.weight";
    assert_refused(qwen3_with(|tensors| drop(tensors.remove(name))), &[name, "missing"]);
    assert_refused(
        qwen3_with(|tensors| drop(tensors.insert(name.into(), tensors[name].t().unwrap()))),
        &[name, "[64, 96]"],
    );
}

#[test]
fn index_decides_among_shards_and_stays_in_its_folder() {
    let folder = copy_of("tiny-llama3");
    std::fs::copy(fixture("tiny-qwen3/model.safetensors"), folder.path().join("model.safetensors"))
        .unwrap();
    assert_eq!(logits(folder.path()).unwrap(), logits(&fixture("tiny-llama3")).unwrap());
    edit_json(
        folder.path(),
        "model.safetensors.index.json",
        json!({"weight_map": {"a": "../b.safetensors"}}),
    );
    assert_refused(logits(folder.path()), &["outside its folder"]);
}

#[test]
fn old_and_new_rope_keys_give_the_same_config() {
    let scaling = json!({
        "type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 64,
    });
    let old = json!({"rope_parameters": null, "rope_theta": 500_000, "rope_scaling": scaling, "dtype": null, "torch_dtype": "bfloat16", "head_dim": null});
    assert_eq!(config_with(old).unwrap(), Config::read(&fixture("tiny-llama3")).unwrap());
}

#[test]
fn unsupported_and_absurd_configs_are_refused_by_name() {
    assert_refused(
        config_with(json!({"model_type": "gpt2", "hidden_size": null})),
        &["gpt2", "llama, smollm3, qwen2, qwen3", "gemma4"],
    );
    assert_refused(
        config_with(json!({"rope_parameters": {"rope_type": "dynamic"}})),
        &["dynamic", "yarn"],
    );
    assert_refused(config_with(json!({"mlp_bias": true})), &["mlp_bias"]);
    assert_refused(
        config_with(json!({"num_hidden_layers": 4_000_000_000u32})),
        &["num_hidden_layers", "4000000000"],
    );
    assert_refused(config_with(json!({"num_attention_heads": 0})), &["num_attention_heads"]);
    assert_refused(config_with(json!({"num_key_value_heads": 3})), &["3 key heads"]);
    let nested = (0..300).fold(json!(0), |inner, _| json!([inner]));
    assert_refused(config_with(json!({"extra": nested})), &["nested too deeply"]);
    assert_refused(config_with(json!({"vocab_size": null})), &["config.json", "vocab_size"]);
}

#[test]
fn files_saved_on_windows_read_as_clean_ones() {
    let folder = copy_of("tiny-llama3");
    edit_json(folder.path(), "config.json", json!({"my note": [1, {"a": null}]}));
    for path in std::fs::read_dir(folder.path()).unwrap().flatten().map(|entry| entry.path()) {
        if let Ok(text) = std::fs::read_to_string(&path) {
            std::fs::write(&path, format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
        }
    }
    let mut engine = load(&options(&folder.path().join(""), None)).unwrap();
    let case = &expected("tiny-llama3/expected.json")[0];
    assert_eq!(
        engine.tokenizer().encode_chat(&Prompt::from_text(&case.prompt).messages, false).unwrap(),
        case.prompt_ids
    );
    assert_eq!(first_logits(&mut engine, &PROMPT), logits(&fixture("tiny-llama3")).unwrap());
}

#[test]
fn tilde_is_the_home_folder() {
    assert_eq!(expand_home("~/my models/"), dirs::home_dir().unwrap().join("my models"));
    assert_eq!(expand_home("~other"), Path::new("~other"));
}

#[test]
fn what_is_not_weights_is_named_for_what_it_is() {
    let whole = std::fs::read(fixture("tiny-qwen3/model.safetensors")).unwrap();
    let cases: [(&[u8], &str); 6] = [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html>", "HTML page"),
        (&whole[..whole.len() - 1], "truncated"),
        (&whole[..100], "truncated"),
        (b"", "truncated"),
        (&[0xff; 64], "limit of 100 MB"),
    ];
    let folder = copy_of("tiny-qwen3");
    for (bytes, cause) in cases {
        std::fs::write(folder.path().join("model.safetensors"), bytes).unwrap();
        assert_refused(logits(folder.path()), &["model.safetensors", cause]);
    }
    std::fs::write(folder.path().join("aux_heads.pt"), cases[0].0).unwrap();
    assert_refused(StateDict::open(folder.path()), &["aux_heads.pt", "Git LFS pointer"]);
}

#[test]
fn wrapped_state_dict_with_shared_storage_is_read_tensor_by_tensor() {
    let state = StateDict::open(&fixture("pt-wrapped")).unwrap();
    assert_eq!(state.tensor("0.norm.weight", &[2]).unwrap().to_vec1::<f32>().unwrap(), [0.0, 1.0]);
    assert_eq!(
        state.tensor("0.linear.weight", &[2, 2]).unwrap().to_vec2::<f32>().unwrap(),
        [[2.0, 3.0], [4.0, 5.0]]
    );
    assert_refused(state.tensor("1.norm.weight", &[2]), &["1.norm.weight", "missing"]);
    assert_refused(state.tensor("0.linear.weight", &[3, 2]), &["0.linear.weight", "[2, 2]"]);
}

#[test]
fn a_call_in_a_pickle_is_never_taken_for_a_tensor() {
    // Python would run `os.mkdir` for this entry.
    let state = StateDict::open(&fixture("pt-with-code"));
    assert_refused(
        state.and_then(|state| state.tensor("0.norm.weight", &[2])),
        &["aux_heads.pt", "`0.norm.weight` is missing"],
    );
}

#[test]
fn calibration_from_python_may_hold_nan_and_gaps() {
    let folder = tempfile::tempdir().unwrap();
    let json = r#"{"uncertainty_metric": "confidence", "statistics": {"mean": NaN},
        "thresholds": {"0.90": {"0": NaN, "2": Infinity}, "0.60": {"0": -0.5, "1": null}}}"#;
    std::fs::write(folder.path().join("calibration.json"), json).unwrap();
    let calibration = Calibration::read(folder.path(), 3).unwrap();
    assert_eq!(calibration.metric, Metric::Confidence);
    assert_eq!(calibration.nearest(0.7).unwrap().thresholds, [Some(-0.5), None, None]);
    assert_eq!(calibration.nearest(0.99).unwrap().thresholds, [None, None, Some(f32::INFINITY)]);
}

#[test]
fn heads_of_every_version_open_whole_and_newer_ones_say_so() {
    for (version, width, count) in [(1, None, 3), (2, Some(32), 3), (3, Some(32), 4)] {
        let folder = fixture(&format!("heads-v{version}"));
        let bytes = std::fs::read(folder.join(FILE)).unwrap();
        let file = CompactFile::parse(&bytes, Path::new(FILE)).unwrap();
        assert_eq!((file.card.version, file.card.heads[0].width), (version, width));
        let engine = load(&options(&fixture("tiny-qwen3"), Some(&folder))).unwrap();
        let heads = engine.heads();
        assert_eq!((heads.depths(), heads.calibration().levels.len()), (&[0, 3, 4, 5][..count], 9));
        let newer = file.with_card(&Card { version: 4, ..file.card.clone() }).unwrap();
        assert_refused(CompactFile::parse(&newer, Path::new(FILE)), &["format 4", "Update dssd"]);
    }
}

#[test]
fn damaged_headers_load_or_are_refused_without_a_panic() {
    let (model, heads, engine) =
        (copy_of("tiny-qwen3"), copy_of("tiny-qwen3/heads"), engine("tiny-qwen3"));
    let compact = copy_of("heads-v1");
    let files = [
        (&model, "config.json"),
        (&model, "model.safetensors"),
        (&heads, "config.json"),
        (&heads, "calibration.json"),
        (&heads, "aux_heads.pt"),
        (&compact, FILE),
    ];
    let edits =
        proptest::collection::vec((0..1200usize, prop_oneof![b'0'..=b'9', any::<u8>()]), 1..3);
    proptest!(seeded(400), |(file in 0..files.len(), edits in edits)| {
        let (folder, name) = files[file];
        let path = folder.path().join(name);
        let original = std::fs::read(&path).unwrap();
        std::fs::write(&path, damage(&original, &edits)).unwrap();
        let outcome = match file {
            0 | 1 => logits(folder.path()).map(drop),
            _ => engine.heads_loader().load(&HeadsSet::Published(folder.path().into())).map(drop),
        };
        std::fs::write(&path, original).unwrap();
        prop_assert!(outcome.err().is_none_or(|error| error.to_string().contains("a copy ") || error.to_string().contains("made for")));
    });
}

fn gguf_header(tensors: u64, keys: u64, rest: &[&[u8]]) -> Result<gguf::Header> {
    let start = [&b"GGUF\x03\0\0\0"[..], &tensors.to_le_bytes(), &keys.to_le_bytes()].concat();
    gguf::read_header(&[start, rest.concat()].concat()[..], Path::new("a.gguf"))
}

#[test]
fn absurd_gguf_headers_are_refused_with_their_limit() {
    let text = |text: &str| [&(text.len() as u64).to_le_bytes(), text.as_bytes()].concat();
    let (array, huge) = (9u32.to_le_bytes(), u64::MAX.to_le_bytes());
    assert_refused(gguf_header(65_537, 0, &[]), &["65,536"]);
    assert_refused(gguf_header(0, u64::MAX, &[]), &["65,536"]);
    assert_refused(gguf_header(0, 1, &[&huge]), &["256 MiB"]);
    assert_refused(gguf_header(0, 1, &[&(200u64 << 20).to_le_bytes()]), &["truncated"]);
    assert_refused(
        gguf_header(0, 1, &[&text("a"), &array, &[0; 4], &4_000_001u64.to_le_bytes()]),
        &["4 million"],
    );
    let nested = [&array[..], &1u64.to_le_bytes()].concat().repeat(10_000);
    assert_refused(gguf_header(0, 1, &[&text("a"), &array, &nested]), &["nested too deeply"]);
    assert_refused(
        gguf_header(0, 1, &[&text("general.alignment"), &[4, 0, 0, 0], &[0; 4]]),
        &["alignment"],
    );
    assert_refused(
        gguf_header(1, 0, &[&text("t"), &[2, 0, 0, 0], &huge, &huge, &[0; 12]]),
        &["`t`", "impossible shape"],
    );
    assert_refused(gguf::read_header(&b"<html>"[..], Path::new("a.gguf")), &["HTML page"]);
}

#[test]
fn a_split_gguf_needs_all_its_parts_and_a_cut_one_says_so() {
    let folder = copy_of("gguf");
    let [first, second] =
        [1, 2].map(|part| folder.path().join(format!("tiny-llama3-0000{part}-of-00002.gguf")));
    let bytes = std::fs::read(&second).unwrap();
    std::fs::write(&second, &bytes[..bytes.len() - 40]).unwrap();
    assert_refused(Checkpoint::open(&first), &["00002-of-00002", "truncated"]);
    std::fs::remove_file(&second).unwrap();
    assert_refused(Headers::open(&first), &["00002-of-00002"]);
    std::fs::rename(&first, folder.path().join("renamed.gguf")).unwrap();
    assert_refused(Headers::open(&folder.path().join("renamed.gguf")), &["one of 2 parts"]);
}

#[test]
fn damaged_gguf_headers_run_or_are_refused_without_a_panic() {
    let (original, folder) =
        (std::fs::read(fixture("gguf/tiny-qwen3.gguf")).unwrap(), tempfile::tempdir().unwrap());
    let tensors = Headers::open(&fixture("gguf/tiny-qwen3.gguf")).unwrap().tensors.by_name;
    let end = tensors.values().map(|info| info.offset as usize).min().unwrap();
    let byte = prop_oneof![0..16u8, any::<u8>()];
    let edits =
        proptest::collection::vec((prop_oneof![0..600usize, 0..end, end - 3500..end], byte), 1..3);
    // PROPTEST_CASES makes this a longer run.
    proptest!(seeded(ProptestConfig::default().cases), |(edits in edits)| {
        let path = folder.path().join("a.gguf");
        std::fs::write(&path, damage(&original, &edits)).unwrap();
        let reply = load(&options(&path, None)).and_then(|mut engine| {
            let prompt = engine.tokenizer().encode_raw("Hi")?;
            engine.generate(&prompt[..].into(), &request(1, None), &Default::default(), &mut drop)
        });
        prop_assert!(reply.err().is_none_or(|error| error.to_string().ends_with('.')));
    });
}

#[test]
fn a_token_that_gives_nan_harms_no_row_before_it_and_no_later_request() {
    let folder = copy_of("tiny-qwen3");
    let path = folder.path().join("model.safetensors");
    let mut bytes = std::fs::read(&path).unwrap();
    let (header_length, header) = safetensors::SafeTensors::read_metadata(&bytes).unwrap();
    let (start, _) = header.info("model.embed_tokens.weight").unwrap().data_offsets;
    bytes[8 + header_length + start + 99 * 128..][..128].fill(0xff);
    std::fs::write(&path, bytes).unwrap();

    let mut engine = load(&options(folder.path(), None)).unwrap();
    let request = crate::engine::request::Request { reuse_cache: true, ..request(4, None) };
    let wanted = ids(&generate(&mut engine, &[7, 8, 9], &request));
    generate(&mut engine, &[1], &request);
    assert_refused(try_generate(&mut engine, &[7, 8, 9, 99], &request), &["not numbers"]);
    let after = generate(&mut engine, &[7, 8, 9], &request);
    assert_eq!((ids(&after), after.stats.cached_tokens), (wanted, 2));
}
