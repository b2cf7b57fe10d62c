mod batch;
mod formats;
mod rules;
mod schemas;

use std::ops::Range;

use serde_json::json;

use super::costs::SharedStep;
use super::encoder::Framing;
use super::reply::Event;
use super::request::{Accuracy, Drafting, Request};
use super::session::{Runner, Session};
use super::{Engine, LoadOptions, Parts, Precision};
use crate::base::error::Result;
use crate::base::watch::Watch;
use crate::bench::compare::is_identical;
use crate::bench::stock::Stock;
use crate::device::DeviceChoice;

use crate::decode::{Costs, Probe, Source, Step, StopReason, Target};
use crate::draft::{Drafter, Seen};
use crate::hub::Hub;
use crate::sample::Sampler;
use crate::testing::*;
use crate::text::prompts::Prompt;
use crate::text::prompts::{Message, Role};

#[test]
fn prompts_replies_logits_and_head_entropies_follow_transformers() {
    for name in ALL_MODELS {
        let mut engine = engine(name);
        for case in cases(name) {
            assert_follows_transformers(&mut engine, &case, None);
            assert_close(
                &first_logits(&mut engine, &case.prompt_ids),
                &case.first_logits,
                LOGIT_TOLERANCE,
            );

            let (Parts { model, heads, .. }, (&last, rest)) =
                (engine.parts(), case.prompt_ids.split_last().unwrap());
            model.set_length(0, rest.len());
            model
                .start_row(0, last, crate::device::Place { sequence: 0, position: rest.len() })
                .unwrap();
            assert_eq!(heads.depths(), [2, 4, 5]);
            for (head, layers) in [0..2, 2..4, 4..5].into_iter().enumerate() {
                model.forward(layers, 0..1, &[]).unwrap();
                let seen = Seen {
                    model,
                    sequence: 0,
                    drafts: 0,
                    context: &case.prompt_ids,
                    state: &model.state(0).unwrap(),
                    may_shortlist: false,
                    sampler: &Sampler::GREEDY,
                };
                let guess = heads.probe(Source::Head(head), &seen).unwrap().unwrap();
                assert_eq!(guess.best.token, case.first_heads[head].id);
                assert_close(
                    &[guess.uncertainty.unwrap()],
                    &[case.first_heads[head].entropy],
                    0.01,
                );
            }
        }
    }
}

#[test]
fn logits_agree_with_candle_transformers() {
    for name in MODELS {
        let (mut engine, case) = (engine(name), &cases(name)[0]);
        let mut stock = Stock::load(&engine).unwrap();
        let mut tokens = case.prompt_ids.clone();
        assert_close(
            &first_logits(&mut engine, &tokens),
            &stock.logits(&tokens, 0).unwrap(),
            LOGIT_TOLERANCE,
        );
        for &token in &case.ids[..6] {
            let theirs = stock.logits(&[token], tokens.len()).unwrap();
            tokens.push(token);
            assert_close(&first_logits(&mut engine, &tokens), &theirs, LOGIT_TOLERANCE);
        }
    }
}

#[test]
#[ignore = "downloads SmolLM2-135M-Instruct"]
fn smollm2_follows_transformers_and_its_bundled_heads_draft() {
    let options = LoadOptions { model: "SmolLM2-135M-Instruct".into(), ..LoadOptions::default() };
    let mut engine = Engine::load(&options, &Hub::from_env(), &Watch::default()).unwrap();
    assert_eq!(engine.heads().depths(), [0, 15, 22]);
    let mut accepted = [0; 3];
    let cases = expected("smollm2-135m-instruct.expected.json");
    for case in &cases {
        let full = assert_follows_transformers(&mut engine, case, None);
        let early = assert_follows_transformers(&mut engine, case, Some(EAGER));
        assert!(is_identical(&full, &early));
        accepted.iter_mut().zip(early.heads).for_each(|(total, head)| *total += head.accepted);
    }
    assert!(accepted.iter().all(|&count| count > 0), "{accepted:?}");
    let prompt = &cases[0].prompt_ids;
    let theirs = Stock::load(&engine).unwrap().logits(prompt, 0).unwrap();
    assert_close(&first_logits(&mut engine, prompt), &theirs, LOGIT_TOLERANCE);
}

