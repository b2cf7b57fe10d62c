//! A GPU's kernels against plain loops and the CPU, on odd shapes and every weight type.

use serde::Serialize;
use serde_json::json;

use super::synthetic::shapes::{usual_keys, with};
use super::synthetic::{ModelShape, random_rows};
use crate::base::error::{IoContext, Result};
use crate::base::watch::{Unit, Watch};
use crate::bench::compare::is_identical;
use crate::device::DeviceChoice;
use crate::device::{Device, Draw, Part, Place, Write};
use crate::draft::calibration::{Calibration, Level};
use crate::engine::Engine;
use crate::engine::request::{Accuracy, Drafting, Request};
use crate::hub::Hub;
use crate::load::LoadOptions;
use crate::model::{Model, Wanted};
use crate::sample::Sampler;
use crate::weights::encoding::Encoding;

/// A tiny model of random weights.
struct Trial {
    name: &'static str,
    shape: ModelShape,
    /// Neighbouring tensors take these in turn, so that every way of stacking them is used.
    encodings: &'static [Encoding],
    tokens: u32,
    tolerance: f32,
}

fn trials() -> [Trial; 5] {
    let shape = |architecture, keys| ModelShape { architecture, keys, vocab: 301, is_tied: true };
    let in_floats = |name, shape, tokens| Trial {
        name,
        shape,
        encodings: &Encoding::ALL[..3],
        tokens,
        tolerance: 0.005,
    };
    let experts =
        json!({"expert_count": 5, "expert_used_count": 2, "expert_feed_forward_length": 21});
    let recurrent = json!({
        "full_attention_interval": 2, "rope.dimension_count": 4, "ssm.conv_kernel": 4, "ssm.state_size": 19,
        "ssm.group_count": 2, "ssm.time_step_rank": 4, "ssm.inner_size": 140,
    });
    let windows = json!({
        "attention.sliding_window_pattern": [true, false, true, false], "attention.sliding_window": 9,
        "attention.shared_kv_layers": 2, "attention.key_length_swa": 10, "embedding_length_per_layer_input": 7,
        "final_logit_softcapping": 3.0,
    });
    let odd = || usual_keys(2, 51, 77, [3, 1, 10]);
    [
        in_floats("odd shapes", shape("qwen3", odd()), 270),
        in_floats("experts", shape("qwen3moe", with(odd(), experts)), 40),
        in_floats("recurrent layers", shape("qwen35", with(odd(), recurrent)), 30),
        Trial {
            tolerance: 0.03,
            ..in_floats(
                "windows and wide heads",
                shape("gemma4", with(usual_keys(4, 51, 77, [2, 1, 260]), windows)),
                30,
            )
        },
        // Against quantised weights the CPU rounds its inputs to 8 bits, which alone moves logits by about 3%.
        Trial {
            name: "mixed types",
            shape: ModelShape {
                vocab: 290,
                is_tied: false,
                ..shape("llama", usual_keys(2, 256, 256, [2, 2, 128]))
            },
            encodings: &Encoding::ALL[3..],
            tokens: 30,
            tolerance: 0.06,
        },
    ]
}

#[derive(Serialize)]
pub struct Finding {
    pub check: String,
    pub passed: bool,
    /// The largest difference over the largest value or, where they must be equal, 0 or 1.
    pub error: f32,
}

impl Finding {
    fn close(check: String, actual: &[f32], wanted: &[f32], tolerance: f32) -> Self {
        let largest = |values: &mut dyn Iterator<Item = f32>| {
            values.map(f32::abs).max_by(f32::total_cmp).unwrap_or(f32::NAN)
        };
        let error = largest(&mut actual.iter().zip(wanted).map(|(a, b)| a - b))
            / largest(&mut wanted.iter().copied());
        Self { check, passed: error <= tolerance && actual.len() == wanted.len(), error }
    }

    fn equal(check: String, passed: bool) -> Self {
        Self { check, passed, error: f32::from(!passed) }
    }
}

pub fn check(options: &LoadOptions, watch: &Watch) -> Result<Vec<Finding>> {
    let search = DeviceChoice::GPU.find_gpu(None, &options.processor()?)?;
    let gpu = search.device().expect("a GPU that is demanded is found, or else an error");
    let mut findings = Vec::new();
    for encoding in Encoding::ALL {
        watch.report(&format!("Checking {} products", encoding.name()), 0, 0, Unit::Steps)?;
        findings.extend(products(&**gpu, encoding)?);
    }
    let folder = tempfile::tempdir().writing(&std::env::temp_dir())?;
    for Trial { name, shape, encodings, tokens: length, tolerance } in trials() {
        watch.report(&format!("Checking a model of {name}"), 0, 0, Unit::Steps)?;
        let path = folder.path().join(format!("{}.gguf", shape.architecture));
        shape.write(
            &path,
            &|tensor, layer| {
                encodings
                    [(tensor.bytes().map(usize::from).sum::<usize>() + layer) % encodings.len()]
            },
            &Watch::default(),
        )?;
        let load = |device| {
            let (model, heads) = (path.to_string_lossy().into(), Some("own:1".into()));
            let options = LoadOptions {
                model,
                heads,
                device,
                context: Some(300),
                threads: options.threads,
                ..LoadOptions::default()
            };
            Engine::load(&options, &Hub::from_env(), watch)
        };
        let (mut on_gpu, mut on_cpu) = (load(DeviceChoice::GPU)?, load(DeviceChoice::Cpu)?);
        let tokens: Vec<u32> = (0..length).map(|position| position * 7 % 23 * 11).collect();
        let logits = last_logits(on_gpu.parts().model, &tokens, 11)?;
        findings.push(Finding::close(
            format!("{name}: logits follow the CPU's"),
            &logits,
            &last_logits(on_cpu.parts().model, &tokens, 11)?,
            tolerance,
        ));
        findings.push(Finding::equal(
            format!("{name}: tokens are drawn as on the CPU"),
            draws_agree(on_gpu.parts().model)?,
        ));
        let stepwise = last_logits(on_gpu.parts().model, &tokens, 1)?;
        findings.push(Finding::equal(
            format!("{name}: a row at a time gives the same bits"),
            stepwise == logits,
        ));
        findings.push(Finding::equal(
            format!("{name}: early exit gives the full model's reply"),
            replies_agree(&mut on_gpu, &tokens, watch)?,
        ));
    }
    Ok(findings)
}

