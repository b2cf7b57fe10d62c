//! A GPU's kernels against plain loops and the CPU, on odd shapes and every weight type.

use serde::Serialize;

use super::synthetic::{Shape, random_rows};
use crate::base::error::{IoContext, Result};
use crate::base::watch::{Unit, Watch};
use crate::bench::compare::is_identical;
use crate::device::DeviceChoice;
use crate::device::{Device, Draw, Part, Place, Write};
use crate::draft::calibration::{Calibration, Level};
use crate::engine::request::{Accuracy, Drafting, Request};
use crate::engine::{Engine, LoadOptions};
use crate::hub::Hub;
use crate::model::Model;
use crate::sample::Sampler;
use crate::weights::encoding::Encoding;

const ODD: Shape = Shape {
    architecture: "qwen3",
    layers: 2,
    hidden: 51,
    inner: 77,
    heads: [3, 1, 10],
    vocab: 301,
    is_tied: true,
};
const BLOCKED: Shape = Shape {
    architecture: "llama",
    layers: 2,
    hidden: 256,
    inner: 256,
    heads: [2, 2, 128],
    vocab: 290,
    is_tied: false,
};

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
    // Neighbouring tensors differ in type, so that every way of stacking them is used. Against
    // quantised weights the CPU rounds its inputs to 8 bits, which alone moves logits by about 3%.
    let models = [
        ("odd shapes", ODD, &Encoding::ALL[..3], 270, 0.005),
        ("mixed types", BLOCKED, &Encoding::ALL[3..], 30, 0.06),
    ];
    for (name, shape, encodings, length, tolerance) in models {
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
    model.prefill(0, prompt, 0, &Watch::default())?;
    let mut logits = Vec::new();
    for (position, tokens) in (prompt.len()..).step_by(chunk).zip(rest.chunks(chunk)) {
        model.start_rows(0, tokens, Place { sequence: 0, position })?;
        model.forward(0..model.config().layers, 0..chunk, &[])?;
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