#[test]
#[ignore = "downloads SmolLM3-3B, which is 6 GB"]
fn smollm3_follows_transformers() {
    let options = LoadOptions { model: "SmolLM3-3B".into(), ..LoadOptions::default() };
    let mut engine = Engine::load(&options, &Hub::from_env(), &Watch::default()).unwrap();
    for case in expected("smollm3-3b.raw.expected.json") {
        assert_eq!(engine.tokenizer.encode_raw(&case.prompt).unwrap(), case.prompt_ids);
        let [full, early] =
            [None, Some(AUTO)].map(|drafting| assert_reply_follows(&mut engine, &case, drafting));
        assert!(is_identical(&full, &early));
    }
}

/// Keeps the logits of each row that the decoder goes on from.
struct Recorder<'a, 'b> {
    session: Session<'a, 'b>,
    latest: Vec<Vec<u32>>,
    first_row: usize,
    kept: Vec<Vec<u32>>,
}

impl Target for Recorder<'_, '_> {
    fn layers(&self) -> usize {
        self.session.layers()
    }

    fn start_row(&mut self, row: usize, token: u32, position: usize) -> Result<()> {
        self.session.start_row(row, token, position)
    }

    fn run_layer(&mut self, layer: usize, rows: Range<usize>) -> Result<()> {
        self.session.run_layer(layer, rows)
    }

    fn probe(&mut self, source: Source, row: usize, context: &[u32]) -> Result<Probe> {
        self.session.probe(source, row, context)
    }

    fn draw(&mut self, rows: Range<usize>, position: usize) -> Result<Vec<Option<u32>>> {
        self.first_row = rows.start;
        let logits = self.session.runner.model.logits(&rows.clone().collect::<Vec<_>>())?;
        self.latest =
            logits.chunks(logits.len() / rows.len()).map(bytemuck::pod_collect_to_vec).collect();
        self.session.draw(rows, position)
    }
    fn keep(&mut self, row: usize, length: usize) -> Result<()> {
        self.kept.extend(self.latest.drain(..=row - self.first_row));
        self.session.keep(row, length)
    }
    fn costs(&mut self, position: usize) -> Costs {
        self.session.costs(position)
    }
}

/// The bits of the logits behind each token, and how many drafts were kept and rejected.
fn logits_behind_reply(
    engine: &mut Engine,
    prompt: &[u32],
    sampler: Sampler,
    drafting: Option<Drafting>,
) -> (Vec<Vec<u32>>, [usize; 2]) {
    let (Engine { model, drafters, draft_model, costs, plan, tokenizer, .. }, watch) =
        (engine, &Watch::default());
    let mut runner = Runner {
        model: model.borrow_cache(1, 512).unwrap(),
        drafters,
        draft_model,
        costs,
        plan,
        fallback: &mut None,
        watch,
    };
    let request = Request { sampler, ..request(200, drafting) };
    let (mut slot, mut decoder) = runner.begin(0, prompt.into(), &request, tokenizer, 512);
    decoder.end_tokens.clear();
    let mut session = runner.session(&mut slot, 0, SharedStep::ALONE);
    session.runner.model.prefill(0, &prompt[..prompt.len() - 1], 0, watch).unwrap();
    let row = 0;
    session.start_row(row, prompt[prompt.len() - 1], prompt.len() - 1).unwrap();
    (0..6).for_each(|layer| session.run_layer(layer, 0..1).unwrap());
    let mut target = Recorder { session, latest: Vec::new(), first_row: 0, kept: Vec::new() };

    let mut counts = [0, 0];
    let mut listener = |step| {
        if let Step::Committed { exit, rejected } = step {
            counts[0] += usize::from(exit.source != Source::Full);
            counts[1] += usize::from(rejected.is_some());
        }
        Ok(None)
    };
    let drawn = target.draw(0..1, prompt.len()).unwrap();
    decoder.commit(&mut target, row, &[], &drawn, &mut listener).unwrap();
    while target.kept.len() < 70 {
        decoder.round(&mut target, &mut listener).unwrap();
    }
    (target.kept[..70].to_vec(), counts)
}

