use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use candle_core::{Device, Tensor};

use super::adam::AdamW;
use super::calibrate::level;
use super::data::{Goal, Purpose};
use super::network::Network;
use super::objective::{Objective, Sample};
use super::recalibrate::recalibrate;
use super::store::Store;
use super::survey::Survey;
use super::{Coverage, Data, Job, openers, train};
use crate::base::error::Error;
use crate::base::math::dot;
use crate::base::watch::Watch;
use crate::bench::compare::is_identical;
use crate::draft::compact::file::HeadCard;
use crate::draft::compact::shortlist::{Shortlist, Spread, context_cues};
use crate::draft::store::HeadsStore;
use crate::draft::walk::Reading;
use crate::engine::Engine;
use crate::engine::request::Drafting;
use crate::sample::top;
use crate::testing::*;
use crate::text::prompts::{Prompt, read_prompts};

/// Tests end by their token goal and the epoch limit, never by the clock.
const AMPLE: Duration = Duration::from_secs(3600);

fn data(folder: &Path, lines: impl Iterator<Item = String>) -> Data {
    let path = folder.join("data");
    std::fs::write(&path, lines.collect::<Vec<_>>().join("\n")).unwrap();
    Data::new(Some(read_prompts(&path).unwrap().prompts))
}

fn short_chats(folder: &Path) -> Data {
    let chat = |number| {
        format!(
            r#"{{"messages": [{{"role": "user", "content": "Q{number}"}}, {{"role": "assistant", "content": "The full model then checks every draft."}}]}}"#
        )
    };
    data(folder, (0..24).map(chat))
}

fn narrow_head() -> HeadCard {
    HeadCard { depth: 0, width: Some(32), blocks: vec![16], ..HeadCard::default() }
}

fn gather(engine: &mut Engine, data: &Data, folder: &Path, tokens: Option<usize>) -> Store {
    let goal = Goal { time: AMPLE, tokens, purpose: Purpose::Training, whole_job: AMPLE };
    data.gather(engine, &[3], folder, &goal, &Watch::default()).unwrap().store
}

#[test]
fn stored_states_are_the_models_own_for_written_and_for_given_replies() {
    let (mut engine, folder) = (engine("tiny-qwen3"), tempfile::tempdir().unwrap());
    for (name, data) in [("own", Data::new(None)), ("given", short_chats(folder.path()))] {
        let store = gather(&mut engine, &data, &folder.path().join(name), Some(400));
        assert!(store.supervised_tokens(true) > 0 && store.supervised_tokens(false) > 100);
        for record in store.records.iter().step_by(5) {
            let supervised = record.example.supervised();
            for position in [supervised.start - 1, supervised.end - 1] {
                let logits = first_logits(&mut engine, &record.example.tokens[..=position]);
                assert_eq!(store.state(record, position).unwrap().top, top(&logits, 12));
            }
        }
    }
}

#[test]
fn a_torn_record_is_written_again_and_other_data_is_refused() {
    let (mut engine, folder) = (engine("tiny-qwen3"), tempfile::tempdir().unwrap());
    let data = short_chats(folder.path());
    assert_eq!(gather(&mut engine, &data, folder.path(), None).records.len(), 24);
    let file =
        std::fs::File::options().write(true).open(folder.path().join("harvest.bin")).unwrap();
    file.set_len(file.metadata().unwrap().len() - 5).unwrap();
    assert_eq!(gather(&mut engine, &data, folder.path(), Some(1)).records.len(), 23);
    assert_eq!(gather(&mut engine, &data, folder.path(), None).records.len(), 24);
    assert_refused(
        Store::open(&folder.path().join("harvest.bin"), "another", 128, 384),
        &["another model or other data"],
    );
}

