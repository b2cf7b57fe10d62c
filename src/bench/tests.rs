use serde_json::json;

use super::compare::Case;
use super::recording::Recording;
use super::sweep::run::Sweeper;
use super::sweep::tally::{self, Seconds};
use super::sweep::{Kind, Sweep};
use crate::base::files::read_json;
use crate::base::watch::Watch;
use crate::decode::Source;
use crate::draft::linear::exits::Exits;
use crate::engine::request::Drafting;
use crate::inspect::report::Machine;
use crate::inspect::{lens, synthetic};
use crate::report::charts;
use crate::report::export::export;
use crate::serve::tune::Profile;
use crate::testing::*;
use crate::weights::encoding::Encoding;

#[test]
fn the_lens_ranks_greedy_tokens_first_at_the_top_and_its_entropies_follow_transformers() {
    for name in MODELS {
        let mut engine = engine(name);
        for case in cases(name) {
            let tokens = generate(&mut engine, &case.prompt_ids, &request(130, None)).tokens;
            let mut read = |wanted| {
                lens::read(&mut engine, &case.prompt_ids, &tokens, wanted, &Watch::default())
                    .unwrap()
            };
            let (all, last) = (read(0..tokens.len()), read(tokens.len() - 1..tokens.len()));
            assert!(
                all.iter().all(|lens| lens.layers.len() == 6 && lens.layers[5].rank == Some(1))
            );
            assert_eq!(json!(all.last()), json!(last[0]));
            for (head, wanted) in all[0].heads.iter().zip(&case.first_heads) {
                assert_eq!(head.reading.top[0].id, wanted.id);
                assert_close(&[head.entropy.unwrap()], &[wanted.entropy], 0.01);
            }
        }
    }
}

#[test]
fn all_sources_together_are_never_the_heads_alone() {
    let mut engine = engine("tiny-llama3");
    let prompt = cases("tiny-llama3").remove(0).prompt_ids[..].into();
    let request = &request(6, Some(Drafting { lookup: false, ..EAGER }));
    let watch = &Watch::default();
    let sweep = Sweeper { engine: &mut engine, request, repeats: 1, stock: None, watch }
        .run(&[Case { category: None, text: String::new(), prompt }])
        .unwrap();
    assert!(sweep.together().unwrap().sources.iter().any(|own| own.source == Source::Lookup));
}

#[test]
fn a_sweep_tries_every_setting_and_users_text_stays_text_in_its_exports() {
    let (mut engine, folder) = (engine("tiny-llama3"), tempfile::tempdir().unwrap());
    let case = |text: &str| Case {
        category: Some(text.into()),
        text: text.into(),
        prompt: cases("tiny-llama3").remove(0).prompt_ids[..].into(),
    };
    let (request, watch) = (&request(12, Some(EAGER)), &Watch::default());
    let mut sweep = Sweeper { engine: &mut engine, request, repeats: 2, stock: None, watch }
        .run(&["=1+1", "</text>"].map(case))
        .unwrap();
    assert!(
        sweep.identical
            && sweep.of_kind(Kind::Level).count() == engine.heads().calibration().levels.len()
    );
    assert!(
        sweep.of_kind(Kind::LookupOnly).all(|setting| setting.heads.is_empty())
            && sweep.together().is_some()
    );
    for setting in sweep.of_kind(Kind::Level) {
        let gain: f64 = setting.sources.iter().map(|own| own.gain).sum();
        assert!(
            (1.0 + gain - setting.speedup).abs() < 1e-9 && setting.end_to_end_speedup > Some(0.0)
        );
    }

    sweep.setup.model = "</text>\u{1}&".into();
    let [csv, svg, json] = ["a.csv", "a.SVG", "a.json"].map(|name| folder.path().join(name));
    [&csv, &svg, &json].iter().for_each(|path| export(&sweep, path).unwrap());
    let rows: Vec<_> = csv::Reader::from_path(csv).unwrap().records().map(Result::unwrap).collect();
    assert!(
        rows.iter().any(|row| &row[4] == "'=1+1")
            && !rows.iter().flatten().any(|cell| cell.starts_with('='))
    );
    let svg = std::fs::read_to_string(svg).unwrap();
    assert_eq!(svg.matches("<text").count(), svg.matches("</text>").count());
    assert!(svg.matches("&lt;/text&gt;").count() >= 2 && !svg.contains('\u{1}'));
    assert_eq!(Sweep::open(&json).unwrap().verdict, sweep.verdict);
    assert_refused(export(&sweep, &folder.path().join("a.png")), &[".csv, .json or .svg"]);
}

#[test]
fn a_gain_within_its_noise_is_not_called_one() {
    let interval =
        |runs: &[[f64; 2]]| tally::interval(runs.iter().map(|&[full, own]| Seconds { full, own }));
    assert_eq!([interval(&[[2.0, 1.0]; 2]), interval(&[[2.0, 1.0]; 9])], [None, Some([2.0, 2.0])]);
    let mut sweep = Sweep::open(&fixture("saved-run-v1.json")).unwrap();
    sweep.setup.repeats = 5;
    assert!(sweep.judge().starts_with("Use "));
    let noisy = interval(&[[1.0, 0.5], [1.0, 1.4], [1.0, 0.6], [1.0, 1.3], [1.0, 1.0]]);
    sweep.settings.iter_mut().for_each(|setting| setting.interval = noisy);
    assert!(sweep.judge().starts_with("Nothing clearly pays"));
    sweep.setup.repeats = 1;
    assert!(sweep.judge().contains("timed 2 times") && sweep.judge().contains("too few"));
    assert!(charts::of_sweep(&sweep)[0].series[1].marks.iter().all(|mark| mark.span.is_none()));
}