#[test]
fn early_exit_has_the_full_models_logits_to_the_bit() {
    let sets = [
        ("tiny-llama3", "tiny-llama3/heads"),
        ("tiny-qwen3", "tiny-qwen3/heads"),
        ("tiny-qwen3", "heads-v1"),
        ("tiny-qwen3", "heads-v2"),
        ("tiny-qwen3", "heads-v3"),
    ];
    for (name, heads) in sets {
        // With its reply, this prompt crosses from one segment of the cache into the next.
        let prompt = cases(name)[2].prompt_ids.repeat(2)[..225].to_vec();
        let mut totals = [0, 0];
        for (temperature, seed, threads) in [(0.0, 0, 2), (0.7, 1, 1), (1.2, 2, 3)] {
            let sampler = Sampler { temperature, seed, ..Sampler::GREEDY };
            let (wanted, _) = logits_behind_reply(&mut engine(name), &prompt, sampler, None);
            let options = LoadOptions {
                threads: Some(threads),
                context: None,
                ..options(&fixture(name), Some(&fixture(heads)))
            };
            let mut engine = load(&options).unwrap();
            for drafting in [
                EAGER,
                Drafting { accuracy: Accuracy::Level(0.9), ..EAGER },
                Drafting { ungated: false, ..EAGER },
                AUTO,
            ] {
                let (logits, counts) =
                    logits_behind_reply(&mut engine, &prompt, sampler, Some(drafting));
                assert!(logits == wanted, "{heads}, {drafting:?}, seed {seed}");
                totals = [totals[0] + counts[0], totals[1] + counts[1]];
            }
        }
        assert!(totals[0] > 20 && totals[1] > 20, "{heads}: {totals:?} kept and rejected");
    }
}

#[test]
fn every_stopping_point_is_the_full_models() {
    let (mut engine, prompt) = (engine("tiny-llama3"), cases("tiny-llama3").remove(1).prompt_ids);
    let whole = generate(&mut engine, &prompt, &request(32, None));
    let stop_texts = whole
        .tokens
        .iter()
        .filter(|token| !token.text.is_empty())
        .map(|token| vec![token.text.clone()]);
    let requests = (1..32)
        .map(|limit| request(limit, None))
        .chain(stop_texts.map(|stop_texts| Request { stop_texts, ..request(32, None) }));
    for full in requests {
        let early =
            generate(&mut engine, &prompt, &Request { drafting: Some(EAGER), ..full.clone() });
        assert!(is_identical(&generate(&mut engine, &prompt, &full), &early), "{full:?}");
        if let [stop] = &full.stop_texts[..] {
            assert_eq!(Some(early.text.as_str()), whole.text.split(stop).next());
        }
    }
    engine.plan.context = prompt.len() + 7;
    let cut = generate(&mut engine, &prompt, &request(32, Some(EAGER)));
    assert_eq!((&ids(&cut)[..], cut.stop_reason), (&ids(&whole)[..7], StopReason::Context));
}

#[test]
fn a_6000_token_prompt_gives_the_same_reply() {
    let folder = copy_of("tiny-qwen3");
    edit_json(
        folder.path(),
        "config.json",
        json!({"max_position_embeddings": 131_072, "num_hidden_layers": 1}),
    );
    let mut engine = load(&options(folder.path(), None)).unwrap();
    assert_eq!(engine.context(), 8192);
    let prompt: Vec<u32> =
        cases("tiny-qwen3")[2].prompt_ids.iter().copied().cycle().take(6000).collect();
    let [full, early] =
        [None, Some(EAGER)].map(|drafting| generate(&mut engine, &prompt, &request(60, drafting)));
    assert!(is_identical(&full, &early) && early.stats.drafted > 0);
}