#[test]
fn one_optimiser_step_moves_every_tensor_and_a_few_learn_the_batch() {
    let (mut engine, folder) = (engine("tiny-qwen3"), tempfile::tempdir().unwrap());
    let store = gather(&mut engine, &short_chats(folder.path()), folder.path(), None);
    let survey = Survey::new(&store, false, engine.model()).unwrap();
    // With a short shortlist, one answer is common, one is in the context and one is neither.
    let shortlist = Shortlist::new((0..50).collect(), survey.hidden[1].clone(), engine.model());
    let objective = Objective::new(shortlist, engine.model()).unwrap();
    let context = &[1, 200, 201, 200, 201, 7, 200];
    let samples = [9, 201, 300].map(|token| Sample {
        context,
        teacher_top: vec![(token, 1.0)],
        final_hidden: vec![0.0; 64],
    });
    let mut random = fastrand::Rng::with_seed(0);
    let network = Network::new(64, 3, &narrow_head(), &mut random).unwrap();
    let network = network.with_skip(&[0.1; 64]).unwrap();
    let input = Tensor::from_iter((0..3 * 192).map(|_| random.f32() - 0.5), &Device::Cpu)
        .unwrap()
        .reshape((3, 192))
        .unwrap();
    let mut optimiser = AdamW::new(network.variables().cloned());
    let values = |tensor: &Tensor| tensor.flatten_all().unwrap().to_vec1::<f32>().unwrap();

    for step in 0..40 {
        let before: Vec<_> = network.variables().map(|variable| values(variable)).collect();
        let pass = network.forward(input.clone()).unwrap();
        let mut marks = objective.mark(&pass, &samples).unwrap();
        let (at_prediction, at_extras) = objective.gradients(&mut marks).unwrap();
        let gradients = network.backward(&pass, &at_prediction, &at_extras).unwrap();
        // Weight decay alone would change a tensor, so its gradient is checked too.
        assert!(network.variables().all(|variable| {
            values(gradients.get(variable).unwrap()).iter().any(|&slope| slope != 0.0)
        }));
        optimiser.step(&[gradients], 0.003).unwrap();
        assert!(
            network.variables().zip(before).all(|(variable, before)| values(variable) != before)
        );
        if step == 39 {
            assert_eq!([marks.answers[0].1, marks.answers[1].1], [Some(9), Some(201)]);
        }
    }
}

#[test]
fn cancelled_training_leaves_earlier_heads_whole_and_resumes() {
    let (mut engine, folder) = (engine("tiny-qwen3"), tempfile::tempdir().unwrap());
    let job = Job {
        data: short_chats(folder.path()),
        out: folder.path().join("out"),
        time: AMPLE,
        tokens: None,
        keep_data: false,
        width: 48,
        store: None,
    };
    let path = job.out.join("heads.safetensors");
    let earlier = std::fs::read(fixture("heads-v1/heads.safetensors")).unwrap();
    crate::base::output::write_atomically(&path, &earlier).unwrap();
    assert_refused(
        train(&mut engine, &job, &Watch::default()).map(drop),
        &["belongs to other heads"],
    );
    // As an earlier run with `--keep-data` leaves the folder.
    std::fs::create_dir(job.out.join(super::WORK_FOLDER)).unwrap();

    let own = Arc::new(OnceLock::<Watch>::new());
    let canceller = Arc::clone(&own);
    let at_second_head = move |progress: crate::base::watch::Progress| {
        if progress.label.contains("depth 3") {
            canceller.get().unwrap().cancel();
        }
    };
    assert!(matches!(
        train(&mut engine, &job, own.get_or_init(|| Watch::new(at_second_head))),
        Err(Error::Cancelled)
    ));
    assert!(std::fs::read(&path).unwrap() == earlier);

    let (sender, labels) = std::sync::mpsc::channel();
    let trained =
        train(&mut engine, &job, &Watch::new(move |progress| sender.send(progress.label).unwrap()))
            .unwrap();
    assert_eq!(
        labels.try_iter().filter(|label| label.contains("depth 0")).count(),
        1,
        "the first head was fitted again"
    );
    assert_eq!(trained.card.heads.iter().map(|head| head.depth).collect::<Vec<_>>(), [0, 3, 4, 5]);
    // A guess at random is right once in 384.
    assert!(trained.card.heads.iter().all(|head| head.agreement > 0.1), "{:?}", trained.card.heads);
    assert_eq!(std::fs::read_dir(&job.out).unwrap().count(), 1);
}

#[test]
fn training_goes_on_from_replies_that_were_recorded_at_other_depths() {
    let (mut engine, folder) = (engine("tiny-qwen3"), tempfile::tempdir().unwrap());
    let (data, out) = (short_chats(folder.path()), folder.path().join("out"));
    drop(gather(&mut engine, &data, &out.join(super::WORK_FOLDER), None));
    let job =
        Job { data, out, time: AMPLE, tokens: None, keep_data: false, width: 16, store: None };
    let trained = train(&mut engine, &job, &Watch::default()).unwrap();
    assert_eq!(trained.card.heads.iter().map(|head| head.depth).collect::<Vec<_>>(), [0, 3]);
}

#[test]
fn published_heads_can_be_put_on_a_shortlist_with_new_thresholds() {
    let (mut engine, folder) = (engine("tiny-qwen3"), tempfile::tempdir().unwrap());
    let data = data(folder.path(), (0..12).map(|number| format!("Question {number}")));
    let out = folder.path().join("out");
    let made = recalibrate(&mut engine, &data, AMPLE, true, &out, &Watch::default()).unwrap();
    let mut reloaded = load(&options(&fixture("tiny-qwen3"), Some(&out))).unwrap();
    assert!(!reloaded.heads().read_whole_vocabulary());
    assert_eq!(reloaded.heads().calibration().to_stored(), made.calibration);
    assert!(engine.heads().read_whole_vocabulary());
    let prompt =
        reloaded.tokenizer().encode_chat(&Prompt::from_text("Question 3").messages, false).unwrap();
    let [full, early] = [None, Some(Drafting { lookup: false, ..EAGER })]
        .map(|drafting| generate(&mut reloaded, &prompt, &request(100, drafting)));
    assert!(is_identical(&full, &early) && early.heads.iter().any(|head| head.accepted > 0));
}

