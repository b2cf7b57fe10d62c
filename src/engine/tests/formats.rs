//! Every architecture and weight format, on each device that needs no GPU.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::base::error::Result;
use crate::bench::compare::is_identical;
use crate::device::DeviceChoice;
use crate::engine::Engine;
use crate::load::LoadOptions;
use crate::testing::*;
use crate::weights::checkpoint::Headers;
use crate::weights::config::Config;
use crate::weights::rope::Rope;

const DEVICES: [DeviceChoice; 2] = [DeviceChoice::Cpu, DeviceChoice::Candle];

fn on(device: DeviceChoice, model: &str, heads: Option<&str>) -> Engine {
    load(&LoadOptions { device, ..options(&fixture(model), heads.map(fixture).as_deref()) })
        .unwrap()
}

#[test]
fn the_relatives_follow_transformers_from_gguf_and_early_exit_stays_exact() {
    for name in ["tiny-smollm3", "tiny-qwen2", "tiny-qwen3-yarn"] {
        for device in DEVICES {
            let mut engine =
                on(device, &format!("gguf/{name}.gguf"), Some(&format!("{name}/heads")));
            let case = &cases(name)[0];
            assert_close(
                &first_logits(&mut engine, &case.prompt_ids),
                &case.first_logits,
                LOGIT_TOLERANCE,
            );
            let [full, early] = [None, Some(EAGER)]
                .map(|drafting| assert_follows_transformers(&mut engine, case, drafting));
            assert!(is_identical(&full, &early) && early.stats.drafted > 0, "{name} on {device:?}");
        }
    }
}

#[test]
fn every_family_follows_transformers_from_llama_cpps_own_gguf() {
    // llama.cpp's converter drops Mistral's window.
    for name in FAMILIES.into_iter().filter(|&name| name != "tiny-mistral") {
        let original = load(&options(&fixture(name), None)).unwrap();
        for device in DEVICES {
            let mut engine = on(device, &format!("converted/{name}.gguf"), None);
            assert_eq!(engine.identity().fingerprint, original.identity().fingerprint);
            for case in cases(name) {
                // It also cuts the unused end off Gemma's vocabulary.
                let logits = first_logits(&mut engine, &case.prompt_ids);
                assert_close(&logits, &case.first_logits[..logits.len().max(383)], LOGIT_TOLERANCE);
            }
            assert_follows_transformers(&mut engine, &cases(name)[0], None);
        }
    }
}

/// llama.cpp and the CPU both round the inputs of each product to 8 bits, in blocks of different
/// sizes. candle does not, and nor does llama.cpp when it is given the same weights as floats.
#[test]
fn whole_quantised_models_follow_llama_cpp() {
    #[derive(serde::Deserialize)]
    struct Wanted {
        tokens: Vec<u32>,
        logits: BTreeMap<String, Vec<f32>>,
        unrounded_logits: BTreeMap<String, Vec<f32>>,
    }
    let wanted: Wanted =
        crate::base::files::read_json(&fixture("quantised/expected.json")).unwrap();
    assert_eq!(wanted.logits.len(), 3);
    for (kind, logits) in &wanted.logits {
        for (device, tolerance) in [(DeviceChoice::Cpu, 0.025), (DeviceChoice::Candle, 0.003)] {
            let mut engine = on(device, &format!("quantised/{kind}.gguf"), None);
            let own = first_logits(&mut engine, &wanted.tokens);
            assert_near(&own, &wanted.unrounded_logits[kind], tolerance);
            assert_near(&own, logits, 0.05);
        }
    }
}

fn gguf_config(changes: Value) -> Result<Config> {
    let mut headers = Headers::open(&fixture("gguf/tiny-qwen2.gguf")).unwrap();
    for (key, value) in changes.as_object().unwrap() {
        headers.gguf.as_mut().unwrap().insert(format!("qwen2.{key}"), value.clone());
    }
    headers.config(&fixture(""))
}

fn json_config(changes: Value) -> Result<Config> {
    let folder = copy_of("tiny-qwen2");
    edit_json(folder.path(), "config.json", changes);
    Config::read(folder.path())
}

#[test]
fn linear_rope_scaling_is_applied_in_every_spelling() {
    let angles = |config: Result<Config>, position| {
        let rope = config.unwrap().layers[0].attention().unwrap().rope.clone().unwrap();
        Rope::new(&rope).angles(position).collect::<Vec<_>>()
    };
    let wanted = angles(json_config(json!({})), 25);
    let spellings = [
        json_config(json!({"rope_parameters": {"rope_type": "linear", "factor": 4}})),
        json_config(json!({"rope_scaling": {"type": "linear", "factor": 4}})),
        gguf_config(json!({"rope.scaling.type": "linear", "rope.scaling.factor": 4.0})),
        gguf_config(json!({"rope.scaling.factor": 4.0})),
        gguf_config(json!({"rope.scale_linear": 4.0})),
    ];
    for config in spellings {
        assert_eq!(angles(config, 100), wanted);
    }
    assert_eq!(
        angles(gguf_config(json!({"rope.scaling.type": "none", "rope.scaling.factor": 4.0})), 25),
        wanted
    );
    assert_eq!(angles(gguf_config(json!({"rope.scaling.attn_factor": 0.5})), 0)[0], (0.0, 0.5));
}

#[test]
fn a_key_that_changes_the_arithmetic_and_is_not_built_is_refused_by_name() {
    let of_json = json!({
        "partial_rotary_factor": 0.5, "layer_types": ["sliding_attention"], "is_causal": false,
        "use_sliding_window": true, "hidden_act": "gelu",
    });
    for (key, value) in of_json.as_object().unwrap() {
        assert_refused(json_config(json!({key: value})), &[key]);
    }
    let of_gguf = json!({
        "attention.causal": false, "attention.value_length": 8, "attention.sliding_window": 64,
        "rope.dimension_count": 8, "logit_scale": 0.5, "rope.scaling.yarn_log_multiplier": 0.1,
    });
    for (key, value) in of_gguf.as_object().unwrap() {
        assert_refused(gguf_config(json!({key: value})), &[key]);
    }
}

#[test]
fn published_heads_in_f32_are_held_in_16_bits() {
    use crate::weights::encoding::Encoding;
    let held = crate::draft::linear::held_encoding(
        Encoding::F32,
        &json_config(json!({})).unwrap(),
        Default::default(),
    );
    assert_eq!(held, Encoding::Bf16);
}