#[test]
fn events_counters_and_json_agree_on_a_repeated_paragraph() {
    let (mut engine, prompt) =
        (engine("tiny-llama3"), cases("tiny-llama3")[2].prompt_ids.repeat(2));
    let mut events = Vec::new();
    let reply = engine
        .generate(&prompt[..].into(), &request(200, Some(EAGER)), &Watch::default(), &mut |event| {
            events.push(event)
        })
        .unwrap();
    let committed = events
        .iter()
        .filter_map(|event| if let Event::Committed(token) = event { Some(token) } else { None });
    assert!(committed.eq(&reply.tokens));
    let count = |wanted: fn(&Event) -> bool| events.iter().filter(|event| wanted(event)).count();
    assert_eq!(count(|event| matches!(event, Event::Drafted(_))), reply.stats.drafted);
    assert_eq!(count(|event| *event == Event::Accepted), reply.stats.accepted);

    let json = json!(reply);
    let tokens = json["tokens"].as_array().unwrap();
    let from = |source: &str| tokens.iter().filter(|token| token["source"] == source).count();
    assert!(from("head") > 0 && from("lookup") > 0);
    assert_eq!(from("head") + from("lookup"), reply.stats.accepted);
    assert_eq!(from("head"), reply.heads.iter().map(|head| head.accepted).sum::<usize>());
    assert_eq!(
        tokens.iter().filter(|token| !token["rejected"].is_null()).count(),
        count(|event| *event == Event::Rejected)
    );
    assert_eq!(
        tokens.iter().map(|token| token["text"].as_str().unwrap()).collect::<String>(),
        reply.text
    );
}

#[test]
fn a_reply_without_drafts_says_why_and_is_never_estimated_to_gain() {
    let mut engine = load(&options(&fixture("tiny-llama3"), None)).unwrap();
    let heads_alone = Some(Drafting { lookup: false, ..AUTO });
    let reply = generate(&mut engine, &[5, 6, 7], &request(20, heads_alone));
    assert!(
        reply.stats.drafted == 0 && reply.pauses[0].starts_with("Nothing was drafted, because")
    );
    assert_close(&[reply.stats.estimated_speedup.unwrap() as f32], &[1.0], 1e-3);
    assert!(generate(&mut engine, &[5, 6, 7], &request(20, None)).pauses.is_empty());
}

#[test]
fn cancelling_keeps_the_reply_so_far_and_the_engine_usable() {
    let (mut engine, case, watch) =
        (engine("tiny-llama3"), &cases("tiny-llama3")[1], Watch::default());
    let cancel_at_a_draft = &mut |event| {
        if matches!(event, Event::Drafted(_)) {
            watch.cancel();
        }
    };
    let reply = engine
        .generate(&case.prompt_ids[..].into(), &request(32, Some(EAGER)), &watch, cancel_at_a_draft)
        .unwrap();
    assert_eq!(reply.stop_reason, StopReason::Cancelled);
    assert!(!reply.tokens.is_empty() && case.ids.starts_with(&ids(&reply)));
    assert_follows_transformers(&mut engine, case, Some(EAGER));
}

#[test]
fn nearest_level_is_used_and_no_calibration_means_auto() {
    let prompt = cases("tiny-qwen3").remove(0).prompt_ids;
    let asked = request(12, Some(Drafting { accuracy: Accuracy::Level(0.78), ..EAGER }));
    let calibrated = generate(&mut engine("tiny-qwen3"), &prompt, &asked);
    assert_eq!(calibrated.accuracy, Some(0.8));

    let heads = copy_of("tiny-qwen3/heads");
    std::fs::remove_file(heads.path().join("calibration.json")).unwrap();
    let mut engine = load(&options(&fixture("tiny-qwen3"), Some(heads.path()))).unwrap();
    assert!(engine.notes()[0].contains("no calibration"));
    let reply = generate(&mut engine, &prompt, &asked);
    assert!(reply.accuracy.is_none() && is_identical(&reply, &calibrated));
}