#[test]
fn threshold_is_the_highest_that_keeps_the_level_among_tokens_that_reach_the_head() {
    let reading =
        |index: usize, right| Some(Reading { uncertainty: index as f32, right, preempted: false });
    // Head 0 is right on the first 30 tokens. Head 1 is right on those too, and on no others.
    let tokens: Vec<_> = (0..100).map(|index| vec![reading(index, index < 30); 2]).collect();
    assert_eq!(level(0.75, &tokens, 2).thresholds, [Some(39f32.next_up()), None]);
    assert_eq!(level(0.99, &tokens, 2).thresholds, [Some(29f32.next_up()), None]);
}

#[test]
fn openers_are_expanded_and_none_is_a_benchmark_prompt() {
    let benchmark = include_str!("../../assets/prompts.jsonl");
    let mut random = fastrand::Rng::with_seed(0);
    for opener in (0..3000).map(|_| openers::draw(&mut random)) {
        assert!(!opener.contains(['{', '|', '}']), "{opener}");
        assert!(opener.split(' ').count() < 6 || !benchmark.contains(&opener), "{opener}");
    }
}

#[test]
fn the_written_out_gradient_is_the_slope_of_the_loss() {
    let engine = engine("tiny-qwen3");
    let spread = Spread { mean: vec![0.1; 64], deviation: vec![0.5; 64] };
    let shortlist = Shortlist::new((0..50).collect(), spread, engine.model());
    let objective = Objective::new(shortlist, engine.model()).unwrap();
    // One label is on the shortlist, one is in the context and one is neither.
    let (context, labels) = (&[1, 200, 201, 200, 7, 201, 200], [9, 201, 300]);
    let samples = labels.map(|token| Sample {
        context,
        teacher_top: vec![(token, 1.0)],
        final_hidden: vec![0.25; 64],
    });
    let mut random = fastrand::Rng::with_seed(0);
    let network = Network::new(64, 3, &narrow_head(), &mut random).unwrap();
    let network = network.with_skip(&[0.1; 64]).unwrap();
    let input = Tensor::from_vec(
        (0..3 * 192).map(|_| 4.0 * random.f32() - 2.0).collect(),
        (3, 192),
        &Device::Cpu,
    )
    .unwrap();

    let loss = || {
        let pass = network.forward(input.clone()).unwrap();
        let (predictions, extras) =
            (pass.prediction.to_vec2::<f32>().unwrap(), pass.extras.to_vec2::<f32>().unwrap());
        let mut total = 0.0;
        for ((prediction, extras), label) in predictions.iter().zip(&extras).zip(labels) {
            let cues = context_cues(context);
            let logit = |token: u32| {
                let scorer = objective.shortlist.scorer(token, engine.model());
                let cued = cues
                    .iter()
                    .find(|cued| cued.0 == token)
                    .map_or(0.0, |cued| dot(&extras[..3], &cued.1));
                f64::from(dot(&scorer.weights, prediction) + scorer.bias + cued)
            };
            let none_of_these = f64::from(extras[3]);
            let sum = (0..50).chain([200, 201]).map(|token| logit(token).exp()).sum::<f64>()
                + none_of_these.exp();
            total += sum.ln() - if label == 300 { none_of_these } else { logit(label) };
            total += prediction
                .iter()
                .map(|value| 15.0 / 64.0 * f64::from(value - 0.25).powi(2))
                .sum::<f64>();
        }
        total
    };
    let pass = network.forward(input.clone()).unwrap();
    let (at_prediction, at_extras) =
        objective.gradients(&mut objective.mark(&pass, &samples).unwrap()).unwrap();
    let gradients = network.backward(&pass, &at_prediction, &at_extras).unwrap();
    for variable in network.variables() {
        // Along the gradient, the slope is the gradient's length.
        let gradient = gradients.get(variable).unwrap();
        let length = f64::from(
            gradient.sqr().unwrap().sum_all().unwrap().to_scalar::<f32>().unwrap().sqrt(),
        );
        let (start, step) = (variable.as_tensor().copy().unwrap(), 2e-3);
        let [ahead, behind, _] = [step, -step, 0.0].map(|step| {
            variable.set(&(&start + (gradient * (step / length)).unwrap()).unwrap()).unwrap();
            loss()
        });
        let slope = (ahead - behind) / (2.0 * step);
        assert!((slope / length - 1.0).abs() < 0.01, "{slope}, not {length}");
    }
}