#[test]
fn a_prompt_with_no_decoded_token_has_no_speedup() {
    let mut engine = engine("tiny-llama3");
    let prompt = cases("tiny-llama3").remove(0).prompt_ids;
    let label = tally::Label { name: "Auto".into(), kind: Kind::Auto, accuracy: None };
    let mut tally = tally::Tally::default();
    for (index, max_tokens) in [8, 1].into_iter().enumerate() {
        let reply = generate(&mut engine, &prompt, &request(max_tokens, Some(EAGER)));
        tally.add(index, &reply, 1.0, Seconds::default());
    }
    let sweep = Sweep::open(&fixture("saved-run-v2.json")).unwrap();
    let by_prompt = tally.summarise(label, &sweep, &[]).by_prompt;
    assert!(by_prompt[0].is_some() && by_prompt[1].is_none());

    let folder = tempfile::tempdir().unwrap();
    export(&sweep, &folder.path().join("a.csv")).unwrap();
    let mut table = csv::Reader::from_path(folder.path().join("a.csv")).unwrap();
    let speedups: Vec<String> = table.records().map(|row| row.unwrap()[5].to_owned()).collect();
    assert!(speedups.contains(&String::new()) && !speedups.contains(&"0.0000".to_owned()));
}

#[test]
fn files_of_version_1_open_whole_and_newer_or_damaged_ones_say_so() {
    type Open = fn(&std::path::Path) -> crate::base::error::Result<String>;
    let formats: [(&str, Open); 4] = [
        ("saved-run-v1.json", |path| Sweep::open(path).map(|own| json!(own).to_string())),
        ("profile-v1.json", |path| Profile::open(path).map(|own| json!(own).to_string())),
        ("recording-v1.json", |path| Recording::open(path).map(|own| json!(own).to_string())),
        ("exits-v1/exits.json", |path| {
            Exits::read(path.parent().unwrap()).map(|own| json!(own).to_string())
        }),
    ];
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("exits.json");
    for (name, open) in formats {
        let text = std::fs::read_to_string(fixture(name)).unwrap();
        let reopened: serde_json::Value =
            serde_json::from_str(&open(&fixture(name)).unwrap()).unwrap();
        let stored = rounded(&read_json(&fixture(name)).unwrap());
        assert!(holds_all_of(&rounded(&reopened), &stored), "{name}");
        std::fs::write(&path, format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
        assert_eq!(open(&path).unwrap(), open(&fixture(name)).unwrap());
        std::fs::write(&path, text.replacen(": 1,", ": 9,", 1)).unwrap();
        assert_refused(open(&path), &["version 9", "Update dssd"]);
        std::fs::write(&path, &text.as_bytes()[..text.len() / 2]).unwrap();
        assert_refused(open(&path), &["not a whole"]);
    }
}

/// Whether `value` is `stored`, but for any fields that have been added since.
fn holds_all_of(value: &serde_json::Value, stored: &serde_json::Value) -> bool {
    use serde_json::Value::{Array, Object};
    match (value, stored) {
        (Object(fields), Object(stored)) => stored
            .iter()
            .all(|(key, stored)| fields.get(key).is_some_and(|own| holds_all_of(own, stored))),
        (Array(items), Array(stored)) => {
            items.len() == stored.len()
                && items.iter().zip(stored).all(|(own, stored)| holds_all_of(own, stored))
        }
        _ => value == stored,
    }
}

/// A value with its numbers rounded, since some are held as f32.
fn rounded(value: &serde_json::Value) -> serde_json::Value {
    match value {
        serde_json::Value::Number(number) => json!(number.as_f64().unwrap() as f32),
        serde_json::Value::Array(items) => items.iter().map(rounded).collect(),
        serde_json::Value::Object(entries) => {
            entries.iter().map(|(key, value)| (key.clone(), rounded(value))).collect()
        }
        other => other.clone(),
    }
}

#[test]
fn inspect_prints_the_loaders_plan_and_describes_what_cannot_run() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.gguf");
    let options = options(&path, None);
    let machine = Machine::survey(&options).unwrap();
    let inspect = || machine.inspect(&options, &offline_hub(), &Watch::default()).unwrap();
    let shape = synthetic::ModelShape {
        architecture: "llama",
        keys: synthetic::shapes::usual_keys(2, 256, 512, [4, 2, 64]),
        vocab: 300,
        is_tied: false,
    };
    let mixed = |tensor: &str, layer| {
        Encoding::ALL
            [(tensor.bytes().map(usize::from).sum::<usize>() + layer) % Encoding::ALL.len()]
    };
    shape.write(&path, &mixed, &Watch::default()).unwrap();
    let mut engine = load(&options).unwrap();
    assert_eq!(inspect().estimate, Some(engine.plan().estimate));
    assert!(
        inspect().tensor_types.len() > 6
            && first_logits(&mut engine, &[1, 2]).iter().all(|logit| logit.is_finite())
    );
    drop(engine);

    // The first tensor's type stands after its name, its rank and its two sizes.
    let mut bytes = std::fs::read(&path).unwrap();
    let at = bytes.windows(17).position(|name| name == b"token_embd.weight").unwrap();
    bytes[at + 17 + 20] = 16;
    std::fs::write(&path, bytes).unwrap();
    assert!(inspect().unsupported.unwrap().contains("IQ2_XXS. Use a model in F32"));
    let mut bytes = std::fs::read(&path).unwrap();
    while let Some(at) = bytes[..at].windows(5).position(|name| name == b"llama") {
        bytes[at..at + 5].copy_from_slice(b"mamba");
    }
    std::fs::write(&path, bytes).unwrap();
    assert!(
        inspect().unsupported.unwrap().contains("mamba") && inspect().architecture["layers"] == 2
    );
}