#[test]
fn empty_and_overlong_prompts_are_refused_with_their_sizes() {
    let engine = engine("tiny-llama3");
    let encode = |text: &str| {
        engine.encode(&Prompt::from_text(text).messages, Framing::Chat { thinking: false })
    };
    assert_refused(encode(" \n"), &["empty", "512"]);
    assert_refused(encode(&"~".repeat(600)), &["the prompt has 61", "context of 512"]);
    assert_refused(encode(&"~".repeat(1 << 20)), &["at least", "context of 512"]);
    assert_refused(encode(&"~".repeat(5 << 20)), &["4 MiB"]);
    assert_refused(
        Request { stop_texts: vec!["a".into(); 65], ..request(1, None) }.check(),
        &["64"],
    );
    assert_refused(
        Request { stop_texts: vec!["a".repeat(1025)], ..request(1, None) }.check(),
        &["1 KiB"],
    );
}

#[test]
fn threads_default_to_the_cores_that_the_process_may_use() {
    let engine =
        load(&LoadOptions { threads: None, ..options(&fixture("tiny-qwen3"), None) }).unwrap();
    let cores = std::thread::available_parallelism().unwrap().get();
    assert_eq!(
        [engine.processor.threads(), engine.processor.candle_pool().unwrap().current_num_threads()],
        [cores; 2]
    );
}

#[test]
fn heads_for_another_model_are_refused_naming_both() {
    for heads in ["tiny-qwen3/heads", "heads-v1"] {
        assert_refused(
            load(&options(&fixture("tiny-llama3"), Some(&fixture(heads)))),
            &["made for tiny-qwen3", "tiny-llama3"],
        );
        // The model itself is still recognised in a folder with another name.
        assert_eq!(
            load(&options(copy_of("tiny-qwen3").path(), Some(&fixture(heads))))
                .unwrap()
                .heads()
                .depths()
                .len(),
            3
        );
    }
}

#[test]
fn heads_that_give_nan_draft_nothing_and_change_nothing() {
    let folder = copy_of("heads-v1");
    let path = folder.path().join("heads.safetensors");
    let mut bytes = std::fs::read(&path).unwrap();
    let (header_length, header) = safetensors::SafeTensors::read_metadata(&bytes).unwrap();
    let (start, end) = header.info("embedding.mean").unwrap().data_offsets;
    bytes[8 + header_length..][start..end].fill(0xff);
    std::fs::write(&path, bytes).unwrap();

    let mut engine = load(&options(&fixture("tiny-qwen3"), Some(folder.path()))).unwrap();
    for drafting in [EAGER, AUTO] {
        let drafting = Some(Drafting { lookup: false, ..drafting });
        let reply = assert_follows_transformers(&mut engine, &cases("tiny-qwen3")[0], drafting);
        assert_eq!(reply.stats.drafted, 0);
    }
}

#[test]
fn gguf_files_follow_transformers_and_take_the_same_heads() {
    let files = [
        ("tiny-llama3", "tiny-llama3-00002-of-00002", "tiny-llama3/heads"),
        ("tiny-qwen3", "tiny-qwen3", "heads-v1"),
    ];
    for (name, file, heads) in files {
        let mut engine =
            load(&options(&fixture(&format!("gguf/{file}.gguf")), Some(&fixture(heads)))).unwrap();
        for case in cases(name) {
            assert_close(
                &first_logits(&mut engine, &case.prompt_ids),
                &case.first_logits,
                LOGIT_TOLERANCE,
            );
            assert!(assert_follows_transformers(&mut engine, &case, Some(EAGER)).stats.drafted > 0);
        }
    }
}