#[test]
fn new_heads_become_the_default_only_by_beating_it_on_the_same_replies() {
    let (mut engine, folder) = (engine("tiny-qwen3"), tempfile::tempdir().unwrap());
    // These stand at other depths, so the held-out replies are read a second time for them.
    let published = Some(fixture("tiny-qwen3/heads"));
    let store = HeadsStore {
        makers: Vec::new(),
        home: folder.path().join("home"),
        identity: engine.identity().clone(),
        precision: engine.precision(),
        published,
    };
    let mut run = |name: &str, chats: usize, time: Duration| {
        let reply = "The full model then checks every draft. ".repeat(5);
        let data = data(
            folder.path(),
            (0..chats).map(|number| format!(r#"{{"prompt": "Q{number}", "output": "{reply}"}}"#)),
        );
        let out = folder.path().join(name);
        let job = Job {
            data,
            out,
            time,
            tokens: None,
            keep_data: false,
            width: 48,
            store: Some(store.clone()),
        };
        train(&mut engine, &job, &Watch::default()).unwrap()
    };
    let default = || store.in_use().unwrap().id().to_owned();

    let good = run("good", 32, AMPLE);
    let comparison = good.comparison.unwrap();
    assert!(comparison.against == "published" && comparison.replies == 4, "{comparison:?}");
    assert!(comparison.new_score > comparison.old_score && default() == good.id, "{comparison:?}");

    let poor = run("poor", 2, AMPLE);
    assert!(!poor.is_default && poor.verdict().starts_with("Too few replies"));
    assert_eq!(default(), good.id);
    let worse = super::Comparison { new_score: comparison.old_score / 2.0, ..comparison };
    assert!(!worse.is_won());
    store.choose(&poor.id).unwrap();
    assert_eq!(default(), poor.id);
}

#[test]
fn calibration_refuses_a_folder_of_other_heads_before_any_work() {
    let (compact, published) = (copy_of("heads-v1"), copy_of("tiny-llama3/heads"));
    let busy = Watch::new(|progress| panic!("work began: {progress:?}"));
    for heads in ["heads-v1", "tiny-qwen3/heads"] {
        let mut engine = load(&options(&fixture("tiny-qwen3"), Some(&fixture(heads)))).unwrap();
        let taken = if heads == "heads-v1" { published.path() } else { compact.path() };
        for out in [taken, published.path()] {
            let outcome = recalibrate(&mut engine, &Data::new(None), AMPLE, false, out, &busy);
            assert_refused(outcome.map(drop), &["belongs to other heads"]);
        }
    }
}

#[test]
fn chats_that_do_not_fit_are_counted() {
    let (mut engine, folder) = (engine("tiny-qwen3"), tempfile::tempdir().unwrap());
    let (long, huge) = ("\u{1}".repeat(1100), "\u{1}".repeat(100_000));
    let chats = [("a", "b"), ("c", "d"), ("e", &long), (&long, "f"), (&huge, "g")];
    let lines = chats.map(|(prompt, output)| {
        serde_json::json!({"prompt": prompt, "output": output}).to_string()
    });
    let goal = Goal { time: AMPLE, tokens: None, purpose: Purpose::Training, whole_job: AMPLE };
    let data = data(folder.path(), lines.into_iter());
    let gathered = data.gather(&mut engine, &[3], folder.path(), &goal, &Watch::default()).unwrap();
    let coverage = gathered.coverage.unwrap();
    assert_eq!(coverage, Coverage { given: 5, used: 3, too_long: 2, cut: 1, ..coverage });
    assert!(coverage.warnings()[0].starts_with("2 of the 5 chats were left out as too long"));
}

#[test]
fn a_damaged_token_in_the_training_data_is_a_clear_error() {
    let (mut engine, folder) = (engine("tiny-qwen3"), tempfile::tempdir().unwrap());
    let data = short_chats(folder.path());
    drop(gather(&mut engine, &data, folder.path(), Some(1)));
    let path = folder.path().join("harvest.bin");
    let mut bytes = std::fs::read(&path).unwrap();
    let first_token = bytes.iter().position(|&byte| byte == b'\n').unwrap() + 17;
    bytes[first_token + 3] = 0x7f;
    std::fs::write(&path, bytes).unwrap();
    let goal = Goal { time: AMPLE, tokens: None, purpose: Purpose::Training, whole_job: AMPLE };
    let outcome = data.gather(&mut engine, &[3], folder.path(), &goal, &Watch::default());
    assert_refused(outcome.map(drop), &["harvest.bin", "damaged. Delete"]);
}