fn products(gpu: &dyn Device, encoding: Encoding) -> Result<[Finding; 2]> {
    let (outputs, count, inputs) = (45, 27, if encoding.is_quantised() { 768 } else { 601 });
    let mut random = fastrand::Rng::with_seed(1);
    let stored = encoding.encode(random_rows(&mut random, outputs, inputs))?;
    let linear = gpu.linear(&[Part::new(&stored, encoding, outputs, inputs)])?;
    // Rows from very small to larger than f16 can hold.
    let size = |row: usize| 10f32.powi(row as i32 % 10 - 3);
    let rows: Vec<f32> = (0..count)
        .flat_map(|row| {
            random_rows(&mut random, 1, inputs).into_iter().map(move |value| value * size(row))
        })
        .collect();
    let weights = encoding.decode(&stored)?;
    let dot =
        |row: &[f32], weights: &[f32]| row.iter().zip(weights).map(|(a, b)| a * b).sum::<f32>();
    let wanted: Vec<f32> = rows
        .chunks(inputs)
        .flat_map(|row| weights.chunks(inputs).map(move |weights| dot(row, weights)))
        .collect();

    let (rows, mut results) = (gpu.upload(&rows)?, gpu.zeros(count * outputs)?);
    linear.apply(rows.all(), None, Write::Replace, results.all_mut())?;
    let together = results.all().read()?.into_owned();
    let last_row = rows.slice((count - 1) * inputs..count * inputs);
    linear.apply(last_row, None, Write::Replace, results.slice_mut(0..outputs))?;
    let levelled = |values: &[f32]| -> Vec<f32> {
        values.iter().enumerate().map(|(at, value)| value / size(at / outputs)).collect()
    };
    let name = encoding.name();
    Ok([
        Finding::close(
            format!("{name}: products follow a plain loop"),
            &levelled(&together),
            &levelled(&wanted),
            2e-3,
        ),
        Finding::equal(
            format!("{name}: a row alone gives the same bits"),
            *results.slice(0..outputs).read()? == together[(count - 1) * outputs..],
        ),
    ])
}

/// The logits after each of the last 22 tokens, which are run `chunk` at a time.
fn last_logits(model: &mut Model, tokens: &[u32], chunk: usize) -> Result<Vec<f32>> {
    let (prompt, rest) = tokens.split_at(tokens.len() - 22);
    model.prefill(0, prompt, &Watch::default())?;
    let mut logits = Vec::new();
    for (position, tokens) in (prompt.len()..).step_by(chunk).zip(rest.chunks(chunk)) {
        model.start_rows(0, tokens, Place { sequence: 0, position })?;
        model.forward(0..chunk, Wanted::all(&[]), &Watch::default())?;
        logits.extend_from_slice(&model.logits(&(0..chunk).collect::<Vec<_>>())?);
    }
    Ok(logits)
}

/// On the rows that [`last_logits`] left.
fn draws_agree(model: &mut Model) -> Result<bool> {
    let settings = [(0.0, 0, 1.0), (1.0, 0, 1.0), (1.5, 5, 1.0), (0.8, 0, 0.3), (2.0, 40, 0.5)];
    let draw = |row: usize| {
        let (temperature, top_k, top_p) = settings[row % settings.len()];
        Draw {
            row: row * 3 % 11,
            position: row,
            sampler: Sampler { temperature, top_k, top_p, seed: 5 },
        }
    };
    let (draws, vocab): (Vec<Draw>, _) = ((0..20).map(draw).collect(), model.config().vocab_size);
    let logits = model.logits(&draws.iter().map(|draw| draw.row).collect::<Vec<_>>())?;
    let wanted: Vec<_> = draws
        .iter()
        .zip(logits.chunks(vocab))
        .map(|(draw, logits)| draw.sampler.pick(logits, draw.position))
        .collect();
    Ok(model.draw(&draws)? == wanted)
}

/// Ungated, with a threshold that every guess passes, so that drafts are made at every chance.
fn replies_agree(engine: &mut Engine, prompt: &[u32], watch: &Watch) -> Result<bool> {
    let thresholds = vec![Some(f32::INFINITY)];
    let levels = vec![Level { accuracy: 0.0, thresholds }];
    engine.use_calibration(Calibration { levels, ..Calibration::default() });
    let drafting = Drafting { accuracy: Accuracy::Level(0.0), ungated: true, ..Drafting::AUTO };
    let sampler = Sampler { temperature: 0.7, ..Sampler::GREEDY };
    let mut reply = |drafting| {
        let request = Request { sampler, reuse_cache: true, ..Request::greedy(12, drafting) };
        engine.generate(&prompt.into(), &request, watch, &mut |_| {})
    };
    let (full, early_exit) = (reply(None)?, reply(Some(drafting))?);
    Ok(is_identical(&full, &early_exit) && early_exit.stats.drafted > 0)
}