#[test]
fn quantised_weights_are_smaller_and_near_and_keep_early_exit_exact() {
    let (case, native) =
        (&cases("tiny-qwen3")[0], engine("tiny-qwen3").plan().estimate.weights_bytes);
    for (precision, share) in [(Precision::Q8, 0.6), (Precision::Q4, 0.35)] {
        let options = options(&fixture("tiny-qwen3"), Some(&fixture("heads-v1")));
        let mut engine = load(&LoadOptions { precision, ..options.clone() }).unwrap();
        let mut exact =
            load(&LoadOptions { precision, device: DeviceChoice::Candle, ..options }).unwrap();
        assert!((engine.plan().estimate.weights_bytes as f32) < share * native as f32);
        // candle multiplies the same quantised weights without rounding the inputs.
        let [logits, wanted] =
            [&mut engine, &mut exact].map(|engine| first_logits(engine, &case.prompt_ids));
        assert_near(&logits, &wanted, 0.06);
        if precision == Precision::Q8 {
            assert_near(&logits, &case.first_logits, 0.1);
        }
        let [full, early] = [None, Some(EAGER)].map(|drafting| {
            logits_behind_reply(&mut engine, &case.prompt_ids, Sampler::GREEDY, drafting).0
        });
        assert!(full == early, "{precision:?}");
    }
}

#[test]
fn the_models_own_head_drafts_with_no_training() {
    let own = |heads: &str| {
        load(&LoadOptions { heads: Some(heads.into()), ..options(&fixture("tiny-qwen3"), None) })
    };
    let mut engine = own("own:5,3").unwrap();
    assert_eq!(engine.heads().depths(), [3, 5]);
    let thresholds = vec![None, Some(f32::INFINITY)];
    let levels = vec![crate::draft::calibration::Level { accuracy: 0.6, thresholds }];
    engine.use_calibration(crate::draft::calibration::Calibration { levels, ..Default::default() });
    assert!(
        assert_follows_transformers(&mut engine, &cases("tiny-qwen3")[0], Some(EAGER)).heads[1]
            .accepted
            > 0
    );
    for heads in ["own:0", "own:6", "own:x", "own:"] {
        assert_refused(own(heads), &["depths 1 to 5"]);
    }
}

#[test]
fn a_model_that_cannot_fit_is_refused_with_the_context_that_would() {
    let folder = copy_of("tiny-qwen3");
    edit_json(folder.path(), "config.json", json!({"max_position_embeddings": 1 << 24}));
    let (checkpoint, options) = (
        crate::weights::checkpoint::Checkpoint::open(folder.path()).unwrap(),
        options(folder.path(), None),
    );
    let room = crate::model::placement::Room { ram: 500_000_000, vram: None };
    let plan = |context| {
        super::fit::plan_that_fits(
            &LoadOptions { context, ..options.clone() },
            &checkpoint,
            room,
            &|_| Ok(0),
            Default::default(),
        )
    };
    assert_eq!(plan(None).unwrap().context, 8192);
    assert_refused(plan(Some(1 << 24)), &["500 MB is free", "It would fit with a context of"]);
}

#[test]
fn an_ollama_file_with_no_template_chats_by_the_one_that_ollama_keeps_beside_it() {
    let (folder, mut bytes) =
        (tempfile::tempdir().unwrap(), std::fs::read(fixture("gguf/tiny-qwen3.gguf")).unwrap());
    let at = bytes.windows(13).position(|key| key == b"chat_template").unwrap();
    bytes[at] = b'_';
    let [blobs, manifests] = ["blobs", "manifests"].map(|name| folder.path().join(name));
    std::fs::create_dir(&blobs).unwrap();
    std::fs::create_dir(&manifests).unwrap();
    let path = blobs.join("sha256-01");
    std::fs::write(&path, bytes).unwrap();
    let loaded = || load(&options(&path, None)).unwrap();
    assert!(loaded().notes().iter().any(|note| note.starts_with("Completion mode")));

    std::fs::write(blobs.join("sha256-02"), "<|im_start|>user {{ .Prompt }}").unwrap();
    let manifest = serde_json::json!({"layers": [
        {"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:01"},
        {"mediaType": "application/vnd.ollama.image.template", "digest": "sha256:02"},
    ]});
    std::fs::write(manifests.join("latest"), manifest.to_string()).unwrap();
    let engine = loaded();
    let template = engine.tokenizer().template().unwrap();
    let text = template.render(&[Message::new(Role::User, "Hi")], false).unwrap();
    assert_eq!(text, "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n");
}
